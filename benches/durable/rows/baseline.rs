//! The plain way to do each thing: prepared statements on the same table, as durable as ours.
//!
//! A claim and a finish are each one statement that commits by itself, which is the least that a
//! transaction for each can cost.

use std::{
    cell::Cell,
    time::{Duration, Instant, SystemTime},
};

use futures::future::join_all;
use jiff::Timestamp;
use rusqlite::{OptionalExtension, params};

use super::{MONTH, Place, Reminder, SPAN, reminder, server::connect};

/// More than any baseline gets through.
const BACKLOG: usize = 40_000;

pub enum Sql {
    Sqlite(rusqlite::Connection),
    Postgres { client: tokio_postgres::Client, statements: Box<[tokio_postgres::Statement; 3]> },
}

const INSERT: &str = r#"
    INSERT INTO jobs (name, key, state, priority, generation, next_at, wake_at, spec, payload)
    VALUES ('remind', $1, 'scheduled', 0, 1, $2, $2, '{"v":1}', {payload})"#;

const CLAIM: &str = "
    UPDATE jobs SET state = 'running', wake_at = $1 WHERE {place} = (
        SELECT {place} FROM jobs WHERE name = 'remind' AND priority = 0 AND wake_at <= $2
        ORDER BY wake_at LIMIT 1 {lock})
    RETURNING key, next_at, CAST(payload AS text)";

const FINISH: &str = "
    UPDATE jobs SET state = 'finished', next_at = NULL, wake_at = NULL, forget_at = $1
    WHERE name = 'remind' AND key = $2";

fn system_time(time: Timestamp) -> SystemTime {
    time.try_into().unwrap()
}

impl Sql {
    pub async fn open(place: &Place) -> Sql {
        if place.is_file() {
            let db = rusqlite::Connection::open(&place.location).unwrap();
            db.execute_batch("PRAGMA synchronous = FULL").unwrap();
            return Sql::Sqlite(db);
        }
        let client = connect(&place.location).await;
        client.batch_execute("SET search_path = chime; SET enable_seqscan = off").await.unwrap();
        let insert = INSERT.replace("{payload}", "$3::text::json");
        let claim = CLAIM.replace("{place}", "ctid").replace("{lock}", "FOR UPDATE SKIP LOCKED");
        let prepare = async |sql: &str| client.prepare(sql).await.unwrap();
        let statements =
            Box::new([prepare(&insert).await, prepare(&claim).await, prepare(FINISH).await]);
        Sql::Postgres { client, statements }
    }

    pub async fn count(&self, state: &str) -> u64 {
        let sql = "SELECT count(*) FROM jobs WHERE state = $1";
        let count: i64 = match self {
            Sql::Sqlite(db) => db.query_row(sql, [state], |row| row.get(0)).unwrap(),
            Sql::Postgres { client, .. } => client.query_one(sql, &[&state]).await.unwrap().get(0),
        };
        count as u64
    }

