//! Finding the jobs that have messages in the inbox.

use std::ops::RangeInclusive;

use foldhash::HashSet;

use crate::durable::format::{JobKey, Micros};

/// How many messages a page lists.
const PAGE: usize = 1000;

/// Which messages to list, lowest id first.
#[derive(Debug, Clone)]
pub(crate) struct InboxScan {
    job: Option<JobKey>,
    pub(crate) ids: RangeInclusive<i64>,
}

#[derive(Debug)]
pub(crate) struct InboxPage {
    /// The jobs that its messages are for, each once.
    pub(crate) jobs: Vec<JobKey>,
    /// The rest of the messages that were there at the first page.
    pub(crate) rest: Option<InboxScan>,
}

/// A row of the table `refused_messages`.
#[derive(Debug)]
pub(crate) struct RefusedRow {
    pub(crate) is_signal: bool,
    pub(crate) id: i64,
    pub(crate) job: JobKey,
    pub(crate) sent_at: Micros,
    pub(crate) reason: String,
}

impl InboxScan {
    pub(crate) fn all() -> Self {
        InboxScan::from_id(0)
    }

    pub(crate) fn from_id(first: i64) -> Self {
        InboxScan { job: None, ids: first..=i64::MAX }
    }

    pub(crate) fn is_for_one_job(&self) -> bool {
        self.job.is_some()
    }

    pub(crate) fn of_job(job: &JobKey) -> Self {
        InboxScan { job: Some(job.clone()), ..InboxScan::all() }
    }

    /// The statement for the name, the key and the id of each message, and the highest id of all.
    pub(super) fn sql(&self, inbox: &str) -> (String, Vec<&str>) {
        let (first, last) = (self.ids.start(), self.ids.end());
        let (within, values) = match &self.job {
            Some(job) => ("name = $1 AND key = $2 LIMIT 1".into(), vec![&*job.name, &*job.key]),
            None => (format!("id BETWEEN {first} AND {last} ORDER BY id LIMIT {PAGE}"), Vec::new()),
        };
        let sql = format!(
            "SELECT name, key, id, (SELECT max(id) FROM {inbox}) FROM {inbox} WHERE {within}"
        );
        (sql, values)
    }

    /// Takes the rows of that statement.
    pub(crate) fn page(&self, rows: Vec<(JobKey, i64, i64)>) -> InboxPage {
        let rest = rows.get(PAGE - 1).map(|&(_, last, highest)| InboxScan {
            ids: last + 1..=highest.min(*self.ids.end()),
            ..self.clone()
        });
        let mut seen = HashSet::default();
        let jobs = rows.into_iter().map(|(job, ..)| job).filter(|job| seen.insert(job.clone()));
        InboxPage { jobs: jobs.collect(), rest }
    }
}
