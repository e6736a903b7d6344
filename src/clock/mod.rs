//! Reading the time, and waking up: epoll and timerfd, or a manual clock for tests.

#[cfg_attr(any(not(target_os = "linux"), actix_chime_portable), path = "portable.rs")]
mod linux;
mod manual;
mod thread;

use std::{
    sync::LazyLock,
    task::Context,
    time::{Duration, Instant, SystemTime},
};

use linux as platform;
use manual::ManualAlarm;
pub use manual::ManualClock;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use manual::is_marked_idle;
pub(crate) use manual::{Hold, Holder, TrackedTask, mark_idle, work};
pub use thread::ThreadPriority;
pub(crate) use thread::{spawn_detached, spawn_system, started_from};

use crate::{
    error::{Error, StartError},
    schedule::{
        Base, Deadline, Now,
        time::{Point, nanos, saturating_nanos},
    },
};

#[derive(Debug, Clone)]
pub(crate) struct Clock {
    /// Where monotonic time counts from.
    origin: Instant,
    coarse: platform::CoarseClock,
    manual: Option<ManualClock>,
    delays: Base,
}

/// Time is counted from this long before a clock is made, so that past deadlines keep their order.
const HISTORY: Duration = Duration::from_secs(3650 * 86_400);

fn origin(now: Instant) -> Instant {
    now.checked_sub(HISTORY).unwrap_or(now)
}

/// A deadline that the coarse clock puts further ahead than this has surely not passed.
const SURELY_AHEAD: u64 = 50_000_000;

impl Clock {
    pub(crate) fn new(manual: Option<ManualClock>, count_sleep: bool) -> Result<Self, StartError> {
        if count_sleep && manual.is_none() && platform::boot_time().is_none() {
            return Err(StartError::Setting("count_sleep needs Linux's boot clock"));
        }
        let delays = if count_sleep { Base::Boot } else { Base::Monotonic };
        let origin = manual.as_ref().map_or(Clock::system().origin, ManualClock::origin);
        Ok(Clock { origin, manual, delays, ..Clock::system() })
    }

    /// The clock of an actor with the default settings.
    pub(crate) fn system() -> Self {
        // There is one origin, so that a deadline can move to another actor.
        static SYSTEM: LazyLock<Clock> = LazyLock::new(|| {
            let origin = origin(Instant::now());
            Clock {
                origin,
                coarse: platform::CoarseClock::new(origin),
                manual: None,
                delays: Base::Monotonic,
            }
        });
        SYSTEM.clone()
    }

    pub(crate) fn is_manual(&self) -> bool {
        self.manual.is_some()
    }

    /// Whether an actor on one can keep the deadlines of the other.
    pub(crate) fn is_same(&self, other: &Clock) -> bool {
        let address = |clock: &Clock| clock.manual.as_ref().map(ManualClock::address);
        self.delays == other.delays && address(self) == address(other)
    }

    pub(crate) fn now(&self) -> Now {
        if let Some(clock) = &self.manual {
            return clock.read(self.delays);
        }
        // The monotonic clock comes last, so that a time converted to it is never early.
        let wall = SystemTime::UNIX_EPOCH.elapsed().map_or(0, saturating_nanos);
        let boot = if self.delays == Base::Boot { platform::boot_time().unwrap_or(0) } else { 0 };
        let instant = Instant::now();
        let nanos = [saturating_nanos(instant - self.origin), boot, wall];
        Now { nanos, instant, delays: self.delays }
    }

    /// The clock that delays and periods are counted on.
    pub(crate) fn delays(&self) -> Base {
        self.delays
    }

    /// Reads one clock, which for the monotonic one is half the cost of `now`.
    #[inline]
    pub(crate) fn on(&self, base: Base) -> u64 {
        match (&self.manual, base) {
            (None, Base::Monotonic) => saturating_nanos(self.origin.elapsed()),
            _ => self.now().on(base),
        }
    }

