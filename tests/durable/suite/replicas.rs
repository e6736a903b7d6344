//! Several replicas on one store: leases, shutdowns, and builds that differ.

use std::{
    collections::HashSet,
    sync::{Mutex, mpsc},
    time::Duration,
};

use actix_chime::{
    Cron, Pool, Schedule, Shutdown, TimerActor,
    durable::{ConcernKind, JobName, JobState, Jobs, Run, StoreError},
};
use futures::future::{join_all, try_join_all};

use crate::{
    place::{Kind, Place, eventually},
    world::*,
};

on_both_stores![
    the_runs_of_a_dead_replica_all_start_again_within_seconds,
    three_replicas_with_clocks_apart_run_each_occurrence_once,
    replicas_share_a_backlog_and_run_each_job_once,
    a_lease_is_renewed_during_a_graceful_shutdown,
    a_frozen_replica_is_taken_over_and_its_late_finish_refused,
    a_replica_does_not_take_over_its_own_run_when_the_clock_is_set,
    runs_missed_after_a_crash_follow_the_run_that_was_cut_short,
    a_job_with_an_unknown_name_waits_for_a_build_that_knows_it,
    a_shutdown_hands_back_what_outlasts_its_grace,
    a_blocking_job_that_outlasts_a_shutdown_keeps_its_lease,
    the_jobs_stop_with_their_timer_actor,
    a_job_in_an_unknown_zone_is_reported_and_looked_at_again,
    a_result_that_a_shutdown_cannot_record_is_counted_and_its_job_kept,
];

async fn three_replicas_with_clocks_apart_run_each_occurrence_once(kind: Kind) {
    let world = World::new(kind).await;
    let mut clocks = Vec::new();
    for wall in [START - secs(2), START, START + secs(2)] {
        let (clock, timers) = manual_timers(wall).await;
        let jobs = world.log.builder(&timers, world.place.store()).start().await.unwrap();
        let cron = Cron::new("*/5 * * * * *", "UTC").unwrap();
        let when = Schedule::cron(cron).first(START + secs(5)).until(START + secs(500));
        jobs.declare(WORK, "report", 0, when, &note("")).await.unwrap();
        clock.advance(Duration::ZERO).await;
        clocks.push(clock);
    }
    // Steps of 2.5 s, so that the replicas often wake together and sometimes do not.
    for _ in 0..204 {
        let step = Duration::from_millis(2500);
        world.jump(step).await;
        join_all(clocks.iter().map(|clock| clock.jump(step))).await;
    }
    assert_eq!(world.log.map(|seen| seen.due), Vec::from_iter((5..=500).step_by(5)));
}

async fn replicas_share_a_backlog_and_run_each_job_once(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, script) = (world.producer().await, note(""));
    let keys = Vec::from_iter((0..3000).map(|n| n.to_string()));
    let stores = keys.iter().map(|key| jobs.schedule(WORK, key, Schedule::after(secs(1)), &script));
    try_join_all(stores).await.unwrap();
    let _replicas = join_all((0..3).map(|_| world.start())).await;
    world.pass(3).await;
    let ran = world.log.keys();
    assert_eq!((ran.len(), HashSet::<_>::from_iter(ran)), (keys.len(), HashSet::from_iter(keys)));
}

async fn a_lease_is_renewed_during_a_graceful_shutdown(kind: Kind) {
    let world = World::new(kind).await;
    let holder = world.builder().lease(secs(2)).start().await.unwrap();
    holder.schedule(WORK, "long", Schedule::after(secs(0)), &takes(10)).await.unwrap();
    holder.schedule(WORK, "next", Schedule::after(secs(3)), &note("")).await.unwrap();
    world.settle().await;
    let rival = Log::default();
    let builder = rival.builder(&world.timers, world.place.store());
    builder.lease(secs(2)).poll(secs(1)).start().await.unwrap();
    world.pass(1).await;

    let stopping = holder.shutdown(secs(60));
    world.pass(5).await;
    // Jobs that are finishing may still store others.
    holder.schedule(WORK, "follow-up", Schedule::after(secs(1)), &note("")).await.unwrap();
    world.pass(9).await;
    assert!(stopping.await.is_empty());
    assert_eq!(world.log.events(), ["work/long#1 Finished"]);
    assert_eq!(rival.keys(), ["next", "follow-up"]);
}

