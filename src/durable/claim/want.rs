//! What a replica asks a claim for, and what it learns of each queue.

use std::sync::Arc;

use super::rotation::Breadth;
use crate::durable::format::{Micros, QueueId};

/// A request for up to `room` due runs, for one pool.
#[derive(Debug, Clone)]
pub(crate) struct Want {
    /// By priority, and then in the order of their turns.
    pub(crate) names: Vec<WantedName>,
    pub(crate) room: usize,
    pub(crate) breadth: Breadth,
}

/// A name that has something due at one priority.
#[derive(Debug, Clone)]
pub(crate) struct WantedName {
    pub(crate) name: Arc<str>,
    pub(crate) priority: i8,
    /// The most runs that the name may get, at all of its priorities together.
    pub(crate) most: usize,
    /// The `wake_at` from which to read its queue of jobs, if that has anything due. Before it lie the index
    /// entries of the jobs that have run, which an old snapshot can keep from being cleared away.
    pub(crate) jobs_from: Option<Micros>,
    /// The same for its queue of turns.
    pub(crate) turns_from: Option<Micros>,
    /// When its queue of jobs next needs attention, as far as the replicas have heard.
    pub(crate) announced: Option<Micros>,
    /// When this replica last gave its jobs with no group a turn.
    pub(crate) served_at: Micros,
}

impl WantedName {
    /// Those that have something due, each with the time to read from.
    pub(crate) fn queues(&self) -> impl Iterator<Item = (QueueId, Micros)> {
        let queue =
            |of_groups| QueueId { priority: self.priority, name: self.name.clone(), of_groups };
        let froms = [(false, self.jobs_from), (true, self.turns_from)].into_iter();
        froms.filter_map(move |(of_groups, from)| Some((queue(of_groups), from?)))
    }
}

/// The front of a queue.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Head {
    /// The earliest `wake_at`.
    pub(crate) first: Option<Micros>,
    /// The earliest that is still to come.
    pub(crate) next: Option<Micros>,
}
