//! What needs a person, and the figures for charts.

use actix_chime::{
    Cron, JobError, JobResult, Missed, Retry, Schedule, TimerActor,
    durable::{
        Action, ConcernKind, JobName, Jobs, Query, Run, Scope, Severity, Signal, WaitReason,
    },
};
use futures::future::try_join_all;

use crate::{
    child::{Child, SLEEP},
    place::{Kind, Place, eventually},
    trail::*,
    world::*,
};

on_both_stores![
    attempts_that_keep_failing_are_named_until_one_succeeds,
    a_night_that_hangs_is_skipped_or_is_paused_is_noticed,
    slow_runs_jitter_waits_and_a_paused_tenant_raise_no_alarm,
    failures_are_grouped_by_cause_with_the_newest_first,
    the_name_with_most_due_comes_first_among_those_with_no_handler,
    a_job_that_cannot_be_read_is_named,
    a_workflow_that_holds_up_the_next_night_is_noticed,
    an_outage_that_is_over_and_a_late_signal_need_nobody,
    a_replica_that_is_killed_is_shown_as_dead,
    activity_is_the_same_after_a_restart_and_leaves_out_what_was_pruned,
];

const HOUR: u64 = 3600;
const JOB: JobName<String> = JobName::new("job").timeout(secs(9 * DAY));

/// Its payload is empty, a number of seconds to take, `sleep`, `nap`, or an error.
async fn work(run: Run<String>) -> JobResult {
    match (run.payload().as_str(), run.payload().parse()) {
        ("", _) => {}
        ("sleep", _) => run.sleep("sleep", secs(3 * DAY)).await,
        ("nap", _) => {
            run.sleep("nap", secs(3 * HOUR)).await;
            run.step("work", async |_| {
                toil(&run, 1000).await;
                Ok(())
            })
            .await?;
        }
        (_, Ok(seconds)) => toil(&run, seconds).await,
        (error, _) => return Err(JobError::new(error.to_owned())),
    }
    Ok(())
}

async fn start(world: &World) -> Jobs {
    let jobs = world.plain_builder().lease(secs(900)).handler(JOB, work).start().await.unwrap();
    eventually("it has checked in", async || !jobs.replicas().await.unwrap().is_empty()).await;
    jobs
}

/// Such as `Urgent job / a was due 2 h ago, and has not succeeded: It is still running.`
async fn concerns(jobs: &Jobs) -> Vec<String> {
    jobs.health().await.concerns().iter().map(|it| format!("{:?} {it}", it.severity)).collect()
}

/// At 14:00, which is two hours after `START`.
fn nightly() -> actix_chime::When<actix_chime::Repeating> {
    Schedule::cron(Cron::new("0 14 * * *", "UTC").unwrap())
}

async fn attempts_that_keep_failing_are_named_until_one_succeeds(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = start(&world).await;
    let steady = Retry::attempts(999).backoff(secs(10), secs(10)).without_jitter();
    jobs.schedule(JOB, "a", after(5).retry(steady), &"no route\nmore".into()).await.unwrap();
    world.advance(20).await;
    assert_eq!(concerns(&jobs).await, [""; 0]);
    world.advance(780).await;
    assert_eq!(concerns(&jobs).await, ["Urgent The last 80 attempts of job have failed: no route"]);
    assert_eq!(jobs.health().await.concerns()[0].since, Some(at(5)));
    jobs.replace_payload(JOB, "a", &String::new()).await.unwrap();
    world.advance(10).await;
    assert_eq!(concerns(&jobs).await, [""; 0]);
}

