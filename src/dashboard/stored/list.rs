//! "Jobs": by state, name, group and key.

use actix_web::HttpResponse;
use askama::Template;
use serde::Serialize;

use super::{
    filter::{JobFilter, paged, scope_of},
    lines::{JobLine, Paging},
    verb::Verb,
    view::{PostButton, StoreView, ask, scope_in_words},
};
use crate::{
    dashboard::{
        text::{Figure, link},
        visit::Trouble,
    },
    durable::JobState,
};

const PAGE_SIZE: usize = 50;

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
    let listing = ask(view.jobs.list(paged(filter.query()?, &visit.query, PAGE_SIZE)));
    let (page, survey) = futures::future::join(listing, view.surveyor.survey()).await;
    let page = page?;

    let is_counted = survey.taken_at.is_some() && filter.group.is_empty() && filter.key.is_empty();
    let states = [None].into_iter().chain(JobState::ALL.iter().copied().map(Some)).map(|state| {
        let names =
            survey.counts.iter().filter(|it| filter.name.is_empty() || it.name() == filter.name);
        let count = names.map(|it| state.map_or(it.total(), |state| it.in_state(state))).sum();
        let own = JobFilter { state: state.map_or("", JobState::as_str).into(), ..filter.clone() };
        StateTab {
            state: state.map_or("all", JobState::as_str),
            count: is_counted.then_some(Figure(count)),
            link: link("jobs", &own.pairs()),
            is_current: own.state == filter.state,
        }
    });
    let mut names = Vec::from_iter(survey.counts.iter().map(|it| it.name().to_owned()));
    if !filter.name.is_empty() && !names.contains(&filter.name) {
        names.push(filter.name.clone());
    }
    let suits = |verb: &Verb| {
        let may_keep_failure = |state| state != JobState::Finished;
        visit.may_act && filter.job_state().is_none_or(|it| verb.suits(it, may_keep_failure(it)))
    };
    let mut pause = None;
    if visit.may_act && !(filter.name.is_empty() && filter.group.is_empty()) {
        let scope = scope_of(&filter.name, &filter.group);
        let verb = if ask(view.jobs.pauses()).await?.contains(&scope) {
            Verb::Resume
        } else {
            Verb::Pause
        };
        let label = format!("{} {}", verb.command(), scope_in_words(&scope));
        pause = Some(view.scope_button(verb, &scope).labelled(label));
    }
    let page = JobsPage {
        states: states.collect(),
        names,
        jobs: page.jobs().iter().map(|job| JobLine::new(visit, job)).collect(),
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
