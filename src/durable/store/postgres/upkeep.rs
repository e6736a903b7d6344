//! The statements for replicas and pruning.

use std::{ops::Range, time::Duration};

use futures::future::try_join3;
use tokio_postgres::Error;

use super::{
    fault::Fault,
    rows::{has_messages, jobs},
    session::{Session, TAG, literal, micros, read_all, system_time, with},
};
use crate::durable::{
    format::{Micros, ReplicaInfo},
    store::{
        database::{DEAD_KEPT, HISTORY_BATCH, Pruned, Retention},
        migrations::FORMAT,
        scan::{HistoryCursor, entries_in, with_finished_names},
    },
};

fn as_micros(duration: Duration) -> i64 {
    duration.as_micros() as i64
}

pub(super) async fn check_in(
    session: &Session,
    replica: &ReplicaInfo,
    alive_for: Option<Duration>,
) -> Result<(), Fault> {
    let Some(alive_for) = alive_for else {
        return session
            .write("DELETE FROM chime.replicas WHERE id = $1", with().one(replica.id))
            .await
            .map(drop);
    };
    let sql = "
        WITH gone AS (DELETE FROM chime.replicas WHERE id IN (
            SELECT id FROM chime.replicas WHERE id <> $1
                AND expires_at < now() - CASE WHEN cardinality(handlers) > 0 THEN $8 ELSE 0 END * interval '1 us' FOR UPDATE SKIP LOCKED))
        INSERT INTO chime.replicas (id, name, version, format, handlers, started_at, seen_at, expires_at, has_manual_clock)
        VALUES ($1, $2, $3, $4, $5, now(), now(), now() + $6 * interval '1 us', $7)
        ON CONFLICT (id) DO UPDATE SET
            handlers = excluded.handlers, seen_at = excluded.seen_at, expires_at = excluded.expires_at";
    let values =
        with().one(replica.id).one(&*replica.name).one(&*replica.version).one(i64::from(FORMAT));
    let values = values.many(replica.handlers.iter().map(String::as_str)).one(as_micros(alive_for));
    session
        .write(sql, values.one(replica.has_manual_clock).one(as_micros(DEAD_KEPT)))
        .await
        .map(drop)
}

pub(super) async fn replicas(session: &Session, alive: bool) -> Result<Vec<ReplicaInfo>, Fault> {
    let sql = "SELECT id, name, version, handlers, started_at, seen_at, has_manual_clock FROM chime.replicas
               WHERE CASE WHEN $1 THEN expires_at >= now() ELSE expires_at < now() AND cardinality(handlers) > 0 END
               ORDER BY name, started_at";
    let read = |row: &tokio_postgres::Row| {
        Ok::<_, Error>(ReplicaInfo {
            id: row.try_get(0)?,
            name: row.try_get(1)?,
            version: row.try_get(2)?,
            handlers: row.try_get(3)?,
            started_at: micros(row.try_get(4)?).timestamp(),
            seen_at: micros(row.try_get(5)?).timestamp(),
            has_manual_clock: row.try_get(6)?,
        })
    };
    Ok(session.read(sql, with().one(alive)).await?.iter().map(read).collect::<Result<_, _>>()?)
}

/// The server's own timeout ends a transaction whose client has gone quiet between statements. It
/// does not run in the middle of one, while the server waits to send rows or to get parameters.
/// Only backends of this crate and this role, that hold row locks, are ended here.
pub(super) async fn release_frozen(session: &Session, after: Duration) -> Result<(), Fault> {
    let sql = "
        SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = current_database() AND usename = session_user AND backend_xid IS NOT NULL
          AND starts_with(query, $1)
          AND state = 'active' AND wait_event IN ('ClientRead', 'ClientWrite')
          AND query_start < now() - greatest($2 * interval '1 us', '3 s')";
    if !session.query(sql, with().one(TAG).one(as_micros(after))).await?.is_empty() {
        tracing::warn!("ended the transaction of a replica that has frozen");
    }
    Ok(())
}

