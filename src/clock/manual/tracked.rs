//! Our own tasks, which a manual clock waits for from when they are woken until they are idle.

use std::{cell::Cell, future::poll_fn, pin::pin, sync::Arc, task::Poll};

use futures::task::AtomicWaker;
use parking_lot::Mutex;

use super::hold::Hold;
use crate::clock::Clock;

/// What the running poll has shown of its task. The greatest counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Seen {
    Nothing,
    /// It waits for the clock, or to be woken.
    Idle,
    /// Some work of it waits for something else.
    Working,
}

thread_local! {
    static SEEN: Cell<Seen> = const { Cell::new(Seen::Nothing) };
}

/// Says that the running task has nothing to do until it is woken.
pub(crate) fn mark_idle() {
    SEEN.set(SEEN.get().max(Seen::Idle));
}

/// Whether all that the running poll has come to so far waits for the clock.
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) fn is_marked_idle() -> bool {
    SEEN.get() == Seen::Idle
}

/// Polls work that the clock waits for whatever else its task does, unless it waits for the clock.
pub(crate) fn work<R>(poll: impl FnOnce() -> Poll<R>) -> Poll<R> {
    let before = SEEN.replace(Seen::Nothing);
    let result = poll();
    SEEN.set(match (&result, SEEN.get()) {
        (Poll::Ready(_), _) => before,
        (Poll::Pending, Seen::Idle) => before.max(Seen::Idle),
        (Poll::Pending, _) => Seen::Working,
    });
    result
}

/// Wakes one task from any thread. The task counts as woken until it first runs.
#[derive(Debug, Clone)]
pub(crate) struct TrackedTask(Arc<TrackedInner>);

#[derive(Debug)]
struct TrackedInner {
    waker: AtomicWaker,
    clock: Clock,
    /// The hold, and whether it was woken since its poll began. `None` on the system clock, and
    /// once the task has ended.
    tracking: Mutex<Option<(Hold, bool)>>,
}

/// A waker would keep its runtime's descriptors open, and a hold the clock waiting.
struct EndsTask(Arc<TrackedInner>);

impl Drop for EndsTask {
    fn drop(&mut self) {
        self.0.waker.take();
        *self.0.tracking.lock() = None;
    }
}

impl TrackedTask {
    pub(crate) fn new(clock: &Clock) -> Self {
        let tracking = Mutex::new(clock.manual.as_ref().map(|_| (clock.hold(), true)));
        let inner = TrackedInner { waker: AtomicWaker::new(), clock: clock.clone(), tracking };
        TrackedTask(Arc::new(inner))
    }

    /// The clock waits for it even if it had given up on it before.
    pub(crate) fn wake(&self) {
        self.0.track(|hold, is_woken| (*hold, *is_woken) = (self.0.clock.hold(), true));
        self.0.waker.wake();
    }

    /// Has the clock wait until the task is next idle. The task calls it before it takes on work,
    /// as the poll may be for something that the clock does not know of.
    #[inline]
    pub(crate) fn hold_clock(&self) {
        self.0.track(|hold, _| self.0.keep(hold));
    }

    /// Makes a future this task.
    pub(crate) fn run<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        let task = EndsTask(self.0.clone());
        async move {
            let (EndsTask(inner), mut future) = (&task, pin!(future));
            let poll = poll_fn(|cx| {
                inner.waker.register(cx.waker());
                inner.track(|_, is_woken| *is_woken = false);
                SEEN.set(Seen::Nothing);
                let result = future.as_mut().poll(cx);
                inner.track(|hold, is_woken| match SEEN.get() {
                    Seen::Idle if !*is_woken => *hold = Hold::default(),
                    _ => inner.keep(hold),
                });
                result
            });
            poll.await
        }
    }
}

impl TrackedInner {
    fn keep(&self, hold: &mut Hold) {
        if !hold.is_held() {
            *hold = self.clock.hold();
        }
    }

    fn track(&self, change: impl FnOnce(&mut Hold, &mut bool)) {
        if self.clock.manual.is_some()
            && let Some((hold, is_woken)) = &mut *self.tracking.lock()
        {
            change(hold, is_woken);
        }
    }
}
