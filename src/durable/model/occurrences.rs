//! Moving a job's schedule on, and turning its occurrences into runs.

use super::job::DecodedJob;
use crate::{
    durable::{
        error::StoreError,
        format::{Micros, Misses, Record, RunOutcome, Stage, StoredRun},
    },
    job::Waiting,
    schedule::{Gap, Occurrence, Options, Series},
};

/// The most unfinished runs of one job. Further occurrences are skipped.
const MAX_RUNS: usize = 1000;

impl DecodedJob {
    /// Moves the schedule past `now`, and makes runs of what the two policies let through. An error
    /// changes nothing.
    pub(super) fn admit_due(&mut self, now: Micros) -> Result<(), StoreError> {
        if self.next_deadline().is_none_or(|deadline| now < deadline) {
            return Ok(());
        }
        let mut series = self.series()?;
        let fires = self.take_due(&mut series, now)?;
        let (before, mut runs): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.progress.runs).into_iter().partition(StoredRun::is_waiting);
        let occurrence = |run: &StoredRun| Occurrence {
            due: run.due.nanos(),
            number: run.number,
            missed: Misses::gap(run.missed),
        };
        let occurrences = before.iter().map(occurrence).collect();
        let mut waiting = Waiting { occurrences, skipped: Gap::default() };
        let generation = self.row.generation;
        let own = before.len() + runs.iter().filter(|run| self.is_occurrence(run)).count();
        // A run that nobody holds or waits for was left by a service that was down. What came due
        // meanwhile is late, not overlapping, and queues behind it.
        let is_attended = |run: &StoredRun| {
            let is_awaited = run.unread == 0 && run.retry_at.is_some_and(|at| now <= at);
            !run.is_extra() && !self.retries_aside(run) && (run.lease.is_some() || is_awaited)
        };
        let Options { missed, overlap, .. } = *series.options;
        let (due, too_many) = fires.split_at(fires.len().min(MAX_RUNS.saturating_sub(own)));
        let added = waiting.admit(due, missed, overlap, own > 0 && runs.iter().any(is_attended));
        waiting.skip(too_many);

        let mut offered =
            before.iter().map(|run| run.due.nanos()).chain(fires.iter().map(|it| it.due));
        let mut kept = waiting.occurrences.iter().map(|it| it.due).peekable();
        if let Some(first) = offered.find(|due| kept.next_if_eq(due).is_none()) {
            let (first, count) = (Micros::deadline(first), (fires.len() - added) as u64);
            self.record_not_run(RunOutcome::Skipped, first, count, now);
        }
        series.spend(added as u64);
        self.progress.taken += if series.repeats() { added as u64 } else { 0 };
        series.skipped = series.skipped.then(waiting.skipped);
        runs.extend(waiting.occurrences.iter().map(|occurrence| StoredRun {
            generation,
            due: Micros::deadline(occurrence.due),
            missed: Misses::new(occurrence.missed),
            number: if series.repeats() { occurrence.number } else { 0 },
            ..StoredRun::default()
        }));
        self.progress.runs = runs;
        self.set_series(&series);
        self.resume_fixed_delay(now)
    }

    /// The occurrences that the `Missed` policy lets through. The others are recorded.
    fn take_due(
        &mut self,
        series: &mut Series,
        now: Micros,
    ) -> Result<Vec<Occurrence>, StoreError> {
        let (mut fires, first) = (Vec::new(), self.row.next_at.unwrap_or(now));
        // The schedule goes on from an occurrence's own time, if it was moved to an earlier one.
        let own = self.progress.moved_from.map_or(first, |own| own.max(first));
        series.skipped = series.skipped.then(self.end_move(now)?);
        series.next = Some(own.nanos());
        series.take_due(now.nanos(), &mut fires);
        let missed = series.passed - fires.len() as u64;
        if missed > 0 {
            self.record_not_run(RunOutcome::Missed, first, missed, now);
        }
        if series.repeats() {
            let before = self.passed();
            fires.iter_mut().for_each(|fire| fire.number += before);
            self.progress.passed = before + series.passed;
            self.progress.last =
                Some(Micros::deadline(fires.last().map_or(own.nanos(), |it| it.due)));
            (self.progress.cut_at, self.progress.advanced_at) = (None, Some(now));
        }
        fires.iter_mut().filter(|it| it.due == own.nanos()).for_each(|it| it.due = first.nanos());
        Ok(fires)
    }

    /// How many occurrences have come due. Earlier releases counted only those that became runs.
    pub(super) fn passed(&self) -> u64 {
        self.progress.passed.max(self.progress.taken)
    }

    /// What began during a pause is put down to the pause.
    fn record_not_run(&mut self, outcome: RunOutcome, first: Micros, count: u64, now: Micros) {
        let was_paused = self.row.paused_at.is_some_and(|at| at <= first)
            || self.pauses.iter().any(|pause| pause.contains(&first));
        let outcome = if was_paused { RunOutcome::Paused } else { outcome };
        let record = Record::not_run(outcome, first, count, now);
        self.track_success(&record);
        self.history.push(record);
    }

    /// Starts a fixed delay that has no run left to wait for.
    pub(super) fn resume_fixed_delay(&mut self, now: Micros) -> Result<(), StoreError> {
        let is_unarmed = self.spec.is_fixed_delay() && self.row.next_at.is_none();
        if is_unarmed && !self.delay_must_wait() && self.row.stage != Stage::Cancelled {
            let mut series = self.series()?;
            series.finished(now.nanos());
            self.set_series(&series);
        }
        Ok(())
    }
}
