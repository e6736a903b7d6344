//! A file's events, with each series joined to the events that change single occurrences of it.

use std::collections::HashMap;

use super::zones::FileZones;
use crate::calendar::{
    error::Problem,
    ical::{Component, Components},
};

/// Events are known by their position in `events`.
pub(crate) struct FileSource {
    pub(super) events: Vec<Component>,
    pub(super) zones: FileZones,
    /// For each event, the series that it changes, or else itself.
    series: Vec<usize>,
    /// For each event, those that change it.
    changes: Vec<Vec<usize>>,
}

impl FileSource {
    pub(crate) fn parse(text: &str) -> Result<FileSource, Problem> {
        let Components { events, zones, display_zone } = Components::parse(text)?;
        let events = without_outdated(events);

        // Some feeds give all their events one `UID`, so one that repeats comes first.
        let mut by_uid = HashMap::new();
        for must_repeat in [true, false] {
            for (index, event) in events.iter().enumerate().filter(|it| !is_change(it.1)) {
                if !must_repeat || event.all("RRULE").chain(event.all("RDATE")).next().is_some() {
                    by_uid.entry(event.text("UID")).or_insert(index);
                }
            }
        }
        let mut series = Vec::from_iter(0..events.len());
        let mut changes = vec![Vec::new(); events.len()];
        for (index, event) in events.iter().enumerate().filter(|it| is_change(it.1)) {
            if let Some(&changed) = by_uid.get(&event.text("UID")) {
                series[index] = changed;
                changes[changed].push(index);
            }
        }
        Ok(FileSource { events, zones: FileZones::new(zones, display_zone), series, changes })
    }

    pub(super) fn series_of(&self, event: usize) -> usize {
        self.series[event]
    }

    pub(super) fn changes_of(&self, event: usize) -> impl Iterator<Item = &Component> {
        self.changes[event].iter().map(|&index| &self.events[index])
    }

    /// Whether the days that its events fall on can depend on the zone that it is read in.
    pub(crate) fn depends_on_zone(&self) -> bool {
        self.events.iter().any(Component::has_zoned_time)
    }
}

fn is_change(event: &Component) -> bool {
    event.all("RECURRENCE-ID").next().is_some()
}

/// Of several versions of a series or of a changed occurrence, as joined files have, the last with
/// the highest `SEQUENCE` holds.
fn without_outdated(events: Vec<Component>) -> Vec<Component> {
    let identity = |event: &Component| {
        let names: &[&str] = match is_change(event) {
            true => &["UID", "RECURRENCE-ID"],
            false => &["UID", "DTSTART", "RRULE", "SUMMARY"],
        };
        let is_versioned =
            is_change(event) || names[..3].iter().all(|it| event.all(it).next().is_some());
        is_versioned.then(|| Vec::from_iter(names.iter().map(|name| event.text(name))))
    };
    let mut latest = HashMap::new();
    for (index, event) in events.iter().enumerate() {
        let Some(identity) = identity(event) else { continue };
        let version = (event.text("SEQUENCE").parse().unwrap_or(0_u64), index);
        let known = latest.entry(identity).or_insert(version);
        *known = version.max(*known);
    }
    let holds = |it: &(usize, Component)| identity(&it.1).is_none_or(|own| latest[&own].1 == it.0);
    events.into_iter().enumerate().filter(holds).map(|it| it.1).collect()
}

impl std::fmt::Debug for FileSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a file of {} events", self.events.len())
    }
}
