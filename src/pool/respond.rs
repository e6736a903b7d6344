//! How a worker is given a job, and the forms that its answer can take.

use actix::{Actor, Context, Handler, Message, MessageResult, ResponseActFuture, ResponseFuture};

use crate::{actor::Fired, job::JobResult};

/// An actor that can be a worker: one of the user's with a handler for jobs, or ours for closures.
pub(super) trait RunsJobs<T, V>: Actor<Context = Context<Self>> {
    fn run(&mut self, job: Fired<T, JobResult<V>>, ctx: &mut Context<Self>) -> Response<Self, V>;
}

impl<A, T, V: 'static> RunsJobs<T, V> for A
where
    A: Actor<Context = Context<A>> + Handler<Fired<T, JobResult<V>>, Result: JobResponse<A, V>>,
{
    #[inline(always)]
    fn run(&mut self, job: Fired<T, JobResult<V>>, ctx: &mut Context<A>) -> Response<A, V> {
        self.handle(job, ctx).into_response()
    }
}

/// What a worker's handler may return: a [`JobResult`], or a `ResponseFuture`, `ResponseActFuture`
/// or `MessageResult` of one.
pub trait JobResponse<A: Actor, V>: Respond<A, V> {}

impl<A: Actor, V, R: Respond<A, V>> JobResponse<A, V> for R {}

/// Users cannot name this trait or its result.
pub trait Respond<A: Actor, V> {
    fn into_response(self) -> Response<A, V>;
}

#[allow(missing_debug_implementations)]
pub enum Response<A: Actor, V> {
    Done(JobResult<V>),
    Async(ResponseActFuture<A, JobResult<V>>),
    /// It waits for another thread, so dropping it would stop nothing.
    Blocking(ResponseActFuture<A, JobResult<V>>),
}

impl<A: Actor, V> Respond<A, V> for JobResult<V> {
    fn into_response(self) -> Response<A, V> {
        Response::Done(self)
    }
}

impl<A: Actor, V, M: Message<Result = JobResult<V>>> Respond<A, V> for MessageResult<M> {
    fn into_response(self) -> Response<A, V> {
        Response::Done(self.0)
    }
}

impl<A: Actor, V: 'static> Respond<A, V> for ResponseFuture<JobResult<V>> {
    fn into_response(self) -> Response<A, V> {
        Response::Async(Box::pin(actix::fut::wrap_future(self)))
    }
}

impl<A: Actor, V> Respond<A, V> for ResponseActFuture<A, JobResult<V>> {
    fn into_response(self) -> Response<A, V> {
        Response::Async(self)
    }
}
