//! Reading the times that stand for whole days.
//!
//! RFC 5545 has an all-day event use dates throughout. Programs also write its author's midnight, or
//! the last minute of the author's day, and often in UTC. In Berlin 5 January is then
//! `20270104T230000Z`. So such a time is looked at in each zone that the author may have been in.

use std::ops::Range;

use jiff::{Span, SpanRelativeTo};

use super::zones::FileZones;
use crate::calendar::{
    civil::{ALL_DAYS, DAY},
    english::quote,
    error::Problem,
    ical::{Component, Property, Stamp},
    zone::Zone,
};

const MINUTE: i64 = 60;

/// Every zone's midnight is on a quarter of an hour in UTC.
const QUARTER: i64 = 900;

/// From this time of day on, an instant in UTC can be midnight only east of Greenwich.
const EASTERN_MIDNIGHTS: i64 = 13 * 3600;

/// How programs mark an all-day event that they write with times.
const ALL_DAY_FLAGS: [(&str, &str); 3] = [
    ("X-MICROSOFT-CDO-ALLDAYEVENT", "TRUE"),
    ("X-MICROSOFT-MSNCALENDAR-ALLDAYEVENT", "TRUE"),
    ("X-FUNAMBOL-ALLDAY", "1"),
];

pub(super) struct DayReader<'a> {
    zones: &'a FileZones,
    /// Where the author may have been, most likely first. With none, times are taken as written.
    places: Vec<Zone>,
}

pub(super) fn is_marked_all_day(event: &Component) -> bool {
    let is_date =
        |it: &Property| it.parameter("VALUE").is_some_and(|it| it.eq_ignore_ascii_case("DATE"));
    ALL_DAY_FLAGS.iter().any(|(name, value)| event.says(name, value))
        || event.all("DTSTART").any(|it| is_date(it) || matches!(it.stamp(), Ok(Stamp::Day(_))))
}

