//! Jobs and their runs, as lines of a table.

use serde::Serialize;

use crate::{
    dashboard::{
        text::{Lapse, RelativeTime, ShownTime, link, query_string},
        visit::Visit,
    },
    durable::{JobInfo, JobPage, JobState, RunOutcome, RunRecord, Scope},
};

#[derive(Serialize)]
pub(super) struct JobLine {
    pub(super) name: String,
    pub(super) key: String,
    /// Its query string. Being encoded, it passes through a form with its line ends as they are.
    pub(super) id: String,
    pub(super) state: &'static str,
    pub(super) group: Option<String>,
    pub(super) priority: i8,
    pub(super) due_time: Option<RelativeTime>,
    pub(super) attempts: u32,
    pub(super) error: Option<String>,
    pub(super) failed_at: Option<RelativeTime>,
    pub(super) last_ended_at: Option<RelativeTime>,
    pub(super) progress: Option<(u64, u64)>,
    /// The error of the failure that it keeps.
    pub(super) failure: Option<String>,
    /// A pause that its state does not show.
    pub(super) pause: Option<String>,
    pub(super) is_stopping: bool,
}

impl JobLine {
    pub(super) fn new(visit: &Visit, job: &JobInfo) -> Self {
        JobLine {
            name: job.name().into(),
            key: job.key().into(),
            id: query_string(&[("name", job.name()), ("key", job.key())]),
            state: job.state().as_str(),
            group: job.group().map(Into::into),
            priority: job.priority(),
            due_time: job.due_time().map(|at| visit.relative(at)),
            attempts: job.attempts(),
            error: job.error().map(Into::into),
            failed_at: job.failed_at().map(|at| visit.relative(at)),
            last_ended_at: job.last_ended_at().map(|at| visit.relative(at)),
            progress: job.progress(),
            failure: job.failure().map(Into::into),
            pause: job
                .paused_at()
                .filter(|_| job.state() != JobState::Paused)
                .map(|_| "paused".into()),
            is_stopping: job.is_stopping(),
        }
    }

    /// Also says whether one of these pauses holds it.
    pub(super) fn under(visit: &Visit, job: &JobInfo, pauses: &[Scope]) -> Self {
        let (line, has_ended) = (
            JobLine::new(visit, job),
            matches!(job.state(), JobState::Finished | JobState::Failed),
        );
        let whose = |scope: &Scope| match (scope.job_name(), scope.job_group()) {
            (_, Some(_)) => "group paused",
            (Some(_), None) => "name paused",
            (None, None) => "all paused",
        };
        let wider = pauses.iter().find(|it| !has_ended && it.covers(job.name(), job.group()));
        JobLine { pause: wider.map(|it| whose(it).into()).or(line.pause.clone()), ..line }
    }
}

#[derive(Serialize)]
pub(super) struct RunLine {
    pub(super) outcome: RunOutcome,
    pub(super) due_time: ShownTime,
    pub(super) occurrences: u64,
    pub(super) attempt: Option<u32>,
    pub(super) started_at: Option<ShownTime>,
    pub(super) ended_at: RelativeTime,
    pub(super) duration: Option<Lapse>,
    pub(super) error: Option<String>,
    pub(super) replica: Option<String>,
}

impl RunLine {
    pub(super) fn new(visit: &Visit, run: &RunRecord) -> Self {
        RunLine {
            outcome: run.outcome(),
            due_time: ShownTime(run.due_time()),
            occurrences: run.occurrences(),
            attempt: run.attempt(),
            started_at: run.started_at().map(ShownTime),
            ended_at: visit.relative(run.ended_at()),
            duration: run.duration().map(Lapse),
            error: run.error().map(Into::into),
            replica: run.replica().map(Into::into),
        }
    }

    pub(super) fn in_words(&self) -> String {
        self.outcome.as_str().replace('_', " ")
    }
}

/// The links to the first page and the next, where there are such.
#[derive(Serialize)]
pub(super) struct Paging {
    pub(super) first: Option<String>,
    pub(super) next: Option<String>,
}

impl Paging {
    pub(super) fn new(visit: &Visit, filter: &[(&str, &str)], page: &JobPage) -> Self {
        let next = page.next().and(page.jobs().last()).map(|last| {
            let after = [("after_name", last.name()), ("after_key", last.key())];
            link(&visit.page, &[filter, &after].concat())
        });
        let is_first = visit.query.exact("after_name").is_empty();
        Paging { first: (!is_first).then(|| link(&visit.page, filter)), next }
    }
}
