//! Steps that run users' code.

use std::{
    fmt,
    future::poll_fn,
    marker::PhantomData,
    panic::AssertUnwindSafe,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
    time::Duration,
};

use futures::{FutureExt, future::LocalBoxFuture};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    entered::{Deferred, EnteredStep, stopped},
    working::as_work,
};
use crate::{
    durable::{
        api::{
            completion::Completion,
            context::RunContext,
            encode::{decode_output, encode_output},
            replay::StepTry,
            run::Run,
        },
        error::StoreError,
        format::Json,
        journal::{Journal, Progressed, Worked, halted},
    },
    job::{Attempt, JobError, JobFailureKind, JobResult, Outcome},
    panic::panic_message,
    schedule::{Attempts, Retry},
};

/// One try at a [step](Run::step) whose result is an `O`, as its body gets it.
///
/// [`Run::step`] has an example.
pub struct Step<O> {
    context: Arc<RunContext>,
    name: Arc<str>,
    this_try: StepTry,
    output: PhantomData<fn(O)>,
}

impl<O: Serialize> Step<O> {
    /// The step's idempotency key: its run's [id](Run::id), a dash and its name. It is the same for every try.
    ///
    /// A crash after the body's effect and before the step's commit runs the body again, so give this to whatever
    /// must happen only once.
    pub fn id(&self) -> String {
        format!("{}-{}", self.context.claim().run, self.name)
    }

    /// Which try this is, from 1. Only those that failed are counted.
    pub fn attempt(&self) -> u32 {
        self.this_try.failures.saturating_add(1)
    }

    /// Whether a failure of this try would be final, by the step's retry policy.
    pub fn is_last_attempt(&self) -> bool {
        !Attempt::may_be_retried(&self.this_try.retry, self.this_try.failures)
    }

    /// The statement that records this result for the step, inside the application's transaction. Once that has
    /// committed, the step has succeeded, whatever its body goes on to return. Return the same result.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("shop.db");
    /// const ORDER: JobName<(), i64> = JobName::new("order").with_output();
    ///
    /// let db = rusqlite::Connection::open(&path)?;
    /// db.execute_batch("CREATE TABLE invoices (number INTEGER PRIMARY KEY)")?;
    ///
    /// let jobs = Jobs::builder(&timers, Store::sqlite(&path)).state(path).handler(ORDER, async |run| {
    ///     let invoice = run.step("invoice", async |step| {
    ///         let mut db = rusqlite::Connection::open(run.state::<std::path::PathBuf>()?)?;
    ///         let transaction = db.transaction()?;
    ///         transaction.execute("INSERT INTO invoices DEFAULT VALUES", [])?;
    ///         let done = step.completion(&transaction.last_insert_rowid())?;
    ///         transaction.execute(done.sqlite_sql(), [done.parameter()])?;
    ///         transaction.commit()?;
    ///         Err(JobError::new("the answer to the commit was lost"))
    ///     });
    ///     invoice.await
    /// });
    /// let jobs = jobs.start().await?;
    /// jobs.schedule(ORDER, "7", Schedule::after(Duration::ZERO), &()).await?;
    /// clock.advance(Duration::from_secs(3600)).await;
    ///
    /// assert_eq!(jobs.result(ORDER, "7").await, Ok(1));
    /// assert_eq!(db.query_row("SELECT count(*) FROM invoices", [], |row| row.get(0)), Ok(1));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// [`StoreError::Output`] for a result that is refused.
    pub fn completion(&self, output: &O) -> Result<Completion, StoreError> {
        self.this_try.has_statement.store(true, Relaxed);
        Completion::new(&self.context, &self.name, output)
    }
}

impl<O> fmt::Debug for Step<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step").field("name", &self.name).finish_non_exhaustive()
    }
}

struct StepSettings<'a, O> {
    context: Arc<RunContext>,
    name: Arc<str>,
    attempts: Attempts,
    body: Box<dyn FnOnce(Step<O>) -> LocalBoxFuture<'a, JobResult<O>> + 'a>,
}

