//! The history of runs, as users read it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::listing::MAX_PAGE;
use crate::durable::{
    error::StoreError,
    format::{JobKey, Record, RunOutcome},
    store::{Database, HistoryScan, InboxScan},
};

/// Whose [history](crate::durable::Jobs::history) to read. It comes newest first, 100 entries to a page.
///
/// [`Jobs::history`](crate::durable::Jobs::history) has an example.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct History(HistoryScan);

impl History {
    /// That of all jobs with this name.
    pub fn of_name(name: impl AsRef<str>) -> Self {
        History(HistoryScan::of_name(name.as_ref(), 100))
    }

    /// That of one job, and of those that had its name and key before.
    pub fn of_job(name: impl AsRef<str>, key: &str) -> Self {
        History(HistoryScan { key: Some(key.into()), ..History::of_name(name).0 })
    }

    /// The most entries on the page, taken as at least 1 and at most 1,000.
    pub fn limit(self, limit: usize) -> Self {
        History(HistoryScan { limit: limit.clamp(1, MAX_PAGE), ..self.0 })
    }

    /// The messages that could add to it.
    pub(super) fn messages(&self) -> Result<InboxScan, StoreError> {
        let job = JobKey::new(&self.0.name, self.0.key.as_deref().unwrap_or("any"))?;
        Ok(if self.0.key.is_some() { InboxScan::of_job(&job) } else { InboxScan::all() })
    }

    pub(super) async fn page(self, database: &dyn Database) -> Result<HistoryPage, StoreError> {
        let History(scan) = self;
        // One entry more shows whether another page follows.
        let mut entries =
            database.history(HistoryScan { limit: scan.limit + 1, ..scan.clone() }).await?;
        let has_more = entries.len() > scan.limit;
        entries.truncate(scan.limit);
        let before = entries.last().map(|(id, _, record)| (record.ended, *id));
        let runs =
            entries.into_iter().map(|(_, job, record)| RunRecord::new(job, record)).collect();
        Ok(HistoryPage { runs, next: has_more.then_some(History(HistoryScan { before, ..scan })) })
    }
}

/// One page of a history.
///
/// [`Jobs::history`](crate::durable::Jobs::history) has an example.
#[derive(Debug, Clone)]
pub struct HistoryPage {
    runs: Vec<RunRecord>,
    next: Option<History>,
}

impl HistoryPage {
    /// The entries on this page, newest first.
    pub fn runs(&self) -> &[RunRecord] {
        &self.runs
    }

    /// What to ask for to get the next page, unless this is the last.
    pub fn next(&self) -> Option<History> {
        self.next.clone()
    }
}

/// An entry of the history, which is one attempt. Consecutive occurrences that never ran share one entry.
///
/// ```
/// # #[cfg(feature = "sqlite")]
/// # actix::System::new().block_on(async {
/// # use std::time::Duration;
/// # use actix_chime::{durable::*, *};
/// # const MAIL: JobName<()> = JobName::new("mail");
/// # let clock = ManualClock::new();
/// # let timers = TimerActor::builder().clock(&clock).start()?;
/// let bounce = async |_| Err(JobError::new("bounced"));
/// let jobs = Jobs::builder(&timers, Store::memory()).handler(MAIL, bounce);
/// let jobs = jobs.replica_name("worker-1").start().await?;
/// jobs.schedule(MAIL, "a", Schedule::after(Duration::ZERO), &()).await?;
/// clock.advance(Duration::from_secs(1)).await;
///
/// let page = jobs.history(History::of_name(MAIL)).await?;
/// let run = &page.runs()[0];
/// assert_eq!((run.name(), run.key(), run.replica()), ("mail", "a", Some("worker-1")));
/// assert_eq!((run.outcome(), run.error()), (RunOutcome::Retrying, Some("bounced")));
/// assert_eq!((run.attempt(), run.occurrences(), run.duration()), (Some(1), 1, Some(Duration::ZERO)));
/// assert!(run.due_time() <= run.ended_at() && run.started_at() == Some(run.ended_at()));
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct RunRecord {
    name: String,
    key: String,
    outcome: RunOutcome,
    due_time: Timestamp,
    occurrences: u64,
    attempt: Option<u32>,
    started_at: Option<Timestamp>,
    ended_at: Timestamp,
    error: Option<String>,
    replica: Option<Arc<str>>,
}

impl RunRecord {
    fn new(job: JobKey, record: Record) -> Self {
        RunRecord {
            name: job.name.to_string(),
            key: job.key.to_string(),
            outcome: record.outcome,
            due_time: record.due.timestamp(),
            occurrences: record.count,
            attempt: Some(record.attempt).filter(|&attempt| attempt > 0),
            started_at: record.started.map(|at| at.timestamp()),
            ended_at: record.ended.timestamp(),
            error: record.error,
            replica: record.replica,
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

    /// What became of it.
    pub fn outcome(&self) -> RunOutcome {
        self.outcome
    }

    /// When the occurrence was due, or the first of them.
    pub fn due_time(&self) -> Timestamp {
        self.due_time
    }

    /// How many occurrences the entry stands for, which for an attempt is 1.
    pub fn occurrences(&self) -> u64 {
        self.occurrences
    }

    /// Which attempt it was, from 1.
    pub fn attempt(&self) -> Option<u32> {
        self.attempt
    }

    /// When the attempt started. That is not known of one that was lost with its replica.
    pub fn started_at(&self) -> Option<Timestamp> {
        self.started_at
    }

    /// When the attempt ended, or else when the entry was written.
    pub fn ended_at(&self) -> Timestamp {
        self.ended_at
    }

    /// How long the attempt took.
    pub fn duration(&self) -> Option<Duration> {
        self.started_at.map(|started| self.ended_at.duration_since(started).unsigned_abs())
    }

    /// Why the attempt failed.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    /// The [name](crate::durable::JobsBuilder::replica_name) of the replica that made the attempt.
    pub fn replica(&self) -> Option<&str> {
        self.replica.as_deref()
    }
}
