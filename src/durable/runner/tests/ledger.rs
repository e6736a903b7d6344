//! What was stored, claimed, run and recorded, checked against the promises of docs/durable.md.

use std::collections::{BTreeMap, BTreeSet};

use super::effects::Effects;
use crate::{
    durable::{
        format::{JobKey, Limit, Micros, RunOutcome, Scope, Stage},
        model::{Claim, Ending, LeaseStatus},
        transaction::{Answer, Applied, Op, Transaction, tests::table::Table},
    },
    job::Action,
};

/// A run's job, generation and due time, which make its id.
pub(super) type JobRun = (JobKey, i64, Micros);

pub(super) fn run_of(claim: &Claim) -> JobRun {
    (claim.job.clone(), claim.run.generation, claim.run.due)
}

/// A job that its callers have left alone since they stored it.
#[derive(Debug, Clone, Copy)]
pub(super) enum Promise {
    Succeeds,
    /// After this many failed attempts, and no fewer.
    Fails(u64),
    IsGivenUp,
    /// Each of this many occurrences has a run or is reported.
    Repeats {
        occurrences: u64,
        may_overlap: bool,
    },
    HasNoHandler,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) effects: Effects,
    pub(super) promises: BTreeMap<JobKey, Promise>,
    /// The run of each token, and the latest token of each run.
    runs: BTreeMap<i64, JobRun>,
    newest: BTreeMap<JobRun, i64>,
    /// The tokens whose attempts have begun, and those that got to their ends.
    begun: BTreeSet<i64>,
    pub(super) completed: BTreeSet<i64>,
    recorded: BTreeSet<JobRun>,
    /// Where each job's backfill ends, and the runs that one has repeated, as it may do once.
    backfills: BTreeMap<JobKey, Micros>,
    repeated: BTreeSet<JobRun>,
    outcomes: BTreeMap<JobKey, Vec<(RunOutcome, u64)>>,
    pub(super) takeovers: usize,
    /// The store's clock, before it was last set back.
    latest: Micros,
    /// When each scope's claims were made.
    starts: BTreeMap<Scope, Vec<Micros>>,
    /// For each job that could start, how many of the noisy group's have started before it.
    passed: BTreeMap<JobKey, usize>,
}

impl Ledger {
    pub(super) fn newest_instead_of(&self, token: i64) -> i64 {
        self.newest[&self.runs[&token]]
    }

    pub(super) fn count(&self, job: &JobKey, of: &[RunOutcome]) -> u64 {
        self.outcomes
            .get(job)
            .into_iter()
            .flatten()
            .filter(|it| of.contains(&it.0))
            .map(|it| it.1)
            .sum()
    }

    /// `own` are the tokens of the attempts that the committing replica has in its pool.
    pub(super) fn committed(&mut self, transaction: &Transaction, applied: &Applied, own: &[i64]) {
        self.latest = self.latest.max(applied.now);
        for ((job, op), answer) in transaction.ops.iter().zip(&applied.answers) {
            if let Op::Act(Action::Backfill { to, .. }, _) = op {
                self.backfills.insert(job.clone(), Micros::reading(*to));
            }
            if let (Op::End { token, ending, .. }, Answer::Lease(LeaseStatus::Held)) = (op, answer)
            {
                assert_eq!(self.newest_instead_of(*token), *token, "a late finisher was accepted");
                if matches!(ending, Ending::Done(_) | Ending::Failed { retry_in: None, .. }) {
                    assert!(
                        self.completed.contains(token),
                        "an attempt that did not end was recorded"
                    );
                    assert!(self.recorded.insert(self.runs[token].clone()), "a run ended twice");
                }
            }
        }
        for (job, record) in
            applied.history.iter().filter(|(_, it)| it.outcome == RunOutcome::TakenOver)
        {
            let is_own = |(run, token): (&JobRun, &i64)| {
                (&run.0, run.2) == (job, record.due) && own.contains(token)
            };
            assert!(!self.newest.iter().any(is_own), "a replica took over its own run");
        }
        for claim in applied.claimed.iter().flat_map(|claimed| &claimed.claims) {
            assert!(claim.run.due <= self.latest, "a run was claimed early");
            if self.recorded.remove(&run_of(claim)) {
                let is_backfilled =
                    self.backfills.get(&claim.job).is_some_and(|&to| claim.run.due <= to);
                assert!(
                    is_backfilled && self.repeated.insert(run_of(claim)),
                    "a run that had ended was claimed"
                );
            }
            self.newest.insert(run_of(claim), claim.token);
            self.runs.insert(claim.token, run_of(claim));
        }
        for (job, record) in applied.history.iter() {
            self.outcomes.entry(job.clone()).or_default().push((record.outcome, record.count));
            self.takeovers += usize::from(record.outcome == RunOutcome::TakenOver);
        }
    }