/// The future of a [step](Run::step).
///
/// [`Run::step`] has an example.
#[must_use = "a step does nothing until it is awaited"]
pub struct StepFuture<'a, O>(Deferred<'a, StepSettings<'a, O>, JobResult<O>>);

impl<T> Run<T> {
    /// Runs `body`, commits its result, and returns that. A later attempt at this run gets the result without running
    /// the body. That makes the handler a *workflow*: it starts from the top after each crash and each wait, so
    /// whatever has an effect, or could come out differently, belongs in a step.
    ///
    /// Steps are found by their names, so a deploy may add, remove or reorder them, and they may run side by side
    /// under `join!`. A name is 1 to 128 bytes, and is used once in a run: in a loop, give each its own. A step that
    /// the handler drops, as `select!` and `try_join!` do, stays pending at a replay, so that takes the same branch.
    ///
    /// A body that fails, panics or times out is tried again by the step's own policy, and the workflow holds no
    /// worker meanwhile.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const ORDER: JobName<u64, String> = JobName::new("order").with_output();
    ///
    /// async fn order(run: Run<u64>) -> JobResult<String> {
    ///     let shelf = run.step("reserve", async |_| Ok(17)).await?;
    ///     let charge = run.step("charge", async |step| -> JobResult {
    ///         assert!(step.id().ends_with("-charge") && step.is_last_attempt() == (step.attempt() == 3));
    ///         Err(JobError::new("the gateway is down"))
    ///     });
    ///     if let Err(error) = charge.retry(Retry::attempts(3)).timeout(Duration::from_secs(30)).await {
    ///         run.step("release", async |_| Ok(())).await?;
    ///         return Ok(format!("shelf {shelf} released: {error}"));
    ///     }
    ///     Ok("charged".into())
    /// }
    ///
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(ORDER, order).start().await?;
    /// jobs.schedule(ORDER, "7", Schedule::after(Duration::ZERO), &4200).await?;
    /// clock.advance(Duration::from_secs(60)).await;
    /// assert_eq!(jobs.result(ORDER, "7").await?, "shelf 17 released: the gateway is down");
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// Only the body's last error, once the step has failed for good. It has that error's text and kind, and a replay
    /// gets the same. It is permanent, so returning it fails the job.
    ///
    /// A mistake in the workflow, such as a name that is used twice, a step inside another step or in a spawned task,
    /// a result past [`MAX_RESULT`](crate::durable::MAX_RESULT), or more than 64 MiB of results in one run, fails the
    /// job without returning. A recorded result that no longer decodes holds the run for a replica that can read it.
    ///
    /// # Panics
    ///
    /// In a blocking handler, as does every part of a workflow.
    pub fn step<'a, O, F>(
        &self,
        name: impl AsRef<str>,
        body: impl FnOnce(Step<O>) -> F + 'a,
    ) -> StepFuture<'a, O>
    where
        O: Serialize + DeserializeOwned + 'a,
        F: Future<Output = JobResult<O>> + 'a,
    {
        StepFuture(Deferred::new(StepSettings {
            context: self.context.clone(),
            name: name.as_ref().into(),
            attempts: Attempts::default(),
            body: Box::new(|step| async { body(step).await }.boxed_local()),
        }))
    }
}

impl<O> StepFuture<'_, O> {
    /// How the step is tried again. The default is its job's policy, with a count of its own.
    pub fn retry(self, retry: Retry) -> Self {
        let mut settings = self.0.into_settings();
        settings.attempts.retry = Some(retry);
        StepFuture(Deferred::new(settings))
    }

    /// How long each try may take, after which its body is dropped. The job's own timeout holds as well, and counts
    /// as the timeout of each body that is running: by default, an hour since a step last ended or progress was reported.
    pub fn timeout(self, timeout: Duration) -> Self {
        let mut settings = self.0.into_settings();
        settings.attempts.timeout = Some(timeout);
        StepFuture(Deferred::new(settings))
    }
}

impl<'a, O: Serialize + DeserializeOwned + 'a> Future for StepFuture<'a, O> {
    type Output = JobResult<O>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<JobResult<O>> {
        self.0.poll(StepSettings::run, cx)
    }
}

impl<O> fmt::Debug for StepFuture<'_, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StepFuture").finish_non_exhaustive()
    }
}

