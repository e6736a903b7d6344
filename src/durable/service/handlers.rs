//! How a claim becomes a pool's job, with its retry policy and its timeout.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::mailbox::InputSender;
use crate::{
    durable::{model::Claim, runner::Input},
    id::Key,
    job::CancelSignal,
    pool::{AnyExecutor, Pool, QueuePlace, ReportsProgress, Submission, Wraps, cpus},
    schedule::{Attempts, Retry},
};

/// With its jitter, the last attempt comes about three days after the first, which sees a job through
/// a weekend's outage.
const DEFAULT_RETRY: Retry =
    Retry::attempts(20).backoff(Duration::from_secs(2), Duration::from_secs(20 * 3600));

/// How long an attempt that was given no timeout may go without progress.
const WITHOUT_PROGRESS: Duration = Duration::from_secs(3600);

/// How many workers of the default pool are for the closures that block, or for the async ones. A name
/// can have half of them.
pub(crate) fn default_workers(blocks: bool) -> usize {
    if blocks { (4 * cpus()).max(16) } else { 200 }
}

/// A claim on its way into a pool.
pub(crate) struct StartingClaim {
    /// Its `attempts` have been completed by those of its name, its pool and the defaults.
    pub(crate) claim: Claim,
    pub(crate) cancelled: Arc<CancelSignal>,
    pub(crate) runner: InputSender,
    pub(crate) start_by: Option<Instant>,
    /// Whether its timeout counts from its latest progress.
    pub(crate) counts_from_progress: bool,
}

impl StartingClaim {
    pub(crate) fn submission(
        &self,
        wraps: Arc<dyn Wraps>,
        progress: Arc<dyn ReportsProgress>,
    ) -> Submission {
        let (claim, token, send) = (&self.claim, self.claim.token, self.runner.clone());
        Submission {
            owner: Arc::new(move |report| send(Input::Attempt { token, report })),
            wraps,
            cancelled: self.cancelled.clone(),
            name: claim.job.name.clone(),
            trace: claim.trace.clone(),
            key: Key::new(String::from(&*claim.job.key)),
            attempt: claim.attempt,
            failures: claim.failures,
            attempts: claim.attempts,
            progress: self.counts_from_progress.then_some(progress),
            priority: claim.priority,
            start_by: self.start_by,
        }
    }
}

/// What runs the jobs of one name.
pub(crate) struct JobHandler {
    pub(crate) pool: Arc<dyn AnyExecutor>,
    pub(crate) submit: Box<dyn Fn(StartingClaim) -> Option<QueuePlace> + Send + Sync>,
    /// Whether its attempts are known to go on when they are stopped.
    pub(crate) blocks: bool,
    /// What its name says, or else its pool.
    pub(crate) attempts: Attempts,
    /// In the default pool, how many workers it shares with the other names of its kind.
    pub(crate) shares: Option<usize>,
}

impl JobHandler {
    /// How a claim is attempted, and whether its timeout counts from its latest progress.
    pub(super) fn attempts_at(&self, claim: &Claim) -> (Attempts, bool) {
        let Attempts { retry, timeout } = claim.attempts.or(self.attempts);
        let (retry, counts_from_progress) = (retry.or(Some(DEFAULT_RETRY)), timeout.is_none());
        (Attempts { retry, timeout: timeout.or(Some(WITHOUT_PROGRESS)) }, counts_from_progress)
    }
}

#[derive(Default)]
pub(crate) struct Handlers {
    pub(crate) by_name: BTreeMap<&'static str, JobHandler>,
    /// The pool that was started for the closures, if the user gave none.
    pub(crate) own_pool: Option<Pool>,
}

impl Drop for Handlers {
    fn drop(&mut self) {
        self.own_pool.iter().for_each(|pool| _ = pool.shutdown_now());
    }
}