    /// Goes by the stored controls and the committed rows, and by none of the model's sums.
    pub(super) fn check_limits(&mut self, table: &Table, applied: &Applied) {
        // A clock that was set back has forgotten what lies ahead of it.
        self.starts.values_mut().for_each(|starts| starts.retain(|&at| at <= applied.now));
        let limit_of = |scope: &Scope| {
            let own = table.controls.get(scope).and_then(|it| it.limits.own.in_force());
            let each = table
                .controls
                .get(&scope.whole_name())
                .and_then(|it| it.limits.each_group.in_force());
            let wider = each.filter(|_| scope.group.is_some()).unwrap_or_default();
            let Some(mut own) = own.filter(|own| *own != Limit::none()) else {
                return own.unwrap_or(wider);
            };
            if let (None, Some(most)) = (own.max_concurrency(), wider.max_concurrency()) {
                own = own.concurrency(most);
            }
            match (own.burst(), wider.per_second().zip(wider.burst())) {
                (None, Some((per_second, burst))) => own.rate(per_second, burst),
                _ => own,
            }
        };
        let is_paused = |it: Scope| {
            [Scope::all(), it.whole_name(), it.in_any_name(), it]
                .iter()
                .any(|it| table.controls.get(it).is_some_and(|it| it.is_paused()))
        };
        for claim in applied.claimed.iter().flat_map(|claimed| &claimed.claims) {
            let own = Scope::of(&claim.job.name, claim.group.as_ref());
            let is_manual = table.rows[&claim.job]
                .progress
                .as_ref()
                .is_some_and(|it| it.contains("passes_pause"));
            assert!(
                !is_paused(own.clone())
                    && (is_manual || table.rows[&claim.job].paused_at.is_none()),
                "a paused job was claimed"
            );
            for scope in BTreeSet::from([own.whole_name(), own.clone()]) {
                let (limit, starts) =
                    (limit_of(&scope), self.starts.entry(scope.clone()).or_default());
                let rows = table.rows.iter().filter(|(job, row)| {
                    [None, row.group.as_ref()].iter().any(|it| Scope::of(&job.name, *it) == scope)
                });
                let leases = rows
                    .filter_map(|(_, row)| row.progress.as_ref())
                    .map(|it| it.matches("token").count());
                assert!(
                    limit
                        .max_concurrency()
                        .is_none_or(|most| leases.sum::<usize>() <= most as usize),
                    "too many run in {scope:?}"
                );
                starts.push(applied.now);
                let allows = |since| {
                    limit.per_second().zip(limit.burst()).map_or(f64::MAX, |(rate, burst)| {
                        f64::from(burst) + rate * applied.now.since(since).as_secs_f64()
                    })
                };
                assert!(
                    starts
                        .iter()
                        .rev()
                        .zip(1..)
                        .all(|(&at, count)| f64::from(count) <= allows(at) + 1e-6),
                    "{scope:?} starts too quickly for {limit:?}: {starts:?}"
                );
            }
            if own.job_group() == Some("noisy") {
                self.pass(table, claim, |scope| {
                    !is_paused(scope.clone())
                        && (scope.group.is_none() || limit_of(scope) == Limit::none())
                });
            }
        }
    }

