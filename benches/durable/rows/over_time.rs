//! A store's size over ten minutes of work, and how long a migration takes.

use std::{
    fs,
    time::{Duration, Instant},
};

use super::{MONTH, Place, ours, server::Server, sql::Sql};

const MINUTE: Duration = Duration::from_secs(60);

/// Stores and runs 4,000 jobs a second, remembers each for a minute, and prints the size of the
/// tables and of their indexes after each minute.
pub async fn bloat() {
    let server = Server::start("", &[]);
    let place = Place::new(Some(&server)).await;
    let (builder, pool) = ours::replica(&place, 24, || ()).await;
    let (jobs, sql) = (builder.remember(MINUTE).start().await.unwrap(), Sql::open(&place).await);
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    for second in 1..=600 {
        seconds.tick().await;
        ours::store_many(&jobs, second * ours::AT_A_TIME..(second + 1) * ours::AT_A_TIME).await;
        if second % 60 == 0 {
            let size = async |of| {
                sql.number(&format!(
                    "SELECT ({of}('jobs') + {of}('definitions') + {of}('history')) >> 20"
                ))
                .await
            };
            let (tables, indexes) = (size("pg_table_size").await, size("pg_indexes_size").await);
            let waiting = sql.count("scheduled").await;
            println!(
                "postgres_bloat  minute {:>2}: tables {tables} MiB, indexes {indexes} MiB, {waiting} waiting",
                second / 60
            );
        }
    }
    assert!(jobs.shutdown(MONTH).await.is_empty());
    pool.shutdown_now();
}

/// How many seconds `start` takes on a million jobs of format 2. Half have finished, and the others wait.
pub async fn migration(server: Option<&Server>) -> f64 {
    let place = Place::empty(server).await;
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/durable/fixtures");
    if place.is_file() {
        fs::copy(format!("{fixtures}/v2.sqlite"), &place.location).unwrap();
    } else {
        let dump = fs::read_to_string(format!("{fixtures}/v2.postgres.sql")).unwrap();
        Sql::open(&place).await.execute(&dump).await;
    }
    let sql = Sql::open(&place).await;
    sql.execute(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 500000)
         INSERT INTO jobs (name, key, state, priority, generation, next_at, wake_at, forget_at, spec, progress, payload)
         SELECT name, key || n, state, 0, generation, next_at, wake_at, forget_at, spec, progress, payload
         FROM numbers, jobs WHERE key IN ('finished', 'rule')",
    )
    .await;
    sql.settle().await;
    let began = Instant::now();
    let jobs = ours::producer(&place).await;
    let took = began.elapsed();
    jobs.shutdown(MONTH).await;
    assert!(sql.number("SELECT count(*) FROM chime.definitions").await > 1_000_000);
    took.as_secs_f64()
}
