//! An event, with its moved and cancelled occurrences, as a recurrence.

use std::collections::BTreeSet;

use super::{
    days::{DayReader, is_marked_all_day},
    source::FileSource,
    zones::FileZones,
};
use crate::calendar::{
    civil::{ALL_TIME, DAY, times_of},
    english::titles,
    error::{Problem, at_most},
    ical::{Component, Property, Stamp},
    limits::MAX_DATES,
    rule::{Frequency, Rule, RuleTimes, WrittenRule},
    set::{Way, members},
    zone::{UTC, Zone},
};

/// Reads a text with one event. A start that names no zone is in `zone`.
pub(crate) fn only_series(text: &str, zone: &Zone) -> Result<WrittenRule, Problem> {
    let source = FileSource::parse(text)?;
    let all = Vec::from_iter((0..source.events.len()).filter(|&it| source.series_of(it) == it));
    match all[..] {
        [] => Err(Problem::NoEvent),
        [only] => series(&source, only, zone),
        _ => {
            let titles = titles(all.iter().map(|&it| source.events[it].text("SUMMARY")));
            Err(Problem::SeveralEvents(all.len(), titles))
        }
    }
}

pub(super) fn series(
    source: &FileSource,
    index: usize,
    zone: &Zone,
) -> Result<WrittenRule, Problem> {
    let event = &source.events[index];
    if event.replaces()?.is_some() {
        return Err(Problem::Unsupported("a RECURRENCE-ID without its series"));
    }
    if event.is_cancelled() {
        return Err(Problem::Cancelled);
    }
    let mut reader = SeriesReader::new(&source.zones, event, zone)?;
    if let Some(line) = event.one("RRULE")? {
        let is_on_date = matches!(event.start()?.stamp()?, Stamp::Day(_));
        reader.read_rule(line, is_on_date).map_err(|problem| problem.on_line(line.line))?;
    }
    for property in event.all("RDATE") {
        let times = reader.times(property)?;
        reader.written.added.extend(times);
    }
    for property in event.all("EXDATE") {
        let removed = reader.occurrences(property)?;
        reader.written.removed.extend(removed);
    }
    reader.apply(source.changes_of(index))?;
    let written = reader.written;
    check_count(written.added.len() + written.removed.len())?;
    Ok(written)
}

fn check_count(dates: usize) -> Result<(), Problem> {
    at_most(MAX_DATES, "RDATE and EXDATE values", dates)
}

struct SeriesReader<'a> {
    written: WrittenRule,
    zones: &'a FileZones,
    /// The zone that the caller gave.
    given: &'a Zone,
    /// For a series of whole days.
    days: Option<DayReader<'a>>,
}

impl<'a> SeriesReader<'a> {
    fn new(zones: &'a FileZones, event: &Component, given: &'a Zone) -> Result<Self, Problem> {
        let start = event.start()?;
        let days = is_marked_all_day(event).then(|| DayReader::new(zones, event, given));
        let (zone, time) = match (start.stamp()?, &days) {
            (stamp @ Stamp::Instant(_), Some(days)) => {
                (given.clone(), within_years(days.day(start, stamp) * DAY))
            }
            (Stamp::Instant(instant), None) => (Zone::utc(), instant),
            (local, _) => (zones.of(start)?.unwrap_or_else(|| given.clone()), local.written()),
        };
        let days = days.filter(|_| time.rem_euclid(DAY) == 0);
        Ok(SeriesReader { written: WrittenRule::new(zone, time, None), zones, given, days })
    }

    fn read_rule(&mut self, line: &Property, is_on_date: bool) -> Result<(), Problem> {
        let mut rule = Rule::parse(&line.value)?;
        if is_on_date && rule.drop_times() {
            return Err(Problem::TimesOnDate);
        }
        self.days.take_if(|_| !is_once_a_day(&rule));
        let until = match (rule.until, &self.days) {
            (Some(until @ Stamp::Instant(_)), Some(days)) => Some(Stamp::Day(days.last_day(until))),
            (Some(Stamp::Local(until)), _) => {
                Some(Stamp::Instant(within_years(self.floating("UNTIL")?.instant_of(until))))
            }
            (until, _) => until,
        };
        rule.until = until.filter(|until| !until.is_for_ever());
        rule.check_printed()?;
        self.written.rule = Some(rule);
        Ok(())
    }

    /// The zone of a time that names none.
    fn floating(&self, name: &str) -> Result<&Zone, Problem> {
        match (&*self.written.zone.name, &self.given.name) {
            (UTC, given) if given != UTC => Err(Problem::UnclearZone(name.into(), given.clone())),
            _ => Ok(&self.written.zone),
        }
    }

