//! The overview: is anything wrong?

use actix_web::HttpResponse;
use askama::Template;
use serde::Serialize;

#[cfg(any(feature = "sqlite", feature = "postgres"))]
use super::stored::{self, NameTable};
use super::{
    chart::Charts,
    concern::ConcernLine,
    process,
    trend::{STEP, step_of},
    visit::{Trouble, Visit},
};
use crate::words::several;

/// With no store built in, there is never one.
#[cfg(not(any(feature = "sqlite", feature = "postgres")))]
type NoTable = String;
#[cfg(not(any(feature = "sqlite", feature = "postgres")))]
use NoTable as NameTable;

#[derive(Template, Serialize)]
#[template(path = "overview.html")]
struct OverviewPage {
    concerns: Vec<ConcernLine>,
    charts: Charts,
    store: Option<NameTable>,
}

async fn process_concerns(visit: &Visit) -> Vec<ConcernLine> {
    let stats = match process::stats(visit).await {
        Ok(stats) => stats,
        Err(trouble) => return vec![ConcernLine::urgent(trouble.error, trouble.cause, "process")],
    };
    let unheard = stats.topics().filter(|(_, it)| it.receivers() == 0 && it.ready() > 0);
    let mut concerns = Vec::from_iter(unheard.take(3).map(|(name, it)| {
        let detail = format!("It has {} waiting.", several(it.ready(), "fire"));
        ConcernLine::mild(format!("Nobody receives the topic {name}"), detail, "process")
    }));
    let now = step_of(visit.now);
    let recent = visit.state.trend.lock().over(now - 300 / STEP..now);
    if let Some((sum, _)) = recent.filter(|it| it.0.failed > 0.0) {
        let what = format!("{} in this process", several(sum.failed as u64, "failure"));
        let detail =
            "Jobs in its pools failed for good, or timers were lost, in the last 5 minutes.";
        concerns.push(ConcernLine::mild(what, detail, "process"));
    }
    concerns
}

pub(super) async fn page(visit: &Visit) -> Result<HttpResponse, Trouble> {
    let (concerns, charts) = (process_concerns(visit).await, process::charts(visit)?);
    let mut page = OverviewPage { concerns, charts, store: None };
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    if let Some((concerns, charts, names)) = stored::summary(visit).await? {
        page.concerns.splice(..0, concerns);
        (page.charts, page.store) = (charts, Some(names));
    }
    page.concerns.sort_by_key(|it| !it.is_urgent);
    Ok(visit.show("Overview", &page))
}
