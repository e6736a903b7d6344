//! "Limits": what holds jobs back, and the groups that wait.

use std::collections::HashSet;

use actix_web::HttpResponse;
use askama::Template;
use serde::Serialize;

use super::{
    verb::Verb,
    view::{PostButton, StoreView, ask, scope_in_words},
};
use crate::{
    dashboard::{
        text::{Figure, link, query_string},
        visit::Trouble,
    },
    durable::{LimitFor, LimitInfo, Scope},
};

/// Of each table, and of the groups on one line.
const LINES_SHOWN: usize = 200;
const GROUPS_SHOWN: usize = 20;

#[derive(Template, Serialize)]
#[template(path = "limits.html")]
struct LimitsPage {
    limits: Vec<LimitLine>,
    pauses: Vec<PauseLine>,
    lines_left_out: Figure,
    #[serde(skip)]
    names: Vec<String>,
    #[serde(skip)]
    may_act: bool,
}

#[derive(Serialize)]
struct LimitLine {
    name: String,
    /// As the form takes it.
    applies_to: &'static str,
    group: Option<String>,
    #[serde(skip)]
    words: String,
    concurrency: Option<u32>,
    per_second: Option<f64>,
    burst: Option<u32>,
    is_declared: bool,
    /// For a limit of a whole name: how many of its jobs are due.
    due: Option<Figure>,
    waiting_groups: Vec<WaitingGroup>,
    more_groups: Figure,
    #[serde(skip)]
    clear: PostButton,
}

#[derive(Serialize)]
struct WaitingGroup {
    group: String,
    link: String,
}

#[derive(Serialize)]
struct PauseLine {
    scope: Scope,
    #[serde(skip)]
    words: String,
    #[serde(skip)]
    resume: PostButton,
}

/// The name and the group of a limit that is for one group.
fn own_group(limit: &LimitInfo) -> Option<(&str, &str)> {
    let LimitFor::Group(group) = limit.applies_to() else { return None };
    Some((limit.name(), group))
}

/// Whether this limit is the one that applies to a group of its name.
fn governs(limit: &LimitInfo, group: &str, with_own: &HashSet<(&str, &str)>) -> bool {
    match limit.applies_to() {
        LimitFor::EachGroup => !with_own.contains(&(limit.name(), group)),
        _ => own_group(limit) == Some((limit.name(), group)),
    }
}

pub(super) async fn page(view: StoreView<'_>) -> Result<HttpResponse, Trouble> {
    let (limits, pauses) = (ask(view.jobs.limits()).await?, ask(view.jobs.pauses()).await?);
    let (held, survey) =
        futures::future::join(ask(view.jobs.limited_groups()), view.surveyor.survey()).await;
    let (held, with_own) = (held?, HashSet::from_iter(limits.iter().filter_map(own_group)));
    let lines = limits.iter().take(LINES_SHOWN).map(|info| {
        let (name, limit) = (info.name(), info.limit());
        let (applies_to, group, words) = match info.applies_to() {
            LimitFor::Name => ("name", "", "all together".into()),
            LimitFor::EachGroup => ("each_group", "", "each group".into()),
            LimitFor::Group(group) => ("group", &**group, format!("the group {group}")),
        };
        let groups =
            held.iter().filter(|it| it.job_name() == Some(name)).filter_map(Scope::job_group);
        let groups = Vec::from_iter(groups.filter(|group| governs(info, group, &with_own)));
        let to_jobs = |group: &&str| WaitingGroup {
            group: group.to_string(),
            link: link("jobs", &[("state", "scheduled"), ("name", name), ("group", group)]),
        };
        let counts = survey.counts.iter().find(|it| applies_to == "name" && it.name() == name);
        let target = query_string(&[("name", name), ("applies_to", applies_to), ("group", group)]);
        LimitLine {
            name: name.into(),
            applies_to,
            group: own_group(info).map(|(_, group)| group.into()),
            words,
            concurrency: limit.max_concurrency(),
            per_second: limit.per_second(),
            burst: limit.burst(),
            is_declared: info.is_declared(),
            due: counts.map(|it| Figure(it.due())),
            waiting_groups: groups.iter().take(GROUPS_SHOWN).map(to_jobs).collect(),
            more_groups: Figure(groups.len().saturating_sub(GROUPS_SHOWN) as u64),
            clear: view.button(Verb::ClearLimit, "limit", &target),
        }
    });
    let left_out =
        limits.len().saturating_sub(LINES_SHOWN) + pauses.len().saturating_sub(LINES_SHOWN);
    let pauses = pauses.into_iter().take(LINES_SHOWN).map(|scope| PauseLine {
        words: scope_in_words(&scope),
        resume: view.scope_button(Verb::Resume, &scope),
        scope,
    });
    let page = LimitsPage {
        limits: lines.collect(),
        pauses: pauses.collect(),
        lines_left_out: Figure(left_out as u64),
        names: survey.counts.iter().map(|it| it.name().into()).collect(),
        may_act: view.visit.may_act,
    };
    Ok(view.visit.show("Limits", &page))
}
