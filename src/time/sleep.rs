//! `sleep`.

use std::{
    ops::{Deref, DerefMut},
    pin::Pin,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use futures::future::FusedFuture;
use tokio::task::coop;

use super::{current, instant::Instant};
use crate::{
    actor::{Due, Timers},
    schedule::Deadline,
    wait::Wakeup,
};

/// How far ahead a sleep that never ends says that its deadline is.
const FAR: Duration = Duration::from_secs(30 * 365 * 86_400);

/// Waits for a duration, which counts from this call. One of over 500 years never ends.
///
/// ```
/// # use actix_chime::{*, time::*};
/// # actix::System::new().block_on(async {
/// let start = Instant::now();
/// sleep(Duration::from_micros(300)).await;
/// assert!(start.elapsed() >= Duration::from_micros(300));
/// # });
/// ```
#[inline]
pub fn sleep(duration: Duration) -> Sleep {
    Sleep::new(current::timers(), duration.into())
}

/// Waits until an instant.
///
/// ```
/// # use actix_chime::{*, time::*};
/// # actix::System::new().block_on(async {
/// let deadline = Instant::now() + Duration::from_millis(1);
/// sleep_until(deadline).await;
/// assert!(Instant::now() >= deadline);
/// # });
/// ```
#[inline]
pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep::new(current::timers(), deadline.into())
}

impl Timers {
    /// As [`time::sleep`](sleep), on this actor and until any [`Deadline`].
    ///
    /// ```
    /// # use actix_chime::{*, time::*};
    /// # actix::System::new().block_on(async {
    /// let time = std::time::SystemTime::now() + Duration::from_millis(1);
    /// TimerActor::builder().start().unwrap().sleep(time).await;
    /// assert!(time.elapsed().is_ok());
    /// # });
    /// ```
    #[inline]
    pub fn sleep(&self, until: impl Into<Deadline>) -> Sleep {
        Sleep::new(self.clone(), until.into())
    }
}

/// The future of [`sleep`] and [`Timers::sleep`]. It needs no pinning, and can move to another task
/// or thread. Its timer is set when it is first polled, and cancelled when it is dropped.
///
/// If its deadline has passed it is ready at the first poll, and at each one after that until it is
/// reset. Each of those spends some of the task's [cooperative budget](tokio::task::coop), so a loop
/// of them lets other tasks run.
///
/// ```
/// # use actix_chime::{*, time::*};
/// # actix::System::new().block_on(async {
/// # let clock = ManualClock::new();
/// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
/// # set_default(&timers).unwrap();
/// # let second = Duration::from_secs(1);
/// let mut nap = sleep(second);
/// assert!(futures::poll!(&mut nap).is_pending());
/// clock.advance(second).await;
/// assert!(futures::poll!(&mut nap).is_ready());
/// # });
/// ```
#[derive(Debug)]
#[must_use = "futures do nothing unless polled"]
pub struct Sleep(Countdown);

/// What a [`Sleep`] dereferences to, so that one which is not pinned can be reset too, and to any
/// [`Deadline`].
///
/// ```
/// # use actix_chime::{*, time::*};
/// # actix::System::new().block_on(async {
/// # let clock = ManualClock::new();
/// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
/// # set_default(&timers).unwrap();
/// # let second = Duration::from_secs(1);
/// let mut idle = sleep(second);
/// idle.reset(Deadline::NEVER);
/// clock.advance(second).await;
/// assert!(!idle.is_elapsed());
/// # });
/// ```
#[derive(Debug)]
pub struct Countdown {
    wakeup: Wakeup,
    /// On the wake-up's clock, and no earlier than that goes off.
    deadline: u64,
    has_ended: bool,
}

impl Countdown {
    /// Moves the deadline, earlier or later, also after it has passed. A `Duration` counts from
    /// this call.
    ///
    /// ```
    /// # use actix_chime::{*, time::*};
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// # set_default(&timers).unwrap();
    /// # let second = Duration::from_secs(1);
    /// let mut idle = sleep(second);
    /// clock.advance(second).await;
    /// idle.reset(second);
    /// assert_eq!(idle.deadline(), Instant::now() + second);
    /// # });
    /// ```
    #[inline]
    pub fn reset(&mut self, until: impl Into<Deadline>) {
        let (due, ahead) = self.timers().due(until.into());
        self.move_to(due, ahead);
    }

    #[inline]
    pub(super) fn move_to(&mut self, due: Due, ahead: u64) {
        if ahead == 0 {
            // The next poll then looks at the clock, and does not wait for the actor.
            self.wakeup.cancel().into_iter().for_each(Waker::wake);
        }
        self.wakeup.reset_lazily(due, ahead);
        (self.deadline, self.has_ended) = (due.deadline, false);
    }

