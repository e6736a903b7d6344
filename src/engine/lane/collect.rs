//! From the wheel to the ready queues.

use super::{End, Lane, Scratch};
use crate::{
    engine::{
        column::NONE,
        ready::Rank,
        receivers::Role,
        table::{EntryState, flag},
    },
    error::Error,
    schedule::{Base, Now},
};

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
        for rank in scratch.ranks.drain(..) {
            if abandoned && self.table.repeating(rank.index).is_none() {
                self.end(rank.index, End::Undeliverable(Error::ReceiverStopped));
            } else if self.table.entries[rank.index].has(flag::SERIES) {
                self.queue_series(rank, local, &mut scratch.occurrences);
            } else {
                self.queue_plain(rank);
            }
        }
        if done {
            (self.collecting, self.preparing) = (None, self.deadlines.needs_preparing());
        }
        done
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
