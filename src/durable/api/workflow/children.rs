//! Starting child jobs, and the handles through which they are awaited.

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    marker::PhantomData,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use serde::{Serialize, de::DeserializeOwned};

use super::{
    entered::{Deferred, EnteredStep},
    wait::{NO_TIMEOUT, Wait},
};
use crate::{
    actor::Schedule,
    durable::{
        api::{
            context::RunContext,
            encode::{decode_output, encode},
            name::JobName,
            run::Run,
        },
        error::StoreError,
        format::{ChildBatch, ChildEnding, MessageBody, check_name},
        journal::{Journal, WaitSource, Waited, halted},
        model::Definition,
        sizes::MAX_CHILDREN,
    },
    job::{JobError, JobResult},
    schedule::{Once, Plan, When},
};

/// The jobs that one [step](Run::start_all) has started, whose results are of type `O`.
///
/// [`Run::start_all`] has an example.
pub struct Children<O>(ChildBatch, PhantomData<fn() -> O>);

/// The job that one [step](Run::start) has started, whose result is an `O`.
///
/// [`Run::start`] has an example.
pub struct Child<O>(Children<O>);

impl<O: DeserializeOwned + 'static> Children<O> {
    /// The key of each, in the order of their payloads. They begin with the parent's key and the step's name.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = String> {
        (0..self.0.count).map(|index| self.0.child(index).key.to_string())
    }

    /// The end of them all, with each one's result in the order of their payloads. The parent is woken once for it.
    ///
    /// The error of a child that has failed or was cancelled is permanent, and its cause is a
    /// [`ResultError`](crate::durable::ResultError). If the results that wait for the parent come to more than 16 MiB,
    /// the parent fails, with that cause.
    pub fn all(&self) -> Wait<Vec<JobResult<O>>> {
        self.wait(true).map(|ends| ends.into_iter().map(|(_, result)| result).collect())
    }

    /// The first to end of those that no earlier wait has received, with its index. `None` if there is none left.
    pub fn first(&self) -> Wait<Option<(usize, JobResult<O>)>> {
        self.wait(false).map(|mut ends| ends.pop())
    }

    fn wait(&self, all: bool) -> Wait<Vec<(usize, JobResult<O>)>> {
        let result = |ChildEnding(index, end)| {
            let result = match end.into_result() {
                Ok(json) => Ok(decode_output(&json).map_err(|it| it.to_string())?),
                Err(error) => Err(JobError::permanent(error)),
            };
            Ok((index as usize, result))
        };
        Wait::of(WaitSource::Children { batch: self.0.clone(), all }, move |waited| match waited {
            Waited::Children(_, ends) => ends.into_iter().map(result).collect(),
            _ => Err(NO_TIMEOUT.into()),
        })
    }
}

impl<O: DeserializeOwned + 'static> Child<O> {
    /// Its key, which begins with the parent's key and the step's name.
    pub fn key(&self) -> String {
        self.0.keys().next().expect("it is one job")
    }

    /// Its end, with its result as for [`Children::all`].
    pub fn result(&self) -> Wait<JobResult<O>> {
        self.0.all().map(|mut results| results.remove(0))
    }
}

impl<O> fmt::Debug for Children<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Children")
            .field("name", &self.0.name)
            .field("count", &self.0.count)
            .finish()
    }
}

impl<O> fmt::Debug for Child<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Child").field(&self.0.0.child(0)).finish()
    }
}

struct StartSettings<'a, P, C> {
    context: Arc<RunContext>,
    name: Arc<str>,
    job: JobName<P>,
    payloads: Box<dyn Iterator<Item = P> + 'a>,
    schedule: Option<ChildSchedule<'a, P>>,
    is_detached: bool,
    handle: fn(ChildBatch) -> C,
}

type ChildSchedule<'a, P> = Box<dyn Fn(&P) -> When<Once> + 'a>;

/// The future of a step that starts [a child](Run::start) or [many](Run::start_all), with payloads of type `P`.
///
/// [`Run::start_all`] has an example.
#[must_use = "it starts nothing until it is awaited"]
pub struct StartFuture<'a, P, C>(Deferred<'a, StartSettings<'a, P, C>, C>);

