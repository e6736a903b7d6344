//! Children: starting them, awaiting them, and what becomes of them with their parent.

use actix_chime::{
    JobError, JobResult, Pool,
    durable::{JobState, JobsBuilder, Limit, LimitFor, MAX_CHILDREN, Query, Run},
};

use super::*;
use crate::{place::Kind, trail::*, world::*};

on_both_stores![
    a_parent_leaves_the_only_worker_to_its_children_and_gets_each_end,
    they_are_received_as_they_end,
    two_waits_for_the_same_children_both_end,
    results_past_the_limit_fail_the_parent_and_no_child,
    a_parent_that_was_set_aside_still_hears_of_its_children,
    ten_thousand_are_started_once_and_wake_their_parent_once,
    they_obey_the_limits_of_their_name_in_the_group_of_their_parent,
    a_cancel_reaches_every_generation_but_not_the_detached,
    a_child_that_is_cancelled_or_replaced_does_not_leave_its_parent_waiting,
    a_retry_of_the_parent_retries_only_the_children_that_failed,
];

const PART: JobName<u32, u32> = JobName::new("part").with_output();

/// Takes as many seconds as its payload. With 13 it fails, in the first hour.
async fn part(run: Run<u32>) -> JobResult<u32> {
    let seconds = *run.payload();
    say(&run, seconds);
    toil(&run, seconds.into()).await;
    if seconds == 13 && elapsed(&run) < 3600 {
        Err(JobError::permanent("unlucky"))
    } else {
        Ok(seconds)
    }
}

async fn start<F: Future<Output = JobResult<String>> + 'static>(
    builder: JobsBuilder,
    parent: impl Fn(Run<u32>) -> F + Send + Sync + 'static,
) -> Jobs {
    builder.handler(PART, part).handler(FLOW, parent).start().await.unwrap()
}

fn text(ends: Vec<JobResult<u32>>) -> String {
    format!("{:?}", Vec::from_iter(ends.into_iter().map(|end| end.map_err(|it| it.to_string()))))
}

async fn parts(jobs: &Jobs) -> Vec<String> {
    let page = jobs.list(Query::all().name(PART)).await.unwrap();
    page.jobs().iter().map(|job| job.key().into()).collect()
}

