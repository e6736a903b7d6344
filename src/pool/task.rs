//! Closures as jobs.

use std::{fmt, panic::AssertUnwindSafe, sync::Arc};

use actix::{Actor, Context, ResponseFuture, fut::wrap_future};
use futures::{FutureExt, TryFutureExt};
use tracing::Span;

use super::{
    executor::InJob,
    respond::{Response, RunsJobs},
};
use crate::{
    actor::Fired,
    job::{JobError, JobFailureKind, JobResult},
    panic::{contain, panic_message},
};

/// What a closure is given.
type TaskInput = Fired<(), JobResult>;

/// A closure to run as a job: the payload of a plain [`Pool`](crate::Pool). It is called once for
/// each attempt. A panic fails that attempt, and costs no worker.
#[derive(Clone)]
pub struct Task(TaskKind);

#[derive(Clone)]
enum TaskKind {
    Async(Arc<dyn Fn(TaskInput) -> ResponseFuture<JobResult> + Send + Sync>),
    Blocking(Arc<dyn Fn(TaskInput) -> JobResult + Send + Sync>),
}

impl Task {
    /// An asynchronous job. Its future need not be `Send`, and must not block.
    pub fn new<F>(job: impl Fn(Fired<(), JobResult>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = JobResult> + 'static,
    {
        Task(TaskKind::Async(Arc::new(move |fired| Box::pin(job(fired)))))
    }

    /// A job that may block. It runs on a thread of its own, and takes one of the pool's workers.
    pub fn blocking(
        job: impl Fn(Fired<(), JobResult>) -> JobResult + Send + Sync + 'static,
    ) -> Self {
        Task(TaskKind::Blocking(Arc::new(job)))
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_async = matches!(self.0, TaskKind::Async(_));
        f.write_str(if is_async { "Task(async)" } else { "Task(blocking)" })
    }
}

pub(super) struct TaskWorker;

impl Actor for TaskWorker {
    type Context = Context<Self>;
}

impl RunsJobs<Task, ()> for TaskWorker {
    fn run(&mut self, fired: Fired<Task, JobResult>, _: &mut Context<Self>) -> Response<Self, ()> {
        let (fired, task) = fired.with_payload(());
        let kind = task.0.clone();
        // The closure sees no payload, so its snooze cannot take the task back by itself.
        let ended = |result: JobResult| result.map_err(|error| error.with_payload(|| task));
        match kind {
            TaskKind::Async(job) => {
                let attempt = AssertUnwindSafe(async move { job(fired).await }).catch_unwind();
                let result = attempt.unwrap_or_else(|panic| panicked(panic_message(&*panic)));
                Response::Async(Box::pin(wrap_future(result.map(ended))))
            }
            TaskKind::Blocking(job) => {
                let (span, pool) = (Span::current(), InJob::current());
                let thread = tokio::task::spawn_blocking(move || {
                    let _in_job = InJob::enter(pool);
                    contain(move || span.in_scope(|| job(fired))).unwrap_or_else(panicked)
                });
                let stopped = |error| Err(JobError::of(JobFailureKind::WorkerStopped, error));
                Response::Blocking(Box::pin(wrap_future(thread.unwrap_or_else(stopped).map(ended))))
            }
        }
    }
}

fn panicked(message: String) -> JobResult {
    Err(JobError::of(JobFailureKind::Panicked, message))
}
