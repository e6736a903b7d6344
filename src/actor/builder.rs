//! Settings, and starting the actor.

use std::{sync::Arc, time::Duration};

use actix::{Addr, Arbiter, dev::channel};

use super::{
    DirectPayload, Signals, TimerActor, Timers, Topic, WaitTable, WaitWheel,
    driver::{Driver, ShutdownReply},
    pacing::Pacing,
};
use crate::{
    clock::{Clock, ManualClock, ThreadPriority, spawn_system},
    engine::{Engine, Limits},
    error::{Error, StartError},
    id::Name,
    observe::Publisher,
    panic::contain,
    schedule::time::saturating_nanos,
    wheel::Geometry,
};

/// [`Engine::reserve`], for a topic's payload type.
type Reserve = fn(&mut Engine, &Name, u32) -> Result<(), Error>;

/// The settings of a [`TimerActor`]. They are checked when it starts.
///
/// ```
/// # use actix_chime::TimerActor;
/// # use std::time::Duration;
/// let builder = TimerActor::builder().wake_gap(Duration::from_millis(1)).max_timers(1_000_000);
/// let timers = builder.start_on_thread("timers")?;
/// assert!(timers.connected());
/// # Ok::<(), actix_chime::StartError>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct TimerBuilder {
    resolution: Duration,
    fan_out: u32,
    wake_gap: Duration,
    slack: Option<Duration>,
    max_timers: usize,
    max_timers_per_topic: usize,
    reserved: Vec<(Name, usize, Reserve)>,
    precise: bool,
    count_sleep: bool,
    record_lateness: bool,
    priority: Option<ThreadPriority>,
    clock: Option<ManualClock>,
}

impl Default for TimerBuilder {
    fn default() -> Self {
        TimerBuilder {
            resolution: Duration::from_micros(1),
            fan_out: 256,
            wake_gap: Duration::from_micros(400),
            slack: None,
            max_timers: 50_000_000,
            max_timers_per_topic: 20_000_000,
            reserved: Vec::new(),
            precise: false,
            count_sleep: false,
            record_lateness: false,
            priority: None,
            clock: None,
        }
    }
}

impl TimerBuilder {
    /// The wheel's tick, from 1 ns to 1 hour. A timer fires at the first tick that is not before
    /// its deadline. Wall-clock deadlines are not rounded. The default is 1 µs.
    pub fn resolution(self, resolution: Duration) -> Self {
        TimerBuilder { resolution, ..self }
    }

    /// How much coarser each level of the wheel is than the last, from 2 to 4,096. It is a hint,
    /// which changes speed and memory but never when a timer fires. The default is 256.
    pub fn fan_out(self, fan_out: u32) -> Self {
        TimerBuilder { fan_out, ..self }
    }

    /// The least time between scheduled wake-ups while more than one timer is pending, up to 1 hour. A longer
    /// gap takes less CPU under load, and makes fires up to that much later. The default is 400 µs.
    pub fn wake_gap(self, wake_gap: Duration) -> Self {
        TimerBuilder { wake_gap, ..self }
    }

