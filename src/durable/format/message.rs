//! What the application's transactions append to the inbox.

use super::{key::JobKey, time::Micros};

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

/// The columns that a sender fills in, but for the job's name and key. `Enqueue` sends this as JSON.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize)]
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
}

/// The words of the column `action`.
impl MessageBody {
    pub(crate) const ENQUEUE: &str = "enqueue";
    pub(crate) const ENQUEUE_IF_ABSENT: &str = "enqueue_if_absent";
    pub(crate) const CANCEL: &str = "cancel";
}
