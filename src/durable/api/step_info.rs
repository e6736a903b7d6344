//! A workflow's steps as users read them.

use std::sync::Arc;

use fastrand::Rng;
use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::{encode::decode_output, jobs::Jobs, listing::Query};
use crate::durable::{
    error::StoreError,
    format::{JobKey, Json, Micros, OWN_MARK, StepStage, StoredStep},
    model::DecodedJob,
    store::{InboxScan, Scan},
    transaction::StepRows,
};

/// Where a step stands.
///
/// [`Jobs::steps`] has an example.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum StepState {
    /// It sleeps, or waits for a signal or for children.
    Waiting,
    /// Its body has failed or snoozed, and it waits for its next try.
    Retrying,
    /// It has its result.
    Finished,
    /// It is a wait whose timeout came first.
    TimedOut,
    /// Its body has failed for good.
    Failed,
    /// The handler has gone on without it, as `select!` does with the branches that lose.
    Dropped,
}

impl StepState {
    /// Such as `timed_out`.
    pub fn as_str(self) -> &'static str {
        match self {
            StepState::Waiting => "waiting",
            StepState::Retrying => "retrying",
            StepState::Finished => "finished",
            StepState::TimedOut => "timed_out",
            StepState::Failed => "failed",
            StepState::Dropped => "dropped",
        }
    }
}

/// One step that a workflow has recorded. A step whose first try is still running is not recorded yet.
///
/// [`Jobs::steps`] has an example.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StepInfo {
    name: Arc<str>,
    step: StoredStep,
}

impl StepInfo {
    /// The step's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where it stands.
    pub fn state(&self) -> StepState {
        match self.step.state {
            _ if self.step.dropped.is_some() => StepState::Dropped,
            StepStage::Begun => StepState::Dropped,
            StepStage::Waiting { .. } => StepState::Waiting,
            StepStage::Retrying { .. } => StepState::Retrying,
            StepStage::Failed { .. } => StepState::Failed,
            StepStage::TimedOut => StepState::TimedOut,
            StepStage::Finished(_)
            | StepStage::Received { .. }
            | StepStage::Slept
            | StepStage::Started(_) => StepState::Finished,
        }
    }

    /// When its first try or its wait began.
    pub fn started_at(&self) -> Timestamp {
        self.step.began.unwrap_or(self.step.at).timestamp()
    }

    /// When its outcome was recorded, if it has one.
    pub fn ended_at(&self) -> Option<Timestamp> {
        let goes_on = matches!(self.state(), StepState::Waiting | StepState::Retrying);
        (!goes_on).then(|| self.step.at.timestamp())
    }

    /// When its next try is due, or its sleep or its timeout ends.
    pub fn due_time(&self) -> Option<Timestamp> {
        self.step.due().filter(|_| self.step.dropped.is_none()).map(Micros::timestamp)
    }

    /// How many of its tries have failed.
    pub fn failures(&self) -> u32 {
        self.step.failures
    }

    /// Why its latest try failed, unless it has succeeded since.
    pub fn error(&self) -> Option<&str> {
        match &self.step.state {
            StepStage::Retrying { error, .. } => error.as_deref(),
            StepStage::Failed { error, .. } => Some(error),
            _ => None,
        }
    }

    fn json(&self) -> Option<&Json> {
        match &self.step.state {
            StepStage::Finished(json) | StepStage::Received { signal: Some((json,)), .. } => {
                Some(json)
            }
            _ => None,
        }
    }

    /// Its result, or the value of the signal that it has received, as it is stored.
    pub fn result_json(&self) -> Option<&str> {
        self.json().map(Json::get)
    }

    /// Decodes that.
    ///
    /// # Errors
    ///
    /// [`StoreError::Output`] if it is not an `O`.
    pub fn result<O: DeserializeOwned>(&self) -> Result<Option<O>, StoreError> {
        self.json().map(decode_output).transpose()
    }

    /// The names of the signals that it waits for, or of the one that it has received.
    pub fn signals(&self) -> Vec<&str> {
        let topics = match &self.step.state {
            StepStage::Waiting { topics, .. } => &topics[..],
            StepStage::Received { topic, .. } => std::slice::from_ref(topic),
            _ => &[],
        };
        topics.iter().map(|topic| &**topic).filter(|topic| !topic.starts_with(OWN_MARK)).collect()
    }

    /// If it has started children: how many, and the query that lists those which are still stored.
    pub fn children(&self) -> Option<(usize, Query)> {
        let StepStage::Started(batch) = &self.step.state else { return None };
        Some((batch.count as usize, Query::all().name(&*batch.name).key_prefix(&*batch.prefix)))
    }
}

