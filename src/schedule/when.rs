//! The first half of a `Schedule`: when a timer fires, and how its jobs are run.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use super::{Cadence, Deadline, Missed, Options, Overlap, Plan, Retry};
use crate::trace::{TraceContext, TraceLinks};

/// When a timer fires. [`Schedule`](crate::Schedule)'s constructors make one; [`to`](When::to),
/// [`to_actor`](When::to_actor) or [`run`](When::run) says where the fires go.
///
/// `K` is [`Once`] or [`Repeating`]. Options are checked when the timer is scheduled. Those for
/// a job apply to the topic's pool and not to its subscribers, and a direct timer refuses them.
/// With the `serde` feature it can be read from a config file, as `docs/config.md` describes.
///
/// ```
/// # use actix_chime::*;
/// # actix::System::new().block_on(async {
/// # let clock = ManualClock::new();
/// # let timers = TimerActor::builder().clock(&clock).start()?;
/// # let minute = std::time::Duration::from_secs(60);
/// let when = Schedule::every(minute).limit(3);
/// let id = timers.send(when.to(&Topic::new("polls"), ())).await??;
/// assert_eq!(timers.send(Lookup::new(id)).await?.unwrap().remaining(), Some(minute));
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[derive(Debug, Clone)]
#[must_use = "a timer needs somewhere to go: call `to`, `to_actor` or `run`, and send the result"]
pub struct When<K> {
    pub(crate) plan: Plan,
    kind: PhantomData<K>,
}

/// Marks a [`When`] that fires once.
///
/// ```
/// # use actix_chime::*;
/// # actix::System::new().block_on(async {
/// # let clock = ManualClock::new();
/// # let timers = TimerActor::builder().clock(&clock).start()?;
/// # let minute = std::time::Duration::from_secs(60);
/// let when: When<Once> = Schedule::after(minute);
/// let id = timers.send(when.to(&Topic::new("polls"), ())).await??;
/// assert!(!timers.send(Lookup::new(id)).await?.unwrap().repeats());
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[derive(Debug, Clone, Copy)]
pub enum Once {}

/// Marks a [`When`] that repeats.
///
/// ```
/// # use actix_chime::*;
/// # actix::System::new().block_on(async {
/// # let clock = ManualClock::new();
/// # let timers = TimerActor::builder().clock(&clock).start()?;
/// # let minute = std::time::Duration::from_secs(60);
/// let when: When<Repeating> = Schedule::every(minute);
/// let id = timers.send(when.to(&Topic::new("polls"), ())).await??;
/// assert!(timers.send(Lookup::new(id)).await?.unwrap().repeats());
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[derive(Debug, Clone, Copy)]
pub enum Repeating {}

impl<K> When<K> {
    fn with(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(self.plan.options.get_or_insert_default());
        self
    }

