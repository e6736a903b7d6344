//! A recurrence as it is written: a start in a zone, a rule, and dates to add and to remove.

use std::{collections::BTreeSet, fmt};

use super::parts::Rule;
use crate::schedule::calendar::{
    civil::{ALL_TIME, DAY},
    error::{Problem, at_most},
    ical::{Component, Property, Stamp, events},
    limits::MAX_DATES,
    warning::CalendarWarning,
    zone::{UTC, Zone},
};

/// Every local time is in `zone`.
pub(crate) struct WrittenRule {
    pub(crate) zone: Zone,
    pub(crate) start: i64,
    /// Its `until` is a date or an instant.
    pub(crate) rule: Option<Rule>,
    /// No dates, only times.
    pub(crate) added: BTreeSet<Stamp>,
    pub(crate) removed: BTreeSet<Stamp>,
    pub(crate) warnings: Vec<CalendarWarning>,
}

impl WrittenRule {
    pub(crate) fn new(zone: Zone, start: i64, rule: Option<Rule>) -> WrittenRule {
        let (added, removed, warnings) = Default::default();
        WrittenRule { zone, start, rule, added, removed, warnings }
    }

    /// Times without a zone are in `floating`, or else in the start's zone, or else in UTC.
    pub(crate) fn parse(text: &str, floating: Option<&Zone>) -> Result<WrittenRule, Problem> {
        let events = events(text)?;
        let (event, changes) = series(&events)?;
        let start = event.start()?;
        let zone = match start.stamp()? {
            Stamp::Instant(_) => None,
            _ => zone_of(start)?.or(floating.cloned()),
        };
        let mut written =
            WrittenRule::new(zone.unwrap_or(Zone::utc()), start.stamp()?.written(), None);
        let floating = &floating.unwrap_or(&written.zone).clone();

        if let Some(line) = event.one("RRULE")? {
            let rule = Rule::parse(&line.value).map_err(|problem| problem.on_line(line.line))?;
            let rule = written.adopt(rule, matches!(start.stamp()?, Stamp::Day(_)), floating);
            rule.check_printed().map_err(|problem| problem.on_line(line.line))?;
            written.rule = Some(rule);
        }
        for (name, is_added) in [("RDATE", true), ("EXDATE", false)] {
            for property in event.all(name) {
                let stamps = written.read(property, floating)?;
                if is_added { &mut written.added } else { &mut written.removed }.extend(stamps);
            }
        }
        if event.is_cancelled() {
            written.warn("the event is marked as cancelled, but its times are used".into());
        }
        written.apply(&changes, floating)?;
        let dates = written.added.len() + written.removed.len();
        at_most(MAX_DATES, "RDATE and EXDATE values", dates)?;
        Ok(written)
    }

    /// The rule as it applies to this start, with a warning for each surprise.
    fn adopt(&mut self, mut rule: Rule, is_all_day: bool, floating: &Zone) -> Rule {
        if is_all_day && rule.drop_times() {
            self.warn("DTSTART is a date, so BYHOUR, BYMINUTE and BYSECOND are ignored".into());
        }
        let days = [rule.weekdays.len(), rule.month_days.len(), rule.year_days.len()];
        if !rule.weeks.is_empty() && days == [0; 3] {
            self.warn("BYWEEKNO without BYDAY runs on all seven days of each week".into());
        }
        if let Some(Stamp::Local(until)) = rule.until {
            self.note_floating("UNTIL", floating);
            let until = Stamp::Instant(within_years(floating.instant_of(until)));
            rule.until = Some(until).filter(|until| !until.is_for_ever());
        }
        rule
    }

