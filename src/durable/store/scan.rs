//! What a look-up asks for, and the conditions that both stores find it by.

use std::{ops::Range, sync::Arc};

use crate::durable::format::{Filter, JobKey, Micros, RunKey, Scope, Stage};

/// Visible rows, in key order.
#[derive(Debug, Clone)]
pub(crate) struct Scan {
    pub(crate) scope: Scope,
    pub(crate) filter: Filter,
    /// The first name and key.
    pub(crate) from: (String, String),
    /// The first key and the last, in each name.
    pub(crate) keys: Option<(String, String)>,
    /// Patterns for `LIKE`, whose escape is `!`.
    pub(crate) key_like: Option<String>,
    pub(crate) error_like: Option<String>,
    pub(crate) limit: usize,
    pub(crate) payloads: bool,
}

/// A `WHERE` clause, and the texts that it names as `$1`, `$2` and so on, in that order.
#[derive(Default)]
pub(super) struct Condition<'a> {
    parts: Vec<String>,
    pub(super) values: Vec<&'a str>,
}

impl<'a> Condition<'a> {
    pub(super) fn of(scope: &'a Scope) -> Self {
        let condition = Condition::default().with("name = ?", scope.job_name());
        condition.with("job_group = ?", scope.job_group())
    }

    pub(super) fn and(mut self, part: impl Into<String>) -> Self {
        self.parts.push(part.into());
        self
    }

    /// Each `?` stands for one of the values. With none, it adds nothing.
    fn with(mut self, part: &str, values: impl IntoIterator<Item = &'a str>) -> Self {
        let (before, mut part) = (self.values.len(), part.to_owned());
        for value in values {
            self.values.push(value);
            part = part.replacen('?', &format!("${}", self.values.len()), 1);
        }
        if self.values.len() > before { self.and(part) } else { self }
    }

    pub(super) fn sql(&self) -> String {
        if self.parts.is_empty() { "true".into() } else { self.parts.join(" AND ") }
    }
}

/// The turns that a limit blocks. Those that a pause blocks have no time.
pub(super) fn limited_groups(turns: &str) -> String {
    format!(
        "SELECT DISTINCT name, job_group FROM {turns} WHERE is_blocked AND wake_at IS NOT NULL
         ORDER BY name, job_group LIMIT 1000"
    )
}

/// How a store names its table of jobs, to be read through an index.
pub(super) type Through = fn(&str) -> String;

pub(super) const BY_KEY: &str = "jobs_pkey";

/// A statement can use `jobs_state` only if it says this.
pub(super) const IN_JOBS_STATE: &str = "state <> 'scheduled' AND forget_at IS NULL";

/// The finished jobs that will be forgotten, which are all but the declared ones.
const FINISHED: (&str, &str) = ("jobs_finished", "forget_at IS NOT NULL");

/// The indexes that between them have the jobs in groups, each with what a statement must say to use it.
/// A claim has one entry less to write for `jobs_group` leaving out those that run.
const OF_GROUPS: [(&str, &str); 2] = [
    ("jobs_group", "state <> 'running'"),
    ("jobs_state", "state = 'running' AND state <> 'scheduled' AND forget_at IS NULL"),
];

/// The start of a statement in which `names` are those that have finished jobs, and then a null. It hops
/// through the index from one to the next.
pub(super) fn with_finished_names(jobs: Through) -> String {
    let (jobs, is_finished) = (jobs(FINISHED.0), FINISHED.1);
    format!(
        "WITH RECURSIVE names (name) AS (
             SELECT min(name) FROM {jobs} WHERE {is_finished}
             UNION ALL
             SELECT (SELECT min(name) FROM {jobs} WHERE name > names.name AND {is_finished})
             FROM names WHERE name IS NOT NULL)"
    )
}

