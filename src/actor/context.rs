//! The actor's context, and the envelopes in its mailbox.

use actix::{
    ActorContext, ActorState, Handler, Message, MessageResult,
    dev::{Envelope, EnvelopeProxy, OneshotSender, ToEnvelope},
};

use super::TimerActor;
use crate::{
    observe::Stats,
    panic::{contain, discard},
    schedule::Now,
};

/// The context of a [`TimerActor`]. It has nothing for users to call.
#[derive(Debug)]
pub struct TimerContext {
    /// Read after the message was taken from the mailbox, so it is never stale.
    pub(crate) now: Now,
    /// Whether anybody waits for the reply.
    pub(super) awaited: bool,
    /// Envelopes are being shown ahead of their turn, to say which timers they will touch.
    pub(super) hinting: bool,
    /// Messages handled in this turn, with a batch counted by its size.
    pub(super) work: usize,
    /// The message that was just handled needs another turn.
    pub(super) unfinished: bool,
    /// Somebody has sent a `Tick`.
    pub(super) tick_wanted: bool,
    /// A `TickAt` is in the mailbox.
    pub(super) tick_queued: bool,
    pub(super) stopping: bool,
    /// Everyone who waits for the shutdown to finish.
    pub(super) shutdown_replies: Vec<OneshotSender<Stats>>,
}

impl TimerContext {
    pub(super) fn new(now: Now) -> Self {
        TimerContext {
            now,
            awaited: false,
            hinting: false,
            work: 0,
            unfinished: false,
            tick_wanted: false,
            tick_queued: false,
            stopping: false,
            shutdown_replies: Vec::new(),
        }
    }
}

impl ActorContext for TimerContext {
    fn stop(&mut self) {
        self.stopping = true;
    }

    fn terminate(&mut self) {
        self.stopping = true;
    }

    fn state(&self) -> ActorState {
        if self.stopping { ActorState::Stopping } else { ActorState::Running }
    }
}

/// A message that is answered on the spot. Users cannot name this trait.
pub trait Request: Message<Result: Send> + Send + Sized + 'static {
    /// Tells the engine which timer `apply` will touch.
    fn hint(&self, _: &mut TimerActor) {}

    /// How many messages it stands for.
    fn size(&self) -> usize {
        1
    }

    /// Does a slice of work that may be too much for one turn. `apply` follows when it returns true.
    fn step(&mut self, _: &mut TimerActor, _: &mut TimerContext) -> bool {
        true
    }

    fn apply(self, actor: &mut TimerActor, ctx: &mut TimerContext) -> Self::Result;

    /// Applies it as part of a batch. An answer that is returned from several branches is put
    /// together on the stack, and reading it back waits for every cache miss before it.
    #[inline]
    fn apply_then(
        self,
        actor: &mut TimerActor,
        ctx: &mut TimerContext,
        answer: impl FnOnce(Self::Result),
    ) {
        answer(self.apply(actor, ctx));
    }

    /// Hands the answer to whoever waits for it.
    fn reply(answer: Self::Result, to: Option<OneshotSender<Self::Result>>, _: &mut TimerContext) {
        if let Some(to) = to {
            let _ = to.send(answer);
        }
    }
}

impl<M: Request> Handler<M> for TimerActor {
    type Result = MessageResult<M>;

    fn handle(&mut self, message: M, ctx: &mut TimerContext) -> MessageResult<M> {
        MessageResult(message.apply(self, ctx))
    }
}

impl<M: Request> ToEnvelope<TimerActor, M> for TimerContext {
    fn pack(message: M, reply: Option<OneshotSender<M::Result>>) -> Envelope<TimerActor> {
        Envelope::with_proxy(Box::new(RequestEnvelope { message: Some(message), reply }))
    }
}

/// Unlike actix's own envelope, this one is handled even if the sender has stopped waiting.
struct RequestEnvelope<M: Message> {
    message: Option<M>,
    reply: Option<OneshotSender<M::Result>>,
}

/// It may be left in the mailbox when the actor stops.
impl<M: Message> Drop for RequestEnvelope<M> {
    fn drop(&mut self) {
        if self.message.is_some() {
            discard(self.message.take());
        }
    }
}

impl<M: Request> EnvelopeProxy<TimerActor> for RequestEnvelope<M> {
    fn handle(&mut self, actor: &mut TimerActor, ctx: &mut TimerContext) {
        if ctx.hinting {
            self.message.iter().for_each(|message| message.hint(actor));
        } else if self.message.as_mut().is_some_and(|message| !message.step(actor, ctx)) {
            ctx.unfinished = true;
        } else if let Some(message) = self.message.take() {
            ctx.awaited = self.reply.as_ref().is_some_and(|reply| !reply.is_closed());
            let answer = message.apply(actor, ctx);
            // A payload that is handed back to nobody is dropped in here.
            let _ = contain(|| M::reply(answer, self.reply.take(), ctx));
        }
    }
}
