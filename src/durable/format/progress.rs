//! The `progress` column: where a job is in its schedule, and its unfinished runs with their leases.
//!
//! These types are a file format. A change to a released field needs a migration.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    json::is_default,
    key::{JobKey, RunKey},
    signal::TakenSignals,
    ties::{Awaited, Ties},
    time::Micros,
};
use crate::{durable::error::StoreError, schedule::Gap};

/// Where a job is in its schedule, and its unfinished runs, oldest first.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Progress {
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
    /// The outcome and the end of the latest attempt.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) latest: Option<(String, Micros)>,
    /// When a repeating job last succeeded.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) succeeded_at: Option<Micros>,
    /// The earliest occurrence of a repeating job that has failed or was left out since then.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) unmet: Option<Micros>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) backfill: Option<Box<Backfill>>,
    /// How many occurrences of a repeating job have come due, with those that had no run.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) passed: u64,
    /// The latest run to succeed, if it was a workflow's. Its steps are kept, to be shown.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) succeeded: Option<RunKey>,
    /// Whether the table `steps` has a result for the job.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) has_result: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) ties: Option<Box<Ties>>,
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
    /// Whether the table `steps` has rows for it, such as a checkpoint.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) has_steps: bool,
    /// How many replicas in a row could not decode the payload.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) unread: u32,
    /// How much is done, and of how much.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) done: Option<(u64, u64)>,
    /// Which occurrence of a repeating job it is, from 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) number: u64,
    /// How often somebody has had it run again after it failed for good.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) round: u32,
    /// At least the bytes of its workflow's steps. It grows by doubling, so that few steps write the job's row.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) step_bytes: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) awaits: Option<Box<Awaited>>,
    /// The signal that holds it, because its payload does not decode.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) unread_signal: Option<Box<TakenSignals>>,
    /// The application's transaction has completed it, so it has succeeded however its attempt ends.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_completed: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Lease {
    pub(crate) token: i64,
    pub(crate) until: Micros,
    /// When its attempt was claimed. The first renewal puts it in, so that a quick job does not pay for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) since: Option<Micros>,
    /// The holder's name. A lease that was migrated from format 1 has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) by: Option<Arc<str>>,
    /// The run is a `suspect` that has not started, and so is not to blame if its replica crashes.
    #[serde(rename = "in_line", default, skip_serializing_if = "is_default")]
    pub(crate) awaits_trial: bool,
    /// It counts towards a limit, so others may be waiting for its end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) limited: bool,
    /// The serial number of the attempt's latest step that did more than to save itself. If that is sent
    /// again, it does no more.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) noted: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub(crate) run: StoredRun,
    pub(crate) error: String,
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
    pub(crate) fn key(&self) -> RunKey {
        RunKey { generation: self.generation ^ self.manual.unwrap_or(0), due: self.due }
    }

    /// When a replica may next start it.
    pub(crate) fn free_at(&self) -> Micros {
        self.lease.as_ref().map(|lease| lease.until).or(self.retry_at).unwrap_or(self.due)
    }

    /// Whether nothing has happened to it yet, so that a later occurrence may take its place.
    pub(crate) fn is_waiting(&self) -> bool {
        self.lease.is_none() && self.retry_at.is_none() && self.attempts() == 0
    }

    /// Whether it has failed and is to be tried again, or one of its steps is.
    pub(crate) fn is_retrying(&self) -> bool {
        self.awaits.as_ref().map_or(self.failures > 0, |it| it.error.is_some())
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
    pub(crate) fn parse(json: Option<&str>) -> Result<Self, StoreError> {
        json.map_or(Ok(Progress::default()), serde_json::from_str).map_err(StoreError::unreadable)
    }

    /// All that outlives a job which is cancelled or replaced: the runs that are leased. A progress that
    /// cannot be read leaves nothing.
    pub(crate) fn leases_of(json: Option<&str>) -> Self {
        let mut runs = Progress::parse(json).unwrap_or_default().runs;
        runs.retain(|run| run.lease.is_some());
        Progress { runs, ..Progress::default() }
    }

    /// Whether a run's last attempt was lost with its replica.
    pub(crate) fn has_suspect(&self) -> bool {
        self.runs.iter().any(|run| run.suspect)
    }

    pub(crate) fn is_leased_by(&self, replica: &str) -> bool {
        self.runs
            .iter()
            .flat_map(|run| &run.lease)
            .any(|lease| lease.by.as_deref() == Some(replica))
    }

    /// When each lease runs out.
    pub(crate) fn expiries(&self) -> Vec<Micros> {
        self.runs.iter().flat_map(|run| &run.lease).map(|lease| lease.until).collect()
    }

    /// The runs that have steps, with those that are kept as a failure and as a success.
    pub(crate) fn runs_with_steps(&self) -> impl Iterator<Item = RunKey> {
        let runs = self.runs.iter().chain(self.failed.as_ref().map(|kept| &kept.run));
        runs.filter(|run| run.has_steps).map(StoredRun::key).chain(self.succeeded)
    }

    pub(crate) fn ties_mut(&mut self) -> &mut Ties {
        self.ties.get_or_insert_default()
    }

    /// `None` if there is nothing to tell.
    pub(crate) fn to_json(&self) -> Option<String> {
        (!is_default(self)).then(|| {
            // `to_string` would begin with too little room for a lease.
            let mut json = Vec::with_capacity(192);
            serde_json::to_writer(&mut json, self).expect("progress is numbers and strings");
            String::from_utf8(json).expect("JSON is UTF-8")
        })
    }
}

/// A job that has leases, as a limit counts it.
#[derive(Debug)]
pub(crate) struct Leased {
    pub(crate) job: JobKey,
    pub(crate) group: Option<Arc<str>>,
    /// When each of its leases runs out.
    pub(crate) expiries: Vec<Micros>,
}

impl Leased {
    pub(crate) fn new(job: JobKey, group: Option<Arc<str>>, progress: Option<&str>) -> Self {
        Leased { job, group, expiries: Progress::leases_of(progress).expiries() }
    }
}
