//! The end of an attempt, and what becomes of its run.

use std::time::Duration;

use super::{job::DecodedJob, runs::LeaseStatus};
use crate::{
    durable::format::{
        Awaited, Json, Micros, Record, RunOutcome, Stage, StoredRun, TakenSignals, storable,
    },
    job::JobFailureKind,
    schedule::Retry,
};

/// The pause before a run whose payload did not decode is offered to the replicas again.
const REREAD: Retry =
    Retry::attempts(u32::MAX).backoff(Duration::from_secs(1), Duration::from_secs(300));

/// When an attempt ran, counted back from the transaction that records it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Timing {
    pub(crate) ended_ago: Duration,
    pub(crate) took: Duration,
}

/// How a claim ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Ending {
    /// With its result, unless that is `null`.
    Done(Option<Json>),
    /// Without a delay, it failed for good.
    Failed {
        kind: JobFailureKind,
        error: String,
        retry_in: Option<Duration>,
    },
    Snoozed(Duration),
    /// Its workflow waits, at the latest until a time.
    Waiting {
        awaited: Box<Awaited>,
        until: Option<Micros>,
        /// A step has failed in this attempt, and is to be tried again.
        has_failed: bool,
    },
    /// Handed back before it started.
    Unstarted,
    /// Handed back, because something did not decode, which may be this signal.
    Unreadable(String, Option<Box<TakenSignals>>),
    /// Started, and dropped by a shutdown.
    Interrupted,
}

impl DecodedJob {
    /// If this build cannot read the schedule, the result is still recorded, and the next claim
    /// reports why.
    pub(crate) fn end(
        &mut self,
        token: i64,
        ending: &Ending,
        timing: Timing,
        now: Micros,
    ) -> LeaseStatus {
        let Some(index) = self.leased_to(token) else { return LeaseStatus::Lost };
        let StoredRun { generation, is_completed, .. } = self.progress.runs[index];
        let (is_own, ending) = (
            generation == self.row.generation,
            if is_completed { &Ending::Done(None) } else { ending },
        );
        if is_own && !self.is_paused() && ending.has_started() && *ending != Ending::Interrupted {
            // Every replica may have been too busy to notice occurrences while this ran.
            self.admit_due(now).ok();
        }
        let index = self.leased_to(token).expect("a leased run stays");
        let run = &mut self.progress.runs[index];
        let (lease, ended) = (run.lease.take(), now.minus(timing.ended_ago));
        self.has_freed_a_limit |= lease.as_ref().is_some_and(|lease| lease.limited);
        let outcome = match ending.outcome() {
            outcome if is_completed => outcome,
            Some(_) if !is_own => Some((RunOutcome::Cancelled, None)),
            None if self.row.stage == Stage::Cancelled => Some((RunOutcome::Cancelled, None)),
            outcome => outcome,
        };
        let record = outcome.map(|(outcome, error)| Record {
            started: Some(ended.minus(timing.took)),
            error: error.map(storable),
            ..run.record(outcome, lease, ended)
        });
        if !is_own {
            self.history.extend(record);
            self.progress.runs.remove(index);
            return LeaseStatus::Superseded;
        }
        record.into_iter().for_each(|record| self.record(record));
        self.go_on(index, ending, now);
        self.resume_fixed_delay(now).ok();
        if is_completed { LeaseStatus::Completed } else { LeaseStatus::Held }
    }

    /// Decides what becomes of one of the job's own runs, whose attempt has ended.
    fn go_on(&mut self, index: usize, ending: &Ending, now: Micros) {
        let (run, has_started) = (&mut self.progress.runs[index], ending.has_started());
        let was_unread = has_started && std::mem::take(&mut run.unread) > 0;
        run.passes_pause &= !has_started;
        run.hurried &= !has_started;
        match ending {
            Ending::Done(output) => {
                let run = self.progress.runs.remove(index);
                if !run.is_completed {
                    self.deliver(output.as_ref());
                }
                self.succeed(&run);
            }
            Ending::Failed { kind, error, retry_in } => {
                (run.failures, run.suspect) = (run.failures.saturating_add(1), false);
                run.retry_at = retry_in.map(|delay| now.plus(delay));
                match retry_in {
                    Some(_) => self.row.error = Some(storable(error)),
                    None => self.fail(index, (*kind, storable(error)), now),
                }
            }
            Ending::Snoozed(delay) => (run.retry_at, run.suspect) = (Some(now.plus(*delay)), false),
            Ending::Waiting { awaited, until, .. } => {
                (run.retry_at, run.suspect) = (until.or(Some(Micros::NEVER)), false);
                run.awaits = Some(awaited.clone());
                self.row.error = awaited.error.clone().or(self.row.error.take());
                self.wake_if_signalled(now);
            }
            Ending::Unstarted => {}
            Ending::Unreadable(error, signal) => {
                (run.unread, run.unread_signal) = (run.unread.saturating_add(1), signal.clone());
                run.retry_at = Some(now.plus(REREAD.draw_delay(run.unread, &mut self.random)));
                self.row.error = Some(storable(error));
            }
            Ending::Interrupted => run.takeovers = run.takeovers.saturating_add(1),
        }
        if was_unread || matches!(ending, Ending::Done(_) | Ending::Waiting { .. }) {
            self.forget_error();
        }
    }

    /// An error is shown for as long as some run is waiting because of one.
    pub(super) fn forget_error(&mut self) {
        if !self.progress.runs.iter().any(|run| run.is_retrying() || run.unread > 0) {
            self.row.error = self.progress.failed.as_ref().map(|kept| kept.error.clone());
        }
    }
}

impl Ending {
    fn has_started(&self) -> bool {
        !matches!(self, Ending::Unstarted | Ending::Unreadable(..))
    }

    /// What the history says of it, and its error.
    fn outcome(&self) -> Option<(RunOutcome, Option<&str>)> {
        Some(match self {
            Ending::Unstarted | Ending::Unreadable(..) => return None,
            Ending::Done(_) => (RunOutcome::Finished, None),
            Ending::Failed { error, retry_in: None, .. } => (RunOutcome::Failed, Some(error)),
            Ending::Failed { error, .. } => (RunOutcome::Retrying, Some(error)),
            Ending::Snoozed(_) => (RunOutcome::Snoozed, None),
            Ending::Waiting { awaited, has_failed: true, .. } => {
                (RunOutcome::Retrying, awaited.error.as_deref())
            }
            Ending::Waiting { .. } => (RunOutcome::Waiting, None),
            Ending::Interrupted => (RunOutcome::Interrupted, None),
        })
    }
}
