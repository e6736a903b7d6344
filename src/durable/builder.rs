//! The settings and handlers of stored jobs, and starting them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    hash::{BuildHasher, RandomState},
    ops::RangeInclusive,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use actix::Recipient;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, mpsc, watch};

use super::{
    JobName, Jobs, ReplicaInfo, Run, Store, StoreError,
    calls::MAX_CALLS,
    handled::Handled,
    handlers::{Closure, Handlers, JobHandler, default_workers},
    jobs::JobsInner,
    mailbox::Mailbox,
    model::{DeclaredLimits, LONGEST_LEASE, Limit, LimitFor, Rules, check_name},
    quiet::Quiet,
    service::Service,
    store::{LONGEST_POLL, Retention},
    upkeep::Upkeep,
};
use crate::{
    actor::Timers,
    job::JobResult,
    observe::{Event, Publisher},
    pool::Pool,
};

const DAY: Duration = Duration::from_secs(86_400);

/// The settings of [`Jobs`]. They are checked when it starts, and replicas need not agree on them.
///
/// With no handler, the process stores and inspects jobs and runs none.
#[must_use]
pub struct JobsBuilder {
    timers: Timers,
    store: Store,
    rules: Rules,
    poll: Option<Duration>,
    is_poll_only: bool,
    history: Retention,
    call_timeout: Duration,
    pool: Option<Pool>,
    pools: BTreeMap<&'static str, Pool>,
    limits: Vec<(&'static str, LimitFor, Limit)>,
    closures: Vec<(&'static str, Closure)>,
    actors: Vec<(&'static str, JobHandler)>,
    subscribers: Vec<Recipient<Event>>,
}

impl Jobs {
    /// Begins to set up stored jobs that `timers` will time.
    pub fn builder(timers: &Timers, store: Store) -> JobsBuilder {
        let replica = default_name().into();
        let rules =
            Rules { replica, lease: Duration::from_secs(30), remember: DAY, max_takeovers: 25 };
        JobsBuilder {
            timers: timers.clone(),
            store,
            rules,
            poll: None,
            is_poll_only: false,
            history: Retention { age: 30 * DAY, count: 100_000 },
            call_timeout: Duration::from_secs(10),
            pool: None,
            pools: BTreeMap::new(),
            limits: Vec::new(),
            closures: Vec::new(),
            actors: Vec::new(),
            subscribers: Vec::new(),
        }
    }
}

/// A container has the host's name in its environment. Under systemd or a shell, only Linux does.
fn default_name() -> String {
    let of_kernel = || std::fs::read_to_string("/proc/sys/kernel/hostname").ok();
    let host = std::env::var("HOSTNAME").ok().or_else(of_kernel);
    let host = host.as_deref().map(str::trim).filter(|it| check_name(it).is_ok() && it.len() < 100);
    format!("{}:{}", host.unwrap_or("pid"), std::process::id())
}

impl JobsBuilder {
    /// Runs the jobs of this name with an asynchronous closure. Its future need not be `Send`, and
    /// must not block. It is called for each attempt, so clone its state into an `async move`
    /// block.
    pub fn handler<T, F>(
        mut self,
        name: JobName<T>,
        handler: impl Fn(Run<T>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        T: DeserializeOwned + 'static,
        F: Future<Output = JobResult> + 'static,
    {
        self.closures.push((name.as_str(), Closure::new(name.attempts, handler)));
        self
    }

    /// Runs the jobs of this name with a closure that may block.
    pub fn blocking_handler<T: DeserializeOwned + 'static>(
        mut self,
        name: JobName<T>,
        handler: impl Fn(Run<T>) -> JobResult + Send + Sync + 'static,
    ) -> Self {
        self.closures.push((name.as_str(), Closure::blocking(name.attempts, handler)));
        self
    }

    /// Runs the jobs of this name on a pool of worker actors, which handle
    /// `Fired<Run<T>, JobResult>`. Shut the pool down after the [`Jobs`].
    pub fn worker_pool<T>(mut self, name: JobName<T>, pool: &Pool<Run<T>>) -> Self
    where
        T: DeserializeOwned + Clone + Send + 'static,
    {
        self.actors.push((name.as_str(), JobHandler::actors(name.attempts, pool)));
        self
    }

    /// Runs the closures on this pool, which in-memory jobs may share. Any name may take all of its
    /// workers. A retry policy or a timeout that it was given holds for the names that have none. Shut
    /// it down after the [`Jobs`].
    ///
    /// Without this, the async closures share 200 workers, on one thread for each CPU, and the blocking
    /// ones four for each CPU, and at least 16. A name there starts a job only while it has fewer workers
    /// than are free, so it never has more than half. To run fewer at once, give it a
    /// [`limit`](Self::limit).
    pub fn pool(self, pool: &Pool) -> Self {
        JobsBuilder { pool: Some(pool.clone()), ..self }
    }

    /// Runs the closure of this name on a pool of its own, so that other names cannot take its
    /// workers, nor it theirs. Shut the pool down after the [`Jobs`].
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # const MAIL: JobName<()> = JobName::new("mail");
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// let mailers = Pool::builder().workers(20).start_tasks(&timers, "mailers").await?;
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(MAIL, async |_| Ok(()));
    /// let jobs = jobs.pool_for(MAIL, &mailers).start().await?;
    ///
    /// jobs.schedule(MAIL, "a", Schedule::after(Duration::ZERO), &()).await?;
    /// clock.advance(Duration::ZERO).await;
    /// assert_eq!(mailers.stats().finished(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn pool_for<T>(mut self, name: JobName<T>, pool: &Pool) -> Self {
        self.pools.insert(name.as_str(), pool.clone());
        self
    }

    /// Declares a limit for a name that has a handler here. It holds for all replicas together.
    ///
    /// Of the declarations of the replicas that are alive, the strictest holds, so a looser one takes
    /// effect once a deploy has replaced them all. [`Jobs::set_limit`] wins over every declaration.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # const MAIL: JobName<()> = JobName::new("mail");
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(MAIL, async |_| Ok(()));
    /// let jobs = jobs.limit(MAIL, LimitFor::Name, Limit::none().rate(1.0, 2)).start().await?;
    ///
    /// for key in ["a", "b", "c"] {
    ///     jobs.schedule(MAIL, key, Schedule::after(Duration::ZERO), &()).await?;
    /// }
    /// clock.advance(Duration::ZERO).await;
    /// assert_eq!(jobs.count(Query::in_state(JobState::Finished)).await?, 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn limit<T>(mut self, name: JobName<T>, applies_to: LimitFor, limit: Limit) -> Self {
        self.limits.push((name.as_str(), applies_to, limit));
        self
    }

    /// Subscribes from the start, so that what is found on opening the store is not missed. See
    /// [`Jobs::subscribe_events`].
    pub fn subscribe_events(mut self, recipient: Recipient<Event>) -> Self {
        self.subscribers.push(recipient);
        self
    }

    /// How long a claim lasts unless it is renewed, from 100 ms to a day. The default is 30 s.
    ///
    /// It is renewed three times in that span. A dead process's jobs wait this long to be taken
    /// over, and a process that stalls for two thirds of it can see its jobs run twice.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.rules.lease = lease;
        self
    }

    /// How often to look for jobs that nothing has announced, from 10 ms to a day. The default is
    /// 1 s for a SQLite file and 5 s for PostgreSQL. Jobs that are known of never wait for it.
    ///
    /// With more than 10 s, a replica that has no job sends no heartbeats between polls either.
    pub fn poll(mut self, poll: Duration) -> Self {
        self.poll = Some(poll);
        self
    }

    /// Holds no connection to PostgreSQL while it is idle, so that a server which sleeps can do so
    /// between [polls](Self::poll). What other processes store or cancel then waits for the poll.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use actix_chime::{TimerActor, durable::{Jobs, Store}};
    /// # #[cfg(not(feature = "sqlite"))] fn main() {}
    /// # #[cfg(feature = "sqlite")] #[actix::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let (timers, store) = (TimerActor::builder().start()?, Store::memory());
    /// let jobs = Jobs::builder(&timers, store).poll(Duration::from_secs(3600)).poll_only();
    /// assert_eq!(jobs.start().await?.replicas().await?.len(), 1);
    /// # Ok(())
    /// # }
    /// ```
    pub fn poll_only(mut self) -> Self {
        self.is_poll_only = true;
        self
    }

    /// How long a finished job is kept, and its key taken, from zero to 100 years. The default is
    /// 24 hours.
    pub fn remember(mut self, remember: Duration) -> Self {
        self.rules.remember = remember;
        self
    }

    /// How much history each name keeps: runs that ended within `age`, up to 100 years, and about
    /// the last `count` of them. The default is 30 days and 100,000. A job that is still in the store
    /// keeps its last 12 lines beyond that.
    ///
    /// It holds for the names that have handlers here. Of their replicas, the one that keeps least wins.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let timers = TimerActor::builder().start()?;
    /// let year = Duration::from_secs(365 * 86_400);
    /// let keeping = |age| Jobs::builder(&timers, Store::memory()).keep_history(age, 1_000_000);
    /// assert!(keeping(2 * year).start().await.is_ok());
    /// assert!(matches!(keeping(200 * year).start().await, Err(StoreError::Setting(_))));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn keep_history(self, age: Duration, count: u32) -> Self {
        JobsBuilder { history: Retention { age, count }, ..self }
    }

