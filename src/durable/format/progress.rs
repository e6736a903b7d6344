//! The `progress` column: where a job is in its schedule, and its unfinished runs with their leases.
//!
//! These types are a file format. A change to a released field needs a migration.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    history::{Record, Success},
    row::Row,
    time::Micros,
};
use crate::{durable::error::StoreError, schedule::Gap};

type UnknownFields = serde_json::Map<String, serde_json::Value>;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Where a job is in its schedule, and its unfinished runs, oldest first.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Progress {
    /// The generation that this describes. The SQL functions change only the row's. It is left out
    /// if there are only leases, which outlive a generation anyway.
    #[serde(skip_serializing_if = "is_default")]
    generation: i64,
    /// The jitter drawn for `next_at`.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) drawn_us: u64,
    /// What is left of the run limit.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) left: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) end: Option<Micros>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) skipped: Option<Misses>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) runs: Vec<StoredRun>,
    /// The latest run that failed for good.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) failed: Option<Box<Failure>>,
    /// How many occurrences of a repeating job have become runs, whatever its limit was.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) taken: u64,
    /// The latest occurrence that got past the `Missed` policy, or the first of those that did not.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) last: Option<Micros>,
    /// The occurrence that was next when an edit ended the schedule.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) cut_at: Option<Micros>,
    /// What the store's clock read when the schedule last moved on.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) advanced_at: Option<Micros>,
    /// The call that last scheduled it again, which keeps its generation.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) edited_by: Option<i64>,
    /// The own time of the next occurrence, if somebody has moved that.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) moved_from: Option<Micros>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) success: Option<Success>,
    /// The outcome and the end of the latest attempt, unless `success` has them.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) latest: Option<(String, Micros)>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) backfill: Option<Box<Backfill>>,

    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Backfill {
    /// As it was asked for, to know the same request again.
    pub(crate) asked: (Micros, Micros),
    pub(crate) pace_us: u64,
    /// The next occurrence to run, if any is left, and the latest time that one may have.
    pub(crate) next: Option<Micros>,
    pub(crate) end: Micros,
    pub(crate) not_before: Micros,
    /// It was asked for during the job's pause.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) passes_pause: bool,
    #[serde(flatten)]
    pub(crate) unknown: UnknownFields,
}

/// One occurrence that is to run, or is running.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredRun {
    pub(crate) generation: i64,
    pub(crate) due: Micros,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) missed: Option<Misses>,
    /// Attempts that failed. Only these count against the retry policy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) failures: u32,
    /// Attempts that were cut short by a crash, a lost lease or a shutdown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) takeovers: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) retry_at: Option<Micros>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) lease: Option<Lease>,
    /// Its last attempt was lost with its replica, which it may have killed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) suspect: bool,
    /// Set for a run that somebody asked for. It tells the run's id from that of an occurrence.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) manual: Option<i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) backfilled: bool,
    /// Somebody has brought its next attempt forward, or the one that is running.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) hurried: bool,
    /// Its next attempt was asked for during the job's pause.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) passes_pause: bool,
    /// JSON, which an attempt has saved for the next.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) checkpoint: Option<String>,
    /// How many replicas in a row could not decode the payload.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) unread: u32,
    /// How much is done, and of how much.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) done: Option<(u64, u64)>,
    #[serde(flatten)]
    pub(crate) unknown: UnknownFields,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Lease {
    pub(crate) token: i64,
    pub(crate) until: Micros,
    /// The holder's name. Builds of format 1 give none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) by: Option<Arc<str>>,
    /// It is a suspect that waits to be tried alone, and so is not to blame for a crash.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) in_line: bool,
    /// It counts towards a limit, so others may be waiting for its end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) limited: bool,
    #[serde(flatten)]
    pub(crate) unknown: UnknownFields,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub(crate) run: StoredRun,
    pub(crate) error: String,
    #[serde(flatten)]
    pub(crate) unknown: UnknownFields,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Misses {
    pub(crate) count: u64,
    pub(crate) first: Micros,
}

impl Misses {
    pub(crate) fn new(gap: Gap) -> Option<Self> {
        (gap.count > 0).then(|| Misses { count: gap.count, first: Micros::deadline(gap.first) })
    }

    pub(crate) fn gap(misses: Option<Self>) -> Gap {
        misses.map_or(Gap::default(), |it| Gap { count: it.count, first: it.first.nanos() })
    }
}

impl StoredRun {
    /// When a replica may next start it.
    pub(crate) fn free_at(&self) -> Micros {
        self.lease.as_ref().map(|lease| lease.until).or(self.retry_at).unwrap_or(self.due)
    }

    /// Whether nothing has happened to it yet, so that a later occurrence may take its place.
    pub(crate) fn is_waiting(&self) -> bool {
        self.lease.is_none() && self.retry_at.is_none() && self.attempts() == 0
    }

    /// Whether an action may give it another time.
    pub(crate) fn is_movable(&self) -> bool {
        self.lease.is_none() && !self.backfilled
    }

    /// Whether it is beside the schedule, which must go on as if it were not there.
    pub(crate) fn is_extra(&self) -> bool {
        self.manual.is_some() || self.backfilled
    }

    /// Attempts that have ended, one way or another.
    pub(crate) fn attempts(&self) -> u32 {
        self.failures.saturating_add(self.takeovers)
    }
}

impl Progress {
    /// The row's progress as `generation` inherits it.
    pub(crate) fn read(row: &Row, generation: i64) -> Result<Self, StoreError> {
        let Some(json) = &row.progress else { return Ok(Progress::default()) };
        let mut progress: Progress = serde_json::from_str(json).map_err(StoreError::unreadable)?;
        if ![0, generation].contains(&std::mem::take(&mut progress.generation)) {
            progress.runs.retain(|run| run.lease.is_some());
            progress = Progress { runs: progress.runs, ..Progress::default() };
        }
        Ok(progress)
    }

    /// `None` if there is nothing to tell.
    pub(crate) fn write(&mut self, generation: i64) -> Option<String> {
        let runs = std::mem::take(&mut self.runs);
        let has_only_leases = is_default(self) && runs.iter().all(|run| run.lease.is_some());
        (self.runs, self.generation) = (runs, if has_only_leases { 0 } else { generation });
        (!has_only_leases || !self.runs.is_empty()).then(|| {
            // `to_string` would begin with too little room for a lease.
            let mut json = Vec::with_capacity(192);
            serde_json::to_writer(&mut json, self).expect("progress is numbers and strings");
            String::from_utf8(json).expect("JSON is UTF-8")
        })
    }
}

impl Row {
    /// When each of its leases runs out.
    pub(crate) fn leases(&self) -> Vec<Micros> {
        let runs = Progress::read(self, self.generation).unwrap_or_default().runs;
        runs.iter().flat_map(|run| &run.lease).map(|lease| lease.until).collect()
    }

    /// The line of history that it holds itself.
    pub(crate) fn success(&self) -> Option<Record> {
        Progress::read(self, self.generation).ok()?.success.map(Success::into_record)
    }

    /// Whether a build of format 1 holds a lease on it, or was the last to write it while another did.
    pub(crate) fn is_held_by_format_1(&self, now: Micros) -> bool {
        let runs = Progress::read(self, self.generation).unwrap_or_default().runs;
        runs.iter().flat_map(|run| &run.lease).any(|lease| lease.by.is_none() && now < lease.until)
    }
}
