//! The table `signals`: what has been sent to a job, until one of its runs receives it.
//!
//! A *topic* is a signal's name. The ending of a child is a signal too, whose topic is that of its
//! [batch](super::ChildBatch). A signal that has an id leaves its row behind, without the payload, so that
//! the same id is known when it comes again.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::json::Json;

/// A job knows the ids of the signals that it has received among its latest so many.
pub(crate) const REMEMBERED_IDS: i64 = 10_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct StoredSignal {
    /// A job's signals are numbered from 1 as they arrive.
    pub(crate) number: i64,
    pub(crate) topic: Arc<str>,
    pub(crate) id: Option<Arc<str>>,
    pub(crate) payload: Arc<str>,
}

/// The signals of one topic that a run takes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TakenSignals {
    pub(crate) topic: Arc<str>,
    pub(crate) numbers: Vec<i64>,
    /// Of their payloads.
    pub(crate) bytes: usize,
}

/// The payload of the signal that a child sends when it ends.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ChildEnding(pub(crate) u32, pub(crate) JobEnd);

/// How a job has ended, for those who await it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum JobEnd {
    Finished(Json),
    Failed(String),
    Cancelled,
    /// A child's result or error did not fit among those that wait for its parent.
    LeftOut,
}

impl ChildEnding {
    pub(crate) fn has_failed(&self) -> bool {
        matches!(self.1, JobEnd::Failed(_))
    }

    pub(super) fn weight(&self) -> usize {
        24 + match &self.1 {
            JobEnd::Finished(json) => json.get().len(),
            JobEnd::Failed(error) => error.len(),
            JobEnd::Cancelled | JobEnd::LeftOut => 0,
        }
    }
}
