//! Slots: unordered lists of entry indices, in cache-line blocks from one pool.
//!
//! A slot is named by its *tail*, the place of its last index. Every block but the tail's is full.
//! A *place* is a block's number times 16 plus an offset, and each entry is told its own, so that
//! removal is a swap with the tail.

use super::{Chunked, Entries};

pub(super) const EMPTY: u32 = u32::MAX;
const PER_BLOCK: u32 = 14;

/// A place that is in no block, for an entry that the wheel keeps at a position of its own.
pub(super) fn outside_slots(position: usize) -> u32 {
    position as u32 * 16 + PER_BLOCK
}

#[inline]
pub(super) fn position_outside(place: u32) -> Option<usize> {
    (place % 16 == PER_BLOCK).then_some(place as usize / 16)
}

/// A slot's level, and its position there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C, packed)]
pub(super) struct Slot(pub(super) u8, pub(super) u16);

#[derive(Debug, Clone, Copy)]
#[repr(align(64))]
struct Block {
    indices: [u32; PER_BLOCK as usize],
    /// The tail that the slot has without this block; in a free block, the next free block.
    rest: u32,
    slot: Slot,
    /// How many blocks the slot has, up to this one. It stops counting at 255.
    depth: u8,
}

const _: () = assert!(size_of::<Block>() == 64);

#[derive(Debug)]
pub(super) struct Slots {
    blocks: Chunked<Block>,
    free: u32,
}

/// The indices of one block, taken out of its slot.
pub(super) struct Taken([u32; PER_BLOCK as usize], usize);

impl Taken {
    pub(super) fn indices(&self) -> &[u32] {
        &self.0[..self.1]
    }
}

impl Slots {
    pub(super) fn new() -> Self {
        Slots { blocks: Chunked::default(), free: EMPTY }
    }

    /// Adds an index to a slot. Returns its place, which is the slot's new tail.
    #[inline]
    pub(super) fn push(&mut self, tail: u32, slot: Slot, index: u32) -> u32 {
        let place = match tail != EMPTY && tail % 16 < PER_BLOCK - 1 {
            true => tail + 1,
            false => self.new_block(tail, slot) * 16,
        };
        self.blocks[place / 16].indices[place as usize % 16] = index;
        place
    }

    fn new_block(&mut self, rest: u32, slot: Slot) -> u32 {
        let depth = self.depth(rest).saturating_add(1);
        let block = Block { indices: [0; PER_BLOCK as usize], rest, slot, depth };
        if self.free == EMPTY {
            return self.blocks.push(block);
        }
        let number = self.free;
        self.free = std::mem::replace(&mut self.blocks[number], block).rest;
        self.blocks.prefetch(self.free);
        number
    }

    /// Frees the tail's block and returns the new tail.
    fn free_block(&mut self, tail: u32) -> u32 {
        let rest = std::mem::replace(&mut self.blocks[tail / 16].rest, self.free);
        self.free = tail / 16;
        rest
    }

    #[inline]
    pub(super) fn slot_of(&self, place: u32) -> Slot {
        self.blocks[place / 16].slot
    }

    /// Removes the index at `place` and returns the new tail.
    #[inline]
    pub(super) fn remove(&mut self, tail: u32, place: u32, entries: &mut impl Entries) -> u32 {
        if place != tail {
            let moved = self.index_at(tail);
            self.blocks[place / 16].indices[place as usize % 16] = moved;
            entries.set_place(moved, place);
        }
        if tail.is_multiple_of(16) { self.free_block(tail) } else { tail - 1 }
    }

    /// Takes the tail's block out of a slot. Returns the new tail too.
    pub(super) fn take_block(&mut self, tail: u32) -> (Taken, u32) {
        let taken = Taken(self.blocks[tail / 16].indices, tail as usize % 16 + 1);
        (taken, self.free_block(tail))
    }

    /// The indices in the tail's block.
    pub(super) fn last_block(&self, tail: u32) -> &[u32] {
        &self.blocks[tail / 16].indices[..=tail as usize % 16]
    }

    /// How many blocks a slot has, up to 255.
    pub(super) fn depth(&self, tail: u32) -> u8 {
        if tail == EMPTY { 0 } else { self.blocks[tail / 16].depth }
    }

    /// Prefetches the entries of the tail's block, and the block after it.
    pub(super) fn prefetch_entries(&self, tail: u32, entries: &impl Entries) {
        if tail != EMPTY {
            self.last_block(tail).iter().for_each(|&index| entries.prefetch(index));
            self.prefetch(self.blocks[tail / 16].rest);
        }
    }

    /// The index at a place.
    #[inline]
    pub(super) fn index_at(&self, place: u32) -> u32 {
        self.blocks[place / 16].indices[place as usize % 16]
    }

    #[inline]
    pub(super) fn prefetch(&self, place: u32) {
        self.blocks.prefetch(place / 16);
    }

    pub(super) fn free_some(&mut self) -> bool {
        self.blocks.free_some()
    }
}
