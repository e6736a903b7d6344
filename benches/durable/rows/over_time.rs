//! A store's size over ten minutes of work, and how long a migration holds up its users.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::time::sleep;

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
                sql.number(&format!("SELECT ({of}('jobs') + {of}('history')) >> 20")).await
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

/// The longest that a write waits, in milliseconds, while a million jobs of format 1 are migrated.
pub async fn migration(server: Option<&Server>) -> f64 {
    let place = Place::empty(server).await;
    let sql = Sql::open(&place).await;
    let (schema, indexes) = match place.is_file() {
        true => (
            concat!(include_str!("../../../src/durable/store/sqlite/v1.sql"), "PRAGMA journal_mode = wal; PRAGMA application_id = 1667787117; PRAGMA user_version = 1").into(),
            "SELECT count(*) FROM sqlite_master WHERE type = 'index' AND tbl_name = 'jobs'",
        ),
        false => (
            actix_chime::durable::Store::postgres_schema().remove(0),
            "SELECT count(*) FROM pg_index WHERE indrelid = 'jobs'::regclass AND indisvalid",
        ),
    };
    sql.execute(&schema).await;
    sql.fill(1_000_000, Timestamp::now() + MONTH).await;
    // Format 1 has four, and each step of the schema after the second adds one.
    let all = 4 + actix_chime::durable::Store::postgres_schema().len() as i64 - 2;
    let write = async {
        let mut longest = Duration::ZERO;
        while sql.number(indexes).await < all {
            sleep(Duration::from_millis(5)).await;
            let began = Instant::now();
            sql.execute("UPDATE jobs SET generation = generation + 1 WHERE name = 'remind' AND key = 'user-1'").await;
            longest = longest.max(began.elapsed());
        }
        longest
    };
    let (jobs, longest) = tokio::join!(ours::producer(&place), write);
    jobs.shutdown(MONTH).await;
    longest.as_secs_f64() * 1e3
}
