//! A stored job as users read it.

use std::{ops::RangeInclusive, sync::Arc};

use fastrand::Rng;
use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::causes::kept_error;
use crate::{
    durable::{
        error::StoreError,
        format::{JobKey, JobState, Lease, Micros, Row, RunOutcome, Stage},
        model::{DecodedJob, Upcoming},
    },
    trace::TraceContext,
};

/// A stored job, as it was when it was read.
///
/// With the feature `serde` it serializes where the job stands, but not its payload, schedule,
/// revision, trace, last outcome, lease, parent or signals.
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
/// let hour = Duration::from_secs(3600);
/// jobs.declare(MAIL, "digest", 7, Schedule::every(hour).group("acme"), &()).await?;
/// clock.advance(hour + hour / 2).await;
///
/// let job = jobs.get(MAIL, "digest").await?.unwrap();
/// assert_eq!((job.group(), job.revision(), job.paused_at()), (Some("acme"), Some(7), None));
/// assert_eq!(job.last_outcome(), Some(RunOutcome::Finished));
/// assert!(job.last_ended_at() < job.due_time());
/// assert_eq!((job.progress(), job.backfill_next(), job.trace_context()), (None, None, None));
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct JobInfo {
    name: String,
    key: String,
    state: JobState,
    priority: i8,
    #[cfg_attr(feature = "serde", serde(skip))]
    payload: Arc<str>,
    due_time: Option<Timestamp>,
    attempts: u32,
    error: Option<String>,
    failed_at: Option<Timestamp>,
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    group: Option<String>,
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    paused_at: Option<Timestamp>,
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    progress: Option<(u64, u64)>,
    #[cfg_attr(feature = "serde", serde(skip))]
    latest: Option<(RunOutcome, Timestamp)>,
    #[cfg_attr(feature = "serde", serde(skip))]
    revision: Option<u32>,
    #[cfg_attr(feature = "serde", serde(skip))]
    backfill: Option<Timestamp>,
    #[cfg_attr(feature = "serde", serde(skip))]
    upcoming: Option<Upcoming>,
    #[cfg_attr(feature = "serde", serde(skip))]
    trace: Option<TraceContext>,
    #[cfg_attr(feature = "serde", serde(skip))]
    parent: Option<JobKey>,
    #[cfg_attr(feature = "serde", serde(skip))]
    signals: usize,
    #[cfg_attr(feature = "serde", serde(skip))]
    failure: Option<String>,
    #[cfg_attr(feature = "serde", serde(skip))]
    lease: Option<Lease>,
    #[cfg_attr(feature = "serde", serde(skip))]
    is_stopping: bool,
    #[cfg_attr(feature = "serde", serde(skip))]
    repeats: bool,
    #[cfg_attr(feature = "serde", serde(skip))]
    last_success: Option<Timestamp>,
    #[cfg_attr(feature = "serde", serde(skip))]
    backfill_range: Option<RangeInclusive<Timestamp>>,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) success_due: Option<Timestamp>,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) is_unreadable: bool,
}

impl JobInfo {
    pub(super) fn new((key, row): (JobKey, Row)) -> Self {
        let job = DecodedJob::decode(&row, Rng::with_seed(0)).ok();
        let job = job.as_ref();
        let ties = job.and_then(|job| job.progress.ties.as_deref());
        let backfill = job.and_then(|job| job.progress.backfill.as_deref());
        JobInfo {
            failure: kept_error(&row),
            lease: job.and_then(|job| job.progress.runs.iter().find_map(|run| run.lease.clone())),
            is_stopping: row.stage == Stage::Cancelled,
            repeats: job.is_some_and(|job| job.spec.repeats()),
            last_success: job.and_then(DecodedJob::last_success).map(Micros::timestamp),
            backfill_range: backfill.map(|it| it.asked.0.timestamp()..=it.end.timestamp()),
            success_due: job.and_then(DecodedJob::success_due).map(Micros::timestamp),
            is_unreadable: job.is_none_or(|job| job.unreadable().is_some()),
            name: key.name.to_string(),
            key: key.key.to_string(),
            state: row.stage.state(),
            priority: row.priority,
            payload: row.payload.unwrap_or_default(),
            due_time: job.map_or(row.next_at, DecodedJob::next_run).map(Micros::timestamp),
            attempts: job.map_or(0, DecodedJob::attempts),
            error: row.error,
            failed_at: row.failed_at.map(Micros::timestamp),
            group: row.group.as_deref().map(Into::into),
            paused_at: row.paused_at.map(Micros::timestamp),
            progress: job.and_then(|job| job.progress.runs.iter().find_map(|run| run.done)),
            latest: job.and_then(DecodedJob::latest).map(|(outcome, at)| (outcome, at.timestamp())),
            revision: row.revision.and_then(|revision| revision.try_into().ok()),
            backfill: job.and_then(|job| Some(job.progress.backfill.as_ref()?.next?.timestamp())),
            upcoming: job.map(DecodedJob::upcoming),
            trace: job.and_then(|job| job.spec.trace()?.context.clone()),
            parent: ties.and_then(|it| Some(it.parent.as_ref()?.job.clone())),
            signals: ties.map_or(0, |it| it.signals()),
        }
    }

