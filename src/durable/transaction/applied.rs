//! What a transaction tells its sender and the other replicas.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{news::Announcement, op::Answer};
use crate::{
    durable::{
        claim::{Head, Idle},
        error::StoreError,
        format::{JobKey, Micros, QueueId, Record},
        model::Claim,
    },
    observe::EventKind,
};

/// What a transaction did. None of it is true until the writes are committed.
#[derive(Debug, Default)]
pub(crate) struct Applied {
    pub(crate) now: Micros,
    /// One for each op.
    pub(crate) answers: Vec<Answer>,
    /// How many of the last ops did not fit in the transaction. They are answered `Busy`, and can be sent
    /// again at once.
    pub(crate) left_over: usize,
    /// One for each want.
    pub(crate) claimed: Vec<Claimed>,
    pub(crate) history: Arc<[(JobKey, Record)]>,
    /// The jobs that could not be read, and the messages that were refused.
    pub(crate) faults: Vec<(JobKey, StoreError)>,
    /// How many messages it took out of the inbox.
    pub(crate) messages: usize,
    /// For each queue, the earliest `wake_at` that is new to it or was moved forward.
    pub(crate) sooner: BTreeMap<QueueId, Micros>,
    /// The running jobs that callers have changed.
    pub(crate) changed: Vec<JobKey>,
    /// The jobs that some process awaits, and that have ended.
    pub(crate) ended: Vec<JobKey>,
    /// Whether it has put messages in the inbox, or a group has had to wait for one that is there.
    pub(crate) has_inbox_work: bool,
    /// The actions that changed something.
    pub(crate) acted: Vec<(JobKey, EventKind)>,
    /// The queues of the attempts that have ended and freed a slot under a limit.
    pub(crate) opened: BTreeSet<QueueId>,
    /// The names that a pause or a limit blocks, and until when.
    pub(crate) blocked: Vec<(Arc<str>, Micros)>,
    /// Whether its claims met a pause, a limit or a group.
    pub(crate) has_budgets: bool,
}

impl Applied {
    /// What replicas need to hear of it.
    pub(crate) fn announcements(&self) -> impl Iterator<Item = Announcement> {
        let sooner = self.sooner.iter();
        let sooner = sooner.map(|(queue, &at)| Announcement::Due {
            queue: queue.clone(),
            at,
            now: self.now,
        });
        let opened = self
            .opened
            .iter()
            .map(|queue| Announcement::Opened { queue: queue.clone(), at: self.now });
        let changed = self.changed.iter().cloned().map(Announcement::Changed);
        let ended = self.ended.iter().cloned().map(Announcement::Ended);
        let sent = self.has_inbox_work.then_some(Announcement::Inbox(0));
        changed.chain(sooner).chain(opened).chain(ended).chain(sent)
    }
}

/// What one want brought.
#[derive(Debug, Default)]
pub(crate) struct Claimed {
    pub(crate) claims: Vec<Claim>,
    /// How many due rows and turns were dealt with. Either can be due and yield no run.
    pub(crate) rows: usize,
    /// How many of its names were considered.
    pub(crate) reached: usize,
    pub(crate) idle: Idle,
    /// Whether the size of its jobs kept it from having more.
    pub(crate) is_heavy: bool,
    /// What is left in the queues of those names. The store reads this after the writes.
    pub(crate) heads: Vec<(QueueId, Head)>,
}
