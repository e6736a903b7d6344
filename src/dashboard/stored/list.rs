//! "Jobs": by state, name, group and key.

use std::time::Duration;

use actix_web::HttpResponse;
use askama::Template;
use serde::Serialize;

use super::{
    filter::{JobFilter, paged, scope_of},
    lines::{JobLine, Paging},
    verb::Verb,
    view::{PostButton, StoreView, ask, ask_within},
};
use crate::{
    dashboard::{
        text::{Figure, link},
        visit::{PAGE_PATIENCE, Trouble},
    },
    durable::{JobState, Query},
};

const PAGE_SIZE: usize = 50;

/// A search may read every job, and waits behind a count.
const SEARCH_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Template, Serialize)]
#[template(path = "jobs.html")]
struct JobsPage {
    filter: JobFilter,
    states: Vec<StateTab>,
    names: Vec<String>,
    jobs: Vec<JobLine>,
    #[serde(flatten)]
    paging: Paging,
    #[serde(skip)]
    verbs: Vec<Verb>,
    #[serde(skip)]
    pause: Option<PostButton>,
    #[serde(skip)]
    here: String,
}

impl JobsPage {
    /// A list of one cause shows the failures that have it, and not later errors.
    fn error_of<'a>(&self, job: &'a JobLine) -> Option<&'a String> {
        if self.filter.cause.is_empty() { job.error.as_ref() } else { job.failure.as_ref() }
    }
}

#[derive(Serialize)]
struct StateTab {
    state: &'static str,
    /// The survey counts by name, and not by group or key.
    count: Option<Figure>,
    link: String,
    is_current: bool,
}

pub(super) async fn page(view: StoreView<'_>) -> Result<HttpResponse, Trouble> {
    let (visit, filter) = (view.visit, JobFilter::of(&view.visit.query));
    let patience = if filter.is_search() { SEARCH_PATIENCE } else { PAGE_PATIENCE };
    let listing =
        ask_within(patience, view.jobs.list(paged(filter.query()?, &visit.query, PAGE_SIZE)));
    let stopping = ask(view.jobs.list(Query::stopping().without_payloads().limit(1)));
    let (page, pauses, stopping, survey) =
        futures::future::join4(listing, ask(view.jobs.pauses()), stopping, view.surveyor.survey())
            .await;
    let (page, pauses, counts) = (page?, pauses?, survey.health.counts());

    let is_counted =
        survey.taken_at.is_some() && filter.pairs()[2..].iter().all(|it| it.1.is_empty());
    let states = [None].into_iter().chain(JobState::ALL.iter().copied().map(Some)).map(|state| {
        let names = counts.iter().filter(|it| filter.name.is_empty() || it.name() == filter.name);
        let count = names.map(|it| state.map_or(it.total(), |state| it.in_state(state))).sum();
        let own = JobFilter { state: state.map_or("", JobState::as_str).into(), ..filter.clone() };
        StateTab {
            state: state.map_or("all", JobState::as_str),
            count: is_counted.then_some(Figure(count)),
            link: link("jobs", &own.pairs()),
            is_current: own.state == filter.state,
        }
    });
    let stopping = (filter.state == "stopping" || !stopping?.jobs().is_empty()).then(|| {
        let own = JobFilter { state: "stopping".into(), ..filter.clone() };
        StateTab {
            state: "stopping",
            count: None,
            link: link("jobs", &own.pairs()),
            is_current: own.state == filter.state,
        }
    });
    let mut names = Vec::from_iter(counts.iter().map(|it| it.name().to_owned()));
    if !filter.name.is_empty() && !names.contains(&filter.name) {
        names.push(filter.name.clone());
    }
    let suits = |verb: &Verb| {
        let may_keep_failure = |state| state != JobState::Finished;
        visit.may_act
            && filter.state != "stopping"
            && filter.job_state().is_none_or(|it| verb.suits(it, may_keep_failure(it)))
    };
    let mut pause = None;
    if visit.may_act && !(filter.name.is_empty() && filter.group.is_empty()) {
        let scope = scope_of(&filter.name, &filter.group);
        let verb = if pauses.contains(&scope) { Verb::Resume } else { Verb::Pause };
        let label = format!("{} {scope}", verb.command());
        pause = Some(view.scope_button(verb, &scope).labelled(label));
    }
    let page = JobsPage {
        states: states.chain(stopping).collect(),
        names,
        jobs: page.jobs().iter().map(|job| JobLine::under(visit, job, &pauses)).collect(),
        paging: Paging::new(visit, &filter.pairs(), &page),
        verbs: Verb::ON_JOBS
            .into_iter()
            .filter(|it| *it != Verb::StopBackfill)
            .filter(suits)
            .collect(),
        pause,
        here: view.here(),
        filter,
    };
    Ok(visit.show("Jobs", &page))
}
