//! Seeing what a workflow waits for, and steering it.

use actix_chime::{
    JobError, JobResult,
    durable::{Acted, Action, JobState, Run, WaitReason},
};

use super::*;
use crate::{place::Kind, trail::*, world::*};

on_both_stores![
    a_retry_goes_on_from_the_step_that_failed,
    a_retry_does_not_charge_for_what_was_undone,
    it_says_what_it_waits_for_and_only_a_sleep_can_be_hurried,
    a_pause_holds_a_workflow_whose_wait_is_over,
];

async fn charge(run: &Run<u32>) -> JobResult {
    let body = async |_| {
        say(run, "charge");
        if elapsed(run) < 60 { Err(JobError::permanent("declined")) } else { Ok(()) }
    };
    run.step("charge", body).await
}

async fn fail_and_retry(world: &World, jobs: &Jobs) -> Vec<String> {
    begin(jobs, FLOW, 0).await;
    world.advance(60).await;
    assert_eq!(job_a(jobs, FLOW).await.error(), Some("declined"));
    assert_eq!(steps(jobs).await.unwrap()[..2], ["reserve Finished", "charge Failed"]);
    jobs.retry(FLOW, "a").await.unwrap();
    world.advance(60).await
}

async fn a_retry_goes_on_from_the_step_that_failed(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, async |run| {
        step(&run, "reserve").await?;
        charge(&run).await?;
        step(&run, "mail").await.map(|()| "done".into())
    });
    let jobs = jobs.await;
    assert_eq!(fail_and_retry(&world, &jobs).await, ["60 charge", "60 mail"]);
    assert_eq!(result(&jobs).await, "done");
}

async fn a_retry_does_not_charge_for_what_was_undone(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, async |run| {
        step(&run, "reserve").await?;
        if let Err(error) = charge(&run).await {
            step(&run, "release").await?;
            return Err(error);
        }
        Ok("done".into())
    });
    let jobs = jobs.await;
    assert_eq!(fail_and_retry(&world, &jobs).await, [""; 0]);
    assert_eq!(job_a(&jobs, FLOW).await.state(), JobState::Failed);
}

async fn sleep_and_wait(run: Run<u32>) -> JobResult<String> {
    run.sleep("rest", secs(100)).await;
    step(&run, "rested").await?;
    Ok(format!("{:?}", run.wait("warehouse", PING).timeout(secs(200)).await))
}

async fn it_says_what_it_waits_for_and_only_a_sleep_can_be_hurried(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, sleep_and_wait).await;
    let waits_for = async || match jobs.why_waiting(FLOW, "a").await.unwrap() {
        Some(WaitReason::Steps { names, until, .. }) => (names.concat(), until),
        other => panic!("{other:?}"),
    };
    begin(&jobs, FLOW, 0).await;
    world.advance(10).await;
    assert_eq!(waits_for().await, ("rest".into(), Some(at(100))));
    assert_eq!(jobs.act(FLOW, "a", Action::RunNow).await, Ok(Acted::Changed));
    assert_eq!(world.advance(10).await, ["10 rested"]);
    assert_eq!(waits_for().await, ("warehouse".into(), Some(at(210))));
    for action in [Action::RunNow, Action::Reschedule(at(30))] {
        assert_eq!(jobs.act(FLOW, "a", action).await, Ok(Acted::WrongState(JobState::Waiting)));
    }
}

async fn a_pause_holds_a_workflow_whose_wait_is_over(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, sleep_and_wait).await;
    begin(&jobs, FLOW, 0).await;
    world.advance(150).await;
    jobs.act(FLOW, "a", Action::Pause).await.unwrap();
    jobs.signal(&ping(7)).await.unwrap();
    world.advance(DAY).await;
    assert_eq!(result(&jobs).await, "Unfinished");
    jobs.act(FLOW, "a", Action::Resume).await.unwrap();
    world.advance(0).await;
    assert_eq!(result(&jobs).await, "Some(7)");
}
