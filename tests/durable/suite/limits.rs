//! Limits on concurrency and rate, for names and for groups.

use actix_chime::{
    Pool, Retry, Schedule,
    durable::{JobName, Jobs, Limit, LimitFor, Scope, StoreError, WaitReason},
};

use super::groups::store;
use crate::{place::Kind, world::*};

on_both_stores![
    concurrency_is_limited_for_a_name_and_for_each_group,
    a_limit_of_one_keeps_the_order_but_for_a_retry,
    a_lost_lease_gives_its_share_back_to_the_job_that_had_it,
    a_rate_allows_its_burst_and_holds_no_worker,
    the_rate_of_a_group_outlasts_its_jobs_and_a_restart,
    a_limit_changes_while_running_and_what_is_set_wins,
    a_limit_that_would_run_nothing_is_refused,
    a_rate_is_not_starved_by_a_backlog_of_quick_jobs,
    a_priority_that_waits_gathers_no_turns,
];

const fn at_once(most: u32) -> Limit {
    Limit::none().concurrency(most)
}

async fn start(world: &World, limits: &[(LimitFor, Limit)]) -> Jobs {
    let builder = world.builder().pool(&pool(&world.timers, Pool::builder().workers(8)).await);
    limits
        .iter()
        .fold(builder, |it, (of, limit)| it.limit(WORK, of.clone(), *limit))
        .start()
        .await
        .unwrap()
}

/// For each of the first seconds, the groups of the jobs that started in it.
fn starts(world: &World, seconds: i64) -> Vec<String> {
    let mut all = world.log.map(|it| (it.at, it.note));
    all.sort();
    (0..seconds)
        .map(|second| all.iter().filter(|it| it.0 == second).map(|it| &*it.1).collect())
        .collect()
}

async fn concurrency_is_limited_for_a_name_and_for_each_group(kind: Kind) {
    let world = World::new(kind).await;
    let limits = [
        (LimitFor::Name, at_once(6)),
        (LimitFor::EachGroup, at_once(2)),
        (LimitFor::Group("b".into()), at_once(1)),
    ];
    let (first, second) = (start(&world, &limits).await, start(&world, &limits).await);
    store(&first, "a", 3, (0, 0)).await;
    world.settle().await;
    store(&second, "a", 2, (0, 1)).await;
    store(&second, "b", 3, (0, 0)).await;
    world.settle().await;
    store(&first, "-", 5, (0, 2)).await;
    world.settle().await;
    assert_eq!(starts(&world, 1), ["---aab"]);
    for (key, of) in [("a 1 0 1", LimitFor::EachGroup), ("b 0 0 2", LimitFor::Group("b".into()))] {
        assert_eq!(first.why_waiting(WORK, key).await, Ok(Some(WaitReason::Limit(of))));
    }
    let waiting =
        (0..5).map(|n| format!("- 2 0 {n}")).find(|key| !world.log.keys().contains(key)).unwrap();
    assert_eq!(
        first.why_waiting(WORK, &waiting).await,
        Ok(Some(WaitReason::Limit(LimitFor::Name)))
    );
    world.pass(3).await;
    assert_eq!(starts(&world, 4), ["---aab", "--aab", "ab", ""]);
}

async fn a_limit_of_one_keeps_the_order_but_for_a_retry(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = start(&world, &[(LimitFor::EachGroup, at_once(1))]).await;
    for (key, failures) in [("z", 1), ("y", 0), ("x", 0)] {
        let when = Schedule::after(secs(1)).group("a").retry(Retry::attempts(2));
        jobs.schedule(WORK, key, when, &Script { takes: 2, ..fails(failures, How::RetryAfter(1)) })
            .await
            .unwrap();
    }
    world.pass(9).await;
    assert_eq!(world.log.map(|it| format!("{} {}", it.key, it.at)), ["z 1", "y 3", "x 5", "z 7"]);
}

