//! What replicas do to a job's runs: claim them, renew them, take them over and end them.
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
        format::{
            Failure, JobKey, Lease, Micros, Misses, Record, Row, RunKey, RunOutcome, Spec,
            StoredRun, storable,
        },
    },
    job::may_start,
    schedule::{Attempts, Gap, Retry},
    trace::TraceLinks,
};

/// The most occurrences of one job that wait for a retry, unless its burst is longer. A job that runs
/// every second would otherwise gather them without bound in an outage.
const MAX_RETRYING: usize = 100;

/// The pause before a run whose payload did not decode is offered to the replicas again.
const REREAD: Retry =
    Retry::attempts(u32::MAX).backoff(Duration::from_secs(1), Duration::from_secs(300));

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
    /// The job's id, if the run has steps. The store then fills in `checkpoint`.
    pub(crate) steps_of: Option<i64>,
    pub(crate) checkpoint: Option<Arc<str>>,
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

/// When an attempt ran, counted back from the transaction that records it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Timing {
    pub(crate) ended_ago: Duration,
    pub(crate) took: Duration,
}

/// How a claim ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Ending {
    Done,
    /// Without a delay, it failed for good.
    Failed {
        error: String,
        retry_in: Option<Duration>,
    },
    Snoozed(Duration),
    /// Handed back before it started.
    Unstarted,
    /// Handed back, because its payload did not decode.
    Unreadable(String),
    /// Started, and dropped by a shutdown.
    Interrupted,
}

/// What an attempt has said about itself while it runs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Notes {
    pub(crate) done: Option<(u64, u64)>,
    pub(crate) checkpoint: Option<Arc<str>>,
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
}

impl StoredRun {
    fn claim(
        &self,
        key: &JobKey,
        token: i64,
        (row, spec): (&Row, &Spec),
        payload: Arc<str>,
    ) -> Claim {
        Claim {
            job: key.clone(),
            token,
            run: self.key(),
            missed: Misses::gap(self.missed),
            attempt: self.attempts().saturating_add(1),
            failures: self.failures,
            priority: row.priority,
            attempts: spec.attempts(),
            payload,
            group: row.group.clone(),
            steps_of: row.id.filter(|_| self.has_steps),
            checkpoint: None,
            trial: None,
            trace: spec.trace(),
        }
    }

