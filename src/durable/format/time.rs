//! Times as they are stored.

use std::{
    fmt,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    durable::error::StoreError,
    schedule::{Base, Now, time::timestamp},
};

/// Microseconds since the Unix epoch on the store's clock, which is as fine as PostgreSQL goes.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default, Serialize, Deserialize,
)]
pub(crate) struct Micros(pub(crate) i64);

/// To the second, for people.
impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0}", self.timestamp())
    }
}

impl Micros {
    /// The time of a run that waits only for signals.
    pub(crate) const NEVER: Micros = Micros(i64::MAX);

    /// A clock reading. It rounds down and deadlines round up, so nothing is early.
    pub(crate) fn reading(time: Timestamp) -> Self {
        Micros((crate::schedule::time::wall_nanos(time) / 1000) as i64)
    }

    /// A deadline that a user gave.
    pub(crate) fn checked(time: Timestamp) -> Result<Self, StoreError> {
        let now = Now { nanos: [0; 3], instant: Instant::now(), delays: Base::Wall };
        Ok(Micros::deadline(now.resolve_on(Base::Wall, time.into())?))
    }

    pub(crate) fn deadline(nanos: u64) -> Self {
        Micros(nanos.div_ceil(1000) as i64)
    }

    pub(crate) fn nanos(self) -> u64 {
        u64::try_from(self.0).unwrap_or(0).saturating_mul(1000)
    }

    pub(crate) fn timestamp(self) -> Timestamp {
        timestamp(self.nanos())
    }

    pub(crate) fn plus(self, duration: Duration) -> Self {
        let nanos = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        Micros::deadline(self.nanos().saturating_add(nanos))
    }

    pub(crate) fn minus(self, duration: Duration) -> Self {
        Micros(self.0.saturating_sub(duration.as_micros().try_into().unwrap_or(i64::MAX)))
    }

    pub(crate) fn since(self, earlier: Micros) -> Duration {
        Duration::from_nanos(self.nanos().saturating_sub(earlier.nanos()))
    }
}
