//! The calls that only look at stored jobs.

use futures::{FutureExt, TryFutureExt};

use super::{
    counts::JobCounts,
    history::{History, HistoryPage},
    job_info::JobInfo,
    jobs::Jobs,
    listing::{JobPage, Query},
    waiting::{WaitReason, why_waiting},
};
use crate::durable::{
    error::StoreError,
    format::{JobKey, ReplicaInfo, Scope},
    service::StoreTaskKind,
    store::{InboxScan, Scan},
};

impl Jobs {
    /// Looks a job up.
    ///
    /// # Errors
    ///
    /// As for [`cancel`](Jobs::cancel).
    pub fn get<N: AsRef<str>>(
        &self,
        name: N,
        key: &str,
    ) -> impl Future<Output = Result<Option<JobInfo>, StoreError>> + Send + use<N> {
        let (jobs, job) = (self.clone(), JobKey::new(name.as_ref(), key));
        async move {
            let job = job?;
            jobs.catch_up(InboxScan::of_job(&job)).await?;
            let scan = Scan::of_job(&job, true);
            Ok(jobs.ask(|database| database.scan(scan)).await?.pop().map(JobInfo::new))
        }
    }

    /// Lists one page of jobs, whether or not this build has handlers for them.
    ///
    /// # Errors
    ///
    /// A name, key or group that is refused, or a fault of the database.
    pub fn list(
        &self,
        query: Query,
    ) -> impl Future<Output = Result<JobPage, StoreError>> + Send + use<> {
        let jobs = self.clone();
        async move {
            jobs.catch_up(InboxScan::all()).await?;
            let (payloads, kind) = (query.payloads, query.task_kind());
            let (rows, next) =
                jobs.ask_as(kind, move |database| query.rows(database, payloads).boxed()).await?;
            Ok(JobPage { jobs: rows.into_iter().map(JobInfo::new).collect(), next })
        }
    }

    /// How many jobs a query finds, on all its pages.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # const MAIL: JobName<()> = JobName::new("mail");
    /// # let timers = TimerActor::builder().start()?;
    /// # let jobs = Jobs::builder(&timers, Store::memory()).start().await?;
    /// for key in ["a", "b", "c"] {
    ///     jobs.schedule(MAIL, key, Schedule::after(Duration::from_secs(60)), &()).await?;
    /// }
    /// assert_eq!(jobs.count(Query::all().name(MAIL).limit(1)).await?, 3);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`list`](Jobs::list).
    pub fn count(
        &self,
        query: Query,
    ) -> impl Future<Output = Result<u64, StoreError>> + Send + use<> {
        let jobs = self.clone();
        async move {
            query.scan()?;
            jobs.catch_up(InboxScan::all()).await?;
            jobs.ask_as(StoreTaskKind::Count, |database| query.count(database).boxed()).await
        }
    }

    /// For each name that has jobs, in order: how many are in each state, and how long the oldest
    /// has been due. It counts them at each call.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # const MAIL: JobName<()> = JobName::new("mail");
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// # let jobs = Jobs::builder(&timers, Store::memory()).start().await?;
    /// let minute = Duration::from_secs(60);
    /// jobs.schedule(MAIL, "soon", Schedule::after(minute), &()).await?;
    /// jobs.schedule(MAIL, "later", Schedule::after(9 * minute), &()).await?;
    /// clock.advance(3 * minute).await;
    ///
    /// // Nothing here has a handler for them.
    /// let mail = &jobs.counts(Scope::all()).await?[0];
    /// assert_eq!((mail.name(), mail.total(), mail.in_state(JobState::Scheduled)), ("mail", 2, 2));
    /// assert_eq!((mail.due(), mail.oldest_due().map(|it| it.as_secs_f64().round())), (1, Some(120.0)));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`list`](Jobs::list).
    pub fn counts(
        &self,
        scope: Scope,
    ) -> impl Future<Output = Result<Vec<JobCounts>, StoreError>> + Send + use<> {
        let jobs = self.clone();
        async move {
            scope.check()?;
            jobs.catch_up(InboxScan::all()).await?;
            jobs.ask_as(StoreTaskKind::Count, |database| database.tally(scope))
                .map_ok(JobCounts::of_each_name)
                .await
        }
    }

    /// One page of what has run, and of what has not and why.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # const MAIL: JobName<()> = JobName::new("mail");
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// # let jobs = Jobs::builder(&timers, Store::memory()).handler(MAIL, async |_| Ok(())).start().await?;
    /// let minute = Duration::from_secs(60);
    /// jobs.declare(MAIL, "digest", 1, Schedule::every(minute).limit(3), &()).await?;
    /// clock.advance(4 * minute).await;
    ///
    /// let page = jobs.history(History::of_job(MAIL, "digest").limit(2)).await?;
    /// let rest = jobs.history(page.next().unwrap()).await?;
    /// assert_eq!((page.runs().len(), rest.runs().len(), rest.next()), (2, 1, None));
    /// assert_eq!(jobs.history(History::of_name(MAIL)).await?.runs().len(), 3);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`list`](Jobs::list).
    pub fn history(
        &self,
        history: History,
    ) -> impl Future<Output = Result<HistoryPage, StoreError>> + Send + use<> {
        let jobs = self.clone();
        async move {
            jobs.catch_up(history.messages()?).await?;
            jobs.ask(|database| history.page(database).boxed()).await
        }
    }

