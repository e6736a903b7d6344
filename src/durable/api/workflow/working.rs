//! What a step awaits while it works: its body, its commit, or its turn.
//!
//! A handler can hold such a step without polling it, as one that awaits something else between the items of a
//! buffered stream. So the step has a waker of its own, which counts it as woken until it is next polled.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc, Weak,
        atomic::{
            AtomicBool,
            Ordering::{Relaxed, SeqCst},
        },
    },
    task::{Context, Poll, Wake, Waker},
};

use futures::task::AtomicWaker;

use crate::{
    clock::{is_marked_idle, work},
    durable::api::context::RunContext,
};

struct StepWaker {
    /// A connection in a pool can keep a waker for long.
    context: Weak<RunContext>,
    task: AtomicWaker,
    is_woken: AtomicBool,
}

impl Wake for StepWaker {
    fn wake(self: Arc<Self>) {
        if !self.is_woken.swap(true, SeqCst)
            && let Some(context) = self.context.upgrade()
        {
            context.replay.woken.fetch_add(1, SeqCst);
            self.task.wake();
            context.replay.driver.wake();
        }
    }
}

struct WatchedWork<'a> {
    context: &'a RunContext,
    waker: Arc<StepWaker>,
    /// Its last poll has left it waiting for a manual clock.
    is_asleep: bool,
}

impl WatchedWork<'_> {
    /// With `is_over`, no later wake counts.
    fn uncount(&self, is_over: bool) {
        if self.waker.is_woken.swap(is_over, SeqCst) {
            self.context.replay.woken.fetch_sub(1, SeqCst);
        }
        self.context.replay.activity.fetch_add(1, Relaxed);
    }

    fn set_asleep(&mut self, is_asleep: bool) {
        match (std::mem::replace(&mut self.is_asleep, is_asleep), is_asleep) {
            (false, true) => _ = self.context.replay.asleep.fetch_add(1, Relaxed),
            (true, false) => _ = self.context.replay.asleep.fetch_sub(1, Relaxed),
            _ => {}
        }
    }
}

impl Drop for WatchedWork<'_> {
    fn drop(&mut self) {
        self.uncount(true);
        self.set_asleep(false);
        self.waker.task.take();
    }
}

/// A manual clock waits for this, whatever else its task waits for.
pub(super) async fn as_work<F: Future>(context: &Arc<RunContext>, future: F) -> F::Output {
    let (task, is_woken) = Default::default();
    let waker = Arc::new(StepWaker { context: Arc::downgrade(context), task, is_woken });
    let mut watched = WatchedWork { context, waker: waker.clone(), is_asleep: false };
    let (mut future, waker) = (pin!(future), Waker::from(waker));
    poll_fn(|cx| {
        watched.waker.task.register(cx.waker());
        watched.uncount(false);
        work(|| {
            let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
            watched.set_asleep(poll.is_pending() && is_marked_idle());
            poll
        })
    })
    .await
}

/// Lets the handler poll its other futures once. It needs no runtime.
pub(super) async fn let_others_go_first() {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
