//! The state that a pool's handles, its workers and the `TimerActor` share.
//!
//! | File | Job |
//! |---|---|
//! | `room` | who may add a job, and who hears when there is room again |
//! | `attempt` | giving a job to a worker, and acting on its outcome |
//! | `timeout` | ending an attempt that takes too long |
//! | `owned` | attempts whose state an owner keeps, as for stored jobs |
//! | `shutdown` | the way from open to stopped |

mod attempt;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod owned;
mod room;
mod shutdown;
mod timeout;

pub(super) use attempt::Current;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use owned::{AnyExecutor, Room, RoomRequest, Submission};
pub(super) use shutdown::InJob;

use std::{
    collections::VecDeque,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::{
    job::{Job, QueuePlace, Report},
    queue::Queue,
    settings::PoolBuilder,
    timers::{PoolTimer, PoolTimers},
};
use crate::{
    actor::{Signals, WeakTimers},
    clock::{TrackedTask, mark_idle},
    engine::{Ack, Feedback, ReceiverId},
    error::Error,
    id::{Issuer, Name, TimerId},
    job::{CancelSignal, Outcome, TimeLimit},
    observe::{Event, EventKind, PoolStats, Publisher},
    panic::{contain, discard},
};
use room::Waiters;

pub(super) struct Executor<T, V> {
    pub(super) topic: Name,
    pub(super) settings: PoolBuilder,
    pub(super) timers: PoolTimers,
    pub(super) events: Publisher,
    /// For the ids of jobs that have no timer.
    pub(super) issuer: Issuer,
    /// The way back to the engine, from when the pool has subscribed.
    pub(super) route: OnceLock<(Arc<Signals>, ReceiverId)>,
    /// One for each worker.
    pub(super) tasks: Box<[TrackedTask]>,
    /// When its workers were last restarted, and whether that was too often.
    pub(super) restarts: Mutex<(VecDeque<Instant>, bool)>,
    /// The phase has changed, or a thread has ended.
    changed: Notify,
    /// Neither a job nor a payload's methods run under this lock.
    pub(super) state: CachePadded<Mutex<PoolState<T, V>>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Open,
    /// Running and queued jobs are finishing.
    Draining,
    /// The jobs that were registered for the shutdown are running.
    Closing,
    Stopped,
}

pub(super) struct PoolState<T, V> {
    pub(super) phase: Phase,
    pub(super) queue: Queue<T, V>,
    workers: Vec<WorkerState>,
    /// The idle workers, the latest last, among some that no longer are.
    idle: Vec<usize>,
    /// How many workers have no job and could take one.
    free: usize,
    waiters: Waiters,
    pub(super) last_jobs: Vec<Job<T, V>>,
    grace: Duration,
    deadlines: Vec<PoolTimer>,
    threads: usize,
    /// Only its totals and `running` are kept up.
    pub(super) totals: PoolStats,
}

/// The place of one worker, and of those that replace it.
#[derive(Default)]
struct WorkerState {
    /// It sleeps until it is woken for a job.
    is_idle: bool,
    is_in_idle_list: bool,
    /// It is waiting for something else, or to be restarted.
    is_away: bool,
    running: Option<Running>,
    cancelled: Arc<CancelSignal>,
}

pub(super) struct Running {
    place: QueuePlace,
    pub(super) timer: Option<TimerId>,
    timed_out: Option<TimeLimit>,
    /// The timer that has taken the first one's place, because the attempt has made progress.
    extension: Option<Box<PoolTimer>>,
    /// It has returned, and what follows is being decided.
    ended: bool,
    /// Why the job is no longer wanted.
    given_up: Option<Error>,
}

impl<T, V> PoolState<T, V> {
    pub(super) fn stats(&self) -> PoolStats {
        let (ready, all) = (self.queue.ready() as u64, self.queue.len() as u64);
        PoolStats { queued: ready, retrying: all - ready, ..self.totals }
    }

    /// Chooses an idle worker, to be woken for a queued job.
    fn take_idle(&mut self) -> Option<usize> {
        std::iter::from_fn(|| self.idle.pop()).find(|&index| {
            self.workers[index].is_in_idle_list = false;
            std::mem::take(&mut self.workers[index].is_idle)
        })
    }

    fn set_away(&mut self, index: usize, is_away: bool) {
        let was_away = std::mem::replace(&mut self.workers[index].is_away, is_away);
        self.free = self.free + usize::from(was_away) - usize::from(is_away);
    }
}

impl<T, V> Executor<T, V> {
    pub(super) fn new(topic: Name, settings: PoolBuilder, timers: WeakTimers) -> Self {
        let state = PoolState {
            phase: Phase::Open,
            queue: Queue::new(),
            workers: (0..settings.workers).map(|_| WorkerState::default()).collect(),
            idle: Vec::new(),
            free: settings.workers,
            waiters: Waiters::default(),
            last_jobs: Vec::new(),
            grace: Duration::MAX,
            deadlines: Vec::new(),
            threads: 0,
            totals: PoolStats::default(),
        };
        Executor {
            topic,
            tasks: (0..settings.workers).map(|_| TrackedTask::new(&timers.clock)).collect(),
            settings,
            timers: PoolTimers::new(timers),
            events: Publisher::default(),
            issuer: Issuer::detached(),
            route: OnceLock::new(),
            restarts: Mutex::default(),
            changed: Notify::new(),
            state: Mutex::new(state).into(),
        }
    }

    pub(super) fn now(&self) -> Instant {
        self.timers.main.clock.instant()
    }

    pub(super) fn new_id(&self, state: &mut PoolState<T, V>) -> TimerId {
        TimerId::numbered(self.issuer, state.queue.next_ticket().unsigned_abs())
    }

    /// Releases the lock, and then wakes a worker for the job that was just queued.
    #[inline]
    pub(super) fn wake_one(&self, mut state: MutexGuard<'_, PoolState<T, V>>) {
        let worker = state.take_idle();
        drop(state);
        worker.inspect(|&index| self.tasks[index].wake());
    }

    /// Sets the signal and wakes a worker after a delay, unless the timer has been dropped.
    pub(super) fn wake_after(
        &self,
        delay: Duration,
        worker: usize,
    ) -> (Arc<CancelSignal>, PoolTimer) {
        let (over, task) = (Arc::<CancelSignal>::default(), self.tasks[worker].clone());
        let ends = over.clone();
        let wake = move || {
            ends.set();
            task.wake();
        };
        (over, self.timers.after(delay, wake))
    }

    /// For a worker that is about to run, perhaps its own handlers and for long. Returns whether
    /// the pool has stopped.
    pub(super) fn leave_idle(&self, index: usize) -> bool {
        let mut state = self.state.lock();
        state.workers[index].is_idle = false;
        state.phase == Phase::Stopped
    }

    /// For a worker that has run and has no job. One that could not take any is *away*.
    pub(super) fn rest(&self, index: usize, is_away: bool) {
        let mut state = self.state.lock();
        state.set_away(index, is_away);
        self.offer_room(&mut state);
        match (is_away, state.queue.ready()) {
            _ if state.phase == Phase::Stopped => self.tasks[index].wake(),
            // It may have been woken for a job.
            (true, 1..) => self.wake_one(state),
            (true, 0) => {}
            (false, 1..) => self.tasks[index].wake(),
            (false, 0) => {
                mark_idle();
                state.workers[index].is_idle = true;
                if !std::mem::replace(&mut state.workers[index].is_in_idle_list, true) {
                    state.idle.push(index);
                }
            }
        }
    }

    /// Sets the signal of each running job that `why` gives a reason for. Returns how many.
    pub(super) fn interrupt(
        &self,
        state: &mut PoolState<T, V>,
        why: impl Fn(&Running) -> Option<Error>,
    ) -> u32 {
        let mut count = 0;
        for (worker, task) in state.workers.iter_mut().zip(&self.tasks) {
            let Some(running) = &mut worker.running else { continue };
            let Some(why) = why(running) else { continue };
            // A job that was only told before may have to be dropped now.
            if running.given_up != Some(Error::ShutDown) {
                running.given_up = Some(why);
            }
            worker.cancelled.set();
            task.wake();
            count += 1;
        }
        count
    }

    fn signal(&self, signal: impl FnOnce(ReceiverId) -> Feedback) {
        if let Some((signals, receiver)) = self.route.get() {
            signals.push(signal(*receiver), true);
        }
    }

    pub(super) fn event(&self, kind: EventKind, job: &Job<T, V>) -> Event {
        Event::new(kind, Some(self.topic.clone()), Some(job.id), job.key()).in_attempt(job.attempt)
    }

    /// Reports a job's outcome, which the caller has counted. Call it without the lock.
    pub(super) fn end(&self, mut job: Job<T, V>, outcome: Outcome<V>) {
        if job.owned().is_some() {
            return self.end_owned(job, outcome.without_value());
        }
        let ack = match outcome {
            Outcome::Finished(_) => Ack::Handled,
            Outcome::Failed(_) => Ack::Failed,
            _ => Ack::Unhandled,
        };
        // The engine hears first, so that whoever acts on the event finds it up to date.
        if job.from_timer {
            self.signal(|receiver| receiver.done(job.id, ack));
        }
        if ack != Ack::Handled || self.events.has_subscribers() {
            self.events.publish(self.event(EventKind::of(&outcome), &job));
        }
        match job.reply.take() {
            Some(reply) => _ = contain(|| drop(reply.send(outcome))),
            None => discard(outcome),
        }
        discard(job.payload.take());
        discard(job);
    }

    /// The same for an attempt that has an owner.
    fn end_owned(&self, mut job: Job<T, V>, outcome: Outcome) {
        if let Some(owned) = job.owned() {
            let took = owned.started.map(|started| self.now().saturating_duration_since(started));
            (owned.owner)(took.map_or(Report::NotStarted, |took| Report::Ended { outcome, took }));
        }
        discard(job.payload.take());
        discard(job);
    }

    pub(super) fn drop_all(&self, jobs: Vec<Job<T, V>>, why: &Error) {
        jobs.into_iter().for_each(|job| self.end(job, Outcome::Dropped(why.clone())));
    }
}
