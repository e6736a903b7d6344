//! Which stored jobs to list, and finding a page of them through the indexes.

use super::{
    causes::{cause_of, kept_error},
    job_info::JobInfo,
};
use crate::durable::{
    error::StoreError,
    format::{Filter, JobKey, JobState, Row, Rows, Scope, Stage, storable},
    service::StoreTaskKind,
    sizes::MAX_KEY,
    store::{Database, Scan},
};

pub(super) const MAX_PAGE: usize = 1000;

/// Which jobs to [`list`](crate::durable::Jobs::list), count or act on. They come ordered by name and then
/// key, bytewise.
///
/// ```
/// # #[cfg(feature = "sqlite")]
/// # actix::System::new().block_on(async {
/// # use std::time::Duration;
/// # use actix_chime::{durable::*, *};
/// # const MAIL: JobName<()> = JobName::new("mail");
/// # let timers = TimerActor::builder().start()?;
/// # let jobs = Jobs::builder(&timers, Store::memory()).start().await?;
/// let hourly = || Schedule::every(Duration::from_secs(3600));
/// jobs.declare(MAIL, "digest", 1, hourly(), &()).await?;
/// jobs.schedule(MAIL, "acme/report", hourly().group("acme"), &()).await?;
///
/// for (query, key) in [
///     (Query::declared(), "digest"),
///     (Query::all().group("acme"), "acme/report"),
///     (Query::all().key_prefix("acme/"), "acme/report"),
///     (Query::all().key_containing("E/REP"), "acme/report"),
/// ] {
///     let page = jobs.list(query.without_payloads()).await?;
///     let found = Vec::from_iter(page.jobs().iter().map(|job| (job.key(), job.payload_json())));
///     assert_eq!(found, [(key, "")]);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Query {
    pub(super) scope: Scope,
    prefix: String,
    key_part: String,
    error_part: Option<String>,
    cause: Option<String>,
    pub(super) filter: Filter,
    after: Option<(String, String)>,
    limit: usize,
    pub(super) payloads: bool,
}

impl Query {
    /// Every job, 100 to a page.
    pub fn all() -> Self {
        Query {
            scope: Scope::all(),
            prefix: String::new(),
            key_part: String::new(),
            error_part: None,
            cause: None,
            filter: Filter::All,
            after: None,
            limit: 100,
            payloads: true,
        }
    }

    /// The jobs in one state.
    pub fn in_state(state: JobState) -> Self {
        Query { filter: Filter::Stage(Stage::of(state)), ..Query::all() }
    }

    /// The jobs that keep a failure: those that have failed, and repeating ones that go on.
    pub fn failures() -> Self {
        Query { filter: Filter::Failures, ..Query::all() }
    }

    /// The jobs that were [declared](crate::durable::Jobs::declare).
    pub fn declared() -> Self {
        Query { filter: Filter::Declared, ..Query::all() }
    }

