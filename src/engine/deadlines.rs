//! A lane's armed timers, on each of the three clocks.

use std::collections::BTreeSet;

use super::table::{Entry, State};
use crate::{
    schedule::{Base, Now},
    wheel::{Chunked, Geometry, Wheel},
};

pub(super) struct Deadlines {
    pub(super) geometry: Geometry,
    /// For the monotonic and the boot clock, made on first use.
    wheels: [Option<Wheel>; 2],
    /// A wheel's cursor cannot go back and the wall clock can, so these are kept in a tree.
    wall: BTreeSet<(u64, u32)>,
}

impl Deadlines {
    pub(super) fn new(geometry: Geometry) -> Self {
        Deadlines { geometry, wheels: [None, None], wall: BTreeSet::new() }
    }

    #[inline(always)]
    pub(super) fn arm(
        &mut self,
        entry: &mut Entry,
        index: u32,
        (base, deadline): (Base, u64),
        now: u64,
    ) {
        entry.place = match self.wheels.get_mut(base as usize) {
            Some(Some(wheel)) => wheel.insert(index, deadline, now),
            _ => self.arm_elsewhere(index, (base, deadline), now),
        };
        entry.deadline = deadline;
        entry.set_base(base);
        entry.set_state(State::Armed);
    }

    /// On the wall clock, or in a wheel that has yet to be made.
    #[cold]
    fn arm_elsewhere(&mut self, index: u32, (base, deadline): (Base, u64), now: u64) -> u32 {
        let Some(wheel) = self.wheels.get_mut(base as usize) else {
            self.wall.insert((deadline, index));
            return 0;
        };
        wheel.insert(Wheel::new(self.geometry)).insert(index, deadline, now)
    }

    /// Takes out an armed timer. The caller gives it a new state.
    #[inline(always)]
    pub(super) fn disarm(&mut self, entries: &mut Chunked<Entry>, index: u32) {
        let entry = entries[index];
        match self.wheels.get_mut(entry.base() as usize) {
            Some(Some(wheel)) => wheel.remove(entry.place, entries),
            _ => _ = self.wall.remove(&(entry.deadline, index)),
        }
    }

    #[inline]
    pub(super) fn prefetch(&self, entry: &Entry) {
        if let Some(Some(wheel)) = self.wheels.get(entry.base() as usize) {
            wheel.prefetch(entry.place);
        }
    }

    /// When `expire` must next be called, by each clock.
    pub(super) fn wakes(&self) -> [Option<u64>; 3] {
        let [monotonic, boot] = self.wheels.each_ref().map(|wheel| wheel.as_ref()?.wake());
        [monotonic, boot, self.wall.first().map(|first| first.0)]
    }

    /// Takes out what is due at `now`, within a budget. Returns whether that was all.
    pub(super) fn expire(
        &mut self,
        entries: &mut Chunked<Entry>,
        now: &Now,
        mut budget: usize,
        expired: &mut Vec<u32>,
    ) -> bool {
        while let Some(&(deadline, index)) = self.wall.first()
            && deadline <= now.on(Base::Wall)
        {
            // These cost more: most of them go on to search a cron pattern.
            let Some(left) = budget.checked_sub(16) else { return false };
            budget = left;
            self.wall.pop_first();
            expired.push(index);
        }
        let mut wheels = self.wheels.iter_mut().zip(now.nanos);
        wheels.all(|(wheel, now)| {
            wheel.as_mut().is_none_or(|wheel| wheel.expire(now, &mut budget, entries, expired))
        })
    }

    /// Moves large slots down ahead of time, within a budget. Returns whether that was all.
    pub(super) fn prepare(&mut self, entries: &mut Chunked<Entry>, mut budget: usize) -> bool {
        self.wheels.iter_mut().flatten().all(|wheel| wheel.prepare(&mut budget, entries))
    }

    /// Frees part of what is no longer used. Returns whether any may be left.
    pub(super) fn shed(&mut self) -> bool {
        self.wheels.iter_mut().flatten().any(Wheel::shed)
            | (0..4096).all(|_| self.wall.pop_last().is_some())
    }
}
