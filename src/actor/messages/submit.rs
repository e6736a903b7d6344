//! Sending without waiting for the answer, but waiting for room.

use actix::Message;
use tokio::sync::OwnedSemaphorePermit;

use crate::{
    actor::{Request, TimerActor, TimerContext, Timers, handle::ROOM},
    error::Error,
    panic::discard,
};

impl Timers {
    /// Sends a message as `do_send` does, once there is room. A producer that uses it cannot outrun
    /// the actor, and does not wait for each answer.
    ///
    /// There is room for 8,192 submitted messages, and a [`Batch`](crate::Batch) counts as those in it.
    /// A refusal is published as an [`Event`](crate::Event). If the future is dropped before it ends,
    /// the message is not sent.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # use std::time::Duration;
    /// # actix::System::new().block_on(async {
    /// # let timers = TimerActor::builder().start().unwrap();
    /// let idle = Topic::<u64>::new("idle");
    /// for n in 0..20_000 {
    ///     timers.submit(Schedule::after(Duration::from_secs(30)).to(&idle, n)).await?;
    /// }
    /// assert_eq!(timers.send(GetStats).await?.total().pending(), 20_000);
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::ShutDown`] if the actor has stopped.
    pub async fn submit<M: Request>(&self, message: M) -> Result<(), Error> {
        let size = message.size().clamp(1, ROOM) as u32;
        let _room =
            self.room().clone().acquire_many_owned(size).await.map_err(|_| Error::ShutDown)?;
        // The mailbox is never full, so this fails only if it is closed.
        self.try_send(WithRoom { message, _room }).map_err(|_| Error::ShutDown)
    }
}

/// A message, and the room that it takes until it has been applied or dropped.
struct WithRoom<M> {
    message: M,
    _room: OwnedSemaphorePermit,
}

impl<M> Message for WithRoom<M> {
    type Result = ();
}

impl<M: Request> Request for WithRoom<M> {
    fn hint(&self, actor: &mut TimerActor) {
        self.message.hint(actor);
    }

    fn step(&mut self, actor: &mut TimerActor, ctx: &mut TimerContext) -> bool {
        self.message.step(actor, ctx)
    }

    fn apply(self, actor: &mut TimerActor, ctx: &mut TimerContext) {
        discard(self.message.apply(actor, ctx));
    }
}
