//! Dealing out the places in a claim, among the jobs and the turns that have been read.

use std::{collections::VecDeque, sync::Arc};

use foldhash::HashMap;

use super::{budget::Budgets, rotation::Rotation, turn::TakenTurn, want::WantedName};
use crate::durable::format::{JobKey, Micros, Progress, Row, Rows};

/// Who gets a place: a job with no group, or the next job of the turn at this index.
#[expect(clippy::large_enum_variant, reason = "most are jobs, and a box for each would cost more")]
pub(super) enum Dealt {
    Job(JobKey, Row),
    Turn(usize),
}

/// Who takes turns within a name.
enum Contender {
    Jobs(VecDeque<(JobKey, Row)>),
    Turn(usize),
}

pub(super) struct Dealer<'a> {
    pub(super) budgets: &'a mut Budgets,
    /// How many places each name has got in this claim.
    pub(super) places: &'a mut HashMap<Arc<str>, usize>,
    /// In the order of their `wake_at`.
    pub(super) turns: &'a mut [TakenTurn],
    /// The most places for one group.
    pub(super) share: usize,
    pub(super) now: Micros,
}

impl Dealer<'_> {
    /// Up to `room` places, in the order in which their jobs are to start.
    pub(super) fn deal(mut self, names: &[WantedName], jobs: Rows, room: usize) -> Vec<Dealt> {
        let mut dealt = Vec::with_capacity(room.min(jobs.len() + self.turns.len()));
        let mut queues = HashMap::<_, (VecDeque<_>, Vec<_>)>::default();
        for (key, row) in jobs {
            queues.entry((key.name.clone(), row.priority)).or_default().0.push_back((key, row));
        }
        for (index, turn) in self.turns.iter().enumerate() {
            queues.entry((turn.of.name.clone(), turn.of.priority)).or_default().1.push(index);
        }
        for level in names.chunk_by(|a, b| a.priority == b.priority) {
            let mut names = Rotation::of(level.iter().filter_map(|wanted| {
                let (jobs, turns) = queues.remove(&(wanted.name.clone(), wanted.priority))?;
                Some((wanted, self.rotation_within(wanted, jobs, turns)))
            }));
            let next = || names.next(|(wanted, within)| self.next_of_name(wanted, within));
            dealt.extend(std::iter::from_fn(next).take(room - dealt.len()));
        }
        dealt
    }

    /// The jobs with no group join the turns at the time since which they have waited.
    fn rotation_within(
        &self,
        wanted: &WantedName,
        jobs: VecDeque<(JobKey, Row)>,
        turns: Vec<usize>,
    ) -> Rotation<Contender> {
        // A run that was taken over has had its wait.
        let was_lost =
            |row: &Row| Progress::parse(row.progress.as_deref()).is_ok_and(|it| it.has_suspect());
        let waiting = jobs.front().filter(|(_, row)| !turns.is_empty() && !was_lost(row));
        let since = waiting.and_then(|(_, row)| row.wake_at).map(|at| at.max(wanted.served_at));
        let place = turns.partition_point(|&index| Some(self.turns[index].wake_at) <= since);
        let mut contenders = Vec::from_iter(turns.into_iter().map(Contender::Turn));
        contenders.insert(place, Contender::Jobs(jobs));
        Rotation::of(contenders)
    }

    fn next_of_name(
        &mut self,
        wanted: &WantedName,
        within: &mut Rotation<Contender>,
    ) -> Option<Dealt> {
        let Dealer { budgets, turns, share, now, .. } = self;
        let places = self.places.entry(wanted.name.clone()).or_default();
        if *places >= wanted.most {
            return None;
        }
        let dealt = within.next(|contender| match contender {
            Contender::Jobs(jobs) => {
                let (key, row) = jobs.pop_front()?;
                budgets.deal(&key.name, None, *now).then_some(Dealt::Job(key, row))
            }
            &mut Contender::Turn(index) => {
                let turn = &mut turns[index];
                let fits = turn.dealt < *share
                    && turn.has_due_job(*now)
                    && budgets.deal(&turn.of.name, Some(&turn.of.group), *now);
                turn.dealt += usize::from(fits);
                fits.then_some(Dealt::Turn(index))
            }
        });
        dealt.inspect(|_| *places += 1)
    }
}
