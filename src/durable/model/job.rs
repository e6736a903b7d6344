//! A row, decoded so that it can be changed, and encoded again.
//!
//! `Progress` and what it holds are a file format: a released field keeps its name and meaning.
//! Fields that this build does not know are kept. Builds of format 1 erase those that they do not
//! know, so each field after theirs must be safe to lose.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::{Micros, Record, Row, RunOutcome, Stage, history::Success, spec::Spec};
use crate::{
    durable::StoreError,
    job::may_start,
    schedule::{Base, Gap, Series},
};

/// No replica may be set to a longer one.
pub(crate) const LONGEST_LEASE: Duration = Duration::from_secs(86_400);

/// The settings of the replica that makes a change.
#[derive(Debug, Clone)]
pub(crate) struct Rules {
    pub(crate) replica: Arc<str>,
    pub(crate) lease: Duration,
    pub(crate) remember: Duration,
    pub(crate) max_takeovers: u32,
}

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
    pub(super) drawn_us: u64,
    /// What is left of the run limit.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) left: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) end: Option<Micros>,
    #[serde(skip_serializing_if = "is_default")]
    skipped: Option<Misses>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) runs: Vec<StoredRun>,
    /// The latest run that failed for good.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) failed: Option<Box<Failure>>,
    /// How many occurrences of a repeating job have become runs, whatever its limit was.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) taken: u64,
    /// The latest occurrence that got past the `Missed` policy, or the first of those that did not.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) last: Option<Micros>,
    /// The occurrence that was next when an edit ended the schedule.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) cut_at: Option<Micros>,
    /// What the store's clock read when the schedule last moved on.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) advanced_at: Option<Micros>,
    /// The call that last scheduled it again, which keeps its generation.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) edited_by: Option<i64>,
    /// The own time of the next occurrence, if somebody has moved that.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) moved_from: Option<Micros>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) success: Option<Success>,
    /// The outcome and the end of the latest attempt, unless `success` has them.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) latest: Option<(String, Micros)>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) backfill: Option<Box<Backfill>>,

    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Backfill {
    /// As it was asked for, to know the same request again.
    pub(super) asked: (Micros, Micros),
    pub(super) pace_us: u64,
    /// The next occurrence to run, if any is left, and the latest time that one may have.
    pub(crate) next: Option<Micros>,
    pub(super) end: Micros,
    pub(super) not_before: Micros,
    /// It was asked for during the job's pause.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) passes_pause: bool,
    #[serde(flatten)]
    pub(super) unknown: UnknownFields,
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
    pub(super) manual: Option<i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) backfilled: bool,
    /// Somebody has brought its next attempt forward, or the one that is running.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) hurried: bool,
    /// Its next attempt was asked for during the job's pause.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) passes_pause: bool,
    /// JSON, which an attempt has saved for the next.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) checkpoint: Option<String>,
    /// How many replicas in a row could not decode the payload.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) unread: u32,
    /// How much is done, and of how much.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) done: Option<(u64, u64)>,
    #[serde(flatten)]
    pub(super) unknown: UnknownFields,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Lease {
    pub(super) token: i64,
    pub(super) until: Micros,
    /// The holder's name. Builds of format 1 give none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) by: Option<Arc<str>>,
    /// It is a suspect that waits to be tried alone, and so is not to blame for a crash.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) in_line: bool,
    /// It counts towards a limit, so others may be waiting for its end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) limited: bool,
    #[serde(flatten)]
    pub(super) unknown: UnknownFields,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub(crate) run: StoredRun,
    pub(crate) error: String,
    #[serde(flatten)]
    pub(super) unknown: UnknownFields,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Misses {
    pub(crate) count: u64,
    pub(crate) first: Micros,
}

impl Misses {
    pub(super) fn new(gap: Gap) -> Option<Self> {
        (gap.count > 0).then(|| Misses { count: gap.count, first: Micros::deadline(gap.first) })
    }

    pub(crate) fn gap(misses: Option<Self>) -> Gap {
        misses.map_or(Gap::default(), |it| Gap { count: it.count, first: it.first.nanos() })
    }
}

impl StoredRun {
    /// When a replica may next start it.
    pub(super) fn free_at(&self) -> Micros {
        self.lease.as_ref().map(|lease| lease.until).or(self.retry_at).unwrap_or(self.due)
    }

    /// Whether nothing has happened to it yet, so that a later occurrence may take its place.
    pub(super) fn is_waiting(&self) -> bool {
        self.lease.is_none() && self.retry_at.is_none() && self.attempts() == 0
    }

    /// Whether an action may give it another time.
    pub(super) fn is_movable(&self) -> bool {
        self.lease.is_none() && !self.backfilled
    }

    /// Whether it is beside the schedule, which must go on as if it were not there.
    pub(super) fn is_extra(&self) -> bool {
        self.manual.is_some() || self.backfilled
    }

    /// Attempts that have ended, one way or another.
    pub(crate) fn attempts(&self) -> u32 {
        self.failures.saturating_add(self.takeovers)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct DecodedJob {
    /// It has no `progress`, and its `stage`, `wake_at` and `forget_at` are stale until `encode`.
    pub(crate) row: Row,
    pub(crate) spec: Spec,
    pub(crate) progress: Progress,
    pub(super) random: Rng,
    /// What has happened since it was decoded.
    pub(super) history: Vec<Record>,
    pub(super) has_freed_a_limit: bool,
    /// The pauses of its name and its group, if a claim has read them.
    pub(super) pauses: Vec<RangeInclusive<Micros>>,
}

impl Progress {
    /// The row's progress as `generation` inherits it.
    pub(super) fn read(row: &Row, generation: i64) -> Result<Self, StoreError> {
        let Some(json) = &row.progress else { return Ok(Progress::default()) };
        let mut progress: Progress = serde_json::from_str(json).map_err(StoreError::unreadable)?;
        if ![0, generation].contains(&std::mem::take(&mut progress.generation)) {
            progress.runs.retain(|run| run.lease.is_some());
            progress = Progress { runs: progress.runs, ..Progress::default() };
        }
        Ok(progress)
    }

    /// `None` if there is nothing to tell.
    fn write(&mut self, generation: i64) -> Option<String> {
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
    pub(super) fn leases(&self) -> Vec<Micros> {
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

impl DecodedJob {
    pub(crate) fn decode(row: &Row, random: Rng) -> Result<Self, StoreError> {
        #[cfg(test)]
        super::tests::DECODED.set(super::tests::DECODED.get() + 1);
        let progress = Progress::read(row, row.generation)?;
        let (payload, spec) = (row.payload.clone(), row.spec.clone());
        let (error, group) = (row.error.clone(), row.group.clone());
        let rest = Row { progress: None, payload, spec, error, group, ..*row };
        Ok(DecodedJob::new(rest, Spec::parse(&row.spec)?, progress, random))
    }

    pub(super) fn new(row: Row, spec: Spec, progress: Progress, random: Rng) -> Self {
        let (history, pauses) = Default::default();
        DecodedJob { row, spec, progress, random, history, has_freed_a_limit: false, pauses }
    }

    /// The row to store, or `None` if nothing of the job need be kept.
    pub(super) fn encode(mut self: Box<Self>, now: Micros, rules: &Rules) -> Option<Row> {
        let has_run = self.progress.runs.iter().any(|run| run.backfilled);
        self.progress.backfill.take_if(|it| it.next.is_none() && !has_run);
        let (stage, (expiry, ready_at)) = (self.stage(), self.times());
        let DecodedJob { row, progress, .. } = &mut *self;
        // A declared job is never forgotten, or the next start would begin it again.
        let forgets = stage == Stage::Finished && row.revision.is_none();
        row.forget_at = forgets.then(|| row.forget_at.unwrap_or(now.plus(rules.remember)));
        row.paused_at.take_if(|_| forgets);
        (row.stage, row.wake_at, row.ready_at) = match row.group {
            Some(_) => (stage, expiry, ready_at),
            None => (stage, expiry.into_iter().chain(ready_at).min(), None),
        };
        let keep = row.visible(now) || !progress.runs.is_empty();
        row.progress = progress.write(row.generation);
        keep.then_some(self.row)
    }

    pub(super) fn stage(&self) -> Stage {
        let runs = &self.progress.runs;
        let goes_on =
            !runs.is_empty() || self.next_occurrence().is_some() || self.backfill_at().is_some();
        if self.row.stage == Stage::Cancelled {
            Stage::Cancelled
        } else if runs.iter().any(|run| run.lease.is_some()) {
            Stage::Running
        } else if goes_on && self.is_paused() {
            Stage::Paused
        } else if runs.iter().any(|run| run.failures > 0) {
            Stage::Retrying
        } else if goes_on {
            Stage::Scheduled
        } else if self.progress.failed.is_some() {
            Stage::Failed
        } else {
            Stage::Finished
        }
    }

    /// It is then kept only so that an older revision does not declare it again.
    pub(super) fn is_retired(&self) -> bool {
        self.progress.end == Some(RETIRED)
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.row.paused_at.is_some()
    }

    pub(super) fn is_backfill_paused(&self) -> bool {
        self.is_paused() && !self.progress.backfill.as_ref().is_some_and(|it| it.passes_pause)
    }

    /// When a lease runs out, and when there is something to start.
    pub(crate) fn times(&self) -> (Option<Micros>, Option<Micros>) {
        let runs = |leased: bool| {
            let runs = self.in_turn().map(|index| &self.progress.runs[index]);
            runs.filter(move |run| run.lease.is_some() == leased).map(StoredRun::free_at)
        };
        let backfill = self.backfill_at().filter(|_| !self.is_backfill_paused());
        let coming = self.next_deadline().filter(|_| !self.is_paused()).into_iter().chain(backfill);
        (runs(true).min(), runs(false).chain(coming).min())
    }

    /// When the next run of a backfill may be added. It has one at a time.
    pub(super) fn backfill_at(&self) -> Option<Micros> {
        let is_free = !self.progress.runs.iter().any(|run| run.backfilled);
        self.progress
            .backfill
            .as_ref()
            .filter(|it| is_free && it.next.is_some())
            .map(|it| it.not_before)
    }

    fn is_stopped(&self) -> bool {
        self.progress.failed.is_some() && self.spec.stops_on_failure()
    }

    /// How the latest attempt ended, and when.
    pub(crate) fn latest(&self) -> Option<(RunOutcome, Micros)> {
        let success =
            self.progress.success.clone().map(|it| (RunOutcome::Finished, it.into_record().ended));
        success.or(self
            .progress
            .latest
            .as_ref()
            .map(|(outcome, at)| (RunOutcome::parse(outcome), *at)))
    }

    /// The next occurrence, unless a failure has stopped the schedule.
    pub(super) fn next_occurrence(&self) -> Option<Micros> {
        self.row.next_at.filter(|_| !self.is_stopped())
    }

    /// The next occurrence, with its jitter.
    pub(super) fn next_deadline(&self) -> Option<Micros> {
        Some(self.next_occurrence()?.plus(Duration::from_micros(self.progress.drawn_us)))
    }

    /// When the next attempt that has not been claimed is due.
    pub(crate) fn next_run(&self) -> Option<Micros> {
        let waiting = self.progress.runs.iter().filter(|run| run.lease.is_none());
        waiting.map(StoredRun::free_at).chain(self.next_occurrence()).min()
    }

    /// The attempts that have ended at the oldest run, or else at the kept failure.
    pub(crate) fn attempts(&self) -> u32 {
        let oldest = self.progress.runs.iter().find(|run| run.generation == self.row.generation);
        oldest
            .or(self.progress.failed.as_ref().map(|kept| &kept.run))
            .map_or(0, StoredRun::attempts)
    }

    /// Whether a run has failed, and is retried while the schedule goes on. With `stop_on_failure`
    /// nothing may run after a run that could yet fail for good, so there the schedule waits.
    pub(super) fn retries_aside(&self, run: &StoredRun) -> bool {
        run.failures > 0 && !run.is_extra() && self.spec.repeats() && !self.spec.stops_on_failure()
    }

    /// The positions of the runs that wait for nothing but time. Occurrences, a run that was asked for
    /// and that of a backfill do not wait for each other's retries.
    pub(super) fn in_turn(&self) -> impl Iterator<Item = usize> {
        let runs = &self.progress.runs;
        let is_running = runs.iter().any(|run| run.lease.is_some());
        let mut has_earlier = [false; 3];
        (0..runs.len()).filter(move |&index| {
            let run = &runs[index];
            let is_paused =
                if run.backfilled { self.is_backfill_paused() } else { self.is_paused() };
            if run.lease.is_some() || is_paused && !run.passes_pause {
                return run.lease.is_some();
            }
            let of_kind =
                &mut has_earlier[usize::from(run.is_extra()) + usize::from(run.backfilled)];
            let is_behind = !self.retries_aside(run) && std::mem::replace(of_kind, true);
            may_start(self.spec.overlap(), is_running || is_behind)
        })
    }

    /// Why the payload of a run that is next did not decode, if it waits for another replica.
    pub(crate) fn unreadable(&self) -> Option<&str> {
        let waits = self.in_turn().any(|index| self.progress.runs[index].unread > 0);
        self.row.error.as_deref().filter(|_| waits)
    }

    /// Whether a fixed delay has an attempt to wait for, before it can count.
    pub(super) fn delay_must_wait(&self) -> bool {
        let mut own = self.progress.runs.iter().filter(|run| self.is_occurrence(run));
        own.any(|run| run.lease.is_some() || !self.retries_aside(run))
    }

    /// Whether a run comes from the job's own schedule.
    pub(super) fn is_occurrence(&self, run: &StoredRun) -> bool {
        run.generation == self.row.generation && !run.is_extra()
    }

    pub(super) fn own_runs(&self) -> usize {
        self.progress.runs.iter().filter(|run| self.is_occurrence(run)).count()
    }

    pub(super) fn series(&mut self) -> Result<Series, StoreError> {
        Ok(Series {
            not_before: 0,
            random: self.random.fork(),
            options: self.spec.options()?.into(),
            left: self.progress.left,
            passed: 0,
            counted_from: 0,
            base: Base::Wall,
            next: self.row.next_at.map(Micros::nanos),
            end: self.progress.end.map_or(NO_END, Micros::nanos),
            skipped: Misses::gap(self.progress.skipped),
            drawn: self.progress.drawn_us.saturating_mul(1000),
        })
    }

    pub(super) fn set_series(&mut self, series: &Series) {
        self.row.next_at = series.next.map(Micros::deadline);
        self.progress.drawn_us = series.next.map_or(0, |_| series.drawn / 1000);
        self.progress.left = series.left;
        self.progress.end = (series.end != NO_END).then(|| Micros::deadline(series.end));
        self.progress.skipped = Misses::new(series.skipped);
    }
}

/// The end of a retired job. A build of format 1 would erase a field of its own, and go on with the job.
pub(super) const RETIRED: Micros = Micros(0);

/// What a `Series` takes for its end when it has none.
const NO_END: u64 = u64::MAX - 1;
