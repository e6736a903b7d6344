//! Gives jobs to one worker actor.
//!
//! A message's reply cannot be dropped from outside, so jobs reach the handler from a future inside
//! the actor's context.

use std::{
    cell::{Cell, RefCell},
    pin::Pin,
    rc::Rc,
    sync::Arc,
    task::{self, Poll},
    time::Duration,
};

use actix::{Actor, ActorFuture, AsyncContext, Context};
use tokio::time::{Sleep, sleep};

use super::{
    executor::{Current, Executor, InJob},
    respond::{Response, RunsJobs},
};
use crate::{clock::work, job::JobError, observe::AttemptWatch, panic::discard};

/// The most jobs that run before the worker's mailbox, and its neighbours, get a turn.
const PER_TURN: usize = 64;

/// Finding the lock taken this often in a turn means that jobs are too short to be worth sharing.
const COLLISIONS: usize = 4;

/// What a worker's job loop and its supervisor both need, since a panic takes the loop with it.
pub(super) struct Worker<T, V> {
    pub(super) pool: Arc<Executor<T, V>>,
    pub(super) index: usize,
    current: RefCell<Current<T, V>>,
    /// Workers that have died here since one last got through a job.
    pub(super) deaths: Cell<u32>,
    /// The job loop has run in this poll of the actor, and left it able to take a job.
    pub(super) is_available: Cell<bool>,
}

impl<T: Clone + Send + 'static, V: Send + 'static> Worker<T, V> {
    pub(super) fn new(pool: Arc<Executor<T, V>>, index: usize) -> Self {
        let current = Current::new(index).into();
        Worker { pool, index, current, deaths: 0.into(), is_available: false.into() }
    }

    pub(super) fn has_job(&self) -> bool {
        self.current.borrow().job.is_some()
    }

    /// Whether it only slows down another worker that is running. Stepping aside until tokio's next
    /// tick then gains an eighth in `pool_jobs`.
    fn is_in_the_way(&self) -> bool {
        let collisions = std::mem::take(&mut self.current.borrow_mut().collisions);
        collisions >= COLLISIONS && !self.has_job() && self.pool.state.lock().totals.running > 0
    }

    /// Ends the attempt under way, if there is one. `None` means that it was dropped.
    pub(super) fn fail(&self, error: Option<JobError>) {
        self.pool.fail(&mut self.current.borrow_mut(), error);
    }

    #[inline(always)]
    fn finish(&self, result: Result<V, Option<JobError>>, go_on: bool) {
        self.deaths.set(0);
        match result {
            Ok(value) => self.pool.succeed(&mut self.current.borrow_mut(), value, go_on),
            Err(error) => self.fail(error),
        }
    }
}

/// `None` if nobody listens.
type Watch = Option<Box<AttemptWatch>>;

pub(super) struct JobLoop<A: Actor, T, V> {
    worker: Rc<Worker<T, V>>,
    /// The asynchronous job under way.
    pending: Option<(Response<A, V>, Watch)>,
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
        let response = fired.map(|fired| actor.run(fired, ctx));
        drop(entered);
        let result = match response {
            Ok(Response::Done(result)) => result.map_err(Some),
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
        let Worker { pool, current, .. } = &*self.worker;
        let droppable = matches!(response, Response::Async(_));
        let (Response::Async(future) | Response::Blocking(future)) = response else { return };
        let mut in_span = || {
            let _entered = watch.as_ref().map(|it| it.span.enter());
            future.as_mut().poll(actor, ctx, cx)
        };
        let poll = work(|| match in_span() {
            Poll::Pending if droppable && pool.must_drop(&current.borrow()) => {
                Poll::Ready(Err(None))
            }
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
