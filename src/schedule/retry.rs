//! Capped exponential backoff.

use std::time::Duration;

use fastrand::Rng;

use super::time::nanos;
use crate::error::Error;

/// How often a failed job is tried, and how long it waits in between.
///
/// The wait doubles after each failure, up to a cap. Jitter then takes up to half of it off at
/// random, so that jobs which failed together do not come back together.
///
/// ```
/// # use actix_chime::Retry;
/// # use std::time::Duration;
/// let retry = Retry::attempts(5).backoff(Duration::from_secs(2), Duration::from_secs(60));
/// assert_ne!(retry, Retry::never());
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retry {
    pub(crate) attempts: u32,
    pub(crate) first: Duration,
    pub(crate) cap: Duration,
    pub(crate) jitter: bool,
}

impl Retry {
    /// At most this many attempts, the first included. The wait starts at 1 s and is capped at
    /// 5 minutes.
    ///
    /// ```
    /// let twice = actix_chime::Retry::attempts(2);
    /// assert!(twice.delay_after(1).is_some());
    /// assert_eq!(twice.delay_after(2), None);
    /// ```
    pub const fn attempts(attempts: u32) -> Self {
        Retry {
            attempts,
            first: Duration::from_secs(1),
            cap: Duration::from_secs(300),
            jitter: true,
        }
    }

    /// One attempt only. This is the default for jobs in memory.
    ///
    /// ```
    /// assert_eq!(actix_chime::Retry::never().delay_after(1), None);
    /// ```
    pub const fn never() -> Self {
        Retry::attempts(1)
    }

    /// Sets the wait after the first failure, and the longest wait.
    ///
    /// ```
    /// # use actix_chime::Retry;
    /// # use std::time::Duration;
    /// let minute = Duration::from_secs(60);
    /// let wait = Retry::attempts(9).backoff(minute, 10 * minute).delay_after(8).unwrap();
    /// assert!((5 * minute..=10 * minute).contains(&wait));
    /// ```
    #[must_use]
    pub const fn backoff(self, first: Duration, cap: Duration) -> Self {
        Retry { first, cap, ..self }
    }

    /// Waits exactly the computed time.
    ///
    /// ```
    /// # use actix_chime::Retry;
    /// # use std::time::Duration;
    /// assert_eq!(Retry::attempts(9).without_jitter().delay_after(3), Some(Duration::from_secs(4)));
    /// ```
    #[must_use]
    pub const fn without_jitter(self) -> Self {
        Retry { jitter: false, ..self }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.attempts == 0 {
            return Err(Error::Invalid("a job needs at least one attempt"));
        }
        if nanos(self.first, "backoff")? > nanos(self.cap, "backoff")? {
            return Err(Error::Invalid("the first backoff is longer than its cap"));
        }
        Ok(())
    }

    /// How long to wait after this many failures in a row, with a new jitter at each call; `None`
    /// once they have used up the attempts. With no failure there is no wait.
    ///
    /// ```
    /// # use actix_chime::Retry;
    /// # use std::time::Duration;
    /// let second = Duration::from_secs(1);
    /// let reconnect = Retry::attempts(4).backoff(second, 3 * second).without_jitter();
    /// let waits: Vec<_> = (0..).map_while(|failures| reconnect.delay_after(failures)).collect();
    /// assert_eq!(waits, [0, 1, 2, 3].map(Duration::from_secs));
    /// ```
    pub fn delay_after(&self, failures: u32) -> Option<Duration> {
        let delay = if failures == 0 { Duration::ZERO } else { self.delay(failures) };
        (failures < self.attempts).then_some(delay)
    }

    /// The wait after `failures` failures in a row, counted from 1.
    pub(crate) fn delay(&self, failures: u32) -> Duration {
        self.draw_delay(failures, &mut Rng::new())
    }

    pub(crate) fn draw_delay(&self, failures: u32, random: &mut Rng) -> Duration {
        let doublings = failures.saturating_sub(1).min(64);
        let full = self.first.as_nanos().saturating_mul(1 << doublings).min(self.cap.as_nanos());
        let full = u64::try_from(full).unwrap_or(u64::MAX);
        Duration::from_nanos(if self.jitter { full - random.u64(..=full / 2) } else { full })
    }
}

impl Default for Retry {
    fn default() -> Self {
        Retry::never()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_up_to_the_cap_and_jitter_takes_off_at_most_half() {
        let retry = Retry::attempts(9).backoff(Duration::from_secs(1), Duration::from_secs(5));
        for (failures, full) in [(1, 1), (2, 2), (3, 4), (4, 5), (u32::MAX, 5)] {
            let full = Duration::from_secs(full);
            assert_eq!(retry.without_jitter().delay(failures), full);
            assert!((full / 2..=full).contains(&retry.delay(failures)));
        }
    }
}
