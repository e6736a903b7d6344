//! What can be seen: history, counts, listings, and a job's own account of itself.

use actix_chime::{
    Cron, Missed, Schedule,
    durable::{History, JobName, JobState, Jobs, Query, RunOutcome, Scope, StoreError, WaitReason},
};
use futures::future::try_join_all;

use crate::{
    place::{Kind, eventually},
    world::*,
};

on_both_stores![
    each_attempt_and_each_occurrence_without_one_has_a_line,
    the_history_of_a_name_is_paged_newest_first_from_both_places,
    counts_are_by_name_and_state_with_the_oldest_due,
    listings_narrow_by_group_and_by_key_prefix,
    a_job_shows_its_schedule_its_next_times_and_its_last_outcome,
    a_job_says_why_it_waits,
];

const OTHER: JobName<Script> = JobName::new("other");

async fn each_attempt_and_each_occurrence_without_one_has_a_line(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.builder().replica_name("the replica").start().await.unwrap();
    let when = Schedule::every(secs(10)).missed(Missed::SkipAfter(secs(1))).stop_on_failure();
    jobs.declare(WORK, "key", 0, when, &Script { takes: 6, ..fails(1, How::RetryAfter(1)) })
        .await
        .unwrap();
    world.pass(24).await;
    world.jump(secs(21)).await;
    world.settle().await;
    assert_eq!(
        past(&jobs, "key").await,
        ["10 retrying", "20 skipped x1", "10 finished", "30 missed x2"]
    );

    let page = jobs.history(History::of_job(WORK, "key")).await.unwrap();
    let [missed, second, _, first] = page.runs() else { unreachable!() };
    assert_eq!(
        (first.started_at(), first.ended_at(), first.duration()),
        (Some(at(10)), at(16), Some(secs(6)))
    );
    assert_eq!(
        (first.attempt(), first.error(), first.replica()),
        (Some(1), Some("attempt 1 failed"), Some("the replica"))
    );
    assert_eq!(
        (second.attempt(), second.error(), second.name(), second.key()),
        (Some(2), None, "work", "key")
    );
    assert_eq!((missed.started_at(), missed.replica(), page.next()), (None, None, None));
    assert_eq!(jobs.history(History::of_job(WORK, "")).await.unwrap_err(), StoreError::InvalidKey);
}

async fn the_history_of_a_name_is_paged_newest_first_from_both_places(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    // A failure's line is in the table, and that of a first success in the job's own row.
    let store = |n: u64| {
        jobs.schedule(
            WORK,
            &n.to_string(),
            Schedule::after(secs(n / 7)),
            &fails(u32::from(n.is_multiple_of(3)), How::Permanent),
        )
    };
    try_join_all((0..35).map(store)).await.unwrap();
    world.pass(5).await;
    store(1).await.unwrap();
    world.settle().await;
    for limit in [1, 4, 36, 100] {
        let (mut lines, mut next) = (Vec::new(), Some(History::of_name(WORK).limit(limit)));
        while let Some(history) = next {
            let page = jobs.history(history).await.unwrap();
            assert!(page.runs().len() == limit || page.next().is_none() && !page.runs().is_empty());
            lines.extend(
                page.runs().iter().map(|it| (it.key().parse::<u64>().unwrap(), it.ended_at())),
            );
            next = page.next();
        }
        assert!(lines.is_sorted_by(|a, b| a.1 >= b.1), "{lines:?}");
        lines.sort();
        assert_eq!(
            Vec::from_iter(lines.iter().map(|it| it.0)),
            [&[0, 1][..], &Vec::from_iter(1..35)].concat()
        );
    }
    assert_eq!(past(&jobs, "1").await, ["0 finished", "5 finished"]);
    assert!(jobs.history(History::of_name(OTHER)).await.unwrap().runs().is_empty());
}

async fn counts_are_by_name_and_state_with_the_oldest_due(kind: Kind) {
    use JobState::*;
    let world = World::new(kind).await;
    let jobs = world.builder().remember(secs(8)).start().await.unwrap();
    for (name, key, delay, script) in [
        (WORK, "finished", 0, note("")),
        (WORK, "failed", 0, fails(1, How::Permanent)),
        (WORK, "later", 600, note("")),
        (OTHER, "due", 3, note("")),
    ] {
        jobs.schedule(name, key, Schedule::after(secs(delay)), &script).await.unwrap();
    }
    jobs.schedule(OTHER, "grouped", Schedule::after(secs(1)).group("a"), &note("")).await.unwrap();
    world.pass(5).await;
    let counts = async |jobs: &Jobs, scope| {
        let counts = jobs.counts(scope).await.unwrap();
        Vec::from_iter(counts.iter().map(|it| {
            format!(
                "{} {:?} of {}, {:?}",
                it.name(),
                [Scheduled, Failed, Finished].map(|state| it.in_state(state)),
                it.total(),
                it.oldest_due()
            )
        }))
    };
    assert_eq!(
        counts(&jobs, Scope::all()).await,
        ["other [2, 0, 0] of 2, Some(4s)", "work [1, 1, 1] of 3, None"]
    );
    assert_eq!(counts(&jobs, Scope::all().group("a")).await, ["other [1, 0, 0] of 1, Some(4s)"]);
    jobs.cancel(OTHER, "grouped").await.unwrap();
    assert_eq!(counts(&jobs, Scope::all().name(OTHER)).await, ["other [1, 0, 0] of 1, Some(2s)"]);
    // With no replica to delete it, a forgotten job is still not counted.
    jobs.shutdown_now().await;
    world.jump(secs(5)).await;
    assert_eq!(
        counts(&world.producer().await, Scope::all().name(WORK)).await,
        ["work [1, 1, 0] of 2, None"]
    );
}