    /// Among fires that are ready for one receiver, lower goes first. The default is 0.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// # let minute = std::time::Duration::from_secs(60);
    /// let id = timers.send(Schedule::after(minute).priority(-1).to(&Topic::new("calls"), ())).await??;
    /// assert_eq!(timers.send(Lookup::new(id)).await?.unwrap().priority(), -1);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn priority(mut self, priority: i8) -> Self {
        self.plan.priority = priority;
        self
    }

    /// Puts a stored job in a group, such as its tenant. Groups take turns, and can have limits.
    /// For a timer in memory, this is [`Schedule::group`](crate::Schedule::group) with a text key.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// # let minute = std::time::Duration::from_secs(60);
    /// let calls = Topic::new("calls");
    /// timers.send(Schedule::after(minute).group("acme").to(&calls, ())).await??;
    /// assert_eq!(timers.send(CancelGroup::new(&calls, String::from("acme"))).await??, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn group(self, group: impl Into<Arc<str>>) -> Self {
        self.with(|options| options.group = Some(group.into()))
    }

    /// Delays each fire by a random time up to `most`, which is drawn again when the timer is
    /// postponed or rescheduled. Later fires keep their times.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// # let minute = std::time::Duration::from_secs(60);
    /// let id = timers.send(Schedule::after(minute).jitter(minute).to(&Topic::new("calls"), ())).await??;
    /// let wait = timers.send(Lookup::new(id)).await?.unwrap().remaining().unwrap();
    /// assert!((minute..=2 * minute).contains(&wait));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn jitter(self, most: Duration) -> Self {
        self.with(|options| options.jitter = most)
    }

    /// For a job: how it is retried, in place of what its name or its pool says.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// # let minute = std::time::Duration::from_secs(60);
    /// # let jobs = Pool::builder().workers(4).start_tasks(&timers, "jobs").await?;
    /// let flaky = Schedule::after(minute).retry(Retry::attempts(3)).run(&jobs, |job| async move {
    ///     if job.attempt() < 3 { Err(JobError::new("not yet")) } else { Ok(()) }
    /// });
    /// timers.send(flaky).await??;
    /// clock.advance(2 * minute).await;
    /// assert_eq!((jobs.stats().finished(), jobs.stats().failed()), (1, 0));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn retry(self, retry: Retry) -> Self {
        self.with(|options| options.attempts.retry = Some(retry))
    }

    /// For a job: how long each attempt may take, in place of what its name or its pool says.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// # let minute = std::time::Duration::from_secs(60);
    /// # let jobs = Pool::builder().workers(4).start_tasks(&timers, "jobs").await?;
    /// let sleeper = timers.clone();
    /// let stuck = Schedule::after(minute).timeout(minute).run(&jobs, move |_| {
    ///     let work = sleeper.sleep(60 * minute);
    ///     futures::FutureExt::map(work, Ok)
    /// });
    /// timers.send(stuck).await??;
    /// clock.advance(3 * minute).await;
    /// assert_eq!(jobs.stats().failed(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|options| options.attempts.timeout = Some(timeout))
    }

    /// Links the span of each attempt to the current span, if there is one.
    ///
    /// [`run`](When::run), [`post`](crate::Pool::post) and stored jobs do this by themselves. Call it for
    /// a timer that reaches a pool through its topic.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// # let jobs = Pool::builder().start_tasks(&timers, "jobs").await?;
    /// # let minute = std::time::Duration::from_secs(60);
    /// let request = tracing::info_span!("request");
    /// let when = request.in_scope(|| Schedule::after(minute).traced());
    /// timers.send(when.to(jobs.topic(), Task::new(|_| async { Ok(()) }))).await??;
    /// clock.advance(minute).await;
    /// assert_eq!(jobs.stats().finished(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn traced(mut self) -> Self {
        if let Some(mut links) = TraceLinks::here() {
            let trace = &mut self.plan.options.get_or_insert_default().trace;
            Arc::make_mut(&mut links).context = trace.take().and_then(|it| it.context.clone());
            *trace = Some(links);
        }
        self
    }

    /// Has the job carry a W3C trace context, which the span of each attempt has as `traceparent`. A
    /// stored job keeps it for whichever process runs it. It is no part of what a declaration says.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use actix_chime::{durable::*, *};
    /// # let timers = TimerActor::builder().clock(&ManualClock::new()).start()?;
    /// # let jobs = Jobs::builder(&timers, Store::memory()).start().await?;
    /// # let minute = std::time::Duration::from_secs(60);
    /// const MAIL: JobName<()> = JobName::new("mail");
    /// let context = TraceContext::new("00-5ca1ab1e5ca1ab1e5ca1ab1e5ca1ab1e-0123456789abcdef-01", "")?;
    /// jobs.schedule(MAIL, "ada", Schedule::after(minute).trace_context(context.clone()), &()).await?;
    /// assert_eq!(jobs.get(MAIL, "ada").await?.unwrap().trace_context(), Some(&context));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn trace_context(mut self, context: TraceContext) -> Self {
        let trace = self.plan.options.get_or_insert_default().trace.get_or_insert_default();
        Arc::make_mut(trace).context = Some(context);
        self
    }
}

impl When<Once> {
    pub(crate) fn once(deadline: Deadline) -> Self {
        When { plan: Plan::once(deadline), kind: PhantomData }
    }
}

impl When<Repeating> {
    pub(crate) fn repeating(cadence: Cadence) -> Self {
        let plan = Plan { first: None, priority: 0, options: None };
        When { plan, kind: PhantomData }.with(|options| options.cadence = cadence)
    }

