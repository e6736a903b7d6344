//! One call that says what needs a person.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::{
    checks::HealthCheck,
    concern::{Concern, ConcernKind, Severity},
    failures::{self, FailureGroup},
};
use crate::durable::{
    api::{counts::JobCounts, job_info::JobInfo, jobs::Jobs, listing::Query},
    error::StoreError,
    format::Scope,
    service::StoreTaskKind,
    store::InboxScan,
};

/// What [`Jobs::health`] has found, and the figures that it read for that. If the store could not be asked, the figures
/// are empty and [`error`](Health::error) says why.
///
/// [`Jobs::health`] has an example.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Health {
    concerns: Vec<Concern>,
    counts: Vec<JobCounts>,
    failures: Vec<FailureGroup>,
    declared: Vec<JobInfo>,
    error: Option<StoreError>,
}

impl Health {
    /// All that it has found, worst first.
    pub fn concerns(&self) -> &[Concern] {
        &self.concerns
    }

    /// Whether any of that is more than a [note](Severity::Note).
    pub fn needs_a_person(&self) -> bool {
        self.concerns.iter().any(|it| it.severity != Severity::Note)
    }

    /// Why the store could not be asked. That is then the only concern, and there are no figures.
    pub fn error(&self) -> Option<&StoreError> {
        self.error.as_ref()
    }

    /// Those of each name, as from [`Jobs::counts`].
    pub fn counts(&self) -> &[JobCounts] {
        &self.counts
    }

    /// The kept failures by name and cause. The group with the latest comes first.
    pub fn failures(&self) -> &[FailureGroup] {
        &self.failures
    }

    /// The first 20,000 declared jobs, without their payloads.
    pub fn declared(&self) -> &[JobInfo] {
        &self.declared
    }
}

impl Jobs {
    /// What needs a person in the whole store, worst first, each with its cause and since when. [`ConcernKind`] lists
    /// what it looks for, with no setting. It counts every job, so for a probe use [`ready`](Jobs::ready).
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const BILL: JobName<()> = JobName::new("bill").retry(Retry::never());
    ///
    /// let declined = async |_| Err(JobError::new("invoice 4711 has no address"));
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(BILL, declined).start().await?;
    /// jobs.declare(BILL, "nightly", 1, Schedule::cron(Cron::new("0 2 * * *", "UTC")?), &()).await?;
    /// assert!(!jobs.health().await.needs_a_person());
    ///
    /// clock.advance(Duration::from_secs(4 * 3600)).await;
    /// let health = jobs.health().await;
    /// let kinds = Vec::from_iter(health.concerns().iter().map(|it| (it.kind.as_str(), it.severity)));
    /// assert_eq!(kinds, [("schedule_overdue", Severity::Urgent), ("failures", Severity::Urgent)]);
    /// assert_eq!(health.failures()[0].cause, "invoice # has no address");
    /// assert_eq!((health.counts()[0].total(), health.declared()[0].last_success(), health.error()), (1, None, None));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn health(&self) -> impl Future<Output = Health> + Send + use<> {
        let jobs = self.clone();
        async move {
            jobs.examine().await.unwrap_or_else(|error| {
                let what = "The store is not answering".into();
                let concern = Concern::new(ConcernKind::StoreDown, what, error.to_string(), None);
                Health { concerns: vec![concern], error: Some(error), ..Health::default() }
            })
        }
    }

    async fn examine(&self) -> Result<Health, StoreError> {
        self.catch_up(InboxScan::all()).await?;
        let tally =
            self.ask_as(StoreTaskKind::Count, |database| database.tally(Scope::all())).await?;
        let now: Timestamp = tally.now.timestamp();
        let (counts, replicas) = (JobCounts::of_each_name(tally), self.replicas().await?);
        let mut check = HealthCheck { jobs: self, now, counts: &counts, found: Vec::new() };
        let (declared, failures) =
            (check.read(Query::declared(), |_| true).await?, failures::groups(self).await?);
        let pauses = check.pauses().await?;
        check.queues(&pauses, &replicas).await?;
        check.attempts().await?;
        check.hanging().await?;
        check.schedules(&declared).await?;
        check.failures(&failures);
        check.unreadable().await?;
        check.messages().await?;
        check.replicas(&replicas).await?;
        let mut concerns = check.found;
        concerns.sort_by_key(|it| (Reverse(it.severity), it.kind, Reverse(it.weight)));
        Ok(Health { concerns, counts, failures, declared, error: None })
    }
}
