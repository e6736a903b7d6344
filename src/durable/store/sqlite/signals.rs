//! The statements on the table of signals.

use std::{collections::BTreeMap, sync::Arc};

use rusqlite::{Connection, Result, params};

use crate::durable::{
    claim::SignalId,
    format::{JobKey, MessageBody, REMEMBERED_IDS, StoredSignal},
};

pub(super) fn pending(db: &Connection, job: &JobKey) -> Result<Vec<StoredSignal>> {
    let sql = "SELECT number, topic, id, payload FROM chime_signals WHERE payload IS NOT NULL
               AND job_id = (SELECT id FROM chime_jobs WHERE name = ?1 AND key = ?2) ORDER BY number";
    let read = |row: &rusqlite::Row<'_>| {
        Ok(StoredSignal {
            number: row.get(0)?,
            topic: row.get(1)?,
            id: row.get(2)?,
            payload: row.get(3)?,
        })
    };
    db.prepare_cached(sql)?.query_map([&job.name, &job.key], read)?.collect()
}

pub(super) fn exists(db: &Connection, (job, topic, id): &SignalId) -> Result<bool> {
    let sql = "SELECT 1 FROM chime_signals WHERE job_id = ?1 AND id = ?2 AND topic = ?3";
    db.prepare_cached(sql)?.exists(params![job, id, topic])
}

pub(super) fn add(db: &Connection, job: &JobKey, signal: &StoredSignal) -> Result<()> {
    let sql = "INSERT INTO chime_signals (job_id, number, topic, id, payload)
               SELECT id, ?3, ?4, ?5, ?6 FROM chime_jobs WHERE name = ?1 AND key = ?2";
    let StoredSignal { number, topic, id, payload } = signal;
    db.prepare_cached(sql)?
        .execute(params![job.name, job.key, number, topic, id, payload])
        .map(drop)
}

/// Takes signals, given the id of the job and the number of each.
pub(super) fn take(db: &Connection, taken: &[(i64, i64)]) -> Result<()> {
    let forget = "DELETE FROM chime_signals WHERE job_id = ?1 AND number <= ?2 AND payload IS NULL";
    for (job, last) in BTreeMap::from_iter(taken.iter().copied()) {
        db.prepare_cached(forget)?.execute([job, last - REMEMBERED_IDS])?;
    }
    for sql in [
        "DELETE FROM chime_signals WHERE job_id = ?1 AND number = ?2 AND id IS NULL",
        "UPDATE chime_signals SET payload = NULL WHERE job_id = ?1 AND number = ?2",
    ] {
        let mut statement = db.prepare_cached(sql)?;
        taken.iter().try_for_each(|&signal| statement.execute(signal).map(drop))?;
    }
    Ok(())
}

pub(super) fn drop_topic(db: &Connection, job: i64, topic: &Arc<str>) -> Result<()> {
    let sql = "DELETE FROM chime_signals WHERE job_id = ?1 AND topic = ?2";
    db.prepare_cached(sql)?.execute(params![job, topic]).map(drop)
}

pub(super) fn send_back(db: &Connection, id: i64, job: &JobKey) -> Result<()> {
    let send = "INSERT INTO chime_inbox (action, name, key, signal, signal_id, payload)
                SELECT ?2, ?3, ?4, topic, id, payload FROM chime_signals
                WHERE job_id = ?1 AND payload IS NOT NULL ORDER BY number";
    db.prepare_cached(send)?.execute(params![id, MessageBody::UNRECEIVED, job.name, job.key])?;
    let delete = "DELETE FROM chime_signals WHERE job_id = ?1 AND payload IS NOT NULL";
    db.prepare_cached(delete)?.execute([id]).map(drop)
}
