//! A pool's timers, some of which must go off even after its `TimerActor` has stopped.

use std::{
    sync::mpsc::{self, RecvTimeoutError, SyncSender, TryRecvError},
    thread,
    time::{Duration, Instant},
};

use crate::{
    actor::{Call, WeakTimers},
    engine::Quota,
};

/// Cancelled when dropped. Neither making nor dropping one runs its callback, so both are safe
/// under the pool's lock.
pub(super) struct Alarm {
    call: Option<(Call, WeakTimers)>,
    wanted: Option<SyncSender<()>>,
}

/// What an alarm does if the `TimerActor` stops first, and so shuts the pool down.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Orphaned {
    /// For a timeout, a restart or a grace period. There are about as many as workers.
    WaitsOnAThread,
    /// For a retry, which the shutdown drops.
    Ends,
}

impl Alarm {
    pub(super) fn after(
        timers: &WeakTimers,
        delay: Duration,
        orphaned: Orphaned,
        ring: impl FnOnce() + Send + 'static,
    ) -> Self {
        let (wanted, cancelled) = mpsc::sync_channel(0);
        let set = Instant::now();
        let callback = move |result: Result<(), crate::Error>| match result {
            _ if cancelled.try_recv() == Err(TryRecvError::Disconnected) => {}
            Ok(()) => ring(),
            Err(_) if orphaned == Orphaned::Ends => {}
            Err(_) => {
                let wait = move || {
                    if cancelled.recv_timeout(delay.saturating_sub(set.elapsed()))
                        == Err(RecvTimeoutError::Timeout)
                    {
                        ring();
                    }
                };
                if let Err(error) = thread::Builder::new().name("chime-alarm".into()).spawn(wait) {
                    tracing::error!(%error, "a pool has lost its TimerActor and cannot keep a deadline");
                }
            }
        };
        let call = match timers.upgrade() {
            Some(strong) => {
                Some((strong.call_at(delay.into(), Quota::None, callback), timers.clone()))
            }
            None => {
                callback(Err(crate::Error::ShutDown));
                None
            }
        };
        Alarm { call, wanted: Some(wanted) }
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.wanted = None;
        if let Some((call, timers)) = self.call.take()
            && let Some(timers) = timers.upgrade()
        {
            call.cancel(&timers);
        }
    }
}
