//! What is appended to the inbox: by the application's transactions, and by one job for another.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    json::{is_default, to_json},
    key::{JobKey, RunKey},
    ties::ParentLink,
    time::Micros,
};

/// A row of the table `inbox`, as it was written. The model decides what it means.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Message {
    /// One job's messages are applied in the order of their ids.
    pub(crate) id: i64,
    pub(crate) job: JobKey,
    /// When its statement ran, on the store's clock. `None` if that clock is a manual one, which SQL
    /// cannot read.
    pub(crate) sent_at: Option<Micros>,
    /// Becomes the job's [`ticket`](super::Row::ticket).
    pub(crate) ticket: i64,
    /// Or why its columns cannot be read.
    pub(crate) body: Result<MessageBody, String>,
}

impl Message {
    pub(crate) fn is_completion(&self) -> bool {
        self.body.as_ref().is_ok_and(|it| it.action == MessageBody::COMPLETE)
    }
}

/// The columns that a sender fills in, but for the job's name and key. `Enqueue` sends this as JSON.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub(crate) struct MessageBody {
    pub(crate) action: String,
    pub(crate) priority: i64,
    pub(crate) job_group: Option<String>,
    /// The first time, in ISO 8601. Without an offset it is in UTC, as it is to SQLite.
    pub(crate) run_at: Option<String>,
    /// The first time, counted from when the message was sent.
    pub(crate) delay_us: Option<i64>,
    /// A `Spec` as JSON. Without one, the job runs once.
    pub(crate) spec: Option<String>,
    pub(crate) payload: Option<String>,
    /// A signal's name, and the id that its sender gave it.
    pub(crate) signal: Option<String>,
    pub(crate) signal_id: Option<String>,
    /// `MessageDetails` as JSON.
    pub(crate) details: Option<String>,
}

/// What only this crate puts in a message.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct MessageDetails {
    /// The longest wait of a debounce.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) longest_us: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) parent: Option<ParentLink>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) completed: Option<CompletedStep>,
    /// The key under which a full batch of items was gathered.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) own_key: Option<Arc<str>>,
}

/// A step or a run that the application's transaction completes. The inbox's trigger reads this too: it
/// checks the lease, and inserts the step's row.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CompletedStep {
    pub(crate) run: RunKey,
    pub(crate) token: i64,
    /// The name of its row in `steps`.
    pub(crate) name: String,
    /// Whether SQL can tell that the lease has run out, which it cannot on a manual clock.
    pub(crate) has_real_clock: bool,
    /// The job that has the row. The trigger puts it in, where the job can go before the commit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) job_id: Option<i64>,
}

/// The words of the column `action`.
impl MessageBody {
    pub(crate) const ENQUEUE: &str = "enqueue";
    pub(crate) const ENQUEUE_IF_ABSENT: &str = "enqueue_if_absent";
    pub(crate) const ENQUEUE_UNLESS_WAITING: &str = "enqueue_unless_waiting";
    pub(crate) const DEBOUNCE: &str = "debounce";
    pub(crate) const GATHER: &str = "gather";
    pub(crate) const CANCEL: &str = "cancel";
    pub(crate) const SIGNAL: &str = "signal";
    pub(crate) const COMPLETE: &str = "complete";

    // The model sends those below. Their payloads wrap one of a user's, and may be past its limit.

    /// Stores the job of a failure handler.
    pub(crate) const JOB_FAILED: &str = "job_failed";
    pub(crate) const CHILD_ENDED: &str = "child_ended";
    /// Retries a child for its parent.
    pub(crate) const RETRY_CHILD: &str = "retry_child";
    /// A signal whose job ended without it. It is always refused, and so is kept.
    pub(crate) const UNRECEIVED: &str = "unreceived_signal";

    pub(crate) fn of(action: &str) -> Self {
        MessageBody { action: action.into(), ..MessageBody::default() }
    }

    pub(crate) fn with(self, details: &MessageDetails) -> Self {
        MessageBody { details: Some(to_json(details)), ..self }
    }

    /// The bytes of its texts that can be long.
    pub(crate) fn weight(&self) -> usize {
        [&self.spec, &self.payload, &self.details].into_iter().flatten().map(String::len).sum()
    }
}
