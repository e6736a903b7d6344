//! A pattern's runs as instants, in Unix seconds.
//!
//! A zone cuts time into stretches, each with one offset from UTC, and within a stretch the runs
//! are the calendar's matches less that offset. That is the whole rule for a job that follows real
//! time. A job at fixed times has two more, both about the latest local time shown so far:
//!
//! - If a stretch starts before it, the times up to it are repeats, and do not run.
//! - If a stretch starts after it, the times between were skipped. If any of them match, there is
//!   one run at the start of the stretch.
//!
//! In Berlin a spring stretch starts at 03:00 when the clocks had reached 02:00, so `0,30 2 * * *`
//! runs once, at 03:00. An autumn stretch starts at 02:00 when they had reached 03:00, so that job
//! has no runs in its first hour.

use std::{iter, ops::Range};

use croner::CronPattern;
use jiff::{Timestamp, tz::TimeZone};

use super::{
    calendar::{ALL_TIME, Calendar, DAY},
    error::Cause,
};

/// More than any offset from UTC that jiff can hold.
const MAX_OFFSET: i64 = 26 * 3600;

/// The start of 2026. A pattern that the zone has skipped ever since is a mistake, even if it would
/// have run under older rules. This is not the present time, so that parsing is repeatable.
const CURRENT_RULES: i64 = 20_454 * DAY;

/// The start of 2100, from when every zone repeats one yearly rule.
const FINAL_RULES: i64 = 47_482 * DAY;

pub(super) struct Timeline {
    calendar: Calendar,
    fixed_times: bool,
    zone: TimeZone,
    /// Every run is in this span.
    life: Range<i64>,
}

/// The runs during a time with one offset.
struct Stretch {
    /// The run at its start that stands in for skipped times.
    stand_in: Option<i64>,
    /// The local times that run if they match, all of them after `stand_in`.
    local: Range<i64>,
    offset: i64,
}

impl Timeline {
    /// Refuses a pattern that never runs.
    pub(super) fn new(
        pattern: &CronPattern,
        fixed_times: bool,
        zone: TimeZone,
    ) -> Result<Self, Cause> {
        let life = ALL_TIME.start - MAX_OFFSET..ALL_TIME.end + MAX_OFFSET;
        let mut timeline = Timeline { calendar: Calendar::new(pattern), fixed_times, zone, life };
        if timeline.first_from(FINAL_RULES).is_some() {
            return Ok(timeline);
        }
        // Learning that the runs end can take a search of 3,000 years. Never do that twice.
        timeline.life.end = FINAL_RULES;

        let matches_from = |local| timeline.calendar.matches(local..ALL_TIME.end).next().is_some();
        let judged_from = match (matches_from(CURRENT_RULES + MAX_OFFSET), matches_from(0)) {
            (true, _) => CURRENT_RULES,
            (false, true) => -MAX_OFFSET,
            (false, false) => return Err(Cause::NoDate),
        };
        match timeline.first_from(judged_from) {
            Some(_) => Ok(timeline),
            None => Err(Cause::AlwaysSkipped(timeline.zone.iana_name().unwrap_or_default().into())),
        }
    }

    pub(super) fn zone(&self) -> &TimeZone {
        &self.zone
    }

    /// The first run at or after `from`.
    pub(super) fn first_from(&self, from: i64) -> Option<i64> {
        let mut from = from.max(self.life.start);
        while from < self.life.end {
            // A run is within `MAX_OFFSET` of its match, so the zone matters only around matches.
            let nearest = self.calendar.matches(from - MAX_OFFSET..ALL_TIME.end).next()?;
            let span = from.max(nearest - MAX_OFFSET)..from.max(nearest) + 2 * MAX_OFFSET;
            from = span.end;
            if let Some(run) = self.stretches(span).find_map(|stretch| self.runs(&stretch).next()) {
                return Some(run);
            }
        }
        None
    }

    /// How many runs `span` has, and the last `keep` of them, newest first.
    pub(super) fn count_and_list(&self, span: Range<i64>, keep: usize) -> (u64, Vec<i64>) {
        let span = span.start.max(self.life.start)..span.end.min(self.life.end);
        if span.is_empty() {
            return (0, Vec::new());
        }
        let mut total = 0;
        let mut with_runs = Vec::new();
        for stretch in self.stretches(span) {
            let runs =
                self.calendar.count(stretch.local.clone()) + u64::from(stretch.stand_in.is_some());
            if runs > 0 {
                total += runs;
                with_runs.push(stretch);
            }
        }
        let newest_first = with_runs.iter().rev().flat_map(|stretch| self.runs(stretch).rev());
        (total, newest_first.take(keep).collect())
    }

    fn runs(&self, stretch: &Stretch) -> impl DoubleEndedIterator<Item = i64> + use<'_> {
        let offset = stretch.offset;
        let matches = self.calendar.matches(stretch.local.clone());
        stretch.stand_in.into_iter().chain(matches.map(move |local| local - offset))
    }

    /// Stretches, in order, that between them hold exactly the runs in `span`.
    fn stretches(&self, span: Range<i64>) -> impl Iterator<Item = Stretch> {
        // Start early enough to see any change whose repeated times reach into the span.
        let mut start = span.start - 2 * MAX_OFFSET;
        let mut offset = i64::from(self.zone.to_offset(timestamp(start)).seconds());
        let mut shown = start + offset;
        let mut changes = self.zone.following(timestamp(start));
        iter::from_fn(move || {
            if start >= span.end {
                return None;
            }
            let (end, next_offset) = changes.next().map_or((span.end, offset), |change| {
                (change.timestamp().as_second().min(span.end), change.offset().seconds().into())
            });
            let local = start.max(span.start) + offset..end + offset;
            let mut stretch = Stretch { stand_in: None, local, offset };
            if self.fixed_times {
                let skipped = shown..start + offset;
                if start >= span.start && self.calendar.matches(skipped).next().is_some() {
                    stretch.stand_in = Some(start);
                    // A match at this very instant is the same run.
                    stretch.local.start += 1;
                }
                stretch.local.start = stretch.local.start.max(shown);
            }
            shown = shown.max(end + offset);
            (start, offset) = (end, next_offset);
            Some(stretch)
        })
    }
}

/// For an instant in or near the years 1 to 5000.
pub(super) fn timestamp(second: i64) -> Timestamp {
    Timestamp::from_second(second).expect("jiff's range is thousands of years wider")
}
