//! A pool as a receiver of its topic.

use std::{sync::Arc, time::Duration};

use actix::Message;
use parking_lot::MutexGuard;

use super::{
    executor::{Executor, Phase, PoolState, Running},
    job::{Job, JobExtra},
    queue::TimerJobs,
    settings::WhenFull,
};
use crate::{
    actor::{Request, TimerActor, TimerContext, take_payload},
    engine::{Fire, Payloads, Revoked, Sent, Sink, Status, Subscription},
    error::Error,
    id::{Key, TimerId},
    job::Outcome,
    observe::{Event, EventKind},
    panic::discard,
    schedule::{Options, Overlap},
};

/// How long a pool's jobs get when its `TimerActor` stops first.
const ORPHAN_GRACE: Duration = Duration::from_secs(30);

/// No mailbox has this address. Every pool has it for its identity, so a topic has one pool at a
/// time, and that does not overlap a run which the last one left.
const IDENTITY: usize = 1;

/// The request that subscribes a pool, and then where its fires go.
pub(super) struct PoolSink<T: Clone + Send + 'static, V: Send + 'static>(
    pub(super) Arc<Executor<T, V>>,
);

impl<T: Clone + Send + 'static, V: Send + 'static> Message for PoolSink<T, V> {
    type Result = Result<(), Error>;
}

impl<T: Clone + Send + 'static, V: Send + 'static> Request for PoolSink<T, V> {
    fn apply(self, actor: &mut TimerActor, ctx: &mut TimerContext) -> Result<(), Error> {
        let topic = self.0.topic.clone();
        ctx.running()?;
        if actor.engine.is_paced::<T>(&topic)? {
            return Err(Error::PoolExists);
        }
        let subscription =
            Subscription { identity: IDENTITY, window: u32::MAX, paces: true, recalls: false };
        actor.engine.subscribe::<T>(&topic, subscription, |receiver| {
            self.0.route.get_or_init(|| (actor.signals.clone(), receiver));
            Box::new(self)
        })
    }
}

impl<T: Clone + Send + 'static, V: Send + 'static> Sink for PoolSink<T, V> {
    fn send(&mut self, fire: Fire, payloads: &mut (dyn Payloads + 'static)) -> Sent {
        let payload = take_payload(&fire, payloads)?;
        let Fire { id, key, due, occurrence, priority, detail, .. } = fire;
        let extra = (key.is_some() || detail.is_some() || occurrence > 1).then(|| {
            let detail = detail.map(|detail| *detail).unwrap_or_default();
            Box::new(JobExtra { key, earlier: occurrence - 1, detail, owned: None })
        });
        let job = Job { from_timer: true, extra, ..Job::new(id, due, payload, priority) };
        let (pool, mut state) = (&self.0, self.0.state.lock());
        let full = Error::QueueFull(pool.settings.queue);
        let (report, error): (fn(Error) -> EventKind, _) = match pool.settings.when_full {
            _ if state.phase != Phase::Open => (EventKind::Refused, Error::ShutDown),
            WhenFull::Refuse if pool.is_full(&state) => (EventKind::Refused, full),
            WhenFull::Drop if pool.is_full(&state) => {
                state.totals.dropped += 1;
                (EventKind::Dropped, full)
            }
            _ => {
                state.queue.push(job);
                pool.wake_one(state);
                return Ok(());
            }
        };
        drop(state);
        pool.events.publish(pool.event(report(error.clone()), &job));
        discard(job);
        Err(error)
    }

    /// A pool that is draining takes no fires, but its jobs can still be cancelled.
    fn status(&self) -> Status {
        if self.0.state.lock().phase == Phase::Stopped { Status::Left } else { Status::Alive }
    }

    fn has_room(&mut self, _: u32) -> bool {
        self.0.has_room_for_fire()
    }

    fn overlap(&self, options: &Options) -> Overlap {
        options.overlap
    }

    fn skipped(&mut self, timer: TimerId, key: Option<&Key>, count: usize) {
        self.0.state.lock().totals.skipped += count as u64;
        for _ in 0..count {
            let (topic, key) = (Some(self.0.topic.clone()), key.and_then(Key::try_clone));
            self.0.events.publish(Event::new(EventKind::Skipped, topic, Some(timer), key));
        }
    }

    fn revoke(&mut self, timer: TimerId) -> Revoked {
        let mut state = self.0.state.lock();
        let jobs = Vec::from_iter(std::iter::from_fn(|| state.queue.fires.take_one_of(timer)));
        let revoked = self.0.cancelled(state, jobs.len(), |id| id == timer);
        self.0.drop_all(jobs, &Error::Gone);
        revoked
    }

    fn revoke_all(&mut self) -> Option<Box<dyn Iterator<Item = ()>>> {
        let (pool, mut state) = (self.0.clone(), self.0.state.lock());
        let mut jobs = std::mem::replace(&mut state.queue.fires, TimerJobs::new());
        pool.cancelled(state, jobs.len(), |_| true);
        let drop_one =
            move || jobs.take_one().map(|job| pool.end(job, Outcome::Dropped(Error::Gone)));
        Some(Box::new(std::iter::from_fn(drop_one)))
    }
}

impl<T: Send + 'static, V: Send + 'static> Executor<T, V> {
    /// Accounts for the jobs that a cancel took out of the queue, and tells those that are running.
    fn cancelled(
        self: &Arc<Self>,
        mut state: MutexGuard<'_, PoolState<T, V>>,
        taken: usize,
        is_cancelled: impl Fn(TimerId) -> bool,
    ) -> Revoked {
        state.totals.dropped += taken as u64;
        self.offer_room(&mut state);
        self.move_on_if_drained(&mut state);
        let why = |it: &Running| it.timer.is_some_and(&is_cancelled).then_some(Error::Gone);
        Revoked { waiting: taken as u32, running: self.interrupt(&mut state, why) }
    }
}

impl<T: Clone + Send + 'static, V: Send + 'static> Drop for PoolSink<T, V> {
    fn drop(&mut self) {
        if self.0.state.lock().phase == Phase::Open {
            self.0.begin_shutdown(ORPHAN_GRACE);
        }
    }
}
