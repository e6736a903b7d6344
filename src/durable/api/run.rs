//! What a handler is given.

use std::{
    fmt,
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::oneshot;

use crate::{
    durable::{
        error::StoreError, format::RunKey, model::Notes, runner::Input, service::RunContext,
        sizes::MAX_CHECKPOINT,
    },
    job::{JobError, JobFailureKind, JobResult},
    schedule::time::timestamp,
    trace::TraceContext,
};

/// Names one occurrence of a stored job. It is the same for every attempt, on every replica.
///
/// Use it as an idempotency key. It prints as 32 hexadecimal digits, and will in every release.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RunId {
    generation: i64,
    due: i64,
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}{:016x}", self.generation, self.due)
    }
}

impl fmt::Debug for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RunId({self})")
    }
}

/// One attempt at one occurrence of a stored job.
///
/// ```
/// # #[cfg(feature = "sqlite")]
/// # actix::System::new().block_on(async {
/// # use std::time::Duration;
/// # use actix_chime::{durable::*, *};
/// # const MAIL: JobName<()> = JobName::new("mail");
/// # let clock = ManualClock::new();
/// # let timers = TimerActor::builder().clock(&clock).start()?;
/// let parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
/// let jobs = Jobs::builder(&timers, Store::memory()).handler(MAIL, move |run| async move {
///     assert_eq!((run.name(), run.key(), run.group()), ("mail", "a", Some("acme")));
///     assert_eq!(run.trace_context().map(TraceContext::traceparent), Some(parent));
///     Ok(())
/// });
/// let jobs = jobs.start().await?;
///
/// let when = Schedule::after(Duration::ZERO).group("acme");
/// jobs.schedule(MAIL, "a", when.trace_context(TraceContext::new(parent, "")?), &()).await?;
/// clock.advance(Duration::from_secs(1)).await;
/// assert_eq!(jobs.get(MAIL, "a").await?.unwrap().state(), JobState::Finished);
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
pub struct Run<T> {
    payload: T,
    /// A panic leaves nothing of it half changed.
    context: AssertUnwindSafe<Arc<RunContext>>,
}

impl<T: Clone> Clone for Run<T> {
    fn clone(&self) -> Self {
        Run { payload: self.payload.clone(), context: AssertUnwindSafe(self.context.clone()) }
    }
}

impl<T: fmt::Debug> fmt::Debug for Run<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("Run");
        out.field("name", &self.name()).field("key", &self.key()).field("id", &self.id());
        out.field("attempt", &self.attempt())
            .field("payload", &self.payload)
            .finish_non_exhaustive()
    }
}

impl<T: DeserializeOwned> Run<T> {
    /// A payload that does not decode is no failure, since a newer replica may read it.
    pub(super) fn decode(context: &Arc<RunContext>) -> JobResult<Self> {
        let undecodable = |cause| {
            JobError::of(
                JobFailureKind::Unreadable,
                format!("the payload does not decode: {cause}"),
            )
        };
        let payload = serde_json::from_str(&context.claim.payload).map_err(undecodable)?;
        Ok(Run { payload, context: AssertUnwindSafe(context.clone()) })
    }
}

impl<T> Run<T> {
    /// The payload.
    pub fn payload(&self) -> &T {
        &self.payload
    }

    /// Takes the payload.
    pub fn into_payload(self) -> T {
        self.payload
    }

    /// The job's name.
    pub fn name(&self) -> &str {
        &self.context.claim.job.name
    }

    /// The job's key.
    pub fn key(&self) -> &str {
        &self.context.claim.job.key
    }

    /// The job's [group](crate::When::group).
    pub fn group(&self) -> Option<&str> {
        self.context.claim.group.as_deref()
    }

    /// The [trace context](crate::When::trace_context) that the job was stored with.
    pub fn trace_context(&self) -> Option<&TraceContext> {
        self.context.claim.trace.as_ref()?.context.as_ref()
    }

    /// The occurrence's id, which a retry, or a takeover after a crash, does not change.
    pub fn id(&self) -> RunId {
        let RunKey { generation, due } = self.context.claim.run;
        RunId { generation, due: due.0 }
    }

    /// Which attempt this is, from 1. One that a crash or a shutdown cut short is counted here,
    /// though not against the retry policy.
    pub fn attempt(&self) -> u32 {
        self.context.claim.attempt
    }

    /// When the occurrence was due, before any jitter.
    pub fn due_time(&self) -> Timestamp {
        self.context.claim.run.due.timestamp()
    }

    /// How many occurrences since the last run had no run of their own.
    pub fn missed(&self) -> u64 {
        self.context.claim.missed.count
    }

    /// When the first of the missed occurrences was due.
    pub fn first_missed_time(&self) -> Option<Timestamp> {
        (self.missed() > 0).then(|| timestamp(self.context.claim.missed.first))
    }

    /// Whether the attempt should stop: it timed out, its job was cancelled or replaced, another
    /// replica took it over, or a shutdown has stopped waiting for it.
    pub fn is_cancelled(&self) -> bool {
        self.context.cancelled.is_set()
    }

