//! The history of runs, as users read it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::listing::MAX_PAGE;
use crate::durable::{
    error::StoreError,
    format::{JobKey, Record, RunOutcome},
    store::{Database, HistoryScan},
};

/// Whose [history](crate::durable::Jobs::history) to read. It comes newest first, 100 lines to a page.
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

    /// The most lines on the page, taken as at least 1 and at most 1,000.
    pub fn limit(self, limit: usize) -> Self {
        History(HistoryScan { limit: limit.clamp(1, MAX_PAGE), ..self.0 })
    }

    /// Merges the table's lines with those that finished jobs hold themselves.
    pub(super) async fn page(self, database: &dyn Database) -> Result<HistoryPage, StoreError> {
        let History(mut scan) = self;
        JobKey::new(&scan.name, scan.key.as_deref().unwrap_or("any"))?;
        let lines = database.history(HistoryScan { limit: scan.limit + 1, ..scan.clone() }).await?;
        let held = lines
            .rows
            .into_iter()
            .filter_map(|(job, row)| Some((row.forget_at?, job, row.success()?)));
        let (mut held, mut table) = (held.peekable(), lines.table.into_iter().peekable());
        let mut runs = Vec::new();
        while runs.len() < scan.limit {
            let newest = table.peek().map(|(.., record)| record.ended);
            if let Some((at, job, record)) =
                held.next_if(|(.., record)| Some(record.ended) >= newest)
            {
                scan.before_row = Some((at, job.key.clone()));
                runs.push(RunRecord::new(job, record));
            } else if let Some((id, job, record)) = table.next() {
                scan.before_line = Some((record.ended, id));
                runs.push(RunRecord::new(job, record));
            } else {
                break;
            }
        }
        let has_more = held.peek().is_some() || table.peek().is_some();
        Ok(HistoryPage { runs, next: has_more.then_some(History(scan)) })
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
    /// The lines on this page, newest first.
    pub fn runs(&self) -> &[RunRecord] {
        &self.runs
    }

    /// What to ask for to get the next page, unless this is the last.
    pub fn next(&self) -> Option<History> {
        self.next.clone()
    }
}

/// A line of history: one attempt, or occurrences in a row that had none.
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

    /// How many occurrences the line stands for, which for an attempt is 1.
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

    /// When the attempt ended, or else when the line was written.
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
