//! Groups take turns.

use actix_chime::{
    Overlap, Pool, Schedule,
    durable::{Acted, Action, Jobs, Limit, LimitFor, MAX_GROUP, StoreError},
};
use futures::future::try_join_all;

use crate::{place::Kind, server::connect, world::*};

on_both_stores![
    groups_and_the_jobs_with_none_take_turns_within_a_priority,
    a_group_goes_by_time_and_then_by_the_order_of_the_calls,
    a_job_can_join_leave_and_change_its_group,
    a_lower_priority_passes_no_group,
    jobs_that_come_ever_earlier_leave_one_turn,
    a_job_with_another_run_that_is_due_keeps_its_turn,
    with_a_concurrency_of_1_no_job_passes_one_in_the_inbox,
];

/// Each takes a second, and has its group for a note.
pub async fn store(jobs: &Jobs, group: &str, count: u32, (delay, priority): (u64, i8)) {
    let store = |n| {
        let when = Schedule::after(secs(delay)).priority(priority);
        let when = if group == "-" { when } else { when.group(group) };
        jobs.schedule(
            WORK,
            &format!("{group} {priority} {delay} {n}"),
            when,
            &Script { takes: 1, ..note(group) },
        )
    };
    try_join_all((0..count).map(store)).await.unwrap();
}

async fn groups_and_the_jobs_with_none_take_turns_within_a_priority(kind: Kind) {
    let world = World::new(kind).await;
    let producer = world.producer().await;
    for (group, count, time) in
        [("a", 500, (0, 0)), ("-", 500, (1, 0)), ("b", 3, (2, 0)), ("z", 1, (0, 1))]
    {
        store(&producer, group, count, time).await;
    }
    world.jump(secs(3)).await;
    let jobs = world.start_with(Pool::builder().workers(1)).await;
    store(&jobs, "q", 1, (10, 0)).await;
    store(&jobs, "u", 2, (15, -1)).await;
    world.pass(19).await;
    assert_eq!(world.log.map(|it| it.note).concat(), "a-ba-ba-ba-aq-auu-a-");
}

async fn a_group_goes_by_time_and_then_by_the_order_of_the_calls(kind: Kind) {
    let world = World::new(kind).await;
    let (producer, keys) =
        (world.producer().await, Vec::from_iter((0..300).map(|n| (n * 7 % 300).to_string())));
    let store = |key: &str, delay| {
        producer.schedule(WORK, key, Schedule::after(secs(delay)).group("a"), &note(""))
    };
    store("last", 2).await.unwrap();
    try_join_all(keys.iter().map(|key| store(key, 1))).await.unwrap();
    world.jump(secs(2)).await;
    let _jobs = world.start_with(Pool::builder().workers(1)).await;
    world.settle().await;
    assert_eq!(world.log.keys(), [keys, vec!["last".into()]].concat());
    assert_eq!(world.sql.number("SELECT count(*) FROM turns").await, 0);
}

async fn a_job_can_join_leave_and_change_its_group(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    for group in [None, Some("a"), Some("b"), None, Some("a")] {
        let when =
            group.into_iter().fold(Schedule::every(secs(2)), |when, group| when.group(group));
        jobs.declare(WORK, "key", 0, when, &note("")).await.unwrap();
        world.pass(2).await;
        assert_eq!(info(&jobs, "key").await.group(), group);
    }
    assert_eq!(world.log.times(), [2, 4, 6, 8, 10]);
    for group in [String::new(), "a\0".into(), "x".repeat(MAX_GROUP + 1)] {
        let refused =
            jobs.schedule(WORK, "bad", Schedule::after(secs(0)).group(group), &note("")).await;
        assert_eq!(refused, Err(StoreError::InvalidGroup));
    }
}

async fn a_lower_priority_passes_no_group(kind: Kind) {
    let world = World::new(kind).await;
    let producer = world.producer().await;
    // The jobs are quick, so the replica claims ahead. One group has many, and the others one each.
    let store = |n: u32| {
        let when = Schedule::after(secs(0));
        let (when, kind) = if n < 300 {
            (when.priority(5), "low")
        } else {
            (when.group(n.max(600).to_string()), "high")
        };
        producer.schedule(WORK, &n.to_string(), when, &note(kind))
    };
    try_join_all((0..900).map(store)).await.unwrap();
    let _jobs = world.start_with(Pool::builder().workers(1)).await;
    world.settle().await;
    assert_eq!(world.log.map(|it| it.note), [vec!["high"; 600], vec!["low"; 300]].concat());
}

