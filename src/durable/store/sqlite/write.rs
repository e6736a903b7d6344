//! Writing rows of jobs.
//!
//! A statement opens every index on a column that it names, each time that it runs. So an update
//! names only what differs, and an insert takes many rows (the rows `sqlite_run` and `sqlite_store`
//! of the benchmark).

use rusqlite::{Connection, Result, Statement};

use crate::durable::{
    format::Row,
    store::job_columns::{Getter, JOB_COLUMNS, JobColumn},
    transaction::Write,
};

const ROWS_IN_AN_INSERT: usize = 32;

/// rusqlite's own type for this cannot be bound in the same way in all the versions that we accept.
enum Value<'a> {
    Number(Option<i64>),
    Text(Option<&'a str>),
}
use Value::{Number, Text};

const PAYLOAD: JobColumn = ("payload", Getter::Text(|row| row.payload.as_deref()));

fn all_columns() -> impl Iterator<Item = JobColumn> {
    JOB_COLUMNS.into_iter().chain([PAYLOAD])
}

/// For each of `all_columns`, whether it is to be set.
type ChangedColumns = [bool; JOB_COLUMNS.len() + 1];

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

pub(super) fn write(db: &Connection, writes: &[Write<'_>]) -> Result<()> {
    let (mut new_rows, mut changes) = (Vec::new(), Vec::new());
    for write in writes {
        match (write.old, &write.new) {
            (Some(old), Some(new)) => changes.push((changed(old, new), old.place, new)),
            (Some(old), None) => {
                db.prepare_cached("DELETE FROM jobs WHERE rowid = ?1")?.execute([old.place])?;
            }
            (None, new) => new_rows.extend(new.as_ref().map(|new| (write, new))),
        }
    }
    changes.chunk_by(|a, b| a.0 == b.0).try_for_each(|alike| update(db, alike))?;
    insert(db, &new_rows)
}

/// A row that has no payload keeps the one in the table.
fn changed(old: &Row, new: &Row) -> ChangedColumns {
    std::array::from_fn(|at| match JOB_COLUMNS.get(at) {
        Some((_, getter)) => getter.differs(Some(old), new),
        None => new.payload.is_some() && old.payload != new.payload,
    })
}

/// Updates rows, by their places, in the same columns.
fn update(db: &Connection, rows: &[(ChangedColumns, i64, &Row)]) -> Result<()> {
    let columns = Vec::from_iter(all_columns().zip(rows[0].0).filter(|it| it.1).map(|it| it.0));
    if columns.is_empty() {
        return Ok(());
    }
    let changes = Vec::from_iter(columns.iter().map(|(name, _)| format!("{name} = ?"))).join(", ");
    let mut update = db.prepare_cached(&format!("UPDATE jobs SET {changes} WHERE rowid = ?"))?;
    for &(_, place, row) in rows {
        let values = columns.iter().map(|&(_, of)| value(of, row)).chain([Number(Some(place))]);
        execute(&mut update, values)?;
    }
    Ok(())
}

fn insert(db: &Connection, rows: &[(&Write<'_>, &Row)]) -> Result<()> {
    let is_used = |(_, getter): &JobColumn| rows.iter().any(|(_, row)| getter.differs(None, row));
    let columns = Vec::from_iter(all_columns().filter(is_used));
    let names = Vec::from_iter(columns.iter().map(|(name, _)| *name)).join(", ");
    let (many, rest) = rows.split_at(rows.len() - rows.len() % ROWS_IN_AN_INSERT);
    for (rows, count) in [(many, ROWS_IN_AN_INSERT), (rest, 1)] {
        if rows.is_empty() {
            continue;
        }
        let places = vec![format!("(?, ?{})", ", ?".repeat(columns.len())); count].join(", ");
        // An error rolls the transaction back, so the statement needs no journal to undo itself.
        let sql = format!("INSERT OR FAIL INTO jobs (name, key, {names}) VALUES {places}");
        let mut insert = db.prepare_cached(&sql)?;
        for rows in rows.chunks(count) {
            let values = rows.iter().flat_map(|&(Write { key, .. }, row)| {
                let values = columns.iter().map(|&(_, of)| value(of, row));
                [Text(Some(&key.name)), Text(Some(&key.key))].into_iter().chain(values)
            });
            execute(&mut insert, values)?;
        }
    }
    Ok(())
}
