//! Figures over time, in steps of five seconds.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use jiff::Timestamp;

/// In seconds.
pub(super) const STEP: i64 = 5;

/// Six hours.
pub(super) const STEPS_KEPT: i64 = 6 * 3600 / STEP;

pub(super) fn step_of(time: Timestamp) -> i64 {
    time.as_second().div_euclid(STEP)
}

#[derive(Debug, Clone, Default)]
pub(super) struct Sample {
    pub(super) done: f64,
    pub(super) failed: f64,
    pub(super) backlog: Option<u64>,
    /// Of timers the 99th percentile, and of stored jobs the worst.
    pub(super) lateness: Option<Duration>,
}

impl Sample {
    /// Counts are summed, and of levels the worst is kept.
    pub(super) fn add(&mut self, other: &Sample) {
        self.done += other.done;
        self.failed += other.failed;
        self.backlog = self.backlog.max(other.backlog);
        self.lateness = self.lateness.max(other.lateness);
    }

    /// Takes in another reading of the same step. Of each figure the higher is kept.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(super) fn raise_to(&mut self, other: &Sample) {
        self.done = self.done.max(other.done);
        self.failed = self.failed.max(other.failed);
        self.backlog = self.backlog.max(other.backlog);
        self.lateness = self.lateness.max(other.lateness);
    }
}

/// A step that it lacks is one that nothing is known about.
#[derive(Debug, Default)]
pub(super) struct Trend(BTreeMap<i64, Sample>);

impl Trend {
    pub(super) fn step(&mut self, step: i64) -> &mut Sample {
        while self.0.first_key_value().is_some_and(|(&first, _)| first < step - STEPS_KEPT) {
            self.0.pop_first();
        }
        self.0.entry(step).or_default()
    }

    /// The sum of these steps, and how many seconds of them are known.
    pub(super) fn over(&self, steps: Range<i64>) -> Option<(Sample, f64)> {
        let (mut sum, mut known) = (Sample::default(), 0);
        for (_, sample) in self.0.range(steps) {
            sum.add(sample);
            known += STEP;
        }
        (known > 0).then_some((sum, known as f64))
    }
}
