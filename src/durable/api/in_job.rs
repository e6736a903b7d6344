//! Telling whether the caller is one of a replica's own jobs.

use std::sync::Arc;

use crate::durable::service::InputSender;

tokio::task_local! {
    /// The runner whose job this code is in the middle of.
    pub(super) static RUNNER: InputSender;
}

pub(super) fn is_in_a_job_of(runner: &InputSender) -> bool {
    RUNNER.try_with(|own| Arc::ptr_eq(own, runner)).unwrap_or(false)
}
