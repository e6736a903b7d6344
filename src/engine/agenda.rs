//! Which lane is served next.
//!
//! Lanes are put in classes by how long they last went between deadlines, and the classes take
//! turns. So a heartbeat is served after a few slices of work, however many slower lanes are due.

use std::{
    collections::{BTreeSet, VecDeque},
    num::NonZero,
};

use crate::schedule::{Base, Now};

/// The intervals below which a lane is in each class. The last class is for lanes that have never
/// been due.
const INTERVALS: [u64; 4] = [30_000_000, 500_000_000, 8_000_000_000, u64::MAX];

#[derive(Default)]
struct Class {
    /// For each clock, when each lane must next collect.
    wakes: [BTreeSet<(u64, u32)>; 3],
    /// The lanes that have work to do.
    active: VecDeque<u32>,
}

#[derive(Default)]
pub(super) struct Agenda {
    classes: [Class; Agenda::CLASSES],
    /// The class that was served last.
    served: usize,
    /// What `wakes` answers, unless that has changed.
    first: Option<[Option<u64>; 3]>,
}

/// Where one lane is in the agenda.
pub(super) struct AgendaEntry {
    /// With their bits flipped, so that the end of time, which never comes, is `None`.
    wakes: [Option<NonZero<u64>>; 3],
    /// When it was last due, in monotonic time.
    was_due_at: u64,
    class: u8,
    pub(super) is_active: bool,
}

impl AgendaEntry {
    pub(super) const NEW: Self = AgendaEntry {
        wakes: [None; 3],
        was_due_at: 0,
        class: INTERVALS.len() as u8,
        is_active: false,
    };
}

impl Agenda {
    pub(super) const CLASSES: usize = INTERVALS.len() + 1;

    pub(super) fn set_wakes(
        &mut self,
        lane: u32,
        entry: &mut AgendaEntry,
        wakes: [Option<u64>; 3],
    ) {
        let class = &mut self.classes[usize::from(entry.class)];
        for ((set, old), new) in class.wakes.iter_mut().zip(&mut entry.wakes).zip(wakes) {
            let new = new.and_then(|at| NonZero::new(!at));
            if *old != new {
                old.inspect(|at| _ = set.remove(&(!at.get(), lane)));
                new.inspect(|at| _ = set.insert((!at.get(), lane)));
                (*old, self.first) = (new, None);
            }
        }
    }

    /// The first wake of any lane, on each clock.
    pub(super) fn wakes(&mut self) -> [Option<u64>; 3] {
        let first = |base: usize| {
            self.classes.iter().filter_map(|class| Some(class.wakes[base].first()?.0)).min()
        };
        *self.first.get_or_insert_with(|| [first(0), first(1), first(2)])
    }

    pub(super) fn first_due(&self, class: usize, now: &Now) -> Option<u32> {
        let mut clocks = self.classes[class].wakes.iter().zip(now.nanos);
        clocks
            .find_map(|(set, now)| set.first().filter(|first| first.0 <= now))
            .map(|first| first.1)
    }

    /// Takes out the wakes of a lane that is due, and puts it in its new class.
    pub(super) fn take_due(&mut self, lane: u32, entry: &mut AgendaEntry, now: &Now) {
        self.set_wakes(lane, entry, [None; 3]);
        let now = now.on(Base::Monotonic);
        let interval = now.saturating_sub(std::mem::replace(&mut entry.was_due_at, now));
        entry.class = INTERVALS.partition_point(|&below| below < interval) as u8;
    }

    pub(super) fn activate(&mut self, lane: u32, entry: &mut AgendaEntry) {
        entry.is_active = true;
        self.classes[usize::from(entry.class)].active.push_back(lane);
    }

    pub(super) fn active(&self) -> usize {
        self.classes.iter().map(|class| class.active.len()).sum()
    }

    pub(super) fn next_active(&mut self) -> Option<u32> {
        (0..Agenda::CLASSES).find_map(|_| {
            self.served = (self.served + 1) % Agenda::CLASSES;
            self.classes[self.served].active.pop_front()
        })
    }
}
