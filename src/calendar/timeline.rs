//! A set of local times as instants in a zone.
//!
//! A zone cuts time into stretches, each with one offset from UTC, and within a stretch the runs
//! are the local times less that offset. That is the whole rule for a job that follows real time.
//! Other jobs have two more, both about the latest local time shown so far:
//!
//! - If a stretch starts before it, the times up to it are repeats, and do not run.
//! - If a stretch starts after it, the times between were skipped, and run early in the stretch.
//!
//! In Berlin a spring stretch starts at 03:00 when the clocks had reached 02:00, so `0,30 2 * * *`
//! runs once, at 03:00. An autumn stretch starts at 02:00 when they had reached 03:00, so that job
//! has no runs in its first hour.

use std::{iter, ops::Range};

use super::{
    civil::{ALL_INSTANTS, MAX_OFFSET, timestamp},
    set::{TimeSet, Way, members, overlap, shift},
    zone::Zone,
};

/// What becomes of the local times that a clock change skips or repeats.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnChange {
    /// Skipped times do not run, and repeated ones run twice.
    FollowRealTime,
    /// Skipped times make one run, as the gap ends.
    RunAsGapEnds,
    /// A skipped time runs later by the length of the gap. That is RFC 5545's section 3.3.5, which
    /// its erratum 4271 applies to recurrence rules.
    RunLaterByGap,
}

pub(crate) struct Timeline {
    pub(super) local: Box<dyn TimeSet>,
    pub(super) on_change: OnChange,
    pub(super) zone: Zone,
    /// Every run is before this instant.
    pub(super) end: i64,
}

/// The runs during a time with one offset.
struct Stretch {
    start: i64,
    offset: i64,
    /// The local times that run as they are shown.
    shown: Range<i64>,
    /// The skipped local times that run in this stretch, and the offset that they belong to.
    skipped: Range<i64>,
    old_offset: i64,
}

impl Timeline {
    /// The local time that a run stands for, which is not the one shown if that was skipped.
    pub(super) fn meant_by(&self, run: i64) -> i64 {
        let shown = self.zone.local_at(run);
        if self.local.has(shown) {
            return shown;
        }
        let skipped = |stretch: Stretch| self.local.find(stretch.skipped, Way::Forward);
        self.stretches(run..run + 1).find_map(skipped).unwrap_or(shown)
    }

    /// The one instant at which a job that is put at this local time runs.
    pub(super) fn place(&self, local: i64) -> i64 {
        let instant = self.zone.instant_of(local);
        match self.on_change != OnChange::RunLaterByGap && self.zone.local_at(instant) != local {
            true => self.zone.last_change(instant).unwrap_or(instant),
            false => instant,
        }
    }

    fn life(&self) -> Range<i64> {
        ALL_INSTANTS.start..self.end.min(ALL_INSTANTS.end)
    }

    /// The runs that stand in for skipped times. A time that is shown may give the same run.
    fn stand_ins(&self, stretch: &Stretch, way: Way) -> impl Iterator<Item = i64> + use<'_> {
        let Stretch { start, old_offset, .. } = *stretch;
        let is_one_run = self.on_change == OnChange::RunAsGapEnds;
        members(&*self.local, stretch.skipped.clone(), way)
            .take(if is_one_run { 1 } else { usize::MAX })
            .map(move |local| if is_one_run { start } else { local - old_offset })
    }

    /// Stretches, in order, that between them hold exactly the runs in `span`.
    fn stretches(&self, span: Range<i64>) -> impl Iterator<Item = Stretch> {
        // Start early enough to see any change whose skipped or repeated times reach into the span.
        let mut start = span.start - 2 * MAX_OFFSET;
        let mut offset = self.zone.offset_at(start);
        let mut latest = start + offset;
        let mut changes = self.zone.rules.following(timestamp(start));
        iter::from_fn(move || {
            if start >= span.end {
                return None;
            }
            let (end, next_offset) = changes.next().map_or((span.end, offset), |change| {
                (change.timestamp().as_second().min(span.end), change.offset().seconds().into())
            });
            let (gap, old_offset) = (latest..start + offset, latest - start);
            let mut shown = start.max(span.start) + offset..end + offset;
            if self.on_change != OnChange::FollowRealTime {
                shown.start = shown.start.max(latest);
            }
            let skipped = match self.on_change {
                OnChange::RunAsGapEnds if start >= span.start => gap,
                OnChange::RunLaterByGap => overlap(&gap, &shift(&span, old_offset)),
                _ => 0..0,
            };
            let stretch = Stretch { start, offset, shown, skipped, old_offset };
            latest = latest.max(end + offset);
            (start, offset) = (end, next_offset);
            Some(stretch)
        })
    }
}

impl TimeSet for Timeline {
    fn find(&self, span: Range<i64>, way: Way) -> Option<i64> {
        let mut span = overlap(&span, &self.life());
        while !span.is_empty() {
            // A run is within `MAX_OFFSET` of its local time, so the zone matters only around those.
            let local = self.local.find(span.start - MAX_OFFSET..span.end + MAX_OFFSET, way)?;
            let near = local.clamp(span.start, span.end);
            let around = overlap(&span, &(near - 2 * MAX_OFFSET..near + 2 * MAX_OFFSET));
            let runs = self.stretches(around.clone()).flat_map(|stretch| {
                let shown = self.local.find(stretch.shown.clone(), way);
                [shown.map(|local| local - stretch.offset), self.stand_ins(&stretch, way).next()]
            });
            if let Some(run) = way.nearest(runs.flatten()) {
                return Some(run);
            }
            span = way.beyond(&span, &around);
        }
        None
    }

    fn count(&self, span: Range<i64>) -> u64 {
        let span = overlap(&span, &self.life());
        if span.is_empty() {
            return 0;
        }
        let in_stretch = |stretch: Stretch| {
            let stand_ins = self.stand_ins(&stretch, Way::Forward);
            let extra = stand_ins.filter(|run| !self.local.has(run + stretch.offset)).count();
            self.local.count(stretch.shown) + extra as u64
        };
        self.stretches(span).map(in_stretch).sum()
    }
}
