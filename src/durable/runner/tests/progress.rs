//! The promise that work goes on: a job that is due, with a free worker and no limit in its way, starts
//! within a bounded number of commits and a bounded time.

use std::{collections::BTreeMap, time::Duration};

use super::replica::Replica;
use crate::durable::{
    claim::Budgets,
    format::{JobKey, Leased, Row, Scope, Stage},
    transaction::tests::table::Table,
};

/// Only the replicas' commits count. A caller's commit claims nothing, and any number of callers can
/// commit at one instant.
const MOST_COMMITS: u64 = 40;

/// A round trip takes up to 4 ms here, and a replica that is full tells the others after 50.
const LONGEST: Duration = Duration::from_millis(150);

/// For the first job of each name and group that could start, since what time and how many commits.
#[derive(Default)]
pub(super) struct CouldStart(BTreeMap<JobKey, (Duration, u64)>);

impl CouldStart {
    pub(super) fn check(&self, time: Duration, commits: u64) {
        for (job, &(since, before)) in &self.0 {
            let (waited, commits) = (time - since, commits - before);
            let is_bounded = waited <= LONGEST && commits <= MOST_COMMITS;
            assert!(
                is_bounded,
                "{job:?} could start, and has waited {waited:?} and {commits} commits"
            );
        }
    }

    pub(super) fn update(
        &mut self,
        table: &Table,
        replicas: &BTreeMap<usize, Replica>,
        (time, commits): (Duration, u64),
    ) {
        let could_start = |(job, row): &(&JobKey, &Row)| {
            matches!(row.stage, Stage::Scheduled | Stage::Retrying)
                && row.ready_at.or(row.wake_at).is_some_and(|at| at <= table.now)
                && replicas.values().any(|it| it.has_worker_for(&job.name))
                && is_unblocked(table, &Scope::of(&job.name, row.group.as_ref()))
        };
        let since = |job| self.0.get(job).copied().unwrap_or((time, commits));
        let mut firsts = Vec::from_iter(table.rows.iter().filter(could_start));
        firsts.sort_by_key(|(job, row)| {
            (&job.name, &row.group, row.priority, row.ready_at.or(row.wake_at), row.ticket)
        });
        firsts.dedup_by_key(|(job, row)| (&job.name, &row.group));
        // A job rightly waits for those with a higher priority, whose own wait is bounded.
        let highest = firsts.iter().map(|(_, row)| row.priority).min();
        let is_next = |(_, row): &&(&JobKey, &Row)| Some(row.priority) == highest;
        self.0 = firsts.iter().filter(is_next).map(|&(job, _)| (job.clone(), since(job))).collect();
    }
}

/// A rate always counts as in the way.
fn is_unblocked(table: &Table, own: &Scope) -> bool {
    let budgets =
        Budgets { controls: table.controls.clone().into_iter().collect(), ..Budgets::default() };
    let leases = |scope: &Scope| {
        let rows = table.rows.iter().filter(|(job, row)| {
            [None, row.group.as_ref()].iter().any(|it| Scope::of(&job.name, *it) == *scope)
        });
        rows.map(|(job, row)| {
            Leased::new(job.clone(), None, row.progress.as_deref()).expiries.len()
        })
        .sum::<usize>()
    };
    let has_room = |scope: &Scope| {
        let limit = budgets.limit(scope);
        limit.rate.is_none() && limit.concurrency.is_none_or(|most| leases(scope) < most as usize)
    };
    let wider = [Scope::all(), own.whole_name(), own.in_any_name(), own.clone()];
    !wider.iter().any(|it| table.controls.get(it).is_some_and(|it| it.is_paused()))
        && has_room(own)
        && has_room(&own.whole_name())
}
