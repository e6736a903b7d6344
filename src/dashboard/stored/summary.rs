//! The store's part of the overview.

use askama::Template;
use serde::Serialize;

use super::{
    verb::Verb,
    view::{PostButton, StoreView, ask},
};
use crate::{
    dashboard::{
        chart::Charts,
        concern::ConcernLine,
        text::{Figure, Lapse, RelativeTime, link},
        visit::{Trouble, Visit},
    },
    durable::{Concern, ConcernKind, JobState, Scope, Severity},
    words::several,
};

/// How many concerns of one kind are named.
const OF_A_KIND: usize = 4;

const NAMES_SHOWN: usize = 500;

#[derive(Template, Serialize)]
#[template(path = "names.html")]
pub(in crate::dashboard) struct NameTable {
    counted_at: Option<RelativeTime>,
    names: Vec<NameLine>,
    names_left_out: Figure,
    #[serde(skip)]
    pause: PostButton,
}

#[derive(Serialize)]
struct NameLine {
    name: String,
    is_paused: bool,
    due: Figure,
    oldest_due: Option<Lapse>,
    states: Vec<StateCount>,
    link: String,
    #[serde(skip)]
    pause: PostButton,
}

#[derive(Serialize)]
struct StateCount {
    state: &'static str,
    count: Figure,
    link: String,
}

/// Where to look next.
fn link_of(concern: &Concern) -> String {
    let name = concern.name.as_deref().unwrap_or_default();
    let jobs = |state| link("jobs", &[("state", state), ("name", name)]);
    match (concern.kind, &concern.key) {
        (_, Some(key)) => link("job", &[("name", name), ("key", key)]),
        (ConcernKind::AttemptsFailing, _) => jobs("retrying"),
        (ConcernKind::Backlog, _) => jobs("scheduled"),
        (ConcernKind::Failures | ConcernKind::RefusedMessages, _) => "failures".into(),
        (ConcernKind::Pause, _) => "limits".into(),
        _ => "replicas".into(),
    }
}

/// The worst few of each kind, and how many more there are, unless `all` are asked for.
fn concern_lines(visit: &Visit, concerns: &[Concern]) -> Vec<ConcernLine> {
    let shown = if visit.query.typed("concerns") == "all" { usize::MAX } else { OF_A_KIND };
    let mut lines = Vec::new();
    for alike in concerns.chunk_by(|a, b| (a.kind, a.severity) == (b.kind, b.severity)) {
        let (kind, is_urgent) = (alike[0].kind.as_str(), alike[0].severity == Severity::Urgent);
        lines.extend(alike.iter().take(shown).map(|it| ConcernLine {
            id: format!("{kind} {:?} {:?}", it.name, it.key),
            is_urgent,
            what: it.what.clone(),
            detail: it.cause.clone(),
            since: it.since.map(|at| visit.relative(at)),
            link: link_of(it),
        }));
        if let more @ 1.. = alike.len().saturating_sub(shown) {
            let what = format!("And {} like that", several(more as u64, "other"));
            lines.push(ConcernLine {
                id: kind.into(),
                is_urgent,
                ..ConcernLine::mild(what, "", "overview?concerns=all")
            });
        }
    }
    lines
}

pub(super) async fn gather(
    view: StoreView<'_>,
) -> Result<(Vec<ConcernLine>, Charts, NameTable), Trouble> {
    let (live, survey) = futures::future::join(
        ask(view.jobs.pauses_after(None, NAMES_SHOWN)),
        view.surveyor.survey(),
    )
    .await;
    let (concerns, pauses) = match (live, survey.error.clone().map(Trouble::from)) {
        (Err(it), _) | (_, Some(it)) => {
            (vec![ConcernLine::urgent(it.error, it.cause, "replicas")], Vec::new())
        }
        (Ok(pauses), None) if survey.taken_at.is_none() => (
            vec![ConcernLine::mild("The store is being counted", "That takes a moment.", "jobs")],
            pauses,
        ),
        (Ok(pauses), None) => (concern_lines(view.visit, survey.health.concerns()), pauses),
    };
    let toggle = |scope: &Scope| {
        view.scope_button(if pauses.contains(scope) { Verb::Resume } else { Verb::Pause }, scope)
    };
    let names = survey.health.counts().iter().take(NAMES_SHOWN).map(|counts| {
        let (name, scope) = (counts.name(), Scope::all().name(counts.name()));
        let states = JobState::ALL.iter().map(|&state| StateCount {
            state: state.as_str(),
            count: Figure(counts.in_state(state)),
            link: link("jobs", &[("state", state.as_str()), ("name", name)]),
        });
        NameLine {
            name: name.into(),
            is_paused: pauses.contains(&scope) || pauses.contains(&Scope::all()),
            due: Figure(counts.due()),
            oldest_due: counts.oldest_due().map(Lapse),
            states: states.collect(),
            link: link("jobs", &[("name", name)]),
            pause: toggle(&scope),
        }
    });
    let pause = toggle(&Scope::all());
    let label = format!("{} everything", pause.label);
    let table = NameTable {
        counted_at: survey.taken_at.map(|at| view.visit.relative(at)),
        names: names.collect(),
        names_left_out: Figure(survey.health.counts().len().saturating_sub(NAMES_SHOWN) as u64),
        pause: pause.labelled(label),
    };
    let about =
        ["jobs finished", "failed attempts", "jobs due and waiting", "worst, from due to start"];
    Ok((concerns, Charts::new(view.visit, &view.surveyor.trend.lock(), about)?, table))
}