async fn a_night_that_hangs_is_skipped_or_is_paused_is_noticed(kind: Kind) {
    let overdue = "Urgent job / a was due 2 h ago, and has not succeeded: ";
    for how in ["hangs", "is skipped", "is paused"] {
        let world = World::new(kind).await;
        let mut jobs = start(&world).await;
        jobs.declare(JOB, "a", 1, nightly().missed(Missed::SkipAfter(secs(60))), &"60".into())
            .await
            .unwrap();
        world.advance(DAY).await;
        assert_eq!(
            (concerns(&jobs).await, job_a(&jobs, JOB).await.last_success()),
            (vec![], Some(at(7260)))
        );
        let expected: &[&str] = match how {
            "hangs" => {
                jobs.replace_payload(JOB, "a", &DAY.to_string()).await.unwrap();
                &["It is still running.", "Warning job / a has been running for 2 h"]
            }
            "is skipped" => {
                jobs.shutdown_now().await;
                world.jump(secs(4 * HOUR)).await;
                jobs = start(&world).await;
                &["That run was missed or skipped."]
            }
            _ => {
                jobs.pause(Scope::all().name(JOB)).await.unwrap();
                assert!(!jobs.health().await.needs_a_person() && concerns(&jobs).await.len() == 1);
                &[
                    "There is a pause on jobs named job.",
                    "Warning There is a pause on jobs named job",
                ]
            }
        };
        world.advance(if how == "is skipped" { 0 } else { 4 * HOUR }).await;
        let found = concerns(&jobs).await;
        assert!(
            found.len() == expected.len() && found[0] == format!("{overdue}{}", expected[0]),
            "{how}: {found:?}"
        );
        assert!(
            found.iter().zip(expected).skip(1).all(|(line, start)| line.starts_with(start)),
            "{found:?}"
        );

        jobs.resume(Scope::all().name(JOB)).await.unwrap();
        world.advance(0).await;
        jobs.act(JOB, "a", if how == "hangs" { Action::Pause } else { Action::RunNow })
            .await
            .unwrap();
        world.advance(200).await;
        assert_eq!(jobs.health().await.needs_a_person(), how == "hangs", "{how}");
    }
}

async fn slow_runs_jitter_waits_and_a_paused_tenant_raise_no_alarm(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = start(&world).await;
    jobs.declare(JOB, "slow", 1, Schedule::every(secs(300)), &"1200".into()).await.unwrap();
    jobs.declare(JOB, "spread", 1, nightly().jitter(secs(6 * HOUR)), &"".into()).await.unwrap();
    jobs.declare(JOB, "sleeps", 1, nightly(), &"nap".into()).await.unwrap();
    world.advance(1500).await;
    for _ in 0..50 {
        world.advance(700).await;
        assert_eq!(concerns(&jobs).await, [""; 0]);
    }
    jobs.pause(Scope::all().group("acme")).await.unwrap();
    jobs.schedule(JOB, "held", after(0).group("acme"), &"".into()).await.unwrap();
    world.advance(600).await;
    assert_eq!(
        Vec::from_iter(jobs.health().await.concerns().iter().map(|it| it.severity)),
        [Severity::Note]
    );
}

async fn failures_are_grouped_by_cause_with_the_newest_first(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = start(&world).await;
    for (count, error) in
        [(1050, "status=503 for order"), (300, "status=404 for order"), (12, "SQLSTATE 40001 in")]
    {
        let fail = |n| {
            jobs.schedule(
                JOB,
                &format!("{count}-{n}"),
                after(0).retry(Retry::never()),
                &format!("{error} {n}x"),
            )
        };
        try_join_all((0..count).map(fail)).await.unwrap();
        world.advance(60).await;
    }
    let health = jobs.health().await;
    let groups = Vec::from_iter(
        health.failures().iter().map(|it| (it.count, &*it.cause, it.first_at.unwrap())),
    );
    let expected = [
        (12, "SQLSTATE 40001 in #", at(120)),
        (300, "status=404 for order #", at(60)),
        (1050, "status=503 for order #", at(0)),
    ];
    assert_eq!(groups, expected);
    assert_eq!(
        concerns(&jobs).await[0],
        "Urgent 12 jobs of job failed for good: SQLSTATE 40001 in #"
    );
    for (count, cause, _) in expected {
        let query = Query::all().failed_with(cause);
        assert_eq!(
            (jobs.count(query.clone()).await, jobs.list(query).await.unwrap().jobs().len() as u64),
            (Ok(count), count.min(100))
        );
    }
}

async fn the_name_with_most_due_comes_first_among_those_with_no_handler(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.producer().await;
    for (name, key) in [("a", "1"), ("b", "1"), ("b", "2")] {
        jobs.schedule(JobName::new(name), key, after(0), &()).await.unwrap();
    }
    world.advance(120).await;
    let expected = [
        "Urgent No replica handles b: 2 jobs due, the oldest for 2 min.",
        "Urgent No replica handles a: 1 job due, the oldest for 2 min.",
    ];
    assert_eq!(concerns(&jobs).await, expected);
    jobs.shutdown_now().await;
    assert_eq!(jobs.health().await.concerns()[0].kind, ConcernKind::StoreDown);
}

