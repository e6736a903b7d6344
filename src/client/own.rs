//! Timers that live inside an actor.
//!
//! They are kept in the actor, and the `TimerActor` holds one alarm for the earliest. Only the actor
//! decides what runs, so a cancel cannot race with a fire, and postponing needs no message.

use std::{
    cell::RefCell,
    fmt,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use actix::{Actor, ActorFuture, AsyncContext, Handler, Message, dev::MessageResponse};
use futures::FutureExt;

use super::{Sleep, own_table::OwnTable};
use crate::{
    Deadline, Error, Key, TimerId, TimerKey, Timers,
    engine::Quota,
    schedule::time::{Point, nanos},
};

/// The most timers that run before the actor's mailbox gets a turn.
const PER_TURN: usize = 64;

type Action<A> = Box<dyn FnMut(&mut A, &mut <A as Actor>::Context)>;

/// An actor's own timers, in place of `ctx.run_later` and `ctx.run_interval`. Keep it as a field.
///
/// - Cancelling, replacing and postponing are final: the old deadline is never handled.
/// - All of them run in deadline order, and their number does not slow the actor's messages.
/// - They keep the actor alive, as `run_later` does, and are freed when it stops or restarts.
///
/// If the `TimerActor` shuts down, they are dropped with a warning.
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
/// let connection = Connection { timers: ActorTimers::new(&timers) }.start();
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
/// The methods that set a timer refuse a zero period, a duration over 500 years, and a `TimerActor`
/// that has shut down.
pub struct ActorTimers<A: Actor> {
    timers: Timers,
    shared: Rc<RefCell<Shared<A>>>,
}

struct Shared<A: Actor> {
    table: OwnTable<Action<A>>,
    /// Whether a `Runner` is in the actor's context.
    running: bool,
    waker: Option<Waker>,
}

impl<A: Actor> Shared<A> {
    fn new() -> Self {
        Shared { table: OwnTable::new(), running: false, waker: None }
    }
}

/// The one of an actor's own timers that has a key. Setting it replaces the last. Made by
/// [`ActorTimers::keyed`].
#[must_use]
pub struct Keyed<'a, A: Actor> {
    owner: &'a ActorTimers<A>,
    key: Option<Key>,
}

impl<A: Actor<Context: AsyncContext<A>>> ActorTimers<A> {
    /// No timers yet. It sends no message.
    pub fn new(timers: &Timers) -> Self {
        ActorTimers { timers: timers.clone(), shared: Rc::new(RefCell::new(Shared::new())) }
    }

    /// Sets or changes the timer with this key.
    pub fn keyed(&self, key: impl TimerKey) -> Keyed<'_, A> {
        Keyed { owner: self, key: Some(Key::new(key)) }
    }

    fn unkeyed(&self) -> Keyed<'_, A> {
        Keyed { owner: self, key: None }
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

    /// Cancels a timer. Returns whether it was pending.
    pub fn cancel(&self, id: TimerId) -> bool {
        let mut shared = self.shared.borrow_mut();
        let (was_pending, action) = (shared.table.deadline(id).is_some(), shared.table.remove(id));
        if was_pending && shared.table.len() == 0 {
            shared.waker.iter().for_each(Waker::wake_by_ref);
        }
        drop((shared, action));
        was_pending
    }

    /// Moves a timer's next run to `delay` from now, unless that is earlier. It sends no message.
    ///
    /// # Errors
    ///
    /// [`Error::Gone`] if there is no such timer, and [`Error::Overflow`].
    pub fn postpone(&self, id: TimerId, delay: Duration) -> Result<(), Error> {
        let (_, deadline) = self.timers.clock().now().resolve(delay.into())?;
        let table = &mut self.shared.borrow_mut().table;
        if table.deadline(id).ok_or(Error::Gone)? < deadline {
            table.move_to(id, deadline);
        }
        Ok(())
    }

    /// The time until a timer next runs; `None` if there is no such timer.
    pub fn remaining(&self, id: TimerId) -> Option<Duration> {
        let (deadline, now) = (self.shared.borrow().table.deadline(id)?, self.timers.clock().now());
        Some(Duration::from_nanos(deadline.saturating_sub(now.on(now.delays))))
    }

    /// How many timers are pending.
    pub fn len(&self) -> usize {
        self.shared.borrow().table.len()
    }

    /// Whether no timer is pending.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<A: Actor<Context: AsyncContext<A>>> Keyed<'_, A> {
    fn id(&self) -> Option<TimerId> {
        self.owner.shared.borrow().table.find(self.key.as_ref()?)
    }

    /// See [`ActorTimers::cancel`].
    pub fn cancel(self) -> bool {
        self.id().is_some_and(|id| self.owner.cancel(id))
    }

    /// See [`ActorTimers::postpone`].
    pub fn postpone(self, delay: Duration) -> Result<(), Error> {
        self.owner.postpone(self.id().ok_or(Error::Gone)?, delay)
    }

    /// See [`ActorTimers::remaining`].
    pub fn remaining(self) -> Option<Duration> {
        self.owner.remaining(self.id()?)
    }

    /// See [`ActorTimers::run_later`].
    pub fn run_later(
        self,
        ctx: &mut A::Context,
        delay: Duration,
        run: impl FnOnce(&mut A, &mut A::Context) + 'static,
    ) -> Result<TimerId, Error> {
        let mut run = Some(run);
        self.set(
            ctx,
            delay,
            None,
            Box::new(move |actor, ctx| run.take().into_iter().for_each(|run| run(actor, ctx))),
        )
    }

    /// See [`ActorTimers::run_interval`].
    pub fn run_interval(
        self,
        ctx: &mut A::Context,
        period: Duration,
        run: impl FnMut(&mut A, &mut A::Context) + 'static,
    ) -> Result<TimerId, Error> {
        match nanos(period, "period")? {
            0 => Err(Error::ZeroPeriod),
            nanos => self.set(ctx, period, Some(nanos), Box::new(run)),
        }
    }

    /// See [`ActorTimers::notify_later`].
    pub fn notify_later<M: Message + 'static>(
        self,
        ctx: &mut A::Context,
        message: M,
        delay: Duration,
    ) -> Result<TimerId, Error>
    where
        A: Handler<M>,
    {
        self.run_later(ctx, delay, |actor, ctx| actor.handle(message, ctx).handle(ctx, None))
    }

    /// See [`ActorTimers::notify_interval`].
    pub fn notify_interval<M: Message + Clone + 'static>(
        self,
        ctx: &mut A::Context,
        message: M,
        period: Duration,
    ) -> Result<TimerId, Error>
    where
        A: Handler<M>,
    {
        self.run_interval(ctx, period, move |actor, ctx| {
            actor.handle(message.clone(), ctx).handle(ctx, None)
        })
    }

    fn set(
        self,
        ctx: &mut A::Context,
        delay: Duration,
        period: Option<u64>,
        action: Action<A>,
    ) -> Result<TimerId, Error> {
        let ActorTimers { timers, shared: cell } = self.owner;
        let (_, deadline) = timers.clock().now().resolve(delay.into())?;
        if !timers.connected() {
            return Err(Error::ShutDown);
        }
        let mut shared = cell.borrow_mut();
        let earliest = shared.table.first_deadline().is_none_or(|first| deadline < first);
        let (id, replaced) = shared.table.insert(self.key, deadline, period, action);
        if !std::mem::replace(&mut shared.running, true) {
            ctx.spawn(Runner { timers: timers.clone(), shared: cell.clone(), alarm: None });
        } else if earliest {
            shared.waker.iter().for_each(Waker::wake_by_ref);
        }
        drop((shared, replaced));
        Ok(id)
    }
}

