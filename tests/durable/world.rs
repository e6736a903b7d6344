//! A store on the manual clock, and a handler that does as its payload says and keeps a log.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use actix::{Actor, Context, Handler};
use actix_chime::{
    Event, EventKind, JobError, JobResult, ManualClock, Pool, PoolBuilder, TimerActor, Timers,
    durable::{History, JobInfo, JobName, JobState, Jobs, JobsBuilder, Run, RunId, Store},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    place::{Kind, PATIENCE, Place, Sql},
    trail::Trail,
};

pub const WORK: JobName<Script> = JobName::new("work");

/// 2027-03-27T12:00:00Z, the day before Berlin's clocks go forward.
pub const START: Timestamp = Timestamp::constant(1_806_148_800, 0);

pub const DAY: u64 = 86_400;

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// What a job is to do.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Script {
    pub note: String,
    pub takes: u64,
    /// Attempts up to this one go wrong.
    pub fails: u32,
    pub how: How,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum How {
    #[default]
    Error,
    Permanent,
    RetryAfter(u64),
    Panic,
}

pub fn note(note: &str) -> Script {
    Script { note: note.into(), ..Script::default() }
}

pub fn takes(takes: u64) -> Script {
    Script { takes, ..Script::default() }
}

pub fn fails(fails: u32, how: How) -> Script {
    Script { fails, how, ..Script::default() }
}

/// The start of one attempt. Times are seconds from `START`.
#[derive(Debug, Clone, PartialEq)]
pub struct Seen {
    pub key: String,
    pub note: String,
    pub id: RunId,
    pub attempt: u32,
    pub at: i64,
    pub due: i64,
    pub missed: u64,
    pub first_missed: Option<i64>,
}

#[derive(Debug, Clone, Default)]
pub struct Log {
    started: Arc<Mutex<Vec<Seen>>>,
    /// The key of each attempt that got to its end, and whether it had been told to stop.
    ended: Arc<Mutex<Vec<(String, bool)>>>,
    events: Arc<Mutex<Vec<String>>>,
}

impl Actor for Log {
    type Context = Context<Self>;
}

impl Handler<Event> for Log {
    type Result = ();

    fn handle(&mut self, event: Event, _: &mut Context<Self>) {
        self.events.lock().unwrap().push(describe(&event));
    }
}

/// Such as `work/key#2 Failed: no luck`.
pub fn describe(event: &Event) -> String {
    let kind = match event.kind() {
        EventKind::Failed(error) => format!("Failed: {error}"),
        EventKind::Retrying { error, delay, .. } => format!("Retrying in {delay:?}: {error}"),
        EventKind::StoreFailed(error) => format!("StoreFailed: {error}"),

        other => format!("{other:?}"),
    };
    let key = event.key().and_then(|key| key.get::<String>()).map(|key| format!("/{key}"));
    let attempt = event.attempt().map(|attempt| format!("#{attempt}"));
    let job = [event.topic().map(String::from), key, attempt].map(Option::unwrap_or_default);
    format!("{} {kind}", job.concat()).trim_start().to_owned()
}

pub async fn pool(timers: &Timers, settings: PoolBuilder) -> Pool {
    static POOLS: AtomicU32 = AtomicU32::new(0);
    let name = format!("pool {}", POOLS.fetch_add(1, Ordering::Relaxed));
    settings.start_tasks(timers, name).await.unwrap()
}

impl Log {
    pub fn map<T>(&self, part: impl FnMut(Seen) -> T) -> Vec<T> {
        self.started.lock().unwrap().iter().cloned().map(part).collect()
    }

    pub fn keys(&self) -> Vec<String> {
        self.map(|seen| seen.key)
    }

    pub fn times(&self) -> Vec<i64> {
        self.map(|seen| seen.at)
    }

    pub fn events(&self) -> Vec<String> {
        self.events.lock().unwrap().clone()
    }

    pub fn ended(&self) -> Vec<(String, bool)> {
        self.ended.lock().unwrap().clone()
    }

    /// A replica with the handler for `WORK`, still to be started.
    pub fn builder(&self, timers: &Timers, store: Store) -> JobsBuilder {
        let builder =
            Jobs::builder(timers, store).subscribe_events(self.clone().start().recipient());
        let (log, timers) = (self.clone(), timers.clone());
        builder
            .call_timeout(PATIENCE)
            .lease(secs(30))
            .handler(WORK, move |run| log.clone().act(timers.clone(), run))
    }

    pub async fn act(self, timers: Timers, run: Run<Script>) -> JobResult {
        let since = |time: Timestamp| time.as_second() - START.as_second();
        let script = run.payload().clone();
        self.started.lock().unwrap().push(Seen {
            key: run.key().into(),
            note: script.note.clone(),
            id: run.id(),
            attempt: run.attempt(),
            at: since(timers.wall_time()),
            due: since(run.due_time()),
            missed: run.missed(),
            first_missed: run.first_missed_time().map(since),
        });
        if script.takes > 0 {
            timers.sleep(secs(script.takes)).await;
        }
        self.ended.lock().unwrap().push((run.key().into(), run.is_cancelled()));
        let error = format!("attempt {} failed{}", run.attempt(), script.note);
        match script.how {
            _ if run.attempt() > script.fails => Ok(()),
            How::Error => Err(JobError::new(error)),
            How::Permanent => Err(JobError::permanent(error)),
            How::RetryAfter(delay) => Err(JobError::new(error).retry_after(secs(delay))),
            How::Panic => panic!("{error}"),
        }
    }
}

