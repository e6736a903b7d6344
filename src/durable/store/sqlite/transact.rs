//! A transaction on jobs: reading, and writing what the model decides.

use rusqlite::{Connection, Result, ToSql, params};

use super::{
    controls,
    reader::{FileReader, at_once},
    rows,
};
use crate::durable::{
    model::{
        Applied, GroupTurn, JobKey, Micros, Record, Row, Transaction, Write, scopes_of, select,
    },
    store::snapshot_at,
};

pub(super) fn transact(db: &Connection, transaction: &Transaction, now: Micros) -> Result<Applied> {
    let (mut snapshot, reader) = (snapshot_at(now), FileReader::new(db, now));
    snapshot.rows.extend(reader.by_key(transaction.keys())?);
    snapshot.budgets.controls.extend(controls::of_scopes(db, &scopes_of(&transaction.wants))?);
    at_once(select(&reader, &transaction.wants, &mut snapshot))?;
    let (writes, mut applied) = transaction.apply(&mut snapshot);
    write(db, &writes)?;
    record(db, &applied.new_history())?;
    write_turns(db, &applied)?;
    for (want, claimed) in transaction.wants.iter().zip(&mut applied.claimed) {
        claimed.heads = want
            .queues
            .iter()
            .map(|(queue, _)| rows::head(db, queue, now))
            .collect::<Result<_>>()?;
    }
    Ok(applied)
}

fn write(db: &Connection, writes: &[Write<'_>]) -> Result<()> {
    let mut insert = db.prepare_cached(
        "INSERT INTO jobs (state, priority, generation, revision, next_at, wake_at, failed_at,
             forget_at, error, spec, progress, payload, paused_at, job_group, ready_at, ticket, name, key)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17, ?18)",
    )?;
    let mut update = db.prepare_cached(
        "UPDATE jobs SET state = ?1, priority = ?2, generation = ?3, revision = ?4, next_at = ?5,
             wake_at = ?6, failed_at = ?7, forget_at = ?8, error = ?9, spec = ?10,
             progress = ?11, payload = coalesce(?12, payload), paused_at = ?13, job_group = ?14,
             ready_at = ?15, ticket = ?16
         WHERE rowid = ?17",
    )?;
    let mut delete = db.prepare_cached("DELETE FROM jobs WHERE rowid = ?1")?;
    for Write { key, old, new, .. } in writes {
        let Some(row) = new else {
            delete.execute([old.map(|old| old.place)])?;
            continue;
        };
        let times =
            [row.next_at, row.wake_at, row.failed_at, row.forget_at, row.paused_at, row.ready_at];
        let [next_at, wake_at, failed_at, forget_at, paused_at, ready_at] =
            times.map(|at| at.map(|at| at.0));
        let Row {
            priority,
            generation,
            revision,
            error,
            spec,
            progress,
            payload,
            group,
            ticket,
            ..
        } = row;
        let state = row.stage.as_str();
        let columns = params![
            state, priority, generation, revision, next_at, wake_at, failed_at, forget_at, error,
            spec, progress, payload, paused_at, group, ready_at, ticket
        ];
        let (statement, target): (_, &[&dyn ToSql]) = match old {
            Some(old) => (&mut update, &[&old.place]),
            None => (&mut insert, &[&key.name, &key.key]),
        };
        statement.execute(rusqlite::params_from_iter(columns.iter().chain(target)))?;
    }
    Ok(())
}

fn record(db: &Connection, history: &[&(JobKey, Record)]) -> Result<()> {
    let mut insert = db.prepare_cached(
        "INSERT INTO history (name, key, outcome, count, attempt, due_at, started_at, ended_at, error, replica)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)",
    )?;
    for (job, it) in history {
        let (outcome, count, started) =
            (it.outcome.as_str(), it.count as i64, it.started.map(|at| at.0));
        insert.execute(params![
            job.name, job.key, outcome, count, it.attempt, it.due.0, started, it.ended.0, it.error,
            it.replica
        ])?;
    }
    Ok(())
}

fn write_turns(db: &Connection, applied: &Applied) -> Result<()> {
    for GroupTurn { of, wake_at, is_held, rate_at } in &applied.turns {
        db.prepare_cached("INSERT INTO turns (name, job_group, priority, wake_at, is_held, rate_at) VALUES (?1, ?2, ?3, ?4, ?5, ?6)")?
            .execute(params![of.name, of.group, of.priority, wake_at.map(|at| at.0), is_held, rate_at.map(|at| at.0)])?;
    }
    for (of, at) in &applied.ready {
        let values = params![of.name, of.group, of.priority, at.0];
        db.prepare_cached(
            "DELETE FROM turns INDEXED BY turns_group WHERE name = ?1 AND job_group = ?2 AND priority = ?3
                 AND wake_at > ?4 AND NOT is_held AND rate_at IS NULL",
        )?
        .execute(values)?;
        db.prepare_cached(
            "INSERT INTO turns (name, job_group, priority, wake_at, is_held) SELECT ?1, ?2, ?3, ?4, false
             WHERE NOT EXISTS (SELECT 1 FROM turns INDEXED BY turns_group
                 WHERE name = ?1 AND job_group = ?2 AND priority = ?3 AND wake_at <= ?4)",
        )?
        .execute(values)?;
    }
    for of in &applied.freed {
        db.prepare_cached(
            "UPDATE turns INDEXED BY turns_group SET wake_at = ?4
             WHERE name = ?1 AND job_group = ?2 AND priority <> ?3 AND is_held AND wake_at > ?4",
        )?
        .execute(params![of.name, of.group, of.priority, applied.now.0])?;
    }
    for (name, at) in &applied.rates {
        db.prepare_cached("UPDATE controls SET rate_at = ?2 WHERE name = ?1 AND job_group = ''")?
            .execute(params![name, at.0])?;
    }
    Ok(())
}
