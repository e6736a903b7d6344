//! Timers that go to one actor.
//!
//! They all share one lane, whatever their payload type, so that a key is scoped to its actor and
//! one actor's fires keep their order. The price is a box for each.

use std::{any::Any, sync::Arc};

use actix::{Actor, Addr, Handler, Recipient, WeakAddr, WeakRecipient, dev::ToEnvelope};
use smallbox::smallbox;

use super::{Fired, Header, Probe, Reader, Route, TimerActor, topic::identity};
use crate::{
    engine::{Column, Fire, MAILBOX_RUN, NewTimer, Payloads, Sent, Sink, Status, Subscription},
    error::Error,
    id::TimerId,
    panic::contain,
    schedule::Now,
    wheel::prefetch_all,
};

/// A direct timer's payload, which knows where it goes.
pub(crate) trait DirectPayload: Any + Send {
    /// The fire is outstanding exactly if `header` is called.
    fn deliver(&mut self, header: &mut dyn FnMut() -> Header, last: bool) -> Sent;

    /// See [`Sink::recall`].
    fn recall(&mut self) -> bool {
        false
    }
}

/// An actor that a direct timer can go to: its `Addr`, or a `Recipient`.
pub trait Receiver<T: Send + 'static>: sealed::Reach<T> {}

impl<T: Send + 'static, R: sealed::Reach<T>> Receiver<T> for R {}

mod sealed {
    pub trait Reach<T: Send + 'static> {
        /// `None` if the actor has stopped. `clone` is for the payload of a repeating timer.
        fn reach(&self, clone: Option<fn(&T) -> T>) -> Option<Reached<T>>;
    }

    #[allow(missing_debug_implementations)]
    pub struct Reached<T>(pub(in crate::actor) Box<dyn crate::actor::direct::Address<T>>);
}

impl<A, T> sealed::Reach<T> for Addr<A>
where
    A: Actor<Context: ToEnvelope<A, Fired<T>>> + Handler<Fired<T>>,
    T: Send + 'static,
{
    fn reach(&self, clone: Option<fn(&T) -> T>) -> Option<sealed::Reached<T>> {
        let target = WeakAddress { identity: identity(self), weak: self.downgrade(), clone };
        self.connected().then(|| sealed::Reached(Box::new(target)))
    }
}

impl<T: Send + 'static> sealed::Reach<T> for Recipient<Fired<T>> {
    fn reach(&self, clone: Option<fn(&T) -> T>) -> Option<sealed::Reached<T>> {
        let target = WeakAddress { identity: identity(self), weak: self.downgrade(), clone };
        self.connected().then(|| sealed::Reached(Box::new(target)))
    }
}

/// An address that does not keep its actor alive. A `WeakAddr` is a third the size of the other.
trait Weak<T>: Clone + Send + Sync + 'static {
    /// What sends a fire to the actor; `None` if that has stopped.
    fn sender(&self) -> Option<impl FnOnce(Fired<T>) + use<Self, T>>;
}

impl<A, T> Weak<T> for WeakAddr<A>
where
    A: Actor<Context: ToEnvelope<A, Fired<T>>> + Handler<Fired<T>>,
    T: Send + 'static,
{
    fn sender(&self) -> Option<impl FnOnce(Fired<T>) + use<A, T>> {
        self.upgrade().filter(Addr::connected).map(|actor| move |fired| actor.do_send(fired))
    }
}

impl<T: Send + 'static> Weak<T> for WeakRecipient<Fired<T>> {
    fn sender(&self) -> Option<impl FnOnce(Fired<T>) + use<T>> {
        self.upgrade().filter(Recipient::connected).map(|actor| move |fired| actor.do_send(fired))
    }
}

/// Where a direct timer goes.
pub(crate) trait Address<T>: Send + Sync {
    fn identity(&self) -> usize;

    fn reader(&self) -> Reader {
        Reader::Mailbox
    }

