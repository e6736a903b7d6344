//! Inserting jobs.

use futures::future::try_join;

use super::{
    columns::{Columns, add_changed, rows_of},
    listen::is_worth_a_notice,
    session::{CLOCK_AND_FORMAT, Fault, Session, read_clock, system_time},
};
use crate::durable::{
    model::{Applied, Micros, Write},
    store::FORMAT,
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
    let [reading, starts, delays] = [1, 2, 3].map(|it| it + columns.parameter_count());
    for name in ["next_at", "wake_at"] {
        // An interval in days would count those of the session's time zone.
        columns.map(name, |at| {
            format!("(({at} AT TIME ZONE 'UTC') + (store.now - ${reading})) AT TIME ZONE 'UTC'")
        });
    }
    let (insert, parameters) = columns.into_insert("chime.jobs");
    let sql = format!(
        "WITH store AS ({CLOCK_AND_FORMAT}), added AS ({insert}, store WHERE version <= {FORMAT})
         SELECT now, version, (
             SELECT count(pg_notify('chime', concat(start, micros + delay, ',', micros, ']}}')))
             FROM (SELECT unnest(${starts}), unnest(${delays})) AS due (start, delay))
         FROM store, CAST(extract(epoch FROM now) * 1000000 AS bigint) AS micros"
    );
    let news = Vec::from_iter(applied.sooner.iter().filter(|it| is_worth_a_notice(*it.1, then)));
    let start = |name: &str, priority| {
        format!(r#"{{"due":[{sender},{},{priority},"#, serde_json::Value::from(name))
    };
    let parameters = parameters
        .one(system_time(then))
        .many(news.iter().map(|(queue, _)| start(&queue.name, queue.priority)))
        .many(news.iter().map(|(_, at)| at.0 - then.0));
    let ((), rows) = try_join(session.catch_up(), session.query(&sql, parameters)).await?;
    let now = read_clock(&rows)?;
    applied.sooner.values_mut().for_each(|at| *at = Micros(at.0 - then.0 + now.0));
    Ok(Applied { now, ..applied })
}
