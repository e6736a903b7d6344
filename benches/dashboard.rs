//! How long each page of the dashboard takes on a million jobs, on both stores.
//!
//! `cargo bench --all-features --bench dashboard [-- JOBS]`. It fails if any answer takes over 200 ms,
//! or a search over 3 s.
//! The pages are asked for in turn for 20 s, so that they meet the dashboard's own counting.

#[path = "../tests/dashboard/http.rs"]
mod http;
#[allow(dead_code, reason = "it is shared with the tests")]
#[path = "../tests/durable/server.rs"]
mod server;

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use actix_chime::{Cron, Schedule, TimerActor, dashboard::*, durable::*};
use http::Http;

const GOAL: Duration = Duration::from_millis(200);

/// These may read every job, and wait behind a count.
const SEARCH_GOAL: Duration = Duration::from_secs(3);
const SEARCHES: [&str; 3] =
    ["jobs?find=987654", "jobs?state=scheduled&find=absent", "jobs?state=failures&error=absent"];

const PAGES: [&str; 19] = [
    "overview",
    "overview?range=6h",
    "jobs",
    "jobs?state=failed",
    "jobs?state=finished",
    "jobs?state=running",
    "jobs?name=name-7&after_name=name-7&after_key=key-9",
    "jobs?group=group-70",
    "jobs?state=failed&name=name-0&group=group-70",
    "jobs?key=key-4321",
    "jobs?key=absent",
    "jobs?state=failures",
    "jobs?state=failures&name=name-0&cause=order+%23+was+refused",
    "job?name=report&key=report-0",
    "schedules",
    "failures",
    "limits",
    "replicas",
    "process",
];

