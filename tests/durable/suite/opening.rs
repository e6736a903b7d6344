//! Schema versions, settings, and a database that is locked.

use std::time::Duration;

use actix_chime::{
    Schedule, TimerActor,
    durable::{JobName, Jobs, Query, Run, Scope, StoreError},
};
use futures::future::try_join_all;

use crate::{
    place::{Kind, PATIENCE, Place, eventually},
    world::*,
};

on_both_stores![
    replicas_that_start_together_migrate_once,
    a_newer_schema_is_refused,
    a_locked_database_gives_errors_and_then_work_resumes,
    every_call_waits_out_a_short_lock,
    settings_that_cannot_work_are_refused,
];

async fn replicas_that_start_together_migrate_once(kind: Kind) {
    let timers = TimerActor::builder().start().unwrap();
    for _ in 0..3 {
        let place = Place::new(kind).await;
        let starts =
            (0..8).map(|_| Jobs::builder(&timers, place.store()).call_timeout(PATIENCE).start());
        for (n, jobs) in try_join_all(starts).await.unwrap().into_iter().enumerate() {
            jobs.schedule(WORK, &n.to_string(), Schedule::after(secs(9)), &note("")).await.unwrap();
        }
        assert_eq!(place.sql().await.rows().await, 8);
    }
}

async fn a_newer_schema_is_refused(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    jobs.schedule(WORK, "key", Schedule::after(secs(1)), &note("")).await.unwrap();
    jobs.schedule(WORK, "running", Schedule::after(secs(0)), &takes(15)).await.unwrap();
    world.settle().await;
    world.sql.execute("INSERT INTO migrations (number) VALUES (4)").await;

    let newer = |error| matches!(error, StoreError::NewerSchema { found: 4, known: 3, .. });
    assert!(newer(world.builder().start().await.unwrap_err()));
    // A replica that was running when the upgrade came stops touching the store too.
    assert!(newer(jobs.cancel(WORK, "key").await.unwrap_err()));
    world.pass(20).await;
    assert_eq!((world.log.keys(), world.sql.rows().await), (vec!["running".into()], 2));
    assert_eq!(world.log.ended(), [], "a job that could not be renewed ran on");
}

async fn a_locked_database_gives_errors_and_then_work_resumes(kind: Kind) {
    let (place, log) = (Place::new(kind).await, Log::default());
    let timers = TimerActor::builder().start().unwrap();
    let jobs = log.builder(&timers, place.store()).call_timeout(secs(5)).start().await.unwrap();
    jobs.schedule(WORK, "before", Schedule::after(secs(1)), &note("")).await.unwrap();

    let sql = place.sql().await;
    sql.lock().await;
    let during = jobs.schedule(WORK, "during", Schedule::after(secs(0)), &note(""));
    let (refused, found) = tokio::join!(during, jobs.get(WORK, "before"));
    assert_eq!(refused, Err(StoreError::Locked));
    // A writer keeps no reader out of a SQLite file.
    assert_eq!(found.err(), (kind == Kind::Postgres).then_some(StoreError::Locked));
    sql.execute("ROLLBACK").await;

    jobs.schedule(WORK, "after", Schedule::after(secs(0)), &note("")).await.unwrap();
    eventually("both have run", async || log.keys().len() == 2).await;
    assert_eq!((log.keys().contains(&"during".into()), sql.rows().await), (false, 2));
}

async fn every_call_waits_out_a_short_lock(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, sql) = (world.producer().await, world.place.sql().await);
    jobs.schedule(WORK, "before", Schedule::after(secs(60)), &note("")).await.unwrap();
    sql.lock().await;
    let unlock = async {
        // Longer than a statement waits for a lock on PostgreSQL.
        tokio::time::sleep(secs(2)).await;
        sql.execute("ROLLBACK").await;
        Ok(())
    };
    let (found, page, count, counts, _, _, _, ()) = tokio::try_join!(
        jobs.get(WORK, "before"),
        jobs.list(Query::all().key_prefix("before")),
        jobs.count(Query::all().key_prefix("before")),
        jobs.counts(Scope::all()),
        jobs.why_waiting(WORK, "before"),
        jobs.pause(Scope::all()),
        jobs.schedule(WORK, "during", Schedule::after(secs(60)), &note("")),
        unlock,
    )
    .unwrap();
    assert_eq!((found.is_some(), page.jobs().len(), count, counts.len()), (true, 1, 1, 1));
}

async fn settings_that_cannot_work_are_refused(kind: Kind) {
    let world = World::new(kind).await;
    let idle = |_: Run<Script>| Ok(());
    for builder in [
        world.builder().lease(Duration::ZERO),
        world.builder().lease(Duration::MAX),
        world.builder().poll(Duration::ZERO),
        world.builder().poll(Duration::MAX),
        world.builder().remember(Duration::MAX),
        world.builder().call_timeout(Duration::ZERO),
        world.builder().call_timeout(Duration::MAX),
        world.builder().blocking_handler(WORK, idle),
    ] {
        let shown = format!("{builder:?}");
        assert!(matches!(builder.start().await, Err(StoreError::Setting(_))), "{shown}");
    }
    let nameless = world.builder().blocking_handler(JobName::new(""), idle);
    assert_eq!(nameless.start().await.unwrap_err(), StoreError::InvalidName);
}
