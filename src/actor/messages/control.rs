//! Messages to the actor as a whole.

use actix::{ActorContext, Recipient, dev::OneshotSender};

use crate::{
    actor::{Request, TimerActor, TimerContext},
    observe::{Event, Stats},
    schedule::Now,
};

/// Looks at the clock and fires what is due, without waiting for the wake gap.
///
/// The alarm has the same effect. Anyone may send one, and a spare one is harmless.
#[derive(Debug, Clone, Copy)]
pub struct Tick;

/// Stops the actor. Timers that are still pending do not fire, and streams end. Sleeps, timeouts,
/// intervals and [`ActorTimers`](crate::ActorTimers) go on, under a standby actor on the same clock.
///
/// It does not wait for jobs, so await [`Pool::shutdown`](crate::Pool::shutdown) first. A pool that
/// is still open begins a graceful shutdown of its own.
///
/// It answers with the final [`Stats`], pending counts included, once the timers, the descriptors
/// and the thread's runtime are released. Later messages get [`Error::ShutDown`](crate::Error) or
/// `MailboxError::Closed`.
#[derive(Debug, Clone, Copy)]
pub struct Shutdown;

/// Has an actor get the `TimerActor`'s [`Event`]s: refusals that nobody waited for, fires that
/// could not be delivered, subscribers that stopped, and a wall clock that was set back.
/// It lasts until that actor stops.
/// Jobs are reported by their pool: see [`Pool::subscribe_events`](crate::Pool::subscribe_events).
#[derive(Debug)]
#[must_use = "send it to the TimerActor"]
pub struct SubscribeEvents(Recipient<Event>);

impl SubscribeEvents {
    /// For this actor.
    pub fn new(recipient: Recipient<Event>) -> Self {
        SubscribeEvents(recipient)
    }
}

answers! {
    Tick => ();
    TickAt => ();
    Shutdown => Stats;
    SubscribeEvents => ();
}

impl Request for Tick {
    fn apply(self, _: &mut TimerActor, ctx: &mut TimerContext) {
        ctx.tick_wanted = true;
    }
}

/// A tick that has queued behind the messages which were sent before its time.
pub(in crate::actor) struct TickAt(pub(in crate::actor) Now);

impl Request for TickAt {
    fn apply(self, actor: &mut TimerActor, ctx: &mut TimerContext) {
        ctx.tick_queued = false;
        actor.engine.tick(&self.0.not_after(&ctx.now));
    }
}

impl Request for SubscribeEvents {
    fn apply(self, actor: &mut TimerActor, _: &mut TimerContext) {
        actor.events.subscribe(self.0);
    }
}

/// The driver answers it, with the figures as they are once the actor has stopped.
impl Request for Shutdown {
    fn apply(self, _: &mut TimerActor, ctx: &mut TimerContext) -> Stats {
        ctx.stop();
        Stats::default()
    }

    fn reply(_: Stats, to: Option<OneshotSender<Stats>>, ctx: &mut TimerContext) {
        ctx.shutdown_replies.extend(to);
    }
}
