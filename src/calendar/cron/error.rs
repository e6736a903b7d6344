//! Why a cron schedule was refused.

use super::{
    dialect::Dialect,
    field::{Field, MAX_LEN},
};
use crate::calendar::zone::UnknownZone;

/// The reason a cron pattern or its zone was refused.
///
/// The message gives the cause and, where one field is at fault, that field and the part of it
/// that is wrong. Its wording may change between releases.
///
/// # Examples
///
/// ```
/// let refusal = "*/90 * * * *".parse::<actix_chime::Cron>().unwrap_err();
/// assert_eq!(refusal.to_string(), "minute field `*/90`: the step must be from 1 to 60");
/// ```
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct CronError(Cause);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum Cause {
    #[error("the pattern is empty")]
    Empty,
    #[error("the pattern is {0} bytes long, and the limit is {MAX_LEN}")]
    TooLong(usize),
    #[error("the pattern has more than one line")]
    SeveralLines,
    #[error("the character {0:?} is no plain space, and does not part two fields")]
    OddSpace(char),
    #[error("expected {expected}, but found {found}")]
    FieldCount { expected: &'static str, found: usize },
    #[error(
        "unknown nickname {0}: expected one of @yearly, @annually, @monthly, @weekly, @daily, \
         @midnight and @hourly, on its own, or @every and a duration"
    )]
    Nickname(String),
    #[error("{} field `{}`: {flaw}", field.name(), entry.escape_default())]
    Entry { field: Field, entry: String, flaw: Flaw },
    #[error(
        "in the {0} dialect exactly one of the day-of-month and day-of-week fields must be `?`"
    )]
    OneDayField(Dialect),
    #[error("the rate {0} is not understood; expected the like of {1}")]
    Rate(String, &'static str),
    #[error("a rate must be a whole number of seconds, from 1 second to 500 years")]
    RateRange,
    #[error("`M` could be months or minutes: write `m` for minutes, or a pattern for months")]
    MonthsOrMinutes,
    #[error("unknown dialect {0}: expected crontab, quartz, spring, aws or chime")]
    Dialect(String),
    #[error(
        "schedulers disagree about this pattern: {0}. Name its dialect, as a setting or with a \
         prefix such as `CRON_DIALECT=chime`"
    )]
    NeedsDialect(String),
    #[error("the text is in the {0} dialect, and not in {1}")]
    OtherDialect(Dialect, Dialect),
    #[error("the text names its {0} twice")]
    Twice(&'static str),
    #[error("this looks like {0}")]
    LooksLike(Foreign),
    #[error("the pattern never matches: no date fits its day, month and year fields")]
    NoDate,
    #[error("the pattern never matches: the clocks in {0} skip every time that it names")]
    AlwaysSkipped(String),
    #[error(transparent)]
    Zone(#[from] UnknownZone),
}

/// What is wrong with one entry of a field's list.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum Flaw {
    #[error("the character {0:?} is not printable ASCII")]
    Character(char),
    #[error("the list has an empty entry")]
    EmptyEntry,
    #[error("`*` and `?` cannot be part of a list")]
    WildcardInList,
    #[error("in this dialect a weekday with `L` or `#` cannot be part of a list")]
    NthInList,
    #[error("a value is out of range ({0} to {1})")]
    OutOfRange(i64, i64),
    #[error("the step must be from 1 to {0}")]
    Step(i64),
    #[error("the number after `#` must be from 1 to 5")]
    Nth,
    #[error("the range runs backwards")]
    Backwards,
    #[error("7 is the end of the week; to start from Sunday, write 0")]
    StartsAtSeven,
    #[error(
        "`H` is Jenkins's way to spread jobs out; write a number, and give the schedule `jitter`"
    )]
    Hashed,
    #[error("not understood; expected {0}")]
    Form(&'static str),
}

/// Another kind of text, which is no cron pattern.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum Foreign {
    #[error("a line of a crontab file; leave out the user, command or comment, from {0} on")]
    CrontabLine(String),
    #[error("a systemd calendar event; write a cron pattern, such as `15 2 * * *` for 02:15")]
    Systemd,
    #[error("a recurrence rule, which `Calendar::new` reads")]
    Rule,
    #[error("an AWS pattern; put `cron(` and `)` around it, or name the aws dialect")]
    BareAws,
    #[error("an AWS one-time schedule; use `Schedule::at`")]
    AwsOnce,
}

impl From<Cause> for CronError {
    fn from(cause: Cause) -> Self {
        CronError(cause)
    }
}
