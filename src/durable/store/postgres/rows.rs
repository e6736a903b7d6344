//! Reading rows of jobs, and the fronts of queues.

use std::{pin::Pin, sync::Arc};

use super::{
    columns::run_columns,
    fault::Fault,
    place::RowPlace,
    session::{Parameters, Session, read_all, read_numbered, system_time, text, time, with},
};
use crate::durable::{
    claim::Head,
    format::{JobKey, Leased, Micros, QueueId, Row, Rows, RunKey, SPEC_WEIGHT, Stage},
    store::{database::Outlook, scan},
    transaction::StepRows,
};
use futures::{
    TryStreamExt,
    future::{try_join, try_join5},
};
use tokio_postgres::{Error, RowStream};

/// The columns of a job's own row, with where that is in the table.
pub(super) const COLUMNS: &str =
    "name, key, state, priority, generation, revision, next_at, wake_at, failed_at,
    forget_at, error, id, progress, paused_at, job_group, ready_at, ticket, jobs.ctid AS place";

/// For `whole`, where nothing cheaper tells.
pub(super) const IN_SNAPSHOT: &str = "(SELECT true FROM chime.jobs WHERE ctid = job.place)";

/// How many columns `read_row` reads.
pub(super) const WIDTH: usize = 22;

/// The statement for all that `read_row` reads, from one for the `COLUMNS` of some jobs. It keeps their
/// order, and any further columns. The payload is read only if `with_payload` holds, which may use `has_messages`.
///
/// A row comes without its definition, and so does not count as read, if the rows before it weigh
/// `most_weight`, which the server knows without reading their texts. So does a row that is newer than the
/// statement's snapshot, as `FOR UPDATE` can return, since its definition and its messages are not.
/// `is_current` says that a row is not such a one.
pub(super) fn whole(
    jobs: &str,
    with_payload: &str,
    is_current: &str,
    most_weight: Option<&str>,
) -> String {
    let weight = format!("(weight + CASE WHEN {with_payload} THEN payload_weight ELSE 0 END)");
    let fits = most_weight.map_or("true".into(), |most| {
        format!("sum({weight}) OVER (ROWS UNBOUNDED PRECEDING) - {weight} < {most}")
    });
    format!(
        "SELECT CASE WHEN {fits} THEN spec END, CASE WHEN {with_payload} AND {fits} THEN payload END, has_messages,
             CASE WHEN successor IS NOT NULL AND {fits} THEN successor END, job.*
         FROM ({jobs}) AS job LEFT JOIN LATERAL (
             SELECT spec, payload, successor, {} AS has_messages, octet_length(payload) AS payload_weight,
                 {SPEC_WEIGHT} * octet_length(spec) + coalesce(octet_length(successor), 0) AS weight
             FROM chime.definitions WHERE id = job.id AND {is_current}
             OFFSET 0) AS rest ON true",
        has_messages("job")
    )
}

/// Whether a row of `whole` has its definition.
pub(super) fn is_whole(row: &tokio_postgres::Row) -> bool {
    !matches!(row.try_get::<_, Option<&str>>(0), Ok(None))
}

/// Whether the inbox has a message for the job that a table of the statement names. `EXISTS` would let the
/// planner read all of the inbox.
pub(super) fn has_messages(table: &str) -> String {
    format!(
        "((SELECT true FROM chime.inbox WHERE name = {table}.name AND key = {table}.key LIMIT 1) IS NOT NULL)"
    )
}

/// The table of jobs. The server chooses the index.
pub(super) fn jobs(_index: &str) -> String {
    "chime.jobs".into()
}

pub(super) fn read_leased(row: &tokio_postgres::Row) -> Result<Leased, Error> {
    let group = row.try_get::<_, Option<&str>>(2)?.map(Into::into);
    Ok(Leased::new(read_key(row, 0)?, group, row.try_get(3)?))
}

