//! Cancelling timers.

use super::{End, Lane};
use crate::{
    engine::{
        deadlines::Deadlines,
        garbage::Garbage,
        table::{EntryState, TimerTable, flag},
    },
    error::Error,
    id::{Issuer, Key, Named},
};

/// What a [`Cancel`](crate::Cancel) found. For a stored job it is never `FireSent`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum CancelOutcome {
    /// The timer is cancelled, and no receiver will see another fire of it. A one-shot has reached
    /// nobody, apart from failed attempts whose retry was waiting.
    Cancelled,
    /// The timer is cancelled, but a fire was already sent. It may still be handled, or for a
    /// one-shot may have been.
    FireSent,
    /// The timer is cancelled, but a worker is running its job. The job sees
    /// [`Fired::is_cancelled`](crate::Fired::is_cancelled), and is not retried.
    Running,
    /// There is no such timer: it has ended, was cancelled before, or never existed.
    Gone,
    /// Nothing is cancelled, because the key has a type that its topic or actor has not used. It is
    /// also published as an [`Error::KeyType`], which names the right one.
    WrongKeyType,
}

impl Lane {
    #[inline]
    pub(in crate::engine) fn cancel(&mut self, index: u32) -> CancelOutcome {
        let entry = &self.table.entries[index];
        if entry.state() != EntryState::Armed || entry.has(flag::SERIES) {
            return self.cancel_under_way(index);
        }
        self.disarm(index);
        self.end(index, End::Cancelled);
        CancelOutcome::Cancelled
    }

    /// Cancels up to `most` timers of a group, or with none of a receiver. Returns how many.
    pub(in crate::engine) fn cancel_some(
        &mut self,
        owner: u32,
        group: Option<&Key>,
        most: usize,
    ) -> Result<usize, Error> {
        let find = |group: &Key| {
            let found = self.find_group(owner, group)?;
            found.ok_or_else(|| self.key_types(owner).explain_miss(Named::Group, group.key_type()))
        };
        let number = group.map(find).transpose()?;
        for cancelled in 0..most {
            let first = match (number, &self.table.groups) {
                (None, _) => self.receivers[owner].timers.first(),
                (Some(number), Some(groups)) => groups.first_timer(number),
                _ => None,
            };
            let Some(index) = first else { return Ok(cancelled) };
            self.cancel(index);
        }
        Ok(most)
    }

    pub(super) fn find_group(&self, owner: u32, group: &Key) -> Result<Option<u32>, Error> {
        self.table.groups.as_ref().map_or(Ok(None), |groups| groups.find(owner, group))
    }

    #[inline(never)]
    fn cancel_under_way(&mut self, index: u32) -> CancelOutcome {
        let (entry, unsent) = (self.table.entries[index], self.withdraw(index));
        let outcome = match self.table.series.get(index) {
            _ if !entry.has(flag::SENT) => CancelOutcome::Cancelled,
            Some(state) => self.revoke(index, state.outstanding, state.series.repeats()),
            None => self.revoke(index, entry.place - unsent, false),
        };
        self.end(index, End::Cancelled);
        outcome
    }

    /// Takes back what can be taken back of a timer that has sent a fire.
    fn revoke(&mut self, index: u32, outstanding: u32, repeats: bool) -> CancelOutcome {
        let (id, mut waiting, mut running) =
            (self.timer_id(index), u32::from(self.recall(index)), 0);
        for &receiver in &self.subscribers {
            let revoked = self.receivers[receiver].sink.as_mut().map(|sink| sink.revoke(id));
            let revoked = revoked.unwrap_or_default();
            (waiting, running) = (waiting + revoked.waiting, running + revoked.running);
        }
        // A one-shot that reached anybody has fired.
        let has_fired = !repeats && (waiting == 0 || self.table.entries[index].has(flag::HANDLED));
        match running {
            1.. => CancelOutcome::Running,
            0 if outstanding > waiting || has_fired => CancelOutcome::FireSent,
            0 => CancelOutcome::Cancelled,
        }
    }

    /// Cancels every timer of a topic in constant time, by starting over under a new id.
    pub(in crate::engine) fn cancel_all(&mut self) -> Garbage {
        self.counts.cancelled += self.table.len as u64;
        self.id = Issuer::fresh(self.id.index());
        (self.collecting, self.preparing, self.rewinding) = (None, false, None);
        let table = TimerTable::new(self.table.payloads.empty_twin());
        let deadlines = Deadlines::new(self.deadlines.geometry);
        let mut garbage = Garbage {
            table: std::mem::replace(&mut self.table, table),
            deadlines: std::mem::replace(&mut self.deadlines, deadlines),
            queues: Vec::new(),
            revoked: Vec::new(),
        };
        for &receiver in &self.subscribers {
            garbage.queues.push(self.receivers.take_ready(receiver));
            match &mut self.receivers[receiver].sink {
                Some(sink) => garbage.revoked.extend(sink.revoke_all()),
                None if Some(receiver) != self.placeholder => self.receivers.list(receiver),
                None => {}
            }
        }
        garbage
    }
}
