//! What a handler knows and reaches, and a payload that is replaced under it.

use actix_chime::{
    JobError, JobResult, Retry, Schedule,
    durable::{Acted, Action, JobName, JobState, Run, StoreError},
};

use crate::{place::Kind, trail::*, world::*};

on_both_stores![
    a_handler_reaches_its_jobs_and_is_told_of_state_that_is_missing,
    a_handler_knows_its_last_attempt,
    occurrences_are_counted_through_downtime_and_edits,
    a_replaced_payload_keeps_the_run_its_checkpoint_and_its_group,
];

const JOB: JobName<u32> = JobName::new("job");

async fn a_handler_reaches_its_jobs_and_is_told_of_state_that_is_missing(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(JOB, async |run| {
        say(&run, run.key());
        match run.payload() {
            0 => run.state::<std::path::PathBuf>().map(drop),
            n => Ok(_ = run.jobs().schedule(JOB, "next", after(5), &(n - 1)).await?),
        }
    });
    let jobs = jobs.await;
    begin(&jobs, JOB, 1).await;
    assert_eq!(world.advance(5).await, ["0 a", "5 next"]);
    let next = jobs.get(JOB, "next").await.unwrap().unwrap();
    assert!(
        next.state() != JobState::Failed && next.error().unwrap().contains("PathBuf"),
        "{next:?}"
    );
}

async fn a_handler_knows_its_last_attempt(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(JOB, async |run| -> JobResult {
        say(&run, format_args!("{} {}", run.key(), run.is_last_attempt()));
        Err(JobError::new("no luck"))
    });
    let jobs = jobs.await;
    for (key, retry, attempts) in
        [("a", Some(Retry::attempts(3)), 3), ("b", Some(Retry::never()), 1), ("c", None, 20)]
    {
        let when = retry.into_iter().fold(after(0), |when, retry| when.retry(retry));
        jobs.schedule(JOB, key, when, &0).await.unwrap();
        let last =
            Vec::from_iter(world.advance(7 * DAY).await.iter().map(|it| it.ends_with("true")));
        assert_eq!(last, Vec::from_iter((1..=attempts).map(|n| n == attempts)));
    }
}

async fn occurrences_are_counted_through_downtime_and_edits(kind: Kind) {
    let world = World::new(kind).await;
    let count = async |run: Run<u32>| {
        say(&run, format_args!("{:?}", run.occurrence()));
        Ok(())
    };
    let jobs = world.running(JOB, count).await;
    jobs.declare(JOB, "a", 0, Schedule::every(secs(10)), &0).await.unwrap();
    assert_eq!(world.advance(20).await, ["10 Some(1)", "20 Some(2)"]);
    jobs.shutdown_now().await;
    world.jump(secs(35)).await;
    let jobs = world.running(JOB, count).await;
    assert_eq!(world.advance(5).await, ["55 Some(5)", "60 Some(6)"]);
    jobs.act(JOB, "a", Action::RunNow).await.unwrap();
    assert_eq!(world.advance(1).await, ["60 None"]);
    jobs.declare(JOB, "a", 0, Schedule::every(secs(10)), &1).await.unwrap();
    assert_eq!(world.advance(10).await, ["70 Some(7)"]);
}

async fn a_replaced_payload_keeps_the_run_its_checkpoint_and_its_group(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(JOB, async |run| {
        say(&run, format_args!("{} {:?} {:?}", run.id(), run.group(), run.checkpoint::<u32>()?));
        run.save_checkpoint(run.payload()).await?;
        toil(&run, 2).await;
        if *run.payload() == 1 { Err(JobError::permanent("a wrong address")) } else { Ok(()) }
    });
    let jobs = jobs.await;
    jobs.schedule(JOB, "a", after(0).group("tenant"), &1).await.unwrap();
    let first = world.advance(1).await.remove(0);
    assert_eq!(jobs.replace_payload(JOB, "a", &2).await, Ok(Acted::WrongState(JobState::Running)));
    world.advance(1).await;
    assert!(matches!(jobs.replace_payload_json(JOB, "a", "{").await, Err(StoreError::Payload(_))));
    assert_eq!(jobs.replace_payload(JOB, "b", &2).await, Ok(Acted::NotFound));
    assert_eq!(jobs.replace_payload(JOB, "a", &2).await, Ok(Acted::Changed));
    let job = job_a(&jobs, JOB).await;
    assert_eq!((job.state(), job.payload_json()), (JobState::Failed, "2"));
    jobs.retry(JOB, "a").await.unwrap();
    let id = first.split(' ').nth(1).unwrap();
    assert_eq!(world.advance(2).await, [format!("2 {id} Some(\"tenant\") Some(1)")]);
    assert_eq!((jobs.result(JOB, "a").await, world.sql.rows().await), (Ok(()), 1));
}
