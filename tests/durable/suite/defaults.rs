//! What becomes of jobs that fail or hang, when nothing has been set.

use std::{
    future::pending,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
        mpsc,
    },
    time::Duration,
};

use actix_chime::{
    JobError, ManualClock, Schedule, TimerActor,
    durable::{History, JobName, JobState, Jobs, Query, Run, RunOutcome, Store},
};
use futures::{FutureExt, future::try_join_all};

use crate::{
    place::{Kind, eventually},
    server::connect,
    world::*,
};

on_both_stores!(
    a_passing_error_is_retried,
    a_job_that_keeps_failing_has_twenty_attempts_in_about_three_days,
    retries_cost_a_repeating_job_none_of_its_occurrences,
    a_payload_of_a_newer_shape_waits_for_a_replica_that_can_read_it,
    jobs_that_hang_stop_no_other_name,
    a_nightly_job_that_hangs_times_out_and_the_next_night_runs,
);

const MINUTE: Duration = secs(60);
const HOUR: Duration = secs(3600);

async fn a_passing_error_is_retried(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.builder().start().await.unwrap();
    for (key, how) in [("error", How::Error), ("busy", How::RetryAfter(3)), ("panic", How::Panic)] {
        jobs.schedule(WORK, key, Schedule::after(secs(1)), &fails(1, how)).await.unwrap();
    }
    world.pass(5).await;
    for key in ["error", "busy", "panic"] {
        assert_eq!(past(&jobs, key).await, ["1 retrying", "1 finished"], "{key}");
    }
}

async fn a_job_that_keeps_failing_has_twenty_attempts_in_about_three_days(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.builder().start().await.unwrap();
    jobs.schedule(WORK, "a", Schedule::after(secs(1)), &fails(99, How::Error)).await.unwrap();
    while let Some(due) = info(&jobs, "a").await.due_time() {
        world.jump(due.duration_since(world.timers.wall_time()).unsigned_abs()).await;
    }
    let times = world.log.times();
    assert_eq!((times.len(), state(&jobs, "a").await), (20, Some(JobState::Failed)));
    assert!((2 * 86_400..=4 * 86_400 + 2000).contains(&times[19]), "{times:?}");
}

async fn retries_cost_a_repeating_job_none_of_its_occurrences(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.builder().start().await.unwrap();
    let slow_to_mend = fails(1, How::RetryAfter(25));
    jobs.declare(WORK, "rate", 1, Schedule::every(secs(10)), &slow_to_mend).await.unwrap();
    jobs.declare(WORK, "delay", 1, Schedule::fixed_delay(secs(10)), &slow_to_mend).await.unwrap();
    world.pass(46).await;
    let rate =
        ["10 retrying", "20 retrying", "30 retrying", "10 finished", "40 retrying", "20 finished"];
    assert_eq!(past(&jobs, "rate").await, rate);
    // A fixed delay counts from the end of the latest attempt, which at 35 is a retry.
    let delay = world.log.map(|it| (it.key == "delay").then_some((it.at, it.due)));
    let delay = Vec::from_iter(delay.into_iter().flatten());
    assert_eq!(delay, [(10, 10), (20, 20), (30, 30), (35, 10), (45, 45), (45, 20)]);
    let job = info(&jobs, "rate").await;
    assert_eq!((job.state(), job.error()), (JobState::Retrying, Some("attempt 1 failed")));
}

async fn a_payload_of_a_newer_shape_waits_for_a_replica_that_can_read_it(kind: Kind) {
    let world = World::new(kind).await;
    let (old, newer) = (world.builder().start().await.unwrap(), JobName::<u32>::new("work"));
    old.schedule(newer, "a", Schedule::after(secs(1)), &7).await.unwrap();
    for _ in 0..30 {
        world.jump(HOUR).await;
    }
    let job = info(&old, "a").await;
    assert_eq!((job.state(), job.attempts()), (JobState::Scheduled, 0));
    assert!(job.error().unwrap().starts_with("the payload does not decode"));
    let reason = format!("{:?}", old.why_waiting(WORK, "a").await.unwrap());
    assert!(reason.starts_with("Some(Unreadable(\"the payload does not decode"), "{reason}");
    assert!(world.log.events().iter().all(|it| it.starts_with("work/a#1 Unreadable")));
    assert_eq!(world.log.events().len(), 30);
    old.shutdown_now().await;

    let reads = async |run: Run<u32>| match (run.attempt(), *run.payload()) {
        (1, 7) => Ok(()),
        other => Err(JobError::permanent(format!("{other:?}"))),
    };
    let new = Jobs::builder(&world.timers, world.place.store()).handler(newer, reads);
    let new = new.start().await.unwrap();
    world.jump(5 * MINUTE).await;
    assert_eq!(
        (past(&new, "a").await, info(&new, "a").await.error()),
        (vec!["1 finished".into()], None)
    );
}