    /// Counts a start of the noisy group against the first job of each other that nothing holds back.
    fn pass(&mut self, table: &Table, claim: &Claim, is_free: impl Fn(&Scope) -> bool) {
        let rows = table.rows.iter().filter(|(job, row)| {
            job.name == claim.job.name && row.priority == claim.priority && row.group != claim.group
        });
        let could_start = rows.filter(|(job, row)| {
            row.stage == Stage::Scheduled
                && row.ready_at.or(row.wake_at).is_some_and(|at| at <= table.now)
                && is_free(&Scope::of(&job.name, row.group.as_ref()))
        });
        for (job, _) in could_start.filter(|(_, row)| row.group.is_some()) {
            *self.passed.entry(job.clone()).or_default() += 1;
        }
    }

    /// `running` are the attempts under way anywhere, if no lease can have been lost.
    pub(super) fn begins<'a>(
        &mut self,
        claim: &Claim,
        mut running: impl Iterator<Item = &'a Claim>,
    ) {
        assert!(self.begun.insert(claim.token), "a claim was started twice");
        if !matches!(
            self.promises.get(&claim.job),
            Some(Promise::Repeats { may_overlap: true, .. }) | None
        ) {
            assert!(running.all(|other| other.job != claim.job), "runs of {:?} overlap", claim.job);
        }
    }

    pub(super) fn settle(&mut self, table: &Table, is_calm: bool) {
        use RunOutcome::{Failed, Finished, Missed, Paused, Retrying, Skipped, Snoozed, Waiting};
        assert!(
            !is_calm || self.passed.values().all(|&count| count <= 24),
            "a group starved: {:?}",
            self.passed
        );
        for (job, promise) in &self.promises {
            let (count, stage) =
                (|of: &[_]| self.count(job, of), table.rows.get(job).map(|row| row.stage));
            let found = (stage, count(&[Finished]), count(&[Failed]));
            match *promise {
                Promise::Succeeds => assert_eq!(found, (None, 1, 0), "{job:?}"),
                Promise::IsGivenUp => assert_eq!(found, (Some(Stage::Failed), 0, 1), "{job:?}"),
                Promise::HasNoHandler => {
                    assert_eq!(found, (Some(Stage::Scheduled), 0, 0), "{job:?}")
                }
                Promise::Fails(attempts) => {
                    assert_eq!(
                        (found, count(&[Retrying, Failed])),
                        ((Some(Stage::Failed), 0, 1), attempts),
                        "{job:?}"
                    );
                }
                Promise::Repeats { occurrences, .. } => {
                    let accounted = count(&[Finished, Missed, Skipped, Paused]);
                    assert_eq!((stage, accounted), (Some(Stage::Finished), occurrences), "{job:?}");
                    continue;
                }
            }
            assert!(
                self.newest.keys().filter(|run| run.0 == *job).count() <= 1,
                "{job:?} had two ids"
            );
            let begun = self.begun.iter().filter(|token| self.runs[token].0 == *job).count() as u64;
            assert!(
                !is_calm || begun == count(&[Finished, Retrying, Failed, Snoozed, Waiting]),
                "{job:?} ran again"
            );
        }
        assert!(table.inbox.is_empty(), "a message was left");
        assert_eq!(table.saved, Default::default(), "a step or a signal was left");
        self.effects.settle();
        let is_over = |stage| matches!(stage, Stage::Finished | Stage::Failed);
        assert!(
            table.rows.iter().all(|(job, row)| is_over(row.stage) || &*job.name == "unknown"),
            "a job was left"
        );
        assert!(
            table.turns.borrow().iter().all(|turn| &*turn.of.name == "unknown"),
            "a turn was left"
        );
    }
}
