//! Completing a run or a step in the application's transaction. `exactly_once` does it with real processes.

use std::sync::{Arc, Mutex};

use actix_chime::{
    CancelOutcome, JobError, JobResult, Retry, Schedule,
    durable::{Action, Completion, History, JobName, JobState, Jobs, Run, StoreError},
};

use crate::{
    place::{Kind, Place, Sql},
    trail::*,
    world::*,
};

on_both_stores![
    a_commit_is_the_success_whatever_the_handler_does_next,
    a_rollback_completes_nothing,
    a_step_that_has_committed_does_not_run_again,
    each_occurrence_completes_for_itself,
    it_is_refused_once_the_job_is_no_longer_the_attempts,
    it_is_refused_a_second_time,
    a_run_that_has_committed_is_not_recorded_as_cancelled,
    its_result_has_the_type_of_the_name,
];

const CREDIT: JobName<String, u32> = JobName::new("credit").with_output().timeout(secs(100));

async fn world(kind: Kind) -> World {
    let world = World::new(kind).await;
    world.sql.execute("CREATE TABLE credits (n INTEGER)").await;
    world
}

async fn credits(world: &World) -> i64 {
    world.sql.number("SELECT count(*) FROM credits").await
}

async fn transact(sql: &Sql, done: &Completion, end: &str) -> Result<(), String> {
    sql.execute("BEGIN; INSERT INTO credits VALUES (1)").await;
    let completed = sql.complete(done).await;
    sql.try_execute(if completed.is_ok() { end } else { "ROLLBACK" }).await.and(completed)
}

async fn credit<T>(run: &Run<T>, done: Completion, end: &str) -> JobResult {
    say(run, "credit");
    let (place, end) = (run.state::<Place>()?.again(), end.to_owned());
    // On a thread of its own, so that the manual clock waits for it.
    let work = std::thread::spawn(move || {
        actix::System::new().block_on(async { transact(&place.sql().await, &done, &end).await })
    });
    Ok(work.join().unwrap()?)
}

async fn start<F: Future<Output = JobResult<u32>> + 'static>(
    world: &World,
    handler: impl Fn(Run<String>) -> F + Send + Sync + 'static,
) -> Jobs {
    world.plain_builder().state(world.place.again()).handler(CREDIT, handler).start().await.unwrap()
}

async fn go_wrong(run: &Run<String>) -> JobResult<u32> {
    match run.payload().as_str() {
        "error" => Err(JobError::new("the answer to the commit was lost")),
        "permanent" => Err(JobError::permanent("no luck")),
        "snooze" => Err(run.snooze(secs(5))),
        "panic" => panic!("a bug"),
        "hang" => hang(run).await,
        _ => Ok(0),
    }
}

const WAYS: [&str; 5] = ["error", "permanent", "snooze", "panic", "hang"];

async fn a_commit_is_the_success_whatever_the_handler_does_next(kind: Kind) {
    let world = world(kind).await;
    let jobs = start(&world, async |run| {
        credit(&run, run.completion(&7_u32)?, "COMMIT").await?;
        go_wrong(&run).await
    });
    let jobs = jobs.await;
    for (count, how) in (1..).zip(WAYS.into_iter().chain(["another result"])) {
        begin(&jobs, CREDIT, how.into()).await;
        assert_eq!(world.advance(3600).await.len(), 1, "{how}");
        assert_eq!(
            (jobs.result(CREDIT, "a").await, credits(&world).await),
            (Ok(7), count),
            "{how}"
        );
    }
}

async fn a_rollback_completes_nothing(kind: Kind) {
    let world = world(kind).await;
    let jobs = start(&world, async |run| {
        let end = if run.attempt() < 3 { "ROLLBACK" } else { "COMMIT" };
        credit(&run, run.completion(&run.attempt())?, end).await?;
        go_wrong(&run).await
    });
    let jobs = jobs.await;
    begin(&jobs, CREDIT, "error".into()).await;
    assert_eq!(world.advance(3600).await.len(), 3);
    assert_eq!((jobs.result(CREDIT, "a").await, credits(&world).await), (Ok(3), 1));
}

async fn a_step_that_has_committed_does_not_run_again(kind: Kind) {
    let world = world(kind).await;
    let jobs = start(&world, async |run| {
        let step = run.step("credit", async |step| {
            credit(&run, step.completion(&7)?, "COMMIT").await?;
            go_wrong(&run).await
        });
        let result = step.retry(Retry::never()).timeout(secs(10)).await?;
        run.sleep("replay", secs(60)).await;
        Ok(result + 1)
    });
    let jobs = jobs.await;
    for (count, how) in (1..).zip(WAYS) {
        begin(&jobs, CREDIT, how.into()).await;
        assert_eq!(world.advance(3600).await.len(), 1, "{how}");
        assert_eq!(
            (jobs.result(CREDIT, "a").await, credits(&world).await),
            (Ok(8), count),
            "{how}"
        );
    }
}

async fn each_occurrence_completes_for_itself(kind: Kind) {
    let world = world(kind).await;
    let jobs = start(&world, async |run| {
        credit(&run, run.completion(&1_u32)?, "COMMIT").await?;
        go_wrong(&run).await
    });
    let jobs = jobs.await;
    jobs.declare(CREDIT, "a", 0, Schedule::every(secs(60)), &"error".into()).await.unwrap();
    assert_eq!(world.advance(200).await, ["60 credit", "120 credit", "180 credit"]);
    assert_eq!(credits(&world).await, 3);
}

