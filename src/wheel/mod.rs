//! A hierarchical timing wheel: deadlines in, expired entries out.
//!
//! Each level is `fan_out` times coarser than the one below and has `2 × fan_out` slots, so a
//! level spans the current *and the next* slot of the level above. That overlap lets a large slot
//! be moved down ahead of time, a slice per call, and not all at once when it comes due.
//!
//! With a fan-out of 4 at tick 0, level 0 holds ticks 0 to 7, and level 1 ticks 0 to 31 in slots of
//! four. Tick 9 is filed in slot 2 of level 1. From tick 4 on, level 0 reaches tick 11, and the
//! whole slot may move down, four ticks before any of it is due.
//!
//! Invariants:
//! - An entry is in a slot that starts no later than its tick. So its owner may *raise* a deadline
//!   without telling the wheel: the entry is filed again when its slot comes up.
//! - An entry goes in the lowest level that covers it. A level's `current` moves only when the
//!   slots it passes are empty, lowest level first, so an unfinished `expire` is safe to insert into.
//! - `wake` is never later than the earliest tick.
//!
//! A level takes kilobytes, so a wheel has none until it holds more than a few entries at once, or
//! one that is already due.
//!
//! Entries expire in no promised order. The engine's ready queues sort them, which is cheap because
//! a crowded wheel yields them nearly sorted, even when it is far behind.

mod chunked;
mod level;
mod slots;
#[cfg(test)]
mod tests;

#[cfg(test)]
pub(crate) use chunked::READS;
pub(crate) use chunked::{Chunked, prefetch, prefetch_address, prefetch_all};

use level::Level;
use slots::{EMPTY, Slot, Slots, outside_slots, position_outside};

/// The slot for entries that were already due when they were inserted.
const OVERDUE: Slot = Slot(u8::MAX, 0);
/// How many entries a wheel holds without levels.
const FEW: usize = 4;
/// A wheel with fewer entries jumps straight to the present, so that a lone timer is not moved down.
const CROWD: u32 = 32;
/// A slot of level 1 with no more blocks than this is not moved down ahead of time. Under load its
/// entries are mostly due by the next wake-up, and then never need a slot of level 0.
const LARGE: u8 = 32;
/// How many slots of a level are loaded together.
const LOAD_AHEAD: usize = 32;

/// The wheel's view of the entries, which its owner stores.
pub(crate) trait Entries {
    fn deadline(&self, index: u32) -> u64;
    /// Remembers where an entry is filed, for [`Wheel::remove`].
    fn set_place(&mut self, index: u32, place: u32);
    fn prefetch(&self, index: u32);
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Geometry {
    /// Nanoseconds in a tick.
    pub(crate) resolution: u64,
    /// The base-2 logarithm of the fan-out, from 1 to 12.
    pub(crate) bits: u32,
}

#[derive(Debug)]
pub(crate) struct Wheel {
    geometry: Geometry,
    levels: Vec<Level>,
    slots: Slots,
    /// Entries that came before the levels did, or `EMPTY`.
    few: [u32; FEW],
    overdue: u32,
    len: u32,
    /// The tick by which `expire` must next be called.
    wake: u64,
    /// The time that the levels were last moved to.
    time: u64,
}

impl Wheel {
    pub(crate) fn new(geometry: Geometry) -> Self {
        Wheel {
            geometry,
            levels: Vec::new(),
            slots: Slots::new(),
            few: [EMPTY; FEW],
            overdue: EMPTY,
            len: 0,
            wake: u64::MAX,
            time: 0,
        }
    }

    /// When `expire` must next be called. It may find nothing due then.
    pub(crate) fn wake(&self) -> Option<u64> {
        (self.len > 0).then(|| self.wake.saturating_mul(self.geometry.resolution))
    }

    /// The one place where deadlines are rounded: up, so that nothing is early.
    fn tick_of(&self, deadline: u64) -> u64 {
        deadline.div_ceil(self.geometry.resolution)
    }

