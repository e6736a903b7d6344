//! Who goes next when names, groups and limits meet.

use actix_chime::{
    Pool, Schedule, TimerActor,
    durable::{JobName, JobState, Jobs, Limit, LimitFor, Query, Scope, WaitReason},
};
use futures::future::try_join_all;

use crate::{
    place::{Kind, Place},
    world::*,
};

on_both_stores![
    names_take_turns_whatever_their_backlogs,
    a_light_name_leaves_its_share_of_a_claim_to_a_heavy_one_and_not_to_a_lower_priority,
    the_jobs_with_no_group_get_their_turns_beside_another_name,
    a_job_that_is_taken_over_goes_before_the_other_groups,
    no_change_to_a_limit_refills_a_burst,
    a_faster_rate_takes_effect_at_once,
    a_rate_that_keeps_idle_workers_waiting_is_named,
    a_pause_does_not_wait_for_lookups,
    pauses_and_limits_come_in_pages,
];

const OTHER: JobName<Script> = JobName::new("other");

/// A replica that handles both names.
async fn start(world: &World, workers: usize) -> Jobs {
    let (log, timers) = (world.log.clone(), world.timers.clone());
    let builder = world.builder().handler(OTHER, move |run| log.clone().act(timers.clone(), run));
    builder
        .pool(&pool(&world.timers, Pool::builder().workers(workers)).await)
        .start()
        .await
        .unwrap()
}

/// Stores jobs that are due now, take a second and have this note. `group` gives that of each.
async fn store(
    jobs: &Jobs,
    (name, priority): (JobName<Script>, i8),
    (note, count): (&str, usize),
    group: impl Fn(usize) -> Option<String>,
) {
    let script = Script { takes: 1, ..crate::world::note(note) };
    let store = |n| {
        let when = Schedule::after(secs(0)).priority(priority);
        let when = group(n).into_iter().fold(when, |when, group| when.group(group));
        jobs.schedule(name, &format!("{note}{n}"), when, &script)
    };
    try_join_all((0..count).map(store)).await.unwrap();
}

fn started(world: &World, note: &str) -> usize {
    world.log.map(|it| it.note).iter().filter(|it| *it == note).count()
}

async fn names_take_turns_whatever_their_backlogs(kind: Kind) {
    let world = World::new(kind).await;
    let producer = world.producer().await;
    store(&producer, (WORK, 0), ("w", 100), |n| Some(n.to_string())).await;
    world.pass(1).await;
    store(&producer, (OTHER, 0), ("o", 3), |_| None).await;
    let _replica = start(&world, 1).await;
    world.pass(7).await;
    assert_eq!(world.log.map(|it| it.note).concat(), "wowowoww");
}

async fn a_light_name_leaves_its_share_of_a_claim_to_a_heavy_one_and_not_to_a_lower_priority(
    kind: Kind,
) {
    let world = World::new(kind).await;
    let producer = world.producer().await;
    for (name, note, count) in [((WORK, 0), "w", 17), ((OTHER, 0), "o", 1), ((OTHER, 1), "low", 9)]
    {
        store(&producer, name, (note, count), |_| None).await;
    }
    let _replica = start(&world, 20).await;
    world.settle().await;
    assert_eq!(["w", "o", "low"].map(|note| started(&world, note)), [17, 1, 2]);
}

async fn the_jobs_with_no_group_get_their_turns_beside_another_name(kind: Kind) {
    let world = World::new(kind).await;
    let producer = world.producer().await;
    producer.set_limit(WORK, LimitFor::Name, Some(Limit::none().concurrency(1))).await.unwrap();
    store(&producer, (WORK, 0), ("grouped", 200), |n| Some((n % 20).to_string())).await;
    store(&producer, (WORK, 0), ("alone", 50), |_| None).await;
    store(&producer, (OTHER, 0), ("other", 300), |_| None).await;
    let _replica = start(&world, 2).await;
    while started(&world, "grouped") < 70 {
        world.pass(1).await;
    }
    assert!(started(&world, "alone") == 3 && started(&world, "other") > 70);
}

async fn a_job_that_is_taken_over_goes_before_the_other_groups(kind: Kind) {
    for group in [Some("first"), None] {
        let world = World::new(kind).await;
        // Its clock never moves, so it renews nothing.
        let (stopped, timers) = manual_timers(START).await;
        let dead = Log::default().builder(&timers, world.place.store()).lease(secs(4));
        let dead =
            dead.pool(&pool(&timers, Pool::builder().workers(1)).await).start().await.unwrap();
        dead.set_limit(WORK, LimitFor::Name, Some(Limit::none().concurrency(1))).await.unwrap();
        store(&dead, (WORK, 0), ("lost", 1), |_| group.map(Into::into)).await;
        stopped.advance(secs(0)).await;
        let jobs = start(&world, 4).await;
        store(&jobs, (WORK, 0), ("later", 200), |n| Some(n.to_string())).await;
        world.pass(5).await;
        assert_eq!(world.log.map(|it| (it.note, it.at)), [("lost".into(), 4), ("later".into(), 5)]);
    }
}

