//! When a message takes effect, and from when its times count.

use actix_chime::{
    Pool, Schedule, TimerActor,
    durable::{Action, Enqueue, JobState, Jobs, MAX_PAYLOAD, Query, Scope, Stored},
};
use futures::future::{join_all, try_join_all};
use jiff::Timestamp;

use crate::{
    place::{Kind, PATIENCE, Place, eventually},
    world::*,
};

on_both_stores![
    a_message_takes_effect_before_its_job_is_claimed,
    every_read_shows_what_has_committed,
    a_call_comes_after_the_messages_that_have_committed,
    a_delay_counts_from_its_statement_however_late_it_is_applied,
    a_long_backlog_is_applied_whole_and_in_order,
    a_listing_works_while_the_messages_cannot_be_applied,
    jobs_that_are_sent_together_keep_their_order_in_a_group,
    a_cancel_stops_the_attempt_that_is_running,
    a_plain_insert_is_read_as_people_write_it,
    replicas_that_share_the_inbox_apply_each_message_once,
];

fn job(key: &str, delay: u64, script: &Script) -> Enqueue {
    Enqueue::new(WORK, key, Schedule::after(secs(delay)), script).unwrap()
}

/// Nothing tells the replica of these messages before their jobs are due.
async fn a_message_takes_effect_before_its_job_is_claimed(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.builder().poll(secs(3600)).poll_only().start().await.unwrap();
    for group in [None, Some("acme")] {
        let when = || group.into_iter().fold(Schedule::after(secs(2)), |it, group| it.group(group));
        for key in ["cancelled", "put off", "kept", "untouched"] {
            jobs.schedule(WORK, key, when(), &note("first")).await.unwrap();
        }
        world.pass(1).await;
        world.sql.cancel("cancelled").await;
        world.sql.send(&job("put off", 9999, &note(""))).await;
        world.sql.send(&job("kept", 0, &note("second")).if_absent()).await;
        world.pass(1).await;
    }
    let mut runs = world.log.map(|seen| format!("{} {} {}", seen.at, seen.key, seen.note));
    runs.sort();
    assert_eq!(runs, ["2 kept first", "2 untouched first", "4 kept first", "4 untouched first"]);
}

async fn every_read_shows_what_has_committed(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, send) =
        (world.producer().await, async |key| world.sql.send(&job(key, 9, &note(""))).await);
    send("a").await;
    assert_eq!(state(&jobs, "a").await, Some(JobState::Scheduled));
    send("b").await;
    assert_eq!(jobs.list(Query::all()).await.unwrap().jobs().len(), 2);
    send("c").await;
    assert_eq!(jobs.count(Query::all()).await, Ok(3));
    send("d").await;
    assert_eq!(jobs.counts(Scope::all()).await.unwrap()[0].total(), 4);
    send("e").await;
    assert!(jobs.why_waiting(WORK, "e").await.unwrap().is_some());
    send("f").await;
    assert_eq!(jobs.plan_for([("work", "f")], Action::RunNow).await.unwrap().summary().runs(), 1);
    send("g").await;
    assert_eq!(jobs.act_on_all(Query::all(), Action::Cancel).await, Ok(7));
}

async fn a_call_comes_after_the_messages_that_have_committed(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, when) = (world.producer().await, || Schedule::after(secs(9)));
    world.sql.send(&job("key", 9, &note("message"))).await;
    assert_eq!(jobs.schedule_if_absent(WORK, "key", when(), &note("")).await, Ok(Stored::Kept));
    world.sql.cancel("key").await;
    assert_eq!(jobs.schedule(WORK, "key", when(), &note("call")).await, Ok(Stored::Created));
    assert_eq!(info(&jobs, "key").await.payload(), Ok(note("call")));
}

async fn a_delay_counts_from_its_statement_however_late_it_is_applied(kind: Kind) {
    let (place, timers) = (Place::new(kind).await, TimerActor::builder().start().unwrap());
    let (jobs, sql) =
        (Jobs::builder(&timers, place.store()).start().await.unwrap(), place.sql().await);
    for key in 0..20 {
        let before = Timestamp::now();
        sql.send(&job(&key.to_string(), 600, &note(""))).await;
        let after = Timestamp::now() + secs(1) / 1000;
        tokio::time::sleep(secs(1) / 100).await;
        let due = info(&jobs, &key.to_string()).await.due_time().unwrap();
        assert!((before..=after).contains(&(due - secs(600))), "{before} {due} {after}");
    }
}

/// More than a page, more for one job than a transaction takes, and more bytes than it takes.
async fn a_long_backlog_is_applied_whole_and_in_order(kind: Kind) {
    let world = World::new(kind).await;
    let insert = |count: u32, key: &str, payload: &str| {
        format!(
            r#"WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
               INSERT INTO inbox (name, key, payload) SELECT 'work', {key}, '{{"note":"' || {payload} || '"}}' FROM numbers"#
        )
    };
    let large = format!("'{}'", "x".repeat(MAX_PAYLOAD - 20));
    for statement in [
        insert(9000, "'busy'", "n"),
        insert(40, "'large ' || n", &large),
        insert(2500, "'' || n", "n"),
    ] {
        world.sql.execute(&statement).await;
    }
    let _replica = world.start().await;
    world.pass(1).await;
    let busy = world.log.map(|seen| (seen.key == "busy").then_some(seen.note));
    assert_eq!(
        (busy.len(), Vec::from_iter(busy.into_iter().flatten())),
        (2541, vec!["9000".into()])
    );
    assert_eq!(world.sql.number("SELECT count(*) FROM inbox").await, 0);
}

