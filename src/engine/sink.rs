//! The engine's edge: where fires go out, and what comes back.

use std::time::Instant;

use jiff::Timestamp;

use super::Payloads;
use crate::{
    error::Error,
    id::{Key, TimerId},
    schedule::{Attempts, Options, Overlap},
};

/// A receiver, as the engine sees it.
pub(crate) trait Sink {
    /// Hands over a fire, with the payload at `fire.id.index`.
    fn send(&mut self, fire: Fire, payloads: &mut (dyn Payloads + 'static)) -> Sent;

    fn status(&self) -> Status;

    /// Starts loading what `send` touches for a timer, outside the sink itself.
    fn prefetch(&self, _index: u32, _payloads: &(dyn Payloads + 'static)) {}

    /// Comes after the fires of each turn.
    fn flush(&mut self) {}

    /// A limit of its own, beside its window. After answering no, it must send a [`Feedback::Room`].
    fn has_room(&mut self, outstanding: u32) -> bool;

    /// What becomes of an occurrence while it has an earlier one of that timer outstanding.
    fn overlap(&self, options: &Options) -> Overlap {
        if options.one_at_a_time { Overlap::QueueOne } else { Overlap::Allow }
    }

    /// Learns that this many occurrences will get no fire of their own.
    fn skipped(&mut self, _timer: TimerId, _key: Option<&Key>, _count: usize) {}

    /// Takes back the outstanding fire of a direct timer if nobody has seen it, and says whether it
    /// did. That fire is then answered for like any other. See [`Subscription::recalls`](super::Subscription).
    fn recall(&mut self, _timer: TimerId, _payloads: &mut (dyn Payloads + 'static)) -> bool {
        false
    }

    /// Takes back the outstanding fires of a cancelled timer, as far as it can.
    fn revoke(&mut self, _timer: TimerId) -> Revoked {
        Revoked::default()
    }

    /// The same for every timer. Each step of the result disposes of one fire.
    fn revoke_all(&mut self) -> Option<Box<dyn Iterator<Item = ()>>> {
        None
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Alive,
    /// It has stopped without unsubscribing, which is reported.
    Died,
    /// It has ended in good order.
    Left,
}

/// The outstanding fires that a receiver has taken back, or told to stop.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Revoked {
    pub(crate) waiting: u32,
    pub(crate) running: u32,
}

/// A fire that was sent is outstanding until a [`Feedback::Done`].
pub(crate) type Sent = Result<(), Error>;

/// Everything about a fire but its payload.
#[derive(Debug)]
pub(crate) struct Fire {
    pub(crate) id: TimerId,
    pub(crate) key: Option<Key>,
    pub(crate) due: Instant,
    pub(crate) occurrence: u64,
    pub(crate) priority: i8,
    /// Nobody else needs the payload: move it instead of cloning it.
    pub(crate) last: bool,
    /// The next fire, or dropping the payload, waits for this fire's `Done`.
    pub(crate) awaited: bool,
    /// Whether it was handled may decide if its timer ends as completed or as undeliverable.
    pub(crate) decides_end: bool,
    pub(crate) detail: Option<Box<Detail>>,
}

/// What only some fires have.
#[derive(Debug, Clone, Default)]
pub(crate) struct Detail {
    pub(crate) due_time: Option<Timestamp>,
    pub(crate) missed: u64,
    pub(crate) first_missed: Option<Instant>,
    pub(crate) first_missed_time: Option<Timestamp>,
    pub(crate) attempts: Attempts,
    pub(crate) trace: Option<std::sync::Arc<crate::trace::TraceLinks>>,
}

/// A receiver, and its lane.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ReceiverId {
    pub(super) lane: u32,
    pub(super) receiver: u32,
}

/// What a receiver tells the engine.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Feedback {
    /// The timer's id says which lane.
    Done { receiver: u32, id: TimerId, ack: Ack },
    /// A receiver has room again, or has left.
    Room(ReceiverId),
}

// Any larger, and a block of the signal queue passes 1 KiB. glibc merges all its small free chunks
// for a request of that size, which slows the allocation of every fire.
const _: () = assert!(size_of::<Feedback>() <= 24);

impl ReceiverId {
    /// Says that the receiver here has dealt with a fire.
    pub(crate) fn done(self, id: TimerId, ack: Ack) -> Feedback {
        debug_assert_eq!(self.lane, id.issuer.index());
        Feedback::Done { receiver: self.receiver, id, ack }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ack {
    Handled,
    /// The receiver has failed to deal with it, for good.
    Failed,
    /// The receiver stopped before it got to the fire.
    Unhandled,
    /// It came too late to its only receiver, which gets them one at a time, and hands it back.
    Stale,
}
