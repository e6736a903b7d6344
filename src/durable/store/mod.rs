//! Where jobs are kept. A store locks, reads and writes rows, and leaves decisions to the model.

mod job_columns;
#[cfg(feature = "postgres")]
mod postgres;
mod scan;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use futures::future::BoxFuture;

use super::{
    StoreError,
    model::{
        Announcement, Applied, Budgets, Control, ControlChange, ControlRead, Head, JobKey, Micros,
        QueueId, Record, Row, Rows, Scope, Snapshot, Transaction,
    },
    replica::ReplicaInfo,
};
use crate::{actor::Timers, clock::Hold};
#[cfg(feature = "postgres")]
pub use postgres::PostgresConfig;
pub(super) use scan::{HistoryLines, HistoryScan, LinePlace, Scan, Tally};

/// Where stored jobs live. Nothing is opened until [`start`](super::JobsBuilder::start).
///
/// Its `Debug` form never shows a URL, which may hold a password.
#[derive(Clone)]
pub struct Store(Location);

#[derive(Clone)]
enum Location {
    #[cfg(feature = "sqlite")]
    File(std::path::PathBuf),
    #[cfg(feature = "sqlite")]
    Memory,
    #[cfg(feature = "postgres")]
    Postgres(PostgresConfig),
}

impl Store {
    /// A SQLite file, which is created if it does not exist. Its folder must exist.
    ///
    /// Processes on one machine can share the file. It must not be on a network file system, and
    /// it must hold nothing else.
    #[cfg(feature = "sqlite")]
    pub fn sqlite(path: impl Into<std::path::PathBuf>) -> Self {
        Store(Location::File(path.into()))
    }

    /// An empty SQLite database in memory, for tests. It follows a
    /// [`ManualClock`](crate::ManualClock) if the timers do.
    #[cfg(feature = "sqlite")]
    pub fn memory() -> Self {
        Store(Location::Memory)
    }

    /// A PostgreSQL database, given as `psql` takes it: a `postgres://` URL, or `key=value` pairs.
    /// Jobs go in its schema `chime`.
    ///
    /// libpq's environment variables and files fill in what it leaves out. The files are read for
    /// each new connection.
    #[cfg(feature = "postgres")]
    pub fn postgres(url: impl Into<String>) -> Self {
        Store::postgres_with(PostgresConfig::from_url(url))
    }

    /// A PostgreSQL database, given part by part, with certificates from memory, or with a callback
    /// for a password that expires.
    ///
    /// ```
    /// use actix_chime::durable::{PostgresConfig, Store};
    ///
    /// let store = Store::postgres_with(PostgresConfig::new().host("db").password("secret"));
    /// assert_eq!(format!("{store:?}"), "Store::postgres(..)");
    /// ```
    #[cfg(feature = "postgres")]
    pub fn postgres_with(config: PostgresConfig) -> Self {
        Store(Location::Postgres(config))
    }

    /// The steps that make the PostgreSQL schema, for a team whose application may not change it.
    ///
    /// Run each by itself, as the schema's owner. A store of an earlier release has had the first,
    /// and the others are safe to repeat. The next release only adds steps to the end.
    ///
    /// ```
    /// let steps = actix_chime::durable::Store::postgres_schema();
    /// assert!(steps[0].contains("CREATE TABLE chime.jobs"));
    /// ```
    #[cfg(feature = "postgres")]
    pub fn postgres_schema() -> Vec<String> {
        postgres::schema_steps()
    }

    /// Connects, and brings the schema up to date.
    #[cfg_attr(not(all(feature = "sqlite", feature = "postgres")), expect(unused_variables))]
    pub(super) async fn open(
        self,
        timers: &Timers,
        timeout: Duration,
        runs_jobs: bool,
    ) -> Result<Arc<dyn Database>, StoreError> {
        Ok(match self.0 {
            #[cfg(feature = "sqlite")]
            Location::File(path) if is_url(&path) => {
                return Err(StoreError::setting(
                    "a SQLite store takes a file's path, not a URL; for one in memory, use Store::memory",
                ));
            }
            #[cfg(feature = "sqlite")]
            Location::File(path) => {
                Arc::new(sqlite::Sqlite::open(Some(path), timers, timeout).await?)
            }
            #[cfg(feature = "sqlite")]
            Location::Memory => Arc::new(sqlite::Sqlite::open(None, timers, timeout).await?),
            #[cfg(feature = "postgres")]
            Location::Postgres(config) => {
                Arc::new(postgres::Postgres::open(config, timeout, runs_jobs).await?)
            }
        })
    }
}