    /// How far ahead a time is; 0 if it has come. A distant one may be put a few milliseconds too
    /// near, which saves most of the cost of reading the clock.
    #[inline]
    pub(crate) fn ahead(&self, base: Base, at: u64) -> u64 {
        if let (None, Base::Monotonic) = (&self.manual, base)
            && let Some(ahead) = self.coarse.latest_now().and_then(|now| at.checked_sub(now))
            && ahead > SURELY_AHEAD
        {
            return ahead;
        }
        at.saturating_sub(self.on(base))
    }

    /// A deadline's clock, its time there, and how far [`ahead`](Self::ahead) that is. `None` if it
    /// never comes, or is too far away to count.
    #[inline]
    pub(crate) fn resolve(&self, deadline: Deadline) -> Option<(Base, u64, u64)> {
        let (base, at) = match deadline.0 {
            Point::After(delay) => return self.after(delay).ok(),
            Point::Instant(instant) => {
                (Base::Monotonic, saturating_nanos(instant.saturating_duration_since(self.origin)))
            }
            Point::Wall(_) => self.now().resolve(deadline).ok()?,
            Point::Never => return None,
        };
        (at < u64::MAX).then(|| (base, at, self.ahead(base, at)))
    }

    /// The instant of a time. For another clock than the monotonic one, it is as far from now.
    #[inline]
    pub(crate) fn instant_of(&self, base: Base, at: u64) -> Option<Instant> {
        let at = if base == Base::Monotonic {
            at
        } else {
            self.now().convert(at, base, Base::Monotonic)
        };
        self.origin.checked_add(Duration::from_nanos(at))
    }

    /// As `resolve`, for a delay.
    #[inline]
    pub(crate) fn after(&self, delay: Duration) -> Result<(Base, u64, u64), Error> {
        let ahead = nanos(delay, "delay")?;
        let at = self.on(self.delays).checked_add(ahead).ok_or(Error::Overflow("delay"))?;
        Ok((self.delays, at, ahead))
    }

    /// A deadline on a given clock, as far from now as it is on its own, and the time now.
    pub(crate) fn resolve_on(&self, base: Base, deadline: Deadline) -> Result<(u64, u64), Error> {
        if let (Point::After(delay), true) = (deadline.0, base == self.delays) {
            return self.after(delay).map(|(_, at, ahead)| (at, at - ahead));
        }
        let now = self.now();
        Ok((now.resolve_on(base, deadline)?, now.on(base)))
    }

    #[inline]
    pub(crate) fn instant(&self) -> Instant {
        self.manual.as_ref().map_or_else(Instant::now, ManualClock::now)
    }

    /// Call this inside the runtime that is to be woken.
    pub(crate) fn alarm(&self) -> Result<Alarm, StartError> {
        Ok(match &self.manual {
            None => Alarm::System(platform::SystemAlarm::new(self.origin, self.delays)?),
            Some(clock) => Alarm::Manual(ManualAlarm::new(clock.clone())),
        })
    }
}

/// Wakes one task at the earliest of three times, one on each clock.
pub(crate) enum Alarm {
    System(platform::SystemAlarm),
    Manual(ManualAlarm),
}

impl Alarm {
    /// Whether it has rung since the last call. Call this before reading the clock.
    pub(crate) fn poll_rung(&mut self, cx: &mut Context<'_>) -> bool {
        match self {
            Alarm::System(alarm) => alarm.poll_rung(cx),
            Alarm::Manual(alarm) => alarm.poll_rung(cx),
        }
    }

    /// Sets the times. The task has nothing else to do until it is woken. `following` is a guess at the
    /// monotonic time that the next call will ask for.
    pub(crate) fn arm(
        &mut self,
        wakes: [Option<u64>; 3],
        following: Option<u64>,
        now: &Now,
        cx: &mut Context<'_>,
    ) {
        match self {
            Alarm::System(alarm) => alarm.arm(wakes, following, now, cx),
            Alarm::Manual(alarm) => alarm.arm(wakes),
        }
    }
}
