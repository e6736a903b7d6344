//! A job's name, with its payload type and how its jobs are attempted.

use std::{fmt, marker::PhantomData, time::Duration};

use crate::{
    durable::{format::FailedJob, model::NameRules},
    schedule::{Attempts, Plan, Retry},
};

/// The name under which jobs with payloads of type `T` and [results](JobName::with_output) of type `O` are stored.
///
/// The name is what finds the handler after a restart, so it must outlive any renaming of `T`. It
/// is 1 to [`MAX_NAME`](crate::durable::MAX_NAME) bytes, and is compared exactly.
///
/// It also carries its jobs' [retry policy](JobName::retry) and [timeout](JobName::timeout). A job that
/// is stored under it keeps them. One that has none, such as a job from SQL, gets those of the name that
/// its handler was given.
///
/// ```
/// use actix_chime::durable::JobName;
///
/// const REMIND: JobName<String> = JobName::new("remind");
/// assert_eq!(REMIND.as_str(), "remind");
/// ```
pub struct JobName<T, O = ()> {
    name: &'static str,
    pub(super) attempts: Attempts,
    pub(super) rules: NameRules,
    types: PhantomData<(Invariant<T>, Invariant<O>)>,
}

type Invariant<T> = fn(T) -> T;

impl<T> JobName<T> {
    /// Names a kind of job. The name is checked when it is used.
    pub const fn new(name: &'static str) -> Self {
        let attempts = Attempts { retry: None, timeout: None };
        JobName {
            name,
            attempts,
            rules: NameRules { remember: None, on_failure: None },
            types: PhantomData,
        }
    }

    /// Gives its jobs a result, which the handler returns and the store keeps as JSON, for as long as it
    /// [remembers](JobName::remember) the job. One of more than [`MAX_RESULT`](crate::durable::MAX_RESULT) bytes
    /// fails the job.
    ///
    /// [`Jobs::await_result`](crate::durable::Jobs::await_result) has an example.
    #[must_use]
    pub const fn with_output<O>(self) -> JobName<T, O> {
        self.retyped()
    }
}

impl<T, O> JobName<T, O> {
    /// How long a job that has finished is kept, with its result and its key, in place of the
    /// [builder's setting](crate::durable::JobsBuilder::remember). The name that its handler was given decides.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const PING: JobName<()> = JobName::new("ping").remember(Duration::from_secs(60));
    ///
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(PING, async |_| Ok(())).start().await?;
    /// jobs.schedule(PING, "a", Schedule::after(Duration::ZERO), &()).await?;
    /// clock.advance(Duration::from_secs(61)).await;
    /// assert_eq!(jobs.get(PING, "a").await?, None);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    #[must_use]
    pub const fn remember(mut self, remember: Duration) -> Self {
        self.rules.remember = Some(remember);
        self
    }

    /// Stores a job of the name `handler` whenever a run of this name fails for good: through an error, a panic, a
    /// timeout or too many takeovers. That happens in the commit that records the failure, so no crash loses it.
    ///
    /// It is a job like any other, with its own handler and retries, in the group and at the priority of the one
    /// that failed. The failure is kept as well. The name that the failing job's handler was given decides.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const CHARGE: JobName<u64> = JobName::new("charge").on_failure(DUN);
    /// const DUN: JobName<FailedJob<u64>> = JobName::new("dun");
    ///
    /// let jobs = Jobs::builder(&timers, Store::memory())
    ///     .handler(CHARGE, async |_| Err(JobError::permanent("card declined")))
    ///     .handler(DUN, async |run| {
    ///         let failed = run.payload();
    ///         assert_eq!((failed.name(), failed.key(), failed.payload()), ("charge", "order-7", &4200));
    ///         assert_eq!((failed.kind(), failed.error()), (JobFailureKind::Returned, "card declined"));
    ///         assert_eq!((failed.attempts(), failed.run_id().len()), (1, 32));
    ///         Ok(())
    ///     });
    /// let jobs = jobs.start().await?;
    /// jobs.schedule(CHARGE, "order-7", Schedule::after(Duration::ZERO), &4200).await?;
    /// clock.advance(Duration::ZERO).await;
    /// assert_eq!(jobs.count(Query::in_state(JobState::Finished).name(DUN)).await?, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    #[must_use]
    pub const fn on_failure<R>(mut self, handler: JobName<FailedJob<T>, R>) -> Self {
        self.rules.on_failure = Some(handler.name);
        self
    }

    /// How its jobs are retried, unless [one says otherwise](crate::When::retry).
    ///
    /// With no policy here or on its pool, a job has 20 attempts in about three days: the wait begins
    /// at 2 s, and doubles up to 20 hours. With [`Retry::never`], the first failure is final. An attempt
    /// that a crash or a shutdown cuts short has not failed, and runs again under any policy: make its
    /// effects idempotent with [`Run::id`](crate::durable::Run::id).
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const PING: JobName<()> = JobName::new("ping").retry(Retry::never());
    ///
    /// let down = async |_| Err(JobError::new("no route"));
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(PING, down).start().await?;
    /// jobs.schedule(PING, "a", Schedule::after(Duration::ZERO), &()).await?;
    /// clock.advance(Duration::from_secs(1)).await;
    /// assert_eq!(jobs.get(PING, "a").await?.unwrap().state(), JobState::Failed);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    #[must_use]
    pub const fn retry(mut self, retry: Retry) -> Self {
        self.attempts.retry = Some(retry);
        self
    }

    /// How long each attempt may take in all, unless [its job says otherwise](crate::When::timeout).
    ///
    /// With no timeout here or on its pool, an attempt times out an hour after it began, last
    /// [reported progress](crate::durable::Run::report_progress) or last saved a checkpoint.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const EXPORT: JobName<()> = JobName::new("export").timeout(Duration::from_secs(60));
    ///
    /// let hangs = async |_| std::future::pending().await;
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(EXPORT, hangs).start().await?;
    /// jobs.schedule(EXPORT, "a", Schedule::after(Duration::ZERO), &()).await?;
    /// clock.advance(Duration::from_millis(60_500)).await;
    /// assert_eq!(jobs.get(EXPORT, "a").await?.unwrap().error(), Some("the attempt timed out"));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    #[must_use]
    pub const fn timeout(mut self, timeout: Duration) -> Self {
        self.attempts.timeout = Some(timeout);
        self
    }

    pub(super) const fn retyped<R>(self) -> JobName<T, R> {
        JobName { name: self.name, attempts: self.attempts, rules: self.rules, types: PhantomData }
    }

    /// Fills in what a call leaves open.
    pub(super) fn complete(&self, mut plan: Plan) -> Plan {
        if self.attempts != Attempts::default() {
            let options = plan.options.get_or_insert_default();
            options.attempts = options.attempts.or(self.attempts);
        }
        plan
    }

    /// The name as it is stored.
    pub const fn as_str(&self) -> &'static str {
        self.name
    }
}

impl<T, O> AsRef<str> for JobName<T, O> {
    fn as_ref(&self) -> &str {
        self.name
    }
}

impl<T, O> Clone for JobName<T, O> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, O> Copy for JobName<T, O> {}

impl<T, O> fmt::Display for JobName<T, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

impl<T, O> fmt::Debug for JobName<T, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JobName").field(&self.name).finish()
    }
}
