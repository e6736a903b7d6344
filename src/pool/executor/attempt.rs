//! One attempt at a job: taking it from the queue, and acting on its outcome.
//!
//! The path of a job that succeeds is inlined into the worker's loop by force, for `pool_jobs`.

use std::sync::Arc;

use fastrand::Rng;

use super::{Executor, Phase, PoolState, Running};
use crate::{
    actor::{Fired, Header, Origin},
    error::Error,
    job::{Attempt, CancelSignal, JobError, JobFailureKind, JobResult, Outcome, Stop},
    observe::EventKind,
    panic::{contain, discard},
    pool::{
        job::{Job, QueuePlace},
        timers::PoolTimer,
    },
    schedule::{Attempts, Retry},
};

/// What one worker is doing. It is filled in place for each job.
pub(in crate::pool) struct Current<T, V> {
    pub(in crate::pool) index: usize,
    pub(in crate::pool) job: Option<Job<T, V>>,
    /// A second handle to the worker's signal, to be read without the lock.
    pub(in crate::pool) cancelled: Arc<CancelSignal>,
    timeout: Option<PoolTimer>,
    /// How often the worker has found the lock taken, as it ended a job.
    pub(in crate::pool) collisions: usize,
}

impl<T, V> Current<T, V> {
    pub(in crate::pool) fn new(index: usize) -> Self {
        Current { index, job: None, cancelled: Arc::default(), timeout: None, collisions: 0 }
    }
}

impl<T, V> PoolState<T, V> {
    fn end_running(&mut self, index: usize) -> Option<Running> {
        (self.free, self.totals.running) = (self.free + 1, self.totals.running - 1);
        self.workers[index].running.take()
    }
}

impl<T: Clone + Send + 'static, V: Send + 'static> Executor<T, V> {
    /// Gives a worker its next job, if there is one.
    #[inline(always)]
    pub(in crate::pool) fn take(&self, state: &mut PoolState<T, V>, current: &mut Current<T, V>) {
        current.job = state.queue.pop();
        let Some(job) = &mut current.job else { return };
        self.tasks[current.index].hold_clock();
        state.set_away(current.index, false);
        (state.free, state.totals.running) = (state.free - 1, state.totals.running + 1);
        state.waiters.others_started += u64::from(job.owned().is_none());
        let worker = &mut state.workers[current.index];
        // The last job may have kept its `Fired`, and must not see this job's signal.
        let is_ours = Arc::ptr_eq(&worker.cancelled, &current.cancelled)
            && Arc::strong_count(&worker.cancelled) == 2;
        match job.owned() {
            None if is_ours => worker.cancelled.reset(),
            owned => {
                worker.cancelled = owned.map(|it| it.cancelled.clone()).unwrap_or_default();
                current.cancelled = worker.cancelled.clone();
            }
        }
        let (place, timer) = (job.place, job.from_timer.then_some(job.id));
        worker.running = Some(Running {
            place,
            timer,
            timed_out: None,
            extension: None,
            ended: false,
            given_up: None,
        });
        job.attempt += 1;
        self.offer_room(state);
    }

    pub(super) fn retry_of(&self, attempts: Attempts) -> Retry {
        attempts.retry.or(self.settings.attempts.retry).unwrap_or_default()
    }

    /// Starts the timeout, and makes the message for the worker. The error ends the attempt.
    #[inline(always)]
    pub(in crate::pool) fn begin(
        self: &Arc<Self>,
        current: &mut Current<T, V>,
    ) -> Result<Fired<T, JobResult<V>>, Option<JobError>> {
        let job = current.job.as_mut().expect("a job has been taken");
        let mut keeps_payload =
            Attempt::may_be_retried(&self.retry_of(job.attempts()), job.attempt - 1);
        if let Some(owned) = job.extra.as_mut().and_then(|extra| extra.owned.as_mut()) {
            let now = self.now();
            if owned.cancelled.is_set() || owned.start_by.is_some_and(|at| at <= now) {
                return Err(None);
            }
            (owned.started, keeps_payload) = (Some(now), false);
        }
        let payload = match keeps_payload {
            true => contain(|| job.payload.clone()).ok().flatten(),
            false => job.payload.take(),
        };
        let payload =
            payload.ok_or_else(|| JobError::of(JobFailureKind::Panicked, Error::Panicked))?;
        let timeout = job.attempts().timeout.or(self.settings.attempts.timeout);
        current.timeout = timeout.map(|timeout| self.time(current.index, job, timeout));
        let header = Header {
            id: job.id,
            key: job.key(),
            due: job.due,
            occurrence: job.extra.as_ref().map_or(0, |extra| extra.earlier) + 1,
            detail: job.extra.as_ref().map(|extra| Box::new(extra.detail.clone())),
            origin: Origin::Job { attempt: job.attempt, cancelled: current.cancelled.clone() },
        };
        Ok(Fired::new(header, payload))
    }