async fn a_job_that_cannot_be_read_is_named(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = start(&world).await;
    begin(&jobs, JobName::new("job"), 7).await;
    world.advance(600).await;
    let found = concerns(&jobs).await;
    assert!(
        found.len() == 1 && found[0].starts_with("Urgent 1 job of job cannot be read"),
        "{found:?}"
    );
}

async fn a_replica_that_is_killed_is_shown_as_dead(kind: Kind) {
    let (place, timers) = (Place::new(kind).await, TimerActor::builder().start().unwrap());
    let jobs = Jobs::builder(&timers, place.store()).start().await.unwrap();
    let (mut killed, mut stopped) =
        (Child::replica(&place.location).await, Child::replica(&place.location).await);
    stopped.write("shutdown\n");
    assert!(stopped.wait().await);
    killed.write("add long 0 60000\n");
    killed.awaits("began long").await;
    assert_eq!(jobs.why_waiting(SLEEP, "long").await, Ok(None));
    killed.kill().await;
    eventually("it counts as dead", async || !jobs.dead_replicas().await.unwrap().is_empty()).await;
    let [dead] = &jobs.dead_replicas().await.unwrap()[..] else { panic!("two are dead") };
    let why = jobs.why_waiting(SLEEP, "long").await.unwrap();
    assert!(
        matches!(&why, Some(WaitReason::DeadReplica { replica, .. }) if replica == dead.name()),
        "{why:?}"
    );
    let health = jobs.health().await;
    let concern = health.concerns().iter().find(|it| it.kind == ConcernKind::DeadReplica).unwrap();
    assert!(
        concern.what.contains(&killed.id().to_string()) && concern.since == Some(dead.seen_at())
    );
}

async fn activity_is_the_same_after_a_restart_and_leaves_out_what_was_pruned(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.plain_builder().remember(secs(1)).handler(JOB, work).start().await.unwrap();
    let ten_a_second =
        (0..200).map(|n| jobs.schedule(JOB, &n.to_string(), after(n / 10), &"".into()));
    try_join_all(ten_a_second).await.unwrap();
    jobs.schedule(JOB, "fails", after(7).retry(Retry::never()), &"no".into()).await.unwrap();
    begin(&jobs, JOB, "sleep".into()).await;
    world.advance(3 * DAY + 5).await;
    jobs.shutdown_now().await;
    let sums = async |jobs: Jobs, range| {
        let steps = jobs.activity(range).await.unwrap();
        Vec::from_iter(
            steps.iter().map(|it| (it.finished, it.failed, it.lateness.map(|it| it.as_secs()))),
        )
    };
    let (busy, idle) = ((50, 0, Some(0)), (0, 0, None));
    assert_eq!(
        sums(world.producer().await, at(0)..at(27)).await,
        [busy, (50, 1, Some(0)), busy, busy, idle]
    );
    let woken = 3 * DAY as i64;
    assert_eq!(sums(world.producer().await, at(woken)..at(woken + 5)).await, [(1, 0, None)]);
    let keeps_few = world.plain_builder().keep_history(secs(30 * DAY), 75).start().await.unwrap();
    assert_eq!(sums(keeps_few, at(0)..at(27)).await, [busy, idle]);
}

async fn a_workflow_that_holds_up_the_next_night_is_noticed(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = start(&world).await;
    jobs.declare(JOB, "a", 1, nightly(), &"sleep".into()).await.unwrap();
    world.advance(DAY + 4 * HOUR).await;
    assert_eq!(
        concerns(&jobs).await,
        ["Urgent job / a was due 2 h ago, and has not succeeded: Its workflow waits in: sleep."]
    );
}

async fn an_outage_that_is_over_and_a_late_signal_need_nobody(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = start(&world).await;
    let often = Retry::attempts(999).backoff(secs(60), secs(60));
    jobs.declare(JOB, "a", 1, nightly().retry(often), &"down".into()).await.unwrap();
    world.advance(3 * HOUR).await;
    jobs.replace_payload(JOB, "a", &"120".into()).await.unwrap();
    world.sql.signal(&Signal::from_json(JOB, "gone", "shipped", "null").unwrap()).await;
    world.advance(DAY - HOUR + 60).await;
    let found = concerns(&jobs).await;
    assert!(
        found.len() == 1 && found[0].starts_with("Note Signals were not received"),
        "{found:?}"
    );
}
