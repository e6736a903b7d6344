//! Events as a stream.

use std::{
    hash::{Hash, Hasher},
    pin::Pin,
    task::{Context, Poll},
};

use futures::{
    Stream, StreamExt,
    channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded},
};

use super::event::Event;

/// A stream of [`Event`]s, which needs no actor. It ends once its source has shut down.
///
/// It holds up to 65,536 events that nobody has read. Later ones are counted as [lost](Event::lost).
///
/// [`Pool::events`](crate::Pool::events) has an example.
#[derive(Debug)]
#[must_use = "a stream does nothing until it is polled"]
pub struct Events(UnboundedReceiver<Event>);

impl Events {
    pub(crate) fn new() -> (EventSender, Events) {
        let (sender, receiver) = unbounded();
        (EventSender(sender), Events(receiver))
    }
}

impl Stream for Events {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        let event = self.0.poll_next_unpin(cx);
        // An event that has been read no longer counts towards the backlog, however long it is kept.
        event.map(|event| event.map(|event| Event { _unhandled: None, ..event }))
    }
}

/// Two are equal if they feed the same stream.
#[derive(Clone)]
pub(crate) struct EventSender(pub(super) UnboundedSender<Event>);

impl PartialEq for EventSender {
    fn eq(&self, other: &Self) -> bool {
        self.0.same_receiver(&other.0)
    }
}

impl Eq for EventSender {}

impl Hash for EventSender {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.hash_receiver(hasher);
    }
}
