//! Timing an attempt, and telling it when its time is up.

use std::{sync::Arc, time::Duration};

use super::Executor;
use crate::{
    job::TimeLimit,
    observe::{Event, EventKind},
    pool::{
        job::{Job, Owner, QueuePlace, Report, ReportsProgress},
        timers::PoolTimer,
    },
};

/// What an attempt's timer needs when it fires.
struct TimedAttempt {
    worker: usize,
    place: QueuePlace,
    timeout: Duration,
    progress: Option<Arc<dyn ReportsProgress>>,
    listener: TimeoutListener,
}

/// Who hears of a timeout.
enum TimeoutListener {
    Owner(Owner),
    Subscribers(Event),
}

impl<T: Send + 'static, V: Send + 'static> Executor<T, V> {
    pub(super) fn time(
        self: &Arc<Self>,
        worker: usize,
        job: &Job<T, V>,
        timeout: Duration,
    ) -> PoolTimer {
        let listener = match job.owned() {
            Some(owned) => TimeoutListener::Owner(owned.owner.clone()),
            None => TimeoutListener::Subscribers(self.event(EventKind::TimedOut, job)),
        };
        let progress = job.owned().and_then(|owned| owned.progress.clone());
        self.check_after(
            timeout,
            TimedAttempt { worker, place: job.place, timeout, progress, listener },
        )
    }

    fn check_after(self: &Arc<Self>, delay: Duration, attempt: TimedAttempt) -> PoolTimer {
        let pool = self.clone();
        self.timers.after(delay, move || pool.check(attempt))
    }

    fn check(self: &Arc<Self>, attempt: TimedAttempt) {
        let mut state = self.state.lock();
        let worker = &mut state.workers[attempt.worker];
        let running = worker.running.as_mut().filter(|it| it.place == attempt.place && !it.ended);
        let Some(running) = running else { return };
        let progressed_at = attempt.progress.as_ref().and_then(|it| it.progressed_at());
        let left =
            progressed_at.map(|at| (at + attempt.timeout).saturating_duration_since(self.now()));
        if let Some(left) = left.filter(|left| !left.is_zero()) {
            running.extension = Some(Box::new(self.check_after(left, attempt)));
            return;
        }
        let has_progress = attempt.progress.is_some();
        running.timed_out = Some(if has_progress { TimeLimit::Progress } else { TimeLimit::Start });
        // Under the lock, so that it comes before the event that ends the attempt.
        match &attempt.listener {
            TimeoutListener::Owner(owner) => owner(Report::TimedOut),
            TimeoutListener::Subscribers(event) => self.events.send(event),
        }
        worker.cancelled.set();
        drop(state);
        self.tasks[attempt.worker].wake();
        if let TimeoutListener::Subscribers(event) = &attempt.listener {
            self.events.log(event);
        }
    }
}