    fn record(&self, outcome: RunOutcome, lease: Option<Lease>, ended: Micros) -> Record {
        let (attempt, replica) = (self.attempts().saturating_add(1), lease.and_then(|it| it.by));
        Record { attempt, replica, ..Record::not_run(outcome, self.due, 1, ended) }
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
                by: Some(rules.replica.clone()),
                awaits_trial: trial.is_some_and(|trial| trial.awaits_trial),
                limited: is_limited,
            });
            let payload = self.row.payload.clone().expect("a due row is read with its payload");
            let mut claim =
                Claim { trial, ..run.claim(key, token, (&self.row, &self.spec), payload) };
            if has_no_room && run.failures == 0 && !run.is_extra() {
                claim.attempts.retry = Some(Retry::never());
            }
            claim
        });
        Ok(claims.collect())
    }

    /// Renews the leases that the claiming replica has itself. The store's clock can pass them
    /// before their renewal is due, when it is set or a transaction waits long for a lock.
    pub(crate) fn keep(&mut self, held: &HashSet<i64>, now: Micros, rules: &Rules) {
        let leases = self.progress.runs.iter_mut().filter_map(|run| run.lease.as_mut());
        for lease in leases.filter(|lease| held.contains(&lease.token)) {
            lease.until = now.plus(rules.lease);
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
                self.history
                    .extend(has_started.then(|| run.record(RunOutcome::Cancelled, lease, now)));
                self.progress.runs.remove(index);
            } else if has_started {
                let mut record = run.record(RunOutcome::TakenOver, lease, now);
                run.takeovers = run.takeovers.saturating_add(1);
                let was_suspect = std::mem::replace(&mut run.suspect, true);
                if run.takeovers > rules.max_takeovers && (was_suspect || rules.max_takeovers == 0)
                {
                    let error = format!("its replica died or stalled {} times", run.takeovers);
                    (record.outcome, record.error) = (RunOutcome::Failed, Some(error.clone()));
                    self.fail(index, error, now);
                }
                self.record(record);
            }
        }
    }

    fn record(&mut self, record: Record) {
        self.progress.latest = Some((record.outcome.as_str().into(), record.ended));
        self.history.push(record);
    }

    /// Keeps what an attempt has said, if it is still the job's.
    pub(crate) fn note(&mut self, token: i64, notes: &Notes) -> LeaseStatus {
        let Some(index) = self.leased_to(token) else { return LeaseStatus::Lost };
        let run = &mut self.progress.runs[index];
        if run.generation != self.row.generation {
            return LeaseStatus::Superseded;
        }
        run.done = notes.done.or(run.done);
        if notes.checkpoint.is_some() {
            run.has_steps = true;
            self.steps.push((run.key(), notes.checkpoint.clone()));
        }
        LeaseStatus::Held
    }

    fn leased_to(&self, token: i64) -> Option<usize> {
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
        (lease.until, lease.awaits_trial) = (now.plus(rules.lease), lease.awaits_trial && !begins);
        if run.generation == self.row.generation {
            LeaseStatus::Held
        } else {
            LeaseStatus::Superseded
        }
    }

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
        let is_own = self.progress.runs[index].generation == self.row.generation;
        let has_started = !matches!(ending, Ending::Unstarted | Ending::Unreadable(_));
        if is_own && !self.is_paused() && has_started && *ending != Ending::Interrupted {
            // Every replica may have been too busy to notice occurrences while this ran.
            self.admit_due(now).ok();
        }
        let index = self.leased_to(token).expect("a leased run stays");
        let run = &mut self.progress.runs[index];
        let (outcome, error) = match ending {
            Ending::Unstarted => (None, None),
            Ending::Unreadable(error) => (None, Some(storable(error))),
            _ if !is_own => (Some(RunOutcome::Cancelled), None),
            Ending::Done => (Some(RunOutcome::Finished), None),
            Ending::Failed { error, retry_in } => {
                let outcome = retry_in.map_or(RunOutcome::Failed, |_| RunOutcome::Retrying);
                (Some(outcome), Some(storable(error)))
            }
            Ending::Snoozed(_) => (Some(RunOutcome::Snoozed), None),
            Ending::Interrupted => (Some(RunOutcome::Interrupted), None),
        };
        let (lease, ended) = (run.lease.take(), now.minus(timing.ended_ago));
        self.has_freed_a_limit |= lease.as_ref().is_some_and(|lease| lease.limited);
        let record = outcome.map(|outcome| Record {
            started: Some(ended.minus(timing.took)),
            error: error.clone(),
            ..run.record(outcome, lease, ended)
        });
        if !is_own {
            self.history.extend(record);
            self.progress.runs.remove(index);
            return LeaseStatus::Superseded;
        }
        record.into_iter().for_each(|record| self.record(record));
        let run = &mut self.progress.runs[index];
        let was_unread = has_started && std::mem::take(&mut run.unread) > 0;
        run.passes_pause &= !has_started;
        run.hurried &= !has_started;
        match ending {
            Ending::Done => _ = self.progress.runs.remove(index),
            Ending::Failed { retry_in, .. } => {
                (run.failures, run.suspect) = (run.failures.saturating_add(1), false);
                run.retry_at = retry_in.map(|delay| now.plus(delay));
                match retry_in {
                    Some(_) => self.row.error = error,
                    None => self.fail(index, error.unwrap_or_default(), now),
                }
            }
            Ending::Snoozed(delay) => (run.retry_at, run.suspect) = (Some(now.plus(*delay)), false),
            Ending::Unstarted => {}
            Ending::Unreadable(_) => {
                run.unread = run.unread.saturating_add(1);
                run.retry_at = Some(now.plus(REREAD.draw_delay(run.unread, &mut self.random)));
                self.row.error = error;
            }
            Ending::Interrupted => run.takeovers = run.takeovers.saturating_add(1),
        }
        // An error is shown for as long as some run is waiting because of one.
        let is_explained = |run: &StoredRun| run.failures > 0 || run.unread > 0;
        if (*ending == Ending::Done || was_unread) && !self.progress.runs.iter().any(is_explained) {
            self.row.error = self.progress.failed.as_ref().map(|kept| kept.error.clone());
        }
        self.resume_fixed_delay(now).ok();
        LeaseStatus::Held
    }

    fn fail(&mut self, index: usize, error: String, now: Micros) {
        let run = self.progress.runs.remove(index);
        (self.row.failed_at, self.row.error) = (Some(now), Some(error.clone()));
        self.progress.failed = Some(Box::new(Failure { run, error }));
        if self.spec.stops_on_failure() {
            self.progress.backfill = None;
            let dropped = Vec::from_iter(self.progress.runs.extract_if(.., |run| run.is_waiting()));
            let record = |first: &StoredRun| {
                Record::not_run(RunOutcome::Missed, first.due, dropped.len() as u64, now)
            };
            self.history.extend(dropped.first().map(record));
        }
    }
}
