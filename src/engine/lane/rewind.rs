//! Taking fires back, and putting a repeating timer back to an earlier occurrence.

use super::Lane;
use crate::{
    engine::{column::NONE, table::EntryState},
    schedule::{Base, Now},
};

impl Lane {
    /// Takes back a fire that went stale before its only receiver got to it, with those behind it.
    /// The timer is then late, as after a stall, and its own policy decides what fires.
    pub(super) fn take_back_stale(&mut self, receiver: u32, index: u32, local: &Now) {
        let Some(state) = self.table.series.get_mut(index) else { return };
        let backlog = state.backlog(receiver);
        let Some(sent) = backlog.sent.as_deref().copied() else { return };
        self.counts.missed = self.counts.missed.saturating_sub(sent.missed.count);
        if sent.number <= backlog.moved_after {
            // The deadlines after it are the user's choice, and stay.
            match backlog.waiting.occurrences.front_mut() {
                Some(next) => next.missed = sent.into_gap().then(next.missed),
                None => state.series.skipped = sent.into_gap().then(state.series.skipped),
            }
            return state.series.refund();
        }
        let spent = 1 + std::mem::take(&mut backlog.waiting.occurrences).len();
        backlog.queued.take().inspect(|rank| _ = self.receivers.dequeue(receiver, rank));
        state.series.go_back_to(sent, spent as u64);
        let base = state.series.base;
        if self.table.entries[index].state() == EntryState::Armed {
            self.disarm(index);
        }
        self.arm(index, (base, sent.due), local);
    }

    /// Takes back a direct timer's outstanding fire, if its receiver can give it back unseen.
    pub(super) fn recall(&mut self, index: u32) -> bool {
        let (id, owner) = (self.timer_id(index), self.table.owner(index));
        let sink = (owner != NONE).then(|| self.receivers[owner].sink.as_mut()).flatten();
        sink.is_some_and(|sink| sink.recall(id, &mut *self.table.payloads))
    }

    /// Takes back every fire of a repeating timer that has not been seen, if its receiver can give
    /// them back. They count as missed by the next, and not against its limit.
    pub(super) fn recall_series(&mut self, index: u32, local: &Now) {
        let owner = self.table.owner(index);
        if owner == NONE || !self.receivers[owner].recalls || self.table.repeating(index).is_none()
        {
            return;
        }
        let is_recalled = self.recall(index);
        let Some(state) = self.table.series.get_mut(index) else { return };
        let backlog = state.backlog(owner);
        let sent = backlog.sent.take_if(|_| is_recalled).map(|sent| *sent);
        self.counts.missed =
            self.counts.missed.saturating_sub(sent.map_or(0, |it| it.missed.count));
        backlog.queued.take().inspect(|rank| _ = self.receivers.dequeue(owner, rank));
        let waiting = std::mem::take(&mut backlog.waiting.occurrences);
        for occurrence in sent.into_iter().chain(waiting).rev() {
            state.series.skipped = occurrence.into_gap().then(state.series.skipped);
            state.series.refund();
        }
        self.settle_series(index, local);
    }

    /// Has the cron schedules that count from a time still to come go on from the present.
    pub(in crate::engine) fn begin_rewinding(&mut self) {
        self.rewinding = self.table.series.is_used().then_some(0);
    }

    /// Looks at a slice of the timers.
    pub(super) fn rewind(&mut self, local: &Now, budget: u32) {
        let Some(first) = self.rewinding else { return };
        let end = self.table.entries.len().min(first.saturating_add(budget));
        for index in first..end {
            let Some(state) = self.table.series.get_mut(index) else { continue };
            let Some(deadline) = state.series.rewind(local.on(Base::Wall)) else { continue };
            match self.table.entries[index].state() {
                EntryState::Paused => self.park(index, (Base::Wall, deadline), local),
                EntryState::Armed => {
                    self.disarm(index);
                    self.arm(index, (Base::Wall, deadline), local);
                }
                EntryState::Due | EntryState::Free => {}
            }
        }
        self.rewinding = (end < self.table.entries.len()).then_some(end);
    }
}
