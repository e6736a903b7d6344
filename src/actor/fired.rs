//! The message that receivers get.

use std::{
    fmt,
    marker::PhantomData,
    sync::Arc,
    time::{Duration, Instant},
};

use actix::Message;
use jiff::Timestamp;

use super::route::Route;
use crate::{
    clock::Hold,
    engine::{Detail, Fire},
    id::{Key, TimerId, TimerKey},
    job::{CancelSignal, JobError, JobResult},
};

/// A timer has fired. Subscribers handle `Fired<T>`, and workers `Fired<T, JobResult>`.
///
/// A subscriber's fire is *outstanding* until this value is dropped or turned
/// [`into_payload`](Fired::into_payload). While it is, it counts against the subscriber's
/// [`window`](crate::Subscribe::window) and the timer limits, and a fixed delay does not start. So
/// move it into a future to cover asynchronous work, and to keep something, keep the payload.
pub struct Fired<T, R = ()> {
    payload: T,
    pub(crate) header: Header,
    result: PhantomData<fn() -> R>,
}

impl<T, R: 'static> Message for Fired<T, R> {
    type Result = R;
}

/// A fire without its payload.
pub(crate) struct Header {
    pub(crate) id: TimerId,
    pub(crate) key: Option<Key>,
    pub(crate) due: Instant,
    pub(crate) occurrence: u64,
    pub(crate) detail: Option<Box<Detail>>,
    pub(crate) origin: Origin,
}

pub(crate) enum Origin {
    /// Nothing waits for it.
    None,
    /// The engine waits for it to be dropped.
    Sent { route: Arc<Route>, urgent: bool, is_checked: bool, hold: Hold },
    /// An attempt at a job, which its pool answers for.
    Job { attempt: u32, cancelled: Arc<CancelSignal> },
}

impl Header {
    /// A header that answers along a route when it is dropped. Unless `is_checked`, it answers that
    /// it was handled, without looking whether its receiver has stopped.
    pub(super) fn sent(route: &Arc<Route>, fire: Fire, is_checked: bool) -> Self {
        let Fire { id, key, due, occurrence, detail, awaited, .. } = fire;
        let origin = Origin::Sent {
            route: route.clone(),
            urgent: awaited,
            is_checked,
            hold: route.holder.hold(),
        };
        Header { id, key, due, occurrence, detail, origin }
    }

    /// Takes the duty to answer the engine out of this header, into a new one.
    pub(crate) fn take_answer(&mut self) -> Header {
        let origin = std::mem::replace(&mut self.origin, Origin::None);
        Header { key: None, detail: None, origin, ..*self }
    }

    /// Gives the fire back to the engine, unseen.
    pub(crate) fn hand_back(mut self) {
        if let Origin::Sent { route, .. } = std::mem::replace(&mut self.origin, Origin::None) {
            route.hand_back(self.id);
        }
    }

    /// Tells the engine that the fire has been dealt with.
    #[inline]
    pub(crate) fn release(&mut self, wake: bool) {
        if let Origin::Sent { route, urgent, is_checked, hold } =
            std::mem::replace(&mut self.origin, Origin::None)
        {
            route.done(self.id, urgent || wake, is_checked);
            // The handler may go on after it has dropped the fire.
            hold.end_after_this_task();
        }
    }
}

impl Drop for Header {
    #[inline]
    fn drop(&mut self) {
        self.release(false);
    }
}

impl<T, R> Fired<T, R> {
    pub(crate) fn new(header: Header, payload: T) -> Self {
        Fired { payload, header, result: PhantomData }
    }

    /// Replaces the payload, and returns the old one.
    pub(crate) fn with_payload<U>(self, payload: U) -> (Fired<U, R>, T) {
        (Fired::new(self.header, payload), self.payload)
    }

    /// The payload.
    pub fn payload(&self) -> &T {
        &self.payload
    }

    /// Takes the payload.
    pub fn into_payload(self) -> T {
        self.payload
    }

    /// The timer's id. A timer that replaces another under its key has a new one.
    pub fn id(&self) -> TimerId {
        self.header.id
    }

    /// The timer's key, if it has one of type `K`: see [`Key::get`].
    pub fn key<K: TimerKey>(&self) -> Option<&K> {
        self.header.key.as_ref()?.get()
    }

    /// When this fire was due, before any jitter. It is never later than the time it is handled.
    pub fn due(&self) -> Instant {
        self.header.due
    }

