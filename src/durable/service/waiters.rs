//! The callers in this process that wait for jobs' results, reading those, and waking them.

use std::{
    collections::VecDeque,
    iter::{from_fn, zip},
    sync::Arc,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

use crate::durable::{
    error::StoreError,
    format::JobKey,
    store::{Database, ResultRead},
    transaction::{Announcement, Applied},
};

/// The most results in one read.
const MOST_READS: usize = 64;

type ReadSender = oneshot::Sender<Result<ResultRead, StoreError>>;

#[derive(Default)]
pub(crate) struct ResultWaiters {
    by_job: Mutex<HashMap<JobKey, watch::Sender<()>>>,
    /// The results that are yet to be read, oldest first.
    asked: Mutex<VecDeque<(JobKey, ReadSender)>>,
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

    /// Queues the read of a result. The caller then has `read` called, so that reads which wait together share one.
    pub(crate) fn ask(&self, job: &JobKey) -> oneshot::Receiver<Result<ResultRead, StoreError>> {
        let (sender, answer) = oneshot::channel();
        self.asked.lock().push_back((job.clone(), sender));
        answer
    }

    pub(crate) async fn read(&self, database: &dyn Database) {
        let (jobs, senders): (Vec<_>, Vec<_>) = {
            let mut asked = self.asked.lock();
            from_fn(|| asked.pop_front()).filter(|(_, it)| !it.is_closed()).take(MOST_READS).unzip()
        };
        if !jobs.is_empty() {
            match database.results(jobs).await {
                Ok(found) => zip(senders, found).for_each(|(to, it)| _ = to.send(Ok(it))),
                Err(error) => senders.into_iter().for_each(|to| _ = to.send(Err(error.clone()))),
            }
        }
    }

    /// For a commit of this process. The end of any attempt counts, since the next may be in another process.
    pub(super) fn committed(&self, applied: &Applied) {
        let by_job = self.by_job.lock();
        if !by_job.is_empty() {
            let ended = applied.history.iter().map(|(job, _)| job);
            let jobs = ended.chain(&applied.ended).chain(&applied.changed);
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
