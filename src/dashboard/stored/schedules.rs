//! "Schedules": the declared jobs, and how their latest runs went.

use actix_web::HttpResponse;
use askama::Template;
use futures::future::try_join_all;
use serde::Serialize;

use super::{
    filter::paged,
    lines::{JobLine, Paging, RunLine},
    verb::Verb,
    view::{PostButton, StoreView, ask},
};
use crate::{
    dashboard::{text::RelativeTime, trial::CalendarTrial, visit::Trouble},
    durable::{History, Query},
};

/// Each takes a look-up of its own.
const PAGE_SIZE: usize = 20;
const RUNS_SHOWN: usize = 16;

#[derive(Template, Serialize)]
#[template(path = "schedules.html")]
struct SchedulesPage {
    schedules: Vec<ScheduleLine>,
    #[serde(flatten)]
    paging: Paging,
    trial: CalendarTrial,
    #[serde(skip)]
    may_act: bool,
}

#[derive(Serialize)]
struct ScheduleLine {
    #[serde(flatten)]
    job: JobLine,
    schedule: String,
    revision: Option<u32>,
    last_success: Option<RelativeTime>,
    /// Newest first.
    runs: Vec<RunLine>,
    #[serde(skip)]
    buttons: Vec<PostButton>,
}

pub(super) async fn page(view: StoreView<'_>) -> Result<HttpResponse, Trouble> {
    let visit = view.visit;
    let query = paged(Query::declared().without_payloads(), &visit.query, PAGE_SIZE);
    let (page, mut schedules) = (ask(view.jobs.list(query)).await?, Vec::new());
    let pauses = ask(view.jobs.pauses()).await?;
    let histories = page
        .jobs()
        .iter()
        .map(|info| view.jobs.history(History::of_job(info.name(), info.key()).limit(RUNS_SHOWN)));
    for (info, history) in page.jobs().iter().zip(ask(try_join_all(histories)).await?) {
        let job = JobLine::under(visit, info, &pauses);
        let verbs = [Verb::RunNow, Verb::Pause, Verb::Resume].into_iter();
        let verbs = verbs.filter(|verb| verb.suits_job(info));
        schedules.push(ScheduleLine {
            buttons: verbs.map(|verb| view.button(verb, "job", &job.id)).collect(),
            job,
            schedule: info.describe_schedule(),
            revision: info.revision(),
            last_success: info.last_success().map(|at| visit.relative(at)),
            runs: history.runs().iter().map(|run| RunLine::new(visit, run)).collect(),
        });
    }
    let (paging, trial) = (Paging::new(visit, &[], &page), CalendarTrial::new(visit).await);
    Ok(visit.show("Schedules", &SchedulesPage { schedules, paging, trial, may_act: visit.may_act }))
}
