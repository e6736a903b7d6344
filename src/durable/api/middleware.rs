//! What goes around every attempt: the application's middleware, and inside that a workflow's driver.

use std::{
    any::{Any, TypeId},
    cell::Cell,
    fmt,
    pin::Pin,
    rc::Rc,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{FutureExt, future::LocalBoxFuture};

use super::{context::RunContext, in_job::RUNNER, run::Run, workflow::drive};
use crate::{
    job::{JobError, JobResult},
    pool::{InnerAttempt, Wraps},
};

pub(super) type Middleware =
    Box<dyn Fn(Run<()>, Next) -> LocalBoxFuture<'static, JobResult> + Send + Sync>;

/// The rest of an attempt, as [middleware](crate::durable::JobsBuilder::middleware) gets it. The handler starts
/// when this is first polled, and its result is the attempt's, whatever ended that.
///
/// [`JobsBuilder::middleware`](crate::durable::JobsBuilder::middleware) has an example.
#[must_use = "the handler runs only if this is awaited"]
pub struct Next(LocalBoxFuture<'static, JobResult>);

impl Future for Next {
    type Output = JobResult;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<JobResult> {
        self.0.poll_unpin(cx)
    }
}

impl fmt::Debug for Next {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}

pub(super) struct AroundAttempt {
    pub(super) context: Arc<RunContext>,
    /// The outermost comes first.
    pub(super) middleware: Arc<[Middleware]>,
    /// Takes the result of a worker actor. A closure's has been taken by the time that it returns.
    pub(super) keep: fn(&RunContext, &dyn Any) -> JobResult,
}

impl AroundAttempt {
    /// An attempt that has not failed and has not succeeded stays so, whatever middleware makes of its error. Nor can
    /// middleware make a success of one that has no result, if its name has an output.
    async fn through_middleware(self: Arc<Self>, attempt: InnerAttempt) -> JobResult {
        let inner = Rc::<Cell<Option<JobResult>>>::default();
        let seen = inner.clone();
        let handler =
            drive(self.context.clone(), attempt).inspect(move |it| seen.set(Some(it.clone())));
        let wrap = |next, index: usize| {
            let this = self.clone();
            Next(Box::pin(
                async move { this.middleware[index](Run::of((), &this.context), next).await },
            ))
        };
        let result = (0..self.middleware.len()).rev().fold(Next(handler.boxed_local()), wrap).await;
        let needs_result = result.is_ok() && self.context.kind.output.0 != TypeId::of::<()>();
        match inner.take() {
            Some(Err(error)) if needs_result || !error.is_failure() => Err(error),
            None if needs_result => Err(JobError::permanent(
                "middleware has skipped the handler, so there is no result",
            )),
            _ => result,
        }
    }
}

impl Wraps for AroundAttempt {
    fn wrap(self: Arc<Self>, attempt: InnerAttempt) -> LocalBoxFuture<'static, JobResult> {
        let runner = self.context.attempt.runner.clone();
        match self.middleware.is_empty() {
            true => RUNNER.scope(runner, drive(self.context.clone(), attempt)).boxed_local(),
            false => RUNNER.scope(runner, self.through_middleware(attempt)).boxed_local(),
        }
    }

    fn keep(&self, output: &dyn Any) -> JobResult {
        (self.keep)(&self.context, output)
    }
}
