//! What handlers say, with the time at which they say it. It reaches them as the application's state.

use std::{
    fmt::Display,
    sync::{Arc, Mutex},
};

use actix_chime::{
    JobResult, Once, Schedule, Timers, When,
    durable::{JobInfo, JobName, Jobs, Run},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::world::{START, secs};

#[derive(Clone)]
pub struct Trail {
    lines: Arc<Mutex<Vec<String>>>,
    timers: Timers,
}

impl Trail {
    pub fn new(timers: &Timers) -> Trail {
        Trail { lines: Arc::default(), timers: timers.clone() }
    }

    /// The lines since the last call, such as `60 charged`. The number is the seconds from `START`.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.lines.lock().unwrap())
    }
}

pub fn elapsed<T>(run: &Run<T>) -> i64 {
    run.state::<Trail>().unwrap().timers.wall_time().as_second() - START.as_second()
}

pub fn say<T>(run: &Run<T>, text: impl Display) {
    run.state::<Trail>().unwrap().lines.lock().unwrap().push(format!("{} {text}", elapsed(run)));
}

/// Work that takes time, as opposed to a workflow's sleep.
pub async fn toil<T>(run: &Run<T>, seconds: u64) {
    run.state::<Trail>().unwrap().timers.sleep(secs(seconds)).await;
}

/// A step whose body says its name.
pub async fn step<T>(run: &Run<T>, name: &str) -> JobResult {
    run.step(name, async |_| {
        say(run, name);
        Ok(())
    })
    .await
}

pub fn after(seconds: u64) -> When<Once> {
    Schedule::after(secs(seconds))
}

/// Stores a job that is due now, under the key `a`.
pub async fn begin<T: Serialize + DeserializeOwned, O>(jobs: &Jobs, name: JobName<T, O>, with: T) {
    jobs.schedule(name, "a", after(0), &with).await.unwrap();
}

pub async fn job_a(jobs: &Jobs, name: impl AsRef<str>) -> JobInfo {
    jobs.get(name, "a").await.unwrap().expect("the job is stored")
}

/// Never ends. It waits on the clock, which would otherwise wait for it.
pub async fn hang<T, V>(run: &Run<T>) -> V {
    toil(run, 999 * crate::world::DAY).await;
    unreachable!("no test is that long")
}
