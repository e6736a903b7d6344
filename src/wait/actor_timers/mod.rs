//! Timers that live inside an actor.
//!
//! They are kept in the actor, which has one wake-up for the earliest on each clock. Only the actor
//! decides what runs, so a cancel cannot race with a fire.

mod key;
mod keyed;
mod runner;
mod state;
mod table;
mod timer;

use std::{
    cell::RefCell,
    fmt,
    rc::Rc,
    time::{Duration, Instant},
};

use actix::{Actor, AsyncContext, Handler, Message};

use crate::{
    actor::Timers,
    error::Error,
    id::{TimerId, TimerKey},
    schedule::{Deadline, When},
};
use key::OwnKey;
use state::TimersState;
use timer::number_of;

pub use keyed::Keyed;

/// An actor's own timers, in place of `ctx.run_later` and `ctx.run_interval`. Keep it as a field.
///
/// - Cancelling, replacing and postponing are final: the old deadline is never handled.
/// - All of them run in deadline order, and their number does not slow the actor's messages.
/// - They keep the actor alive, as `run_later` does, and are freed when it stops or restarts.
/// - They go on if the `TimerActor` stops.
/// - Inside an interval's callback, `ctx.cancel_future(ctx.handle())` ends that interval. Anywhere
///   else, use its id or key.
///
/// ```
/// use actix::prelude::*;
/// use actix_chime::{ActorTimers, ManualClock, TimerActor};
/// use std::time::Duration;
///
/// const IDLE: Duration = Duration::from_secs(30);
///
/// struct Connection {
///     timers: ActorTimers<Self>,
/// }
///
/// impl Actor for Connection {
///     type Context = Context<Self>;
///
///     fn started(&mut self, ctx: &mut Context<Self>) {
///         self.timers.keyed("idle").run_later(ctx, IDLE, |_, ctx| ctx.stop()).unwrap();
///     }
/// }
///
/// #[derive(Message)]
/// #[rtype(result = "()")]
/// struct Packet;
///
/// impl Handler<Packet> for Connection {
///     type Result = ();
///
///     fn handle(&mut self, _: Packet, _: &mut Context<Self>) {
///         self.timers.keyed("idle").postpone(IDLE).unwrap();
///     }
/// }
///
/// # System::new().block_on(async {
/// let clock = ManualClock::new();
/// let timers = TimerActor::builder().clock(&clock).start().unwrap();
/// let connection = Connection { timers: ActorTimers::new(&timers) };
/// assert_eq!(connection.timers.now(), clock.now());
/// let connection = connection.start();
/// clock.advance(IDLE / 2).await;
/// connection.do_send(Packet);
/// clock.advance(IDLE / 2).await;
/// assert!(connection.connected());
/// clock.advance(IDLE / 2).await;
/// assert!(!connection.connected());
/// # });
/// ```
///
/// # Errors
///
/// The methods that set a timer refuse a zero period, and a duration over 500 years.
pub struct ActorTimers<A: Actor> {
    state: Rc<RefCell<TimersState<A>>>,
}

impl<A: Actor<Context: AsyncContext<A>>> ActorTimers<A> {
    /// No timers yet. It sends no message.
    pub fn new(timers: &Timers) -> Self {
        ActorTimers { state: Rc::new(RefCell::new(TimersState::new(timers.clone()))) }
    }

    /// The time, as [`Timers::now`] gives it.
    pub fn now(&self) -> Instant {
        self.state.borrow().timers().now()
    }