    /// Why a job is not running. `None` if it is, on a replica that is alive, or has ended, or does not exist.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # const MAIL: JobName<()> = JobName::new("mail");
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// # let jobs = Jobs::builder(&timers, Store::memory()).start().await?;
    /// jobs.schedule(MAIL, "a", Schedule::after(Duration::ZERO).group("acme"), &()).await?;
    /// clock.advance(Duration::from_secs(1)).await;
    /// assert_eq!(jobs.why_waiting(MAIL, "a").await?, Some(WaitReason::NoHandler));
    ///
    /// let acme = Scope::all().group("acme");
    /// jobs.pause(acme.clone()).await?;
    /// assert_eq!(jobs.why_waiting(MAIL, "a").await?, Some(WaitReason::PausedWith(acme)));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`history`](Jobs::history), or [`StoreError::Unreadable`].
    pub fn why_waiting<N: AsRef<str>>(
        &self,
        name: N,
        key: &str,
    ) -> impl Future<Output = Result<Option<WaitReason>, StoreError>> + Send + use<N> {
        let (jobs, job) = (self.clone(), JobKey::new(name.as_ref(), key));
        let has_handler = self.0.handled.runs(name.as_ref());
        async move {
            let job = job?;
            jobs.catch_up(InboxScan::of_job(&job)).await?;
            let scan = Scan::of_job(&job, false);
            let Some(row) = jobs.ask(|database| database.scan(scan)).await?.pop() else {
                return Ok(None);
            };
            jobs.ask(move |database| why_waiting(database, row, has_handler).boxed()).await
        }
    }

    /// The first 1,000 groups, by name and group, whose due jobs a limit has put off. A group is
    /// listed once a replica has found its own limit full.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// # const MAIL: JobName<()> = JobName::new("mail");
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(MAIL, async |_| Ok(()));
    /// let jobs = jobs.limit(MAIL, LimitFor::EachGroup, Limit::none().rate(0.1, 1)).start().await?;
    /// for key in ["a", "b"] {
    ///     jobs.schedule(MAIL, key, Schedule::after(Duration::ZERO).group("acme"), &()).await?;
    /// }
    /// clock.advance(Duration::from_secs(1)).await;
    /// assert_eq!(jobs.limited_groups().await?, [Scope::all().name(MAIL).group("acme")]);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// A fault of the database.
    pub fn limited_groups(
        &self,
    ) -> impl Future<Output = Result<Vec<Scope>, StoreError>> + Send + use<> {
        let jobs = self.clone();
        async move { jobs.ask(|database| database.limited_groups()).await }
    }

    /// The processes whose heartbeats the store has had lately, by name. One is listed a moment
    /// after its start, and for up to 30 s after it has died, or that much longer than its
    /// [poll](crate::durable::JobsBuilder::poll) if it was idle.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use actix_chime::{durable::*, *};
    /// # const MAIL: JobName<()> = JobName::new("mail");
    /// # let timers = TimerActor::builder().start()?;
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(MAIL, async |_| Ok(()));
    /// let jobs = jobs.replica_name("worker-1").start().await?;
    ///
    /// let replica = &jobs.replicas().await?[0];
    /// assert_eq!((replica.name(), replica.handlers()), ("worker-1", &["mail".to_owned()][..]));
    /// assert!(!replica.version().is_empty() && replica.started_at() <= replica.seen_at());
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// A fault of the database.
    pub fn replicas(
        &self,
    ) -> impl Future<Output = Result<Vec<ReplicaInfo>, StoreError>> + Send + use<> {
        let jobs = self.clone();
        async move { jobs.ask(|database| database.replicas(true)).await }
    }

    /// The replicas with handlers whose heartbeats have ended in the last day without a shutdown, by name.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// let jobs = Jobs::builder(&timers, Store::memory()).start().await?;
    /// let dead = jobs.dead_replicas().await?;
    /// for replica in &dead {
    ///     println!("{} was last seen at {}", replica.name(), replica.seen_at());
    /// }
    /// assert!(dead.is_empty());
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// A fault of the database.
    pub fn dead_replicas(
        &self,
    ) -> impl Future<Output = Result<Vec<ReplicaInfo>, StoreError>> + Send + use<> {
        let jobs = self.clone();
        async move { jobs.ask(|database| database.replicas(false)).await }
    }

    /// Whether this process can use its store, for a readiness probe. It makes one small read.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// let jobs = Jobs::builder(&timers, Store::memory()).start().await?;
    /// assert_eq!(jobs.ready().await, Ok(()));
    /// jobs.drain(Duration::ZERO).await;
    /// assert_eq!(jobs.ready().await, Err(StoreError::ShutDown));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// A fault of the database, or [`StoreError::ShutDown`] once it is draining.
    pub fn ready(&self) -> impl Future<Output = Result<(), StoreError>> + Send + use<> {
        let jobs = self.clone();
        async move {
            if jobs.0.handled.is_draining() {
                return Err(StoreError::ShutDown);
            }
            jobs.ask(|database| database.scan(Scan::of(Scope::all(), 1))).await.map(drop)
        }
    }
}
