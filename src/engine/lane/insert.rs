//! Scheduling timers.

use super::Lane;
use crate::{
    engine::{
        NewTimer,
        column::NONE,
        series_state::SeriesState,
        table::{EntryState, flag},
    },
    error::Error,
    id::{Named, TimerId},
    schedule::{Base, Deadline, Now},
};

impl Lane {
    /// See [`Engine::insert_plain`](crate::engine::Engine::insert_plain).
    #[inline]
    pub(in crate::engine) fn insert_plain<T: 'static>(
        &mut self,
        at: Deadline,
        priority: i8,
        payload: T,
        now: &Now,
    ) -> Result<TimerId, T> {
        if self.lag.is_some() || !self.table.holds_payloads::<T>() {
            return Err(payload);
        }
        let Ok(deadline) = now.resolve(at) else { return Err(payload) };
        let index = self.table.allocate(priority);
        self.counts.accepted += 1;
        self.arm(index, deadline, now);
        let id = self.timer_id(index);
        self.table.payloads.typed().put(index, payload);
        Ok(id)
    }

    /// How many timers count against the limit of a topic, or of a direct timer's receiver.
    pub(in crate::engine) fn held_by(&self, owner: u32) -> usize {
        if owner == NONE { self.table.len } else { self.receivers[owner].timers.len as usize }
    }

    /// Sets a timer, all but its payload. One that replaces another needs no `room`.
    #[inline]
    pub(in crate::engine) fn admit(
        &mut self,
        NewTimer { plan, key, group }: NewTimer<'_>,
        owner: u32,
        room: Result<(), Error>,
        now: &Now,
    ) -> Result<TimerId, Error> {
        let (local, priority) = (self.local(now), plan.priority);
        let replaces = key.as_ref().map_or(Ok(None), |key| self.table.find(owner, key))?;
        let joins = group.as_ref().map_or(Ok(None), |group| self.find_group(owner, group))?;
        let (deadline, series) = match (plan.first, &plan.options) {
            (Some(first), None) => (local.resolve(first)?, None),
            _ => SeriesState::start(plan, &local).map(|(at, series)| (at, Some(series)))?,
        };
        if replaces.is_none() {
            room?;
        }

        // Nothing can fail from here on.
        let index = self.table.allocate(priority);
        self.counts.accepted += 1;
        if owner != NONE {
            self.table.links.join(index, owner, &mut self.receivers[owner].timers);
        }
        if let Some(group) = group {
            self.key_types(owner).add(Named::Group, group.key_type());
            let groups = self.table.groups.get_or_insert_default();
            let number = joins.unwrap_or_else(|| groups.add(owner, *group));
            groups.join(index, number);
        }
        if let Some(old) = replaces {
            self.cancel(old);
        }
        if let Some(key) = key.take() {
            self.key_types(owner).add(Named::Timer, key.key_type());
            self.table.set_key(index, owner, key);
        }
        if let Some(state) = series {
            self.attach(index, state);
        }
        self.arm(index, deadline, &local);
        Ok(self.timer_id(index))
    }

    fn attach(&mut self, index: u32, mut state: Box<SeriesState>) {
        match &self.recent_options {
            Some(recent) if *recent == state.series.options => {
                state.series.options = recent.clone()
            }
            // Keeping these would keep their span open after the timer has ended.
            _ if state.series.options.trace.is_some() => {}
            _ => self.recent_options = Some(state.series.options.clone()),
        }
        self.table.entries[index].flags |= flag::SERIES;
        self.table.series.put(index, state);
    }

    #[inline]
    pub(super) fn arm(&mut self, index: u32, deadline: (Base, u64), local: &Now) {
        let entry = &mut self.table.entries[index];
        entry.place = self.deadlines.insert(index, deadline, local.on(deadline.0));
        entry.deadline = deadline.1;
        entry.set_base(deadline.0);
        entry.set_state(EntryState::Armed);
    }

    /// Takes out an armed timer. The caller gives it a new state.
    #[inline]
    pub(super) fn disarm(&mut self, index: u32) {
        let (entry, entries) = (self.table.entries[index], &mut self.table.entries);
        self.deadlines.remove(index, (entry.base(), entry.deadline), entry.place, entries);
    }
}