    /// How much later a long wait may end, so that it can share a wake-up, up to 1 hour.
    ///
    /// It applies to sleeps, timeouts, intervals and [`ActorTimers`](crate::ActorTimers) that are at
    /// least 500 times as long, and only if the actor has woken within this time before the deadline.
    /// So a short wait and a lone one are exact. The default is four times the
    /// [`wake_gap`](Self::wake_gap), up to 1 ms. So it is 1 ms, for waits of half a second or more.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # use std::time::Duration;
    /// # actix::System::new().block_on(async {
    /// let slack = |slack| TimerActor::builder().slack(slack).start();
    /// let (timers, delay) = (slack(Duration::ZERO)?, Duration::from_millis(1));
    /// let start = timers.now();
    /// timers.sleep(delay).await;
    /// assert!(timers.now() >= start + delay);
    /// assert!(matches!(slack(Duration::from_secs(7200)), Err(StartError::Setting(_))));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn slack(self, slack: Duration) -> Self {
        TimerBuilder { slack: Some(slack), ..self }
    }

    /// The most timers held at once, up to a billion. The default is 50 million. Sleeps,
    /// timeouts, intervals and [`ActorTimers`](crate::ActorTimers) do not count.
    pub fn max_timers(self, max_timers: usize) -> Self {
        TimerBuilder { max_timers, ..self }
    }

    /// The most timers held by one topic, or as direct timers to one actor. Keep it below
    /// [`max_timers`](Self::max_timers), so that a stuck subscriber cannot use up everybody's room.
    /// The default is 20 million.
    pub fn max_timers_per_topic(self, max_timers_per_topic: usize) -> Self {
        TimerBuilder { max_timers_per_topic, ..self }
    }

    /// Allocates room for this many timers of a topic at the start. Growing later never stalls the
    /// actor, so this only moves the cost.
    pub fn reserve<T: 'static>(mut self, topic: &Topic<T>, timers: usize) -> Self {
        self.reserved.push((topic.name.clone(), timers, Engine::reserve::<T>));
        self
    }

    /// Learns how long this machine takes to wake up, wakes that much early, and spins the rest: at
    /// most 250 µs for each wake-up. Other tasks on the arbiter still run during the spin.
    pub fn precise(self, precise: bool) -> Self {
        TimerBuilder { precise, ..self }
    }

    /// Puts delays and periods on the boot clock, which goes on while the machine sleeps. Linux
    /// only. `Instant` deadlines stay on the monotonic clock, which does not.
    pub fn count_sleep(self, count_sleep: bool) -> Self {
        TimerBuilder { count_sleep, ..self }
    }

    /// Keeps a histogram of lateness for each topic, for [`Stats`](crate::Stats).
    pub fn record_lateness(self, record_lateness: bool) -> Self {
        TimerBuilder { record_lateness, ..self }
    }

    /// The priority of the thread made by [`start_on_thread`](Self::start_on_thread).
    pub fn thread_priority(self, priority: ThreadPriority) -> Self {
        TimerBuilder { priority: Some(priority), ..self }
    }

    /// Runs on a manual clock. The wake gap, the slack and precise mode then have no effect.
    pub fn clock(self, clock: &ManualClock) -> Self {
        TimerBuilder { clock: Some(clock.clone()), ..self }
    }

    /// Starts the actor on the current arbiter. Fires to actors there cross no thread, which is
    /// cheapest, and a handler that blocks the arbiter delays them.
    ///
    /// # Errors
    ///
    /// A bad setting, no descriptors left, or a caller that is not on an arbiter.
    pub fn start(self) -> Result<Timers, StartError> {
        if self.priority.is_some() {
            return Err(StartError::Setting("a thread priority needs start_on_thread"));
        }
        let (timers, make_driver) = self.prepare()?;
        Arbiter::try_current()
            .and(tokio::runtime::Handle::try_current().ok())
            .ok_or(StartError::NoArbiter)?;
        // tokio panics, and offers no test, outside a `LocalSet` or without an I/O driver.
        let spawn = || make_driver().map(|driver| actix::spawn(async { driver.await.send() }));
        contain(spawn).map_err(|_| StartError::NoArbiter)??;
        Ok(timers)
    }

    /// Starts the actor on a new thread with this name. It needs no `System` or runtime; if the
    /// caller has a `System`, the thread ends with it.
    ///
    /// # Errors
    ///
    /// A bad setting, no descriptors or threads left, or a priority that is not permitted.
    pub fn start_on_thread(self, name: impl Into<String>) -> Result<Timers, StartError> {
        let priority = self.priority;
        let (timers, make_driver) = self.prepare()?;
        spawn_system(name.into(), priority, make_driver, ShutdownReply::send)?;
        Ok(timers)
    }

    fn prepare(
        self,
    ) -> Result<(Timers, impl FnOnce() -> Result<Driver, StartError> + Send), StartError> {
        let limits = self.limits().map_err(StartError::Setting)?;
        let clock = Clock::new(self.clock.clone(), self.count_sleep)?;
        Ok(self.prepare_with(limits, clock))
    }

    /// An actor with the default settings: its handle, and what makes its task where that will run.
    pub(super) fn prepare_default(
        clock: Clock,
    ) -> (Timers, impl FnOnce() -> Result<Driver, StartError> + Send) {
        let builder = TimerBuilder::default();
        let limits = builder.limits().expect("the default settings are valid");
        builder.prepare_with(limits, clock)
    }

    fn prepare_with(
        self,
        limits: Limits,
        clock: Clock,
    ) -> (Timers, impl FnOnce() -> Result<Driver, StartError> + Send) {
        let gap = saturating_nanos(self.wake_gap);
        let slack = self.slack.map_or((4 * gap).min(1_000_000), saturating_nanos);
        let pacing = match clock.is_manual() {
            true => Pacing::new(0, 0, false),
            false => Pacing::new(gap, slack, self.precise),
        };
        let table = Arc::new(WaitTable::new(slack, clock.is_manual()));
        // A mailbox of capacity 0 is never full, so a `do_send` cannot overtake a `send`.
        let (sender, mailbox) = channel::channel(0);
        let timers = Timers::new(Addr::new(sender), clock.clone(), table.clone());
        // It is made here, so that the table is closed if the actor never starts.
        let waits = WaitWheel::new(table, limits.geometry, limits.record_lateness);
        (timers, move || {
            let alarm = clock.alarm()?;
            let mut engine = Engine::new::<Box<dyn DirectPayload>>(limits);
            for (topic, timers, reserve) in &self.reserved {
                reserve(&mut engine, topic, *timers as u32)?;
            }
            let actor = TimerActor {
                engine,
                signals: Arc::new(Signals::new()),
                waits,
                last_reading: clock.now(),
                clock,
                events: Publisher::default(),
                wake_ups: 0,
            };
            Ok(Driver::new(actor, mailbox, alarm, pacing))
        })
    }

    fn limits(&self) -> Result<Limits, &'static str> {
        let hour = Duration::from_secs(3600);
        let ensure = |holds: bool, rule| holds.then_some(()).ok_or(rule);
        ensure(
            !self.resolution.is_zero() && self.resolution <= hour,
            "the resolution is 1 ns to 1 hour",
        )?;
        ensure((2..=4096).contains(&self.fan_out), "the fan-out is 2 to 4,096")?;
        ensure(self.wake_gap <= hour, "the wake gap is at most 1 hour")?;
        ensure(self.slack <= Some(hour), "the slack is at most 1 hour")?;
        ensure((1..=1_000_000_000).contains(&self.max_timers), "max_timers is 1 to a billion")?;
        ensure(self.max_timers_per_topic > 0, "max_timers_per_topic is at least 1")?;
        let most = self.max_timers.min(self.max_timers_per_topic);
        ensure(
            self.reserved.iter().all(|reserved| reserved.1 <= most),
            "more room is reserved than the limits allow",
        )?;
        let (resolution, bits) = (saturating_nanos(self.resolution), self.fan_out.ilog2());
        Ok(Limits {
            geometry: Geometry { resolution, bits },
            timers: self.max_timers,
            per_topic: self.max_timers_per_topic,
            record_lateness: self.record_lateness,
        })
    }
}
