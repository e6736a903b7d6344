//! Points in time, as users give them and as the engine counts them.

use std::time::{Duration, Instant, SystemTime};

use jiff::{Timestamp, ZonedDateTime};

use crate::error::{Error, LONGEST};

/// The last wall-clock deadline: the end of the year 2500.
pub(super) const LAST_WALL: i128 = 16_756_761_600 * 1_000_000_000;

/// A wall clock that is set back by more than this was wrong, so calendar schedules go on from the new
/// time. After a smaller step they wait until it has caught up, and no occurrence runs twice.
pub(crate) const CLOCK_CORRECTION: Duration = Duration::from_secs(3 * 3600);

/// When a timer is due: after a `Duration`, at an `Instant`, or at a wall-clock time.
///
/// Pass any of `Duration`, `Instant` (std's, tokio's or [ours](crate::time::Instant)), `SystemTime`, [`Timestamp`] and
/// [`ZonedDateTime`] where one is asked for. A `Duration` counts from when the request is handled.
/// The last three follow the wall clock when it is set. An `Option<Duration>`, as settings often
/// have, is [`NEVER`](Deadline::NEVER) if it is `None`.
///
/// ```
/// # use actix_chime::*;
/// # actix::System::new().block_on(async {
/// # let clock = ManualClock::new();
/// # let timers = TimerActor::builder().clock(&clock).start()?;
/// # let minute = std::time::Duration::from_secs(60);
/// let start = timers.now();
/// assert_eq!(timers.sleep(minute).deadline().into_std(), start + minute);
/// assert_eq!(timers.sleep(start + minute).deadline().into_std(), start + minute);
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Deadline(pub(crate) Point);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Point {
    After(Duration),
    Instant(Instant),
    Wall(Timestamp),
    Never,
}

impl Deadline {
    /// No deadline: a [`Sleep`](crate::Sleep) that waits to be reset, or a timeout with no limit.
    /// Messages refuse it: to hold a timer, send [`Pause`](crate::Pause).
    ///
    /// ```
    /// # use actix_chime::*;
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// let sleep = timers.sleep(Deadline::NEVER);
    /// clock.advance(std::time::Duration::from_secs(86_400)).await;
    /// assert!(!sleep.is_elapsed());
    /// # });
    /// ```
    pub const NEVER: Deadline = Deadline(Point::Never);

    /// The reading of the wall clock that it follows from, when it is put on that clock at `now`. A
    /// wall-clock time follows from none, and gives 0.
    pub(crate) fn counted_from(self, now: u64) -> u64 {
        if matches!(self.0, Point::Wall(_)) { 0 } else { now }
    }
}

impl From<Option<Duration>> for Deadline {
    fn from(delay: Option<Duration>) -> Self {
        delay.map_or(Deadline::NEVER, Deadline::from)
    }
}

impl From<tokio::time::Instant> for Deadline {
    fn from(instant: tokio::time::Instant) -> Self {
        instant.into_std().into()
    }
}

impl From<Duration> for Deadline {
    fn from(delay: Duration) -> Self {
        Deadline(Point::After(delay))
    }
}

impl From<Instant> for Deadline {
    fn from(instant: Instant) -> Self {
        Deadline(Point::Instant(instant))
    }
}

impl From<Timestamp> for Deadline {
    fn from(time: Timestamp) -> Self {
        Deadline(Point::Wall(time))
    }
}

impl From<SystemTime> for Deadline {
    fn from(time: SystemTime) -> Self {
        let nearest = if time < SystemTime::UNIX_EPOCH { Timestamp::MIN } else { Timestamp::MAX };
        Timestamp::try_from(time).unwrap_or(nearest).into()
    }
}

impl From<&ZonedDateTime> for Deadline {
    fn from(time: &ZonedDateTime) -> Self {
        time.timestamp().into()
    }
}

impl From<ZonedDateTime> for Deadline {
    fn from(time: ZonedDateTime) -> Self {
        time.timestamp().into()
    }
}

/// The clock that a deadline is counted on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Base {
    Monotonic,
    Boot,
    Wall,
}

impl Base {
    pub(crate) const ALL: [Base; 3] = [Base::Monotonic, Base::Boot, Base::Wall];
}

/// One reading of every clock, in nanoseconds.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Now {
    /// Indexed by `Base`. Wall time counts from the Unix epoch.
    pub(crate) nanos: [u64; 3],
    /// The instant at which monotonic time is `nanos[0]`.
    pub(crate) instant: Instant,
    /// The clock that delays and periods are counted on.
    pub(crate) delays: Base,
}

impl Now {
    pub(crate) fn on(&self, base: Base) -> u64 {
        self.nanos[base as usize]
    }

