//! A shutdown or the job's timeout comes in the middle of a workflow.

use actix_chime::{
    JobResult, Retry, Schedule,
    durable::{JobState, Query, Run},
};

use super::*;
use crate::{place::Kind, trail::*, world::*};

on_both_stores![
    a_shutdown_lets_a_step_end_and_begins_no_other,
    a_step_that_a_shutdown_stops_has_not_failed,
    the_timeout_of_the_job_is_a_failure_of_the_step_that_hangs,
    the_timeout_of_the_job_is_no_failure_of_a_workflow_that_waits,
    a_retired_schedule_lets_its_workflow_finish,
];

/// Each of its steps takes 5 s, and has one try.
async fn slow(run: Run<u32>) -> JobResult<String> {
    for name in ["one", "two"] {
        let body = async |_| {
            say(&run, name);
            tokio::select! {
                () = toil(&run, 5) => Ok(()),
                () = run.cancelled() => Err("told to stop".into()),
            }
        };
        run.step(name, body).retry(Retry::never()).await?;
    }
    Ok("done".into())
}

async fn through_a_deploy(kind: Kind, grace: u64) -> Vec<String> {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, slow).await;
    begin(&jobs, FLOW, 0).await;
    let mut said = world.advance(1).await;
    let stopped = actix::spawn(jobs.shutdown(secs(grace)));
    said.extend(world.advance(19).await);
    stopped.await.unwrap();
    let jobs = world.running(FLOW, slow).await;
    said.extend(world.advance(60).await);
    assert_eq!(result(&jobs).await, "done");
    said
}

async fn a_shutdown_lets_a_step_end_and_begins_no_other(kind: Kind) {
    assert_eq!(through_a_deploy(kind, 7).await, ["0 one", "20 two"]);
}

async fn a_step_that_a_shutdown_stops_has_not_failed(kind: Kind) {
    assert_eq!(through_a_deploy(kind, 2).await, ["0 one", "20 one", "25 two"]);
}

async fn the_timeout_of_the_job_is_a_failure_of_the_step_that_hangs(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, async |run| {
        let charge = run.step("charge", async |step| -> JobResult {
            say(&run, step.attempt());
            tokio::select! {
                () = hang(&run) => {}
                () = run.cancelled(), if step.attempt() == 2 => {}
            }
            Err("told to stop".into())
        });
        let retry = Retry::attempts(2).backoff(secs(10), secs(10)).without_jitter();
        Ok(format!("{:?}", charge.retry(retry).await.unwrap_err().kind()))
    });
    let jobs = jobs.await;
    begin(&jobs, FLOW, 0).await;
    assert_eq!(
        (world.advance(DAY / 2).await, result(&jobs).await),
        (vec!["0 1".into(), "3610 2".into()], "TimedOut".into())
    );
}

async fn the_timeout_of_the_job_is_no_failure_of_a_workflow_that_waits(kind: Kind) {
    let (world, name) = (World::new(kind).await, FLOW.retry(Retry::never()).timeout(secs(2)));
    let jobs = world.running(name, async |run| {
        futures::future::join_all((0..40).map(|n| run.sleep(n.to_string(), secs(60)))).await;
        Ok("slept".into())
    });
    let jobs = jobs.await;
    begin(&jobs, name, 0).await;
    world.advance(2).await;
    assert_eq!(job_a(&jobs, FLOW).await.state(), JobState::Waiting);
    world.advance(58).await;
    assert_eq!(result(&jobs).await, "slept");
}

async fn a_retired_schedule_lets_its_workflow_finish(kind: Kind) {
    async fn flow(run: Run<u32>) -> JobResult<String> {
        run.sleep("rest", secs(3600)).await;
        step(&run, "mail").await.map(|()| String::new())
    }
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, flow).await;
    jobs.declare(FLOW, "a", 1, Schedule::every(secs(DAY)), &0).await.unwrap();
    world.advance(DAY + 1).await;
    jobs.shutdown_now().await;
    let jobs = world.running(FLOW, flow).await;
    assert_eq!(jobs.retire(Query::all(), 2).await, Ok(1));
    assert_eq!(world.advance(3 * DAY).await, [format!("{} mail", DAY + 3600)]);
}
