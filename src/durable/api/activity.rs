//! How much has run over time, and in which groups, for charts.

use std::time::Duration;

use jiff::Timestamp;

use super::jobs::Jobs;
use crate::durable::{
    error::StoreError,
    format::{Micros, check_name},
    service::StoreTaskKind,
    store::ActivityScan,
};

/// The attempts of all jobs that ended in one step of time.
///
/// [`Jobs::activity`] has an example.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Activity {
    /// When the step began.
    pub at: Timestamp,
    /// How many succeeded.
    pub finished: u64,
    /// How many failed, or were lost with their replica.
    pub failed: u64,
    /// The longest that a run waited from its due time until it first started.
    pub lateness: Option<Duration>,
}

/// How busy one group of a name is.
///
/// [`Jobs::busiest_groups`] has an example.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct GroupLoad {
    /// The group.
    pub group: String,
    /// How many of its jobs are running.
    pub running: u64,
    /// How many are due, and have not started.
    pub due: u64,
}

impl Jobs {
    /// Sums up the history for each whole step of five seconds in a range, in order. So it is the same on every replica.
    /// It leaves out the steps that are more than a day before the range's end, and those of which a busy name's entries
    /// may have been [pruned](crate::durable::JobsBuilder::keep_history).
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const MAIL: JobName<()> = JobName::new("mail");
    ///
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(MAIL, async |_| Ok(())).start().await?;
    /// let began = timers.wall_time();
    /// jobs.declare(MAIL, "a", 1, Schedule::every(Duration::from_secs(1)), &()).await?;
    /// clock.advance(Duration::from_secs(12)).await;
    /// let steps = jobs.activity(began..timers.wall_time()).await?;
    /// assert_eq!(Vec::from_iter(steps.iter().map(|step| step.finished)), [4, 5]);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// A fault of the database.
    pub async fn activity(
        &self,
        range: std::ops::Range<Timestamp>,
    ) -> Result<Vec<Activity>, StoreError> {
        const STEP_US: i64 = 5_000_000;
        let ((start, end), keep) =
            ((Micros::reading(range.start), Micros::reading(range.end)), self.0.history);
        let after = |time: Micros| (time.0 + STEP_US - 1) / STEP_US;
        let first = after(start.max(end.minus(keep.age.min(Duration::from_secs(86_400)))));
        let scan =
            ActivityScan { from: Micros(first * STEP_US), step_us: STEP_US, kept: keep.count };
        let rows =
            self.ask_as(StoreTaskKind::Count, move |database| database.activity(scan)).await?;
        let first = rows.cut.map_or(first, |cut| cut.0 / STEP_US + 1);
        let empty = |step| Activity {
            at: Micros(step * STEP_US).timestamp(),
            finished: 0,
            failed: 0,
            lateness: None,
        };
        let mut steps = Vec::from_iter((first..end.0 / STEP_US).map(empty));
        for (step, finished, failed, lateness) in rows.steps {
            if let Some(it) =
                usize::try_from(step - first).ok().and_then(|index| steps.get_mut(index))
            {
                (it.finished, it.failed) = (finished as u64, failed as u64);
                it.lateness = lateness.map(|micros| Duration::from_micros(micros.max(0) as u64));
            }
        }
        Ok(steps)
    }

    /// The 100 groups of a name that have most jobs due, and then most running. It counts them at each call.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const MAIL: JobName<()> = JobName::new("mail");
    ///
    /// let jobs = Jobs::builder(&timers, Store::memory()).start().await?;
    /// jobs.schedule(MAIL, "a", Schedule::after(Duration::ZERO).group("acme"), &()).await?;
    /// let acme = &jobs.busiest_groups("mail").await?[0];
    /// assert_eq!((&*acme.group, acme.running, acme.due), ("acme", 0, 1));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// A name that is refused, or a fault of the database.
    pub async fn busiest_groups(&self, name: &str) -> Result<Vec<GroupLoad>, StoreError> {
        check_name(name)?;
        let name = name.into();
        let loads =
            self.ask_as(StoreTaskKind::Count, |database| database.group_loads(name)).await?;
        Ok(loads
            .into_iter()
            .map(|(group, running, due)| GroupLoad {
                group,
                running: running as u64,
                due: due as u64,
            })
            .collect())
    }
}
