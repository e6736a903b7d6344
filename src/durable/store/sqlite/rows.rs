//! Reading rows of jobs, and the fronts of queues.

use crate::durable::{
    claim::Head,
    format::{JobKey, Leased, Micros, QueueId, Row, RunKey, Stage},
    store::{database::Outlook, scan},
    transaction::StepRows,
};
use rusqlite::{Connection, OptionalExtension, Result, params};

/// The columns of whole rows of `jobs`. The payload is read only if the expression holds.
macro_rules! columns {
    ($payload:literal) => {
        concat!(
            "name, key, state, priority, generation, revision, next_at, wake_at, failed_at, forget_at, error,
             (SELECT spec FROM chime_definitions WHERE id = jobs.id), progress, paused_at, job_group, ready_at, ticket,
             CASE WHEN ",
            $payload,
            " THEN (SELECT payload FROM chime_definitions WHERE id = jobs.id) END, id,
             EXISTS (SELECT 1 FROM chime_inbox WHERE name = jobs.name AND key = jobs.key),
             (SELECT successor FROM chime_definitions WHERE id = jobs.id)"
        )
    };
}

macro_rules! select {
    ($payload:literal, $rest:literal) => {
        concat!("SELECT ", super::rows::columns!($payload), " FROM chime_jobs AS jobs ", $rest)
    };
}
pub(super) use {columns, select};

pub(super) fn literal(at: Micros) -> String {
    at.0.to_string()
}

pub(super) fn time(row: &rusqlite::Row<'_>, index: usize) -> Result<Option<Micros>> {
    Ok(row.get::<_, Option<i64>>(index)?.map(Micros))
}

pub(super) fn read(row: &rusqlite::Row<'_>) -> Result<(JobKey, Row)> {
    let key = JobKey { name: row.get(0)?, key: row.get(1)? };
    let row = Row {
        stage: Stage::parse(row.get_ref(2)?.as_str()?),
        priority: row.get(3)?,
        generation: row.get(4)?,
        revision: row.get(5)?,
        next_at: time(row, 6)?,
        wake_at: time(row, 7)?,
        failed_at: time(row, 8)?,
        forget_at: time(row, 9)?,
        error: row.get(10)?,
        spec: row.get(11)?,
        progress: row.get(12)?,
        paused_at: time(row, 13)?,
        group: row.get(14)?,
        ready_at: time(row, 15)?,
        ticket: row.get(16)?,
        payload: row.get(17)?,
        id: row.get(18)?,
        place: row.get(18)?,
        has_messages: row.get(19)?,
        successor: row.get(20)?,
    };
    Ok((key, row))
}

pub(super) fn steps(db: &Connection, job: i64, run: RunKey) -> Result<StepRows> {
    let sql =
        "SELECT name, value FROM chime_steps WHERE job_id = ?1 AND generation = ?2 AND due_us = ?3";
    db.prepare_cached(sql)?
        .query_map([job, run.generation, run.due.0], |row| row.try_into())?
        .collect()
}

pub(super) fn read_leased(row: &rusqlite::Row<'_>) -> Result<Leased> {
    let job = JobKey { name: row.get(0)?, key: row.get(1)? };
    Ok(Leased::new(job, row.get(2)?, row.get_ref(3)?.as_str_or_null()?))
}

/// The table of jobs, to be read through an index.
pub(super) fn through(index: &str) -> String {
    format!("chime_jobs AS jobs INDEXED BY chime_{index}")
}

fn table(of_groups: bool) -> &'static str {
    if of_groups {
        "chime_turns INDEXED BY chime_turns_wake"
    } else {
        "chime_jobs INDEXED BY chime_jobs_wake"
    }
}

pub(super) fn head(db: &Connection, queue: &QueueId, now: Micros) -> Result<Head> {
    let mut after = db.prepare_cached(&format!(
        "SELECT min(wake_at) FROM {} WHERE name = ?1 AND priority = ?2 AND wake_at > ?3",
        table(queue.of_groups)
    ))?;
    let mut after =
        |at| after.query_row(params![queue.name, queue.priority, at], |row| time(row, 0));
    Ok(Head { first: after(i64::MIN)?, next: after(now.0)? })
}

/// It hops through the index from one queue to the next, so that few rows are read.
pub(super) fn queues(
    db: &Connection,
    of_groups: bool,
    now: Micros,
) -> Result<Vec<(QueueId, Head)>> {
    let mut following = db.prepare_cached(&format!(
        "SELECT * FROM (SELECT name, priority FROM {0}
             WHERE name = ?1 AND priority > ?2 AND wake_at IS NOT NULL ORDER BY priority LIMIT 1)
         UNION ALL
         SELECT * FROM (SELECT name, priority FROM {0}
             WHERE name > ?1 AND wake_at IS NOT NULL ORDER BY name, priority LIMIT 1)",
        table(of_groups)
    ))?;
    let read = |row: &rusqlite::Row<'_>| {
        Ok(QueueId { name: row.get(0)?, priority: row.get(1)?, of_groups })
    };
    let (mut queues, mut last) = (Vec::new(), QueueId { name: "".into(), priority: 0, of_groups });
    while let Some(queue) =
        following.query_row(params![last.name, last.priority], read).optional()?
    {
        queues.push((queue.clone(), head(db, &queue, now)?));
        last = queue;
    }
    Ok(queues)
}

pub(super) fn outlook(db: &Connection, now: Micros) -> Result<Outlook> {
    let queues = [queues(db, false, now)?, queues(db, true, now)?].concat();
    let mut chores = db.prepare_cached(&scan::chores(through, "chime_inbox"))?;
    let (forget_at, has_messages) = chores.query_row([], |row| Ok((time(row, 0)?, row.get(1)?)))?;
    Ok(Outlook { now, queues, forget_at, has_messages })
}

pub(super) fn leased(db: &Connection) -> Result<Vec<Leased>> {
    db.prepare(&scan::leased(through))?.query_map([], read_leased)?.collect()
}