impl Jobs {
    /// The steps of a job's workflow, in the order in which they began. They are those of its oldest unfinished run,
    /// or else of its kept failure, or else of its latest success. They go when the job goes.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const ORDER: JobName<()> = JobName::new("order");
    /// const PACK: JobName<()> = JobName::new("pack");
    /// const SHIPPED: SignalName<()> = SignalName::new("shipped");
    ///
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(ORDER, async |run| {
    ///     run.step("reserve", async |_| Ok(17)).await?;
    ///     run.start("pack", PACK, ()).await;
    ///     run.wait("warehouse", SHIPPED).timeout(Duration::from_secs(60)).await;
    ///     Ok(())
    /// });
    /// let jobs = jobs.start().await?;
    /// jobs.schedule(ORDER, "7", Schedule::after(Duration::ZERO), &()).await?;
    /// clock.advance(Duration::from_secs(1)).await;
    ///
    /// let [reserve, pack, warehouse] = &jobs.steps(ORDER, "7").await?[..] else { panic!() };
    /// assert_eq!((reserve.name(), reserve.result()?, reserve.result_json()), ("reserve", Some(17), Some("17")));
    /// assert_eq!((reserve.failures(), reserve.error()), (0, None));
    /// assert_eq!((warehouse.state(), warehouse.signals()), (StepState::Waiting, vec!["shipped"]));
    /// assert_eq!(warehouse.due_time(), Some(warehouse.started_at() + Duration::from_secs(60)));
    /// assert_eq!(warehouse.ended_at(), None);
    ///
    /// let children = jobs.list(pack.children().unwrap().1).await?;
    /// assert_eq!(children.jobs()[0].parent(), Some(("order", "7")));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`get`](Jobs::get), or [`StoreError::Unreadable`].
    pub fn steps<N: AsRef<str>>(
        &self,
        name: N,
        key: &str,
    ) -> impl Future<Output = Result<Vec<StepInfo>, StoreError>> + Send + use<N> {
        let (jobs, job) = (self.clone(), JobKey::new(name.as_ref(), key));
        async move {
            let rows = jobs.saved_rows(job?).await?.into_iter();
            let rows = rows.filter(|(name, _)| !name.is_empty() && !name.starts_with(OWN_MARK));
            let read = |(name, value): (_, Arc<str>)| {
                Ok(StepInfo { name, step: serde_json::from_str(&value)? })
            };
            let mut steps = rows
                .map(read)
                .collect::<serde_json::Result<Vec<_>>>()
                .map_err(StoreError::unreadable)?;
            steps.sort_by_key(|it| it.step.number);
            Ok(steps)
        }
    }

    /// The [checkpoint](crate::durable::Run::save_checkpoint) of that same run, as it is stored.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const EXPORT: JobName<()> = JobName::new("export");
    ///
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(EXPORT, async |run| {
    ///     run.save_checkpoint(&500).await?;
    ///     Err(JobError::permanent("row 501 is damaged"))
    /// });
    /// let jobs = jobs.start().await?;
    /// jobs.schedule(EXPORT, "may", Schedule::after(Duration::ZERO), &()).await?;
    /// clock.advance(Duration::ZERO).await;
    /// assert_eq!(jobs.checkpoint_json("export", "may").await?.as_deref(), Some("500"));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`steps`](Jobs::steps).
    pub fn checkpoint_json<N: AsRef<str>>(
        &self,
        name: N,
        key: &str,
    ) -> impl Future<Output = Result<Option<String>, StoreError>> + Send + use<N> {
        let (jobs, job) = (self.clone(), JobKey::new(name.as_ref(), key));
        async move {
            let rows = jobs.saved_rows(job?).await?;
            Ok(rows.into_iter().find(|(name, _)| name.is_empty()).map(|(_, json)| json.to_string()))
        }
    }

    async fn saved_rows(&self, job: JobKey) -> Result<StepRows, StoreError> {
        self.catch_up(InboxScan::of_job(&job)).await?;
        let scan = Scan::of_job(&job, false);
        let Some((_, row)) = self.ask(|database| database.scan(scan)).await?.pop() else {
            return Ok(Vec::new());
        };
        let run = DecodedJob::decode(&row, Rng::with_seed(0))?.shown_run();
        let Some((id, run)) = row.id.zip(run) else { return Ok(Vec::new()) };
        self.ask(move |database| database.steps(id, run)).await
    }
}
