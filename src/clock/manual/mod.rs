//! A clock that moves only when a test moves it, and only once the work that is under way is done.
//!
//! Other modules say that they have work in one of three ways. On the system clock each does nothing.
//!
//! | Work | Says so with |
//! |---|---|
//! | a fire or a call in flight | a [`Hold`] |
//! | a task of ours: a worker, or the runner of stored jobs | a [`TrackedTask`] |
//! | a user's task that waits for a deadline | [`Clock::follow`](super::Clock::follow) |

mod alarm;
mod hold;
mod settle;
mod tasks;
mod tracked;

pub(crate) use alarm::ManualAlarm;
pub(crate) use hold::{Hold, Holder};
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use tracked::is_marked_idle;
pub(crate) use tracked::{TrackedTask, mark_idle, work};

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Weak},
    task::Waker,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::origin;
use crate::schedule::{
    Base, Now,
    time::{saturating_nanos, timestamp, wall_nanos},
};
use tasks::Tasks;

/// A clock for tests, which runs a week of schedules in milliseconds.
///
/// Give it to any number of `TimerActor`s with [`TimerBuilder::clock`](crate::TimerBuilder::clock).
/// Clones are the same clock. Its wall time starts at 2030-01-01T00:00:00Z.
///
/// Each method that moves it first lets messages that were already sent be handled, and returns
/// when the fires, jobs and new timers that follow have been dealt with, on any thread. A receiver
/// that keeps a [`Fired`](crate::Fired), or a job that neither ends nor waits on this clock, is given
/// up on after the [`patience`](ManualClock::patience).
///
/// ```
/// # use actix_chime::{ManualClock, TimerActor};
/// # use std::time::Duration;
/// # actix::System::new().block_on(async {
/// let clock = ManualClock::new();
/// let timers = TimerActor::builder().clock(&clock).start().unwrap();
/// let week = Duration::from_secs(7 * 86_400);
/// let sleeper = actix::spawn(timers.sleep(week));
///
/// clock.advance(week).await;
/// assert!(sleeper.is_finished());
/// # });
/// ```
#[derive(Clone)]
pub struct ManualClock(Arc<ManualInner>);

struct ManualInner {
    origin: Instant,
    state: Mutex<ManualState>,
    changed: Notify,
}

#[derive(Default)]
struct ManualState {
    nanos: [u64; 3],
    alarms: BTreeMap<u64, Attached>,
    attached: u64,
    /// Each actor reports when it has run out of work after seeing this number.
    round: u64,
    /// Work in flight that is being waited for, and how much has ever begun or ended.
    holds: u64,
    activity: u64,
    /// Work that began in an earlier era has been given up on.
    era: u64,
    patience: Duration,
    tasks: Tasks,
    /// Each is called whenever the clock has settled, to look for work that nothing announces.
    polls: Vec<Weak<dyn Fn() + Send + Sync>>,
}

#[derive(Default)]
struct Attached {
    wakes: [Option<u64>; 3],
    waker: Option<Waker>,
    idle_in: u64,
}

impl ManualClock {
    /// A clock that stands still.
    pub fn new() -> Self {
        let now = Instant::now();
        let origin = origin(now);
        let start = saturating_nanos(now - origin);
        let nanos = [start, start, 1_893_456_000 * 1_000_000_000];
        let patience = Duration::from_secs(1);
        let state = Mutex::new(ManualState { nanos, patience, ..ManualState::default() });
        ManualClock(Arc::new(ManualInner { origin, state, changed: Notify::new() }))
    }

    /// Sets how long, in real time, to wait for a receiver or a job before counting it as stuck.
    /// That is paid once for each that is stuck. The default is 1 s.
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        self.0.state.lock().patience = patience;
        self
    }

    /// The monotonic time.
    pub fn now(&self) -> Instant {
        self.read(Base::Monotonic).instant
    }

    /// The wall time.
    pub fn wall_time(&self) -> Timestamp {
        timestamp(self.read(Base::Monotonic).on(Base::Wall))
    }

    pub(super) fn origin(&self) -> Instant {
        self.0.origin
    }

    /// Tells it from other clocks.
    pub(super) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(super) fn read(&self, delays: Base) -> Now {
        let nanos = self.0.state.lock().nanos;
        Now { nanos, instant: self.0.origin + Duration::from_nanos(nanos[0]), delays }
    }

    /// Lets time pass, stopping at each deadline until its consequences have been dealt with. A
    /// duration of zero only waits for what is under way.
    pub async fn advance(&self, by: Duration) {
        let mut left = saturating_nanos(by);
        self.settle().await;
        while left > 0 {
            let step = self.0.state.lock().until_next().min(left);
            left -= step;
            self.pass(step, &Base::ALL).await;
        }
    }

    /// Skips ahead without stopping at deadlines, as when the process stalls.
    pub async fn jump(&self, by: Duration) {
        self.settle().await;
        self.pass(saturating_nanos(by), &Base::ALL).await;
    }

    /// Skips ahead as when the machine sleeps: the wall and boot clocks move, and the monotonic
    /// clock does not.
    pub async fn suspend(&self, by: Duration) {
        self.settle().await;
        self.pass(saturating_nanos(by), &[Base::Boot, Base::Wall]).await;
    }

    /// Sets the wall clock, forward or back, to a time from 1970 on. The other clocks do not move.
    pub async fn set_wall_time(&self, time: Timestamp) {
        self.settle().await;
        self.0.state.lock().nanos[Base::Wall as usize] = wall_nanos(time);
        self.settle().await;
    }

    async fn pass(&self, nanos: u64, bases: &[Base]) {
        for &base in bases {
            let time = &mut self.0.state.lock().nanos[base as usize];
            *time = time.saturating_add(nanos);
        }
        self.settle().await;
    }
}

impl Attached {
    /// How far ahead of `now` each of its times is: 0 if it has come.
    fn waits(&self, now: [u64; 3]) -> impl Iterator<Item = u64> {
        self.wakes.into_iter().zip(now).filter_map(|(wake, now)| Some(wake?.saturating_sub(now)))
    }
}

impl ManualState {
    fn until_next(&self) -> u64 {
        let waits = self.alarms.values().flat_map(|alarm| alarm.waits(self.nanos));
        waits.filter(|&wait| wait > 0).min().unwrap_or(u64::MAX)
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        ManualClock::new()
    }
}

impl fmt::Debug for ManualClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ManualClock").field("wall_time", &self.wall_time()).finish_non_exhaustive()
    }
}
