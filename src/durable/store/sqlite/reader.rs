//! What a transaction reads. It holds the whole file, so nothing is ever locked by another.

use std::sync::Arc;

use futures::FutureExt;
use rusqlite::{Connection, Error, Params, Result, params};

use super::{
    controls,
    rows::{read, select},
};
use crate::durable::{
    claim::{ClaimReader, FrontJob, GroupId, TakenTurn},
    format::{Control, JobKey, Micros, QueueId, Rows, Scope},
};

pub(super) struct FileReader<'a> {
    db: &'a Connection,
    now: Micros,
}

/// For a future that awaits only a [`FileReader`].
pub(super) fn at_once<T>(reads: impl Future<Output = T>) -> T {
    let mut reads = std::pin::pin!(reads);
    // Joining many futures yields now and then, though each is ready.
    std::iter::repeat_with(|| reads.as_mut().now_or_never()).flatten().next().expect("it repeats")
}

impl<'a> FileReader<'a> {
    pub(super) fn new(db: &'a Connection, now: Micros) -> Self {
        FileReader { db, now }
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

    /// Each with or without its payload.
    pub(super) fn by_key<'k>(
        &self,
        keys: impl IntoIterator<Item = (&'k JobKey, bool)>,
    ) -> Result<Rows> {
        let keys = keys.into_iter().map(|(job, payload)| ((&job.name, &job.key, payload), 1));
        self.each(select!("?3", "WHERE name = ?1 AND key = ?2"), keys, read)
    }
}

impl ClaimReader for FileReader<'_> {
    type Error = Error;

    async fn controls(&self, scopes: &[Scope]) -> Result<Vec<(Scope, Control)>> {
        controls::of_scopes(self.db, scopes)
    }

    async fn has_group_controls(&self, name: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM controls WHERE name IN (?1, '') AND job_group > ''";
        self.db.prepare_cached(sql)?.exists([name])
    }

    async fn lock_names(&self, names: &[Arc<str>]) -> Result<Vec<Arc<str>>> {
        Ok(names.to_vec())
    }

    async fn lock(&self, keys: &[JobKey]) -> Result<Rows> {
        self.by_key(keys.iter().map(|key| (key, false)))
    }

    async fn leased(&self, scopes: &[Scope]) -> Result<Rows> {
        let sql = match scopes.first().and_then(Scope::job_group) {
            None => select!(
                "false",
                "INDEXED BY jobs_state WHERE state <> 'scheduled' AND state IN ('running', 'cancelled') AND name = ?1
                 AND forget_at IS NULL AND ?2 = ''"
            ),
            Some(_) => select!(
                "false",
                "INDEXED BY jobs_state WHERE state <> 'scheduled' AND state IN ('running', 'cancelled') AND name = ?1
                 AND forget_at IS NULL AND job_group = ?2"
            ),
        };
        self.each(sql, scopes.iter().map(|scope| (scope.columns(), usize::MAX)), read)
    }

    async fn due(&self, queues: &[(QueueId, Micros)], most: usize) -> Result<Rows> {
        let sql = "SELECT wake_at, rowid FROM jobs INDEXED BY jobs_wake
                   WHERE name = ?1 AND priority = ?2 AND wake_at <= ?3 ORDER BY wake_at, rowid";
        let mut rowids = Vec::new();
        for level in queues.chunk_by(|(a, _), (b, _)| a.priority == b.priority) {
            let room = most - rowids.len();
            let queues =
                level.iter().map(|(queue, _)| ((&queue.name, queue.priority, self.now.0), room));
            let mut due: Vec<(i64, i64)> = self.each(sql, queues, |row| row.try_into())?;
            due.sort_unstable();
            rowids.extend(due.into_iter().take(room).map(|(_, rowid)| ([rowid], 1)));
        }
        self.each(select!("true", "WHERE rowid = ?1"), rowids, read)
    }

    async fn turns(
        &self,
        (queue, _): &(QueueId, Micros),
        most: usize,
    ) -> Result<Vec<(GroupId, Micros)>> {
        let sql = "SELECT job_group, wake_at FROM turns INDEXED BY turns_wake
                   WHERE name = ?1 AND priority = ?2 AND wake_at <= ?3 ORDER BY wake_at, rowid";
        let QueueId { name, priority, .. } = queue;
        self.each(sql, [(params![name, priority, self.now.0], most)], |row| {
            Ok((
                GroupId { name: name.clone(), group: row.get(0)?, priority: *priority },
                Micros(row.get(1)?),
            ))
        })
    }

    async fn rates(&self, scopes: &[Scope]) -> Result<Vec<(Scope, Micros)>> {
        let sql = "SELECT name, job_group, rate_at FROM turns WHERE name = ?1 AND job_group = ?2 AND rate_at IS NOT NULL";
        let scopes = scopes.iter().map(|scope| (scope.columns(), usize::MAX));
        self.each(sql, scopes, |row| Ok((controls::read_scope(row)?, Micros(row.get(2)?))))
    }

    async fn take_turns(&self, groups: &[GroupId]) -> Result<()> {
        let mut delete = self.db.prepare_cached("DELETE FROM turns INDEXED BY turns_group WHERE name = ?1 AND job_group = ?2 AND priority = ?3")?;
        groups
            .iter()
            .try_for_each(|it| delete.execute(params![it.name, it.group, it.priority]).map(drop))
    }

    async fn fronts(&self, groups: &[GroupId], most: usize) -> Result<Vec<Vec<FrontJob>>> {
        let sql = "SELECT key, ready_at, rowid FROM jobs INDEXED BY jobs_ready
                   WHERE name = ?1 AND job_group = ?2 AND priority = ?3 AND ready_at IS NOT NULL
                   ORDER BY ready_at, ticket";
        let read = |row: &rusqlite::Row<'_>| {
            Ok(FrontJob { key: row.get(0)?, ready_at: Micros(row.get(1)?), place: row.get(2)? })
        };
        groups
            .iter()
            .map(|it| self.each(sql, [((&it.name, &it.group, it.priority), most)], read))
            .collect()
    }

    async fn due_in_groups(&self, turns: &[&TakenTurn]) -> Result<Rows> {
        let sql = select!(
            "true",
            "INDEXED BY jobs_ready WHERE name = ?1 AND job_group = ?2 AND priority = ?3
             AND ready_at <= ?4 ORDER BY ready_at, ticket"
        );
        self.each(
            sql,
            turns.iter().map(|TakenTurn { of, dealt, .. }| {
                ((&of.name, &of.group, of.priority, self.now.0), *dealt)
            }),
            read,
        )
    }
}
