//! A `VTIMEZONE` as a zone (RFC 5545, section 3.6.5).
//!
//! Each `STANDARD` or `DAYLIGHT` part lists the local times, its *onsets*, at which the clocks change
//! from one offset to another. They are expanded until only the rules without an end are left.

use std::{collections::BTreeSet, fmt};

use super::tzif::{self, YearlyChange};
use crate::calendar::{
    civil::{ALL_TIME, DAY},
    english::quote,
    error::{Problem, at_most},
    ical::{Component, Stamp},
    limits::{MAX_CHANGES, MAX_OBSERVANCES},
    rule::{Frequency, Rule, RuleTimes},
    set::{Way, members},
    zone::Zone,
};

/// Enough for a date to fall on every weekday, also around a century without a leap day.
const SAMPLE_YEARS: usize = 40;

struct Observance {
    name: String,
    from: i64,
    to: i64,
    start: i64,
    rule: Option<(Rule, RuleTimes)>,
    dates: BTreeSet<i64>,
}

pub(super) fn read(name: String, definition: &Component) -> Result<Zone, Problem> {
    let refuse = |why: Problem| Problem::Definition(quote(&name), why.to_string());
    let count = definition.observances.len();
    at_most(MAX_OBSERVANCES, "STANDARD and DAYLIGHT parts", count).map_err(refuse)?;
    let observances = definition.observances.iter().map(Observance::read);
    let observances = observances.collect::<Result<Vec<_>, _>>().map_err(refuse)?;
    let rules = rules(&name, &observances).map_err(refuse)?;

    let parts = String::from_iter(observances.iter().map(Observance::to_string));
    let definition = format!("BEGIN:VTIMEZONE\nTZID:{name}\n{parts}END:VTIMEZONE");
    Ok(Zone { name, rules, definition: Some(definition.into()) })
}

fn rules(name: &str, observances: &[Observance]) -> Result<jiff::tz::TimeZone, Problem> {
    let (endless, finite): (Vec<_>, Vec<_>) = observances.iter().partition(|it| it.is_endless());
    // Each is its instant, and the offsets after and before it.
    let mut changes = Vec::new();
    let mut expand = |it: &Observance, end: i64| {
        let onsets = it.onsets(end).take(MAX_CHANGES + 1);
        changes.extend(onsets.map(|onset| (onset - it.from, it.to, it.from)));
        at_most(MAX_CHANGES, "clock changes", changes.len())?;
        Ok::<_, Problem>(changes.iter().map(|change| change.0).max().unwrap_or(it.start))
    };
    let mut last = ALL_TIME.start;
    for it in &finite {
        last = expand(it, ALL_TIME.end)?;
    }
    let given = endless.iter().flat_map(|it| it.dates.iter().copied().chain([it.start]));
    let horizon = given.fold(last, i64::max) + 2 * 366 * DAY;
    for it in &endless {
        expand(it, horizon)?;
    }
    changes.sort_unstable();
    let &(_, _, first) = changes.first().ok_or(Problem::Unsupported("a zone without an offset"))?;

    let yearly = |it: &Observance| {
        let (_, times) = it.rule.as_ref()?;
        let onsets = Vec::from_iter(members(times, ALL_TIME, Way::Forward).take(SAMPLE_YEARS));
        YearlyChange::of(&onsets, it.to)
    };
    let irregular = || Problem::Unsupported("a zone that does not end with two changes a year");
    let yearly = match endless[..] {
        _ if endless.iter().all(|it| it.to == endless[0].to) => None,
        [a, b] => Some([yearly(a).ok_or_else(irregular)?, yearly(b).ok_or_else(irregular)?]),
        _ => return Err(irregular()),
    };
    let changes = changes.into_iter().map(|(at, offset, _)| (at, offset));
    tzif::zone(name, first, changes, yearly).ok_or(Problem::Unsupported("a zone with such offsets"))
}

impl Observance {
    fn read(part: &Component) -> Result<Observance, Problem> {
        let (from, to) = (offset(part, "TZOFFSETFROM")?, offset(part, "TZOFFSETTO")?);
        let local = |stamp| match stamp {
            Stamp::Instant(instant) => (instant + from).clamp(ALL_TIME.start, ALL_TIME.end - 1),
            local => local.written(),
        };
        let start = local(part.start()?.stamp()?);
        let dates = part.all("RDATE").flat_map(|it| it.stamps()).map(|stamp| stamp.map(local));
        let rule = part.one("RRULE")?.map(|line| {
            let rule = Rule::parse(&line.value).map_err(|problem| problem.on_line(line.line))?;
            rule.check_printed()?;
            if rule.frequency != Frequency::Yearly {
                return Err(Problem::Unsupported("a rule that is not YEARLY").on_line(line.line));
            }
            let mut times = RuleTimes::new(&rule, start);
            // Programs write the last onset in UTC or in local time, and the next is a year later.
            rule.until.inspect(|until| times.end_before(until.written() + 2 * DAY));
            Ok((rule, times))
        });
        let (name, rule, dates) =
            (part.name.clone(), rule.transpose()?, dates.collect::<Result<_, _>>()?);
        Ok(Observance { name, from, to, start, rule, dates })
    }

    fn is_endless(&self) -> bool {
        self.rule.as_ref().is_some_and(|(rule, _)| rule.until.is_none() && rule.count.is_none())
    }

    /// In any order, and with those of its rule only up to `end`.
    fn onsets(&self, end: i64) -> impl Iterator<Item = i64> {
        let ruled =
            self.rule.iter().flat_map(move |it| members(&it.1, self.start..end, Way::Forward));
        self.dates.iter().copied().chain(self.rule.is_none().then_some(self.start)).chain(ruled)
    }
}

/// Reads the like of `+0100` or `-004430`, in seconds.
fn offset(part: &Component, name: &str) -> Result<i64, Problem> {
    let text = part.one(name)?.map_or("", |it| &it.value);
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text).replace(':', "");
    let is_fit = matches!(digits.len(), 4 | 6) && digits.bytes().all(|it| it.is_ascii_digit());
    let number = format!("{digits:0<6}").parse::<i64>().ok().filter(|_| is_fit);
    match number.map(|it| (it / 10_000, it / 100 % 100, it % 100)) {
        Some((hours @ ..24, minutes @ ..60, seconds @ ..60)) => {
            let size = hours * 3600 + minutes * 60 + seconds;
            Ok(if text.starts_with('-') { -size } else { size })
        }
        _ => {
            let (name, expected) = (name.into(), "an offset such as +0100".into());
            Err(Problem::Value { name, expected, value: quote(text) }.on_line(part.line))
        }
    }
}

impl fmt::Display for Observance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Observance { name, .. } = self;
        let (from, to) = (tzif::digits(self.from), tzif::digits(self.to));
        writeln!(f, "BEGIN:{name}\nDTSTART:{}", Stamp::Local(self.start))?;
        writeln!(f, "TZOFFSETFROM:{from}\nTZOFFSETTO:{to}")?;
        self.rule.iter().try_for_each(|(rule, _)| writeln!(f, "RRULE:{rule}"))?;
        self.dates.iter().try_for_each(|&date| writeln!(f, "RDATE:{}", Stamp::Local(date)))?;
        writeln!(f, "END:{name}")
    }
}
