//! Runs one worker actor, and replaces it when it panics or stops.
//!
//! actix's `Supervisor` does not survive a panic, so the actor's own future is polled here.

use std::{future::poll_fn, rc::Rc, sync::Arc, task::Poll, time::Duration};

use actix::{ActorContext, AsyncContext, Context};
use futures::FutureExt;

use super::{job_loop::JobLoop, respond::RunsJobs, worker::Worker};
use crate::{
    clock::mark_idle,
    job::{JobError, JobFailureKind},
    observe::{Event, EventKind},
    panic::{contain, discard},
};

/// Keeps one of a pool's workers going until the pool stops.
pub(super) async fn supervise<A: RunsJobs<T, V>, T: Clone + Send + 'static, V: Send + 'static>(
    worker: Worker<T, V>,
    factory: Arc<dyn Fn() -> A + Send + Sync>,
) {
    let worker = Rc::new(worker);
    let _lost = Lost(worker.clone());
    let has_stopped = || worker.pool.leave_idle(worker.index);
    while !has_stopped() {
        let Some(cause) = live(&worker, &*factory).await else { return };
        worker.fail_through_wrapper(cause.clone()).await;
        worker.deaths.set(worker.deaths.get().saturating_add(1));
        worker.pool.rest(worker.index, true);
        if !has_stopped() {
            back_off(&worker, report_death(&worker, cause)).await;
        }
    }
}

/// Waits until the delay is over, or the pool has stopped.
async fn back_off<T, V>(worker: &Worker<T, V>, delay: Duration) {
    let (over, _timer) = worker.pool.wake_after(delay, worker.index);
    poll_fn(|_| {
        if worker.pool.leave_idle(worker.index) || over.is_set() {
            return Poll::Ready(());
        }
        mark_idle();
        Poll::Pending
    })
    .await;
}

/// If the `System` stops under a pool, its jobs are still reported.
struct Lost<T: Clone + Send + 'static, V: Send + 'static>(Rc<Worker<T, V>>);

impl<T: Clone + Send + 'static, V: Send + 'static> Drop for Lost<T, V> {
    fn drop(&mut self) {
        self.0.pool.give_up(None);
        discard(self.0.wrapper.take());
        self.0.fail(None);
    }
}

/// The life of one worker actor. Returns what ended it, unless that was the pool's own stop.
async fn live<A: RunsJobs<T, V>, T: Clone + Send + 'static, V: Send + 'static>(
    worker: &Rc<Worker<T, V>>,
    factory: &(dyn Fn() -> A + Send + Sync),
) -> Option<JobError> {
    let panicked = |message| Some(JobError::of(JobFailureKind::Panicked, message));
    let mut ctx = Context::new();
    ctx.spawn(JobLoop::new(worker.clone()));
    let mut actor = match contain(factory) {
        Ok(actor) => ctx.into_future(actor),
        Err(message) => return panicked(message),
    };
    let cause = poll_fn(|cx| {
        let stopping = worker.pool.leave_idle(worker.index) && !worker.has_job();
        if stopping {
            actor.ctx().stop();
        }
        worker.is_available.set(false);
        match contain(|| actor.poll_unpin(cx)) {
            _ if stopping => Poll::Ready(None),
            Ok(Poll::Pending) => {
                if !worker.has_job() {
                    worker.pool.rest(worker.index, !worker.is_available.get());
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
    actor.ctx().terminate();
    discard(actor);
    cause
}

/// Counts and publishes a worker's death. Returns the wait for its replacement.
fn report_death<T, V>(worker: &Worker<T, V>, cause: JobError) -> Duration {
    let (pool, (times, was_slowed)) = (&worker.pool, &mut *worker.pool.restarts.lock());
    let ((most, window), now) = (pool.settings.restart_limit, pool.now());
    pool.state.lock().totals.restarts += 1;
    times.push_back(now);
    while times.len() > most as usize + 1 || times.front().is_some_and(|&at| now - at > window) {
        times.pop_front();
    }
    let publish =
        |kind| pool.events.publish(Event::new(kind, Some(pool.topic.clone()), None, None));
    let (is_slowed, backoff) = (times.len() > most as usize, pool.settings.restart_backoff);
    if !std::mem::replace(was_slowed, is_slowed) && is_slowed {
        publish(EventKind::RestartsSlowed);
    }
    let delay = if is_slowed { backoff.cap } else { backoff.delay(worker.deaths.get()) };
    publish(EventKind::WorkerRestarted { cause: cause.into_failure(), delay });
    delay
}
