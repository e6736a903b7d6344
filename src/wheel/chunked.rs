//! A vector that never moves more than one chunk when it grows.

use std::ops::{Index, IndexMut};

const SHIFT: u32 = 12;
const CHUNK: usize = 1 << SHIFT;

#[cfg(test)]
thread_local! {
    /// Tests of growth count work by this.
    pub(crate) static READS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

/// Doubling a `Vec` of ten million entries can copy for a quarter of a second. Only the first
/// chunk here grows by doubling, so that a small one stays small.
///
/// Invariant: every chunk but the last is full, and `len` is the sum of their lengths.
#[derive(Debug)]
pub(crate) struct Chunked<T> {
    chunks: Vec<Vec<T>>,
    len: u32,
}

impl<T> Default for Chunked<T> {
    fn default() -> Self {
        Chunked { chunks: Vec::new(), len: 0 }
    }
}

impl<T> Chunked<T> {
    pub(crate) fn len(&self) -> u32 {
        self.len
    }

    /// Appends a value and returns its index.
    pub(crate) fn push(&mut self, value: T) -> u32 {
        let chunk = (self.len >> SHIFT) as usize;
        if chunk == self.chunks.len() {
            self.chunks.reserve_exact(usize::from(chunk == 0));
            self.chunks.push(Vec::with_capacity(if chunk == 0 { 1 } else { CHUNK }));
        }
        self.chunks[chunk].push(value);
        self.len = self.len.checked_add(1).expect("the limits keep indices within u32");
        self.len - 1
    }

    pub(crate) fn get(&self, index: u32) -> Option<&T> {
        #[cfg(test)]
        READS.set(READS.get() + 1);
        let (chunk, at) = ((index >> SHIFT) as usize, index as usize % CHUNK);
        // SAFETY: by the invariant, every index below `len` has its chunk and its value.
        (index < self.len).then(|| unsafe { self.chunks.get_unchecked(chunk).get_unchecked(at) })
    }

    fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        let (chunk, at) = ((index >> SHIFT) as usize, index as usize % CHUNK);
        // SAFETY: as in `get`.
        (index < self.len)
            .then(|| unsafe { self.chunks.get_unchecked_mut(chunk).get_unchecked_mut(at) })
    }

    pub(crate) fn prefetch(&self, index: u32) {
        if let Some(value) = self.get(index) {
            prefetch(value);
        }
    }

    /// Frees the last chunk. Returns whether there was one.
    pub(crate) fn free_some(&mut self) -> bool {
        let chunk = self.chunks.pop();
        self.len -= chunk.as_ref().map_or(0, |chunk| chunk.len() as u32);
        chunk.is_some()
    }
}

impl<T> Index<u32> for Chunked<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        self.get(index).expect("the index is in use")
    }
}

impl<T> IndexMut<u32> for Chunked<T> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        self.get_mut(index).expect("the index is in use")
    }
}

/// Starts loading a value into the cache, so that the misses of a batch overlap.
pub(crate) fn prefetch<T>(value: &T) {
    let first = std::ptr::from_ref(value).cast::<i8>();
    prefetch_line(first);
    if size_of::<T>() > align_of::<T>() {
        prefetch_line(first.wrapping_add(size_of::<T>() - 1));
    }
}

/// The same for a value that may span more than two cache lines.
pub(crate) fn prefetch_all<T: ?Sized>(value: &T) {
    let first = std::ptr::from_ref(value).cast::<()>();
    prefetch_address(first, size_of_val(value) + first.addr() % 64);
}

/// Starts loading whatever is at an address, which need not be valid.
pub(crate) fn prefetch_address(address: *const (), bytes: usize) {
    (0..bytes)
        .step_by(64)
        .for_each(|offset| prefetch_line(address.cast::<i8>().wrapping_add(offset)));
}

#[inline]
fn prefetch_line(_address: *const i8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint that neither reads nor faults, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch(_address, std::arch::x86_64::_MM_HINT_T0);
    }
}
