//! The turns of groups.
//!
//! A job in a group is in no queue of jobs. Its group has a *turn*, a row of its own that waits in a
//! queue of turns. A claim takes the turn, starts the group's oldest jobs, and puts a new turn at
//! the back. So it reads no more of a group than it starts, and nothing of the other groups.
//!
//! Invariant: if a group has a job that is ready at some time, it has a turn no later than that, or a turn
//! that a pause or a limit *blocks*. A group may have several turns, and a claim deletes them all when it
//! takes one. So a transaction that makes a job ready can just add a turn, and waits for no other.

use std::{sync::Arc, time::Duration};

use super::budget::{Budget, FOR_EVER};
use crate::durable::format::{Micros, QueueId, RateDebt, Scope};

/// The pause before a group is tried again whose jobs, or whose turn, another transaction has locked.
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
#[derive(Debug, Clone)]
pub(crate) struct GroupTurn {
    pub(crate) of: GroupId,
    /// `None` during a pause.
    pub(crate) wake_at: Option<Micros>,
    /// It is this late because of a pause or a limit, so a change to either brings it forward.
    pub(crate) is_blocked: bool,
    /// The turn is kept until this is paid off, even if the group has no job.
    pub(crate) debt: Option<RateDebt>,
}

/// One of a group's first jobs, as it was read without a lock.
#[derive(Debug, Clone)]
pub(crate) struct FrontJob {
    pub(crate) key: Arc<str>,
    pub(crate) ready_at: Micros,
    /// The inbox has a message for its name and group that was sent before this job was stored.
    pub(crate) follows_message: bool,
}

/// A turn that a transaction has taken out of its queue.
#[derive(Debug)]
pub(crate) struct TakenTurn {
    pub(crate) of: GroupId,
    pub(crate) wake_at: Micros,
    /// The group's first jobs, and whether it has no others.
    pub(crate) front: Vec<FrontJob>,
    pub(super) is_all: bool,
    /// The group has a concurrency of 1, which promises that no job passes another.
    pub(super) is_serial: bool,
    /// How many of them have a place in the claim.
    pub(crate) dealt: usize,
}

impl TakenTurn {
    /// Whether the job after those that have a place is due.
    pub(super) fn has_due_job(&self, now: Micros) -> bool {
        self.front.get(self.dealt).is_some_and(|it| it.ready_at <= now)
    }

    /// Whether a job that belongs before its first may still be in the inbox.
    pub(crate) fn awaits_inbox(&self) -> bool {
        self.is_serial && self.front.first().is_some_and(|it| it.follows_message)
    }

    /// Whether a job that has been locked for this turn may start. Locking skips the jobs that are locked already.
    pub(super) fn may_start(&self, key: &str) -> bool {
        let is_first = self.front.first().is_some_and(|it| &*it.key == key);
        !self.is_serial || is_first && !self.awaits_inbox()
    }

    /// The turn that replaces this one, for the group's jobs that the claim has not `handled`.
    pub(crate) fn next(
        &self,
        handled: &[Arc<str>],
        budget: &Budget,
        now: Micros,
    ) -> Option<GroupTurn> {
        let debt = budget.debt(now);
        let turn =
            |wake_at, is_blocked| GroupTurn { of: self.of.clone(), wake_at, is_blocked, debt };
        let first = self.front.iter().find(|it| !handled.contains(&it.key)).map(|it| it.ready_at);
        let Some(ready_at) = first.or((!self.is_all).then_some(now)) else {
            return debt.map(|it| turn(Some(it.until), false));
        };
        Some(match budget.blocked_until(now).filter(|&until| until > ready_at) {
            Some(until) => turn(Some(until).filter(|&it| it != FOR_EVER), true),
            None if ready_at > now || !handled.is_empty() => turn(Some(ready_at.max(now)), false),
            None if self.dealt > 0 => turn(Some(now.plus(LOCKED_PAUSE)), false),
            // There was no room for it, so it keeps its place.
            None => turn(Some(self.wake_at), false),
        })
    }
}
