//! What somebody on call does to jobs.

use actix::Actor;
use actix_chime::{
    Cron, Missed, Retry, Schedule,
    durable::{
        Acted, Action, JobName, JobState, Jobs, Query, Refusal, Scope, StoreError, Stored,
        WaitReason,
    },
};
use futures::future::try_join_all;

use crate::{
    child::{Child, SLEEP},
    place::{Kind, Place, eventually},
    world::*,
};

on_both_stores![
    a_pause_outlasts_a_restart_and_a_new_declaration,
    a_paused_attempt_ends_and_its_retry_waits,
    a_pause_holds_for_its_scope_and_no_other,
    a_pause_holds_in_another_process,
    running_now_leaves_a_schedule_as_it_is_and_moves_an_only_run,
    running_now_brings_a_retry_forward_and_passes_the_jobs_own_pause,
    a_backfill_runs_each_past_occurrence_at_its_pace,
    a_backfill_follows_a_calendar_and_can_be_stopped,
    time_and_priority_change_without_the_payload,
    an_action_that_does_not_apply_says_so_and_changes_nothing,
    a_call_named_after_an_action_publishes_it_if_it_changed_the_job,
    a_bulk_action_counts_what_it_changed,
    a_retired_job_stays_retired_through_a_rolling_deploy,
    a_retired_job_stays_retired_when_the_first_release_rewrites_it,
    an_extra_run_that_waits_holds_up_no_occurrence_and_obeys_a_later_pause,
    a_backfill_ends_with_an_edit_and_a_repeated_move_runs_nothing_twice,
];

const OTHER: JobName<Script> = JobName::new("other");

async fn act(jobs: &Jobs, key: &str, action: Action) -> Acted {
    jobs.act(WORK, key, action).await.unwrap()
}

/// It changes the job the first time, and not the second.
async fn act_twice(world: &World, jobs: &Jobs, key: &str, action: Action) {
    for expected in [Acted::Changed, Acted::Unchanged] {
        assert_eq!(act(jobs, key, action).await, expected, "{action:?}");
        world.settle().await;
    }
}

fn acted(world: &World) -> Vec<String> {
    world.log.events().into_iter().filter(|event| event.contains("Acted")).collect()
}

async fn a_pause_outlasts_a_restart_and_a_new_declaration(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, every) =
        (world.start().await, || Schedule::every(secs(10)).missed(Missed::Burst(2)));
    jobs.declare(WORK, "key", 1, every(), &note("old")).await.unwrap();
    world.pass(10).await;
    act_twice(&world, &jobs, "key", Action::Pause).await;
    jobs.shutdown_now().await;

    let jobs = world.start().await;
    jobs.declare(WORK, "key", 2, every(), &note("new")).await.unwrap();
    world.jump(secs(45)).await;
    let job = info(&jobs, "key").await;
    assert_eq!(
        (job.state(), job.paused_at(), world.log.times()),
        (JobState::Paused, Some(at(10)), vec![10])
    );
    assert_eq!(jobs.why_waiting(WORK, "key").await, Ok(Some(WaitReason::Paused)));
    act_twice(&world, &jobs, "key", Action::Resume).await;
    world.pass(5).await;
    assert_eq!(
        past(&jobs, "key").await,
        ["10 finished", "20 paused x2", "40 finished", "50 finished", "60 finished"]
    );
    assert_eq!(
        acted(&world),
        ["Pause", "Resume"].map(|it| format!("work/key Acted {{ action: {it}, group: None }}"))
    );
}

async fn a_paused_attempt_ends_and_its_retry_waits(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, when) = (world.start().await, || Schedule::after(secs(0)).retry(Retry::attempts(2)));
    jobs.schedule(WORK, "key", when(), &Script { takes: 2, ..fails(1, How::RetryAfter(1)) })
        .await
        .unwrap();
    world.settle().await;
    act_twice(&world, &jobs, "key", Action::Pause).await;
    world.pass(9).await;
    assert_eq!(
        (world.log.ended(), state(&jobs, "key").await),
        (vec![("key".into(), false)], Some(JobState::Paused))
    );
    jobs.schedule(WORK, "key", when(), &note("")).await.unwrap();
    world.pass(1).await;
    act_twice(&world, &jobs, "key", Action::Resume).await;
    world.settle().await;
    assert_eq!(world.log.times(), [0, 10]);
}