async fn no_change_to_a_limit_refills_a_burst(kind: Kind) {
    let hourly = |times: u32| Some(Limit::none().rate(f64::from(times) / 3600.0, 10));
    let own = LimitFor::Group("a".into());
    for (limited, changed) in [
        (own.clone(), LimitFor::EachGroup),
        (own.clone(), own),
        (LimitFor::EachGroup, LimitFor::EachGroup),
        (LimitFor::Name, LimitFor::Name),
    ] {
        let world = World::new(kind).await;
        let mut jobs = start(&world, 20).await;
        jobs.set_limit(WORK, limited, hourly(10)).await.unwrap();
        store(&jobs, (WORK, 0), ("a", 60), |_| Some("a".into())).await;
        for times in [20, 1, 30, 2, 10] {
            world.pass(2).await;
            jobs.set_limit(WORK, changed.clone(), hourly(times)).await.unwrap();
            world.settle().await;
            jobs.shutdown_now().await;
            jobs = start(&world, 20).await;
        }
        world.pass(1).await;
        assert_eq!(started(&world, "a"), 10, "{changed:?}");
    }
}

async fn a_faster_rate_takes_effect_at_once(kind: Kind) {
    for of in [LimitFor::Name, LimitFor::EachGroup] {
        let world = World::new(kind).await;
        let jobs = start(&world, 4).await;
        jobs.set_limit(WORK, of.clone(), Some(Limit::none().rate(0.001, 1))).await.unwrap();
        store(&jobs, (WORK, 0), ("a", 3), |_| Some("a".into())).await;
        world.pass(2).await;
        jobs.set_limit(WORK, of, Some(Limit::none().rate(1.0, 1))).await.unwrap();
        world.pass(2).await;
        assert_eq!(world.log.times(), [0, 3, 4]);
    }
}

/// In real time, a start is mostly allowed a moment before a claim takes it.
async fn a_rate_that_keeps_idle_workers_waiting_is_named(kind: Kind) {
    let (place, timers) = (Place::new(kind).await, TimerActor::builder().start().unwrap());
    let builder = Jobs::builder(&timers, place.store()).handler(WORK, async |_| Ok(()));
    let jobs =
        builder.limit(WORK, LimitFor::Name, Limit::none().rate(50.0, 50)).start().await.unwrap();
    store(&jobs, (WORK, 0), ("early", 5000), |_| None).await;
    store(&jobs, (WORK, 1), ("last", 1), |_| None).await;
    let finished = async || jobs.count(Query::in_state(JobState::Finished)).await.unwrap();
    crate::place::eventually("the burst is spent", async || finished().await > 55).await;
    let mut named = 0;
    for _ in 0..60 {
        let reason = jobs.why_waiting(WORK, "last0").await.unwrap().unwrap();
        named += u32::from(matches!(reason, WaitReason::Rate { per_second: 50.0, .. }));
        timers.sleep(secs(1) / 100).await;
    }
    // On a loaded machine, some claims are so late that the rate is really not what the job waits for.
    assert!(named > 30, "{named} of 60");
}

async fn a_pause_does_not_wait_for_lookups(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, answered) = (world.producer().await, std::cell::Cell::new(0));
    let get = async |_| jobs.get(WORK, "a").await.inspect(|_| answered.set(answered.get() + 1));
    let pause = async {
        crate::place::eventually("the look-ups have begun", async || answered.get() > 0).await;
        jobs.pause(Scope::all()).await.unwrap();
    };
    let gets = futures::stream::FuturesUnordered::from_iter((0..20_000).map(get));
    tokio::select! {
        _ = futures::StreamExt::count(gets) => panic!("the pause came last"),
        () = pause => assert!(answered.get() < 2000, "it waited for {}", answered.get()),
    }
}

async fn pauses_and_limits_come_in_pages(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, one) = (world.producer().await, Limit::none().concurrency(1));
    for of in [LimitFor::Name, LimitFor::EachGroup] {
        jobs.set_limit(WORK, of, Some(Limit::none().rate(2.0, 2))).await.unwrap();
    }
    jobs.pause(Scope::all().name(WORK)).await.unwrap();
    world.sql.execute(
        r#"WITH RECURSIVE numbers (n) AS (SELECT 10000 UNION ALL SELECT n + 1 FROM numbers WHERE n < 12499)
           INSERT INTO controls (name, job_group, paused_at, limits)
           SELECT name, n, paused_at, '{"own":{"set":{"concurrency":1}}}' FROM numbers, controls"#,
    )
    .await;
    let (pauses, limits) = (jobs.pauses().await.unwrap(), jobs.limits().await.unwrap());
    assert_eq!((pauses.len(), limits.len(), limits[2501].limit()), (2501, 2502, one.rate(2.0, 2)));
    for from in [0, 1, 2, 999, 2499] {
        assert_eq!(
            jobs.pauses_after(Some(&pauses[from]), 1).await.unwrap(),
            pauses[from + 1..][..1]
        );
        assert_eq!(
            jobs.limits_after(Some(&limits[from]), 2).await.unwrap(),
            limits[from + 1..][..2]
        );
    }
    assert_eq!(jobs.pauses_after(None, usize::MAX).await.unwrap(), pauses[..1000]);
}
