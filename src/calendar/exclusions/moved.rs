//! The runs that are not excluded, and those that are moved to a business day.
//!
//! A *break* is all the days between two business days. The runs on its excluded days go to the
//! business day at one of its ends, so a search takes a break at a time, and meets moved runs in order.

use std::{iter, ops::Range};

use super::kept::Unexcluded;
use crate::calendar::{
    civil::{ALL_INSTANTS, DAY},
    limits::{MAX_BREAK, MAX_STEPS},
    set::{TimeSet, Way, members, overlap},
    timeline::Timeline,
};

pub(crate) struct WithMoved<'a> {
    pub(crate) kept: Unexcluded<'a>,
    pub(crate) timeline: &'a Timeline,
    pub(crate) to: Way,
}

impl WithMoved<'_> {
    fn day_at(&self, instant: i64) -> i64 {
        self.kept.zone.local_at(instant).div_euclid(DAY)
    }

    fn instants_of(&self, days: &Range<i64>) -> Range<i64> {
        self.kept.zone.instant_of(days.start * DAY)..self.kept.zone.instant_of(days.end * DAY)
    }

    /// The nearest business day on one side of `day`, or a day that is too far to move to.
    fn business_day(&self, day: i64, way: Way) -> i64 {
        let step = if way == Way::Forward { 1 } else { -1 };
        let mut days = (1..=MAX_BREAK).map(|distance| day + step * distance);
        days.find(|&day| self.kept.excluded.is_business_day(day))
            .unwrap_or(day + step * (MAX_BREAK + 1))
    }

    /// The moved runs in `span`, a break at a time, until `most` days have been looked at.
    fn by_break(&self, span: Range<i64>, way: Way, most: i64) -> impl Iterator<Item = Vec<i64>> {
        let span = overlap(&span, &ALL_INSTANTS);
        let mut days = match (!span.is_empty()).then_some(self.to) {
            None => 0..0,
            Some(to) => {
                let (first, last) = (self.day_at(span.start), self.day_at(span.end - 1));
                match to {
                    Way::Forward => self.business_day(first, Way::Backward) + 1..last,
                    Way::Backward => first + 1..self.business_day(last, Way::Forward),
                }
            }
        };
        let mut seen = 0;
        iter::from_fn(move || {
            if days.is_empty() || seen >= most {
                return None;
            }
            let run = self.kept.runs.find(self.instants_of(&days), way)?;
            let day = self.day_at(run).clamp(days.start, days.end - 1);
            let (crossed, mut runs) = match self.kept.excluded.days_around(day) {
                None => (day..day + 1, Vec::new()),
                Some(_) => self.move_break_around(day),
            };
            seen += crossed.end - crossed.start;
            days = way.beyond(&days, &crossed);
            runs.retain(|run| span.contains(run));
            Some(runs)
        })
    }

    /// The break, and where its runs go, in order.
    fn move_break_around(&self, day: i64) -> (Range<i64>, Vec<i64>) {
        let Unexcluded { runs, excluded, zone } = self.kept;
        let days = self.business_day(day, Way::Backward) + 1..self.business_day(day, Way::Forward);
        if days.end - days.start > MAX_BREAK {
            return (days, Vec::new());
        }
        let target = if self.to == Way::Forward { days.end } else { days.start - 1 };
        let moved = members(runs, self.instants_of(&days), Way::Forward)
            .filter(|&run| excluded.days_around(self.day_at(run)).is_some())
            .map(|run| target * DAY + self.timeline.meant_by(run).rem_euclid(DAY))
            .map(|local| self.timeline.place(local))
            .filter(|&run| !excluded.is_in_window(zone.local_at(run)));
        let mut moved = Vec::from_iter(moved);
        moved.sort_unstable();
        moved.dedup();
        (days, moved)
    }
}

impl TimeSet for WithMoved<'_> {
    fn find(&self, span: Range<i64>, way: Way) -> Option<i64> {
        // If every run is moved, the search for one that is not goes on for as long as it may. So
        // the first search ends a year after the first run that could be in the span or move into it.
        let reach = (MAX_BREAK + 2) * DAY;
        let run = self.kept.runs.find(span.start - reach..span.end + reach, way)?;
        let near = match way {
            Way::Forward => span.start..span.end.min(run.max(span.start) + reach),
            Way::Backward => span.start.max(run.min(span.end) - reach)..span.end,
        };
        let rest = way.beyond(&span, &near);
        [near, rest].into_iter().filter(|span| !span.is_empty()).find_map(|span| {
            let kept = self.kept.find(span.clone(), way);
            let mut breaks = self.by_break(way.short_of(&span, kept), way, MAX_STEPS as i64);
            breaks.find_map(|runs| way.pick(runs.into_iter())).or(kept)
        })
    }

    fn count(&self, span: Range<i64>) -> u64 {
        let moved = self.by_break(span.clone(), Way::Forward, i64::MAX).flatten();
        moved.filter(|&run| !self.kept.has(run)).count() as u64 + self.kept.count(span)
    }
}
