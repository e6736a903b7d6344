//! Dropping a workflow's handler once all that it awaits is a durable wait.
//!
//! The steps say whether they work or wait, but a handler can await other things beside them, such as a plain
//! call in a `join!`. Whatever is pending keeps a clone of the waker that it was polled with. So the handler is
//! polled once more with a new waker, the *probe*, which our own waits do not keep. If no clone is left, nothing
//! else is pending. If one is, the handler gets a little longer, since that may never end.

use std::{
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering, fence},
    },
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use futures::FutureExt;

use crate::{
    durable::{api::context::RunContext, journal::Suspension},
    job::JobResult,
    pool::InnerAttempt,
    time::Sleep,
};

/// How long a handler whose steps all wait is kept for whatever else it awaits.
const LINGER: Duration = Duration::from_secs(3);

struct Probe {
    task: Waker,
    is_woken: AtomicBool,
}

impl Wake for Probe {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Ordering::SeqCst);
        self.task.wake_by_ref();
    }
}

struct WorkflowDriver {
    context: Arc<RunContext>,
    attempt: InnerAttempt,
    /// The steps' activity when the lingering began, and its end.
    linger: Option<(u64, Sleep)>,
}

impl Drop for WorkflowDriver {
    fn drop(&mut self) {
        self.context.replay.has_ended.store(true, Ordering::Relaxed);
    }
}

/// Runs an attempt until it ends, or its workflow halts or waits.
pub(in crate::durable::api) async fn drive(
    context: Arc<RunContext>,
    attempt: InnerAttempt,
) -> JobResult {
    let mut driver = WorkflowDriver { context, attempt, linger: None };
    let result = poll_fn(|cx| driver.poll(cx)).await;
    let halt = driver.context.replay.state.lock().as_mut().and_then(|state| state.halt.take());
    halt.map_or(result, Err)
}

impl WorkflowDriver {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<JobResult> {
        self.context.replay.driver.register(cx.waker());
        let poll = self.attempt.poll_unpin(cx);
        if poll.is_ready()
            || !self.context.replay.state.lock().as_ref().is_some_and(|it| it.is_idle())
        {
            return poll;
        }
        let (poll, awaits_more) = self.probe(cx);
        let state = self.context.replay.state.lock();
        let Some(state) = state.as_ref().filter(|it| poll.is_pending() && it.is_idle()) else {
            return poll;
        };
        let suspension = Suspension::of(&state.parked);
        if awaits_more && state.halt.is_none() {
            self.linger.take_if(|(activity, _)| *activity != state.activity);
            let (_, linger) = self.linger.get_or_insert_with(|| {
                let now = state.time(self.context.clock.instant());
                let longest = suspension.until.map_or(LINGER, |until| until.since(now).min(LINGER));
                (state.activity, self.context.timers().expect("it is a stored job").sleep(longest))
            });
            std::task::ready!(linger.poll_unpin(cx));
        }
        Poll::Ready(Err(suspension.into_error()))
    }

    /// Polls the handler, and says whether it awaits anything but our own waits.
    fn probe(&mut self, cx: &mut Context<'_>) -> (Poll<JobResult>, bool) {
        let probe = Arc::new(Probe { task: cx.waker().clone(), is_woken: false.into() });
        let waker = Waker::from(probe.clone());
        self.context.replay.set_probe(Some(&waker));
        let poll = self.attempt.poll_unpin(&mut Context::from_waker(&waker));
        self.context.replay.set_probe(None);
        drop(waker);
        // The count comes first: a clone that has gone by then has set the flag, if it was woken.
        let is_kept = Arc::strong_count(&probe) > 1;
        fence(Ordering::Acquire);
        (poll, is_kept || probe.is_woken.load(Ordering::SeqCst))
    }
}
