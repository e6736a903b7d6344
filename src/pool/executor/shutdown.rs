//! A pool's way from open to stopped.

use std::{cell::Cell, sync::Arc, time::Duration};

use super::{Executor, Phase, PoolState, Running};
use crate::{
    engine::Feedback, error::Error, id::Issuer, observe::PoolStats, pool::job::Job,
    schedule::time::nanos,
};

thread_local! {
    /// The pool whose job this thread is in the middle of.
    static CURRENT: Cell<Option<Issuer>> = const { Cell::new(None) };
}

/// Marks this thread as running a pool's job, until it is dropped.
pub(in crate::pool) struct InJob(Option<Issuer>);

impl InJob {
    pub(in crate::pool) fn enter(pool: Option<Issuer>) -> Self {
        InJob(CURRENT.replace(pool))
    }

    pub(in crate::pool) fn current() -> Option<Issuer> {
        CURRENT.get()
    }
}

impl Drop for InJob {
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

impl PoolStats {
    pub(in crate::pool) fn count_left(&mut self, jobs: usize) {
        self.dropped += jobs as u64;
        self.left_waiting += jobs as u64;
    }
}

impl<T: Send + 'static, V: Send + 'static> Executor<T, V> {
    /// Of several calls, the one whose grace ends first counts.
    pub(in crate::pool) fn begin_shutdown(self: &Arc<Self>, grace: Duration) {
        let mut state = self.state.lock();
        state.phase = state.phase.max(Phase::Draining);
        state.grace = state.grace.min(grace);
        let retries = state.queue.take_retries();
        state.totals.count_left(retries.len());
        self.offer_room(&mut state);
        let _hold = self.timers.main.clock.hold();
        drop(state);
        self.drop_all(retries, &Error::ShutDown);
        let mut state = self.state.lock();
        self.move_on_if_drained(&mut state);
        self.set_deadline(&mut state, grace);
    }

    fn set_deadline(self: &Arc<Self>, state: &mut PoolState<T, V>, grace: Duration) {
        let (pool, phase) = (self.clone(), state.phase);
        if phase != Phase::Stopped && nanos(grace, "grace").is_ok() {
            state.deadlines.push(self.timers.after(grace, move || pool.give_up(Some(phase))));
        }
    }

    /// Ends a phase of the shutdown whose time is up, or with `None` all of them.
    pub(in crate::pool) fn give_up(self: &Arc<Self>, phase: Option<Phase>) {
        let mut state = self.state.lock();
        if phase.is_some_and(|phase| phase != state.phase) || state.phase == Phase::Stopped {
            return;
        }
        state.phase = state.phase.max(Phase::Draining);
        let mut jobs: Vec<Job<T, V>> = std::iter::from_fn(|| state.queue.pop()).collect();
        jobs.append(&mut state.queue.take_retries());
        if phase.is_none() {
            jobs.append(&mut state.last_jobs);
        }
        state.totals.count_left(jobs.len());
        let running = self.interrupt(&mut state, |_| Some(Error::ShutDown));
        state.totals.interrupted = state.totals.interrupted.max(running.into());
        self.offer_room(&mut state);
        self.move_on(&mut state);
        drop(state);
        self.drop_all(jobs, &Error::ShutDown);
    }

    /// Call this whenever a job has ended.
    pub(in crate::pool) fn move_on_if_drained(self: &Arc<Self>, state: &mut PoolState<T, V>) {
        let waited_for = |running: &Running| running.given_up != Some(Error::ShutDown);
        if matches!(state.phase, Phase::Draining | Phase::Closing)
            && state.queue.len() == 0
            && !state.workers.iter().any(|it| it.running.as_ref().is_some_and(waited_for))
        {
            self.move_on(state);
        }
    }

    fn move_on(self: &Arc<Self>, state: &mut PoolState<T, V>) {
        state.deadlines.clear();
        if state.last_jobs.is_empty() {
            state.phase = Phase::Stopped;
            let jobless = state.workers.iter().zip(&self.tasks).filter(|it| it.0.running.is_none());
            jobless.for_each(|(_, task)| task.wake());
            self.signal(Feedback::Room);
        } else {
            state.phase = Phase::Closing;
            for job in std::mem::take(&mut state.last_jobs) {
                state.queue.push(job);
                state.take_idle().inspect(|&index| self.tasks[index].wake());
            }
            self.set_deadline(state, state.grace);
        }
        self.changed.notify_waiters();
    }

    pub(in crate::pool) fn count_thread(self: &Arc<Self>) -> CountedThread<T, V> {
        self.state.lock().threads += 1;
        CountedThread(self.clone())
    }

    /// Waits for the threads too, unless a job that was given up may be blocking one.
    pub(in crate::pool) async fn stopped(&self) -> PoolStats {
        let is_over = |state: &PoolState<T, V>| {
            state.phase == Phase::Stopped && (state.threads == 0 || state.totals.interrupted > 0)
        };
        loop {
            // It hears `notify_waiters` from when it is made.
            let changed = self.changed.notified();
            if is_over(&self.state.lock()) {
                return self.state.lock().stats();
            }
            changed.await;
        }
    }
}

/// Counts one of a pool's threads for as long as it lives.
pub(in crate::pool) struct CountedThread<T, V>(Arc<Executor<T, V>>);

impl<T, V> Drop for CountedThread<T, V> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.threads -= 1;
        if state.threads == 0 {
            self.0.timers.release();
            self.0.events.close_streams();
        }
        self.0.changed.notify_waiters();
    }
}
