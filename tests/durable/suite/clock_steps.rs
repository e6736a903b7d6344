//! The store's clock reads 2040 for a minute, and is then put right.

use std::time::Duration;

use actix_chime::{
    Cron, Missed, Schedule,
    durable::{Action, Jobs, Limit, LimitFor},
};
use jiff::Timestamp;

use crate::{place::Kind, world::*};

on_both_stores!(
    schedules_and_retries_go_on_from_the_corrected_time,
    that_holds_if_no_replica_saw_the_step,
    after_a_small_step_back_nothing_runs_twice,
    what_never_ran_ahead_or_ended_there_comes_back_too,
    a_backfill_keeps_its_pace_from_the_corrected_time,
);

const HOUR: Duration = secs(3600);

async fn start(world: &World) -> Jobs {
    world.builder().limit(WORK, LimitFor::Name, Limit::none().rate(9.0, 9)).start().await.unwrap()
}

async fn run_in_the_future(world: &World) -> Jobs {
    let (jobs, hourly) =
        (start(world).await, || Schedule::cron(Cron::new("@hourly", "UTC").unwrap()));
    jobs.declare(WORK, "cron", 1, hourly(), &note("")).await.unwrap();
    jobs.declare(WORK, "grouped", 1, hourly().group("a"), &note("")).await.unwrap();
    jobs.declare(WORK, "rate", 1, Schedule::every(HOUR), &note("")).await.unwrap();
    jobs.declare(WORK, "delay", 1, Schedule::fixed_delay(HOUR), &note("")).await.unwrap();
    let flaky = fails(1, How::RetryAfter(3000));
    jobs.schedule(WORK, "retry", Schedule::after(HOUR), &flaky).await.unwrap();
    let far: Timestamp = "2050-01-01T00:00:00Z".parse().unwrap();
    jobs.schedule(WORK, "far", Schedule::at(far), &note("")).await.unwrap();
    world.clock.set_wall_time("2040-01-01T00:00:00Z".parse().unwrap()).await;
    world.pass(6).await;
    assert_eq!(world.log.keys().len(), 5);
    jobs
}

async fn goes_on(world: &World) {
    world.pass(6).await;
    for _ in 0..2 {
        world.jump(HOUR).await;
    }
    world.settle().await;
    let mut keys = world.log.keys().split_off(5);
    keys.sort();
    assert_eq!(keys.join(" "), "cron cron delay delay grouped grouped rate rate retry");
}

async fn schedules_and_retries_go_on_from_the_corrected_time(kind: Kind) {
    let world = World::new(kind).await;
    let _jobs = run_in_the_future(&world).await;
    world.clock.set_wall_time(at(60)).await;
    goes_on(&world).await;
}

async fn that_holds_if_no_replica_saw_the_step(kind: Kind) {
    let world = World::new(kind).await;
    run_in_the_future(&world).await.shutdown_now().await;
    world.clock.set_wall_time(at(60)).await;
    start(&world).await.shutdown_now().await;
    let _jobs = start(&world).await;
    goes_on(&world).await;
}

async fn after_a_small_step_back_nothing_runs_twice(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = start(&world).await;
    jobs.declare(WORK, "key", 1, Schedule::every(HOUR), &note("")).await.unwrap();
    for _ in 0..2 {
        world.jump(HOUR).await;
    }
    world.clock.set_wall_time(at(0)).await;
    for _ in 0..3 {
        world.jump(HOUR).await;
    }
    assert_eq!(world.log.map(|it| it.due / 3600), [1, 2, 3]);
}

async fn what_never_ran_ahead_or_ended_there_comes_back_too(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, punctual) = (world.start().await, Missed::SkipAfter(secs(300)));
    jobs.declare(WORK, "punctual", 1, Schedule::every(HOUR).missed(punctual), &note(""))
        .await
        .unwrap();
    jobs.schedule(WORK, "once", Schedule::after(HOUR), &note("")).await.unwrap();
    world.clock.set_wall_time("2040-01-01T00:20:00Z".parse().unwrap()).await;
    world.pass(6).await;
    world.clock.set_wall_time(at(60)).await;
    world.pass(6).await;
    world.jump(HOUR - secs(66)).await;
    assert_eq!(world.log.map(|it| (it.key, it.at)).pop(), Some(("punctual".into(), 3600)));
    world.jump(24 * HOUR).await;
    assert_eq!(state(&jobs, "once").await, None, "it is not forgotten");
}

async fn a_backfill_keeps_its_pace_from_the_corrected_time(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    jobs.declare(WORK, "key", 1, Schedule::every(HOUR), &note("")).await.unwrap();
    jobs.act(WORK, "key", Action::backfill(at(-7200)..=at(0), secs(20))).await.unwrap();
    world.pass(1).await;
    world.clock.set_wall_time("2040-01-01T00:00:00Z".parse().unwrap()).await;
    world.pass(6).await;
    world.clock.set_wall_time(at(60)).await;
    world.pass(40).await;
    let past = world.log.map(|it| it.due).into_iter().filter(|&due| due <= 0);
    assert_eq!(Vec::from_iter(past), [-7200, -3600, 0]);
}
