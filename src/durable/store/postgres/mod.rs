//! Jobs in PostgreSQL.
//!
//! A transaction skips a row that another has locked. It waits only for one job that has been skipped too often,
//! or to insert a key that another is inserting, and then only briefly.

mod columns;
mod connect;
mod controls;
mod fault;
mod inbox;
mod inspect;
mod listen;
mod place;
mod prepared;
mod rows;
#[cfg(feature = "dashboard")]
mod samples;
mod schema;
mod session;
mod signals;
mod tables;
mod turns;
mod upkeep;
mod waiting;
mod write;

use std::{
    hash::{BuildHasher, RandomState},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use deadpool::managed::{Object, Pool, PoolError, QueueMode};
use futures::future::BoxFuture;
use tokio::time::{Instant, timeout_at};

use super::{
    database::{Database, Listener, Outlook, Pruned, Reply, ResultRead, Retention, Traits, User},
    inbox::{InboxPage, InboxScan, RefusedRow},
    migrations::{FORMAT, check_migrated},
    scan::{HistoryCursor, HistoryScan, Scan, Tally},
    summaries::{ActivityRows, ActivityScan},
};
use crate::{
    actor::Timers,
    clock::Hold,
    durable::{
        claim::Budgets,
        error::StoreError,
        format::{Control, JobKey, Leased, Micros, Record, ReplicaInfo, Rows, RunKey, Scope},
        model::{ControlChange, ControlRead},
        transaction::{Applied, StepRows, Transaction},
    },
};
pub use connect::PostgresConfig;
use connect::{Connector, SessionManager};
use fault::Fault;
use listen::NoticeListener;
pub(super) use schema::schema_steps;
use session::{Session, with};
use tables::ServerTables;

/// Notifications are lost with their connection.
const POLL: Duration = Duration::from_secs(5);

/// The server works on one batch while this process prepares the other.
const WRITERS: usize = 2;

/// Besides the writers', two that look-ups and upkeep share with calls that met a lock.
const CALLER_CONNECTIONS: usize = WRITERS + 2;

/// All but one are opened only for a backlog.
const RUNNER_CONNECTIONS: usize = 4;

/// Runs an expression that uses a session, and runs it again after a race.
///
/// A user's call is also run again after `lock_timeout`, until its time is up. A batch is not, since
/// the `Committer` tries its calls again job by job.
macro_rules! run {
    ($postgres:expr, $user:expr, |$session:ident| $work:expr) => {
        run!($postgres, $user, is_batch: false, |$session| $work)
    };
    ($postgres:expr, $user:expr, is_batch: $is_batch:expr, |$session:ident| $work:expr) => {
        async move {
            let mut tries = $postgres.tries($user, $is_batch).await?;
            loop {
                let $session = tries.session();
                let result = timeout_at(tries.deadline, $work).await;
                if let Some(result) = tries.conclude(result.ok()).await {
                    return result;
                }
            }
        }
    };
}

pub(super) struct Postgres {
    connector: Arc<Connector>,
    callers: Pool<SessionManager>,
    runner: Pool<SessionManager>,
    timeout: Duration,
    /// Tells this replica's notices from others'.
    id: i64,
    /// They have a manual clock, which the store follows in place of the server's.
    manual: Option<Timers>,
}

/// A connection, which goes back to its pool only if it is known to be outside a transaction.
struct Tries<'a> {
    postgres: &'a Postgres,
    session: Option<Object<SessionManager>>,
    timeout: Duration,
    deadline: Instant,
    waits_for_locks: bool,
    met_lock: bool,
}

impl Drop for Tries<'_> {
    fn drop(&mut self) {
        drop(self.session.take().map(Object::take));
    }
}

impl Tries<'_> {
    fn session(&self) -> &Session {
        self.session.as_ref().expect("it is kept until the last try")
    }

    /// Takes the result of a try, or `None` if it ran out of time. Returns `None` for another.
    async fn conclude<T>(
        &mut self,
        result: Option<Result<T, Fault>>,
    ) -> Option<Result<T, StoreError>> {
        let fault = match result {
            Some(Ok(value)) => {
                self.session = None;
                return Some(Ok(value));
            }
            Some(Err(fault)) => fault,
            None => {
                // It keeps its place in the pool until its backend has stopped.
                let (session, connector) = (self.session.take()?, self.postgres.connector.clone());
                let patience = self.postgres.timeout;
                tokio::spawn(async move {
                    connector.interrupt(&session, patience).await;
                    drop(Object::take(session));
                });
                let late = || StoreError::late(self.timeout);
                return Some(Err(if self.met_lock { StoreError::Locked } else { late() }));
            }
        };
        let rollback = timeout_at(self.deadline, self.session().simple("ROLLBACK")).await;
        let is_clean = rollback.is_ok_and(|it| it.is_ok());
        match fault {
            Fault::Raced => return None,
            Fault::Failed(StoreError::Locked) if is_clean && self.waits_for_locks => {
                self.met_lock = true;
                return None;
            }
            Fault::Failed(StoreError::Locked) if is_clean => self.session = None,
            // The server may have become a standby, which only a new connection gets past.
            Fault::Failed(_) => {}
        }
        Some(Err(fault.into()))
    }
}