async fn a_pause_holds_for_its_scope_and_no_other(kind: Kind) {
    let world = World::new(kind).await;
    let log = world.log.clone();
    let timers = world.timers.clone();
    let jobs = world
        .builder()
        .handler(OTHER, move |run| log.clone().act(timers.clone(), run))
        .start()
        .await
        .unwrap();
    let (all, everybody) = (Scope::all, ["other", "other a", "work", "work a", "work b"]);
    for (scope, expected) in [
        (all(), &[][..]),
        (all().name(WORK), &["other", "other a"]),
        (all().group("a"), &["other", "work", "work b"]),
        (all().name(WORK).group("a"), &["other", "other a", "work", "work b"]),
    ] {
        let before = world.log.keys().len();
        let ran = || {
            let mut keys = world.log.keys().split_off(before);
            keys.sort();
            keys
        };
        assert_eq!(
            [jobs.pause(scope.clone()).await, jobs.pause(scope.clone()).await],
            [Ok(true), Ok(false)]
        );
        for key in everybody {
            let name = if key.starts_with("work") { WORK } else { OTHER };
            let when = key
                .split(' ')
                .skip(1)
                .fold(Schedule::after(secs(1)), |when, group| when.group(group));
            jobs.schedule(name, key, when, &note("")).await.unwrap();
        }
        world.pass(7).await;
        assert_eq!(ran(), expected);
        assert_eq!(jobs.pauses().await.unwrap(), std::slice::from_ref(&scope));
        assert_eq!(
            jobs.why_waiting(WORK, "work a").await,
            Ok(Some(WaitReason::PausedWith(scope.clone())))
        );
        assert_eq!(jobs.resume(scope.clone()).await, Ok(true));
        world.settle().await;
        assert_eq!(
            (ran(), jobs.resume(scope).await),
            (everybody.map(String::from).into(), Ok(false))
        );
    }
    assert_eq!((acted(&world).len(), jobs.pauses().await), (8, Ok(Vec::new())));
    assert_eq!(jobs.pause(all().group("")).await, Err(StoreError::InvalidGroup));
    assert_eq!(jobs.pause(all().name("")).await, Err(StoreError::InvalidName));

    jobs.declare(WORK, "series", 0, Schedule::every(secs(10)), &note("")).await.unwrap();
    jobs.pause(all()).await.unwrap();
    world.jump(secs(35)).await;
    jobs.resume(all()).await.unwrap();
    world.settle().await;
    assert_eq!(past(&jobs, "series").await, ["38 paused x2", "58 finished"]);
}

async fn a_pause_holds_in_another_process(kind: Kind) {
    let (place, timers) =
        (Place::new(kind).await, actix_chime::TimerActor::builder().start().unwrap());
    let mut child = Child::replica(&place.location).await;
    let jobs = Jobs::builder(&timers, place.store()).start().await.unwrap();
    jobs.pause(Scope::all().name(SLEEP)).await.unwrap();
    child.write("add held 0 0\n");
    child.awaits("stored held").await;
    child.kill().await;
    let second = Child::replica(&place.location).await;
    tokio::time::sleep(secs(1)).await;
    assert_eq!([child.said("began "), second.said("began ")].concat(), [""; 0]);
    jobs.resume(Scope::all().name(SLEEP)).await.unwrap();
    eventually("it runs", async || second.said("ended ") == ["held"]).await;
}

async fn running_now_leaves_a_schedule_as_it_is_and_moves_an_only_run(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    jobs.declare(WORK, "series", 0, Schedule::every(secs(10)).limit(2), &takes(3)).await.unwrap();
    jobs.schedule(WORK, "once", Schedule::after(secs(12)), &takes(3)).await.unwrap();
    world.pass(10).await;
    // One is asked for at the very time of an occurrence, and the other shortly before its only one.
    act_twice(&world, &jobs, "series", Action::RunNow).await;
    act_twice(&world, &jobs, "once", Action::RunNow).await;
    world.pass(20).await;
    let runs = |key| Vec::from_iter(world.log.map(|it| it).into_iter().filter(|it| it.key == key));
    assert_eq!(
        Vec::from_iter(runs("series").iter().map(|it| (it.due, it.at))),
        [(10, 10), (10, 13), (20, 20)]
    );
    assert_ne!(runs("series")[0].id, runs("series")[1].id);
    assert_eq!(past(&jobs, "once").await, ["10 finished"]);
}

