//! One thing that needs a person.

use std::fmt;

use jiff::Timestamp;

/// How soon a [`Concern`] needs a person. The greatest is the worst.
///
/// ```
/// use actix_chime::durable::Severity;
///
/// assert!(Severity::Urgent > Severity::Warning && Severity::Warning > Severity::Note);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Severity {
    /// It is worth knowing, and needs nobody.
    Note,
    /// It should be looked at today.
    Warning,
    /// Work is being lost or left undone, and nobody asked for that.
    Urgent,
}

impl Severity {
    /// Such as `urgent`.
    pub fn as_str(self) -> &'static str {
        match self {
            Severity::Urgent => "urgent",
            Severity::Warning => "warning",
            Severity::Note => "note",
        }
    }
}

/// What a [`Concern`] is about.
///
/// [`Jobs::health`](crate::durable::Jobs::health) has an example.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum ConcernKind {
    /// The store could not be asked, so nothing else is known.
    StoreDown,
    /// Jobs are due, and no replica that is alive handles their name.
    NoHandler,
    /// A name's last three attempts have failed, or half of twenty or more in the last hour, and some are to be retried.
    AttemptsFailing,
    /// A declared job has not succeeded since an occurrence that was due a while ago: its period, but from five minutes
    /// to an hour, plus twice as long as its runs have taken.
    ScheduleOverdue,
    /// Jobs have failed for good, with one cause.
    Failures,
    /// Jobs wait because a payload, a step's result or a signal does not decode.
    Unreadable,
    /// Messages from the application's transactions have been refused. Signals that no job has received are a note.
    RefusedMessages,
    /// An attempt has run for five times as long as its name's recent ones, and at least five minutes. If none is
    /// known, that is half an hour.
    Hanging,
    /// A job has been due for over a minute.
    Backlog,
    /// A replica has died in the last quarter of an hour.
    DeadReplica,
    /// Jobs are paused. That is a note at first, and a warning after an hour.
    Pause,
    /// The replicas were built with different versions of this crate.
    MixedVersions,
}

impl ConcernKind {
    /// Such as `no_handler`.
    pub fn as_str(self) -> &'static str {
        match self {
            ConcernKind::StoreDown => "store_down",
            ConcernKind::NoHandler => "no_handler",
            ConcernKind::AttemptsFailing => "attempts_failing",
            ConcernKind::ScheduleOverdue => "schedule_overdue",
            ConcernKind::Failures => "failures",
            ConcernKind::Unreadable => "unreadable",
            ConcernKind::RefusedMessages => "refused_messages",
            ConcernKind::Hanging => "hanging",
            ConcernKind::Backlog => "backlog",
            ConcernKind::DeadReplica => "dead_replica",
            ConcernKind::Pause => "pause",
            ConcernKind::MixedVersions => "mixed_versions",
        }
    }
}

/// One thing that [`Jobs::health`](crate::durable::Jobs::health) has found. Its words may change in any release.
///
/// [`Jobs::health`](crate::durable::Jobs::health) has an example.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Concern {
    /// What it is about.
    pub kind: ConcernKind,
    /// How soon it needs a person.
    pub severity: Severity,
    /// The name of the jobs, if it is about one name's.
    pub name: Option<String>,
    /// The key, if it is about one job.
    pub key: Option<String>,
    /// What is wrong, as a headline.
    pub what: String,
    /// Its cause, or the figures behind it. It may quote a job's error.
    pub cause: String,
    /// Since when it has been so, as far as the store shows.
    pub since: Option<Timestamp>,
    /// Of two of one kind, the one with more comes first.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) weight: i64,
}

impl Concern {
    pub(super) fn new(
        kind: ConcernKind,
        what: String,
        cause: String,
        since: Option<Timestamp>,
    ) -> Self {
        use ConcernKind::{Backlog, DeadReplica, Hanging, MixedVersions, Pause};
        let severity = match kind {
            Hanging | Backlog | DeadReplica => Severity::Warning,
            Pause | MixedVersions => Severity::Note,
            _ => Severity::Urgent,
        };
        let weight = since.map_or(0, |since| -since.as_second());
        Concern { kind, severity, name: None, key: None, what, cause, since, weight }
    }

    pub(super) fn about(self, name: &str, key: Option<&str>) -> Self {
        Concern { name: Some(name.into()), key: key.map(Into::into), ..self }
    }
}

impl fmt::Display for Concern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.what, self.cause)
    }
}
