//! Making the writes that a transaction has decided.
//!
//! A statement opens every index on a column that it names, each time that it runs. So an update
//! names only what differs, and an insert takes many rows (the rows `sqlite_empty_run` and `sqlite_empty_store`
//! of the benchmark).

use rusqlite::{Connection, Params, Result, Statement, params};

use super::{inbox, signals};
use crate::durable::{
    claim::GroupTurn,
    format::{JobKey, Micros, Record, Row},
    store::job_columns::{Getter, JOB_COLUMNS, JobColumn},
    transaction::{NeededTurn, Write},
};

const ROWS_IN_AN_INSERT: usize = 32;

/// rusqlite's own type for this cannot be bound in the same way in all the versions that we accept.
enum Value<'a> {
    Number(Option<i64>),
    Text(Option<&'a str>),
}
use Value::{Number, Text};

/// For each of `JOB_COLUMNS`, whether it is to be set.
type ChangedColumns = [bool; JOB_COLUMNS.len()];

fn value(getter: Getter, row: &Row) -> Value<'_> {
    match getter {
        Getter::Small(of) => Number(Some(of(row).into())),
        Getter::Number(of) => Number(of(row)),
        Getter::Time(of) => Number(of(row).map(|at| at.0)),
        Getter::Text(of) => Text(of(row)),
    }
}

fn execute<'a>(
    statement: &mut Statement<'_>,
    values: impl Iterator<Item = Value<'a>>,
) -> Result<()> {
    for (value, index) in values.zip(1_usize..) {
        match value {
            Number(number) => statement.raw_bind_parameter(index, number)?,
            Text(text) => statement.raw_bind_parameter(index, text)?,
        }
    }
    statement.raw_execute().map(drop)
}

pub(super) fn write(db: &Connection, write: &Write<'_>, now: Micros) -> Result<()> {
    match write {
        Write::DeleteJobs(rows) => rows.iter().try_for_each(|row| delete_job(db, row.place)),
        Write::InsertJobs(rows) => insert_jobs(db, rows),
        Write::UpdateJobs(rows) => {
            let changes = rows
                .iter()
                .map(|(old, new)| (JOB_COLUMNS.map(|(_, it)| it.differs(Some(old), new)), new));
            Vec::from_iter(changes)
                .chunk_by(|a, b| a.0 == b.0)
                .try_for_each(|alike| update_jobs(db, alike))
        }
        Write::RenameJobs(jobs) => for_each(
            db,
            "UPDATE chime_jobs SET key = ?3 WHERE name = ?1 AND key = ?2",
            jobs.iter().map(|(job, key)| (&job.name, &job.key, key)),
        ),
        Write::Redefine(jobs) => for_each(
            db,
            "UPDATE chime_definitions SET spec = ?2, payload = coalesce(?3, payload), successor = ?4 WHERE id = ?1",
            jobs.iter().map(|it| (it.id, &it.spec, &it.payload, &it.successor)),
        ),
        Write::DeleteSteps(runs) => for_each(
            db,
            "DELETE FROM chime_steps WHERE job_id = ?1 AND generation = ?2 AND due_us = ?3",
            runs.iter().map(|(id, run)| (id, run.generation, run.due.0)),
        ),
        Write::SaveSteps(steps) => for_each(
            db,
            "INSERT OR REPLACE INTO chime_steps (job_id, generation, due_us, name, value) VALUES (?1, ?2, ?3, ?4, ?5)",
            steps.iter().map(|(id, run, name, value)| (id, run.generation, run.due.0, name, value)),
        ),
        Write::AddSignals(added) => added.iter().try_for_each(|(job, it)| signals::add(db, job, it)),
        Write::TakeSignals(taken) => signals::take(db, taken),
        Write::DropTopics(topics) => topics.iter().try_for_each(|(id, it)| signals::drop_topic(db, *id, it)),
        Write::ReturnSignals(jobs) => jobs.iter().try_for_each(|&(id, job)| signals::send_back(db, id, job)),
        Write::SendMessages(sent) => sent.iter().try_for_each(|(job, body)| inbox::send(db, job, body)),
        Write::AddHistory(history) => add_history(db, history),
        Write::AddTurns(turns) => for_each(
            db,
            "INSERT INTO chime_turns (name, job_group, priority, wake_at, is_blocked, rate_at, rate_per_second)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
            turns.iter().map(|GroupTurn { of, wake_at, is_blocked, debt }| {
                (
                    &of.name,
                    &of.group,
                    of.priority,
                    wake_at.map(|at| at.0),
                    is_blocked,
                    debt.map(|it| it.until.0),
                    debt.and_then(|it| it.per_second),
                )
            }),
        ),
        Write::EnsureTurns(turns) => turns.iter().try_for_each(|turn| ensure_turn(db, turn, now)),
        Write::SpendRates(rates) => for_each(
            db,
            "UPDATE chime_controls SET rate_at = ?2, rate_per_second = ?3 WHERE name = ?1 AND job_group = ''",
            rates.iter().map(|(name, debt)| (name, debt.until.0, debt.per_second)),
        ),
        Write::RefuseMessages(refused) => {
            refused.iter().try_for_each(|(id, why)| inbox::refuse(db, *id, why))
        }
        Write::DeleteMessages(ids) => ids.iter().try_for_each(|&id| inbox::delete(db, id)),
    }
}

fn for_each(db: &Connection, sql: &str, rows: impl IntoIterator<Item = impl Params>) -> Result<()> {
    let mut statement = db.prepare_cached(sql)?;
    rows.into_iter().try_for_each(|row| statement.execute(row).map(drop))
}

