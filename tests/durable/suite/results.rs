//! What a handler returns: reading it, awaiting it, and how long it is kept.

use actix_chime::{
    JobError, JobResult, Retry, Schedule, TimerActor,
    durable::{JobName, JobState, Jobs, MAX_RESULT, ResultError, Run, StoreError},
};
use futures::future::join_all;

use crate::{
    place::{Kind, PATIENCE, Place},
    trail::*,
    world::*,
};

on_both_stores![
    another_process_awaits_a_result_through_retries,
    awaiting_says_why_there_is_no_result,
    a_deadline_ends_the_wait_and_not_the_job,
    a_result_is_kept_for_as_long_as_its_name_says,
    a_result_past_the_limit_fails_the_job_at_once,
    a_repeating_job_has_the_result_of_its_latest_run,
    a_result_can_be_awaited_beside_the_call_that_stores_its_job,
];

const ECHO: JobName<String, String> = JobName::new("echo").with_output();

async fn echo(run: Run<String>) -> JobResult<String> {
    match run.payload().as_str() {
        "never" => Err(JobError::permanent("no luck")),
        "flaky" if run.attempt() < 3 => Err(JobError::new("not yet")),
        text => Ok(text.to_uppercase()),
    }
}

async fn another_process_awaits_a_result_through_retries(kind: Kind) {
    let world = World::new(kind).await;
    let (_replica, producer) = (world.running(ECHO, echo).await, world.producer().await);
    begin(&producer, ECHO, "flaky".into()).await;
    let waiters = [(); 3].map(|()| actix::spawn(producer.await_result(ECHO, "a", secs(DAY))));
    world.advance(1).await;
    assert!(waiters.iter().all(|it| !it.is_finished()));
    world.advance(10).await;
    let results = tokio::time::timeout(PATIENCE, join_all(waiters)).await.unwrap();
    assert!(results.into_iter().all(|it| it.unwrap().unwrap() == "FLAKY"));
}

async fn awaiting_says_why_there_is_no_result(kind: Kind) {
    let world = World::new(kind).await;
    let (replica, jobs) = (world.running(ECHO, echo).await, world.producer().await);
    for (key, text) in [("failed", "never"), ("cancelled", ""), ("deleted", ""), ("fine", "x")] {
        jobs.schedule(ECHO, key, after(5), &text.into()).await.unwrap();
    }
    let keys = ["failed", "cancelled", "deleted", "unknown"];
    let waiters = keys.map(|key| actix::spawn(jobs.await_result(ECHO, key, secs(DAY))));
    world.advance(1).await;
    replica.cancel(ECHO, "cancelled").await.unwrap();
    replica.delete(ECHO, "deleted").await.unwrap();
    world.advance(4).await;
    let failed = ResultError::Failed("no luck".into());
    let expected = [failed, ResultError::Cancelled, ResultError::Cancelled, ResultError::NotFound];
    for ((waiter, key), error) in waiters.into_iter().zip(keys).zip(expected) {
        assert_eq!(
            tokio::time::timeout(PATIENCE, waiter).await.unwrap().unwrap(),
            Err(error.clone())
        );
        assert_eq!(jobs.result(ECHO, key).await, Err(error));
    }
    let as_number = jobs.result(JobName::<()>::new("echo").with_output::<u32>(), "fine").await;
    assert!(matches!(as_number, Err(ResultError::Store(StoreError::Output(_)))), "{as_number:?}");
}

async fn a_deadline_ends_the_wait_and_not_the_job(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(ECHO, echo).await;
    jobs.schedule(ECHO, "a", after(60), &"late".into()).await.unwrap();
    let waiter = actix::spawn(jobs.await_result(ECHO, "a", secs(30)));
    world.advance(29).await;
    assert!(!waiter.is_finished());
    world.advance(1).await;
    assert_eq!(waiter.await.unwrap(), Err(ResultError::Unfinished));
    world.advance(30).await;
    assert_eq!(jobs.result(ECHO, "a").await.unwrap(), "LATE");
}