/// The statement for [`Outlook::forget_at`](super::Outlook) and `has_messages`.
pub(super) fn chores(jobs: Through, inbox: &str) -> String {
    format!(
        "{} SELECT min((SELECT min(forget_at) FROM {} WHERE name = names.name AND {})),
             (SELECT max(id) FROM {inbox}) IS NOT NULL FROM names",
        with_finished_names(jobs),
        jobs(FINISHED.0),
        FINISHED.1,
    )
}

/// The statement for the name, the key, the group and the progress of every job that has leases.
pub(super) fn leased(jobs: Through) -> String {
    let jobs = jobs("jobs_state");
    format!(
        "SELECT name, key, job_group, progress FROM {jobs} WHERE state IN ('running', 'cancelled') AND {IN_JOBS_STATE}"
    )
}

/// The expression for the result of the job whose id is `job.id`.
pub(super) fn result_of_job(steps: &str) -> String {
    let RunKey { generation, due: Micros(due) } = RunKey::RESULT;
    format!(
        "(SELECT value FROM {steps} WHERE job_id = job.id AND generation = {generation} AND due_us = {due} AND name = '')"
    )
}

/// The statement for [`Tally::counts`].
pub(super) fn counts(scope: &Scope, jobs: Through, now: &str) -> String {
    let within = Condition::of(scope).sql();
    let by_state = |(index, has): (&str, &str)| {
        let from = format!("{} WHERE {within} AND {has}", jobs(index));
        format!("SELECT name, state, count(*) AS jobs FROM {from} GROUP BY state, name")
    };
    // It lists the states, so that an index which begins with the state can go on to the name.
    let states = Stage::VISIBLE.map(Stage::as_str).join("', '");
    let listed = format!("state IN ('{states}', 'cancelled') AND {IN_JOBS_STATE}");
    let (indexed, scheduled) = match scope.group {
        Some(_) => (OF_GROUPS.map(by_state).join(" UNION ALL "), String::new()),
        // The scheduled jobs are those that neither index has.
        None => (
            format!(
                "{} UNION ALL SELECT name, 'finished', count(*) FROM {} WHERE {within} AND {} GROUP BY name",
                by_state(("jobs_state", &listed)),
                jobs(FINISHED.0),
                FINISHED.1,
            ),
            format!(
                "UNION ALL SELECT name, 'scheduled', -jobs FROM indexed_jobs
                 UNION ALL SELECT name, 'scheduled', count(*) FROM {} WHERE {within} GROUP BY name",
                jobs(BY_KEY)
            ),
        ),
    };
    format!(
        "WITH indexed_jobs AS ({indexed}) SELECT * FROM indexed_jobs WHERE state <> 'cancelled' {scheduled}
         UNION ALL SELECT name, 'finished', -count(*) FROM {} WHERE {within} AND forget_at <= {now} GROUP BY name",
        jobs(FINISHED.0)
    )
}

impl Scan {
    pub(crate) fn of(scope: Scope, limit: usize) -> Self {
        Scan {
            scope,
            filter: Filter::All,
            from: Default::default(),
            keys: None,
            key_like: None,
            error_like: None,
            limit,
            payloads: false,
        }
    }

    /// Whether it may read every job.
    pub(super) fn is_search(&self) -> bool {
        self.key_like.is_some() || self.error_like.is_some()
    }

    pub(crate) fn of_job(job: &JobKey, payloads: bool) -> Self {
        let keys = Some((job.key.to_string(), job.key.to_string()));
        Scan { keys, payloads, ..Scan::of(Scope::of(&job.name, None), 1) }
    }