pub async fn manual_timers(wall: Timestamp) -> (ManualClock, Timers) {
    let clock = ManualClock::new().patience(PATIENCE);
    clock.set_wall_time(wall).await;
    let timers = TimerActor::builder().clock(&clock).start().unwrap();
    (clock, timers)
}

pub struct World {
    pub place: Place,
    pub sql: Sql,
    pub clock: ManualClock,
    pub timers: Timers,
    pub log: Log,
    pub trail: Trail,
}

impl World {
    pub async fn new(kind: Kind) -> World {
        World::around(Place::new(kind).await).await
    }

    /// Around a fixture, at `START`.
    pub async fn of_format(kind: Kind, format: u32) -> World {
        let place = Place::fixture(kind, format).await;
        World::migrate_later(&place).await;
        World::around(place).await
    }

    /// Migrates a fixture at a time when its dead replica's leases are over.
    pub async fn migrate_later(place: &Place) {
        let (later, sql) = (START + secs(31), place.sql().await);
        if let Sql::Postgres(_) = sql {
            let clock = format!("$$SELECT timestamptz '{later}'$$");
            sql.execute(&format!(
                "CREATE OR REPLACE FUNCTION clock() RETURNS timestamptz LANGUAGE sql AS {clock}"
            ))
            .await;
        }
        let (_clock, timers) = manual_timers(later).await;
        Jobs::builder(&timers, place.store()).start().await.unwrap().shutdown_now().await;
    }

    pub async fn around(place: Place) -> World {
        let (clock, timers) = manual_timers(START).await;
        let creator = Jobs::builder(&timers, place.store()).call_timeout(PATIENCE);
        creator.start().await.unwrap().shutdown_now().await;
        World::on(place, clock, timers).await
    }

    pub async fn on(place: Place, clock: ManualClock, timers: Timers) -> World {
        let sql = place.sql().await;
        World { place, sql, clock, trail: Trail::new(&timers), timers, log: Log::default() }
    }

    pub fn builder(&self) -> JobsBuilder {
        self.log.builder(&self.timers, self.place.store()).state(self.trail.clone())
    }

    /// With the default settings, under which days pass quickly.
    pub fn plain_builder(&self) -> JobsBuilder {
        Jobs::builder(&self.timers, self.place.store())
            .call_timeout(PATIENCE)
            .state(self.trail.clone())
    }

    /// A replica of those settings, with one handler.
    pub async fn running<T, O, F>(
        &self,
        name: JobName<T, O>,
        handler: impl Fn(Run<T>) -> F + Send + Sync + 'static,
    ) -> Jobs
    where
        T: DeserializeOwned + 'static,
        O: Serialize + 'static,
        F: Future<Output = JobResult<O>> + 'static,
    {
        self.plain_builder().handler(name, handler).start().await.unwrap()
    }

    /// Moves time from each timer to the next, and returns what the handlers have said.
    pub async fn advance(&self, seconds: u64) -> Vec<String> {
        self.clock.advance(secs(seconds)).await;
        self.trail.take()
    }

    pub async fn start(&self) -> Jobs {
        self.start_with(Pool::builder().workers(4)).await
    }

    pub async fn start_with(&self, settings: PoolBuilder) -> Jobs {
        self.builder().pool(&pool(&self.timers, settings).await).start().await.unwrap()
    }

    /// A process that stores jobs and runs none.
    pub async fn producer(&self) -> Jobs {
        Jobs::builder(&self.timers, self.place.store())
            .call_timeout(PATIENCE)
            .start()
            .await
            .unwrap()
    }

    /// Lets everything happen that needs no time.
    pub async fn settle(&self) {
        self.clock.advance(Duration::ZERO).await;
    }

    /// Moves time in one step.
    pub async fn jump(&self, by: Duration) {
        self.clock.jump(by).await;
    }

    /// Moves time a second at a time.
    pub async fn pass(&self, seconds: u64) {
        for _ in 0..seconds {
            self.jump(secs(1)).await;
        }
    }
}

pub async fn info(jobs: &Jobs, key: &str) -> JobInfo {
    jobs.get(WORK, key).await.unwrap().expect("the job is stored")
}

pub async fn state(jobs: &Jobs, key: &str) -> Option<JobState> {
    jobs.get(WORK, key).await.unwrap().map(|job| job.state())
}

/// Seconds from `START`.
pub fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(START.as_second() + seconds).unwrap()
}

/// A job's history, oldest first, such as `10 finished` or `20 paused x3`.
pub async fn past(jobs: &Jobs, key: &str) -> Vec<String> {
    let page = jobs.history(History::of_job(WORK, key)).await.unwrap();
    let lines = page.runs().iter().rev().map(|run| {
        let times = if run.attempt().is_none() {
            format!(" x{}", run.occurrences())
        } else {
            String::new()
        };
        format!("{} {}{times}", run.due_time().as_second() - START.as_second(), run.outcome())
    });
    lines.collect()
}
