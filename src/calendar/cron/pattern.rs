//! What a pattern's fields mean together.

use super::{
    dialect::{Dialect, is_like_quartz},
    entry::{FieldReader, ListEntry, NthWeekday, SpecialDay, is_nth},
    error::{Cause, Flaw},
    field::Field,
};
use crate::calendar::{bits::Bits, civil::LAST_YEAR};

#[derive(Default)]
pub(super) struct Pattern {
    pub(super) seconds: Bits,
    pub(super) minutes: Bits,
    pub(super) hours: Bits,
    pub(super) days: Bits,
    pub(super) special_days: Vec<SpecialDay>,
    pub(super) months: Bits,
    pub(super) weekdays: Bits,
    pub(super) nth_weekdays: Vec<NthWeekday>,
    /// Ascending. `None` is every year.
    pub(super) years: Option<Vec<i64>>,
    /// Whether a day need match only one of the two day fields.
    pub(super) either_day: bool,
    /// Whether the second, minute and hour are free of wildcards and steps.
    pub(super) has_fixed_times: bool,
    /// The entries whose step the dialect does not read.
    pub(super) ignored_steps: Vec<String>,
}

impl Pattern {
    /// `lists` are the fields as they were written, in upper case.
    pub(super) fn read(lists: &[&str], dialect: Dialect) -> Result<Pattern, Cause> {
        let lists = seven_fields(lists, dialect)?;
        let [_, _, _, days, _, weekdays, years] = lists;
        let mut pattern = Pattern::default();
        let mut values =
            |field| pattern.read_list(FieldReader { field, dialect }, lists[field as usize]);
        let mut bits = |field| values(field).map(Bits::from_iter);
        let (seconds, minutes, hours) =
            (bits(Field::Second)?, bits(Field::Minute)?, bits(Field::Hour)?);
        let in_month = (bits(Field::DayOfMonth)?, bits(Field::Month)?, bits(Field::DayOfWeek)?);
        let years = (years != "*").then(|| values(Field::Year)).transpose()?;

        let either_day = match dialect {
            Dialect::Chime => !is_open(days) && !is_open(weekdays),
            // Vixie cron looks only at the first character.
            Dialect::Crontab => ![days, weekdays].iter().any(|it| it.starts_with(['*', '?'])),
            Dialect::Quartz | Dialect::Aws if (days == "?") == (weekdays == "?") => {
                return Err(Cause::OneDayField(dialect));
            }
            _ => false,
        };
        Ok(Pattern {
            seconds,
            minutes,
            hours,
            days: in_month.0,
            months: in_month.1,
            weekdays: in_month.2,
            years: years.filter(|years| years.len() < LAST_YEAR as usize),
            either_day,
            has_fixed_times: !lists[..3].iter().any(|list| list.contains(['*', '/'])),
            ..pattern
        })
    }

    /// Returns the plain values in ascending order, and keeps the other entries.
    fn read_list(&mut self, reader: FieldReader, list: &str) -> Result<Vec<i64>, Cause> {
        let FieldReader { field, dialect } = reader;
        let refuse = |entry: &str, flaw| Cause::Entry { field, entry: entry.to_owned(), flaw };
        let stands_alone = |it| field == Field::DayOfWeek && is_like_quartz(dialect) && is_nth(it);
        let mut values = Vec::new();
        for entry in list.split(',') {
            match entry {
                "" => return Err(refuse(list, Flaw::EmptyEntry)),
                // Schedulers combine the day fields in one way for `*,5` and in another for `5,*`.
                "*" | "?" if entry != list => return Err(refuse(list, Flaw::WildcardInList)),
                _ if entry != list && stands_alone(entry) => {
                    return Err(refuse(list, Flaw::NthInList));
                }
                _ => {}
            }
            match reader.read(entry).map_err(|flaw| refuse(entry, flaw))? {
                ListEntry::Values(more) => values.extend(more),
                ListEntry::Day(day) => self.special_days.push(day),
                ListEntry::Weekday(weekday) => self.nth_weekdays.push(weekday),
            }
            self.ignored_steps.extend(reader.ignores_step_of(entry).then(|| entry.to_owned()));
        }
        values.sort_unstable();
        values.dedup();
        Ok(values)
    }

    /// The matching days, from 1, of a month with this length and this first weekday.
    pub(super) fn days_of_month(&self, length: i64, first_weekday: i64) -> Bits {
        let weekday_of = |day: i64| (first_weekday + day - 1) % 7;
        let resolve = |special: &SpecialDay| {
            let day = if special.day < 0 { length + 1 + special.day } else { special.day };
            (1..=length).contains(&day).then(|| match weekday_of(day) {
                _ if !special.nearest_weekday => day,
                6 if day == 1 => 3,
                6 => day - 1,
                0 if day == length => day - 2,
                0 => day + 1,
                _ => day,
            })
        };
        let special_days = Bits::from_iter(self.special_days.iter().filter_map(resolve));
        let matches = |&day: &i64| {
            let is_it = |it: &NthWeekday| {
                it.weekday == weekday_of(day)
                    && (it.nth == (day + 6) / 7 || it.nth == -1 && day + 7 > length)
            };
            let by_date = self.days.has(day) || special_days.has(day);
            let by_weekday =
                self.weekdays.has(weekday_of(day)) || self.nth_weekdays.iter().any(is_it);
            if self.either_day { by_date || by_weekday } else { by_date && by_weekday }
        };
        (1..=length).filter(matches).collect()
    }
}

/// Whether a day field, in our own dialect, leaves the choice of days to the other one.
fn is_open(list: &str) -> bool {
    matches!(list, "*" | "?") || is_every_first(list)
}

/// Whether a field is `*/1`.
pub(super) fn is_every_first(list: &str) -> bool {
    list.strip_prefix("*/").is_some_and(|step| step.trim_start_matches('0') == "1")
}

/// Fills in the second and the year.
fn seven_fields<'a>(lists: &[&'a str], dialect: Dialect) -> Result<[&'a str; 7], Cause> {
    let (counts, expected) = match dialect {
        Dialect::Chime => (5..=7, "5 fields, 6 with seconds first or 7 with a year last"),
        Dialect::Crontab => (5..=5, "crontab's 5 fields"),
        Dialect::Quartz => (6..=7, "Quartz's 6 fields with seconds first, or 7 with a year"),
        Dialect::Spring => (6..=6, "Spring's 6 fields, with seconds first"),
        Dialect::Aws => (6..=6, "AWS's 6 fields, with a year last"),
    };
    if !counts.contains(&lists.len()) {
        return Err(Cause::FieldCount { expected, found: lists.len() });
    }
    let mut all = ["0", "*", "*", "*", "*", "*", "*"];
    let first = usize::from(lists.len() == 5 || dialect == Dialect::Aws);
    all[first..][..lists.len()].copy_from_slice(lists);
    Ok(all)
}
