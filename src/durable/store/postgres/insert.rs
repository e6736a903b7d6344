//! Inserting jobs.

use futures::future::try_join;

use super::{
    columns::{Columns, add_changed, rows_of},
    listen::is_worth_a_notice,
    session::{CLOCK_AND_FORMAT, Fault, Session, in_micros, read_clock},
};
use crate::durable::{
    format::Micros,
    store::database::FORMAT,
    transaction::{Applied, Write},
};

fn columns<'a>(writes: &'a [Write<'a>]) -> Columns<'a> {
    let (rows, mut columns) = (rows_of(writes, true), Columns::default());
    columns.add("key", rows.iter().map(|(job, ..)| &*job.key));
    columns.add("name", rows.iter().map(|(job, ..)| &*job.name));
    add_changed(&mut columns, &rows);
    let payloads = rows.iter().map(|(_, _, row)| row.payload.as_deref());
    columns.add_as("payload", payloads, |value| format!("{value}::json"));
    columns
}

pub(super) async fn insert(session: &Session, writes: &[Write<'_>]) -> Result<(), Fault> {
    if writes.iter().all(|write| write.old.is_some()) {
        return Ok(());
    }
    columns(writes).insert(session, "chime.jobs").await
}

/// Inserts and announces jobs in one statement that is its own transaction, which the row
/// `postgres_start` of the benchmark defends.
///
/// Every time in them must be a delay from `applied.now`. That can then be a reading of any clock,
/// because the server moves them all by the difference to its own.
pub(super) async fn insert_alone(
    session: &Session,
    (writes, mut applied): (Vec<Write<'_>>, Applied),
    sender: i64,
) -> Result<Applied, Fault> {
    let (mut columns, then) = (columns(&writes), applied.now);
    let [reading, start, delay] = [1, 2, 3].map(|it| it + columns.parameter_count());
    for name in ["next_at", "wake_at"] {
        columns.map(name, |at| format!("{at} + (SELECT shift FROM store)"));
    }
    let (insert, parameters) = columns.into_insert("chime.jobs");
    let news = applied.sooner.iter().filter(|(_, at)| is_worth_a_notice(**at, then));
    let (mut starts, delays): (Vec<_>, Vec<_>) = news
        .map(|(queue, at)| {
            let (name, priority) = (serde_json::Value::from(&*queue.name), queue.priority);
            (format!(r#"{{"due":[{sender},{name},{priority},"#), at.0 - then.0)
        })
        .unzip();
    let parameters = parameters.one(then.0);
    let (each, parameters) = match delays[..] {
        [delay] => ("", parameters.one(starts.remove(0)).one(delay)),
        _ => ("unnest", parameters.many(starts).many(delays)),
    };
    // The difference of two times would be in days, which count in the session's time zone.
    let sql = format!(
        "WITH store AS (
             SELECT *, (micros - ${reading}) * interval '1 us' AS shift FROM (
                 SELECT *, {} AS micros FROM ({CLOCK_AND_FORMAT}) AS it) AS it),
         added AS ({insert} WHERE (SELECT version FROM store) <= {FORMAT})
         SELECT now, version, ARRAY (
             SELECT pg_notify('chime', concat({each}(${start}), micros + {each}(${delay}), ',', micros, ']}}')) IS NULL)
         FROM store",
        in_micros("now"),
    );
    let ((), rows) = try_join(session.catch_up(), session.query(&sql, parameters)).await?;
    let now = read_clock(&rows)?;
    applied.sooner.values_mut().for_each(|at| *at = Micros(at.0 - then.0 + now.0));
    Ok(Applied { now, ..applied })
}