pub(super) fn delete_job(db: &Connection, id: i64) -> Result<()> {
    for_each(db, "DELETE FROM chime_jobs WHERE id = ?1", [[id]])?;
    for_each(db, "DELETE FROM chime_definitions WHERE id = ?1", [[id]])?;
    for_each(db, "DELETE FROM chime_signals WHERE job_id = ?1", [[id]])?;
    for_each(db, "DELETE FROM chime_steps WHERE job_id = ?1", [[id]])
}

/// Updates rows in the same columns.
fn update_jobs(db: &Connection, rows: &[(ChangedColumns, &Row)]) -> Result<()> {
    let columns =
        Vec::from_iter(JOB_COLUMNS.into_iter().zip(rows[0].0).filter(|it| it.1).map(|it| it.0));
    if columns.is_empty() {
        return Ok(());
    }
    let changes = Vec::from_iter(columns.iter().map(|(name, _)| format!("{name} = ?"))).join(", ");
    let mut update = db.prepare_cached(&format!("UPDATE chime_jobs SET {changes} WHERE id = ?"))?;
    for &(_, row) in rows {
        execute(
            &mut update,
            columns.iter().map(|&(_, of)| value(of, row)).chain([Number(row.id)]),
        )?;
    }
    Ok(())
}

fn insert_jobs(db: &Connection, rows: &[(&JobKey, Row)]) -> Result<()> {
    insert(db, "chime_definitions", &["spec", "payload", "successor"], rows, |(_, row)| {
        [Some(&*row.spec), row.payload.as_deref(), row.successor.as_deref()].map(Text)
    })?;
    // Under AUTOINCREMENT, each row gets the id after the one before.
    let ids = db.last_insert_rowid() - rows.len() as i64 + 1..;
    let is_used = |(_, getter): &JobColumn| rows.iter().any(|(_, row)| getter.differs(None, row));
    let columns = Vec::from_iter(JOB_COLUMNS.into_iter().filter(is_used));
    let names =
        Vec::from_iter(["id", "name", "key"].into_iter().chain(columns.iter().map(|it| it.0)));
    insert(db, "chime_jobs", &names, &Vec::from_iter(ids.zip(rows)), |&(id, (job, row))| {
        let values = columns.iter().map(move |&(_, of)| value(of, row));
        [Number(Some(id)), Text(Some(&job.name)), Text(Some(&job.key))].into_iter().chain(values)
    })
}

fn add_history(db: &Connection, history: &[(JobKey, Record)]) -> Result<()> {
    let names = [
        "name",
        "key",
        "outcome",
        "error",
        "replica",
        "count",
        "attempt",
        "due_at",
        "started_at",
        "ended_at",
    ];
    insert(db, "chime_history", &names, history, |(job, it)| {
        let texts = [
            Some(&*job.name),
            Some(&job.key),
            Some(it.outcome.as_str()),
            it.error.as_deref(),
            it.replica.as_deref(),
        ];
        let times = [Some(it.due), it.started, Some(it.ended)].map(|at| at.map(|at| at.0));
        let numbers = [Some(it.count as i64), Some(it.attempt.into())].into_iter().chain(times);
        texts.map(Text).into_iter().chain(numbers.map(Number))
    })
}

fn insert<'a, T, V: IntoIterator<Item = Value<'a>>>(
    db: &Connection,
    table: &str,
    columns: &[&str],
    rows: &'a [T],
    values: impl Fn(&'a T) -> V,
) -> Result<()> {
    let (many, rest) = rows.split_at(rows.len() - rows.len() % ROWS_IN_AN_INSERT);
    for (rows, count) in [(many, ROWS_IN_AN_INSERT), (rest, 1)] {
        if rows.is_empty() {
            continue;
        }
        let places = vec![format!("(?{})", ", ?".repeat(columns.len() - 1)); count].join(", ");
        // An error rolls the transaction back, so the statement needs no journal to undo itself.
        let sql = format!("INSERT OR FAIL INTO {table} ({}) VALUES {places}", columns.join(", "));
        let mut insert = db.prepare_cached(&sql)?;
        for rows in rows.chunks(count) {
            execute(&mut insert, rows.iter().flat_map(&values))?;
        }
    }
    Ok(())
}

fn ensure_turn(db: &Connection, turn: &NeededTurn, now: Micros) -> Result<()> {
    let NeededTurn { of, by, has_freed } = turn;
    let values = params![of.name, of.group, of.priority, by.0];
    let later =
        "DELETE FROM chime_turns INDEXED BY chime_turns_group WHERE name = ?1 AND job_group = ?2
                     AND priority = ?3 AND wake_at > ?4 AND NOT is_blocked AND rate_at IS NULL";
    let add = "INSERT INTO chime_turns (name, job_group, priority, wake_at, is_blocked) SELECT ?1, ?2, ?3, ?4, false
               WHERE NOT EXISTS (SELECT 1 FROM chime_turns INDEXED BY chime_turns_group
                   WHERE name = ?1 AND job_group = ?2 AND priority = ?3 AND wake_at <= ?4)";
    let others = "UPDATE chime_turns INDEXED BY chime_turns_group SET wake_at = ?4
                  WHERE name = ?1 AND job_group = ?2 AND priority <> ?3 AND is_blocked AND wake_at > ?4";
    for_each(db, later, [values])?;
    for_each(db, add, [values])?;
    for_each(db, others, has_freed.then_some((&of.name, &of.group, of.priority, now.0)))
}
