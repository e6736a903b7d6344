//! The statements on the inbox.
//!
//! SQLite keeps any bytes in a column of text, so nothing here fails on a row that is not UTF-8.

use rusqlite::{Connection, Result, Row, params, params_from_iter};

use crate::durable::{
    format::{JobKey, Message, MessageBody, Micros},
    store::inbox::{InboxPage, InboxScan, RefusedRow},
    transaction::{MOST_MESSAGE_BYTES, MOST_MESSAGES},
};

const GARBLED: &str = "it has text that is not UTF-8";

fn lossy_key(row: &Row<'_>) -> Result<JobKey> {
    let text = |index| {
        Ok::<_, rusqlite::Error>(String::from_utf8_lossy(row.get_ref(index)?.as_bytes()?).into())
    };
    Ok(JobKey { name: text(0)?, key: text(1)? })
}

/// Returns too the ids of the messages whose names or keys are not UTF-8, which no op could find.
pub(super) fn list(db: &Connection, scan: &InboxScan) -> Result<(InboxPage, Vec<i64>)> {
    let ((sql, values), mut garbled) = (scan.sql("chime_inbox"), Vec::new());
    let read = |row: &Row<'_>| {
        if row.get_ref(0)?.as_str().and(row.get_ref(1)?.as_str()).is_err() {
            garbled.push(row.get(2)?);
        }
        Ok((lossy_key(row)?, row.get(2)?, row.get(3)?))
    };
    let rows = db
        .prepare_cached(&sql)?
        .query_map(params_from_iter(values), read)?
        .collect::<Result<_>>()?;
    Ok((scan.page(rows), garbled))
}

pub(super) fn refuse_garbled(db: &Connection, ids: &[i64]) -> Result<()> {
    ids.iter().try_for_each(|&id| refuse(db, id, GARBLED).and_then(|()| delete(db, id)))
}

/// As [`Tables::messages`](crate::durable::transaction::Tables).
pub(super) fn messages(
    db: &Connection,
    jobs: &[&JobKey],
    has_real_clock: bool,
) -> Result<Vec<Result<Message, JobKey>>> {
    let mut of_job = db.prepare_cached(
        "SELECT id, sent_at, action, priority, job_group, run_at, delay_us, spec, payload, signal, signal_id, details
         FROM chime_inbox INDEXED BY chime_inbox_job WHERE name = ?1 AND key = ?2 ORDER BY id",
    )?;
    let (mut messages, mut bytes) = (Vec::new(), 0);
    for &job in jobs {
        let mut rows = of_job.query([&job.name, &job.key])?;
        while messages.len() < MOST_MESSAGES
            && let Some(row) = rows.next()?
        {
            if bytes > MOST_MESSAGE_BYTES {
                messages.push(Err(job.clone()));
                break;
            }
            let (body, ticket) = (body(row).map_err(|_| GARBLED.to_owned()), row.get(1)?);
            bytes += body.as_ref().map_or(0, MessageBody::weight);
            let sent_at = has_real_clock.then_some(Micros(ticket));
            messages.push(Ok(Message { id: row.get(0)?, job: job.clone(), sent_at, ticket, body }));
        }
    }
    Ok(messages)
}

fn body(row: &Row<'_>) -> Result<MessageBody> {
    // Some drivers bind the bytes of JSON as a blob.
    let text = |index| -> Result<_> {
        let bytes = row.get_ref(index)?.as_bytes_or_null()?;
        Ok(bytes.map(str::from_utf8).transpose()?.map(String::from))
    };
    Ok(MessageBody {
        action: text(2)?.unwrap_or_default(),
        priority: row.get(3)?,
        job_group: text(4)?,
        run_at: text(5)?,
        delay_us: row.get(6)?,
        spec: text(7)?,
        payload: text(8)?,
        signal: text(9)?,
        signal_id: text(10)?,
        details: text(11)?,
    })
}

pub(super) fn has_messages(db: &Connection, job: &JobKey) -> Result<bool> {
    db.prepare_cached("SELECT 1 FROM chime_inbox WHERE name = ?1 AND key = ?2")?
        .exists([&job.name, &job.key])
}

pub(super) fn send(db: &Connection, job: &JobKey, body: &MessageBody) -> Result<()> {
    let sql = "INSERT INTO chime_inbox (name, key, action, priority, job_group, run_at, delay_us, spec, payload, signal,
                   signal_id, details) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
    let MessageBody {
        action,
        priority,
        job_group,
        run_at,
        delay_us,
        spec,
        payload,
        signal,
        signal_id,
        details,
    } = body;
    let (name, key) = (&job.name, &job.key);
    let values = params![
        name, key, action, priority, job_group, run_at, delay_us, spec, payload, signal, signal_id,
        details
    ];
    db.prepare_cached(sql)?.execute(values).map(drop)
}

pub(super) fn refuse(db: &Connection, id: i64, reason: &str) -> Result<()> {
    let sql = "INSERT INTO chime_refused_messages SELECT *, ?2 FROM chime_inbox WHERE id = ?1";
    db.prepare_cached(sql)?.execute(params![id, reason]).map(drop)
}

pub(super) fn delete(db: &Connection, id: i64) -> Result<()> {
    db.prepare_cached("DELETE FROM chime_inbox WHERE id = ?1")?.execute([id]).map(drop)
}

pub(super) fn refused(db: &Connection, most: usize) -> Result<Vec<RefusedRow>> {
    let sql = "SELECT name, key, id, sent_at, reason, signal IS NOT NULL FROM chime_refused_messages ORDER BY id DESC LIMIT ?1";
    let read = |row: &Row<'_>| {
        Ok(RefusedRow {
            job: lossy_key(row)?,
            id: row.get(2)?,
            sent_at: Micros(row.get(3)?),
            is_signal: row.get(5)?,
            reason: row.get(4)?,
        })
    };
    db.prepare_cached(sql)?.query_map([most as i64], read)?.collect()
}

pub(super) fn dismiss(db: &Connection, id: i64) -> Result<bool> {
    Ok(db.execute("DELETE FROM chime_refused_messages WHERE id = ?1", [id])? > 0)
}
