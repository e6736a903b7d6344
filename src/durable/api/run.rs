//! What a handler is given.

use std::{
    any::{TypeId, type_name},
    fmt,
    future::poll_fn,
    panic::AssertUnwindSafe,
    pin::pin,
    sync::{Arc, atomic::Ordering},
    task::Poll,
    time::Duration,
};

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::oneshot;

use super::{completion::Completion, context::RunContext, jobs::Jobs};
use crate::{
    durable::{error::StoreError, format::RunKey, model::Notes, sizes::MAX_CHECKPOINT},
    job::{Attempt, JobError, JobFailureKind, JobResult},
    schedule::time::timestamp,
    trace::TraceContext,
};

/// Names one occurrence of a stored job. It is the same for every attempt, on every replica.
///
/// Use it as an idempotency key. It prints as 32 hexadecimal digits, and will in every release.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RunId(RunKey);

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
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
    pub(super) context: AssertUnwindSafe<Arc<RunContext>>,
}

impl<T: Clone> Clone for Run<T> {
    fn clone(&self) -> Self {
        Run::of(self.payload.clone(), &self.context)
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
        let payload = serde_json::from_str(&context.claim().payload).map_err(undecodable)?;
        Ok(Run::of(payload, context))
    }
}

impl<T> Run<T> {
    pub(super) fn of(payload: T, context: &Arc<RunContext>) -> Self {
        Run { payload, context: AssertUnwindSafe(context.clone()) }
    }

    /// The payload.
    pub fn payload(&self) -> &T {
        &self.payload
    }

    /// Takes the payload.
    pub fn into_payload(self) -> T {
        self.payload
    }

    /// The payload as it is stored, for [middleware](crate::durable::JobsBuilder::middleware), which has no other.
    pub fn payload_json(&self) -> &str {
        &self.context.claim().payload
    }

    /// The job's name.
    pub fn name(&self) -> &str {
        &self.context.claim().job.name
    }

    /// The job's key.
    pub fn key(&self) -> &str {
        let claim = self.context.claim();
        claim.own_key.as_ref().unwrap_or(&claim.job.key)
    }

    /// The job's [group](crate::When::group).
    pub fn group(&self) -> Option<&str> {
        self.context.claim().group.as_deref()
    }

    /// The [trace context](crate::When::trace_context) that the job was stored with.
    pub fn trace_context(&self) -> Option<&TraceContext> {
        self.context.claim().trace.as_ref()?.context.as_ref()
    }

    /// The occurrence's id, which a retry, or a takeover after a crash, does not change.
    pub fn id(&self) -> RunId {
        RunId(self.context.claim().run)
    }

    /// Which attempt this is, from 1. One that a crash or a shutdown cut short is counted here,
    /// though not against the retry policy.
    pub fn attempt(&self) -> u32 {
        self.context.claim().attempt
    }

    /// Whether a failure of this attempt would be final, by the retry policy.
    ///
    /// [`TestRun`](crate::durable::TestRun) has an example.
    pub fn is_last_attempt(&self) -> bool {
        let claim = self.context.claim();
        !Attempt::may_be_retried(&claim.attempts.retry.unwrap_or_default(), claim.failures)
    }

    /// Which occurrence of its series this is, from 1, counting those that were missed. An edit does not begin
    /// the count again. It is `None` for a run beside the schedule: one of a backfill, or from `RunNow`.
    ///
    /// [`TestRun`](crate::durable::TestRun) has an example.
    pub fn occurrence(&self) -> Option<u64> {
        Some(self.context.claim().number).filter(|&number| number > 0)
    }

    /// The `Jobs` that runs this attempt, to store other jobs with.
    ///
    /// [`state`](Run::state) has an example.
    ///
    /// # Panics
    ///
    /// In a [`TestRun`](crate::durable::TestRun) that was given none.
    pub fn jobs(&self) -> &Jobs {
        self.context
            .environment
            .jobs
            .get()
            .expect("this made-up run has no Jobs: call TestRun::jobs")
    }