    /// The last tick that has begun. At the end of time that includes the final, partial one.
    fn tick_at(&self, now: u64) -> u64 {
        if now == u64::MAX { self.tick_of(now) } else { now / self.geometry.resolution }
    }

    fn shift(&self, level: usize) -> u32 {
        level as u32 * self.geometry.bits
    }

    /// Files an entry, and returns its place for the owner to remember.
    #[inline]
    #[must_use]
    pub(crate) fn insert(&mut self, index: u32, deadline: u64, now: u64) -> u32 {
        let tick = self.tick_of(deadline);
        if self.len == 0 {
            self.wake = u64::MAX;
            self.restart(now);
        }
        self.len += 1;
        if self.levels.is_empty() {
            match self.few.iter().position(|&it| it == EMPTY).filter(|_| deadline > now) {
                Some(at) => {
                    (self.few[at], self.wake) = (index, self.wake.min(tick));
                    return outside_slots(at);
                }
                None => self.add_levels(now),
            }
        }
        if deadline <= now || tick <= self.levels[0].current {
            self.overdue = self.slots.push(self.overdue, OVERDUE, index);
            self.wake = 0;
            return self.overdue;
        }
        let (level, number, place) = self.file(index, tick);
        let move_time = self.move_time(level, number);
        if move_time < self.wake {
            self.wake = self.wake.min(self.wake_for(level, number, place).unwrap_or(tick));
        }
        place
    }

    #[cold]
    fn add_levels(&mut self, now: u64) {
        // The top level's ring must cover every tick in u64.
        let bits = self.geometry.bits;
        self.levels = (0..63u32.div_ceil(bits)).map(|_| Level::new(2 << bits)).collect();
        self.restart(now);
    }

    #[cold]
    fn restart(&mut self, now: u64) {
        let tick = self.tick_at(now);
        for level in 0..self.levels.len() {
            self.levels[level].current = tick >> self.shift(level);
        }
        self.time = now;
    }

    /// Returns the level, the slot's number, and the entry's place.
    #[inline]
    fn file(&mut self, index: u32, tick: u64) -> (usize, u64, u32) {
        let mut number = tick;
        for (depth, level) in self.levels.iter_mut().enumerate() {
            if level.covers(number) {
                let (position, slots) = (level.position(number), &mut self.slots);
                let tail =
                    slots.push(level.tail(position), Slot(depth as u8, position as u16), index);
                level.set_tail(position, tail);
                return (depth, number, tail);
            }
            number >>= self.geometry.bits;
        }
        unreachable!("the top level covers every tick")
    }

    #[inline]
    pub(crate) fn remove(&mut self, place: u32, entries: &mut impl Entries) {
        self.len -= 1;
        if let Some(at) = position_outside(place) {
            return self.few[at] = EMPTY;
        }
        match self.slots.slot_of(place) {
            OVERDUE => self.overdue = self.slots.remove(self.overdue, place, entries),
            Slot(level, position) => {
                let (level, position) = (&mut self.levels[usize::from(level)], position.into());
                level.set_tail(position, self.slots.remove(level.tail(position), place, entries));
            }
        }
    }

    /// Prefetches what `remove` reads first.
    #[inline]
    pub(crate) fn prefetch(&self, place: u32) {
        self.slots.prefetch(place);
    }

    /// After `prefetch`, prefetches the entry that `remove` would move into the gap.
    #[inline]
    pub(crate) fn prefetch_moved(&self, place: u32, entries: &impl Entries) {
        if position_outside(place).is_some() {
            return;
        }
        let Slot(level, position) = self.slots.slot_of(place);
        let tail = self.levels.get(usize::from(level)).map_or(EMPTY, |it| it.tail(position.into()));
        if tail != EMPTY {
            entries.prefetch(self.slots.index_at(tail));
        }
    }

