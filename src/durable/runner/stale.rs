//! The jobs whose claims must not start, because they may have been made before a change.

use std::sync::Arc;

use foldhash::HashSet;

use crate::durable::format::JobKey;

#[derive(Default)]
pub(super) struct Stale {
    /// Replaced or cancelled.
    pub(super) jobs: HashSet<JobKey>,
    /// Paused or limited. `None` stands for all.
    pub(super) names: HashSet<Option<Arc<str>>>,
}

impl Stale {
    pub(super) fn is_empty(&self) -> bool {
        self.jobs.is_empty() && self.names.is_empty()
    }

    pub(super) fn has(&self, job: &JobKey) -> bool {
        self.jobs.contains(job)
            || self.names.iter().any(|name| name.as_ref().is_none_or(|name| *name == job.name))
    }
}
