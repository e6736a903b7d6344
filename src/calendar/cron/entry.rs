//! Reading one entry of a field's list, as a dialect means it.

use super::{
    dialect::{Dialect, is_like_quartz},
    error::Flaw,
    field::Field,
};
use crate::calendar::english::{MONTHS, WEEKDAYS, position_of};

pub(super) enum ListEntry {
    /// Weekdays are 0 for Sunday to 6, whatever the dialect.
    Values(Vec<i64>),
    Day(SpecialDay),
    Weekday(NthWeekday),
}

#[derive(Clone, Copy)]
pub(super) struct SpecialDay {
    /// Counted from the end of the month if negative: -1 is the last.
    pub(super) day: i64,
    /// Whether it is the nearest Monday to Friday in the same month that is meant.
    pub(super) nearest_weekday: bool,
}

#[derive(Clone, Copy)]
pub(super) struct NthWeekday {
    /// -1 is the last.
    pub(super) nth: i64,
    pub(super) weekday: i64,
}

/// Reads the entries of one field.
#[derive(Clone, Copy)]
pub(super) struct FieldReader {
    pub(super) field: Field,
    pub(super) dialect: Dialect,
}

impl FieldReader {
    /// `entry` is in upper case.
    pub(super) fn read(self, entry: &str) -> Result<ListEntry, Flaw> {
        if let Some(odd) = entry.chars().find(|c| !c.is_ascii_graphic()) {
            return Err(Flaw::Character(odd));
        }
        if entry == "H" || entry.starts_with("H/") || entry.starts_with("H(") {
            return Err(Flaw::Hashed);
        }
        match (self.field, entry) {
            (Field::DayOfMonth | Field::DayOfWeek, "?") => self.read("*"),
            (Field::DayOfMonth, _) if entry.contains(['L', 'W']) => self.special_day(entry),
            // The last day of the week.
            (Field::DayOfWeek, "L") if is_like_quartz(self.dialect) => self.read("SAT"),
            (Field::DayOfWeek, _) if is_nth(entry) => self.nth_weekday(entry),
            _ => self.values(entry).map(ListEntry::Values),
        }
    }

    /// Quartz's parser stops reading an entry after its names.
    pub(super) fn ignores_step_of(self, entry: &str) -> bool {
        self.dialect == Dialect::Quartz
            && entry.starts_with(|c: char| c.is_ascii_alphabetic())
            && entry.contains('/')
    }

    fn special_day(self, entry: &str) -> Result<ListEntry, Flaw> {
        let day = entry.strip_suffix('W');
        let nearest_weekday = day.is_some();
        let day = match day.unwrap_or(entry) {
            "L" => -1,
            day => match day.strip_prefix("L-") {
                Some(before) => -1 - self.number(before, (0, 30), Flaw::OutOfRange(0, 30))?,
                None => self.value(day)?,
            },
        };
        Ok(ListEntry::Day(SpecialDay { day, nearest_weekday }))
    }

    fn nth_weekday(self, entry: &str) -> Result<ListEntry, Flaw> {
        let (weekday, nth) = entry.split_once('#').unwrap_or((&entry[..entry.len() - 1], "L"));
        let weekday = self.plain(self.value(weekday)?);
        let nth = if nth == "L" { -1 } else { self.number(nth, (1, 5), Flaw::Nth)? };
        Ok(ListEntry::Weekday(NthWeekday { nth, weekday }))
    }

    fn values(self, entry: &str) -> Result<Vec<i64>, Flaw> {
        let (size, (_, max)) = (self.field.size(), self.field.bounds(self.dialect));
        let (range, mut step) = match entry.split_once('/') {
            Some((range, step)) => (range, Some(self.number(step, (1, size), Flaw::Step(size))?)),
            None => (entry, None),
        };
        if self.ignores_step_of(entry) {
            step = None;
        }
        let (first, last) = match range.split_once('-') {
            Some((first, last)) => self.range(first, last)?,
            None if range == "*" || range.is_empty() && is_like_quartz(self.dialect) => {
                (self.wildcard_start(step.unwrap_or(1)), max)
            }
            None => {
                let first = self.value(range)?;
                // It would be Sunday alone, where `0/2` is four days.
                if step.is_some() && first == 7 && self.has_crontab_weekdays() {
                    return Err(Flaw::StartsAtSeven);
                }
                (first, if step.is_some() { max } else { first })
            }
        };
        if first > last && self.field == Field::Year {
            return Err(Flaw::Backwards);
        }
        // A range that runs backwards goes round the end of its field.
        let values = first..=if first > last { last + size } else { last };
        let wrap = |value| if value > max { value - size } else { value };
        Ok(values.step_by(step.unwrap_or(1) as usize).map(|it| self.plain(wrap(it))).collect())
    }

    fn range(self, first: &str, last: &str) -> Result<(i64, i64), Flaw> {
        let is_name = |text| position_of(text, &WEEKDAYS).is_some();
        Ok(match (self.value(first)?, self.value(last)?) {
            (7, last) if self.is_weekday_in(Dialect::Spring) => (0, last),
            // `MON-SUN` ends with the week, and `SUN-SUN` is one day.
            (from, 0) if self.has_crontab_weekdays() && is_name(last) => {
                (from, if from == 0 && is_name(first) { 0 } else { 7 })
            }
            range => range,
        })
    }

    fn wildcard_start(self, step: i64) -> i64 {
        match self.field {
            // Multiples of the step, from the year 1.
            Field::Year if self.dialect == Dialect::Chime || step == 1 => step,
            _ if self.is_weekday_in(Dialect::Spring) => 1,
            field => field.bounds(self.dialect).0,
        }
    }

    /// A number or a name, as the dialect's number.
    fn value(self, text: &str) -> Result<i64, Flaw> {
        let (min, max) = self.field.bounds(self.dialect);
        let named = match self.field {
            Field::Month => position_of(text, &MONTHS),
            Field::DayOfWeek => position_of(text, &WEEKDAYS),
            _ => None,
        };
        match named {
            Some(0) if self.is_weekday_in(Dialect::Spring) => Ok(7),
            Some(position) => Ok(min + position),
            None => self.number(text, (min, max), Flaw::OutOfRange(min, max)),
        }
    }

    fn number(self, text: &str, (min, max): (i64, i64), flaw: Flaw) -> Result<i64, Flaw> {
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(Flaw::Form(self.field.expected()));
        }
        text.parse().ok().filter(|number| (min..=max).contains(number)).ok_or(flaw)
    }

    /// The dialect's number as ours.
    fn plain(self, value: i64) -> i64 {
        match self.field {
            Field::DayOfWeek => (value - self.field.bounds(self.dialect).0) % 7,
            _ => value,
        }
    }

    fn is_weekday_in(self, dialect: Dialect) -> bool {
        self.field == Field::DayOfWeek && self.dialect == dialect
    }

    fn has_crontab_weekdays(self) -> bool {
        self.field == Field::DayOfWeek && matches!(self.dialect, Dialect::Chime | Dialect::Crontab)
    }
}

/// Whether a day-of-week entry is like `5#2` or `5L`.
pub(super) fn is_nth(entry: &str) -> bool {
    entry.contains('#') || entry.ends_with('L')
}
