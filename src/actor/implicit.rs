//! The actors that the crate starts by itself. They keep only waits, and nobody can send them a message.
//!
//! A *shared* one has a thread of its own, and there is at most one for each clock. It serves the
//! threads that are not arbiters, and is the *standby* for the waits of actors that have stopped.
//! It stops when its last handle is dropped.

use std::{
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    builder::TimerBuilder,
    driver::Driver,
    handle::{Timers, TimersInner},
};
use crate::{
    clock::{Clock, spawn_detached},
    panic::contain,
};

/// After the system has refused a thread or a descriptor, it is not asked again for this long.
const RETRY: Duration = Duration::from_millis(100);

struct SharedActors {
    running: Vec<Weak<TimersInner>>,
    failed_at: Option<Instant>,
}

static SHARED: Mutex<SharedActors> =
    Mutex::new(SharedActors { running: Vec::new(), failed_at: None });

impl Timers {
    /// The shared actor on a clock, which is started if need be. `None` while the system has no
    /// thread or descriptor for it.
    pub(crate) fn shared(clock: &Clock) -> Option<Timers> {
        let mut shared = SHARED.lock();
        shared.running.retain(|actor| actor.strong_count() > 0);
        let serves = |actor: &Timers| actor.clock().is_same(clock) && !actor.waits().is_closed();
        let running = shared.running.iter().filter_map(Weak::upgrade).map(Timers).find(serves);
        if running.is_some() || shared.failed_at.is_some_and(|at| at.elapsed() < RETRY) {
            return running;
        }
        let (timers, make_driver) = TimerBuilder::prepare_default(clock.clone());
        let Err(error) = spawn_detached("chime-timers", make_driver) else {
            shared.running.push(Arc::downgrade(&timers.0));
            return Some(timers);
        };
        shared.failed_at = Some(Instant::now());
        drop(shared);
        tracing::error!(%error, "no TimerActor can start; waits poll the clock until one does");
        None
    }

    /// The actor that takes over this one's waits. This handle keeps it running from then on.
    pub(crate) fn standby(&self) -> Option<Timers> {
        self.0.standby.get().cloned().or_else(|| {
            let shared = Timers::shared(self.clock())?;
            Some(self.0.standby.get_or_init(|| shared).clone())
        })
    }

    /// A handle whose actor never ran, so that each of its waits looks for the standby.
    pub(crate) fn stopped() -> Timers {
        TimerBuilder::prepare_default(Clock::system()).0
    }

    /// Starts an actor as a task of the current runtime, which it ends with.
    pub(crate) fn on_this_runtime() -> Option<Timers> {
        let (timers, make_driver) = TimerBuilder::prepare_default(Clock::system());
        // tokio panics, and offers no test, without an I/O driver.
        let spawn = || make_driver().map(|driver| tokio::spawn(WaitsOnly(driver)));
        contain(spawn).ok()?.ok().map(|_| timers)
    }
}

/// The task of an actor that gets no messages. It needs no `LocalSet`, which a task that
/// `tokio::spawn` put on an arbiter does not have.
struct WaitsOnly(Driver);

// SAFETY: what may not be `Send` in a driver is the engine's payloads and receivers. They all arrive
// in messages, and the address of this actor is given to nothing that sends one.
unsafe impl Send for WaitsOnly {}

impl Future for WaitsOnly {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        Pin::new(&mut self.0).poll(cx).map(drop)
    }
}
