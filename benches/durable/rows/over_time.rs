//! Ten minutes of steady work, and how long a migration takes.

use std::{
    cell::RefCell,
    env, fs,
    time::{Duration, Instant},
};

use super::{
    MONTH, Place,
    ours::{self, Setup},
    peers,
    server::Server,
    sql::Sql,
    work::{AT_A_TIME, Load},
};

const MINUTE: Duration = Duration::from_secs(60);

/// Stores and runs 4,000 jobs a second, remembers each for a minute, and prints the size of the
/// tables and of their indexes after each minute.
pub async fn bloat() {
    let server = Server::start("", &[]);
    let place = Place::new(Some(&server)).await;
    let (setup, sql) = (Setup::of(Load::Empty), Sql::open(&place).await);
    let (jobs, (replicas, _)) =
        (ours::producer(&place).await, setup.work(&place, Some(MINUTE)).await);
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    for second in 1..=600 {
        seconds.tick().await;
        setup.store(&jobs, second * AT_A_TIME..(second + 1) * AT_A_TIME).await;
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
    tokio::join!(replicas.stop(), jobs.shutdown(MONTH));
}

/// One side's steady load, while another connection holds a snapshot open so that nothing is vacuumed.
pub async fn old_snapshot(side: &str) {
    let minutes = env::var("CHIME_MINUTES").map_or(10, |it| it.parse().expect("it is a number"));
    let server = Server::start("", &[]);
    let place = &Place::empty(Some(&server)).await;
    if side == "ours" {
        ours::producer(place).await.shutdown(MONTH).await;
    } else {
        peers::install();
        peers::step(side, "open", &place.location, 0).await;
    }
    let (sql, holder) = (Sql::open(place).await, Sql::open(place).await);
    holder.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await;
    let load = async {
        if side != "ours" {
            return peers::step(side, "steady", &place.location, minutes).await;
        }
        let figures = RefCell::new(Vec::new());
        let report = |per_second, p99| figures.borrow_mut().extend([per_second, p99]);
        Setup::of(Load::Service).steady(place, minutes, report).await;
        figures.into_inner()
    };
    let sizes = async {
        let mut sizes = Vec::new();
        for _ in 0..minutes {
            tokio::time::sleep(MINUTE).await;
            let all =
                "SELECT sum(pg_total_relation_size(relid))::int8 >> 20 FROM pg_stat_user_tables";
            sizes.push(sql.number(all).await);
        }
        sizes
    };
    let (figures, sizes) = tokio::join!(load, sizes);
    for (minute, (figures, size)) in (1..).zip(figures.chunks(2).zip(sizes)) {
        let [per_second, p99] = [figures[0], figures[1]];
        println!("  minute {minute:>2}: {per_second:.0} a second, p99 {p99:.1} ms, {size} MiB");
    }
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