pub(super) fn read_key(row: &tokio_postgres::Row, first: usize) -> Result<JobKey, Error> {
    Ok(JobKey { name: text(row, first)?, key: text(row, first + 1)? })
}

fn read_priority(row: &tokio_postgres::Row, index: usize) -> Result<i8, Error> {
    Ok(row.try_get::<_, i16>(index)?.clamp(i8::MIN.into(), i8::MAX.into()) as i8)
}

/// Neighbours mostly have the same name and spec, and then share them.
pub(super) fn read_rows<'a>(
    rows: impl IntoIterator<Item = &'a tokio_postgres::Row>,
) -> Result<Rows, Fault> {
    let rows = rows.into_iter();
    let mut jobs = Rows::with_capacity(rows.size_hint().0);
    for row in rows.filter(|row| is_whole(row)) {
        jobs.push(read_row(row, jobs.last())?);
    }
    Ok(jobs)
}

/// Reads each row while the server sends the next.
pub(super) async fn read_stream(mut rows: Pin<Box<RowStream>>, most: usize) -> Result<Rows, Fault> {
    let mut jobs = Rows::with_capacity(most);
    while let Some(row) = rows.try_next().await? {
        if is_whole(&row) {
            jobs.push(read_row(&row, jobs.last())?);
        }
    }
    Ok(jobs)
}

fn read_row(
    row: &tokio_postgres::Row,
    last: Option<&(JobKey, Row)>,
) -> Result<(JobKey, Row), Error> {
    let shared = |index, last: Option<&Arc<str>>| {
        let text: &str = row.try_get(index)?;
        Ok(last.filter(|it| ***it == *text).map_or_else(|| text.into(), Arc::clone))
    };
    let optional = |index| row.try_get::<_, Option<&str>>(index).map(|text| text.map(Into::into));
    let job = Row {
        id: row.try_get(15)?,
        has_messages: row.try_get(2)?,
        place: row.try_get::<_, RowPlace>(21)?.0,
        stage: Stage::parse(row.try_get(6)?),
        priority: read_priority(row, 7)?,
        generation: row.try_get(8)?,
        revision: row.try_get(9)?,
        next_at: time(row, 10)?,
        wake_at: time(row, 11)?,
        failed_at: time(row, 12)?,
        forget_at: time(row, 13)?,
        error: row.try_get(14)?,
        spec: shared(0, last.map(|(_, it)| &it.spec))?,
        progress: row.try_get(16)?,
        paused_at: time(row, 17)?,
        group: optional(18)?,
        ready_at: time(row, 19)?,
        ticket: row.try_get(20)?,
        payload: optional(1)?,
        successor: optional(3)?,
    };
    Ok((JobKey { name: shared(4, last.map(|(it, _)| &it.name))?, key: text(row, 5)? }, job))
}

pub(super) async fn steps(
    session: &Session,
    runs: &[(i64, RunKey)],
) -> Result<Vec<StepRows>, Fault> {
    let sql = "SELECT k.number, step.* FROM unnest($1, $2, $3) WITH ORDINALITY AS k (id, generation, due_us, number), LATERAL (
                   SELECT name, value FROM chime.steps
                   WHERE job_id = k.id AND generation = k.generation AND due_us = k.due_us OFFSET 0) AS step";
    let rows = session.query_for(runs, sql, run_columns(runs.iter().copied())).await?;
    read_numbered(&rows, runs.len(), |row| Ok((text(row, 1)?, text(row, 2)?)))
}

fn read_head(row: &tokio_postgres::Row) -> Result<Head, Error> {
    Ok(Head { first: time(row, 0)?, next: time(row, 1)? })
}

fn table(of_groups: bool) -> &'static str {
    if of_groups { "chime.turns" } else { "chime.jobs" }
}

