//! The turns of groups.
//!
//! A job in a group is in no queue of jobs. Its group has a *turn*, a row of its own that waits in a
//! queue of turns. A claim takes the turn, starts the group's oldest jobs, and puts a new turn at
//! the back. So it reads no more of a group than it starts, and nothing of the other groups.
//!
//! Invariant: each group with a job that is ready has a turn no later than that, or one that a pause
//! or a limit holds back. Spare turns are harmless, and go when the group's next is taken. Whoever
//! makes a job ready therefore only adds one, and waits for nobody.

use std::{sync::Arc, time::Duration};

use super::budget::{Budget, FOR_EVER};
use crate::durable::format::{Micros, QueueId, Scope};

/// The pause before a group is tried again whose jobs, or whose turn, another transaction holds.
pub(crate) const LOCKED_PAUSE: Duration = Duration::from_millis(50);

/// The jobs of one group in one queue.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct GroupId {
    pub(crate) name: Arc<str>,
    pub(crate) group: Arc<str>,
    pub(crate) priority: i8,
}

impl GroupId {
    pub(crate) fn scope(&self) -> Scope {
        Scope::of(&self.name, Some(&self.group))
    }

    pub(crate) fn queue(&self) -> QueueId {
        QueueId { priority: self.priority, name: self.name.clone(), of_groups: true }
    }
}

/// A row of the table `turns`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct GroupTurn {
    pub(crate) of: GroupId,
    /// `None` during a pause.
    pub(crate) wake_at: Option<Micros>,
    /// A pause or a limit has put it this late, so a change of either brings it forward.
    pub(crate) is_held: bool,
    /// When the group's whole burst is back. The turn lasts until then, even with no job.
    pub(crate) rate_at: Option<Micros>,
}

/// One of a group's first jobs, as it was read without a lock.
#[derive(Debug, Clone)]
pub(crate) struct FrontJob {
    pub(crate) key: Arc<str>,
    pub(crate) ready_at: Micros,
    /// As [`Row::place`](super::Row).
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub(crate) place: i64,
}

/// A turn that a transaction has taken out of its queue.
#[derive(Debug)]
pub(crate) struct TakenTurn {
    pub(crate) of: GroupId,
    pub(crate) wake_at: Micros,
    /// The group's first jobs, and whether it has no others.
    pub(crate) front: Vec<FrontJob>,
    pub(super) is_all: bool,
    /// How many of them have a place in the claim.
    pub(crate) dealt: usize,
}

impl TakenTurn {
    /// The group's next turn. The jobs that were `handled` ask for their own.
    pub(crate) fn next(
        &self,
        handled: &[Arc<str>],
        budget: &Budget,
        now: Micros,
    ) -> Option<GroupTurn> {
        let rate_at = budget.next_rate_at(now);
        let turn = |wake_at, is_held| GroupTurn { of: self.of.clone(), wake_at, is_held, rate_at };
        let first = self.front.iter().find(|it| !handled.contains(&it.key)).map(|it| it.ready_at);
        let Some(ready_at) = first.or((!self.is_all).then_some(now)) else {
            return rate_at.map(|_| turn(rate_at, false));
        };
        Some(match budget.held_until(now).filter(|&until| until > ready_at) {
            Some(until) => turn(Some(until).filter(|&it| it != FOR_EVER), true),
            None if ready_at > now || !handled.is_empty() => turn(Some(ready_at.max(now)), false),
            None if self.dealt > 0 => turn(Some(now.plus(LOCKED_PAUSE)), false),
            // There was no room for it, so it keeps its place.
            None => turn(Some(self.wake_at), false),
        })
    }
}
