//! The columns of a job that both stores write, and where a `Row` has their values.
//!
//! The id, the name and the key never change.

use crate::durable::format::{Micros, Row};

/// Reads a column's value off a row.
#[derive(Clone, Copy)]
pub(super) enum Getter {
    Small(fn(&Row) -> i16),
    Number(fn(&Row) -> Option<i64>),
    Time(fn(&Row) -> Option<Micros>),
    Text(fn(&Row) -> Option<&str>),
}
use Getter::{Number, Small, Text, Time};

pub(super) type JobColumn = (&'static str, Getter);

pub(super) const JOB_COLUMNS: [JobColumn; 14] = [
    ("state", Text(|row| Some(row.stage.as_str()))),
    ("priority", Small(|row| row.priority.into())),
    ("generation", Number(|row| Some(row.generation))),
    ("revision", Number(|row| row.revision)),
    ("next_at", Time(|row| row.next_at)),
    ("wake_at", Time(|row| row.wake_at)),
    ("failed_at", Time(|row| row.failed_at)),
    ("forget_at", Time(|row| row.forget_at)),
    ("error", Text(|row| row.error.as_deref())),
    ("progress", Text(|row| row.progress.as_deref())),
    ("paused_at", Time(|row| row.paused_at)),
    ("job_group", Text(|row| row.group.as_deref())),
    ("ready_at", Time(|row| row.ready_at)),
    ("ticket", Number(|row| row.ticket)),
];

impl Getter {
    /// Whether the column has to be written. A new row needs only those that are not null.
    pub(super) fn differs(self, old: Option<&Row>, new: &Row) -> bool {
        match self {
            Small(of) => old.map(of) != Some(of(new)),
            Number(of) => old.and_then(of) != of(new),
            Time(of) => old.and_then(of) != of(new),
            Text(of) => old.and_then(of) != of(new),
        }
    }
}
