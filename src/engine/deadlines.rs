//! Entries filed by deadline, on each of the three clocks.

use std::collections::BTreeSet;

use crate::{
    schedule::{Base, Now},
    wheel::{Entries, Geometry, Wheel},
};

pub(crate) struct Deadlines {
    pub(super) geometry: Geometry,
    /// For the monotonic and the boot clock, made on first use.
    wheels: [Option<Box<Wheel>>; 2],
    /// A wheel's cursor cannot go back and the wall clock can, so these are kept in a tree.
    wall: BTreeSet<(u64, u32)>,
}

impl Deadlines {
    pub(crate) fn new(geometry: Geometry) -> Self {
        Deadlines { geometry, wheels: [None, None], wall: BTreeSet::new() }
    }

    /// Files an entry, and returns its place for the owner to remember.
    #[inline]
    #[must_use]
    pub(crate) fn insert(&mut self, index: u32, (base, deadline): (Base, u64), now: u64) -> u32 {
        match self.wheels.get_mut(base as usize) {
            Some(Some(wheel)) => wheel.insert(index, deadline, now),
            _ => self.insert_elsewhere(index, (base, deadline), now),
        }
    }

    /// On the wall clock, or in a wheel that has yet to be made.
    #[cold]
    fn insert_elsewhere(&mut self, index: u32, (base, deadline): (Base, u64), now: u64) -> u32 {
        let Some(wheel) = self.wheels.get_mut(base as usize) else {
            self.wall.insert((deadline, index));
            return 0;
        };
        wheel.insert(Box::new(Wheel::new(self.geometry))).insert(index, deadline, now)
    }

    #[inline]
    pub(crate) fn remove(
        &mut self,
        index: u32,
        (base, deadline): (Base, u64),
        place: u32,
        entries: &mut impl Entries,
    ) {
        match self.wheels.get_mut(base as usize) {
            Some(Some(wheel)) => wheel.remove(place, entries),
            _ => _ = self.wall.remove(&(deadline, index)),
        }
    }

    /// Prefetches what `remove` reads first.
    #[inline]
    pub(crate) fn prefetch(&self, base: Base, place: u32) {
        if let Some(Some(wheel)) = self.wheels.get(base as usize) {
            wheel.prefetch(place);
        }
    }

    /// After `prefetch`, prefetches the other entry that `remove` changes.
    #[inline]
    pub(crate) fn prefetch_moved(&self, base: Base, place: u32, entries: &impl Entries) {
        if let Some(Some(wheel)) = self.wheels.get(base as usize) {
            wheel.prefetch_moved(place, entries);
        }
    }

    /// When `expire` must next be called, by each clock.
    pub(crate) fn wakes(&self) -> [Option<u64>; 3] {
        let wake = |base: Base| self.wheels[base as usize].as_ref()?.wake();
        [wake(Base::Monotonic), wake(Base::Boot), self.wall.first().map(|first| first.0)]
    }

    /// Takes out what is due at `now`, within a budget. Returns whether that was all.
    pub(crate) fn expire(
        &mut self,
        entries: &mut impl Entries,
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

    pub(crate) fn needs_preparing(&self) -> bool {
        self.wheels.iter().flatten().any(|wheel| wheel.needs_preparing())
    }

    /// Moves large slots down ahead of time, within a budget. Returns whether that was all.
    pub(crate) fn prepare(&mut self, entries: &mut impl Entries, mut budget: usize) -> bool {
        self.wheels.iter_mut().flatten().all(|wheel| wheel.prepare(&mut budget, entries))
    }

    /// Frees part of what is no longer used. Returns whether any may be left.
    pub(crate) fn free_some(&mut self) -> bool {
        self.wheels.iter_mut().flatten().any(|wheel| wheel.free_some())
            | (0..4096).all(|_| self.wall.pop_last().is_some())
    }
}