    /// The indexes of states and groups do not have jobs in key order. For a scan that needs one of
    /// those, this statement says whether `wanted` jobs are *near*: among the next few keys, or all
    /// that there are. They are then read in key order. If not, all that the index has are sorted.
    pub(super) fn probe(
        &self,
        jobs: Through,
        wanted: Option<usize>,
    ) -> Option<(String, Condition<'_>)> {
        let mut condition = match (self.filter, &self.scope.group) {
            // The later pages of a search go in key order, so that they make one pass in all.
            _ if self.is_search() && !self.from.0.is_empty() => return None,
            (Filter::Stage(_), _) | (Filter::All, Some(_)) if self.is_search() => {
                return Some(("SELECT false".into(), Condition::default()));
            }
            (Filter::Stage(_), _) | (Filter::All, Some(_)) => self.range(),
            _ => return None,
        };
        let (range, keys) = (condition.sql(), wanted.map_or(0, |it| 10 * it).max(2000));
        condition.parts.clear();
        let columns = if self.scope.group.is_some() { "state, job_group" } else { "state" };
        let condition = self.matching(condition);
        let sql = format!(
            "WITH near AS (SELECT {columns} FROM {} WHERE {range} ORDER BY name, key LIMIT {keys})
             SELECT count(*) < {keys} OR count(*) FILTER (WHERE {}) >= {} FROM near",
            jobs(BY_KEY),
            condition.sql(),
            wanted.unwrap_or(keys + 1),
        );
        Some((sql, condition))
    }

    /// The statement for a page of these columns. Without a probe, its jobs count as near.
    pub(super) fn page(
        &self,
        columns: &str,
        jobs: Through,
        now: &str,
        is_near: bool,
    ) -> (String, Condition<'_>) {
        let (limit, order) = (self.limit, "ORDER BY name, key");
        if is_near {
            let (found, condition) = self.select(columns, jobs, now, true);
            return (format!("{found} {order} LIMIT {limit}"), condition);
        }
        // The order is one that no index has, and only the page's payloads are read.
        let (found, condition) = self.select("name, key", jobs, now, false);
        let keys = format!(
            "SELECT name AS page_name, key AS page_key FROM ({found}) AS found ORDER BY name || '', key LIMIT {limit}"
        );
        // SQLite keeps a cross join in its order. For `IN`, some versions read every job instead.
        let sql = format!(
            "SELECT {columns} FROM ({keys}) AS page CROSS JOIN {} WHERE name = page_name AND key = page_key {order}",
            jobs(BY_KEY)
        );
        (sql, condition)
    }

    pub(super) fn count(&self, jobs: Through, now: &str, is_near: bool) -> (String, Condition<'_>) {
        let (found, condition) = self.select("1", jobs, now, is_near);
        (format!("SELECT count(*) FROM ({found}) AS found"), condition)
    }

    fn select(
        &self,
        columns: &str,
        jobs: Through,
        now: &str,
        is_near: bool,
    ) -> (String, Condition<'_>) {
        let condition = self.matching(self.range());
        let condition = match self.filter {
            Filter::All | Filter::Stage(Stage::Finished) => {
                condition.and(format!("(forget_at IS NULL OR forget_at > {now})"))
            }
            _ => condition,
        };
        let indexes: &[_] = match (self.filter, &self.scope.group) {
            (Filter::Failures, _) => &[("jobs_failed", "true")],
            (Filter::Declared, _) => &[("jobs_declared", "true")],
            _ if is_near => &[(BY_KEY, "true")],
            (_, Some(_)) => &OF_GROUPS,
            // Each scheduled job is in a queue.
            (Filter::Stage(Stage::Scheduled), _) => &[
                ("jobs_wake", "wake_at IS NOT NULL"),
                ("jobs_ready", "wake_at IS NULL AND ready_at IS NOT NULL"),
            ],
            (Filter::Stage(Stage::Finished), _) => &[("jobs_state", IN_JOBS_STATE), FINISHED],
            _ => &[("jobs_state", IN_JOBS_STATE)],
        };
        let part = |&(index, has): &(_, &str)| {
            format!("SELECT {columns} FROM {} WHERE {} AND {has}", jobs(index), condition.sql())
        };
        (Vec::from_iter(indexes.iter().map(part)).join(" UNION ALL "), condition)
    }

