//! The calls that act on stored jobs: on one, or on all that a query finds.

use foldhash::HashSet;
use futures::{FutureExt, TryFutureExt, future::join_all};
use serde::{Serialize, de::DeserializeOwned};

use super::{encode::encode, jobs::Jobs, listing::Query, name::JobName};
use crate::{
    durable::{
        claim::Snapshot,
        error::StoreError,
        format::{Filter, JobKey, Json, Rows, Scope},
        model::{Acted, Effect, check_payload},
        store::InboxScan,
        transaction::{Answer, Op, Transaction},
    },
    job::Action,
};

/// How many jobs a bulk action changes in one commit.
pub(super) const BULK_BATCH: usize = 500;

fn effect(answer: Answer) -> Result<Effect, StoreError> {
    match answer {
        Answer::Acted(effect) => Ok(effect),
        Answer::Refused(error) => Err(error),
        other => unreachable!("{other:?} does not answer an action"),
    }
}

impl Jobs {
    /// Does something to one job, and publishes [`Acted`](crate::EventKind::Acted) if that changed
    /// it. The answer says whether it did, or why not. To see first which runs that affects, use
    /// [`plan_for`](Jobs::plan_for).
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
    /// A name, key or time that is refused, [`StoreError::Unreadable`], or a fault of the database.
    pub fn act<N: AsRef<str>>(
        &self,
        name: N,
        key: &str,
        action: Action,
    ) -> impl Future<Output = Result<Acted, StoreError>> + Send + use<N> {
        self.perform(name, key, action).map_ok(|effect| effect.acted())
    }

    /// Does as [`act`](Jobs::act), and answers with all that it did.
    pub(super) fn perform<N: AsRef<str>>(
        &self,
        name: N,
        key: &str,
        action: Action,
    ) -> impl Future<Output = Result<Effect, StoreError>> + Send + use<N> {
        let (jobs, job) = (self.clone(), JobKey::new(name.as_ref(), key));
        async move { effect(jobs.call(job?, Op::Act(action, Filter::All)).await?) }
    }

