//! A transaction on the server. Each statement finds its rows through an index.
//!
//! Calls take two round trips: one to lock and read, and one to write and commit. A claim adds one, and up
//! to four more if it meets groups or a limit. Jobs that have messages add one.

use std::sync::Arc;

use futures::{TryStreamExt, future::try_join};

use super::{
    columns::{group_columns, key_columns, run_columns},
    controls::{self, NAME_LOCKS, read_scope, scope_columns},
    fault::Fault,
    inbox,
    listen::notify,
    place::RowPlace,
    rows::{
        self, COLUMNS, PLACE, WIDTH, has_messages, queue_columns, read_key, read_leased, read_rows,
        read_stream, whole,
    },
    session::{Session, micros, read_all, system_time, text, with},
    write,
};
use crate::durable::{
    claim::{
        ClaimReader, FrontJob, GroupId, Head, LOCKED_PAUSE, LockedJobs, Snapshot, TakenTurn, Want,
    },
    format::{Control, JobKey, Leased, Message, Micros, QueueId, Rows, RunKey, Scope},
    store::scan::IN_JOBS_STATE,
    transaction::{Announcement, Tables, Write},
};

pub(super) struct ServerTables<'a> {
    pub(super) session: &'a Session,
    /// Tells this replica's notices from others'.
    pub(super) sender: i64,
}

impl Tables for ServerTables<'_> {
    async fn begin(&self) -> Result<Snapshot, Fault> {
        self.session.begin().await.map(Snapshot::at)
    }

    async fn messages(&self, jobs: &[&JobKey]) -> Result<Vec<Result<Message, JobKey>>, Fault> {
        inbox::messages(self.session, jobs).await
    }

    async fn write(&self, write: &Write<'_>, _: Micros) -> Result<(), Fault> {
        write::write(self.session, write).await
    }

    async fn heads(&self, want: &Want, run_out: bool, now: Micros) -> Result<Vec<Head>, Fault> {
        rows::heads(self.session, want, run_out, now).await
    }

    async fn checkpoints(&self, runs: &[(i64, RunKey)]) -> Result<Vec<Option<Arc<str>>>, Fault> {
        let sql = "SELECT (SELECT value FROM chime.steps
                       WHERE job_id = k.id AND generation = k.generation AND due_us = k.due_us AND name = '')
                   FROM unnest($1, $2, $3) AS k (id, generation, due_us)";
        let rows = self.session.query_for(runs, sql, run_columns(runs.iter().copied())).await?;
        read_all(&rows, |row| Ok(row.try_get::<_, Option<&str>>(0)?.map(Into::into)))
    }

    async fn commit(&self, news: Vec<Announcement>) -> Result<(), Fault> {
        try_join(notify(self.session, news, self.sender), self.session.commit()).await.map(drop)
    }
}

