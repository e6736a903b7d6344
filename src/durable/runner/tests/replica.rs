//! One simulated process: a runner, its clock, and a pool that runs jobs as their payloads say.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use fastrand::Rng;

use super::flow::Flow;
use crate::{
    durable::{
        model::{Claim, Rules},
        runner::{Runner, Setup, claimer::Workers, lookahead::MAX_AHEAD, protocol::Pools},
        store::Traits,
    },
    job::{Attempt, JobError, Outcome, Stop},
    pool::{Report, Room},
};

/// A payload is a letter for how the job ends, and the milliseconds that it takes. A `z` saves a
/// checkpoint and snoozes, and succeeds once it finds that. An `x` completes in a transaction and then fails. A
/// `w` is a [`Flow`]. Gathered items and failure handlers succeed.
pub(super) fn script(claim: &Claim) -> (char, Duration) {
    if !claim.payload.starts_with('"') {
        return ('s', Duration::from_millis(400));
    }
    let text = claim.payload.trim_matches('"');
    (text.as_bytes()[0].into(), Duration::from_millis(text[1..].parse().unwrap()))
}

pub(super) fn report(claim: &Claim, is_dropped: bool, random: &mut Rng) -> Report {
    let (retry, (kind, took)) = (claim.attempts.retry.unwrap_or_default(), script(claim));
    let attempt = Attempt {
        retry,
        failures: claim.failures,
        timed_out: None,
        stop: is_dropped.then_some(Stop::HandBack),
    };
    let outcome = match kind {
        'z' if !is_dropped && claim.saved.is_none() => Outcome::Snoozed(Duration::from_secs(2)),
        's' | 'z' if !is_dropped => Outcome::Finished(()),
        _ => attempt.outcome(Some(JobError::new("no luck")), random),
    };
    Report::Ended { outcome, took }
}

#[derive(Default)]
pub(super) struct FakePool {
    pub(super) workers: usize,
    pub(super) queued: VecDeque<Claim>,
    pub(super) running: Vec<Claim>,
    /// Of those, the workflows.
    pub(super) flows: Vec<Flow>,
}

impl Pools for FakePool {
    fn room(&mut self, _: usize, ahead: usize) -> Room {
        match (self.workers - self.running.len() + ahead).saturating_sub(self.queued.len()) {
            0 => Room::None,
            free => Room::Free(free),
        }
    }

    fn stop_waiting(&mut self, _: usize) {}
}

pub(super) struct Replica {
    pub(super) runner: Runner,
    pub(super) pool: FakePool,
    /// Its monotonic clock has its own start, and its own rate in thousandths.
    origin: Instant,
    rate: u32,
    pub(super) frozen_until: Duration,
    pub(super) wake_at: Option<Duration>,
}

impl Replica {
    pub(super) fn new(
        rules: Rules,
        poll: Option<Duration>,
        rate: u32,
        random: &mut Rng,
        time: Duration,
    ) -> Self {
        let (workers, origin) = (random.usize(1..6), Instant::now());
        let traits =
            Traits { poll, local_clock: false, writers: random.usize(1..3), announces: true };
        let handlers = ["a", "b", "hook"].map(|name| (name, (0, false))).into();
        let most_ahead = [2, 4, MAX_AHEAD][random.usize(..3)];
        // A name can have half of the workers that are shared.
        let (workers, of_pool) = match random.bool() {
            true => (workers, Workers::Any(workers)),
            false => (2 * workers, Workers::Shared(2 * workers)),
        };
        let setup = Setup { rules, poll, traits, handlers, workers: vec![of_pool], most_ahead };
        let runner = Runner::new(setup, random.fork(), origin + time * rate / 1000);
        let pool = FakePool { workers, ..FakePool::default() };
        Replica { runner, pool, origin, rate, frozen_until: time, wake_at: None }
    }

    pub(super) fn instant(&self, time: Duration) -> Instant {
        self.origin + time * self.rate / 1000
    }

    pub(super) fn time_of(&self, instant: Instant) -> Duration {
        (instant - self.origin) * 1000 / self.rate + Duration::from_nanos(2)
    }

    pub(super) fn has_worker_for(&self, name: &str) -> bool {
        let (pool, setup) = (&self.pool, &self.runner.setup);
        let own = pool.running.iter().filter(|it| *it.job.name == *name).count();
        let share = if let Workers::Shared(_) = setup.workers[0] { own } else { 0 };
        setup.handlers.contains_key(name) && pool.running.len() + share < pool.workers
    }

    pub(super) fn tokens(&self) -> Vec<i64> {
        self.pool.queued.iter().chain(&self.pool.running).map(|claim| claim.token).collect()
    }
}
