//! One claim that this replica holds, from the claim's commit to that of its end.

use std::time::{Duration, Instant};

use super::{events::event, notes::Unsaved, shares::SharePlace};
use crate::{
    durable::{
        format::{JobKey, Json},
        journal::{Suspension, UnreadSignal},
        model::{Claim, Ending, LeaseStatus, Timing},
        transaction::Op,
    },
    error::Error,
    job::{JobFailure, Outcome},
    observe::{Event, EventKind},
    panic::contain,
};

pub(super) struct Held {
    pub(super) job: JobKey,
    pub(super) pool: usize,
    /// Whether its handler is blocking code, which cannot be dropped.
    pub(super) blocks: bool,
    pub(super) attempt: u32,
    pub(super) state: HeldState,
    /// As the store last said. Only a claim that is `Lost` is not renewed.
    pub(super) status: LeaseStatus,
    pub(super) unsaved: Unsaved,
    /// What its handler has returned.
    pub(super) output: Option<Json>,
    /// The size of its payload, and of what its run has saved.
    pub(super) bytes: usize,
    /// What the next transaction is to have for it.
    pub(super) due: Option<Update>,
    /// What a transaction under way has for it. No other may have anything meanwhile.
    pub(super) sent: Option<Update>,
}

/// What the store is told of a claim. Each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Update {
    /// The progress and the checkpoint that have not been saved, if any.
    Notes,
    /// The answer says whether the job has been cancelled, even if there are no notes.
    Check,
    /// The lease is renewed, or the attempt's end is recorded.
    Lease,
}

pub(super) enum HeldState {
    /// Its run is suspected of crashing a process, and waits to be tried alone. The flag says that the store
    /// is being told that it now starts.
    AwaitsTrial(Box<Claim>, bool),
    /// It waits until its name may have another worker.
    OverShare(SharePlace),
    InPool,
    /// The event is published once the ending is committed.
    Ended {
        ending: Ending,
        event: Option<EventKind>,
        at: Instant,
        took: Duration,
    },
}

impl Held {
    pub(super) fn event(&self, kind: EventKind) -> Event {
        event(&self.job, kind).in_attempt(self.attempt)
    }

    pub(super) fn is_in_pool(&self) -> bool {
        matches!(self.state, HeldState::InPool)
    }

    /// Whether its attempt is queued or running, and is still its job's.
    pub(super) fn is_running(&self) -> bool {
        self.is_in_pool() && self.status == LeaseStatus::Held
    }

    /// Adds the ops for the update that is due.
    pub(super) fn send(&mut self, token: i64, now: Instant, ops: &mut Vec<(JobKey, Op)>) {
        let update = self.due.take();
        let lease = (update == Some(Update::Lease)).then(|| self.op(token, now)).flatten();
        for op in self.unsaved.op(token, update == Some(Update::Check)).into_iter().chain(lease) {
            self.sent = update;
            ops.push((self.job.clone(), op));
        }
    }

    fn op(&self, token: i64, now: Instant) -> Option<Op> {
        match self.state {
            HeldState::Ended { ref ending, at, took, .. } => Some(Op::End {
                token,
                ending: ending.clone(),
                timing: Timing { ended_ago: now - at, took },
            }),
            _ if self.status == LeaseStatus::Lost => None,
            HeldState::AwaitsTrial(_, begins) => Some(Op::Renew { token, begins }),
            HeldState::OverShare(_) | HeldState::InPool => Some(Op::Renew { token, begins: false }),
        }
    }

    /// With `None`, it never started.
    pub(super) fn end(&mut self, ended: Option<(Outcome, Duration)>, at: Instant) {
        let text = |error: &JobFailure| contain(|| format!("{error:#}")).unwrap_or_else(|it| it);
        let failed = |error: &JobFailure, retry_in| Ending::Failed {
            kind: error.kind(),
            error: text(error),
            retry_in,
        };
        let (outcome, took) = ended.unzip();
        let mut event = outcome.as_ref().map(EventKind::of);
        let ending = match &outcome {
            None => Ending::Unstarted,
            Some(Outcome::Finished(())) => Ending::Done(self.output.take()),
            Some(Outcome::Retry { error, delay }) => failed(error, Some(*delay)),
            Some(Outcome::Failed(error)) => failed(error, None),
            Some(Outcome::Snoozed(delay)) => Ending::Snoozed(*delay),
            Some(Outcome::Dropped(_)) => Ending::Interrupted,
            Some(Outcome::Unreadable(error)) => {
                let signal = error.cause().downcast_ref::<UnreadSignal>();
                Ending::Unreadable(text(error), signal.map(|it| it.signal.clone().into()))
            }
            Some(Outcome::Waiting(error)) => {
                let suspension = error.cause().downcast_ref::<Suspension>();
                let Suspension { awaited, until, failure } =
                    suspension.cloned().unwrap_or_default();
                let has_failed = failure.is_some();
                event =
                    failure.map(|(error, delay)| EventKind::Retrying { error, delay }).or(event);
                Ending::Waiting { awaited: awaited.into(), until, has_failed }
            }
        };
        self.state = HeldState::Ended { ending, event, at, took: took.unwrap_or_default() };
    }

    /// What to publish, now that the store has answered the ending.
    pub(super) fn outcome(&self, status: LeaseStatus) -> Option<Event> {
        let HeldState::Ended { event, .. } = &self.state else { return None };
        Some(self.event(match (status, event.as_ref()?) {
            (LeaseStatus::Lost, _) => EventKind::LeaseLost,
            (LeaseStatus::Completed, _) => EventKind::Finished,
            (
                LeaseStatus::Superseded,
                EventKind::Retrying { .. }
                | EventKind::Snoozed { .. }
                | EventKind::Waiting
                | EventKind::Dropped(_),
            ) => EventKind::Dropped(Error::Gone),
            (_, kind) => kind.clone(),
        }))
    }
}
