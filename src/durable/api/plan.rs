//! An action on a fixed set of jobs: first what it would do, and then exactly that.

use std::{
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
};

use futures::{FutureExt, future::join_all};

use super::{jobs::Jobs, listing::Query, operate::BULK_BATCH};
use crate::{
    durable::{
        error::StoreError,
        format::{Filter, JobKey, Progress, Row, Rows, Scope},
        model::{Acted, Effect},
        store::{InboxScan, Scan},
        transaction::{Answer, Op},
    },
    job::Action,
    words::several,
};

/// The most jobs in one plan.
const MAX_PLANNED: usize = 100_000;

/// How many schedules are named in a sentence.
const SCHEDULES_NAMED: usize = 20;

/// What an action would do to some jobs, or has done. It prints as sentences for a person, whose words may change in
/// any release.
///
/// [`Jobs::plan`] has an example.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct ActionSummary {
    changed: u64,
    unchanged: u64,
    runs: u64,
    skipped: u64,
    ended_schedules: Vec<(String, String)>,
    /// A pause that holds a job which is to run.
    held_by: Option<Scope>,
    /// Of the last job, which is all that there is to say if it is the only one.
    #[cfg_attr(feature = "serde", serde(skip))]
    effect: Option<Effect>,
}

impl ActionSummary {
    /// How many jobs change.
    pub fn changed(&self) -> u64 {
        self.changed
    }

    /// How many do not, because the action does not apply to them.
    pub fn unchanged(&self) -> u64 {
        self.unchanged
    }

    /// How many runs it adds, or brings forward to now.
    pub fn runs(&self) -> u64 {
        self.runs
    }

    /// How many occurrences get no run because of it.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    /// The name and the key of each repeating job whose schedule it ends.
    pub fn ended_schedules(&self) -> &[(String, String)] {
        &self.ended_schedules
    }

    /// Returns whether the job changes.
    fn add(
        &mut self,
        planned: &PlannedJob,
        answer: Result<Answer, StoreError>,
    ) -> Result<bool, StoreError> {
        let (changes, ends_schedule) = match answer {
            Ok(Answer::Acted(effect)) => {
                (self.runs, self.skipped) =
                    (self.runs + effect.runs(), self.skipped + effect.skipped());
                let effect = self.effect.insert(effect);
                (effect.acted() == Acted::Changed, effect.ends_schedule())
            }
            Ok(Answer::Done(has_retired)) => (has_retired, has_retired),
            Ok(Answer::Refused(StoreError::Unreadable(_))) | Err(StoreError::Unreadable(_)) => {
                (false, false)
            }
            Ok(Answer::Refused(error)) | Err(error) => return Err(error),
            Ok(other) => unreachable!("{other:?} does not answer an action"),
        };
        *(if changes { &mut self.changed } else { &mut self.unchanged }) += 1;
        let JobKey { name, key } = &planned.job;
        self.ended_schedules.extend(ends_schedule.then(|| (name.to_string(), key.to_string())));
        self.held_by = self.held_by.take().or(planned.held_by.clone());
        Ok(changes)
    }
}

impl fmt::Display for ActionSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut sentences = Vec::new();
        if let Some(effect) = self.effect.as_ref().filter(|_| self.changed + self.unchanged == 1) {
            sentences.push(effect.to_string());
        } else {
            let counts =
                [("Runs that start", self.runs), ("Occurrences that are left out", self.skipped)];
            sentences.extend(
                counts
                    .iter()
                    .filter(|it| it.1 > 0)
                    .map(|(what, count)| format!("{what}: {count}.")),
            );
            let others = several(self.unchanged, if self.changed > 0 { "other" } else { "job" });
            sentences
                .extend((self.unchanged > 0).then(|| format!("It does not apply to {others}.")));
        }
        if let count @ 1.. = self.ended_schedules.len() {
            let named = self
                .ended_schedules
                .iter()
                .take(SCHEDULES_NAMED)
                .map(|(name, key)| format!("{name} / {key}"));
            let named =
                Vec::from_iter(named.chain((count > SCHEDULES_NAMED).then(|| "and more".into())));
            sentences.push(format!(
                "This ends {}: {}.",
                several(count as u64, "live schedule"),
                named.join(", ")
            ));
        }
        sentences.extend(
            self.held_by
                .iter()
                .map(|it| format!("The pause on {it} still holds, so nothing in it starts.")),
        );
        f.write_str(&sentences.join(" "))
    }
}

#[derive(Debug)]
struct PlannedJob {
    job: JobKey,
    op: Op,
    held_by: Option<Scope>,
}