async fn jobs_that_hang_stop_no_other_name(kind: Kind) {
    let world = World::new(kind).await;
    let hanging = ["first", "second", "third"].map(JobName::<()>::new);
    let timers = world.timers.clone();
    let hang = move |_| {
        let wait = timers.sleep(9 * HOUR);
        wait.map(|_| Ok(()))
    };
    let builder = hanging.iter().fold(world.builder(), |it, &name| it.handler(name, hang.clone()));
    let jobs = builder.start().await.unwrap();
    for (name, share) in hanging.into_iter().zip([100, 50, 25]) {
        let store = |n: u32| jobs.schedule(name, &n.to_string(), Schedule::after(secs(1)), &());
        try_join_all((0..250).map(store)).await.unwrap();
        // It is behind them all.
        jobs.schedule(WORK, name.as_str(), Schedule::after(secs(2)).priority(9), &note(""))
            .await
            .unwrap();
        world.pass(3).await;
        let running = jobs.count(Query::in_state(JobState::Running).name(name)).await.unwrap();
        assert_eq!((running, state(&jobs, name.as_str()).await), (share, Some(JobState::Finished)));
    }
}

async fn a_nightly_job_that_hangs_times_out_and_the_next_night_runs(kind: Kind) {
    let world = World::new(kind).await;
    let (name, timers) = (JobName::<()>::new("nightly"), world.timers.clone());
    let hangs_on_the_first_night = move |run: Run<()>| {
        let wait = timers.sleep(if run.due_time() == at(60) { 999 * HOUR } else { secs(0) });
        wait.map(|_| Ok(()))
    };
    let jobs = world.builder().handler(name, hangs_on_the_first_night).start().await.unwrap();
    jobs.declare(name, "a", 1, Schedule::every(24 * HOUR).first(MINUTE), &()).await.unwrap();
    world.jump(MINUTE).await;
    world.jump(HOUR - secs(1)).await;
    assert_eq!(jobs.get(name, "a").await.unwrap().unwrap().error(), None);
    world.pass(1).await;
    let job = jobs.get(name, "a").await.unwrap().unwrap();
    let error = job.error().expect("it has timed out");
    assert!(error.contains("report_progress") && error.contains("timeout"), "{error}");
    for _ in 0..26 {
        world.jump(HOUR).await;
    }
    let history = jobs.history(History::of_job(name, "a")).await.unwrap();
    let second_night = history.runs().iter().filter(|it| it.due_time() == at(60) + 24 * HOUR);
    assert_eq!(Vec::from_iter(second_night.map(|it| it.outcome())), [RunOutcome::Finished]);
}

#[actix::test]
async fn progress_and_checkpoints_each_give_an_attempt_another_hour() {
    let (clock, timers) = manual_timers(START).await;
    let (name, sleeper) = (JobName::<()>::new("export"), timers.clone());
    let export = move |run: Run<()>| {
        let timers = sleeper.clone();
        async move {
            timers.sleep(50 * MINUTE).await;
            run.report_progress(1, 2);
            timers.sleep(50 * MINUTE).await;
            drop(run.save_checkpoint(&1));
            timers.sleep(9 * HOUR).map(|_| Ok(())).await
        }
    };
    let jobs = Jobs::builder(&timers, Store::memory()).handler(name, export).start().await.unwrap();
    jobs.schedule(name, "a", Schedule::after(secs(0)), &()).await.unwrap();
    for _ in 0..17 {
        clock.jump(secs(0)).await;
        clock.jump(10 * MINUTE).await;
    }
    let history = jobs.history(History::of_job(name, "a")).await.unwrap();
    assert_eq!(Vec::from_iter(history.runs().iter().map(|it| it.duration())), [Some(160 * MINUTE)]);
}

