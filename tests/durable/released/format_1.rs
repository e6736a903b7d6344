//! A replica that fills a store with a job in each state, says what it holds, and waits to be killed.
//!
//! `.ci/released` builds this file against each release, so it uses only the API of the first.

use std::{env, future::pending, process, time::Duration};

use actix::System;
use actix_chime::{
    Cron, JobResult, Pool, Retry, Schedule, TimerActor, Timers,
    durable::{JobName, JobState, Jobs, JobsBuilder, Query, Run, Store},
};

/// The payload says what the handler does.
pub const WORK: JobName<String> = JobName::new("work");

pub const HOUR: Duration = Duration::from_secs(3600);

#[allow(dead_code, reason = "it is the `main` of a release's program")]
pub fn main() {
    System::new().block_on(async {
        let jobs = start(|builder| builder).await;
        fill(&jobs).await;
        report(describe(&jobs).await).await;
    });
}

pub fn store(location: &str) -> Store {
    if location.contains("://") { Store::postgres(location) } else { Store::sqlite(location) }
}

/// Ends the process if the store is refused.
pub async fn start(adjust: impl FnOnce(JobsBuilder) -> JobsBuilder) -> Jobs {
    let timers: &Timers = Box::leak(TimerActor::builder().start().unwrap().into());
    let pool = Pool::builder().workers(8).start_tasks(timers, "old").await.unwrap();
    let builder = Jobs::builder(timers, store(&env::var("CHILD_STORE").unwrap()));
    let builder = builder.pool(&pool).lease(Duration::from_secs(3)).handler(WORK, work);
    adjust(builder).start().await.unwrap_or_else(|error| {
        println!("refused {error:?}");
        process::exit(1)
    })
}

async fn work(run: Run<String>) -> JobResult {
    println!("began {} {}", run.key(), run.id());
    match run.payload().as_str() {
        "fails" => Err("it said \"no\"\n".into()),
        "hangs" => pending().await,
        _ => Ok(()),
    }
}

pub async fn until(jobs: &Jobs, name: &str, key: &str, state: JobState) {
    while jobs.get(name, key).await.unwrap().map(|job| job.state()) != Some(state) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub async fn fill(jobs: &Jobs) {
    let (never, later) = (Retry::never(), Retry::attempts(3).backoff(HOUR, HOUR));
    let one_shots = [
        ("scheduled", HOUR, "é \"\\ \u{0} 😀", never, JobState::Scheduled),
        ("finished", Duration::ZERO, "ends", never, JobState::Finished),
        ("failed", Duration::ZERO, "fails", never, JobState::Failed),
        ("retrying", Duration::ZERO, "fails", later, JobState::Retrying),
        ("running", Duration::ZERO, "hangs", never, JobState::Running),
        ("cancelled", Duration::ZERO, "hangs", never, JobState::Running),
        ("replaced", Duration::ZERO, "hangs", never, JobState::Running),
    ];
    for (key, delay, payload, retry, state) in one_shots {
        let when = Schedule::after(delay).retry(retry).priority(-3);
        jobs.schedule(WORK, key, when, &payload.into()).await.unwrap();
        until(jobs, WORK.as_str(), key, state).await;
    }
    let ends = String::from("ends");
    jobs.cancel(WORK, "cancelled").await.unwrap();
    jobs.schedule(WORK, "replaced", Schedule::after(Duration::ZERO), &ends).await.unwrap();
    jobs.schedule(WORK, "hourly", Schedule::every(HOUR), &ends).await.unwrap();
    jobs.declare(WORK, "leap day", 4, leap_day(), &ends).await.unwrap();
}

pub fn leap_day() -> actix_chime::When<actix_chime::Repeating> {
    Schedule::cron(Cron::new("30 2 29 2 *", "Europe/Berlin").unwrap())
}

/// All that the API tells of the store, with a line for each job.
pub async fn describe(jobs: &Jobs) -> Vec<String> {
    let page = jobs.list(Query::all()).await.unwrap();
    Vec::from_iter(page.jobs().iter().map(|it| {
        let job = (it.name(), it.key(), it.state(), it.priority(), it.payload_json());
        format!("{job:?} {:?}", (it.due_time(), it.attempts(), it.error(), it.failed_at()))
    }))
}

pub async fn report(description: Vec<String>) {
    description.iter().for_each(|line| println!("holds {line}"));
    println!("ready");
    pending().await
}
