//! The all-day events of an iCalendar file, as days.

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    ops::Range,
    sync::Arc,
};

use jiff::{Span, SpanRelativeTo, Unit};

use crate::schedule::calendar::{
    civil::{ALL_DAYS, ALL_TIME, DAY, times_of},
    english::quote,
    error::{Problem, at_most},
    ical::{Component, Property, Stamp, events},
    limits::{MAX_DATES, MAX_RECURRING_DAYS, MAX_RECURRING_HOLIDAYS},
    rule::{Frequency, Rule, RuleTimes},
    set::{Way, members},
};

#[derive(Default)]
pub(super) struct Holidays {
    pub(super) days: Vec<Range<i64>>,
    pub(super) recurring: Vec<Arc<RecurringHoliday>>,
}

/// An event with a rule. It stays a rule, because most have no end.
pub(super) struct RecurringHoliday {
    /// Its properties, on one line.
    pub(super) text: String,
    starts: RuleTimes,
    length: i64,
    left_out: BTreeSet<i64>,
}

impl Holidays {
    pub(super) fn parse(text: &str) -> Result<Holidays, Problem> {
        let events = events(text)?;
        let mut replaced = HashMap::<_, BTreeSet<_>>::new();
        for event in &events {
            if let Some(id) = event.replaces()? {
                replaced.entry(event.uid()).or_default().insert(id.stamp()?.day());
            }
        }
        let (mut holidays, mut has_any) = (Holidays::default(), false);
        for event in events.iter().filter(|event| is_all_day(event)) {
            has_any = true;
            if !event.is_cancelled() {
                let is_series = event.replaces()?.is_none();
                let replaced = replaced.get(&event.uid()).filter(|_| is_series);
                holidays.add(event, replaced.unwrap_or(&BTreeSet::new()))?;
            }
        }
        if has_any { Ok(holidays) } else { Err(Problem::NoHolidays) }
    }

    fn add(&mut self, event: &Component, replaced: &BTreeSet<i64>) -> Result<(), Problem> {
        let (start, line) = event.start().and_then(|it| Ok((it.stamp()?.day(), it.line)))?;
        let length = match (event.one("DTEND")?, event.one("DURATION")?) {
            (Some(end), _) => end.stamp()?.day() - start,
            (None, Some(duration)) => days_in(duration)?,
            (None, None) => 1,
        };
        if length < 0 {
            return Err(Problem::Backwards("of this event".into()).on_line(line));
        }
        // The end is exclusive, but some programs write the start again.
        let length = length.clamp(1, ALL_DAYS.end - ALL_DAYS.start);
        let days = |name| {
            let stamps = event.all(name).flat_map(Property::stamps);
            stamps.map(|stamp| stamp.map(Stamp::day)).collect::<Result<BTreeSet<_>, _>>()
        };
        let (mut starts, mut left_out) = (days("RDATE")?, days("EXDATE")?);
        let rule = event.one("RRULE")?;
        starts.extend(rule.is_none().then_some(start));
        starts.retain(|day| !left_out.contains(day) && !replaced.contains(day));
        self.days.extend(starts.iter().map(|&day| day..day + length));
        at_most(MAX_DATES, "excluded dates and ranges", self.days.len())?;

        let Some(rule) = rule else { return Ok(()) };
        left_out.extend(replaced);
        let holiday = RecurringHoliday::new(&rule.value, start, length, left_out);
        self.recurring.push(Arc::new(holiday.map_err(|problem| problem.on_line(rule.line))?));
        check_recurring(&self.recurring)
    }
}

/// Each day that a search crosses is looked for in each holiday, back over all of its length.
pub(super) fn check_recurring(holidays: &[Arc<RecurringHoliday>]) -> Result<(), Problem> {
    let days: i64 = holidays.iter().map(|it| it.length).sum();
    let left_out = holidays.iter().map(|it| it.left_out.len()).sum();
    at_most(MAX_RECURRING_HOLIDAYS, "recurring holidays", holidays.len())?;
    at_most(MAX_RECURRING_DAYS, "days in the recurring holidays", days as usize)?;
    at_most(MAX_DATES, "dates left out of recurring holidays", left_out)
}

/// An event whose start is missing or cannot be read counts, so that it is refused and not passed over.
fn is_all_day(event: &Component) -> bool {
    let has_time = |start: &Property| start.stamp().is_ok_and(|it| !matches!(it, Stamp::Day(_)));
    !event.all("DTSTART").any(has_time)
        || event.all("X-MICROSOFT-CDO-ALLDAYEVENT").any(|flag| flag.is("TRUE"))
}

fn days_in(duration: &Property) -> Result<i64, Problem> {
    let span = duration.value.parse::<Span>();
    let days = span.and_then(|it| it.total((Unit::Day, SpanRelativeTo::days_are_24_hours())));
    let days = days.map_err(|_| Problem::Length(quote(&duration.value)).on_line(duration.line))?;
    Ok(days.ceil() as i64)
}

impl RecurringHoliday {
    fn new(rule: &str, start: i64, length: i64, left_out: BTreeSet<i64>) -> Result<Self, Problem> {
        let mut rule = Rule::parse(rule)?;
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
    pub(super) fn around(&self, day: i64) -> Option<Range<i64>> {
        let starts = members(&self.starts, times_of(day + 1 - self.length..day + 1), Way::Backward);
        let start = starts.map(|it| it.div_euclid(DAY)).find(|it| !self.left_out.contains(it))?;
        Some(start..start + self.length)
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
