//! Sleeps, and what a workflow holds while it waits.

use std::sync::Arc;

use actix_chime::{
    Calendar, JobResult, Pool, Retry,
    durable::{JobState, Limit, LimitFor, Query, Run},
};
use futures::future::try_join_all;

use super::*;
use crate::{place::Kind, trail::*, world::*};

on_both_stores![
    a_sleep_ends_on_time_through_a_restart,
    a_workflow_that_waits_holds_no_worker_memory_attempt_or_place,
    what_else_the_handler_awaits_is_given_a_moment,
    a_handler_may_race_its_wait_against_a_cancel,
];

async fn a_sleep_ends_on_time_through_a_restart(kind: Kind) {
    async fn flow(run: Run<u32>) -> JobResult<String> {
        run.sleep("a time", secs(100)).await;
        step(&run, "slept").await?;
        run.sleep("an instant", at(500)).await;
        run.sleep("the past", at(0)).await;
        step(&run, "came").await?;
        run.sleep("office hours", Calendar::new("0 9 * * MON-FRI", "Europe/Berlin")?).await;
        step(&run, "monday").await?;
        Ok(String::new())
    }
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, flow).await;
    begin(&jobs, FLOW, 0).await;
    world.advance(50).await;
    jobs.shutdown_now().await;
    let _jobs = world.running(FLOW, flow).await;
    // From noon on Saturday to 07:00 UTC on Monday, since the clocks have gone forward.
    let monday = format!("{} monday", 43 * 3600);
    assert_eq!(world.advance(7 * DAY).await, ["100 slept", "500 came", &monday]);
}

async fn a_workflow_that_waits_holds_no_worker_memory_attempt_or_place(kind: Kind) {
    let (world, held) = (World::new(kind).await, Arc::new(()));
    let one = pool(&world.timers, Pool::builder().workers(1)).await;
    let name = FLOW.retry(Retry::never()).timeout(secs(10));
    let builder = world.builder().pool(&one).state(held.clone()).max_takeovers(0);
    let builder = builder.limit(FLOW, LimitFor::Name, Limit::none().concurrency(1));
    let jobs = builder.handler(name, async |run| {
        let _held = run.state::<Arc<()>>()?.clone();
        for n in 0..3 {
            run.sleep(n.to_string(), secs(60)).await;
        }
        Ok(run.attempt().to_string())
    });
    let jobs = jobs.start().await.unwrap();
    begin(&jobs, name, 0).await;
    try_join_all((1..100).map(|n| jobs.schedule(name, &n.to_string(), after(0), &0)))
        .await
        .unwrap();
    world.advance(100).await;
    assert_eq!(jobs.count(Query::in_state(JobState::Waiting)).await, Ok(100));
    assert_eq!(Arc::strong_count(&held), 2, "a handler's future is kept");
    world.advance(80).await;
    assert_eq!(jobs.count(Query::in_state(JobState::Finished)).await, Ok(100));
    assert_eq!(result(&jobs).await, "1");
}

async fn what_else_the_handler_awaits_is_given_a_moment(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, async |run| {
        let beside = async {
            toil(&run, u64::from(*run.payload())).await;
            step(&run, "beside").await
        };
        futures::join!(run.sleep("sleep", secs(100)), beside).1?;
        Ok(String::new())
    });
    let jobs = jobs.await;
    begin(&jobs, FLOW, 2).await;
    assert_eq!(world.advance(2).await, ["2 beside"]);
    assert_eq!(job_a(&jobs, FLOW).await.state(), JobState::Waiting);
    begin(&jobs, FLOW, 50).await;
    world.advance(3).await;
    assert_eq!(job_a(&jobs, FLOW).await.state(), JobState::Waiting);
    assert_eq!(world.advance(200).await, ["152 beside"]);
}

async fn a_handler_may_race_its_wait_against_a_cancel(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, async |run| {
        tokio::select! {
            () = run.cancelled() => Ok("cancelled".into()),
            () = run.sleep("sleep", secs(100)) => Ok("slept".into()),
        }
    });
    let jobs = jobs.await;
    begin(&jobs, FLOW, 0).await;
    world.advance(0).await;
    assert_eq!(job_a(&jobs, FLOW).await.state(), JobState::Waiting);
    world.advance(100).await;
    assert_eq!(result(&jobs).await, "slept");
}
