//! A recurrence as it is written: a start in a zone, a rule, and dates to add and to remove.

use std::{collections::BTreeSet, fmt};

use super::parts::Rule;
use crate::calendar::{
    ical::Stamp,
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
    /// These win over `added`.
    pub(crate) removed: BTreeSet<Stamp>,
}

impl WrittenRule {
    pub(crate) fn new(zone: Zone, start: i64, rule: Option<Rule>) -> WrittenRule {
        WrittenRule { zone, start, rule, added: BTreeSet::new(), removed: BTreeSet::new() }
    }

    /// A local time, as it is printed.
    pub(crate) fn local(&self, time: i64) -> Stamp {
        if self.zone.name == UTC { Stamp::Instant(time) } else { Stamp::Local(time) }
    }

    /// A date counts as its midnight.
    pub(crate) fn instant_of(&self, stamp: Stamp) -> i64 {
        match stamp {
            Stamp::Instant(instant) => instant,
            local => self.zone.instant_of(local.written()),
        }
    }
}

/// One spelling for each recurrence, in which every time has its zone.
impl fmt::Display for WrittenRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parameters = |stamp: &Stamp| match stamp {
            Stamp::Day(_) => ";VALUE=DATE".to_owned(),
            Stamp::Local(_) if self.zone.definition.is_some() => {
                format!(";TZID=\"{}\"", self.zone.name)
            }
            Stamp::Local(_) => format!(";TZID={}", self.zone.name),
            Stamp::Instant(_) => String::new(),
        };
        self.zone.definition.iter().try_for_each(|definition| writeln!(f, "{definition}"))?;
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
