//! Many changes in one message.

use actix::Message;

use super::{Cancel, Pause, Postpone, Reschedule, Resume, Schedule};
use crate::{
    actor::{Request, TimerActor, TimerContext},
    engine::Engine,
    error::{Error, Refused},
    panic::discard,
};

const MAX_BATCH: usize = 4096;

/// Messages are applied this many at a time, while the timers of those behind them are loaded.
const STEP: usize = 8;

/// Up to 4,096 messages of one kind, applied in order, at a fraction of the cost of each alone.
///
/// It answers with each message's own answer. One that is refused does not affect the others.
///
/// ```
/// # use actix_chime::*;
/// # use std::time::Duration;
/// # actix::System::new().block_on(async {
/// # let timers = TimerActor::builder().start().unwrap();
/// let idle = Topic::<u64>::new("idle");
/// let timeouts = (0..100).map(|n| Schedule::after(Duration::from_secs(30)).to(&idle, n));
/// let ids = timers.send(Batch::new(timeouts)).await??;
///
/// let outcomes = timers.send(Batch::new(ids.into_iter().flatten().map(Cancel::new))).await??;
/// assert_eq!(outcomes, [CancelOutcome::Cancelled; 100]);
/// # Ok::<(), Error>(()) }).unwrap();
/// ```
///
/// # Errors
///
/// [`Error::BatchTooLarge`], with all of the messages back and none applied.
#[derive(Debug)]
#[must_use = "send it to the TimerActor"]
pub struct Batch<M>(Vec<M>);

/// A message that can go in a [`Batch`].
pub trait Batchable: Request {}

impl<T: Send + 'static> Batchable for Schedule<T> {}
impl Batchable for Cancel {}
impl Batchable for Postpone {}
impl Batchable for Reschedule {}
impl Batchable for Pause {}
impl Batchable for Resume {}

impl<M: Batchable> Batch<M> {
    /// A batch of these messages.
    pub fn new(messages: impl IntoIterator<Item = M>) -> Self {
        Batch(messages.into_iter().collect())
    }
}

/// One at a time: two payloads that panic in one `Vec`'s drop would abort.
impl<M> Drop for Batch<M> {
    fn drop(&mut self) {
        self.0.drain(..).for_each(discard);
    }
}

impl<M: Batchable> Message for Batch<M> {
    type Result = Result<Vec<M::Result>, Refused<Vec<M>>>;
}

impl<M: Batchable> Request for Batch<M> {
    fn size(&self) -> usize {
        self.0.len()
    }

    fn apply(mut self, actor: &mut TimerActor, ctx: &mut TimerContext) -> Self::Result {
        if self.0.len() > MAX_BATCH {
            let error = Error::BatchTooLarge(MAX_BATCH);
            actor.engine.count_refusal();
            actor.refused(ctx, &error, (None, None, None));
            let back = if ctx.awaited { std::mem::take(&mut self.0) } else { Vec::new() };
            return Err(Refused::new(error, back));
        }
        ctx.work += self.0.len();
        let mut answers = Vec::with_capacity(if ctx.awaited { self.0.len() } else { 0 });
        let mut messages = std::mem::take(&mut self.0).into_iter();
        let mut hinted = 0;
        while messages.len() > 0 {
            actor.engine.warm();
            let unhinted = messages.as_slice().get(hinted..).unwrap_or_default();
            unhinted.iter().take(STEP).for_each(|message| message.hint(actor));
            hinted += STEP;
            if hinted > (Engine::LINKS + 1) * STEP {
                hinted -= STEP;
                for message in messages.by_ref().take(STEP) {
                    message.apply_then(actor, ctx, |answer| {
                        // With room known to be there, the answer is written in place.
                        if answers.len() < answers.capacity() {
                            answers.push(answer)
                        } else {
                            discard(answer)
                        }
                    });
                }
            }
        }
        Ok(answers)
    }
}
