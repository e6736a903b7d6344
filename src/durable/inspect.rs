//! The calls that only look at stored jobs.

use futures::{FutureExt, TryFutureExt};

use super::{
    History, HistoryPage, JobCounts, JobInfo, JobPage, Jobs, Query, ReplicaInfo, StoreError,
    WaitReason,
    model::{JobKey, Scope},
    store::Scan,
    tasks::StoreTaskKind,
    waiting::why_waiting,
};

fn scan_for(job: &JobKey, payloads: bool) -> Scan {
    let keys = Some((job.key.to_string(), job.key.to_string()));
    Scan { keys, payloads, ..Scan::of(Scope::of(&job.name, None), 1) }
}

impl Jobs {
    /// Looks a job up.
    ///
    /// # Errors
    ///
    /// As for [`cancel`](Jobs::cancel).
    pub fn get<N: AsRef<str>>(
        &self,
        name: N,
        key: &str,
    ) -> impl Future<Output = Result<Option<JobInfo>, StoreError>> + Send + use<N> {
        let (jobs, job) = (self.clone(), JobKey::new(name.as_ref(), key));
        async move {
            let scan = scan_for(&job?, true);
            Ok(jobs.ask(|database| database.scan(scan)).await?.pop().map(JobInfo::new))
        }
    }

    /// Lists one page of jobs, whether or not this build has handlers for them.
    ///
    /// # Errors
    ///
    /// A name, key or group that is refused, or a fault of the database.
    pub fn list(
        &self,
        query: Query,
    ) -> impl Future<Output = Result<JobPage, StoreError>> + Send + use<> {
        let jobs = self.clone();
        async move {
            let payloads = query.payloads;
            let (rows, next) =
                jobs.ask(move |database| query.rows(database, payloads).boxed()).await?;
            Ok(JobPage { jobs: rows.into_iter().map(JobInfo::new).collect(), next })
        }
    }

    /// How many jobs a query finds, on all its pages.
    ///
    /// # Errors
    ///
    /// As for [`list`](Jobs::list).
    pub fn count(
        &self,
        query: Query,
    ) -> impl Future<Output = Result<u64, StoreError>> + Send + use<> {
        let jobs = self.clone();
        async move {
            let scan = query.scan()?;
            jobs.ask_as(StoreTaskKind::Count, |database| database.count(scan)).await
        }
    }

    /// For each name that has jobs, in order: how many are in each state, and how long the oldest has
    /// been due. It counts them at each call.
    ///
    /// # Errors
    ///
    /// As for [`list`](Jobs::list).
    pub fn counts(
        &self,
        scope: Scope,
    ) -> impl Future<Output = Result<Vec<JobCounts>, StoreError>> + Send + use<> {
        let jobs = self.clone();
        async move {
            scope.check()?;
            jobs.ask_as(StoreTaskKind::Count, |database| database.tally(scope))
                .map_ok(JobCounts::of_each_name)
                .await
        }
    }

    /// One page of what has run, and of what has not and why.
    ///
    /// # Errors
    ///
    /// As for [`list`](Jobs::list), or [`StoreError::NotMigrated`].
    pub fn history(
        &self,
        history: History,
    ) -> impl Future<Output = Result<HistoryPage, StoreError>> + Send + use<> {
        let jobs = self.clone();
        async move { jobs.ask(|database| history.page(database).boxed()).await }
    }

    /// Why a job is not running. `None` if it is, or has ended, or does not exist.
    ///
    /// # Errors
    ///
    /// As for [`history`](Jobs::history), or [`StoreError::Unreadable`].
    pub fn why_waiting<N: AsRef<str>>(
        &self,
        name: N,
        key: &str,
    ) -> impl Future<Output = Result<Option<WaitReason>, StoreError>> + Send + use<N> {
        let (jobs, job) = (self.clone(), JobKey::new(name.as_ref(), key));
        let has_handler = self.0.handles.contains(&name.as_ref());
        async move {
            let scan = scan_for(&job?, false);
            let Some(row) = jobs.ask(|database| database.scan(scan)).await?.pop() else {
                return Ok(None);
            };
            jobs.ask(move |database| why_waiting(database, row, has_handler).boxed()).await
        }
    }

    /// The first 1,000 groups, by name and group, whose due jobs a limit has put off. A group is
    /// listed once a replica has found its own limit full.
    #[cfg_attr(not(feature = "dashboard"), allow(dead_code))]
    pub(crate) fn limited_groups(
        &self,
    ) -> impl Future<Output = Result<Vec<Scope>, StoreError>> + Send + use<> {
        let jobs = self.clone();
        async move { jobs.ask(|database| database.limited_groups()).await }
    }

    /// The processes whose heartbeats the store has had lately, by name. One that has died is
    /// listed for up to 30 s more. Builds of format 1 have no heartbeat.
    ///
    /// # Errors
    ///
    /// [`StoreError::NotMigrated`], or a fault of the database.
    pub fn replicas(
        &self,
    ) -> impl Future<Output = Result<Vec<ReplicaInfo>, StoreError>> + Send + use<> {
        let jobs = self.clone();
        async move { jobs.ask(|database| database.replicas()).await }
    }
}