/// The one future in the actor's context that runs all of its timers. It ends when none is left.
struct Runner<A: Actor> {
    timers: Timers,
    shared: Rc<RefCell<Shared<A>>>,
    alarm: Option<(u64, Sleep)>,
}

impl<A: Actor<Context: AsyncContext<A>>> Runner<A> {
    /// Whether the alarm has rung, after setting it if it is not early enough.
    fn poll_alarm(&mut self, first: u64, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.alarm.take_if(|(at, _)| first < *at);
        let (_, sleep) = self.alarm.get_or_insert_with(|| {
            let deadline = Deadline(Point::Resolved(self.timers.clock().now().delays, first));
            (first, Sleep::new(self.timers.clone(), deadline, Quota::None))
        });
        sleep.poll_unpin(cx)
    }

    /// Returns whether everything that is due has run.
    fn run_due(&self, shared: &RefCell<Shared<A>>, actor: &mut A, ctx: &mut A::Context) -> bool {
        let now = self.timers.clock().now();
        for _ in 0..PER_TURN {
            if ctx.waiting() {
                break;
            }
            let Some((id, mut action)) = shared.borrow_mut().table.take_due(now.on(now.delays))
            else {
                return true;
            };
            action(actor, ctx);
            let ended = shared.borrow_mut().table.give_back(id, action);
            drop(ended);
        }
        false
    }
}

impl<A: Actor<Context: AsyncContext<A>>> ActorFuture<A> for Runner<A> {
    type Output = ();

    fn poll(
        self: Pin<&mut Self>,
        actor: &mut A,
        ctx: &mut A::Context,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        let this = self.get_mut();
        let shared = this.shared.clone();
        shared.borrow_mut().waker.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
        loop {
            let Some(first) = shared.borrow().table.first_deadline() else {
                return Poll::Ready(());
            };
            if let Err(error) = std::task::ready!(this.poll_alarm(first, cx)) {
                tracing::warn!(%error, timers = shared.borrow().table.len(), "an actor's own timers are dropped");
                return Poll::Ready(());
            }
            let busy = this.timers.busy();
            if !this.run_due(&shared, actor, ctx) {
                // The alarm stays rung, so the next poll goes on.
                cx.waker().wake_by_ref();
                busy.into_iter().for_each(|busy| busy.end_after(actix::Arbiter::try_current()));
                return Poll::Pending;
            }
            this.alarm = None;
        }
    }
}

impl<A: Actor> Drop for Runner<A> {
    fn drop(&mut self) {
        drop(self.shared.replace(Shared::new()));
    }
}

impl<A: Actor> fmt::Debug for ActorTimers<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ActorTimers")
            .field("len", &self.shared.borrow().table.len())
            .finish_non_exhaustive()
    }
}

impl<A: Actor> fmt::Debug for Keyed<'_, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Keyed").field(&self.key).finish()
    }
}
