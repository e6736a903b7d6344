//! The way back from a receiver to the engine, and the way out to a subscriber.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst, fence},
    },
    task::Waker,
};

use actix::Recipient;
use crossbeam_queue::SegQueue;
use futures::task::AtomicWaker;

use super::{Fired, Head, Origin, TimerActor};
use crate::{
    Error,
    clock::Tracker,
    engine::{Fire, Outcome, Outlet, Payloads, Seat, Sent, Signal, TimerId, contain, discard},
};

/// What receivers tell the actor. It is not the mailbox, so that it neither keeps the actor alive
/// nor wakes it for each fire: most signals wait until the actor is up anyway.
#[derive(Default)]
pub(crate) struct Signals {
    queue: SegQueue<Signal>,
    /// The actor sleeps, and wants to be woken by any signal.
    wanted: AtomicBool,
    waker: AtomicWaker,
}

impl Signals {
    #[inline]
    pub(crate) fn push(&self, signal: Signal, urgent: bool) {
        self.queue.push(signal);
        if urgent || self.wanted.load(SeqCst) && self.wanted.swap(false, SeqCst) {
            self.waker.wake();
        }
    }

    #[inline]
    pub(super) fn pop(&self) -> Option<Signal> {
        self.queue.pop()
    }

    /// Returns false if a signal came in first.
    pub(super) fn sleep(&self, wanted: bool, waker: &Waker) -> bool {
        self.waker.register(waker);
        self.wanted.store(wanted, SeqCst);
        fence(SeqCst);
        self.queue.is_empty()
    }
}

/// Shared by the fires that are out with one receiver.
pub(crate) struct Route {
    signals: Arc<Signals>,
    seat: Seat,
    tracker: Option<Arc<Tracker>>,
    is_alive: Box<dyn Fn() -> bool + Send + Sync>,
}

impl Route {
    /// `tracked` makes a manual clock wait for this receiver.
    pub(super) fn opener(
        actor: &TimerActor,
        tracked: bool,
    ) -> impl FnOnce(Seat, Box<dyn Fn() -> bool + Send + Sync>) -> Arc<Route> + use<> {
        let (signals, tracker) = (actor.signals.clone(), actor.clock.tracker().filter(|_| tracked));
        move |seat, is_alive| Arc::new(Route { signals, seat, tracker, is_alive })
    }

    pub(super) fn is_alive(&self) -> bool {
        (self.is_alive)()
    }

    /// A head that answers along this route when it is dropped.
    #[inline]
    pub(super) fn head(self: &Arc<Self>, fire: Fire) -> Head {
        let busy = self.tracker.as_ref().map(Tracker::begin);
        let origin = Origin::Sent { route: self.clone(), urgent: fire.awaited, busy };
        Head::new(fire, origin)
    }

    /// A stopping actor closes its mailbox before it drops what is in it, so a fire that is
    /// dropped while the mailbox is open has been handled.
    #[inline]
    pub(super) fn done(&self, id: TimerId, urgent: bool) {
        let outcome = if self.is_alive() { Outcome::Handled } else { Outcome::Unhandled };
        self.signals.push(self.seat.done(id, outcome), urgent || outcome != Outcome::Handled);
    }
}

/// The payload for a fire: moved if nobody else needs it, and otherwise cloned.
#[inline]
pub(crate) fn take_payload<T: Clone + 'static>(
    fire: &Fire,
    payloads: &mut (dyn Payloads + 'static),
) -> Option<T> {
    let (column, index) = (payloads.typed::<T>(), fire.id.index);
    if fire.last {
        column.take(index)
    } else {
        contain(|| column.get(index).cloned()).ok().flatten()
    }
}

pub(super) struct SubscriberOutlet<T: Send + 'static> {
    pub(super) recipient: Recipient<Fired<T>>,
    pub(super) route: Arc<Route>,
}

impl<T: Clone + Send + 'static> Outlet for SubscriberOutlet<T> {
    fn send(&mut self, fire: Fire, payloads: &mut (dyn Payloads + 'static)) -> Sent {
        let Some(payload) = take_payload(&fire, payloads) else {
            discard(fire);
            return Sent::Failed(Error::Panicked);
        };
        // A closed mailbox drops the fire on the spot, which answers for it.
        let _ = contain(|| self.recipient.do_send(Fired::new(self.route.head(fire), payload)));
        Sent::Outstanding
    }

    fn is_alive(&self) -> bool {
        self.recipient.connected()
    }
}