/// Their names, their priorities, and the times to look from.
fn queue_columns<'a>(
    queues: impl Iterator<Item = &'a (QueueId, Micros)> + Clone,
) -> Parameters<'a> {
    with()
        .many(queues.clone().map(|(queue, _)| &*queue.name))
        .many(queues.clone().map(|(queue, _)| i16::from(queue.priority)))
        .many(queues.map(|&(_, since)| system_time(since)))
}

/// Finding the next future job means stepping over the dead index entries of leases that have ended, so it
/// is done only once no due job is left.
pub(super) async fn heads(
    session: &Session,
    all: &[(QueueId, Micros)],
    has_run_out: bool,
    now: Micros,
) -> Result<Vec<Head>, Fault> {
    let read = async |of_groups: bool| {
        let queues =
            Vec::from_iter(all.iter().filter(|(queue, _)| queue.of_groups == of_groups).cloned());
        let sql = format!(
            "SELECT (SELECT wake_at FROM {0} WHERE name = queue.name AND priority = queue.priority
                        AND wake_at >= queue.since ORDER BY wake_at LIMIT 1),
                    (SELECT wake_at FROM {0} WHERE name = queue.name AND priority = queue.priority
                        AND wake_at > $4 AND $5 ORDER BY wake_at LIMIT 1)
             FROM unnest($1, $2, $3) AS queue (name, priority, since)",
            table(of_groups)
        );
        let values = queue_columns(queues.iter()).one(system_time(now)).one(has_run_out);
        read_all(&session.query_for(&queues, &sql, values).await?, read_head)
    };
    let (of_jobs, of_groups) = try_join(read(false), read(true)).await?;
    let mut heads = [of_jobs, of_groups].map(Vec::into_iter);
    let heads = all.iter().filter_map(|(queue, _)| heads[usize::from(queue.of_groups)].next());
    Ok(heads
        .map(|Head { first, next }| Head { first, next: first.filter(|&at| at > now).or(next) })
        .collect())
}

/// It hops through the index from one queue to the next, so that few rows are read.
pub(super) async fn queues(
    session: &Session,
    of_groups: bool,
) -> Result<Vec<(QueueId, Head)>, Fault> {
    let sql = format!(
        "WITH RECURSIVE queues AS (
            (SELECT name, priority, wake_at FROM {0} WHERE wake_at IS NOT NULL
             ORDER BY name, priority, wake_at LIMIT 1)
            UNION ALL
            SELECT head.* FROM queues, LATERAL (
                (SELECT name, priority, wake_at FROM {0}
                 WHERE name = queues.name AND priority >= queues.priority + 1 AND wake_at IS NOT NULL
                 ORDER BY priority, wake_at LIMIT 1)
                UNION ALL
                (SELECT name, priority, wake_at FROM {0}
                 WHERE name > queues.name AND wake_at IS NOT NULL
                 ORDER BY name, priority, wake_at LIMIT 1)
                LIMIT 1) AS head)
        SELECT wake_at, (
            SELECT wake_at FROM {0} WHERE name = queues.name AND priority = queues.priority
                AND wake_at > (SELECT chime.clock()) ORDER BY wake_at LIMIT 1), name, priority
        FROM queues",
        table(of_groups)
    );
    read_all(&session.query(&sql, with()).await?, |row| {
        Ok((
            QueueId { name: text(row, 2)?, priority: read_priority(row, 3)?, of_groups },
            read_head(row)?,
        ))
    })
}

pub(super) async fn outlook(session: &Session) -> Result<Outlook, Fault> {
    let (of_jobs, of_groups) = (queues(session, false), queues(session, true));
    let chores = scan::chores(jobs, "chime.inbox");
    let (now, of_jobs, of_groups, chores, ()) = try_join5(
        session.begin(),
        of_jobs,
        of_groups,
        session.query(&chores, with()),
        session.commit(),
    )
    .await?;
    let (forget_at, has_messages) = (time(&chores[0], 0)?, chores[0].try_get(1)?);
    Ok(Outlook { now, queues: [of_jobs, of_groups].concat(), forget_at, has_messages })
}
