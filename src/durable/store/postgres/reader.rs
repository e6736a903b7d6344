//! What a transaction reads and locks. Each statement finds its rows through an index.

use std::{iter::zip, sync::Arc};

use foldhash::HashMap;
use futures::TryStreamExt;

use super::{
    controls::{self, NAME_LOCKS, read_scope, scope_columns},
    place::RowPlace,
    rows::{PLACE, columns, queue_columns, queue_values, read_key, read_rows, read_stream},
    session::{Fault, Parameters, Session, micros, read_all, system_time, text, with},
};
use crate::durable::{
    claim::{ClaimReader, FrontJob, GroupId, LOCKED_PAUSE, TakenTurn},
    format::{Control, JobKey, Micros, QueueId, Row, Rows, Scope},
    store::scan::IN_JOBS_STATE,
};

pub(super) struct ServerReader<'a> {
    session: &'a Session,
    /// `None` for the reads that are sent with `BEGIN`, before its answer has said.
    pub(super) now: Option<Micros>,
}

/// Their names, their groups and their priorities.
pub(super) fn group_columns<'a>(
    groups: impl Iterator<Item = &'a GroupId> + Clone,
) -> Parameters<'a> {
    with()
        .many(groups.clone().map(|it| &*it.name))
        .many(groups.clone().map(|it| &*it.group))
        .many(groups.map(|it| i16::from(it.priority)))
}

impl<'a> ServerReader<'a> {
    pub(super) fn new(session: &'a Session) -> Self {
        ServerReader { session, now: None }
    }

    /// Adds the time as the last parameter. What is due by a later reading would not be due to the model.
    fn with_now<'v>(&self, values: Parameters<'v>) -> Parameters<'v> {
        values.one(self.now.map(system_time))
    }

    /// Locks jobs, each with or without its payload. Returns those too that another transaction holds.
    pub(super) async fn by_key(
        &self,
        keys: &[(&JobKey, bool)],
    ) -> Result<(Rows, Vec<JobKey>), Fault> {
        // A row that is locked, or has just been changed, comes back without a place.
        let sql = format!(
            "SELECT job.*, k.name, k.key FROM unnest($1, $2, $3) AS k (name, key, whole)
             CROSS JOIN LATERAL (SELECT ctid AS at FROM chime.jobs WHERE name = k.name AND key = k.key OFFSET 0) AS found
             LEFT JOIN LATERAL (SELECT {} FROM chime.jobs WHERE ctid = found.at FOR UPDATE SKIP LOCKED) AS job ON true",
            columns(self.session, "CASE WHEN k.whole THEN payload END")
        );
        let names = with().many(keys.iter().map(|(job, _)| &*job.name));
        let values =
            names.many(keys.iter().map(|(job, _)| &*job.key)).many(keys.iter().map(|it| it.1));
        let rows = self.session.query_for(keys, &sql, values).await?;
        let (locked, busy): (Vec<_>, Vec<_>) =
            rows.iter().partition(|row| row.get::<_, Option<RowPlace>>(PLACE).is_some());
        Ok((
            read_rows(locked)?,
            busy.into_iter().map(|row| read_key(row, PLACE + 1)).collect::<Result<_, _>>()?,
        ))
    }

    /// Locks the jobs that were dealt where they were seen, or returns `None` if one has changed or
    /// is locked. To find them again, the server would test a whole page of the index for each group
    /// (the row `postgres_groups_of_4` of the benchmark).
    async fn lock_fronts(&self, turns: &[&TakenTurn]) -> Result<Option<Rows>, Fault> {
        let seen = Vec::from_iter(
            turns.iter().flat_map(|turn| turn.front[..turn.dealt].iter().map(|it| (&turn.of, it))),
        );
        if seen.is_empty() {
            return Ok(Some(Rows::new()));
        }
        let columns = columns(self.session, "payload");
        let sql = format!(
            "SELECT {columns} FROM chime.jobs WHERE ctid = ANY ($1) FOR UPDATE SKIP LOCKED"
        );
        let places = with().many(seen.iter().map(|(_, it)| RowPlace(it.place)));
        let mut rows = read_stream(self.session.stream(&sql, places).await?, seen.len()).await?;
        let order = HashMap::from_iter(seen.iter().map(|(_, it)| it.place).zip(0_usize..));
        rows.sort_by_cached_key(|(_, row)| order.get(&row.place));
        let is_same = |((job, row), (of, seen)): (&(JobKey, Row), &(&GroupId, &FrontJob))| {
            (&job.name, row.group.as_ref(), row.priority)
                == (&of.name, Some(&of.group), of.priority)
                && (&job.key, row.ready_at) == (&seen.key, Some(seen.ready_at))
        };
        Ok((rows.len() == seen.len() && zip(&rows, &seen).all(is_same)).then_some(rows))
    }
}