pub(super) async fn prune(session: &Session, from: Micros, most: usize) -> Result<Pruned, Fault> {
    let sql = format!(
        "{names}, first AS (
             SELECT job.* FROM names, LATERAL (
                 SELECT forget_at, ctid AS place FROM chime.jobs
                 WHERE name = names.name AND forget_at BETWEEN $1 AND (SELECT chime.clock()) AND NOT {has_messages}
                 ORDER BY forget_at LIMIT $2) AS job
             ORDER BY forget_at LIMIT $2),
         gone AS (DELETE FROM chime.jobs WHERE ctid = ANY (ARRAY (
             SELECT ctid FROM chime.jobs WHERE ctid = ANY (ARRAY (SELECT place FROM first))
                 AND (forget_at <= (SELECT chime.clock())) IS TRUE FOR UPDATE SKIP LOCKED)) RETURNING id, forget_at),
         undefined AS (DELETE FROM chime.definitions WHERE id = ANY (ARRAY (SELECT id FROM gone))),
         steps AS (DELETE FROM chime.steps WHERE job_id = ANY (ARRAY (SELECT id FROM gone))),
         signals AS (DELETE FROM chime.signals WHERE job_id = ANY (ARRAY (SELECT id FROM gone)))
         SELECT count(*), coalesce(max(forget_at), $1) FROM gone",
        names = with_finished_names(jobs),
        has_messages = has_messages("jobs"),
    );
    let rows = session.write(&sql, with().one(system_time(from)).one(most as i64)).await?;
    Ok(Pruned { count: rows[0].try_get::<_, i64>(0)? as usize, last: micros(rows[0].try_get(1)?) })
}

pub(super) async fn expired_history(
    session: &Session,
    name: &str,
    keep: Retention,
) -> Result<HistoryCursor, Fault> {
    let sql = "SELECT ended_at, id + 1 FROM chime.history WHERE name = $1
               ORDER BY ended_at DESC, id DESC OFFSET $2 LIMIT 1";
    let newest_extra = session.query(sql, with().one(name).one(i64::from(keep.count)));
    let (now, rows, ()) = try_join3(session.begin(), newest_extra, session.commit()).await?;
    Ok(keep.bound(read_all(&rows, place)?.pop(), now))
}

fn place(row: &tokio_postgres::Row) -> Result<HistoryCursor, Error> {
    Ok((micros(row.try_get(0)?), row.try_get(1)?))
}

pub(super) async fn delete_history(
    session: &Session,
    name: &str,
    range: &Range<HistoryCursor>,
    spared: u32,
) -> Result<Option<HistoryCursor>, Fault> {
    // A range of keys and their order leave the planner only `history_job`. `OFFSET 0` has it look each
    // job up, and not read all of the name's.
    let sql = format!(
        "WITH entry AS (SELECT ctid AS place, ended_at, id, key FROM chime.history WHERE name = $1 AND {}
             ORDER BY ended_at, id LIMIT {HISTORY_BATCH}),
         gone AS (DELETE FROM chime.history WHERE ctid = ANY (ARRAY (
             SELECT ctid FROM chime.history WHERE ctid = ANY (ARRAY (SELECT place FROM entry
                 WHERE NOT EXISTS (SELECT FROM chime.jobs WHERE name = $1 AND key = entry.key AND forget_at IS NULL OFFSET 0)
                     OR (ended_at, id) <= (SELECT ended_at, id FROM chime.history
                         WHERE key BETWEEN entry.key AND entry.key AND name = $1
                         ORDER BY key DESC, ended_at DESC, id DESC OFFSET {spared} LIMIT 1)))
             FOR UPDATE SKIP LOCKED)))
         SELECT ended_at, max(id) FROM entry WHERE ended_at = (SELECT max(ended_at) FROM entry) GROUP BY ended_at",
        entries_in(range, literal)
    );
    Ok(read_all(&session.write(&sql, with().one(name)).await?, place)?.pop())
}