    /// Puts a deadline on the clock it belongs to.
    #[inline(always)]
    pub(crate) fn resolve(&self, deadline: Deadline) -> Result<(Base, u64), Error> {
        let ahead = |base, by, what| {
            let at = self.on(base).checked_add(nanos(by, what)?);
            Ok((base, at.ok_or(Error::Overflow(what))?))
        };
        match deadline.0 {
            Point::After(delay) => ahead(self.delays, delay, "delay"),
            Point::Instant(instant) => match instant.checked_duration_since(self.instant) {
                Some(by) => ahead(Base::Monotonic, by, "deadline"),
                None => {
                    let ago = saturating_nanos(self.instant - instant);
                    Ok((Base::Monotonic, self.on(Base::Monotonic).saturating_sub(ago)))
                }
            },
            Point::Wall(time) if time.as_nanosecond() > LAST_WALL => {
                Err(Error::Overflow("deadline"))
            }
            Point::Wall(time) => Ok((Base::Wall, wall_nanos(time))),
            Point::Never => Err(Error::Invalid("only a sleep or a timeout can have no deadline")),
        }
    }

    /// Puts a deadline on a given clock, as far from now as it is on its own.
    #[inline]
    pub(crate) fn resolve_on(&self, base: Base, deadline: Deadline) -> Result<u64, Error> {
        let (from, at) = self.resolve(deadline)?;
        Ok(self.convert(at, from, base))
    }

    pub(crate) fn convert(&self, at: u64, from: Base, to: Base) -> u64 {
        if from == to {
            return at;
        }
        match at.checked_sub(self.on(from)) {
            Some(ahead) => self.on(to).saturating_add(ahead),
            None => self.on(to).saturating_sub(self.on(from) - at),
        }
    }

    /// Whether any of these times, one on each clock, has come.
    pub(crate) fn has_reached(&self, times: [Option<u64>; 3]) -> bool {
        times.iter().zip(self.nanos).any(|(time, now)| time.is_some_and(|time| time <= now))
    }

    /// This reading, as far as it is still true at a later one: the wall clock may have been set back.
    pub(crate) fn not_after(mut self, later: &Now) -> Now {
        self.nanos[Base::Wall as usize] = self.on(Base::Wall).min(later.on(Base::Wall));
        self
    }

    /// How far the wall clock has been set back since an earlier reading.
    pub(crate) fn set_back_since(&self, earlier: &Now) -> Duration {
        let expected = earlier.convert(self.on(Base::Monotonic), Base::Monotonic, Base::Wall);
        Duration::from_nanos(expected.saturating_sub(self.on(Base::Wall)))
    }

    /// The instant of a monotonic time.
    pub(crate) fn instant_of(&self, at: u64) -> Instant {
        let now = self.on(Base::Monotonic);
        let distance = Duration::from_nanos(now.abs_diff(at));
        let instant = match at <= now {
            true => self.instant.checked_sub(distance),
            false => self.instant.checked_add(distance),
        };
        instant.unwrap_or(self.instant)
    }
}

/// A duration in nanoseconds, or a refusal that names it.
pub(crate) fn nanos(duration: Duration, what: &'static str) -> Result<u64, Error> {
    if duration > LONGEST { Err(Error::Overflow(what)) } else { Ok(saturating_nanos(duration)) }
}

pub(crate) fn period_nanos(period: Duration) -> Result<u64, Error> {
    Some(nanos(period, "period")?).filter(|&period| period > 0).ok_or(Error::ZeroPeriod)
}

/// The latest tick of a fixed rate that is not after `now`, given one that has come.
pub(crate) fn last_tick(tick: u64, period: u64, now: u64) -> u64 {
    match now.saturating_sub(tick) {
        late if late < period => tick,
        late => now - late % period,
    }
}

/// The earlier of two times, either of which may be never.
pub(crate) fn earlier<T: Ord + Copy>(one: Option<T>, other: Option<T>) -> Option<T> {
    one.zip(other).map(|(one, other)| one.min(other)).or(one).or(other)
}

pub(crate) fn saturating_nanos(duration: Duration) -> u64 {
    duration.as_secs().saturating_mul(1_000_000_000).saturating_add(duration.subsec_nanos().into())
}

/// Nanoseconds since the Unix epoch. Earlier times are all long past, and count as the epoch.
pub(crate) fn wall_nanos(time: Timestamp) -> u64 {
    time.as_nanosecond().clamp(0, u64::MAX.into()) as u64
}

pub(crate) fn timestamp(wall: u64) -> Timestamp {
    Timestamp::from_nanosecond(wall.into()).expect("u64 nanoseconds end in the year 2554")
}
