//! What goes around every attempt, and events as a stream.

use actix::{Actor, Context, Handler, ResponseFuture};
use actix_chime::{
    Fired, JobError, JobResult, Pool, Retry, Topic,
    durable::{JobName, JobState, JobsBuilder, Next, Run},
};
use futures::StreamExt;

use crate::{place::Kind, trail::*, world::*};

on_both_stores![
    it_sees_every_outcome_of_every_kind_of_handler,
    the_first_is_outermost_and_its_result_counts,
    it_cannot_finish_a_job_that_snoozes_waits_or_has_no_result,
    a_fault_in_it_is_the_fault_of_the_attempt,
    events_can_be_read_as_a_stream,
];

const fn name(name: &'static str) -> JobName<String, u32> {
    JobName::new(name).with_output().retry(Retry::never()).timeout(secs(5))
}

const JOB: JobName<String, u32> = name("closure");

async fn work(run: Run<String>) -> JobResult<u32> {
    match run.payload().as_str() {
        "error" => Err(JobError::new("no luck")),
        "panic" => panic!("a bug"),
        "snooze" => Err(run.snooze(secs(DAY))),
        "hang" => hang(&run).await,
        "sleep" => {
            run.sleep("sleep", secs(DAY)).await;
            Ok(1)
        }
        _ => Ok(7),
    }
}

struct Worker;

impl Actor for Worker {
    type Context = Context<Self>;
}

impl Handler<Fired<Run<String>, JobResult<u32>>> for Worker {
    type Result = ResponseFuture<JobResult<u32>>;

    fn handle(
        &mut self,
        job: Fired<Run<String>, JobResult<u32>>,
        _: &mut Context<Self>,
    ) -> Self::Result {
        Box::pin(work(job.payload().clone()))
    }
}

async fn report(run: Run<()>, next: Next) -> JobResult {
    let result = next.await;
    let how = result.as_ref().map_err(|error| (error.kind(), error.is_failure()));
    say(&run, format_args!("{} {how:?}", run.payload_json()));
    result
}

async fn it_sees_every_outcome_of_every_kind_of_handler(kind: Kind) {
    let world = World::new(kind).await;
    let topic = Topic::new("workers");
    let actors = Pool::builder().start(&world.timers, &topic, || Worker).await.unwrap();
    let jobs = (world.plain_builder().middleware(report).handler(JOB, work))
        .worker_pool(name("actor"), &actors)
        .blocking_handler(name("blocking"), |run| futures::executor::block_on(work(run)));
    let jobs = jobs.start().await.unwrap();
    let outcomes = [
        ("fine", "Ok(())"),
        ("error", "Err((Returned, true))"),
        ("panic", "Err((Panicked, true))"),
        ("snooze", "Err((Snoozed, false))"),
        ("hang", "Err((TimedOut, true))"),
        ("sleep", "Err((Waiting, false))"),
    ];
    for (handler, count) in [("closure", 6), ("actor", 6), ("blocking", 4)] {
        for (how, seen) in &outcomes[..count] {
            jobs.schedule(name(handler), how, after(0), &how.to_string()).await.unwrap();
            let said = world.advance(10).await;
            assert!(
                said.len() == 1 && said[0].ends_with(&format!("{how:?} {seen}")),
                "{handler} {said:?}"
            );
        }
        assert_eq!(jobs.result(name(handler), "fine").await, Ok(7));
    }
}

fn labelled(builder: JobsBuilder, label: &'static str) -> JobsBuilder {
    builder.middleware(move |run, next| async move {
        say(&run, format_args!("{label} in"));
        let result = next.await;
        say(&run, format_args!("{label} out {}", result.is_ok()));
        result
    })
}

async fn the_first_is_outermost_and_its_result_counts(kind: Kind) {
    let world = World::new(kind).await;
    let refuse = async |_, next: Next| next.await.and(Err(JobError::new("refused")));
    let builder = labelled(labelled(world.plain_builder(), "outer").middleware(refuse), "inner");
    let jobs = builder.handler(JOB, work).start().await.unwrap();
    begin(&jobs, JOB, "fine".into()).await;
    assert_eq!(
        world.advance(0).await,
        ["0 outer in", "0 inner in", "0 inner out true", "0 outer out false"]
    );
    assert_eq!(job_a(&jobs, JOB).await.error(), Some("refused"));
}

async fn it_cannot_finish_a_job_that_snoozes_waits_or_has_no_result(kind: Kind) {
    let world = World::new(kind).await;
    let swallow = async |_, next: Next| next.await.or(Ok(()));
    let jobs = world.plain_builder().middleware(swallow).handler(JOB, work).start().await.unwrap();
    for (how, state) in
        [("snooze", JobState::Scheduled), ("sleep", JobState::Waiting), ("error", JobState::Failed)]
    {
        begin(&jobs, JOB, how.into()).await;
        world.advance(10).await;
        assert_eq!(job_a(&jobs, JOB).await.state(), state);
    }
}

async fn a_fault_in_it_is_the_fault_of_the_attempt(kind: Kind) {
    let world = World::new(kind).await;
    let faulty = async |run: Run<()>, _| match run.key() {
        "panics" => panic!("in the middleware"),
        _ => hang(&run).await,
    };
    let jobs = world.plain_builder().middleware(faulty).handler(JOB, work).start().await.unwrap();
    for (key, error) in [("panics", "in the middleware"), ("hangs", "timed out")] {
        jobs.schedule(JOB, key, after(0), &"fine".into()).await.unwrap();
        world.advance(15).await;
        let job = jobs.get(JOB, key).await.unwrap().unwrap();
        assert!(job.state() == JobState::Failed && job.error().unwrap().contains(error), "{job:?}");
    }
}

async fn events_can_be_read_as_a_stream(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(JOB, work).await;
    let events = jobs.events();
    for how in ["fine", "error", "sleep"] {
        jobs.schedule(JOB, how, after(0), &how.into()).await.unwrap();
        world.advance(1).await;
    }
    jobs.shutdown_now().await;
    drop(jobs);
    let events: Vec<_> =
        tokio::time::timeout(secs(60), events.map(|it| describe(&it)).collect()).await.unwrap();
    assert_eq!(events[..2], ["closure/fine#1 Finished", "closure/error#1 Failed: no luck"]);
    assert!(events.len() == 3 && events[2].starts_with("closure/sleep#1 Waiting"), "{events:?}");
}