impl<'a> DayReader<'a> {
    /// `zone` is the one that the file is read for.
    pub(super) fn new(zones: &'a FileZones, event: &Component, zone: &Zone) -> DayReader<'a> {
        let own = event.all("DTSTART").find_map(|start| zones.of(start).ok()?);
        let places = [own, Some(zone.clone()), zones.home(), Some(Zone::utc())];
        DayReader { zones, places: places.into_iter().flatten().collect() }
    }

    pub(super) fn as_written(zones: &'a FileZones) -> DayReader<'a> {
        DayReader { zones, places: Vec::new() }
    }

    /// The day that a value of `property` names.
    pub(super) fn day(&self, property: &Property, stamp: Stamp) -> i64 {
        self.day_beginning_at(property, stamp).unwrap_or(stamp.day())
    }

    /// The last day on which an occurrence may begin.
    pub(super) fn last_day(&self, until: Stamp) -> i64 {
        let day = match until {
            Stamp::Instant(instant) => match up_to_quarter(instant) {
                next if next > instant => self.midnight_in_utc(next).map(|day| day - 1),
                _ => self.midnight_in_utc(instant),
            },
            _ => None,
        };
        day.unwrap_or(until.day()).clamp(ALL_DAYS.start, ALL_DAYS.end - 1)
    }

    /// The days of the event's first occurrence, or `None` if it takes part of a day.
    pub(super) fn whole_days(&self, event: &Component) -> Result<Option<Range<i64>>, Problem> {
        let start = event.start()?;
        if !is_marked_all_day(event) {
            return self.midnight_to_midnight(event, start);
        }
        let first = self.day(start, start.stamp()?).clamp(ALL_DAYS.start, ALL_DAYS.end - 1);
        let length = match (event.one("DTEND")?, event.one("DURATION")?) {
            (Some(end), _) => self.end_day(end)? - first,
            (None, Some(duration)) => (seconds_in(duration)? + DAY - 1).div_euclid(DAY),
            (None, None) => 1,
        };
        if length < 0 {
            return Err(Problem::Backwards("of this event".into()).on_line(start.line));
        }
        // The end is exclusive, but some programs write the start again.
        Ok(Some(first..first + length.clamp(1, ALL_DAYS.end - ALL_DAYS.start)))
    }

    /// For an event that is not marked as all-day.
    fn midnight_to_midnight(
        &self,
        event: &Component,
        start: &Property,
    ) -> Result<Option<Range<i64>>, Problem> {
        let first = start.stamp()?;
        // A rule whose start is in UTC repeats in UTC, and so leaves any other zone's midnight.
        let is_movable = matches!(first, Stamp::Instant(_)) && event.one("RRULE")?.is_none();
        let utc = [Zone::utc()];
        let places = match first {
            Stamp::Instant(_) if !is_movable => &utc,
            _ => &self.places[..],
        };
        for place in places.iter().take(if is_movable { usize::MAX } else { 1 }) {
            let local = |stamp| match stamp {
                Stamp::Instant(instant) => place.local_at(instant),
                local => local.written(),
            };
            if local(first).rem_euclid(DAY) > MINUTE {
                continue;
            }
            let end = match (event.one("DTEND")?, event.one("DURATION")?) {
                (Some(end), _) => local(end.stamp()?),
                (None, Some(duration)) => local(first) + seconds_in(duration)?,
                (None, None) => break,
            };
            let days = local(first).div_euclid(DAY)..(end + MINUTE).div_euclid(DAY);
            if (end + MINUTE).rem_euclid(DAY) <= MINUTE && !days.is_empty() {
                return Ok(Some(days.start..days.end.min(ALL_DAYS.end)));
            }
        }
        Ok(None)
    }

    /// The first day after an event.
    fn end_day(&self, end: &Property) -> Result<i64, Problem> {
        let stamp = match end.stamp()? {
            Stamp::Instant(instant) => Stamp::Instant(up_to_quarter(instant)),
            Stamp::Local(time) => Stamp::Local(up_to_quarter(time)),
            day => day,
        };
        Ok(self.day_beginning_at(end, stamp).unwrap_or((stamp.written() + DAY - 1).div_euclid(DAY)))
    }

    fn day_beginning_at(&self, property: &Property, stamp: Stamp) -> Option<i64> {
        match stamp {
            Stamp::Instant(instant) => self.midnight_in_utc(instant),
            _ if stamp.written().rem_euclid(DAY) == 0 => Some(stamp.day()),
            _ => self.midnight(self.zones.of(property).ok()??.instant_of(stamp.written())),
        }
    }

    /// The day that begins at this instant in one of the places.
    fn midnight(&self, instant: i64) -> Option<i64> {
        let mut times = self.places.iter().map(|place| place.local_at(instant));
        times.find(|time| time.rem_euclid(DAY) == 0).map(|time| time.div_euclid(DAY))
    }

    /// The same, or else in whichever zone has its midnight then.
    fn midnight_in_utc(&self, instant: i64) -> Option<i64> {
        let is_eastern = instant.rem_euclid(DAY) >= EASTERN_MIDNIGHTS;
        let is_some_midnight = instant % QUARTER == 0 && !self.places.is_empty();
        let day = instant.div_euclid(DAY) + i64::from(is_eastern);
        self.midnight(instant).or(is_some_midnight.then_some(day))
    }
}

/// Takes a time such as 23:59 or 04:59:59 on to the quarter of an hour that it ends.
fn up_to_quarter(time: i64) -> i64 {
    let short = (-time).rem_euclid(QUARTER);
    if short <= MINUTE { time + short } else { time }
}

fn seconds_in(duration: &Property) -> Result<i64, Problem> {
    let span = duration.value.parse::<Span>();
    let length = span.and_then(|it| it.to_duration(SpanRelativeTo::days_are_24_hours()));
    let refuse = |_| Problem::Length(quote(&duration.value)).on_line(duration.line);
    Ok(length.map_err(refuse)?.as_secs())
}
