//! A transaction on the server. Each statement finds its rows through an index.
//!
//! Calls take two round trips: one to lock and read, and one to write and commit. A claim adds one, and up
//! to four more if it meets groups or a limit. Jobs that have messages add one, and so do signals that have ids.

use std::{sync::Arc, time::Duration};

use futures::{TryStreamExt, future::try_join};

use super::{
    columns::{group_columns, key_columns},
    controls::{self, NAME_LOCKS, read_debt, read_scope, scope_columns},
    fault::Fault,
    inbox,
    listen::notify,
    rows::{
        self, COLUMNS, IN_SNAPSHOT, WIDTH, has_messages, is_whole, read_key, read_leased,
        read_rows, read_stream, whole,
    },
    session::{Parameters, Session, micros, read_all, system_time, text, with},
    signals, waiting, write,
};
use crate::durable::{
    claim::{
        ClaimReader, FrontJob, GroupId, Head, LOCKED_PAUSE, LockedJobs, QueueRead, SignalId,
        Snapshot, TakenTurn,
    },
    format::{
        Control, JobKey, Leased, MOST_WEIGHT, Message, Micros, QueueId, RateDebt, Rows, RunKey,
        Scope, StoredSignal,
    },
    store::scan::IN_JOBS_STATE,
    transaction::{Announcement, StepRows, Tables, Write},
};

/// The rows of `read_columns`, and what finds the entries of one of them.
const READS: &str =
    "unnest($1, $2, $3, $4, $5) WITH ORDINALITY AS k (name, priority, since, skip, most, number)";
const IN_READ: &str = "name = k.name AND priority = k.priority AND wake_at BETWEEN k.since AND $6
    ORDER BY wake_at OFFSET k.skip LIMIT k.most";

fn read_columns<'a>(reads: &[QueueRead<'a>], now: Micros) -> Parameters<'a> {
    with()
        .many(reads.iter().map(|it| &**it.name))
        .many(reads.iter().map(|it| i16::from(it.priority)))
        .many(reads.iter().map(|it| system_time(it.from)))
        .many(reads.iter().map(|it| it.skip as i64))
        .many(reads.iter().map(|it| it.most as i64))
        .one(system_time(now))
}

pub(super) struct ServerTables<'a> {
    pub(super) session: &'a Session,
    /// Tells this replica's notices from others'.
    pub(super) sender: i64,
    /// How long the whole transaction may take.
    pub(super) timeout: Duration,
}

