//! What ties a running attempt to the runner.

use std::{
    sync::{Arc, atomic::AtomicU64},
    time::Instant,
};

use parking_lot::Mutex;

use super::mailbox::InputSender;
use crate::{clock::Clock, durable::model::Claim, job::CancelSignal, pool::ReportsProgress};

/// What an attempt was claimed as, and its way back to the runner.
pub(crate) struct RunContext {
    pub(crate) claim: Claim,
    pub(crate) cancelled: Arc<CancelSignal>,
    pub(crate) runner: InputSender,
    /// The thousandths that were done at the last report, plus 1.
    pub(crate) reported: AtomicU64,
    progressed_at: Mutex<Option<Instant>>,
    clock: Clock,
}

impl RunContext {
    pub(super) fn new(
        claim: Claim,
        cancelled: Arc<CancelSignal>,
        runner: InputSender,
        clock: Clock,
    ) -> Arc<Self> {
        let (reported, progressed_at) = Default::default();
        Arc::new(RunContext { claim, cancelled, runner, reported, progressed_at, clock })
    }

    pub(crate) fn has_progressed(&self) {
        *self.progressed_at.lock() = Some(self.clock.instant());
    }
}

impl ReportsProgress for RunContext {
    fn progressed_at(&self) -> Option<Instant> {
        *self.progressed_at.lock()
    }
}
