//! A transaction on a file. It holds the whole file, so nothing is ever locked by another.

use std::{cell::Cell, sync::Arc};

use super::{
    controls, inbox,
    rows::{self, read, read_leased, select, through},
    signals, write,
};
use crate::durable::{
    claim::{
        ClaimReader, FrontJob, GroupId, Head, LockedJobs, QueueRead, SignalId, Snapshot, TakenTurn,
    },
    format::{
        Control, JobKey, Leased, MOST_WEIGHT, Message, Micros, QueueId, RateDebt, Rows, RunKey,
        Scope, StoredSignal,
    },
    store::scan,
    transaction::{Announcement, StepRows, Tables, Write},
};
use futures::FutureExt;
use rusqlite::{Connection, Error, OptionalExtension, Params, Result, params};

pub(super) struct FileTables<'a> {
    pub(super) db: &'a Connection,
    pub(super) now: Micros,
    /// Whether the store goes by the clock that SQL reads.
    pub(super) has_real_clock: bool,
    /// What the transaction has for the other replicas, once it has committed.
    pub(super) news: Cell<Vec<Announcement>>,
}

/// For a future that awaits only a [`FileTables`].
pub(super) fn at_once<T>(reads: impl Future<Output = T>) -> T {
    let mut reads = std::pin::pin!(reads);
    // Joining many futures yields now and then, though each is ready.
    std::iter::repeat_with(|| reads.as_mut().now_or_never()).flatten().next().expect("it repeats")
}

impl<'a> FileTables<'a> {
    pub(super) fn new(db: &'a Connection, now: Micros) -> Self {
        FileTables { db, now, has_real_clock: true, news: Cell::default() }
    }

    /// Runs a statement for each of its sets of parameters, and takes at most so many rows of it.
    fn each<P: Params, T>(
        &self,
        sql: &str,
        parameters: impl IntoIterator<Item = (P, usize)>,
        mut read: impl FnMut(&rusqlite::Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (mut statement, mut all) = (self.db.prepare_cached(sql)?, Vec::new());
        for (parameters, most) in parameters {
            for row in statement.query_map(parameters, &mut read)?.take(most) {
                all.push(row?);
            }
        }
        Ok(all)
    }

    /// The same for whole jobs, until it has `most` in all or they weigh `weight`.
    fn jobs<P: Params>(
        &self,
        sql: &str,
        parameters: impl IntoIterator<Item = (P, usize)>,
        most: usize,
        mut weight: usize,
    ) -> Result<Rows> {
        let (mut statement, mut jobs) = (self.db.prepare_cached(sql)?, Rows::new());
        for (parameters, of_these) in parameters {
            for job in statement.query_map(parameters, read)?.take(of_these) {
                let (key, row) = job?;
                weight = weight.saturating_sub(row.weight());
                jobs.push((key, row));
                if weight == 0 || jobs.len() == most {
                    return Ok(jobs);
                }
            }
        }
        Ok(jobs)
    }
}

impl Tables for FileTables<'_> {
    /// The connection is in a transaction already.
    async fn begin(&self) -> Result<Snapshot> {
        Ok(Snapshot::at(self.now))
    }

    async fn messages(&self, jobs: &[&JobKey]) -> Result<Vec<Result<Message, JobKey>>> {
        inbox::messages(self.db, jobs, self.has_real_clock)
    }

    async fn write(&self, write: &Write<'_>, now: Micros) -> Result<()> {
        write::write(self.db, write, now)
    }

    async fn heads(&self, queues: &[(QueueId, Micros)], _: bool, now: Micros) -> Result<Vec<Head>> {
        queues.iter().map(|(queue, _)| rows::head(self.db, queue, now)).collect()
    }

    async fn steps(&self, runs: &[(i64, RunKey)]) -> Result<Vec<StepRows>> {
        runs.iter().map(|&(job, run)| rows::steps(self.db, job, run)).collect()
    }

    async fn signals(&self, jobs: &[&JobKey]) -> Result<Vec<Vec<StoredSignal>>> {
        jobs.iter().map(|job| signals::pending(self.db, job)).collect()
    }

    async fn has_signals(&self, ids: &[SignalId]) -> Result<Vec<bool>> {
        ids.iter().map(|id| signals::exists(self.db, id)).collect()
    }

    /// Its caller commits.
    async fn commit(&self, news: Vec<Announcement>) -> Result<()> {
        self.news.set(news);
        Ok(())
    }
}