    #[inline]
    pub(super) fn timers(&self) -> &Timers {
        self.wakeup.timers()
    }

    #[inline]
    pub(super) fn due(&self) -> Due {
        Due { deadline: self.deadline, ..self.wakeup.due() }
    }

    #[inline]
    fn has_passed(&self) -> bool {
        self.due().base().is_some_and(|base| self.timers().clock().ahead(base, self.deadline) == 0)
    }

    /// Ending spends some of the task's budget. Without any it yields instead, if `may_yield`.
    #[inline]
    pub(super) fn poll_deadline(&mut self, cx: &mut Context<'_>, may_yield: bool) -> Poll<()> {
        if !self.has_ended && (self.wakeup.is_set() || !self.has_passed()) {
            ready!(self.wakeup.poll(cx));
            if self.due() != self.wakeup.due() {
                ready!(self.catch_up(cx));
            }
        }
        if coop::has_budget_remaining() {
            ready!(coop::poll_proceed(cx)).made_progress();
        } else if may_yield {
            ready!(self.yield_to_others(cx));
        }
        self.has_ended = true;
        Poll::Ready(())
    }

    /// Goes on after a wake-up that was left at an earlier deadline.
    fn catch_up(&mut self, cx: &Context<'_>) -> Poll<()> {
        self.wakeup.reset(self.due());
        if self.has_passed() { Poll::Ready(()) } else { self.wakeup.poll(cx) }
    }

    /// Has the task polled again, once others have had their turn.
    #[cold]
    fn yield_to_others(&self, cx: &Context<'_>) -> Poll<()> {
        let follower = self.timers().clock().follow(cx.waker());
        coop::poll_proceed(&mut Context::from_waker(follower.as_ref().unwrap_or(cx.waker())))
            .map(drop)
    }
}

impl Sleep {
    #[inline]
    pub(super) fn new(timers: Timers, until: Deadline) -> Self {
        let due = timers.due(until).0;
        Sleep(Countdown {
            wakeup: Wakeup::new(timers, due),
            deadline: due.deadline,
            has_ended: false,
        })
    }

    /// Moves the deadline, earlier or later, also after it has passed.
    ///
    /// ```
    /// # use actix_chime::{*, time::*};
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// # set_default(&timers).unwrap();
    /// # let second = Duration::from_secs(1);
    /// let mut idle = std::pin::pin!(sleep(second));
    /// idle.as_mut().reset(Instant::now() + 2 * second);
    /// clock.advance(second).await;
    /// assert!(!idle.is_elapsed());
    /// # });
    /// ```
    #[inline]
    pub fn reset(self: Pin<&mut Self>, deadline: Instant) {
        self.get_mut().0.reset(deadline);
    }

    /// When it ends. For a wall-clock time, it is the instant that is as far from now. For a sleep
    /// that never ends, it is 30 years from now.
    ///
    /// ```
    /// # use actix_chime::{*, time::*};
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// # set_default(&timers).unwrap();
    /// # let second = Duration::from_secs(1);
    /// assert_eq!(sleep(second).deadline(), Instant::now() + second);
    /// # });
    /// ```
    pub fn deadline(&self) -> Instant {
        let (due, clock) = (self.0.due(), self.0.timers().clock());
        let deadline = due.base().and_then(|base| clock.instant_of(base, due.deadline));
        deadline.unwrap_or_else(|| clock.instant() + FAR).into()
    }

    /// Whether the deadline has passed. It need not have been polled.
    ///
    /// ```
    /// # use actix_chime::{*, time::*};
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// # set_default(&timers).unwrap();
    /// # let second = Duration::from_secs(1);
    /// let nap = sleep(second);
    /// clock.advance(second).await;
    /// assert!(nap.is_elapsed());
    /// # });
    /// ```
    pub fn is_elapsed(&self) -> bool {
        self.0.has_ended || self.0.has_passed()
    }
}

impl Deref for Sleep {
    type Target = Countdown;

    fn deref(&self) -> &Countdown {
        &self.0
    }
}

impl DerefMut for Sleep {
    fn deref_mut(&mut self) -> &mut Countdown {
        &mut self.0
    }
}

impl Future for Sleep {
    type Output = ();

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.get_mut().0.poll_deadline(cx, true)
    }
}

impl FusedFuture for Sleep {
    fn is_terminated(&self) -> bool {
        self.0.has_ended
    }
}
