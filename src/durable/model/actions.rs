//! What somebody on call does to one job. Each action says what it did, and a preview is the same
//! code on a row that is then not written.

use std::sync::Arc;

use fastrand::Rng;

use super::{
    effect::{Acted, Effect},
    job::{DecodedJob, RETIRED},
};
use crate::{
    durable::{
        error::StoreError,
        format::{Micros, Progress, Row, Spec, Stage, StoredRun},
    },
    job::Action,
};

/// Cancels or deletes a job, which works even on one that cannot be read. A job that is running keeps
/// a hidden row until that attempt ends, so that nothing overlaps it.
pub(crate) fn remove(slot: &mut Option<Row>, action: Action, mut random: Rng) -> Effect {
    let Some(row) = slot else { return Acted::NotFound.into() };
    // A schedule that a failure has stopped still has its next occurrence.
    let has_ended =
        row.stage == Stage::Finished || row.stage == Stage::Failed && row.next_at.is_none();
    if has_ended && action == Action::Cancel {
        return Acted::WrongState(row.stage.state()).into();
    }
    let ends_schedule = !has_ended && Spec::parse(&row.spec).is_ok_and(|spec| spec.repeats());
    let is_running = row.has_lease();
    // A run that the application's transaction has completed has succeeded, though its attempt has yet to end.
    let is_completed = |run: &StoredRun| run.is_completed && run.generation == row.generation;
    if is_running
        && action == Action::Cancel
        && !ends_schedule
        && row.successor.is_none()
        && Progress::leases_of(row.progress.as_deref()).runs.iter().any(is_completed)
    {
        return Acted::WrongState(Stage::Finished.state()).into();
    }
    if is_running {
        (row.stage, row.generation) = (Stage::Cancelled, random.i64(..));
        row.progress = Progress::leases_of(row.progress.as_deref()).to_json();
        (row.revision, row.next_at, row.failed_at, row.error) = (None, None, None, None);
        (row.paused_at, row.ready_at, row.successor) = (None, None, None);
    } else {
        *slot = None;
    }
    let schedule = if ends_schedule { ", with its schedule" } else { "" };
    let attempt =
        if is_running { " Its attempt is told to stop, and may still complete." } else { "" };
    Effect::changed(format!("The job is removed{schedule}.{attempt}"))
        .removing(ends_schedule, is_running)
}

impl DecodedJob {
    /// Any action that leaves the job in the store.
    pub(crate) fn act(&mut self, action: Action, now: Micros) -> Result<Effect, StoreError> {
        Ok(match action {
            Action::Pause => self.pause(now),
            Action::Resume => self.resume(now),
            Action::RunNow => self.run_now(now),
            Action::Backfill { from, to, pace } => {
                self.backfill((Micros::checked(from)?, Micros::reading(to)), pace, now)?
            }
            Action::StopBackfill => self.stop_backfill(),
            Action::Reschedule(to) => self.reschedule(Micros::checked(to)?, now)?,
            Action::SetPriority(priority) => self.set_priority(priority),
            Action::Retry if self.resolve_failure(true, now) => {
                Effect::starting(1, "The run that failed starts again, with all its attempts.")
            }
            Action::Dismiss if self.resolve_failure(false, now) => {
                Effect::changed("The failure is dropped, and its run is not tried again.")
            }
            Action::Dismiss if self.dismiss_signal(now) => {
                Effect::changed("The signal that does not decode is dropped, and the run goes on.")
            }
            Action::Retry | Action::Dismiss => self.wrong_state(),
            Action::Cancel | Action::Delete => unreachable!("`remove` takes these"),
        })
    }

    /// Takes the kept failure off the job, and runs that occurrence `again` or not. Returns whether there
    /// was one.
    pub(super) fn resolve_failure(&mut self, again: bool, now: Micros) -> bool {
        let Some(failure) = self.progress.failed.take() else { return false };
        (self.row.failed_at, self.row.error) = (None, None);
        self.progress.unmet.take_if(|_| !again);
        if again {
            let (round, retry_at) = (failure.run.round.saturating_add(1), Some(now));
            self.progress.runs.push(StoredRun {
                failures: 0,
                takeovers: 0,
                round,
                retry_at,
                ..failure.run
            });
            let parent = self.progress.ties.as_mut().and_then(|ties| ties.parent.as_mut());
            parent.into_iter().for_each(|parent| parent.is_told = false);
        }
        true
    }

    /// Drops a signal that holds a run because it does not decode. Returns whether there was one.
    fn dismiss_signal(&mut self, now: Micros) -> bool {
        let run = self.progress.runs.iter_mut().find(|run| run.unread_signal.is_some());
        let Some(run) = run else { return false };
        (run.unread, run.retry_at) = (0, Some(now));
        let signal = run.unread_signal.take().expect("it has one");
        self.take_signals(&signal);
        self.forget_error();
        true
    }

