//! What bounds the time and memory that a calendar takes. docs/calendars.md states each.

/// Bytes in a schedule's text or an `.ics` file.
pub(super) const MAX_TEXT: usize = 4 << 20;

/// Bytes in one `RRULE`.
pub(super) const MAX_RULE: usize = 2048;

/// The largest `COUNT` and `INTERVAL`.
pub(super) const MAX_NUMBER: i64 = 1_000_000;

/// `RDATE`s and `EXDATE`s of a rule; and excluded dates and ranges.
pub(super) const MAX_DATES: usize = 10_000;

pub(super) const MAX_RECURRING_HOLIDAYS: usize = 200;

/// Their lengths together.
pub(super) const MAX_RECURRING_DAYS: usize = 1000;

/// Bytes in a `TZID`.
pub(super) const MAX_ZONE_NAME: usize = 256;

/// `VTIMEZONE`s in a file, if one of them has to be read.
pub(super) const MAX_ZONES: usize = 200;

/// The `STANDARD` and `DAYLIGHT` parts of one.
pub(super) const MAX_OBSERVANCES: usize = 200;

/// Its clock changes, up to where two yearly rules make all the rest.
pub(super) const MAX_CHANGES: usize = 2000;

pub(super) const MAX_WINDOWS: usize = 100;

/// Runs in a day, if they are to be moved. Those are listed one by one.
pub(super) const MAX_MOVED: i64 = 100;

/// Days in a row without a business day, across which a run is still moved.
pub(super) const MAX_BREAK: i64 = 366;

/// Excluded days, ranges and windows that a search crosses before it takes the runs to have ended.
pub(super) const MAX_STEPS: usize = 20_000;

/// The same if one business day of each month is chosen, when each step looks at a whole month.
pub(super) const MAX_STEPS_BY_MONTH: usize = 2000;
