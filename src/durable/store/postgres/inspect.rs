//! Listings, counts and history.

use futures::future::{try_join3, try_join4, try_join5};
use tokio_postgres::Row;

use super::{
    columns::key_columns,
    fault::Fault,
    rows::{self, COLUMNS, jobs, read_key, read_leased, read_rows, whole},
    session::{Session, literal, micros, read_all, text, time, with},
    tables::ServerTables,
};
use crate::durable::{
    claim::{Budgets, budgets_of},
    format::{JobKey, Leased, Micros, Record, Rows, RunKey, RunOutcome, Scope, Stage},
    store::{
        database::ResultRead,
        scan::{self, Condition, HistoryScan, Scan, Tally},
        summaries::{self, ActivityRows, ActivityScan},
    },
    transaction::StepRows,
};

const NOW: &str = "(SELECT chime.clock())";

const KEY_ORDER: &str = "SET LOCAL enable_incremental_sort = off";

/// For what reads much of the table anyway, and is quicker when it reads the table in order.
const FREE_PLANS: &str =
    "SET LOCAL enable_seqscan = on; SET LOCAL enable_bitmapscan = on; SET LOCAL enable_sort = on";

/// Runs the statement that `make` gives for a scan whose jobs are near, or are not.
async fn find<'a>(
    session: &Session,
    scan: &'a Scan,
    wanted: Option<usize>,
    make: impl FnOnce(bool) -> (String, Condition<'a>),
) -> Result<Vec<Row>, Fault> {
    let is_near = match scan.probe(jobs, wanted) {
        Some((sql, condition)) => {
            session.read(&sql, with().each(condition.values)).await?[0].try_get(0)?
        }
        None => true,
    };
    let (sql, condition) = make(is_near);
    let plans = session.simple(if is_near && wanted.is_some() { KEY_ORDER } else { FREE_PLANS });
    let rows = session.query(&sql, with().each(condition.values));
    Ok(try_join4(session.begin(), plans, rows, session.commit()).await?.2)
}

pub(super) async fn scan(session: &Session, scan: &Scan) -> Result<Rows, Fault> {
    let page = |is_near| {
        let (sql, condition) = scan.page(COLUMNS, jobs, NOW, is_near);
        (whole(&sql, &scan.payloads.to_string(), "true", None), condition)
    };
    read_rows(&find(session, scan, Some(scan.limit), page).await?)
}

pub(super) async fn results(session: &Session, jobs: &[JobKey]) -> Result<Vec<ResultRead>, Fault> {
    let found = format!(
        "SELECT job.*, {}, {} FROM unnest($1, $2) WITH ORDINALITY AS k (name, key, number) LEFT JOIN LATERAL (
             SELECT {COLUMNS} FROM chime.jobs WHERE name = k.name AND key = k.key AND coalesce(forget_at > {NOW}, true)
             OFFSET 0) AS job ON true",
        scan::result_of_job("chime.steps"),
        rows::has_messages("k") + " AS is_sent_to, k.number",
    );
    let mut found =
        session.read(&whole(&found, "false", "true", None), key_columns(jobs.iter())).await?;
    found.sort_by_key(|row| row.get::<_, i64>(rows::WIDTH + 2));
    let read = |row: &Row| {
        Ok(ResultRead {
            row: read_rows(std::slice::from_ref(row))?.pop().map(|(_, row)| row),
            result: row.try_get::<_, Option<&str>>(rows::WIDTH)?.map(Into::into),
            has_messages: row.try_get(rows::WIDTH + 1)?,
        })
    };
    found.iter().map(read).collect()
}

pub(super) async fn steps(session: &Session, job: i64, run: RunKey) -> Result<StepRows, Fault> {
    let runs = [(job, run)];
    Ok(try_join3(session.begin(), rows::steps(session, &runs), session.commit()).await?.1.remove(0))
}

pub(super) async fn leased(session: &Session) -> Result<Vec<Leased>, Fault> {
    read_all(&session.read(&scan::leased(jobs), with()).await?, read_leased)
}

pub(super) async fn count(session: &Session, scan: &Scan) -> Result<u64, Fault> {
    let rows = find(session, scan, None, |is_near| scan.count(jobs, NOW, is_near)).await?;
    Ok(rows[0].try_get::<_, i64>(0)? as u64)
}

