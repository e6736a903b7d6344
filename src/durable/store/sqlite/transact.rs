//! A transaction on jobs: reading, and writing what the model decides.

use rusqlite::{Connection, Result, params};

use super::{
    controls,
    reader::{FileReader, at_once},
    rows,
    write::write,
};
use crate::durable::{
    claim::{GroupTurn, scopes_of, select},
    format::{JobKey, Micros, Record},
    store::database::snapshot_at,
    transaction::{Applied, Transaction},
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

pub(super) fn record(db: &Connection, history: &[&(JobKey, Record)]) -> Result<()> {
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
