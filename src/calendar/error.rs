//! Why a calendar was refused.

use super::{cron::CronError, limits::*, zone::UnknownZone};

/// The reason a [`Calendar`](crate::Calendar), or its [`Exclusions`](crate::Exclusions), was
/// refused.
///
/// The message gives the cause and, where one line of a text is at fault, that line's number. Its
/// wording may change between releases.
///
/// # Examples
///
/// ```
/// let text = "DTSTART:20270316T090000\nRRULE:FREQ=DAILY;BYHOUR=24";
/// let refusal = text.parse::<actix_chime::Calendar>().unwrap_err();
/// assert_eq!(refusal.to_string(), "line 2: BYHOUR must be from 0 to 23, but is `24`");
/// ```
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct CalendarError(Problem);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Problem {
    #[error(transparent)]
    Cron(#[from] CronError),
    #[error(transparent)]
    Zone(#[from] UnknownZone),
    #[error("line {0}: {1}")]
    Line(usize, Box<Problem>),

    #[error("the text is {0} bytes long, and the limit is {MAX_TEXT}")]
    TooLong(usize),
    #[error("the text is UTF-16 without a byte order mark, or is no text; save it as UTF-8")]
    NotUtf8,
    #[error("expected NAME:VALUE, but found {0}")]
    NoProperty(String),
    #[error("unknown property {0}: expected DTSTART, RRULE, RDATE or EXDATE")]
    UnknownProperty(String),
    #[error("{0} has no END; is the text cut short?")]
    Unclosed(String),
    #[error("{0} has no BEGIN")]
    Unopened(String),
    #[error("{0} is given more than once")]
    Repeated(String),
    #[error("{0} is not supported")]
    Unsupported(&'static str),
    #[error("DTSTART is missing: add a line such as DTSTART:20270316T090000")]
    NoStart,
    #[error("the text has no event")]
    NoEvent,
    #[error("expected one event, but found {0}: {1}; choose one with `CalendarFile`")]
    SeveralEvents(usize, String),
    #[error("no event has the title {0}; the file has {1}")]
    UnknownTitle(String, String),
    #[error("{0} events have the title {1}; choose among `CalendarFile::events`")]
    SharedTitle(usize, String),
    #[error("the event is marked as cancelled; to use its times, remove its STATUS")]
    Cancelled,
    #[error("{0} has no zone, and could be in UTC as DTSTART is, or in {1}; give it a Z or a TZID")]
    UnclearZone(String, String),
    #[error("DTSTART is a date, so the rule can have no time of day; give DTSTART a time")]
    TimesOnDate,
    #[error("calendars disagree about BYWEEKNO without a day; add a BYDAY, such as BYDAY=MO")]
    WeekWithoutDay,
    #[error("the VTIMEZONE {0} cannot be used: {1}")]
    Definition(String, String),
    #[error("expected a date such as 20270316 or a time such as 20270316T090000, but found {0}")]
    Stamp(String),
    #[error("{0} is outside the years 1 to 5000")]
    Year(String),
    #[error("expected a duration in days or weeks, such as P1D, but found {0}")]
    Length(String),

    #[error("the rule is {0} bytes long, and the limit is {MAX_RULE}")]
    RuleTooLong(usize),
    #[error("unknown rule part {0}")]
    UnknownPart(String),
    #[error("{name} must be {expected}, but is {value}")]
    Value { name: String, expected: String, value: String },
    #[error("RFC 5545 forbids {0}")]
    Forbidden(&'static str),
    #[error("the rule never matches: no time fits all of its parts")]
    NeverMatches,
    #[error("the schedule never runs: every occurrence is excluded")]
    AllExcluded,

    #[error("there are more than {0} {1}, which is the limit")]
    TooMany(usize, &'static str),
    #[error("the calendar has no all-day events that are days off")]
    NoHolidays,
    #[error(
        "expected a date such as 2027-12-24, a range such as 2027-12-24..2027-12-26, a weekday, or \
         a window such as 22:00-06:00, but found {0}"
    )]
    Exclusion(String),
    #[error("exclusions must be the last lines, but {0} follows them")]
    AfterExclusions(String),
    #[error("the range {0} ends before it starts")]
    Backwards(String),
    #[error("the daily window from {0} ends when it starts")]
    EmptyWindow(String),
    #[error("runs can be moved only if they are at times of day, and at most {MAX_MOVED} a day")]
    TooManyToMove,
    #[error("{0}")]
    Builder(&'static str),
}

impl Problem {
    pub(super) fn on_line(self, line: usize) -> Problem {
        Problem::Line(line, Box::new(self))
    }
}

pub(super) fn at_most(limit: usize, what: &'static str, count: usize) -> Result<(), Problem> {
    if count > limit { Err(Problem::TooMany(limit, what)) } else { Ok(()) }
}

impl From<Problem> for CalendarError {
    fn from(problem: Problem) -> Self {
        CalendarError(problem)
    }
}

impl From<CronError> for CalendarError {
    fn from(error: CronError) -> Self {
        CalendarError(error.into())
    }
}
