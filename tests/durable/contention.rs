//! A job whose lock is never free, because others pass it on, is still written to.

use std::{sync::Arc, time::SystemTime};

use actix_chime::{
    CancelOutcome, Schedule, TimerActor,
    durable::{JobName, JobState, Jobs},
};
use tokio::sync::Notify;
use tokio_postgres::Client;

use crate::{
    place::{Kind, PATIENCE, Place, eventually},
    server::connect,
    world::secs,
};

const HOT: JobName<()> = JobName::new("hot");

/// A replica on the real clock whose one job is running, a session that has locked that job, and what ends the run.
async fn running_and_locked(place: &Place) -> (Jobs, Client, Arc<Notify>) {
    let (timers, end) = (TimerActor::builder().start().unwrap(), Arc::new(Notify::new()));
    let builder = Jobs::builder(&timers, place.store()).call_timeout(PATIENCE).state(end.clone());
    let builder = builder.handler(HOT, async |run| {
        run.state::<Arc<Notify>>()?.notified().await;
        Ok(())
    });
    let jobs = builder.start().await.unwrap();
    jobs.schedule(HOT, "a", Schedule::after(secs(0)), &()).await.unwrap();
    eventually("it runs", async || is_in(&jobs, JobState::Running).await).await;
    let holder = connect(&place.location).await;
    holder.batch_execute("BEGIN; SELECT FROM chime.jobs FOR UPDATE").await.unwrap();
    (jobs, holder, end)
}

async fn is_in(jobs: &Jobs, state: JobState) -> bool {
    jobs.get(HOT, "a").await.unwrap().is_some_and(|job| job.state() == state)
}

/// Lets go only once another transaction queues for the lock, so whoever merely tries again never gets it.
/// The first wait is left to time out. Returns the server's time during the second.
async fn pass_the_lock_on(holder: &Client) -> SystemTime {
    let queue =
        "SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))";
    let is_awaited = async || !holder.query(queue, &[]).await.unwrap().is_empty();
    eventually("a transaction waits", is_awaited).await;
    eventually("it gives up", async || !is_awaited().await).await;
    eventually("another waits", is_awaited).await;
    let time = holder.query_one("SELECT clock_timestamp()", &[]).await.unwrap().get(0);
    holder.batch_execute("COMMIT").await.unwrap();
    time
}

#[actix::test]
async fn a_result_queues_for_a_lock_that_it_keeps_missing() {
    let place = Place::new(Kind::Postgres).await;
    let (jobs, holder, end) = running_and_locked(&place).await;
    end.notify_one();
    pass_the_lock_on(&holder).await;
    eventually("it has finished", async || is_in(&jobs, JobState::Finished).await).await;
}

#[actix::test]
async fn a_renewal_queues_for_a_lock_that_it_keeps_missing() {
    let place = Place::new(Kind::Postgres).await;
    let (_jobs, holder, _end) = running_and_locked(&place).await;
    let lease = async || {
        let end = holder.query_one("SELECT wake_at FROM chime.jobs", &[]).await.unwrap();
        end.get::<_, SystemTime>(0)
    };
    let first = lease().await;
    let passed_on = pass_the_lock_on(&holder).await;
    eventually("the lease is renewed", async || lease().await > first).await;
    assert!(lease().await >= passed_on + secs(30), "the lease counts from the end of the wait");
}

#[actix::test]
async fn a_call_queues_for_a_lock_that_it_keeps_missing() {
    let place = Place::new(Kind::Postgres).await;
    let timers = TimerActor::builder().start().unwrap();
    let jobs = Jobs::builder(&timers, place.store()).call_timeout(PATIENCE).start().await.unwrap();
    jobs.schedule(HOT, "a", Schedule::after(secs(3600)), &()).await.unwrap();
    let holder = connect(&place.location).await;
    holder.batch_execute("BEGIN; SELECT FROM chime.jobs FOR UPDATE").await.unwrap();
    let (cancelled, _) = tokio::join!(jobs.cancel(HOT, "a"), pass_the_lock_on(&holder));
    assert_eq!(cancelled, Ok(CancelOutcome::Cancelled));
}
