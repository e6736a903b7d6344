//! What is gathered from the store beside the pages: its health, its busy groups and the trend.
//!
//! It makes one look-up at a time, which leaves the store's other turn to the pages, and rests so
//! that it takes no more than a tenth of the store's time.

use std::{
    collections::{BTreeMap, BTreeSet},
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

use super::trend::{STEP, STEPS_KEPT, Sample, Trend, step_of};
use crate::{
    actor::Timers,
    durable::{GroupLoad, Health, JobCounts, Jobs, LimitFor, SampleRow, StoreError},
};

/// Steps are read again for this long, since an entry is committed after the time that it carries.
const STEPS_AGAIN: i64 = 2;

/// A backlog stands for the steps since the last survey, but not for those of an outage.
const STEPS_OF_A_BACKLOG: i64 = 60 / STEP;

/// The most names whose groups are counted.
const NAMES_WITH_GROUPS: usize = 20;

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
    pub(super) health: Arc<Health>,
    /// The busiest groups of the names that have limits for groups.
    pub(super) groups: Arc<BTreeMap<String, Vec<GroupLoad>>>,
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
                Ok(survey) => survey,
                Err(error @ (StoreError::ShutDown | StoreError::Panicked(_)))
                    if last.error.as_ref() == Some(&error) =>
                {
                    return;
                }
                Err(error) => {
                    let (health, groups) = (last.health.clone(), last.groups.clone());
                    Survey { health, groups, error: Some(error), ..*last }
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

    async fn take(&self, last: Option<Timestamp>, now: Timestamp) -> Result<Survey, StoreError> {
        let health = self.jobs.health().await;
        health.error().cloned().map_or(Ok(()), Err)?;
        let (limits, mut groups) = (self.jobs.limits_after(None, 1000).await?, BTreeMap::new());
        let names =
            limits.iter().filter(|it| *it.applies_to() != LimitFor::Name).map(|it| it.name());
        for name in BTreeSet::from_iter(names).into_iter().take(NAMES_WITH_GROUPS) {
            groups.insert(name.into(), self.jobs.busiest_groups(name).await?);
        }
        if let Err(error) = self.extend_trend(health.counts(), last, now).await {
            tracing::warn!(%error, "the dashboard's charts will have a gap");
        }
        Ok(Survey {
            taken_at: Some(now),
            health: health.into(),
            groups: groups.into(),
            ..Survey::default()
        })
    }

    /// Brings the trend from the `last` survey up to the latest step that is over, and shares it
    /// with the other dashboards through the store.
    async fn extend_trend(
        &self,
        counts: &[JobCounts],
        last: Option<Timestamp>,
        now: Timestamp,
    ) -> Result<(), StoreError> {
        let (end, backlog) = (step_of(now), counts.iter().map(JobCounts::due).sum::<u64>());
        let since = |steps_back| {
            let step = last.map_or(0, |last| step_of(last) - steps_back);
            Timestamp::from_second(step.clamp(end - STEPS_KEPT, end) * STEP).unwrap_or(now)
        };
        let backlog_from = (step_of(last.unwrap_or(now)) - 1).max(end - STEPS_OF_A_BACKLOG);
        let steps = self.jobs.activity(since(STEPS_AGAIN)..now).await?;
        let counted = Vec::from_iter(steps.iter().map(|it| SampleRow {
            at_us: it.at.as_microsecond(),
            finished: it.finished as i64,
            failed: it.failed as i64,
            lateness_us: it.lateness.map(|it| it.as_micros() as i64),
            backlog: (step_of(it.at) >= backlog_from).then_some(backlog as i64),
        }));
        self.add_to_trend(&counted);
        self.jobs.save_samples(counted, since(STEPS_KEPT)).await?;
        // Other dashboards may since have saved figures for steps this far back, so read those again.
        self.add_to_trend(&self.jobs.samples(since(STEPS_OF_A_BACKLOG + STEPS_AGAIN)).await?);
        Ok(())
    }

    fn add_to_trend(&self, rows: &[SampleRow]) {
        let mut trend = self.trend.lock();
        for row in rows {
            trend.step(row.at_us.div_euclid(STEP * 1_000_000)).raise_to(&Sample {
                done: row.finished as f64,
                failed: row.failed as f64,
                backlog: row.backlog.map(|it| it as u64),
                lateness: row.lateness_us.map(|it| Duration::from_micros(it as u64)),
            });
        }
    }
}