    /// Sets the first fire: a delay (zero for at once) or a time. Without it, a period passes
    /// first. A calendar schedule starts with its first occurrence at or after this time.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// # let minute = std::time::Duration::from_secs(60);
    /// # let jobs = Pool::builder().workers(4).start_tasks(&timers, "jobs").await?;
    /// timers.send(Schedule::every(minute).first(8 * minute).run(&jobs, |_| async { Ok(()) })).await??;
    /// clock.advance(10 * minute).await;
    /// assert_eq!(jobs.stats().finished(), 3);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn first(mut self, first: impl Into<Deadline>) -> Self {
        self.plan.first = Some(first.into());
        self
    }

    /// Ends after this many fires. Missed and skipped occurrences do not count.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// # let minute = std::time::Duration::from_secs(60);
    /// # let jobs = Pool::builder().workers(4).start_tasks(&timers, "jobs").await?;
    /// timers.send(Schedule::every(minute).limit(4).run(&jobs, |_| async { Ok(()) })).await??;
    /// clock.advance(10 * minute).await;
    /// assert_eq!(jobs.stats().finished(), 4);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn limit(self, fires: u64) -> Self {
        self.with(|options| options.limit = Some(fires))
    }

    /// Ends with the last occurrence that is due at or before `end`.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// # let minute = std::time::Duration::from_secs(60);
    /// # let jobs = Pool::builder().workers(4).start_tasks(&timers, "jobs").await?;
    /// timers.send(Schedule::every(minute).until(5 * minute).run(&jobs, |_| async { Ok(()) })).await??;
    /// clock.advance(10 * minute).await;
    /// assert_eq!(jobs.stats().finished(), 5);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn until(self, end: impl Into<Deadline>) -> Self {
        self.with(|options| options.until = Some(end.into()).filter(|&end| end != Deadline::NEVER))
    }

    /// Says what to do about occurrences that have passed. The default is [`Missed::Fold`].
    ///
    /// ```
    /// # use actix_chime::*;
    /// # use futures::StreamExt;
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// # let minute = std::time::Duration::from_secs(60);
    /// let mut fires = timers.stream(Schedule::every(minute).missed(Missed::Burst(2))).await?;
    /// clock.jump(5 * minute).await;
    /// assert_eq!(fires.next().await.unwrap().occurrence(), 4);
    /// assert_eq!(fires.next().await.unwrap().occurrence(), 5);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn missed(self, missed: Missed) -> Self {
        self.with(|options| options.missed = missed)
    }

    /// Gives each subscriber, or the actor it goes to, no fire while the last one is
    /// [outstanding](crate::Fired). Occurrences that pass meanwhile are folded into one fire, which
    /// follows at once, so a slow receiver finds no pile of stale ones. For a job, see
    /// [`overlap`](When::overlap).
    ///
    /// ```
    /// # use actix_chime::*;
    /// # use futures::StreamExt;
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// # let minute = std::time::Duration::from_secs(60);
    /// let mut fires = timers.stream(Schedule::every(minute).one_at_a_time()).await?;
    /// clock.advance(5 * minute).await;
    /// assert_eq!(fires.next().await.unwrap().occurrence(), 5);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn one_at_a_time(self) -> Self {
        self.with(|options| options.one_at_a_time = true)
    }

    /// For a job: what happens when it is due while it still runs. The default is
    /// [`Overlap::Skip`].
    ///
    /// ```
    /// # use actix_chime::*;
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// # let minute = std::time::Duration::from_secs(60);
    /// # let jobs = Pool::builder().workers(4).start_tasks(&timers, "jobs").await?;
    /// let sleeper = timers.clone();
    /// let slow = Schedule::every(minute).overlap(Overlap::Allow).run(&jobs, move |_| {
    ///     let work = sleeper.sleep(10 * minute);
    ///     futures::FutureExt::map(work, Ok)
    /// });
    /// timers.send(slow).await??;
    /// clock.advance(3 * minute).await;
    /// assert_eq!(jobs.stats().running(), 3);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn overlap(self, overlap: Overlap) -> Self {
        self.with(|options| options.overlap = overlap)
    }

    /// For a job: ends the schedule when a run fails its last attempt. By default it goes on.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// # let minute = std::time::Duration::from_secs(60);
    /// # let jobs = Pool::builder().workers(4).start_tasks(&timers, "jobs").await?;
    /// let when = Schedule::every(minute).stop_on_failure();
    /// timers.send(when.run(&jobs, |_| async { Err(JobError::new("broken")) })).await??;
    /// clock.advance(10 * minute).await;
    /// assert_eq!(jobs.stats().failed(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn stop_on_failure(self) -> Self {
        self.with(|options| options.stop_on_failure = true)
    }
}
