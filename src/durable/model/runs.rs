//! What replicas do to a job's runs: claim them, renew them and take them over.
//!
//! A crash takes every run of its replica with it, and does not say which was to blame. So each
//! becomes a *suspect*, a replica tries suspects one at a time, and only a run that is lost as a
//! suspect can be given up.

use std::{sync::Arc, time::Duration};

use foldhash::HashSet;

use super::job::{DecodedJob, Rules};
use crate::{
    durable::{
        error::StoreError,
        format::{JobKey, Lease, Micros, Misses, Record, RunKey, RunOutcome, SavedRows, StoredRun},
    },
    job::{JobFailureKind, may_start},
    schedule::{Attempts, Gap, Retry},
    trace::TraceLinks,
};

/// The most occurrences of one job that wait for a retry, unless its burst is longer. A job that runs
/// every second would otherwise gather them without bound in an outage.
const MAX_RETRYING: usize = 100;

/// The right to make one attempt at one run.
#[derive(Debug, Clone)]
pub(crate) struct Claim {
    pub(crate) job: JobKey,
    pub(crate) token: i64,
    pub(crate) run: RunKey,
    pub(crate) missed: Gap,
    /// Counted from 1.
    pub(crate) attempt: u32,
    pub(crate) failures: u32,
    pub(crate) priority: i8,
    pub(crate) attempts: Attempts,
    pub(crate) payload: Arc<str>,
    pub(crate) group: Option<Arc<str>>,
    /// The key that the job had, if it has been set aside.
    pub(crate) own_key: Option<Arc<str>>,
    /// Whether it would be set aside, if it failed and more items came.
    pub(crate) gathers: bool,
    /// Which occurrence it is, from 1, or 0 for a run beside the schedule.
    pub(crate) number: u64,
    /// The store's time.
    pub(crate) at: Micros,
    /// As in the run.
    pub(crate) round: u32,
    pub(crate) is_hurried: bool,
    /// The job's id, if the run has steps.
    pub(crate) steps_of: Option<i64>,
    pub(crate) has_signals: bool,
    /// At least the bytes of those steps and signals.
    pub(crate) saved_bytes: usize,
    /// The store fills them in.
    pub(crate) saved: Option<Arc<SavedRows>>,
    pub(crate) trial: Option<Trial>,
    pub(crate) trace: Option<Arc<TraceLinks>>,
}

/// How a suspect is to be tried.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Trial {
    /// The replica has another suspect. This one must not start before a renewal has recorded that.
    pub(crate) awaits_trial: bool,
    /// It has been lost before, or has no takeover to spare, so it is alone for as long as it runs.
    pub(crate) is_strict: bool,
}

/// What a claim may take of one job.
pub(crate) struct Allowance<'a> {
    pub(crate) runs: usize,
    /// Whether they count towards a limit on concurrency.
    pub(crate) is_limited: bool,
    /// Whether a suspect may start at once. The first one sets it to false.
    pub(crate) may_try: &'a mut bool,
}

/// What a claim's holder is told when it renews or ends the claim.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LeaseStatus {
    Held,
    /// The job has been replaced or cancelled since.
    Superseded,
    /// The lease ran out and another claim took its place.
    Lost,
    /// The application's transaction had completed the run, so it has succeeded whatever its ending was.
    Completed,
}

impl StoredRun {
    pub(super) fn record(
        &self,
        outcome: RunOutcome,
        lease: Option<Lease>,
        ended: Micros,
    ) -> Record {
        let (attempt, replica) = (self.attempts().saturating_add(1), lease.and_then(|it| it.by));
        let is_first = attempt == 1 && self.retry_at.is_none();
        Record { attempt, is_first, replica, ..Record::not_run(outcome, self.due, 1, ended) }
    }
}

impl Lease {
    fn renew(&mut self, now: Micros, rules: &Rules) {
        self.since.get_or_insert(self.until.minus(rules.lease));
        self.until = now.plus(rules.lease);
    }
}

impl DecodedJob {
    /// Leases runs that may start now.
    pub(crate) fn claim(
        &mut self,
        key: &JobKey,
        Allowance { runs: room, is_limited, may_try }: Allowance<'_>,
        now: Micros,
        rules: &Rules,
    ) -> Result<Vec<Claim>, StoreError> {
        self.resume_fixed_delay(now)?;
        if !self.is_paused() {
            self.admit_due(now)?;
        }
        if !self.is_backfill_paused() {
            self.admit_backfill(now)?;
        }
        let runs = &self.progress.runs;
        let mut ready =
            Vec::from_iter(self.eligible_runs().filter(|&index| runs[index].free_at() <= now));
        ready.sort_by_key(|&index| {
            let run = &runs[index];
            (self.retries_aside(run), run.free_at(), run.is_extra())
        });
        let room = if may_start(self.spec.overlap(), true) { room } else { room.min(1) };
        ready.truncate(room);
        let retrying = runs.iter().filter(|run| self.retries_aside(run)).count();
        let has_no_room = retrying >= MAX_RETRYING.max(self.spec.burst());
        if self.spec.is_fixed_delay() && ready.iter().any(|&index| self.retries_aside(&runs[index]))
        {
            // It counts again from the end of this attempt.
            self.row.next_at = None;
        }
        let claims = ready.into_iter().map(|index| {
            let (run, token) = (&mut self.progress.runs[index], self.random.i64(..));
            let trial = run.suspect.then(|| Trial {
                awaits_trial: !std::mem::take(may_try),
                is_strict: run.takeovers >= rules.max_takeovers.min(2),
            });
            if let Some(backfill) = self.progress.backfill.as_mut().filter(|_| run.backfilled) {
                backfill.not_before = now.plus(Duration::from_micros(backfill.pace_us));
            }
            run.lease = Some(Lease {
                token,
                until: now.plus(rules.lease),
                since: None,
                by: Some(rules.replica.clone()),
                awaits_trial: trial.is_some_and(|trial| trial.awaits_trial),
                limited: is_limited,
                noted: 0,
            });
            (run.awaits, run.unread_signal) = (None, None);
            // A backfill runs an occurrence again under its id, and must not replay its steps.
            self.progress.succeeded.take_if(|it| *it == run.key());
            let run = &self.progress.runs[index];
            let mut claim = Claim { trial, ..self.claim_of(run, key, token, now) };
            if has_no_room && run.failures == 0 && !run.is_extra() {
                claim.attempts.retry = Some(Retry::never());
            }
            claim
        });
        Ok(claims.collect())
    }

