//! Steps that run code: their results, their retries, and several at once.

use actix_chime::{
    JobError, JobResult, Retry, Schedule,
    durable::{JobState, Run},
};

use super::*;
use crate::{place::Kind, trail::*, world::*};

on_both_stores![
    a_later_attempt_gets_the_result_and_not_the_body,
    a_step_has_its_own_retries_and_one_id,
    a_step_that_fails_for_good_is_caught_and_a_replay_sees_the_same,
    steps_run_side_by_side_and_none_is_dropped_for_one_that_waits,
    steps_belong_to_one_run,
    a_cancelled_workflow_begins_no_further_step,
    a_mistake_in_the_workflow_fails_its_job_and_cannot_be_caught,
    a_step_in_the_wrong_place_or_with_an_unreadable_result_is_a_mistake,
];

fn steady(attempts: u32, pause: u64) -> Retry {
    Retry::attempts(attempts).backoff(secs(pause), secs(pause)).without_jitter()
}

async fn a_later_attempt_gets_the_result_and_not_the_body(kind: Kind) {
    async fn flow(run: Run<u32>) -> JobResult<String> {
        let first = run.step("first", async |_| Ok((say(&run, "first"), elapsed(&run)).1)).await?;
        if elapsed(&run) == 0 {
            return Err(JobError::new("between steps").retry_after(secs(10)));
        }
        run.step("second", async |_| {
            toil(&run, 5).await;
            Ok(())
        })
        .await?;
        step(&run, "third").await?;
        Ok(format!("first at {first}"))
    }
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, flow).await;
    begin(&jobs, FLOW, 0).await;
    assert_eq!(world.advance(12).await, ["0 first"]);
    jobs.shutdown_now().await;
    let jobs = world.running(FLOW, flow).await;
    assert_eq!(world.advance(60).await, ["17 third"]);
    assert_eq!(result(&jobs).await, "first at 0");
    let steps = jobs.steps(FLOW, "a").await.unwrap();
    let times = Vec::from_iter(steps.iter().map(|it| (it.started_at(), it.ended_at().unwrap())));
    assert_eq!(times, [(at(0), at(0)), (at(12), at(17)), (at(17), at(17))]);
}

async fn a_step_has_its_own_retries_and_one_id(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW.retry(Retry::never()), async |run| {
        let charge = run.step("charge", async |step| {
            say(&run, format_args!("#{} {}", step.attempt(), step.is_last_attempt()));
            assert_eq!(step.id(), format!("{}-charge", run.id()));
            match step.attempt() {
                1 => Err(JobError::new("down")),
                2 => panic!("a bug"),
                3 => hang(&run).await,
                4 => Err(JobError::new("busy").retry_after(secs(100))),
                _ => Ok(format!("attempt {} of the job", run.attempt())),
            }
        });
        charge.retry(steady(5, 10)).timeout(secs(3)).await
    });
    let jobs = jobs.await;
    begin(&jobs, FLOW, 0).await;
    assert_eq!(world.advance(1).await, ["0 #1 false"]);
    let (job, step) = (job_a(&jobs, FLOW).await, jobs.steps(FLOW, "a").await.unwrap().remove(0));
    assert_eq!((job.state(), job.error()), (JobState::Retrying, Some(r#"step "charge": down"#)));
    assert_eq!((step.failures(), step.error(), step.due_time()), (1, Some("down"), Some(at(10))));
    assert_eq!(
        world.advance(999).await,
        ["10 #2 false", "20 #3 false", "33 #4 false", "133 #5 true"]
    );
    assert_eq!(result(&jobs).await, "attempt 1 of the job");
}

async fn a_step_that_fails_for_good_is_caught_and_a_replay_sees_the_same(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, async |run| {
        let charge = run.step("charge", async |_| -> JobResult {
            say(&run, "charge");
            hang(&run).await
        });
        let error = charge.retry(steady(2, 10)).timeout(secs(1)).await.unwrap_err();
        say(&run, format_args!("{:?} {error}", error.kind()));
        run.sleep("replay", secs(60)).await;
        step(&run, "release").await?;
        Err(error)
    });
    let jobs = jobs.await;
    begin(&jobs, FLOW, 0).await;
    let seen = "TimedOut the attempt timed out";
    let expected =
        ["0 charge", "11 charge", &format!("12 {seen}"), &format!("72 {seen}"), "72 release"];
    assert_eq!(world.advance(DAY).await, expected);
    assert_eq!(job_a(&jobs, FLOW).await.state(), JobState::Failed);
    assert_eq!(
        steps(&jobs).await.unwrap(),
        ["charge Failed", "replay Finished", "release Finished"]
    );
}

async fn steps_run_side_by_side_and_none_is_dropped_for_one_that_waits(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, async |run| {
        let run = &run;
        let work = |seconds: u64| {
            run.step(format!("work-{seconds}"), move |_| async move {
                say(run, seconds);
                toil(run, seconds).await;
                Ok(seconds)
            })
        };
        // So many that `join_all` polls only those that were woken.
        let many = futures::future::try_join_all((1..=40).map(work));
        let (all, ()) = futures::join!(many, run.sleep("sleep", secs(100)));
        Ok(format!("{} at {}", all?.iter().sum::<u64>(), elapsed(run)))
    });
    let jobs = jobs.await;
    begin(&jobs, FLOW, 0).await;
    assert_eq!(world.advance(39).await, Vec::from_iter((1..=40).map(|n| format!("0 {n}"))));
    assert_eq!(job_a(&jobs, FLOW).await.state(), JobState::Running);
    world.advance(1).await;
    assert_eq!(job_a(&jobs, FLOW).await.state(), JobState::Waiting);
    assert_eq!((world.advance(60).await, result(&jobs).await), (vec![], "820 at 100".into()));
}