    /// Whether an asynchronous attempt is to be dropped. A cancelled timer's run is only told.
    pub(in crate::pool) fn must_drop(&self, current: &Current<T, V>) -> bool {
        let is_over = |running: &Running| {
            running.timed_out.is_some() || running.given_up == Some(Error::ShutDown)
        };
        current.cancelled.is_set()
            && self.state.lock().workers[current.index].running.as_ref().is_some_and(is_over)
    }

    /// Ends an attempt that succeeded. With `go_on`, the next job is taken under the same lock,
    /// unless it would then have to wait for users' code that ending this one runs.
    #[inline(always)]
    pub(in crate::pool) fn succeed(
        self: &Arc<Self>,
        current: &mut Current<T, V>,
        value: Option<V>,
        go_on: bool,
    ) {
        let Some(job) = current.job.take() else { return };
        let mut state = self.state.try_lock().unwrap_or_else(|| {
            current.collisions += 1;
            self.state.lock()
        });
        state.end_running(current.index);
        state.totals.finished += 1;
        let open = state.phase == Phase::Open;
        if open && go_on && job.ends_without_users_code() {
            self.take(&mut state, current);
        }
        drop(state);
        current.timeout = None;
        match value {
            None => self.end_owned(job, Outcome::Finished(())),
            Some(value) if job.is_awaited() || self.events.has_subscribers() => {
                self.end(job, Outcome::Finished(value));
            }
            Some(value) => {
                discard(value);
                discard(job);
            }
        }
        if !open {
            self.move_on_if_drained(&mut self.state.lock());
        }
    }

    /// Ends the attempt under way, if there is one, with its error or with `None` if it was dropped.
    pub(in crate::pool) fn fail(
        self: &Arc<Self>,
        current: &mut Current<T, V>,
        error: Option<JobError>,
    ) {
        let Some(mut job) = current.job.take() else { return };
        let _timeout = current.timeout.take();
        if job.payload.is_none() {
            job.payload = error.as_ref().and_then(JobError::take_payload);
        }
        // Errors are users' code, so this holds no lock. The job counts as running meanwhile, so
        // nothing else can happen to it before its retry is announced.
        let mut outcome = self.describe(current.index, &job, true).outcome(error, &mut Rng::new());
        let mut retry = None;
        if let (Outcome::Retry { delay, .. } | Outcome::Snoozed(delay), None) =
            (&outcome, job.owned())
        {
            retry = Some(*delay);
            self.events.publish(self.event(EventKind::of(&outcome), &job));
            job.attempt -= u32::from(matches!(outcome, Outcome::Snoozed(_)));
            discard(std::mem::replace(&mut outcome, Outcome::Dropped(Error::ShutDown)));
        }
        let mut state = self.state.lock();
        let given_up = state.end_running(current.index).and_then(|running| running.given_up);
        match (retry, &mut outcome) {
            (Some(delay), _) if state.phase == Phase::Open && given_up.is_none() => {
                let pool = self.clone();
                let timer = |place| self.timers.after(delay, move || pool.requeue(place));
                return state.queue.hold(job, timer);
            }
            (Some(_), Outcome::Dropped(why)) if given_up == Some(Error::Gone) => {
                *why = Error::Gone;
                state.totals.dropped += 1;
            }
            (Some(_), _) => state.totals.count_left(1),
            (_, Outcome::Failed(_)) => state.totals.failed += 1,
            (_, Outcome::Dropped(_)) if job.owned().is_none_or(|it| it.started.is_some()) => {
                state.totals.dropped += 1;
            }
            _ => {}
        }
        drop(state);
        self.end(job, outcome);
        self.move_on_if_drained(&mut self.state.lock());
    }

    /// Says what is known of an attempt. Once it `is_over`, a timeout no longer changes that.
    pub(in crate::pool) fn describe(
        &self,
        index: usize,
        job: &Job<T, V>,
        is_over: bool,
    ) -> Attempt {
        let state = &mut *self.state.lock();
        let running = state.workers[index].running.as_mut().expect("it has a job");
        running.ended |= is_over;
        let stop = match (job.owned(), &running.given_up) {
            (Some(_), given_up) => given_up.as_ref().map(|_| Stop::HandBack),
            (None, None) if state.phase == Phase::Open => None,
            (None, _) => Some(Stop::NoRetry),
        };
        let failures = job.owned().map_or(job.attempt - 1, |owned| owned.failures);
        Attempt {
            retry: self.retry_of(job.attempts()),
            failures,
            timed_out: running.timed_out,
            stop,
        }
    }

    fn requeue(&self, place: QueuePlace) {
        let mut state = self.state.lock();
        if let Some(job) = state.queue.take_retry(place) {
            state.queue.push(job);
            self.wake_one(state);
        }
    }
}
