//! Timer ids that are never mistaken for one another.

use std::{
    fmt,
    sync::atomic::{AtomicU64, Ordering},
};

const INDEX_BITS: u32 = 22;

/// The most topics one engine holds at a time.
pub(crate) const MAX_LANES: usize = (1 << INDEX_BITS) - 1;

/// What gives out ids: a serial number that is unique in the process, and for a lane its index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Issuer(u64);

impl Issuer {
    pub(crate) fn fresh(index: u32) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        Issuer(SERIAL.fetch_add(1, Ordering::Relaxed) << INDEX_BITS | u64::from(index))
    }

    /// For waits and jobs that no engine holds.
    pub(crate) fn detached() -> Self {
        Issuer::fresh(MAX_LANES as u32)
    }

    pub(crate) fn index(self) -> u32 {
        self.0 as u32 & MAX_LANES as u32
    }
}

/// Names one timer, or one posted job.
///
/// Once its timer is gone an id matches no other, in this `TimerActor` or any other in the process.
/// It means nothing in another process. It serializes as the text it prints.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TimerId {
    pub(crate) issuer: Issuer,
    pub(crate) generation: u32,
    pub(crate) index: u32,
}

impl TimerId {
    /// The `number`th id of an issuer that is no lane.
    pub(crate) fn numbered(issuer: Issuer, number: u64) -> Self {
        TimerId { issuer, generation: (number >> 32) as u32, index: number as u32 }
    }

    /// The number that it was made with, if that was by this issuer.
    pub(crate) fn number_in(self, issuer: Issuer) -> Option<u64> {
        (self.issuer == issuer).then(|| u64::from(self.generation) << 32 | u64::from(self.index))
    }
}

impl fmt::Display for TimerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.issuer.0 >> INDEX_BITS, self.index, self.generation)
    }
}

impl fmt::Debug for TimerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TimerId({self})")
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for TimerId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
