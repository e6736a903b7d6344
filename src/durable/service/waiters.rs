//! The callers in this process that wait for jobs' results, and waking them.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::durable::{
    format::{JobKey, RunOutcome},
    transaction::{Announcement, Applied},
};

#[derive(Default)]
pub(crate) struct ResultWaiters {
    by_job: Mutex<HashMap<JobKey, watch::Sender<()>>>,
    /// A process that runs no jobs listens to the store only from when it first has a waiter.
    pub(super) wanted: Notify,
}

/// One caller's wait, from when it was made.
pub(crate) struct ResultWatch {
    waiters: Arc<ResultWaiters>,
    job: JobKey,
    changes: watch::Receiver<()>,
}

impl ResultWaiters {
    pub(crate) fn watch(self: &Arc<Self>, job: &JobKey) -> ResultWatch {
        let changes = self.by_job.lock().entry(job.clone()).or_default().subscribe();
        self.wanted.notify_one();
        ResultWatch { waiters: self.clone(), job: job.clone(), changes }
    }

    /// For a commit of this process.
    pub(super) fn committed(&self, applied: &Applied) {
        use RunOutcome::{Cancelled, Failed, Finished};
        let by_job = self.by_job.lock();
        if !by_job.is_empty() {
            let ended = applied
                .history
                .iter()
                .filter(|(_, it)| matches!(it.outcome, Finished | Failed | Cancelled));
            let jobs = ended.map(|(job, _)| job).chain(&applied.ended).chain(&applied.changed);
            jobs.filter_map(|job| by_job.get(job)).for_each(|waiters| waiters.send_replace(()));
        }
    }

    pub(super) fn hear(&self, news: &Announcement) {
        let wake = |waiters: &watch::Sender<()>| waiters.send_replace(());
        match news {
            Announcement::Ended(job) => self.by_job.lock().get(job).into_iter().for_each(wake),
            Announcement::Anything => self.by_job.lock().values().for_each(wake),
            _ => {}
        }
    }
}

impl ResultWatch {
    /// Waits until the job may have ended.
    pub(crate) async fn changed(&mut self) {
        self.changes.changed().await.expect("the sender stays while it has a receiver");
    }
}

impl Drop for ResultWatch {
    fn drop(&mut self) {
        let mut by_job = self.waiters.by_job.lock();
        // The receiver goes under the lock, so that of two which go at once, one finds itself the last.
        self.changes = watch::channel(()).1;
        if by_job.get(&self.job).is_some_and(|waiters| waiters.receiver_count() == 0) {
            by_job.remove(&self.job);
        }
    }
}
