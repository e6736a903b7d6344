//! The runs that are not excluded.

use std::{iter, ops::Range};

use super::excluded::ExcludedTimes;
use crate::calendar::{
    set::{TimeSet, Way, overlap, shift},
    zone::Zone,
};

pub(crate) struct Unexcluded<'a> {
    pub(crate) runs: &'a dyn TimeSet,
    pub(crate) excluded: &'a ExcludedTimes,
    pub(crate) zone: &'a Zone,
}

impl Unexcluded<'_> {
    /// Crosses `span` in parts that are wholly kept or wholly excluded, and that each have a run.
    /// For a kept one it gives the run that it met first, and the part.
    fn parts(
        &self,
        mut span: Range<i64>,
        way: Way,
    ) -> impl Iterator<Item = Option<(i64, Range<i64>)>> {
        iter::from_fn(move || {
            let run = self.runs.find(span.clone(), way)?;
            let offset = self.zone.offset_at(run);
            let (is_kept, local) = self.excluded.judge(run + offset);
            let same_offset = self.zone.last_change(run).unwrap_or(i64::MIN)
                ..self.zone.next_change(run).unwrap_or(i64::MAX);
            let part = overlap(&overlap(&shift(&local, -offset), &same_offset), &span);
            span = way.beyond(&span, &part);
            Some(is_kept.then_some((run, part)))
        })
    }
}

impl TimeSet for Unexcluded<'_> {
    fn find(&self, span: Range<i64>, way: Way) -> Option<i64> {
        self.parts(span, way).take(self.excluded.most_steps()).flatten().next().map(|(run, _)| run)
    }

    fn count(&self, span: Range<i64>) -> u64 {
        self.parts(span, Way::Forward).flatten().map(|(_, part)| self.runs.count(part)).sum()
    }
}