    /// What this process is called in the history and among the [replicas](Jobs::replicas), in 1 to
    /// 128 bytes. The default is the host's name, or the variable `HOSTNAME` if that is set, and
    /// the process's id.
    ///
    /// [`Jobs::replicas`] has an example.
    pub fn replica_name(mut self, name: impl Into<Arc<str>>) -> Self {
        self.rules.replica = name.into();
        self
    }

    /// How long a transaction may wait for a connection, a lock or an answer, from 100 ms to a day,
    /// and a call for its turn. The default is 10 s.
    pub fn call_timeout(self, call_timeout: Duration) -> Self {
        JobsBuilder { call_timeout, ..self }
    }

    /// How often one occurrence is started again after it was cut short, before a lease that runs
    /// out makes it a failure. This stops a job that kills its process. Runs that were lost in a
    /// crash are tried one at a time, so that only such a job gets this far. The default is 25.
    pub fn max_takeovers(mut self, max_takeovers: u32) -> Self {
        self.rules.max_takeovers = max_takeovers;
        self
    }

    /// Opens the store, creates or migrates its schema, and begins to run the jobs that are due.
    ///
    /// # Errors
    ///
    /// [`StoreError::Setting`] or [`StoreError::InvalidName`] for a bad setting, location or name,
    /// two handlers for one name, or a pool or a limit for a name that has none.
    /// [`StoreError::NotOurs`] or [`StoreError::NewerSchema`] for a store that is then left
    /// untouched. A fault of the database.
    pub async fn start(mut self) -> Result<Jobs, StoreError> {
        self.check()?;
        let _hold = self.timers.clock().hold();
        let limits = self.declared_limits();
        let handlers = self.handlers().await?;
        let (mailbox, inbox) = Mailbox::new(self.timers);
        let (calls, call_queue) = mpsc::unbounded_channel();
        let (tasks, task_queue) = mpsc::unbounded_channel();
        let ((report, status), (close, closing)) =
            (watch::channel(Default::default()), watch::channel(()));
        let pools = handlers.by_name.iter().map(|(&name, handler)| (name, handler.pool.clone()));
        let handled = Arc::new(Handled::new(pools.collect()));
        let events = Arc::new(Publisher::default());
        let jobs = Jobs(Arc::new(JobsInner {
            mailbox: mailbox.clone(),
            rules: self.rules.clone(),
            calls,
            tasks,
            turns: Arc::new(Semaphore::new(MAX_CALLS)),
            events: events.clone(),
            own_pool: handlers.own_pool.clone(),
            close,
            status,
            handled: handled.clone(),
            declared: Default::default(),
        }));
        self.subscribers.into_iter().for_each(|recipient| jobs.subscribe_events(recipient));
        let replica = ReplicaInfo {
            id: RandomState::new().hash_one(()) as i64,
            name: self.rules.replica.to_string(),
            version: env!("CARGO_PKG_VERSION").into(),
            handlers: Vec::new(),
            started_at: Timestamp::now(),
            seen_at: Timestamp::now(),
        };
        let service = Service {
            upkeep: Upkeep::new(
                (replica, handled),
                limits,
                self.rules.lease,
                self.history,
                Quiet::new(self.poll),
            ),
            rules: self.rules,
            poll: self.poll,
            is_poll_only: self.is_poll_only,
            call_timeout: self.call_timeout,
            handlers,
            events,
            mailbox,
            inbox,
            calls: call_queue,
            tasks: task_queue,
            close: closing,
            status: report,
        };
        service.start(self.store).await.map(|()| jobs)
    }

