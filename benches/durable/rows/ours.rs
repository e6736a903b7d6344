//! Our side of each row: the public API, with default settings but for the number of workers.

use std::{
    ops::Range,
    sync::LazyLock,
    time::{Duration, Instant},
};

use actix_chime::{
    Once, Pool, Retry, Schedule, TimerActor, When,
    durable::{Enqueue, JobName, Jobs, Limit, LimitFor, Query, Run},
};
use futures::{
    StreamExt,
    future::{join_all, try_join_all},
    stream,
};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tracing::Instrument;

use super::{
    JOB, MONTH, Place, Reminder, median,
    server::connect,
    sql::Sql,
    store,
    work::{self, AT_A_TIME, CALLERS, Load, PAUSE, scrambled},
};

static NAMES: LazyLock<Vec<JobName<Reminder>>> = LazyLock::new(|| {
    let others = (1..1000).map(|number| JobName::new(format!("remind-{number}").leak()));
    [JOB].into_iter().chain(others).collect()
});

/// How our side does a row.
#[derive(Clone, Copy)]
pub struct Setup {
    pub load: Load,
    /// They share the load's workers. With `None` there is one, which is given no pool.
    pub replicas: Option<usize>,
    /// With this, the jobs are in 1,000 groups that each have it.
    pub limit: Option<Limit>,
    /// Up to 1,000.
    pub names: usize,
    pub via: Via,
    /// Whether a round trip from the replicas to the database takes 2 ms more.
    pub is_far: bool,
}

/// How the jobs are stored.
#[derive(Clone, Copy, PartialEq)]
pub enum Via {
    Calls,
    CallsInSpans,
    /// With `is_applied` false no process is up meanwhile, so the replica that runs the jobs also has to
    /// apply their messages.
    Enqueue {
        is_applied: bool,
    },
}

impl Setup {
    pub fn of(load: Load) -> Setup {
        Setup { load, replicas: Some(1), limit: None, names: 1, via: Via::Calls, is_far: false }
    }

    fn job(&self, user: usize) -> (JobName<Reminder>, String, When<Once>, Reminder) {
        let (mut when, mut key) = (Schedule::after(Duration::ZERO), format!("user-{user}"));
        if let Some((priority, attempts)) = self.load.priority_and_attempts(user) {
            when = when.priority(priority as i8).retry(Retry::attempts(attempts as u32));
            key = format!("order-{:016x}", scrambled(user));
        }
        if self.limit.is_some() {
            when = when.group(format!("tenant-{}", user % 1000));
        }
        (NAMES[user % self.names], key, when, Reminder { user, text: self.load.text(user) })
    }

    /// Stores jobs that are due at once, with a call for each, all at the same time.
    pub async fn store(&self, jobs: &Jobs, users: Range<usize>) {
        let store = |user| {
            let (name, key, when, payload) = self.job(user);
            let span = match self.via {
                Via::CallsInSpans => tracing::info_span!("request", user),
                _ => tracing::Span::none(),
            };
            span.in_scope(|| jobs.schedule(name, &key, when, &payload)).instrument(span.clone())
        };
        try_join_all(users.map(store)).await.unwrap();
    }

    /// Jobs stored a second: a service's by 64 callers, and empty ones 4,000 at a time.
    pub async fn store_rate(&self, place: &Place, count: usize) -> f64 {
        let (jobs, began) = (producer(place).await, Instant::now());
        if let Via::Enqueue { is_applied } = self.via {
            self.enqueue(place, count).await;
            while is_applied && jobs.count(Query::all()).await.unwrap() < count as u64 {}
        } else if self.load == Load::Service {
            let store = |user| self.store(&jobs, user..user + 1);
            stream::iter(0..count).for_each_concurrent(CALLERS, store).await;
        } else {
            for first in (0..count).step_by(AT_A_TIME) {
                self.store(&jobs, first..count.min(first + AT_A_TIME)).await;
            }
        }
        let took = began.elapsed();
        jobs.shutdown(MONTH).await;
        let table = if self.via == (Via::Enqueue { is_applied: false }) { "inbox" } else { "jobs" };
        let stored = format!("SELECT count(*) FROM chime.{table}");
        assert_eq!(Sql::open(place).await.number(&stored).await, count as i64);
        count as f64 / took.as_secs_f64()
    }

