//! The claims that this replica holds: starting them, taking them back, and hearing how they end.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Runner,
    contention::Contention,
    held::{Held, HeldState, Update},
    notes::SavedSender,
    protocol::Command,
    stale::Stale,
    unsent::{HeldClaims, Unsent},
};
use crate::{
    durable::{
        format::{JobKey, Micros},
        model::{Claim, Ending, LeaseStatus, Notes},
        transaction::{Answer, Applied, Op, Transaction},
    },
    job::{JobError, JobFailureKind, Outcome},
    observe::EventKind,
    pool::Report,
};

/// How long a run that was lost only once keeps other suspects waiting. Most crashes are no job's
/// fault, so the nth trial in a row gets an nth of this, and a thousand have all started in about 7 s.
const FIRST_TRIAL: Duration = Duration::from_secs(1);

/// The longest that a report of progress waits, so that many share a commit.
const PROGRESS_PAUSE: Duration = Duration::from_secs(1);

/// The least time between two polls that ask whether the running jobs have been cancelled.
const CHECK_PAUSE: Duration = Duration::from_millis(500);

/// How long an attempt may go on after its timeout. Blocking code cannot be stopped, and one that
/// hangs would otherwise keep its job from ever running again. It is not retried, since it may only
/// be slow.
const OVERTIME: Duration = Duration::from_secs(6 * 3600);

const GIVEN_UP: &str = "the attempt timed out, and had not stopped six hours later: it may still be \
    running. Have it check Run::is_cancelled, or allow more with JobName::timeout";

#[derive(Default)]
pub(super) struct Claims {
    pub(super) held: HeldClaims,
    pub(super) unsent: Unsent,
    pub(super) contention: Contention,
    checked_at: Option<Instant>,
    /// When to hand back the claims that have not started.
    start_by: BTreeSet<(Instant, Vec<i64>)>,
    /// When to give up on each that has timed out.
    overtime: BTreeSet<(Instant, i64)>,
    /// The pool and the name of each that was given up, and still has its worker.
    given_up: BTreeMap<i64, (usize, Arc<str>)>,
    /// The claims whose runs are suspected of crashing a process, and wait to be tried alone.
    suspects: VecDeque<i64>,
    /// The one that is being tried, and when the next may start beside it.
    trial: Option<(i64, Option<Instant>)>,
    /// How many trials have begun since there was last no suspect.
    trials_in_a_row: u32,
}

impl Claims {
    pub(super) fn may_try(&self) -> bool {
        self.trial.is_none() && self.suspects.is_empty()
    }

    /// For a poll, which is how a cancel arrives if nothing announces it.
    pub(super) fn check(&mut self, now: Instant) {
        if !self.held.is_empty() && self.checked_at.is_none_or(|at| at + CHECK_PAUSE <= now) {
            self.checked_at = Some(now);
            self.unsent.add_all(&mut self.held, Update::Check);
        }
    }

    pub(super) fn noted(
        &mut self,
        token: i64,
        notes: Notes,
        saved: Option<SavedSender>,
        now: Instant,
    ) {
        let Some(held) = self.held.get_mut(&token).filter(|held| held.is_running()) else { return };
        if notes.checkpoint.is_some() || !notes.steps.is_empty() {
            self.unsent.add(token, held, Update::Notes);
        } else if held.unsaved.is_empty() || held.sent.is_some() {
            self.unsent.add_by(token, Update::Notes, now + PROGRESS_PAUSE);
        }
        held.unsaved.add(notes, saved);
    }

    /// The transaction has been answered, or with `None` has failed. What it did not
    /// apply is sent again.
    pub(super) fn arrived(
        &mut self,
        transaction: &Transaction,
        applied: Option<&Applied>,
        now: Instant,
    ) {
        let ops = &transaction.ops;
        let answers = applied.map_or(&[][..], |it| &it.answers[..ops.len() - it.left_over]);
        self.contention.learn(transaction, answers, now);
        for (index, (_, op)) in ops.iter().enumerate() {
            let Some(token) = op.token() else { continue };
            let Some(held) = self.held.get_mut(&token) else { continue };
            match (held.sent.take(), answers.get(index)) {
                (Some(update), None) => self.unsent.add(token, held, update),
                (Some(update), Some(Answer::Busy)) => self.unsent.was_busy(token, update, now),
                _ => {}
            }
        }
    }

