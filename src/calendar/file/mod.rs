//! What the events of a calendar file mean.
//!
//! `source` joins each series with its changed occurrences. `zones` finds the zone of a `TZID`, from
//! the file's own `vtimezone` if need be, and `days` reads the times that stand for whole days. An
//! event then becomes a recurrence (`series`), or is given a `kind` and becomes `holidays`.

mod calendar_file;
mod days;
mod event;
mod holidays;
mod kind;
mod series;
mod source;
mod tzif;
mod vtimezone;
mod zones;

pub use calendar_file::CalendarFile;
pub use event::CalendarEvent;
pub(super) use event::{holidays_among, holidays_of};
pub(super) use holidays::{Holidays, RecurringHoliday, check_recurring};
pub use kind::CalendarEventKind;
pub(super) use series::only_series;
pub(super) use source::FileSource;
