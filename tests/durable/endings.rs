//! PostgreSQL ends each run in its own row, whatever has happened to the table since the claim.

use actix_chime::{
    Pool, Schedule,
    durable::{JobState, Jobs, Query},
};
use futures::future::try_join_all;

use crate::{
    place::{Kind, eventually},
    server::connect,
    world::*,
};

/// Few rows and many are updated by different plans.
const OTHERS: [i64; 2] = [0, 400];

/// The job `last` and so many others have had their leases renewed, and all end in four seconds.
async fn running_beside(others: i64) -> (World, Jobs) {
    let world = World::new(Kind::Postgres).await;
    let pool = pool(&world.timers, Pool::builder().workers(others as usize + 1)).await;
    let jobs = world.builder().pool(&pool).poll(secs(3600)).start().await.unwrap();
    let store = |key: &str| jobs.schedule(WORK, key, Schedule::after(secs(1)), &takes(15));
    try_join_all((0..others).map(|n| store(&n.to_string()))).await.unwrap();
    store("last").await.unwrap();
    world.pass(12).await;
    assert_eq!(count(&world, "running").await, others + 1);
    (world, jobs)
}

async fn add_others(world: &World, jobs: &Jobs, count: i64) {
    world
        .sql
        .execute(&format!("SELECT enqueue('other', n::text) FROM generate_series(1, {count}) AS n"))
        .await;
    let are_stored = async || jobs.count(Query::all().name("other")).await == Ok(count as u64);
    eventually("the messages are applied", are_stored).await;
}

async fn count(world: &World, state: &str) -> i64 {
    world.sql.number(&format!("SELECT count(*) FROM jobs WHERE state = '{state}'")).await
}

#[actix::test]
async fn a_run_ends_in_its_own_row_when_another_job_has_taken_its_place_in_the_table() {
    for others in OTHERS {
        let (world, jobs) = running_beside(others).await;
        let place = "((ctid::text::point)[0] * 1000 + (ctid::text::point)[1])::bigint";
        let was = world.sql.number(&format!("SELECT {place} FROM jobs WHERE key = 'last'")).await;
        world.sql.execute("UPDATE jobs SET priority = 1 WHERE key = 'last'").await;
        eventually("another job is in its place", async || {
            world.sql.execute("DELETE FROM jobs WHERE name = 'other'").await;
            world.sql.execute("VACUUM (INDEX_CLEANUP ON) jobs").await;
            add_others(&world, &jobs, 4000).await;
            world.sql.number(&format!("SELECT count(*) FROM jobs WHERE {place} = {was}")).await == 1
        })
        .await;
        world.pass(5).await;
        assert_eq!(past(&jobs, "last").await, ["1 finished"]);
        let counts = (count(&world, "scheduled").await, count(&world, "finished").await);
        assert_eq!(counts, (4000, others + 1));
    }
}

#[actix::test]
async fn an_ending_leaves_a_replacement_that_nothing_announced() {
    for others in OTHERS {
        let (world, jobs) = running_beside(others).await;
        let replace = "UPDATE jobs SET generation = 7, next_at = '2100-01-01' WHERE key = 'last'";
        world.sql.execute(replace).await;
        world.pass(5).await;
        assert_eq!(state(&jobs, "last").await, Some(JobState::Scheduled));
        assert_eq!(past(&jobs, "last").await, ["1 cancelled"]);
        assert_eq!(count(&world, "finished").await, others);
    }
}

#[actix::test]
async fn a_row_that_the_application_has_locked_keeps_no_other_run_from_ending() {
    for others in OTHERS {
        let (world, jobs) = running_beside(others).await;
        let application = connect(&world.place.location).await;
        let lock = "BEGIN; SELECT FROM chime.jobs WHERE key = 'last' FOR UPDATE";
        application.batch_execute(lock).await.unwrap();
        world.pass(5).await;
        assert_eq!((count(&world, "finished").await, count(&world, "running").await), (others, 1));
        application.batch_execute("ROLLBACK").await.unwrap();
        world.pass(1).await;
        assert_eq!(past(&jobs, "last").await, ["1 finished"]);
        assert!(world.log.events().iter().all(|event| !event.contains("StoreFailed")));
    }
}

/// `VACUUM FULL` and `CLUSTER` move rows and keep their `xmin`, so that a row can land where another
/// that was written by the same transaction has been.
#[actix::test]
async fn each_outcome_reaches_its_own_job_after_the_table_is_rewritten() {
    for rewrite in ["VACUUM FULL jobs", "CLUSTER jobs USING jobs_pkey"] {
        // They move the rows of the running jobs by as many places.
        for newcomers in 0..4 {
            let world = World::new(Kind::Postgres).await;
            let pool = pool(&world.timers, Pool::builder().workers(4)).await;
            let jobs = world.builder().pool(&pool).poll(secs(3600)).start().await.unwrap();
            let declined = Script { takes: 4, ..fails(1, How::Permanent) };
            for (key, script) in [("a", takes(2)), ("b", declined)] {
                jobs.schedule(WORK, key, Schedule::after(secs(1)), &script).await.unwrap();
            }
            world.pass(1).await;
            world.sql.execute("VACUUM (INDEX_CLEANUP ON) jobs").await;
            add_others(&world, &jobs, newcomers).await;
            world.sql.execute(rewrite).await;
            world.pass(5).await;
            let states = [state(&jobs, "a").await, state(&jobs, "b").await];
            let case = format!("{rewrite} with {newcomers} newcomers");
            assert_eq!(states, [JobState::Finished, JobState::Failed].map(Some), "{case}");
            assert_eq!(count(&world, "scheduled").await, newcomers, "{case}");
        }
    }
}