async fn a_parent_leaves_the_only_worker_to_its_children_and_gets_each_end(kind: Kind) {
    let world = World::new(kind).await;
    let one = pool(&world.timers, Pool::builder().workers(1)).await;
    let jobs = start(world.plain_builder().pool(&one), async |run| {
        let parts = run.start_all("parts", PART, [5, 13, 2]).await;
        let none = run.start_all("none", PART, []).await;
        assert!(run.wait("nothing", none.all()).await.is_empty());
        let ends = text(run.wait("all", parts.all()).await);
        run.sleep("replay", secs(2 * DAY)).await;
        Ok(ends)
    });
    let jobs = jobs.await;
    begin(&jobs, FLOW, 0).await;
    // Jobs that have no group and are due at the same time run in any order.
    let runs = world.advance(60).await;
    let one_by_one =
        |[a, b, c]: [u32; 3]| [format!("0 {a}"), format!("{a} {b}"), format!("{} {c}", a + b)];
    let orders = [[5, 13, 2], [5, 2, 13], [13, 5, 2], [13, 2, 5], [2, 5, 13], [2, 13, 5]];
    assert!(orders.into_iter().any(|order| runs == one_by_one(order)), "{runs:?}");
    let started = jobs.steps(FLOW, "a").await.unwrap();
    let (count, query) = started[0].children().unwrap();
    let children = jobs.list(query).await.unwrap();
    assert!(children.jobs().iter().all(|child| child.parent() == Some(("flow", "a"))));
    assert_eq!((count, children.jobs().len()), (3, 3));
    // The replay comes after the children that finished have been forgotten.
    assert_eq!(world.advance(2 * DAY).await, [""; 0]);
    assert_eq!(result(&jobs).await, r#"[Ok(5), Err("the job has failed: unlucky"), Ok(2)]"#);
}

async fn they_are_received_as_they_end(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = start(world.plain_builder(), async |run| {
        let (parts, mut ends) = (run.start_all("parts", PART, [30, 10, 20]).await, Vec::new());
        assert!(run.wait("too soon", parts.first()).timeout(secs(5)).await.is_none());
        while let Some((index, end)) = run.wait(format!("end-{}", ends.len()), parts.first()).await
        {
            let seen = run.step(format!("seen-{index}"), async |_| Ok(elapsed(&run))).await?;
            ends.push((index, end?, seen));
        }
        Ok(format!("{ends:?}"))
    });
    let jobs = jobs.await;
    begin(&jobs, FLOW, 0).await;
    assert_eq!(world.advance(60).await.len(), 3);
    assert_eq!(result(&jobs).await, "[(1, 10, 10), (2, 20, 20), (0, 30, 30)]");
}

async fn ten_thousand_are_started_once_and_wake_their_parent_once(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = start(world.plain_builder(), async |run| {
        say(&run, "parent");
        let parts = run.start_all("parts", PART, [1; MAX_CHILDREN]).await;
        run.sleep("replay", secs(1)).await;
        Ok(run.wait("all", parts.all()).await.into_iter().sum::<JobResult<u32>>()?.to_string())
    });
    let jobs = jobs.await;
    begin(&jobs, FLOW, 0).await;
    let said = world.advance(3600).await;
    let replays = said.iter().filter(|line| line.ends_with("parent")).count();
    assert_eq!(
        (said.len() - replays, result(&jobs).await),
        (MAX_CHILDREN, MAX_CHILDREN.to_string())
    );
    assert!(replays <= 3, "{replays}");
    assert_eq!(world.sql.number("SELECT count(*) FROM signals").await, 0);
}

async fn they_obey_the_limits_of_their_name_in_the_group_of_their_parent(kind: Kind) {
    let world = World::new(kind).await;
    let limited =
        world.plain_builder().limit(PART, LimitFor::EachGroup, Limit::none().concurrency(2));
    let jobs = start(limited, async |run| {
        let parts = run.start_all("parts", PART, [10; 5]).await;
        Ok(text(run.wait("all", parts.all()).await))
    });
    let jobs = jobs.await;
    jobs.schedule(FLOW, "a", after(0).group("tenant"), &0).await.unwrap();
    assert_eq!(world.advance(60).await, ["0 10", "0 10", "10 10", "10 10", "20 10"]);
    assert_eq!(job_a(&jobs, FLOW).await.state(), JobState::Finished);
}

async fn a_cancel_reaches_every_generation_but_not_the_detached(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = start(world.plain_builder(), async |run| {
        run.start("kept", PART, 1).schedule(|_| after(100)).detached().await;
        run.start("dropped", PART, 2).schedule(|_| after(100)).await;
        if let Some(less) = run.payload().checked_sub(1) {
            run.start("below", FLOW, less).await;
        }
        Ok(run.wait("never", PING).await.to_string())
    });
    let jobs = jobs.await;
    for how in ["cancel", "delete", "replace"] {
        begin(&jobs, FLOW, 2).await;
        world.advance(50).await;
        match how {
            "cancel" => _ = jobs.cancel(FLOW, "a").await.unwrap(),
            "delete" => _ = jobs.delete(FLOW, "a").await.unwrap(),
            _ => _ = jobs.schedule(FLOW, "a", after(9 * DAY), &0).await.unwrap(),
        }
        let said = world.advance(2 * DAY).await;
        assert!(said.len() == 3 && said.iter().all(|line| line.ends_with(" 1")), "{how}: {said:?}");
        assert_eq!(world.sql.rows().await, i64::from(how == "replace"));
    }
    assert_eq!(jobs.refused_messages().await.unwrap().len(), 0);
}

async fn a_child_that_is_cancelled_or_replaced_does_not_leave_its_parent_waiting(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = start(world.plain_builder(), async |run| {
        let parts = run.start_all("parts", PART, [100; 3]).await;
        Ok(text(run.wait("all", parts.all()).await))
    });
    let jobs = jobs.await;
    begin(&jobs, FLOW, 0).await;
    world.advance(1).await;
    let keys = parts(&jobs).await;
    jobs.cancel(PART, &keys[0]).await.unwrap();
    jobs.delete(PART, &keys[1]).await.unwrap();
    jobs.schedule(PART, &keys[2], after(DAY), &1).await.unwrap();
    world.advance(1).await;
    assert_eq!(result(&jobs).await.matches("the job was cancelled").count(), 3);
}

async fn a_retry_of_the_parent_retries_only_the_children_that_failed(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = start(world.plain_builder(), async |run| {
        let parts = run.start_all("parts", PART, [5, 13]).await;
        Ok(run.wait("all", parts.all()).await.into_iter().sum::<JobResult<u32>>()?.to_string())
    });
    let jobs = jobs.await;
    begin(&jobs, FLOW, 0).await;
    world.advance(3600).await;
    assert_eq!(job_a(&jobs, FLOW).await.state(), JobState::Failed);
    jobs.retry(FLOW, "a").await.unwrap();
    assert_eq!(
        (world.advance(60).await, result(&jobs).await),
        (vec!["3600 13".into()], "18".into())
    );
}

async fn two_waits_for_the_same_children_both_end(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = start(world.plain_builder(), async |run| {
        let parts = run.start_all("parts", PART, [30, 10, 20]).await;
        let (all, first) =
            futures::join!(run.wait("all", parts.all()), run.wait("first", parts.first()));
        Ok(format!("{} {}", text(all), first.unwrap().0))
    });
    let jobs = jobs.await;
    begin(&jobs, FLOW, 0).await;
    world.advance(30).await;
    assert_eq!(result(&jobs).await, "[Ok(30), Ok(10), Ok(20)] 1");
}

async fn results_past_the_limit_fail_the_parent_and_no_child(kind: Kind) {
    const LARGE: JobName<(), String> = JobName::new("large").with_output();
    let world = World::new(kind).await;
    let builder = world.plain_builder().handler(LARGE, async |_| Ok("x".repeat(250_000)));
    let jobs = start(builder, async |run| {
        let parts = run.start_all("parts", LARGE, [(); 70]).await;
        Ok(run.wait("all", parts.all()).await.len().to_string())
    });
    let jobs = jobs.await;
    begin(&jobs, FLOW, 0).await;
    world.advance(60).await;
    assert!(result(&jobs).await.contains("are over 16777216 bytes"));
    assert_eq!(jobs.count(Query::in_state(JobState::Finished)).await, Ok(70));
}

async fn a_parent_that_was_set_aside_still_hears_of_its_children(kind: Kind) {
    const DIGEST: JobName<Vec<u32>, u32> = JobName::new("digest").with_output();
    let world = World::new(kind).await;
    let builder = world.plain_builder().handler(PART, part).handler(DIGEST, async |run| {
        let slow = run.start("slow", PART, 100).await;
        let parts = run.start_all("parts", PART, run.payload().clone()).await;
        let sum: JobResult<u32> = run.wait("all", parts.all()).await.into_iter().sum();
        Ok(sum? + run.wait("last", slow.result()).await?)
    });
    let jobs = builder.start().await.unwrap();
    for (item, seconds) in [(13, 20), (1, 3600)] {
        jobs.gather(DIGEST, "a", after(0), &item).await.unwrap();
        world.advance(seconds).await;
    }
    let failed = jobs.list(Query::in_state(JobState::Failed).name(DIGEST)).await.unwrap();
    jobs.retry(DIGEST, failed.jobs()[0].key()).await.unwrap();
    world.advance(60).await;
    assert_eq!(jobs.result(DIGEST, failed.jobs()[0].key()).await, Ok(113));
}
