//! A value for some of the timers, stored unboxed and by index.

use std::{any::Any, mem::MaybeUninit};

use super::discard;
use crate::wheel::prefetch;

const CHUNK: usize = 4096;

/// Like a `Vec<Option<T>>`, but the tags are bits, which halves the size of a `u64` payload, and
/// chunks that hold nothing are not allocated.
///
/// Invariant: a bit is set exactly when the value at its position is initialized.
pub(crate) struct Column<T> {
    chunks: Vec<Chunk<T>>,
}

struct Chunk<T> {
    values: Box<[MaybeUninit<T>]>,
    present: Box<[u64]>,
}

impl<T> Chunk<T> {
    fn with_room(len: usize) -> Self {
        Chunk { values: Box::new_uninit_slice(len), present: vec![0; len.div_ceil(64)].into() }
    }

    #[inline]
    fn has(&self, at: usize) -> bool {
        self.present.get(at / 64).is_some_and(|bits| bits >> (at % 64) & 1 == 1)
    }

    #[inline]
    fn put(&mut self, at: usize, value: T) {
        self.values[at].write(value);
        self.present[at / 64] |= 1 << (at % 64);
    }

    #[inline]
    fn take(&mut self, at: usize) -> Option<T> {
        self.has(at).then(|| {
            self.present[at / 64] &= !(1 << (at % 64));
            // SAFETY: the bit was set, and now that it is clear the value is not read again.
            unsafe { self.values[at].assume_init_read() }
        })
    }
}

impl<T> Drop for Chunk<T> {
    fn drop(&mut self) {
        if std::mem::needs_drop::<T>() {
            (0..self.values.len()).for_each(|at| discard(self.take(at)));
        }
    }
}

impl<T> Default for Column<T> {
    fn default() -> Self {
        Column { chunks: Vec::new() }
    }
}

impl<T> Column<T> {
    /// Stores a value at an index that has none.
    #[inline]
    pub(crate) fn put(&mut self, index: u32, value: T) {
        let (chunk, at) = (index as usize / CHUNK, index as usize % CHUNK);
        if self.chunks.get(chunk).is_none_or(|chunk| at >= chunk.values.len()) {
            self.make_room(index);
        }
        self.chunks[chunk].put(at, value);
    }

    #[cold]
    fn make_room(&mut self, index: u32) {
        let chunk = index as usize / CHUNK;
        self.chunks.resize_with(self.chunks.len().max(chunk + 1), || Chunk::with_room(0));
        let room = (index as usize + 1).next_power_of_two().min(CHUNK);
        let mut old = std::mem::replace(&mut self.chunks[chunk], Chunk::with_room(room));
        for at in 0..old.values.len() {
            if let Some(value) = old.take(at) {
                self.chunks[chunk].put(at, value);
            }
        }
    }

    #[inline]
    pub(crate) fn take(&mut self, index: u32) -> Option<T> {
        self.chunks.get_mut(index as usize / CHUNK)?.take(index as usize % CHUNK)
    }

    #[inline]
    pub(crate) fn get(&self, index: u32) -> Option<&T> {
        let (chunk, at) = (self.chunks.get(index as usize / CHUNK)?, index as usize % CHUNK);
        // SAFETY: the bit is set, so the value is initialized.
        chunk.has(at).then(|| unsafe { chunk.values[at].assume_init_ref() })
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        let (chunk, at) = (self.chunks.get_mut(index as usize / CHUNK)?, index as usize % CHUNK);
        // SAFETY: the bit is set, so the value is initialized.
        chunk.has(at).then(|| unsafe { chunk.values[at].assume_init_mut() })
    }

    #[inline]
    pub(crate) fn prefetch(&self, index: u32) {
        if let Some(chunk) = self.chunks.get(index as usize / CHUNK)
            && let Some(value) = chunk.values.get(index as usize % CHUNK)
        {
            prefetch(value);
        }
    }

    /// Drops the last chunk. Returns whether there was one.
    pub(crate) fn shed(&mut self) -> bool {
        self.chunks.pop().is_some()
    }
}

/// A column of payloads, with their type erased so that the engine is compiled once.
pub(crate) trait Payloads: Any {
    fn discard(&mut self, index: u32);
    fn prefetch(&self, index: u32);
    fn reserve(&mut self, timers: u32);
    fn shed(&mut self) -> bool;
    fn empty_twin(&self) -> Box<dyn Payloads>;
    fn type_name(&self) -> &'static str;
}

impl<T: 'static> Payloads for Column<T> {
    fn discard(&mut self, index: u32) {
        discard(self.take(index));
    }

    fn prefetch(&self, index: u32) {
        Column::prefetch(self, index);
    }

    fn reserve(&mut self, timers: u32) {
        (0..timers)
            .step_by(CHUNK)
            .for_each(|first| self.make_room((timers - 1).min(first + CHUNK as u32 - 1)));
    }

    fn shed(&mut self) -> bool {
        Column::shed(self)
    }

    fn empty_twin(&self) -> Box<dyn Payloads> {
        Box::new(Column::<T>::default())
    }

    fn type_name(&self) -> &'static str {
        std::any::type_name::<T>()
    }
}

impl dyn Payloads {
    #[inline]
    pub(crate) fn typed<T: 'static>(&mut self) -> &mut Column<T> {
        (self as &mut dyn Any)
            .downcast_mut()
            .expect("a lane is only opened with its own payload type")
    }
}
