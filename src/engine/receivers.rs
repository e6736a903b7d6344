//! A lane's receivers, and whose turn it is.

use std::ops::{Index, IndexMut};

use foldhash::HashMap;

use super::{Rank, Ready, Sink, Status, Subscription, lists::ListHead, series_state::Backlog};
use crate::{
    id::KeyTypes,
    panic::discard,
    schedule::{Options, Overlap},
    wheel::{Chunked, prefetch_address, prefetch_all},
};

/// The most that are kept of each kind.
pub(super) const SPARES: usize = 256;

/// Queues and backlogs that have been emptied, for their buffers.
#[derive(Default)]
pub(super) struct Spares {
    #[expect(clippy::vec_box, reason = "the boxes are what is reused")]
    queues: Vec<Box<Ready>>,
    /// Each has one backlog.
    pub(super) backlogs: Vec<Vec<Backlog>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(super) enum Role {
    #[default]
    Vacant,
    /// Stands in for a topic's next subscriber.
    Placeholder,
    Open,
    /// Gone. It keeps its record until its backlog is released and its fires are accounted for.
    Closed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
enum Turn {
    #[default]
    Idle,
    Listed,
    /// It has fires, and waits for one of those that fill its window to be dealt with.
    WindowFull,
    /// It has fires, and will say itself when it has room.
    NoRoom,
}

#[derive(Default)]
pub(super) struct ReceiverRecord {
    pub(super) role: Role,
    /// Where it is in its topic's list of subscribers.
    pub(super) position: u32,
    pub(super) sink: Option<Box<dyn Sink>>,
    pub(super) identity: usize,
    /// `None` while it is empty, as for most actors with a direct timer.
    ready: Option<Box<Ready>>,
    pub(super) outstanding: u32,
    pub(super) window: u32,
    /// Its direct timers.
    pub(super) timers: ListHead,
    pub(super) key_types: KeyTypes,
    pub(super) recalls: bool,
    turn: Turn,
    /// Who has the turn after it, unless it is the last.
    next_turn: u32,
}

impl ReceiverRecord {
    /// Starts loading the sink and the mailbox of a direct timer's receiver, whose identity is the mailbox's address.
    pub(super) fn prefetch(&self) {
        /// About how many bytes of a mailbox a send touches.
        const MAILBOX: usize = 128;
        self.sink.iter().for_each(|sink| prefetch_all(&**sink));
        prefetch_address(std::ptr::without_provenance(self.identity), MAILBOX);
    }

    pub(super) fn has_ready(&self) -> bool {
        self.ready.is_some()
    }

    /// The indices of the next fires that its window has room for, written to `buffer`.
    pub(super) fn upcoming<'a>(&self, buffer: &'a mut [u32]) -> &'a [u32] {
        let room = buffer.len().min(self.window.saturating_sub(self.outstanding) as usize);
        let count = self.ready.as_ref().map_or(0, |ready| ready.peek(&mut buffer[..room]));
        &buffer[..count]
    }

    pub(super) fn has_room(&mut self) -> bool {
        self.outstanding < self.window
            && self.sink.as_mut().is_some_and(|sink| sink.has_room(self.outstanding))
    }

    pub(super) fn status(&self) -> Option<Status> {
        self.sink.as_ref().map(|sink| sink.status())
    }

    pub(super) fn overlap(&self, options: &Options) -> Overlap {
        self.sink.as_ref().map_or(Overlap::Allow, |sink| sink.overlap(options))
    }
}

/// What a topic does without while it has only receiver 0.
#[derive(Default)]
struct OtherReceivers {
    vacant: Vec<u32>,
    /// The open ones, less receiver 0.
    by_identity: HashMap<usize, u32>,
}

#[derive(Default)]
pub(super) struct Receivers {
    records: Chunked<ReceiverRecord>,
    others: Option<Box<OtherReceivers>>,
    /// The first and the last of those that have a turn.
    turns: Option<(u32, u32)>,
    /// Lent to the lane for its turn.
    pub(super) spare: Option<Box<Spares>>,
    /// How many have a full window.
    pub(super) stalled: u32,
    /// Sums over all receivers.
    pub(super) ready: u64,
    pub(super) outstanding: u64,
}

impl Receivers {
    pub(super) fn len(&self) -> u32 {
        self.records.len()
    }

    pub(super) fn open_count(&self) -> usize {
        self.others.as_ref().map_or(0, |it| it.by_identity.len())
            + usize::from(self.first_open().is_some())
    }

    /// Queues a fire for a receiver, and gives it a turn.
    pub(super) fn enqueue(&mut self, receiver: u32, rank: Rank) {
        let spare = &mut self.spare;
        self.records[receiver]
            .ready
            .get_or_insert_with(|| {
                spare.as_mut().and_then(|it| it.queues.pop()).unwrap_or_default()
            })
            .push(rank);
        self.ready += 1;
        self.list(receiver);
    }

