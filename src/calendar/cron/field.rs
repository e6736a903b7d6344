//! A pattern's fields, and what each may hold.

use super::dialect::{Dialect, is_like_quartz};
use crate::calendar::civil::LAST_YEAR;

/// The longest pattern in bytes, not counting white space around it.
pub(super) const MAX_LEN: usize = 512;

/// In the order of a seven-field pattern.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Field {
    Second,
    Minute,
    Hour,
    DayOfMonth,
    Month,
    DayOfWeek,
    Year,
}

impl Field {
    pub(super) fn name(self) -> &'static str {
        match self {
            Field::Second => "second",
            Field::Minute => "minute",
            Field::Hour => "hour",
            Field::DayOfMonth => "day-of-month",
            Field::Month => "month",
            Field::DayOfWeek => "day-of-week",
            Field::Year => "year",
        }
    }

    pub(super) fn bounds(self, dialect: Dialect) -> (i64, i64) {
        match self {
            Field::Second | Field::Minute => (0, 59),
            Field::Hour => (0, 23),
            Field::DayOfMonth => (1, 31),
            Field::Month => (1, 12),
            Field::DayOfWeek => (is_like_quartz(dialect).into(), 7),
            // From the year 1, `27` would pass for 2027 and never run.
            Field::Year => (1970, LAST_YEAR),
        }
    }

    /// How many distinct values the field has.
    pub(super) fn size(self) -> i64 {
        let (min, max) = self.bounds(Dialect::Chime);
        if self == Field::DayOfWeek { 7 } else { max - min + 1 }
    }

    pub(super) fn expected(self) -> &'static str {
        match self {
            Field::DayOfMonth => {
                "`*`, `?`, a number, a range, a step, `L`, `LW`, or the like of `L-3` or `15W`"
            }
            Field::Month => "`*`, a number, `JAN` to `DEC`, a range or a step",
            Field::DayOfWeek => {
                "`*`, `?`, a number, `SUN` to `SAT`, a range, a step, or the like of `5L` or `5#2`"
            }
            _ => "`*`, a number, a range or a step",
        }
    }
}