/// A replica whose clock stands still, and the statement of an attempt that it is in the middle of.
async fn frozen_attempt(world: &World) -> (Jobs, Completion) {
    let ((clock, timers), kept) =
        (manual_timers(world.timers.wall_time()).await, Arc::<Mutex<_>>::default());
    let keep = kept.clone();
    let jobs = Jobs::builder(&timers, world.place.store())
        .lease(secs(30))
        .state(Trail::new(&timers))
        .handler(CREDIT, move |run| {
            *keep.lock().unwrap() = Some(run.completion(&1_u32).unwrap());
            async move { hang(&run).await }
        });
    let jobs = jobs.start().await.unwrap();
    begin(&jobs, CREDIT, String::new()).await;
    clock.advance(secs(0)).await;
    (jobs, kept.lock().unwrap().take().unwrap())
}

async fn it_is_refused_once_the_job_is_no_longer_the_attempts(kind: Kind) {
    for how in ["cancel", "cancel in SQL", "replace", "takeover"] {
        let world = world(kind).await;
        let (_frozen, done) = frozen_attempt(&world).await;
        let jobs = start(&world, async |run| hang(&run).await).await;
        match how {
            "cancel" => _ = jobs.cancel(CREDIT, "a").await.unwrap(),
            "replace" => begin(&jobs, CREDIT, "new".into()).await,
            "takeover" => _ = world.advance(31).await,
            _ => {
                world
                    .sql
                    .execute(
                        "INSERT INTO inbox (action, name, key) VALUES ('cancel', 'credit', 'a')",
                    )
                    .await;
                world.advance(0).await;
            }
        }
        let refused = transact(&world.sql, &done, "COMMIT").await;
        assert!(refused.is_err() && credits(&world).await == 0, "{how}");
    }
}

async fn a_run_that_has_committed_is_not_recorded_as_cancelled(kind: Kind) {
    let cancel = "INSERT INTO inbox (action, name, key) VALUES ('cancel', 'credit', 'a')";
    for how in ["cancel", "cancel in SQL", "delete", "replace"] {
        let world = world(kind).await;
        let (_frozen, done) = frozen_attempt(&world).await;
        // In one transaction, so that no replica applies the cancel before the completion is there.
        world.sql.execute("BEGIN").await;
        if how == "cancel in SQL" {
            world.sql.execute(cancel).await;
        }
        world.sql.complete(&done).await.unwrap();
        world.sql.execute("COMMIT").await;
        let jobs = start(&world, async |run| hang(&run).await).await;
        match how {
            "cancel" => assert_eq!(jobs.cancel(CREDIT, "a").await, Ok(CancelOutcome::Gone)),
            "delete" => _ = jobs.act(CREDIT, "a", Action::Delete).await.unwrap(),
            "replace" => begin(&jobs, CREDIT, "new".into()).await,
            _ => {}
        }
        world.advance(31).await;
        let history = jobs.history(History::of_job(CREDIT, "a")).await.unwrap();
        let outcomes = Vec::from_iter(history.runs().iter().map(|it| it.outcome().to_string()));
        assert_eq!(outcomes, ["finished"], "{how}");
        assert_eq!(jobs.result(CREDIT, "a").await == Ok(1), how.starts_with("cancel"), "{how}");
    }
}

async fn it_is_refused_a_second_time(kind: Kind) {
    let world = world(kind).await;
    let (_frozen, done) = frozen_attempt(&world).await;
    assert_eq!(transact(&world.sql, &done, "COMMIT").await, Ok(()));
    assert!(transact(&world.sql, &done, "COMMIT").await.is_err());
    // Its replica dies, and the one that takes over does not call the handler.
    let jobs = start(&world, async |_| panic!("it has run again")).await;
    world.advance(31).await;
    assert!(transact(&world.sql, &done, "COMMIT").await.is_err());
    assert_eq!((jobs.result(CREDIT, "a").await, credits(&world).await), (Ok(1), 1));
}

async fn its_result_has_the_type_of_the_name(kind: Kind) {
    let world = world(kind).await;
    let wrong = async |run: Run<String>| {
        Ok(matches!(run.completion(&()), Err(StoreError::Output(_))).into())
    };
    let jobs = start(&world, wrong).await;
    begin(&jobs, CREDIT, String::new()).await;
    assert_eq!(jobs.await_result(CREDIT, "a", secs(1)).await, Ok(1));
}

#[actix::test]
async fn an_open_transaction_holds_up_no_replica_and_its_late_commit_fails() {
    for level in ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"] {
        let world = world(Kind::Postgres).await;
        let (_frozen, done) = frozen_attempt(&world).await;
        let open = world.place.sql().await;
        open.execute(&format!("BEGIN ISOLATION LEVEL {level}")).await;
        open.complete(&done).await.unwrap();
        open.execute("INSERT INTO credits VALUES (1)").await;
        let jobs = start(&world, async |run| {
            say(&run, "again");
            hang(&run).await
        });
        let jobs = jobs.await;
        assert_eq!(world.advance(31).await, ["30 again"]);
        assert_eq!(job_a(&jobs, CREDIT).await.state(), JobState::Running);
        assert!(open.try_execute("COMMIT").await.is_err() && credits(&world).await == 0, "{level}");
    }
}
