//! Pools that run both stored jobs and jobs in memory.

use std::time::Duration;

use actix_chime::{Pool, Schedule, Task, durable::JobState};

use crate::{place::Kind, world::*};

on_both_stores![
    a_replica_whose_pool_is_busy_leaves_a_job_to_one_that_is_idle,
    a_job_is_claimed_when_a_worker_comes_free,
    stored_jobs_and_a_backlog_in_memory_take_turns,
    a_job_that_was_claimed_ahead_goes_back_if_no_worker_gets_to_it,
    a_pool_that_shuts_down_uses_up_no_attempt,
];

/// A pool of one worker, with jobs in memory that take this long.
async fn busy_pool(world: &World, jobs: usize, length: Duration) -> Pool {
    let (pool, timers) =
        (pool(&world.timers, Pool::builder().workers(1)).await, world.timers.clone());
    let job = Task::new(move |_| {
        let work = timers.sleep(length);
        async {
            work.await;
            Ok(())
        }
    });
    (0..jobs).for_each(|_| _ = pool.post(job.clone()).detach().unwrap());
    world.settle().await;
    pool
}

async fn a_replica_whose_pool_is_busy_leaves_a_job_to_one_that_is_idle(kind: Kind) {
    let world = World::new(kind).await;
    let busy = world.builder().pool(&busy_pool(&world, 1, secs(60)).await).start().await.unwrap();
    busy.schedule(WORK, "key", Schedule::after(secs(0)), &note("")).await.unwrap();
    world.pass(2).await;
    assert_eq!(state(&busy, "key").await, Some(JobState::Scheduled));
    let _idle = world.start().await;
    world.settle().await;
    assert_eq!(world.log.times(), [2]);
}

async fn a_job_is_claimed_when_a_worker_comes_free(kind: Kind) {
    let world = World::new(kind).await;
    let builder = world.builder().poll(secs(3600)).pool(&busy_pool(&world, 1, secs(7)).await);
    let jobs = builder.start().await.unwrap();
    jobs.schedule(WORK, "key", Schedule::after(secs(1)), &note("")).await.unwrap();
    world.pass(8).await;
    assert_eq!(world.log.times(), [7]);
}

async fn stored_jobs_and_a_backlog_in_memory_take_turns(kind: Kind) {
    let world = World::new(kind).await;
    let pool = busy_pool(&world, 100, secs(2)).await;
    let jobs = world.builder().pool(&pool).start().await.unwrap();
    for key in ["a", "b", "c", "d"] {
        jobs.schedule(WORK, key, Schedule::after(secs(0)), &takes(1)).await.unwrap();
    }
    world.pass(14).await;
    assert_eq!(world.log.times(), [4, 7, 10, 13]);
    assert_eq!(pool.stats().finished(), 9);
}

async fn a_job_that_was_claimed_ahead_goes_back_if_no_worker_gets_to_it(kind: Kind) {
    let world = World::new(kind).await;
    let producer = world.producer().await;
    for n in 0..20 {
        let (when, length) = (Schedule::after(secs(0)).priority(n), if n == 6 { 60 } else { 0 });
        producer.schedule(WORK, &n.to_string(), when, &takes(length)).await.unwrap();
    }
    let running =
        async || world.sql.number("SELECT count(*) FROM jobs WHERE state = 'running'").await;
    let _jobs = world.start_with(Pool::builder().workers(1)).await;
    world.settle().await;
    assert!(running().await > 1, "nothing was claimed ahead");
    world.pass(1).await;
    assert_eq!((running().await, world.log.keys().len()), (1, 7));
    world.pass(60).await;
    assert_eq!(world.log.map(|seen| seen.attempt), [1; 20]);
}

async fn a_pool_that_shuts_down_uses_up_no_attempt(kind: Kind) {
    let world = World::new(kind).await;
    let pool = busy_pool(&world, 0, secs(0)).await;
    let jobs = world.builder().pool(&pool).start().await.unwrap();
    let when = Schedule::after(secs(0)).retry(actix_chime::Retry::attempts(2).without_jitter());
    let script = Script { takes: 2, ..fails(1, How::Error) };
    jobs.schedule(WORK, "key", when, &script).await.unwrap();
    world.pass(1).await;
    drop(pool.shutdown(secs(60)));
    world.pass(4).await;
    assert_eq!(state(&jobs, "key").await, Some(JobState::Retrying));
    let _next = world.start().await;
    world.pass(2).await;
    assert_eq!(state(&jobs, "key").await, Some(JobState::Finished));
}
