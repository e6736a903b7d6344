//! At each limit a workflow works, and past it the cause is named.

use actix_chime::durable::{JobState, MAX_CHILDREN, MAX_RESULT, MAX_SIGNALS, MAX_STEPS};
use futures::future::{join_all, try_join_all};

use super::*;
use crate::{place::Kind, trail::*, world::*};

on_both_stores![steps_are_counted, a_result_and_children_are_measured, pending_signals_are_counted];

async fn failure(jobs: &Jobs) -> String {
    let job = job_a(jobs, FLOW).await;
    assert_eq!((job.state(), job.attempts()), (JobState::Failed, 1));
    job.error().unwrap().into()
}

async fn steps_are_counted(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, async |run| {
        let all = (1..MAX_STEPS).map(|n| run.step(n.to_string(), move |_| async move { Ok(n) }));
        let sum: usize = try_join_all(all).await?.iter().sum();
        run.sleep("replay", secs(60)).await;
        say(&run, sum);
        step(&run, "one too many").await.map(|()| String::new())
    });
    let jobs = jobs.await;
    begin(&jobs, FLOW, 0).await;
    assert_eq!(world.advance(60).await, [format!("60 {}", MAX_STEPS * (MAX_STEPS - 1) / 2)]);
    assert_eq!(failure(&jobs).await, r#"step "one too many": a run has at most 25000 steps"#);
    jobs.delete(FLOW, "a").await.unwrap();
    assert_eq!(world.sql.rows().await, 0);
}

async fn a_result_and_children_are_measured(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, async |run| {
        run.step("fits", async |_| Ok("x".repeat(MAX_RESULT - 2))).await?;
        match run.payload() {
            0 => run.step("large", async |_| Ok("x".repeat(MAX_RESULT - 1))).await,
            _ => Ok(format!("{:?}", run.start_all("endless", FLOW, std::iter::repeat(0)).await)),
        }
    });
    let jobs = jobs.await;
    for (payload, step, limit) in [(0, "large", MAX_RESULT), (1, "endless", MAX_CHILDREN)] {
        begin(&jobs, FLOW, payload).await;
        world.advance(60).await;
        let error = failure(&jobs).await;
        assert!(error.contains(step) && error.contains(&limit.to_string()), "{error}");
        assert_eq!(world.sql.rows().await, 1);
    }
}

async fn pending_signals_are_counted(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, async |run| {
        for n in 0..=MAX_SIGNALS as u32 {
            assert_eq!(run.wait(n.to_string(), PING).await, n);
        }
        Ok("all".into())
    });
    let jobs = jobs.await;
    jobs.schedule(FLOW, "a", after(60), &0).await.unwrap();
    let mut sent = join_all((0..=MAX_SIGNALS as u32).map(|n| jobs.signal(&ping(n)))).await;
    assert!(
        matches!(sent.pop(), Some(Err(StoreError::Signal(_)))) && sent.iter().all(Result::is_ok)
    );
    world.advance(60).await;
    jobs.signal(&ping(MAX_SIGNALS as u32)).await.unwrap();
    world.advance(0).await;
    assert_eq!(result(&jobs).await, "all");
}
