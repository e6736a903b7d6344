//! Stores, runs and lists a job, in a project of its own that links the system's SQLite.

use std::time::Duration;

use actix_chime::{
    ManualClock, Schedule, TimerActor,
    durable::{JobName, JobState, Jobs, Query, Store},
};

#[actix::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (name, delay, clock) = (JobName::new("job"), Duration::from_secs(5), ManualClock::new());
    let timers = TimerActor::builder().clock(&clock).start()?;
    let builder = Jobs::builder(&timers, Store::sqlite("jobs.db"));
    let jobs = builder.handler(name, async |_| Ok(())).start().await?;
    jobs.schedule(name, "key", Schedule::after(delay), &()).await?;
    clock.advance(delay).await;
    assert_eq!(jobs.list(Query::in_state(JobState::Finished)).await?.jobs().len(), 1);
    assert!(jobs.shutdown(delay).await.is_empty());
    Ok(())
}
