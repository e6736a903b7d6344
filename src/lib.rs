//! Timers, cron and supervised jobs for actix.

mod error;
mod schedule;

pub use error::{Error, Refused, StartError};
pub use schedule::{Cron, CronError, Deadline, Missed, Once, Overlap, Repeating, Retry, When};
