//! Running a job's past occurrences, one at a time, beside its schedule.

use std::{ops::RangeInclusive, time::Duration};

use super::{
    effect::{Acted, Effect, Refusal},
    job::DecodedJob,
};
use crate::{
    calendar::english,
    durable::{
        error::StoreError,
        format::{Backfill, Micros, Record, RunKey, RunOutcome, Stage, StoredRun},
    },
    schedule::time::nanos,
};

impl DecodedJob {
    pub(super) fn backfill(
        &mut self,
        asked: (Micros, Micros),
        pace: Duration,
        now: Micros,
    ) -> Result<Effect, StoreError> {
        let pace_us = nanos(pace, "pace")?.div_ceil(1000);
        if !self.spec.repeats() || self.spec.is_fixed_delay() {
            return Ok(Effect::refused(Refusal::NoPastTimes));
        } else if self.stage() == Stage::Failed {
            return Ok(self.wrong_state());
        }
        let under_way = self.progress.backfill.as_ref().map(|it| (it.asked, it.pace_us));
        if under_way == Some((asked, pace_us)) {
            return Ok(Acted::Unchanged.into());
        }
        // What the schedule has yet to reach is its own to run, unless it stands still in a pause.
        let stands_still = self.is_paused() && self.progress.moved_from.is_none();
        let reached =
            self.row.next_at.filter(|_| !stands_still).map_or(now, |next| Micros(next.0 - 1));
        let end = asked.1.min(now).min(reached);
        let Some(first) = self.occurrence_from(asked.0, now)?.filter(|&first| first <= end) else {
            return Ok(Effect::refused(Refusal::EmptyRange));
        };
        if under_way.is_some() {
            return Ok(Effect::refused(Refusal::BackfillUnderWay));
        }
        let runs = self.count_between(first, end)?;
        let skipped = self.hand_over(first..=end, now)?;
        self.progress.backfill = Some(Box::new(Backfill {
            asked,
            pace_us,
            next: Some(first),
            end,
            not_before: now,
            passes_pause: self.is_paused(),
        }));
        let text =
            format!("It gets {}, beginning with that of {first}.", english::amount(runs, "run"));
        let text = match skipped {
            0 => text,
            _ => format!(
                "{text} That skips {} of its pause.",
                english::amount(skipped, "earlier run")
            ),
        };
        Ok(Effect::starting(runs, text).skipping(skipped))
    }

    /// Moves a paused schedule past what a backfill is to run, so that resuming does not run that again.
    /// Returns how many earlier occurrences that leaves without a run. An error changes nothing.
    fn hand_over(&mut self, range: RangeInclusive<Micros>, now: Micros) -> Result<u64, StoreError> {
        let Some(next) = self.row.next_at.filter(|next| next <= range.end()) else { return Ok(0) };
        let before = Micros(range.start().0 - 1);
        let skipped = if next <= before { self.count_between(next, before)? } else { 0 };
        let handed = self.count_between(next, *range.end())?;
        self.row.next_at = self.occurrence_from(Micros(range.end().0 + 1), now)?;
        self.progress.passed = self.passed() + handed;
        let end = self.progress.end;
        self.progress.cut_at = self.row.next_at.take_if(|at| end.is_some_and(|end| end < *at));
        self.history
            .extend((skipped > 0).then(|| Record::not_run(RunOutcome::Paused, next, skipped, now)));
        Ok(skipped)
    }

    /// An attempt that is running goes on.
    pub(super) fn stop_backfill(&mut self) -> Effect {
        if self.progress.backfill.take().is_none() {
            return Acted::Unchanged.into();
        }
        self.progress.runs.retain(|run| !run.backfilled || run.lease.is_some());
        Effect::changed("The backfill starts no further run.")
    }

    pub(super) fn admit_backfill(&mut self, now: Micros) -> Result<(), StoreError> {
        let is_due = self.backfill_at().is_some_and(|at| at <= now);
        let Some(backfill @ Backfill { next: Some(due), .. }) =
            self.progress.backfill.as_deref().filter(|_| is_due).cloned()
        else {
            return Ok(());
        };
        let generation = self.row.generation;
        let next =
            self.occurrence_from(Micros(due.0 + 1), now)?.filter(|&next| next <= backfill.end);
        self.progress.backfill = Some(Box::new(Backfill { next, ..backfill }));
        let is_it = |run: &StoredRun| run.key() == RunKey { generation, due };
        if self.progress.failed.as_ref().is_some_and(|kept| kept.run.has_steps && is_it(&kept.run))
        {
            // Two runs with one id cannot each have their own steps, so this is a retry of the failure.
            self.resolve_failure(true, now);
            self.progress.runs.last_mut().expect("it has been added").backfilled = true;
        } else if !self
            .progress
            .runs
            .iter()
            .any(|run| (run.generation, run.due) == (generation, due))
        {
            self.progress.runs.push(StoredRun {
                generation,
                due,
                retry_at: Some(now),
                backfilled: true,
                ..StoredRun::default()
            });
        }
        Ok(())
    }
}