    /// When this fire was due by the wall clock, for a wall-clock deadline or a cron schedule.
    pub fn due_time(&self) -> Option<Timestamp> {
        self.header.detail.as_ref()?.due_time
    }

    /// Which occurrence of its timer this is, from 1. Those that were [missed](Fired::missed) have
    /// numbers too, so the nth of a fixed rate is due n periods after the start.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # use std::time::Duration;
    /// # use futures::StreamExt;
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// let second = Duration::from_secs(1);
    /// let mut beats = timers.stream(Schedule::every(second)).await?;
    /// clock.jump(3 * second).await;
    /// let beat = beats.next().await.unwrap();
    /// assert_eq!((beat.occurrence(), beat.missed()), (3, 2));
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    pub fn occurrence(&self) -> u64 {
        self.header.occurrence
    }

    /// How many occurrences since this receiver's last fire had no fire of their own.
    pub fn missed(&self) -> u64 {
        self.header.detail.as_ref().map_or(0, |detail| detail.missed)
    }

    /// When the first of the missed occurrences was due.
    pub fn first_missed(&self) -> Option<Instant> {
        self.header.detail.as_ref()?.first_missed
    }

    /// When the first of the missed occurrences was due by the wall clock, for a cron schedule.
    pub fn first_missed_time(&self) -> Option<Timestamp> {
        self.header.detail.as_ref()?.first_missed_time
    }

    /// Which attempt at a job this is, from 1. For a subscriber it is always 1.
    pub fn attempt(&self) -> u32 {
        match self.header.origin {
            Origin::Job { attempt, .. } => attempt,
            _ => 1,
        }
    }

    /// Whether a job should stop: its attempt timed out, its timer was cancelled, or its pool has
    /// stopped waiting for it. A blocking job cannot be dropped, so it should check this now and
    /// then. For a subscriber it is always false.
    pub fn is_cancelled(&self) -> bool {
        matches!(&self.header.origin, Origin::Job { cancelled, .. } if cancelled.is_set())
    }
}

impl<T, V> Fired<T, JobResult<V>> {
    /// Waits until the job [should stop](Fired::is_cancelled), as one branch of a `select!`.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # use std::time::Duration;
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// let pool = Pool::builder().start_tasks(&timers, "feeds").await?;
    /// let follow = Schedule::after(Duration::ZERO).run(&pool, |fired| async move {
    ///     fired.cancelled().await;
    ///     Ok(())
    /// });
    /// let id = timers.send(follow).await??;
    /// while pool.stats().running() == 0 {
    ///     tokio::task::yield_now().await;
    /// }
    /// assert_eq!(timers.send(Cancel::new(id)).await?, CancelOutcome::Running);
    /// assert_eq!(pool.shutdown(Duration::from_secs(60)).await.finished(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn cancelled(&self) -> impl Future<Output = ()> + Send + use<T, V> {
        match &self.header.origin {
            Origin::Job { cancelled, .. } => cancelled.clone(),
            _ => Arc::default(),
        }
        .wait()
    }

    /// The error that says "not now": return it, and the job runs again after `delay`, with the
    /// same [`attempt`](Fired::attempt). It holds no worker meanwhile.
    ///
    /// ```
    /// # use std::{sync::atomic::{AtomicU32, Ordering}, time::Duration};
    /// # use actix_chime::{ManualClock, Pool, Task, TimerActor};
    /// # actix::System::new().block_on(async {
    /// static CALLS: AtomicU32 = AtomicU32::new(0);
    /// let clock = ManualClock::new();
    /// let timers = TimerActor::builder().clock(&clock).start()?;
    /// let pool = Pool::builder().start_tasks(&timers, "exports").await?;
    /// let export = Task::blocking(|fired| match CALLS.fetch_add(1, Ordering::Relaxed) {
    ///     0 => Err(fired.snooze(Duration::from_secs(600))),
    ///     _ => Ok(()),
    /// });
    /// let posted = pool.post(export).await?;
    /// clock.advance(Duration::from_secs(600)).await;
    /// assert!(posted.await.is_ok());
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn snooze(self, delay: Duration) -> JobError
    where
        T: Send + 'static,
    {
        JobError::snooze(delay, self.payload)
    }
}

impl<T: fmt::Debug, R> fmt::Debug for Fired<T, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("Fired");
        out.field("id", &self.id()).field("key", &self.header.key).field("payload", &self.payload);
        out.field("due", &self.due()).field("missed", &self.missed()).finish_non_exhaustive()
    }
}