async fn jobs_that_come_ever_earlier_leave_one_turn(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    for delay in (1..30).rev() {
        store(&jobs, "a", 1, (delay, 0)).await;
    }
    assert_eq!(world.sql.number("SELECT count(*) FROM turns").await, 1);
    world.pass(3).await;
    assert_eq!(world.log.times(), [1, 2, 3]);
}

async fn a_job_with_another_run_that_is_due_keeps_its_turn(kind: Kind) {
    let world = World::new(kind).await;
    let producer = world.producer().await;
    let when = Schedule::every(secs(100)).first(secs(50)).overlap(Overlap::Allow).group("a");
    producer.schedule(WORK, "key", when, &takes(1)).await.unwrap();
    world.pass(1).await;
    // Both runs are due at the same time, so claiming one leaves the job as ready as it was.
    for action in [Action::RunNow, Action::Reschedule(START + secs(1))] {
        assert_eq!(producer.act(WORK, "key", action).await, Ok(Acted::Changed));
    }
    let _jobs = world.start_with(Pool::builder().workers(1)).await;
    world.pass(3).await;
    assert_eq!(world.log.times(), [1, 2]);
}

#[actix::test]
async fn a_job_that_the_application_has_locked_holds_up_no_other_of_its_group() {
    let world = World::new(Kind::Postgres).await;
    store(&world.producer().await, "a", 3, (0, 0)).await;
    let application = connect(&world.place.location).await;
    let lock = "BEGIN; SELECT FROM chime.jobs WHERE key = 'a 0 0 0' FOR UPDATE";
    application.batch_execute(lock).await.unwrap();
    let _jobs = world.start_with(Pool::builder().workers(1)).await;
    world.pass(3).await;
    assert_eq!(world.log.keys(), ["a 0 0 1", "a 0 0 2"]);
    application.batch_execute("ROLLBACK").await.unwrap();
    world.pass(2).await;
    assert_eq!(world.log.keys()[2..], ["a 0 0 0"]);
}

/// A replica that runs one job of a group at a time, and finds nothing by polling.
async fn serial_replica(world: &World) -> Jobs {
    let one = Limit::none().concurrency(1);
    world.builder().limit(WORK, LimitFor::EachGroup, one).poll(secs(DAY)).start().await.unwrap()
}

#[actix::test]
async fn with_a_concurrency_of_1_no_job_passes_one_that_is_locked() {
    let world = World::new(Kind::Postgres).await;
    store(&world.producer().await, "a", 2, (0, 0)).await;
    let application = connect(&world.place.location).await;
    let lock = "BEGIN; SELECT FROM chime.jobs WHERE key = 'a 0 0 0' FOR UPDATE";
    application.batch_execute(lock).await.unwrap();
    let _jobs = serial_replica(&world).await;
    world.pass(3).await;
    application.batch_execute("ROLLBACK").await.unwrap();
    world.pass(4).await;
    assert_eq!(world.log.keys(), ["a 0 0 0", "a 0 0 1"]);
}

async fn with_a_concurrency_of_1_no_job_passes_one_in_the_inbox(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = serial_replica(&world).await;
    world.settle().await;
    // The message is not announced, as if the replica that applies it were slow.
    if matches!(kind, Kind::Postgres) {
        world.sql.execute("ALTER TABLE inbox DISABLE TRIGGER receive").await;
    }
    let send = |key| {
        format!(
            "INSERT INTO inbox (name, key, job_group, payload, run_at) VALUES ('work', '{key}', 'a', '{{}}', '{START}');"
        )
    };
    world.sql.execute(&["first", "second"].map(send).concat()).await;
    // A read applies the later message.
    info(&jobs, "second").await;
    world.pass(2).await;
    assert_eq!(world.log.keys(), ["first", "second"]);
}
