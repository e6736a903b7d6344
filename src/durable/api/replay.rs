//! What the steps of one attempt share: its journal, and which of them work or wait.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    task::Waker,
    time::Instant,
};

use futures::task::AtomicWaker;
use parking_lot::Mutex;

use crate::{
    durable::{
        format::Micros,
        journal::{Journal, Parked},
        model::Claim,
    },
    job::{JobError, JobResult},
};

pub(super) struct Replay {
    /// `None` until the first step, so that a job which is no workflow pays nothing.
    pub(super) state: Mutex<Option<Box<ReplayState>>>,
    /// Wakes the future that decides when the handler is dropped.
    pub(super) driver: AtomicWaker,
    /// No step begins once the attempt has ended.
    pub(super) has_ended: AtomicBool,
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
    /// Counts the times that a step has begun or ended.
    pub(super) activity: u64,
    /// What ends the attempt, once no step is working.
    pub(super) halt: Option<JobError>,
}

impl Replay {
    pub(super) fn new(claimed: Instant) -> Self {
        let (state, driver, has_ended, probe) = Default::default();
        Replay { state, driver, has_ended, probe, claimed }
    }

    pub(super) fn with<R>(&self, claim: &Claim, change: impl FnOnce(&mut ReplayState) -> R) -> R {
        let mut state = self.state.lock();
        let state = state.get_or_insert_with(|| {
            let (working, parked, activity, halt) = Default::default();
            let (journal, time) = (Journal::new(claim), (claim.at, self.claimed));
            Box::new(ReplayState { journal, time, working, parked, activity, halt })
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
        self.working == 0 && (self.halt.is_some() || !self.parked.is_empty())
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