async fn running_now_brings_a_retry_forward_and_passes_the_jobs_own_pause(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, when) = (world.start().await, Schedule::after(secs(0)).retry(Retry::attempts(3)));
    jobs.schedule(WORK, "retrying", when, &fails(1, How::RetryAfter(600))).await.unwrap();
    jobs.declare(WORK, "paused", 0, Schedule::every(secs(2)), &note("")).await.unwrap();
    act_twice(&world, &jobs, "paused", Action::Pause).await;
    world.pass(5).await;
    for key in ["retrying", "paused"] {
        assert_eq!(act(&jobs, key, Action::RunNow).await, Acted::Changed);
        world.pass(3).await;
    }
    assert_eq!(
        world.log.map(|it| format!("{} {} #{}", it.key, it.at, it.attempt)),
        ["retrying 0 #1", "retrying 5 #2", "paused 8 #1"]
    );
    assert_eq!(state(&jobs, "paused").await, Some(JobState::Paused));
}

async fn a_backfill_runs_each_past_occurrence_at_its_pace(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    jobs.declare(WORK, "key", 0, Schedule::every(secs(10)), &takes(1)).await.unwrap();
    world.pass(12).await;
    act_twice(&world, &jobs, "key", Action::backfill(at(-25)..=at(99), secs(4))).await;
    world.pass(5).await;
    assert_eq!(info(&jobs, "key").await.backfill_next(), Some(at(0)));
    jobs.shutdown_now().await;
    let _jobs = world.start().await;
    world.pass(14).await;
    // The occurrence at 20 s and a run of the backfill meet, and neither is skipped.
    assert_eq!(
        world.log.map(|it| (it.due, it.at)),
        [(10, 10), (-20, 12), (-10, 16), (20, 20), (0, 21), (10, 25), (30, 30)]
    );
    let ids = world.log.map(|it| it.id);
    assert_eq!(ids[0], ids[5]);
}

async fn a_backfill_follows_a_calendar_and_can_be_stopped(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, day) = (world.start().await, 86_400);
    jobs.declare(WORK, "key", 0, Schedule::cron(Cron::new("0 2 * * *", "UTC").unwrap()), &note(""))
        .await
        .unwrap();
    act_twice(&world, &jobs, "key", Action::backfill(at(-30 * day)..=at(0), secs(1))).await;
    world.pass(2).await;
    act_twice(&world, &jobs, "key", Action::StopBackfill).await;
    world.pass(2).await;
    assert_eq!(world.log.map(|it| it.due), [-30, -29, -28].map(|days| days * day + 14 * 3600));
}

async fn time_and_priority_change_without_the_payload(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start_with(actix_chime::Pool::builder().workers(1)).await;
    for key in ["first", "second"] {
        jobs.schedule(WORK, key, Schedule::after(secs(600)), &note(key)).await.unwrap();
        act_twice(&world, &jobs, key, Action::Reschedule(at(2))).await;
    }
    act_twice(&world, &jobs, "second", Action::SetPriority(-1)).await;
    jobs.declare(WORK, "series", 0, Schedule::every(secs(10)).group("a"), &note("series"))
        .await
        .unwrap();
    act_twice(&world, &jobs, "series", Action::Reschedule(at(3))).await;
    act_twice(&world, &jobs, "series", Action::SetPriority(7)).await;
    world.pass(14).await;
    assert_eq!(
        world.log.map(|it| format!("{} {}", it.note, it.at)),
        ["second 2", "first 2", "series 3", "series 13"]
    );
    let never = jobs.act(WORK, "series", Action::Reschedule(jiff::Timestamp::MAX)).await;
    assert!(matches!(never, Err(StoreError::Schedule(_))), "{never:?}");
}