    /// Waits until the attempt [should stop](Run::is_cancelled), as one branch of a `select!`.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # const MAIL: JobName<()> = JobName::new("mail");
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(MAIL, async |run| {
    ///     run.cancelled().await;
    ///     Ok(())
    /// });
    /// let jobs = jobs.start().await?;
    /// jobs.schedule(MAIL, "a", Schedule::after(Duration::ZERO), &()).await?;
    /// clock.advance(Duration::from_secs(1)).await;
    ///
    /// assert_eq!(jobs.cancel(MAIL, "a").await?, CancelOutcome::Running);
    /// clock.advance(Duration::from_secs(1)).await;
    /// let history = jobs.history(History::of_job(MAIL, "a")).await?;
    /// assert_eq!(history.runs()[0].outcome(), RunOutcome::Cancelled);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn cancelled(&self) -> impl Future<Output = ()> + Send + use<T> {
        self.context.cancelled.clone().wait()
    }

    /// The error that says "not now": return it, and the occurrence runs again after `delay`, with
    /// the same [`attempt`](Run::attempt). It holds no worker and no place under a limit meanwhile.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # const MAIL: JobName<()> = JobName::new("mail");
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// let not_now = async |run: Run<()>| Err(run.snooze(Duration::from_secs(60)));
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(MAIL, not_now).start().await?;
    /// jobs.schedule(MAIL, "a", Schedule::after(Duration::ZERO), &()).await?;
    /// clock.advance(Duration::from_secs(1)).await;
    ///
    /// let job = jobs.get(MAIL, "a").await?.unwrap();
    /// assert_eq!((job.last_outcome(), job.attempts()), (Some(RunOutcome::Snoozed), 0));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn snooze(&self, delay: Duration) -> JobError {
        JobError::snooze(delay, ())
    }

    /// Says that `done` of `total` is done, for [`JobInfo::progress`](crate::durable::JobInfo::progress). It
    /// is stored within a second. Call it as often as you like: a step of under a thousandth is
    /// left out.
    ///
    /// Each call gives an attempt that has no [timeout](crate::durable::JobName::timeout) another hour.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # const MAIL: JobName<()> = JobName::new("mail");
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(MAIL, async |run| {
    ///     run.report_progress(3, 10);
    ///     std::future::pending().await
    /// });
    /// let jobs = jobs.start().await?;
    /// jobs.schedule(MAIL, "a", Schedule::after(Duration::ZERO), &()).await?;
    /// clock.advance(Duration::from_secs(2)).await;
    /// assert_eq!(jobs.get(MAIL, "a").await?.unwrap().progress(), Some((3, 10)));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn report_progress(&self, done: u64, total: u64) {
        self.context.has_progressed();
        let thousandths =
            (u128::from(done) * 1000).checked_div(total.into()).unwrap_or(done.into());
        let mark = (thousandths as u64).wrapping_add(1);
        if self.context.reported.swap(mark, Ordering::Relaxed) != mark {
            self.note(Notes { done: Some((done, total)), checkpoint: None }, None);
        }
    }

    /// Saves a value that later attempts at this occurrence read with
    /// [`checkpoint`](Run::checkpoint).
    ///
    /// Saving begins at once, so a blocking handler can drop the future. The future ends after the
    /// commit, and waits while the database is down.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # const MAIL: JobName<()> = JobName::new("mail");
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(MAIL, async |run| {
    ///     let sent = run.checkpoint::<u32>()?.unwrap_or(0) + 100;
    ///     run.save_checkpoint(&sent).await?;
    ///     Err(JobError::new(format!("cut off after {sent}")))
    /// });
    /// let jobs = jobs.start().await?;
    /// let when = Schedule::after(Duration::ZERO).retry(Retry::attempts(2));
    /// jobs.schedule(MAIL, "a", when, &()).await?;
    /// clock.advance(Duration::from_secs(2)).await;
    /// assert_eq!(jobs.get(MAIL, "a").await?.unwrap().error(), Some("cut off after 200"));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// [`StoreError::Checkpoint`] for a value that is refused, or [`StoreError::Superseded`].
    pub fn save_checkpoint<C: Serialize>(
        &self,
        checkpoint: &C,
    ) -> impl Future<Output = Result<(), StoreError>> + Send + use<T, C> {
        self.context.has_progressed();
        let (saved, is_saved) = oneshot::channel();
        let sent = match serde_json::to_string(checkpoint) {
            Ok(json) if json.len() <= MAX_CHECKPOINT => {
                self.note(Notes { done: None, checkpoint: Some(json.into()) }, Some(saved));
                Ok(())
            }
            Ok(json) => Err(format!(
                "it is {} bytes of JSON, and the limit is {MAX_CHECKPOINT}",
                json.len()
            )),
            Err(cause) => Err(cause.to_string()),
        };
        async move {
            sent.map_err(StoreError::Checkpoint)?;
            is_saved.await.map_err(|_| StoreError::Superseded)
        }
    }

    /// What an earlier attempt at this occurrence saved last.
    ///
    /// [`save_checkpoint`](Run::save_checkpoint) has an example.
    ///
    /// # Errors
    ///
    /// [`StoreError::Checkpoint`] if that is not a `C`.
    pub fn checkpoint<C: DeserializeOwned>(&self) -> Result<Option<C>, StoreError> {
        let checkpoint = self.context.claim.checkpoint.as_deref().map(serde_json::from_str);
        checkpoint.transpose().map_err(|cause| StoreError::Checkpoint(cause.to_string()))
    }

    fn note(&self, notes: Notes, saved: Option<oneshot::Sender<()>>) {
        (self.context.runner)(Input::Noted { token: self.context.claim.token, notes, saved });
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for RunId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
