//! How the manual clock follows tasks that wait on it, on whichever executor they run.
//!
//! On an arbiter or a single-threaded runtime, the clock spawns a task that yields to those which
//! are ready, and waits for it. A multi-threaded runtime has no order, and is watched until its
//! workers are idle.

use std::{
    collections::HashMap,
    sync::{Arc, Weak, atomic::AtomicBool},
    task::{Wake, Waker},
    thread::{self, ThreadId},
};

use actix::{Arbiter, ArbiterHandle};
use tokio::runtime::{self, Handle, RuntimeFlavor};

use super::{Hold, ManualClock, tracked::mark_idle};
use crate::clock::Clock;

/// An executor that polls its tasks in order, on one thread.
#[derive(Debug, Clone)]
pub(super) enum OrderedRuntime {
    Arbiter(ArbiterHandle),
    Runtime(Handle),
}

impl OrderedRuntime {
    pub(super) fn current() -> Option<Self> {
        Arbiter::try_current().map(OrderedRuntime::Arbiter).or_else(|| {
            let is_ordered = |it: &Handle| it.runtime_flavor() == RuntimeFlavor::CurrentThread;
            Handle::try_current().ok().filter(is_ordered).map(OrderedRuntime::Runtime)
        })
    }

    /// Ends `hold` once the tasks that are ready here have run, the running one included.
    ///
    /// tokio queues a task that another thread has woken apart, and behind all others. Each
    /// `yield_now` lets at least one of those run, so there is one for each that may be `woken`.
    pub(super) fn end_after_ready_tasks(&self, hold: Hold, woken: usize) {
        let end = async move {
            for _ in 0..3 + woken {
                tokio::task::yield_now().await;
            }
            drop(hold);
        };
        match self {
            OrderedRuntime::Arbiter(arbiter) => _ = arbiter.spawn(end),
            OrderedRuntime::Runtime(runtime) => _ = runtime.spawn(end),
        }
    }
}

impl Hold {
    /// Ends once the tasks that are ready on this thread have run, the running one included.
    pub(crate) fn end_after_this_task(self) {
        if let Some(runtime) = self.is_held().then(OrderedRuntime::current).flatten() {
            runtime.end_after_ready_tasks(self, 0);
        }
    }
}

/// A multi-threaded runtime.
#[derive(Debug)]
pub(super) struct MultiThreadRuntime {
    runtime: Handle,
    /// It has outlasted the patience, and is not waited for until it has been seen idle.
    pub(super) is_stuck: AtomicBool,
}

impl MultiThreadRuntime {
    /// Whether no task is ready or running, apart from the caller's.
    pub(super) fn are_idle(&self) -> bool {
        let metrics = self.runtime.metrics();
        let counts = || -> Vec<_> {
            (0..metrics.num_workers()).map(|at| metrics.worker_park_unpark_count(at)).collect()
        };
        let is_here = Handle::try_current().is_ok_and(|it| it.id() == self.runtime.id())
            && tokio::task::try_id().is_some()
            && Arbiter::try_current().is_none();
        // A count is odd while its worker is parked. Equal counts show that none woke in between.
        let before = counts();
        before.iter().filter(|&count| count % 2 == 0).count() <= usize::from(is_here)
            && metrics.global_queue_depth() == 0
            && counts() == before
    }
}

#[derive(Debug, Default)]
pub(super) struct Tasks {
    /// Where a wait has been made, polled or woken since the clock last looked, and how many were woken.
    pub(super) active: HashMap<ThreadId, (OrderedRuntime, usize)>,
    /// Each is kept alive by a task on its runtime, and so ends with that.
    pub(super) runtimes: HashMap<runtime::Id, Weak<MultiThreadRuntime>>,
}

impl Tasks {
    fn note(&mut self, (thread, runtime): &(ThreadId, OrderedRuntime), woken: usize) {
        self.active.entry(*thread).or_insert_with(|| (runtime.clone(), 0)).1 += woken;
    }
}

impl ManualClock {
    /// Has the clock wait for the running task's turn to end before it next moves.
    fn note_task(&self) -> Option<(ThreadId, OrderedRuntime)> {
        let here = OrderedRuntime::current().map(|runtime| (thread::current().id(), runtime));
        match &here {
            Some(here) => self.0.state.lock().tasks.note(here, 0),
            None => self.note_runtime(),
        }
        here
    }

    pub(super) fn note_runtime(&self) {
        let is_unordered = |it: &Handle| it.runtime_flavor() != RuntimeFlavor::CurrentThread;
        let Some(runtime) = Handle::try_current().ok().filter(is_unordered) else { return };
        let runtimes = &mut self.0.state.lock().tasks.runtimes;
        runtimes.retain(|_, workers| workers.strong_count() > 0);
        runtimes.entry(runtime.id()).or_insert_with(|| {
            let workers =
                Arc::new(MultiThreadRuntime { runtime: runtime.clone(), is_stuck: false.into() });
            let watched = Arc::downgrade(&workers);
            runtime.spawn(async move {
                let _workers = workers;
                std::future::pending::<()>().await;
            });
            watched
        });
    }
}

/// Wakes a task, and keeps the clock from moving on until it has run.
struct Follower {
    clock: ManualClock,
    home: Option<(ThreadId, OrderedRuntime)>,
    task: Waker,
}

impl Wake for Follower {
    fn wake(self: Arc<Self>) {
        let _hold = self.clock.holder().hold();
        self.task.wake_by_ref();
        self.home.iter().for_each(|home| self.clock.0.state.lock().tasks.note(home, 1));
    }
}

impl Clock {
    /// Call this when making a wait that the running task will go on to poll.
    #[inline]
    pub(crate) fn expect_wait(&self) {
        self.manual.as_ref().inspect(|clock| _ = clock.note_task());
    }

    /// On a manual clock, the waker to use for a task that is left waiting for it.
    #[inline]
    pub(crate) fn follow(&self, task: &Waker) -> Option<Waker> {
        self.manual.as_ref().map(|clock| clock.follow(task))
    }
}

impl ManualClock {
    #[cold]
    fn follow(&self, task: &Waker) -> Waker {
        mark_idle();
        let (clock, home) = (self.clone(), self.note_task());
        Arc::new(Follower { clock, home, task: task.clone() }).into()
    }
}
