//! From the ready queues to the receivers, and their answers back.

use super::{End, Lane};
use crate::{
    engine::{Ack, Detail, Fire, ready::Rank, receivers::Role, table::flag},
    error::Error,
    id::TimerId,
    schedule::{Now, time::timestamp},
};

/// The most fires of a closed receiver that are released before the next has its turn.
const PER_TURN: usize = 256;
const LOAD_AHEAD: usize = 64;

impl Lane {
    /// Returns about how many timers it touched.
    pub(super) fn deliver(&mut self, local: &Now, sends_left: &mut usize) -> usize {
        let mut used = 0;
        while used < 2 * PER_TURN
            && *sends_left > 0
            && let Some(receiver) = self.receivers.next_turn()
        {
            // Sending to a direct timer's receiver finds out by itself, and asking first costs as much.
            if self.name.is_some() {
                self.close_if_gone(receiver);
            }
            used += 1 + match self.receivers[receiver].role {
                Role::Open => {
                    let sent = self.serve(receiver, *sends_left, local);
                    self.receivers[receiver].sink.iter_mut().for_each(|sink| sink.flush());
                    *sends_left -= sent;
                    sent
                }
                Role::Closed => self.clear_out(receiver, PER_TURN, local),
                Role::Placeholder | Role::Vacant => 0,
            };
        }
        used
    }

    fn serve(&mut self, receiver: u32, most: usize, local: &Now) -> usize {
        for sent in 0..most {
            let record = &mut self.receivers[receiver];
            if !record.has_ready() {
                return sent;
            }
            if !record.has_room() {
                self.receivers.stall(receiver);
                return sent;
            }
            // Not for the first: a receiver that is the bottleneck often has room for only one.
            if sent % LOAD_AHEAD == 1 {
                self.load_ahead(receiver);
            }
            if let Some(rank) = self.receivers.next_ready(receiver)
                && !self.hold_back(receiver, rank.index)
            {
                self.send(receiver, rank, local);
            }
        }
        if self.receivers[receiver].has_ready() {
            self.receivers.list(receiver);
        }
        most
    }

    /// Loads what sending and ending the next fires will touch, all at once so that the misses
    /// overlap. Any earlier, a backlog would push it out of the cache again, and so feed itself.
    fn load_ahead(&self, receiver: u32) {
        let mut buffer = [0; LOAD_AHEAD];
        let upcoming = self.receivers[receiver].upcoming(&mut buffer);
        for &index in upcoming {
            self.prefetch(index);
            self.table.payloads.prefetch(index);
        }
        upcoming.iter().for_each(|&index| self.table.prefetch_key_cell(index));
    }

    fn send(&mut self, receiver: u32, rank: Rank, local: &Now) {
        let (index, id) = (rank.index, self.timer_id(rank.index));
        let entry = &mut self.table.entries[index];
        entry.flags |= flag::SENT;
        let entry = *entry;
        let due = local.instant_of(rank.deadline());
        let last = entry.place == 1;
        let mut fire = Fire {
            id,
            key: None,
            due,
            occurrence: 1,
            priority: entry.priority,
            last,
            awaited: !last,
            decides_end: true,
            detail: None,
        };
        if entry.has(flag::SERIES) {
            self.take_occurrence(receiver, rank, &mut fire, local);
        } else if let Some(time) = self.due_time(index) {
            fire.detail =
                Some(Box::new(Detail { due_time: Some(timestamp(time)), ..Detail::default() }));
        }
        if let Some(lateness) = &mut self.lateness {
            // The later of the two leaves out both jitter and the occurrences that were folded.
            lateness.record(local.instant.saturating_duration_since(due.max(fire.due)));
        }
        if entry.has(flag::KEYED) {
            fire.key = self.table.key_of(index);
        }
        self.receivers.outstanding += 1;
        let record = &mut self.receivers[receiver];
        record.outstanding += 1;
        let sent = match &mut record.sink {
            _ if entry.has(flag::KEYED) && fire.key.is_none() => Err(Error::Panicked),
            Some(sink) => sink.send(fire, &mut *self.table.payloads),
            None => Err(Error::ReceiverStopped),
        };
        match sent {
            Ok(()) => self.counts.fired += 1,
            Err(error) => self.finish(receiver, id, Err(error), local),
        }
    }

    pub(in crate::engine) fn done(&mut self, receiver: u32, id: TimerId, ack: Ack, now: &Now) {
        let local = self.local(now);
        match ack {
            Ack::Failed if self.holds(id) => self.stop_after_failure(id.index),
            Ack::Stale if self.holds(id) => self.take_back_stale(receiver, id.index, &local),
            _ => {}
        }
        let result = if ack == Ack::Unhandled { Err(Error::ReceiverStopped) } else { Ok(()) };
        self.finish(receiver, id, result, &local);
    }

    /// Accounts for a fire that is no longer outstanding.
    fn finish(&mut self, receiver: u32, id: TimerId, result: Result<(), Error>, local: &Now) {
        self.receivers.outstanding -= 1;
        self.receivers[receiver].outstanding -= 1;
        self.receivers.unstall(receiver);
        if result.is_err() {
            self.close_if_gone(receiver);
        }
        let frees_next = self.end_under_way(id, receiver);
        if self.holds(id) {
            if self.table.entries[id.index].has(flag::SERIES) {
                if frees_next {
                    self.release_held_back(receiver, id.index, local);
                }
                self.finish_series(receiver, id.index, result, local);
            } else {
                self.release(id.index, result);
            }
        }
        self.remove_if_unused(receiver);
    }

    /// One receiver is done with a plain one-shot.
    pub(super) fn release(&mut self, index: u32, result: Result<(), Error>) {
        let entry = &mut self.table.entries[index];
        entry.place -= 1;
        let (last, handled) = (entry.place == 0, entry.has(flag::HANDLED));
        match result {
            Ok(()) if last => self.end(index, End::Completed),
            Ok(()) => entry.flags |= flag::HANDLED,
            Err(error) if last && !handled => self.end(index, End::Undeliverable(error)),
            Err(error) => {
                self.report_lost_fire(index, error);
                if last {
                    self.end(index, End::Completed);
                }
            }
        }
    }

    /// A receiver that stopped is reported once, and not for each fire that others still get.
    pub(super) fn report_lost_fire(&mut self, index: u32, error: Error) {
        if error != Error::ReceiverStopped {
            self.report_undeliverable(index, error);
        }
    }
}
