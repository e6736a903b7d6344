//! Durations and times, as people write them.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp, ZonedDateTime, civil::DateTime, tz::TimeZone};

use super::value::{Mistake, Setting};
use crate::{
    calendar::english::{may_mean_months, quote},
    schedule::{
        Deadline,
        time::{LAST_WALL, nanos},
    },
};

const A_DURATION: &str = "a duration such as `30s`, `1h 30m` or `2 days`";
const A_TIME: &str = "a time such as `2027-03-01T09:00:00Z`";

pub(super) fn duration(setting: &Setting) -> Result<Duration, Mistake> {
    duration_or(setting, A_DURATION)
}

pub(super) fn nonzero_duration(setting: &Setting) -> Result<Duration, Mistake> {
    let duration = Some(duration(setting)?).filter(|it| !it.is_zero());
    duration.ok_or_else(|| setting.is_not("a duration of more than zero"))
}

fn duration_or(setting: &Setting, expected: &str) -> Result<Duration, Mistake> {
    let text = setting.text(expected)?;
    let refuse = |why: &str| format!("{} {why}", quote(text));
    if text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return Err(refuse("has no unit: add `ms`, `s`, `m`, `h` or `d`"));
    }
    if may_mean_months(text) {
        return Err(refuse("could be months or minutes: write `m` for minutes, or use days"));
    }
    let words = Vec::from_iter(text.split_whitespace()).join(" ").to_ascii_lowercase();
    let span: Span = words.parse().map_err(|_| setting.is_not(expected))?;
    let signed = span.to_duration(SpanRelativeTo::days_are_24_hours());
    let signed =
        signed.map_err(|_| refuse("has months or years, whose length varies: use days"))?;
    let duration = Duration::try_from(signed).map_err(|_| refuse("is negative"))?;
    nanos(duration, "duration").map_err(|_| refuse("is more than 500 years"))?;
    Ok(duration)
}

/// A time without an offset is in `zone`.
pub(super) fn time(setting: &Setting, zone: Option<&TimeZone>) -> Result<Timestamp, Mistake> {
    let text = setting.text(A_TIME)?;
    let refuse = |why: &str| format!("{} {why}", quote(text));
    let iso = without_spaces(text).to_ascii_uppercase();
    let time = if iso.ends_with(']') {
        let zoned = iso.parse::<ZonedDateTime>();
        let why = "is no time in that zone, or has another offset there";
        zoned.map_err(|_| refuse(why))?.timestamp()
    } else if let Ok(time) = iso.parse() {
        time
    } else {
        let local: DateTime = iso.parse().map_err(|_| setting.is_not(A_TIME))?;
        // Whether the day's start or its end is meant would be a guess.
        if !iso.contains('T') {
            return Err(refuse("has no time of day"));
        }
        let zone = zone.ok_or_else(|| refuse("needs `Z`, an offset or the field `zone`"))?;
        let time = zone.to_ambiguous_timestamp(local);
        if time.is_ambiguous() {
            return Err(refuse("is skipped or repeated when the clocks change: add an offset"));
        }
        time.compatible().unwrap_or(Timestamp::MAX)
    };
    if time.as_nanosecond() > LAST_WALL { Err(refuse("is after the year 2500")) } else { Ok(time) }
}

/// People put spaces before the time of day, and before the offset.
fn without_spaces(text: &str) -> String {
    match &Vec::from_iter(text.split_whitespace())[..] {
        [date, rest @ ..] if !rest.is_empty() && !date.contains(['T', 't']) => {
            format!("{date}T{}", rest.concat())
        }
        words => words.concat(),
    }
}

/// A delay or a time.
pub(super) fn deadline(setting: &Setting, zone: Option<&TimeZone>) -> Result<Deadline, Mistake> {
    match is_time(setting) {
        true => time(setting, zone).map(Deadline::from),
        false => duration_or(setting, &format!("{A_DURATION}, or {A_TIME}")).map(Deadline::from),
    }
}

/// Whether it begins with a year.
pub(super) fn is_time(setting: &Setting) -> bool {
    let year = setting.text(A_TIME).ok().and_then(|text| text.split_once('-'));
    year.is_some_and(|(year, _)| year.len() == 4 && year.bytes().all(|it| it.is_ascii_digit()))
}
