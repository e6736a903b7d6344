//! A job that a pool has accepted.

use std::{
    mem::needs_drop,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::channel::oneshot;

use super::wrapper::Wraps;
use crate::{
    engine::Detail,
    id::{Key, TimerId},
    job::{CancelSignal, Outcome},
    schedule::Attempts,
};

pub(super) struct Job<T, V> {
    pub(super) id: TimerId,
    pub(super) due: Instant,
    /// `None` once its last possible attempt has taken it.
    pub(super) payload: Option<T>,
    pub(super) from_timer: bool,
    /// Attempts begun so far.
    pub(super) attempt: u32,
    /// It gets a new ticket each time it is queued.
    pub(super) place: QueuePlace,
    pub(super) reply: Option<oneshot::Sender<Outcome<V>>>,
    pub(super) extra: Option<Box<JobExtra>>,
}

/// Jobs go in this order. It is packed to keep a queued job small.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed)]
pub(crate) struct QueuePlace {
    pub(super) priority: i8,
    /// Negative for a job that has had its wait elsewhere.
    pub(super) ticket: i64,
}

/// What most posted jobs do not have.
#[derive(Default)]
pub(super) struct JobExtra {
    pub(super) key: Option<Key>,
    /// How many occurrences of its timer came before.
    pub(super) earlier: u64,
    pub(super) detail: Detail,
    pub(super) owned: Option<Owned>,
}

/// For a single attempt, whose owner keeps the job's state, waits for its retry and publishes its
/// events.
pub(super) struct Owned {
    pub(super) owner: Owner,
    pub(super) wraps: Arc<dyn Wraps>,
    pub(super) name: Arc<str>,
    pub(super) cancelled: Arc<CancelSignal>,
    pub(super) failures: u32,
    /// It goes back if it has not started by then.
    pub(super) start_by: Option<Instant>,
    pub(super) started: Option<Instant>,
    /// With this, the timeout counts from the attempt's latest progress.
    pub(super) progress: Option<Arc<dyn ReportsProgress>>,
}

/// An attempt that can say that it is getting on. It is asked under the pool's lock.
pub(crate) trait ReportsProgress: Send + Sync {
    fn progressed_at(&self) -> Option<Instant>;
}

/// It must be quick, and may be called under the pool's lock.
pub(crate) type Owner = Arc<dyn Fn(Report) + Send + Sync>;

/// What an owner hears of an attempt: exactly one of the last two.
#[cfg_attr(not(any(feature = "sqlite", feature = "postgres")), expect(dead_code))]
pub(crate) enum Report {
    TimedOut,
    NotStarted,
    Ended { outcome: Outcome, took: Duration },
}

impl<T, V> Job<T, V> {
    pub(super) fn new(id: TimerId, due: Instant, payload: T, priority: i8) -> Self {
        let (payload, place) = (Some(payload), QueuePlace { priority, ticket: 0 });
        Job { id, due, payload, from_timer: false, attempt: 0, place, reply: None, extra: None }
    }

    pub(super) fn owned(&self) -> Option<&Owned> {
        self.extra.as_ref()?.owned.as_ref()
    }

    pub(super) fn attempts(&self) -> Attempts {
        self.extra.as_ref().map(|extra| extra.detail.attempts).unwrap_or_default()
    }

    /// Whether it has no result, payload or key whose `Drop` or `Clone` is still to run.
    pub(super) fn ends_without_users_code(&self) -> bool {
        !needs_drop::<V>() && (!needs_drop::<T>() || self.payload.is_none()) && self.extra.is_none()
    }

    /// Whether somebody but the pool's subscribers is to hear how it ends.
    pub(super) fn is_awaited(&self) -> bool {
        self.from_timer || self.reply.is_some() || self.extra.is_some()
    }

    pub(super) fn key(&self) -> Option<Key> {
        self.extra.as_ref()?.key.as_ref()?.try_clone()
    }
}
