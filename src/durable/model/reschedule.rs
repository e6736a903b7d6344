//! Moving a job's next run to another time.
//!
//! A moved occurrence has its new time in `next_at`, and its own in `moved_from`. For a job that runs
//! daily at 06:00:
//!
//! | Monday's run is moved to | Then |
//! |---|---|
//! | Monday 02:00 | a calendar goes on with Tuesday 06:00 |
//! | Thursday 09:00 | Tuesday, Wednesday and Thursday 06:00 are recorded as skipped, at 09:00 |
//!
//! A fixed rate goes on from the new time.

use super::{
    effect::{Acted, Effect, Refusal},
    job::DecodedJob,
};
use crate::{
    calendar::english,
    durable::{
        error::StoreError,
        format::{Micros, Record, RunOutcome, StoredRun},
    },
    schedule::{Cadence, Gap},
};

impl DecodedJob {
    pub(super) fn reschedule(&mut self, at: Micros, now: Micros) -> Result<Effect, StoreError> {
        let moves = |from: Micros| format!("Its next run moves from {from} to {at}.");
        // A retry or an extra run that goes on beside the schedule does not stand for its next run.
        let is_next = |run: &StoredRun| {
            let is_aside = self.retries_aside(run) || run.is_extra();
            run.is_movable() && !(is_aside && self.next_occurrence().is_some())
        };
        if let Some(index) = self.progress.runs.iter().position(is_next) {
            let run = &mut self.progress.runs[index];
            let from = run.free_at();
            if run.awaits.is_some() {
                return Ok(self.wrong_state());
            } else if from == at {
                return Ok(Acted::Unchanged.into());
            }
            run.retry_at = Some(at);
            return Ok(Effect::changed(moves(from)));
        }
        // An occurrence that has run must not come again, as it would if this call were repeated.
        let has_run = self.progress.last.is_some_and(|last| at <= last.min(now));
        if has_run || self.next_occurrence() == Some(at) {
            return Ok(Acted::Unchanged.into());
        }
        let Some(next) = self.next_occurrence() else { return Ok(self.wrong_state()) };
        if self.progress.end.is_some_and(|end| end < at) {
            return Ok(Effect::refused(Refusal::PastEnd));
        }
        let own = self.progress.moved_from.unwrap_or(next);
        let (keeps_own, rate) = match self.spec.options()?.cadence {
            Cadence::Calendar(_) => (own != at, ""),
            Cadence::Rate(_) => (own < at, " Its period counts from there."),
            Cadence::Once | Cadence::Delay(_) => (false, ""),
        };
        let skipped = if keeps_own { self.passed_over(own, at)?.count } else { 0 };
        (self.row.next_at, self.progress.moved_from) = (Some(at), keeps_own.then_some(own));
        let text = match skipped {
            0 => format!("{}{rate}", moves(next)),
            _ => format!("{}{rate} That skips {}.", moves(next), english::amount(skipped, "run")),
        };
        Ok(Effect::changed(text).skipping(skipped))
    }

    /// The occurrences after `own`, up to and including `until`.
    fn passed_over(&mut self, own: Micros, until: Micros) -> Result<Gap, StoreError> {
        let Some(first) = self.occurrence_after(own)?.filter(|&first| first <= until) else {
            return Ok(Gap::default());
        };
        Ok(Gap { count: self.count_between(first, until)?, first: first.nanos() })
    }

    /// Before an edit gives the schedule new times. An occurrence that was put off from a time which has
    /// passed is due by the old schedule, so it becomes a run, for the time that it was given.
    pub(super) fn keep_postponed(&mut self, now: Micros) {
        let postponed = self.progress.moved_from.filter(|&own| own <= now).and(self.row.next_at);
        // The old schedule may be one that this build cannot read.
        self.end_move(now).ok();
        self.progress.moved_from = None;
        if let Some(due) = postponed {
            self.progress.passed = self.passed() + 1;
            self.progress.runs.push(StoredRun {
                generation: self.row.generation,
                due,
                number: self.progress.passed,
                ..StoredRun::default()
            });
            self.progress.taken += 1;
        }
    }

    /// Forgets that the next occurrence was moved, and records those that it has passed over by now.
    /// An error changes nothing.
    pub(super) fn end_move(&mut self, now: Micros) -> Result<Gap, StoreError> {
        let Some((own, at)) = self.progress.moved_from.zip(self.row.next_at) else {
            self.progress.moved_from = None;
            return Ok(Gap::default());
        };
        let gap = self.passed_over(own, at.min(now))?;
        let skipped =
            Record::not_run(RunOutcome::Skipped, Micros::deadline(gap.first), gap.count, now);
        self.history.extend((gap.count > 0).then_some(skipped));
        (self.progress.moved_from, self.progress.passed) = (None, self.passed() + gap.count);
        Ok(gap)
    }
}