async fn a_lost_lease_gives_its_share_back_to_the_job_that_had_it(kind: Kind) {
    for (of, group) in [(LimitFor::EachGroup, "a"), (LimitFor::Name, "-")] {
        let world = World::new(kind).await;
        // Its clock never moves, so it renews nothing.
        let (stopped, timers) = manual_timers(START).await;
        let frozen = Log::default();
        let dead = frozen.builder(&timers, world.place.store()).lease(secs(4)).limit(
            WORK,
            of.clone(),
            at_once(1),
        );
        let dead =
            dead.pool(&pool(&timers, Pool::builder().workers(1)).await).start().await.unwrap();
        store(&dead, group, 1, (0, 0)).await;
        stopped.advance(secs(0)).await;
        let jobs = start(&world, &[(of, at_once(1))]).await;
        store(&jobs, group, 1, (1, 0)).await;
        world.pass(6).await;
        assert_eq!(
            (frozen.times(), world.log.map(|it| (it.due, it.at, it.attempt))),
            (vec![0], vec![(0, 4, 2), (1, 5, 1)])
        );
    }
}

async fn a_rate_allows_its_burst_and_holds_no_worker(kind: Kind) {
    let world = World::new(kind).await;
    let limits = [(LimitFor::Name, Limit::none().rate(2.0, 5))];
    let (first, second) = (start(&world, &limits).await, start(&world, &limits).await);
    store(&first, "-", 4, (0, 0)).await;
    world.settle().await;
    store(&second, "a", 6, (0, 0)).await;
    world.settle().await;
    let reason = first.why_waiting(WORK, "a 0 0 5").await.unwrap().unwrap();
    assert!(matches!(reason, WaitReason::Rate { applies_to: LimitFor::Name, per_second: 2.0, .. }));
    assert_eq!(world.sql.number("SELECT count(*) FROM jobs WHERE state = 'running'").await, 5);
    store(&first, "b", 6, (7, 0)).await;
    world.pass(8).await;
    assert_eq!(starts(&world, 9), ["----a", "aa", "aa", "a", "", "", "", "bbbbb", "b"]);
    assert!(world.log.map(|it| it.attempt == 1).into_iter().all(|it| it));
}

async fn the_rate_of_a_group_outlasts_its_jobs_and_a_restart(kind: Kind) {
    let world = World::new(kind).await;
    let limits = [
        (LimitFor::EachGroup, Limit::none().rate(0.25, 2)),
        (LimitFor::Group("v".into()), Limit::none()),
    ];
    let jobs = start(&world, &limits).await;
    store(&jobs, "a", 2, (0, 0)).await;
    store(&jobs, "v", 3, (0, 0)).await;
    world.pass(2).await;
    jobs.shutdown_now().await;
    let jobs = start(&world, &limits).await;
    store(&jobs, "a", 2, (0, 5)).await;
    store(&jobs, "b", 1, (0, 5)).await;
    world.settle().await;
    jobs.pause(Scope::all().group("a")).await.unwrap();
    world.settle().await;
    jobs.resume(Scope::all().group("a")).await.unwrap();
    world.pass(17).await;
    assert_eq!(starts(&world, 9), ["aavvv", "", "b", "", "a", "", "", "", "a"]);
    assert_eq!(world.sql.number("SELECT count(*) FROM turns").await, 0);
}

async fn a_limit_changes_while_running_and_what_is_set_wins(kind: Kind) {
    let world = World::new(kind).await;
    let each = |limit| [(LimitFor::EachGroup, limit)];
    let in_force = async |jobs: &Jobs| {
        Vec::from_iter(
            jobs.limits()
                .await
                .unwrap()
                .iter()
                .map(|it| (it.applies_to().clone(), it.limit(), !it.is_declared())),
        )
    };
    let jobs = start(&world, &each(at_once(1))).await;
    store(&jobs, "a", 20, (0, 0)).await;
    world.pass(2).await;
    for is_new in [true, false] {
        assert_eq!(jobs.set_limit(WORK, LimitFor::EachGroup, Some(at_once(3))).await, Ok(is_new));
    }
    world.settle().await;
    start(&world, &each(at_once(2))).await.shutdown_now().await;
    assert_eq!(in_force(&jobs).await, [(LimitFor::EachGroup, at_once(3), true)]);
    world.pass(1).await;
    jobs.set_limit(WORK, LimitFor::EachGroup, None).await.unwrap();
    assert_eq!(in_force(&jobs).await, [(LimitFor::EachGroup, at_once(1), false)]);
    world.pass(1).await;
    assert_eq!(starts(&world, 5), ["a", "a", "aaa", "aaa", "a"]);
    assert_eq!(world.log.events().iter().filter(|it| *it == "work LimitChanged").count(), 2);
    jobs.shutdown_now().await;
    assert_eq!(in_force(&world.producer().await).await.len(), 1);
    assert_eq!(in_force(&start(&world, &[]).await).await, []);
}

