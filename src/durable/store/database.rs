//! What every store can do.

use std::{
    hash::{BuildHasher, RandomState},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use futures::future::BoxFuture;

use super::scan::{HistoryLines, HistoryScan, LinePlace, Scan, Tally};
use crate::{
    clock::Hold,
    durable::{
        claim::{Budgets, Head, Snapshot},
        error::StoreError,
        format::{Control, JobKey, Micros, QueueId, Record, ReplicaInfo, Row, Rows, Scope},
        model::{ControlChange, ControlRead},
        transaction::{Announcement, Applied, Transaction},
    },
};

/// The longest poll that a replica may be set to.
pub(crate) const LONGEST_POLL: Duration = Duration::from_secs(86_400);

pub(crate) type Reply<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// The newest format that this build knows. A store's own number is the oldest that a build must
/// know to use it, and only `finish_upgrade` raises that.
pub(crate) const FORMAT: u32 = 2;

/// Hears what other processes have committed.
pub(crate) type Listener = Box<dyn Fn(Announcement) + Send + Sync>;

/// An open store. Each method gives up after the call timeout.
pub(crate) trait Database: Send + Sync {
    fn traits(&self) -> Traits;

    /// Locks the transaction's rows, applies it, and commits.
    fn transact(&self, transaction: Arc<Transaction>, user: User) -> Reply<'_, Applied>;

    /// Says when there will be work. It writes nothing.
    fn outlook(&self) -> Reply<'_, Outlook>;

    /// Deletes up to `most` finished jobs whose time is up, from this `forget_at` on. Their history stays.
    fn prune(&self, from: Micros, most: usize) -> Reply<'_, Pruned>;

    /// The visible rows that match, in key order.
    fn scan(&self, scan: Scan) -> Reply<'_, Rows>;

    /// The rows that have leases, without their payloads.
    fn leased(&self) -> Reply<'_, Rows>;

    /// How many match, whatever the limit.
    fn count(&self, scan: Scan) -> Reply<'_, u64>;

    fn tally(&self, scope: Scope) -> Reply<'_, Tally>;

    fn history(&self, scan: HistoryScan) -> Reply<'_, HistoryLines>;

    /// The time, and what pauses and limits leave to the jobs of a name and a group.
    fn budgets(&self, scope: Scope) -> Reply<'_, (Micros, Budgets)>;

    fn limited_groups(&self) -> Reply<'_, Vec<Scope>>;

    fn controls(&self, read: ControlRead) -> Reply<'_, Vec<(Scope, Control)>>;

    /// Brings forward the turns that the change may free. Returns whether it changed anything.
    fn control(&self, change: ControlChange) -> Reply<'_, bool>;

    /// Passes on what other processes store, for as long as it is polled, if the store can tell.
    /// `starting` keeps a manual clock waiting until the first attempt to listen is over.
    fn listen(&self, listener: Listener, starting: Option<Hold>) -> BoxFuture<'_, ()>;

    /// Records that a replica is alive for so long, or with `None` that it has left.
    fn check_in<'a>(
        &'a self,
        replica: &'a ReplicaInfo,
        alive_for: Option<Duration>,
    ) -> Reply<'a, ()>;

    fn replicas(&self) -> Reply<'_, Vec<ReplicaInfo>>;

    /// Releases the locks of replicas that have been frozen for so long, if the store can.
    fn release_frozen(&self, _after: Duration) -> Reply<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    /// Closes the connections that have not been used for so long.
    fn close_idle(&self, _after: Duration) {}

    /// Takes the steps of the schema that opening could not wait for, however long they take.
    /// Returns whether none is left.
    fn complete_schema(&self) -> Reply<'_, bool> {
        Box::pin(async { Ok(true) })
    }

    /// Raises the store's format to [`FORMAT`], unless an older build is known to be alive.
    fn finish_upgrade(&self) -> Reply<'_, ()>;

    /// The place before which a name's history is past its bounds.
    fn expired_history(&self, name: Arc<str>, keep: Retention) -> Reply<'_, LinePlace>;

    /// Goes through the first [`HISTORY_BATCH`] lines in a range, and deletes them, but for the `spared`
    /// newest of each job that is not going to be forgotten. Returns the place of the last.
    fn delete_history(
        &self,
        name: Arc<str>,
        range: Range<LinePlace>,
        spared: u32,
    ) -> Reply<'_, Option<LinePlace>>;
}