    /// Of names and keys.
    fn range(&self) -> Condition<'_> {
        let (own, (name, key)) = (self.scope.job_name(), &self.from);
        let condition = Condition::default().with("name = ?", own);
        // An index scan begins at a pair only if the name is not fixed as well.
        let condition = match own {
            Some(own) if own == name => condition.with("key >= ?", [&**key]),
            _ if name.is_empty() || own > Some(name) => condition,
            _ => condition.with("(name, key) >= (?, ?)", [&**name, key]),
        };
        condition.with(
            "key BETWEEN ? AND ?",
            self.keys.iter().flat_map(|(first, last)| [&**first, last]),
        )
    }

    fn matching<'a>(&'a self, condition: Condition<'a>) -> Condition<'a> {
        let condition =
            condition.with("lower(key) LIKE ? ESCAPE '!'", self.key_like.as_deref()).with(
                "error IS NOT NULL AND lower(error) LIKE lower(?) ESCAPE '!'",
                self.error_like.as_deref(),
            );
        condition.with("job_group = ?", self.scope.job_group()).and(match self.filter {
            Filter::All => "state <> 'cancelled'".into(),
            Filter::Stage(stage) => format!("state = '{}'", stage.as_str()),
            Filter::Failures => "failed_at IS NOT NULL".into(),
            Filter::Declared => "revision IS NOT NULL".into(),
        })
    }
}

#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) now: Micros,
    /// Parts of the count of each name and state. Those for forgotten jobs are negative.
    pub(crate) counts: Vec<(Arc<str>, Stage, i64)>,
    /// Times among which is the earliest at which each name has something to start.
    pub(crate) firsts: Vec<(Arc<str>, Micros)>,
    /// Parts of the count of each name's jobs that have something to start by now.
    pub(crate) due: Vec<(Arc<str>, i64)>,
}

/// When a history entry ended, and its id. A name's entries are in this order.
pub(crate) type HistoryCursor = (Micros, i64);

/// The entries that come before a place. The first part is one that an index can begin at.
fn entries_before((ended, id): HistoryCursor, time: fn(Micros) -> String) -> String {
    format!("ended_at <= {0} AND (ended_at < {0} OR id < {id})", time(ended))
}

/// The entries from one place up to another.
pub(super) fn entries_in(range: &Range<HistoryCursor>, time: fn(Micros) -> String) -> String {
    let (ended, id) = (time(range.start.0), range.start.1);
    format!(
        "ended_at >= {ended} AND (ended_at > {ended} OR id >= {id}) AND {}",
        entries_before(range.end, time)
    )
}

/// The newest entries of a name's history, or a job's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct HistoryScan {
    pub(crate) name: Arc<str>,
    pub(crate) key: Option<Arc<str>>,
    pub(crate) before: Option<HistoryCursor>,
    pub(crate) limit: usize,
}

impl HistoryScan {
    pub(crate) fn of_name(name: &str, limit: usize) -> Self {
        HistoryScan { name: name.into(), key: None, before: None, limit }
    }

    /// `time` writes a time in SQL.
    pub(super) fn condition(&self, time: fn(Micros) -> String) -> Condition<'_> {
        let condition = Condition::default().with("name = ?", [&*self.name]);
        let condition = condition.with("key = ?", self.key.as_deref());
        self.before.into_iter().fold(condition, |it, place| it.and(entries_before(place, time)))
    }
}

/// What follows `FROM` in the statement for a page of pauses or else of limits, from a group and a name on.
pub(super) fn page_of_controls(of_pauses: bool, most: usize) -> String {
    let kind = if of_pauses {
        "paused_at IS NOT NULL AND resumed_at IS NULL"
    } else {
        "limits IS NOT NULL"
    };
    format!("WHERE {kind} AND (job_group, name) >= ($1, $2) ORDER BY job_group, name LIMIT {most}")
}
