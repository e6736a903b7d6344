//! "Limits": what holds jobs back, and the groups that wait.

use std::collections::{BTreeSet, HashSet};

use actix_web::{HttpResponse, http::StatusCode};
use askama::Template;
use serde::Serialize;

use super::{
    verb::Verb,
    view::{PostButton, StoreView, ask},
};
use crate::{
    dashboard::{
        text::{Figure, link, query_string},
        visit::{FormFields, Trouble},
    },
    durable::{GroupLoad, JobState, LimitFor, LimitInfo, Scope},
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
    /// The busiest groups of each name that has limits for groups.
    groups: Vec<(String, Vec<GroupLoad>)>,
    #[serde(skip)]
    names: BTreeSet<String>,
    #[serde(skip)]
    may_act: bool,
    /// What the forms start from.
    #[serde(skip)]
    typed: FormFields,
    #[serde(skip)]
    mistake: Option<Trouble>,
}

impl LimitsPage {
    /// What was typed in a field of the form for this verb.
    fn value(&self, verb: &str, field: &str) -> &str {
        if self.typed.exact("do") == verb { self.typed.exact(field) } else { "" }
    }

    /// What is wrong with it. A mistake that names no field goes by the group's.
    fn wrong(&self, verb: &str, field: &str) -> Option<&str> {
        let mistake = self.mistake.as_ref().filter(|_| self.typed.exact("do") == verb)?;
        (mistake.field == field || mistake.field.is_empty() && field == "group")
            .then_some(&*mistake.cause)
    }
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
    running: Option<Figure>,
    /// The page with its values in the form.
    #[serde(skip)]
    edit: String,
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

/// `refused` is a form that was sent from this page, and its mistake.
pub(super) async fn page(
    view: StoreView<'_>,
    refused: Option<(&FormFields, Trouble)>,
) -> Result<HttpResponse, Trouble> {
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
        let counts =
            survey.health.counts().iter().find(|it| applies_to == "name" && it.name() == name);
        let target = query_string(&[("name", name), ("applies_to", applies_to), ("group", group)]);
        let [concurrency, burst] = [limit.max_concurrency(), limit.burst()]
            .map(|it| it.map(|it| it.to_string()).unwrap_or_default());
        let per_second = limit.per_second().map(|it| it.to_string()).unwrap_or_default();
        let values = query_string(&[
            ("concurrency", &concurrency),
            ("per_second", &per_second),
            ("burst", &burst),
        ]);
        LimitLine {
            edit: format!("limits?do=set_limit&{target}&{values}#set-limit"),
            running: counts.map(|it| Figure(it.in_state(JobState::Running))),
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
        words: scope.to_string(),
        resume: view.scope_button(Verb::Resume, &scope),
        scope,
    });
    let page = LimitsPage {
        limits: lines.collect(),
        pauses: pauses.collect(),
        lines_left_out: Figure(left_out as u64),
        groups: survey
            .groups
            .iter()
            .map(|(name, loads)| (name.clone(), loads.iter().take(GROUPS_SHOWN).cloned().collect()))
            .collect(),
        names: view.known_names().await?,
        may_act: view.visit.may_act,
        typed: refused.as_ref().map_or(&view.visit.query, |it| it.0).clone(),
        mistake: refused.map(|it| it.1),
    };
    let status = if page.mistake.is_some() { StatusCode::BAD_REQUEST } else { StatusCode::OK };
    Ok(view.visit.answer(status, "Limits", &page))
}
