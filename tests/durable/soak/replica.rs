//! The soak's replica, which says what it does, a line at a time.

use std::{
    env, io, thread,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use actix::{Actor, Context, Handler, System};
use actix_chime::{
    Event, EventKind, JobResult, Pool, Schedule, TimerActor,
    durable::{JobName, Jobs, Run, Store, StoreError},
};

use super::flows;

/// How often the job had been edited, and how many milliseconds it takes.
pub type Work = (usize, u64);

pub const PLAIN: JobName<Work> = JobName::new("plain");
pub const CAPPED: JobName<Work> = JobName::new("capped");
pub const PACED: JobName<Work> = JobName::new("paced");

pub const LEASE: Duration = Duration::from_secs(3);

/// The wall time in microseconds, on which the processes and the server agree.
pub fn now() -> i64 {
    UNIX_EPOCH.elapsed().unwrap().as_micros() as i64
}

pub fn time(micros: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_micros(micros as u64)
}

async fn work(run: Run<Work>) -> JobResult {
    let (&(version, takes), attempt) = (run.payload(), format!("{} {}", run.id(), run.attempt()));
    let (due, missed) = (run.due_time().as_microsecond(), run.missed());
    println!("began {attempt} {} {version} {due} {missed} {}", run.key(), now());
    if takes % 10 == 0 {
        // It fails during an outage.
        actix::spawn(run.save_checkpoint(&takes));
    }
    tokio::time::sleep(Duration::from_millis(takes)).await;
    println!("ended {attempt} {}", now());
    Ok(())
}

struct Printer;

impl Actor for Printer {
    type Context = Context<Self>;
}

impl Handler<Event> for Printer {
    type Result = ();

    fn handle(&mut self, event: Event, _: &mut Context<Self>) {
        let is_work = [PLAIN, CAPPED, PACED].iter().any(|it| event.topic() == Some(it.as_str()));
        if is_work && matches!(event.kind(), EventKind::Finished) {
            let key = event.key().and_then(|key| key.get::<String>()).unwrap();
            println!("recorded {key} {}", event.attempt().unwrap());
        }
    }
}

/// Obeys `add KEY DUE WORK_MS` and `gather ITEM`.
pub fn run() {
    System::new().block_on(async {
        let jobs = start().await;
        actix::spawn(keep_in_touch(jobs.clone()));
        let (sender, mut lines) = tokio::sync::mpsc::unbounded_channel();
        thread::spawn(move || io::stdin().lines().try_for_each(|line| sender.send(line.unwrap())));
        while let Some(line) = lines.recv().await {
            actix::spawn(obey(jobs.clone(), line));
        }
    });
}

async fn obey(jobs: Jobs, line: String) {
    match line.split(' ').collect::<Vec<_>>()[..] {
        ["add", key, due, takes] => {
            let when = Schedule::at(time(due.parse().unwrap()));
            if jobs.schedule(PLAIN, key, when, &(0, takes.parse().unwrap())).await.is_ok() {
                println!("stored {key} {}", now());
            }
        }
        ["gather", item] => {
            if flows::gather(&jobs, item.into()).await.is_ok() {
                println!("gathered {item}");
            }
        }
        _ => panic!("unknown command {line}"),
    }
}

async fn start() -> Jobs {
    let timers = TimerActor::builder().start().unwrap();
    let pool = Pool::builder().workers(16).start_tasks(&timers, "soak").await.unwrap();
    loop {
        let jobs = Jobs::builder(&timers, Store::postgres(env::var("CHILD_STORE").unwrap()))
            .pool(&pool)
            .lease(LEASE)
            .remember(LEASE)
            .keep_history(Duration::from_secs(10), 1000)
            .poll(Duration::from_millis(500))
            .subscribe_events(Printer.start().recipient())
            .handler(PLAIN, work)
            .handler(CAPPED, work)
            .handler(PACED, work);
        match flows::handlers(jobs).start().await {
            Err(StoreError::Unavailable(_) | StoreError::Locked) => {}
            started => return started.unwrap(),
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// Says when it could last commit. A kill, a freeze, an outage and a busy machine all leave a gap.
async fn keep_in_touch(jobs: Jobs) {
    let key = format!("nobody-{}", std::process::id());
    loop {
        if jobs.cancel(PLAIN, &key).await.is_ok() {
            println!("touched {}", now());
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
