//! Actions that are previewed first, and finding jobs by a part of a key or of an error.

use actix_chime::{
    Retry, Schedule,
    durable::{Action, JobState, Jobs, Query, Scope},
};

use crate::{place::Kind, trail::*, world::*};

on_both_stores![
    a_plan_reaches_only_the_jobs_that_it_showed_as_they_were,
    a_summary_names_the_pause_that_still_holds,
    keys_and_errors_are_found_by_any_part,
    a_cancelled_job_is_stopping_until_its_attempt_ends,
    a_kept_failure_has_its_own_error,
];

async fn fail(world: &World, jobs: &Jobs, key: &str, note: &str) {
    let script = Script { note: note.into(), ..fails(9, How::Permanent) };
    jobs.schedule(WORK, key, after(0), &script).await.unwrap();
    world.settle().await;
}

async fn keys(jobs: &Jobs, query: Query) -> Vec<String> {
    let (mut keys, mut next) = (Vec::new(), Some(query.limit(1)));
    while let Some(query) = next {
        let page = jobs.list(query).await.unwrap();
        keys.extend(page.jobs().iter().map(|job| job.key().into()));
        next = page.next();
    }
    keys
}

async fn a_plan_reaches_only_the_jobs_that_it_showed_as_they_were(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    for key in ["stays failed", "is replaced", "is retried"] {
        fail(&world, &jobs, key, "").await;
    }
    let plan = async || jobs.plan(Query::in_state(JobState::Failed), Action::Delete).await.unwrap();
    let shown = plan().await;
    assert_eq!((shown.summary().changed(), shown.fingerprint()), (3, plan().await.fingerprint()));
    fail(&world, &jobs, "fails later", "").await;
    fail(&world, &jobs, "is replaced", "").await;
    jobs.pause(Scope::all()).await.unwrap();
    jobs.retry(WORK, "is retried").await.unwrap();
    assert_ne!(shown.fingerprint(), plan().await.fingerprint());
    let done = jobs.carry_out(shown, |_| {}).await.unwrap();
    assert_eq!((done.changed(), done.to_string()), (1, "It does not apply to 2 others.".into()));
    assert_eq!(keys(&jobs, Query::all()).await, ["fails later", "is replaced", "is retried"]);
}

async fn a_summary_names_the_pause_that_still_holds(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    jobs.pause(Scope::all().group("acme")).await.unwrap();
    for (key, group) in [("held", "acme"), ("free", "other")] {
        jobs.schedule(WORK, key, after(60).group(group), &note("")).await.unwrap();
        let plan = jobs.plan_for([("work", key)], Action::RunNow).await.unwrap();
        let said =
            [plan.summary().to_string(), jobs.carry_out(plan, |_| {}).await.unwrap().to_string()];
        assert_eq!(
            said.map(|it| it.contains("The pause on jobs in the group acme still holds")),
            [key == "held"; 2]
        );
    }
}

async fn keys_and_errors_are_found_by_any_part(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    fail(&world, &jobs, "invoice-2026-ACME-4711", ": Mailbox 100% full").await;
    fail(&world, &jobs, "a_b!É", ": no route").await;
    jobs.schedule(WORK, "a-b-4711", after(60).group("g"), &note("")).await.unwrap();
    for (query, expected) in [
        (Query::all().key_containing("4711"), &["a-b-4711", "invoice-2026-ACME-4711"][..]),
        (Query::in_state(JobState::Failed).key_containing("acme"), &["invoice-2026-ACME-4711"]),
        (Query::in_state(JobState::Scheduled).key_containing("B-4"), &["a-b-4711"]),
        (Query::all().group("g").key_containing("4711").key_prefix("a"), &["a-b-4711"]),
        (Query::all().name(WORK).key_containing("a_b"), &["a_b!É"]),
        (Query::all().key_containing("!É"), &["a_b!É"]),
        (Query::all().key_containing("%"), &[]),
        (Query::failures().error_containing("mailbox 100%"), &["invoice-2026-ACME-4711"]),
        (Query::all().error_containing("' OR 1=1 --"), &[]),
    ] {
        assert_eq!(keys(&jobs, query.clone()).await, expected, "{query:?}");
        assert_eq!(jobs.count(query).await, Ok(expected.len() as u64));
    }
}

async fn a_cancelled_job_is_stopping_until_its_attempt_ends(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    begin(&jobs, WORK, takes(25)).await;
    world.advance(15).await;
    jobs.cancel(WORK, "a").await.unwrap();
    let job = jobs.list(Query::stopping()).await.unwrap().jobs()[0].clone();
    assert_eq!(
        (job.is_stopping(), job.running_since(), job.replica().is_some()),
        (true, Some(at(0)), true)
    );
    assert_eq!(jobs.act_on_all(Query::stopping(), Action::Delete).await, Ok(0));
    world.advance(10).await;
    assert_eq!(keys(&jobs, Query::stopping()).await, [""; 0]);
}

async fn a_kept_failure_has_its_own_error(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    let twice = Retry::attempts(2).backoff(secs(5), secs(5)).without_jitter();
    jobs.declare(WORK, "a", 1, Schedule::every(secs(60)).retry(twice), &fails(9, How::Error))
        .await
        .unwrap();
    world.advance(121).await;
    let job = info(&jobs, "a").await;
    assert_eq!(
        (job.failure(), job.error(), job.repeats()),
        (Some("attempt 2 failed"), Some("attempt 1 failed"), true)
    );
}
