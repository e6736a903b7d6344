//! The days that a rule's `BY` parts let through, whatever its frequency and interval.
//!
//! Which days of a year those are depends only on the weekday that it starts with and, because a
//! numbered week can reach into the next or the last year, on which of the three is a leap year.
//! Each of those 28 kinds of year is worked out when it is first needed.

use std::{ops::Range, sync::OnceLock};

use jiff::civil::{Date, date};

use super::parts::{Frequency, Rule};
use crate::calendar::civil::{date_of, day_of, weekday_of};

pub(super) struct DayFilter {
    pub(super) rule: Rule,
    /// The matching days, counted from 0 for the 1st of January.
    years: [OnceLock<Box<[u16]>>; 28],
}

impl DayFilter {
    pub(super) fn new(rule: Rule) -> DayFilter {
        DayFilter { rule, years: Default::default() }
    }

    /// The matching days among `days`, in order. Either end is reached without visiting the rest.
    pub(super) fn within(&self, days: Range<i64>) -> impl DoubleEndedIterator<Item = i64> {
        let years = match days.is_empty() {
            true => 0..0,
            false => date_of(days.start).year()..date_of(days.end - 1).year() + 1,
        };
        years.flat_map(move |year| {
            let first = day_of(date(year, 1, 1));
            let all = self.of_year(year, first);
            let rank = |day: i64| all.partition_point(|&it| first + i64::from(it) < day);
            all[rank(days.start)..rank(days.end)].iter().map(move |&it| first + i64::from(it))
        })
    }

    fn of_year(&self, year: i16, first: i64) -> &[u16] {
        let leap = (year - 1..=year + 1).position(|year| date(year, 1, 1).in_leap_year());
        self.years[leap.unwrap_or(3) * 7 + weekday_of(first) as usize].get_or_init(|| {
            let days = 0..date(year, 1, 1).days_in_year() as u16;
            days.filter(|&day| self.matches(first + i64::from(day))).collect()
        })
    }

    fn matches(&self, day: i64) -> bool {
        let (rule, date, weekday) = (&self.rule, date_of(day), weekday_of(day));
        let allows = |list: &[i64], names: [i64; 2]| {
            list.is_empty() || names.iter().any(|name| list.binary_search(name).is_ok())
        };
        let in_month = from_both_ends(date.day().into(), date.days_in_month().into());
        let is_monthly = rule.frequency == Frequency::Monthly || !rule.months.is_empty();
        let [nth, nth_last] = weeks(if is_monthly { in_month } else { in_year(date) });
        // A week belongs to the year that has its fourth day.
        let fourth_day = || date_of(day - (weekday - rule.week_start).rem_euclid(7) + 3);
        let has_weekday = |&nth: &i64| rule.weekdays.binary_search(&(nth, weekday)).is_ok();

        allows(&rule.months, [date.month().into(); 2])
            && allows(&rule.month_days, in_month)
            && allows(&rule.year_days, in_year(date))
            && (rule.weeks.is_empty() || allows(&rule.weeks, weeks(in_year(fourth_day()))))
            && (rule.weekdays.is_empty() || [0, nth, nth_last].iter().any(has_weekday))
    }
}

/// A position from 1, and the same from -1 for the last.
fn from_both_ends(position: i64, length: i64) -> [i64; 2] {
    [position, position - length - 1]
}

fn in_year(date: Date) -> [i64; 2] {
    from_both_ends(date.day_of_year().into(), date.days_in_year().into())
}

/// Which seven days a position is in, from each end.
fn weeks([from_start, from_end]: [i64; 2]) -> [i64; 2] {
    [(from_start + 6) / 7, (from_end - 6) / 7]
}
