//! What replicas hear of each other's commits.

use std::sync::Arc;

use crate::durable::{
    format::{JobKey, Micros, QueueId},
    model::ControlChange,
};

/// News of a commit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Announcement {
    /// A job needs attention at `at`, and the store's clock read `now`.
    Due { queue: QueueId, at: Micros, now: Micros },
    /// Anything may have changed, so the store should be polled.
    Anything,
    /// The inbox has new messages, with this id or higher ones.
    Inbox(i64),
    /// A job has been replaced or cancelled while it ran.
    Changed(JobKey),
    /// A job that some process awaits has ended, or is gone.
    Ended(JobKey),
    /// An attempt from this queue has ended, and freed a slot under a limit. A job may start at `at`.
    Opened { queue: QueueId, at: Micros },
    /// A pause has begun or a limit has changed, for this name or for any. Claims that have not started
    /// were made without it.
    Restricted(Option<Arc<str>>),
}

impl ControlChange {
    /// What replicas need to hear, if it has changed anything.
    pub(crate) fn announcement(&self) -> Announcement {
        match self {
            ControlChange::Pause(scope) => Announcement::Restricted(scope.name.clone()),
            ControlChange::SetLimit(name, ..) => Announcement::Restricted(Some(name.clone())),
            ControlChange::Declare { .. } => Announcement::Restricted(None),
            ControlChange::Resume(_) => Announcement::Anything,
        }
    }
}