/// An action, and the jobs that it would change. [Carrying it out](Jobs::carry_out) reaches no other job.
///
/// [`Jobs::plan`] has an example.
#[derive(Debug)]
#[must_use = "nothing changes until it is carried out"]
pub struct ActionPlan {
    jobs: Vec<PlannedJob>,
    summary: ActionSummary,
    is_partial: bool,
    hasher: DefaultHasher,
}

impl ActionPlan {
    fn new() -> Self {
        ActionPlan {
            jobs: Vec::new(),
            summary: ActionSummary::default(),
            is_partial: false,
            hasher: DefaultHasher::new(),
        }
    }

    /// What it would do.
    pub fn summary(&self) -> &ActionSummary {
        &self.summary
    }

    /// The name and the key of each job that it would change.
    pub fn jobs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.jobs.iter().map(|it| (&*it.job.name, &*it.job.key))
    }

    /// Whether it has stopped at about 100,000 jobs, and its query may find more.
    pub fn is_partial(&self) -> bool {
        self.is_partial
    }

    /// Two plans of one build have the same number if they have the same jobs, none of which has run or been acted on
    /// in between. So another process can tell whether its plan is the one that a person has seen.
    pub fn fingerprint(&self) -> u64 {
        self.hasher.finish()
    }
}

/// What a plan does to each job.
#[derive(Clone, Copy)]
enum PlannedChange {
    Act(Action, Filter),
    Retire(u32),
}

impl PlannedChange {
    fn op(self, row: Option<&Row>) -> Op {
        match self {
            PlannedChange::Act(action, filter) => {
                Op::ActAsPlanned(action, filter, row.map_or(0, |it| it.generation))
            }
            PlannedChange::Retire(revision) => Op::Retire { revision },
        }
    }

    fn starts_runs(self) -> bool {
        use Action::{Backfill, Resume, Retry, RunNow};
        matches!(self, PlannedChange::Act(Backfill { .. } | Resume | Retry | RunNow, _))
    }
}

