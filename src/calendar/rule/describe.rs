//! A recurrence in English.

use super::{
    parts::{Frequency, Rule},
    written::WrittenRule,
};
use crate::calendar::{
    bits::Bits,
    civil::{DAY, date_of},
    english::{self, WEEKDAYS, amount, clock, commas, every, list, nth, numbered, ordinal, ranges},
    ical::Stamp,
};

const UNITS: [&str; 7] = ["second", "minute", "hour", "day", "week", "month", "year"];

impl WrittenRule {
    /// `day` says which day of the month is meant, if the rule is for all of them.
    pub(crate) fn phrase(&self, day: Option<&str>) -> String {
        let date = |local: i64| date_of(local.div_euclid(DAY)).to_string();
        let time = |local: i64| format!("{} {}", date(local), clock(local.rem_euclid(DAY)));
        let stamp = |stamp: &Stamp| match *stamp {
            Stamp::Day(day) => date(day * DAY),
            Stamp::Local(local) => time(local),
            Stamp::Instant(instant) => time(self.zone.local_at(instant)),
        };
        let mut phrases = match &self.rule {
            None => vec![format!("on {}", time(self.start))],
            Some(rule) => {
                let is_fine = rule.frequency < Frequency::Daily;
                let start = if is_fine { time(self.start) } else { date(self.start) };
                let start_matters = self.start >= DAY || rule.interval > 1 || rule.count.is_some();
                let mut phrases = vec![repeats(&rule.completed(self.start), day)];
                phrases.extend(start_matters.then(|| format!("from {start}")));
                phrases.extend(rule.until.map(|until| format!("until {}", stamp(&until))));
                phrases.extend(rule.count.map(|count| amount(count as u64, "time")));
                phrases
            }
        };
        for (words, stamps) in [("also on", &self.added), ("not on", &self.removed)] {
            phrases.extend(match stamps.len() {
                0 => None,
                1..=3 => Some(format!("{words} {}", list(stamps.iter().map(stamp)))),
                many => Some(format!("{words} {many} listed dates")),
            });
        }
        commas(phrases)
    }

    /// Whether the rule is for all of a month's days, and so leaves the choice of one open.
    pub(crate) fn is_for_whole_months(&self) -> bool {
        self.rule.as_ref().is_some_and(|rule| {
            rule.frequency == Frequency::Monthly && plain_weekdays(rule).size() == 7
        })
    }
}

/// For a completed rule.
fn repeats(rule: &Rule, day: Option<&str>) -> String {
    let unit = UNITS[rule.frequency as usize];
    let [hours, minutes, seconds] =
        [&rule.hours, &rule.minutes, &rule.seconds].map(|it| Bits::from_iter(it.iter().copied()));
    let short_month =
        last_or_day(rule).filter(|_| hours.size() * minutes.size() * seconds.size() == 1);
    let days = match (day, short_month) {
        (Some(day), _) => format!("on {day}"),
        (_, Some(day)) => format!("on the {}, or the last day of a shorter month", ordinal(day)),
        _ => days(rule),
    };
    let months = (!rule.months.is_empty()).then(|| format!("in {}", english::months(&rule.months)));
    let period = [every(rule.interval, unit), days].into_iter().chain(months);
    let period = Vec::from_iter(period.filter(|it| !it.is_empty())).join(" ");

    let mut phrases = Vec::new();
    if rule.frequency >= Frequency::Daily {
        phrases.extend([english::times_of_day(hours, minutes, seconds), period]);
    } else {
        phrases.push(period);
        for (values, name, own) in [
            (&rule.seconds, "second", Frequency::Secondly),
            (&rule.minutes, "minute", Frequency::Minutely),
        ] {
            let is_plain = if rule.frequency > own { *values == [0] } else { values.len() == 60 };
            phrases.extend((!is_plain).then(|| format!("at {}", numbered(name, values))));
        }
        phrases.push(english::during(hours));
    }
    if !rule.positions.is_empty() && short_month.is_none() {
        let positions = list(in_order(&rule.positions).map(nth));
        phrases.push(format!("but only the {positions} of these in each {unit}"));
    }
    commas(phrases)
}

/// The day that is meant by the last of the 28th up to it.
fn last_or_day(rule: &Rule) -> Option<i64> {
    let last = *rule.month_days.last()?;
    let is_it = rule.frequency == Frequency::Monthly
        && rule.positions == [-1]
        && rule.weekdays.is_empty()
        && rule.month_days.iter().copied().eq(28..=last);
    is_it.then_some(last)
}

fn days(rule: &Rule) -> String {
    let from_the_end = |list: &[i64], what: &str| {
        Vec::from_iter(in_order(list).filter(|&it| it < 0).map(|it| format!("{} {what}", nth(it))))
    };
    let positions = |numbers: &[i64], what: &str| {
        let from_start = ranges(&numbers[numbers.partition_point(|&it| it < 0)..], ordinal);
        list(from_start.into_iter().chain(from_the_end(numbers, what)))
    };
    let in_year = |numbers: &[i64], what: &str| {
        let plain = if numbers[0] > 0 { format!(" {what}") } else { String::new() };
        format!("the {}{plain} of the year", positions(numbers, what))
    };
    let mut filters = Vec::new();
    if !rule.weekdays.is_empty() {
        let numbered = rule.weekdays.iter().filter(|it| it.0 != 0);
        let numbered = numbered.map(|it| format!("the {} {}", nth(it.0), WEEKDAYS[it.1 as usize]));
        filters.push(list(english::weekdays(plain_weekdays(rule)).into_iter().chain(numbered)));
    }
    if !rule.month_days.is_empty() {
        let is_clear = rule.frequency == Frequency::Monthly || !rule.months.is_empty();
        let of = if is_clear { "" } else { " of each month" };
        filters.push(format!("the {}{of}", positions(&rule.month_days, "day")));
    }
    if !rule.year_days.is_empty() {
        filters.push(in_year(&rule.year_days, "day"));
    }
    let on = (!filters.is_empty()).then(|| format!("on {}", filters.join(" if it is ")));
    let weeks = (!rule.weeks.is_empty()).then(|| format!("in {}", in_year(&rule.weeks, "week")));
    Vec::from_iter(on.into_iter().chain(weeks)).join(" ")
}

fn plain_weekdays(rule: &Rule) -> Bits {
    rule.weekdays.iter().filter(|it| it.0 == 0).map(|it| it.1).collect()
}

/// Ascending positions in the order of what they name: those from the end come last.
fn in_order(positions: &[i64]) -> impl Iterator<Item = i64> + use<'_> {
    let (from_end, from_start) = positions.split_at(positions.partition_point(|&it| it < 0));
    from_start.iter().chain(from_end).copied()
}
