//! What an action does to a job, as its caller is told.

use std::{borrow::Cow, fmt};

use crate::durable::format::JobState;

/// Whether an [`Action`](crate::durable::Action) changed its job, and if not, why. It prints as a
/// sentence.
///
/// [`Jobs::act`](crate::durable::Jobs::act) has an example.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Acted {
    /// The job has changed.
    Changed,
    /// It was so already.
    Unchanged,
    /// There is no such job.
    NotFound,
    /// The action does not apply to the job, which is in this state. Nothing has changed.
    WrongState(JobState),
    /// The action does not fit the job's schedule. Nothing has changed.
    Refused(Refusal),
}

/// Why an action does not fit a job's schedule. It prints as a sentence that says what to do instead.
///
/// ```
/// use actix_chime::durable::Refusal;
///
/// assert!(Refusal::BackfillUnderWay.to_string().contains("Stop it first"));
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// A job that runs once, or after a fixed delay, has no past times to backfill.
    NoPastTimes,
    /// The range of a backfill has no occurrence that the schedule has passed.
    EmptyRange,
    /// The job has another backfill under way.
    BackfillUnderWay,
    /// The new time is after the end of the schedule.
    PastEnd,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Refusal::NoPastTimes => {
                "Only a calendar or a fixed rate has past times. Run the job now instead."
            }
            Refusal::EmptyRange => {
                "The range has no past occurrence. Choose a wider or an earlier one."
            }
            Refusal::BackfillUnderWay => {
                "Another backfill is under way. Stop it first, or let it end."
            }
            Refusal::PastEnd => "The schedule ends before that time. Choose an earlier one.",
        })
    }
}

impl fmt::Display for Acted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Acted::Changed => f.write_str("The job has changed."),
            Acted::Unchanged => f.write_str("It is so already."),
            Acted::NotFound => f.write_str("There is no such job."),
            Acted::WrongState(state) => {
                write!(f, "That does not apply to this {} job.", state.as_str())
            }
            Acted::Refused(refusal) => refusal.fmt(f),
        }
    }
}

/// What an action does to a job: which runs it adds, moves or ends. It prints as a sentence or two.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Effect {
    acted: Acted,
    /// `None` leaves the words to `acted`.
    text: Option<Cow<'static, str>>,
    runs: u64,
    skipped: u64,
    ends_schedule: bool,
    /// It removes a job whose attempt is running.
    pub(crate) stops_attempt: bool,
}

impl From<Acted> for Effect {
    fn from(acted: Acted) -> Self {
        Effect {
            acted,
            text: None,
            runs: 0,
            skipped: 0,
            ends_schedule: false,
            stops_attempt: false,
        }
    }
}

impl Effect {
    pub(super) fn changed(text: impl Into<Cow<'static, str>>) -> Self {
        Effect { text: Some(text.into()), ..Acted::Changed.into() }
    }

    /// A change that adds so many runs, or brings them forward to now.
    pub(super) fn starting(runs: u64, text: impl Into<Cow<'static, str>>) -> Self {
        Effect { runs, ..Effect::changed(text) }
    }

    pub(super) fn refused(refusal: Refusal) -> Self {
        Acted::Refused(refusal).into()
    }

    pub(super) fn skipping(self, skipped: u64) -> Self {
        Effect { skipped, ..self }
    }

    pub(super) fn removing(self, ends_schedule: bool, stops_attempt: bool) -> Self {
        Effect { ends_schedule, stops_attempt, ..self }
    }

    /// Whether the job changes, and if not, why.
    pub(crate) fn acted(&self) -> Acted {
        self.acted
    }

    /// How many runs it adds, or brings forward to now.
    pub(crate) fn runs(&self) -> u64 {
        self.runs
    }

    /// How many occurrences get no run because of it.
    pub(crate) fn skipped(&self) -> u64 {
        self.skipped
    }

    /// Whether it removes a repeating job that had occurrences to come.
    pub(crate) fn ends_schedule(&self) -> bool {
        self.ends_schedule
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.text {
            Some(text) => f.write_str(text),
            None => self.acted.fmt(f),
        }
    }
}