impl Jobs {
    /// Works out what an action would do to the jobs that a query finds now, and changes nothing. Use it in place
    /// of [`act_on_all`](Jobs::act_on_all) where a person confirms first.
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
    /// let hour = Duration::from_secs(3600);
    /// jobs.declare(MAIL, "digest", 1, Schedule::every(hour), &()).await?;
    /// let plan = jobs.plan(Query::all(), Action::Delete).await?;
    /// assert_eq!((Vec::from_iter(plan.jobs()), plan.is_partial()), (vec![("mail", "digest")], false));
    /// assert_eq!(plan.summary().ended_schedules(), [("mail".into(), "digest".into())]);
    /// assert_eq!(plan.fingerprint(), jobs.plan_for([("mail", "digest")], Action::Delete).await?.fingerprint());
    ///
    /// jobs.schedule(MAIL, "newcomer", Schedule::after(hour), &()).await?;
    /// let done = jobs.carry_out(plan, |_so_far| {}).await?;
    /// assert_eq!((done.changed(), done.unchanged(), done.runs()), (1, 0, 0));
    /// assert!(jobs.get(MAIL, "newcomer").await?.is_some());
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`list`](Jobs::list), or a time in the action that is refused.
    pub async fn plan(&self, query: Query, action: Action) -> Result<ActionPlan, StoreError> {
        let change = PlannedChange::Act(action, query.filter);
        self.plan_pages(query, change, |_| true).await
    }

    /// The same for the jobs with these names and keys.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// # const BILL: JobName<()> = JobName::new("bill");
    /// # let jobs = Jobs::builder(&timers, Store::memory()).start().await?;
    /// let day = Duration::from_secs(86_400);
    /// jobs.declare(BILL, "daily", 1, Schedule::every(day), &()).await?;
    ///
    /// let next = jobs.get(BILL, "daily").await?.unwrap().due_time().unwrap();
    /// let plan = jobs.plan_for([("bill", "daily")], Action::Reschedule(next + 5 * day)).await?;
    /// assert_eq!((plan.summary().changed(), plan.summary().skipped()), (1, 5));
    /// assert!(plan.summary().to_string().ends_with("That skips 5 runs."));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`plan`](Jobs::plan).
    pub async fn plan_for<'a>(
        &self,
        jobs: impl IntoIterator<Item = (&'a str, &'a str)>,
        action: Action,
    ) -> Result<ActionPlan, StoreError> {
        let jobs = jobs
            .into_iter()
            .map(|(name, key)| JobKey::new(name, key))
            .collect::<Result<Vec<_>, _>>()?;
        let (mut plan, mut found) = (ActionPlan::new(), Vec::new());
        for job in jobs {
            self.apply_messages(InboxScan::of_job(&job)).await?;
            let scan = Scan::of_job(&job, false);
            found.push((job, self.ask(|database| database.scan(scan)).await?.pop().map(|it| it.1)));
        }
        let change = PlannedChange::Act(action, Filter::All);
        self.add_to(&mut plan, found, change, &self.pauses_for(change).await?).await?;
        Ok(plan)
    }

    /// The same for [`retire`](Jobs::retire).
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// # const BILL: JobName<()> = JobName::new("bill");
    /// # let store = Store::memory();
    /// let old = Jobs::builder(&timers, store.clone()).start().await?;
    /// old.declare(BILL, "daily", 1, Schedule::every(Duration::from_secs(86_400)), &()).await?;
    ///
    /// let new = Jobs::builder(&timers, store).start().await?;
    /// let plan = new.plan_retirement(Query::all().name(BILL), 2).await?;
    /// assert_eq!(Vec::from_iter(plan.jobs()), [("bill", "daily")]);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for that.
    pub async fn plan_retirement(
        &self,
        query: Query,
        revision: u32,
    ) -> Result<ActionPlan, StoreError> {
        let (query, is_dropped) = self.retiring(query, revision)?;
        self.plan_pages(query, PlannedChange::Retire(revision), is_dropped).await
    }

    /// Takes a plan's action on its jobs, and says what that did. A job that has been replaced since, or no longer
    /// fits the query's state, is left alone. `progress` is told how many have been dealt with, after each commit.
    /// If the plan [is partial](ActionPlan::is_partial), plan again for the rest.
    ///
    /// [`plan`](Jobs::plan) has an example.
    ///
    /// # Errors
    ///
    /// A fault of the database. The jobs before it have changed.
    pub async fn carry_out(
        &self,
        plan: ActionPlan,
        mut progress: impl FnMut(u64),
    ) -> Result<ActionSummary, StoreError> {
        let mut done =
            ActionSummary { unchanged: plan.summary.unchanged, ..ActionSummary::default() };
        for batch in plan.jobs.chunks(BULK_BATCH) {
            let answers =
                join_all(batch.iter().map(|it| self.call(it.job.clone(), it.op.clone()))).await;
            batch
                .iter()
                .zip(answers)
                .try_for_each(|(job, answer)| done.add(job, answer).map(drop))?;
            progress(done.changed + done.unchanged - plan.summary.unchanged);
        }
        Ok(if plan.jobs.is_empty() { plan.summary } else { done })
    }

    async fn pauses_for(&self, change: PlannedChange) -> Result<Vec<Scope>, StoreError> {
        if change.starts_runs() { self.pauses().await } else { Ok(Vec::new()) }
    }

    async fn plan_pages(
        &self,
        query: Query,
        change: PlannedChange,
        takes: impl Fn(&JobKey) -> bool,
    ) -> Result<ActionPlan, StoreError> {
        self.apply_messages(InboxScan::all()).await?;
        let (mut plan, mut next, pauses) =
            (ActionPlan::new(), Some(query.limit(BULK_BATCH)), self.pauses_for(change).await?);
        while let Some(query) = next.take_if(|_| plan.jobs.len() < MAX_PLANNED) {
            let rows;
            (rows, next) = self
                .ask_as(query.task_kind(), |database| query.rows(database, false).boxed())
                .await?;
            let found =
                rows.into_iter().filter(|(job, _)| takes(job)).map(|(job, row)| (job, Some(row)));
            self.add_to(&mut plan, found.collect(), change, &pauses).await?;
        }
        Ok(ActionPlan { is_partial: next.is_some(), ..plan })
    }

    /// `pauses` are in order.
    async fn add_to(
        &self,
        plan: &mut ActionPlan,
        found: Vec<(JobKey, Option<Row>)>,
        change: PlannedChange,
        pauses: &[Scope],
    ) -> Result<(), StoreError> {
        let ops =
            Vec::from_iter(found.iter().map(|(job, row)| (job.clone(), change.op(row.as_ref()))));
        let rows = Rows::from_iter(
            found.iter().filter_map(|(job, row)| Some((job.clone(), row.clone()?))),
        );
        for ((job, row), answer) in found.into_iter().zip(self.rehearse(rows, ops).await?) {
            let own = Scope::of(&job.name, row.as_ref().and_then(|it| it.group.as_ref()));
            let mut scopes = [Scope::all(), own.whole_name(), own.in_any_name(), own].into_iter();
            let held_by = scopes.find(|it| pauses.binary_search(it).is_ok());
            let planned = PlannedJob { job, op: change.op(row.as_ref()), held_by };
            if let (true, Some(row)) = (plan.summary.add(&planned, Ok(answer))?, row) {
                let latest = Progress::parse(row.progress.as_deref()).ok().and_then(|it| it.latest);
                (
                    &planned.job,
                    row.generation,
                    row.stage.as_str(),
                    row.priority,
                    latest.map(|it| it.1.0),
                )
                    .hash(&mut plan.hasher);
                plan.jobs.push(planned);
            }
        }
        Ok(())
    }
}
