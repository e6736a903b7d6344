//! The calls that act on stored jobs: on one, or on all that a query finds.

use futures::{FutureExt, future::join_all};

use super::{
    Acted, Action, Jobs, Query, StoreError,
    model::{Answer, Filter, JobKey, Op},
};

/// How many jobs a bulk action changes in one commit.
const BULK_BATCH: usize = 500;

/// Refuses a name and a key as an action on them would.
#[cfg(feature = "dashboard")]
pub(crate) fn check_job(name: &str, key: &str) -> Result<(), StoreError> {
    JobKey::new(name, key).map(drop)
}

impl Jobs {
    /// Does something to one job, and publishes [`Acted`](crate::EventKind::Acted) if that changed
    /// it.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{Schedule, TimerActor, durable::*};
    /// # const REPORT: JobName<()> = JobName::new("report");
    /// # let jobs = Jobs::builder(&TimerActor::builder().start()?, Store::memory()).start().await?;
    /// jobs.declare(REPORT, "hourly", 1, Schedule::every(Duration::from_secs(3600)), &()).await?;
    /// assert_eq!(jobs.act(REPORT, "hourly", Action::Pause).await?, Acted::Changed);
    /// assert_eq!(jobs.act(REPORT, "hourly", Action::Pause).await?, Acted::Unchanged);
    /// assert_eq!(jobs.act(REPORT, "hourly", Action::Retry).await?, Acted::WrongState(JobState::Paused));
    /// assert_eq!(jobs.act(REPORT, "daily", Action::RunNow).await?, Acted::NotFound);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// A name, key or time that is refused, [`StoreError::Unreadable`],
    /// [`StoreError::NotMigrated`], or a fault of the database.
    pub fn act<N: AsRef<str>>(
        &self,
        name: N,
        key: &str,
        action: Action,
    ) -> impl Future<Output = Result<Acted, StoreError>> + Send + use<N> {
        let (jobs, job) = (self.clone(), JobKey::new(name.as_ref(), key));
        async move { jobs.change(job?, Op::Act(action, Filter::All)).await }
    }

    /// Does something to the jobs on all pages of a query, 500 to a commit, and returns how many
    /// changed.
    ///
    /// A job that has left the query's state by its turn is left alone, and so is one that this
    /// build cannot read, unless it is being cancelled or deleted. Dropping the future stops it
    /// between batches.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # const MAIL: JobName<()> = JobName::new("mail");
    /// # let timers = TimerActor::builder().start()?;
    /// # let jobs = Jobs::builder(&timers, Store::memory()).start().await?;
    /// for (key, tenant) in [("a", "acme"), ("b", "acme"), ("c", "globex")] {
    ///     let when = Schedule::after(Duration::from_secs(60)).group(tenant);
    ///     jobs.schedule(MAIL, key, when, &()).await?;
    /// }
    /// assert_eq!(jobs.act_on_all(Query::all().group("acme"), Action::Cancel).await?, 2);
    /// assert_eq!(jobs.count(Query::all()).await?, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`act`](Jobs::act). What it has changed by then stays changed.
    pub fn act_on_all(
        &self,
        query: Query,
        action: Action,
    ) -> impl Future<Output = Result<u64, StoreError>> + Send + use<> {
        let (jobs, op) = (self.clone(), Op::Act(action, query.filter));
        async move { jobs.change_all(query, op, |_| true).await }
    }

    /// Ends the declared jobs that this revision no longer declares, and returns how many. Call it
    /// at each start, after every [`declare`](Jobs::declare). Give them all one revision for the
    /// whole build, and raise it whenever a declaration changes or goes.
    ///
    /// Of the jobs that `query` finds, it retires each that has a lower revision and was not
    /// declared through this `Jobs`. So narrow the query if another service declares jobs in the
    /// same store.
    ///
    /// A retired job stays as a finished one with this revision, so an older replica that restarts
    /// during the deploy cannot bring it back. An attempt that is running goes on.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # const MAIL: JobName<()> = JobName::new("mail");
    /// # let timers = TimerActor::builder().start()?;
    /// # let folder = tempfile::tempdir()?;
    /// # let start = || Jobs::builder(&timers, Store::sqlite(folder.path().join("jobs.db"))).start();
    /// let hourly = || Schedule::every(Duration::from_secs(3600));
    /// let (old, new) = (start().await?, start().await?);
    /// old.declare(MAIL, "dropped", 1, hourly(), &()).await?;
    ///
    /// new.declare(MAIL, "kept", 2, hourly(), &()).await?;
    /// assert_eq!(new.retire(Query::all(), 2).await?, 1);
    /// assert_eq!(old.declare(MAIL, "dropped", 1, hourly(), &()).await?, Stored::Kept);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// [`StoreError::Setting`] if this `Jobs` has declared a job with a lower revision, which an
    /// older replica's call could then retire. Otherwise as for [`act_on_all`](Jobs::act_on_all).
    pub fn retire(
        &self,
        query: Query,
        revision: u32,
    ) -> impl Future<Output = Result<u64, StoreError>> + Send + use<> {
        let (jobs, mut query) = (self.clone(), query);
        if query.filter == Filter::All {
            query.filter = Filter::Declared;
        }
        async move {
            if let Some((job, own)) =
                jobs.0.declared.lock().iter().find(|(_, own)| **own < revision)
            {
                return Err(StoreError::setting(format!(
                    "{:?} is declared with revision {own}: to retire with {revision}, declare every job with it",
                    job.name
                )));
            }
            let is_dropped = |job: &JobKey| !jobs.0.declared.lock().contains_key(job);
            jobs.change_all(query, Op::Retire { revision }, is_dropped).await
        }
    }

    async fn change(&self, job: JobKey, op: Op) -> Result<Acted, StoreError> {
        match self.call(job, op).await? {
            Answer::Acted(acted) => Ok(acted),
            other => unreachable!("{other:?} does not answer an action"),
        }
    }

    async fn change_all(
        &self,
        query: Query,
        op: Op,
        takes: impl Fn(&JobKey) -> bool,
    ) -> Result<u64, StoreError> {
        let (mut next, mut changed) = (Some(query.limit(BULK_BATCH)), 0);
        while let Some(query) = next {
            let rows;
            (rows, next) = self.ask(|database| query.rows(database, false).boxed()).await?;
            let calls = Vec::from_iter(
                rows.into_iter()
                    .filter(|(job, _)| takes(job))
                    .map(|(job, _)| self.change(job, op.clone())),
            );
            for answer in join_all(calls).await {
                match answer {
                    Err(StoreError::Unreadable(_)) => {}
                    answer => changed += u64::from(answer? == Acted::Changed),
                }
            }
        }
        Ok(changed)
    }
}
