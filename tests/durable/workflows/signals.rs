//! Signals: when they come, from where, and what becomes of one that nobody receives.

use actix_chime::{
    JobError, JobResult, Overlap, Schedule,
    durable::{JobState, Run, Wait},
};

use super::*;
use crate::{place::Kind, trail::*, world::*};

on_both_stores![
    each_is_received_once_and_in_order_whenever_it_comes,
    one_that_is_rolled_back_or_repeated_does_not_count,
    a_timeout_is_recorded_and_a_late_signal_is_for_the_next_wait,
    of_several_the_first_is_taken_and_the_others_are_kept,
    one_that_nobody_receives_is_refused_or_kept_among_the_refused,
    a_failed_job_keeps_its_signals_for_its_retry,
    a_repeating_job_keeps_them_for_its_next_run,
];

/// Works for 10 s, and then receives as many signals as its payload says.
async fn collect(run: Run<u32>) -> JobResult<String> {
    run.step("work", async |_| {
        toil(&run, 10).await;
        Ok(())
    })
    .await?;
    let mut values = Vec::new();
    for n in 0..*run.payload() {
        values.push(run.wait(format!("ping-{n}"), PING).await);
    }
    Ok(format!("{values:?} at {}", elapsed(&run)))
}

async fn from_sql(world: &World, kind: Kind, key: &str, value: u32, id: &str) {
    world
        .sql
        .execute(&match kind {
            Kind::Sqlite => format!(
                "INSERT INTO inbox (action, name, key, signal, payload, signal_id)
             VALUES ('signal', 'flow', '{key}', 'ping', '{value}', '{id}')"
            ),
            Kind::Postgres => {
                format!("SELECT chime.signal('flow', '{key}', 'ping', '{value}', '{id}')")
            }
        })
        .await;
}

async fn refused(jobs: &Jobs) -> Vec<String> {
    let messages = jobs.refused_messages().await.unwrap();
    messages.iter().rev().map(|message| message.key().into()).collect()
}

async fn each_is_received_once_and_in_order_whenever_it_comes(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, producer) = (world.running(FLOW, collect).await, world.producer().await);
    jobs.schedule(FLOW, "a", after(5), &9).await.unwrap();
    // Before the job begins, while its handler runs, and while it waits.
    for round in 0..3 {
        producer.signal(&ping(3 * round)).await.unwrap();
        world.sql.signal(&ping(3 * round + 1)).await;
        from_sql(&world, kind, "a", 3 * round + 2, &round.to_string()).await;
        world.advance(10).await;
    }
    assert_eq!(result(&jobs).await, "[0, 1, 2, 3, 4, 5, 6, 7, 8] at 20");
    assert_eq!(refused(&jobs).await, [""; 0]);
}

async fn one_that_is_rolled_back_or_repeated_does_not_count(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, collect).await;
    begin(&jobs, FLOW, 2).await;
    world.sql.execute("BEGIN").await;
    world.sql.signal(&ping(0)).await;
    world.sql.execute("ROLLBACK").await;
    let webhook = ping(1).id("event").unwrap();
    assert_eq!(jobs.signal(&webhook).await, Ok(true));
    // While it is pending, once it has been received, and once its job has finished.
    for last in [None, Some(2), None] {
        assert_eq!(jobs.signal(&webhook).await, Ok(false));
        world.sql.signal(&webhook).await;
        from_sql(&world, kind, "a", 1, "event").await;
        if let Some(value) = last {
            jobs.signal(&ping(value)).await.unwrap();
        }
        world.advance(20).await;
    }
    assert_eq!((result(&jobs).await, refused(&jobs).await), ("[1, 2] at 20".into(), vec![]));
}

async fn a_timeout_is_recorded_and_a_late_signal_is_for_the_next_wait(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, async |run| {
        let first = run.wait("first", PING).timeout(secs(60)).await;
        step(&run, "refund").await?;
        run.sleep("rest", secs(60)).await;
        Ok(format!("{first:?} {:?}", run.wait("second", PING).timeout(secs(0)).await))
    });
    let jobs = jobs.await;
    begin(&jobs, FLOW, 0).await;
    assert_eq!(world.advance(61).await, ["60 refund"]);
    jobs.signal(&ping(7)).await.unwrap();
    world.advance(1).await;
    assert_eq!(job_a(&jobs, FLOW).await.pending_signals(), 1);
    world.advance(58).await;
    assert_eq!(result(&jobs).await, "None Some(7)");
    assert_eq!(steps(&jobs).await.unwrap()[0], "first TimedOut");
}

async fn of_several_the_first_is_taken_and_the_others_are_kept(kind: Kind) {
    const STOP: SignalName<String> = SignalName::new("stop");
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, async |run| {
        let either = || Wait::from(PING).map(|n| n.to_string()).or(STOP);
        let first = run.wait("first", either()).await;
        run.sleep("replay", secs(60)).await;
        Ok(format!("{first} {}", run.wait("second", either()).await))
    });
    let jobs = jobs.await;
    jobs.schedule(FLOW, "a", after(5), &0).await.unwrap();
    jobs.signal(&Signal::new(FLOW, "a", STOP, &"stop".into()).unwrap()).await.unwrap();
    jobs.signal(&ping(7)).await.unwrap();
    world.advance(65).await;
    assert_eq!(result(&jobs).await, "stop 7");
}

async fn one_that_nobody_receives_is_refused_or_kept_among_the_refused(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, collect).await;
    let to = |key| Signal::new(FLOW, key, PING, &1).unwrap();
    for key in ["finishes", "cancelled", "replaced"] {
        jobs.schedule(FLOW, key, after(0), &0).await.unwrap();
        jobs.signal(&to(key)).await.unwrap();
    }
    jobs.cancel(FLOW, "cancelled").await.unwrap();
    jobs.schedule(FLOW, "replaced", after(0), &1).await.unwrap();
    world.advance(60).await;
    assert_eq!(jobs.get(FLOW, "replaced").await.unwrap().unwrap().state(), JobState::Waiting);
    for key in ["unknown", "finishes"] {
        assert_eq!(jobs.signal(&to(key)).await, Err(StoreError::NoRecipient));
        from_sql(&world, kind, key, 1, "event").await;
        world.advance(0).await;
    }
    assert_eq!(refused(&jobs).await, ["cancelled", "replaced", "finishes", "unknown", "finishes"]);
    let overlapping = Schedule::every(secs(60)).overlap(Overlap::Allow);
    jobs.schedule(FLOW, "a", overlapping, &1).await.unwrap();
    assert!(matches!(jobs.signal(&ping(1)).await, Err(StoreError::Signal(_))));
}

async fn a_failed_job_keeps_its_signals_for_its_retry(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, async |run| match elapsed(&run) {
        0 => Err(JobError::permanent("a bug")),
        _ => collect(run).await,
    });
    let jobs = jobs.await;
    begin(&jobs, FLOW, 1).await;
    world.advance(5).await;
    assert_eq!(jobs.signal(&ping(7)).await, Ok(true));
    jobs.retry(FLOW, "a").await.unwrap();
    world.advance(10).await;
    assert_eq!(result(&jobs).await, "[7] at 15");
}

async fn a_repeating_job_keeps_them_for_its_next_run(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, collect).await;
    jobs.declare(FLOW, "a", 0, Schedule::every(secs(100)), &1).await.unwrap();
    for value in [1, 2] {
        jobs.signal(&ping(value)).await.unwrap();
    }
    for expected in ["[1] at 110", "[2] at 210"] {
        world.advance(110).await;
        assert_eq!(result(&jobs).await, expected);
    }
}