    pub(super) fn wake_at(&self) -> Option<Instant> {
        let trial = self.trial.and_then(|(_, until)| until).filter(|_| !self.suspects.is_empty());
        let firsts = [self.start_by.first().map(|it| it.0), self.overtime.first().map(|it| it.0)];
        firsts.into_iter().flatten().chain(trial).min()
    }
}

impl Runner {
    pub(super) fn accept(
        &mut self,
        claims: Vec<Claim>,
        stale: &Stale,
        start_by: Option<Instant>,
        now: Instant,
    ) {
        let mut queued = Vec::new();
        for claim in claims {
            let (token, (pool, blocks)) = (claim.token, self.setup.handlers[&*claim.job.name]);
            let (job, attempt, status) = (claim.job.clone(), claim.attempt, LeaseStatus::Held);
            let mut held = Held {
                job,
                pool,
                blocks,
                attempt,
                state: HeldState::InPool,
                status,
                unsaved: Default::default(),
                output: None,
                bytes: claim.payload.len() + claim.saved_bytes,
                due: None,
                sent: None,
            };
            self.claimers[pool].bytes += held.bytes;
            if !self.is_serving() || stale.has(&claim.job) {
                held.end(None, now);
                self.claims.unsent.add(token, &mut held, Update::Lease);
            } else if claim.trial.is_some_and(|trial| trial.awaits_trial) {
                held.state = HeldState::AwaitsTrial(Box::new(claim), false);
                self.claims.suspects.push_back(token);
            } else {
                queued.push(token);
                held.state = self.queue(claim, pool, start_by, now);
            }
            self.claims.held.insert(token, held);
        }
        self.claims.start_by.extend(start_by.filter(|_| !queued.is_empty()).map(|at| (at, queued)));
    }

    fn queue(
        &mut self,
        claim: Claim,
        pool: usize,
        start_by: Option<Instant>,
        now: Instant,
    ) -> HeldState {
        if let Some(trial) = claim.trial {
            self.claims.trials_in_a_row = self.claims.trials_in_a_row.saturating_add(1);
            let alone_until = now + FIRST_TRIAL / self.claims.trials_in_a_row;
            self.claims.trial = Some((claim.token, (!trial.is_strict).then_some(alone_until)));
        }
        if let Some(shares) = &mut self.claimers[pool].shares {
            return HeldState::OverShare(shares.add(claim, start_by));
        }
        self.commands.push_back(Command::Submit { claim, start_by });
        HeldState::InPool
    }

    /// Gives the pools the claims whose names may now have a worker.
    fn submit_shares(&mut self) {
        for pool in 0..self.claimers.len() {
            while let Some((claim, start_by)) =
                self.claimers[pool].shares.as_mut().and_then(|shares| shares.start_next())
            {
                self.claims.held.entry(claim.token).and_modify(|it| it.state = HeldState::InPool);
                self.commands.push_back(Command::Submit { claim, start_by });
            }
        }
    }

    pub(super) fn attempt_reported(&mut self, token: i64, report: Report, now: Instant) {
        if let Some((pool, name)) = self.claims.given_up.remove(&token) {
            return self.claimers[pool].ended(&name, Some(OVERTIME));
        }
        let Some(held) = self.claims.held.get(&token) else { return };
        let ended = match report {
            Report::TimedOut => {
                self.claims.overtime.insert((now + OVERTIME, token));
                return self.publish(held.event(EventKind::TimedOut));
            }
            Report::NotStarted => None,
            Report::Ended { outcome, took } => Some((outcome, took)),
        };
        self.claimers[held.pool].ended(&held.job.name, ended.as_ref().map(|(_, took)| *took));
        self.end(token, ended, now);
    }

    /// Fails the attempts that have not stopped long after their timeouts.
    fn give_up_overdue(&mut self, now: Instant) {
        while let Some(&(at, token)) = self.claims.overtime.first() {
            let held = self.claims.held.get(&token).filter(|held| held.is_in_pool());
            if held.is_some() && now < at {
                break;
            }
            self.claims.overtime.pop_first();
            let Some(held) = held else { continue };
            self.claims.given_up.insert(token, (held.pool, held.job.name.clone()));
            let error = JobError::of(JobFailureKind::TimedOut, GIVEN_UP).into_failure();
            self.end(token, Some((Outcome::Failed(error), OVERTIME)), now);
        }
    }

    fn end(&mut self, token: i64, ended: Option<(Outcome, Duration)>, now: Instant) {
        if let Some(held) = self.claims.held.get_mut(&token) {
            held.end(ended, now);
            self.claims.unsent.add(token, held, Update::Lease);
        }
    }

