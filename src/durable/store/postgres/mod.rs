//! Jobs in PostgreSQL.
//!
//! A transaction does not wait for a row, because the application may hold one for as long as its own
//! transaction lasts. Only a wrong guess does, until `lock_timeout`.

mod columns;
mod connect;
mod controls;
mod first_claim;
mod forget;
mod guess;
mod insert;
mod inspect;
mod listen;
mod place;
mod prepared;
mod reader;
mod rows;
mod schema;
mod session;
mod transact;
mod turns;
mod upkeep;

use std::{
    hash::{BuildHasher, RandomState},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use deadpool::managed::{Object, Pool, PoolError, QueueMode};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::{
    database::{Database, Listener, Outlook, Pruned, Reply, Retention, Traits, User},
    scan::{HistoryLines, HistoryScan, LinePlace, Scan, Tally},
};
use crate::{
    clock::Hold,
    durable::{
        claim::Budgets,
        error::StoreError,
        format::{Control, Micros, ReplicaInfo, Rows, Scope},
        model::{ControlChange, ControlRead},
        transaction::{Applied, Transaction},
    },
};
pub use connect::PostgresConfig;
use connect::{Connector, SessionManager};
use forget::ForgetOrder;
use listen::NoticeListener;
pub(super) use schema::schema_steps;
use session::{Fault, Session, with};
use transact::Recall;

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
/// A user's call is also run again after `lock_timeout`, until its time is up. Only a batch is not,
/// since its calls step aside.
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
    runs_jobs: bool,
    /// What keeps it from using the tables of format 2.
    lacks: Mutex<Option<String>>,
    forget_order: ForgetOrder,
    recall: Recall,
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
        config: PostgresConfig,
        timeout: Duration,
        runs_jobs: bool,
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
        let (id, lacks) = (RandomState::new().hash_one(()) as i64, Mutex::default());
        let mut postgres = Postgres {
            connector,
            callers,
            runner,
            timeout,
            id,
            runs_jobs,
            lacks,
            forget_order: ForgetOrder::JobsForget,
            recall: Recall::default(),
        };
        postgres.migrate(User::Runner).await?;
        let opened = &postgres;
        postgres.forget_order = run!(opened, User::Runner, |it| ForgetOrder::of(it)).await?;
        if let Some(lacks) = &*postgres.lacks.lock() {
            tracing::warn!(
                lacks,
                "stored jobs run without history, pauses, groups or limits for now"
            );
        }
        Ok(postgres)
    }

    async fn migrate(&self, user: User) -> Result<(), StoreError> {
        let lacks = run!(self, user, |session| schema::migrate(session, self.runs_jobs)).await?;
        *self.lacks.lock() = lacks;
        Ok(())
    }

    fn need_format_2(&self) -> Result<(), StoreError> {
        self.lacks.lock().clone().map_or(Ok(()), |lacks| Err(StoreError::NotMigrated(lacks)))
    }

    async fn tries(&self, user: User, is_batch: bool) -> Result<Tries<'_>, StoreError> {
        let pool = if user == User::Runner { &self.runner } else { &self.callers };
        let timeout = user.timeout(self.timeout);
        let deadline = Instant::now() + timeout;
        match timeout_at(deadline, pool.get()).await.map_err(|_| StoreError::late(timeout))? {
            Ok(mut session) => {
                (session.lacks, session.prepares) = (self.lacks.lock().clone(), is_batch);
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
            Err(other) => Err(StoreError::Unavailable(other.to_string())),
        }
    }

    /// A call that needs them only if it is narrowed to a group.
    fn narrowed<'a, T>(
        &'a self,
        scope: &Scope,
        call: impl Future<Output = Result<T, StoreError>> + Send + 'a,
    ) -> Reply<'a, T> {
        if scope.group.is_some() { self.extended(call) } else { Box::pin(call) }
    }

    /// A call that needs the tables of format 2.
    fn extended<'a, T>(
        &'a self,
        call: impl Future<Output = Result<T, StoreError>> + Send + 'a,
    ) -> Reply<'a, T> {
        Box::pin(async {
            self.need_format_2()?;
            call.await
        })
    }
}