    /// The job's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The job's key.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Where the job stands.
    pub fn state(&self) -> JobState {
        self.state
    }

    /// The job's priority. Lower goes first.
    pub fn priority(&self) -> i8 {
        self.priority
    }

    /// Decodes the payload.
    ///
    /// # Errors
    ///
    /// [`StoreError::Payload`] if the stored JSON is not a `T`.
    pub fn payload<T: DeserializeOwned>(&self) -> Result<T, StoreError> {
        serde_json::from_str(&self.payload).map_err(|cause| StoreError::Payload(cause.to_string()))
    }

    /// The payload as it is stored.
    pub fn payload_json(&self) -> &str {
        &self.payload
    }

    /// When the next occurrence or retry is due, without jitter, or its workflow's sleep or timeout ends.
    pub fn due_time(&self) -> Option<Timestamp> {
        self.due_time
    }

    /// How many attempts have ended at the oldest unfinished occurrence, or else at the one that
    /// failed for good. It is 0 for a job that has finished.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Why the latest attempt failed, or else why the kept failure did. At most 4 KiB is stored.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    /// When an occurrence failed for good, if that failure is still kept. A repeating job keeps
    /// its latest one, even while its schedule goes on.
    pub fn failed_at(&self) -> Option<Timestamp> {
        self.failed_at
    }

    /// The job's [group](crate::When::group).
    pub fn group(&self) -> Option<&str> {
        self.group.as_deref()
    }

    /// When the job itself was [paused](crate::durable::Action::Pause), if it still is.
    pub fn paused_at(&self) -> Option<Timestamp> {
        self.paused_at
    }

    /// How much of its oldest unfinished run is done, and of how much, as that has
    /// [reported](crate::durable::Run::report_progress).
    pub fn progress(&self) -> Option<(u64, u64)> {
        self.progress
    }

    /// How its latest attempt ended. The [history](crate::durable::Jobs::history) has the rest.
    pub fn last_outcome(&self) -> Option<RunOutcome> {
        self.latest.map(|(outcome, _)| outcome)
    }

    /// When its latest attempt ended.
    pub fn last_ended_at(&self) -> Option<Timestamp> {
        self.latest.map(|(_, at)| at)
    }

    /// The revision of a job that was [declared](crate::durable::Jobs::declare).
    pub fn revision(&self) -> Option<u32> {
        self.revision
    }

    /// The occurrence that a [backfill](crate::durable::Action::Backfill) will run next.
    pub fn backfill_next(&self) -> Option<Timestamp> {
        self.backfill
    }

    /// The [trace context](crate::When::trace_context) that it was stored with.
    pub fn trace_context(&self) -> Option<&TraceContext> {
        self.trace.as_ref()
    }

    /// The name and the key of the job whose workflow [started](crate::durable::Run::start) it.
    pub fn parent(&self) -> Option<(&str, &str)> {
        self.parent.as_ref().map(|job| (&*job.name, &*job.key))
    }

