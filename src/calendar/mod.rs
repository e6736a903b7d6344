//! Schedules that follow the calendar of a zone.
//!
//! A cron pattern (`cron`) or a recurrence rule (`rule`) is a set of local times, `timeline` makes
//! instants of those, and `exclusions` skips or moves some. Each step is a `set::TimeSet`, which is
//! searched from either end and counted without being listed. `any` puts them together. `ical`
//! reads the syntax of calendar files, and `file` makes rules and holidays of their events.

mod any;
mod bits;
mod builder;
mod civil;
mod cron;
pub(crate) mod english;
mod error;
mod exclusions;
mod file;
mod ical;
mod limits;
mod rule;
mod runs;
#[cfg(feature = "serde")]
mod serde;
mod set;
#[cfg(test)]
mod tests;
mod timeline;
mod warning;
mod zone;

pub use any::Calendar;
pub use builder::CalendarBuilder;
pub use cron::{Cron, CronError, Dialect};
pub use error::CalendarError;
pub use exclusions::Exclusions;
pub use file::{CalendarEvent, CalendarEventKind, CalendarFile};
pub(crate) use runs::Runs;
pub use warning::CalendarWarning;
#[cfg(feature = "serde")]
pub(crate) use zone::{UTC, Zone};
