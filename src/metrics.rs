//! Figures for Prometheus, through the `metrics` crate.

use std::{fmt, sync::Arc, time::Duration};

use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};
use parking_lot::Mutex;

#[cfg(any(feature = "sqlite", feature = "postgres"))]
use crate::durable::{Health, JobState, Jobs, start_error_counters};
use crate::{
    actor::{GetStats, Timers},
    observe::{Lateness, PoolStats, Stats, measure},
    pool::Pool,
};

/// Half of Prometheus's usual timeout for a scrape.
const PATIENCE: Duration = Duration::from_secs(5);

/// The most fires whose lateness one refresh reports. Recorders take and keep each one by itself.
const SAMPLES: u64 = 10_000;

#[cfg(any(feature = "sqlite", feature = "postgres"))]
type ConcernLabels = (&'static str, &'static str, String);

type PoolReader = Arc<dyn Fn() -> PoolStats + Send + Sync>;

/// Sends figures named `chime_…` to the recorder of the [`metrics`](https://docs.rs/metrics/0.25)
/// crate, such as `metrics-exporter-prometheus`. `docs/dashboard.md` lists them.
///
/// Install the recorder, make one of these for the process, and [`refresh`](Metrics::refresh) it
/// before each scrape. Until one has been made, nothing is measured.
///
/// ```
/// # actix::System::new().block_on(async {
/// use actix_chime::{Metrics, Pool, TimerActor};
/// use metrics_exporter_prometheus::PrometheusBuilder;
///
/// let prometheus = PrometheusBuilder::new().set_buckets(Metrics::BUCKETS)?.install_recorder()?;
/// let timers = TimerActor::builder().start()?;
/// let pool = Pool::builder().start_tasks(&timers, "mail").await?;
/// let metrics = Metrics::new(&timers).pool(&pool);
///
/// metrics.refresh().await;
/// assert!(prometheus.render().contains(r#"chime_pool_jobs{pool="mail",state="queued"} 0"#));
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[derive(Clone)]
#[must_use = "refresh it before each scrape"]
pub struct Metrics {
    timers: Timers,
    pools: Vec<(String, PoolReader)>,
    /// What the recorder has been told of the timers' lateness.
    lateness: Arc<Mutex<Option<Lateness>>>,
    /// With the names seen so far, whose gauges must go to 0 when their last job goes.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    jobs: Option<(Jobs, Arc<Mutex<std::collections::BTreeSet<String>>>)>,
    /// The kinds, severities and names seen so far, whose gauges must go to 0 too.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    concerns: Arc<Mutex<std::collections::BTreeMap<ConcernLabels, u32>>>,
}

impl Metrics {
    /// Bounds for the histograms, in seconds, from 100 µs to an hour. The Prometheus exporter makes
    /// summaries unless it is given some.
    pub const BUCKETS: &[f64] = &[
        1e-4, 2.5e-4, 1e-3, 2.5e-3, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0,
        3600.0,
    ];

    /// Starts measuring the attempts of every pool and stored job in this process.
    pub fn new(timers: &Timers) -> Self {
        describe();
        measure::turn_on();
        Metrics {
            timers: timers.clone(),
            pools: Vec::new(),
            lateness: Arc::default(),
            #[cfg(any(feature = "sqlite", feature = "postgres"))]
            jobs: None,
            #[cfg(any(feature = "sqlite", feature = "postgres"))]
            concerns: Arc::default(),
        }
    }

    /// Adds a pool's queue and totals.
    pub fn pool<T: Clone + Send + 'static, V: Send + 'static>(mut self, pool: &Pool<T, V>) -> Self {
        let (name, pool) = (pool.topic().name().to_owned(), pool.clone());
        self.pools.push((name, Arc::new(move || pool.stats())));
        self
    }

