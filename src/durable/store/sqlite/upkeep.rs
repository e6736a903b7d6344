//! The statements for replicas, upgrades and pruning.

use std::{ops::Range, time::Duration};

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Result, params};

use super::{
    rows::{self, literal},
    transact::record,
};
use crate::durable::{
    error::StoreError,
    format::{Micros, ReplicaInfo},
    store::{
        database::{FORMAT, HISTORY_BATCH, Pruned, Retention, refuse_old_leases},
        scan::{LinePlace, lines_in},
    },
};

/// Heartbeats go by the real clock, since they come in real time.
pub(super) fn check_in(
    db: &Connection,
    replica: &ReplicaInfo,
    alive_for: Option<Duration>,
) -> Result<()> {
    let now = Micros::reading(Timestamp::now());
    db.prepare_cached("DELETE FROM replicas WHERE id = ?1 OR expires_at < ?2")?
        .execute([replica.id, now.0])?;
    let Some(alive_for) = alive_for else { return Ok(()) };
    let ReplicaInfo { id, name, version, handlers, started_at, .. } = replica;
    let (handlers, started_at) =
        (serde_json::json!(handlers).to_string(), started_at.as_microsecond());
    db.prepare_cached(
        "INSERT INTO replicas (id, name, version, format, handlers, started_at, seen_at, expires_at)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)",
    )?
    .execute(params![id, name, version, FORMAT, handlers, started_at, now.0, now.plus(alive_for).0])
    .map(drop)
}

pub(super) fn replicas(db: &Connection) -> Result<Vec<ReplicaInfo>> {
    let mut alive = db.prepare_cached(
        "SELECT id, name, version, handlers, started_at, seen_at FROM replicas
         WHERE expires_at >= ?1 ORDER BY name, started_at",
    )?;
    let read = |row: &rusqlite::Row<'_>| {
        Ok(ReplicaInfo {
            id: row.get(0)?,
            name: row.get(1)?,
            version: row.get(2)?,
            handlers: serde_json::from_str(&row.get::<_, String>(3)?).unwrap_or_default(),
            started_at: Micros(row.get(4)?).timestamp(),
            seen_at: Micros(row.get(5)?).timestamp(),
        })
    };
    alive.query_map([Timestamp::now().as_microsecond()], read)?.collect()
}

pub(super) fn finish_upgrade(db: &Connection, now: Micros) -> Result<Result<(), StoreError>> {
    let refusal = refuse_old_leases(&rows::leased(db)?, now);
    if refusal.is_ok() {
        db.pragma_update(None, "user_version", FORMAT)?;
    }
    Ok(refusal)
}

/// What is deleted here leaves the index at once, so the next call need not know where this ended.
pub(super) fn prune(db: &Connection, most: usize, now: Micros) -> Result<Pruned> {
    let sql = concat!(
        "DELETE FROM jobs WHERE rowid IN (SELECT rowid FROM jobs WHERE forget_at <= ?1 ORDER BY forget_at LIMIT ?2)
         RETURNING ",
        rows::columns!("false")
    );
    let mut delete = db.prepare_cached(sql)?;
    let gone = delete.query_map([now.0, most as i64], rows::read)?.collect::<Result<_>>()?;
    let pruned = Pruned::of(gone, Micros(0));
    record(db, &Vec::from_iter(&pruned.history)).map(|()| pruned)
}

pub(super) fn expired_history(
    db: &Connection,
    name: &str,
    keep: Retention,
    now: Micros,
) -> Result<LinePlace> {
    let mut newest_extra = db.prepare_cached(
        "SELECT ended_at, id + 1 FROM history WHERE name = ?1 ORDER BY ended_at DESC, id DESC LIMIT 1 OFFSET ?2",
    )?;
    Ok(keep.bound(newest_extra.query_row(params![name, keep.count], place).optional()?, now))
}

fn place(row: &rusqlite::Row<'_>) -> Result<LinePlace> {
    Ok((Micros(row.get(0)?), row.get(1)?))
}

pub(super) fn delete_history(
    db: &Connection,
    name: &str,
    range: &Range<LinePlace>,
    spared: u32,
) -> Result<Option<LinePlace>> {
    let batch = format!(
        "SELECT ended_at, id, key FROM history INDEXED BY history_name WHERE name = ?1 AND {}
         ORDER BY ended_at, id LIMIT {HISTORY_BATCH}",
        lines_in(range, literal)
    );
    let last = format!("SELECT * FROM ({batch}) ORDER BY ended_at DESC, id DESC LIMIT 1");
    let last = db.query_row(&last, [name], place).optional()?;
    let delete = format!(
        "DELETE FROM history WHERE id IN (SELECT id FROM ({batch}) AS line
             WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE name = ?1 AND key = line.key AND forget_at IS NULL)
                 OR (ended_at, id) <= (SELECT ended_at, id FROM history INDEXED BY history_job
                     WHERE name = ?1 AND key = line.key ORDER BY ended_at DESC, id DESC LIMIT 1 OFFSET {spared}))"
    );
    db.execute(&delete, [name]).map(|_| last)
}