    async fn handlers(&mut self) -> Result<Handlers, StoreError> {
        static POOLS: AtomicU64 = AtomicU64::new(0);
        let mut handlers = Handlers::default();
        let poolless = self
            .closures
            .iter()
            .filter(|(name, _)| self.pool.is_none() && !self.pools.contains_key(name));
        let kinds = BTreeSet::from_iter(poolless.map(|(_, closure)| closure.blocks));
        if let workers @ 1.. = kinds.into_iter().map(default_workers).sum() {
            let topic = format!("stored-jobs-{}", POOLS.fetch_add(1, Ordering::Relaxed));
            let pool = Pool::builder().workers(workers).start_tasks(&self.timers, topic).await;
            let no_pool = |cause| StoreError::setting(format!("cannot start a pool: {cause}"));
            handlers.own_pool = Some(pool.map_err(no_pool)?);
        }
        for (name, closure) in self.closures.drain(..) {
            let handler = match self.pools.get(name).or(self.pool.as_ref()) {
                Some(pool) => closure.on(pool),
                None => {
                    closure.on_default(handlers.own_pool.as_ref().expect("it has been started"))
                }
            };
            handlers.by_name.insert(name, handler);
        }
        handlers.by_name.extend(self.actors.drain(..));
        Ok(handlers)
    }

