//! The way out to a topic's subscriber: a message for each fire, or for several.

use std::{ops::Deref, sync::Arc};

use actix::{Message, Recipient};

use super::{Fired, Header, Route, take_payload, topic::identity};
use crate::{
    engine::{Fire, Payloads, Sent, Sink, Status},
    panic::{contain, discard},
};

/// Fires that were ready together, in their order, for a subscriber that asked for
/// [batches](crate::Subscribe::batched). It is never empty, and no fire waits for it to fill up.
///
/// It dereferences to a slice. Each fire is outstanding until it is dropped, alone or with the rest.
///
/// ```
/// # use actix_chime::*;
/// # use std::time::Duration;
/// # use actix::prelude::*;
/// # struct Reaper;
/// # impl Actor for Reaper { type Context = Context<Self>; }
/// impl Handler<FiredBatch<u64>> for Reaper {
///     type Result = ();
///
///     fn handle(&mut self, fires: FiredBatch<u64>, _: &mut Context<Self>) {
///         assert_eq!((fires.len(), fires[0].payload()), (3, &0));
///     }
/// }
/// # actix::System::new().block_on(async {
/// # let clock = ManualClock::new();
/// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
/// let (idle, minute) = (Topic::new("idle"), Duration::from_secs(60));
/// timers.send(Subscribe::batched(&idle, Reaper.start().recipient())).await??;
/// timers.do_send(Batch::new((0..3).map(|n| Schedule::after(minute).to(&idle, n))));
/// clock.advance(minute).await;
/// assert_eq!(timers.send(GetStats).await?.total().completed(), 3);
/// # Ok::<(), Error>(()) }).unwrap();
/// ```
#[derive(Debug)]
pub struct FiredBatch<T>(Vec<Fired<T>>);

impl<T> Message for FiredBatch<T> {
    type Result = ();
}

impl<T> Deref for FiredBatch<T> {
    type Target = [Fired<T>];

    fn deref(&self) -> &[Fired<T>] {
        &self.0
    }
}

impl<T> IntoIterator for FiredBatch<T> {
    type Item = Fired<T>;
    type IntoIter = std::vec::IntoIter<Fired<T>>;

    fn into_iter(mut self) -> Self::IntoIter {
        std::mem::take(&mut self.0).into_iter()
    }
}

impl<'a, T> IntoIterator for &'a FiredBatch<T> {
    type Item = &'a Fired<T>;
    type IntoIter = std::slice::Iter<'a, Fired<T>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

/// One at a time: two payloads that panic in one `Vec`'s drop would abort.
impl<T> Drop for FiredBatch<T> {
    fn drop(&mut self) {
        self.0.drain(..).for_each(discard);
    }
}

pub(super) enum Subscriber<T: Send + 'static> {
    Single(Recipient<Fired<T>>),
    Batched(Recipient<FiredBatch<T>>),
}

impl<T: Send + 'static> Subscriber<T> {
    pub(super) fn connected(&self) -> bool {
        match self {
            Subscriber::Single(recipient) => recipient.connected(),
            Subscriber::Batched(recipient) => recipient.connected(),
        }
    }

    pub(super) fn identity(&self) -> usize {
        match self {
            Subscriber::Single(recipient) => identity(recipient),
            Subscriber::Batched(recipient) => identity(recipient),
        }
    }
}

pub(super) struct SubscriberSink<T: Send + 'static> {
    /// Shared with the route, because a copy of an address takes three allocations.
    pub(super) subscriber: Arc<Subscriber<T>>,
    pub(super) route: Arc<Route>,
    /// The batch that is being filled.
    pub(super) batch: Vec<Fired<T>>,
}

/// A closed mailbox drops a fire on the spot, which answers for it.
impl<T: Clone + Send + 'static> Sink for SubscriberSink<T> {
    fn send(&mut self, fire: Fire, payloads: &mut (dyn Payloads + 'static)) -> Sent {
        let payload = take_payload(&fire, payloads)?;
        let fired = Fired::new(Header::sent(&self.route, fire, true), payload);
        match &*self.subscriber {
            Subscriber::Single(recipient) => _ = contain(|| recipient.do_send(fired)),
            Subscriber::Batched(_) => self.batch.push(fired),
        }
        Ok(())
    }

    fn flush(&mut self) {
        if let (Subscriber::Batched(recipient), false) = (&*self.subscriber, self.batch.is_empty())
        {
            // The next batch is likely to be of this size too.
            let next = Vec::with_capacity(self.batch.len());
            let _ =
                contain(|| recipient.do_send(FiredBatch(std::mem::replace(&mut self.batch, next))));
        }
    }

    fn has_room(&mut self, outstanding: u32) -> bool {
        self.route.has_room(outstanding)
    }

    fn status(&self) -> Status {
        self.route.status()
    }
}
