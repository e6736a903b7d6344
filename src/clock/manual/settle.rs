//! How the manual clock knows that the work which follows a deadline is done.
//!
//! It has settled when every actor has emptied its mailbox, and no hold began or ended meanwhile.

use std::{
    sync::{Weak, atomic::Ordering::Relaxed},
    task::{Poll, Waker},
    time::{Duration, Instant},
};

use super::{ManualClock, ManualState};

impl ManualClock {
    pub(super) async fn settle(&self) {
        self.wait_for_work().await;
        let polls = {
            let polls = &mut self.0.state.lock().polls;
            polls.retain(|poll| poll.strong_count() > 0);
            Vec::from_iter(polls.iter().filter_map(Weak::upgrade))
        };
        if !polls.is_empty() {
            polls.into_iter().for_each(|poll| poll());
            self.wait_for_work().await;
        }
    }

    async fn wait_for_work(&self) {
        // A task that polls a wait at every turn must not hold the clock for ever.
        let mut spare_rounds = 0..3;
        loop {
            self.wait_for_tasks().await;
            let before = self.0.state.lock().activity;
            let_others_run().await;
            let round = self.begin_round();
            let is_idle = |state: &ManualState| state.alarms.values().all(|it| it.idle_in >= round);
            if !self.wait_for(is_idle).await {
                tracing::warn!(
                    "the manual clock goes on without a TimerActor that does not answer"
                );
            }
            self.wait_for_holds().await;
            let_others_run().await;
            let state = self.0.state.lock();
            let active = &state.tasks.active;
            if state.activity == before
                && active.values().all(|(_, woken)| *woken == 0)
                && (active.is_empty() || spare_rounds.next().is_none())
            {
                return;
            }
        }
    }

    /// Lets the tasks that may be about to set a wait get that far.
    async fn wait_for_tasks(&self) {
        self.note_runtime();
        let (active, runtimes, patience) = {
            let state = &mut *self.0.state.lock();
            let runtimes: Vec<_> = state.tasks.runtimes.values().cloned().collect();
            (std::mem::take(&mut state.tasks.active), runtimes, state.patience)
        };
        for (runtime, woken) in active.values() {
            runtime.end_after_ready_tasks(self.holder().hold(), *woken);
        }
        for runtime in runtimes {
            let start = Instant::now();
            while let Some(workers) = runtime.upgrade() {
                tokio::task::yield_now().await;
                let is_idle = workers.are_idle();
                if is_idle || workers.is_stuck.load(Relaxed) || start.elapsed() >= patience {
                    workers.is_stuck.store(!is_idle, Relaxed);
                    break;
                }
                // Nothing says when a worker parks. Sleeping lets this task's own worker park too.
                if start.elapsed() > Duration::from_micros(200) {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
            }
        }
        if !active.is_empty() {
            self.wait_for_holds().await;
        }
    }

    async fn wait_for_holds(&self) {
        if !self.wait_for(|state| state.holds == 0).await {
            tracing::warn!(
                "the manual clock goes on without a receiver or job that outlasted its patience"
            );
            let mut state = self.0.state.lock();
            (state.holds, state.era) = (0, state.era + 1);
            state.activity += 1;
        }
    }

    fn begin_round(&self) -> u64 {
        let mut state = self.0.state.lock();
        state.round += 1;
        state.alarms.values().flat_map(|alarm| &alarm.waker).for_each(Waker::wake_by_ref);
        state.round
    }

    /// Returns false if nothing began or ended for as long as the patience.
    async fn wait_for(&self, done: impl Fn(&ManualState) -> bool) -> bool {
        let mut last = None;
        loop {
            // It hears `notify_waiters` from when it is made.
            let changed = self.0.changed.notified();
            let (activity, patience) = match self.0.state.lock() {
                state if done(&state) => return true,
                state => (state.activity, state.patience),
            };
            let since = match last {
                Some((seen, since)) if seen == activity => since,
                _ => last.insert((activity, tokio::time::Instant::now())).1,
            };
            let left = patience.saturating_sub(since.elapsed());
            if left.is_zero() {
                return false;
            }
            let _ = tokio::time::timeout(left, changed).await;
        }
    }
}

#[cfg(any(feature = "sqlite", feature = "postgres"))]
impl crate::clock::Clock {
    /// Has a manual clock call `poll` each time before it moves, for as long as that lives.
    pub(crate) fn poll_at_each_stop(&self, poll: Weak<dyn Fn() + Send + Sync>) {
        if let Some(clock) = &self.manual {
            clock.0.state.lock().polls.push(poll);
        }
    }
}

/// Gives the other tasks of this thread a few turns, for messages that pass from actor to actor.
async fn let_others_run() {
    let mut turns = 0..3;
    std::future::poll_fn(|cx| match turns.next() {
        Some(_) => {
            cx.waker().wake_by_ref();
            Poll::Pending
        }
        None => Poll::Ready(()),
    })
    .await;
}
