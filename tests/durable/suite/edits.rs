//! Changing and ending repeating jobs, and occurrences that do not run.

use actix_chime::{CancelOutcome, Missed, Schedule, durable::Stored};

use crate::{place::Kind, world::*};

on_both_stores![
    an_edit_repeats_nothing_and_refills_no_limit,
    an_edit_while_nothing_runs_keeps_what_is_due,
    a_series_that_a_failure_stopped_can_be_cancelled,
    an_occurrence_that_is_too_late_leaves_an_event_and_a_line_of_history,
];

async fn an_edit_repeats_nothing_and_refills_no_limit(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, when) = (world.start().await, Schedule::every(secs(10)).first(START).limit(6));
    jobs.declare(WORK, "key", 0, when.clone(), &note("")).await.unwrap();
    world.pass(35).await;
    let edit = jobs.declare(WORK, "key", 0, when.clone().until(START + secs(999)), &note(""));
    assert_eq!(edit.await, Ok(Stored::Replaced));
    world.pass(10).await;
    assert_eq!(jobs.schedule(WORK, "key", when, &note("again")).await, Ok(Stored::Replaced));
    world.pass(30).await;
    assert_eq!(world.log.map(|seen| seen.due), [0, 10, 20, 30, 40, 50]);
}

async fn an_edit_while_nothing_runs_keeps_what_is_due(kind: Kind) {
    let world = World::new(kind).await;
    let producer = world.producer().await;
    producer.declare(WORK, "key", 0, Schedule::every(secs(10)), &note("old")).await.unwrap();
    world.jump(secs(15)).await;
    producer.declare(WORK, "key", 0, Schedule::every(secs(7)), &note("new")).await.unwrap();
    let _jobs = world.start().await;
    world.pass(8).await;
    assert_eq!(
        world.log.map(|seen| (seen.due, seen.note)),
        [(10, "new".into()), (22, "new".into())]
    );
}

async fn a_series_that_a_failure_stopped_can_be_cancelled(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, when) = (world.start().await, Schedule::every(secs(2)).stop_on_failure());
    for key in ["api", "sql"] {
        jobs.schedule(WORK, key, when.clone(), &fails(9, How::Permanent)).await.unwrap();
    }
    world.pass(3).await;
    assert_eq!(jobs.cancel(WORK, "api").await, Ok(CancelOutcome::Cancelled));
    world.sql.cancel("sql").await;
    assert_eq!(state(&jobs, "sql").await, None);
    assert_eq!((jobs.dismiss(WORK, "api").await, world.sql.rows().await), (Ok(false), 0));
}

async fn an_occurrence_that_is_too_late_leaves_an_event_and_a_line_of_history(kind: Kind) {
    let world = World::new(kind).await;
    let nightly = Schedule::every(secs(86_400)).missed(Missed::SkipAfter(secs(60)));
    world.producer().await.declare(WORK, "key", 0, nightly, &note("")).await.unwrap();
    world.jump(secs(2 * 86_400 + 61)).await;
    let _jobs = world.start().await;
    world.settle().await;
    assert_eq!(
        (world.log.keys().len(), world.log.events()),
        (0, vec!["work/key Missed { count: 2 }".into()])
    );
    assert_eq!(world.sql.number("SELECT count FROM history WHERE outcome = 'missed'").await, 2);
}
