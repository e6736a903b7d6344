//! Listings, counts and history.

use rusqlite::{Connection, OptionalExtension, Result, params_from_iter};

use super::{
    inbox,
    rows::{self, columns, literal, read, through, time},
};
use crate::durable::{
    format::{JobKey, Micros, Record, Rows, RunOutcome, Scope, Stage},
    store::{
        database::ResultRead,
        scan::{self, Condition, HistoryScan, Scan, Tally},
        summaries::{self, ActivityRows, ActivityScan},
    },
};

/// The time is in the statement's text, so these are not worth a place in the cache.
fn query<T>(
    db: &Connection,
    sql: &str,
    condition: &Condition<'_>,
    read: impl FnMut(&rusqlite::Row<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    db.prepare(sql)?.query_map(params_from_iter(&condition.values), read)?.collect()
}

fn is_near(db: &Connection, scan: &Scan, wanted: Option<usize>) -> Result<bool> {
    let Some((sql, condition)) = scan.probe(through, wanted) else { return Ok(true) };
    Ok(query(db, &sql, &condition, |row| row.get(0))?[0])
}

pub(super) fn scan(db: &Connection, scan: &Scan, now: Micros) -> Result<Rows> {
    let columns = if scan.payloads { columns!("true") } else { columns!("false") };
    let (sql, condition) =
        scan.page(columns, through, &literal(now), is_near(db, scan, Some(scan.limit))?);
    query(db, &sql, &condition, read)
}

pub(super) fn result(db: &Connection, job: &JobKey, now: Micros) -> Result<ResultRead> {
    let (has_messages, columns) = (inbox::has_messages(db, job)?, columns!("false"));
    let sql = format!(
        "SELECT job.*, {} FROM (SELECT {columns} FROM chime_jobs AS jobs
             WHERE name = ?1 AND key = ?2 AND coalesce(forget_at > ?3, true)) AS job",
        scan::result_of_job("chime_steps")
    );
    let mut statement = db.prepare_cached(&sql)?;
    let last = statement.column_count() - 1;
    let found =
        statement.query_row((&job.name, &job.key, now.0), |row| Ok((read(row)?.1, row.get(last)?)));
    let (row, result) = found.optional()?.unzip();
    Ok(ResultRead { has_messages, row, result: result.flatten() })
}

pub(super) fn count(db: &Connection, scan: &Scan, now: Micros) -> Result<u64> {
    let (sql, condition) = scan.count(through, &literal(now), is_near(db, scan, None)?);
    Ok(query(db, &sql, &condition, |row| row.get::<_, i64>(0))?[0] as u64)
}

pub(super) fn tally(db: &Connection, scope: &Scope, now: Micros) -> Result<Tally> {
    let (condition, sql) = (Condition::of(scope), scan::counts(scope, through, &literal(now)));
    let within = condition.sql();
    let counts = query(db, &sql, &condition, |row| {
        Ok((row.get(0)?, Stage::parse(row.get_ref(1)?.as_str()?), row.get(2)?))
    })?;
    let sql = format!(
        "SELECT name, min(ready_at) FROM chime_jobs INDEXED BY chime_jobs_ready WHERE {within} AND ready_at IS NOT NULL GROUP BY job_group, name"
    );
    let mut firsts = query(db, &sql, &condition, |row| Ok((row.get(0)?, Micros(row.get(1)?))))?;
    if scope.group.is_none() {
        firsts.extend(
            rows::queues(db, false, now)?
                .into_iter()
                .filter_map(|(queue, head)| Some((queue.name, head.first?))),
        );
    }
    let mut due = Vec::new();
    let ungrouped = scope.group.is_none().then_some(("jobs_wake", "wake_at"));
    for (index, time) in ungrouped.into_iter().chain([("jobs_ready", "ready_at")]) {
        let sql = format!(
            "SELECT name, count(*) FROM chime_jobs INDEXED BY chime_{index} WHERE {within} AND {time} <= {} GROUP BY name",
            now.0
        );
        due.extend(query(db, &sql, &condition, |row| Ok((row.get(0)?, row.get(1)?)))?);
    }
    Ok(Tally { now, counts, firsts, due })
}

pub(super) fn group_loads(
    db: &Connection,
    name: &str,
    now: Micros,
) -> Result<Vec<(String, i64, i64)>> {
    db.prepare(&summaries::group_loads(through, &literal(now)))?
        .query_map([name], |row| row.try_into())?
        .collect()
}

pub(super) fn activity(db: &Connection, scan: ActivityScan) -> Result<ActivityRows> {
    let [steps, cut] = scan.statements("chime_history", &literal(scan.from), |time| time.into());
    let steps = query(db, &steps, &Condition::default(), |row| row.try_into())?;
    Ok(ActivityRows { steps, cut: db.query_row(&cut, [], |row| time(row, 0))? })
}

pub(super) fn history(db: &Connection, scan: &HistoryScan) -> Result<Vec<(i64, JobKey, Record)>> {
    let (limit, condition) = (scan.limit, scan.condition(literal));
    let index = if scan.key.is_some() { "history_job" } else { "history_name" };
    let sql = format!(
        "SELECT id, name, key, outcome, count, attempt, due_at, started_at, ended_at, error, replica
         FROM chime_history INDEXED BY chime_{index} WHERE {} ORDER BY ended_at DESC, id DESC LIMIT {limit}",
        condition.sql()
    );
    query(db, &sql, &condition, |row| {
        let (outcome, count) =
            (RunOutcome::parse(row.get_ref(3)?.as_str()?), row.get::<_, i64>(4)?);
        let record = Record {
            attempt: row.get(5)?,
            started: time(row, 7)?,
            error: row.get(9)?,
            replica: row.get(10)?,
            ..Record::not_run(outcome, Micros(row.get(6)?), count as u64, Micros(row.get(8)?))
        };
        Ok((row.get(0)?, JobKey { name: row.get(1)?, key: row.get(2)? }, record))
    })
}

pub(super) fn limited_groups(db: &Connection) -> Result<Vec<Scope>> {
    query(db, &scan::limited_groups("chime_turns"), &Condition::default(), |row| {
        Ok(Scope::of(&row.get(0)?, Some(&row.get(1)?)))
    })
}

#[cfg(test)]
mod tests {
    use rusqlite::StatementStatus;

    use super::{super::schema, *};
    use crate::durable::format::Filter;

    #[test]
    fn a_page_of_rare_jobs_reads_no_others() {
        let mut db = schema::open(None).unwrap();
        schema::migrate(&mut db, Micros(0)).unwrap();
        db.execute_batch(
            "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 20000)
             INSERT INTO chime_jobs (name, key, state, priority, generation, job_group)
             SELECT 'mail', n, iif(n % 2000, 'finished', 'running'), 0, n, iif(n % 2000, NULL, 'rare')
             FROM numbers;
             INSERT INTO chime_definitions (id, spec, payload) SELECT id, '', '' FROM chime_jobs",
        )
        .unwrap();
        let all = || Scan::of(Scope::all(), 50);
        let running = Scan { filter: Filter::Stage(Stage::Running), ..all() };
        for scan in [running, Scan { scope: Scope::all().group("rare"), ..all() }] {
            let (sql, condition) = scan.page(columns!("true"), through, "0", false);
            let mut page = db.prepare(&sql).unwrap();
            let found = page.query_map(params_from_iter(&condition.values), read).unwrap().count();
            let steps = page.get_status(StatementStatus::VmStep);
            assert!(found == 10 && steps < 5000, "{found} jobs in {steps} steps: {sql}");
        }
    }
}