    fn claim_of(&self, run: &StoredRun, key: &JobKey, token: i64, now: Micros) -> Claim {
        let ties = self.progress.ties.as_deref();
        Claim {
            job: key.clone(),
            token,
            run: run.key(),
            missed: Misses::gap(run.missed),
            attempt: run.attempts().saturating_add(1),
            failures: run.failures,
            priority: self.row.priority,
            attempts: self.spec.attempts(),
            payload: self.row.payload.clone().expect("a due row is read with its payload"),
            group: self.row.group.clone(),
            own_key: self.own_key().cloned(),
            gathers: self
                .progress
                .ties
                .as_ref()
                .is_some_and(|it| it.gathers && it.own_key.is_none()),
            number: if self.spec.repeats() { run.number } else { 1 },
            at: now,
            round: run.round,
            is_hurried: run.hurried,
            steps_of: self.row.id.filter(|_| run.has_steps),
            has_signals: ties.is_some_and(|it| !it.pending.is_empty()),
            saved_bytes: run.step_bytes + ties.map_or(0, |it| it.pending_bytes()),
            saved: None,
            trial: None,
            trace: self.spec.trace(),
        }
    }

    /// Renews the leases that the claiming replica has itself. The store's clock can pass them
    /// before their renewal is due, when it is set or a transaction waits long for a lock.
    pub(crate) fn keep(&mut self, held: &HashSet<i64>, now: Micros, rules: &Rules) {
        let leases = self.progress.runs.iter_mut().filter_map(|run| run.lease.as_mut());
        for lease in leases.filter(|lease| held.contains(&lease.token)) {
            lease.renew(now, rules);
        }
    }

    /// Takes back the runs whose leases have run out.
    pub(crate) fn take_over(&mut self, now: Micros, rules: &Rules) {
        let lapsed = |run: &StoredRun| run.lease.as_ref().is_some_and(|lease| lease.until <= now);
        while let Some(index) = self.progress.runs.iter().position(lapsed) {
            let run = &mut self.progress.runs[index];
            let lease = run.lease.take();
            self.has_freed_a_limit |= lease.as_ref().is_some_and(|lease| lease.limited);
            let has_started = !lease.as_ref().is_some_and(|lease| lease.awaits_trial);
            if run.generation != self.row.generation {
                let outcome =
                    if run.is_completed { RunOutcome::Finished } else { RunOutcome::Cancelled };
                self.history.extend(has_started.then(|| run.record(outcome, lease, now)));
                self.progress.runs.remove(index);
            } else if run.is_completed {
                let run = self.progress.runs.remove(index);
                self.finish_unattended(&run, run.record(RunOutcome::Finished, lease, now), now);
            } else if has_started {
                let mut record = run.record(RunOutcome::TakenOver, lease, now);
                run.takeovers = run.takeovers.saturating_add(1);
                let was_suspect = std::mem::replace(&mut run.suspect, true);
                if run.takeovers > rules.max_takeovers && (was_suspect || rules.max_takeovers == 0)
                {
                    let error = format!("its replica died or stalled {} times", run.takeovers);
                    (record.outcome, record.error) = (RunOutcome::Failed, Some(error.clone()));
                    self.fail(index, (JobFailureKind::WorkerStopped, error), now);
                }
                self.record(record);
            }
        }
    }

    pub(super) fn record(&mut self, record: Record) {
        self.progress.latest = Some((record.outcome.as_str().into(), record.ended));
        self.track_success(&record);
        self.history.push(record);
    }

    pub(super) fn leased_to(&self, token: i64) -> Option<usize> {
        let is_it = |run: &StoredRun| run.lease.as_ref().is_some_and(|it| it.token == token);

        self.progress.runs.iter().position(is_it)
    }

    /// A lease that has run out is still good until another replica takes it.
    pub(crate) fn renew(
        &mut self,
        token: i64,
        begins: bool,
        now: Micros,
        rules: &Rules,
    ) -> LeaseStatus {
        let Some(index) = self.leased_to(token) else { return LeaseStatus::Lost };
        let run = &mut self.progress.runs[index];
        let lease = run.lease.as_mut().expect("it is leased");
        lease.renew(now, rules);
        lease.awaits_trial &= !begins;
        if run.generation == self.row.generation {
            LeaseStatus::Held
        } else {
            LeaseStatus::Superseded
        }
    }
}