impl ClaimReader for ServerTables<'_> {
    type Error = Fault;

    async fn controls(&self, scopes: &[Scope]) -> Result<Vec<(Scope, Control)>, Fault> {
        controls::of_scopes(self.session, scopes).await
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

    async fn lock(&self, keys: &[(&JobKey, bool)]) -> Result<LockedJobs, Fault> {
        // A row that is locked, or has just been changed, comes back without a place.
        let locked = format!(
            "SELECT {COLUMNS} FROM chime.jobs WHERE ctid = found.at FOR UPDATE SKIP LOCKED"
        );
        let sql = format!(
            "SELECT locked.*, k.name, k.key, found.at IS NULL FROM unnest($1, $2, $3) AS k (name, key, with_payload)
             LEFT JOIN LATERAL (SELECT ctid AS at FROM chime.jobs WHERE name = k.name AND key = k.key OFFSET 0) AS found ON true
             LEFT JOIN LATERAL ({} WHERE found.at IS NOT NULL OFFSET 0) AS locked ON true
             WHERE CASE WHEN found.at IS NULL THEN {} ELSE true END",
            whole(&locked, "k.with_payload"),
            has_messages("k"),
        );
        let values = key_columns(keys.iter().map(|it| it.0)).many(keys.iter().map(|it| it.1));
        let rows = self.session.query_for(keys, &sql, values).await?;
        let (locked, others): (Vec<_>, Vec<_>) =
            rows.iter().partition(|row| row.get::<_, Option<RowPlace>>(PLACE).is_some());
        let mut found = LockedJobs { locked: read_rows(locked)?, ..LockedJobs::default() };
        for row in others {
            let kind =
                if row.try_get(WIDTH + 2)? { &mut found.only_messages } else { &mut found.busy };
            kind.push(read_key(row, WIDTH)?);
        }
        Ok(found)
    }

    async fn leased(&self, scopes: &[Scope]) -> Result<Vec<Leased>, Fault> {
        let by_group = scopes.iter().any(|it| it.group.is_some());
        let within =
            if by_group { "job_group BETWEEN k.job_group AND k.job_group" } else { "true" };
        // The order leaves the planner only `jobs_state`, whatever its statistics say.
        let sql = format!(
            "SELECT job.* FROM (VALUES ('running'), ('cancelled')) AS leased (state), unnest($1, $2) AS k (name, job_group), LATERAL (
                 SELECT name, key, job_group, progress FROM chime.jobs WHERE state = leased.state AND {IN_JOBS_STATE} AND name = k.name AND {within}
                 ORDER BY job_group OFFSET 0) AS job"
        );
        read_all(
            &self.session.query_for(scopes, &sql, scope_columns(scopes.iter())).await?,
            read_leased,
        )
    }

    async fn due(
        &self,
        queues: &[(QueueId, Micros)],
        most: usize,
        now: Micros,
    ) -> Result<Rows, Fault> {
        // The priorities are read in their order, and only until there are enough rows.
        let sql = format!(
            "SELECT level.* FROM unnest($4) AS wanted (priority), LATERAL (
                 SELECT job.* FROM unnest($1, $2, $3) AS queue (name, priority, since), LATERAL (
                     SELECT {COLUMNS} FROM chime.jobs WHERE name = queue.name AND priority = queue.priority
                         AND wake_at BETWEEN queue.since AND $6
                     ORDER BY wake_at LIMIT $5 FOR UPDATE SKIP LOCKED) AS job
                 WHERE queue.priority = wanted.priority ORDER BY job.wake_at LIMIT $5) AS level
             LIMIT $5"
        );
        let levels = queues.chunk_by(|(a, _), (b, _)| a.priority == b.priority);
        let values =
            queue_columns(queues.iter()).many(levels.map(|queues| i16::from(queues[0].0.priority)));
        let values = values.one(most as i64).one(system_time(now));
        read_stream(self.session.stream(&whole(&sql, "true"), values).await?, most).await
    }

    async fn turns(
        &self,
        (QueueId { name, priority, .. }, since): &(QueueId, Micros),
        most: usize,
        now: Micros,
    ) -> Result<Vec<(GroupId, Micros)>, Fault> {
        let sql = "SELECT job_group, wake_at FROM chime.turns WHERE name = $1 AND priority = $2
                       AND wake_at BETWEEN $4 AND $5 ORDER BY wake_at LIMIT $3";
        let values = with().one(&**name).one(i16::from(*priority)).one(most as i64);
        read_all(
            &self.session.query(sql, values.each([*since, now].map(system_time))).await?,
            |row| {
                Ok((
                    GroupId { name: name.clone(), group: text(row, 0)?, priority: *priority },
                    micros(row.try_get(1)?),
                ))
            },
        )
    }

    async fn rates(&self, scopes: &[Scope]) -> Result<Vec<(Scope, Micros)>, Fault> {
        let sql = "SELECT k.*, turn.rate_at FROM unnest($1, $2) AS k (name, job_group), LATERAL (
                       SELECT rate_at FROM chime.turns WHERE name = k.name AND job_group = k.job_group OFFSET 0) AS turn
                   WHERE turn.rate_at IS NOT NULL";
        let rows = self.session.query_for(scopes, sql, scope_columns(scopes.iter())).await?;
        read_all(&rows, |row| Ok((read_scope(row)?, micros(row.try_get(2)?))))
    }

    /// A transaction that adds a job to a group has a shared lock on the group's turn. Such a turn is put off,
    /// and not deleted.
    async fn take_turns(&self, groups: &[GroupId], now: Micros) -> Result<(), Fault> {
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
            .query_for(groups, &sql, group_columns(groups.iter()).one(system_time(now)))
            .await
            .map(drop)
    }

    async fn fronts(&self, groups: &[GroupId], most: usize) -> Result<Vec<Vec<FrontJob>>, Fault> {
        let sql = "SELECT k.number, job.* FROM unnest($1, $2, $3) WITH ORDINALITY AS k (name, job_group, priority, number), LATERAL (
                       SELECT key, ready_at FROM chime.jobs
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
            let job = FrontJob { key, ready_at };
            fronts[row.try_get::<_, i64>(0)? as usize - 1].push(job);
        }
        Ok(fronts)
    }

    async fn due_in_groups(&self, turns: &[&TakenTurn], now: Micros) -> Result<Rows, Fault> {
        let sql = format!(
            "SELECT job.* FROM unnest($1, $2, $3, $4) AS k (name, job_group, priority, most), LATERAL (
                 SELECT {COLUMNS} FROM chime.jobs
                 WHERE job_group = k.job_group AND name = k.name AND priority = k.priority AND ready_at <= $5
                 ORDER BY ready_at, ticket LIMIT k.most FOR UPDATE SKIP LOCKED) AS job"
        );
        let values = group_columns(turns.iter().map(|it| &it.of))
            .many(turns.iter().map(|it| it.dealt as i64));
        read_rows(
            &self
                .session
                .query_for(turns, &whole(&sql, "true"), values.one(system_time(now)))
                .await?,
        )
    }
}