impl Postgres {
    pub(super) async fn open(
        (config, may_migrate): (PostgresConfig, bool),
        timers: &Timers,
        timeout: Duration,
    ) -> Result<Self, StoreError> {
        let connector = Arc::new(Connector::new(config, timeout)?);
        let pool = |size| {
            let builder = Pool::builder(SessionManager(connector.clone())).max_size(size);
            // The backend that was used last has its caches warm.
            builder
                .queue_mode(QueueMode::Lifo)
                .build()
                .map_err(|cause| StoreError::setting(cause.to_string()))
        };
        let (callers, runner) = (pool(CALLER_CONNECTIONS)?, pool(RUNNER_CONNECTIONS)?);
        let id = RandomState::new().hash_one(()) as i64;
        let manual = timers.clock().is_manual().then(|| timers.clone());
        let postgres = Postgres { connector, callers, runner, timeout, id, manual };
        postgres.prepare(may_migrate).await.map(|()| postgres)
    }

    /// Brings the schema up to date, and checks that this role can use it.
    async fn prepare(&self, may_migrate: bool) -> Result<(), StoreError> {
        let format = run!(self, User::Runner, |it| schema::survey(it)).await?;
        if !may_migrate {
            check_migrated(format)?;
        } else if format < FORMAT {
            schema::migrate(&self.connector, self.timeout).await?;
        }
        run!(self, User::Runner, |it| schema::check_grants(it)).await
    }

    async fn tries(&self, user: User, is_batch: bool) -> Result<Tries<'_>, StoreError> {
        let pool = if user == User::Runner { &self.runner } else { &self.callers };
        let timeout = user.timeout(self.timeout);
        let deadline = Instant::now() + timeout;
        match timeout_at(deadline, pool.get()).await.map_err(|_| StoreError::late(timeout))? {
            Ok(mut session) => {
                session.prepares = is_batch;
                session.manual_time =
                    self.manual.as_ref().map(|it| Micros::reading(it.wall_time()));
                let (session, waits_for_locks) = (Some(session), user == User::Caller && !is_batch);
                Ok(Tries {
                    postgres: self,
                    session,
                    timeout,
                    deadline,
                    waits_for_locks,
                    met_lock: false,
                })
            }
            Err(PoolError::Backend(error)) => Err(error),
            Err(other) => Err(StoreError::unavailable(other)),
        }
    }
}

impl Database for Postgres {
    fn traits(&self) -> Traits {
        Traits { poll: Some(POLL), local_clock: false, writers: WRITERS, announces: true }
    }

