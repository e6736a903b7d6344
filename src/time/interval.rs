//! `interval`.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{Stream, stream::FusedStream};
use tokio::time::MissedTickBehavior;

use super::{current, instant::Instant, sleep::Sleep};
use crate::{
    actor::{Due, Timers},
    error::Error,
    schedule::{
        Deadline,
        time::{last_tick, saturating_nanos},
    },
};

/// As in tokio, a tick has been missed only if it is later than this, in nanoseconds.
const TOLERANCE: u64 = 5_000_000;

/// Ticks at a fixed rate, first at once. As in tokio, ticks that were missed come in a burst, unless
/// [`set_missed_tick_behavior`](Interval::set_missed_tick_behavior) says otherwise.
///
/// ```
/// # use actix_chime::{*, time::*};
/// # actix::System::new().block_on(async {
/// # let clock = ManualClock::new();
/// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
/// # set_default(&timers).unwrap();
/// # let second = Duration::from_secs(1);
/// let mut beats = interval(second);
/// let start = beats.tick().await;
/// clock.advance(2 * second).await;
/// assert_eq!([beats.tick().await, beats.tick().await], [start + second, start + 2 * second]);
/// # });
/// ```
///
/// # Panics
///
/// If the period is zero.
#[track_caller]
pub fn interval(period: Duration) -> Interval {
    Interval::bursting(Duration::ZERO.into(), period)
}

/// As [`interval`], with the first tick at `start`.
///
/// ```
/// # use actix_chime::{*, time::*};
/// # actix::System::new().block_on(async {
/// # let clock = ManualClock::new();
/// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
/// # set_default(&timers).unwrap();
/// # let second = Duration::from_secs(1);
/// let start = Instant::now() + second;
/// let mut beats = interval_at(start, 5 * second);
/// clock.advance(second).await;
/// assert_eq!(beats.tick().await, start);
/// # });
/// ```
///
/// # Panics
///
/// If the period is zero.
#[track_caller]
pub fn interval_at(start: Instant, period: Duration) -> Interval {
    Interval::bursting(start.into(), period)
}

impl Timers {
    /// Ticks at a fixed rate, first at once. Ticks that pass while nobody waits for one are folded
    /// into the latest, and the rate does not drift. For jitter, cron and a limit, see
    /// [`stream`](Timers::stream).
    ///
    /// ```
    /// # use actix_chime::{*, time::*};
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// # set_default(&timers).unwrap();
    /// # let second = Duration::from_secs(1);
    /// let mut beats = timers.interval(second).unwrap();
    /// let start = beats.tick().await;
    ///
    /// clock.advance(second * 7 / 2).await;
    /// assert_eq!(beats.tick().await, start + 3 * second);
    /// # });
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::ZeroPeriod`].
    pub fn interval(&self, period: Duration) -> Result<Interval, Error> {
        match period.is_zero() {
            true => Err(Error::ZeroPeriod),
            false => Ok(Interval { sleep: self.sleep(Duration::ZERO), period, missed: None }),
        }
    }
}

/// The ticks of [`interval`] and [`Timers::interval`]. As a stream it yields what
/// [`tick`](Interval::tick) returns, and never ends.
///
/// ```
/// # use actix_chime::{*, time::*};
/// # actix::System::new().block_on(async {
/// # let clock = ManualClock::new();
/// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
/// # set_default(&timers).unwrap();
/// # let second = Duration::from_secs(1);
/// use futures::StreamExt;
///
/// assert_eq!(interval(second).next().await, Some(Instant::now()));
/// # });
/// ```
#[derive(Debug)]
#[must_use = "an interval does nothing unless its ticks are awaited"]
pub struct Interval {
    /// Until the next tick, on the clock that delays are counted on.
    sleep: Sleep,
    period: Duration,
    /// `None` skips every tick but the latest, however little late they are.
    missed: Option<MissedTickBehavior>,
}

impl Interval {
    #[track_caller]
    fn bursting(start: Deadline, period: Duration) -> Self {
        assert!(!period.is_zero(), "an interval's period must not be zero");
        let (sleep, missed) =
            (Sleep::new(current::timers(), Deadline::NEVER), Some(MissedTickBehavior::Burst));
        let mut interval = Interval { sleep, period, missed };
        interval.restart(start);
        interval
    }

    /// Waits for the next tick, and returns when that was due. Dropping the future loses no tick.
    ///
    /// ```
    /// # use actix_chime::{*, time::*};
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// # set_default(&timers).unwrap();
    /// # let second = Duration::from_secs(1);
    /// assert_eq!(interval(second).tick().await, Instant::now());
    /// # });
    /// ```
    pub async fn tick(&mut self) -> Instant {
        poll_fn(|cx| self.poll_tick(cx)).await
    }

    /// As [`tick`](Interval::tick), for a future that is written by hand.
    ///
    /// ```
    /// # use actix_chime::{*, time::*};
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// # set_default(&timers).unwrap();
    /// # let second = Duration::from_secs(1);
    /// let mut beats = interval(second);
    /// assert_eq!(std::future::poll_fn(|cx| beats.poll_tick(cx)).await, Instant::now());
    /// # });
    /// ```
    pub fn poll_tick(&mut self, cx: &mut Context<'_>) -> Poll<Instant> {
        ready!(Pin::new(&mut self.sleep).poll(cx));
        let (timers, due) = (self.sleep.timers(), self.sleep.due().deadline);
        let (clock, period) = (timers.clock(), saturating_nanos(self.period));
        let (base, now) = (clock.delays(), clock.on(clock.delays()));
        let latest = last_tick(due, period, now);
        // The tick to report, and the time that the next one counts from.
        let (tick, from) = match self.missed {
            None => (latest, latest),
            Some(_) if now.saturating_sub(due) <= TOLERANCE => (due, due),
            Some(MissedTickBehavior::Burst) => (due, due),
            Some(MissedTickBehavior::Delay) => (due, now),
            Some(MissedTickBehavior::Skip) => (due, latest),
        };
        let tick = clock.instant_of(base, tick).unwrap_or_else(|| clock.instant());
        let next =
            from.checked_add(period).map_or(Due::NEVER, |at| timers.waits().due(base, at, period));
        self.sleep.move_to(next, next.deadline.saturating_sub(now));
        Poll::Ready(tick.into())
    }

