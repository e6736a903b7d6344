//! The settings and handlers of stored jobs.

use std::{any::TypeId, collections::BTreeMap, fmt, sync::Arc, time::Duration};

use actix::Recipient;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    closure::Registered,
    context::States,
    jobs::Jobs,
    middleware::{Middleware, Next},
    name::JobName,
    run::Run,
};
use crate::{
    actor::Timers,
    durable::{
        format::{Limit, LimitFor, check_name},
        model::{LONGEST_LEASE, Rules},
        store::{Retention, Store},
    },
    job::JobResult,
    observe::Event,
    pool::Pool,
};

pub(super) const DAY: Duration = Duration::from_secs(86_400);

/// The settings of [`Jobs`]. They are checked when it starts, and replicas need not agree on them.
///
/// With no handler, the process stores and inspects jobs and runs none.
#[must_use]
pub struct JobsBuilder {
    pub(super) timers: Timers,
    pub(super) store: Store,
    pub(super) rules: Rules,
    pub(super) poll: Option<Duration>,
    pub(super) is_poll_only: bool,
    pub(super) history: Retention,
    pub(super) call_timeout: Duration,
    pub(super) pool: Option<Pool>,
    pub(super) pools: BTreeMap<&'static str, Pool>,
    pub(super) limits: Vec<(&'static str, LimitFor, Limit)>,
    pub(super) handlers: Vec<Registered>,
    pub(super) middleware: Vec<Middleware>,
    pub(super) states: States,
    pub(super) subscribers: Vec<Recipient<Event>>,
}

impl Jobs {
    /// Begins to set up stored jobs that `timers` will time.
    pub fn builder(timers: &Timers, store: Store) -> JobsBuilder {
        let replica = default_name().into();
        // Under a manual clock no process dies, and a week would need 60,000 renewals.
        let lease =
            if timers.clock().is_manual() { LONGEST_LEASE } else { Duration::from_secs(30) };
        let rules =
            Rules { replica, lease, remember: DAY, max_takeovers: 25, names: Arc::default() };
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
            handlers: Vec::new(),
            middleware: Vec::new(),
            states: States::default(),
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
    /// Runs the jobs of this name with an asynchronous closure or function. Its future need not be `Send`, and
    /// must not block. It reaches the application's values through [`state`](Self::state), and can be a
    /// [workflow](Run::step).
    pub fn handler<T, O, F>(
        mut self,
        name: JobName<T, O>,
        handler: impl Fn(Run<T>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        T: DeserializeOwned + 'static,
        O: Serialize + 'static,
        F: Future<Output = JobResult<O>> + 'static,
    {
        self.handlers.push(Registered::closure(name, handler));
        self
    }

    /// Runs the jobs of this name with a closure that may block.
    pub fn blocking_handler<T: DeserializeOwned + 'static, O: Serialize + 'static>(
        mut self,
        name: JobName<T, O>,
        handler: impl Fn(Run<T>) -> JobResult<O> + Send + Sync + 'static,
    ) -> Self {
        self.handlers.push(Registered::blocking(name, handler));
        self
    }

    /// Runs the jobs of this name on a pool of worker actors, which handle
    /// `Fired<Run<T>, JobResult<O>>`. Shut the pool down after the [`Jobs`].
    pub fn worker_pool<T, O>(mut self, name: JobName<T, O>, pool: &Pool<Run<T>, O>) -> Self
    where
        T: DeserializeOwned + Clone + Send + 'static,
        O: Serialize + Send + 'static,
    {
        self.handlers.push(Registered::actors(name, pool));
        self
    }

    /// Gives every handler a value, such as a database pool, which it reads with [`Run::state`]. There is one of
    /// each type, and the last wins.
    ///
    /// [`Run::state`] has an example.
    pub fn state<S: Send + Sync + 'static>(mut self, state: S) -> Self {
        self.states.insert(TypeId::of::<S>(), Box::new(state));
        self
    }

    /// Wraps every attempt of every name, whether a closure or a worker actor handles it. The first that is added
    /// is the outermost.
    ///
    /// Awaiting `next` runs the handler, and gives every way in which it ends, a timeout and a panic too. What the
    /// middleware returns is the attempt's outcome, but it cannot change an error that is
    /// [no failure](crate::JobError::is_failure), or succeed without the result that a name needs. It runs within the attempt's timeout, and gets ten seconds more
    /// after that. A span around `next` covers any handler, and a task-local value covers those that do not block.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const MAIL: JobName<()> = JobName::new("mail").timeout(Duration::from_secs(60));
    ///
    /// let (report, reports) = std::sync::mpsc::channel();
    /// let jobs = Jobs::builder(&timers, Store::memory()).middleware(move |run, next| {
    ///     let report = report.clone();
    ///     async move {
    ///         let result = next.await;
    ///         if let Err(error) = &result && error.is_failure() {
    ///             report.send(format!("{}: {error}", run.name()))?;
    ///         }
    ///         result
    ///     }
    /// });
    /// let jobs = jobs.handler(MAIL, |_| std::future::pending()).start().await?;
    /// jobs.schedule(MAIL, "a", Schedule::after(Duration::ZERO), &()).await?;
    /// clock.advance(Duration::from_secs(60)).await;
    /// assert_eq!(reports.try_recv()?, "mail: the attempt timed out");
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn middleware<F>(
        mut self,
        middleware: impl Fn(Run<()>, Next) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = JobResult> + 'static,
    {
        self.middleware.push(Box::new(move |run, next| Box::pin(middleware(run, next))));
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
    pub fn pool_for<T, O>(mut self, name: JobName<T, O>, pool: &Pool) -> Self {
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
    pub fn limit<T, O>(mut self, name: JobName<T, O>, applies_to: LimitFor, limit: Limit) -> Self {
        self.limits.push((name.as_str(), applies_to, limit));
        self
    }

    /// Subscribes from the start, so that what is found on opening the store is not missed. See
    /// [`Jobs::subscribe_events`].
    pub fn subscribe_events(mut self, recipient: Recipient<Event>) -> Self {
        self.subscribers.push(recipient);
        self
    }

    /// How long a claim lasts unless it is renewed, from 100 ms to a day. The default is 30 s, and on a
    /// [`ManualClock`](crate::ManualClock) a day.
    ///
    /// It is renewed three times in that span. A dead process's jobs wait this long to be taken
    /// over, and a process that stalls for two thirds of it can see its jobs run twice.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.rules.lease = lease;
        self
    }

    /// How often to look for jobs that nothing has announced, from 10 ms to a day. The default is
    /// 1 s for a SQLite file and 5 s for PostgreSQL. Jobs that are known of never wait for it. On a
    /// [`ManualClock`](crate::ManualClock), the default is to look whenever the clock is about to move.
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
    /// 24 hours. A name can [have its own](JobName::remember).
    pub fn remember(mut self, remember: Duration) -> Self {
        self.rules.remember = remember;
        self
    }

    /// How much history each name keeps: runs that ended within `age`, up to 100 years, and about
    /// the last `count` of them. The default is 30 days and 100,000. A job that is still in the store
    /// keeps its last 12 entries beyond that.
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
    /// and a call for those before it. The default is 10 s.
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

    pub(super) fn names(&self) -> impl Iterator<Item = &'static str> {
        self.handlers.iter().map(|it| it.name)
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
