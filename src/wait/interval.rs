//! `interval`.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use futures::{Stream, stream::FusedStream};

use super::wakeup::Wakeup;
use crate::{
    actor::{AtLimit, Due, Timers},
    error::Error,
    schedule::{
        Base, Deadline,
        time::{last_tick, period_nanos},
    },
};

impl Timers {
    /// Ticks at a fixed rate, first at once. Ticks that pass while nobody waits for one are folded
    /// into the latest, and the rate does not drift. For jitter, cron and other ways to catch up,
    /// see [`stream`](Timers::stream).
    ///
    /// ```
    /// # use actix_chime::*;
    /// # use std::time::Duration;
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// let second = Duration::from_secs(1);
    /// let mut beats = timers.interval(second)?;
    /// let start = beats.tick().await?;
    ///
    /// clock.advance(second * 7 / 2).await;
    /// assert_eq!(beats.tick().await?, start + 3 * second);
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// A period of zero, or of more than 500 years.
    pub fn interval(&self, period: Duration) -> Result<Interval, Error> {
        let (period, first) = (period_nanos(period)?, self.due(Duration::ZERO.into())?.0);
        Ok(Interval { wakeup: Wakeup::new(self.clone(), first), period, has_ended: false })
    }
}

/// The ticks of [`Timers::interval`].
///
/// As a stream it yields what [`tick`](Interval::tick) returns, and ends when the actor stops.
///
/// ```
/// # use actix_chime::*;
/// # use std::time::Duration;
/// # use futures::StreamExt;
/// # actix::System::new().block_on(async {
/// # let clock = ManualClock::new();
/// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
/// let (start, second) = (timers.now(), Duration::from_secs(1));
/// let mut beats = timers.interval(second)?;
/// assert_eq!(beats.period(), second);
/// assert_eq!(beats.tick().await?, start);
///
/// clock.advance(second).await;
/// assert_eq!(beats.next().await, Some(Ok(start + second)));
/// # Ok::<(), Error>(()) }).unwrap();
/// ```
#[derive(Debug)]
#[must_use = "an interval does nothing unless its ticks are awaited"]
pub struct Interval {
    wakeup: Wakeup,
    period: u64,
    has_ended: bool,
}

impl Interval {
    /// Waits for the next tick, and returns when that was due. Dropping the future loses no tick.
    ///
    /// # Errors
    ///
    /// A full scheduler, or one that shuts down first.
    pub async fn tick(&mut self) -> Result<Instant, Error> {
        poll_fn(|cx| self.poll_tick(cx)).await
    }

    fn poll_tick(&mut self, cx: &Context<'_>) -> Poll<Result<Instant, Error>> {
        ready!(self.wakeup.poll(cx, AtLimit::Refuse))?;
        let (timers, due) = (self.wakeup.timers(), self.wakeup.due());
        let now = timers.clock().now();
        let tick = last_tick(due.deadline, self.period, now.on(now.delays));
        self.reset_after(tick);
        Poll::Ready(Ok(now.instant_of(now.convert(tick, now.delays, Base::Monotonic))))
    }

    /// Puts the next tick one period from now.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # use std::time::Duration;
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// let (start, second) = (timers.now(), Duration::from_secs(1));
    /// let mut pings = timers.interval(10 * second)?;
    /// clock.advance(3 * second).await;
    /// pings.reset();
    /// clock.advance(10 * second).await;
    /// assert_eq!(pings.tick().await?, start + 13 * second);
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    pub fn reset(&mut self) {
        let clock = self.wakeup.timers().clock();
        self.reset_after(clock.on(clock.delays()));
    }

    fn reset_after(&mut self, tick: u64) {
        let timers = self.wakeup.timers();
        let due = |next| timers.waits().due(timers.clock().delays(), next, self.period);
        self.wakeup.reset(tick.checked_add(self.period).map_or(Due::NEVER, due));
    }

    /// Puts the next tick at this deadline, and goes on at the same rate from there.
    /// [`Deadline::NEVER`] stops the ticks until the next reset.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # use std::time::Duration;
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// let (start, second) = (timers.now(), Duration::from_secs(1));
    /// let mut polls = timers.interval(10 * second)?;
    /// polls.reset_at(start + 2 * second)?;
    /// clock.advance(15 * second).await;
    /// assert_eq!(polls.tick().await?, start + 12 * second);
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// A time too far ahead, which leaves the interval as it was.
    pub fn reset_at(&mut self, next: impl Into<Deadline>) -> Result<(), Error> {
        let timers = self.wakeup.timers();
        let (now, due) = (timers.clock().now(), timers.due(next.into())?.0);
        let due = due.base().map_or(Due::NEVER, |base| {
            let at = now.convert(due.deadline, base, now.delays);
            timers.waits().due(now.delays, at, at.saturating_sub(now.on(now.delays)))
        });
        self.wakeup.reset(due);
        Ok(())
    }

    /// The time between ticks.
    pub fn period(&self) -> Duration {
        Duration::from_nanos(self.period)
    }
}

impl Stream for Interval {
    type Item = Result<Instant, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let tick = ready!(self.poll_tick(cx));
        self.has_ended = tick == Err(Error::ShutDown);
        Poll::Ready((!self.has_ended).then_some(tick))
    }
}

impl FusedStream for Interval {
    fn is_terminated(&self) -> bool {
        self.has_ended
    }
}
