//! The metrics that are recorded as things happen. Those that are read from stats are in `metrics.rs`.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use metrics::{Histogram, histogram};

/// The `metrics` crate cannot say whether a recorder listens, and making labels for none is not free.
static IS_ON: AtomicBool = AtomicBool::new(false);

pub(crate) fn turn_on() {
    IS_ON.store(true, Relaxed);
}

pub(crate) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// Records how long an attempt in a pool took, when it is dropped.
pub(super) struct AttemptTimer(Histogram, Instant);

impl AttemptTimer {
    pub(super) fn start(pool: &str, late: Option<Duration>) -> Self {
        let labels = [("pool", pool.to_owned())];
        late.inspect(|&late| histogram!("chime_pool_lateness_seconds", &labels).record(late));
        AttemptTimer(histogram!("chime_pool_duration_seconds", &labels), Instant::now())
    }
}

impl Drop for AttemptTimer {
    fn drop(&mut self) {
        self.0.record(self.1.elapsed());
    }
}
