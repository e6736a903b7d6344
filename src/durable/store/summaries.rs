//! The statements that sum up the history and the groups, for both stores.

use super::scan::{IN_JOBS_STATE, Through};
use crate::durable::format::Micros;

#[derive(Debug, Clone, Copy)]
pub(crate) struct ActivityScan {
    pub(crate) from: Micros,
    pub(crate) step_us: i64,
    /// A name that has so many entries since `from` may have lost earlier ones.
    pub(crate) kept: u32,
}

#[derive(Debug, Default)]
pub(crate) struct ActivityRows {
    /// The number of a step, its successes, its failed attempts, and its worst lateness in microseconds.
    pub(crate) steps: Vec<(i64, i64, i64, Option<i64>)>,
    /// The time before which some name's entries may have been pruned.
    pub(crate) cut: Option<Micros>,
}

impl ActivityScan {
    /// The statements for `steps` and for `cut`. `micros` turns a time in SQL into microseconds.
    pub(super) fn statements(
        self,
        history: &str,
        from: &str,
        micros: fn(&str) -> String,
    ) -> [String; 2] {
        let names = format!(
            "WITH RECURSIVE names (name) AS (
                 SELECT min(name) FROM {history}
                 UNION ALL
                 SELECT (SELECT min(name) FROM {history} WHERE name > names.name) FROM names WHERE name IS NOT NULL)"
        );
        let lateness = format!("{} - {}", micros("started_at"), micros("due_at"));
        // A run that goes on after a wait, a snooze or a retry is not late. Its job's latest entries show that.
        let steps = format!(
            "{names} SELECT {} / {}, count(*) FILTER (WHERE outcome = 'finished'),
                 count(*) FILTER (WHERE outcome IN ('failed', 'retrying', 'taken_over')),
                 max(CASE WHEN attempt <> 1 THEN NULL WHEN {lateness} < 1000000 THEN {lateness} WHEN due_at NOT IN (
                     SELECT earlier.due_at FROM {history} AS earlier WHERE earlier.key = entry.key AND earlier.name = entry.name
                         AND earlier.ended_at <= entry.started_at AND earlier.id <> entry.id
                     ORDER BY earlier.ended_at DESC LIMIT 8) THEN {lateness} END)
             FROM names CROSS JOIN {history} AS entry WHERE entry.name = names.name AND ended_at >= {from} GROUP BY 1",
            micros("ended_at"),
            self.step_us,
        );
        let cut = format!(
            "{names} SELECT max((SELECT ended_at FROM {history} WHERE name = names.name AND ended_at >= {from}
                 ORDER BY ended_at DESC LIMIT 1 OFFSET {})) FROM names",
            self.kept.max(1) - 1,
        );
        [steps, cut]
    }
}

/// The statement for `Database::group_loads`, of the name `$1`.
pub(super) fn group_loads(jobs: Through, now: &str) -> String {
    format!(
        "SELECT job_group, CAST(sum(running) AS bigint), CAST(sum(due) AS bigint) FROM (
             SELECT job_group, count(*) AS running, 0 AS due FROM {}
             WHERE state = 'running' AND {IN_JOBS_STATE} AND name = $1 AND job_group IS NOT NULL GROUP BY job_group
             UNION ALL
             SELECT job_group, 0, count(*) FROM {} WHERE ready_at IS NOT NULL AND ready_at <= {now} AND name = $1 GROUP BY job_group
         ) AS parts GROUP BY job_group ORDER BY 3 DESC, 2 DESC, 1 LIMIT 100",
        jobs("jobs_state"),
        jobs("jobs_ready"),
    )
}