/// Of ten names and 1,000 groups: 5% failed, 35% finished, and the rest waiting, a third of those in
/// groups. A history entry goes with every fifth job. `time` turns microseconds into the store's form.
fn fill(count: u64, time: fn(&str) -> String) -> String {
    let now = actix_chime::jiff::Timestamp::now().as_microsecond();
    let [past, future] =
        [format!("{now} - n * 1000"), format!("{now} + 3600000000 + n")].map(|it| time(&it));
    let numbers = format!(
        "WITH RECURSIVE numbers (n) AS (SELECT CAST(0 AS bigint) UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {count}),
         kinds AS (SELECT n, n / 10 % 20 AS kind, 'name-' || (n % 10) AS name, 'key-' || n AS key FROM numbers)"
    );
    let payload = format!(r#"'{{"text":"{}"}}'"#, "x".repeat(100));
    let insert = |columns: &str, values: String, kinds: &str| {
        format!(
            "{numbers} INSERT INTO chime.jobs (id, name, key, priority, generation, {columns})
               SELECT n + 1, name, key, 0, n, {values} FROM kinds WHERE kind {kinds};"
        )
    };
    let ended = format!("' || ({now} - ({count} - n) * 1000) || '");
    let success = format!(r#"'{{"latest":["finished",{ended}]}}'"#);
    let group = "'group-' || (n / 7 % 1000)";
    [
        format!(r#"{numbers} INSERT INTO chime.definitions (spec, payload) SELECT '{{"v":3}}', {payload} FROM numbers;"#),
        insert("state, failed_at, error, job_group", format!("'failed', {past}, 'order ' || n || ' was refused', {group}"), "= 0"),
        insert("state, forget_at, progress", format!("'finished', {future}, {success}"), "BETWEEN 1 AND 7"),
        insert("state, next_at, ready_at, ticket, job_group", format!("'scheduled', {past}, {past}, n, {group}"), "BETWEEN 8 AND 11"),
        insert("state, next_at, wake_at", format!("'scheduled', {future}, {future}"), "> 11"),
        format!(
            "{numbers} INSERT INTO chime.history (name, key, outcome, count, attempt, due_at, started_at, ended_at)
             SELECT CASE WHEN kind = 0 THEN 'report' ELSE name END, CASE WHEN kind = 0 THEN 'report-' || (n % 30) ELSE key END,
                 'finished', 1, 1, {past}, {past}, {past} FROM kinds WHERE kind < 4;"
        ),
    ]
    .concat()
}

async fn measure(label: &str, store: Store, fill: impl AsyncFnOnce()) -> bool {
    let timers = TimerActor::builder().record_lateness(true).start_on_thread("timers").unwrap();
    let jobs = Jobs::builder(&timers, store).start().await.unwrap();
    fill().await;
    for number in 0..30 {
        let nightly = Schedule::cron(Cron::new("30 2 * * *", "Europe/Berlin").unwrap());
        jobs.declare(JobName::new("report"), &format!("report-{number}"), 1, nightly, &())
            .await
            .unwrap();
    }
    jobs.set_limit("name-1", LimitFor::EachGroup, Some(Limit::none().concurrency(1)))
        .await
        .unwrap();
    let http =
        Http::serve(Dashboard::builder(&timers, Access::loopback()).jobs(&jobs).start().unwrap());

    let (mut times, began) = (PAGES.map(|_| Vec::new()), Instant::now());
    while began.elapsed() < Duration::from_secs(20) {
        for (page, times) in PAGES.iter().zip(&mut times) {
            let asked = Instant::now();
            let answer = http.get(page).await;
            times.push(asked.elapsed());
            assert_eq!(answer.status, 200, "{page}: {}\n{}", answer.head, answer.body);
        }
    }
    let counted =
        http.json("jobs").await["states"][0]["count"].as_u64().expect("the store was counted");
    println!(
        "\n| {label}, {counted} jobs, {} rounds | Median | Worst |\n|---|--:|--:|",
        times[0].len()
    );
    for (page, times) in PAGES.iter().zip(&mut times) {
        times.sort();
        println!("| `{page}` | {:.1?} | {:.1?} |", times[times.len() / 2], times[times.len() - 1]);
    }
    let mut is_quick = times.iter().flatten().all(|time| *time <= GOAL);
    for page in SEARCHES {
        let mut times = Vec::new();
        for _ in 0..9 {
            let asked = Instant::now();
            assert_eq!(http.get(page).await.status, 200, "{page}");
            times.push(asked.elapsed());
        }
        times.sort();
        println!("| `{page}` | {:.1?} | {:.1?} |", times[4], times[8]);
        is_quick &= times[8] <= SEARCH_GOAL;
    }
    let asked = Instant::now();
    assert_eq!(jobs.health().await.error(), None);
    println!("| `Jobs::health`, once | {:.1?} | |", asked.elapsed());
    jobs.shutdown_now().await;
    is_quick
}

#[actix::main]
async fn main() -> ExitCode {
    let count = std::env::args().skip(1).find(|it| !it.starts_with('-'));
    let count = count.map_or(1_000_000, |it| it.parse().expect("JOBS is a whole number"));

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("jobs.db");
    let on_file = measure("SQLite", Store::sqlite(&file), async || {
        let sql = fill(count, |micros| micros.into());
        let sql = format!(
            "PRAGMA cache_size = -500000; BEGIN; {sql} COMMIT; PRAGMA wal_checkpoint(TRUNCATE)"
        );
        let db = rusqlite::Connection::open(&file).unwrap();
        db.execute_batch(&sql.replace("chime.", "chime_")).unwrap();
    });
    let on_file = on_file.await;

    let server = server::Server::start("", &[]);
    let url = server.database().await;
    let on_server = measure("PostgreSQL", Store::postgres(&url), async || {
        let sql = fill(count, |micros| format!("to_timestamp(({micros}) / 1e6)"));
        let client = server::connect(&url).await;
        for step in [&sql, "VACUUM ANALYZE", "CHECKPOINT"] {
            client.batch_execute(step).await.unwrap();
        }
    });
    if on_server.await && on_file {
        return ExitCode::SUCCESS;
    }
    eprintln!("a page took longer than {GOAL:?}, or a search longer than {SEARCH_GOAL:?}");
    ExitCode::FAILURE
}
