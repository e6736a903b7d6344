//! Where jobs are kept. A store locks, reads and writes rows, and decides nothing.

mod database;
mod inbox;
mod job_columns;
mod location;
mod migrations;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "dashboard")]
mod samples;
mod scan;
#[cfg(feature = "sqlite")]
mod sqlite;
mod summaries;

pub(super) use database::{
    Database, LONGEST_POLL, Outlook, Pruned, Reply, ResultRead, Retention, Traits, User,
};
pub(super) use inbox::{InboxPage, InboxScan, RefusedRow};
pub use location::Store;
#[cfg(feature = "postgres")]
pub use postgres::PostgresConfig;
#[cfg(feature = "dashboard")]
pub(crate) use samples::SampleRow;
pub(super) use scan::{HistoryCursor, HistoryScan, Scan, Tally};
pub(super) use summaries::ActivityScan;
