//! What a process says about itself in the store.

use jiff::Timestamp;

/// A process that uses the store, as of its last heartbeat.
///
/// [`Jobs::replicas`](crate::durable::Jobs::replicas) has an example.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct ReplicaInfo {
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) id: i64,
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) handlers: Vec<String>,
    pub(crate) started_at: Timestamp,
    pub(crate) seen_at: Timestamp,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) has_manual_clock: bool,
}

impl ReplicaInfo {
    /// Its [`replica_name`](crate::durable::JobsBuilder::replica_name).
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The version of this crate that it was built with.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// The names that it runs, in order: those that it has handlers for, unless it is draining or their
    /// pool has shut down.
    pub fn handlers(&self) -> &[String] {
        &self.handlers
    }

    /// When it first checked in.
    pub fn started_at(&self) -> Timestamp {
        self.started_at
    }

    /// When it last did.
    pub fn seen_at(&self) -> Timestamp {
        self.seen_at
    }
}
