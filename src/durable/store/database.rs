//! What every store can do.

use std::{ops::Range, sync::Arc, time::Duration};

use futures::future::BoxFuture;

use super::{
    inbox::{InboxPage, InboxScan, RefusedRow},
    scan::{HistoryCursor, HistoryScan, Scan, Tally},
    summaries::{ActivityRows, ActivityScan},
};
use crate::{
    clock::Hold,
    durable::{
        claim::{Budgets, Head},
        error::StoreError,
        format::{
            Control, JobKey, Leased, Micros, QueueId, Record, ReplicaInfo, Row, Rows, RunKey, Scope,
        },
        model::{ControlChange, ControlRead},
        transaction::{Announcement, Applied, StepRows, Transaction},
    },
};

/// The longest poll that a replica may be set to.
pub(crate) const LONGEST_POLL: Duration = Duration::from_secs(86_400);

pub(crate) type Reply<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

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
    /// A job that has messages stays too, since they were sent while its key was taken.
    fn prune(&self, from: Micros, most: usize) -> Reply<'_, Pruned>;

    /// The visible rows that match, in key order.
    fn scan(&self, scan: Scan) -> Reply<'_, Rows>;

    /// What `result` needs to know of a job, as of one moment.
    fn results(&self, jobs: Vec<JobKey>) -> Reply<'_, Vec<ResultRead>>;

    /// The name and the value of each step of a run of the job with this id.
    fn steps(&self, job: i64, run: RunKey) -> Reply<'_, StepRows>;

    /// The jobs that have leases.
    fn leased(&self) -> Reply<'_, Vec<Leased>>;

    fn inbox(&self, scan: InboxScan, user: User) -> Reply<'_, InboxPage>;

    /// The newest so many, newest first.
    fn refused_messages(&self, most: usize) -> Reply<'_, Vec<RefusedRow>>;

    /// Deletes a refused message, and returns whether there was one.
    fn dismiss_message(&self, id: i64) -> Reply<'_, bool>;

    /// How many match, whatever the limit.
    fn count(&self, scan: Scan) -> Reply<'_, u64>;

    fn tally(&self, scope: Scope) -> Reply<'_, Tally>;

    /// A name's busiest groups: each one's name, and how many of its jobs are running and are due.
    fn group_loads(&self, name: Arc<str>) -> Reply<'_, Vec<(String, i64, i64)>>;

    /// The history of all names, summed for each step of time.
    fn activity(&self, scan: ActivityScan) -> Reply<'_, ActivityRows>;

    /// Saves at least one sample for the charts, and deletes those from before a time.
    #[cfg(feature = "dashboard")]
    fn save_samples(&self, rows: Vec<super::SampleRow>, kept_from: Micros) -> Reply<'_, ()>;

    /// The saved samples from a time on, in order.
    #[cfg(feature = "dashboard")]
    fn samples(&self, from: Micros) -> Reply<'_, Vec<super::SampleRow>>;

    /// The entries with their ids, newest first.
    fn history(&self, scan: HistoryScan) -> Reply<'_, Vec<(i64, JobKey, Record)>>;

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

    /// Those that are alive, or else those that have died and are still kept.
    fn replicas(&self, alive: bool) -> Reply<'_, Vec<ReplicaInfo>>;

    /// Releases the locks of replicas that have been frozen for so long, if the store can.
    fn release_frozen(&self, _after: Duration) -> Reply<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    /// Closes the connections that have not been used for so long.
    fn close_idle(&self, _after: Duration) {}

    /// The cursor before which a name's history is past its bounds.
    fn expired_history(&self, name: Arc<str>, keep: Retention) -> Reply<'_, HistoryCursor>;

    /// Goes through the first [`HISTORY_BATCH`] entries in a range, and deletes them, but for the `spared`
    /// newest of each job that is not going to be forgotten. Returns the cursor of the last.
    fn delete_history(
        &self,
        name: Arc<str>,
        range: Range<HistoryCursor>,
        spared: u32,
    ) -> Reply<'_, Option<HistoryCursor>>;
}

pub(crate) const HISTORY_BATCH: i64 = 2000;

/// How much history each name keeps.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Retention {
    pub(crate) age: Duration,
    pub(crate) count: u32,
}

impl Retention {
    /// `by_count` is the cursor after the newest entry that there is no room for.
    pub(super) fn bound(self, by_count: Option<HistoryCursor>, now: Micros) -> HistoryCursor {
        by_count.unwrap_or_default().max((now.minus(self.age), 0))
    }

    /// How many entries a job keeps beyond those bounds, so that a monthly one has its last year.
    pub(crate) fn spared(self) -> u32 {
        self.count.min(12)
    }
}

/// How long a replica that has died with handlers is kept in the store.
pub(super) const DEAD_KEPT: Duration = Duration::from_secs(86_400);

/// How the stores differ, as the runner sees them.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Traits {
    /// How often to look for work that nothing announced. `None` if there can be none.
    pub(crate) poll: Option<Duration>,
    /// Whether the store's clock is the timers' wall clock.
    pub(crate) local_clock: bool,
    /// How many batches of calls are worth having under way at once.
    pub(crate) writers: usize,
    /// Whether `listen` hears what other replicas commit.
    pub(crate) announces: bool,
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
    pub(crate) has_messages: bool,
}

#[derive(Debug)]
pub(crate) struct ResultRead {
    /// The rest is out of date if so.
    pub(crate) has_messages: bool,
    /// Without its payload, unless it is forgotten. It may be one that was cancelled.
    pub(crate) row: Option<Row>,
    pub(crate) result: Option<Arc<str>>,
}

#[derive(Debug)]
pub(crate) struct Pruned {
    pub(crate) count: usize,
    /// The latest `forget_at` among them.
    pub(crate) last: Micros,
}
