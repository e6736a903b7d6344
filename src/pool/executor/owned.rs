//! Single attempts at jobs whose state an owner keeps, as the runner of stored jobs does.
//!
//! They are queued, timed, supervised and judged as any other. The outcome then goes to the owner,
//! which records it, waits for a retry and publishes the events.

use std::{
    sync::Arc,
    task::Waker,
    time::{Duration, Instant},
};

use fastrand::Rng;

use super::{Executor, Phase, WorkerState};
use crate::{
    engine::Detail,
    error::Error,
    id::Key,
    job::{Attempt, CancelSignal, JobResult, Outcome},
    panic::discard,
    pool::{
        job::{Job, JobExtra, Owned, Owner, QueuePlace, Report, ReportsProgress},
        wrapper::Wraps,
    },
    schedule::Attempts,
    trace::TraceLinks,
};

pub(crate) struct Submission {
    pub(crate) owner: Owner,
    pub(crate) wraps: Arc<dyn Wraps>,
    /// The attempt's cancellation signal. If it is set while the attempt waits, that never starts.
    pub(crate) cancelled: Arc<CancelSignal>,
    pub(crate) name: Arc<str>,
    pub(crate) key: Key,
    pub(crate) trace: Option<Arc<TraceLinks>>,
    /// From 1, and how many of the earlier ones failed.
    pub(crate) attempt: u32,
    pub(crate) failures: u32,
    pub(crate) attempts: Attempts,
    /// With this, the timeout counts from the attempt's latest progress.
    pub(crate) progress: Option<Arc<dyn ReportsProgress>>,
    pub(crate) priority: i8,
    /// When it goes back unstarted. With `None` its room was [`Room::Reserved`], and is first in its priority.
    pub(crate) start_by: Option<Instant>,
}

/// One owner's wait for room.
pub(crate) struct RoomRequest {
    pub(crate) waker: Waker,
    /// How many others had started when it was first refused.
    pub(crate) refused_at: Option<u64>,
}

/// How many attempts an owner may submit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Room {
    /// For workers that are free, and as many ahead as it asked for.
    Free(usize),
    /// No worker is free, but others' jobs have had their share, so these go first.
    Reserved(usize),
    /// It is woken when that may have changed.
    None,
    Closed,
}

/// What an owner needs of a pool, whatever its payload.
pub(crate) trait AnyExecutor: Send + Sync {
    fn workers(&self) -> usize;

    /// Whether it still takes jobs.
    fn is_open(&self) -> bool;

    /// The retry policy and the timeout that the pool was given.
    fn attempts(&self) -> Attempts;

    fn room(&self, request: &mut RoomRequest, ahead: usize) -> Room;

    /// Wakes a worker for each job that waits.
    fn start_queued(&self);

    /// Takes back an attempt, with no report. Returns whether it was still queued.
    fn withdraw(self: Arc<Self>, place: QueuePlace) -> bool;

    /// Sets a running attempt's signal, and drops the attempt if it is asynchronous.
    fn stop(&self, place: QueuePlace);

    /// For after an attempt's signal is set, so that a manual clock waits for what it then does.
    fn wake(&self, place: QueuePlace);
}

impl<T: Send + 'static, V: Send + 'static> AnyExecutor for Executor<T, V> {
    fn workers(&self) -> usize {
        self.settings.workers
    }

    fn is_open(&self) -> bool {
        self.state.lock().phase == Phase::Open
    }

    fn attempts(&self) -> Attempts {
        self.settings.attempts
    }

    fn room(&self, request: &mut RoomRequest, ahead: usize) -> Room {
        let state = &mut *self.state.lock();
        let started = state.waiters.others_started;
        let since = request.refused_at.take().unwrap_or(started);
        match (state.free + ahead).saturating_sub(state.queue.ready()) {
            _ if state.phase != Phase::Open => Room::Closed,
            free @ 1.. => Room::Free(free),
            0 if started > since && state.queue.owned.is_empty() => {
                Room::Reserved(self.settings.workers.min((started - since) as usize))
            }
            0 => {
                request.refused_at =
                    Some(if state.queue.owned.is_empty() { since } else { started });
                if !state.waiters.owners.iter().any(|it| it.will_wake(&request.waker)) {
                    state.waiters.owners.push(request.waker.clone());
                }
                Room::None
            }
        }
    }

    fn start_queued(&self) {
        let mut state = self.state.lock();
        let idle = Vec::from_iter((0..state.queue.ready()).map_while(|_| state.take_idle()));
        drop(state);
        idle.into_iter().for_each(|index| self.tasks[index].wake());
    }

    fn withdraw(self: Arc<Self>, place: QueuePlace) -> bool {
        let mut state = self.state.lock();
        let job = state.queue.owned.remove(&place);
        self.move_on_if_drained(&mut state);
        drop(state);
        job.map(discard).is_some()
    }

    fn wake(&self, place: QueuePlace) {
        let runs_it =
            |worker: &WorkerState| worker.running.as_ref().is_some_and(|it| it.place == place);
        let index = self.state.lock().workers.iter().position(runs_it);
        index.inspect(|&index| self.tasks[index].wake());
    }

    fn stop(&self, place: QueuePlace) {
        self.interrupt(&mut self.state.lock(), |it| (it.place == place).then_some(Error::ShutDown));
    }
}

impl<T: Clone + Send + 'static, V: Send + 'static> Executor<T, V> {
    /// Returns its place if it was queued. Either way its owner gets a report. With no payload, the
    /// attempt fails at once. No worker is woken for it before `start_queued`.
    pub(in crate::pool) fn submit(
        &self,
        payload: JobResult<T>,
        submission: Submission,
    ) -> Option<QueuePlace> {
        let Submission {
            owner,
            wraps,
            name,
            cancelled,
            failures,
            start_by,
            attempts,
            progress,
            ..
        } = submission;
        let payload = payload.map_err(|error| {
            let attempt =
                Attempt { retry: self.retry_of(attempts), failures, timed_out: None, stop: None };
            let outcome = attempt.outcome(Some(error), &mut Rng::new());
            owner(Report::Ended { outcome, took: Duration::ZERO });
        });
        let (payload, due, mut state) = (payload.ok()?, self.now(), self.state.lock());
        let mut job = Job::new(self.new_id(&mut state), due, payload, submission.priority);
        let owned = Some(Owned {
            owner,
            wraps,
            name,
            cancelled,
            failures,
            start_by,
            started: None,
            progress,
        });
        let detail = Detail { attempts, trace: submission.trace, ..Detail::default() };
        job.extra =
            Some(Box::new(JobExtra { key: Some(submission.key), earlier: 0, detail, owned }));
        job.attempt = submission.attempt - 1;
        job.place.ticket = state.queue.next_ticket() + start_by.map_or(i64::MIN, |_| 0);
        if state.phase != Phase::Open {
            drop(state);
            self.end(job, Outcome::Dropped(Error::ShutDown));
            return None;
        }
        let place = job.place;
        state.queue.owned.insert(place, job);
        Some(place)
    }
}