async fn listings_narrow_by_group_and_by_key_prefix(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, mut all) = (world.start().await, Vec::new());
    for name in [OTHER, WORK] {
        for (n, key) in ["a", "a%", "a_1", "ab", "a\u{10ffff}z", "b", "é"].into_iter().enumerate()
        {
            let when = Schedule::after(secs(n as u64 % 2 * 600)).group(["x", "y", "x"][n % 3]);
            jobs.schedule(name, key, when, &note("")).await.unwrap();
            all.push((
                name.to_string(),
                key.to_owned(),
                n % 3 != 1,
                name.as_str() == "work" && n % 2 == 0,
            ));
        }
    }
    world.settle().await;
    for (prefix, cases) in ["", "a", "a%", "a_", "é", "c"]
        .into_iter()
        .flat_map(|it| (0..8).map(move |cases| (it, cases)))
    {
        let [by_name, by_group, by_state] = [1, 2, 4].map(|bit| cases & bit > 0);
        let query = if by_state { Query::in_state(JobState::Finished) } else { Query::all() }
            .key_prefix(prefix)
            .limit(2);
        let query = if by_name { query.name(WORK) } else { query };
        let query = if by_group { query.group("x") } else { query };
        let expected = all.iter().filter(|(name, key, is_x, is_finished)| {
            key.starts_with(prefix)
                && (!by_name || name == "work")
                && (!by_group || *is_x)
                && (!by_state || *is_finished)
        });
        let (mut listed, mut next) = (Vec::new(), Some(query.clone()));
        while let Some(query) = next {
            let page = jobs.list(query).await.unwrap();
            listed.extend(page.jobs().iter().map(|it| (it.name().to_owned(), it.key().to_owned())));
            next = page.next();
        }
        assert_eq!(
            listed,
            Vec::from_iter(expected.map(|it| (it.0.clone(), it.1.clone()))),
            "{query:?}"
        );
        assert_eq!(jobs.count(query).await, Ok(listed.len() as u64));
    }
}

async fn a_job_shows_its_schedule_its_next_times_and_its_last_outcome(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    let noon = Schedule::cron(Cron::new("0 12 * * *", "Europe/Berlin").unwrap());
    jobs.declare(WORK, "cron", 3, noon, &note("")).await.unwrap();
    jobs.schedule(
        WORK,
        "rate",
        Schedule::every(secs(2)).limit(3).group("a"),
        &fails(1, How::Error),
    )
    .await
    .unwrap();
    jobs.schedule(WORK, "until", Schedule::every(secs(5)).until(secs(12)), &note(""))
        .await
        .unwrap();
    jobs.schedule(WORK, "once", Schedule::after(secs(1)), &note("")).await.unwrap();
    assert_eq!(info(&jobs, "once").await.next_times(5), [at(1)]);
    world.pass(2).await;
    let [cron, rate, until, once] = [
        info(&jobs, "cron").await,
        info(&jobs, "rate").await,
        info(&jobs, "until").await,
        info(&jobs, "once").await,
    ];
    assert!(
        cron.describe_schedule().contains("12")
            && cron.describe_schedule().contains("Europe/Berlin"),
        "{}",
        cron.describe_schedule()
    );
    assert_eq!(
        (cron.next_times(2), cron.last_outcome().zip(cron.last_ended_at()), cron.revision()),
        (vec![at(22 * 3600), at(46 * 3600)], None, Some(3))
    );
    assert_eq!(
        (rate.next_times(5), rate.last_outcome().zip(rate.last_ended_at()), rate.group()),
        (vec![at(4), at(6)], Some((RunOutcome::Retrying, at(2))), Some("a"))
    );
    assert_eq!(until.next_times(5), [at(5), at(10)]);
    assert_eq!(
        (once.next_times(5), once.last_outcome().zip(once.last_ended_at())),
        (vec![], Some((RunOutcome::Finished, at(1))))
    );
}

async fn a_job_says_why_it_waits(kind: Kind) {
    let world = World::new(kind).await;
    let (replica, jobs) =
        (world.start_with(actix_chime::Pool::builder().workers(1)).await, world.producer().await);
    for (name, key, delay) in
        [(WORK, "running", 0), (WORK, "behind", 1), (WORK, "later", 600), (OTHER, "unhandled", 0)]
    {
        replica.schedule(name, key, Schedule::after(secs(delay)), &takes(9)).await.unwrap();
    }
    world.pass(2).await;
    eventually("both have checked in", async || jobs.replicas().await.unwrap().len() == 2).await;
    for (name, key, reason) in [
        (WORK, "running", None),
        (WORK, "absent", None),
        (WORK, "behind", Some(WaitReason::NoFreeWorker)),
        (WORK, "later", Some(WaitReason::NotDue(at(600)))),
        (OTHER, "unhandled", Some(WaitReason::NoHandler)),
    ] {
        assert_eq!(jobs.why_waiting(name, key).await, Ok(reason), "{key}");
    }
}