    /// Each of 25 connections commits one job at a time.
    async fn enqueue(&self, place: &Place, count: usize) {
        let caller = async |first| {
            let client = connect(&place.location).await;
            for user in (first..count).step_by(25) {
                let (name, key, when, payload) = self.job(user);
                let job = Enqueue::new(name, &key, when, &payload).unwrap();
                client.execute(job.sql(), &[&job.parameter()]).await.unwrap();
            }
        };
        join_all((0..25).map(caller)).await;
    }

    /// Starts the replicas, which say when each job starts.
    pub async fn work(&self, place: &Place, remember: Option<Duration>) -> (Replicas, Starts) {
        let ((started, starts), load) = (unbounded_channel(), self.load);
        let handler = move |run: Run<Reminder>| {
            started.send((run.payload().user, Instant::now())).ok();
            async move {
                load.wait(run.payload().user).await;
                Ok(())
            }
        };
        let location =
            if self.is_far { super::far::delayed(&place.location) } else { place.location.clone() };
        let start = async |_| {
            let (timers, mut pool) = (TimerActor::builder().start().unwrap(), None);
            let mut builder = Jobs::builder(&timers, store(&location));
            if let Some(replicas) = self.replicas {
                let settings = Pool::builder().workers(load.workers() / replicas);
                builder =
                    builder.pool(pool.insert(settings.start_tasks(&timers, "jobs").await.unwrap()));
            }
            for &name in &NAMES[..self.names] {
                builder = builder.handler(name, handler.clone());
            }
            builder = self
                .limit
                .into_iter()
                .fold(builder, |it, limit| it.limit(JOB, LimitFor::EachGroup, limit));
            builder = remember.into_iter().fold(builder, |it, remember| it.remember(remember));
            (builder.start().await.unwrap(), pool)
        };
        (Replicas(join_all((0..self.replicas.unwrap_or(1)).map(start)).await), starts)
    }

    /// Jobs run a second, from before the replicas start until they have recorded the last end and shut down.
    pub async fn run_rate(&self, place: &Place, count: usize) -> f64 {
        let began = Instant::now();
        let (replicas, mut starts) = self.work(place, None).await;
        for _ in 0..count {
            starts.recv().await;
        }
        replicas.stop().await;
        let took = began.elapsed();
        assert!(starts.is_empty() && Sql::open(place).await.count("finished").await == count);
        count as f64 / took.as_secs_f64()
    }

    /// The median milliseconds from a call on one `Jobs` to the job's start on another.
    pub async fn start_time(&self, place: &Place, count: usize) -> f64 {
        let (caller, mut times) = (producer(place).await, Vec::new());
        let (replicas, mut starts) = self.work(place, None).await;
        for user in 0..count {
            tokio::time::sleep(PAUSE).await;
            let called = Instant::now();
            self.store(&caller, user..user + 1).await;
            times.push((starts.recv().await.unwrap().1 - called).as_secs_f64() * 1e3);
        }
        tokio::join!(replicas.stop(), caller.shutdown(MONTH));
        median(times)
    }

    pub async fn steady(&self, place: &Place, minutes: usize, report: impl Fn(f64, f64)) {
        let (caller, (replicas, starts)) = (producer(place).await, self.work(place, None).await);
        work::steady(minutes, async |users| self.store(&caller, users).await, starts, report).await;
        tokio::join!(replicas.stop(), caller.shutdown(MONTH));
    }
}

/// The number of each job that starts, and when.
type Starts = UnboundedReceiver<(usize, Instant)>;

pub struct Replicas(Vec<(Jobs, Option<Pool>)>);

impl Replicas {
    pub async fn stop(self) {
        let unfinished = join_all(self.0.iter().map(|(jobs, _)| jobs.shutdown(MONTH))).await;
        assert!(unfinished.iter().all(|it| it.is_empty()));
        self.0.iter().flat_map(|(_, pool)| pool).for_each(|pool| _ = pool.shutdown_now());
    }
}

pub async fn producer(place: &Place) -> Jobs {
    let timers = TimerActor::builder().start().unwrap();
    Jobs::builder(&timers, store(&place.location)).start().await.unwrap()
}
