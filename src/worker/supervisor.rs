//! Runs one worker actor, feeds it jobs, and replaces it when it panics or stops.
//!
//! actix's `Supervisor` does not survive a panic, and a message's reply cannot be dropped from
//! outside. So the actor's own future is polled here, and jobs reach its handler from a future inside
//! its context.

use std::{
    cell::RefCell,
    future::poll_fn,
    pin::Pin,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{self, Poll, Waker},
    time::Duration,
};

use actix::{
    Actor, ActorContext, ActorFuture, AsyncContext, Context, Handler, Message, MessageResult,
    ResponseActFuture, ResponseFuture,
};
use futures::FutureExt;
use tracing::Span;

use super::{
    alarm::{Alarm, Orphaned},
    attempt::Attempt,
    shared::{Phase, Shared},
    shutdown::InJob,
};
use crate::{
    EventKind, Fired, JobError, JobFailureKind, JobResult,
    clock::waits_on_clock,
    engine::{contain, discard},
};

/// The most jobs that run before the worker's mailbox, and its neighbours, get a turn.
const PER_TURN: usize = 64;

/// What a worker's handler may return: a [`JobResult`], or a `ResponseFuture`, `ResponseActFuture`
/// or `MessageResult` of one.
pub trait JobResponse<A: Actor, V>: Respond<A, V> {}

impl<A: Actor, V, R: Respond<A, V>> JobResponse<A, V> for R {}

/// Users cannot name this trait or its result.
pub trait Respond<A: Actor, V> {
    fn into_run(self) -> Run<A, V>;
}

#[allow(missing_debug_implementations)]
pub enum Run<A: Actor, V> {
    Done(JobResult<V>),
    Async(ResponseActFuture<A, JobResult<V>>),
    /// It waits for another thread, so dropping it would stop nothing.
    Blocking(ResponseActFuture<A, JobResult<V>>),
}

impl<A: Actor, V> Respond<A, V> for JobResult<V> {
    #[inline]
    fn into_run(self) -> Run<A, V> {
        Run::Done(self)
    }
}

impl<A: Actor, V, M: Message<Result = JobResult<V>>> Respond<A, V> for MessageResult<M> {
    fn into_run(self) -> Run<A, V> {
        Run::Done(self.0)
    }
}

impl<A: Actor, V: 'static> Respond<A, V> for ResponseFuture<JobResult<V>> {
    fn into_run(self) -> Run<A, V> {
        Run::Async(Box::pin(actix::fut::wrap_future(self)))
    }
}

impl<A: Actor, V> Respond<A, V> for ResponseActFuture<A, JobResult<V>> {
    fn into_run(self) -> Run<A, V> {
        Run::Async(self)
    }
}

/// What a worker's pump and its supervisor both need, since a panic takes the pump with it.
struct Desk<T, V> {
    pool: Arc<Shared<T, V>>,
    slot: usize,
    attempt: RefCell<Option<Attempt<T, V>>>,
    /// Workers that have died here since one last got through a job.
    deaths: std::cell::Cell<u32>,
}

impl<T: Clone + Send + 'static, V: Send + 'static> Desk<T, V> {
    #[inline]
    fn conclude(&self, result: Option<JobResult<V>>) {
        if let Some(attempt) = self.attempt.take() {
            self.pool.conclude(self.slot, attempt, result);
        }
    }

    /// Whether the pool has stopped. If not, the worker is woken when it does.
    fn stopped(&self, waker: &Waker) -> bool {
        let mut state = self.pool.state.lock();
        state.slots[self.slot].waker.get_or_insert_with(|| waker.clone()).clone_from(waker);
        state.phase == Phase::Stopped
    }
}

impl<T, V> Drop for Desk<T, V> {
    fn drop(&mut self) {
        self.pool.state.lock().slots[self.slot].busy = None;
    }
}

struct Pump<A: Actor, T, V> {
    desk: Rc<Desk<T, V>>,
    run: Option<(Run<A, V>, Span)>,
}

impl<A: Actor, T, V> Unpin for Pump<A, T, V> {}

