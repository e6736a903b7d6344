//! The store's part of the overview.

use std::time::Duration;

use askama::Template;
use serde::Serialize;

use super::{
    verb::Verb,
    view::{PostButton, StoreView, ask, scope_in_words},
};
use crate::{
    dashboard::{
        chart::Charts,
        concern::Concern,
        survey::Survey,
        text::{Figure, Lapse, RelativeTime, link, several},
        visit::Trouble,
    },
    durable::{JobState, RefusedMessage, ReplicaInfo, Scope},
};

/// A job that has been due for this long is worth a look.
const BEHIND: Duration = Duration::from_secs(60);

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

fn concerns(
    survey: &Survey,
    pauses: &[Scope],
    replicas: &[ReplicaInfo],
    refused: &[RefusedMessage],
) -> Vec<Concern> {
    let (mut unhandled, mut behind) = (Vec::new(), Vec::new());
    for counts in survey.counts.iter() {
        let (name, Some(wait)) = (counts.name(), counts.oldest_due()) else { continue };
        if pauses
            .iter()
            .any(|it| it.job_group().is_none() && it.job_name().is_none_or(|it| it == name))
        {
            continue;
        }
        let detail =
            format!("{} due, the oldest for {}.", several(counts.due(), "job"), Lapse(wait));
        if !replicas.iter().any(|it| it.handlers().iter().any(|it| it == name)) {
            unhandled.push(Concern::urgent(
                format!("No replica handles {name}"),
                detail,
                "replicas",
            ));
        } else if wait >= BEHIND {
            let jobs = link("jobs", &[("state", "scheduled"), ("name", name)]);
            behind.push(Concern::mild(format!("{name} is behind"), detail, jobs));
        }
    }
    let causes = &survey.causes.0;
    let failed = causes.first().map(|commonest| {
        let count = several(causes.iter().map(|it| it.count).sum(), "job");
        let lead = if causes.iter().any(|it| it.is_partial) { "Over " } else { "" };
        let detail = format!("Most often {}: {}", commonest.name, commonest.cause);
        Concern::urgent(format!("{lead}{count} failed for good"), detail, "failures")
    });
    let refused = refused.first().map(|latest| {
        let detail = format!("The latest was for {}: {}", latest.name(), latest.reason());
        Concern::urgent(
            "Messages from the application's transactions were refused",
            detail,
            "failures",
        )
    });
    let paused = pauses.iter().map(|scope| {
        let what = format!("There is a pause on {}", scope_in_words(scope));
        Concern::mild(what, "None of them starts until it is resumed.", "limits")
    });
    let mixed = replicas.windows(2).any(|it| it[0].version() != it[1].version()).then(|| {
        Concern::mild(
            "Replicas run different versions",
            "That is expected during a deploy.",
            "replicas",
        )
    });
    let [unhandled, behind] = [unhandled, behind].map(|it| it.into_iter().take(OF_A_KIND));
    let urgent = unhandled.chain(failed).chain(refused);
    urgent.chain(behind).chain(paused.take(OF_A_KIND)).chain(mixed).collect()
}

pub(super) async fn gather(
    view: StoreView<'_>,
) -> Result<(Vec<Concern>, Charts, NameTable), Trouble> {
    let jobs = view.jobs;
    let live = ask(futures::future::try_join3(
        jobs.pauses_after(None, NAMES_SHOWN),
        jobs.replicas(),
        jobs.refused_messages(),
    ));
    let (live, survey) = futures::future::join(live, view.surveyor.survey()).await;
    let (concerns, pauses) = match (live, survey.error.clone().map(Trouble::from)) {
        (Err(it), _) | (_, Some(it)) => {
            (vec![Concern::urgent(it.error, it.cause, "replicas")], Vec::new())
        }
        (Ok((pauses, ..)), None) if survey.taken_at.is_none() => (
            vec![Concern::mild("The store is being counted", "That takes a moment.", "jobs")],
            pauses,
        ),
        (Ok((pauses, replicas, refused)), None) => {
            (concerns(&survey, &pauses, &replicas, &refused), pauses)
        }
    };
    let toggle = |scope: &Scope| {
        view.scope_button(if pauses.contains(scope) { Verb::Resume } else { Verb::Pause }, scope)
    };
    let names = survey.counts.iter().take(NAMES_SHOWN).map(|counts| {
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
        names_left_out: Figure(survey.counts.len().saturating_sub(NAMES_SHOWN) as u64),
        pause: pause.labelled(label),
    };
    let about =
        ["jobs finished", "failed attempts", "jobs due and waiting", "p99, from due to start"];
    Ok((concerns, Charts::new(view.visit, &view.surveyor.trend.lock(), about)?, table))
}
