//! A dashboard over a store whose clock stands still.

use std::time::{Duration, Instant};

use actix_chime::{
    JobError, JobResult, ManualClock, Retry, Schedule, TimerActor, Timers,
    dashboard::{Access, Dashboard},
    durable::{JobInfo, JobName, JobState, Jobs, Run, SignalName, Store},
};
use futures::future::try_join_all;

use crate::http::Http;

/// A job fails with its payload as the error, unless that is empty.
pub const MAIL: JobName<String> = JobName::new("mail");
/// Works for as many hours as its payload, whatever it is told.
pub const SLOW: JobName<u32> = JobName::new("slow").timeout(Duration::from_secs(99 * 3600));
/// A workflow that saves, charges, starts a child and waits for a signal. All its values have `secret` in them.
pub const ORDER: JobName<String, String> = JobName::new("order").with_output();
/// It has no handler.
pub const ORPHAN: JobName<String> = JobName::new("orphan");

pub const PATIENCE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);

pub const PAGES: [&str; 8] =
    ["", "overview", "jobs", "schedules", "failures", "limits", "replicas", "process"];

pub struct Site {
    pub clock: ManualClock,
    pub timers: Timers,
    pub jobs: Jobs,
    pub http: Http,
}

impl Site {
    pub async fn start() -> Site {
        Site::on(Store::memory()).await
    }

    pub async fn on(store: Store) -> Site {
        let clock = ManualClock::new();
        let timers = TimerActor::builder().clock(&clock).record_lateness(true).start().unwrap();
        let jobs = start_jobs(&timers, store).await;
        let dashboard = Dashboard::builder(&timers, Access::loopback()).jobs(&jobs);
        Site { clock, http: Http::serve(dashboard.start().unwrap()), timers, jobs }
    }

    /// As on another replica, or after a restart.
    pub fn second_dashboard(&self) -> Http {
        Http::serve(
            Dashboard::builder(&self.timers, Access::loopback()).jobs(&self.jobs).start().unwrap(),
        )
    }

    pub async fn add(&self, keys: &[&str]) {
        for key in keys {
            self.jobs.schedule(MAIL, key, Schedule::after(HOUR), &String::new()).await.unwrap();
        }
    }

    pub async fn fail(&self, key: &str, error: &str) {
        let when = Schedule::after(Duration::ZERO).retry(Retry::attempts(1));
        self.jobs.schedule(MAIL, key, when, &error.into()).await.unwrap();
        self.clock.advance(Duration::from_millis(1)).await;
        assert_eq!(self.state(key).await, Some(JobState::Failed));
    }

    pub async fn fail_many(&self, count: u32, error: &str) {
        let when = || Schedule::after(Duration::ZERO).retry(Retry::never());
        let fail = |n| self.jobs.schedule(MAIL, &format!("{count}-{n}"), when(), &error.into());
        try_join_all((0..count).map(fail)).await.unwrap();
        self.clock.advance(Duration::from_secs(1)).await;
    }

    pub async fn job(&self, key: &str) -> Option<JobInfo> {
        self.jobs.get(MAIL, key).await.unwrap()
    }

    pub async fn state(&self, key: &str) -> Option<JobState> {
        self.job(key).await.map(|job| job.state())
    }
}

pub async fn start_jobs(timers: &Timers, store: Store) -> Jobs {
    let handler = async |run: Run<String>| match run.into_payload() {
        error if error.is_empty() => Ok(()),
        error => Err(JobError::new(error)),
    };
    let slow = async |run: Run<u32>| {
        run.state::<Timers>()?.sleep(HOUR * *run.payload()).await;
        Ok(())
    };
    let builder = Jobs::builder(timers, store).state(timers.clone()).lease(HOUR / 2);
    builder.handler(MAIL, handler).handler(SLOW, slow).handler(ORDER, order).start().await.unwrap()
}

async fn order(run: Run<String>) -> JobResult<String> {
    run.save_checkpoint(&"secret checkpoint").await?;
    run.step("charge", async |_| Ok("secret receipt".to_owned())).await?;
    run.start("confirm", MAIL, String::new()).await;
    let parcel =
        run.wait("warehouse", SignalName::<String>::new("shipped")).timeout(72 * HOUR).await;
    Ok(format!("secret result {parcel:?}"))
}

/// For what the sampler, a browser or a server does in its own time.
pub async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < PATIENCE, "it never happened that {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
