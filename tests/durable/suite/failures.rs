//! Retries, timeouts, panics, and the failures that are kept.

use std::{collections::HashSet, fmt, thread, time::Duration};

use actix::{Actor, Context, Handler};
use actix_chime::{
    Fired, JobError, JobResult, Pool, Retry, Schedule, Task, TimerActor, Topic,
    durable::{JobName, JobState, Jobs, Query, Run},
};
use futures::FutureExt;

use crate::{
    place::{Kind, Place, eventually},
    world::*,
};

on_both_stores![
    retries_back_off_through_a_restart_and_keep_their_id,
    a_job_can_fail_for_good_or_name_its_own_delay,
    a_failed_job_is_kept_to_be_listed_retried_and_deleted,
    an_attempt_that_times_out_or_panics_has_failed,
    a_blocking_attempt_that_times_out_is_told,
    a_repeating_job_keeps_its_latest_failure_and_goes_on_or_stops,
    any_error_text_can_be_stored,
    worker_actors_run_stored_jobs,
    passing_on_another_pools_dropped_job_is_a_failure,
    a_job_that_its_own_pool_drops_has_not_failed,
    an_error_that_panics_when_it_is_shown_stops_no_other_job,
];

fn attempts(count: u32) -> Retry {
    Retry::attempts(count).backoff(secs(2), secs(5)).without_jitter()
}

async fn retries_back_off_through_a_restart_and_keep_their_id(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    let when = Schedule::after(secs(1)).retry(attempts(9));
    jobs.schedule(WORK, "key", when, &fails(3, How::Error)).await.unwrap();
    world.pass(4).await;
    let job = info(&jobs, "key").await;
    assert_eq!((job.state(), job.attempts()), (JobState::Retrying, 2));
    assert_eq!((job.error(), job.due_time()), (Some("attempt 2 failed"), Some(START + secs(7))));
    jobs.shutdown(secs(1)).await;

    let jobs = world.start().await;
    world.pass(20).await;
    assert_eq!(world.log.times(), [1, 3, 7, 12]);
    assert_eq!(HashSet::<_>::from_iter(world.log.map(|seen| (seen.id, seen.due))).len(), 1);
    assert_eq!(info(&jobs, "key").await.error(), None);
    let events = [
        "work/key#1 Retrying in 2s: attempt 1 failed",
        "work/key#2 Retrying in 4s: attempt 2 failed",
        "work/key#3 Retrying in 5s: attempt 3 failed",
        "work/key#4 Finished",
    ];
    assert_eq!(world.log.events(), events);
}

async fn a_job_can_fail_for_good_or_name_its_own_delay(kind: Kind) {
    let world = World::new(kind).await;
    // The pool's policy is that of jobs which have none.
    let jobs = world.start_with(Pool::builder().retry(attempts(2))).await;
    for (key, at, how) in [
        ("declined", 1, How::Permanent),
        ("throttled", 2, How::RetryAfter(9)),
        ("forever", 3, How::RetryAfter(u64::MAX)),
    ] {
        jobs.schedule(WORK, key, Schedule::after(secs(at)), &fails(9, how)).await.unwrap();
    }
    world.pass(30).await;
    assert_eq!(world.log.times(), [1, 2, 3, 11]);
    assert_eq!(jobs.list(Query::in_state(JobState::Failed)).await.unwrap().jobs().len(), 3);
}

async fn a_failed_job_is_kept_to_be_listed_retried_and_deleted(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    let when = || Schedule::after(secs(1)).retry(attempts(2));
    for key in ["deleted", "dismissed", "retried"] {
        jobs.schedule(WORK, key, when(), &fails(9, How::Error)).await.unwrap();
    }
    world.pass(3).await;
    world.jump(secs(30 * 86_400)).await;
    let page = jobs.list(Query::failures()).await.unwrap();
    let kept = page.jobs().iter().map(|it| (it.state(), it.attempts(), it.error(), it.failed_at()));
    let expected = (JobState::Failed, 2, Some("attempt 2 failed"), Some(START + secs(3)));
    assert_eq!(Vec::from_iter(kept), [expected; 3]);

    for found in [true, false] {
        assert_eq!(jobs.delete(WORK, "deleted").await, Ok(found));
        assert_eq!(jobs.dismiss(WORK, "dismissed").await, Ok(found));
        assert_eq!(jobs.retry(WORK, "retried").await, Ok(found));
    }
    world.pass(9).await;
    assert_eq!(state(&jobs, "deleted").await, None);
    assert_eq!(state(&jobs, "dismissed").await, Some(JobState::Finished));
    let retried = world.log.map(|seen| (seen.key == "retried").then_some((seen.attempt, seen.id)));
    let retried = Vec::from_iter(retried.into_iter().flatten());
    assert_eq!(retried, [1, 2, 1, 2].map(|attempt| (attempt, retried[0].1)));
}

