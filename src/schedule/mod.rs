//! What "when" means: deadlines, periods, missed runs and backoff. Nothing here reads a clock.

#[cfg(feature = "serde")]
mod config;
mod late;
mod plan;
mod retry;
mod series;
pub(crate) mod time;
mod when;

pub use late::{Missed, Overlap};
pub(crate) use plan::{Attempts, Cadence, Options, Plan};
pub use retry::Retry;
pub(crate) use series::{Gap, Occurrence, Series};
pub use time::Deadline;
pub(crate) use time::{Base, CLOCK_CORRECTION, Now};
pub use when::{Once, Repeating, When};
