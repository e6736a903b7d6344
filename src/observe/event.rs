//! What the scheduler and its pools report.

use std::{sync::Arc, time::Duration};

use actix::Message;

#[cfg(any(feature = "sqlite", feature = "postgres"))]
use crate::job::Action;
use crate::{
    error::Error,
    id::{Key, Name, TimerId},
    job::{JobFailure, Outcome},
};

/// Something happened to a timer, a job or a worker.
///
/// Get a `TimerActor`'s with [`SubscribeEvents`](crate::SubscribeEvents), and a pool's with
/// [`Pool::subscribe_events`](crate::Pool::subscribe_events). Failures go to `tracing` as well.
#[derive(Debug)]
pub struct Event {
    pub(super) kind: EventKind,
    pub(super) topic: Option<Name>,
    pub(super) timer: Option<TimerId>,
    pub(super) key: Option<Key>,
    pub(super) attempt: Option<u32>,
    pub(super) lost: u64,
    /// Its count is the subscriber's backlog.
    pub(super) _unhandled: Option<Arc<()>>,
}

/// What happened. Every job that a pool accepts ends in exactly one of `Finished`, `Failed` and
/// `Dropped`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum EventKind {
    /// A job succeeded.
    Finished,
    /// A job failed for good, with this error or panic message.
    Failed(JobFailure),
    /// A job was given up: its timer was cancelled ([`Error::Gone`]), the queue was full, or the
    /// pool shut down.
    Dropped(Error),
    /// An attempt failed, and another will follow.
    #[non_exhaustive]
    Retrying {
        /// Why it failed.
        error: JobFailure,
        /// The wait until the next attempt.
        delay: Duration,
    },
    /// An attempt reached its timeout. How the job goes on follows when the attempt has ended.
    TimedOut,
    /// A repeating job was due while its last run had not finished, and got no run of its own.
    Skipped,
    /// A request whose sender did not wait for the answer, or a fire offered to a full pool, was
    /// refused.
    Refused(Error),
    /// A fire could not be delivered.
    Undeliverable(Error),
    /// A subscriber was found to have stopped, and was removed.
    SubscriberStopped,
    /// A worker panicked or stopped, and a new one will replace it.
    #[non_exhaustive]
    WorkerRestarted {
        /// What ended the old one.
        cause: JobFailure,
        /// The wait until the new one starts.
        delay: Duration,
    },
    /// Workers have restarted too often, and restarts now wait for the longest backoff.
    RestartsSlowed,
    /// A stored job's lease ran out, because its replica died or stalled. It will run again.
    TakenOver,
    /// An attempt at a stored job ended after another replica had taken it over, so its result was
    /// not recorded.
    LeaseLost,
    /// The store has jobs whose name, which is the topic, has no handler here, or one whose pool has
    /// shut down. They are kept.
    NoHandler,
    /// The store has begun to fail, or the job that is named cannot be read. The cause is a
    /// `StoreError`. Work resumes by itself, unless that is `Panicked`.
    StoreFailed(JobFailure),
    /// The wall clock was set back by more than a second. After a step of over three hours, cron
    /// schedules go on from the new time. After a smaller one they wait until it has caught up.
    #[non_exhaustive]
    ClockSetBack {
        /// How far it was set back, at least.
        by: Duration,
    },
    /// Occurrences of a stored job were late, and its [`Missed`](crate::Missed) policy gave them no
    /// run, or a failure stopped the job while they waited.
    #[non_exhaustive]
    Missed {
        /// How many in a row.
        count: u64,
    },
    /// A job asked to be tried again later.
    #[non_exhaustive]
    Snoozed {
        /// The wait until then.
        delay: Duration,
    },
    /// An action of this process has changed a stored job. With no key, it has paused or resumed
    /// the name that is the topic, or with no topic every name.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    #[non_exhaustive]
    Acted {
        /// What was done.
        action: Action,
        /// The group that a pause was narrowed to.
        group: Option<Arc<str>>,
    },
    /// This process has retired a declared job.
    #[non_exhaustive]
    Retired,
    /// This process has changed a limit of the name that is the topic.
    #[non_exhaustive]
    LimitChanged,
    /// A stored job's payload does not decode in this process. The job waits for a replica that can
    /// read it, and has used no attempt.
    Unreadable(JobFailure),
    /// A workflow has given up its worker, to wait for a time, a signal or its children.
    Waiting,
    /// This process has replaced a stored job's payload.
    #[non_exhaustive]
    PayloadReplaced,
}

impl EventKind {
    pub(crate) fn of<V>(outcome: &Outcome<V>) -> Self {
        match outcome {
            Outcome::Finished(_) => EventKind::Finished,
            &Outcome::Retry { ref error, delay } => {
                EventKind::Retrying { error: error.clone(), delay }
            }
            Outcome::Failed(error) => EventKind::Failed(error.clone()),
            &Outcome::Snoozed(delay) => EventKind::Snoozed { delay },
            Outcome::Dropped(error) => EventKind::Dropped(error.clone()),
            Outcome::Unreadable(error) => EventKind::Unreadable(error.clone()),
            Outcome::Waiting(_) => EventKind::Waiting,
        }
    }
}

impl Message for Event {
    type Result = ();
}

impl Event {
    pub(crate) fn new(
        kind: EventKind,
        topic: Option<Name>,
        timer: Option<TimerId>,
        key: Option<Key>,
    ) -> Self {
        Event { kind, topic, timer, key, attempt: None, lost: 0, _unhandled: None }
    }

    pub(crate) fn in_attempt(self, attempt: u32) -> Self {
        Event { attempt: (attempt > 0).then_some(attempt), ..self }
    }

    /// What happened.
    pub fn kind(&self) -> &EventKind {
        &self.kind
    }

    /// The topic's name; `None` for a direct timer.
    pub fn topic(&self) -> Option<&str> {
        self.topic.as_deref()
    }

    /// The timer or posted job that it happened to, if there is one.
    pub fn timer(&self) -> Option<TimerId> {
        self.timer
    }

    /// That timer's key.
    pub fn key(&self) -> Option<&Key> {
        self.key.as_ref()
    }

    /// The job's latest attempt, from 1; `None` if it has had none.
    pub fn attempt(&self) -> Option<u32> {
        self.attempt
    }

    /// How many events before this one were lost because the subscriber had 65,536 unhandled.
    pub fn lost(&self) -> u64 {
        self.lost
    }
}

impl Clone for Event {
    fn clone(&self) -> Self {
        let key = self.key.as_ref().and_then(Key::try_clone);
        Event { kind: self.kind.clone(), topic: self.topic.clone(), key, _unhandled: None, ..*self }
    }
}
