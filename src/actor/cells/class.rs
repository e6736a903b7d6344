//! The classes of waits: which clock a deadline is on, and whether it may share a wake-up.

use super::cell::Due;
use crate::schedule::Base;

/// Set in a class whose waits are long enough for the slack. The bits below are the clock.
const LONG: u8 = 0b100;
/// Set in a class whose waits also end when the wall clock is corrected.
const REWINDS: u8 = 0b1000;

impl Due {
    pub(crate) const NEVER: Due = Due { class: 0b11, deadline: u64::MAX };

    pub(super) fn new(base: Base, deadline: u64, is_long: bool) -> Self {
        Due { class: base as u8 | if is_long { LONG } else { 0 }, deadline }
    }

    /// Has a wait on the wall clock end early if that is corrected, for an owner with calendar schedules.
    pub(crate) fn or_correction(self) -> Self {
        Due {
            class: self.class | if self.base() == Some(Base::Wall) { REWINDS } else { 0 },
            ..self
        }
    }

    pub(super) fn ends_at_correction(self) -> bool {
        self.class & REWINDS != 0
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
