//! A claim is bounded in bytes, and nothing that is too much for one transaction stops a replica.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use actix_chime::{
    Calendar, Exclusions, Pool, Schedule, TimerActor,
    durable::{JobName, Jobs, Run},
};
use futures::future::try_join_all;

use crate::{
    place::{Kind, Place, eventually},
    world::*,
};

on_both_stores![
    large_payloads_after_quick_jobs_are_not_claimed_far_ahead,
    many_jobs_with_long_calendars_all_run,
    jobs_with_long_calendars_keep_their_leases,
    calls_on_more_than_one_transaction_reads_keep_their_order,
    a_slow_name_is_not_claimed_ahead_beside_a_quick_one,
];

async fn large_payloads_after_quick_jobs_are_not_claimed_far_ahead(kind: Kind) {
    let world = World::new(kind).await;
    let large = format!(r#"'{{"takes":1,"note":"{}"}}'"#, "x".repeat(200_000));
    world.sql.fill(5400, "0", &format!("CASE WHEN n <= 5000 THEN '{{}}' ELSE {large} END")).await;
    let _jobs = world.start().await;
    world.settle().await;
    let claimed = world.sql.number("SELECT count(*) FROM jobs WHERE state = 'running'").await;
    assert!(world.log.keys().len() == 5004 && claimed <= 4 + (16 << 20) / 200_000, "{claimed}");
}

/// Daily at 12:01, but for 200 holidays that come every year. `year` is when those began.
fn with_holidays(year: usize) -> Calendar {
    let event = |n: usize| {
        let (month, day) = (4 + n / 25, 1 + n % 25);
        format!(
            "BEGIN:VEVENT\nUID:{n}\nDTSTART;VALUE=DATE:{year}{month:02}{day:02}\nRRULE:FREQ=YEARLY\nEND:VEVENT\n"
        )
    };
    let file =
        format!("BEGIN:VCALENDAR\n{}END:VCALENDAR\n", String::from_iter((0..200).map(event)));
    Calendar::new("1 12 * * *", "UTC")
        .unwrap()
        .except(Exclusions::new().holidays(file).unwrap())
        .unwrap()
}

async fn store_daily(world: &World, count: usize, script: &Script) {
    let (producer, calendars) = (world.producer().await, [2001, 2002].map(with_holidays));
    let store = |n: usize| {
        producer.schedule(
            WORK,
            &n.to_string(),
            Schedule::calendar(calendars[n % 2].clone()),
            script,
        )
    };
    try_join_all((0..count).map(store)).await.unwrap();
}

async fn many_jobs_with_long_calendars_all_run(kind: Kind) {
    let world = World::new(kind).await;
    store_daily(&world, 2500, &note("")).await;
    let _jobs = world.builder().start().await.unwrap();
    world.jump(secs(60)).await;
    world.settle().await;
    assert_eq!(world.log.keys().len(), 2500);
    assert!(world.log.events().iter().all(|it| it.ends_with("Finished")));
}

/// Their specs are more than one transaction reads.
async fn jobs_with_long_calendars_keep_their_leases(kind: Kind) {
    let world = World::new(kind).await;
    store_daily(&world, 300, &takes(9)).await;
    assert!(world.sql.number("SELECT sum(length(spec)) FROM definitions").await > 2 << 20);
    let workers = pool(&world.timers, Pool::builder().workers(300)).await;
    let _jobs = world.builder().pool(&workers).lease(secs(3)).start().await.unwrap();
    world.jump(secs(60)).await;
    world.settle().await;
    let _rival = world.builder().lease(secs(3)).start().await.unwrap();
    for _ in 0..100 {
        world.jump(secs(1) / 10).await;
    }
    assert_eq!(world.log.map(|it| it.attempt), [1; 300]);
}

async fn calls_on_more_than_one_transaction_reads_keep_their_order(kind: Kind) {
    let world = World::new(kind).await;
    store_daily(&world, 600, &note("")).await;
    let producer = world.producer().await;
    let keys = Vec::from_iter((0..600).rev().map(|n| n.to_string()));
    let replace =
        |key| producer.schedule(WORK, key, Schedule::after(secs(0)).group("a"), &note(""));
    try_join_all(keys.iter().map(|key| replace(key))).await.unwrap();
    let stored = world.sql.texts("SELECT key FROM jobs ORDER BY id").await;
    // Each transaction stores a run of the calls, in the order of their keys.
    let place = |key: &String| keys.iter().position(|it| it == key).unwrap();
    assert!(
        stored.iter().enumerate().all(|(index, key)| index.abs_diff(place(key)) < 200),
        "{stored:?}"
    );
}

async fn a_slow_name_is_not_claimed_ahead_beside_a_quick_one(kind: Kind) {
    const SLOW: JobName<Script> = JobName::new("slow");
    let world = World::new(kind).await;
    world.sql.fill(6000, "0", "'{}'").await;
    world.sql.execute("UPDATE jobs SET name = 'slow' WHERE id > 5000").await;
    let _jobs = world.builder().handler(SLOW, |_| std::future::pending()).start().await.unwrap();
    world.settle().await;
    let claimed = world.sql.number("SELECT count(*) FROM jobs WHERE state = 'running'").await;
    assert!(world.log.keys().len() == 5000 && (100..=150).contains(&claimed), "{claimed}");
}

#[actix::test]
async fn a_batch_that_fails_for_its_size_gets_smaller() {
    let (place, timers) =
        (Place::new(Kind::Postgres).await, TimerActor::builder().start().unwrap());
    Jobs::builder(&timers, place.store()).start().await.unwrap().shutdown_now().await;
    let sql = place.sql().await;
    sql.fill(300, "0", "'{}'").await;
    sql.execute(
        "CREATE FUNCTION fussy() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF (SELECT count(*) FROM changed) > 20 THEN RAISE query_canceled; END IF; RETURN NULL; END $$;
         CREATE TRIGGER fussy AFTER UPDATE ON jobs REFERENCING NEW TABLE AS changed EXECUTE FUNCTION fussy()",
    )
    .await;
    let runs = Arc::new(AtomicUsize::new(0));
    let count = runs.clone();
    let handler = move |_: Run<Script>| {
        count.fetch_add(1, Relaxed);
        async { Ok(()) }
    };
    let _jobs = Jobs::builder(&timers, place.store()).handler(WORK, handler).start().await.unwrap();
    let finished = "SELECT count(*) FROM jobs WHERE state = 'finished'";
    eventually("all have run", async || sql.number(finished).await == 300).await;
    assert_eq!(runs.load(Relaxed), 300);
}
