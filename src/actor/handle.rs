//! The handle to a running `TimerActor`.

use std::{
    ops::Deref,
    sync::{Arc, OnceLock},
    time::Instant,
};

use actix::Addr;
use jiff::Timestamp;
use tokio::sync::Semaphore;

use super::{TimerActor, WaitTable};
use crate::{
    clock::Clock,
    schedule::{Base, time::timestamp},
};

/// How many messages [`Timers::submit`] lets wait in the mailbox.
pub(super) const ROOM: usize = 8192;

/// The address of a [`TimerActor`], together with its clock.
///
/// It dereferences to `Addr<TimerActor>`, so `send` and `do_send` work as usual. Cloning is cheap.
#[derive(Debug, Clone)]
pub struct Timers(pub(super) Arc<TimersInner>);

#[derive(Debug)]
pub(super) struct TimersInner {
    addr: Addr<TimerActor>,
    clock: Clock,
    waits: Arc<WaitTable>,
    room: Arc<Semaphore>,
    /// Where its waits go on, once its actor has stopped.
    pub(super) standby: OnceLock<Timers>,
}

impl Timers {
    pub(super) fn new(addr: Addr<TimerActor>, clock: Clock, waits: Arc<WaitTable>) -> Self {
        let room = Arc::new(Semaphore::new(ROOM));
        Timers(Arc::new(TimersInner { addr, clock, waits, room, standby: OnceLock::new() }))
    }

    /// A clone with a reference count of its own, for one thread to clone without contending.
    pub(crate) fn for_this_thread(&self) -> Self {
        let copy = Timers::new((**self).clone(), self.0.clock.clone(), self.0.waits.clone());
        // This keeps the original, by which a shared actor is found.
        copy.0.standby.get_or_init(|| self.clone());
        copy
    }

    /// The actor's monotonic time: `Instant::now()`, or that of its manual clock.
    pub fn now(&self) -> Instant {
        self.0.clock.instant()
    }

    /// The actor's wall time: the system's, or that of its manual clock.
    pub fn wall_time(&self) -> Timestamp {
        timestamp(self.0.clock.now().on(Base::Wall))
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.0.clock
    }

    pub(crate) fn waits(&self) -> &WaitTable {
        &self.0.waits
    }

    pub(super) fn room(&self) -> &Arc<Semaphore> {
        &self.0.room
    }

    pub(crate) fn weak(&self) -> WeakTimers {
        WeakTimers { clock: self.0.clock.clone(), waits: self.0.waits.clone() }
    }
}

impl Deref for Timers {
    type Target = Addr<TimerActor>;

    fn deref(&self) -> &Addr<TimerActor> {
        &self.0.addr
    }
}

/// A handle that does not keep the actor running.
#[derive(Debug, Clone)]
pub(crate) struct WeakTimers {
    pub(crate) clock: Clock,
    pub(crate) waits: Arc<WaitTable>,
}
