//! Heartbeats and the bounds of history, which go by real time.

use actix_chime::{
    Schedule,
    durable::{JobState, Jobs},
};

use crate::{
    child::Child,
    place::{Kind, eventually},
    world::*,
};

on_both_stores![
    replicas_are_listed_until_they_leave_or_die,
    history_is_bounded_by_count_and_by_age,
    a_success_outlasts_its_job,
    a_payload_is_written_once_and_an_id_is_never_used_again,
    finished_jobs_of_many_names_are_deleted_on_time,
    a_job_that_seldom_runs_keeps_its_last_runs,
];

async fn replicas_are_listed_until_they_leave_or_die(kind: Kind) {
    let world = World::new(kind).await;
    let observer = Jobs::builder(&world.timers, world.place.store()).replica_name("~ observer");
    let observer = observer.start().await.unwrap();
    let listed = async |expected: &[&str]| {
        let handlers =
            async || {
                let replicas = observer.replicas().await.unwrap();
                assert!(replicas.iter().all(|it| it.version() == env!("CARGO_PKG_VERSION")
                    && it.started_at() <= it.seen_at()));
                Vec::from_iter(replicas.iter().map(|it| it.handlers().join(" ")))
            };
        eventually(&format!("{expected:?} are listed"), async || handlers().await == expected)
            .await;
    };
    let worker = world.builder().replica_name("~ worker").start().await.unwrap();
    let mut child = Child::replica(&world.place.location).await;
    listed(&["sleep", "", "work"]).await;
    child.kill().await;
    listed(&["", "work"]).await;
    worker.shutdown_now().await;
    assert_eq!(
        Vec::from_iter(observer.replicas().await.unwrap().iter().map(|it| it.name())),
        ["~ observer"]
    );
}

async fn history_is_bounded_by_count_and_by_age(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.builder().lease(secs(3)).keep_history(secs(5), 30).start().await.unwrap();
    let other = "INSERT INTO history (name, key, outcome, count, attempt, due_at, ended_at)
                 SELECT 'other', key, outcome, count, attempt, due_at, ended_at FROM history LIMIT 3";
    world.sql.fill(100, "0", r#"'{"fails":1}'"#).await;
    jobs.schedule(WORK, "last", Schedule::every(secs(5)).limit(1), &note("")).await.unwrap();
    world.pass(5).await;
    world.sql.execute(other).await;
    let kept = async |count| {
        let lines = async || world.sql.number("SELECT count(*) FROM history").await;
        eventually(&format!("{count} lines are kept"), async || lines().await == count).await;
    };
    kept(33).await;
    assert_eq!(
        world.sql.number("SELECT count(*) FROM history WHERE key = 'last' AND name = 'work'").await,
        1
    );
    world.pass(6).await;
    // The other name is some other replica's to prune.
    kept(3).await;
}

async fn a_success_outlasts_its_job(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    for key in ["forgotten", "deleted"] {
        jobs.schedule(WORK, key, Schedule::after(secs(1)), &note("")).await.unwrap();
    }
    world.pass(1).await;
    jobs.delete(WORK, "deleted").await.unwrap();
    jobs.shutdown_now().await;
    world.jump(secs(3 * 86_400)).await;
    let is_kept = async |jobs: Jobs, rows| {
        world.pass(2).await;
        assert_eq!(world.sql.rows().await, rows);
        for key in ["forgotten", "deleted"] {
            assert_eq!(
                (state(&jobs, key).await, past(&jobs, key).await),
                (None, vec!["1 finished".into()])
            );
        }
    };
    // Only a replica with a handler deletes what is forgotten.
    is_kept(world.producer().await, 1).await;
    is_kept(world.start().await, 0).await;
}

async fn a_job_that_seldom_runs_keeps_its_last_runs(kind: Kind) {
    let (world, year) = (World::new(kind).await, 365 * 86_400);
    let jobs = world.start().await;
    jobs.declare(WORK, "yearly", 1, Schedule::every(secs(year)), &note("")).await.unwrap();
    jobs.schedule(WORK, "once", Schedule::after(secs(1)), &note("")).await.unwrap();
    for _ in 0..15 {
        world.jump(secs(year)).await;
    }
    world.jump(secs(year / 2)).await;
    // It prunes a third of its lease after its start.
    let _pruner = world.builder().lease(secs(3)).start().await.unwrap();
    eventually("history is pruned", async || past(&jobs, "once").await.is_empty()).await;
    let last = Vec::from_iter((4..=15).map(|years| format!("{} finished", years * year)));
    assert_eq!(past(&jobs, "yearly").await, last);
}

async fn finished_jobs_of_many_names_are_deleted_on_time(kind: Kind) {
    let world = World::new(kind).await;
    world.sql.fill(9010, "0", "'null'").await;
    // Their times go round the names, and 9,000 of them are up at once.
    let forget_at = match kind {
        Kind::Sqlite => format!("{} + (id - 9000) * 1000000", START.as_microsecond()),
        Kind::Postgres => format!("timestamptz '{START}' + (id - 9000) * interval '1 s'"),
    };
    let finish = "name = 'name ' || (id % 3), state = 'finished', next_at = NULL, wake_at = NULL";
    world.sql.execute(&format!("UPDATE jobs SET {finish}, forget_at = {forget_at}")).await;
    let _replica = world.start().await;
    world.settle().await;
    assert_eq!(world.sql.rows().await, 10);
    world.pass(7).await;
    assert_eq!(world.sql.rows().await, 3);
}

async fn a_payload_is_written_once_and_an_id_is_never_used_again(kind: Kind) {
    let world = World::new(kind).await;
    world.sql.execute(match kind {
        Kind::Sqlite => "CREATE TRIGGER once BEFORE UPDATE ON definitions BEGIN SELECT RAISE(ABORT, 'again'); END",
        Kind::Postgres => "CREATE RULE once AS ON UPDATE TO definitions DO INSTEAD SELECT 1 / 0",
    })
    .await;
    let jobs = world.start().await;
    let mut ids = Vec::new();
    for _ in 0..2 {
        // It is claimed, renewed, failed and claimed again.
        let script = Script { takes: 15, ..fails(1, How::Error) };
        jobs.schedule(WORK, "a", Schedule::after(secs(0)), &script).await.unwrap();
        world.pass(40).await;
        assert_eq!(state(&jobs, "a").await, Some(JobState::Finished));
        ids.push(world.sql.number("SELECT id FROM jobs").await);
        assert_eq!(jobs.delete(WORK, "a").await, Ok(true));
    }
    assert!(ids[0] < ids[1] && world.sql.rows().await == 0, "{ids:?}");
}
