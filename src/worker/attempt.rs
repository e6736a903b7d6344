//! One attempt at a job: taking it from the queue, timing it, and deciding what follows.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Poll, Waker},
    time::Duration,
};

use super::{
    alarm::Alarm,
    job::Job,
    shared::{Ending, Phase, Running, Shared},
};
use crate::{
    Error, Event, EventKind, Fired, JobError, JobErrorKind, JobResult, Retry,
    actor::{Head, Origin},
    engine::contain,
    schedule::time::nanos,
};

pub(super) struct Attempt<T, V> {
    pub(super) job: Job<T, V>,
    pub(super) cancelled: Arc<AtomicBool>,
    timeout: Option<Alarm>,
}

impl<T: Clone + Send + 'static, V: Send + 'static> Shared<T, V> {
    /// The next job for a worker; `None` once the pool has stopped.
    #[inline]
    pub(super) fn take(&self, index: usize, waker: &Waker) -> Poll<Option<Attempt<T, V>>> {
        let state = &mut *self.state.lock();
        let slot = &mut state.slots[index];
        let Some(mut job) = state.queue.pop() else {
            if state.phase == Phase::Stopped {
                return Poll::Ready(None);
            }
            slot.waker.get_or_insert_with(|| waker.clone()).clone_from(waker);
            slot.busy = None;
            if !std::mem::replace(&mut slot.is_idle, true) {
                state.idle.push(index);
            }
            return Poll::Pending;
        };
        if std::mem::take(&mut slot.is_idle) {
            state.idle.retain(|&idle| idle != index);
        }
        // The last job may have kept its `Fired`, and must not see this job's signal.
        match Arc::get_mut(&mut slot.cancelled) {
            Some(cancelled) => *cancelled.get_mut() = false,
            None => slot.cancelled = Arc::default(),
        }
        if let Some((_, cancelled)) = job.owner() {
            slot.cancelled = cancelled.clone();
        }
        let timer = job.from_timer.then_some(job.id);
        slot.running =
            Some(Running { ticket: job.ticket, timer, timed_out: false, given_up: None });
        slot.busy = self.timers.clock.busy();
        let cancelled = slot.cancelled.clone();
        self.offer_room(state);
        job.attempt += 1;
        Poll::Ready(Some(Attempt { job, cancelled, timeout: None }))
    }

    #[inline]
    fn retry_of(&self, job: &Job<T, V>) -> Retry {
        job.extra
            .as_ref()
            .and_then(|extra| extra.detail.attempts.retry)
            .unwrap_or(self.settings.retry)
    }

    /// Starts the timeout, and makes the message for the worker.
    #[inline]
    pub(super) fn begin(
        self: &Arc<Self>,
        index: usize,
        attempt: &mut Attempt<T, V>,
    ) -> JobResult<Fired<T, JobResult<V>>> {
        let job = &mut attempt.job;
        if job.owner().is_some() && attempt.cancelled.load(Ordering::Relaxed) {
            return Err(JobError::of(JobErrorKind::Dropped, Error::Gone));
        }
        let payload = match job.attempt < self.retry_of(job).attempts {
            true => contain(|| job.payload.clone()).ok().flatten(),
            false => job.payload.take(),
        };
        let payload =
            payload.ok_or_else(|| JobError::of(JobErrorKind::Panicked, Error::Panicked))?;
        let timeout = job
            .extra
            .as_ref()
            .and_then(|extra| extra.detail.attempts.timeout)
            .or(self.settings.timeout);
        attempt.timeout = timeout.map(|timeout| self.time(index, job, timeout));
        let head = Head {
            id: job.id,
            key: job.key(),
            due: job.due,
            detail: job.extra.as_ref().map(|extra| Box::new(extra.detail.clone())),
            origin: Origin::Job { attempt: job.attempt, cancelled: attempt.cancelled.clone() },
        };
        Ok(Fired::new(head, payload))
    }

    fn time(self: &Arc<Self>, index: usize, job: &Job<T, V>, timeout: Duration) -> Alarm {
        let (pool, ticket) = (self.clone(), job.ticket);
        let event =
            Event::new(EventKind::TimedOut, Some(self.topic.clone()), Some(job.id), job.key())
                .in_attempt(job.attempt);
        let owner = job.owner().map(|(owner, _)| owner.clone());
        Alarm::after(&self.timers, timeout, move || {
            let slot = &mut pool.state.lock().slots[index];
            if let Some(running) = slot.running.as_mut().filter(|running| running.ticket == ticket)
            {
                running.timed_out = true;
                // Under the lock, so that it comes before the event that ends the attempt.
                match owner {
                    Some(owner) => owner.timed_out(),
                    None => pool.events.publish(event),
                }
                pool.interrupt(slot);
            }
        })
    }

    /// Whether an asynchronous attempt is to be dropped. A cancelled timer's run is only told.
    pub(super) fn must_drop(&self, index: usize, attempt: &Attempt<T, V>) -> bool {
        let is_over =
            |running: &Running| running.timed_out || running.given_up == Some(Error::ShutDown);
        attempt.cancelled.load(Ordering::Relaxed)
            && self.state.lock().slots[index].running.as_ref().is_some_and(is_over)
    }

    /// Ends an attempt with what it returned, or with `None` if it was dropped.
    #[inline]
    pub(super) fn conclude(
        self: &Arc<Self>,
        index: usize,
        attempt: Attempt<T, V>,
        result: Option<JobResult<V>>,
    ) {
        let Attempt { job, .. } = attempt;
        let mut state = self.state.lock();
        let running = state.slots[index].running.take();
        let (timed_out, given_up) =
            running.map_or((false, None), |running| (running.timed_out, running.given_up));
        let late = || JobError::of(JobErrorKind::TimedOut, "the attempt timed out");
        let ending = match result {
            Some(Ok(value)) => Ending::Finished(value),
            Some(Err(error))
                if timed_out && error.kind() == JobErrorKind::Returned && !error.is_permanent() =>
            {
                Ending::Failed(late())
            }
            Some(Err(error)) => Ending::Failed(error),
            None if timed_out => Ending::Failed(late()),
            None => Ending::Dropped(Error::ShutDown),
        };
        if let Ending::Failed(error) = &ending
            && given_up.is_none()
            && state.phase == Phase::Open
            && let Some(delay) = error.retry_delay(&self.retry_of(&job), job.attempt)
            && nanos(delay, "retry delay").is_ok()
        {
            // Under the lock, so that it comes before anything else that happens to the job.
            self.publish(EventKind::Retrying { error: error.clone(), delay }, Some(&job));
            let pool = self.clone();
            return state.queue.hold(job, |ticket| {
                Alarm::after(&self.timers, delay, move || pool.requeue(ticket))
            });
        }
        *match ending {
            Ending::Finished(_) => &mut state.totals.finished,
            Ending::Failed(_) => &mut state.totals.failed,
            Ending::Dropped(_) => &mut state.totals.dropped,
        } += 1;
        let open = state.phase == Phase::Open;
        drop(state);
        self.end(job, ending);
        if !open {
            self.move_on_if_drained(&mut self.state.lock());
        }
    }

    fn requeue(&self, ticket: u64) {
        let mut state = self.state.lock();
        if let Some(job) = state.queue.take_retry(ticket) {
            state.queue.push(job);
            self.claim_idle(&mut state).into_iter().for_each(Waker::wake);
        }
    }
}
