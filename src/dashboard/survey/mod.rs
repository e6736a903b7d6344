//! What is gathered from the store beside the pages: counts, failures and the trend.
//!
//! It makes one look-up at a time, which leaves the store's other turn to the pages, and rests so
//! that it takes no more than a tenth of the store's time.

mod activity;
mod causes;

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::select;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use super::trend::Trend;
use crate::{
    actor::Timers,
    durable::{JobCounts, Jobs, Scope, StoreError},
};
pub(super) use causes::{Causes, FAILURES_READ, FailureCause, cause_of};

const SHORTEST_REST: Duration = Duration::from_secs(1);

/// With nobody looking it rests a hundred times as long as a survey took, within these bounds. The
/// shorter one still gives each step of the trend its own backlog.
const IDLE_REST: (Duration, Duration) = (Duration::from_secs(3), Duration::from_secs(30));

/// How long a page waits for a survey that it has asked for. On a large store it shows the last
/// one.
const WAIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Survey {
    /// When the last one that succeeded began.
    pub(super) taken_at: Option<Timestamp>,
    pub(super) counts: Arc<[JobCounts]>,
    pub(super) causes: Arc<Causes>,
    /// Why the latest did not succeed.
    pub(super) error: Option<StoreError>,
    began: Option<Instant>,
    took: Duration,
}

pub(super) struct Surveyor {
    pub(super) jobs: Jobs,
    pub(super) trend: Mutex<Trend>,
    latest: watch::Sender<Arc<Survey>>,
    /// A page would like a new survey.
    wanted: Notify,
    /// An action has made the last one wrong.
    outdated: Notify,
    made: Instant,
}

impl Surveyor {
    pub(super) fn new(jobs: Jobs) -> Self {
        let (wanted, outdated) = Default::default();
        Surveyor {
            jobs,
            trend: Mutex::default(),
            latest: watch::Sender::default(),
            wanted,
            outdated,
            made: Instant::now(),
        }
    }

    /// The latest survey, which is a new one if that is quick to get.
    pub(super) async fn survey(&self) -> Arc<Survey> {
        let (now, latest) = (Instant::now(), self.latest.borrow().clone());
        if latest.began.is_some_and(|began| now - began < SHORTEST_REST + latest.took) {
            return latest;
        }
        self.wanted.notify_one();
        self.begun_after(now).await
    }

    /// Has the next page show what an action did, if the store is small enough.
    pub(super) async fn catch_up(&self) {
        let now = Instant::now();
        self.outdated.notify_one();
        self.begun_after(now).await;
    }

    async fn begun_after(&self, time: Instant) -> Arc<Survey> {
        let latest = self.latest.borrow().clone();
        let took = if latest.began.is_some() { latest.took } else { self.made.elapsed() };
        if took < WAIT {
            let mut surveys = self.latest.subscribe();
            timeout(WAIT, surveys.wait_for(|it| it.began >= Some(time))).await.ok();
        }
        self.latest.borrow().clone()
    }

    pub(super) async fn run(&self, timers: &Timers) {
        loop {
            let (began, now, last) =
                (Instant::now(), timers.wall_time(), self.latest.borrow().clone());
            let survey = match self.take(last.taken_at, now).await {
                Ok((counts, causes)) => {
                    Survey { taken_at: Some(now), counts, causes, ..Survey::default() }
                }
                Err(error @ (StoreError::ShutDown | StoreError::Panicked(_)))
                    if last.error.as_ref() == Some(&error) =>
                {
                    return;
                }
                Err(error) => {
                    let (counts, causes) = (last.counts.clone(), last.causes.clone());
                    Survey { counts, causes, error: Some(error), ..*last }
                }
            };
            let took = began.elapsed();
            // Time spent waiting for a store that is down is no load on it.
            let share = if survey.error.is_some() { Duration::ZERO } else { took * 9 };
            self.latest.send_replace(Arc::new(Survey { began: Some(began), took, ..survey }));
            let rest = async {
                sleep(share.max(SHORTEST_REST)).await;
                timeout((took * 100).clamp(IDLE_REST.0, IDLE_REST.1), self.wanted.notified())
                    .await
                    .ok();
            };
            select(pin!(rest), pin!(self.outdated.notified())).await;
        }
    }

    async fn take(
        &self,
        last: Option<Timestamp>,
        now: Timestamp,
    ) -> Result<(Arc<[JobCounts]>, Arc<Causes>), StoreError> {
        let counts = self.jobs.counts(Scope::all()).await?;
        let causes = Causes::read(&self.jobs).await?;
        activity::record(&self.jobs, &counts, (last, now), &self.trend).await?;
        Ok((counts.into(), Arc::new(causes)))
    }
}
