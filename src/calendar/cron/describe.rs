//! A pattern in English.

use super::{entry::SpecialDay, pattern::Pattern};
use crate::calendar::english::{self, WEEKDAYS, commas, list, nth, ordinal, ranges};

pub(super) fn pattern(pattern: &Pattern) -> String {
    let times = english::times_of_day(pattern.hours, pattern.minutes, pattern.seconds);
    let days = match days(pattern) {
        // Only a list of clock times leaves open how often it comes round.
        None if times.contains("every") || times.contains("of the hour") => String::new(),
        days => days.unwrap_or("every day".into()),
    };
    let months = Vec::from_iter(pattern.months);
    let months = (months.len() < 12).then(|| format!("in {}", english::months(&months)));
    let years = pattern.years.as_ref().map(|years| {
        let years = &years[years.partition_point(|&year| year < 1970)..];
        format!("in {}", list(ranges(years, |year| year.to_string())))
    });
    commas([times, days].into_iter().chain(months).chain(years))
}

/// `None` for every day.
fn days(pattern: &Pattern) -> Option<String> {
    let dates = (pattern.days.size() < 31).then(|| {
        let plain = ranges(&Vec::from_iter(pattern.days), ordinal);
        let special = pattern.special_days.iter().map(special_day);
        format!("on the {} of the month", list(plain.into_iter().chain(special)))
    });
    let nth_weekdays = pattern.nth_weekdays.iter();
    let nth_weekdays = nth_weekdays
        .map(|it| format!("the {} {} of the month", nth(it.nth), WEEKDAYS[it.weekday as usize]));
    let weekdays = (pattern.weekdays.size() < 7).then(|| {
        Vec::from_iter(english::weekdays(pattern.weekdays).into_iter().chain(nth_weekdays))
    });
    match (dates, weekdays) {
        (Some(dates), Some(weekdays)) if pattern.either_day => {
            Some(format!("{dates}, and also on {}", list(weekdays)))
        }
        (Some(dates), Some(weekdays)) => Some(format!("{dates}, but only on {}", list(weekdays))),
        _ if pattern.either_day => None,
        (None, Some(weekdays)) => Some(match &weekdays[..] {
            [range] if range.contains(" to ") => range.clone(),
            _ => format!("on {}", list(weekdays)),
        }),
        (dates, None) => dates,
    }
}

fn special_day(special: &SpecialDay) -> String {
    let day = match special.day {
        ..0 => format!("{} day", nth(special.day)),
        day => ordinal(day),
    };
    match special.nearest_weekday {
        true if special.day == -1 => "last weekday".into(),
        true => format!("weekday nearest the {day}"),
        false => day,
    }
}