async fn a_limit_that_would_run_nothing_is_refused(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, rate) =
        (world.producer().await, |per_second, burst| Limit::none().rate(per_second, burst));
    for (limit, cause) in [
        (at_once(0), "concurrency of 0"),
        (rate(1.0, 0), "burst of 0"),
        (rate(0.0, 1), "positive number"),
        (rate(-1.0, 1), "positive number"),
        (rate(f64::NAN, 1), "positive number"),
        (rate(f64::INFINITY, 1), "positive number"),
        (rate(1e-300, 1), "within about a year"),
    ] {
        let declared =
            world.builder().limit(WORK, LimitFor::Name, limit).start().await.unwrap_err();
        assert!(matches!(&declared, StoreError::Setting(why) if why.contains(cause)), "{declared}");
        assert_eq!(jobs.set_limit(WORK, LimitFor::Name, Some(limit)).await, Err(declared));
    }
    let unhandled = world
        .builder()
        .limit(JobName::<()>::new("other"), LimitFor::Name, at_once(1))
        .start()
        .await;
    assert!(matches!(unhandled, Err(StoreError::Setting(_))));
    assert_eq!(jobs.limits().await, Ok(Vec::new()));
}

/// While the pool is full, each claim takes one job under the rate. A claim is for at most 2,048 jobs more than the
/// one worker, and how near it gets to that depends on the threads' timing.
async fn a_rate_is_not_starved_by_a_backlog_of_quick_jobs(kind: Kind) {
    let world = World::new(kind).await;
    world.sql.fill(10_000, "0", "'{}'").await;
    let producer = world.producer().await;
    for n in 0..4 {
        producer
            .schedule(WORK, &n.to_string(), Schedule::after(secs(0)).group("a"), &note("a"))
            .await
            .unwrap();
    }
    let builder = world.builder().pool(&pool(&world.timers, Pool::builder().workers(1)).await);
    let _jobs = builder
        .limit(WORK, LimitFor::Group("a".into()), Limit::none().rate(1.0, 10))
        .start()
        .await
        .unwrap();
    world.settle().await;
    let notes = world.log.map(|it| it.note);
    assert_eq!((notes.len(), notes[..4 * 2049].concat().len()), (10_004, 4));
}

async fn a_priority_that_waits_gathers_no_turns(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = start(&world, &[(LimitFor::Name, at_once(1))]).await;
    store(&jobs, "a", 30, (1, 0)).await;
    store(&jobs, "a", 1, (1, 5)).await;
    world.pass(20).await;
    assert_eq!(
        (world.log.keys().len(), world.sql.number("SELECT count(*) FROM turns").await),
        (20, 2)
    );
}

#[actix::test]
async fn a_claim_that_is_slow_to_get_its_lock_refills_no_rate() {
    let world = World::new(Kind::Postgres).await;
    let limits = [(LimitFor::Name, Limit::none().rate(1.0, 1))];
    store(&world.producer().await, "-", 3, (0, 0)).await;
    world.jump(secs(100)).await;
    let _first = start(&world, &limits).await;
    world.settle().await;
    let owed = "SELECT extract(epoch FROM rate_at)::bigint FROM controls WHERE name = 'work'";
    assert_eq!(world.sql.number(owed).await, at(101).as_second());

    // Each transaction now seems to have begun five seconds before its second reading of the clock.
    let slow = "CREATE OR REPLACE FUNCTION clock() RETURNS timestamptz LANGUAGE sql AS $$
        SELECT timestamptz '$now' - CASE WHEN current_setting('test.read', true) = 'yes'
            THEN 0 ELSE 2 + length(set_config('test.read', 'yes', true)) END * interval '1 s' $$";
    world.sql.execute(&slow.replace("$now", &at(100).to_string())).await;
    let _second = start(&world, &limits).await;
    world.settle().await;
    assert_eq!(world.sql.number(owed).await, at(101).as_second());
}