    /// Adds the counts, the ages and the concerns of stored jobs, which are the same on every replica. Each refresh
    /// then checks the store's [health](Jobs::health).
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # use metrics_exporter_prometheus::PrometheusBuilder;
    /// # const MAIL: JobName<()> = JobName::new("mail");
    /// # let timers = TimerActor::builder().start()?;
    /// # let jobs = Jobs::builder(&timers, Store::memory()).start().await?;
    /// let prometheus = PrometheusBuilder::new().install_recorder()?;
    /// jobs.schedule(MAIL, "a", Schedule::after(Duration::from_secs(60)), &()).await?;
    ///
    /// Metrics::new(&timers).jobs(&jobs).refresh().await;
    /// assert!(prometheus.render().contains(r#"chime_jobs{name="mail",state="scheduled"} 1"#));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub fn jobs(self, jobs: &Jobs) -> Self {
        start_error_counters();
        Metrics { jobs: Some((jobs.clone(), Arc::default())), ..self }
    }

    /// Brings the gauges and totals up to date. It waits 5 s for the timers and the store, and sets
    /// `chime_timers_up` and `chime_store_up` to whether they answered.
    pub async fn refresh(&self) {
        for (pool, read) in &self.pools {
            record_pool(pool, read());
        }
        let timers = async {
            let stats = tokio::time::timeout(PATIENCE, self.timers.send(GetStats)).await;
            let stats = stats.ok().and_then(Result::ok);
            gauge!("chime_timers_up").set(u8::from(stats.is_some()));
            stats.inspect(|stats| self.record_timers(stats));
        };
        #[cfg(any(feature = "sqlite", feature = "postgres"))]
        let timers = futures::future::join(timers, self.record_store());
        timers.await;
    }

    fn record_timers(&self, stats: &Stats) {
        let total = stats.total();
        gauge!("chime_timers_pending").set(total.pending() as f64);
        gauge!("chime_fires_waiting").set(total.ready() as f64);
        counter!("chime_fires_total").absolute(total.fired());
        counter!("chime_fires_missed_total").absolute(total.missed());
        for (outcome, count) in [
            ("completed", total.completed()),
            ("cancelled", total.cancelled()),
            ("undeliverable", total.undeliverable()),
            ("refused", total.refused()),
        ] {
            counter!("chime_timers_total", "outcome" => outcome).absolute(count);
        }
        let Some(now) = total.lateness() else { return };
        let mut told = self.lateness.lock();
        // Of two refreshes at once, the one with the older stats may come second.
        if told.as_ref().is_none_or(|told| told.count() < now.count()) {
            let new =
                told.replace(now.clone()).map_or_else(|| now.clone(), |told| now.since(&told));
            let histogram = histogram!("chime_timer_lateness_seconds");
            new.sample(SAMPLES)
                .for_each(|(late, count)| histogram.record_many(late, count as usize));
        }
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    async fn record_store(&self) {
        let Some((jobs, names)) = &self.jobs else { return };
        // A large store may be up, and yet take longer than a scrape to count.
        let (answer, health) = (
            tokio::time::timeout(PATIENCE, jobs.replicas()),
            tokio::time::timeout(PATIENCE, jobs.health()),
        );
        let (answer, health) = futures::future::join(answer, health).await;
        let (is_up, health) =
            (answer.is_ok_and(|it| it.is_ok()), health.ok().filter(|it| it.error().is_none()));
        gauge!("chime_store_up").set(u8::from(is_up));
        gauge!("chime_store_counted").set(u8::from(health.is_some()));
        let Some(health) = health else { return };
        self.record_health(&health);
        let counts = health.counts();
        let mut names = names.lock();
        names.extend(counts.iter().map(|it| it.name().to_owned()));
        for name in names.iter() {
            let own = counts.binary_search_by(|it| it.name().cmp(name)).ok().map(|it| &counts[it]);
            for state in JobState::ALL {
                gauge!("chime_jobs", "name" => name.clone(), "state" => state.as_str())
                    .set(own.map_or(0, |it| it.in_state(*state)) as f64);
            }
            gauge!("chime_jobs_due", "name" => name.clone())
                .set(own.map_or(0, |it| it.due()) as f64);
            gauge!("chime_job_oldest_due_seconds", "name" => name.clone())
                .set(own.and_then(|it| it.oldest_due()).unwrap_or_default());
            counter!("chime_job_runs_total", "name" => name.clone(), "outcome" => "failed")
                .increment(0);
        }
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    fn record_health(&self, health: &Health) {
        let mut counts = self.concerns.lock();
        counts.values_mut().for_each(|count| *count = 0);
        for it in health.concerns() {
            let labels =
                (it.kind.as_str(), it.severity.as_str(), it.name.clone().unwrap_or_default());
            *counts.entry(labels).or_default() += 1;
        }
        for ((kind, severity, name), &count) in counts.iter() {
            gauge!("chime_concerns", "kind" => *kind, "severity" => *severity, "name" => name.clone()).set(count);
        }
        for job in health.declared() {
            let seconds = job.last_success().map_or(0.0, |at| at.as_duration().as_secs_f64());
            gauge!("chime_job_last_success_timestamp_seconds", "name" => job.name().to_owned(), "key" => job.key().to_owned()).set(seconds);
        }
    }
}

fn record_pool(pool: &str, stats: PoolStats) {
    for (state, count) in
        [("queued", stats.queued()), ("running", stats.running()), ("retrying", stats.retrying())]
    {
        gauge!("chime_pool_jobs", "pool" => pool.to_owned(), "state" => state).set(count as f64);
    }
    for (outcome, count) in [
        ("finished", stats.finished()),
        ("failed", stats.failed()),
        ("dropped", stats.dropped()),
        ("skipped", stats.skipped()),
    ] {
        counter!("chime_pool_runs_total", "pool" => pool.to_owned(), "outcome" => outcome)
            .absolute(count);
    }
    counter!("chime_pool_restarts_total", "pool" => pool.to_owned()).absolute(stats.restarts());
}

fn describe() {
    describe_gauge!("chime_timers_up", "Whether the timer actor answered.");
    describe_gauge!("chime_timers_pending", "Timers that have not ended.");
    describe_counter!("chime_timers_total", "Timers that have ended, or were refused.");
    describe_gauge!("chime_fires_waiting", "Fires that are due and wait for a receiver.");
    describe_counter!("chime_fires_total", "Fires sent.");
    describe_counter!("chime_fires_missed_total", "Occurrences that were folded or skipped.");
    describe_histogram!("chime_timer_lateness_seconds", "From a deadline until its fire was sent.");
    describe_gauge!("chime_pool_jobs", "Jobs in a pool.");
    describe_counter!("chime_pool_runs_total", "Jobs that have left a pool.");
    describe_counter!("chime_pool_restarts_total", "Workers that were replaced.");
    describe_histogram!("chime_pool_lateness_seconds", "From due until the first attempt began.");
    describe_histogram!("chime_pool_duration_seconds", "How long an attempt took.");
    describe_gauge!("chime_store_up", "Whether the store answered.");
    describe_gauge!("chime_store_counted", "Whether the figures of stored jobs are up to date.");
    describe_counter!("chime_store_errors_total", "Calls that the database failed.");
    describe_gauge!("chime_jobs", "Stored jobs, of all replicas.");
    describe_gauge!(
        "chime_concerns",
        "Things in the store that need a person, or are worth a note."
    );
    describe_gauge!(
        "chime_job_last_success_timestamp_seconds",
        "When a declared job last succeeded, or 0."
    );
    describe_gauge!("chime_jobs_due", "Stored jobs that are due and have not started.");
    describe_gauge!("chime_job_oldest_due_seconds", "How long the oldest due job has waited.");
    describe_counter!(
        "chime_job_runs_total",
        "Attempts at stored jobs, and occurrences with none."
    );
    describe_histogram!("chime_job_lateness_seconds", "From due until the first attempt began.");
    describe_histogram!("chime_job_duration_seconds", "How long an attempt took.");
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use metrics_exporter_prometheus::PrometheusBuilder;

    use super::*;
    use crate::actor::TimerActor;

    #[actix::test]
    async fn a_refresh_reports_a_bounded_sample_with_the_same_percentiles() {
        let recorder = PrometheusBuilder::new().set_buckets(&[0.01]).unwrap().build_recorder();
        let metrics = Metrics::new(&TimerActor::builder().start().unwrap());
        let mut stats = Stats::default();
        for (fires, in_time, all) in [(300, 297, 300), (500_000, 297 + 9900, 300 + 10_000)] {
            let lateness = stats.total.lateness.get_or_insert_with(Lateness::new);
            (0..fires).for_each(|n| {
                lateness.record(Duration::from_millis(if n % 100 == 0 { 50 } else { n % 7 }))
            });
            metrics::with_local_recorder(&recorder, || metrics.record_timers(&stats));
            let text = recorder.handle().render();
            for (bound, count) in [("0.01", in_time), ("+Inf", all)] {
                let line = format!("chime_timer_lateness_seconds_bucket{{le=\"{bound}\"}} {count}");
                assert!(text.lines().any(|it| it == line), "{text}");
            }
        }
    }
}
