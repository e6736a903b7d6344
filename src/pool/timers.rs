//! A pool's timeouts, retries, restarts and grace periods.
//!
//! A pool outlives its `TimerActor` by a graceful shutdown. The deadlines that are left then move
//! to the standby actor of the system clock, and run out in real time.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{
    actor::{Timers, WeakTimers},
    clock::Clock,
    error::Error,
    wait::Callback,
};

pub(super) struct PoolTimers {
    pub(super) main: WeakTimers,
    standby: Arc<Mutex<Option<Timers>>>,
}

/// Cancelled when dropped. Neither making nor dropping one runs its closure, so both are safe under
/// the pool's lock.
pub(super) struct PoolTimer {
    /// Dropped first, so that a callback which is under way finds itself unwanted.
    _on_standby: Arc<OnceLock<Callback>>,
    _on_main: Callback,
}

impl PoolTimers {
    pub(super) fn new(main: WeakTimers) -> Self {
        PoolTimers { main, standby: Arc::default() }
    }

    pub(super) fn after(&self, delay: Duration, run: impl FnOnce() + Send + 'static) -> PoolTimer {
        let (on_standby, standby, set) =
            (Arc::new(OnceLock::new()), self.standby.clone(), Instant::now());
        let wanted = Arc::downgrade(&on_standby);
        let callback = move |result: Result<(), Error>| match (wanted.upgrade(), result) {
            (None, _) => {}
            (Some(_), Ok(())) => run(),
            (Some(on_standby), Err(_)) => {
                let mut standby = standby.lock();
                match standby.take().or_else(|| Timers::shared(&Clock::system())) {
                    Some(timers) => {
                        let left = delay.saturating_sub(set.elapsed()).into();
                        let run = |result: Result<(), Error>| result.map_or((), |()| run());
                        on_standby.get_or_init(|| {
                            Callback::at(&standby.insert(timers).weak(), left, run)
                        });
                    }
                    None => tracing::error!("a pool cannot keep a deadline"),
                }
            }
        };
        PoolTimer {
            _on_standby: on_standby,
            _on_main: Callback::at(&self.main, delay.into(), callback),
        }
    }

    /// Lets the standby stop once it has nothing left to time.
    pub(super) fn release(&self) {
        self.standby.lock().take();
    }
}
