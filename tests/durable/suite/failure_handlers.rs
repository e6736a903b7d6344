//! The job that is stored when a run fails for good.

use actix_chime::{
    JobError, JobResult, Retry, Schedule,
    durable::{FailedJob, JobName, JobState, Jobs, JobsBuilder, MAX_KEY, MAX_PAYLOAD, Run},
};

use crate::{place::Kind, trail::*, world::*};

on_both_stores![
    it_follows_the_last_attempt_whatever_ended_that,
    it_follows_too_many_takeovers,
    it_is_stored_in_the_commit_of_the_failure,
    each_failed_run_has_its_own,
    the_longest_key_and_payload_reach_it,
];

const CHARGE: JobName<String> =
    JobName::new("charge").on_failure(DUN).retry(Retry::attempts(2)).timeout(secs(100));
const DUN: JobName<FailedJob<String>> = JobName::new("dun");

async fn charge(run: Run<String>) -> JobResult {
    match run.payload().as_str() {
        "fine" => Ok(()),
        "flaky" if run.attempt() > 1 => Ok(()),
        "panic" => panic!("a bug"),
        "hang" => hang(&run).await,
        _ => Err(JobError::new("declined")),
    }
}

async fn dun(run: Run<FailedJob<String>>) -> JobResult {
    let it = run.payload();
    let sizes = (it.key().len(), it.payload().len());
    say(&run, format_args!("{:?} #{} {:?} {sizes:?}", it.kind(), it.attempts(), run.group()));
    Ok(())
}

async fn start(builder: JobsBuilder) -> Jobs {
    builder.handler(CHARGE, charge).handler(DUN, dun).start().await.unwrap()
}

fn without_times(lines: Vec<String>) -> Vec<String> {
    lines.iter().map(|line| line.split_once(' ').unwrap().1.into()).collect()
}

async fn it_follows_the_last_attempt_whatever_ended_that(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = start(world.plain_builder()).await;
    for (how, expected) in [
        ("fine", None),
        ("flaky", None),
        ("error", Some(r#"Returned #2 Some("g") (1, 5)"#)),
        ("panic", Some(r#"Panicked #2 Some("g") (1, 5)"#)),
        ("hang", Some(r#"TimedOut #2 Some("g") (1, 4)"#)),
    ] {
        jobs.schedule(CHARGE, "a", after(0).group("g"), &how.into()).await.unwrap();
        assert_eq!(without_times(world.advance(3600).await), Vec::from_iter(expected), "{how}");
        assert_eq!(job_a(&jobs, CHARGE).await.state() == JobState::Failed, expected.is_some());
    }
    begin(&jobs, CHARGE, "hang".into()).await;
    world.advance(1).await;
    jobs.cancel(CHARGE, "a").await.unwrap();
    assert_eq!(world.advance(3600).await, [""; 0]);
}

async fn it_follows_too_many_takeovers(kind: Kind) {
    let world = World::new(kind).await;
    let producer = world.producer().await;
    begin(&producer, CHARGE, "hang".into()).await;
    // The replica that holds the job has a clock of its own, which stands still.
    let (frozen_clock, frozen) = manual_timers(START).await;
    let holder = Jobs::builder(&frozen, world.place.store()).lease(secs(30));
    let _holder = holder.state(Trail::new(&frozen)).handler(CHARGE, charge).start().await.unwrap();
    frozen_clock.advance(secs(0)).await;
    let jobs = start(world.builder().max_takeovers(0)).await;
    assert_eq!(without_times(world.advance(60).await), ["WorkerStopped #1 None (1, 4)"]);
    assert_eq!(job_a(&jobs, CHARGE).await.state(), JobState::Failed);
}

async fn it_is_stored_in_the_commit_of_the_failure(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(CHARGE, charge).await;
    let (refuse, allow) = match kind {
        Kind::Sqlite => (
            "CREATE TRIGGER no BEFORE INSERT ON inbox BEGIN SELECT RAISE(ABORT, 'full'); END",
            "DROP TRIGGER no",
        ),
        Kind::Postgres => (
            "ALTER TABLE inbox ADD CONSTRAINT no CHECK (name <> 'dun')",
            "ALTER TABLE inbox DROP CONSTRAINT no",
        ),
    };
    world.sql.execute(refuse).await;
    jobs.schedule(CHARGE, "a", after(0).retry(Retry::never()), &"error".into()).await.unwrap();
    world.advance(5).await;
    assert_eq!(job_a(&jobs, CHARGE).await.state(), JobState::Running);
    world.sql.execute(allow).await;
    world.advance(60).await;
    assert_eq!(job_a(&jobs, CHARGE).await.state(), JobState::Failed);
    jobs.shutdown_now().await;
    let _later = world.running(DUN, dun).await;
    assert_eq!(world.advance(0).await, ["65 Returned #1 None (1, 5)"]);
}

async fn each_failed_run_has_its_own(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = start(world.plain_builder()).await;
    let thrice = Schedule::every(secs(60)).limit(3).retry(Retry::never());
    jobs.declare(CHARGE, "a", 0, thrice, &"error".into()).await.unwrap();
    assert_eq!(world.advance(600).await.len(), 3);
    jobs.retry(CHARGE, "a").await.unwrap();
    assert_eq!(world.advance(600).await.len(), 1);
}

async fn the_longest_key_and_payload_reach_it(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = start(world.plain_builder()).await;
    let (key, payload) = ("é".repeat(MAX_KEY / 2), "x".repeat(MAX_PAYLOAD - 2));
    jobs.schedule(CHARGE, &key, after(0).retry(Retry::never()), &payload).await.unwrap();
    let expected = format!("0 Returned #1 None ({MAX_KEY}, {})", MAX_PAYLOAD - 2);
    assert_eq!(world.advance(0).await, [expected]);
}
