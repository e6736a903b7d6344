//! Keeping a transaction that has failed, perhaps for its size, from being sent again unchanged.

const LARGEST: usize = 4096;

/// The most ops in a transaction, or the most runs in a claim.
#[derive(Clone, Copy)]
pub(super) struct BatchSize(usize);

impl Default for BatchSize {
    fn default() -> Self {
        BatchSize(LARGEST)
    }
}

impl BatchSize {
    pub(super) fn get(self) -> usize {
        self.0
    }

    /// It is half of a batch that has failed, and at least twice one that has not.
    pub(super) fn learn(&mut self, size: usize, has_failed: bool) {
        if size > 0 {
            self.0 = if has_failed { size / 2 } else { self.0.max(2 * size) }.clamp(1, LARGEST);
        }
    }
}