    /// Stores many jobs at once, a microsecond apart, the last of them due at `due`.
    pub async fn fill(&self, count: usize, due: Timestamp) {
        let payload = serde_json::to_string(&reminder(0)).unwrap();
        let fill = |at: String| {
            format!(
                r#"WITH RECURSIVE numbers (n) AS
                       (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
                   INSERT INTO jobs (name, key, state, priority, generation, next_at, wake_at, spec, payload)
                   SELECT 'remind', 'user-' || n, 'scheduled', 0, n, {at}, {at}, '{{"v":1}}', '{payload}'
                   FROM numbers"#
            )
        };
        match self {
            Sql::Sqlite(db) => {
                db.execute_batch(&fill(format!("{} + n - {count}", due.as_microsecond()))).unwrap();
                db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
            }
            Sql::Postgres { client, .. } => {
                let at = format!("timestamptz '{due}' + (n - {count}) * interval '1 us'");
                for sql in [&fill(at), "VACUUM ANALYZE jobs", "CHECKPOINT"] {
                    client.batch_execute(sql).await.unwrap();
                }
            }
        }
    }

    async fn insert(&self, n: u64, due: Timestamp) {
        let (key, payload) = (format!("user-{n}"), serde_json::to_string(&reminder(n)).unwrap());
        match self {
            Sql::Sqlite(db) => {
                let mut insert = db.prepare_cached(&INSERT.replace("{payload}", "$3")).unwrap();
                insert.execute(params![key, due.as_microsecond(), payload]).unwrap();
            }
            Sql::Postgres { client, statements } => {
                client.execute(&statements[0], &[&key, &system_time(due), &payload]).await.unwrap();
            }
        }
    }

    /// Claims, runs and finishes one job that is due by `now`, and says how late it started.
    async fn run_one(&self, now: Timestamp) -> Option<f64> {
        let later = now + MONTH;
        let (key, due, payload): (String, Timestamp, String) = match self {
            Sql::Sqlite(db) => {
                let sql = CLAIM.replace("{place}", "rowid").replace("{lock}", "");
                let (mut claim, times) = (db.prepare_cached(&sql).unwrap(), [later, now]);
                let read = |row: &rusqlite::Row<'_>| {
                    Ok((
                        row.get(0)?,
                        Timestamp::from_microsecond(row.get(1)?).unwrap(),
                        row.get(2)?,
                    ))
                };
                claim.query_row(times.map(|at| at.as_microsecond()), read).optional().unwrap()?
            }
            Sql::Postgres { client, statements } => {
                let (later, now) = (system_time(later), system_time(now));
                let row = client.query_opt(&statements[1], &[&later, &now]).await.unwrap()?;
                (row.get(0), row.get::<_, SystemTime>(1).try_into().unwrap(), row.get(2))
            }
        };
        let lateness = Timestamp::now().duration_since(due).as_secs_f64() * 1e3;
        serde_json::from_str::<Reminder>(&payload).unwrap();
        match self {
            Sql::Sqlite(db) => {
                db.prepare_cached(FINISH)
                    .unwrap()
                    .execute(params![later.as_microsecond(), key])
                    .unwrap();
            }
            Sql::Postgres { client, statements } => {
                client.execute(&statements[2], &[&system_time(later), &key]).await.unwrap();
            }
        }
        Some(lateness)
    }
}

/// Keeps every connection at work for the span, and checks how many jobs that left in `state`.
async fn rate(
    place: &Place,
    connections: usize,
    state: &str,
    work: impl AsyncFn(&Sql, u64),
) -> f64 {
    let connections = join_all((0..connections).map(|_| Sql::open(place))).await;
    let (done, began) = (Cell::new(0), Instant::now());
    let loops = connections.iter().map(async |sql| {
        while began.elapsed() < SPAN {
            work(sql, done.replace(done.get() + 1)).await;
        }
    });
    join_all(loops).await;
    let took = began.elapsed();
    // A PostgreSQL claim can come back empty when it loses a race.
    let counted = connections[0].count(state).await;
    assert!((1..=done.get()).contains(&counted));
    counted as f64 / took.as_secs_f64()
}

pub async fn store_rate(place: &Place, connections: usize) -> f64 {
    let store = async |sql: &Sql, n| sql.insert(n, Timestamp::now() + MONTH).await;
    rate(place, connections, "scheduled", store).await
}

pub async fn run_rate(place: &Place, connections: usize) -> f64 {
    Sql::open(place).await.fill(BACKLOG, Timestamp::now()).await;
    let run = async |sql: &Sql, n| {
        assert!(n < BACKLOG as u64, "the baseline ran out of jobs");
        sql.run_one(Timestamp::now()).await;
    };
    rate(place, connections, "finished", run).await
}

/// Looks once a second, and runs what is due. Storing has a second to itself first.
pub async fn lateness(place: &Place, delays: &[Duration]) -> Vec<f64> {
    let (sql, second) = (Sql::open(place).await, Duration::from_secs(1));
    let (began, first_poll) = (Timestamp::now() + second, tokio::time::Instant::now() + second);
    for (n, &delay) in delays.iter().enumerate() {
        sql.insert(n as u64, began + delay).await;
    }
    let (mut polls, mut lateness) = (tokio::time::interval_at(first_poll, second), Vec::new());
    while lateness.len() < delays.len() {
        polls.tick().await;
        while let Some(late) = sql.run_one(Timestamp::now()).await {
            lateness.push(late);
        }
    }
    lateness
}
