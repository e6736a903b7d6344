//! What "when" means: deadlines, periods, cron, missed runs and backoff. Nothing here reads a clock.

mod cron;
mod retry;
mod series;
pub(crate) mod time;
mod when;

pub use cron::{Cron, CronError};
pub use retry::Retry;
pub(crate) use series::{Gap, Occurrence, Series};
pub use time::Deadline;
pub(crate) use time::{Base, Now};
pub(crate) use when::{Attempts, Cadence, Options, Plan};
pub use when::{Missed, Once, Overlap, Repeating, When};
