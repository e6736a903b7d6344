//! Running, moving and backfilling a job never repeat a run, nor lose one in silence.

use std::time::Duration;

use actix_chime::{
    Cron, Missed, Repeating, Schedule, When,
    durable::{Acted, Action, JobName, JobState, Jobs, Query},
};

use crate::{place::Kind, world::*};

on_both_stores!(
    running_a_job_that_runs_once_moves_its_run,
    a_run_that_is_moved_earlier_does_not_run_at_its_own_time_too,
    the_runs_that_a_move_passes_over_are_recorded_as_skipped,
    a_backfill_that_is_refused_leaves_the_one_under_way,
    a_backfill_passes_the_pause_that_its_job_had_and_obeys_a_later_one,
    a_backfill_runs_the_occurrences_of_a_pause_and_resuming_does_not_repeat_them,
    an_old_retry_is_not_taken_for_the_next_run_nor_hurried_twice,
    an_edit_keeps_a_run_that_was_put_off,
    retiring_leaves_the_jobs_of_another_service,
);

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

/// The first 06:00 after the start.
const SIX: i64 = 18 * HOUR;

fn daily() -> When<Repeating> {
    Schedule::cron(Cron::new("0 6 * * *", "UTC").unwrap())
}

async fn pass_hours(world: &World, hours: u32) {
    for _ in 0..hours {
        world.jump(Duration::from_secs(3600)).await;
    }
}

async fn change(jobs: &Jobs, key: &str, action: Action) {
    assert_eq!(jobs.act(WORK, key, action).await, Ok(Acted::Changed), "{action:?}");
}

async fn running_a_job_that_runs_once_moves_its_run(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    for key in ["plain", "paused"] {
        jobs.schedule(WORK, key, Schedule::after(secs(7 * 86_400)), &note("")).await.unwrap();
    }
    change(&jobs, "paused", Action::Pause).await;
    for key in ["plain", "paused"] {
        change(&jobs, key, Action::RunNow).await;
        world.settle().await;
        assert_eq!(state(&jobs, key).await, Some(JobState::Finished));
    }
    world.jump(secs(8 * 86_400)).await;
    assert_eq!(world.log.times(), [0, 0]);
}

async fn a_run_that_is_moved_earlier_does_not_run_at_its_own_time_too(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, two) = (world.start().await, SIX - 4 * HOUR);
    jobs.declare(WORK, "key", 1, daily(), &note("")).await.unwrap();
    change(&jobs, "key", Action::Reschedule(at(SIX + 3 * DAY))).await;
    change(&jobs, "key", Action::Reschedule(at(two))).await;
    assert_eq!(info(&jobs, "key").await.next_times(2), [at(two), at(SIX + DAY)]);
    pass_hours(&world, 15).await;
    // Neither the same call again nor a deploy brings the old time back.
    assert_eq!(jobs.act(WORK, "key", Action::Reschedule(at(two))).await, Ok(Acted::Unchanged));
    jobs.schedule(WORK, "key", daily().missed(Missed::Burst(9)), &note("")).await.unwrap();
    pass_hours(&world, 28).await;
    assert_eq!(past(&jobs, "key").await, [two, SIX + DAY].map(|due| format!("{due} finished")));
}

async fn the_runs_that_a_move_passes_over_are_recorded_as_skipped(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, later) = (world.start().await, SIX + 5 * DAY);
    let rate = Schedule::every(secs(86_400)).first(at(SIX));
    for (key, when) in [("calendar", daily()), ("rate", rate), ("edited", daily())] {
        jobs.declare(WORK, key, 1, when, &note("")).await.unwrap();
        change(&jobs, key, Action::Reschedule(at(later))).await;
    }
    world.jump(secs((SIX + 2 * DAY) as u64)).await;
    jobs.declare(WORK, "edited", 2, Schedule::every(secs(999 * 86_400)), &note("")).await.unwrap();
    assert_eq!(past(&jobs, "edited").await, [format!("{} skipped x2", SIX + DAY)]);
    jobs.cancel(WORK, "edited").await.unwrap();
    for _ in 0..4 {
        world.jump(secs(86_400)).await;
    }
    for key in ["calendar", "rate"] {
        let expected = [
            format!("{} skipped x5", SIX + DAY),
            format!("{later} finished"),
            format!("{} finished", later + DAY),
        ];
        assert_eq!(past(&jobs, key).await, expected, "{key}");
    }
    assert_eq!(world.log.map(|it| it.missed), [5, 5, 0, 0]);
}

