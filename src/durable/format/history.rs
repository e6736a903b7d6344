//! What has become of each occurrence, as it is kept and published.

use std::{fmt, sync::Arc};

use super::time::Micros;

/// The most bytes of an error's text that are kept.
const MAX_ERROR: usize = 4096;

/// What became of an attempt, or of occurrences that had none.
///
/// ```
/// assert_eq!(actix_chime::durable::RunOutcome::TakenOver.as_str(), "taken_over");
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RunOutcome {
    /// The attempt succeeded.
    Finished,
    /// The attempt failed, and another was to follow.
    Retrying,
    /// The occurrence failed for good.
    Failed,
    /// A shutdown stopped the attempt and handed it back.
    Interrupted,
    /// The attempt's lease ran out, because its replica died or stalled.
    TakenOver,
    /// The job was cancelled, or was replaced while the attempt ran. The attempt's result was ignored.
    Cancelled,
    /// The occurrences were late, and the job's [`Missed`](crate::Missed) policy left them out, or a
    /// failure stopped the job while they waited.
    Missed,
    /// The occurrences came while an earlier run was unfinished.
    Skipped,
    /// The occurrences came during a pause, and the job's `Missed` policy left them out.
    Paused,
    /// The attempt asked to be tried again later.
    Snoozed,
    /// A later release recorded something that this one does not know.
    Unknown,
    /// The workflow gave up its worker, to wait for a time, a signal or its children.
    Waiting,
}

impl RunOutcome {
    pub(crate) fn parse(text: &str) -> Self {
        use RunOutcome::*;
        let known = [
            Finished,
            Retrying,
            Failed,
            Interrupted,
            TakenOver,
            Cancelled,
            Missed,
            Skipped,
            Paused,
            Snoozed,
            Waiting,
        ];
        known.into_iter().find(|it| it.as_str() == text).unwrap_or(Unknown)
    }

    /// One word for it, such as `finished` or `taken_over`, which is also how it prints and is stored.
    pub fn as_str(self) -> &'static str {
        match self {
            RunOutcome::Finished => "finished",
            RunOutcome::Retrying => "retrying",
            RunOutcome::Failed => "failed",
            RunOutcome::Interrupted => "interrupted",
            RunOutcome::TakenOver => "taken_over",
            RunOutcome::Cancelled => "cancelled",
            RunOutcome::Missed => "missed",
            RunOutcome::Skipped => "skipped",
            RunOutcome::Paused => "paused",
            RunOutcome::Snoozed => "snoozed",
            RunOutcome::Waiting => "waiting",
            RunOutcome::Unknown => "unknown",
        }
    }
}

impl fmt::Display for RunOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for RunOutcome {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// A history entry, but for its job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Record {
    pub(crate) outcome: RunOutcome,
    /// Of the first occurrence, if it stands for several.
    pub(crate) due: Micros,
    pub(crate) count: u64,
    /// From 1, or 0 for occurrences that had none.
    pub(crate) attempt: u32,
    /// It is the first start of its run, and not one after a wait or an action. This is not stored.
    pub(crate) is_first: bool,
    /// Known only if the replica that made the attempt reported its end.
    pub(crate) started: Option<Micros>,
    pub(crate) ended: Micros,
    pub(crate) error: Option<String>,
    pub(crate) replica: Option<Arc<str>>,
}

impl Record {
    pub(crate) fn not_run(outcome: RunOutcome, due: Micros, count: u64, ended: Micros) -> Self {
        Record {
            outcome,
            due,
            count,
            attempt: 0,
            is_first: false,
            started: None,
            ended,
            error: None,
            replica: None,
        }
    }
}

/// PostgreSQL refuses NUL in text, and an error that cannot be stored would block its whole batch.
pub(crate) fn storable(error: &str) -> String {
    let error = error.replace('\0', "\u{fffd}");
    error[..error.floor_char_boundary(MAX_ERROR)].to_owned()
}