impl ClaimReader for FileTables<'_> {
    type Error = Error;

    async fn controls(&self, scopes: &[Scope]) -> Result<Vec<(Scope, Control)>> {
        controls::of_scopes(self.db, scopes)
    }

    async fn has_group_controls(&self, names: &[&str]) -> Result<bool> {
        let sql = "SELECT 1 FROM chime_controls WHERE name IN (?1, '') AND job_group > ''";
        Ok(!self.each(sql, names.iter().map(|name| ([name], 1)), |_| Ok(()))?.is_empty())
    }

    async fn lock_names(&self, names: &[Arc<str>]) -> Result<Vec<(Arc<str>, Micros)>> {
        Ok(names.iter().map(|name| (name.clone(), self.now)).collect())
    }

    async fn lock(&self, keys: &[(&JobKey, bool)]) -> Result<LockedJobs> {
        let mut of_key = self.db.prepare_cached(select!(
            "?3 OR EXISTS (SELECT 1 FROM chime_inbox WHERE name = ?1 AND key = ?2)",
            "WHERE name = ?1 AND key = ?2"
        ))?;
        let (mut found, mut weight) = (LockedJobs::default(), 0);
        for &(job, payload) in keys {
            if weight >= MOST_WEIGHT {
                found.cut_at.get_or_insert_with(|| job.clone());
                found.busy.push(job.clone());
                continue;
            }
            match of_key.query_row((&job.name, &job.key, payload), read).optional()? {
                Some((key, row)) => {
                    weight += row.weight();
                    found.locked.push((key, row));
                }
                None if inbox::has_messages(self.db, job)? => found.only_messages.push(job.clone()),
                None => {}
            }
        }
        Ok(found)
    }

    async fn leased(&self, scopes: &[Scope]) -> Result<Vec<Leased>> {
        let by_group = scopes.iter().any(|it| it.group.is_some());
        let within = if by_group { "job_group = ?2" } else { "?2 = ''" };
        let sql = format!("{} AND name = ?1 AND {within}", scan::leased(through));
        self.each(&sql, scopes.iter().map(|scope| (scope.columns(), usize::MAX)), read_leased)
    }

    async fn due(
        &self,
        reads: &[QueueRead<'_>],
        most: usize,
        weight: usize,
        now: Micros,
    ) -> Result<Rows> {
        let sql = select!(
            "true",
            "INDEXED BY chime_jobs_wake WHERE name = ?1 AND priority = ?2 AND wake_at <= ?3
             ORDER BY wake_at, rowid LIMIT -1 OFFSET ?4"
        );
        let reads = reads.iter().map(|it| ((it.name, it.priority, now.0, it.skip as i64), it.most));
        self.jobs(sql, reads, most, weight)
    }

    async fn turns(&self, reads: &[QueueRead<'_>], now: Micros) -> Result<Vec<(GroupId, Micros)>> {
        let sql =
            "SELECT name, job_group, priority, wake_at FROM chime_turns INDEXED BY chime_turns_wake
                   WHERE name = ?1 AND priority = ?2 AND wake_at <= ?3 ORDER BY wake_at, rowid";
        self.each(sql, reads.iter().map(|it| ((it.name, it.priority, now.0), it.most)), |row| {
            let group = GroupId { name: row.get(0)?, group: row.get(1)?, priority: row.get(2)? };
            Ok((group, Micros(row.get(3)?)))
        })
    }

    async fn rates(&self, scopes: &[Scope]) -> Result<Vec<(Scope, RateDebt)>> {
        let sql = "SELECT name, job_group, rate_at, rate_per_second FROM chime_turns
                   WHERE name = ?1 AND job_group = ?2 AND rate_at IS NOT NULL";
        self.each(sql, scopes.iter().map(|scope| (scope.columns(), usize::MAX)), |row| {
            let debt = RateDebt { until: Micros(row.get(2)?), per_second: row.get(3)? };
            Ok((controls::read_scope(row)?, debt))
        })
    }

    async fn take_turns(&self, groups: &[GroupId], _: Micros) -> Result<()> {
        let mut delete = self.db.prepare_cached("DELETE FROM chime_turns INDEXED BY chime_turns_group WHERE name = ?1 AND job_group = ?2 AND priority = ?3")?;
        groups
            .iter()
            .try_for_each(|it| delete.execute(params![it.name, it.group, it.priority]).map(drop))
    }

    async fn fronts(&self, groups: &[GroupId], most: usize) -> Result<Vec<Vec<FrontJob>>> {
        let sql = "SELECT key, ready_at, (ticket > (SELECT sent_at FROM chime_inbox INDEXED BY chime_inbox_group
                       WHERE job_group = ?2 AND name = ?1 ORDER BY id LIMIT 1)) IS TRUE
                   FROM chime_jobs INDEXED BY chime_jobs_ready
                   WHERE name = ?1 AND job_group = ?2 AND priority = ?3 AND ready_at IS NOT NULL
                   ORDER BY ready_at, ticket";
        let read = |row: &rusqlite::Row<'_>| {
            Ok(FrontJob {
                key: row.get(0)?,
                ready_at: Micros(row.get(1)?),
                follows_message: row.get(2)?,
            })
        };
        groups
            .iter()
            .map(|it| self.each(sql, [((&it.name, &it.group, it.priority), most)], read))
            .collect()
    }

    async fn due_in_groups(
        &self,
        turns: &[&TakenTurn],
        weight: usize,
        now: Micros,
    ) -> Result<Rows> {
        let sql = select!(
            "true",
            "INDEXED BY chime_jobs_ready WHERE name = ?1 AND job_group = ?2 AND priority = ?3
             AND ready_at <= ?4 ORDER BY ready_at, ticket"
        );
        let turns =
            turns.iter().map(|it| ((&it.of.name, &it.of.group, it.of.priority, now.0), it.dealt));
        self.jobs(sql, turns, usize::MAX, weight)
    }
}