    /// Sets or changes the timer with this key.
    pub fn keyed(&self, key: impl TimerKey) -> Keyed<'_, A> {
        Keyed { state: &self.state, key: Some(OwnKey::new(key)) }
    }

    fn unkeyed(&self) -> Keyed<'_, A> {
        Keyed { state: &self.state, key: None }
    }

    /// Runs a closure after a delay.
    pub fn run_later(
        &self,
        ctx: &mut A::Context,
        delay: Duration,
        run: impl FnOnce(&mut A, &mut A::Context) + 'static,
    ) -> Result<TimerId, Error> {
        self.unkeyed().run_later(ctx, delay, run)
    }

    /// Runs a closure at a fixed rate, first after one period. Periods that pass while the actor is
    /// busy are folded into one run.
    pub fn run_interval(
        &self,
        ctx: &mut A::Context,
        period: Duration,
        run: impl FnMut(&mut A, &mut A::Context) + 'static,
    ) -> Result<TimerId, Error> {
        self.unkeyed().run_interval(ctx, period, run)
    }

    /// Has the actor handle a message after a delay.
    pub fn notify_later<M: Message + 'static>(
        &self,
        ctx: &mut A::Context,
        message: M,
        delay: Duration,
    ) -> Result<TimerId, Error>
    where
        A: Handler<M>,
    {
        self.unkeyed().notify_later(ctx, message, delay)
    }

    /// Has the actor handle a message at a fixed rate, like [`run_interval`](Self::run_interval).
    pub fn notify_interval<M: Message + Clone + 'static>(
        &self,
        ctx: &mut A::Context,
        message: M,
        period: Duration,
    ) -> Result<TimerId, Error>
    where
        A: Handler<M>,
    {
        self.unkeyed().notify_interval(ctx, message, period)
    }

    /// Runs a closure at the times of any schedule: with a first run at once, jitter, a fixed delay,
    /// a limit, or by the calendar. A fixed delay counts from when the closure returns.
    ///
    /// ```
    /// # use actix::prelude::*;
    /// # use actix_chime::*;
    /// # use std::time::Duration;
    /// # struct Poller(ActorTimers<Self>, u32);
    /// # impl Actor for Poller {
    /// #     type Context = Context<Self>;
    /// fn started(&mut self, ctx: &mut Context<Self>) {
    ///     let when = Schedule::fixed_delay(Duration::from_secs(60)).first(Duration::ZERO).limit(3);
    ///     self.0.schedule(ctx, when, |this, _| this.1 += 1).unwrap();
    /// }
    /// #     fn stopped(&mut self, _: &mut Context<Self>) { assert_eq!(self.1, 3) }
    /// # }
    /// # System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// # let poller = Poller(ActorTimers::new(&timers), 0).start().downgrade();
    /// # clock.advance(Duration::from_secs(120)).await;
    /// # assert!(poller.upgrade().is_none());
    /// # });
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Schedule`](crate::Schedule). A priority, and the options of a job, are refused.
    pub fn schedule<K>(
        &self,
        ctx: &mut A::Context,
        when: When<K>,
        run: impl FnMut(&mut A, &mut A::Context) + 'static,
    ) -> Result<TimerId, Error> {
        self.unkeyed().schedule(ctx, when, run)
    }

    /// Cancels a timer. Returns whether it was pending.
    pub fn cancel(&self, id: TimerId) -> bool {
        TimersState::cancel(&self.state, number_of(id))
    }

    /// Cancels every timer, and returns how many there were.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # use std::time::Duration;
    /// # use actix::prelude::*;
    /// # struct Session(ActorTimers<Self>);
    /// # impl Actor for Session { type Context = Context<Self>; }
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// Session::create(|ctx| {
    ///     let own = ActorTimers::<Session>::new(&timers);
    ///     own.run_interval(ctx, Duration::from_secs(5), |_, _| ()).unwrap();
    ///     own.keyed("idle").run_later(ctx, Duration::from_secs(30), |_, ctx| ctx.stop()).unwrap();
    ///     assert_eq!((own.cancel_all(), own.len()), (2, 0));
    ///     Session(own)
    /// });
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    pub fn cancel_all(&self) -> usize {
        let tables = self.state.borrow_mut().clear();
        tables.iter().map(|table| table.len()).sum()
    }

    /// Moves a timer's next run to `delay` from now, unless that is earlier. Its jitter is drawn
    /// again.
    ///
    /// # Errors
    ///
    /// [`Error::Gone`] if there is no such timer, and [`Error::Overflow`].
    pub fn postpone(&self, id: TimerId, delay: Duration) -> Result<(), Error> {
        TimersState::move_to(&self.state, number_of(id), delay.into(), true)
    }

    /// Moves a timer's next run, earlier or later. It stays on its own clock, its jitter is drawn
    /// again, and a fixed rate goes on from the new time.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # use std::time::Duration;
    /// # use actix::prelude::*;
    /// # struct Session(ActorTimers<Self>);
    /// # impl Actor for Session { type Context = Context<Self>; }
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// let session = Session::create(|ctx| {
    ///     let own = ActorTimers::<Session>::new(&timers);
    ///     let id = own.run_later(ctx, Duration::from_secs(30), |_, ctx| ctx.stop()).unwrap();
    ///     own.reschedule(id, Duration::from_secs(5)).unwrap();
    ///     Session(own)
    /// });
    /// clock.advance(Duration::from_secs(5)).await;
    /// assert!(!session.connected());
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`postpone`](Self::postpone).
    pub fn reschedule(&self, id: TimerId, to: impl Into<Deadline>) -> Result<(), Error> {
        TimersState::move_to(&self.state, number_of(id), to.into(), false)
    }

    /// The time until a timer next runs; `None` if there is no such timer.
    pub fn remaining(&self, id: TimerId) -> Option<Duration> {
        self.state.borrow().remaining(number_of(id)?)
    }

    /// How many timers are pending.
    pub fn len(&self) -> usize {
        self.state.borrow().len()
    }

    /// Whether no timer is pending.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<A: Actor> fmt::Debug for ActorTimers<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ActorTimers")
            .field("len", &self.state.borrow().len())
            .finish_non_exhaustive()
    }
}