/// A replica whose clock stands still does nothing, as if its process were frozen.
async fn a_frozen_replica_is_taken_over_and_its_late_finish_refused(kind: Kind) {
    let world = World::new(kind).await;
    let ((frozen_clock, timers), frozen) = (manual_timers(START).await, Log::default());
    let holder = frozen.builder(&timers, world.place.store()).lease(secs(2)).start().await.unwrap();
    holder.schedule(WORK, "key", Schedule::after(secs(0)), &takes(10)).await.unwrap();
    frozen_clock.advance(Duration::ZERO).await;

    let rival = world.builder().lease(secs(2)).start().await.unwrap();
    world.pass(3).await;
    assert_eq!(world.log.map(|seen| (seen.at, seen.attempt)), [(2, 2)]);
    assert_eq!(world.log.map(|seen| seen.id), frozen.map(|seen| seen.id));

    let stopping = holder.shutdown(secs(60));
    frozen_clock.jump(secs(10)).await;
    stopping.await;
    eventually("the holder is told", async || !frozen.events().is_empty()).await;
    assert_eq!(frozen.events(), ["work/key#1 LeaseLost"]);
    assert_eq!(state(&rival, "key").await, Some(JobState::Running));
    world.pass(10).await;
    assert_eq!(world.log.events(), ["work/key TakenOver", "work/key#2 Finished"]);
}

/// The store's clock passes the lease before the replica's says that it is time to renew, as it
/// does after a suspend or a long wait for a lock.
async fn a_replica_does_not_take_over_its_own_run_when_the_clock_is_set(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    jobs.schedule(WORK, "long", Schedule::after(secs(0)), &takes(20)).await.unwrap();
    world.pass(1).await;
    world.clock.set_wall_time(START + secs(3601)).await;
    jobs.schedule(WORK, "other", Schedule::after(secs(0)), &note("")).await.unwrap();
    world.pass(25).await;
    assert_eq!(world.log.events(), ["work/other#1 Finished", "work/long#1 Finished"]);
}

async fn runs_missed_after_a_crash_follow_the_run_that_was_cut_short(kind: Kind) {
    let world = World::new(kind).await;
    let (dead_clock, timers) = manual_timers(START).await;
    let dead = Log::default().builder(&timers, world.place.store()).start().await.unwrap();
    dead.schedule(WORK, "key", Schedule::every(secs(100)).first(secs(0)), &takes(1)).await.unwrap();
    dead_clock.advance(Duration::ZERO).await;

    world.jump(secs(350)).await;
    let _jobs = world.start().await;
    world.pass(5).await;
    assert_eq!(world.log.map(|it| (it.due, it.at, it.missed)), [(0, 350, 0), (300, 351, 2)]);
}

async fn a_job_with_an_unknown_name_waits_for_a_build_that_knows_it(kind: Kind) {
    const NEW: JobName<u8> = JobName::new("new");
    let world = World::new(kind).await;
    let old = world.start().await;
    old.schedule(NEW, "key", Schedule::after(secs(1)).priority(-9), &1).await.unwrap();
    old.schedule(WORK, "key", Schedule::after(secs(9)), &note("")).await.unwrap();
    world.pass(20).await;
    assert_eq!(world.log.events(), ["new NoHandler", "work/key#1 Finished"]);
    let kept = old.get(NEW, "key").await.unwrap().unwrap();
    assert_eq!((kept.state(), kept.attempts()), (JobState::Scheduled, 0));

    let _new = world.builder().handler(NEW, async |_| Ok(())).start().await.unwrap();
    world.settle().await;
    assert_eq!(world.log.events()[2..], ["new/key#1 Finished"]);
}

async fn a_shutdown_hands_back_what_outlasts_its_grace(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start_with(Pool::builder().workers(2)).await;
    for (key, at, seconds) in [("short", 0, 3), ("long", 1, 10), ("queued", 2, 0)] {
        jobs.schedule(WORK, key, Schedule::after(secs(at)), &takes(seconds)).await.unwrap();
    }
    world.pass(2).await;
    let (first, again) = (jobs.shutdown(secs(3)), jobs.shutdown(Duration::MAX));
    world.pass(3).await;
    let left = first.await;
    assert_eq!((left.interrupted(), left.running(), left.unrecorded()), (1, 0, 0));
    assert_eq!((again.await, jobs.shutdown_now().await), (left, left));
    assert_eq!(world.log.events(), ["work/short#1 Finished", "work/long#1 Dropped(ShutDown)"]);

    // It runs again at once, though its policy allows one attempt only.
    let _next = world.start_with(Pool::builder().workers(1)).await;
    world.pass(11).await;
    let runs = world.log.map(|seen| format!("{}#{} at {}", seen.key, seen.attempt, seen.at));
    assert_eq!(runs, ["short#1 at 0", "long#1 at 1", "long#2 at 5", "queued#1 at 15"]);
}

