//! From the wheel to the ready queues.

use super::{End, Lane, Scratch};
use crate::{
    engine::{
        column::NONE,
        ready::Rank,
        receivers::{ReceiverRecord, Role},
        table::{EntryState, flag},
    },
    error::Error,
    schedule::{Base, Now},
    wheel::{prefetch, prefetch_all},
};

const LOAD_AHEAD: usize = 32;

impl Lane {
    /// Returns whether everything that was due when collecting began is now in the ready queues.
    pub(super) fn collect(&mut self, local: &Now, budget: usize, scratch: &mut Scratch) -> bool {
        let Some(nanos) = self.collecting else { return true };
        let until = Now { nanos, ..*local }.not_after(local);
        let done =
            self.deadlines.expire(&mut self.table.entries, &until, budget, &mut scratch.expired);
        for index in scratch.expired.drain(..) {
            let entry = &mut self.table.entries[index];
            let deadline = until.convert(entry.deadline, entry.base(), Base::Monotonic);
            entry.set_state(EntryState::Due);
            scratch.ranks.push(entry.rank(deadline, index));
        }
        scratch.ranks.sort_unstable();
        if !scratch.ranks.is_empty() && self.name.is_some() {
            self.ensure_placeholder();
        }
        let abandoned = self.had_subscriber && !self.has_subscriber();
        for (at, &rank) in scratch.ranks.iter().enumerate() {
            if at % LOAD_AHEAD == 0 {
                self.load_due(&scratch.ranks[at..scratch.ranks.len().min(at + LOAD_AHEAD)]);
            }
            if abandoned && self.table.repeating(rank.index).is_none() {
                self.end(rank.index, End::Undeliverable(Error::ReceiverStopped));
            } else if self.table.entries[rank.index].has(flag::SERIES) {
                self.queue_series(rank, local, &mut scratch.occurrences);
            } else {
                self.queue_plain(rank);
            }
        }
        scratch.ranks.clear();
        if done {
            (self.collecting, self.preparing) = (None, self.deadlines.needs_preparing());
        }
        done
    }

    /// Loads what queueing these timers touches, and for direct ones what sending does. Each pass
    /// follows one more pointer of every timer, so that the misses overlap.
    fn load_due(&self, ranks: &[Rank]) {
        let (table, is_direct) = (&self.table, self.name.is_none());
        if ranks.len() < 2 || !is_direct && !table.series.is_used() {
            return;
        }
        let indices = || ranks.iter().map(|rank| rank.index);
        for index in indices() {
            table.series.prefetch(index);
            table.links.prefetch(index);
            table.payloads.prefetch(index);
        }
        for state in indices().filter_map(|index| table.series.get(index)) {
            prefetch_all(&**state);
        }
        if is_direct {
            let records = || indices().map(|index| &self.receivers[table.owner(index)]);
            records().for_each(prefetch);
            records().for_each(ReceiverRecord::prefetch);
            for (index, record) in indices().zip(records()) {
                record.sink.iter().for_each(|sink| sink.prefetch(index, &*table.payloads));
            }
        }
    }

    fn queue_plain(&mut self, rank: Rank) {
        let owner = [self.table.owner(rank.index)];
        let mut holders = 0;
        for &receiver in if owner[0] == NONE { &self.subscribers[..] } else { &owner } {
            if owner[0] != NONE || self.receivers[receiver].role != Role::Closed {
                self.receivers.enqueue(receiver, rank);
                holders += 1;
            }
        }
        let entry = &mut self.table.entries[rank.index];
        if entry.base() == Base::Wall {
            self.table.due_times.put(rank.index, entry.deadline);
        }
        (entry.deadline, entry.place) = (rank.deadline(), holders);
    }

    /// The wall time of a plain one-shot that is due, if it is on that clock.
    pub(super) fn due_time(&self, index: u32) -> Option<u64> {
        let is_wall = self.table.entries[index].base() == Base::Wall;
        is_wall.then(|| self.table.due_times.get(index).copied()).flatten()
    }
}
