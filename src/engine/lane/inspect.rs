//! Looking at a lane without changing it.

use super::Lane;
use crate::{
    engine::table::EntryState,
    observe::{TimerInfo, TimerState, TopicStats},
    schedule::Now,
};

impl Lane {
    /// `None` for a free entry.
    pub(in crate::engine) fn info(&self, index: u32, now: &Now) -> Option<TimerInfo> {
        let (entry, local) = (self.table.entries.get(index)?, self.local(now));
        let series = self.table.series.get(index);
        let state = match entry.state() {
            EntryState::Free => return None,
            EntryState::Paused => TimerState::Paused,
            _ if self.is_paused() || series.is_some_and(|state| state.paused) => TimerState::Paused,
            EntryState::Armed => TimerState::Waiting,
            EntryState::Due => TimerState::Firing,
        };
        let deadline =
            self.next_deadline(index, &local).filter(|_| entry.state() != EntryState::Due);
        Some(TimerInfo {
            topic: self.name.as_deref().map(String::from),
            key: self.table.key_of(index),
            priority: entry.priority,
            state,
            repeats: self.table.repeating(index).is_some(),
            ..TimerInfo::new(self.timer_id(index), deadline.map(|at| (entry.base(), at)), &local)
        })
    }

    pub(in crate::engine) fn stats(&self) -> TopicStats {
        TopicStats {
            pending: self.table.len as u64,
            ready: self.receivers.ready,
            outstanding: self.receivers.outstanding,
            receivers: self.receivers.open_count() as u64,
            accepted: self.counts.accepted,
            completed: self.counts.completed,
            cancelled: self.counts.cancelled,
            undeliverable: self.counts.undeliverable,
            refused: self.counts.refused,
            fired: self.counts.fired,
            missed: self.counts.missed,
            lateness: self.lateness.clone(),
        }
    }
}