pub(super) async fn tally(session: &Session, scope: &Scope) -> Result<Tally, Fault> {
    let condition = Condition::of(scope);
    let (within, values) = (condition.sql(), || with().each(condition.values.clone()));
    let (now, queues, _) =
        try_join3(session.begin(), rows::queues(session, false), session.simple(FREE_PLANS))
            .await?;
    let counts = scan::counts(scope, jobs, &literal(now));
    let firsts = format!(
        "SELECT name, min(ready_at) FROM chime.jobs WHERE {within} AND ready_at IS NOT NULL GROUP BY name"
    );
    let firsts = session.query(&firsts, values());
    let times = if scope.group.is_none() { "least(wake_at, ready_at)" } else { "ready_at" };
    let due = format!(
        "SELECT name, count(*) FROM chime.jobs WHERE {within} AND {times} <= {} GROUP BY name",
        literal(now)
    );
    let (counts, due) = (session.query(&counts, values()), session.query(&due, values()));
    let (counts, firsts, due, ()) = try_join4(counts, firsts, due, session.commit()).await?;
    let due = read_all(&due, |row| Ok((text(row, 0)?, row.try_get(1)?)))?;
    let counts = read_all(&counts, |row| {
        Ok((text(row, 0)?, Stage::parse(row.try_get(1)?), row.try_get(2)?))
    })?;
    let mut firsts = read_all(&firsts, |row| Ok((text(row, 0)?, micros(row.try_get(1)?))))?;
    let queues = queues.into_iter().filter(|_| scope.group.is_none());
    firsts.extend(queues.filter_map(|(queue, head)| Some((queue.name, head.first?))));
    Ok(Tally { now, counts, firsts, due })
}

pub(super) async fn group_loads(
    session: &Session,
    name: &str,
) -> Result<Vec<(String, i64, i64)>, Fault> {
    let sql = summaries::group_loads(jobs, NOW);
    let loads = session.query(&sql, with().one(name));
    let rows =
        try_join4(session.begin(), session.simple(FREE_PLANS), loads, session.commit()).await?.2;
    read_all(&rows, |row| Ok((row.try_get(0)?, row.try_get(1)?, row.try_get(2)?)))
}

pub(super) async fn activity(session: &Session, scan: ActivityScan) -> Result<ActivityRows, Fault> {
    let micros = |time: &str| format!("(date_part('epoch', {time}) * 1000000)::bigint");
    let [steps, cut] = scan.statements("chime.history", &literal(scan.from), micros);
    // With no hash or merge join, each name's recent entries are found through the index.
    let plans = session.simple("SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off");
    let (steps, cut) = (session.query(&steps, with()), session.query(&cut, with()));
    let (_, _, steps, cut, ()) =
        try_join5(session.begin(), plans, steps, cut, session.commit()).await?;
    let read = |row: &Row| Ok((row.try_get(0)?, row.try_get(1)?, row.try_get(2)?, row.try_get(3)?));
    Ok(ActivityRows { steps: read_all(&steps, read)?, cut: time(&cut[0], 0)? })
}

pub(super) async fn history(
    session: &Session,
    scan: &HistoryScan,
) -> Result<Vec<(i64, JobKey, Record)>, Fault> {
    let (limit, condition) = (scan.limit, scan.condition(literal));
    // A range and an order that no other index has keep the planner from filtering a busy name's entries.
    let within = condition.sql().replace("key = $2", "key BETWEEN $2 AND $2");
    let order = if scan.key.is_some() { "key DESC," } else { "" };
    let sql = format!(
        "SELECT id, name, key, outcome, count, attempt, due_at, started_at, ended_at, error, replica
         FROM chime.history WHERE {within} ORDER BY {order} ended_at DESC, id DESC LIMIT {limit}"
    );
    read_all(&session.read(&sql, with().each(condition.values)).await?, |row| {
        let (outcome, count) = (RunOutcome::parse(row.try_get(3)?), row.try_get::<_, i64>(4)?);
        let record = Record {
            attempt: row.try_get::<_, i64>(5)? as u32,
            started: time(row, 7)?,
            error: row.try_get(9)?,
            replica: row.try_get::<_, Option<&str>>(10)?.map(Into::into),
            ..Record::not_run(
                outcome,
                micros(row.try_get(6)?),
                count as u64,
                micros(row.try_get(8)?),
            )
        };
        Ok((row.try_get(0)?, read_key(row, 1)?, record))
    })
}

pub(super) async fn budgets(session: &Session, scope: &Scope) -> Result<(Micros, Budgets), Fault> {
    let now = session.begin().await?;
    // It only reads, so it announces nothing and waits for no lock.
    let tables = ServerTables { session, sender: 0, timeout: Default::default() };
    let budgets = budgets_of(&tables, scope, now).await?;
    session.commit().await?;
    Ok((now, budgets))
}

pub(super) async fn limited_groups(session: &Session) -> Result<Vec<Scope>, Fault> {
    let sql = scan::limited_groups("chime.turns");
    let groups = session.query(&sql, with());
    let (_, _, rows, ()) =
        try_join4(session.begin(), session.simple(FREE_PLANS), groups, session.commit()).await?;
    read_all(&rows, |row| Ok(Scope::of(&text(row, 0)?, Some(&text(row, 1)?))))
}