async fn a_result_is_kept_for_as_long_as_its_name_says(kind: Kind) {
    const BRIEF: JobName<String, String> = JobName::new("brief").with_output().remember(secs(60));
    let world = World::new(kind).await;
    let jobs =
        world.plain_builder().handler(ECHO, echo).handler(BRIEF, echo).start().await.unwrap();
    begin(&jobs, ECHO, "x".into()).await;
    begin(&jobs, BRIEF, "x".into()).await;
    let kept =
        async || [jobs.result(BRIEF, "a").await.is_ok(), jobs.result(ECHO, "a").await.is_ok()];
    for (seconds, expected) in [(59, [true, true]), (2, [false, true]), (DAY, [false, false])] {
        world.advance(seconds).await;
        assert_eq!(kept().await, expected);
    }
    assert_eq!(world.sql.rows().await, 0);
}

async fn a_result_past_the_limit_fails_the_job_at_once(kind: Kind) {
    const TEXT: JobName<usize, String> = JobName::new("text").with_output();
    let world = World::new(kind).await;
    let jobs = world.running(TEXT, async |run| Ok("x".repeat(*run.payload()))).await;
    // Its JSON has two quotes.
    jobs.schedule(TEXT, "fits", after(0), &(MAX_RESULT - 2)).await.unwrap();
    begin(&jobs, TEXT, MAX_RESULT - 1).await;
    world.advance(60).await;
    assert_eq!(jobs.result(TEXT, "fits").await.unwrap().len(), MAX_RESULT - 2);
    let job = job_a(&jobs, TEXT).await;
    assert_eq!((job.state(), job.attempts()), (JobState::Failed, 1));
    assert!(job.error().unwrap().contains(&MAX_RESULT.to_string()), "{:?}", job.error());
}

async fn a_repeating_job_has_the_result_of_its_latest_run(kind: Kind) {
    const TIME: JobName<(), i64> = JobName::new("time").with_output().retry(Retry::never());
    let world = World::new(kind).await;
    let time =
        async |run: Run<()>| Some(elapsed(&run)).filter(|&it| it != 20).ok_or("twenty".into());
    let jobs = world.running(TIME, time).await;
    jobs.declare(TIME, "a", 0, Schedule::every(secs(10)), &()).await.unwrap();
    for expected in
        [Err(ResultError::Unfinished), Ok(10), Err(ResultError::Failed("twenty".into())), Ok(30)]
    {
        assert_eq!(jobs.result(TIME, "a").await, expected);
        world.advance(10).await;
    }
}

async fn a_result_can_be_awaited_beside_the_call_that_stores_its_job(kind: Kind) {
    let (place, timers) = (Place::new(kind).await, TimerActor::builder().start().unwrap());
    let jobs = Jobs::builder(&timers, place.store()).handler(ECHO, echo).start().await.unwrap();
    let asked = (0..200).map(async |n| {
        let (key, jobs) = (format!("k{n}"), &jobs);
        let stored = jobs.schedule(ECHO, &key, after(0), &key);
        let (_, result) = futures::join!(stored, jobs.await_result(ECHO, &key, PATIENCE));
        assert_eq!(result, Ok(format!("K{n}")));
    });
    join_all(asked).await;
}

#[actix::test]
async fn waiting_for_a_result_on_postgresql_sends_no_query() {
    let (place, timers) =
        (Place::new(Kind::Postgres).await, TimerActor::builder().start().unwrap());
    let builder = || Jobs::builder(&timers, place.store()).poll(secs(DAY)).lease(secs(DAY));
    let (producer, sql) = (builder().start().await.unwrap(), place.sql().await);
    begin(&producer, ECHO, "x".into()).await;
    let waiter = actix::spawn(producer.await_result(ECHO, "a", secs(DAY)));
    let busy = "SELECT count(*) FROM pg_stat_activity
                WHERE datname = current_database() AND pid <> pg_backend_pid() AND query_start > now() - interval '1.5 s'";
    crate::place::eventually("the producer is silent", async || sql.number(busy).await == 0).await;
    let _replica = builder().handler(ECHO, echo).start().await.unwrap();
    assert_eq!(tokio::time::timeout(PATIENCE, waiter).await.unwrap().unwrap().unwrap(), "X");
}
