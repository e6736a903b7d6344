//! The statements on the inbox.

use tokio_postgres::{Error, Row};

use super::{
    columns::key_columns,
    fault::Fault,
    rows::read_key,
    session::{Session, micros, read_all, time, with},
};
use crate::durable::{
    format::{JobKey, Message, MessageBody},
    store::inbox::{InboxPage, InboxScan, RefusedRow},
    transaction::{MOST_MESSAGE_BYTES, MOST_MESSAGES},
};

pub(super) async fn list(session: &Session, scan: &InboxScan) -> Result<InboxPage, Fault> {
    let (sql, values) = scan.sql("chime.inbox");
    let rows = session.read(&sql, with().each(values)).await?;
    Ok(scan.page(read_all(&rows, |row| Ok((read_key(row, 0)?, row.try_get(2)?, row.try_get(3)?)))?))
}

/// As [`Tables::messages`](crate::durable::transaction::Tables). The sizes are known without reading the texts.
pub(super) async fn messages(
    session: &Session,
    jobs: &[&JobKey],
) -> Result<Vec<Result<Message, JobKey>>, Fault> {
    let sql = format!(
        "SELECT listed.name, listed.key, message.* FROM (
             SELECT k.*, place, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS bytes_before
             FROM unnest($1, $2) AS k (name, key), LATERAL (
                 SELECT ctid AS place, coalesce(octet_length(payload), 0) + coalesce(octet_length(spec), 0)
                     + coalesce(octet_length(details), 0) AS bytes
                 FROM chime.inbox WHERE name = k.name AND key BETWEEN k.key AND k.key ORDER BY key, id OFFSET 0) AS message
             LIMIT {MOST_MESSAGES}) AS listed
         LEFT JOIN LATERAL (
             SELECT id, sent_at, ticket, action, priority, job_group, run_at, delay_us, spec, payload, signal, signal_id, details
             FROM chime.inbox
             WHERE ctid = listed.place AND listed.bytes_before <= {MOST_MESSAGE_BYTES} FOR UPDATE SKIP LOCKED) AS message ON true"
    );
    let rows = session.query(&sql, key_columns(jobs.iter().copied())).await?;
    read_all(&rows, |row| read_message(row, session.manual_time.is_none()))
}

fn read_message(row: &Row, has_real_clock: bool) -> Result<Result<Message, JobKey>, Error> {
    let job = read_key(row, 0)?;
    let Some(id) = row.try_get(2)? else { return Ok(Err(job)) };
    let body = MessageBody {
        action: row.try_get(5)?,
        priority: row.try_get::<_, i32>(6)?.into(),
        job_group: row.try_get(7)?,
        run_at: time(row, 8)?.map(|at| at.timestamp().to_string()),
        delay_us: row.try_get(9)?,
        spec: row.try_get(10)?,
        payload: row.try_get(11)?,
        signal: row.try_get(12)?,
        signal_id: row.try_get(13)?,
        details: row.try_get(14)?,
    };
    let sent_at = time(row, 3)?.filter(|_| has_real_clock);
    Ok(Ok(Message { id, job, sent_at, ticket: row.try_get(4)?, body: Ok(body) }))
}

pub(super) async fn send(session: &Session, sent: &[(JobKey, MessageBody)]) -> Result<(), Fault> {
    let sql = "INSERT INTO chime.inbox (name, key, action, priority, job_group, run_at, delay_us, spec, payload, signal, signal_id, details)
               SELECT unnest($1), unnest($2), unnest($3), unnest($4), unnest($5), unnest($6)::timestamptz, unnest($7), unnest($8),
                   unnest($9), unnest($10), unnest($11), unnest($12)";
    let bodies = || sent.iter().map(|(_, body)| body);
    let values = key_columns(sent.iter().map(|(job, _)| job))
        .many(bodies().map(|it| &*it.action))
        .many(bodies().map(|it| it.priority))
        .many(bodies().map(|it| it.job_group.as_deref()))
        .many(bodies().map(|it| it.run_at.as_deref()))
        .many(bodies().map(|it| it.delay_us))
        .many(bodies().map(|it| it.spec.as_deref()))
        .many(bodies().map(|it| it.payload.as_deref()))
        .many(bodies().map(|it| it.signal.as_deref()))
        .many(bodies().map(|it| it.signal_id.as_deref()))
        .many(bodies().map(|it| it.details.as_deref()));
    session.query(sql, values).await.map(drop)
}

pub(super) async fn refuse(session: &Session, refused: &[(i64, String)]) -> Result<(), Fault> {
    let sql = "INSERT INTO chime.refused_messages SELECT message.*, k.reason FROM unnest($1, $2) AS k (id, reason),
               LATERAL (SELECT * FROM chime.inbox WHERE id = k.id OFFSET 0) AS message";
    let values = with().many(refused.iter().map(|it| it.0)).many(refused.iter().map(|it| &*it.1));
    session.query(sql, values).await.map(drop)
}

pub(crate) async fn delete(session: &Session, ids: &[i64]) -> Result<(), Fault> {
    session
        .query("DELETE FROM chime.inbox WHERE id = ANY ($1)", with().many(ids.iter().copied()))
        .await
        .map(drop)
}

pub(super) async fn refused(session: &Session, most: usize) -> Result<Vec<RefusedRow>, Fault> {
    let sql = "SELECT name, key, id, sent_at, reason, signal IS NOT NULL FROM chime.refused_messages ORDER BY id DESC LIMIT $1";
    read_all(&session.read(sql, with().one(most as i64)).await?, |row| {
        let (job, sent_at) = (read_key(row, 0)?, micros(row.try_get(3)?));
        Ok(RefusedRow {
            job,
            id: row.try_get(2)?,
            sent_at,
            reason: row.try_get(4)?,
            is_signal: row.try_get(5)?,
        })
    })
}

pub(super) async fn dismiss(session: &Session, id: i64) -> Result<bool, Fault> {
    let sql = "DELETE FROM chime.refused_messages WHERE id = $1 RETURNING id";
    Ok(!session.write(sql, with().one(id)).await?.is_empty())
}
