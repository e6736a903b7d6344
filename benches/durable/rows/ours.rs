//! Our side of each row: the public API, with default settings.

use std::{
    cell::Cell,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use actix_chime::{
    Schedule, TimerActor,
    durable::{Jobs, Run},
};
use jiff::Timestamp;
use tokio::sync::Notify;

use super::{CALLERS, JOB, MONTH, Place, Reminder, SPAN, baseline::Sql, reminder, store};

const BACKLOG: usize = 40_000;

/// Runs `before` on a replica, then shuts it down once `count` jobs have run. Returns each job's
/// key and its lateness in milliseconds.
async fn replica(
    place: &Place,
    count: usize,
    before: impl AsyncFnOnce(&Jobs),
) -> Vec<(String, f64)> {
    let timers = TimerActor::builder().start().unwrap();
    let (runs, all_ran) =
        (Arc::new(Mutex::new(Vec::with_capacity(count))), Arc::new(Notify::new()));
    let (log, tell) = (runs.clone(), all_ran.clone());
    let handler = move |run: Run<Reminder>| {
        let lateness = Timestamp::now().duration_since(run.due_time()).as_secs_f64() * 1e3;
        let mut log = log.lock().unwrap();
        log.push((run.key().to_owned(), lateness));
        if log.len() == count {
            tell.notify_one();
        }
        async { Ok(()) }
    };
    let jobs = Jobs::builder(&timers, store(&place.location)).handler(JOB, handler);
    let jobs = jobs.start().await.unwrap();
    before(&jobs).await;
    if count > 0 {
        all_ran.notified().await;
    }
    assert!(jobs.shutdown(MONTH).await.is_empty());
    std::mem::take(&mut *runs.lock().unwrap())
}

fn check_once_each(mut runs: Vec<(String, f64)>, count: usize) -> Vec<f64> {
    runs.sort_by(|a, b| a.0.cmp(&b.0));
    assert!(runs.len() == count && runs.windows(2).all(|pair| pair[0].0 != pair[1].0));
    runs.into_iter().map(|(_, lateness)| lateness).collect()
}

pub async fn create(place: &Place) {
    replica(place, 0, async |_| {}).await;
}

/// Each caller awaits one job's commit before it stores the next.
pub async fn store_rate(place: &Place) -> f64 {
    let (stored, mut took) = (std::rc::Rc::new(Cell::new(0)), Duration::ZERO);
    let storing = async |jobs: &Jobs| {
        let began = Instant::now();
        let callers = (0..CALLERS).map(|_| {
            let (jobs, stored) = (jobs.clone(), stored.clone());
            actix::spawn(async move {
                while began.elapsed() < SPAN {
                    let n = stored.replace(stored.get() + 1);
                    let key = format!("user-{n}");
                    jobs.schedule(JOB, &key, Schedule::after(MONTH), &reminder(n)).await.unwrap();
                }
            })
        });
        futures::future::try_join_all(callers).await.unwrap();
        took = began.elapsed();
    };
    replica(place, 0, storing).await;
    assert_eq!(Sql::open(place).await.count("scheduled").await, stored.get());
    stored.get() as f64 / took.as_secs_f64()
}

/// From before the replica starts until it has recorded the last end and shut down.
pub async fn run_rate(place: &Place) -> f64 {
    let sql = Sql::open(place).await;
    sql.fill(BACKLOG, Timestamp::now()).await;
    let began = Instant::now();
    let runs = replica(place, BACKLOG, async |_| {}).await;
    let took = began.elapsed();
    check_once_each(runs, BACKLOG);
    assert_eq!(sql.count("finished").await, BACKLOG as u64);
    BACKLOG as f64 / took.as_secs_f64()
}

pub async fn lateness(place: &Place, delays: &[Duration]) -> Vec<f64> {
    let storing = async |jobs: &Jobs| {
        let began = Timestamp::now();
        let stores = delays.iter().enumerate().map(async |(n, &delay)| {
            let (key, payload) = (format!("user-{n}"), reminder(n as u64));
            jobs.schedule(JOB, &key, Schedule::at(began + delay), &payload).await.unwrap();
        });
        futures::future::join_all(stores).await;
    };
    check_once_each(replica(place, delays.len(), storing).await, delays.len())
}
