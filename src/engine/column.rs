//! A value for some of the timers, stored unboxed and by index.

use std::{any::Any, mem::MaybeUninit};

use crate::{panic::discard, wheel::prefetch};

/// No index.
pub(super) const NONE: u32 = u32::MAX;

const CHUNK: usize = 4096;

/// Like a `Vec<Option<T>>`, but the tags are bits, which halves the size of a `u64` payload, and
/// chunks that hold nothing are not allocated.
///
/// Invariant: a bit is set exactly when the value at its index is initialized.
pub(crate) struct Column<T: 'static> {
    chunks: Vec<Box<[MaybeUninit<T>]>>,
    /// In one piece: kept with each chunk, the bits would cost a miss in the page table.
    present: Vec<u64>,
}

impl<T> Drop for Column<T> {
    fn drop(&mut self) {
        while self.free_some() {}
    }
}

impl<T> Default for Column<T> {
    fn default() -> Self {
        Column { chunks: Vec::new(), present: Vec::new() }
    }
}

/// An index's chunk, and its position there.
fn split(index: u32) -> (usize, usize) {
    (index as usize / CHUNK, index as usize % CHUNK)
}

impl<T> Column<T> {
    fn has(&self, index: u32) -> bool {
        self.present.get(index as usize / 64).is_some_and(|bits| bits >> (index % 64) & 1 == 1)
    }

    /// Stores a value at an index that has none.
    #[inline]
    pub(crate) fn put(&mut self, index: u32, value: T) {
        let (chunk, at) = split(index);
        if self.chunks.get(chunk).is_none_or(|chunk| at >= chunk.len()) {
            self.make_room(index);
        }
        self.chunks[chunk][at].write(value);
        self.present[index as usize / 64] |= 1 << (index % 64);
    }

    #[cold]
    fn make_room(&mut self, index: u32) {
        let (chunk, room) = (split(index).0, (index as usize + 1).next_power_of_two().min(CHUNK));
        if self.chunks.is_empty() {
            // Most topics are small.
            (self.chunks, self.present) = (Vec::with_capacity(1), Vec::with_capacity(1));
        }
        self.chunks.resize_with(self.chunks.len().max(chunk + 1), Box::default);
        let mut values = Box::new_uninit_slice(room);
        values[..self.chunks[chunk].len()].swap_with_slice(&mut self.chunks[chunk]);
        self.chunks[chunk] = values;
        self.present.resize(self.present.len().max((chunk * CHUNK + room).div_ceil(64)), 0);
    }

    #[inline]
    pub(crate) fn take(&mut self, index: u32) -> Option<T> {
        let (chunk, at) = split(index);
        self.has(index).then(|| {
            self.present[index as usize / 64] &= !(1 << (index % 64));
            // SAFETY: the bit was set, and now that it is clear the value is not read again.
            unsafe { self.chunks[chunk][at].assume_init_read() }
        })
    }

    pub(crate) fn get(&self, index: u32) -> Option<&T> {
        let (chunk, at) = split(index);
        // SAFETY: the bit is set, so the value is initialized.
        self.has(index).then(|| unsafe { self.chunks[chunk][at].assume_init_ref() })
    }

    pub(crate) fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        let (chunk, at) = split(index);
        // SAFETY: the bit is set, so the value is initialized.
        self.has(index).then(|| unsafe { self.chunks[chunk][at].assume_init_mut() })
    }
}

/// A column that most topics never use, and that costs those a pointer.
pub(super) struct LazyColumn<T: 'static>(Option<Box<Column<T>>>);

impl<T> Default for LazyColumn<T> {
    fn default() -> Self {
        LazyColumn(None)
    }
}

impl<T> LazyColumn<T> {
    #[inline]
    pub(super) fn put(&mut self, index: u32, value: T) {
        self.0.get_or_insert_default().put(index, value);
    }

    #[inline]
    pub(super) fn take(&mut self, index: u32) -> Option<T> {
        self.0.as_mut()?.take(index)
    }

    #[inline]
    pub(super) fn get(&self, index: u32) -> Option<&T> {
        self.0.as_ref()?.get(index)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        self.0.as_mut()?.get_mut(index)
    }

    /// Whether it has ever held a value.
    pub(super) fn is_used(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn prefetch(&self, index: u32) {
        self.0.as_ref().inspect(|column| column.prefetch(index));
    }

    pub(super) fn free_some(&mut self) -> bool {
        self.0.as_mut().is_some_and(|column| column.free_some())
    }
}

/// A column of payloads, with their type erased so that the engine is compiled once.
pub(crate) trait Payloads: Any {
    fn discard(&mut self, index: u32);
    fn prefetch(&self, index: u32);
    fn reserve(&mut self, timers: u32);
    /// Drops the last chunk. Returns whether there was one.
    fn free_some(&mut self) -> bool;
    fn empty_twin(&self) -> Box<dyn Payloads>;
    fn type_name(&self) -> &'static str;
}

impl<T: 'static> Payloads for Column<T> {
    fn discard(&mut self, index: u32) {
        discard(self.take(index));
    }

    #[inline]
    fn prefetch(&self, index: u32) {
        let (chunk, at) = split(index);
        if let Some(value) = self.chunks.get(chunk).and_then(|chunk| chunk.get(at)) {
            prefetch(value);
            prefetch(&self.present[index as usize / 64]);
        }
    }

    fn reserve(&mut self, timers: u32) {
        (0..timers)
            .step_by(CHUNK)
            .for_each(|first| self.make_room((timers - 1).min(first + CHUNK as u32 - 1)));
    }

    fn free_some(&mut self) -> bool {
        let Some(last) = self.chunks.last() else { return false };
        let first = (self.chunks.len() - 1) * CHUNK;
        if std::mem::needs_drop::<T>() {
            (first..first + last.len()).for_each(|index| discard(self.take(index as u32)));
        }
        self.present.truncate(first / 64);
        self.chunks.pop().is_some()
    }

    fn empty_twin(&self) -> Box<dyn Payloads> {
        Box::new(Column::<T>::default())
    }

    fn type_name(&self) -> &'static str {
        std::any::type_name::<T>()
    }
}

impl dyn Payloads {
    pub(crate) fn typed<T: 'static>(&mut self) -> &mut Column<T> {
        (self as &mut dyn Any)
            .downcast_mut()
            .expect("a lane is only opened with its own payload type")
    }
}
