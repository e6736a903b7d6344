//! An application's open transaction holds up nothing on PostgreSQL. SQLite has one writer at a time.

use actix_chime::{
    Cron, Missed, Pool, Schedule, TimerActor,
    durable::{Enqueue, Jobs, Query, Stored},
};
use futures::future::join_all;

use crate::{
    place::{Kind, Place},
    world::*,
};

#[actix::test]
async fn one_that_has_enqueued_in_many_groups_holds_up_no_lower_priority() {
    let world = World::new(Kind::Postgres).await;
    let (jobs, application) = (world.start().await, world.place.sql().await);
    let in_groups = |key: &str, delay: &str| {
        format!(
            "SELECT enqueue_in_group(n::text, 'work', '{key} ' || n, '{{}}', clock() + '{delay}') FROM generate_series(1, 500) AS n"
        )
    };
    world.sql.execute(&in_groups("soon", "1 s")).await;
    assert_eq!(jobs.count(Query::all()).await, Ok(500));
    application.execute(&format!("BEGIN; {}", in_groups("tomorrow", "1 day"))).await;
    jobs.schedule(WORK, "lowly", Schedule::after(secs(1)).priority(9), &note("")).await.unwrap();
    world.pass(1).await;
    assert_eq!((world.log.keys().len(), world.log.keys().contains(&"lowly".into())), (501, true));
    application.execute("COMMIT").await;
    assert_eq!(jobs.count(Query::all()).await, Ok(1001));
}

#[actix::test]
async fn no_call_waits_for_the_keys_that_one_has_enqueued() {
    let world = World::new(Kind::Postgres).await;
    let (jobs, application) = (world.producer().await, world.place.sql().await);
    let enqueue =
        r#"SELECT enqueue('work', n::text, '{"note":"message"}') FROM generate_series(0, 99) AS n"#;
    application.execute(&format!("BEGIN; {enqueue}")).await;
    let store =
        |n: u32| jobs.schedule(WORK, &n.to_string(), Schedule::after(secs(9)), &note("call"));
    assert_eq!(join_all((0..200).map(store)).await, vec![Ok(Stored::Created); 200]);
    application.execute("COMMIT").await;
    for (key, last) in [("99", "message"), ("100", "call")] {
        assert_eq!(info(&jobs, key).await.payload(), Ok(note(last)));
    }
}

#[actix::test]
async fn one_that_has_cancelled_a_running_job_causes_no_writes() {
    let world = World::new(Kind::Postgres).await;
    let (jobs, application) =
        (world.start_with(Pool::builder().workers(51)).await, world.place.sql().await);
    for (key, seconds) in (0..50).map(|n| (n.to_string(), 99)).chain([("short".into(), 1)]) {
        jobs.schedule(WORK, &key, Schedule::after(secs(0)), &takes(seconds)).await.unwrap();
    }
    world.settle().await;
    application.execute("BEGIN; SELECT cancel('work', 'short')").await;
    let versions = "SELECT xmin::text FROM jobs WHERE key <> 'short' ORDER BY key";
    let before = world.sql.texts(versions).await;
    world.pass(5).await;
    assert_eq!(
        (world.sql.texts(versions).await, past(&jobs, "short").await),
        (before, vec!["0 finished".into()])
    );
}

#[actix::test]
async fn a_message_that_commits_after_later_ones_is_not_skipped() {
    let world = World::new(Kind::Postgres).await;
    let (_replica, application) = (world.start().await, world.place.sql().await);
    application.execute("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT enqueue_in_group('a', 'work', 'slow', '{}')").await;
    world.sql.execute("SELECT enqueue_in_group('a', 'work', 'quick', '{}')").await;
    world.pass(6).await;
    application.execute("SELECT enqueue_in_group('a', 'work', 'last', '{}'); COMMIT").await;
    world.pass(6).await;
    let mut keys = world.log.keys();
    keys[1..].sort();
    assert_eq!(keys, ["quick", "last", "slow"]);
}

#[actix::test]
async fn a_role_that_only_enqueues_needs_only_to_insert() {
    let (place, timers) =
        (Place::new(Kind::Postgres).await, TimerActor::builder().start().unwrap());
    let jobs = Jobs::builder(&timers, place.store()).start().await.unwrap();
    place.sql().await.execute(
        "CREATE ROLE sender; GRANT USAGE ON SCHEMA chime TO sender; GRANT INSERT ON inbox TO sender;
         SET ROLE sender; SELECT enqueue('work', 'a'), enqueue('work', 'b'), cancel('work', 'a')",
    ).await;
    assert_eq!(jobs.count(Query::all()).await, Ok(1));
}

#[actix::test]
async fn no_occurrence_that_ran_while_one_was_open_runs_again() {
    let minutely = Schedule::cron(Cron::new("* * * * *", "UTC").unwrap());
    for (when, cancels) in
        [(Schedule::every(secs(60)), false), (minutely.clone(), false), (minutely, true)]
    {
        let (world, when) = (World::new(Kind::Postgres).await, when.missed(Missed::Burst(9)));
        let (jobs, application) = (world.start().await, world.place.sql().await);
        jobs.schedule(WORK, "a", when.clone(), &note("")).await.unwrap();
        application.execute("BEGIN").await;
        if cancels {
            application.cancel("a").await;
        }
        application.send(&Enqueue::new(WORK, "a", when, &note("")).unwrap()).await;
        for _ in 0..2 {
            world.jump(secs(60)).await;
        }
        application.execute("COMMIT").await;
        assert_eq!(info(&jobs, "a").await.due_time(), Some(at(180)));
        world.jump(secs(60)).await;
        assert_eq!(world.log.map(|seen| seen.due), [60, 120, 180]);
    }
}
