//! Taking turns, which names and groups do by the same rules.
//!
//! Within a priority the names take turns, and within a name its groups do. The jobs with no group count as
//! one more group. Whoever has had a turn goes to the back.
//!
//! A replica keeps the order of its names in memory. The order of groups is in the store, since there can
//! be millions of them.

use std::collections::VecDeque;

/// While a replica claims ahead, its jobs are quick, and a turn is worth up to this many.
const JOBS_IN_A_TURN: usize = 8;

/// A claim considers this many times as many names or groups as the last one found to have nothing.
const WIDENING: usize = 8;
const WIDEST: usize = 4096;

/// How wide a claim is: how many names, or groups of one name, it considers at one priority.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Breadth {
    /// The workers that can start at once. Each is for another name or group.
    pub(crate) free: usize,
    /// How many the last claim considered that had nothing to give, if it did not fill its room.
    pub(crate) idle: usize,
}

impl Breadth {
    /// For a claim of `room` jobs, of which each contender can give at most `of_each`.
    pub(crate) fn turns(self, room: usize, of_each: usize) -> usize {
        let needed = room.div_ceil(of_each.min(JOBS_IN_A_TURN)).max(self.free).min(room);
        needed.max((WIDENING * self.idle).min(WIDEST))
    }
}

/// Contenders, in the order of their turns.
pub(super) struct Rotation<T>(VecDeque<T>);

impl<T> Rotation<T> {
    pub(super) fn of(contenders: impl IntoIterator<Item = T>) -> Self {
        Rotation(contenders.into_iter().collect())
    }

    /// Takes one item from the first contender that has any, which then goes to the back. Those that have
    /// none drop out.
    pub(super) fn next<U>(&mut self, mut take: impl FnMut(&mut T) -> Option<U>) -> Option<U> {
        loop {
            if let Some(item) = take(self.0.front_mut()?) {
                self.0.rotate_left(1);
                return Some(item);
            }
            self.0.pop_front();
        }
    }
}
