//! Kept failures, grouped by name and cause.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::Timestamp;

use crate::durable::{
    api::{causes::cause_of, job_info::JobInfo, jobs::Jobs, listing::Query},
    error::StoreError,
    sizes::MAX_KEY,
};

/// How many failures of each name are read.
const FAILURES_READ: usize = 20_000;

/// In parts of this size, so that no other look-up waits long behind one.
pub(super) const PAGE: usize = 250;

const EXAMPLES: usize = 5;

/// The kept failures of one name that have one cause.
///
/// [`Jobs::health`] has an example.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FailureGroup {
    /// The name of their jobs.
    pub name: String,
    /// The first line of their errors, with `#` for ids and the like. [`Query::failed_with`] finds them by it.
    pub cause: String,
    /// How many they are.
    pub count: u64,
    /// Whether their name has more than the 20,000 failures that are read.
    pub is_partial: bool,
    /// When the earliest failed.
    pub first_at: Option<Timestamp>,
    /// The latest five, newest first, without their payloads.
    pub latest: Vec<JobInfo>,
}

impl FailureGroup {
    pub(super) fn last_at(&self) -> Option<Timestamp> {
        self.latest.first()?.failed_at()
    }

    fn add(&mut self, job: &JobInfo) {
        (self.count, self.first_at) =
            (self.count + 1, self.first_at.into_iter().chain(job.failed_at()).min());
        let place = self.latest.partition_point(|it| it.failed_at() >= job.failed_at());
        if place < EXAMPLES {
            self.latest.insert(place, job.clone());
            self.latest.truncate(EXAMPLES);
        }
    }
}

/// The group with the latest failure comes first.
pub(super) async fn groups(jobs: &Jobs) -> Result<Vec<FailureGroup>, StoreError> {
    let failures = Query::failures().without_payloads();
    let last_key = char::MAX.to_string().repeat(MAX_KEY / char::MAX.len_utf8());
    let (mut groups, mut rest) = (Vec::new(), failures.clone());
    while let Some(first) = jobs.list(rest.limit(1)).await?.jobs().first() {
        let (mut by_cause, mut next) = (BTreeMap::new(), Some(failures.clone().name(first.name())));
        for _ in 0..FAILURES_READ / PAGE {
            let Some(query) = next else { break };
            let page = jobs.list(query.limit(PAGE)).await?;
            for job in page.jobs() {
                let group = by_cause
                    .entry(cause_of(job.failure().unwrap_or_default()))
                    .or_insert_with_key(|cause| {
                        let (name, cause) = (job.name().into(), cause.clone());
                        FailureGroup {
                            name,
                            cause,
                            count: 0,
                            is_partial: false,
                            first_at: None,
                            latest: Vec::new(),
                        }
                    });
                group.add(job);
            }
            next = page.next();
        }
        groups.extend(
            by_cause.into_values().map(|it| FailureGroup { is_partial: next.is_some(), ..it }),
        );
        rest = failures.clone().after(first.name(), &last_key);
    }
    groups.sort_by_key(|it| Reverse((it.last_at(), it.count)));
    Ok(groups)
}
