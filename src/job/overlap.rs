//! Which occurrences of a series get a run, and when it may start.
//!
//! A run is *under way* from when it is handed out until its last attempt has ended. Until then it
//! *waits*, and a later occurrence can take its place. With a period of 10 s and runs of 25 s:
//!
//! | Policy | At 20 s | At 30 s | The second run |
//! |---|---|---|---|
//! | `Skip` | skipped | skipped | starts at 40 s, has missed 2 |
//! | `QueueOne` | waits | takes its place | starts at 35 s, was due at 30 s, has missed 1 |
//! | `Allow` | starts | starts | starts at 20 s |

use std::collections::VecDeque;

use crate::schedule::{Gap, Missed, Occurrence, Overlap};

/// The occurrences that wait for a run, oldest first.
#[derive(Debug, Default)]
pub(crate) struct Waiting {
    pub(crate) occurrences: VecDeque<Occurrence>,
    /// Those that were skipped since, for the next to report.
    pub(crate) skipped: Gap,
}

/// Whether the oldest waiting occurrence may start.
pub(crate) fn may_start(overlap: Overlap, is_under_way: bool) -> bool {
    overlap == Overlap::Allow || !is_under_way
}

impl Waiting {
    /// Takes in what has come due, and returns how many more now wait. For each of the others, one
    /// occurrence has lost its run, and is counted as missed by the next that has one.
    pub(crate) fn admit(
        &mut self,
        due: &[Occurrence],
        missed: Missed,
        overlap: Overlap,
        is_under_way: bool,
    ) -> usize {
        if overlap == Overlap::Skip && is_under_way {
            self.skip(due);
            return 0;
        }
        let room = if let Missed::Burst(most) = missed { most as usize } else { 1 };
        let before = self.occurrences.len();
        // Most series never have two.
        self.occurrences.reserve_exact(usize::from(before == 0));
        for occurrence in due {
            let mut gap = std::mem::take(&mut self.skipped).then(occurrence.missed);
            if self.occurrences.len() >= room
                && let Some(oldest) = self.occurrences.pop_front()
            {
                let next = self.occurrences.front_mut().map_or(&mut gap, |next| &mut next.missed);
                *next = oldest.into_gap().then(*next);
            }
            self.occurrences.push_back(Occurrence { missed: gap, ..*occurrence });
        }
        self.occurrences.len() - before
    }

    pub(crate) fn skip(&mut self, due: &[Occurrence]) {
        self.skipped = due.iter().fold(self.skipped, |gap, it| gap.then(it.into_gap()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn due(times: &[u64]) -> Vec<Occurrence> {
        times.iter().map(|&due| Occurrence { due, number: due, missed: Gap::default() }).collect()
    }

    /// When each was due, and how many it has missed since when.
    fn list(waiting: &Waiting) -> Vec<(u64, u64, u64)> {
        waiting.occurrences.iter().map(|it| (it.due, it.missed.count, it.missed.first)).collect()
    }

    #[test]
    fn a_skipped_occurrence_is_reported_by_the_next_that_runs() {
        let mut waiting = Waiting::default();
        assert_eq!(waiting.admit(&due(&[20, 30]), Missed::Fold, Overlap::Skip, true), 0);
        assert_eq!(waiting.admit(&due(&[40]), Missed::Fold, Overlap::Skip, false), 1);
        assert_eq!((list(&waiting), waiting.skipped.count), (vec![(40, 2, 20)], 0));
    }

    #[test]
    fn the_latest_occurrences_wait_and_the_oldest_of_them_reports_the_rest() {
        for (missed, expected) in
            [(Missed::Fold, vec![(50, 3, 20)]), (Missed::Burst(2), vec![(40, 2, 20), (50, 0, 0)])]
        {
            let mut waiting = Waiting::default();
            let mut admit = |times| waiting.admit(&due(times), missed, Overlap::QueueOne, true);
            assert_eq!([admit(&[20]), admit(&[30, 40]), admit(&[50])], [1, expected.len() - 1, 0]);
            assert_eq!(list(&waiting), expected);
        }
    }

    #[test]
    fn only_allow_starts_a_run_beside_another() {
        let policies = [Overlap::Skip, Overlap::QueueOne, Overlap::Allow];
        assert_eq!(policies.map(|it| may_start(it, true)), [false, false, true]);
        assert_eq!(policies.map(|it| may_start(it, false)), [true; 3]);
    }

    #[test]
    fn what_an_occurrence_had_missed_is_passed_on_with_the_earliest_time() {
        let late =
            |due, count, first| [Occurrence { due, number: due, missed: Gap { count, first } }];
        let mut waiting = Waiting::default();
        waiting.admit(&late(20, 1, 10), Missed::Fold, Overlap::Skip, true);
        waiting.admit(&late(40, 1, 30), Missed::Fold, Overlap::Skip, true);
        waiting.admit(&late(60, 1, 50), Missed::Fold, Overlap::Skip, false);
        assert_eq!(list(&waiting), [(60, 5, 10)]);
        waiting.admit(&late(80, 1, 70), Missed::Fold, Overlap::Skip, false);
        assert_eq!(list(&waiting), [(80, 7, 10)]);
    }
}