impl Database for Postgres {
    fn traits(&self) -> Traits {
        Traits { poll: Some(POLL), local_clock: false, writers: WRITERS }
    }

    fn transact(&self, transaction: Arc<Transaction>, user: User) -> Reply<'_, Applied> {
        Box::pin(
            run!(self, user, is_batch: true, |it| transact::transact(it, &transaction, &self.recall, self.id)),
        )
    }

    fn outlook(&self) -> Reply<'_, Outlook> {
        Box::pin(run!(self, User::Runner, |it| rows::outlook(it, self.forget_order)))
    }

    fn prune(&self, from: Micros, most: usize) -> Reply<'_, Pruned> {
        Box::pin(run!(self, User::Runner, |it| upkeep::prune(it, self.forget_order, from, most)))
    }

    fn scan(&self, scan: Scan) -> Reply<'_, Rows> {
        self.narrowed(&scan.scope.clone(), run!(self, User::Caller, |it| inspect::scan(it, &scan)))
    }

    fn leased(&self) -> Reply<'_, Rows> {
        self.extended(run!(self, User::Caller, |it| inspect::leased(it)))
    }

    fn count(&self, scan: Scan) -> Reply<'_, u64> {
        self.narrowed(&scan.scope.clone(), run!(self, User::Caller, |it| inspect::count(it, &scan)))
    }

    fn tally(&self, scope: Scope) -> Reply<'_, Tally> {
        self.narrowed(&scope.clone(), run!(self, User::Caller, |it| inspect::tally(it, &scope)))
    }

    fn history(&self, scan: HistoryScan) -> Reply<'_, HistoryLines> {
        self.extended(run!(self, User::Caller, |it| inspect::history(it, &scan)))
    }

    fn budgets(&self, scope: Scope) -> Reply<'_, (Micros, Budgets)> {
        self.extended(run!(self, User::Caller, |it| inspect::budgets(it, &scope)))
    }

    fn limited_groups(&self) -> Reply<'_, Vec<Scope>> {
        self.extended(run!(self, User::Caller, |it| inspect::limited_groups(it)))
    }

    fn controls(&self, read: ControlRead) -> Reply<'_, Vec<(Scope, Control)>> {
        self.extended(run!(self, User::Caller, |it| controls::list(it, &read)))
    }

    fn control(&self, change: ControlChange) -> Reply<'_, bool> {
        self.extended(run!(self, User::Caller, |it| controls::change(it, &change, self.id)))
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
        self.extended(run!(self, User::Upkeep, |it| upkeep::check_in(it, replica, alive_for)))
    }

    fn replicas(&self) -> Reply<'_, Vec<ReplicaInfo>> {
        self.extended(run!(self, User::Caller, |it| upkeep::replicas(it)))
    }

    fn release_frozen(&self, after: Duration) -> Reply<'_, ()> {
        Box::pin(run!(self, User::Upkeep, |it| upkeep::release_frozen(it, after)))
    }

    fn close_idle(&self, after: Duration) {
        for pool in [&self.callers, &self.runner] {
            pool.retain(|_, metrics| metrics.last_used() < after);
        }
    }

    fn complete_schema(&self) -> Reply<'_, bool> {
        Box::pin(async move {
            if self.need_format_2().is_err() {
                self.migrate(User::Upkeep).await?;
            }
            if self.need_format_2().is_err() {
                return Ok(false);
            }
            let lacks_index = run!(self, User::Upkeep, |it| schema::lacks_index(it)).await?;
            Ok(!lacks_index || schema::build_indexes(&self.connector).await?)
        })
    }

    fn finish_upgrade(&self) -> Reply<'_, ()> {
        self.extended(run!(self, User::Caller, |it| upkeep::finish_upgrade(it)))
    }

    fn expired_history(&self, name: Arc<str>, keep: Retention) -> Reply<'_, LinePlace> {
        self.extended(run!(self, User::Caller, |it| upkeep::expired_history(it, &name, keep)))
    }

    fn delete_history(
        &self,
        name: Arc<str>,
        range: Range<LinePlace>,
        spared: u32,
    ) -> Reply<'_, Option<LinePlace>> {
        self.extended(run!(self, User::Upkeep, |it| upkeep::delete_history(
            it, &name, &range, spared
        )))
    }
}
