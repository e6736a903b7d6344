//! All-day events as days.

use std::{collections::BTreeSet, fmt, ops::Range, sync::Arc};

use super::{days::DayReader, source::FileSource};
use crate::calendar::{
    civil::{ALL_DAYS, ALL_TIME, DAY, times_of},
    error::{Problem, at_most},
    ical::{Component, Property, Stamp},
    limits::{MAX_DATES, MAX_RECURRING_DAYS, MAX_RECURRING_HOLIDAYS},
    rule::{Frequency, Rule, RuleTimes},
    set::{Spans, Way, members, overlap},
    warning::CalendarWarning,
};

#[derive(Default)]
pub(crate) struct Holidays {
    pub(crate) days: Vec<Range<i64>>,
    pub(crate) recurring: Vec<Arc<RecurringHoliday>>,
    /// Days that are worked although their weekday is not.
    pub(crate) working: Vec<Range<i64>>,
    /// Names the events that exclude nothing.
    pub(crate) warnings: Vec<CalendarWarning>,
}

/// An event with a rule. It stays a rule, because most have no end.
pub(crate) struct RecurringHoliday {
    /// Its properties, on one line.
    pub(crate) text: String,
    starts: RuleTimes,
    length: i64,
    left_out: BTreeSet<i64>,
}

impl Holidays {
    /// Reads the properties of one holiday, as `RecurringHoliday` prints them. They are no program's
    /// export, so a time in them stands for the date that it is written with.
    pub(crate) fn of_line(text: &str) -> Result<Holidays, Problem> {
        let source = FileSource::parse(text)?;
        let event = source.events.first().ok_or(Problem::NoStart)?;
        let reader = DayReader::as_written(&source.zones);
        let first = reader.whole_days(event)?.ok_or(Problem::NoHolidays)?;
        Holidays::of_event(event, first, std::iter::empty(), &reader)
    }

    /// The days of an event whose first occurrence takes the days `first`, less those that `changes` replace.
    pub(super) fn of_event<'a>(
        event: &Component,
        first: Range<i64>,
        changes: impl Iterator<Item = &'a Component>,
        reader: &DayReader<'_>,
    ) -> Result<Holidays, Problem> {
        let days = |properties: Vec<&Property>| {
            let each = |it| Property::stamps(it).map(move |stamp| Ok(reader.day(it, stamp?)));
            properties.into_iter().flat_map(each).collect::<Result<BTreeSet<_>, Problem>>()
        };
        let replaced = changes.filter_map(|change| change.replaces().transpose());
        let mut left_out = days(replaced.collect::<Result<_, _>>()?)?;
        left_out.extend(days(event.all("EXDATE").collect())?);

        let (rule, length) = (event.one("RRULE")?, first.end - first.start);
        let mut starts = days(event.all("RDATE").collect())?;
        starts.extend(rule.is_none().then_some(first.start));
        let days = starts.difference(&left_out).map(|&day| day..day + length).collect();
        let recurring = rule.map(|rule| {
            let holiday = RecurringHoliday::new(&rule.value, first, left_out, reader);
            holiday.map(Arc::new).map_err(|problem| problem.on_line(rule.line))
        });
        let recurring = Vec::from_iter(recurring.transpose()?);
        check_recurring(&recurring)?;
        Ok(Holidays { days, recurring, ..Holidays::default() })
    }

    /// Whether it has no day at all.
    pub(super) fn is_empty(&self) -> bool {
        let has_days = |holiday: &Arc<RecurringHoliday>| {
            let mut starts = members(&holiday.starts, ALL_TIME, Way::Forward);
            starts.any(|start| !holiday.left_out.contains(&start.div_euclid(DAY)))
        };
        self.days.is_empty() && !self.recurring.iter().any(has_days)
    }

    pub(super) fn extend(&mut self, more: Holidays) -> Result<(), Problem> {
        self.days.extend(more.days);
        at_most(MAX_DATES, "excluded dates and ranges", self.days.len())?;
        if more.recurring.is_empty() {
            return Ok(());
        }
        self.recurring.extend(more.recurring);
        check_recurring(&self.recurring)
    }

    /// Its days among `span`, in order.
    pub(super) fn within(&self, span: &Range<i64>) -> Vec<i64> {
        let recurring = self.recurring.iter().flat_map(|holiday| holiday.touching(span.clone()));
        let days = self.days.iter().cloned().chain(recurring).map(|days| overlap(&days, span));
        Spans::from_iter(days).all().iter().cloned().flatten().collect()
    }
}

/// Each day that a search crosses is looked for in each holiday, back over all of its length.
pub(crate) fn check_recurring(holidays: &[Arc<RecurringHoliday>]) -> Result<(), Problem> {
    let days: i64 = holidays.iter().map(|it| it.length).sum();
    let left_out = holidays.iter().map(|it| it.left_out.len()).sum();
    at_most(MAX_RECURRING_HOLIDAYS, "recurring holidays", holidays.len())?;
    at_most(MAX_RECURRING_DAYS, "days in the recurring holidays", days as usize)?;
    at_most(MAX_DATES, "dates left out of recurring holidays", left_out)
}

impl RecurringHoliday {
    fn new(
        rule: &str,
        first: Range<i64>,
        mut left_out: BTreeSet<i64>,
        reader: &DayReader<'_>,
    ) -> Result<Self, Problem> {
        let (mut rule, start, length) = (Rule::parse(rule)?, first.start, first.end - first.start);
        rule.until =
            rule.until.map(|it| Stamp::Day(reader.last_day(it))).filter(|it| !it.is_for_ever());
        left_out.retain(|day| ALL_DAYS.contains(day));
        if rule.frequency < Frequency::Daily {
            return Err(Problem::Unsupported("an all-day event that repeats within a day"));
        }
        rule.drop_times();
        rule.check_printed()?;
        let mut starts = RuleTimes::new(&rule, start * DAY);
        starts.end_before(rule.until.map_or(ALL_TIME.end, |until| (until.day() + 1) * DAY));

        let start = Stamp::Day(start);
        let mut text = format!("DTSTART;VALUE=DATE:{start} DURATION:P{length}D RRULE:{rule}");
        if !left_out.is_empty() {
            let days = Vec::from_iter(left_out.iter().map(|&day| Stamp::Day(day).to_string()));
            text += &format!(" EXDATE;VALUE=DATE:{}", days.join(","));
        }
        Ok(RecurringHoliday { text, starts, length, left_out })
    }

    /// The days of an occurrence that `day` is among.
    pub(crate) fn around(&self, day: i64) -> Option<Range<i64>> {
        self.touching(day..day + 1).next()
    }

    /// The days of each occurrence that reaches into `days`, latest first.
    fn touching(&self, days: Range<i64>) -> impl Iterator<Item = Range<i64>> {
        let starts = times_of(days.start + 1 - self.length..days.end);
        let starts = members(&self.starts, starts, Way::Backward).map(|it| it.div_euclid(DAY));
        starts.filter(|it| !self.left_out.contains(it)).map(|start| start..start + self.length)
    }
}

impl PartialEq for RecurringHoliday {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for RecurringHoliday {}

impl fmt::Debug for RecurringHoliday {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}
