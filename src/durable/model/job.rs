//! A row, decoded so that it can be changed, and encoded again.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;

use super::change::SideEffect;
use crate::{
    durable::{
        error::StoreError,
        format::{
            Awaited, Failure, Micros, Misses, Progress, Record, Row, RunKey, RunOutcome, Spec,
            Stage, StoredRun,
        },
    },
    job::{JobFailureKind, may_start},
    schedule::{Base, Series},
};

#[cfg(test)]
thread_local! {
    /// How many rows this thread has decoded, for the tests that count work.
    pub(crate) static DECODED: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

/// No replica may be set to a longer one.
pub(crate) const LONGEST_LEASE: Duration = Duration::from_secs(86_400);

/// The settings of the replica that makes a change.
#[derive(Debug, Clone)]
pub(crate) struct Rules {
    pub(crate) replica: Arc<str>,
    pub(crate) lease: Duration,
    pub(crate) remember: Duration,
    pub(crate) max_takeovers: u32,
    /// Of the names that it handles, where they have any.
    pub(crate) names: Arc<BTreeMap<&'static str, NameRules>>,
}

/// What a name says about the end of its jobs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct NameRules {
    pub(crate) remember: Option<Duration>,
    /// The name of its failure handler.
    pub(crate) on_failure: Option<&'static str>,
}

impl Rules {
    pub(crate) fn of_name(&self, name: &str) -> NameRules {
        self.names.get(name).copied().unwrap_or_default()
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
    pub(crate) history: Vec<Record>,
    pub(crate) has_freed_a_limit: bool,
    /// The runs that have had steps since it was decoded.
    pub(super) had_steps: Vec<RunKey>,
    pub(super) effects: Vec<SideEffect>,
    /// The runs that have failed for good since then, and how.
    pub(super) failures: Vec<(JobFailureKind, Failure)>,
    pub(super) has_ended_a_run: bool,
    /// The pauses of its name and its group, if a claim has read them.
    pub(crate) pauses: Vec<RangeInclusive<Micros>>,
}

impl DecodedJob {
    pub(crate) fn decode(row: &Row, random: Rng) -> Result<Self, StoreError> {
        #[cfg(test)]
        DECODED.set(DECODED.get() + 1);
        let progress = Progress::parse(row.progress.as_deref())?;
        let (payload, spec) = (row.payload.clone(), row.spec.clone());
        let (error, group, successor) =
            (row.error.clone(), row.group.clone(), row.successor.clone());
        let rest = Row { progress: None, payload, spec, successor, error, group, ..*row };
        Ok(DecodedJob::new(rest, Spec::parse(&row.spec)?, progress, random))
    }

    pub(super) fn new(row: Row, spec: Spec, progress: Progress, random: Rng) -> Self {
        DecodedJob {
            had_steps: progress.runs_with_steps().collect(),
            row,
            spec,
            progress,
            random,
            history: Vec::new(),
            has_freed_a_limit: false,
            effects: Vec::new(),
            failures: Vec::new(),
            has_ended_a_run: false,
            pauses: Vec::new(),
        }
    }

    /// Deletes the steps of the runs that have gone.
    pub(super) fn drop_steps(&mut self) {
        let kept = BTreeSet::from_iter(self.progress.runs_with_steps());
        let gone = self.had_steps.drain(..).filter(|run| !kept.contains(run));
        self.effects.extend(gone.map(SideEffect::DeleteSteps));
    }

    /// The row to store, or `None` if nothing of the job need be kept. A finished job is kept for `remember`.
    pub(crate) fn encode(mut self: Box<Self>, now: Micros, remember: Duration) -> Option<Row> {
        let has_run = self.progress.runs.iter().any(|run| run.backfilled);
        self.progress.backfill.take_if(|it| it.next.is_none() && !has_run);
        let (stage, (expiry, ready_at)) = (self.stage(), self.times());
        let DecodedJob { row, progress, .. } = &mut *self;
        // A declared job is never forgotten, or the next start would begin it again.
        let forgets = stage == Stage::Finished && row.revision.is_none();
        row.forget_at = forgets.then(|| row.forget_at.unwrap_or(now.plus(remember)));
        row.paused_at.take_if(|_| forgets);
        (row.stage, row.wake_at, row.ready_at) = match row.group {
            Some(_) => (stage, expiry, ready_at),
            None => (stage, expiry.into_iter().chain(ready_at).min(), None),
        };
        let keep = row.visible(now) || !progress.runs.is_empty();
        row.progress = progress.to_json();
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
        } else if runs.iter().any(StoredRun::is_retrying) {
            Stage::Retrying
        } else if runs.iter().any(|run| run.awaits.is_some()) {
            Stage::Waiting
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
            let runs = self.eligible_runs().map(|index| &self.progress.runs[index]);
            runs.filter(move |run| run.lease.is_some() == leased).map(StoredRun::free_at)
        };
        let backfill = self.backfill_at().filter(|_| !self.is_backfill_paused());
        let coming = self.next_deadline().filter(|_| !self.is_paused()).into_iter().chain(backfill);
        (runs(true).min(), runs(false).chain(coming).min().filter(|&at| at != Micros::NEVER))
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
        self.progress.latest.as_ref().map(|(outcome, at)| (RunOutcome::parse(outcome), *at))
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
        waiting
            .map(StoredRun::free_at)
            .chain(self.next_occurrence())
            .min()
            .filter(|&at| at != Micros::NEVER)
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
        let is_retrying = run.failures > 0 && run.awaits.is_none();
        is_retrying && !run.is_extra() && self.spec.repeats() && !self.spec.stops_on_failure()
    }

    /// The positions of the runs that are running, or may start once their time has come. Occurrences, a run that was asked for
    /// and that of a backfill do not wait for each other's retries.
    pub(super) fn eligible_runs(&self) -> impl Iterator<Item = usize> {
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
            // A workflow that has begun keeps its times, even if an earlier run is retried meanwhile.
            may_start(self.spec.overlap(), is_running || is_behind && run.step_bytes == 0)
        })
    }

    /// Why the payload of a run that is next did not decode, if it waits for another replica.
    pub(crate) fn unreadable(&self) -> Option<&str> {
        let waits = self.eligible_runs().any(|index| self.progress.runs[index].unread > 0);
        self.row.error.as_deref().filter(|_| waits)
    }

    /// The oldest run that has given up its worker, and what it waits for.
    pub(crate) fn awaiting(&self) -> Option<(&Awaited, Option<Micros>)> {
        let run = self.progress.runs.iter().find(|run| run.awaits.is_some())?;
        Some((run.awaits.as_deref()?, run.retry_at.filter(|&at| at != Micros::NEVER)))
    }

    /// The run whose steps are shown: the oldest, or else the kept failure, or else the latest success.
    pub(crate) fn shown_run(&self) -> Option<RunKey> {
        let own = self.progress.runs.iter().filter(|run| run.generation == self.row.generation);
        let mut runs = own.chain(self.progress.failed.as_ref().map(|kept| &kept.run));
        runs.find(|run| run.has_steps).map(StoredRun::key).or(self.progress.succeeded)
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

/// The end of a retired job, which is before any occurrence.
pub(super) const RETIRED: Micros = Micros(0);

/// What a `Series` takes for its end when it has none.
const NO_END: u64 = u64::MAX - 1;