async fn steps_belong_to_one_run(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, async |run| {
        step(&run, "work").await?;
        run.sleep("rest", secs(5)).await;
        Ok(String::new())
    });
    let jobs = jobs.await;
    // The key is used again while its workflow waits, and again after it has finished.
    for seconds in [1, 9, 10] {
        begin(&jobs, FLOW, 0).await;
        assert_eq!(world.advance(seconds).await.len(), 1);
    }
    jobs.schedule(FLOW, "a", Schedule::every(secs(10)).limit(50), &0).await.unwrap();
    assert_eq!(world.advance(600).await.len(), 50);
    let stored = world.sql.number("SELECT count(*) FROM steps").await;
    assert!(stored <= 3, "the steps of earlier runs are kept: {stored}");
    world.advance(DAY).await;
    assert_eq!(world.sql.rows().await, 0);
}

async fn a_cancelled_workflow_begins_no_further_step(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, async |run| {
        let _ignored = run
            .step("slow", async |_| {
                toil(&run, 5).await;
                Ok(())
            })
            .await;
        step(&run, "charge").await?;
        Ok(String::new())
    });
    let jobs = jobs.await;
    begin(&jobs, FLOW, 0).await;
    world.advance(1).await;
    jobs.cancel(FLOW, "a").await.unwrap();
    assert_eq!((world.advance(60).await, world.sql.rows().await), (vec![], 0));
}

async fn a_mistake_in_the_workflow_fails_its_job_and_cannot_be_caught(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, async |run| {
        let name =
            ["once", "", "line\nbreak", &"x".repeat(129)][*run.payload() as usize].to_owned();
        run.step("once", async |_| Ok(())).await?;
        let _ignored = step(&run, &name).await;
        step(&run, "refund").await?;
        Ok(String::new())
    });
    let jobs = jobs.await;
    for (mistake, cause) in (0..).zip(["used twice", "its name", "its name", "its name"]) {
        begin(&jobs, FLOW, mistake).await;
        assert_eq!(world.advance(60).await, [""; 0]);
        let job = job_a(&jobs, FLOW).await;
        assert!(job.state() == JobState::Failed && job.error().unwrap().contains(cause), "{job:?}");
    }
}

async fn a_step_in_the_wrong_place_or_with_an_unreadable_result_is_a_mistake(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, async |run| {
        let own = run.clone();
        let _ignored = match run.payload() {
            0 => run.step("outer", async |_| step(&run, "inner").await).await.is_ok(),
            1 => actix::spawn(async move { step(&own, "spawned").await }).await.is_ok(),
            _ => run.step("average", async |_| Ok(f64::NAN)).await.is_ok(),
        };
        step(&run, "refund").await.map(|()| String::new())
    });
    let jobs = jobs.await;
    for (mistake, cause) in (0..).zip(["inside another step", "spawn", "average"]) {
        begin(&jobs, FLOW, mistake).await;
        assert_eq!(world.advance(0).await, [""; 0]);
        let job = job_a(&jobs, FLOW).await;
        assert!(job.state() == JobState::Failed && job.error().unwrap().contains(cause), "{job:?}");
    }
}
