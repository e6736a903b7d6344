//! What is left of a job's schedule, for those who look at it.

use fastrand::Rng;

use super::job::DecodedJob;
use crate::durable::format::{Micros, Moment, Spec};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Upcoming {
    spec: Spec,
    next: Option<Micros>,
    moved_from: Option<Micros>,
    left: Option<u64>,
    end: Option<Micros>,
}

impl DecodedJob {
    pub(crate) fn upcoming(&self) -> Upcoming {
        Upcoming {
            spec: self.spec.clone(),
            next: self.next_occurrence(),
            moved_from: self.progress.moved_from,
            left: self.progress.left,
            end: self.progress.end,
        }
    }
}

impl Upcoming {
    pub(crate) fn describe(&self) -> String {
        self.spec.describe()
    }

    pub(crate) fn times(&self, most: usize) -> Vec<Micros> {
        let Some(next) = self.next else { return Vec::new() };
        let mut series =
            self.spec.endless().start(Some(Moment::AtUs(next)), next, Rng::with_seed(0)).ok();
        let (mut fires, most) =
            (Vec::new(), self.left.map_or(most, |left| left.min(most as u64) as usize));
        let following = |&last: &Micros| {
            let series = series.as_mut()?;
            series.next = Some(self.moved_from.map_or(last, |own| own.max(last)).nanos());
            series.take_due(last.nanos(), &mut fires);
            series.next.map(Micros::deadline).filter(|&at| self.end.is_none_or(|end| at <= end))
        };
        std::iter::successors(Some(next), following).take(most).collect()
    }
}
