//! Work in flight, which keeps a manual clock from moving on.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use super::ManualClock;
use crate::clock::Clock;

/// The work of one receiver. Once the clock has given up on some of it, the clock waits for none
/// of it until all of it has ended.
#[derive(Debug, Default)]
pub(crate) struct Holder(Option<Arc<HolderCounts>>);

/// They change only under the clock's lock.
#[derive(Debug)]
struct HolderCounts {
    clock: ManualClock,
    held: AtomicU64,
    era: AtomicU64,
}

/// The clock waits until this is dropped.
#[derive(Debug, Default)]
#[must_use]
pub(crate) struct Hold(Option<Arc<HolderCounts>>);

impl ManualClock {
    pub(super) fn holder(&self) -> Holder {
        let (held, era) = Default::default();
        Holder(Some(Arc::new(HolderCounts { clock: self.clone(), held, era })))
    }
}

impl Clock {
    pub(crate) fn holder(&self) -> Holder {
        self.manual.as_ref().map(ManualClock::holder).unwrap_or_default()
    }

    pub(crate) fn hold(&self) -> Hold {
        self.holder().hold()
    }
}

impl Holder {
    pub(crate) fn hold(&self) -> Hold {
        Hold(self.0.as_ref().map(HolderCounts::begin))
    }
}

impl HolderCounts {
    fn begin(self: &Arc<Self>) -> Arc<Self> {
        let mut state = self.clock.0.state.lock();
        if self.held.fetch_add(1, Relaxed) == 0 {
            self.era.store(state.era, Relaxed);
        }
        state.holds += u64::from(self.era.load(Relaxed) == state.era);
        state.activity += 1;
        self.clone()
    }

    fn end(&self) {
        let mut state = self.clock.0.state.lock();
        self.held.fetch_sub(1, Relaxed);
        state.holds -= u64::from(self.era.load(Relaxed) == state.era);
        state.activity += 1;
        self.clock.0.changed.notify_waiters();
    }
}

impl Hold {
    pub(super) fn is_held(&self) -> bool {
        self.0.is_some()
    }
}

impl Drop for Hold {
    #[inline]
    fn drop(&mut self) {
        self.0.as_deref().inspect(|counts| counts.end());
    }
}
