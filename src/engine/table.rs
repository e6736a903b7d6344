//! A lane's timers: a slab of small hot entries, and columns for what only some of them have.

use std::any::{Any, TypeId};

use super::{
    Column, Payloads,
    column::{LazyColumn, NONE},
    groups::Groups,
    key_index::KeyIndex,
    lists::Links,
    ready::Rank,
    series_state::SeriesState,
};
use crate::{
    error::Error,
    id::Key,
    panic::contain,
    schedule::Base,
    wheel::{Chunked, Entries},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum EntryState {
    /// `place` links the free list.
    Free,
    /// Waiting for `deadline`, at `place` in the wheel.
    Armed,
    /// `deadline` is the time that remains, or still the deadline on the wall clock.
    Paused,
    /// Waiting for receivers. For a timer with no series, `deadline` is now monotonic and `place`
    /// counts the receivers that have not dealt with it yet.
    Due,
}

/// The bits of `Entry::flags`. The low four hold the state and the clock.
pub(super) mod flag {
    pub const KEYED: u8 = 1 << 4;
    /// It has a `SeriesState`: it repeats or has options.
    pub const SERIES: u8 = 1 << 5;
    pub const SENT: u8 = 1 << 6;
    pub const HANDLED: u8 = 1 << 7;
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Entry {
    pub(super) deadline: u64,
    pub(super) generation: u32,
    pub(super) place: u32,
    order_low: u32,
    order_high: u16,
    pub(super) priority: i8,
    pub(super) flags: u8,
}

const _: () = assert!(size_of::<Entry>() == 24);

impl Entry {
    pub(super) fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub(super) fn state(&self) -> EntryState {
        use EntryState::*;
        [Free, Armed, Paused, Due][usize::from(self.flags & 3)]
    }

    pub(super) fn set_state(&mut self, state: EntryState) {
        self.flags = self.flags & !3 | state as u8;
    }

    pub(super) fn base(&self) -> Base {
        Base::ALL[usize::from(self.flags >> 2 & 3).min(2)]
    }

    pub(super) fn set_base(&mut self, base: Base) {
        self.flags = self.flags & !(3 << 2) | (base as u8) << 2;
    }

    fn set_order(&mut self, order: u64) {
        (self.order_high, self.order_low) = ((order >> 32) as u16, order as u32);
    }

    pub(super) fn rank(&self, deadline: u64, index: u32) -> Rank {
        let order = u64::from(self.order_high) << 32 | u64::from(self.order_low);
        Rank::new(self.priority, deadline, order, index)
    }
}

impl Entries for Chunked<Entry> {
    #[inline]
    fn deadline(&self, index: u32) -> u64 {
        self[index].deadline
    }

    #[inline]
    fn set_place(&mut self, index: u32, place: u32) {
        self[index].place = place;
    }

    #[inline]
    fn prefetch(&self, index: u32) {
        Chunked::prefetch(self, index);
    }
}

pub(super) struct TimerTable {
    pub(super) entries: Chunked<Entry>,
    pub(super) payloads: Box<dyn Payloads>,
    column_type: TypeId,
    pub(super) keys: LazyColumn<Key>,
    pub(super) series: LazyColumn<Box<SeriesState>>,
    /// The wall time of each plain one-shot on that clock, from when it is due.
    pub(super) due_times: LazyColumn<u64>,
    /// Direct timers, in a list for each receiver.
    pub(super) links: Links,
    pub(super) groups: Option<Box<Groups>>,
    pub(super) by_key: KeyIndex,
    pub(super) len: usize,
    free: u32,
    order: u64,
}

impl TimerTable {
    pub(super) fn new(payloads: Box<dyn Payloads>) -> Self {
        TimerTable {
            entries: Chunked::default(),
            column_type: (&*payloads as &dyn Any).type_id(),
            payloads,
            keys: LazyColumn::default(),
            series: LazyColumn::default(),
            due_times: LazyColumn::default(),
            links: Links::default(),
            groups: None,
            by_key: KeyIndex::default(),
            len: 0,
            free: NONE,
            order: 0,
        }
    }

    pub(super) fn holds_payloads<T: 'static>(&self) -> bool {
        self.column_type == TypeId::of::<Column<T>>()
    }

    /// Makes room in a table that has had no timer.
    pub(super) fn reserve(&mut self, timers: u32) {
        if timers > self.entries.len() {
            (self.entries, self.free) = (Chunked::default(), 0);
            for place in (1..timers).chain([NONE]) {
                self.entries.push(Entry { place, ..Entry::default() });
            }
            self.payloads.reserve(timers);
        }
    }

    /// Takes an entry. The caller gives it a state.
    #[inline]
    pub(super) fn allocate(&mut self, priority: i8) -> u32 {
        if self.free == NONE {
            self.free = self.entries.push(Entry { place: NONE, ..Entry::default() });
        }
        let index = self.free;
        let entry = &mut self.entries[index];
        (self.free, self.len, self.order) = (entry.place, self.len + 1, self.order + 1);
        entry.priority = priority;
        entry.set_order(self.order);
        self.entries.prefetch(self.free);
        index
    }

    /// Puts a timer last among those of equal priority and deadline.
    pub(super) fn renumber(&mut self, index: u32) {
        self.order += 1;
        self.entries[index].set_order(self.order);
    }

    pub(super) fn set_key(&mut self, index: u32, owner: u32, key: Key) {
        self.entries[index].flags |= flag::KEYED;
        self.by_key.insert(key.hash_for(owner), index);
        self.keys.put(index, key);
    }

    /// The receiver of a direct timer; `NONE` for a topic's.
    #[inline]
    pub(super) fn owner(&self, index: u32) -> u32 {
        self.links.list_of(index)
    }

    #[inline]
    pub(super) fn find(&self, owner: u32, key: &Key) -> Result<Option<u32>, Error> {
        let matches = |&index: &u32| {
            // The caller goes on to the entry, so its cache miss overlaps with that of the key.
            self.entries.prefetch(index);
            self.owner(index) == owner && self.keys.get(index) == Some(key)
        };
        contain(|| self.by_key.candidates(key.hash_for(owner)).find(matches))
            .map_err(|_| Error::Panicked)
    }

    #[inline]
    pub(super) fn armed(&self, index: u32) -> Option<&Entry> {
        self.entries.get(index).filter(|entry| entry.state() == EntryState::Armed)
    }

    /// The state of a timer that repeats. A one-shot has a series too, if it has options.
    pub(super) fn repeating(&self, index: u32) -> Option<&SeriesState> {
        self.series.get(index).map(Box::as_ref).filter(|state| state.series.repeats())
    }

    pub(super) fn key_of(&self, index: u32) -> Option<Key> {
        self.keys.get(index)?.try_clone()
    }

    /// Starts loading the cell of the key index that `free` will clear.
    pub(super) fn prefetch_key_cell(&self, index: u32) {
        self.keys.get(index).inspect(|key| self.by_key.prefetch(key.hash_for(self.owner(index))));
    }

    /// Frees an entry that is in no wheel, queue or list.
    #[inline]
    pub(super) fn free(&mut self, index: u32, owner: u32) {
        let entry = &mut self.entries[index];
        let flags = std::mem::take(&mut entry.flags);
        // An entry whose generations have run out is retired, so that no id is ever used twice.
        if entry.generation < u32::MAX {
            entry.generation += 1;
            entry.place = std::mem::replace(&mut self.free, index);
        }
        self.len -= 1;
        if flags & (flag::KEYED | flag::SERIES) != 0 || self.groups.is_some() {
            self.free_extras(index, owner);
        }
        self.payloads.discard(index);
    }

    fn free_extras(&mut self, index: u32, owner: u32) {
        if let Some(key) = self.keys.take(index) {
            self.by_key.remove(key.hash_for(owner), index);
        }
        self.series.take(index);
        self.groups.iter_mut().for_each(|groups| groups.leave(index));
    }

    /// Frees part of a table that is no longer used. Returns whether there was any.
    pub(super) fn free_some(&mut self) -> bool {
        self.payloads.free_some()
            | self.keys.free_some()
            | self.series.free_some()
            | self.due_times.free_some()
            | self.links.free_some()
            | self.entries.free_some()
            | self.by_key.free_some()
            | self.groups.as_mut().is_some_and(|groups| groups.free_some())
    }
}
