//! Reading a job's result, and waiting for it.

use std::{error::Error, fmt, time::Duration};

use futures::future::OptionFuture;
use serde::de::DeserializeOwned;

use super::{encode::decode_output, jobs::Jobs, name::JobName};
use crate::{
    durable::{
        error::StoreError,
        format::{JobEnd, JobKey, Json, Progress, RunOutcome},
        model::end_of,
        service::{ResultWatch, ServiceStatus},
        store::{HistoryScan, InboxScan, ResultRead},
        transaction::{Answer, Op},
    },
    schedule::Deadline,
};

/// How long a caller hopes that this process itself ends the job, before it asks the store to announce that: while
/// the job has yet to begin, and then while this process runs it.
const LOCAL_PATIENCE: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(1)];

/// How often a caller looks again if nothing can be announced, or the store is down.
const RECHECK: Duration = Duration::from_millis(250);

/// Why a job has no result.
///
/// [`Jobs::await_result`] has an example.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResultError {
    /// The job has yet to end.
    Unfinished,
    /// It has failed for good, with this error.
    Failed(String),
    /// It was cancelled or deleted before it had ended.
    Cancelled,
    /// There is no such job, or it has been forgotten.
    NotFound,
    /// The store could not be asked, or the result does not decode.
    Store(StoreError),
}

impl fmt::Display for ResultError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ResultError::Unfinished => f.write_str("the job has not ended"),
            ResultError::Failed(error) => write!(f, "the job has failed: {error}"),
            ResultError::Cancelled => f.write_str("the job was cancelled"),
            ResultError::NotFound => f.write_str("there is no such job"),
            ResultError::Store(error) => error.fmt(f),
        }
    }
}

impl Error for ResultError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        if let ResultError::Store(error) = self { error.source() } else { None }
    }
}

impl From<StoreError> for ResultError {
    fn from(error: StoreError) -> Self {
        ResultError::Store(error)
    }
}

impl JobEnd {
    pub(super) fn into_result(self) -> Result<Json, ResultError> {
        match self {
            JobEnd::Finished(json) => Ok(json),
            JobEnd::Failed(error) => Err(ResultError::Failed(error)),
            JobEnd::Cancelled => Err(ResultError::Cancelled),
            JobEnd::LeftOut => Err(ResultError::NotFound),
        }
    }
}

impl Jobs {
    /// What a job's handler has returned. For a repeating job, that is of its latest attempt.
    ///
    /// [`await_result`](Jobs::await_result) has an example.
    ///
    /// # Errors
    ///
    /// A [`ResultError`] that says why there is none.
    pub fn result<T, O: DeserializeOwned>(
        &self,
        name: JobName<T, O>,
        key: &str,
    ) -> impl Future<Output = Result<O, ResultError>> + Send + use<T, O> {
        let (jobs, job) = (self.clone(), JobKey::new(name.as_str(), key));
        async move { Ok(decode_output(&jobs.read_result(&job?).await?)?) }
    }