impl<O: Serialize + DeserializeOwned> StepSettings<'_, O> {
    async fn run(self) -> JobResult<O> {
        let name = self.name.clone();
        let mut step = EnteredStep::enter(self.context.clone(), name.clone()).await;
        step.or_halt(self.attempts.check().map_err(|cause| halted(&name, cause))).await;
        let mut worked = step.resolve(false, |journal, _| journal.work(&name)).await;
        if let Worked::Run { failures } = worked {
            let this_try = self.begin(&mut step, failures).await;
            let outcome = self.try_once(&step, &this_try).await;
            let mut outcome = Some(step.or_halt(outcome).await);
            step.with(|state| state.tries.remove(&name));
            let ask = |journal: &mut Journal, _| match outcome.take() {
                Some(it) => Ok(Progressed::Save(this_try.record(journal, &name, it))),
                None => journal.work(&name),
            };
            worked = step.resolve(false, ask).await;
        }
        let result = match worked {
            Worked::Finished(json) => Ok(step
                .or_halt(decode_output(&json).map_err(|it| Journal::unreadable(&name, it)))
                .await),
            Worked::Failed(error) => Err(error),
            // An attempt tries a step once. Only a made-up run skips the wait after a snooze.
            Worked::Run { .. } => Err(JobError::permanent("the step has snoozed")),
        };
        step.deliver(result)
    }

    /// Never returns if the replica is draining, since the end of its grace could cut the body off.
    async fn begin(&self, step: &mut EnteredStep, failures: u32) -> StepTry {
        let context = &self.context;
        let jobs = context.environment.jobs.get().filter(|_| context.timers().is_some());
        if jobs.is_some_and(|jobs| jobs.0.handled.is_draining()) {
            return step.or_halt(Err(stopped())).await;
        }
        // This step may undo one that was dropped, which a replay must then not run.
        if let Some(dropping) = step.with(|state| state.dropping.clone()) {
            step.committed(dropping).await;
        }
        let retry = self.attempts.retry.or(context.claim().attempts.retry);
        let retry = retry.filter(|_| context.timers().is_some()).unwrap_or_default();
        let this_try =
            StepTry { retry, failures, began: step.now(), has_statement: Arc::default() };
        step.with(|state| state.tries.insert(self.name.clone(), this_try.clone()));
        this_try
    }

    /// An error ends the attempt, with nothing recorded.
    async fn try_once(self, entered: &EnteredStep, this_try: &StepTry) -> JobResult<Outcome<Json>> {
        let StepSettings { context, name, attempts, body } = self;
        let step = Step {
            context: context.clone(),
            name,
            this_try: this_try.clone(),
            output: PhantomData,
        };
        let mut body = AssertUnwindSafe(body(step)).catch_unwind();
        let body = poll_fn(|cx| {
            context.replay.is_in_body.store(true, Relaxed);
            let poll = body.poll_unpin(cx);
            let has_no_step = context.replay.is_in_body.swap(false, Relaxed);
            if has_no_step || poll.is_ready() { poll.map(Ok) } else { Poll::Ready(Err(stopped())) }
        });
        let body = as_work(&context, body);
        let result = match context.timers().zip(attempts.timeout) {
            Some((timers, timeout)) => timers.timeout(timeout, body).await.ok(),
            None => Some(body.await),
        };
        let error = match result.transpose()? {
            Some(Ok(Ok(output))) => {
                // A result that would not decode at a replay is refused now.
                let json =
                    encode_output(&output).and_then(|json| decode_output::<O>(&json).map(|_| json));
                return json.map(Outcome::Finished).map_err(|it| halted(&entered.name, it));
            }
            // An error is most likely the body's way of stopping.
            Some(Ok(Err(error))) if entered.is_told_to_stop() && !error.0.is_permanent() => {
                return Err(stopped());
            }
            Some(Ok(Err(error))) => Some(error),
            Some(Err(panic)) => {
                Some(JobError::of(JobFailureKind::Panicked, panic_message(&*panic)))
            }
            None => None,
        };
        Ok(this_try.failed(error))
    }
}