async fn a_backfill_that_is_refused_leaves_the_one_under_way(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    jobs.declare(WORK, "key", 1, daily(), &note("")).await.unwrap();
    change(&jobs, "key", Action::backfill(at(-3 * DAY)..=at(0), secs(1))).await;
    for (range, why) in
        [(at(-2)..=at(-1), "EmptyRange"), (at(-9 * DAY)..=at(0), "BackfillUnderWay")]
    {
        let acted = jobs.act(WORK, "key", Action::backfill(range, secs(1))).await.unwrap();
        assert_eq!(format!("{acted:?}"), format!("Refused({why})"));
    }
    world.pass(9).await;
    assert_eq!(world.log.map(|it| it.due), [3, 2, 1].map(|days| SIX - days * DAY));
}

async fn a_backfill_passes_the_pause_that_its_job_had_and_obeys_a_later_one(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    jobs.declare(WORK, "key", 1, Schedule::every(secs(2)), &fails(1, How::RetryAfter(1)))
        .await
        .unwrap();
    change(&jobs, "key", Action::Pause).await;
    change(&jobs, "key", Action::backfill(at(-4)..=at(-2), secs(0))).await;
    world.pass(5).await;
    assert_eq!(
        past(&jobs, "key").await,
        ["-4 retrying", "-4 finished", "-2 retrying", "-2 finished"]
    );
    assert_eq!(state(&jobs, "key").await, Some(JobState::Paused));

    jobs.declare(WORK, "later", 1, daily(), &note("")).await.unwrap();
    change(&jobs, "later", Action::Pause).await;
    change(&jobs, "later", Action::backfill(at(-3 * DAY)..=at(0), secs(2))).await;
    world.settle().await;
    change(&jobs, "later", Action::Resume).await;
    change(&jobs, "later", Action::Pause).await;
    world.pass(5).await;
    assert_eq!(past(&jobs, "later").await.len(), 1);
}

async fn a_backfill_runs_the_occurrences_of_a_pause_and_resuming_does_not_repeat_them(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    jobs.declare(WORK, "key", 1, daily(), &note("")).await.unwrap();
    change(&jobs, "key", Action::Pause).await;
    world.jump(secs(3 * 86_400)).await;
    change(&jobs, "key", Action::backfill(at(DAY)..=at(9 * DAY), secs(0))).await;
    world.pass(1).await;
    change(&jobs, "key", Action::Resume).await;
    world.jump(secs(86_400)).await;
    let line = |day, outcome| format!("{} {outcome}", SIX + day * DAY);
    let expected =
        [line(0, "paused x1"), line(1, "finished"), line(2, "finished"), line(3, "finished")];
    assert_eq!(past(&jobs, "key").await, expected);
}

async fn an_old_retry_is_not_taken_for_the_next_run_nor_hurried_twice(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, script) =
        (world.start().await, Script { takes: 2, ..fails(1, How::RetryAfter(600)) });
    jobs.declare(WORK, "key", 1, Schedule::every(secs(10)), &script).await.unwrap();
    world.pass(23).await;
    change(&jobs, "key", Action::Reschedule(at(90))).await;
    for expected in [Acted::Changed, Acted::Unchanged] {
        assert_eq!(jobs.act(WORK, "key", Action::RunNow).await, Ok(expected));
        world.settle().await;
    }
    world.pass(12).await;
    assert_eq!(world.log.map(|it| (it.due, it.at)), [(10, 10), (20, 20), (10, 23)]);
}

async fn an_edit_keeps_a_run_that_was_put_off(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, nine) = (world.start().await, SIX + 3 * HOUR);
    jobs.schedule(WORK, "key", daily(), &note("old")).await.unwrap();
    change(&jobs, "key", Action::Reschedule(at(nine))).await;
    pass_hours(&world, 19).await;
    jobs.schedule(WORK, "key", daily(), &note("new")).await.unwrap();
    pass_hours(&world, 23).await;
    assert_eq!(
        world.log.map(|it| (it.at, it.note)),
        [nine, SIX + DAY].map(|at| (at, "new".into()))
    );
}

async fn retiring_leaves_the_jobs_of_another_service(kind: Kind) {
    let world = World::new(kind).await;
    let (theirs, other) = (JobName::<()>::new("invoices"), world.producer().await);
    other.declare(theirs, "monthly", 1, daily(), &()).await.unwrap();
    other.declare(WORK, "dropped", 1, daily(), &note("")).await.unwrap();
    let jobs = world.start().await;
    assert_eq!(jobs.retire(Query::all(), 2).await, Ok(1));
    assert_eq!(jobs.get(theirs, "monthly").await.unwrap().unwrap().state(), JobState::Scheduled);
    assert_eq!(jobs.retire(Query::all().name(theirs), 2).await, Ok(1));
}
