//! The statements on the table of signals.

use std::sync::Arc;

use super::{
    columns::key_columns,
    fault::Fault,
    session::{Session, read_all, read_numbered, text, with},
};
use crate::durable::{
    claim::SignalId,
    format::{JobKey, MessageBody, REMEMBERED_IDS, StoredSignal},
};

pub(super) async fn pending(
    session: &Session,
    jobs: &[&JobKey],
) -> Result<Vec<Vec<StoredSignal>>, Fault> {
    let sql = "SELECT k.number, signal.* FROM unnest($1, $2) WITH ORDINALITY AS k (name, key, number), LATERAL (
                   SELECT number, topic, id, payload FROM chime.signals WHERE payload IS NOT NULL
                       AND job_id = (SELECT id FROM chime.jobs WHERE name = k.name AND key = k.key)
                   ORDER BY number OFFSET 0) AS signal";
    let rows = session.query_for(jobs, sql, key_columns(jobs.iter().copied())).await?;
    read_numbered(&rows, jobs.len(), |row| {
        let id = row.try_get::<_, Option<&str>>(3)?.map(Into::into);
        Ok(StoredSignal {
            number: row.try_get(1)?,
            topic: text(row, 2)?,
            id,
            payload: text(row, 4)?,
        })
    })
}

pub(super) async fn exist(session: &Session, ids: &[SignalId]) -> Result<Vec<bool>, Fault> {
    let sql = "SELECT (SELECT true FROM chime.signals WHERE job_id = k.job_id AND id = k.id AND topic = k.topic LIMIT 1) IS NOT NULL
               FROM unnest($1, $2, $3) AS k (job_id, topic, id)";
    let values = with().many(ids.iter().map(|it| it.0));
    let values = values.many(ids.iter().map(|it| &*it.1)).many(ids.iter().map(|it| &*it.2));
    read_all(&session.query_for(ids, sql, values).await?, |row| row.try_get(0))
}

pub(super) async fn add(session: &Session, added: &[(JobKey, StoredSignal)]) -> Result<(), Fault> {
    let sql = "INSERT INTO chime.signals (job_id, number, topic, id, payload)
               SELECT (SELECT id FROM chime.jobs WHERE name = k.name AND key = k.key), number, topic, id, payload
               FROM unnest($1, $2, $3, $4, $5, $6) AS k (name, key, number, topic, id, payload)";
    let signals = || added.iter().map(|(_, signal)| signal);
    let values = key_columns(added.iter().map(|(job, _)| job))
        .many(signals().map(|it| it.number))
        .many(signals().map(|it| &*it.topic))
        .many(signals().map(|it| it.id.as_deref()))
        .many(signals().map(|it| &*it.payload));
    session.query(sql, values).await.map(drop)
}

pub(super) async fn take(session: &Session, taken: &[(i64, i64)]) -> Result<(), Fault> {
    let sql = format!(
        "WITH taken AS (SELECT signal.* FROM unnest($1, $2) AS k (job_id, number), LATERAL (
                 SELECT ctid AS place, id FROM chime.signals WHERE job_id = k.job_id AND number = k.number OFFSET 0) AS signal),
             forgotten AS (SELECT signal.* FROM (
                 SELECT job_id, max(number) AS number FROM unnest($1, $2) AS k (job_id, number) GROUP BY job_id) AS k, LATERAL (
                 SELECT ctid AS place FROM chime.signals
                 WHERE job_id = k.job_id AND number <= k.number - {REMEMBERED_IDS} AND payload IS NULL OFFSET 0) AS signal),
             gone AS (DELETE FROM chime.signals
                 WHERE ctid = ANY (ARRAY (SELECT place FROM taken WHERE id IS NULL UNION ALL SELECT place FROM forgotten)))
         UPDATE chime.signals SET payload = NULL WHERE ctid = ANY (ARRAY (SELECT place FROM taken WHERE id IS NOT NULL))"
    );
    let values = with().many(taken.iter().map(|it| it.0)).many(taken.iter().map(|it| it.1));
    session.query(&sql, values).await.map(drop)
}

pub(super) async fn drop_topics(
    session: &Session,
    topics: &[(i64, Arc<str>)],
) -> Result<(), Fault> {
    let sql = "DELETE FROM chime.signals WHERE ctid = ANY (ARRAY (
                   SELECT place FROM unnest($1, $2) AS k (job_id, topic), LATERAL (
                       SELECT ctid AS place FROM chime.signals WHERE job_id = k.job_id AND topic = k.topic OFFSET 0) AS signal))";
    let values = with().many(topics.iter().map(|it| it.0)).many(topics.iter().map(|it| &*it.1));
    session.query(sql, values).await.map(drop)
}

pub(super) async fn send_back(session: &Session, jobs: &[(i64, &JobKey)]) -> Result<(), Fault> {
    let sql = "WITH gone AS (DELETE FROM chime.signals WHERE job_id = ANY ($3) AND payload IS NOT NULL RETURNING *)
               INSERT INTO chime.inbox (action, name, key, signal, signal_id, payload)
               SELECT $4, name, key, topic, id, payload FROM gone JOIN unnest($1, $2, $3) AS k (name, key, job_id) USING (job_id)
               ORDER BY number";
    let values = key_columns(jobs.iter().map(|it| it.1)).many(jobs.iter().map(|it| it.0));
    session.query(sql, values.one(MessageBody::UNRECEIVED)).await.map(drop)
}