    /// Appends the entries that are due at `now` to `expired`, looking at about `budget` entries.
    /// Returns whether that was all of them. `now` may be older than that of an `insert`, and
    /// entries up to that one may then expire too.
    pub(crate) fn expire(
        &mut self,
        now: u64,
        budget: &mut usize,
        entries: &mut impl Entries,
        expired: &mut Vec<u32>,
    ) -> bool {
        self.time = self.time.max(now);
        let (now, last) = (self.time, self.tick_at(self.time));
        for (at, index) in self.few.into_iter().enumerate().filter(|&(_, index)| index != EMPTY) {
            let tick = self.tick_of(entries.deadline(index));
            match self.levels.first() {
                // Among many others, it must not come out ahead of its turn.
                Some(lowest) if tick > lowest.current => {
                    entries.set_place(index, self.file(index, tick).2)
                }
                _ if tick > last => continue,
                _ => {
                    self.len -= 1;
                    expired.push(index);
                }
            }
            self.few[at] = EMPTY;
        }
        self.overdue = self.drain(self.overdue, now, budget, entries, expired);
        if self.overdue != EMPTY {
            return false;
        }
        if self.len >= CROWD {
            self.load_ahead(last, entries);
        }
        loop {
            let tick = self.next_stop(last);
            if !self.advance(tick, budget, entries, expired) {
                return false;
            }
            if tick == last {
                self.find_wake(entries);
                return true;
            }
        }
    }

    /// Loads the small slots that are due by tick `last`, all at once so that the misses overlap.
    fn load_ahead(&self, last: u64, entries: &impl Entries) {
        let tails = |level: usize| {
            self.levels[level].tails_until(last >> self.shift(level)).take(LOAD_AHEAD)
        };
        let tails = tails(0).chain(tails(1));
        tails.clone().for_each(|tail| self.slots.prefetch(tail));
        tails.for_each(|tail| self.slots.prefetch_entries(tail, entries));
    }

    /// How far to go at once on the way to tick `last`. Jumping over a coarse slot would expire its
    /// entries shuffled, so the wheel stops just inside it and they move down as they do on time.
    fn next_stop(&self, last: u64) -> u64 {
        if self.len < CROWD || self.levels[0].covers(last) {
            return last;
        }
        let stride = (1 << self.geometry.bits) - 1;
        let stops = (1..self.levels.len())
            .filter_map(|level| Some(self.levels[level].first()? << self.shift(level) | stride));
        stops.fold(last, u64::min).max(self.levels[0].current)
    }

    /// Moves every level to `tick`. Returns whether the budget was enough.
    fn advance(
        &mut self,
        tick: u64,
        budget: &mut usize,
        entries: &mut impl Entries,
        expired: &mut Vec<u32>,
    ) -> bool {
        let due = tick.saturating_mul(self.geometry.resolution);
        for level in 0..self.levels.len() {
            let current = tick >> self.shift(level);
            while let Some(number) = self.levels[level].first().filter(|&first| first <= current) {
                self.levels[level].current = number;
                if !self.drain_slot(level, number, due, budget, entries, expired) {
                    return false;
                }
            }
            self.levels[level].current = self.levels[level].current.max(current);
        }
        true
    }

    /// Whether `prepare` has a slot to move.
    pub(crate) fn needs_preparing(&self) -> bool {
        let mut levels = self.levels.iter().enumerate().skip(1);
        levels.any(|(level, it)| self.is_large(level, self.tail(level, it.current + 1)))
    }

    /// After a finished `expire`, moves large slots down before their time, about `budget` entries
    /// per call. Returns whether none is left to move.
    pub(crate) fn prepare(&mut self, budget: &mut usize, entries: &mut impl Entries) -> bool {
        let before = *budget;
        for level in 1..self.levels.len() {
            let next = self.levels[level].current + 1;
            // Nothing in a slot that has not begun is due, so nothing is handed out here.
            if self.is_large(level, self.tail(level, next))
                && !self.drain_slot(level, next, 0, budget, entries, &mut Vec::new())
            {
                self.find_wake(entries);
                return false;
            }
        }
        if *budget != before {
            self.find_wake(entries);
        }
        true
    }

