//! A worker actor's side of an attempt that has a [wrapper](super::wrapper).

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    pin::Pin,
    rc::Rc,
    sync::Arc,
    task::{self, Poll, ready},
};

use actix::{Actor, ActorFuture, Context};

use super::{
    respond::{Response, RunsJobs},
    worker::Worker,
    wrapper::{Wrapper, Wraps},
};
use crate::{
    actor::Fired,
    job::{JobError, JobResult},
    panic::discard,
};

enum AttemptStage<A: Actor, T, V> {
    Unstarted(Fired<T, JobResult<V>>),
    Running(Response<A, V>),
    Over,
}

pub(super) struct WrappedAttempt<A: Actor, T, V> {
    worker: Rc<Worker<T, V>>,
    wraps: Arc<dyn Wraps>,
    stage: AttemptStage<A, T, V>,
    /// The wrapper's, while blocking code that it gave up on has yet to return.
    result: Option<JobResult>,
}

impl<A: Actor, T, V> Unpin for WrappedAttempt<A, T, V> {}

impl<A: RunsJobs<T, V>, T: Clone + Send + 'static, V: Send + 'static> WrappedAttempt<A, T, V> {
    pub(super) fn new(
        worker: Rc<Worker<T, V>>,
        wraps: Arc<dyn Wraps>,
        job: Fired<T, JobResult<V>>,
    ) -> Self {
        worker.wrapper.set(Some(Wrapper::new(wraps.clone())));
        WrappedAttempt { worker, wraps, stage: AttemptStage::Unstarted(job), result: None }
    }

    fn blocks(&self) -> bool {
        matches!(self.stage, AttemptStage::Running(Response::Blocking(_)))
    }

    fn drop_attempt(&mut self) {
        discard(std::mem::replace(&mut self.stage, AttemptStage::Over));
    }

    fn poll_attempt(
        &mut self,
        actor: &mut A,
        ctx: &mut Context<A>,
        cx: &mut task::Context<'_>,
    ) -> Poll<JobResult> {
        let response = match std::mem::replace(&mut self.stage, AttemptStage::Over) {
            AttemptStage::Unstarted(job) => actor.run(job, ctx),
            AttemptStage::Running(response) => response,
            AttemptStage::Over => return Poll::Pending,
        };
        let is_blocking = matches!(response, Response::Blocking(_));
        let result = match response {
            Response::Done(result) => result.map_err(Some),
            Response::Async(mut future) | Response::Blocking(mut future) => {
                match future.as_mut().poll(actor, ctx, cx) {
                    Poll::Ready(result) => result.map_err(Some),
                    Poll::Pending if !is_blocking && self.worker.must_drop() => Err(None),
                    Poll::Pending => {
                        let kind = if is_blocking { Response::Blocking } else { Response::Async };
                        self.stage = AttemptStage::Running(kind(future));
                        return Poll::Pending;
                    }
                }
            }
        };
        let result = result.map_err(|error| self.worker.explain(error));
        Poll::Ready(result.and_then(|output| self.wraps.keep(&output)))
    }

    /// A panic of the actor goes on to its supervisor, but not through the wrapper.
    fn poll_wrapper(
        &mut self,
        wrapper: &mut Wrapper,
        (actor, ctx): (&mut A, &mut Context<A>),
        cx: &mut task::Context<'_>,
    ) -> Result<Poll<JobResult>, Box<dyn Any + Send>> {
        let mut panic = None;
        let mut attempt = |cx: &mut task::Context<'_>| {
            let poll = catch_unwind(AssertUnwindSafe(|| self.poll_attempt(actor, ctx, cx)));
            poll.map_err(|it| panic = Some(it)).unwrap_or(Poll::Pending)
        };
        let poll = wrapper.poll(&mut attempt, cx);
        panic.map_or(Ok(poll), Err)
    }

    /// For a wrapper that is pending. Returns an error if it is to be dropped.
    fn interrupt(&mut self, wrapper: &mut Wrapper) -> Option<JobError> {
        if self.blocks() {
            return None;
        } else if wrapper.has_dropped_attempt() {
            self.drop_attempt();
        }
        if !self.worker.must_drop() {
            return None;
        }
        let (error, Worker { pool, index, .. }) = (self.worker.explain(None), &*self.worker);
        let is_over = matches!(self.stage, AttemptStage::Unstarted(_))
            || wrapper.is_out_of_time(|it| pool.wake_after(it, *index));
        if let AttemptStage::Running(_) = self.stage {
            wrapper.end_attempt(error.clone());
            self.drop_attempt();
        }
        is_over.then_some(error)
    }
}

impl<A: RunsJobs<T, V>, T: Clone + Send + 'static, V: Send + 'static> ActorFuture<A>
    for WrappedAttempt<A, T, V>
{
    type Output = JobResult;

    fn poll(
        mut self: Pin<&mut Self>,
        actor: &mut A,
        ctx: &mut Context<A>,
        cx: &mut task::Context<'_>,
    ) -> Poll<JobResult> {
        if let Some(mut wrapper) = self.worker.wrapper.take() {
            let poll = self.poll_wrapper(&mut wrapper, (actor, ctx), cx);
            self.result = match &poll {
                Ok(Poll::Ready(result)) => Some(result.clone()),
                Ok(Poll::Pending) => self.interrupt(&mut wrapper).map(Err),
                Err(_) => None,
            };
            if self.result.is_none() {
                self.worker.wrapper.set(Some(wrapper));
                return poll.unwrap_or_else(|panic| resume_unwind(panic));
            }
            discard(wrapper);
        }
        if self.blocks() {
            self.worker.tell_to_stop();
            discard(ready!(self.poll_attempt(actor, ctx, cx)));
        }
        self.drop_attempt();
        Poll::Ready(self.result.take().expect("the wrapper has ended"))
    }
}