    /// Takes in the single occurrences that were moved or cancelled.
    fn apply(&mut self, changes: &[Override<'_>], floating: &Zone) -> Result<(), Problem> {
        let (mut old, mut new) = (Vec::new(), Vec::new());
        for (id, event) in changes {
            old.extend(self.read(id, floating)?);
            if !event.is_cancelled() {
                new.extend(self.read(event.start()?, floating)?);
            }
        }
        // What is removed cannot be added, and an occurrence may have changed only its title.
        let kept = BTreeSet::from_iter(new.iter().map(|&stamp| self.instant_of(stamp)));
        old.retain(|&stamp| !kept.contains(&self.instant_of(stamp)));
        self.removed.extend(old);
        self.added.extend(new);
        Ok(())
    }

    /// A property's values, with local times in our zone. Only an `EXDATE` stays a whole day.
    fn read(&mut self, property: &Property, floating: &Zone) -> Result<Vec<Stamp>, Problem> {
        let named = zone_of(property)?;
        let stamps = property.stamps().take(MAX_DATES + 1).collect::<Result<Vec<_>, _>>()?;
        at_most(MAX_DATES, "RDATE and EXDATE values", stamps.len())?;
        if named.is_none() && stamps.iter().any(|stamp| matches!(stamp, Stamp::Local(_))) {
            self.note_floating(&property.name, floating);
        }
        let zone = named.as_ref().unwrap_or(floating);
        let convert = |stamp| match stamp {
            Stamp::Day(day) if property.name != "EXDATE" => {
                self.local(day * DAY + self.start.rem_euclid(DAY))
            }
            Stamp::Local(time) if zone.name == self.zone.name => self.local(time),
            Stamp::Local(time) => Stamp::Instant(within_years(zone.instant_of(time))),
            other => other,
        };
        Ok(stamps.into_iter().map(convert).collect())
    }

    fn local(&self, time: i64) -> Stamp {
        if self.zone.name == UTC { Stamp::Instant(time) } else { Stamp::Local(time) }
    }

    /// A date counts as its midnight.
    pub(super) fn instant_of(&self, stamp: Stamp) -> i64 {
        match stamp {
            Stamp::Instant(instant) => instant,
            local => self.zone.instant_of(local.written()),
        }
    }

    fn note_floating(&mut self, name: &str, floating: &Zone) {
        let (own, other) = (&self.zone.name, &floating.name);
        if own != other {
            self.warn(format!("{name} has no zone, so it is in {other}, but DTSTART is in {own}"));
        }
    }

    fn warn(&mut self, warning: String) {
        if !self.warnings.iter().any(|it| it.0 == warning) {
            self.warnings.push(CalendarWarning(warning));
        }
    }
}

/// A `RECURRENCE-ID`, and its event.
type Override<'a> = (&'a Property, &'a Component);

/// The one event that repeats, and those that change single occurrences of it.
fn series(events: &[Component]) -> Result<(&Component, Vec<Override<'_>>), Problem> {
    let (mut main, mut changes) = (Vec::new(), Vec::new());
    for event in events {
        match event.replaces()? {
            Some(id) => changes.push((id, event)),
            None => main.push(event),
        }
    }
    let uid = main.first().and_then(|event| event.uid());
    match main[..] {
        [event] if changes.iter().all(|it| it.1.uid() == uid) => Ok((event, changes)),
        [] if !changes.is_empty() => {
            Err(Problem::Unsupported("a RECURRENCE-ID without its series"))
        }
        _ => Err(Problem::EventCount(events.len())),
    }
}

fn zone_of(property: &Property) -> Result<Option<Zone>, Problem> {
    let zone = property.parameter("TZID").map(Zone::of_tzid).transpose();
    zone.map_err(|unknown| Problem::Zone(unknown).on_line(property.line))
}

/// So that what is printed can be read again.
fn within_years(instant: i64) -> i64 {
    instant.clamp(ALL_TIME.start, ALL_TIME.end - 1)
}

/// One spelling for each recurrence, in which every time has its zone.
impl fmt::Display for WrittenRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parameters = |stamp: &Stamp| match stamp {
            Stamp::Day(_) => ";VALUE=DATE".to_owned(),
            Stamp::Local(_) => format!(";TZID={}", self.zone.name),
            Stamp::Instant(_) => String::new(),
        };
        let start = self.local(self.start);
        write!(f, "DTSTART{}:{start}", parameters(&start))?;
        self.rule.iter().try_for_each(|rule| write!(f, "\nRRULE:{rule}"))?;
        for (name, stamps) in [("RDATE", &self.added), ("EXDATE", &self.removed)] {
            let stamps = Vec::from_iter(stamps);
            for alike in stamps.chunk_by(|a, b| parameters(a) == parameters(b)) {
                let values = Vec::from_iter(alike.iter().map(|stamp| stamp.to_string()));
                write!(f, "\n{name}{}:{}", parameters(alike[0]), values.join(","))?;
            }
        }
        Ok(())
    }
}
