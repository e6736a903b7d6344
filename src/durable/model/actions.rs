//! What somebody on call does to a job that stays: pause, run, backfill, move and retire it.

use std::time::Duration;

use super::{
    DecodedJob, JobState, Micros, Stage,
    job::{Backfill, RETIRED, StoredRun},
};
use crate::{
    durable::StoreError,
    schedule::{Cadence, time::nanos},
};

/// What an [`Action`](crate::durable::Action) did.
///
/// [`Jobs::act`](crate::durable::Jobs::act) has an example.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Acted {
    /// The job has changed.
    Changed,
    /// It was so already.
    Unchanged,
    /// There is no such job.
    NotFound,
    /// The action does not apply to the job, which is in this state. Nothing has changed.
    WrongState(JobState),
}

impl Acted {
    fn when(is_changed: bool) -> Self {
        if is_changed { Acted::Changed } else { Acted::Unchanged }
    }
}

impl DecodedJob {
    fn has_ended(&self) -> bool {
        matches!(self.stage(), Stage::Failed | Stage::Finished)
    }

    pub(super) fn refusal(&self) -> Acted {
        Acted::WrongState(self.stage().state())
    }

    /// The position of the oldest run that nobody holds.
    fn first_unclaimed(&self) -> Option<usize> {
        self.progress.runs.iter().position(|run| run.lease.is_none() && !run.backfilled)
    }

    pub(super) fn pause(&mut self, now: Micros) -> Acted {
        if self.has_ended() {
            return self.refusal();
        }
        let was_paused = self.is_paused();
        self.progress.runs.iter_mut().for_each(|run| run.passes_pause &= was_paused);
        self.row.paused_at.get_or_insert(now);
        Acted::when(!was_paused)
    }

    pub(super) fn resume(&mut self, now: Micros) -> Acted {
        if !self.is_paused() {
            return Acted::Unchanged;
        }
        // A schedule that this build cannot read is reported by the next claim.
        self.admit_due(now).ok();
        self.row.paused_at = None;
        Acted::Changed
    }

    pub(super) fn run_now(&mut self, now: Micros) -> Acted {
        if self.has_ended() {
            return self.refusal();
        }
        let (generation, is_paused) = (self.row.generation, self.is_paused());
        if let Some(index) = self.first_unclaimed() {
            let run = &mut self.progress.runs[index];
            let is_ready = run.free_at() <= now && (!is_paused || run.passes_pause);
            if !is_ready {
                (run.retry_at, run.passes_pause) = (Some(now), is_paused);
            }
            return Acted::when(!is_ready);
        }
        let is_asked_for = |run: &StoredRun| run.generation == generation && run.manual.is_some();
        let is_due = !is_paused && self.next_deadline().is_some_and(|at| at <= now);
        let is_only_run = !self.spec.repeats() && self.row.next_at.is_none();
        if is_due || is_only_run || self.progress.runs.iter().any(is_asked_for) {
            return Acted::Unchanged;
        }
        let manual = Some(self.random.i64(1..));
        self.progress.runs.push(StoredRun {
            generation,
            due: now,
            retry_at: Some(now),
            manual,
            passes_pause: is_paused,
            ..StoredRun::default()
        });
        Acted::Changed
    }

    pub(super) fn backfill(
        &mut self,
        asked: (Micros, Micros),
        pace: Duration,
        now: Micros,
    ) -> Result<Acted, StoreError> {
        let pace_us = nanos(pace, "pace")?.div_ceil(1000);
        if !self.spec.repeats() || self.spec.is_fixed_delay() || self.stage() == Stage::Failed {
            return Ok(self.refusal());
        }
        if self
            .progress
            .backfill
            .as_ref()
            .is_some_and(|it| (it.asked, it.pace_us) == (asked, pace_us))
        {
            return Ok(Acted::Unchanged);
        }
        // What the schedule has yet to reach is its own to run.
        let end = asked.1.min(now).min(self.row.next_at.map_or(now, |next| Micros(next.0 - 1)));
        let next = self.occurrence_from(asked.0, now)?.filter(|&next| next <= end);
        let new = next.map(|next| Backfill {
            asked,
            pace_us,
            next: Some(next),
            end,
            not_before: now,
            unknown: Default::default(),
        });
        let old = std::mem::replace(&mut self.progress.backfill, new.map(Box::new));
        Ok(Acted::when(old.is_some() || next.is_some()))
    }

    /// The first occurrence at or after `from`, even if that is before the job began.
    fn occurrence_from(&mut self, from: Micros, now: Micros) -> Result<Option<Micros>, StoreError> {
        let known =
            self.row.next_at.or(self.progress.last).or(self.progress.cut_at).unwrap_or(from);
        let in_phase = match self.spec.pace_for_phase()? {
            Cadence::Rate(period) => {
                Micros(from.0 + (known.0 - from.0).rem_euclid(period.as_micros() as i64))
            }
            _ => from,
        };
        Ok(self.first_from(Some(in_phase), now)?.map(|(at, _)| at))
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

    pub(super) fn reschedule(&mut self, at: Micros) -> Acted {
        if let Some(index) = self.first_unclaimed() {
            let run = &mut self.progress.runs[index];
            let is_moved = run.free_at() != at;
            run.retry_at = if is_moved { Some(at) } else { run.retry_at };
            return Acted::when(is_moved);
        }
        // An occurrence that has run must not come again, as it would if this call were repeated.
        if self.progress.last.is_some_and(|last| at <= last) {
            return Acted::Unchanged;
        }
        if self.next_occurrence().is_none() || self.progress.end.is_some_and(|end| end < at) {
            return self.refusal();
        }
        Acted::when(self.row.next_at.replace(at) != Some(at))
    }

    pub(super) fn set_priority(&mut self, priority: i8) -> Acted {
        match self.stage() {
            Stage::Finished => self.refusal(),
            _ => Acted::when(std::mem::replace(&mut self.row.priority, priority) != priority),
        }
    }

    /// Ends a schedule that an older revision declared. An attempt that is running goes on.
    pub(super) fn retire(&mut self, revision: u32) -> Acted {
        let revision = i64::from(revision);
        if self.is_retired() || self.row.revision.is_none_or(|own| own >= revision) {
            return Acted::Unchanged;
        }
        (self.row.revision, self.progress.end, self.progress.backfill) =
            (Some(revision), Some(RETIRED), None);
        self.progress.cut_at = self.row.next_at.take().or(self.progress.cut_at);
        self.progress.runs.retain(|run| run.lease.is_some());
        Acted::Changed
    }
}