    /// What says whether the actor is alive.
    fn probe(&self) -> Probe;

    fn with_payload(self: Box<Self>, payload: T) -> Box<dyn DirectPayload>;
}

struct WeakAddress<W, T> {
    identity: usize,
    weak: W,
    clone: Option<fn(&T) -> T>,
}

impl<W: Weak<T>, T: Send + 'static> Address<T> for WeakAddress<W, T> {
    fn identity(&self) -> usize {
        self.identity
    }

    fn probe(&self) -> Probe {
        let weak = self.weak.clone();
        smallbox!(move || weak.sender().is_some())
    }

    fn with_payload(self: Box<Self>, payload: T) -> Box<dyn DirectPayload> {
        Box::new(Addressed { weak: self.weak, clone: self.clone, payload: Some(payload) })
    }
}

struct Addressed<W, T> {
    weak: W,
    clone: Option<fn(&T) -> T>,
    payload: Option<T>,
}

impl<W: Weak<T>, T: Send + 'static> DirectPayload for Addressed<W, T> {
    fn deliver(&mut self, header: &mut dyn FnMut() -> Header, last: bool) -> Sent {
        let send = self.weak.sender().ok_or(Error::ReceiverStopped)?;
        let payload = match self.clone.filter(|_| !last) {
            Some(clone) => contain(|| self.payload.as_ref().map(clone)).ok().flatten(),
            None => self.payload.take(),
        };
        let payload = payload.ok_or(Error::Panicked)?;
        let _ = contain(|| send(Fired::new(header(), payload)));
        Ok(())
    }
}

impl TimerActor {
    /// Has the engine admit a timer, and take on its receiver if that is new.
    pub(super) fn admit_direct<T>(
        &mut self,
        to: &dyn Address<T>,
        timer: NewTimer<'_>,
        now: &Now,
    ) -> Result<TimerId, Error> {
        timer.plan.check_no_job().inspect_err(|_| self.engine.count_refusal())?;
        let (identity, reader) = (to.identity(), to.reader());
        let window = if reader == Reader::Stream { 1 } else { MAILBOX_RUN };
        let route = |receiver| Route::new(&self.signals, &self.clock, receiver, reader, to.probe());
        let sink = |receiver| Box::new(DirectSink(route(receiver))) as _;
        self.engine.admit_direct(
            Subscription { identity, window, paces: false, recalls: reader == Reader::Stream },
            sink,
            timer,
            now,
        )
    }
}

struct DirectSink(Arc<Route>);

impl Sink for DirectSink {
    fn send(&mut self, fire: Fire, payloads: &mut (dyn Payloads + 'static)) -> Sent {
        let (direct, last) =
            (payloads.typed::<Box<dyn DirectPayload>>().get_mut(fire.id.index), fire.last);
        // Asking whether the actor is still there costs as much as sending to it. If it has stopped,
        // the timer's next fire finds that out.
        let (is_checked, mut fire) = (fire.decides_end, Some(fire));
        let mut header = || {
            Header::sent(&self.0, fire.take().expect("a payload takes its header once"), is_checked)
        };
        direct.ok_or(Error::Gone)?.deliver(&mut header, last)
    }

    fn prefetch(&self, index: u32, payloads: &(dyn Payloads + 'static)) {
        prefetch_all(&*self.0);
        let column = (payloads as &dyn Any).downcast_ref::<Column<Box<dyn DirectPayload>>>();
        column.and_then(|column| column.get(index)).inspect(|direct| prefetch_all(&***direct));
    }

    fn recall(&mut self, timer: TimerId, payloads: &mut (dyn Payloads + 'static)) -> bool {
        payloads
            .typed::<Box<dyn DirectPayload>>()
            .get_mut(timer.index)
            .is_some_and(|it| it.recall())
    }

    fn has_room(&mut self, outstanding: u32) -> bool {
        self.0.has_room(outstanding)
    }

    fn status(&self) -> Status {
        self.0.status()
    }
}