    fn restart(&mut self, next: Deadline) {
        let timers = self.sleep.timers();
        let ((mut due, ahead), delays) = (timers.due(next), timers.clock().delays());
        if let Some(base) = due.base().filter(|&base| base != delays) {
            due = timers.waits().due(
                delays,
                timers.clock().now().convert(due.deadline, base, delays),
                ahead,
            );
        }
        self.sleep.move_to(due, ahead);
    }

    /// Puts the next tick one period from now.
    ///
    /// ```
    /// # use actix_chime::{*, time::*};
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// # set_default(&timers).unwrap();
    /// # let second = Duration::from_secs(1);
    /// let mut pings = interval(10 * second);
    /// pings.reset();
    /// assert_eq!(pings.deadline(), Instant::now() + 10 * second);
    /// # });
    /// ```
    pub fn reset(&mut self) {
        self.reset_after(self.period);
    }

    /// Has the next tick come now.
    ///
    /// ```
    /// # use actix_chime::{*, time::*};
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// # set_default(&timers).unwrap();
    /// # let second = Duration::from_secs(1);
    /// let mut pings = interval_at(Instant::now() + second, second);
    /// pings.reset_immediately();
    /// assert_eq!(pings.tick().await, Instant::now());
    /// # });
    /// ```
    pub fn reset_immediately(&mut self) {
        self.reset_after(Duration::ZERO);
    }

    /// Puts the next tick this long from now. `Duration::MAX` stops the ticks until the next reset.
    ///
    /// ```
    /// # use actix_chime::{*, time::*};
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// # set_default(&timers).unwrap();
    /// # let second = Duration::from_secs(1);
    /// let mut pings = interval(10 * second);
    /// pings.reset_after(second);
    /// assert_eq!(pings.deadline(), Instant::now() + second);
    /// # });
    /// ```
    pub fn reset_after(&mut self, after: Duration) {
        self.restart(after.into());
    }

    /// Puts the next tick at this instant, and goes on at the same rate from there.
    ///
    /// ```
    /// # use actix_chime::{*, time::*};
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// # set_default(&timers).unwrap();
    /// # let second = Duration::from_secs(1);
    /// let (mut polls, next) = (interval(10 * second), Instant::now() + 2 * second);
    /// polls.reset_at(next);
    /// clock.advance(2 * second).await;
    /// assert_eq!((polls.tick().await, polls.deadline()), (next, next + 10 * second));
    /// # });
    /// ```
    pub fn reset_at(&mut self, deadline: Instant) {
        self.restart(deadline.into());
    }

    /// What it does after a tick that is more than 5 ms late.
    ///
    /// ```
    /// # use actix_chime::{*, time::*};
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// # set_default(&timers).unwrap();
    /// # let second = Duration::from_secs(1);
    /// assert_eq!(interval(second).missed_tick_behavior(), MissedTickBehavior::Burst);
    /// assert_eq!(timers.interval(second).unwrap().missed_tick_behavior(), MissedTickBehavior::Skip);
    /// # });
    /// ```
    pub fn missed_tick_behavior(&self) -> MissedTickBehavior {
        self.missed.unwrap_or(MissedTickBehavior::Skip)
    }

    /// Sets what it does after a tick that is more than 5 ms late.
    ///
    /// ```
    /// # use actix_chime::{*, time::*};
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// # set_default(&timers).unwrap();
    /// # let second = Duration::from_secs(1);
    /// let mut beats = interval(2 * second);
    /// beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    /// clock.advance(5 * second).await;
    /// beats.tick().await;
    /// assert_eq!(beats.deadline(), Instant::now() + 2 * second);
    /// # });
    /// ```
    pub fn set_missed_tick_behavior(&mut self, behavior: MissedTickBehavior) {
        self.missed = Some(behavior);
    }

    /// The time between ticks.
    ///
    /// ```
    /// # use actix_chime::{*, time::*};
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// # set_default(&timers).unwrap();
    /// # let second = Duration::from_secs(1);
    /// assert_eq!(interval(second).period(), second);
    /// # });
    /// ```
    pub fn period(&self) -> Duration {
        self.period
    }

    /// When the next tick is due.
    ///
    /// ```
    /// # use actix_chime::{*, time::*};
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// # set_default(&timers).unwrap();
    /// # let second = Duration::from_secs(1);
    /// let mut beats = interval(second);
    /// assert_eq!(beats.tick().await + second, beats.deadline());
    /// # });
    /// ```
    pub fn deadline(&self) -> Instant {
        self.sleep.deadline()
    }
}

impl Stream for Interval {
    type Item = Instant;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Instant>> {
        self.get_mut().poll_tick(cx).map(Some)
    }
}

impl FusedStream for Interval {
    fn is_terminated(&self) -> bool {
        false
    }
}
