//! How many jobs each name has.

use std::{collections::BTreeMap, time::Duration};

use crate::durable::{format::JobState, store::Tally};

/// The jobs of one name, by state.
///
/// [`Jobs::counts`](crate::durable::Jobs::counts) has an example.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobCounts {
    name: String,
    by_state: Vec<(JobState, i64)>,
    due: u64,
    oldest_due: Option<Duration>,
}

impl JobCounts {
    pub(super) fn of_each_name(tally: Tally) -> Vec<Self> {
        let mut names = BTreeMap::<_, JobCounts>::new();
        for (name, stage, count) in tally.counts {
            let counts = names.entry(name).or_insert_with_key(|name| JobCounts {
                name: name.to_string(),
                by_state: Vec::new(),
                due: 0,
                oldest_due: None,
            });
            counts.by_state.push((stage.state(), count));
        }
        for (name, at) in tally.firsts.into_iter().filter(|&(_, at)| at <= tally.now) {
            names
                .entry(name)
                .and_modify(|it| it.oldest_due = it.oldest_due.max(Some(tally.now.since(at))));
        }
        for (name, count) in tally.due {
            names.entry(name).and_modify(|it| it.due += count as u64);
        }
        // The store gives a state's count in parts, some of which take away from others.
        let summed = names.into_values().map(|parts| {
            let sums = JobState::ALL.iter().map(|&state| (state, parts.in_state(state) as i64));
            JobCounts { by_state: sums.filter(|it| it.1 != 0).collect(), ..parts }
        });
        summed.filter(|counts| counts.total() > 0).collect()
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many are in this state.
    pub fn in_state(&self, state: JobState) -> u64 {
        self.by_state.iter().filter(|it| it.0 == state).map(|it| it.1).sum::<i64>() as u64
    }

    /// How many there are in all.
    pub fn total(&self) -> u64 {
        self.by_state.iter().map(|it| it.1).sum::<i64>() as u64
    }

    /// How many are due and have not started: the depth of the queue.
    pub fn due(&self) -> u64 {
        self.due
    }

    /// How long the oldest job that is due has waited, be it for a worker, a limit, or the end of a
    /// pause of its name or group. `None` if none is due.
    pub fn oldest_due(&self) -> Option<Duration> {
        self.oldest_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::durable::format::{Micros, Stage::*};

    #[test]
    fn equal_counts_compare_and_print_alike_however_the_store_summed_them() {
        let of = |parts: &[_]| {
            let counts =
                parts.iter().map(|&(stage, count)| ("mail".into(), stage, count)).collect();
            JobCounts::of_each_name(Tally {
                now: Micros(0),
                counts,
                firsts: Vec::new(),
                due: Vec::new(),
            })
        };
        assert_eq!(of(&[(Finished, 20), (Scheduled, -20), (Scheduled, 20)]), of(&[(Finished, 20)]));
    }
}