impl<A, T, V> Pump<A, T, V>
where
    A: Actor<Context = Context<A>> + Handler<Fired<T, JobResult<V>>, Result: JobResponse<A, V>>,
    T: Clone + Send + 'static,
    V: Send + 'static,
{
    #[inline]
    fn start(
        &self,
        mut attempt: Attempt<T, V>,
        actor: &mut A,
        ctx: &mut Context<A>,
    ) -> (Run<A, V>, Span) {
        let (pool, job) = (&self.desk.pool, &attempt.job);
        let span = tracing::info_span!("job", topic = &*pool.topic, timer = %job.id, attempt = job.attempt);
        let fired = pool.begin(self.desk.slot, &mut attempt);
        self.desk.attempt.replace(Some(attempt));
        (
            span.in_scope(|| {
                fired.map_or_else(
                    |error| Run::Done(Err(error)),
                    |fired| actor.handle(fired, ctx).into_run(),
                )
            }),
            span,
        )
    }

    /// Polls the job under way, and concludes it if it has ended.
    #[inline]
    fn drive(
        &mut self,
        (mut run, span): (Run<A, V>, Span),
        actor: &mut A,
        ctx: &mut Context<A>,
        cx: &mut task::Context<'_>,
    ) {
        let Desk { pool, slot, attempt, .. } = &*self.desk;
        let droppable = matches!(run, Run::Async(_));
        let (poll, on_clock) = match run {
            Run::Done(result) => return self.finish(Some(result)),
            Run::Async(ref mut future) | Run::Blocking(ref mut future) => {
                span.in_scope(|| waits_on_clock(|| future.as_mut().poll(actor, ctx, cx)))
            }
        };
        if let Poll::Ready(result) = poll {
            drop(run);
            return self.finish(Some(result));
        }
        let must_drop = || {
            droppable
                && attempt.borrow().as_ref().is_some_and(|attempt| pool.must_drop(*slot, attempt))
        };
        if pool.timers.clock.manual().is_some() {
            let slot = &mut pool.state.lock().slots[*slot];
            let interrupted = slot.running.as_ref().is_some_and(|running| {
                running.timed_out || running.given_up == Some(crate::Error::ShutDown)
            });
            slot.busy = if on_clock && !interrupted {
                None
            } else {
                slot.busy.take().or_else(|| pool.timers.clock.busy())
            };
        }
        if must_drop() {
            drop(run);
            return self.finish(None);
        }
        self.run = Some((run, span));
    }

    #[inline]
    fn finish(&self, result: Option<JobResult<V>>) {
        self.desk.deaths.set(0);
        self.desk.conclude(result);
    }
}

