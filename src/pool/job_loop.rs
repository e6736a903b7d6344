//! Gives jobs to one worker actor.
//!
//! A message's reply cannot be dropped from outside, so jobs reach the handler from a future inside
//! the actor's context.

use std::{
    pin::Pin,
    rc::Rc,
    task::{self, Poll},
    time::Duration,
};

use actix::{Actor, ActorFuture, AsyncContext, Context, ResponseActFuture};
use tokio::time::{Sleep, sleep};

use super::{
    executor::InJob,
    respond::{Response, RunsJobs},
    worker::Worker,
    wrapped::WrappedAttempt,
};
use crate::{clock::work, job::JobResult, observe::AttemptWatch, panic::discard};

/// The most jobs that run before the worker's mailbox, and its neighbours, get a turn.
const PER_TURN: usize = 64;

/// `None` if nobody listens.
type Watch = Option<Box<AttemptWatch>>;

enum PendingJob<A: Actor, V> {
    Plain(Response<A, V>),
    Wrapped(ResponseActFuture<A, JobResult>),
}

pub(super) struct JobLoop<A: Actor, T, V> {
    worker: Rc<Worker<T, V>>,
    /// The asynchronous job under way.
    pending: Option<(PendingJob<A, V>, Watch)>,
    /// It has stepped aside until then.
    pause: Option<Pin<Box<Sleep>>>,
}

impl<A: Actor, T, V> Unpin for JobLoop<A, T, V> {}

impl<A: RunsJobs<T, V>, T: Clone + Send + 'static, V: Send + 'static> JobLoop<A, T, V> {
    pub(super) fn new(worker: Rc<Worker<T, V>>) -> Self {
        JobLoop { worker, pending: None, pause: None }
    }

    #[inline(never)]
    fn watch(&self) -> Watch {
        let (pool, current) = (&self.worker.pool, self.worker.current.borrow());
        let job = current.job.as_ref()?;
        let extra = job.extra.as_deref();
        let stored = job.owned().map(|it| &*it.name).zip(extra.and_then(|it| it.key.as_ref()));
        let links = extra.and_then(|it| it.detail.trace.as_deref());
        let late = || pool.now().saturating_duration_since(job.due);
        Some(Box::new(AttemptWatch::new(&pool.topic, job.id, job.attempt, stored, links, late)))
    }

    /// Hands the worker's job to the actor.
    #[inline(always)]
    fn start(&mut self, actor: &mut A, ctx: &mut Context<A>, may_go_on: bool) {
        let Worker { pool, current, .. } = &*self.worker;
        let watch = if AttemptWatch::is_wanted() { self.watch() } else { None };
        let entered = watch.as_ref().map(|it| it.span.enter());
        let fired = pool.begin(&mut current.borrow_mut());
        let wraps = || Some(current.borrow().job.as_ref()?.owned()?.wraps.clone());
        let response = fired.map(|fired| match wraps() {
            Some(wraps) => {
                let attempt = WrappedAttempt::new(self.worker.clone(), wraps, fired);
                PendingJob::Wrapped(Box::pin(attempt))
            }
            None => PendingJob::Plain(actor.run(fired, ctx)),
        });
        drop(entered);
        let result = match response {
            Ok(PendingJob::Plain(Response::Done(result))) => result.map(Some).map_err(Some),
            Ok(response) => return self.pending = Some((response, watch)),
            Err(error) => Err(error),
        };
        // A subscriber that panics as it closes must not fail the next job.
        discard(watch);
        self.worker.finish(result, may_go_on && !ctx.waiting());
    }

    /// Polls the job under way, and concludes it if it has ended.
    fn drive(&mut self, actor: &mut A, ctx: &mut Context<A>, cx: &mut task::Context<'_>) {
        let Some((response, watch)) = &mut self.pending else { return };
        let droppable = matches!(response, PendingJob::Plain(Response::Async(_)));
        let mut in_span = || {
            let _entered = watch.as_ref().map(|it| it.span.enter());
            match response {
                PendingJob::Plain(Response::Async(future) | Response::Blocking(future)) => {
                    future.as_mut().poll(actor, ctx, cx).map_ok(Some)
                }
                PendingJob::Wrapped(future) => {
                    future.as_mut().poll(actor, ctx, cx).map_ok(|()| None)
                }
                PendingJob::Plain(Response::Done(_)) => unreachable!("`start` has concluded it"),
            }
        };
        let poll = work(|| match in_span() {
            Poll::Pending if droppable && self.worker.must_drop() => Poll::Ready(Err(None)),
            poll => poll.map_err(Some),
        });
        if let Poll::Ready(result) = poll {
            self.pending = None;
            self.worker.finish(result, false);
        }
    }
}

impl<A: RunsJobs<T, V>, T: Clone + Send + 'static, V: Send + 'static> ActorFuture<A>
    for JobLoop<A, T, V>
{
    type Output = ();

    fn poll(
        mut self: Pin<&mut Self>,
        actor: &mut A,
        ctx: &mut Context<A>,
        cx: &mut task::Context<'_>,
    ) -> Poll<()> {
        let _in_job = InJob::enter(Some(self.worker.pool.issuer));
        if let Some(pause) = &mut self.pause {
            task::ready!(pause.as_mut().poll(cx));
            self.pause = None;
        }
        for left in (0..PER_TURN).rev() {
            let Worker { pool, current, .. } = &*self.worker;
            if !self.worker.has_job() && !ctx.waiting() {
                pool.take(&mut pool.state.lock(), &mut current.borrow_mut());
            }
            if self.worker.has_job() && self.pending.is_none() {
                self.start(actor, ctx, left > 0);
            } else if self.pending.is_none() {
                break;
            }
            self.drive(actor, ctx, cx);
            if self.pending.is_some() {
                break;
            }
        }
        if self.worker.is_in_the_way() {
            self.pause = Some(Box::pin(sleep(Duration::from_micros(50))));
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.worker.is_available.set(!ctx.waiting());
        Poll::Pending
    }
}