/// SQLite's errors quote the path, and a URL that was taken for one may hold a password.
#[cfg(feature = "sqlite")]
fn is_url(path: &std::path::Path) -> bool {
    let text = path.to_string_lossy().trim().to_ascii_lowercase();
    let is_special = ["sqlite:", "file:", ":memory:"].iter().any(|start| text.starts_with(start));
    // A file of such a name that is already there holds somebody's jobs.
    text.contains("://") || is_special && !path.exists()
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            #[cfg(feature = "sqlite")]
            Location::File(path) if is_url(path) => f.write_str("Store::sqlite(..)"),
            #[cfg(feature = "sqlite")]
            Location::File(path) => write!(f, "Store::sqlite({path:?})"),
            #[cfg(feature = "sqlite")]
            Location::Memory => f.write_str("Store::memory()"),
            #[cfg(feature = "postgres")]
            Location::Postgres(_) => f.write_str("Store::postgres(..)"),
        }
    }
}

/// The longest poll that a replica may be set to.
pub(super) const LONGEST_POLL: Duration = Duration::from_secs(86_400);

pub(super) type Reply<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// The newest format that this build knows. A store's own number is the oldest that a build must
/// know to use it, and only `finish_upgrade` raises that.
pub(super) const FORMAT: u32 = 2;

/// Hears what other processes have committed.
pub(super) type Listener = Box<dyn Fn(Announcement) + Send + Sync>;

/// An open store. Each method gives up after the call timeout.
pub(super) trait Database: Send + Sync {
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

pub(super) const HISTORY_BATCH: i64 = 2000;

/// How much history each name keeps.
#[derive(Debug, Clone, Copy)]
pub(super) struct Retention {
    pub(super) age: Duration,
    pub(super) count: u32,
}

impl Retention {
    /// `by_count` is the place after the newest line that there is no room for.
    fn bound(self, by_count: Option<LinePlace>, now: Micros) -> LinePlace {
        by_count.unwrap_or_default().max((now.minus(self.age), 0))
    }

    /// How many lines a job keeps beyond those bounds, so that a monthly one has its last year.
    pub(super) fn spared(self) -> u32 {
        self.count.min(12)
    }
}

/// How the stores differ, as the runner sees them.
#[derive(Debug, Clone, Copy)]
pub(super) struct Traits {
    /// How often to look for work that nothing announced. `None` if there can be none.
    pub(super) poll: Option<Duration>,
    /// Whether the store's clock is the timers' wall clock.
    pub(super) local_clock: bool,
    /// How many batches of calls are worth having under way at once.
    pub(super) writers: usize,
}

/// Who a transaction is for. Renewing leases must not wait behind callers for a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum User {
    Caller,
    Runner,
    /// It does not wait long, because a shutdown waits for it.
    Upkeep,
}

impl User {
    fn timeout(self, call_timeout: Duration) -> Duration {
        if self == User::Upkeep { call_timeout.min(Duration::from_secs(2)) } else { call_timeout }
    }
}

#[derive(Debug)]
pub(super) struct Outlook {
    pub(super) now: Micros,
    /// One for each name and priority that has a job waiting.
    pub(super) queues: Vec<(QueueId, Head)>,
    /// When the next finished job can be deleted.
    pub(super) forget_at: Option<Micros>,
}

#[derive(Debug)]
pub(super) struct Pruned {
    pub(super) count: usize,
    /// The latest `forget_at` among them.
    pub(super) last: Micros,
    /// The lines of history that they held themselves, which have moved to the table.
    pub(super) history: Vec<(JobKey, Record)>,
}

impl Pruned {
    fn of(rows: Rows, from: Micros) -> Self {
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
const LATE_INDEXES: [(&str, &str); 5] = [
    ("jobs_state", "(state, name, job_group) WHERE state <> 'scheduled' AND forget_at IS NULL"),
    ("jobs_finished", "(name, forget_at) WHERE forget_at IS NOT NULL"),
    ("jobs_declared", "(name, key) WHERE revision IS NOT NULL"),
    ("jobs_group", "(job_group, state, name) WHERE job_group IS NOT NULL AND state <> 'running'"),
    ("jobs_ready", "(job_group, name, priority, ready_at, ticket) WHERE ready_at IS NOT NULL"),
];

/// Of the rows that have leases, refuses one that a build of format 1 holds.
fn refuse_old_leases(rows: &[(JobKey, Row)], now: Micros) -> Result<(), StoreError> {
    match rows.iter().find(|(_, row)| row.is_held_by_format_1(now)) {
        Some((job, _)) => {
            Err(StoreError::OldBuild(format!("it is running a job named {:?}", job.name)))
        }
        None => Ok(()),
    }
}

/// An empty snapshot. `RandomState` is seeded by the operating system, and differs at each call.
fn snapshot_at(now: Micros) -> Snapshot {
    Snapshot { now, seed: RandomState::new().hash_one(()), ..Snapshot::default() }
}

fn check_format(found: u32) -> Result<(), StoreError> {
    if found > FORMAT { Err(StoreError::NewerSchema { found, known: FORMAT }) } else { Ok(()) }
}