impl<A, T, V> ActorFuture<A> for Pump<A, T, V>
where
    A: Actor<Context = Context<A>> + Handler<Fired<T, JobResult<V>>, Result: JobResponse<A, V>>,
    T: Clone + Send + 'static,
    V: Send + 'static,
{
    type Output = ();

    fn poll(
        mut self: Pin<&mut Self>,
        actor: &mut A,
        ctx: &mut Context<A>,
        cx: &mut task::Context<'_>,
    ) -> Poll<()> {
        let _in_job = InJob::enter(Some(self.desk.pool.lane));
        for _ in 0..PER_TURN {
            let run = match self.run.take() {
                Some(run) => run,
                None if ctx.waiting() => break,
                None => match self.desk.pool.take(self.desk.slot, cx.waker()) {
                    Poll::Ready(Some(attempt)) => self.start(attempt, actor, ctx),
                    Poll::Ready(None) | Poll::Pending => return Poll::Pending,
                },
            };
            self.drive(run, actor, ctx, cx);
            if self.run.is_some() {
                return Poll::Pending;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

/// Keeps one of a pool's slots filled until the pool stops.
pub(super) async fn supervise<A, T, V>(
    pool: Arc<Shared<T, V>>,
    slot: usize,
    factory: Arc<dyn Fn() -> A + Send + Sync>,
) where
    A: Actor<Context = Context<A>> + Handler<Fired<T, JobResult<V>>, Result: JobResponse<A, V>>,
    T: Clone + Send + 'static,
    V: Send + 'static,
{
    let desk = Rc::new(Desk { pool, slot, attempt: RefCell::new(None), deaths: 0.into() });
    let _lost = Lost(desk.clone());
    while !poll_fn(|cx| Poll::Ready(desk.stopped(cx.waker()))).await {
        let Some(cause) = live(&desk, &*factory).await else { return };
        desk.conclude(Some(Err(cause.clone())));
        desk.deaths.set(desk.deaths.get().saturating_add(1));
        if let Some(delay) = desk.pool.plan_restart(slot, desk.deaths.get(), cause) {
            back_off(&desk, delay).await;
        }
    }
}

/// If the `System` stops under a pool, its jobs are still reported.
struct Lost<T: Clone + Send + 'static, V: Send + 'static>(Rc<Desk<T, V>>);

impl<T: Clone + Send + 'static, V: Send + 'static> Drop for Lost<T, V> {
    fn drop(&mut self) {
        self.0.pool.give_up(None);
        self.0.conclude(None);
    }
}

/// The life of one worker. Returns what ended it, unless that was the pool's own stop.
async fn live<A, T, V>(
    desk: &Rc<Desk<T, V>>,
    factory: &(dyn Fn() -> A + Send + Sync),
) -> Option<JobError>
where
    A: Actor<Context = Context<A>> + Handler<Fired<T, JobResult<V>>, Result: JobResponse<A, V>>,
    T: Clone + Send + 'static,
    V: Send + 'static,
{
    let panicked = |message| Some(JobError::of(JobFailureKind::Panicked, message));
    let mut ctx = Context::new();
    ctx.spawn(Pump { desk: desk.clone(), run: None });
    let mut worker = match contain(factory) {
        Ok(actor) => ctx.into_future(actor),
        Err(message) => return panicked(message),
    };
    let cause = poll_fn(|cx| {
        // The waker is in place before a job can start, for its timeout to find.
        let stopping = desk.stopped(cx.waker()) && desk.attempt.borrow().is_none();
        if stopping {
            worker.ctx().stop();
        }
        match contain(|| worker.poll_unpin(cx)) {
            _ if stopping => Poll::Ready(None),
            Ok(Poll::Pending) => {
                if desk.attempt.borrow().is_none() && desk.stopped(cx.waker()) {
                    cx.waker().wake_by_ref();
                }
                Poll::Pending
            }
            Ok(Poll::Ready(())) => {
                Poll::Ready(Some(JobError::of(JobFailureKind::WorkerStopped, "the worker stopped")))
            }
            Err(message) => Poll::Ready(panicked(message)),
        }
    })
    .await;
    // Otherwise dropping it would run it once more.
    worker.ctx().terminate();
    discard(worker);
    cause
}

async fn back_off<T: Clone + Send + 'static, V: Send + 'static>(
    desk: &Desk<T, V>,
    delay: Duration,
) {
    let (pool, slot, over) = (desk.pool.clone(), desk.slot, Arc::new(AtomicBool::new(false)));
    let ring = {
        let over = over.clone();
        move || {
            let slot = &mut pool.state.lock().slots[slot];
            over.store(true, Ordering::SeqCst);
            pool.wake(slot);
        }
    };
    let _alarm = {
        let mut state = desk.pool.state.lock();
        let alarm = Alarm::after(&desk.pool.timers, delay, Orphaned::WaitsOnAThread, ring);
        state.slots[slot].busy = None;
        alarm
    };
    poll_fn(|cx| {
        if desk.stopped(cx.waker()) || over.load(Ordering::SeqCst) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    })
    .await;
}

impl<T, V> Shared<T, V> {
    /// Takes a dead worker out of service and reports it. Returns the wait for its replacement.
    fn plan_restart(&self, slot: usize, deaths: u32, cause: JobError) -> Option<Duration> {
        let (mut state, now) = (self.state.lock(), self.timers.clock.instant());
        if state.phase == Phase::Stopped {
            return None;
        }
        state.slots[slot].is_idle = false;
        state.idle.retain(|&idle| idle != slot);
        // It may have been woken for a job that it will now never take.
        if state.queue.ready > 0 {
            self.claim_idle(&mut state).into_iter().for_each(Waker::wake);
        }
        let (most, window) = self.settings.restart_limit;
        state.totals.restarts += 1;
        state.restarts.push_back(now);
        while state.restarts.len() > most as usize + 1
            || state.restarts.front().is_some_and(|&then| now - then > window)
        {
            state.restarts.pop_front();
        }
        let slowed = state.restarts.len() > most as usize;
        let newly_slowed = !std::mem::replace(&mut state.slowed, slowed) && slowed;
        drop(state);
        let backoff = self.settings.restart_backoff;
        let delay = if slowed { backoff.cap } else { backoff.delay(deaths) };
        if newly_slowed {
            self.publish(EventKind::RestartsSlowed, None);
        }
        self.publish(EventKind::WorkerRestarted { cause: cause.0, delay }, None);
        Some(delay)
    }
}