pub(crate) const HISTORY_BATCH: i64 = 2000;

/// How much history each name keeps.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Retention {
    pub(crate) age: Duration,
    pub(crate) count: u32,
}

impl Retention {
    /// `by_count` is the place after the newest line that there is no room for.
    pub(super) fn bound(self, by_count: Option<LinePlace>, now: Micros) -> LinePlace {
        by_count.unwrap_or_default().max((now.minus(self.age), 0))
    }

    /// How many lines a job keeps beyond those bounds, so that a monthly one has its last year.
    pub(crate) fn spared(self) -> u32 {
        self.count.min(12)
    }
}

/// How the stores differ, as the runner sees them.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Traits {
    /// How often to look for work that nothing announced. `None` if there can be none.
    pub(crate) poll: Option<Duration>,
    /// Whether the store's clock is the timers' wall clock.
    pub(crate) local_clock: bool,
    /// How many batches of calls are worth having under way at once.
    pub(crate) writers: usize,
}

/// Who a transaction is for. Renewing leases must not wait behind callers for a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum User {
    Caller,
    Runner,
    /// It does not wait long, because a shutdown waits for it.
    Upkeep,
}

impl User {
    pub(super) fn timeout(self, call_timeout: Duration) -> Duration {
        if self == User::Upkeep { call_timeout.min(Duration::from_secs(2)) } else { call_timeout }
    }
}

#[derive(Debug)]
pub(crate) struct Outlook {
    pub(crate) now: Micros,
    /// One for each name and priority that has a job waiting.
    pub(crate) queues: Vec<(QueueId, Head)>,
    /// When the next finished job can be deleted.
    pub(crate) forget_at: Option<Micros>,
}

#[derive(Debug)]
pub(crate) struct Pruned {
    pub(crate) count: usize,
    /// The latest `forget_at` among them.
    pub(crate) last: Micros,
    /// The lines of history that they held themselves, which have moved to the table.
    pub(crate) history: Vec<(JobKey, Record)>,
}

impl Pruned {
    pub(super) fn of(rows: Rows, from: Micros) -> Self {
        let last = rows.iter().filter_map(|(_, row)| row.forget_at).max().unwrap_or(from);
        let (count, rows) = (rows.len(), rows.into_iter());
        Pruned {
            count,
            last,
            history: rows.filter_map(|(job, row)| Some((job, row.success()?))).collect(),
        }
    }
}

/// The indexes that format 2 adds to a table that may be large, each with what follows `ON jobs`.
///
/// Keeping indexes up is most of what a job costs the server. So storing a job adds to none of these,
/// and those that a run adds to leave out the key, which makes their entries small and alike.
pub(super) const LATE_INDEXES: [(&str, &str); 5] = [
    ("jobs_state", "(state, name, job_group) WHERE state <> 'scheduled' AND forget_at IS NULL"),
    ("jobs_finished", "(name, forget_at) WHERE forget_at IS NOT NULL"),
    ("jobs_declared", "(name, key) WHERE revision IS NOT NULL"),
    ("jobs_group", "(job_group, state, name) WHERE job_group IS NOT NULL AND state <> 'running'"),
    ("jobs_ready", "(job_group, name, priority, ready_at, ticket) WHERE ready_at IS NOT NULL"),
];

/// Of the rows that have leases, refuses one that a build of format 1 holds.
pub(super) fn refuse_old_leases(rows: &[(JobKey, Row)], now: Micros) -> Result<(), StoreError> {
    match rows.iter().find(|(_, row)| row.is_held_by_format_1(now)) {
        Some((job, _)) => {
            Err(StoreError::OldBuild(format!("it is running a job named {:?}", job.name)))
        }
        None => Ok(()),
    }
}

/// An empty snapshot. `RandomState` is seeded by the operating system, and differs at each call.
pub(super) fn snapshot_at(now: Micros) -> Snapshot {
    Snapshot { now, seed: RandomState::new().hash_one(()), ..Snapshot::default() }
}

pub(super) fn check_format(found: u32) -> Result<(), StoreError> {
    if found > FORMAT { Err(StoreError::NewerSchema { found, known: FORMAT }) } else { Ok(()) }
}
