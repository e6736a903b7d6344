//! DATE and DATE-TIME values.

use std::fmt;

use jiff::civil::{Date, Time};

use crate::calendar::{
    civil::{ALL_DAYS, DAY, datetime_of, day_of, seconds_of},
    english::quote,
    error::Problem,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stamp {
    Day(i64),
    Local(i64),
    Instant(i64),
}

impl Stamp {
    /// Also takes the dashes and colons that people put in, and a time without seconds.
    pub(crate) fn parse(text: &str) -> Result<Stamp, Problem> {
        let stamp = Stamp::parse_any_year(text)?;
        ALL_DAYS.contains(&stamp.day()).then_some(stamp).ok_or_else(|| Problem::Year(quote(text)))
    }

    pub(crate) fn parse_any_year(text: &str) -> Result<Stamp, Problem> {
        read(&text.trim().to_ascii_uppercase()).ok_or_else(|| Problem::Stamp(quote(text)))
    }

    /// Whether it is as late as our years go. The year 9999 is a common way to write "no end".
    pub(crate) fn is_for_ever(self) -> bool {
        self.day() >= ALL_DAYS.end - 2
    }

    /// The date as it is written.
    pub(crate) fn day(self) -> i64 {
        self.written().div_euclid(DAY)
    }

    /// The date and time as they are written, with midnight for a date.
    pub(crate) fn written(self) -> i64 {
        match self {
            Stamp::Day(day) => day * DAY,
            Stamp::Local(time) | Stamp::Instant(time) => time,
        }
    }
}

fn read(text: &str) -> Option<Stamp> {
    let digits = |text: &str, separator: char| {
        // Without this, `1:2:30` would be 12:30.
        let is_in_pairs = text.split(separator).all(|part| !part.is_empty() && part.len() % 2 == 0);
        let digits = text.replace(separator, "");
        let number =
            digits.parse::<u32>().ok().filter(|_| is_in_pairs && !digits.starts_with('+'))?;
        Some((digits.len(), number))
    };
    let (date, time) = text.split_once('T').map_or((text, None), |(date, time)| (date, Some(time)));
    let (8, date) = digits(date, '-')? else { return None };
    let date = Date::new((date / 10_000) as i16, (date / 100 % 100) as i8, (date % 100) as i8);
    let day = day_of(date.ok()?);
    let Some(time) = time else { return Some(Stamp::Day(day)) };

    let utc = time.strip_suffix('Z');
    let time = match digits(utc.unwrap_or(time), ':')? {
        (4, minutes) => minutes * 100,
        (6, seconds) => seconds,
        _ => return None,
    };
    // The RFC has a leap second read as the one before.
    let second = if time % 100 == 60 { 59 } else { time % 100 };
    let time = Time::new((time / 10_000) as i8, (time / 100 % 100) as i8, second as i8, 0).ok()?;
    let time = day * DAY + seconds_of(time);
    Some(if utc.is_some() { Stamp::Instant(time) } else { Stamp::Local(time) })
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format = match self {
            Stamp::Day(_) => "%Y%m%d",
            Stamp::Local(_) => "%Y%m%dT%H%M%S",
            Stamp::Instant(_) => "%Y%m%dT%H%M%SZ",
        };
        datetime_of(self.written()).strftime(format).fmt(f)
    }
}