    /// The jobs that were cancelled or deleted while they ran, and whose attempts have yet to stop. No other
    /// query finds them, and no action reaches them.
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
    /// let export = async |run: Run<()>| Ok(run.state::<Timers>()?.sleep(Duration::from_secs(600)).await);
    /// let jobs = Jobs::builder(&timers, Store::memory()).state(timers.clone()).lease(Duration::from_secs(30));
    /// let jobs = jobs.handler(EXPORT, export).start().await?;
    /// jobs.schedule(EXPORT, "a", Schedule::after(Duration::ZERO), &()).await?;
    /// clock.advance(Duration::from_secs(1)).await;
    ///
    /// jobs.cancel(EXPORT, "a").await?;
    /// assert!(jobs.list(Query::stopping()).await?.jobs()[0].is_stopping());
    /// clock.advance(Duration::from_secs(600)).await;
    /// assert_eq!(jobs.count(Query::stopping()).await?, 0);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn stopping() -> Self {
        Query { filter: Filter::Stage(Stage::Cancelled), ..Query::all() }
    }

    /// Only the jobs with this name.
    pub fn name(self, name: impl AsRef<str>) -> Self {
        Query { scope: self.scope.name(name), ..self }
    }

    /// Only the jobs in this group.
    pub fn group(self, group: impl AsRef<str>) -> Self {
        Query { scope: self.scope.group(group), ..self }
    }

    /// Only the jobs whose keys begin with exactly this.
    pub fn key_prefix(self, prefix: impl Into<String>) -> Self {
        Query { prefix: prefix.into(), ..self }
    }

    /// Only the jobs whose keys have this in them, with ASCII letters in either case. No index finds those, so it may
    /// read every job. [`failed_with`](Query::failed_with) has an example.
    pub fn key_containing(self, part: impl Into<String>) -> Self {
        Query { key_part: part.into(), ..self }
    }

    /// Only the jobs whose latest [error](JobInfo::error) has this in it, with ASCII letters in either case.
    /// [`failed_with`](Query::failed_with) has an example.
    pub fn error_containing(self, part: impl Into<String>) -> Self {
        Query { error_part: Some(part.into()), ..self }
    }

    /// Only the jobs that keep a failure with this [cause](crate::durable::FailureGroup::cause).
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const BILL: JobName<()> = JobName::new("bill");
    ///
    /// let declined = async |_| Err(JobError::permanent("invoice 4711 has no address"));
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(BILL, declined).start().await?;
    /// jobs.schedule(BILL, "acme-may", Schedule::after(Duration::ZERO), &()).await?;
    /// clock.advance(Duration::ZERO).await;
    ///
    /// assert_eq!(jobs.count(Query::all().failed_with("invoice # has no address")).await?, 1);
    /// assert_eq!(jobs.count(Query::all().error_containing("ADDRESS").key_containing("may")).await?, 1);
    /// assert_eq!(jobs.count(Query::all().key_containing("june")).await?, 0);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn failed_with(self, cause: impl Into<String>) -> Self {
        let filter = if self.filter == Filter::All { Filter::Failures } else { self.filter };
        Query { cause: Some(cause.into()), filter, ..self }
    }

    /// Starts after this job, which need not exist. It makes a cursor of any job's name and key.
    pub fn after(self, name: impl AsRef<str>, key: &str) -> Self {
        Query { after: Some((name.as_ref().to_owned(), key.to_owned())), ..self }
    }

    /// The most jobs on the page, taken as at least 1 and at most 1,000. The default is 100.
    pub fn limit(self, limit: usize) -> Self {
        Query { limit: limit.clamp(1, MAX_PAGE), ..self }
    }

    /// Leaves the payloads unread, so that a page costs the same however large they are.
    /// [`JobInfo::payload_json`] is then empty.
    pub fn without_payloads(self) -> Self {
        Query { payloads: false, ..self }
    }

    /// The name that it is for, if it is for one, and how its keys begin.
    ///
    /// ```
    /// let query = actix_chime::durable::Query::all().name("mail");
    /// assert_eq!(query.name_and_prefix(), (Some("mail"), ""));
    /// ```
    pub fn name_and_prefix(&self) -> (Option<&str>, &str) {
        (self.scope.job_name(), &self.prefix)
    }

    pub(super) fn scan(&self) -> Result<Scan, StoreError> {
        self.scope.check()?;
        let mut scan = Scan { filter: self.filter, ..Scan::of(self.scope.clone(), self.limit) };
        if let Some((name, key)) = &self.after {
            JobKey::new(name, key)?;
            scan.from = (name.clone(), next_after(key));
        }
        if !self.prefix.is_empty() {
            JobKey::new("any", &self.prefix)?;
            // No key that fits its limit sorts after this.
            let last = char::MAX.to_string().repeat(MAX_KEY / char::MAX.len_utf8() + 1);
            scan.keys = Some((self.prefix.clone(), format!("{}{last}", self.prefix)));
        }
        if !self.key_part.is_empty() {
            JobKey::new("any", &self.key_part)?;
            scan.key_like = Some(pattern(&self.key_part.to_ascii_lowercase()));
        }
        scan.error_like = self.error_part.as_deref().map(storable).as_deref().map(pattern);
        Ok(scan)
    }

    /// A search must not hold up the look-ups that an index answers.
    pub(super) fn task_kind(&self) -> StoreTaskKind {
        let is_search = !self.key_part.is_empty() || self.error_part.is_some();
        if is_search { StoreTaskKind::Count } else { StoreTaskKind::Lookup }
    }

    pub(super) async fn count(self, database: &dyn Database) -> Result<u64, StoreError> {
        if self.cause.is_none() {
            return database.count(self.scan()?).await;
        }
        let (mut next, mut count) = (Some(self.limit(MAX_PAGE)), 0);
        while let Some(query) = next {
            let rows;
            (rows, next) = query.rows(database, false).await?;
            count += rows.len() as u64;
        }
        Ok(count)
    }

    /// One page of rows, and the query for the next.
    pub(super) async fn rows(
        self,
        database: &dyn Database,
        payloads: bool,
    ) -> Result<(Rows, Option<Query>), StoreError> {
        // One row more shows whether another page follows.
        let limit =
            if self.cause.is_some() { self.limit.max(MAX_PAGE / 4) } else { self.limit } + 1;
        let (mut scan, mut rows) = (Scan { limit, payloads, ..self.scan()? }, Rows::new());
        let has_cause = |row: &Row| {
            self.cause.is_none() || kept_error(row).map(|it| cause_of(&it)) == self.cause
        };
        while rows.len() <= self.limit {
            let found = match scan.keys.is_some() && scan.scope.name.is_none() {
                true => in_each_name(database, scan.clone()).await?,
                false => database.scan(scan.clone()).await?,
            };
            let rest = found
                .get(limit - 1)
                .map(|(last, _)| (last.name.to_string(), next_after(&last.key)));
            rows.extend(found.into_iter().filter(|(_, row)| has_cause(row)));
            let Some(from) = rest else { break };
            scan.from = from;
        }
        let has_more = rows.len() > self.limit;
        rows.truncate(self.limit);
        let next =
            rows.last().filter(|_| has_more).map(|(last, _)| self.after(&last.name, &last.key));
        Ok((rows, next))
    }
}

