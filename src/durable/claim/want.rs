//! What a replica asks a claim for, and what it learns of each queue.

use crate::durable::format::{Micros, QueueId};

/// A request for up to `room` due runs, for one pool.
#[derive(Debug, Clone)]
pub(crate) struct Want {
    /// In order, each with the `wake_at` to look from. Before it lie the index entries of the jobs
    /// that have run, which an old snapshot can keep from being cleared away.
    pub(crate) queues: Vec<(QueueId, Micros)>,
    pub(crate) room: usize,
    /// How much of the room is workers that can start at once.
    pub(crate) free: usize,
    /// When this replica last gave the jobs with no group a turn.
    pub(crate) served_at: Micros,
}

/// The front of a queue.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Head {
    /// The earliest `wake_at`.
    pub(crate) first: Option<Micros>,
    /// The earliest that is still to come.
    pub(crate) next: Option<Micros>,
}
