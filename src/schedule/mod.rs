//! What "when" means: deadlines, periods, calendars, missed runs and backoff. Nothing here reads a clock.

pub(crate) mod calendar;
#[cfg(feature = "serde")]
mod config;
mod retry;
mod series;
pub(crate) mod time;
pub(crate) mod trace;
mod when;

pub use calendar::{
    Calendar, CalendarBuilder, CalendarError, CalendarWarning, Cron, CronError, Dialect, Exclusions,
};
pub use retry::Retry;
pub(crate) use series::{Gap, Occurrence, Series};
pub use time::Deadline;
pub(crate) use time::{Base, Now};
pub use trace::TraceContext;
pub(crate) use when::{Attempts, Cadence, Options, Plan};
pub use when::{Missed, Once, Overlap, Repeating, When};
