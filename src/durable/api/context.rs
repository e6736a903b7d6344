//! What ties a running attempt to its replica and to the application.

use std::{
    any::{Any, TypeId},
    sync::{Arc, OnceLock, atomic::AtomicU64},
    time::Instant,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{jobs::Jobs, replay::Replay};
use crate::{
    actor::Timers,
    clock::Clock,
    durable::{
        format::Micros,
        model::{Claim, Notes, StepNote},
        runner::{Input, SavedSender},
        service::StartingClaim,
    },
    pool::ReportsProgress,
};

/// The application's values, one of each type.
pub(super) type States = HashMap<TypeId, Box<dyn Any + Send + Sync>>;

/// What all the attempts of one replica share.
pub(super) struct Environment {
    /// Set before the first attempt. A made-up run may have none.
    pub(super) jobs: OnceLock<Jobs>,
    pub(super) states: States,
    /// A made-up run has none.
    pub(super) timers: Option<Timers>,
}

/// What a handler is, beyond its closure.
#[derive(Clone, Copy)]
pub(super) struct HandlerKind {
    pub(super) blocks: bool,
    /// The type of its name's result, and what that is called.
    pub(super) output: (TypeId, &'static str),
}

impl HandlerKind {
    pub(super) fn of<O: 'static>(blocks: bool) -> Self {
        HandlerKind { blocks, output: (TypeId::of::<O>(), std::any::type_name::<O>()) }
    }
}

pub(super) struct RunContext {
    pub(super) attempt: StartingClaim,
    pub(super) environment: Arc<Environment>,
    pub(super) kind: HandlerKind,
    /// The thousandths that were done at the last report, plus 1.
    pub(super) reported: AtomicU64,
    pub(super) replay: Replay,
    pub(super) clock: Clock,
    progressed_at: Mutex<Option<Instant>>,
}

impl RunContext {
    pub(super) fn new(
        attempt: StartingClaim,
        environment: Arc<Environment>,
        kind: HandlerKind,
    ) -> Arc<Self> {
        let clock = environment.timers.as_ref().map_or_else(Clock::system, |it| it.clock().clone());
        let (replay, (reported, progressed_at)) =
            (Replay::new(clock.instant()), Default::default());
        Arc::new(RunContext { attempt, environment, kind, reported, replay, clock, progressed_at })
    }

    pub(super) fn claim(&self) -> &Claim {
        &self.attempt.claim
    }

    pub(super) fn timers(&self) -> Option<&Timers> {
        self.environment.timers.as_ref()
    }

    pub(super) fn has_progressed(&self) {
        *self.progressed_at.lock() = Some(self.clock.instant());
    }

    pub(super) fn note(&self, notes: Notes, saved: Option<SavedSender>) {
        (self.attempt.runner)(Input::Noted { token: self.claim().token, notes, saved });
    }

    /// Call this under the journal's lock, so that notes are sent in the order of their numbers.
    pub(super) fn save_step(&self, note: Arc<StepNote>) -> oneshot::Receiver<Micros> {
        let (saved, is_saved) = oneshot::channel();
        self.note(Notes { steps: vec![note], ..Notes::default() }, Some(saved));
        is_saved
    }
}

impl ReportsProgress for RunContext {
    fn progressed_at(&self) -> Option<Instant> {
        *self.progressed_at.lock()
    }
}