async fn an_attempt_that_times_out_or_panics_has_failed(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.builder().start().await.unwrap();
    let when = |delay| Schedule::after(secs(delay)).retry(attempts(2)).timeout(secs(3));
    jobs.schedule(WORK, "slow", when(1), &takes(60)).await.unwrap();
    jobs.schedule(WORK, "panics", when(10), &fails(1, How::Panic)).await.unwrap();
    world.pass(15).await;
    let expected = [
        "work/slow#1 TimedOut",
        "work/slow#1 Retrying in 2s: the attempt timed out",
        "work/slow#2 TimedOut",
        "work/slow#2 Failed: the attempt timed out",
        "work/panics#1 Retrying in 2s: attempt 1 failed",
        "work/panics#2 Finished",
    ];
    assert_eq!(world.log.events(), expected);
    assert_eq!(world.log.times(), [1, 6, 10, 12]);
}

async fn a_blocking_attempt_that_times_out_is_told(kind: Kind) {
    let (place, timers) = (Place::new(kind).await, TimerActor::builder().start().unwrap());
    let patient = |run: Run<Script>| {
        while !run.is_cancelled() {
            thread::sleep(Duration::from_millis(1));
        }
        Err(JobError::new("told to stop"))
    };
    let builder = Jobs::builder(&timers, place.store()).blocking_handler(WORK, patient);
    let jobs = builder.start().await.unwrap();
    let when = Schedule::after(secs(0)).timeout(Duration::from_millis(20)).retry(Retry::never());
    jobs.schedule(WORK, "key", when, &note("")).await.unwrap();
    eventually("it fails", async || state(&jobs, "key").await == Some(JobState::Failed)).await;
    assert_eq!(info(&jobs, "key").await.error(), Some("the attempt timed out"));
}

async fn a_repeating_job_keeps_its_latest_failure_and_goes_on_or_stops(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, script) = (world.start().await, fails(9, How::Permanent));
    jobs.schedule(WORK, "goes on", Schedule::every(secs(4)), &script).await.unwrap();
    jobs.schedule(WORK, "stops", Schedule::every(secs(5)).stop_on_failure(), &script)
        .await
        .unwrap();
    world.pass(13).await;
    assert_eq!((world.log.times(), world.sql.rows().await), (vec![4, 5, 8, 12], 2));
    let page = jobs.list(Query::failures()).await.unwrap();
    let kept = page.jobs().iter().map(|job| (job.state(), job.failed_at(), job.due_time()));
    let at = |seconds| Some(START + secs(seconds));
    assert_eq!(
        Vec::from_iter(kept),
        [(JobState::Scheduled, at(12), at(16)), (JobState::Failed, at(5), None)]
    );

    jobs.dismiss(WORK, "stops").await.unwrap();
    world.settle().await;
    assert_eq!(world.log.map(|seen| (seen.due, seen.at)).pop(), Some((10, 13)));
}

async fn any_error_text_can_be_stored(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    let script = Script { note: format!("\0{}", "é".repeat(9000)), ..fails(1, How::Error) };
    jobs.schedule(WORK, "key", Schedule::after(secs(0)), &script).await.unwrap();
    world.settle().await;
    let error = info(&jobs, "key").await.error().unwrap().to_owned();
    assert!(
        error.starts_with("attempt 1 failed\u{fffd}é") && error.len() <= 4096,
        "{}",
        error.len()
    );
}

/// Fails until the second attempt, which it can only tell from the pool's own message.
struct Stubborn;

impl Actor for Stubborn {
    type Context = Context<Self>;
}

impl Handler<Fired<Run<String>, JobResult>> for Stubborn {
    type Result = JobResult;

