//! A job's name, with its payload type and how its jobs are attempted.

use std::{fmt, marker::PhantomData, time::Duration};

use crate::schedule::{Attempts, Plan, Retry};

/// The name under which jobs with payloads of type `T` are stored.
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
pub struct JobName<T> {
    name: &'static str,
    pub(super) attempts: Attempts,
    payload: PhantomData<fn(T) -> T>,
}

impl<T> JobName<T> {
    /// Names a kind of job. The name is checked when it is used.
    pub const fn new(name: &'static str) -> Self {
        JobName { name, attempts: Attempts { retry: None, timeout: None }, payload: PhantomData }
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

impl<T> AsRef<str> for JobName<T> {
    fn as_ref(&self) -> &str {
        self.name
    }
}

impl<T> Clone for JobName<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for JobName<T> {}

impl<T> fmt::Display for JobName<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

impl<T> fmt::Debug for JobName<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JobName").field(&self.name).finish()
    }
}
