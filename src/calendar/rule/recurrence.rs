//! A recurrence as a set of instants: its rule's runs and the added dates, less the removed ones.

use std::ops::Range;

use super::{
    parts::{Frequency, Rule},
    times::RuleTimes,
    written::WrittenRule,
};
use crate::calendar::{
    civil::{ALL_INSTANTS, DAY, MAX_OFFSET},
    error::Problem,
    ical::Stamp,
    set::{Spans, TimeSet, Way, overlap},
    timeline::{OnChange, Timeline},
};

pub(crate) struct Recurrence {
    pub(crate) written: WrittenRule,
    pub(crate) text: String,
    pub(crate) timeline: Timeline,
    pub(crate) most_in_a_day: i64,
    removed: Spans,
    /// Ascending. None is removed, or is a run of the rule.
    added: Vec<i64>,
}

impl Recurrence {
    /// Refuses one that never runs.
    pub(crate) fn new(written: WrittenRule) -> Result<Recurrence, Problem> {
        let once = Rule { count: Some(1), ..Rule::new(Frequency::Daily, 1) };
        let rule = written.rule.as_ref().unwrap_or(&once);
        let instants = |stamp: Stamp| match stamp {
            Stamp::Day(day) => written.instant_of(stamp)..written.zone.instant_of((day + 1) * DAY),
            _ => written.instant_of(stamp)..written.instant_of(stamp) + 1,
        };
        let end = rule.until.map_or(ALL_INSTANTS.end, |until| instants(until).end);
        let mut local = RuleTimes::new(rule, written.start);
        local.end_before(end + MAX_OFFSET);
        // Learning that a rule never matches can take a search of 3,000 years. Never do that twice.
        if local.find(ALL_INSTANTS, Way::Forward).is_none() {
            local.end_before(written.start);
        }
        let most_in_a_day = local.most_in_a_day();
        let (zone, on_change) = (written.zone.clone(), OnChange::RunLaterByGap);
        let timeline = Timeline { local: Box::new(local), on_change, zone, end };

        let removed = Spans::from_iter(written.removed.iter().copied().map(instants));
        let mut added = Vec::from_iter(written.added.iter().map(|&it| written.instant_of(it)));
        if added.is_empty() && timeline.find(ALL_INSTANTS, Way::Forward).is_none() {
            return Err(Problem::NeverMatches);
        }
        added.sort_unstable();
        added.dedup();
        added.retain(|&run| removed.holding(run).is_none() && !timeline.has(run));

        let text = written.to_string();
        let recurrence = Recurrence { written, text, timeline, most_in_a_day, removed, added };
        recurrence.find(ALL_INSTANTS, Way::Forward).ok_or(Problem::AllExcluded)?;
        Ok(recurrence)
    }

    fn added_in(&self, span: &Range<i64>) -> &[i64] {
        let rest = &self.added[self.added.partition_point(|&run| run < span.start)..];
        &rest[..rest.partition_point(|&run| run < span.end)]
    }

    fn find_in_rule(&self, mut span: Range<i64>, way: Way) -> Option<i64> {
        loop {
            let run = self.timeline.find(span.clone(), way)?;
            let Some(removed) = self.removed.holding(run) else { return Some(run) };
            span = way.beyond(&span, removed);
        }
    }
}

impl TimeSet for Recurrence {
    fn find(&self, span: Range<i64>, way: Way) -> Option<i64> {
        let added = way.pick(self.added_in(&span).iter().copied());
        self.find_in_rule(way.short_of(&span, added), way).or(added)
    }

    fn count(&self, span: Range<i64>) -> u64 {
        let removed = self.removed.touching(&span).iter();
        let removed: u64 = removed.map(|it| self.timeline.count(overlap(it, &span))).sum();
        self.added_in(&span).len() as u64 + self.timeline.count(span) - removed
    }
}

impl PartialEq for Recurrence {
    fn eq(&self, other: &Recurrence) -> bool {
        self.text == other.text
    }
}

impl Eq for Recurrence {}