impl Tables for ServerTables<'_> {
    async fn begin(&self) -> Result<Snapshot, Fault> {
        self.session.begin().await.map(Snapshot::at)
    }

    async fn wait_for_lock(&self, job: &JobKey, most: Duration) -> Result<Option<Micros>, Fault> {
        waiting::for_lock(self.session, job, most.min(self.timeout / 4)).await.map(Some)
    }

    async fn messages(&self, jobs: &[&JobKey]) -> Result<Vec<Result<Message, JobKey>>, Fault> {
        inbox::messages(self.session, jobs).await
    }

    async fn write(&self, write: &Write<'_>, _: Micros) -> Result<(), Fault> {
        write::write(self.session, write).await
    }

    async fn heads(
        &self,
        queues: &[(QueueId, Micros)],
        run_out: bool,
        now: Micros,
    ) -> Result<Vec<Head>, Fault> {
        rows::heads(self.session, queues, run_out, now).await
    }

    async fn steps(&self, runs: &[(i64, RunKey)]) -> Result<Vec<StepRows>, Fault> {
        rows::steps(self.session, runs).await
    }

    async fn signals(&self, jobs: &[&JobKey]) -> Result<Vec<Vec<StoredSignal>>, Fault> {
        signals::pending(self.session, jobs).await
    }

    async fn has_signals(&self, ids: &[SignalId]) -> Result<Vec<bool>, Fault> {
        signals::exist(self.session, ids).await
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

    async fn has_group_controls(&self, names: &[&str]) -> Result<bool, Fault> {
        let sql = "SELECT FROM unnest($1 || ''::text) AS k (name), LATERAL (
                       SELECT FROM chime.controls WHERE name = k.name AND job_group > '' LIMIT 1) AS control LIMIT 1";
        Ok(!self
            .session
            .query_for(names, sql, with().many(names.iter().copied()))
            .await?
            .is_empty())
    }

    async fn lock_names(&self, names: &[Arc<str>]) -> Result<Vec<(Arc<str>, Micros)>, Fault> {
        let sql = format!(
            "SELECT name, chime.clock() FROM unnest($1) AS name WHERE CASE WHEN pg_try_advisory_xact_lock_shared({NAME_LOCKS}, 0)
                 THEN pg_try_advisory_xact_lock({NAME_LOCKS}, hashtext(name) | 1) END"
        );
        read_all(
            &self.session.query_for(names, &sql, with().many(names.iter().map(|it| &**it))).await?,
            |row| Ok((text(row, 0)?, micros(row.try_get(1)?))),
        )
    }

    async fn lock(&self, keys: &[(&JobKey, bool)]) -> Result<LockedJobs, Fault> {
        let jobs = format!(
            "SELECT locked.*, k.name AS asked_name, k.key AS asked_key, found.at IS NULL AS is_absent,
                 k.with_payload, found.at
             FROM unnest($1, $2, $3) AS k (name, key, with_payload)
             LEFT JOIN LATERAL (SELECT ctid AS at FROM chime.jobs WHERE name = k.name AND key = k.key OFFSET 0) AS found ON true
             LEFT JOIN LATERAL (SELECT {COLUMNS} FROM chime.jobs WHERE ctid = found.at FOR UPDATE SKIP LOCKED) AS locked ON true
             WHERE CASE WHEN found.at IS NULL THEN {} ELSE true END OFFSET 0",
            has_messages("k"),
        );
        let sql = whole(
            &jobs,
            "(job.with_payload OR has_messages)",
            "job.place = job.at",
            Some(&MOST_WEIGHT.to_string()),
        );
        let values = key_columns(keys.iter().map(|it| it.0)).many(keys.iter().map(|it| it.1));
        let rows = self.session.query_for(keys, &sql, values).await?;
        let mut found = LockedJobs { locked: read_rows(&rows)?, ..LockedJobs::default() };
        for row in rows.iter().filter(|row| !is_whole(row)) {
            let kind =
                if row.try_get(WIDTH + 2)? { &mut found.only_messages } else { &mut found.busy };
            kind.push(read_key(row, WIDTH)?);
        }
        if found.locked.iter().map(|(_, row)| row.weight()).sum::<usize>() >= MOST_WEIGHT {
            let unread = rows.iter().rev().take_while(|row| !is_whole(row));
            found.cut_at = unread.last().map(|row| read_key(row, WIDTH)).transpose()?;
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
        reads: &[QueueRead<'_>],
        most: usize,
        weight: usize,
        now: Micros,
    ) -> Result<Rows, Fault> {
        if reads.is_empty() {
            return Ok(Rows::new());
        }
        // The stretches are read in their order, and only until there are enough rows.
        let sql = format!(
            "SELECT job.* FROM {READS}, LATERAL (
                 SELECT {COLUMNS} FROM chime.jobs WHERE {IN_READ} FOR UPDATE SKIP LOCKED) AS job
             LIMIT $7"
        );
        let values = read_columns(reads, now).one(most as i64).one(weight as i64);
        read_stream(
            self.session.stream(&whole(&sql, "true", IN_SNAPSHOT, Some("$8")), values).await?,
            most,
        )
        .await
    }

    async fn turns(
        &self,
        reads: &[QueueRead<'_>],
        now: Micros,
    ) -> Result<Vec<(GroupId, Micros)>, Fault> {
        let sql = format!(
            "SELECT k.number, turn.* FROM {READS}, LATERAL (
                 SELECT job_group, wake_at FROM chime.turns WHERE {IN_READ}) AS turn"
        );
        read_all(&self.session.query_for(reads, &sql, read_columns(reads, now)).await?, |row| {
            let QueueRead { name, priority, .. } = reads[row.try_get::<_, i64>(0)? as usize - 1];
            Ok((
                GroupId { name: name.clone(), group: text(row, 1)?, priority },
                micros(row.try_get(2)?),
            ))
        })
    }

    async fn rates(&self, scopes: &[Scope]) -> Result<Vec<(Scope, RateDebt)>, Fault> {
        let sql = "SELECT k.*, turn.* FROM unnest($1, $2) AS k (name, job_group), LATERAL (
                       SELECT rate_at, rate_per_second FROM chime.turns WHERE name = k.name AND job_group = k.job_group OFFSET 0) AS turn";
        let rows = self.session.query_for(scopes, sql, scope_columns(scopes.iter())).await?;
        let debts = read_all(&rows, |row| Ok(Some(read_scope(row)?).zip(read_debt(row, 2)?)))?;
        Ok(debts.into_iter().flatten().collect())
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
        let sql = "SELECT k.number, job.* FROM unnest($1, $2, $3) WITH ORDINALITY AS k (name, job_group, priority, number)
                   LEFT JOIN LATERAL (
                       SELECT ticket AS sent FROM chime.inbox WHERE job_group = k.job_group AND name = k.name
                       ORDER BY ticket LIMIT 1) AS message ON true, LATERAL (
                       SELECT key, ready_at, (sent < ticket) IS TRUE FROM chime.jobs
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
            let job = FrontJob { key, ready_at, follows_message: row.try_get(3)? };
            fronts[row.try_get::<_, i64>(0)? as usize - 1].push(job);
        }
        Ok(fronts)
    }

    async fn due_in_groups(
        &self,
        turns: &[&TakenTurn],
        weight: usize,
        now: Micros,
    ) -> Result<Rows, Fault> {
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
                .query_for(
                    turns,
                    &whole(&sql, "true", IN_SNAPSHOT, Some("$6")),
                    values.one(system_time(now)).one(weight as i64),
                )
                .await?,
        )
    }
}
