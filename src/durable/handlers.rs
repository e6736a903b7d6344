//! How a claim becomes a pool's job: its payload, its retry policy and its timeout.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::de::DeserializeOwned;

use super::{
    mailbox::InputSender,
    model::Claim,
    run::{Run, RunContext},
};
use crate::{
    job::{JobError, JobFailureKind, JobResult},
    panic::contain,
    pool::{AnyExecutor, Pool, QueuePlace, Submission, Task, cpus},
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
pub(super) fn default_workers(blocks: bool) -> usize {
    if blocks { (4 * cpus()).max(16) } else { 200 }
}

tokio::task_local! {
    /// The runner whose job a closure is in the middle of.
    static RUNNER: InputSender;
}

pub(super) fn is_in_a_job_of(runner: &InputSender) -> bool {
    RUNNER.try_with(|own| Arc::ptr_eq(own, runner)).unwrap_or(false)
}

/// Makes a pool's payload of a claim.
type Wrap<P> = Box<dyn Fn(Arc<RunContext>) -> JobResult<P> + Send + Sync>;

/// A closure that handles one name, before it has a pool.
pub(super) struct Closure {
    wrap: Wrap<Task>,
    pub(super) blocks: bool,
    pub(super) attempts: Attempts,
}

impl Closure {
    pub(super) fn new<T, F>(
        attempts: Attempts,
        handler: impl Fn(Run<T>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        T: DeserializeOwned + 'static,
        F: Future<Output = JobResult> + 'static,
    {
        let handler = Arc::new(handler);
        let wrap = move |context: Arc<RunContext>| {
            let handler = handler.clone();
            Ok(Task::new(move |_| {
                let attempt = Run::decode(&context).map(&*handler);
                RUNNER.scope(context.runner.clone(), async { attempt?.await })
            }))
        };
        Closure { wrap: Box::new(wrap), blocks: false, attempts }
    }

    pub(super) fn blocking<T: DeserializeOwned + 'static>(
        attempts: Attempts,
        handler: impl Fn(Run<T>) -> JobResult + Send + Sync + 'static,
    ) -> Self {
        let handler = Arc::new(handler);
        let wrap = move |context: Arc<RunContext>| {
            let handler = handler.clone();
            let attempt = move |_| {
                RUNNER.sync_scope(context.runner.clone(), || handler(Run::decode(&context)?))
            };
            Ok(Task::blocking(attempt))
        };
        Closure { wrap: Box::new(wrap), blocks: true, attempts }
    }

    pub(super) fn on(self, pool: &Pool) -> JobHandler {
        JobHandler::new(pool, self.wrap, self.blocks, self.attempts)
    }

    pub(super) fn on_default(self, pool: &Pool) -> JobHandler {
        JobHandler { shares: Some(default_workers(self.blocks)), ..self.on(pool) }
    }
}

/// What runs the jobs of one name.
pub(super) struct JobHandler {
    pub(super) pool: Arc<dyn AnyExecutor>,
    pub(super) submit: Box<dyn Fn(Arc<RunContext>, Submission) -> Option<QueuePlace> + Send + Sync>,
    /// Whether its attempts are known to go on when they are stopped.
    pub(super) blocks: bool,
    /// What its name says, or else its pool.
    pub(super) attempts: Attempts,
    /// In the default pool, how many workers it shares with the other names of its kind.
    pub(super) shares: Option<usize>,
}

impl JobHandler {
    pub(super) fn actors<T: DeserializeOwned + Clone + Send + 'static>(
        attempts: Attempts,
        pool: &Pool<Run<T>>,
    ) -> Self {
        // This runs on the store's thread, which a panic in `Deserialize` must not end.
        let wrap = |context: Arc<RunContext>| {
            let panicked = |message| Err(JobError::of(JobFailureKind::Panicked, message));
            contain(|| Run::decode(&context)).unwrap_or_else(panicked)
        };
        JobHandler::new(pool, Box::new(wrap), false, attempts)
    }

    fn new<P: Clone + Send + 'static>(
        pool: &Pool<P>,
        wrap: Wrap<P>,
        blocks: bool,
        of_name: Attempts,
    ) -> Self {
        let (executor, pool) = (pool.any_executor(), pool.clone());
        let submit = move |context, submission| pool.submit(wrap(context), submission);
        let attempts = of_name.or(executor.attempts());
        JobHandler { pool: executor, submit: Box::new(submit), blocks, attempts, shares: None }
    }

    /// How a claim is attempted, and whether its timeout counts from its latest progress.
    pub(super) fn attempts_at(&self, claim: &Claim) -> (Attempts, bool) {
        let Attempts { retry, timeout } = claim.attempts.or(self.attempts);
        let (retry, counts_from_progress) = (retry.or(Some(DEFAULT_RETRY)), timeout.is_none());
        (Attempts { retry, timeout: timeout.or(Some(WITHOUT_PROGRESS)) }, counts_from_progress)
    }
}

#[derive(Default)]
pub(super) struct Handlers {
    pub(super) by_name: BTreeMap<&'static str, JobHandler>,
    /// The pool that was started for the closures, if the user gave none.
    pub(super) own_pool: Option<Pool>,
}

impl Drop for Handlers {
    fn drop(&mut self) {
        self.own_pool.iter().for_each(|pool| _ = pool.shutdown_now());
    }
}