async fn an_action_that_does_not_apply_says_so_and_changes_nothing(kind: Kind) {
    use Action::*;
    let world = World::new(kind).await;
    let (jobs, backfill) = (world.start().await, Action::backfill(at(-9)..=at(0), secs(0)));
    for (key, script) in
        [("finished", note("")), ("failed", fails(1, How::Permanent)), ("running", takes(9))]
    {
        jobs.schedule(WORK, key, Schedule::after(secs(0)), &script).await.unwrap();
    }
    world.settle().await;
    let (before, later) = (jobs.list(Query::all()).await.unwrap(), Reschedule(at(5)));
    for (key, expected, actions) in [
        (
            "absent",
            Acted::NotFound,
            &[
                Pause,
                Resume,
                RunNow,
                backfill,
                later,
                SetPriority(1),
                Retry,
                Dismiss,
                Cancel,
                Delete,
            ][..],
        ),
        (
            "finished",
            Acted::WrongState(JobState::Finished),
            &[Pause, RunNow, later, SetPriority(1), Retry, Dismiss, Cancel],
        ),
        ("failed", Acted::WrongState(JobState::Failed), &[Pause, RunNow, later, Cancel]),
        ("running", Acted::WrongState(JobState::Running), &[later, Retry, Dismiss]),
        ("running", Acted::Refused(Refusal::NoPastTimes), &[backfill]),
        ("running", Acted::Unchanged, &[Resume, RunNow, SetPriority(0), StopBackfill]),
    ] {
        for &action in actions {
            assert_eq!(act(&jobs, key, action).await, expected, "{action:?} on {key}");
        }
    }
    world.settle().await;
    assert_eq!(
        (jobs.list(Query::all()).await.unwrap().jobs(), acted(&world)),
        (before.jobs(), Vec::new())
    );
}

async fn a_call_named_after_an_action_publishes_it_if_it_changed_the_job(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    for (key, delay) in [("Cancel", 60), ("Retry", 0), ("Dismiss", 0), ("Delete", 0)] {
        let when = Schedule::after(secs(delay));
        jobs.schedule(WORK, key, when, &fails(1, How::Permanent)).await.unwrap();
    }
    world.settle().await;
    jobs.shutdown_now().await;

    let events = world.log.clone().start().recipient();
    let jobs = world.producer().await;
    jobs.subscribe_events(events);
    for _ in 0..2 {
        jobs.cancel(WORK, "Cancel").await.unwrap();
        jobs.retry(WORK, "Retry").await.unwrap();
        jobs.dismiss(WORK, "Dismiss").await.unwrap();
        jobs.delete(WORK, "Delete").await.unwrap();
    }
    world.settle().await;
    let event = |it| format!("work/{it} Acted {{ action: {it}, group: None }}");
    assert_eq!(acted(&world), ["Cancel", "Retry", "Dismiss", "Delete"].map(event));
}

async fn a_bulk_action_counts_what_it_changed(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    let store = |n: u32| {
        let (delay, script) =
            if n < 1100 { (0, fails(9, How::Permanent)) } else { (600, note("")) };
        jobs.schedule(
            WORK,
            &format!("{}-{n}", n % 2),
            Schedule::after(secs(delay)).group((n % 4).to_string()),
            &script,
        )
    };
    try_join_all((0..1200).map(store)).await.unwrap();
    world.settle().await;
    jobs.pause(Scope::all()).await.unwrap();
    let failed = || Query::in_state(JobState::Failed);
    for (query, action, changed) in [
        (failed().group("1"), Action::Retry, 275),
        (Query::all().key_prefix("0-"), Action::Cancel, 50),
        (Query::all().name(WORK), Action::Pause, 325),
        (failed(), Action::Delete, 825),
    ] {
        assert!(jobs.count(query.clone()).await.unwrap() >= changed);
        assert_eq!(jobs.act_on_all(query.clone(), action).await, Ok(changed), "{action:?}");
        assert_eq!(jobs.act_on_all(query, action).await, Ok(0), "{action:?}");
    }
    world.settle().await;
    assert_eq!(
        (jobs.count(Query::all()).await, acted(&world).len()),
        (Ok(325), 1 + 275 + 50 + 325 + 825)
    );
}

