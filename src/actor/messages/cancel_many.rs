//! Cancelling the timers of one group, or of one actor.

use actix::{Actor, Addr, Message, Recipient};

use crate::{
    actor::{KeyScope, Request, TimerActor, TimerContext, topic::sealed::HasScope},
    engine::KeySpace,
    error::{Error, unless_gone},
    id::{Key, TimerKey},
};

/// Cancels the timers of one [group](crate::Schedule::group), and answers how many there were.
/// Fires that were already sent may still be handled.
///
/// It takes as long as a [`Cancel`](crate::Cancel) for each, and later messages wait for it.
///
/// ```
/// # use actix_chime::*;
/// # use std::time::Duration;
/// # actix::System::new().block_on(async {
/// # let timers = TimerActor::builder().start().unwrap();
/// let calls = Topic::<u64>::new("calls");
/// for (call, client) in [(1, "ada"), (2, "bo"), (3, "ada")] {
///     timers.do_send(Schedule::after(Duration::from_secs(5)).to(&calls, call).group(client));
/// }
/// assert_eq!(timers.send(CancelGroup::new(&calls, "ada")).await??, 2);
/// # Ok::<(), Error>(()) }).unwrap();
/// ```
///
/// # Errors
///
/// [`Error::KeyType`] if the groups of its topic or actor have all been of other types.
#[derive(Debug)]
#[must_use = "send it to the TimerActor"]
pub struct CancelGroup {
    scope: KeySpace,
    /// `None` for every timer of an actor.
    group: Option<Key>,
    cancelled: Result<u64, Error>,
}

impl CancelGroup {
    /// For this group of a topic, or of the actor that direct timers go to.
    pub fn new(scope: &impl KeyScope, group: impl TimerKey) -> Self {
        CancelGroup { scope: scope.scope().0, group: Some(Key::new(group)), cancelled: Ok(0) }
    }
}

/// Cancels every timer that goes [directly](crate::When::to_actor) to one actor, as
/// [`CancelGroup`] does for a group. Its subscriptions and its own
/// [`ActorTimers`](crate::ActorTimers) stay.
///
/// ```
/// # use actix::prelude::*;
/// # use actix_chime::*;
/// # use std::time::Duration;
/// # struct Session;
/// # impl Actor for Session { type Context = Context<Self>; }
/// # impl Handler<Fired<u8>> for Session {
/// #     type Result = ();
/// #     fn handle(&mut self, _: Fired<u8>, _: &mut Context<Self>) {}
/// # }
/// # System::new().block_on(async {
/// # let timers = TimerActor::builder().start().unwrap();
/// let session = Session.start();
/// timers.do_send(Schedule::every(Duration::from_secs(5)).to_actor(&session, 1));
/// assert_eq!(timers.send(CancelActor::new(&session)).await?, 1);
/// # Ok::<(), Error>(()) }).unwrap();
/// ```
#[derive(Debug)]
#[must_use = "send it to the TimerActor"]
pub struct CancelActor(CancelGroup);

impl CancelActor {
    /// For the actor with this address.
    pub fn new<A: Actor>(actor: &Addr<A>) -> Self {
        CancelActor(CancelGroup { scope: actor.scope().0, group: None, cancelled: Ok(0) })
    }

    /// For the actor behind this recipient, whatever the payloads of its timers.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # use std::time::Duration;
    /// # use actix::prelude::*;
    /// # struct Session;
    /// # impl Actor for Session { type Context = Context<Self>; }
    /// # impl Handler<Fired<u8>> for Session {
    /// #     type Result = ();
    /// #     fn handle(&mut self, _: Fired<u8>, _: &mut Context<Self>) {}
    /// # }
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// let session: Recipient<Fired<u8>> = Session.start().recipient();
    /// timers.do_send(Schedule::after(Duration::from_secs(5)).to_actor(&session, 1));
    /// assert_eq!(timers.send(CancelActor::recipient(&session)).await?, 1);
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    pub fn recipient<M: Message<Result: Send> + Send>(actor: &Recipient<M>) -> Self {
        CancelActor(CancelGroup { scope: actor.scope().0, group: None, cancelled: Ok(0) })
    }
}

answers! {
    CancelGroup => Result<u64, Error>;
    CancelActor => u64;
}

impl Request for CancelGroup {
    fn step(&mut self, actor: &mut TimerActor, ctx: &mut TimerContext) -> bool {
        const SLICE: usize = 256;
        let cancelled = actor.engine.cancel_some(&self.scope, self.group.as_ref(), SLICE);
        let cancelled = unless_gone(cancelled).map(Option::unwrap_or_default);
        let cancelled = cancelled.unwrap_or_else(|error| {
            self.cancelled = Err(error);
            0
        });
        self.cancelled.iter_mut().for_each(|total| *total += cancelled as u64);
        ctx.work += cancelled;
        cancelled < SLICE
    }

    fn apply(self, actor: &mut TimerActor, ctx: &mut TimerContext) -> Self::Result {
        self.cancelled.inspect_err(|error| {
            actor.engine.count_refusal();
            actor.refused(ctx, error, (self.scope.topic(), None, self.group.as_ref()));
        })
    }
}

impl Request for CancelActor {
    fn step(&mut self, actor: &mut TimerActor, ctx: &mut TimerContext) -> bool {
        self.0.step(actor, ctx)
    }

    fn apply(self, _: &mut TimerActor, _: &mut TimerContext) -> u64 {
        // Only a group can be refused.
        self.0.cancelled.unwrap_or(0)
    }
}
