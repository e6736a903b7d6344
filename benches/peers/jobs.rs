//! Empty jobs, posted to two blocking workers.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use actix::prelude::*;
use actix_chime::{Fired, JobResult, Pool, TimerActor, Topic};
use tokio::sync::Notify;

use crate::measure::{Expired, Figures, each, figure};

struct Tally {
    left: AtomicUsize,
    done: Notify,
}

impl Tally {
    fn count(&self) {
        if self.left.fetch_sub(1, Relaxed) == 1 {
            self.done.notify_one();
        }
    }
}

struct Worker(Arc<Tally>);

impl Actor for Worker {
    type Context = Context<Self>;
}

impl Handler<Fired<u64, JobResult>> for Worker {
    type Result = JobResult;

    fn handle(&mut self, _: Fired<u64, JobResult>, _: &mut Context<Self>) -> JobResult {
        self.0.count();
        Ok(())
    }
}

struct SyncWorker(Arc<Tally>);

impl Actor for SyncWorker {
    type Context = SyncContext<Self>;
}

impl Handler<Expired> for SyncWorker {
    type Result = ();

    fn handle(&mut self, _: Expired, _: &mut SyncContext<Self>) {
        self.0.count();
    }
}

pub async fn run(ours: bool, jobs: usize) -> Figures {
    let tally = Arc::new(Tally { left: jobs.into(), done: Notify::new() });
    let shared = tally.clone();
    let post: Box<dyn Fn(u64)> = if ours {
        let (timers, builder) =
            (TimerActor::builder().start().unwrap(), Pool::builder().workers(2).queue(jobs));
        let pool = builder
            .start_blocking(&timers, &Topic::new("jobs"), move || Worker(shared.clone()))
            .await
            .unwrap();
        Box::new(move |job| _ = pool.post(job).detach().unwrap())
    } else {
        let workers = SyncArbiter::start(2, move || SyncWorker(shared.clone()));
        Box::new(move |job| workers.do_send(Expired(job)))
    };
    let start = Instant::now();
    (0..jobs as u64).for_each(&post);
    tally.done.notified().await;
    let elapsed = start.elapsed();
    tokio::time::sleep(elapsed / 10).await;
    assert_eq!(tally.left.load(Relaxed), 0, "a job ran twice");
    figure("time", each(elapsed, jobs))
}
