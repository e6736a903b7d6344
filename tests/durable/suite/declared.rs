//! Repeating jobs that every replica declares at every start.

use std::collections::HashMap;

use actix_chime::{
    Cron, Schedule,
    durable::{JobName, JobState, Stored},
};
use futures::future::join_all;

use crate::{place::Kind, world::*};

on_both_stores![
    declaring_again_changes_nothing,
    replicas_that_declare_together_create_one_job,
    a_new_payload_keeps_the_pace_and_a_new_schedule_starts_afresh,
    an_old_replica_does_not_undo_a_higher_revision,
    a_declared_job_that_has_ended_stays_ended,
    the_same_declaration_spelled_otherwise_is_the_same,
    a_change_in_the_last_digit_of_a_huge_number_is_a_change,
    a_job_cancelled_during_a_run_that_outlives_a_new_declaration_stays_cancelled,
];

async fn declaring_again_changes_nothing(kind: Kind) {
    let world = World::new(kind).await;
    let when = || Schedule::every(secs(10)).first(secs(5));
    for start in 0..9 {
        let jobs = world.start().await;
        let expected = if start == 0 { Stored::Created } else { Stored::Unchanged };
        assert_eq!(jobs.declare(WORK, "report", 0, when(), &note("")).await, Ok(expected));
        world.pass(3).await;
        jobs.shutdown(secs(1)).await;
    }
    assert_eq!(world.log.times(), [5, 15, 25]);
}

async fn replicas_that_declare_together_create_one_job(kind: Kind) {
    let world = World::new(kind).await;
    let replicas = join_all((0..3).map(|_| world.producer())).await;
    for key in (0..20).map(|n| n.to_string()) {
        let when = || Schedule::every(secs(9));
        let answers =
            join_all(replicas.iter().map(|it| it.declare(WORK, &key, 0, when(), &note(""))));
        let answers = answers.await;
        let count = |stored| answers.iter().filter(|&answer| *answer == Ok(stored)).count();
        assert_eq!((count(Stored::Created), count(Stored::Unchanged)), (1, 2), "{answers:?}");
    }
}

async fn a_new_payload_keeps_the_pace_and_a_new_schedule_starts_afresh(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    let declare = async |period, text| {
        jobs.declare(WORK, "report", 0, Schedule::every(secs(period)), &note(text)).await.unwrap()
    };
    declare(10, "a").await;
    world.pass(14).await;
    assert_eq!(declare(10, "b").await, Stored::Replaced);
    world.pass(7).await;
    assert_eq!(declare(3, "c").await, Stored::Replaced);
    world.pass(6).await;
    let runs = world.log.map(|seen| format!("{}{}", seen.note, seen.at));
    assert_eq!(runs, ["a10", "b20", "c24", "c27"]);
}

async fn an_old_replica_does_not_undo_a_higher_revision(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    for (revision, period, stored) in [
        (1, 2, Stored::Created),
        (2, 5, Stored::Replaced),
        (1, 2, Stored::Kept),
        (3, 5, Stored::Unchanged),
        (2, 7, Stored::Kept),
    ] {
        let answer =
            jobs.declare(WORK, "report", revision, Schedule::every(secs(period)), &note(""));
        assert_eq!(answer.await, Ok(stored), "revision {revision}");
    }
    world.pass(10).await;
    assert_eq!(world.log.times(), [5, 10]);
}

async fn a_declared_job_that_has_ended_stays_ended(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.builder().remember(secs(1)).start().await.unwrap();
    for stored in [Stored::Created, Stored::Unchanged] {
        let when = Schedule::every(secs(1)).limit(2);
        assert_eq!(jobs.declare(WORK, "twice", 0, when, &note("")).await, Ok(stored));
        world.pass(10).await;
    }
    assert_eq!(world.log.times(), [1, 2]);
    assert_eq!(state(&jobs, "twice").await, Some(JobState::Finished));
}

async fn the_same_declaration_spelled_otherwise_is_the_same(kind: Kind) {
    const MAP: JobName<HashMap<u8, u8>> = JobName::new("map");
    let world = World::new(kind).await;
    let jobs = world.producer().await;
    for (pattern, zone, stored) in [
        ("30 2 * * MON", "Europe/Berlin", Stored::Created),
        (" 30\t2 * *  mon\r\n", "europe/berlin", Stored::Unchanged),
        ("30 2 * * MON", "Europe/London", Stored::Replaced),
    ] {
        // Each new map has an order of its own.
        let payload = (0..50).map(|n| (n, n)).collect();
        let when = Schedule::cron(Cron::new(pattern, zone).unwrap());
        assert_eq!(jobs.declare(MAP, "report", 0, when, &payload).await, Ok(stored));
    }
}

async fn a_change_in_the_last_digit_of_a_huge_number_is_a_change(kind: Kind) {
    const HUGE: JobName<u128> = JobName::new("huge");
    let world = World::new(kind).await;
    let jobs = world.producer().await;
    for (id, stored) in [(u128::MAX, Stored::Created), (u128::MAX - 1, Stored::Replaced)] {
        assert_eq!(jobs.declare(HUGE, "key", 0, Schedule::every(secs(9)), &id).await, Ok(stored));
        assert_eq!(jobs.get(HUGE, "key").await.unwrap().unwrap().payload(), Ok(id));
    }
}

async fn a_job_cancelled_during_a_run_that_outlives_a_new_declaration_stays_cancelled(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    jobs.declare(WORK, "key", 0, Schedule::fixed_delay(secs(1)), &takes(8)).await.unwrap();
    world.pass(2).await;
    jobs.declare(WORK, "key", 0, Schedule::fixed_delay(secs(2)), &takes(8)).await.unwrap();
    world.sql.cancel("key").await;
    world.pass(30).await;
    assert_eq!((world.log.times(), world.sql.rows().await), (vec![1], 0));
}
