//! Our side of each row: the public API, with 24 workers and otherwise default settings.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use actix_chime::{
    Pool, Schedule, TimerActor, Timers,
    durable::{Jobs, JobsBuilder, Limit, LimitFor, Run},
};
use futures::{
    FutureExt,
    future::{join_all, try_join_all},
};
use tokio::sync::{Notify, mpsc::unbounded_channel};

use super::{JOB, MONTH, Place, Reminder, median, reminder, sql::Sql, store};

const WORKERS: usize = 24;
pub const AT_A_TIME: usize = 4000;
const PAUSE: Duration = Duration::from_millis(20);

pub async fn producer(place: &Place) -> Jobs {
    Jobs::builder(&TimerActor::builder().start().unwrap(), store(&place.location))
        .start()
        .await
        .unwrap()
}

/// A replica whose jobs only make this call, and its pool.
pub async fn replica(
    place: &Place,
    workers: usize,
    job: impl Fn() + Send + Sync + 'static,
) -> (JobsBuilder, Pool) {
    let timers = TimerActor::builder().start().unwrap();
    let pool = Pool::builder().workers(workers).start_tasks(&timers, "jobs").await.unwrap();
    (with_default_workers(place, &timers, job).pool(&pool), pool)
}

fn with_default_workers(
    place: &Place,
    timers: &Timers,
    job: impl Fn() + Send + Sync + 'static,
) -> JobsBuilder {
    let handler = move |_: Run<Reminder>| {
        job();
        async { Ok(()) }
    };
    Jobs::builder(timers, store(&place.location)).handler(JOB, handler)
}

/// Stores jobs that are due at once.
pub async fn store_many(jobs: &Jobs, users: std::ops::Range<usize>) {
    store_in_groups(jobs, users, None).await;
}

async fn store_in_groups(jobs: &Jobs, users: std::ops::Range<usize>, groups: Option<usize>) {
    let store = |n| {
        let when = Schedule::after(Duration::ZERO);
        let when =
            groups.iter().fold(when, |when, groups| when.group(format!("tenant-{}", n % groups)));
        jobs.schedule(JOB, &format!("user-{n}"), when, &reminder(n as u64))
    };
    try_join_all(users.map(store)).await.unwrap();
}

pub async fn store_rate(place: &Place, count: usize, groups: Option<usize>) -> f64 {
    let (jobs, began) = (producer(place).await, Instant::now());
    for first in (0..count).step_by(AT_A_TIME) {
        store_in_groups(&jobs, first..count.min(first + AT_A_TIME), groups).await;
    }
    let took = began.elapsed();
    jobs.shutdown(MONTH).await;
    assert_eq!(Sql::open(place).await.count("scheduled").await, count);
    count as f64 / took.as_secs_f64()
}

/// From before the replicas start until they have recorded the last end and shut down. With a
/// limit, the jobs are in 1,000 groups that each have it. With `None` for `replicas` there is one, which is
/// given no pool.
pub async fn run_rate(
    place: &Place,
    count: usize,
    replicas: Option<usize>,
    limit: Option<Limit>,
) -> f64 {
    store_rate(place, count, limit.map(|_| 1000)).await;
    let (sql, started) = (Sql::open(place).await, Arc::new((AtomicUsize::new(0), Notify::new())));
    sql.settle().await;
    let began = Instant::now();
    let start = async |_| {
        let started = started.clone();
        let job = move || {
            if started.0.fetch_add(1, Relaxed) + 1 == count {
                started.1.notify_one();
            }
        };
        let (builder, pool) = match replicas {
            Some(replicas) => {
                replica(place, WORKERS / replicas, job).map(|(it, pool)| (it, Some(pool))).await
            }
            None => {
                (with_default_workers(place, &TimerActor::builder().start().unwrap(), job), None)
            }
        };
        (
            builder
                .limit(JOB, LimitFor::EachGroup, limit.unwrap_or_default())
                .start()
                .await
                .unwrap(),
            pool,
        )
    };
    let replicas = join_all((0..replicas.unwrap_or(1)).map(start)).await;
    started.1.notified().await;
    let unfinished = join_all(replicas.iter().map(|(jobs, _)| jobs.shutdown(MONTH))).await;
    let took = began.elapsed();
    replicas.iter().flat_map(|(_, pool)| pool).for_each(|pool| _ = pool.shutdown_now());
    assert!(unfinished.iter().all(|it| it.is_empty()) && started.0.load(Relaxed) == count);
    assert_eq!(sql.count("finished").await, count);
    count as f64 / took.as_secs_f64()
}

/// The median milliseconds from a call on one `Jobs` to the job's start on another.
pub async fn start_time(place: &Place, count: usize) -> f64 {
    let (caller, (started, mut starts), mut times) =
        (producer(place).await, unbounded_channel(), Vec::new());
    Sql::open(place).await.settle().await;
    let (builder, pool) = replica(place, WORKERS, move || _ = started.send(Instant::now())).await;
    let jobs = builder.start().await.unwrap();
    for n in 0..count {
        tokio::time::sleep(PAUSE).await;
        let called = Instant::now();
        store_many(&caller, n..n + 1).await;
        times.push((starts.recv().await.unwrap() - called).as_secs_f64() * 1e3);
    }
    join_all([jobs.shutdown(MONTH), caller.shutdown(MONTH)]).await;
    pool.shutdown_now();
    median(times)
}
