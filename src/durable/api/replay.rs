//! What the steps of one attempt share: its journal, and which of them work or wait.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicIsize, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    task::Waker,
    time::Instant,
};

use fastrand::Rng;
use futures::{future::Shared, task::AtomicWaker};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::{
    durable::{
        format::{Json, Micros},
        journal::{Journal, Parked},
        model::{Claim, StepNote},
    },
    job::{Attempt, JobError, JobResult, Outcome, TimeLimit},
    schedule::Retry,
};

pub(super) struct Replay {
    /// `None` until the first step, so that a job which is no workflow pays nothing.
    pub(super) state: Mutex<Option<Box<ReplayState>>>,
    /// Wakes the future that decides when the handler is dropped.
    pub(super) driver: AtomicWaker,
    /// That future is polling the handler. A step that begins at another time is in another task.
    pub(super) is_polling: AtomicBool,
    /// A step's body is being polled. A step that begins meanwhile clears this.
    pub(super) is_in_body: AtomicBool,
    /// How many of the steps that work have been woken, and not polled since.
    pub(super) woken: AtomicIsize,
    /// How many working steps wait for a manual clock.
    pub(super) asleep: AtomicUsize,
    /// Counts the times that a step has begun, been polled at its work, or ended.
    pub(super) activity: AtomicU64,
    /// The address of the waker that is finding out what else the handler awaits.
    probe: AtomicUsize,
    /// When the claim had arrived.
    claimed: Instant,
}

pub(super) struct ReplayState {
    pub(super) journal: JobResult<Journal>,
    /// A reading of the store's clock, and an instant by which it had been read.
    time: (Micros, Instant),
    /// How many steps are running, or are being saved.
    pub(super) working: usize,
    pub(super) parked: BTreeMap<Arc<str>, Parked>,
    /// How many steps are held back since an earlier attempt dropped them, and what lets them go on.
    pub(super) held: usize,
    pub(super) resume: Arc<Notify>,
    /// The steps whose bodies have begun, and have no outcome.
    pub(super) tries: BTreeMap<Arc<str>, StepTry>,
    /// A wait has this from before it ends until the handler has its value.
    pub(super) turn: Arc<tokio::sync::Mutex<()>>,
    /// The commit that records the latest step to have been dropped.
    pub(super) dropping: Option<Shared<oneshot::Receiver<Micros>>>,
    /// What ends the attempt, once no step is working.
    pub(super) halt: Option<JobError>,
}

/// One try at a step's body.
#[derive(Clone)]
pub(super) struct StepTry {
    pub(super) retry: Retry,
    pub(super) failures: u32,
    pub(super) began: Micros,
    /// It was given the statement that completes it in the application's transaction.
    pub(super) has_statement: Arc<AtomicBool>,
}

impl StepTry {
    /// What follows from its error, or with `None` from its timeout.
    pub(super) fn failed<O>(&self, error: Option<JobError>) -> Outcome<O> {
        let (&StepTry { retry, failures, .. }, timed_out) =
            (self, error.is_none().then_some(TimeLimit::Start));
        Attempt { retry, failures, timed_out, stop: None }.outcome(error, &mut Rng::new())
    }

    pub(super) fn record(
        &self,
        journal: &mut Journal,
        name: &Arc<str>,
        outcome: Outcome<Json>,
    ) -> Arc<StepNote> {
        journal.worked(name, outcome, self.began, self.has_statement.load(Relaxed))
    }
}

impl Replay {
    pub(super) fn new(claimed: Instant) -> Self {
        let (state, driver, is_polling, is_in_body, woken, asleep, activity, probe) =
            Default::default();
        Replay { state, driver, is_polling, is_in_body, woken, asleep, activity, probe, claimed }
    }

    pub(super) fn with<R>(&self, claim: &Claim, change: impl FnOnce(&mut ReplayState) -> R) -> R {
        let mut state = self.state.lock();
        let state = state.get_or_insert_with(|| {
            let (working, parked, held, resume, tries, turn, dropping, halt) = Default::default();
            let (journal, time) = (Journal::new(claim), (claim.at, self.claimed));
            Box::new(ReplayState {
                journal,
                time,
                working,
                parked,
                held,
                resume,
                tries,
                turn,
                dropping,
                halt,
            })
        });
        let result = change(state);
        if state.is_idle() {
            self.driver.wake();
        }
        result
    }

    pub(super) fn set_probe(&self, probe: Option<&Waker>) {
        self.probe.store(probe.map_or(0, |it| it.data().addr()), Relaxed);
    }

    /// A future that must not count as something else to await does not keep this waker.
    pub(super) fn is_probe(&self, waker: &Waker) -> bool {
        let probe = self.probe.load(Relaxed);
        probe != 0 && probe == waker.data().addr()
    }
}

impl ReplayState {
    /// Whether a step waits or has halted, and none works.
    pub(super) fn is_idle(&self) -> bool {
        self.working == 0 && (self.must_stop() || self.held > 0)
    }

    /// Whether a step cannot go on in this attempt.
    pub(super) fn must_stop(&self) -> bool {
        self.halt.is_some() || !self.parked.is_empty()
    }

    /// A time that the store's clock has reached.
    pub(super) fn time(&self, now: Instant) -> Micros {
        let elapsed = now.saturating_duration_since(self.time.1).as_micros();
        Micros(self.time.0.0.saturating_add(elapsed as i64))
    }

    pub(super) fn learn_time(&mut self, time: Micros, now: Instant) {
        self.time = (time.max(self.time(now)), now);
    }
}
