//! The classes of waits: which clock a deadline is on, and whether it may share a wake-up.

use super::cell::Due;
use crate::schedule::Base;

/// Set in a class whose waits are long enough for the slack. The bits below are the clock.
const LONG: u8 = 0b100;

impl Due {
    pub(crate) const NEVER: Due = Due { class: 0b11, deadline: u64::MAX };

    pub(super) fn new(base: Base, deadline: u64, is_long: bool) -> Self {
        Due { class: base as u8 | if is_long { LONG } else { 0 }, deadline }
    }

    /// `None` for a wait with no deadline.
    pub(crate) fn base(self) -> Option<Base> {
        Base::ALL.get(self.clock()).copied()
    }

    /// The number of its `Base`, or 3.
    pub(super) fn clock(self) -> usize {
        usize::from(self.class & 0b11)
    }

    pub(super) fn is_long(self) -> bool {
        self.class & LONG != 0
    }
}
