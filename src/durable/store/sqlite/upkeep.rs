//! The statements for replicas and pruning.

use std::{ops::Range, time::Duration};

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Result, params};

use super::{
    rows::{literal, through},
    write::delete_job,
};
use crate::durable::{
    format::{Micros, ReplicaInfo},
    store::{
        database::{DEAD_KEPT, HISTORY_BATCH, Pruned, Retention},
        migrations::FORMAT,
        scan::{HistoryCursor, entries_in, with_finished_names},
    },
};

/// Heartbeats go by the real clock, since they come in real time.
pub(super) fn check_in(
    db: &Connection,
    replica: &ReplicaInfo,
    alive_for: Option<Duration>,
) -> Result<()> {
    let now = Micros::reading(Timestamp::now());
    db.prepare_cached(
        "DELETE FROM chime_replicas WHERE id = ?1 OR expires_at < iif(handlers = '[]', ?2, ?3)",
    )?
    .execute([replica.id, now.0, now.minus(DEAD_KEPT).0])?;
    let Some(alive_for) = alive_for else { return Ok(()) };
    let ReplicaInfo { id, name, version, handlers, started_at, has_manual_clock, .. } = replica;
    let (handlers, started_at) =
        (serde_json::json!(handlers).to_string(), started_at.as_microsecond());
    db.prepare_cached(
        "INSERT INTO chime_replicas (id, name, version, format, handlers, started_at, seen_at, expires_at, has_manual_clock)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)",
    )?
    .execute(params![id, name, version, FORMAT, handlers, started_at, now.0, now.plus(alive_for).0, has_manual_clock])
    .map(drop)
}

pub(super) fn replicas(db: &Connection, alive: bool) -> Result<Vec<ReplicaInfo>> {
    let mut found = db.prepare_cached(
        "SELECT id, name, version, handlers, started_at, seen_at, has_manual_clock FROM chime_replicas
         WHERE iif(?2, expires_at >= ?1, expires_at < ?1 AND handlers <> '[]') ORDER BY name, started_at",
    )?;
    let read = |row: &rusqlite::Row<'_>| {
        Ok(ReplicaInfo {
            id: row.get(0)?,
            name: row.get(1)?,
            version: row.get(2)?,
            handlers: serde_json::from_str(&row.get::<_, String>(3)?).unwrap_or_default(),
            started_at: Micros(row.get(4)?).timestamp(),
            seen_at: Micros(row.get(5)?).timestamp(),
            has_manual_clock: row.get(6)?,
        })
    };
    found.query_map((Timestamp::now().as_microsecond(), alive), read)?.collect()
}

/// What is deleted here leaves the index at once, so the next call need not know where this ended.
pub(super) fn prune(db: &Connection, most: usize, now: Micros) -> Result<Pruned> {
    let sql = format!(
        "{} SELECT id FROM names CROSS JOIN {} WHERE jobs.name = names.name AND forget_at <= ?1
             AND NOT EXISTS (SELECT 1 FROM chime_inbox WHERE name = jobs.name AND key = jobs.key) LIMIT ?2",
        with_finished_names(through),
        through("jobs_finished"),
    );
    let mut find = db.prepare_cached(&sql)?;
    let ids =
        find.query_map([now.0, most as i64], |row| row.get(0))?.collect::<Result<Vec<_>>>()?;
    ids.iter().try_for_each(|&id| delete_job(db, id))?;
    Ok(Pruned { count: ids.len(), last: Micros(0) })
}

pub(super) fn expired_history(
    db: &Connection,
    name: &str,
    keep: Retention,
    now: Micros,
) -> Result<HistoryCursor> {
    let mut newest_extra = db.prepare_cached(
        "SELECT ended_at, id + 1 FROM chime_history WHERE name = ?1 ORDER BY ended_at DESC, id DESC LIMIT 1 OFFSET ?2",
    )?;
    Ok(keep.bound(newest_extra.query_row(params![name, keep.count], place).optional()?, now))
}

fn place(row: &rusqlite::Row<'_>) -> Result<HistoryCursor> {
    Ok((Micros(row.get(0)?), row.get(1)?))
}

pub(super) fn delete_history(
    db: &Connection,
    name: &str,
    range: &Range<HistoryCursor>,
    spared: u32,
) -> Result<Option<HistoryCursor>> {
    let batch = format!(
        "SELECT ended_at, id, key FROM chime_history INDEXED BY chime_history_name WHERE name = ?1 AND {}
         ORDER BY ended_at, id LIMIT {HISTORY_BATCH}",
        entries_in(range, literal)
    );
    let last = format!("SELECT * FROM ({batch}) ORDER BY ended_at DESC, id DESC LIMIT 1");
    let last = db.query_row(&last, [name], place).optional()?;
    let delete = format!(
        "DELETE FROM chime_history WHERE id IN (SELECT id FROM ({batch}) AS entry
             WHERE NOT EXISTS (SELECT 1 FROM chime_jobs WHERE name = ?1 AND key = entry.key AND forget_at IS NULL)
                 OR (ended_at, id) <= (SELECT ended_at, id FROM chime_history INDEXED BY chime_history_job
                     WHERE name = ?1 AND key = entry.key ORDER BY ended_at DESC, id DESC LIMIT 1 OFFSET {spared}))"
    );
    db.execute(&delete, [name]).map(|_| last)
}