#[actix::test]
async fn a_blocking_job_that_never_returns_is_given_up_and_its_schedule_goes_on() {
    let clock = ManualClock::new().patience(Duration::from_millis(50));
    let timers = TimerActor::builder().clock(&clock).start().unwrap();
    let (name, starts) = (JobName::<()>::new("nightly"), Arc::new(AtomicUsize::new(0)));
    let ((_release, released), count) = (mpsc::channel::<()>(), starts.clone());
    let released = Mutex::new(released);
    let hangs_at_first = move |_| {
        if count.fetch_add(1, SeqCst) == 0 {
            released.lock().unwrap().recv().ok();
        }
        Ok(())
    };
    let jobs = Jobs::builder(&timers, Store::memory()).blocking_handler(name, hangs_at_first);
    let log = Log::default();
    let jobs =
        jobs.subscribe_events(actix::Actor::start(log.clone()).recipient()).start().await.unwrap();
    let job = async || jobs.get(name, "a").await.unwrap().unwrap();
    jobs.declare(name, "a", 1, Schedule::every(24 * HOUR).first(secs(0)), &()).await.unwrap();
    eventually("it has begun", async || starts.load(SeqCst) == 1).await;
    clock.jump(HOUR).await;
    eventually("it has timed out", async || log.events() == ["nightly/a#1 TimedOut"]).await;
    clock.jump(6 * HOUR).await;
    eventually("it is given up", async || job().await.failed_at().is_some()).await;
    assert!(job().await.error().unwrap().contains("may still be running"));
    clock.jump(17 * HOUR).await;
    eventually("the next has run", async || {
        job().await.last_outcome() == Some(RunOutcome::Finished)
    })
    .await;
    assert_eq!(starts.load(SeqCst), 2);
}

#[actix::test]
async fn blocking_jobs_that_hang_stop_no_other_name() {
    let timers = TimerActor::builder().start().unwrap();
    let [stuck, other] = ["stuck", "other"].map(JobName::<()>::new);
    let (_release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let jobs = Jobs::builder(&timers, Store::memory())
        .blocking_handler(stuck, move |_| Ok(released.lock().unwrap().recv()?))
        .blocking_handler(other, |_| Ok(()))
        .handler(JobName::<()>::new("async"), async |_| pending().await);
    let jobs = jobs.start().await.unwrap();
    let store = |n: u32| jobs.schedule(stuck, &n.to_string(), Schedule::after(secs(0)), &());
    try_join_all((0..2000).map(store)).await.unwrap();
    jobs.schedule(other, "a", Schedule::after(secs(0)), &()).await.unwrap();
    let finished = async || jobs.count(Query::in_state(JobState::Finished)).await == Ok(1);
    eventually("the other name has run", finished).await;
}

#[actix::test]
async fn only_so_many_occurrences_of_a_job_wait_for_a_retry() {
    let (clock, timers) = manual_timers(START).await;
    let jobs = Log::default().builder(&timers, Store::memory()).start().await.unwrap();
    let down = fails(99, How::RetryAfter(9999));
    jobs.declare(WORK, "a", 1, Schedule::every(secs(1)), &down).await.unwrap();
    clock.advance(secs(103)).await;
    let history = jobs.history(History::of_job(WORK, "a").limit(200)).await.unwrap();
    let outcomes = Vec::from_iter(history.runs().iter().map(|it| it.outcome()));
    assert_eq!(outcomes, [&[RunOutcome::Failed; 3][..], &[RunOutcome::Retrying; 100]].concat());
}

#[actix::test]
async fn a_locked_job_of_an_idle_name_does_not_hold_up_a_busy_one() {
    const BUSY: JobName<()> = JobName::new("busy");
    let world = World::new(Kind::Postgres).await;
    let timers = world.timers.clone();
    let hang = move |_| timers.sleep(9 * HOUR).map(Ok);
    let jobs = world.builder().handler(BUSY, hang).start().await.unwrap();
    let store = |n: u32, after| jobs.schedule(BUSY, &n.to_string(), Schedule::after(after), &());
    try_join_all((0..90).map(|n| store(n, secs(1)))).await.unwrap();
    jobs.schedule(WORK, "locked", Schedule::after(secs(2)), &note("")).await.unwrap();
    store(90, secs(3)).await.unwrap();
    let application = connect(&world.place.location).await;
    let lock = "BEGIN; SELECT FROM chime.jobs WHERE key = 'locked' FOR UPDATE";
    application.batch_execute(lock).await.unwrap();
    world.pass(9).await;
    assert_eq!(jobs.count(Query::in_state(JobState::Running)).await, Ok(91));
}
