//! Jobs in SQLite.
//!
//! One connection makes every change, one at a time, on a thread that may block. A write transaction
//! holds the whole file, which is what keeps two processes from claiming one run. Listings and counts
//! each have a connection of their own, and so hold up no change.

mod controls;
mod fault;
mod inbox;
mod inspect;
mod memory;
mod rows;
#[cfg(feature = "dashboard")]
mod samples;
mod schema;
mod signals;
mod tables;
mod upkeep;
mod write;

use std::{
    hash::{BuildHasher, RandomState},
    ops::Range,
    path::PathBuf,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use futures::{
    TryFutureExt,
    future::{self, BoxFuture},
};
use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::Mutex;

use super::{
    database::{Database, Listener, Outlook, Pruned, Reply, ResultRead, Retention, Traits, User},
    inbox::{InboxPage, InboxScan, RefusedRow},
    migrations::check_format,
    scan::{HistoryCursor, HistoryScan, Scan, Tally},
    summaries::{ActivityRows, ActivityScan},
};
use crate::{
    actor::Timers,
    clock::Hold,
    durable::{
        claim::{Budgets, budgets_of},
        error::StoreError,
        format::{Control, JobKey, Leased, Micros, Record, ReplicaInfo, Rows, RunKey, Scope},
        model::{ControlChange, ControlRead},
        transaction::{Announcement, Applied, StepRows, Transaction},
    },
};

use fault::fault;
pub(super) use memory::Memory;
use schema::SharedConnection;
use tables::{FileTables, at_once};

/// Another process on the same file cannot announce what it stores.
const POLL: Duration = Duration::from_secs(1);

pub(super) enum Medium {
    File(PathBuf),
    Memory(Memory),
}

pub(super) struct Sqlite {
    writer: SharedConnection,
    /// The same, for a store in memory.
    reader: SharedConnection,
    /// For counts, which read every row and would hold up listings.
    counter: SharedConnection,
    timers: Timers,
    timeout: Duration,
    memory: Option<Memory>,
    /// Tells this replica from the others on a store in memory.
    id: u64,
}

impl Sqlite {
    pub(super) async fn open(
        (medium, may_migrate): (Medium, bool),
        timers: &Timers,
        timeout: Duration,
    ) -> Result<Self, StoreError> {
        let (path, memory) = match medium {
            Medium::File(path) => (Some(path), None),
            Medium::Memory(memory) => (None, Some(memory)),
        };
        let version = rusqlite::version();
        if path.is_some() && schema::has_wal_reset_bug(rusqlite::version_number()) {
            tracing::warn!(
                version,
                "this SQLite can corrupt a file that two processes write at once: use 3.51.3 or later"
            );
        }
        let (store_time, shared) = (timers.clone(), memory.clone());
        let open = move || {
            if let Some(path) = path.as_deref().filter(|_| !may_migrate) {
                retry_while_locked(timeout, || schema::check_exists(path))?;
            }
            let connect = || retry_while_locked(timeout, || schema::open(path.as_deref()));
            let prepare = || {
                let mut writer = connect()?;
                let patience = retry_while_locked(timeout, || schema::patience(&writer, timeout))?;
                let now = || Micros::reading(store_time.wall_time());
                retry_while_locked(patience, || schema::migrate(&mut writer, now()))?;
                Ok(Arc::new(Mutex::new(writer)))
            };
            let writer = shared.map_or_else(prepare, |memory| memory.connection(prepare))?;
            let another = || match &path {
                Some(_) => connect().map(|it| Arc::new(Mutex::new(it))),
                None => Ok(writer.clone()),
            };
            Ok((another()?, another()?, writer))
        };
        let (reader, counter, writer) = blocking(open).await?;
        let id = RandomState::new().hash_one(());
        Ok(Sqlite { writer, reader, counter, timers: timers.clone(), timeout, memory, id })
    }

    fn announce(&self, news: &[Announcement]) {
        self.memory.iter().for_each(|memory| memory.announce(self.id, news));
    }

    fn write<T: Send + 'static>(&self, user: User, work: impl Work<T>) -> Reply<'_, T> {
        self.run((&self.writer, TransactionBehavior::Immediate), user, work)
    }

    fn read<T: Send + 'static>(&self, work: impl Work<T>) -> Reply<'_, T> {
        self.run((&self.reader, TransactionBehavior::Deferred), User::Caller, work)
    }

    fn read_all<T: Send + 'static>(&self, work: impl Work<T>) -> Reply<'_, T> {
        self.run((&self.counter, TransactionBehavior::Deferred), User::Caller, work)
    }

    fn run<T: Send + 'static>(
        &self,
        (connection, behavior): (&SharedConnection, TransactionBehavior),
        user: User,
        work: impl Work<T>,
    ) -> Reply<'_, T> {
        let connection = connection.clone();
        Box::pin(async move {
            let asked = Instant::now();
            let (mut connection, timers) = (connection.lock_owned().await, self.timers.clone());
            let attempt = move || {
                let transaction = connection.transaction_with_behavior(behavior).map_err(fault)?;
                check_format(schema::format(&transaction).map_err(fault)?)?;
                // Read once the lock is held, so that time does not run backwards between writers.
                let now = Micros::reading(timers.wall_time());
                let result = work(&transaction, now).map_err(fault)?;
                transaction.commit().map_err(fault)?;
                Ok(result)
            };
            let patience = user.timeout(self.timeout).saturating_sub(asked.elapsed());
            blocking(move || retry_while_locked(patience, attempt)).await
        })
    }
}

