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

/// How many names, and how many groups, a claim considered that had nothing to give.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Idle {
    pub(crate) names: usize,
    pub(crate) groups: usize,
}

/// How wide a claim is: how many names, and groups of a name, it considers at one priority.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Breadth {
    /// The workers that can start at once. Each is for another name or group.
    pub(crate) free: usize,
    /// That of the last claim, if it came back short.
    pub(crate) idle: Idle,
}

impl Breadth {
    /// For a claim of `room` jobs.
    pub(crate) fn names(self, room: usize) -> usize {
        self.turns(room, JOBS_IN_A_TURN, self.idle.names)
    }

    /// The same, if each group can give at most `of_each`.
    pub(super) fn groups(self, room: usize, of_each: usize) -> usize {
        self.turns(room, of_each.min(JOBS_IN_A_TURN), self.idle.groups)
    }

    fn turns(self, room: usize, in_a_turn: usize, idle: usize) -> usize {
        room.div_ceil(in_a_turn).max(self.free).min(room).max((WIDENING * idle).min(WIDEST))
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