    fn transact(&self, transaction: Arc<Transaction>, user: User) -> Reply<'_, Applied> {
        Box::pin(run!(self, user, is_batch: true, |session| async {
            transaction.run(&ServerTables { session, sender: self.id, timeout: self.timeout }).await
        }))
    }

    fn outlook(&self) -> Reply<'_, Outlook> {
        Box::pin(run!(self, User::Runner, |it| rows::outlook(it)))
    }

    fn prune(&self, from: Micros, most: usize) -> Reply<'_, Pruned> {
        Box::pin(run!(self, User::Runner, |it| upkeep::prune(it, from, most)))
    }

    fn scan(&self, scan: Scan) -> Reply<'_, Rows> {
        Box::pin(run!(self, User::Caller, |it| inspect::scan(it, &scan)))
    }

    fn inbox(&self, scan: InboxScan, user: User) -> Reply<'_, InboxPage> {
        Box::pin(run!(self, user, |it| inbox::list(it, &scan)))
    }

    fn refused_messages(&self, most: usize) -> Reply<'_, Vec<RefusedRow>> {
        Box::pin(run!(self, User::Caller, |it| inbox::refused(it, most)))
    }

    fn dismiss_message(&self, id: i64) -> Reply<'_, bool> {
        Box::pin(run!(self, User::Caller, |it| inbox::dismiss(it, id)))
    }

    fn results(&self, jobs: Vec<JobKey>) -> Reply<'_, Vec<ResultRead>> {
        Box::pin(run!(self, User::Caller, is_batch: true, |it| inspect::results(it, &jobs)))
    }

    fn steps(&self, job: i64, run: RunKey) -> Reply<'_, StepRows> {
        Box::pin(run!(self, User::Caller, |it| inspect::steps(it, job, run)))
    }

    fn leased(&self) -> Reply<'_, Vec<Leased>> {
        Box::pin(run!(self, User::Caller, |it| inspect::leased(it)))
    }

    fn count(&self, scan: Scan) -> Reply<'_, u64> {
        Box::pin(run!(self, User::Caller, |it| inspect::count(it, &scan)))
    }

    fn group_loads(&self, name: Arc<str>) -> Reply<'_, Vec<(String, i64, i64)>> {
        Box::pin(run!(self, User::Caller, |it| inspect::group_loads(it, &name)))
    }

    fn activity(&self, scan: ActivityScan) -> Reply<'_, ActivityRows> {
        Box::pin(run!(self, User::Caller, |it| inspect::activity(it, scan)))
    }

    #[cfg(feature = "dashboard")]
    fn save_samples(&self, rows: Vec<super::SampleRow>, kept_from: Micros) -> Reply<'_, ()> {
        Box::pin(run!(self, User::Caller, |it| samples::save(it, &rows, kept_from)))
    }

    #[cfg(feature = "dashboard")]
    fn samples(&self, from: Micros) -> Reply<'_, Vec<super::SampleRow>> {
        Box::pin(run!(self, User::Caller, |it| samples::read(it, from)))
    }

    fn tally(&self, scope: Scope) -> Reply<'_, Tally> {
        Box::pin(run!(self, User::Caller, |it| inspect::tally(it, &scope)))
    }

    fn history(&self, scan: HistoryScan) -> Reply<'_, Vec<(i64, JobKey, Record)>> {
        Box::pin(run!(self, User::Caller, |it| inspect::history(it, &scan)))
    }

    fn budgets(&self, scope: Scope) -> Reply<'_, (Micros, Budgets)> {
        Box::pin(run!(self, User::Caller, |it| inspect::budgets(it, &scope)))
    }

    fn limited_groups(&self) -> Reply<'_, Vec<Scope>> {
        Box::pin(run!(self, User::Caller, |it| inspect::limited_groups(it)))
    }

    fn controls(&self, read: ControlRead) -> Reply<'_, Vec<(Scope, Control)>> {
        Box::pin(run!(self, User::Caller, |it| controls::list(it, &read)))
    }

    fn control(&self, change: ControlChange) -> Reply<'_, bool> {
        Box::pin(run!(self, User::Caller, |it| controls::change(it, &change, self.id)))
    }

    fn listen(&self, listener: Listener, starting: Option<Hold>) -> BoxFuture<'_, ()> {
        let notify = move |channel: String| async move {
            let channel = &*channel;
            run!(self, User::Caller, |it| it.query("SELECT pg_notify($1, '')", with().one(channel)))
                .await
                .map(drop)
        };
        let (connector, own, timeout) = (self.connector.clone(), self.id, self.timeout);
        Box::pin(NoticeListener { connector, own, timeout, listener, starting, notify }.run())
    }

    fn check_in<'a>(
        &'a self,
        replica: &'a ReplicaInfo,
        alive_for: Option<Duration>,
    ) -> Reply<'a, ()> {
        Box::pin(run!(self, User::Upkeep, |it| upkeep::check_in(it, replica, alive_for)))
    }

    fn replicas(&self, alive: bool) -> Reply<'_, Vec<ReplicaInfo>> {
        Box::pin(run!(self, User::Caller, |it| upkeep::replicas(it, alive)))
    }

    fn release_frozen(&self, after: Duration) -> Reply<'_, ()> {
        Box::pin(run!(self, User::Upkeep, |it| upkeep::release_frozen(it, after)))
    }

    fn close_idle(&self, after: Duration) {
        for pool in [&self.callers, &self.runner] {
            pool.retain(|_, metrics| metrics.last_used() < after);
        }
    }

    fn expired_history(&self, name: Arc<str>, keep: Retention) -> Reply<'_, HistoryCursor> {
        Box::pin(run!(self, User::Caller, |it| upkeep::expired_history(it, &name, keep)))
    }

    fn delete_history(
        &self,
        name: Arc<str>,
        range: Range<HistoryCursor>,
        spared: u32,
    ) -> Reply<'_, Option<HistoryCursor>> {
        Box::pin(run!(self, User::Upkeep, |it| upkeep::delete_history(it, &name, &range, spared)))
    }
}