impl ClaimReader for ServerReader<'_> {
    type Error = Fault;

    async fn controls(&self, scopes: &[Scope]) -> Result<Vec<(Scope, Control)>, Fault> {
        if self.session.lacks.is_some() {
            Ok(Vec::new())
        } else {
            controls::of_scopes(self.session, scopes).await
        }
    }

    async fn has_group_controls(&self, name: &str) -> Result<bool, Fault> {
        let sql = "SELECT FROM chime.controls WHERE name IN ($1, '') AND job_group > '' LIMIT 1";
        Ok(!self.session.query(sql, with().one(name)).await?.is_empty())
    }

    async fn lock_names(&self, names: &[Arc<str>]) -> Result<Vec<Arc<str>>, Fault> {
        let sql = format!(
            "SELECT name FROM unnest($1) AS name WHERE CASE WHEN pg_try_advisory_xact_lock_shared({NAME_LOCKS}, 0)
                 THEN pg_try_advisory_xact_lock({NAME_LOCKS}, hashtext(name) | 1) END"
        );
        read_all(
            &self.session.query_for(names, &sql, with().many(names.iter().map(|it| &**it))).await?,
            |row| text(row, 0),
        )
    }

    async fn lock(&self, keys: &[JobKey]) -> Result<Rows, Fault> {
        let keys = Vec::from_iter(keys.iter().map(|key| (key, false)));
        Ok(self.by_key(&keys).await?.0)
    }

    async fn leased(&self, scopes: &[Scope]) -> Result<Rows, Fault> {
        let by_group = scopes.iter().any(|it| it.group.is_some());
        let within =
            if by_group { "job_group BETWEEN k.job_group AND k.job_group" } else { "true" };
        // The order leaves the planner only `jobs_state`, whatever its statistics say.
        let sql = format!(
            "SELECT job.* FROM (VALUES ('running'), ('cancelled')) AS held (state), unnest($1, $2) AS k (name, job_group), LATERAL (
                 SELECT {} FROM chime.jobs WHERE state = held.state AND {IN_JOBS_STATE} AND name = k.name AND {within}
                 ORDER BY job_group OFFSET 0) AS job",
            columns(self.session, "NULL")
        );
        read_rows(&self.session.query_for(scopes, &sql, scope_columns(scopes.iter())).await?)
    }

    async fn due(&self, queues: &[(QueueId, Micros)], most: usize) -> Result<Rows, Fault> {
        let columns = columns(self.session, "payload");
        let (sql, values) = if let [queue] = queues {
            let sql = format!(
                "SELECT {columns} FROM chime.jobs WHERE name = $1 AND priority = $2 AND wake_at BETWEEN $3 AND (SELECT coalesce($5, chime.clock()))
                 ORDER BY wake_at LIMIT $4 FOR UPDATE SKIP LOCKED"
            );
            (sql, queue_values(queue))
        } else {
            // The priorities are read in their order, and only until there are enough rows.
            let sql = format!(
                "SELECT level.* FROM unnest($4) AS wanted (priority), LATERAL (
                     SELECT job.* FROM unnest($1, $2, $3) AS queue (name, priority, since), LATERAL (
                         SELECT {columns} FROM chime.jobs WHERE name = queue.name AND priority = queue.priority
                             AND wake_at BETWEEN queue.since AND (SELECT coalesce($6, chime.clock()))
                         ORDER BY wake_at LIMIT $5 FOR UPDATE SKIP LOCKED) AS job
                     WHERE queue.priority = wanted.priority ORDER BY job.wake_at LIMIT $5) AS level
                 LIMIT $5"
            );
            let levels = queues.chunk_by(|(a, _), (b, _)| a.priority == b.priority);
            (
                sql,
                queue_columns(queues.iter())
                    .many(levels.map(|queues| i16::from(queues[0].0.priority))),
            )
        };
        let rows = self.session.stream(&sql, self.with_now(values.one(most as i64))).await?;
        read_stream(rows, most).await
    }

    async fn turns(
        &self,
        queue: &(QueueId, Micros),
        most: usize,
    ) -> Result<Vec<(GroupId, Micros)>, Fault> {
        let sql = "SELECT job_group, wake_at FROM chime.turns WHERE name = $1 AND priority = $2
                       AND wake_at BETWEEN $3 AND $5 ORDER BY wake_at LIMIT $4";
        let (QueueId { name, priority, .. }, values) =
            (&queue.0, queue_values(queue).one(most as i64));
        read_all(&self.session.query(sql, self.with_now(values)).await?, |row| {
            Ok((
                GroupId { name: name.clone(), group: text(row, 0)?, priority: *priority },
                micros(row.try_get(1)?),
            ))
        })
    }

    async fn rates(&self, scopes: &[Scope]) -> Result<Vec<(Scope, Micros)>, Fault> {
        let sql = "SELECT k.*, turn.rate_at FROM unnest($1, $2) AS k (name, job_group), LATERAL (
                       SELECT rate_at FROM chime.turns WHERE name = k.name AND job_group = k.job_group OFFSET 0) AS turn
                   WHERE turn.rate_at IS NOT NULL";
        let rows = self.session.query_for(scopes, sql, scope_columns(scopes.iter())).await?;
        read_all(&rows, |row| Ok((read_scope(row)?, micros(row.try_get(2)?))))
    }

    /// A transaction that has stored a job shares a lock on the turn that it counts on.
    async fn take_turns(&self, groups: &[GroupId]) -> Result<(), Fault> {
        let sql = format!(
            "WITH found AS (
                 SELECT turn.*, (SELECT true FROM chime.turns WHERE ctid = turn.place FOR UPDATE SKIP LOCKED) AS is_ours
                 FROM unnest($1, $2, $3) AS k (name, job_group, priority), LATERAL (
                     SELECT ctid AS place, priority, wake_at FROM chime.turns
                     WHERE name = k.name AND job_group = k.job_group OFFSET 0) AS turn
                 WHERE turn.priority = k.priority),
             taken AS (DELETE FROM chime.turns WHERE ctid = ANY (ARRAY (SELECT place FROM found WHERE is_ours)))
             UPDATE chime.turns SET wake_at = $4 + interval '{} ms'
             WHERE ctid = ANY (ARRAY (SELECT place FROM found WHERE is_ours IS NULL AND wake_at <= $4))",
            LOCKED_PAUSE.as_millis(),
        );
        self.session
            .query_for(groups, &sql, self.with_now(group_columns(groups.iter())))
            .await
            .map(drop)
    }

    async fn fronts(&self, groups: &[GroupId], most: usize) -> Result<Vec<Vec<FrontJob>>, Fault> {
        let sql = "SELECT k.number, job.* FROM unnest($1, $2, $3) WITH ORDINALITY AS k (name, job_group, priority, number), LATERAL (
                       SELECT key, ready_at, ctid FROM chime.jobs
                       WHERE job_group = k.job_group AND name = k.name AND priority = k.priority AND ready_at IS NOT NULL
                       ORDER BY ready_at, ticket LIMIT $4) AS job";
        let mut fronts = vec![Vec::new(); groups.len()];
        if groups.is_empty() {
            return Ok(fronts);
        }
        let values = group_columns(groups.iter()).one(most as i64);
        let mut rows = self.session.stream(sql, values).await?;
        while let Some(row) = rows.try_next().await? {
            let (key, ready_at) = (text(&row, 1)?, micros(row.try_get(2)?));
            let job = FrontJob { key, ready_at, place: row.try_get::<_, RowPlace>(3)?.0 };
            fronts[row.try_get::<_, i64>(0)? as usize - 1].push(job);
        }
        Ok(fronts)
    }

    async fn due_in_groups(&self, turns: &[&TakenTurn]) -> Result<Rows, Fault> {
        if let Some(rows) = self.lock_fronts(turns).await? {
            return Ok(rows);
        }
        let sql = format!(
            "SELECT job.* FROM unnest($1, $2, $3, $4) AS k (name, job_group, priority, most), LATERAL (
                 SELECT {} FROM chime.jobs
                 WHERE job_group = k.job_group AND name = k.name AND priority = k.priority AND ready_at <= $5
                 ORDER BY ready_at, ticket LIMIT k.most FOR UPDATE SKIP LOCKED) AS job",
            columns(self.session, "payload")
        );
        let values = group_columns(turns.iter().map(|it| &it.of))
            .many(turns.iter().map(|it| it.dealt as i64));
        read_rows(&self.session.query_for(turns, &sql, self.with_now(values)).await?)
    }
}