async fn a_blocking_job_that_outlasts_a_shutdown_keeps_its_lease(kind: Kind) {
    let (place, timers) = (Place::new(kind).await, TimerActor::builder().start().unwrap());
    let ((release, gate), (begin, began)) = (mpsc::channel::<()>(), mpsc::channel());
    let gate = Mutex::new(gate);
    let stuck = move |_: Run<Script>| {
        begin.send(())?;
        Ok(gate.lock().unwrap().recv()?)
    };
    let builder = Jobs::builder(&timers, place.store()).lease(secs(1));
    let jobs = builder.blocking_handler(WORK, stuck).start().await.unwrap();
    jobs.schedule(WORK, "key", Schedule::after(secs(0)), &note("")).await.unwrap();
    eventually("it starts", async || began.try_recv().is_ok()).await;
    for _ in 0..2 {
        assert_eq!(jobs.shutdown_now().await.running(), 1);
    }

    let sql = place.sql().await;
    let leased_until = match kind {
        Kind::Sqlite => "SELECT wake_at FROM jobs",
        Kind::Postgres => "SELECT (extract(epoch FROM wake_at) * 1e6)::bigint FROM jobs",
    };
    let before = sql.number(leased_until).await;
    eventually("the lease is renewed", async || sql.number(leased_until).await > before).await;
    release.send(()).unwrap();
    let finished = "SELECT count(*) FROM jobs WHERE state = 'finished'";
    eventually("its end is recorded", async || sql.number(finished).await == 1).await;
}

async fn the_jobs_stop_with_their_timer_actor(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    jobs.schedule(WORK, "key", Schedule::after(secs(9)), &note("")).await.unwrap();
    world.timers.send(Shutdown).await.unwrap();
    eventually("it stops", async || jobs.get(WORK, "key").await == Err(StoreError::ShutDown)).await;
    assert_eq!(world.sql.rows().await, 1);
}

async fn a_job_in_an_unknown_zone_is_reported_and_looked_at_again(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    let when = Schedule::cron(Cron::new("2 * * * * *", "Europe/Berlin").unwrap());
    jobs.schedule(WORK, "key", when, &note("")).await.unwrap();
    world.sql.execute("UPDATE definitions SET spec = replace(spec, 'Berlin', 'Atlantis')").await;
    world.pass(5).await;
    assert!(info(&jobs, "key").await.error().unwrap().contains("Atlantis"));
    world.sql.execute("UPDATE definitions SET spec = replace(spec, 'Atlantis', 'Berlin')").await;
    world.pass(10).await;
    assert_eq!(world.log.map(|seen| (seen.due, seen.at)), [(2, 12)]);
    assert!(world.log.events()[0].starts_with("work/key StoreFailed"));
}

async fn a_result_that_a_shutdown_cannot_record_is_counted_and_its_job_kept(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.builder().lease(secs(6)).start().await.unwrap();
    jobs.schedule(WORK, "key", Schedule::after(secs(0)), &takes(1)).await.unwrap();
    world.settle().await;
    world.sql.execute("ALTER TABLE jobs RENAME TO away").await;
    world.pass(1).await;
    assert_eq!(jobs.shutdown_now().await.unrecorded(), 1);
    world.sql.execute("ALTER TABLE away RENAME TO jobs").await;

    let next = world.builder().max_takeovers(0).start().await.unwrap();
    world.pass(6).await;
    assert_eq!((state(&next, "key").await, world.log.times()), (Some(JobState::Failed), vec![0]));
}

#[cfg(target_os = "linux")]
#[actix::test]
async fn a_replica_is_named_after_its_host_unless_it_is_given_a_name() {
    let world = World::new(Kind::Sqlite).await;
    let of_kernel = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let host = std::env::var("HOSTNAME").unwrap_or(of_kernel.trim().into());
    let jobs = world.producer().await;
    eventually("it has checked in", async || !jobs.replicas().await.unwrap().is_empty()).await;
    assert_eq!(jobs.replicas().await.unwrap()[0].name(), format!("{host}:{}", std::process::id()));
}

async fn the_runs_of_a_dead_replica_all_start_again_within_seconds(kind: Kind) {
    let world = World::new(kind).await;
    let (frozen_clock, frozen) = manual_timers(START).await;
    let dead = Log::default().builder(&frozen, world.place.store()).start().await.unwrap();
    let store = |n: u32| dead.schedule(WORK, &n.to_string(), Schedule::after(secs(0)), &takes(99));
    try_join_all((0..100).map(store)).await.unwrap();
    frozen_clock.advance(Duration::ZERO).await;
    let jobs = world.builder().start().await.unwrap();
    world.advance(36).await;
    let times = world.log.times();
    assert_eq!((times.len(), &times[..2], times.last()), (100, &[30, 31][..], Some(&35)));
    // One crash is no sign that the jobs are at fault.
    let health = jobs.health().await;
    assert!(health.concerns().iter().all(|it| it.kind != ConcernKind::AttemptsFailing));
}