    /// The value of this type that the builder [was given](crate::durable::JobsBuilder::state).
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// struct Config {
    ///     grace: Duration,
    /// }
    ///
    /// const SIGN_UP: JobName<()> = JobName::new("sign-up");
    /// const REMIND: JobName<()> = JobName::new("remind");
    ///
    /// async fn sign_up(run: Run<()>) -> JobResult {
    ///     let when = Schedule::after(run.state::<Config>()?.grace);
    ///     run.jobs().schedule_if_absent(REMIND, run.key(), when, &()).await?;
    ///     Ok(())
    /// }
    ///
    /// let jobs = Jobs::builder(&timers, Store::memory()).state(Config { grace: Duration::from_secs(60) });
    /// let jobs = jobs.handler(SIGN_UP, sign_up).start().await?;
    /// jobs.schedule(SIGN_UP, "user-42", Schedule::after(Duration::ZERO), &()).await?;
    /// clock.advance(Duration::ZERO).await;
    /// assert!(jobs.get(REMIND, "user-42").await?.is_some());
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// One that names the type, if there is no such value. The attempt is retried, so that a deploy can mend it.
    pub fn state<S: 'static>(&self) -> JobResult<&S> {
        let state = self.context.environment.states.get(&TypeId::of::<S>());
        let missing = || format!("JobsBuilder::state was given no {}", type_name::<S>());
        Ok(state.and_then(|state| state.downcast_ref()).ok_or_else(missing)?)
    }

    /// The statement that completes this run with this result, inside the application's transaction. Once that has
    /// committed, the run has succeeded, whatever the handler goes on to return.
    ///
    /// [`Completion`] has an example.
    ///
    /// # Errors
    ///
    /// [`StoreError::Output`] for a result that is refused, or is not of its name's type.
    pub fn completion<O: Serialize + 'static>(&self, output: &O) -> Result<Completion, StoreError> {
        let (id, name) = self.context.kind.output;
        if id != TypeId::of::<O>() {
            return Err(StoreError::Output(format!(
                "it is a {}, and not a {name}",
                type_name::<O>()
            )));
        }
        Completion::new(&self.context, "", output)
    }

    /// When the occurrence was due, before any jitter.
    pub fn due_time(&self) -> Timestamp {
        self.context.claim().run.due.timestamp()
    }

    /// How many occurrences since the last run had no run of their own.
    pub fn missed(&self) -> u64 {
        self.context.claim().missed.count
    }

    /// When the first of the missed occurrences was due.
    pub fn first_missed_time(&self) -> Option<Timestamp> {
        (self.missed() > 0).then(|| timestamp(self.context.claim().missed.first))
    }

    /// Whether the attempt should stop: it timed out, its job was cancelled or replaced, another
    /// replica took it over, or a shutdown has stopped waiting for it.
    pub fn is_cancelled(&self) -> bool {
        self.context.attempt.cancelled.is_set()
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
        let context = self.context.clone();
        async move {
            let mut told = pin!(context.attempt.cancelled.clone().wait());
            // This must not keep a workflow from giving up its worker.
            poll_fn(|cx| {
                if context.replay.is_probe(cx.waker()) {
                    Poll::Pending
                } else {
                    told.as_mut().poll(cx)
                }
            })
            .await;
        }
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
            self.context.note(Notes { done: Some((done, total)), ..Notes::default() }, None);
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
                self.context
                    .note(Notes { checkpoint: Some(json.into()), ..Notes::default() }, Some(saved));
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
            is_saved.await.map(drop).map_err(|_| StoreError::Superseded)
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
        let checkpoint = self
            .context
            .claim()
            .saved
            .as_ref()
            .and_then(|it| it.checkpoint())
            .map(serde_json::from_str);
        checkpoint.transpose().map_err(|cause| StoreError::Checkpoint(cause.to_string()))
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for RunId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
