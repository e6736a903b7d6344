//! A pool with one worker: a job is retried, a worker that panics is replaced, an urgent job
//! overtakes the others, and the pool stops gracefully.

use std::{error::Error, time::Duration};

use actix::prelude::*;
use actix_chime::{
    Event, EventKind, Fired, JobError, JobResult, Pool, Retry, Schedule, Shutdown, TimerActor,
    Topic,
};

#[derive(Debug, Clone)]
enum Chore {
    /// Fails twice before it works.
    Upload,
    Crash,
    Report(&'static str),
}

struct Worker;

impl Actor for Worker {
    type Context = Context<Self>;

    fn started(&mut self, _: &mut Context<Self>) {
        println!("  a new worker starts");
    }
}

impl Handler<Fired<Chore, JobResult>> for Worker {
    type Result = JobResult;

    fn handle(&mut self, job: Fired<Chore, JobResult>, _: &mut Context<Self>) -> JobResult {
        match job.payload() {
            Chore::Upload if job.attempt() < 3 => return Err(JobError::new("connection reset")),
            Chore::Upload => println!("  uploaded at attempt {}", job.attempt()),
            Chore::Crash => panic!("a bug in the job"),
            Chore::Report(name) => {
                std::thread::sleep(Duration::from_millis(50));
                println!("  wrote the {name} report");
            }
        }
        Ok(())
    }
}

struct Watcher;

impl Actor for Watcher {
    type Context = Context<Self>;
}

impl Handler<Event> for Watcher {
    type Result = ();

    fn handle(&mut self, event: Event, _: &mut Context<Self>) {
        match event.kind() {
            EventKind::Retrying { error, delay, .. } => println!("  {error}: retry in {delay:.0?}"),
            EventKind::Failed(error) => println!("  failed for good: {error}"),
            EventKind::WorkerRestarted { delay, .. } => println!("  restart in {delay:.0?}"),
            _ => {}
        }
    }
}

#[actix::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let ms = Duration::from_millis;
    // The pool reports a panic's message itself.
    std::panic::set_hook(Box::new(|_| ()));
    let (timers, chores) = (TimerActor::builder().start()?, Topic::new("chores"));

    println!("A failing job is retried");
    let pool = Pool::builder().workers(1).start_blocking(&timers, &chores, || Worker).await?;
    pool.subscribe_events(Watcher.start().recipient());
    let retry = Retry::attempts(5).backoff(ms(20), ms(100));
    timers.send(Schedule::after(ms(10)).retry(retry).to(&chores, Chore::Upload)).await??;
    timers.sleep(ms(300)).await;

    println!("A worker that panics is replaced");
    pool.post(Chore::Crash).await?;
    pool.post(Chore::Report("next")).await?.await?;

    println!("An urgent job overtakes those that wait");
    for name in ["daily", "weekly", "monthly"] {
        pool.post(Chore::Report(name)).await?;
    }
    timers.sleep(ms(10)).await;
    pool.post(Chore::Report("urgent")).priority(-1).await?.await?;

    println!("A graceful stop finishes the queue, then runs the last job");
    pool.on_shutdown(Chore::Report("closing"))?;
    let stats = pool.shutdown(Duration::from_secs(5)).await;
    let (finished, failed, left) = (stats.finished(), stats.failed(), stats.left_waiting());
    println!("{finished} finished, {failed} failed, {left} left, {} restart", stats.restarts());
    timers.send(Shutdown).await?;
    Ok(())
}
