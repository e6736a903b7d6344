//! Running a job's past occurrences, one at a time, beside its schedule.

use std::time::Duration;

use super::{
    Acted, DecodedJob, Effect, Micros, Refusal, Stage,
    job::{Backfill, StoredRun},
};
use crate::{
    durable::StoreError,
    schedule::{calendar::english, time::nanos},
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
        // What the schedule has yet to reach is its own to run.
        let end = asked.1.min(now).min(self.row.next_at.map_or(now, |next| Micros(next.0 - 1)));
        let Some(first) = self.occurrence_from(asked.0, now)?.filter(|&first| first <= end) else {
            return Ok(Effect::refused(Refusal::EmptyRange));
        };
        if under_way.is_some() {
            return Ok(Effect::refused(Refusal::BackfillUnderWay));
        }
        let runs = self.count_between(first, end)?;
        self.progress.backfill = Some(Box::new(Backfill {
            asked,
            pace_us,
            next: Some(first),
            end,
            not_before: now,
            passes_pause: self.is_paused(),
            unknown: Default::default(),
        }));
        let text =
            format!("It gets {}, beginning with that of {first}.", english::amount(runs, "run"));
        Ok(Effect::starting(runs, text))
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
        if !self.progress.runs.iter().any(|run| (run.generation, run.due) == (generation, due)) {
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