async fn a_retired_job_stays_retired_through_a_rolling_deploy(kind: Kind) {
    let world = World::new(kind).await;
    let declare = async |jobs: &Jobs, key, revision| {
        let when = if key == "delay" {
            Schedule::fixed_delay(secs(10))
        } else {
            Schedule::every(secs(10))
        };
        jobs.declare(WORK, key, revision, when, &takes(2)).await.unwrap()
    };
    let old = world.start().await;
    for key in ["kept", "rate", "delay"] {
        declare(&old, key, 1).await;
    }
    old.schedule(WORK, "undeclared", Schedule::every(secs(600)), &note("")).await.unwrap();
    world.pass(11).await;

    let new = world.start().await;
    declare(&new, "kept", 1).await;
    assert!(matches!(new.retire(Query::all(), 2).await, Err(StoreError::Setting(_))));
    declare(&new, "kept", 2).await;
    declare(&new, "added", 2).await;
    assert_eq!(
        [new.retire(Query::all(), 2).await, new.retire(Query::all(), 2).await],
        [Ok(2), Ok(0)]
    );
    assert_eq!(
        (declare(&old, "rate", 1).await, old.retire(Query::all(), 1).await),
        (Stored::Kept, Ok(0))
    );
    world.pass(14).await;
    assert_eq!(world.log.keys().split_off(3), ["kept", "added"]);
    assert_eq!(
        (past(&new, "delay").await, state(&new, "delay").await),
        (vec!["10 finished".into()], Some(JobState::Finished))
    );
    assert_eq!(world.log.events().iter().filter(|it| it.ends_with("Retired")).count(), 2);

    assert_eq!(declare(&new, "rate", 3).await, Stored::Replaced);
    assert_eq!(info(&new, "rate").await.due_time(), Some(at(30)));
}

async fn a_retired_job_stays_retired_when_the_first_release_rewrites_it(kind: Kind) {
    let world = World::new(kind).await;
    let declare = async |jobs: &Jobs, revision| {
        let when = Schedule::fixed_delay(secs(2));
        jobs.declare(WORK, "key", revision, when, &takes(3)).await.unwrap()
    };
    let (old, new) = (world.start().await, world.producer().await);
    declare(&old, 1).await;
    world.pass(3).await;
    assert_eq!(new.retire(Query::all().name(WORK), 2).await, Ok(1));

    // The end of an attempt is what gives a fixed delay its next occurrence.
    world.pass(9).await;
    assert_eq!((world.log.times(), state(&new, "key").await), (vec![2], Some(JobState::Finished)));
    assert_eq!(declare(&old, 1).await, Stored::Kept);
    assert_eq!(new.retire(Query::all().name(WORK), 3).await, Ok(0));
    assert_eq!(declare(&new, 2).await, Stored::Replaced);
}

async fn an_extra_run_that_waits_holds_up_no_occurrence_and_obeys_a_later_pause(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, when) = (world.start().await, Schedule::every(secs(10)).retry(Retry::attempts(2)));
    jobs.declare(WORK, "key", 0, when, &fails(1, How::RetryAfter(600))).await.unwrap();
    // Its one run has begun and not ended when it is asked for again.
    act_twice(&world, &jobs, "key", Action::backfill(at(-10)..=at(-10), secs(0))).await;
    world.pass(1).await;
    act(&jobs, "key", Action::RunNow).await;
    world.pass(9).await;
    act(&jobs, "key", Action::Pause).await;
    world.jump(secs(900)).await;
    world.settle().await;
    assert_eq!(world.log.map(|it| (it.due, it.at)), [(-10, 0), (1, 1), (10, 10)]);
}

async fn a_backfill_ends_with_an_edit_and_a_repeated_move_runs_nothing_twice(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, every) = (world.start().await, |period| Schedule::every(secs(period)).until(at(99)));
    jobs.declare(WORK, "key", 0, every(50), &note("")).await.unwrap();
    act_twice(&world, &jobs, "key", Action::backfill(at(-500)..=at(0), secs(1))).await;
    jobs.declare(WORK, "key", 0, every(40), &note("")).await.unwrap();
    world.pass(3).await;
    act_twice(&world, &jobs, "key", Action::Reschedule(at(2))).await;
    assert_eq!(
        act(&jobs, "key", Action::Reschedule(at(100))).await,
        Acted::Refused(Refusal::PastEnd)
    );
    assert_eq!(world.log.map(|it| it.due), [-500, 2]);
}