async fn jobs_that_are_sent_together_keep_their_order_in_a_group(kind: Kind) {
    let world = World::new(kind).await;
    world.sql.execute(&format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 1200 UNION ALL SELECT n - 1 FROM numbers WHERE n > 1)
         INSERT INTO inbox (name, key, job_group, payload, run_at) SELECT 'work', n, 'acme', '{{}}', '{}' FROM numbers",
        at(1)
    )).await;
    // A read applies a late one first.
    info(&world.producer().await, "7").await;
    let _replica = world.start_with(Pool::builder().workers(1)).await;
    world.pass(1).await;
    assert_eq!(world.log.keys(), Vec::from_iter((1..=1200).rev().map(|n| n.to_string())));
}

async fn a_cancel_stops_the_attempt_that_is_running(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.builder().poll(secs(1)).start().await.unwrap();
    jobs.schedule(WORK, "key", Schedule::after(secs(0)), &takes(3)).await.unwrap();
    world.settle().await;
    world.sql.cancel("key").await;
    world.pass(3).await;
    assert_eq!(world.log.ended(), [("key".into(), true)]);
    assert_eq!((past(&jobs, "key").await, world.sql.rows().await), (vec!["0 cancelled".into()], 0));
    assert!(world.log.events()[0].starts_with("work/key Acted { action: Cancel"));
}

async fn a_plain_insert_is_read_as_people_write_it(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.producer().await;
    if kind == Kind::Postgres {
        world.sql.execute("SET timezone = 'UTC'").await;
    }
    for (action, run_at) in [
        ("enqueue", "2027-03-27 12:01:00"),
        (" Enqueue ", "2027-03-27T12:01:00.000Z"),
        ("ENQUEUE_IF_ABSENT", "2027-03-27 13:01+01:00"),
        ("enqueue", "2027-03-27 11:01:00 -01:00"),
    ] {
        let values = format!("'{action}', 'work', '{run_at}', '{run_at}'");
        world
            .sql
            .execute(&format!("INSERT INTO inbox (action, name, key, run_at) VALUES ({values})"))
            .await;
        let job = info(&jobs, run_at).await;
        assert_eq!((job.due_time(), job.payload_json()), (Some(at(60)), "null"));
    }
}

/// Each key is stored, cancelled and stored again, so a message that is applied twice or out of order
/// leaves the wrong job, or none.
async fn replicas_that_share_the_inbox_apply_each_message_once(kind: Kind) {
    let (place, timers, log) =
        (Place::new(kind).await, TimerActor::builder().start().unwrap(), Log::default());
    let start = |_| log.builder(&timers, place.store()).poll(secs(1) / 50).start();
    let (replicas, sql) = (try_join_all((0..3).map(start)).await.unwrap(), place.sql().await);
    let mut reads = Vec::new();
    for n in 0..300 {
        let key = n.to_string();
        sql.send(&job(&key, 9999, &note("first"))).await;
        reads.push(actix::spawn(replicas[n % 3].get(WORK, &key)));
        sql.cancel(&key).await;
        tokio::task::yield_now().await;
        sql.send(&job(&key, 0, &note("last")).if_absent()).await;
    }
    eventually("all have run", async || log.keys().len() >= 300).await;
    assert!(join_all(reads).await.into_iter().all(|read| read.unwrap().is_ok()));
    assert_eq!(log.map(|seen| seen.note), ["last"; 300]);
    assert_eq!(sql.rows().await, 300);
}

#[actix::test]
async fn a_key_stays_taken_for_a_message_that_was_sent_before_its_job_was_forgotten() {
    // Only on the real clock does a message count from when it was sent.
    let (place, log) = (Place::new(Kind::Postgres).await, Log::default());
    let timers = TimerActor::builder().start().unwrap();
    let jobs = log.builder(&timers, place.store()).start().await.unwrap();
    jobs.schedule(WORK, "key", Schedule::after(secs(0)), &note("")).await.unwrap();
    jobs.await_result(WORK, "key", PATIENCE).await.unwrap();
    jobs.shutdown_now().await;
    let (sql, holder) = (place.sql().await, place.sql().await);
    sql.send(&job("key", 0, &note("again")).if_absent()).await;
    sql.fill(1, "0", "'null'").await;
    sql.execute(
        "UPDATE jobs SET state = 'finished', next_at = NULL, wake_at = NULL, forget_at = now()",
    )
    .await;
    // The replica gets to prune before it can apply the message.
    holder.execute("BEGIN; SELECT FROM inbox FOR UPDATE").await;
    let _replica = log.builder(&timers, place.store()).start().await.unwrap();
    eventually("the job without a message is forgotten", async || sql.rows().await < 2).await;
    holder.execute("ROLLBACK").await;
    eventually("the other is", async || sql.rows().await == 0).await;
    assert_eq!((log.keys().len(), sql.number("SELECT count(*) FROM inbox").await), (1, 0));
}

async fn a_listing_works_while_the_messages_cannot_be_applied(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.producer().await;
    jobs.schedule(WORK, "a", Schedule::after(secs(9)), &note("")).await.unwrap();
    world.sql.cancel("a").await;
    let lock =
        if kind == Kind::Sqlite { "BEGIN IMMEDIATE" } else { "BEGIN; SELECT FROM jobs FOR UPDATE" };
    world.sql.execute(lock).await;
    assert_eq!(jobs.count(Query::all()).await, Ok(1));
    world.sql.execute("ROLLBACK").await;
    assert_eq!(state(&jobs, "a").await, None);
}
