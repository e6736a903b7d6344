//! What "when" means: deadlines, periods, calendars, missed runs and backoff. Nothing here reads a clock.

pub(crate) mod calendar;
#[cfg(feature = "serde")]
mod config;
mod late;
mod plan;
mod retry;
mod series;
pub(crate) mod time;
pub(crate) mod trace;
mod when;

pub use calendar::{
    Calendar, CalendarBuilder, CalendarError, CalendarEvent, CalendarEventKind, CalendarFile,
    CalendarWarning, Cron, CronError, Dialect, Exclusions,
};
pub use late::{Missed, Overlap};
pub(crate) use plan::{Attempts, Cadence, Options, Plan};
pub use retry::Retry;
pub(crate) use series::{Gap, Occurrence, Series};
pub use time::Deadline;
pub(crate) use time::{Base, CLOCK_CORRECTION, Now};
pub use trace::TraceContext;
pub use when::{Once, Repeating, When};
