//! Dropping a workflow's handler once all that it awaits is a durable wait.
//!
//! The steps say whether they work or wait, but a handler can await other things beside them, such as a plain
//! call in a `join!`. Whatever is pending keeps a clone of the waker that it was polled with. So the handler is
//! polled once more with a new waker, the *probe*, which our own waits do not keep. If no clone is left, nothing
//! else is pending. If one is, the handler gets a little longer, since that may never end.

use std::{
    collections::BTreeMap,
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
    clock::mark_idle,
    durable::{
        api::{context::RunContext, replay::ReplayState},
        format::Micros,
        journal::{Progressed, Suspension},
    },
    job::{JobFailureKind, JobResult},
    pool::InnerAttempt,
    time::Sleep,
};

/// How long a handler whose steps all wait is kept for whatever else it awaits.
const LINGER: Duration = Duration::from_secs(3);

struct ProbeWaker {
    task: Waker,
    is_woken: AtomicBool,
}

impl Wake for ProbeWaker {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Ordering::SeqCst);
        self.task.wake_by_ref();
    }
}

struct WorkflowDriver {
    context: Arc<RunContext>,
    attempt: InnerAttempt,
    linger: Option<Linger>,
    /// The steps' activity when those that are held were last told to go on.
    resumed_at: Option<u64>,
}

struct Linger {
    /// That of the steps, when it began.
    activity: u64,
    end: Sleep,
    suspension: Suspension,
}

/// Says that the handler is being polled, until this is dropped.
struct PollingFlag<'a>(&'a AtomicBool);

impl Drop for PollingFlag<'_> {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

/// Runs an attempt until it ends, or its workflow halts or waits.
pub(in crate::durable::api) async fn drive(
    context: Arc<RunContext>,
    attempt: InnerAttempt,
) -> JobResult {
    let mut driver = WorkflowDriver { context, attempt, linger: None, resumed_at: None };
    let result = poll_fn(|cx| driver.poll(cx)).await;
    let mut state = driver.context.replay.state.lock();
    let Some(state) = state.as_mut() else { return result };
    // A step's error that the handler has passed on is permanent.
    let is_late = result
        .as_ref()
        .is_err_and(|it| it.kind() == JobFailureKind::TimedOut && !it.0.is_permanent());
    let suspension = is_late.then(|| driver.time_out(state)).flatten();
    state.halt.take().or(suspension.map(Suspension::into_error)).map_or(result, Err)
}

impl WorkflowDriver {
    /// The attempt's timeout is that of the bodies that were running, which so fail by their own policies. If none
    /// was, and the handler was only lingering, it is no failure.
    fn time_out(&self, state: &mut ReplayState) -> Option<Suspension> {
        let (journal, mut parked) = (state.journal.as_mut().ok()?, BTreeMap::new());
        if state.tries.is_empty() {
            return self.linger.as_ref().map(|it| it.suspension.clone());
        }
        for (name, this_try) in &state.tries {
            drop(self.context.save_step(this_try.record(journal, name, this_try.failed(None))));
            if let Ok(Progressed::Park(it)) = journal.work(name) {
                parked.insert(name.clone(), it);
            }
        }
        Some(Suspension { until: Some(Micros(0)), ..Suspension::of(&parked) })
    }

    fn poll_attempt(&mut self, cx: &mut Context<'_>) -> Poll<JobResult> {
        let polling = PollingFlag(&self.context.replay.is_polling);
        polling.0.store(true, Ordering::Relaxed);
        self.attempt.poll_unpin(cx)
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<JobResult> {
        self.context.replay.driver.register(cx.waker());
        let (mut poll, mut awaits_more) = (self.poll_attempt(cx), true);
        if poll.is_pending()
            && self.context.replay.state.lock().as_ref().is_some_and(|it| it.is_idle())
        {
            (poll, awaits_more) = self.probe(cx);
        }
        if poll.is_ready() {
            return poll;
        }
        let (replay, linger) = (&self.context.replay, self.linger.take());
        let state = replay.state.lock();
        let Some(state) = state.as_ref() else { return poll };
        // A stream polls only the steps that were woken, so the others have not told a manual clock that they wait for it.
        if state.working > 0 && replay.asleep.load(Ordering::Relaxed) >= state.working {
            mark_idle();
        }
        let activity = replay.activity.load(Ordering::Relaxed);
        let needs_held = state.is_idle() && state.held > 0 && state.halt.is_none() && !awaits_more;
        if needs_held && self.resumed_at.replace(activity) != Some(activity) {
            state.resume.notify_waiters();
            cx.waker().wake_by_ref();
            return poll;
        }
        // Steps that have been woken, and that the handler does not poll, will not end by themselves.
        if !state.must_stop() || replay.woken.load(Ordering::SeqCst) < state.working as isize {
            return poll;
        }
        let suspension = Suspension::of(&state.parked);
        if state.working > 0 || awaits_more && state.halt.is_none() {
            let mut linger = linger.filter(|it| it.activity == activity).unwrap_or_else(|| {
                let now = state.time(self.context.clock.instant());
                let until = suspension.until.filter(|_| state.working == 0);
                let longest = until.map_or(LINGER, |until| until.since(now).min(LINGER));
                let end = self.context.timers().expect("it is a stored job").sleep(longest);
                Linger { activity, end, suspension: suspension.clone() }
            });
            if linger.end.poll_unpin(cx).is_pending() {
                self.linger = Some(linger);
                return poll;
            } else if suspension.until.is_none() && state.halt.is_none() {
                tracing::warn!(
                    steps = ?suspension.awaited.steps,
                    "a workflow waits with no timeout, and drops what else it awaits: if that is a timer, use the wait's own timeout"
                );
            }
        }
        Poll::Ready(Err(suspension.into_error()))
    }

    /// Polls the handler, and says whether it awaits anything but our own waits.
    fn probe(&mut self, cx: &mut Context<'_>) -> (Poll<JobResult>, bool) {
        let probe = Arc::new(ProbeWaker { task: cx.waker().clone(), is_woken: false.into() });
        let waker = Waker::from(probe.clone());
        self.context.replay.set_probe(Some(&waker));
        let poll = self.poll_attempt(&mut Context::from_waker(&waker));
        self.context.replay.set_probe(None);
        drop(waker);
        // The count comes first: a clone that has gone by then has set the flag, if it was woken.
        let is_kept = Arc::strong_count(&probe) > 1;
        fence(Ordering::Acquire);
        (poll, is_kept || probe.is_woken.load(Ordering::SeqCst))
    }
}
