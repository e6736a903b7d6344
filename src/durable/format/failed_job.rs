//! The payload of a failure handler's job.

use serde::{Deserialize, Serialize};

use crate::job::JobFailureKind;

/// A run that has failed for good, as its name's [failure handler](crate::durable::JobName::on_failure) is
/// told. `T` is the payload of the job that failed.
///
/// [`JobName::on_failure`](crate::durable::JobName::on_failure) has an example.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedJob<T> {
    pub(crate) name: String,
    pub(crate) key: String,
    pub(crate) run_id: String,
    pub(crate) attempts: u32,
    #[serde(with = "FailureKindWord")]
    pub(crate) kind: JobFailureKind,
    pub(crate) error: String,
    pub(crate) payload: T,
}

/// How a `JobFailureKind` is stored.
#[derive(Serialize, Deserialize)]
#[serde(remote = "JobFailureKind", rename_all = "snake_case")]
pub(super) enum FailureKindWord {
    Returned,
    Panicked,
    TimedOut,
    WorkerStopped,
    Dropped,
    Snoozed,
    Unreadable,
    Waiting,
}

impl<T> FailedJob<T> {
    /// The name of the job that failed.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its key.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The [id](crate::durable::Run::id) of the run that failed, as it prints.
    pub fn run_id(&self) -> &str {
        &self.run_id
    }

    /// How many attempts the run has had.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// How the last of them failed. It is `WorkerStopped` after too many takeovers.
    pub fn kind(&self) -> JobFailureKind {
        self.kind
    }

    /// The first 4 KiB of its error.
    pub fn error(&self) -> &str {
        &self.error
    }

    /// The job's payload.
    pub fn payload(&self) -> &T {
        &self.payload
    }
}