    /// The same as it is stored, for a tool that does not know its type.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const QUOTE: JobName<(), (u32, bool)> = JobName::new("quote").with_output();
    ///
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(QUOTE, async |_| Ok((600, true))).start().await?;
    /// jobs.schedule(QUOTE, "cart-7", Schedule::after(Duration::ZERO), &()).await?;
    /// clock.advance(Duration::ZERO).await;
    /// assert_eq!(jobs.result_json("quote", "cart-7").await?, "[600,true]");
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`result`](Jobs::result).
    pub fn result_json<N: AsRef<str>>(
        &self,
        name: N,
        key: &str,
    ) -> impl Future<Output = Result<String, ResultError>> + Send + use<N> {
        let (jobs, job) = (self.clone(), JobKey::new(name.as_ref(), key));
        async move { Ok(jobs.read_result(&job?).await?.get().into()) }
    }

    /// Waits for a job to end, in any process, until a deadline such as a `Duration`. It waits through retries and
    /// through an outage of the store. If the job is replaced meanwhile, it waits for the new one.
    ///
    /// The end is announced, so this does not poll. Only on a SQLite file, and with
    /// [`poll_only`](crate::durable::JobsBuilder::poll_only), an end in another process is found by looking four
    /// times a second. A handler that calls this keeps its worker: there, [start a child](crate::durable::Run::start).
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const DOUBLE: JobName<u32, u32> = JobName::new("double").with_output();
    ///
    /// let jobs = Jobs::builder(&timers, Store::memory());
    /// let jobs = jobs.handler(DOUBLE, async |run| Ok(2 * run.payload())).start().await?;
    /// let minute = Duration::from_secs(60);
    ///
    /// jobs.schedule(DOUBLE, "now", Schedule::after(Duration::ZERO), &21).await?;
    /// assert_eq!(jobs.await_result(DOUBLE, "now", minute).await, Ok(42));
    ///
    /// jobs.schedule(DOUBLE, "later", Schedule::after(minute), &4).await?;
    /// assert_eq!(jobs.result(DOUBLE, "later").await, Err(ResultError::Unfinished));
    /// jobs.cancel(DOUBLE, "later").await?;
    /// assert_eq!(jobs.await_result(DOUBLE, "later", minute).await, Err(ResultError::Cancelled));
    /// assert_eq!(jobs.await_result(DOUBLE, "never", minute).await, Err(ResultError::NotFound));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`result`](Jobs::result). It is [`Unfinished`](ResultError::Unfinished) only after the deadline.
    pub fn await_result<T, O: DeserializeOwned, D: Into<Deadline>>(
        &self,
        name: JobName<T, O>,
        key: &str,
        until: D,
    ) -> impl Future<Output = Result<O, ResultError>> + Send + use<T, O, D> {
        let (jobs, job) = (self.clone(), JobKey::new(name.as_str(), key));
        let deadline = self.0.mailbox.timers.sleep(until);
        async move {
            let job = job?;
            let json = tokio::select! {
                biased;
                result = jobs.watch_result(&job) => result,
                () = deadline => jobs.read_result(&job).await,
            };
            Ok(decode_output(&json?)?)
        }
    }

    async fn read_row(&self, job: &JobKey) -> Result<ResultRead, StoreError> {
        let (waiters, answer) = (self.0.waiters.clone(), self.0.waiters.ask(job));
        // Another caller's read may bring this one's answer.
        let _hold = self.0.mailbox.timers.clock().hold();
        self.ask(|database| {
            Box::pin(async move {
                waiters.read(database).await;
                Ok(())
            })
        })
        .await?;
        answer.await.unwrap_or(Err(StoreError::ShutDown))
    }

    /// The job as it is once its messages have been applied.
    async fn read_settled(&self, job: &JobKey) -> Result<ResultRead, StoreError> {
        let found = self.read_row(job).await?;
        if found.has_messages {
            self.apply_messages(InboxScan::of_job(job)).await?;
        } else if found.row.is_none() {
            // A call of this process that stores the job may be on its way. This one comes after it.
            self.call(job.clone(), Op::ApplyMessages).await?;
        } else {
            return Ok(found);
        }
        self.read_row(job).await
    }

    async fn read_result(&self, job: &JobKey) -> Result<Json, ResultError> {
        self.result_of(job, &self.read_settled(job).await?).await
    }

    async fn result_of(&self, job: &JobKey, found: &ResultRead) -> Result<Json, ResultError> {
        let ResultRead { row: Some(row), result, .. } = found else {
            let scan =
                HistoryScan { key: Some(job.key.clone()), ..HistoryScan::of_name(&job.name, 1) };
            let last = self.ask(|database| database.history(scan)).await?.pop();
            let was_cancelled = last.is_some_and(|(.., it)| it.outcome == RunOutcome::Cancelled);
            return Err(if was_cancelled { ResultError::Cancelled } else { ResultError::NotFound });
        };
        let result =
            result.as_deref().map(Json::parse).transpose().map_err(StoreError::unreadable)?;
        end_of(row, result).ok_or(ResultError::Unfinished)?.into_result()
    }

    async fn watch_result(&self, job: &JobKey) -> Result<Json, ResultError> {
        let mut watch = self.0.waiters.watch(job);
        let mut patience = LOCAL_PATIENCE.map(|it| self.0.handled.runs(&job.name).then_some(it));
        loop {
            match self.look_and_wait(job, &mut watch, &mut patience).await {
                Err(ResultError::Unfinished) => {}
                Err(ResultError::Store(error)) if error.is_outage() => self.sleep(RECHECK).await,
                result => return result,
            }
        }
    }

    /// If the job has not ended, waits until it may have, and says that it is unfinished.
    async fn look_and_wait(
        &self,
        job: &JobKey,
        watch: &mut ResultWatch,
        [before, during]: &mut [Option<Duration>; 2],
    ) -> Result<Json, ResultError> {
        let found = self.read_settled(job).await?;
        let result = self.result_of(job, &found).await;
        let (Err(ResultError::Unfinished), Some(row)) = (&result, &found.row) else {
            return result;
        };
        let patience = match row.has_lease() {
            true => during.take_if(|_| {
                Progress::leases_of(row.progress.as_deref()).is_leased_by(&self.0.rules.replica)
            }),
            false => before.take(),
        };
        let time = match patience {
            Some(time) => Some(time),
            None if !self.hears_of_ends().await? => Some(RECHECK),
            None if self.call(job.clone(), Op::Await).await? == Answer::Done(true) => None,
            None => return Err(ResultError::Unfinished),
        };
        self.changes_within(watch, time).await?;
        Err(ResultError::Unfinished)
    }

    async fn hears_of_ends(&self) -> Result<bool, StoreError> {
        let announces = self.ask(|database| Box::pin(async { Ok(database.traits().announces) }));
        Ok(!self.0.is_poll_only && announces.await?)
    }

    /// The time is real time.
    async fn changes_within(
        &self,
        watch: &mut ResultWatch,
        time: Option<Duration>,
    ) -> Result<(), StoreError> {
        tokio::select! {
            biased;
            () = watch.changed() => Ok(()),
            error = ServiceStatus::why_closed(self.0.status.clone()) => Err(error),
            Some(()) = OptionFuture::from(time.map(|time| self.sleep(time))) => Ok(()),
        }
    }
}
