//! What only SQLite has: files, and a store in memory.

use std::{collections::BTreeMap, fs, path::Path, process::Command};

use actix_chime::{
    Cron, Schedule, TimerActor,
    durable::{JobState, Jobs, Query, Store, StoreError},
};
use rusqlite::{Connection, config::DbConfig};

use crate::{
    place::{Kind, Place},
    server::output_of,
    world::*,
};

/// The files in a folder, but for SQLite's shared memory, which holds no data.
fn contents(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = files.map(|path| (path.display().to_string(), fs::read(path).unwrap()));
    files.filter(|(name, _)| !name.ends_with("-shm")).collect()
}

#[actix::test]
async fn a_file_that_is_not_ours_or_is_newer_is_refused_untouched() {
    let timers = TimerActor::builder().start().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let database = |name, sql| {
        let db = Connection::open(path(name)).unwrap();
        db.execute_batch(sql).unwrap();
        db
    };
    fs::write(path("byte"), "x").unwrap();
    fs::write(path("text"), "Dear diary,\n".repeat(500)).unwrap();
    database("prefix", "CREATE TABLE chime_bells (id)");
    database("wal", "PRAGMA journal_mode = wal; CREATE TABLE chime_jobs (id)");
    database("crashed", "PRAGMA journal_mode = wal; CREATE TABLE chime_jobs (id)")
        .set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)
        .unwrap();
    database("newer", "CREATE TABLE chime_migrations AS SELECT 9 AS number");
    database("wide", "PRAGMA encoding = 'UTF-16'; CREATE TABLE orders (id)");

    let before = contents(folder.path());
    let open = async |name| Jobs::builder(&timers, Store::sqlite(path(name))).start().await;
    for name in ["byte", "text", "prefix", "wal", "crashed"] {
        assert_eq!(open(name).await.unwrap_err(), StoreError::NotOurs, "{name}");
    }
    assert!(matches!(open("newer").await, Err(StoreError::NewerSchema { found: 9, .. })));
    assert!(matches!(open("wide").await, Err(StoreError::Setting(_))));
    assert!(contents(folder.path()) == before);
}

#[actix::test]
async fn the_applications_own_tables_and_pragmas_are_left_as_they_are() {
    let place = Place::new(Kind::Sqlite).await;
    let db = Connection::open(&place.location).unwrap();
    db.execute_batch(
        "PRAGMA user_version = 41; PRAGMA application_id = 7;
         CREATE TABLE jobs (id); CREATE TABLE history (id); CREATE INDEX jobs_wake ON jobs (id);
         CREATE VIEW broken AS SELECT own_function(id) FROM jobs; INSERT INTO jobs VALUES (5)",
    )
    .unwrap();
    let world = World::around(place).await;
    let jobs = world.start().await;
    jobs.schedule(WORK, "key", Schedule::after(secs(1)), &note("")).await.unwrap();
    world.pass(1).await;
    assert_eq!(past(&jobs, "key").await, ["1 finished"]);
    let own = "SELECT user_version, application_id, id FROM pragma_user_version, pragma_application_id, jobs";
    assert_eq!(db.query_row(own, [], |row| row.try_into()), Ok((41, 7, 5)));
}

#[actix::test]
async fn a_dump_of_any_format_opens() {
    let current = World::of_format(Kind::Sqlite, 2).await.place;
    let (first, second) =
        (Place::fixture(Kind::Sqlite, 1).await, Place::fixture(Kind::Sqlite, 2).await);
    for (place, count) in [(first, 8), (second, 10), (current, 10)] {
        let copy = Place::new(Kind::Sqlite).await;
        let script = r#"sqlite3 "$0" .dump | sqlite3 "$1""#;
        output_of(Command::new("sh").args(["-c", script, &place.location, &copy.location]));
        World::migrate_later(&copy).await;
        let world = World::around(copy).await;
        let jobs = world.producer().await;
        jobs.schedule(WORK, "new", Schedule::after(secs(1)), &note("new")).await.unwrap();
        assert_eq!(jobs.count(Query::all()).await, Ok(count + 1));
        assert_eq!(info(&jobs, "new").await.payload(), Ok(note("new")));
    }
}

#[actix::test]
async fn a_path_that_cannot_be_a_file_is_an_error() {
    let timers = TimerActor::builder().start().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let open = async |path: &Path| Jobs::builder(&timers, Store::sqlite(path)).start().await;
    assert!(matches!(open(Path::new("")).await, Err(StoreError::Setting(_))));
    for path in [folder.path(), &folder.path().join("missing/jobs.db")] {
        assert!(matches!(open(path).await, Err(StoreError::Unavailable(_))));
    }
}

#[actix::test]
async fn a_store_in_memory_follows_the_manual_clock() {
    let ((clock, timers), log) = (manual_timers(START).await, Log::default());
    let jobs = log.builder(&timers, Store::memory()).start().await.unwrap();
    let noon = Schedule::cron(Cron::new("0 12 * * *", "UTC").unwrap());
    jobs.declare(WORK, "noon", 0, noon, &note("")).await.unwrap();
    for _ in 0..365 {
        clock.advance(secs(86_400)).await;
    }
    assert_eq!(log.times(), Vec::from_iter((1..=365).map(|day| day * 86_400)));
}

#[actix::test]
async fn a_job_follows_the_wall_clock_when_it_is_set() {
    let ((clock, timers), log) = (manual_timers(START).await, Log::default());
    let jobs = log.builder(&timers, Store::memory()).start().await.unwrap();
    jobs.schedule(WORK, "key", Schedule::at(START + secs(3600)), &note("")).await.unwrap();
    clock.set_wall_time(START - secs(3600)).await;
    clock.advance(secs(3700)).await;
    assert!(log.times().is_empty());
    clock.set_wall_time(START + secs(3900)).await;
    assert_eq!(log.times(), [3900]);
    clock.set_wall_time(START + secs(1800)).await;
    clock.advance(secs(3600)).await;
    assert_eq!(log.times(), [3900]);
}

#[actix::test]
async fn a_url_given_as_a_path_is_refused_without_its_password() {
    let timers = TimerActor::builder().start().unwrap();
    let builder = Jobs::builder(&timers, Store::sqlite("postgres://ann:hunter2@db/app"));
    let shown = format!("{builder:?}");
    let error = builder.start().await.unwrap_err();
    assert!(!format!("{shown} {error:?}").contains("hunter2"), "{shown} {error}");
    assert!(matches!(error, StoreError::Setting(_)));
}

#[actix::test]
async fn what_other_libraries_take_for_a_url_does_not_become_a_file() {
    let timers = TimerActor::builder().start().unwrap();
    for text in
        ["sqlite::memory:", "sqlite:jobs.db?mode=rwc", "SQLite:jobs.db", ":memory:", "file:jobs.db"]
    {
        let error = Jobs::builder(&timers, Store::sqlite(text)).start().await.unwrap_err();
        assert!(error.to_string().contains("not a URL") && !Path::new(text).exists(), "{text}");
    }
}

#[actix::test]
async fn a_listing_and_a_change_do_not_wait_for_each_other() {
    let world = World::new(Kind::Sqlite).await;
    let jobs = world.producer().await;
    world.sql.lock().await;
    let change = actix::spawn(jobs.schedule(WORK, "key", Schedule::after(secs(9)), &note("")));
    for _ in 0..20 {
        assert!(jobs.list(Query::in_state(JobState::Retrying)).await.unwrap().jobs().is_empty());
    }
    assert!(!change.is_finished());
    world.sql.execute("ROLLBACK").await;
    change.await.unwrap().unwrap();
}
