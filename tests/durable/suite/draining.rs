//! A process that is told to stop drains its jobs first, and can store jobs to the last.

use actix_chime::{
    Schedule, Shutdown,
    durable::{JobState, StoreError},
};

use crate::{
    place::{Kind, eventually},
    world::*,
};

on_both_stores!(
    a_drain_claims_no_more_and_goes_on_serving_calls,
    a_drained_store_closes_with_its_timers
);

async fn a_drain_claims_no_more_and_goes_on_serving_calls(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, now) = (world.start().await, || Schedule::after(secs(0)));
    for (key, seconds) in [("short", 2), ("long", 60)] {
        jobs.schedule(WORK, key, now(), &takes(seconds)).await.unwrap();
    }
    world.pass(1).await;
    let drained = jobs.drain(secs(5));
    jobs.schedule(WORK, "during", now(), &note("")).await.unwrap();
    world.pass(5).await;
    assert_eq!(drained.await.interrupted(), 1);
    jobs.schedule(WORK, "after", now(), &note("")).await.unwrap();
    world.pass(9).await;
    assert_eq!(
        (world.log.keys().len(), state(&jobs, "short").await),
        (2, Some(JobState::Finished))
    );
    eventually("it offers no handler", async || {
        jobs.replicas().await.unwrap()[0].handlers().is_empty()
    })
    .await;

    assert_eq!(jobs.shutdown(secs(0)).await.interrupted(), 1);
    assert_eq!(jobs.get(WORK, "after").await, Err(StoreError::ShutDown));
    let _next = world.start().await;
    world.settle().await;
    let mut keys = world.log.keys().split_off(2);
    keys.sort();
    assert_eq!(keys, ["after", "during", "long"]);
}

async fn a_drained_store_closes_with_its_timers(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    assert!(jobs.drain(secs(5)).await.is_empty());
    world.timers.send(Shutdown).await.unwrap();
    eventually("it is closed", async || jobs.get(WORK, "key").await == Err(StoreError::ShutDown))
        .await;
}