    pub(super) fn next_ready(&mut self, receiver: u32) -> Option<Rank> {
        let rank = self.records[receiver].ready.as_mut()?.pop();
        self.left_queue(receiver);
        rank
    }

    /// Returns whether the fire was there.
    pub(super) fn dequeue(&mut self, receiver: u32, rank: &Rank) -> bool {
        let found = self.records[receiver].ready.as_mut().is_some_and(|ready| ready.remove(rank));
        if found {
            self.left_queue(receiver);
        }
        found
    }

    fn left_queue(&mut self, receiver: u32) {
        self.ready -= 1;
        let emptied = self.records[receiver].ready.take_if(|ready| ready.is_empty());
        if let Some(spare) = self.spare.as_mut().filter(|it| it.queues.len() < SPARES) {
            spare.queues.extend(emptied);
        }
    }

    pub(super) fn take_ready(&mut self, receiver: u32) -> Ready {
        let ready = *self.records[receiver].ready.take().unwrap_or_default();
        self.ready -= ready.len() as u64;
        ready
    }

    /// Adds a placeholder.
    pub(super) fn add(&mut self) -> u32 {
        let receiver = self
            .others
            .as_mut()
            .and_then(|it| it.vacant.pop())
            .unwrap_or_else(|| self.records.push(ReceiverRecord::default()));
        self.records[receiver].role = Role::Placeholder;
        receiver
    }

    pub(super) fn open(&mut self, receiver: u32, subscription: Subscription, sink: Box<dyn Sink>) {
        let Subscription { identity, window, recalls, .. } = subscription;
        let record = &mut self.records[receiver];
        (record.role, record.identity, record.window) = (Role::Open, identity, window);
        (record.sink, record.recalls) = (Some(sink), recalls);
        if receiver != 0 {
            self.others.get_or_insert_default().by_identity.insert(identity, receiver);
        }
    }

    fn first_open(&self) -> Option<&ReceiverRecord> {
        self.records.get(0).filter(|record| record.role == Role::Open)
    }

    pub(super) fn find(&self, identity: usize) -> Option<u32> {
        match self.first_open() {
            Some(first) if first.identity == identity => Some(0),
            _ => self.others.as_ref()?.by_identity.get(&identity).copied(),
        }
    }

    pub(super) fn close(&mut self, receiver: u32) {
        let record = &mut self.records[receiver];
        if std::mem::replace(&mut record.role, Role::Closed) == Role::Open
            && let Some(others) = &mut self.others
        {
            others.by_identity.remove(&record.identity);
        }
        discard(record.sink.take());
    }

    pub(super) fn remove(&mut self, receiver: u32) {
        self.close(receiver);
        self.unstall(receiver);
        // A record that is still listed stays so, to be listed only once when it is used again.
        let ReceiverRecord { turn, next_turn, .. } = self.records[receiver];
        self.records[receiver] = ReceiverRecord { turn, next_turn, ..ReceiverRecord::default() };
        self.others.get_or_insert_default().vacant.push(receiver);
    }

    /// Gives a receiver a turn, unless it is known to have no room.
    pub(super) fn list(&mut self, receiver: u32) {
        if self.records[receiver].turn == Turn::Idle {
            self.records[receiver].turn = Turn::Listed;
            let (first, last) = self.turns.unwrap_or((receiver, receiver));
            self.records[last].next_turn = receiver;
            self.turns = Some((first, receiver));
        }
    }

    pub(super) fn stall(&mut self, receiver: u32) {
        let record = &mut self.records[receiver];
        if record.turn == Turn::Idle {
            let is_full = record.outstanding >= record.window;
            record.turn = if is_full { Turn::WindowFull } else { Turn::NoRoom };
            self.stalled += u32::from(is_full);
        }
    }

    /// Gives a stalled receiver another turn.
    pub(super) fn unstall(&mut self, receiver: u32) {
        if let turn @ (Turn::WindowFull | Turn::NoRoom) = self.records[receiver].turn {
            self.records[receiver].turn = Turn::Idle;
            self.stalled -= u32::from(turn == Turn::WindowFull);
            self.list(receiver);
        }
    }

    pub(super) fn next_turn(&mut self) -> Option<u32> {
        let (receiver, last) = self.turns?;
        self.turns = (receiver != last).then(|| (self.records[receiver].next_turn, last));
        self.records[receiver].turn = Turn::Idle;
        Some(receiver)
    }

    pub(super) fn has_turns(&self) -> bool {
        self.turns.is_some()
    }
}

impl Index<u32> for Receivers {
    type Output = ReceiverRecord;

    fn index(&self, receiver: u32) -> &ReceiverRecord {
        &self.records[receiver]
    }
}

impl IndexMut<u32> for Receivers {
    fn index_mut(&mut self, receiver: u32) -> &mut ReceiverRecord {
        &mut self.records[receiver]
    }
}