    fn handle(&mut self, job: Fired<Run<String>, JobResult>, _: &mut Context<Self>) -> JobResult {
        assert_eq!(job.key::<String>().map(String::as_str), Some(job.payload().key()));
        if job.attempt() < 2 { Err(JobError::new(job.payload().payload().clone())) } else { Ok(()) }
    }
}

async fn worker_actors_run_stored_jobs(kind: Kind) {
    const MAIL: JobName<String> = JobName::new("mail");
    let world = World::new(kind).await;
    let (settings, topic) = (Pool::builder().retry(attempts(3)), Topic::new("mailers"));
    let mailers = settings.start_blocking(&world.timers, &topic, || Stubborn).await.unwrap();
    let jobs = world.builder().worker_pool(MAIL, &mailers).start().await.unwrap();
    let after = |seconds| Schedule::after(secs(seconds));
    jobs.schedule(MAIL, "good", after(1), &"bounced".into()).await.unwrap();
    jobs.schedule(WORK, "closure", after(2), &note("")).await.unwrap();
    jobs.schedule(JobName::new("mail"), "bad", after(4), &7).await.unwrap();
    world.pass(5).await;
    let events = world.log.events();
    let expected =
        ["mail/good#1 Retrying in 2s: bounced", "work/closure#1 Finished", "mail/good#2 Finished"];
    assert_eq!(events[..3], expected);
    assert!(events[3].starts_with("mail/bad#1 Unreadable("));

    // A job whose pool has gone is left for another replica.
    mailers.shutdown_now();
    jobs.schedule(MAIL, "left", after(0), &String::new()).await.unwrap();
    world.pass(2).await;
    let left = jobs.get(MAIL, "left").await.unwrap().unwrap();
    assert_eq!((left.state(), left.attempts()), (JobState::Scheduled, 0));
}

async fn passing_on_another_pools_dropped_job_is_a_failure(kind: Kind) {
    const RELAY: JobName<()> = JobName::new("relay").retry(Retry::never());
    let world = World::new(kind).await;
    let inner = pool(&world.timers, Pool::builder()).await;
    let posted = inner.post(Task::new(|_| std::future::pending())).await.unwrap();
    inner.shutdown_now();
    let dropped = posted.await.unwrap_err();
    let relay =
        move |run: Run<()>| if run.attempt() < 9 { Err(dropped.clone().into()) } else { Ok(()) };
    let jobs = world.builder().blocking_handler(RELAY, relay).start().await.unwrap();
    jobs.schedule(RELAY, "key", Schedule::after(secs(0)), &()).await.unwrap();
    world.settle().await;
    let job = jobs.get(RELAY, "key").await.unwrap().unwrap();
    assert_eq!((job.state(), job.attempts()), (JobState::Failed, 1));
}

async fn a_job_that_its_own_pool_drops_has_not_failed(kind: Kind) {
    let world = World::new(kind).await;
    let shared = pool(&world.timers, Pool::builder().workers(2)).await;
    let timers = world.timers.clone();
    let sleeper = Task::new(move |_| timers.sleep(secs(99)).map(|_| Ok(())));
    let _busy = shared.post(sleeper).await.unwrap();
    let jobs = world.builder().pool(&shared).start().await.unwrap();
    for key in ["running", "queued"] {
        jobs.schedule(WORK, key, Schedule::after(secs(0)), &takes(9)).await.unwrap();
        world.pass(1).await;
    }
    shared.shutdown_now();
    world.pass(3).await;
    for key in ["running", "queued"] {
        assert_eq!(state(&jobs, key).await, Some(JobState::Scheduled), "{key}");
    }
}

#[derive(Debug)]
struct Unspeakable;

impl std::error::Error for Unspeakable {}

impl fmt::Display for Unspeakable {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        panic!("no words")
    }
}

async fn an_error_that_panics_when_it_is_shown_stops_no_other_job(kind: Kind) {
    let world = World::new(kind).await;
    let builder = Jobs::builder(&world.timers, world.place.store());
    let jobs = builder.handler(WORK, async |_| Err(Unspeakable.into())).start().await.unwrap();
    for key in ["first", "second"] {
        jobs.schedule(WORK, key, Schedule::after(secs(0)), &note("")).await.unwrap();
        world.settle().await;
        assert_eq!(info(&jobs, key).await.error(), Some("no words"));
    }
}
