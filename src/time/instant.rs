//! A monotonic time that follows a manual clock.

use std::{
    fmt,
    ops::{Add, AddAssign, Sub, SubAssign},
    time::Duration,
};

use super::current;
use crate::schedule::Deadline;

/// A point in monotonic time, with the methods of tokio's `Instant`. `into` converts it to and from
/// that and std's.
///
/// It differs from std's in that [`now`](Instant::now) follows the manual clock of an actor that
/// [`set_default`](super::set_default) has named.
///
/// ```
/// # use actix_chime::{*, time::*};
/// # actix::System::new().block_on(async {
/// # let clock = ManualClock::new();
/// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
/// # set_default(&timers).unwrap();
/// # let second = Duration::from_secs(1);
/// let start = Instant::now();
/// clock.advance(5 * second).await;
/// assert_eq!(Instant::now() - start, 5 * second);
/// # });
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(std::time::Instant);

impl Instant {
    /// The present.
    ///
    /// ```
    /// # use actix_chime::time::{Duration, Instant};
    /// let earlier = Instant::now();
    /// assert!(Instant::now() >= earlier);
    /// ```
    #[inline]
    pub fn now() -> Instant {
        Instant(current::now())
    }

    /// The same point as std's.
    ///
    /// ```
    /// # use actix_chime::time::{Duration, Instant};
    /// let now = std::time::Instant::now();
    /// assert_eq!(Instant::from_std(now), now.into());
    /// ```
    pub fn from_std(instant: std::time::Instant) -> Instant {
        Instant(instant)
    }

    /// The same point, as std has it.
    ///
    /// ```
    /// # use actix_chime::time::{Duration, Instant};
    /// assert!(Instant::now().into_std() <= std::time::Instant::now());
    /// ```
    pub fn into_std(self) -> std::time::Instant {
        self.0
    }

    /// How long after `earlier` it is; zero if it is before.
    ///
    /// ```
    /// # use actix_chime::time::{Duration, Instant};
    /// # let (now, second) = (Instant::now(), Duration::from_secs(1));
    /// assert_eq!((now + second).duration_since(now), second);
    /// ```
    pub fn duration_since(&self, earlier: Instant) -> Duration {
        self.saturating_duration_since(earlier)
    }

    /// How long after `earlier` it is; `None` if it is before.
    ///
    /// ```
    /// # use actix_chime::time::{Duration, Instant};
    /// # let (now, second) = (Instant::now(), Duration::from_secs(1));
    /// assert_eq!(now.checked_duration_since(now + second), None);
    /// ```
    pub fn checked_duration_since(&self, earlier: Instant) -> Option<Duration> {
        self.0.checked_duration_since(earlier.0)
    }

    /// The same as [`duration_since`](Instant::duration_since).
    ///
    /// ```
    /// # use actix_chime::time::{Duration, Instant};
    /// # let (now, second) = (Instant::now(), Duration::from_secs(1));
    /// assert_eq!(now.saturating_duration_since(now + second), Duration::ZERO);
    /// ```
    pub fn saturating_duration_since(&self, earlier: Instant) -> Duration {
        self.0.saturating_duration_since(earlier.0)
    }

    /// How long ago it was; zero if it is still to come.
    ///
    /// ```
    /// # use actix_chime::time::{Duration, Instant};
    /// # let (now, second) = (Instant::now(), Duration::from_secs(1));
    /// assert!((now - second).elapsed() >= second);
    /// ```
    pub fn elapsed(&self) -> Duration {
        Instant::now() - *self
    }

    /// That much later; `None` if the system cannot represent it.
    ///
    /// ```
    /// # use actix_chime::time::{Duration, Instant};
    /// # let (now, second) = (Instant::now(), Duration::from_secs(1));
    /// assert_eq!(now.checked_add(second), Some(now + second));
    /// assert_eq!(now.checked_add(Duration::MAX), None);
    /// ```
    pub fn checked_add(&self, duration: Duration) -> Option<Instant> {
        self.0.checked_add(duration).map(Instant)
    }

    /// That much earlier; `None` if the system cannot represent it.
    ///
    /// ```
    /// # use actix_chime::time::{Duration, Instant};
    /// # let (now, second) = (Instant::now(), Duration::from_secs(1));
    /// assert_eq!((now + second).checked_sub(second), Some(now));
    /// ```
    pub fn checked_sub(&self, duration: Duration) -> Option<Instant> {
        self.0.checked_sub(duration).map(Instant)
    }
}

impl From<std::time::Instant> for Instant {
    fn from(instant: std::time::Instant) -> Self {
        Instant(instant)
    }
}

impl From<Instant> for std::time::Instant {
    fn from(instant: Instant) -> Self {
        instant.0
    }
}

impl From<tokio::time::Instant> for Instant {
    fn from(instant: tokio::time::Instant) -> Self {
        Instant(instant.into_std())
    }
}

impl From<Instant> for tokio::time::Instant {
    fn from(instant: Instant) -> Self {
        instant.0.into()
    }
}

impl From<Instant> for Deadline {
    #[inline]
    fn from(instant: Instant) -> Self {
        instant.0.into()
    }
}

impl Add<Duration> for Instant {
    type Output = Instant;

    #[inline]
    fn add(self, duration: Duration) -> Instant {
        Instant(self.0 + duration)
    }
}

impl AddAssign<Duration> for Instant {
    fn add_assign(&mut self, duration: Duration) {
        self.0 += duration;
    }
}

impl Sub<Duration> for Instant {
    type Output = Instant;

    fn sub(self, duration: Duration) -> Instant {
        Instant(self.0 - duration)
    }
}

impl SubAssign<Duration> for Instant {
    fn sub_assign(&mut self, duration: Duration) {
        self.0 -= duration;
    }
}

impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Instant) -> Duration {
        self.duration_since(earlier)
    }
}

impl fmt::Debug for Instant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
