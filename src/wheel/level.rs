//! One level: a ring of slots, and a bitmap to jump over the empty ones.

use super::slots::EMPTY;

/// Slots are numbered from the start of time. The ring holds those from `current` on.
#[derive(Debug)]
pub(super) struct Level {
    pub(super) current: u64,
    /// Allocated on first use, so that a wheel pays only for the levels it needs.
    tails: Box<[u32]>,
    occupied: Box<[u64]>,
    occupied_slots: u32,
    ring: usize,
}

impl Level {
    pub(super) fn new(ring: usize) -> Self {
        Level {
            current: 0,
            tails: Box::default(),
            occupied: Box::default(),
            occupied_slots: 0,
            ring,
        }
    }

    pub(super) fn covers(&self, number: u64) -> bool {
        number.wrapping_sub(self.current) < self.ring as u64
    }

    pub(super) fn position(&self, number: u64) -> usize {
        number as usize & (self.ring - 1)
    }

    pub(super) fn tail(&self, position: usize) -> u32 {
        self.tails.get(position).copied().unwrap_or(EMPTY)
    }

    #[inline]
    pub(super) fn set_tail(&mut self, position: usize, tail: u32) {
        match self.tails.get_mut(position) {
            Some(old) if *old != EMPTY && tail != EMPTY => *old = tail,
            _ => self.fill_or_empty(position, tail),
        }
    }

    fn fill_or_empty(&mut self, position: usize, tail: u32) {
        if self.tails.is_empty() {
            self.tails = vec![EMPTY; self.ring].into();
            self.occupied = vec![0; self.ring.div_ceil(64)].into();
        }
        let old = std::mem::replace(&mut self.tails[position], tail);
        if (old == EMPTY) != (tail == EMPTY) {
            self.occupied[position / 64] ^= 1 << (position % 64);
            self.occupied_slots =
                self.occupied_slots.wrapping_add_signed(if old == EMPTY { 1 } else { -1 });
        }
    }

    /// The tails of the slots that hold anything, from the current one up to `last`.
    pub(super) fn tails_until(&self, last: u64) -> impl Iterator<Item = u32> + Clone {
        let end = last.min(self.current.saturating_add(self.ring as u64 - 1));
        let mut number = self.current;
        std::iter::from_fn(move || {
            while number <= end && self.occupied_slots > 0 {
                let position = self.position(number);
                let bits = self.occupied[position / 64] >> (position % 64);
                let empty = (bits.trailing_zeros() as usize).min(self.ring.min(64) - position % 64);
                number = number.checked_add(empty.max(1) as u64)?;
                if empty == 0 {
                    return Some(self.tails[position]);
                }
            }
            None
        })
    }

    /// The number of the earliest slot that holds anything.
    pub(super) fn first(&self) -> Option<u64> {
        if self.occupied_slots == 0 {
            return None;
        }
        let start = self.position(self.current);
        let mut word = start / 64;
        let mut bits = self.occupied[word] & (u64::MAX << (start % 64));
        while bits == 0 {
            word = (word + 1) & (self.occupied.len() - 1);
            bits = self.occupied[word];
        }
        let position = word * 64 + bits.trailing_zeros() as usize;
        Some(self.current + (position.wrapping_sub(start) & (self.ring - 1)) as u64)
    }
}
