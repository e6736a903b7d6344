//! Small sets of small numbers.

/// A set of numbers from 0 to 62, which iterates in ascending order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Bits(u64);

impl Bits {
    pub(super) fn size(self) -> i64 {
        self.0.count_ones().into()
    }

    pub(super) fn has(self, number: i64) -> bool {
        self.within(number, number).0 != 0
    }

    pub(super) fn below(self, limit: i64) -> Bits {
        Bits(self.0 & ((1 << limit.clamp(0, 63)) - 1))
    }

    pub(super) fn within(self, first: i64, last: i64) -> Bits {
        Bits(self.below(last + 1).0 & !self.below(first).0)
    }

    /// The member that has `rank` smaller ones.
    pub(super) fn select(self, rank: i64) -> i64 {
        (0..rank).fold(self.0, |bits, _| bits & (bits - 1)).trailing_zeros().into()
    }
}

impl FromIterator<i64> for Bits {
    fn from_iter<I: IntoIterator<Item = i64>>(numbers: I) -> Bits {
        Bits(numbers.into_iter().fold(0, |bits, number| bits | 1 << number))
    }
}

impl Iterator for Bits {
    type Item = i64;

    fn next(&mut self) -> Option<i64> {
        let lowest = (self.0 != 0).then(|| self.0.trailing_zeros())?;
        self.0 ^= 1 << lowest;
        Some(lowest.into())
    }
}

impl DoubleEndedIterator for Bits {
    fn next_back(&mut self) -> Option<i64> {
        let highest = self.0.checked_ilog2()?;
        self.0 ^= 1 << highest;
        Some(highest.into())
    }
}