trait Work<T>: Fn(&Connection, Micros) -> rusqlite::Result<T> + Send + 'static {}

impl<T, F: Fn(&Connection, Micros) -> rusqlite::Result<T> + Send + 'static> Work<T> for F {}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    tokio::task::spawn_blocking(work).await.map_err(StoreError::unavailable)?
}

/// SQLite's own waiting backs off to 100 ms, at which a busy neighbour starves this process, and it is not
/// used at all for some locks.
fn retry_while_locked<T>(
    patience: Duration,
    mut attempt: impl FnMut() -> Result<T, StoreError>,
) -> Result<T, StoreError> {
    let began = Instant::now();
    loop {
        match attempt() {
            Err(StoreError::Locked) if began.elapsed() < patience => {
                thread::sleep(Duration::from_micros(fastrand::u64(200..2000)));
            }
            result => return result,
        }
    }
}

impl Database for Sqlite {
    fn traits(&self) -> Traits {
        let announces = self.memory.is_some();
        Traits { poll: (!announces).then_some(POLL), local_clock: true, writers: 1, announces }
    }

    fn transact(&self, transaction: Arc<Transaction>, user: User) -> Reply<'_, Applied> {
        let has_real_clock = !self.timers.clock().is_manual();
        let committing = self.write(user, move |db, now| {
            let tables = FileTables { has_real_clock, ..FileTables::new(db, now) };
            at_once(transaction.run(&tables)).map(|applied| (applied, tables.news.take()))
        });
        Box::pin(committing.map_ok(|(applied, news)| {
            self.announce(&news);
            applied
        }))
    }

    fn outlook(&self) -> Reply<'_, Outlook> {
        self.run((&self.writer, TransactionBehavior::Deferred), User::Runner, rows::outlook)
    }

    fn prune(&self, _: Micros, most: usize) -> Reply<'_, Pruned> {
        self.write(User::Runner, move |db, now| upkeep::prune(db, most, now))
    }

    fn scan(&self, scan: Scan) -> Reply<'_, Rows> {
        let connection = if scan.is_search() { &self.counter } else { &self.reader };
        let work = move |db: &Connection, now| inspect::scan(db, &scan, now);
        self.run((connection, TransactionBehavior::Deferred), User::Caller, work)
    }

    fn results(&self, jobs: Vec<JobKey>) -> Reply<'_, Vec<ResultRead>> {
        self.read(move |db, now| jobs.iter().map(|job| inspect::result(db, job, now)).collect())
    }

    fn steps(&self, job: i64, run: RunKey) -> Reply<'_, StepRows> {
        self.read(move |db, _| rows::steps(db, job, run))
    }

    fn leased(&self) -> Reply<'_, Vec<Leased>> {
        self.read(|db, _| rows::leased(db))
    }

    fn inbox(&self, scan: InboxScan, user: User) -> Reply<'_, InboxPage> {
        Box::pin(async move {
            // The runner must not wait for a user's slow listing.
            let connection = if user == User::Runner { &self.writer } else { &self.reader };
            let list = move |db: &Connection, _| inbox::list(db, &scan);
            let (page, garbled) =
                self.run((connection, TransactionBehavior::Deferred), user, list).await?;
            if !garbled.is_empty() {
                self.write(user, move |db, _| inbox::refuse_garbled(db, &garbled)).await?;
            }
            Ok(page)
        })
    }

    fn refused_messages(&self, most: usize) -> Reply<'_, Vec<RefusedRow>> {
        self.read(move |db, _| inbox::refused(db, most))
    }

    fn dismiss_message(&self, id: i64) -> Reply<'_, bool> {
        self.write(User::Caller, move |db, _| inbox::dismiss(db, id))
    }

    fn count(&self, scan: Scan) -> Reply<'_, u64> {
        self.read_all(move |db, now| inspect::count(db, &scan, now))
    }

    fn group_loads(&self, name: Arc<str>) -> Reply<'_, Vec<(String, i64, i64)>> {
        self.read_all(move |db, now| inspect::group_loads(db, &name, now))
    }

    fn activity(&self, scan: ActivityScan) -> Reply<'_, ActivityRows> {
        self.read_all(move |db, _| inspect::activity(db, scan))
    }

    #[cfg(feature = "dashboard")]
    fn save_samples(&self, rows: Vec<super::SampleRow>, kept_from: Micros) -> Reply<'_, ()> {
        self.write(User::Caller, move |db, _| samples::save(db, &rows, kept_from))
    }

    #[cfg(feature = "dashboard")]
    fn samples(&self, from: Micros) -> Reply<'_, Vec<super::SampleRow>> {
        self.read(move |db, _| samples::read(db, from))
    }

    fn tally(&self, scope: Scope) -> Reply<'_, Tally> {
        self.read_all(move |db, now| inspect::tally(db, &scope, now))
    }

    fn history(&self, scan: HistoryScan) -> Reply<'_, Vec<(i64, JobKey, Record)>> {
        self.read(move |db, _| inspect::history(db, &scan))
    }

    fn budgets(&self, scope: Scope) -> Reply<'_, (Micros, Budgets)> {
        self.read(move |db, now| {
            Ok((now, at_once(budgets_of(&FileTables::new(db, now), &scope, now))?))
        })
    }

    fn limited_groups(&self) -> Reply<'_, Vec<Scope>> {
        self.read(|db, _| inspect::limited_groups(db))
    }

    fn controls(&self, read: ControlRead) -> Reply<'_, Vec<(Scope, Control)>> {
        self.read(move |db, _| controls::find(db, &read))
    }

    fn control(&self, change: ControlChange) -> Reply<'_, bool> {
        let news = [change.announcement()];
        let changing = self.write(User::Caller, move |db, now| controls::change(db, &change, now));
        Box::pin(
            changing.inspect_ok(move |&has_changed| self.announce(&news[..has_changed.into()])),
        )
    }

    fn listen(&self, listener: Listener, _: Option<Hold>) -> BoxFuture<'_, ()> {
        let listener = Arc::new(listener);
        if let Some(memory) = &self.memory {
            memory.listen(self.id, &listener);
            listener(Announcement::Anything);
        }
        Box::pin(async move {
            let _listener = listener;
            future::pending().await
        })
    }

    fn check_in(&self, replica: &ReplicaInfo, alive_for: Option<Duration>) -> Reply<'_, ()> {
        let replica = replica.clone();
        self.write(User::Upkeep, move |db, _| upkeep::check_in(db, &replica, alive_for))
    }

    fn replicas(&self, alive: bool) -> Reply<'_, Vec<ReplicaInfo>> {
        self.read(move |db, _| upkeep::replicas(db, alive))
    }

    fn expired_history(&self, name: Arc<str>, keep: Retention) -> Reply<'_, HistoryCursor> {
        self.read(move |db, now| upkeep::expired_history(db, &name, keep, now))
    }

    fn delete_history(
        &self,
        name: Arc<str>,
        range: Range<HistoryCursor>,
        spared: u32,
    ) -> Reply<'_, Option<HistoryCursor>> {
        self.write(User::Upkeep, move |db, _| upkeep::delete_history(db, &name, &range, spared))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_database_with_no_room_is_reported_as_full() {
        let db = schema::open(None).unwrap();
        db.pragma_update(None, "max_page_count", 8).unwrap();
        let grow = db.execute_batch("CREATE TABLE ballast AS SELECT zeroblob(1000000)");
        assert_eq!(grow.map_err(fault), Err(StoreError::Full));
    }

    #[test]
    fn the_versions_with_the_wal_reset_bug_are_known() {
        assert!(
            [3_040_001, 3_044_005, 3_046_000, 3_050_006, 3_051_002].map(schema::has_wal_reset_bug)
                == [true; 5]
        );
        assert!(
            [3_044_006, 3_050_007, 3_051_003, 3_053_000].map(schema::has_wal_reset_bug)
                == [false; 4]
        );
    }

    #[test]
    fn a_file_is_in_wal_mode_with_full_sync() {
        let folder = tempfile::tempdir().unwrap();
        let db = schema::open(Some(&folder.path().join("jobs.db"))).unwrap();
        let mode = db.pragma_query_value(None, "journal_mode", |row| row.get::<_, String>(0));
        let sync = db.pragma_query_value(None, "synchronous", |row| row.get::<_, u8>(0));
        assert_eq!((mode.unwrap().as_str(), sync.unwrap()), ("wal", 2));
    }
}