    fn declared_limits(&self) -> DeclaredLimits {
        let of_name = |name: &str| {
            let own = self.limits.iter().filter(|(own, ..)| *own == name);
            (name.into(), own.map(|(_, of, limit)| (of.clone(), *limit)).collect())
        };
        self.names().map(of_name).collect()
    }

    fn names(&self) -> impl Iterator<Item = &'static str> {
        self.closures.iter().map(|(name, _)| *name).chain(self.actors.iter().map(|(name, _)| *name))
    }

    fn check(&self) -> Result<(), StoreError> {
        let within = |value, range: RangeInclusive<Duration>, refusal| {
            if range.contains(&value) { Ok(()) } else { Err(StoreError::setting(refusal)) }
        };
        let (JobsBuilder { rules, poll, .. }, ms) = (self, Duration::from_millis);
        within(rules.lease, ms(100)..=LONGEST_LEASE, "the lease is 100 ms to a day")?;
        within(poll.unwrap_or(DAY), ms(10)..=LONGEST_POLL, "the poll is 10 ms to a day")?;
        within(rules.remember, ms(0)..=DAY * 36_525, "the time to remember is at most 100 years")?;
        within(self.call_timeout, ms(100)..=DAY, "the call timeout is 100 ms to a day")?;
        within(self.history.age, ms(0)..=DAY * 36_525, "history is kept for at most 100 years")?;
        check_name(&rules.replica)
            .map_err(|_| StoreError::setting("a replica's name is 1 to 128 bytes, without NUL"))?;
        let mut seen = BTreeSet::new();
        for name in self.names() {
            check_name(name)?;
            if !seen.insert(name) {
                return Err(StoreError::setting(format!("{name:?} has two handlers")));
            }
        }
        let of_closures = self.closures.iter().map(|(name, it)| (name, it.attempts));
        for (name, attempts) in
            of_closures.chain(self.actors.iter().map(|(name, it)| (name, it.attempts)))
        {
            attempts.check().map_err(|cause| StoreError::setting(format!("{name:?}: {cause}")))?;
        }
        if let Some(name) =
            self.pools.keys().find(|name| self.closures.iter().all(|it| it.0 != **name))
        {
            return Err(StoreError::setting(format!("{name:?} has a pool and no closure")));
        }
        for (name, of, limit) in &self.limits {
            of.check().and(limit.check())?;
            if !seen.contains(name) {
                return Err(StoreError::setting(format!("{name:?} has a limit and no handler")));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for JobsBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobsBuilder")
            .field("store", &self.store)
            .field("handlers", &Vec::from_iter(self.names()))
            .field("rules", &self.rules)
            .field("poll", &self.poll)
            .field("history", &self.history)
            .field("call_timeout", &self.call_timeout)
            .finish_non_exhaustive()
    }
}