    /// A property's values as they are written, each with the time that it names. A date is at the
    /// time of the start.
    fn values(&self, property: &Property) -> Result<Vec<(Stamp, Stamp)>, Problem> {
        let (named, written) = (self.zones.of(property)?, &self.written);
        let stamps = property.stamps().take(MAX_DATES + 1).collect::<Result<Vec<_>, _>>()?;
        check_count(stamps.len())?;
        let time = |stamp| match stamp {
            Stamp::Day(day) => {
                Ok::<_, Problem>(written.local(day * DAY + written.start.rem_euclid(DAY)))
            }
            Stamp::Local(time) => {
                let zone = named.as_ref().map_or_else(|| self.floating(&property.name), Ok);
                Ok(match zone.map_err(|problem| problem.on_line(property.line))? {
                    zone if zone.name == written.zone.name => written.local(time),
                    zone => Stamp::Instant(within_years(zone.instant_of(time))),
                })
            }
            instant => Ok(instant),
        };
        stamps.into_iter().map(|stamp| Ok((stamp, time(stamp)?))).collect()
    }

    fn times(&self, property: &Property) -> Result<Vec<Stamp>, Problem> {
        Ok(self.values(property)?.into_iter().map(|(_, time)| time).collect())
    }

    /// The occurrences that an `EXDATE` or a `RECURRENCE-ID` names. Only the first can be a whole day.
    fn occurrences(&self, property: &Property) -> Result<Vec<Stamp>, Problem> {
        let (written, is_exdate) = (&self.written, property.name == "EXDATE");
        let usual =
            |day: i64| written.local(within_years(day * DAY + written.start.rem_euclid(DAY)));
        // Exchange can name an occurrence by the midnight before it.
        let is_named_by_midnight = |time| {
            let local = written.zone.local_at(written.instant_of(time));
            let is_daily = written.rule.as_ref().is_some_and(is_once_a_day);
            (!is_exdate && is_daily && local.rem_euclid(DAY) == 0).then(|| local.div_euclid(DAY))
        };
        let occurrence = |(stamp, time)| match (stamp, &self.days) {
            (Stamp::Day(_), _) if is_exdate => stamp,
            _ if written.added.contains(&time) => time,
            (_, Some(days)) => usual(days.day(property, stamp)),
            _ => is_named_by_midnight(time).map_or(time, usual),
        };
        Ok(self.values(property)?.into_iter().map(occurrence).collect())
    }

    /// Takes in the single occurrences that were moved or cancelled.
    fn apply<'b>(&mut self, changes: impl Iterator<Item = &'b Component>) -> Result<(), Problem> {
        let mut arrivals = Vec::new();
        let mut departures = Vec::new();
        for change in changes {
            let Some(id) = change.replaces()? else { continue };
            let old = self.occurrences(id)?;
            let new = match (change.is_cancelled(), change.start()) {
                (true, _) => Vec::new(),
                (_, start) if is_marked_all_day(change) && self.days.is_some() => {
                    self.occurrences(start?)?
                }
                (_, start) => self.times(start?)?,
            };
            let instant = |stamp: &Stamp| self.written.instant_of(*stamp);
            // An occurrence may have changed only its title.
            if old.iter().map(instant).eq(new.iter().map(instant)) {
                self.written.added.extend(new);
            } else {
                departures.extend(old);
                arrivals.extend(new);
            }
            check_count(departures.len().max(arrivals.len()))?;
        }
        self.written.removed.extend(departures);
        self.make_room_for(&arrivals)?;
        self.written.added.extend(arrivals);
        Ok(())
    }

    /// An occurrence that was moved runs even if the one that it lands on was removed.
    fn make_room_for(&mut self, arrivals: &[Stamp]) -> Result<(), Problem> {
        let written = &self.written;
        let day_at = |instant| written.zone.local_at(instant).div_euclid(DAY);
        let instants = BTreeSet::from_iter(arrivals.iter().map(|&it| written.instant_of(it)));
        let mut removed = written.removed.clone();
        let days = instants.iter().map(|&instant| day_at(instant));
        let days = BTreeSet::from_iter(days.filter(|&day| removed.remove(&Stamp::Day(day))));

        // In place of a whole day, its other runs are removed one by one.
        let once = Rule { count: Some(1), ..Rule::new(Frequency::Daily, 1) };
        let rule = written.rule.as_ref().unwrap_or(&once);
        let times = (!days.is_empty()).then(|| RuleTimes::new(rule, written.start));
        let ruled = times.iter().flat_map(|times| {
            days.iter().flat_map(|&day| members(times, times_of(day..day + 1), Way::Forward))
        });
        removed.extend(ruled.take(MAX_DATES + 1).map(|time| written.local(time)));
        check_count(removed.len())?;
        let added = written.added.iter();
        removed.extend(added.filter(|&&it| days.contains(&day_at(written.instant_of(it)))));

        removed.retain(|&it| {
            matches!(it, Stamp::Day(_)) || !instants.contains(&written.instant_of(it))
        });
        self.written.removed = removed;
        Ok(())
    }
}

/// Whether every run is at the time of day of the start.
fn is_once_a_day(rule: &Rule) -> bool {
    let times = [&rule.hours, &rule.minutes, &rule.seconds];
    rule.frequency >= Frequency::Daily && times.iter().all(|list| list.is_empty())
}

/// So that what is printed can be read again.
fn within_years(time: i64) -> i64 {
    time.clamp(ALL_TIME.start, ALL_TIME.end - 1)
}