impl<T> Run<T> {
    /// A [step](Run::step) that stores a job as this run's child, once, however often the run is replayed.
    ///
    /// The child is a job like any other, under its own name's limits, and in its parent's group and priority.
    /// It is cancelled if this run is cancelled, replaced or dismissed. If this run succeeds first, it goes on.
    /// A run has at most 50,000 children that it has not awaited, from at most 1,000 steps.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const ORDER: JobName<u32, u32> = JobName::new("order").with_output();
    /// const TAX: JobName<u32, u32> = JobName::new("tax").with_output();
    ///
    /// let jobs = Jobs::builder(&timers, Store::memory())
    ///     .handler(TAX, async |run| Ok(run.payload() / 5))
    ///     .handler(ORDER, async |run| {
    ///         let tax = run.start("tax", TAX, *run.payload()).await;
    ///         assert!(tax.key().starts_with("7/tax/"));
    ///         Ok(run.payload() + run.wait("taxed", tax.result()).await?)
    ///     });
    /// let jobs = jobs.start().await?;
    /// jobs.schedule(ORDER, "7", Schedule::after(Duration::ZERO), &100).await?;
    /// assert_eq!(jobs.await_result(ORDER, "7", Duration::from_secs(1)).await, Ok(120));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn start<'a, P: 'a, O>(
        &self,
        name: impl AsRef<str>,
        job: JobName<P, O>,
        payload: P,
    ) -> StartFuture<'a, P, Child<O>> {
        self.starting(name.as_ref(), job, [payload], |batch| Child(Children(batch, PhantomData)))
    }

    /// Does as [`start`](Run::start) for each payload, up to [`MAX_CHILDREN`], in one step and one commit. A replay
    /// does not read the payloads again.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const REPORT: JobName<u64, u64> = JobName::new("report").with_output();
    /// const PART: JobName<u64, u64> = JobName::new("part").with_output();
    ///
    /// let jobs = Jobs::builder(&timers, Store::memory())
    ///     .handler(PART, async |run| Ok(*run.payload()))
    ///     .handler(REPORT, async |run| {
    ///         let one_a_second = |&tenant: &u64| Schedule::after(Duration::from_secs(tenant));
    ///         let parts = run.start_all("parts", PART, 1..=*run.payload()).schedule(one_a_second).await;
    ///         let (index, _) = run.wait("quickest", parts.first()).await.unwrap();
    ///         assert_eq!((index, parts.keys().len()), (0, 100));
    ///         run.wait("all", parts.all()).await.into_iter().sum()
    ///     });
    /// let jobs = jobs.start().await?;
    /// jobs.schedule(REPORT, "may", Schedule::after(Duration::ZERO), &100).await?;
    /// clock.advance(Duration::from_secs(100)).await;
    /// assert_eq!(jobs.result(REPORT, "may").await, Ok(5050));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn start_all<'a, P, O>(
        &self,
        name: impl AsRef<str>,
        job: JobName<P, O>,
        payloads: impl IntoIterator<Item = P, IntoIter: 'a>,
    ) -> StartFuture<'a, P, Children<O>> {
        self.starting(name.as_ref(), job, payloads, |batch| Children(batch, PhantomData))
    }

    fn starting<'a, P, O, C>(
        &self,
        name: &str,
        job: JobName<P, O>,
        payloads: impl IntoIterator<Item = P, IntoIter: 'a>,
        handle: fn(ChildBatch) -> C,
    ) -> StartFuture<'a, P, C> {
        StartFuture(Deferred::new(StartSettings {
            context: self.context.clone(),
            name: name.into(),
            job: job.retyped(),
            payloads: Box::new(payloads.into_iter()),
            schedule: None,
            is_detached: false,
            handle,
        }))
    }
}

impl<'a, P, C> StartFuture<'a, P, C> {
    /// Lets the children go on if their parent is cancelled. They can still be awaited.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const ORDER: JobName<()> = JobName::new("order");
    /// const AUDIT: JobName<()> = JobName::new("audit");
    ///
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(ORDER, async |run| {
    ///     let audit = run.start("audit", AUDIT, ()).detached().await;
    ///     run.wait("audited", audit.result()).await
    /// });
    /// let jobs = jobs.start().await?;
    /// jobs.schedule(ORDER, "7", Schedule::after(Duration::ZERO), &()).await?;
    /// clock.advance(Duration::from_secs(1)).await;
    /// jobs.cancel(ORDER, "7").await?;
    /// clock.advance(Duration::from_secs(1)).await;
    /// assert_eq!(jobs.count(Query::in_state(JobState::Scheduled).name(AUDIT)).await?, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn detached(self) -> Self {
        StartFuture(Deferred::new(StartSettings { is_detached: true, ..self.0.into_settings() }))
    }

    /// Gives each child its own time, group, priority, retry policy or timeout, by its payload. It then has
    /// none of its parent's.
    pub fn schedule(self, schedule: impl Fn(&P) -> When<Once> + 'a) -> Self {
        StartFuture(Deferred::new(StartSettings {
            schedule: Some(Box::new(schedule)),
            ..self.0.into_settings()
        }))
    }
}

impl<'a, P: Serialize + DeserializeOwned + 'a, C: 'a> Future for StartFuture<'a, P, C> {
    type Output = C;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<C> {
        self.0.poll(StartSettings::run, cx)
    }
}

impl<P, C> fmt::Debug for StartFuture<'_, P, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StartFuture").finish_non_exhaustive()
    }
}

impl<P: Serialize + DeserializeOwned, C> StartSettings<'_, P, C> {
    async fn run(mut self) -> C {
        let (context, name) = (self.context.clone(), self.name.clone());
        let mut step = EnteredStep::enter(context.clone(), name.clone()).await;
        let mut children = None;
        // Users' code makes the payloads, so that is not done under the journal's lock.
        if step.resolve(false, |journal, _| Ok(journal.is_new(&name))).await {
            children = Some(step.or_halt(self.messages().map_err(|it| halted(&name, it))).await);
        }
        let how = (RandomState::new().hash_one(()), self.is_detached);
        let ask = |journal: &mut Journal, _| {
            journal.start(&name, how, (self.job.as_str(), children.take().unwrap_or_default()))
        };
        let batch = step.resolve(false, ask).await;
        step.deliver((self.handle)(batch))
    }

    /// It stops one past the limit, which the journal then refuses.
    fn messages(&mut self) -> Result<Vec<MessageBody>, StoreError> {
        check_name(self.job.as_str())?;
        let (claim, now) = (self.context.claim(), self.context.clock.instant());
        let like_parent = || {
            let when = Schedule::after(Duration::ZERO).priority(claim.priority);
            claim.group.iter().fold(when, |when, group| when.group(&**group))
        };
        let message = |payload: P| {
            let when =
                self.schedule.as_ref().map_or_else(like_parent, |schedule| schedule(&payload));
            let plan: Plan = self.job.complete(when.traced().plan);
            Ok(Definition::new(plan, encode(&payload)?, now)?.to_message())
        };
        self.payloads.by_ref().take(MAX_CHILDREN + 1).map(message).collect()
    }
}
