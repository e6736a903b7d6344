//! Turning the handlers that users write into what a pool runs.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::run::Run;
use crate::{
    durable::service::{InputSender, JobHandler, RunContext, Wrap, default_workers},
    job::{JobError, JobFailureKind, JobResult},
    panic::contain,
    pool::{Pool, Task},
    schedule::Attempts,
};

tokio::task_local! {
    /// The runner whose job a closure is in the middle of.
    static RUNNER: InputSender;
}

pub(super) fn is_in_a_job_of(runner: &InputSender) -> bool {
    RUNNER.try_with(|own| Arc::ptr_eq(own, runner)).unwrap_or(false)
}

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
}
