//! What a handler can do: snooze, save a checkpoint, report progress and await a cancel.

use std::sync::{Arc, Mutex};

use actix_chime::{
    JobError, JobResult, Pool, Retry, Schedule, TimerActor, Timers,
    durable::{JobName, JobState, Jobs, MAX_CHECKPOINT, Run, StoreError},
};

use crate::{
    child::{Child, SLEEP},
    place::{Kind, Place, eventually},
    world::*,
};

on_both_stores![
    a_snooze_uses_no_attempt_and_no_worker,
    the_next_attempt_reads_the_checkpoint,
    a_checkpoint_of_a_cancelled_job_is_refused,
    a_cancel_reaches_another_process_long_before_a_renewal,
    a_name_with_its_own_pool_takes_no_other_worker,
];

const JOB: JobName<()> = JobName::new("job");

type Said = Arc<Mutex<Vec<String>>>;

/// A replica whose handler for `JOB` says what it finds.
async fn start<F: Future<Output = JobResult> + 'static>(
    world: &World,
    handler: impl Fn(Run<()>, Timers, Said) -> F + Send + Sync + 'static,
) -> (Jobs, Said) {
    let (said, timers) = (Said::default(), world.timers.clone());
    let (own, pool) = (said.clone(), pool(&timers, Pool::builder().workers(1)).await);
    let jobs = world
        .builder()
        .pool(&pool)
        .handler(JOB, move |run| handler(run, timers.clone(), own.clone()));
    (jobs.start().await.unwrap(), said)
}

async fn a_snooze_uses_no_attempt_and_no_worker(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, said) = start(&world, async |run: Run<()>, timers: Timers, said: Said| {
        said.lock().unwrap().push(format!("{} #{}", run.id(), run.attempt()));
        if timers.wall_time() < at(20) { Err(run.snooze(secs(10))) } else { Ok(()) }
    })
    .await;
    jobs.schedule(JOB, "key", Schedule::after(secs(0)), &()).await.unwrap();
    jobs.schedule(WORK, "beside", Schedule::after(secs(1)), &note("")).await.unwrap();
    world.pass(19).await;
    let job = jobs.get(JOB, "key").await.unwrap().unwrap();
    assert_eq!(
        (job.state(), job.due_time(), job.attempts(), job.error()),
        (JobState::Scheduled, Some(at(20)), 0, None)
    );
    world.pass(1).await;
    let said = said.lock().unwrap().clone();
    assert!(
        said.len() == 3 && said.iter().all(|it| *it == said[0] && it.ends_with("#1")),
        "{said:?}"
    );
    let events = Vec::from_iter(world.log.events().into_iter().filter(|it| it.starts_with("job/")));
    assert_eq!(
        events,
        ["Snoozed { delay: 10s }", "Snoozed { delay: 10s }", "Finished"]
            .map(|it| format!("job/key#1 {it}"))
    );
    assert_eq!(world.log.times(), [1]);
}

async fn the_next_attempt_reads_the_checkpoint(kind: Kind) {
    let world = World::new(kind).await;
    let handler = async |run: Run<()>, timers: Timers, said: Said| {
        let done = run.checkpoint::<u64>()?.unwrap_or(0);
        said.lock().unwrap().push(format!("from {done}"));
        assert!(matches!(
            run.save_checkpoint(&"x".repeat(MAX_CHECKPOINT)).await,
            Err(StoreError::Checkpoint(_))
        ));
        run.save_checkpoint(&(done + 1)).await?;
        (0..=500_000).for_each(|it| run.report_progress(it, 1_000_000));
        timers.sleep(secs(3)).await;
        // One that is not awaited goes with the attempt's end.
        drop(run.save_checkpoint(&(done + 10)));
        if run.attempt() < 3 { Err(JobError::new("again").retry_after(secs(0))) } else { Ok(()) }
    };
    let (jobs, first) = start(&world, handler).await;
    jobs.schedule(
        JOB,
        "key",
        Schedule::every(secs(20)).first(secs(0)).retry(Retry::attempts(5)),
        &(),
    )
    .await
    .unwrap();
    world.pass(2).await;
    assert_eq!(jobs.get(JOB, "key").await.unwrap().unwrap().progress(), Some((500_000, 1_000_000)));
    jobs.shutdown_now().await;
    let (jobs, second) = start(&world, handler).await;
    world.pass(17).await;
    assert_eq!(jobs.get(JOB, "key").await.unwrap().unwrap().progress(), None);
    world.pass(1).await;
    assert_eq!(
        [first, second].map(|it| it.lock().unwrap().join(", ")),
        ["from 0", "from 1, from 11, from 0"]
    );
}

async fn a_checkpoint_of_a_cancelled_job_is_refused(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, said) = start(&world, async |run: Run<()>, timers: Timers, said: Said| {
        tokio::select! {
            () = run.cancelled() => {}
            _ = timers.sleep(secs(600)) => unreachable!(),
        }
        let saved = run.save_checkpoint(&1).await;
        said.lock().unwrap().push(format!("{saved:?}"));
        Ok(())
    })
    .await;
    jobs.schedule(JOB, "key", Schedule::after(secs(0)), &()).await.unwrap();
    world.pass(2).await;
    assert!(said.lock().unwrap().is_empty());
    jobs.cancel(JOB, "key").await.unwrap();
    world.settle().await;
    assert_eq!(*said.lock().unwrap(), ["Err(Superseded)"]);
}

async fn a_cancel_reaches_another_process_long_before_a_renewal(kind: Kind) {
    let (place, timers) = (Place::new(kind).await, TimerActor::builder().start().unwrap());
    let mut child = Child::start("steady replica", &place.location);
    child.awaits("ready").await;
    child.write("add patient 0 0\n");
    child.awaits("began patient").await;
    let (jobs, sql) =
        (Jobs::builder(&timers, place.store()).start().await.unwrap(), place.sql().await);
    let began = std::time::Instant::now();
    jobs.cancel(SLEEP, "patient").await.unwrap();
    eventually("it has ended", async || sql.rows().await == 0).await;
    // Its first renewal is after 20 s.
    assert!(began.elapsed() < secs(10));
}

async fn a_name_with_its_own_pool_takes_no_other_worker(kind: Kind) {
    let world = World::new(kind).await;
    let one = async || pool(&world.timers, Pool::builder().workers(1)).await;
    let (timers, own) = (world.timers.clone(), one().await);
    let slow = move |_| {
        let sleep = timers.sleep(secs(600));
        async {
            sleep.await;
            Ok(())
        }
    };
    let jobs = world
        .builder()
        .pool(&one().await)
        .pool_for(JOB, &own)
        .handler(JOB, slow)
        .start()
        .await
        .unwrap();
    for key in ["a", "b", "c"] {
        jobs.schedule(JOB, key, Schedule::after(secs(0)).priority(-9), &()).await.unwrap();
    }
    jobs.schedule(WORK, "mail", Schedule::after(secs(1)), &note("")).await.unwrap();
    world.pass(1).await;
    assert_eq!((world.log.times(), own.stats().running()), (vec![1], 1));
    assert!(matches!(
        world.builder().pool_for(JOB, &own).start().await,
        Err(StoreError::Setting(_))
    ));
}
