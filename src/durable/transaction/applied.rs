//! What a transaction tells its sender and the other replicas.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::op::Answer;
use crate::{
    durable::{
        claim::Head,
        error::StoreError,
        format::{JobKey, Micros, QueueId, Record},
        model::{Claim, ControlChange},
    },
    observe::EventKind,
};

/// What a transaction did. None of it is true until the writes are committed.
#[derive(Debug, Default)]
pub(crate) struct Applied {
    pub(crate) now: Micros,
    /// One for each op.
    pub(crate) answers: Vec<Answer>,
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
    /// The actions that changed something.
    pub(crate) acted: Vec<(JobKey, EventKind)>,
    /// The names of which an attempt that counted towards a limit has ended.
    pub(crate) opened: BTreeSet<Arc<str>>,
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
            .map(|name| Announcement::Opened { name: name.clone(), at: self.now });
        self.changed.iter().cloned().map(Announcement::Changed).chain(sooner).chain(opened)
    }
}

/// What one want brought.
#[derive(Debug, Default)]
pub(crate) struct Claimed {
    pub(crate) claims: Vec<Claim>,
    /// How many due rows and turns were dealt with. Either can be due and yield no run.
    pub(crate) rows: usize,
    /// What is left in each of its queues. The store reads this after the writes.
    pub(crate) heads: Vec<Head>,
}

/// News of a commit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Announcement {
    /// A job needs attention at `at`, and the store's clock read `now`.
    Due { queue: QueueId, at: Micros, now: Micros },
    /// Anything may have changed, so the store should be polled.
    Anything,
    /// The inbox has new messages, with this id or higher ones.
    #[cfg_attr(not(any(test, feature = "postgres")), expect(dead_code))]
    Inbox(i64),
    /// A job has been replaced or cancelled while it ran.
    Changed(JobKey),
    /// An attempt that counted towards a limit of this name has ended.
    Opened { name: Arc<str>, at: Micros },
    /// Jobs of this name, or of any, have been paused.
    Paused(Option<Arc<str>>),
}

impl ControlChange {
    /// What replicas need to hear, if it has changed anything.
    pub(crate) fn announcement(&self) -> Announcement {
        match self {
            ControlChange::Pause(scope) => Announcement::Paused(scope.name.clone()),
            _ => Announcement::Anything,
        }
    }
}