    fn tail(&self, level: usize, number: u64) -> u32 {
        self.levels[level].tail(self.levels[level].position(number))
    }

    fn drain_slot(
        &mut self,
        level: usize,
        number: u64,
        due: u64,
        budget: &mut usize,
        entries: &mut impl Entries,
        expired: &mut Vec<u32>,
    ) -> bool {
        let tail = self.drain(self.tail(level, number), due, budget, entries, expired);
        let position = self.levels[level].position(number);
        self.levels[level].set_tail(position, tail);
        tail == EMPTY
    }

    /// Expires a slot's entries up to deadline `due` and files the rest again, always in some other
    /// slot. Returns the tail of what the budget left.
    fn drain(
        &mut self,
        mut tail: u32,
        due: u64,
        budget: &mut usize,
        entries: &mut impl Entries,
        expired: &mut Vec<u32>,
    ) -> u32 {
        self.slots.prefetch_entries(tail, entries);
        while tail != EMPTY && *budget > 0 {
            let taken;
            (taken, tail) = self.slots.take_block(tail);
            self.slots.prefetch_entries(tail, entries);
            *budget = budget.saturating_sub(taken.indices().len());
            for &index in taken.indices() {
                let deadline = entries.deadline(index);
                if deadline <= due {
                    self.len -= 1;
                    expired.push(index);
                } else {
                    entries.set_place(index, self.file(index, self.tick_of(deadline)).2);
                }
            }
        }
        tail
    }

    /// The tick from which a slot can be moved down.
    fn move_time(&self, level: usize, number: u64) -> u64 {
        if level == 0 { number } else { number.saturating_sub(1) << self.shift(level) }
    }

    /// Whether a slot is moved down ahead of time.
    fn is_large(&self, level: usize, tail: u32) -> bool {
        self.slots.depth(tail) > if level == 1 { LARGE } else { 1 }
    }

    /// When to wake for a slot; `None` if it is one block, whose first deadline is easily found.
    fn wake_for(&self, level: usize, number: u64, tail: u32) -> Option<u64> {
        match self.is_large(level, tail) {
            true => Some(self.move_time(level, number)),
            false => (self.slots.depth(tail) > 1).then(|| number << self.shift(level)),
        }
    }

    /// A small slot needs no head start, so the wheel sleeps until its first entry is due. That is
    /// how a lone timer takes one wake-up, however far away it is.
    fn find_wake(&mut self, entries: &impl Entries) {
        let few = self.few.iter().filter(|&&index| index != EMPTY);
        let ticks = few.map(|&index| self.tick_of(entries.deadline(index)));
        let mut wake = ticks.fold(if self.overdue == EMPTY { u64::MAX } else { 0 }, u64::min);
        for level in 0..self.levels.len() {
            let Some(number) = self.levels[level].first() else { continue };
            let (tail, start) = (self.tail(level, number), number << self.shift(level));
            if level == 0 {
                wake = wake.min(number);
            } else if let Some(time) = self.wake_for(level, number, tail) {
                wake = wake.min(time);
            } else if self.is_large(level, self.tail(level, number + 1)) {
                wake = wake.min(start);
            } else if start < wake {
                let deadlines =
                    self.slots.last_block(tail).iter().map(|&index| entries.deadline(index));
                let end = start | ((1 << self.shift(level)) - 1);
                wake = wake.min(end).min(self.tick_of(deadlines.min().unwrap_or(u64::MAX)));
            }
        }
        self.wake = wake;
    }

    /// Frees some memory of a wheel that is no longer used. Returns whether there was any.
    pub(crate) fn free_some(&mut self) -> bool {
        self.slots.free_some()
    }
}