/// For `LIKE`: any text that has this part.
fn pattern(part: &str) -> String {
    format!("%{}%", part.replace('!', "!!").replace('%', "!%").replace('_', "!_"))
}

/// Names and keys hold no NUL, so this is the very next one.
fn next_after(text: &str) -> String {
    format!("{text}\x01")
}

/// The indexes have keys in order only within a name.
async fn in_each_name(database: &dyn Database, scan: Scan) -> Result<Rows, StoreError> {
    let (mut rows, mut from) = (Rows::new(), scan.from.clone());
    while rows.len() < scan.limit
        && let Some((first, _)) =
            database.scan(Scan { from, ..Scan::of(Scope::all(), 1) }).await?.pop()
    {
        let (scope, limit) = (scan.scope.clone().name(&first.name), scan.limit - rows.len());
        rows.extend(database.scan(Scan { scope, limit, ..scan.clone() }).await?);
        from = (next_after(&first.name), String::new());
    }
    Ok(rows)
}

/// One page of a listing. A job that exists throughout a listing is on exactly one of its pages.
#[derive(Debug, Clone)]
pub struct JobPage {
    pub(super) jobs: Vec<JobInfo>,
    pub(super) next: Option<Query>,
}

impl JobPage {
    /// The jobs on this page.
    pub fn jobs(&self) -> &[JobInfo] {
        &self.jobs
    }

    /// The query for the next page, unless this is the last.
    pub fn next(&self) -> Option<Query> {
        self.next.clone()
    }
}