    /// How many [signals](crate::durable::Signal) it has been sent, and has yet to receive.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const ORDER: JobName<()> = JobName::new("order");
    ///
    /// let jobs = Jobs::builder(&timers, Store::memory()).start().await?;
    /// jobs.schedule(ORDER, "7", Schedule::after(Duration::ZERO), &()).await?;
    /// jobs.signal(&Signal::from_json("order", "7", "shipped", "null")?).await?;
    /// assert_eq!(jobs.get(ORDER, "7").await?.unwrap().pending_signals(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn pending_signals(&self) -> usize {
        self.signals
    }

    /// The error of the failure that it keeps. [`error`](JobInfo::error) may be that of a later run.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const SYNC: JobName<()> = JobName::new("sync").retry(Retry::never());
    ///
    /// let jobs = Jobs::builder(&timers, Store::memory());
    /// let jobs = jobs.handler(SYNC, async |_| Err(JobError::new("no route"))).start().await?;
    /// jobs.declare(SYNC, "hourly", 1, Schedule::every(Duration::from_secs(3600)), &()).await?;
    /// clock.advance(Duration::from_secs(3600)).await;
    ///
    /// let job = jobs.get(SYNC, "hourly").await?.unwrap();
    /// assert_eq!((job.state(), job.failure()), (JobState::Scheduled, Some("no route")));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// When it last succeeded.
    pub fn last_success(&self) -> Option<Timestamp> {
        self.last_success
    }

    /// Whether it has a schedule that repeats.
    pub fn repeats(&self) -> bool {
        self.repeats
    }

    /// The replica that holds its attempt.
    pub fn replica(&self) -> Option<&str> {
        self.lease.as_ref()?.by.as_deref()
    }

    /// When that attempt began. It is known once the attempt's lease has been renewed.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const EXPORT: JobName<()> = JobName::new("export");
    ///
    /// let export = async |run: Run<()>| Ok(run.state::<Timers>()?.sleep(Duration::from_secs(600)).await);
    /// let jobs = Jobs::builder(&timers, Store::memory()).state(timers.clone()).lease(Duration::from_secs(30));
    /// let jobs = jobs.handler(EXPORT, export).start().await?;
    /// let began = timers.wall_time();
    /// jobs.schedule(EXPORT, "a", Schedule::after(Duration::ZERO), &()).await?;
    /// clock.advance(Duration::from_secs(60)).await;
    /// assert_eq!(jobs.get(EXPORT, "a").await?.unwrap().running_since(), Some(began));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn running_since(&self) -> Option<Timestamp> {
        Some(self.lease.as_ref()?.since?.timestamp())
    }

    /// Whether it was cancelled, and its attempt has yet to stop. Only [`Query::stopping`](crate::durable::Query::stopping)
    /// finds such a job, and has an example.
    pub fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    /// The range of its backfill, in which [`backfill_next`](JobInfo::backfill_next) shows how far that is.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const REPORT: JobName<()> = JobName::new("report");
    ///
    /// let (hour, now) = (Duration::from_secs(3600), timers.wall_time());
    /// let jobs = Jobs::builder(&timers, Store::memory()).start().await?;
    /// jobs.declare(REPORT, "a", 1, Schedule::cron("0 * * * *".parse()?), &()).await?;
    /// let yesterday = now - 48 * hour..=now - 24 * hour;
    /// jobs.act(REPORT, "a", Action::backfill(yesterday.clone(), hour)).await?;
    /// assert_eq!(jobs.get(REPORT, "a").await?.unwrap().backfill_range(), Some(yesterday));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn backfill_range(&self) -> Option<RangeInclusive<Timestamp>> {
        self.backfill_range.clone()
    }

    /// Its schedule in plain English. The words may change in any release.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use actix_chime::{durable::*, *};
    /// # const MAIL: JobName<()> = JobName::new("mail");
    /// # let timers = TimerActor::builder().start()?;
    /// # let jobs = Jobs::builder(&timers, Store::memory()).start().await?;
    /// let nightly = Schedule::cron(Cron::new("30 2 * * *", "UTC")?);
    /// jobs.declare(MAIL, "digest", 1, nightly, &()).await?;
    /// assert!(jobs.get(MAIL, "digest").await?.unwrap().describe_schedule().contains("02:30"));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn describe_schedule(&self) -> String {
        self.upcoming
            .as_ref()
            .map_or("a schedule that this build cannot read".into(), Upcoming::describe)
    }

    /// When its next occurrences are due, without jitter, up to `most` and at most 1,000. A fixed
    /// delay knows only the first.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # const MAIL: JobName<()> = JobName::new("mail");
    /// # let timers = TimerActor::builder().start()?;
    /// # let jobs = Jobs::builder(&timers, Store::memory()).start().await?;
    /// let hour = Duration::from_secs(3600);
    /// jobs.declare(MAIL, "digest", 1, Schedule::every(hour).limit(2), &()).await?;
    /// let job = jobs.get(MAIL, "digest").await?.unwrap();
    /// let first = job.due_time().unwrap();
    /// assert_eq!(job.next_times(5), [first, first + hour]);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn next_times(&self, most: usize) -> Vec<Timestamp> {
        let times = self.upcoming.iter().flat_map(|it| it.times(most.min(1000)));
        times.map(Micros::timestamp).collect()
    }
}