    /// Keeps everything else of the job. A run that waits for a replica which can read it goes now.
    pub(crate) fn replace_payload(&mut self, payload: &Arc<str>, now: Micros) -> Effect {
        if matches!(self.stage(), Stage::Running | Stage::Finished) {
            return self.wrong_state();
        } else if self.row.payload.as_ref() == Some(payload) {
            return Acted::Unchanged.into();
        }
        self.row.payload = Some(payload.clone());
        let unread = self.progress.runs.iter_mut().filter(|run| run.unread > 0);
        unread.for_each(|run| run.retry_at = Some(now));
        Effect::changed("Its later attempts get the new payload.")
    }

    fn has_ended(&self) -> bool {
        matches!(self.stage(), Stage::Failed | Stage::Finished)
    }

    pub(super) fn wrong_state(&self) -> Effect {
        Acted::WrongState(self.stage().state()).into()
    }

    fn pause(&mut self, now: Micros) -> Effect {
        if self.has_ended() {
            return self.wrong_state();
        } else if self.is_paused() {
            return Acted::Unchanged.into();
        }
        self.progress.runs.iter_mut().for_each(|run| run.passes_pause = false);
        self.progress.backfill.iter_mut().for_each(|it| it.passes_pause = false);
        self.row.paused_at = Some(now);
        Effect::changed(match self.stage() {
            Stage::Running => "Its attempt goes on, and no other starts until it is resumed.",
            _ => "No attempt starts until it is resumed.",
        })
    }

    fn resume(&mut self, now: Micros) -> Effect {
        if !self.is_paused() {
            return Acted::Unchanged.into();
        }
        let before = self.progress.runs.len();
        // A schedule that this build cannot read is reported by the next claim.
        self.admit_due(now).ok();
        self.row.paused_at = None;
        let (runs, skipped) =
            (self.progress.runs.len() - before, self.history.iter().map(|it| it.count).sum());
        let text = match (runs, skipped) {
            (0, 0) => "The job's own pause ends.".into(),
            _ => format!(
                "The job's own pause ends. Of what came due in it, runs: {runs}, left out: {skipped}."
            ),
        };
        Effect::starting(runs as u64, text).skipping(skipped)
    }

    fn run_now(&mut self, now: Micros) -> Effect {
        if self.has_ended() {
            return self.wrong_state();
        }
        let (generation, is_paused) = (self.row.generation, self.is_paused());
        let instead_of =
            |at: Micros| Effect::starting(1, format!("It runs now, instead of at {at}."));
        let is_asked_for =
            |run: &StoredRun| run.generation == generation && (run.hurried || run.manual.is_some());
        if self.progress.runs.iter().any(|run| run.lease.is_some() && is_asked_for(run)) {
            return Acted::Unchanged.into();
        }
        if let Some(run) = self.progress.runs.iter_mut().find(|run| run.is_movable()) {
            let was_due = run.free_at();
            if was_due <= now && (!is_paused || run.passes_pause) {
                return Acted::Unchanged.into();
            } else if was_due > now && run.awaits.as_ref().is_some_and(|it| !it.can_hurry) {
                return self.wrong_state();
            }
            (run.retry_at, run.passes_pause, run.hurried) = (Some(now), is_paused, true);
            return match run.awaits.take() {
                Some(_) => {
                    Effect::starting(1, "Its sleeps end now, and steps that failed are tried now.")
                }
                None => instead_of(was_due),
            };
        }
        let is_due = !is_paused && self.next_deadline().is_some_and(|at| at <= now);
        if is_due {
            return Acted::Unchanged.into();
        }
        let (manual, effect) = if self.spec.repeats() {
            let effect = Effect::starting(1, "It gets one more run now, and keeps its schedule.");
            (Some(self.random.i64(1..)), effect)
        } else if let Some(was_due) = self.row.next_at.take() {
            self.progress.drawn_us = 0;
            (None, instead_of(was_due))
        } else {
            return Acted::Unchanged.into();
        };
        self.progress.runs.push(StoredRun {
            generation,
            due: now,
            retry_at: Some(now),
            manual,
            passes_pause: is_paused,
            ..StoredRun::default()
        });
        effect
    }

    fn set_priority(&mut self, priority: i8) -> Effect {
        if self.stage() == Stage::Finished {
            return self.wrong_state();
        }
        match std::mem::replace(&mut self.row.priority, priority) {
            old if old == priority => Acted::Unchanged.into(),
            old => Effect::changed(format!("Its priority goes from {old} to {priority}.")),
        }
    }

    /// Ends a schedule that an older revision declared. An attempt or a workflow that has begun goes on. Returns
    /// whether it did.
    pub(crate) fn retire(&mut self, revision: u32) -> bool {
        let revision = i64::from(revision);
        if self.is_retired() || self.row.revision.is_none_or(|own| own >= revision) {
            return false;
        }
        (self.row.revision, self.progress.end, self.progress.backfill) =
            (Some(revision), Some(RETIRED), None);
        self.progress.cut_at = self.row.next_at.take().or(self.progress.cut_at);
        self.progress.runs.retain(|run| run.lease.is_some() || run.step_bytes > 0);
        true
    }
}