    /// Gives a job that is not running another payload, such as one that has failed for a mistake in it. Its run
    /// keeps its id, its checkpoint and its steps, and the job keeps its group and its state, so
    /// [`retry`](Jobs::retry) it next. Scheduling it again would start it afresh, under a new id.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const MAIL: JobName<String> = JobName::new("mail");
    ///
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(MAIL, async |run| {
    ///     if run.payload().contains('@') { Ok(()) } else { Err(JobError::permanent("no such address")) }
    /// });
    /// let jobs = jobs.start().await?;
    /// jobs.schedule(MAIL, "a", Schedule::after(Duration::ZERO), &"example.com".into()).await?;
    /// clock.advance(Duration::ZERO).await;
    ///
    /// assert_eq!(jobs.replace_payload(MAIL, "a", &"info@example.com".into()).await?, Acted::Changed);
    /// assert_eq!(jobs.replace_payload_json("mail", "a", r#""info@example.com""#).await?, Acted::Unchanged);
    /// jobs.retry(MAIL, "a").await?;
    /// clock.advance(Duration::ZERO).await;
    /// assert_eq!(jobs.result(MAIL, "a").await, Ok(()));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`act`](Jobs::act), or a payload that is refused.
    pub fn replace_payload<T: Serialize + DeserializeOwned, O>(
        &self,
        name: JobName<T, O>,
        key: &str,
        payload: &T,
    ) -> impl Future<Output = Result<Acted, StoreError>> + Send + use<T, O> {
        self.replace_with(JobKey::new(name.as_str(), key), encode(payload))
    }

    /// Does as [`replace_payload`](Jobs::replace_payload), for a tool that does not know the payload's type.
    ///
    /// # Errors
    ///
    /// The same. Text that is not JSON is refused.
    pub fn replace_payload_json<N: AsRef<str>>(
        &self,
        name: N,
        key: &str,
        json: &str,
    ) -> impl Future<Output = Result<Acted, StoreError>> + Send + use<N> {
        let json = Json::parse(json).map_err(|cause| StoreError::Payload(cause.to_string()));
        self.replace_with(JobKey::new(name.as_ref(), key), json.map(|it| it.get().into()))
    }

    fn replace_with(
        &self,
        job: Result<JobKey, StoreError>,
        payload: Result<String, StoreError>,
    ) -> impl Future<Output = Result<Acted, StoreError>> + Send + use<> {
        let jobs = self.clone();
        async move {
            let payload = payload?;
            check_payload(&payload)?;
            Ok(effect(jobs.call(job?, Op::ReplacePayload(payload.into())).await?)?.acted())
        }
    }

    /// Does something to the jobs on all pages of a query, 500 to a commit, and returns how many
    /// changed.
    ///
    /// A job that has meanwhile left the query's state is left alone, and so is one that this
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
    /// declared through this `Jobs`. Unless the query has a name, it keeps to the names that this `Jobs`
    /// handles or has declared, since the others may be another service's.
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
        let jobs = self.clone();
        async move {
            let (query, is_dropped) = jobs.retiring(query, revision)?;
            jobs.change_all(query, Op::Retire { revision }, is_dropped).await
        }
    }

    /// The query for the jobs to retire, and which of those that it finds are this process's to retire.
    pub(super) fn retiring(
        &self,
        mut query: Query,
        revision: u32,
    ) -> Result<(Query, impl Fn(&JobKey) -> bool + Send), StoreError> {
        if query.filter == Filter::All {
            query.filter = Filter::Declared;
        }
        let declared = self.0.declared.lock().clone();
        if let Some((job, own)) = declared.iter().find(|(_, own)| **own < revision) {
            return Err(StoreError::setting(format!(
                "{:?} is declared with revision {own}: to retire with {revision}, declare every job with it",
                job.name
            )));
        }
        let mut own = HashSet::from_iter(declared.keys().map(|job| job.name.clone()));
        own.extend(self.0.handled.names().map(Into::into).chain(query.scope.name.clone()));
        Ok((query, move |job: &JobKey| {
            own.contains(&job.name) && !self.0.declared.lock().contains_key(job)
        }))
    }

    /// What the model answers to these ops on these rows, with nothing written.
    pub(super) async fn rehearse(
        &self,
        rows: Rows,
        ops: Vec<(JobKey, Op)>,
    ) -> Result<Vec<Answer>, StoreError> {
        let Some((job, _)) = ops.first() else { return Ok(Vec::new()) };
        let scope = Scope::of(&job.name, None);
        let (now, _) = self.ask(|database| database.budgets(scope)).await?;
        let mut snapshot =
            Snapshot { now, rows: rows.into_iter().collect(), ..Snapshot::default() };
        Ok(Transaction::of(self.0.rules.clone(), ops).apply(&mut snapshot).1.answers)
    }

    async fn change_all(
        &self,
        query: Query,
        op: Op,
        takes: impl Fn(&JobKey) -> bool,
    ) -> Result<u64, StoreError> {
        self.apply_messages(InboxScan::all()).await?;
        let (mut next, mut changed) = (Some(query.limit(BULK_BATCH)), 0);
        while let Some(query) = next {
            let rows;
            (rows, next) = self.ask(|database| query.rows(database, false).boxed()).await?;
            let calls = Vec::from_iter(
                rows.into_iter()
                    .filter(|(job, _)| takes(job))
                    .map(|(job, _)| self.call(job, op.clone())),
            );
            for answer in join_all(calls).await {
                match answer {
                    Err(StoreError::Unreadable(_)) => {}
                    Ok(Answer::Acted(it)) => changed += u64::from(it.acted() == Acted::Changed),
                    answer => changed += u64::from(answer? == Answer::Done(true)),
                }
            }
        }
        Ok(changed)
    }
}