    /// Hands back a claim, unless it has started.
    fn withdraw(&mut self, token: i64, now: Instant) {
        let Some(held) = self.claims.held.get(&token) else { return };
        match held.state {
            HeldState::AwaitsTrial(..) => self.end(token, None, now),
            HeldState::OverShare(place) => {
                let claimer = &mut self.claimers[held.pool];
                claimer.shares.iter_mut().for_each(|shares| shares.hand_back(place));
                claimer.went_back();
                self.end(token, None, now);
            }
            HeldState::InPool => self.commands.push_back(Command::Withdraw(token)),
            HeldState::Ended { .. } => {}
        }
    }

    /// Returns whether any claim was of that kind.
    pub(super) fn withdraw_where(&mut self, goes: impl Fn(&JobKey) -> bool, now: Instant) -> bool {
        let held = self.claims.held.iter().filter(|(_, held)| goes(&held.job));
        let tokens = Vec::from_iter(held.map(|(&token, _)| token));
        tokens.iter().for_each(|&token| self.withdraw(token, now));
        !tokens.is_empty()
    }

    /// Hands back the claims that have waited too long, starts those that may, and lets the next suspect
    /// begin.
    pub(super) fn tend_claims(&mut self, now: Instant) {
        while self.claims.start_by.first().is_some_and(|(at, _)| *at <= now) {
            let (_, tokens) = self.claims.start_by.pop_first().expect("it has a first");
            tokens.into_iter().for_each(|token| self.withdraw(token, now));
        }
        self.give_up_overdue(now);
        self.submit_shares();
        let Claims { held, unsent, start_by, suspects, trial, trials_in_a_row, .. } =
            &mut self.claims;
        if held.is_empty() {
            start_by.clear();
        }
        // A trial lasts until its end is recorded, or the next suspect's crash would count for both.
        trial.take_if(|(token, until)| {
            !held.contains_key(token) || until.is_some_and(|at| at <= now)
        });
        while trial.is_none()
            && let Some(token) = suspects.pop_front()
        {
            if let Some(held) = held.get_mut(&token)
                && let HeldState::AwaitsTrial(_, begins) = &mut held.state
            {
                (*begins, *trial) = (true, Some((token, None)));
                unsent.add(token, held, Update::Lease);
            }
        }
        if trial.is_none() {
            *trials_in_a_row = 0;
        }
    }

    pub(super) fn op_answered(&mut self, op: &Op, answer: Answer, (time, now): (Micros, Instant)) {
        let Some(token) = op.token() else { return };
        let status = match answer {
            Answer::Busy => return,
            Answer::Lease(status) => status,
            // The row has become one that this build cannot read, so it is not ours any more.
            _ => LeaseStatus::Lost,
        };
        match op {
            Op::End { ending, .. } => {
                let handed_back = *ending == Ending::Interrupted && status == LeaseStatus::Held;
                self.unfinished.interrupted += usize::from(handed_back && !self.is_serving());
                let Some(held) = self.claims.held.remove(&token) else { return };
                self.claimers[held.pool].bytes -= held.bytes;
                self.commands.extend(held.outcome(status).map(Command::Publish));
            }
            _ if status != LeaseStatus::Held => self.lose(token, status, now),
            Op::Note { notes, .. } => self
                .claims
                .held
                .get_mut(&token)
                .into_iter()
                .for_each(|it| it.unsaved.committed(notes, time)),
            Op::Renew { begins: true, .. } => self.begin_trial(token, now),
            _ => {}
        }
    }

    fn begin_trial(&mut self, token: i64, now: Instant) {
        let Some(held) = self.claims.held.get_mut(&token) else { return };
        let pool = held.pool;
        let state = match std::mem::replace(&mut held.state, HeldState::InPool) {
            HeldState::AwaitsTrial(claim, _) => self.queue(*claim, pool, None, now),
            other => other,
        };
        self.claims.held.entry(token).and_modify(|held| held.state = state);
    }

    /// Tells an attempt that its job has changed, or stops one that is no longer this replica's.
    pub(super) fn lose(&mut self, token: i64, status: LeaseStatus, now: Instant) {
        self.withdraw(token, now);
        let Some(held) = self.claims.held.get_mut(&token) else { return };
        (held.status, held.unsaved) = (status, Default::default());
        let command = if status == LeaseStatus::Lost { Command::Stop } else { Command::Tell };
        self.commands.extend(held.is_in_pool().then(|| command(token)));
    }
}
