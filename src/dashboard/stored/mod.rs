//! The pages of stored jobs, and the actions on them.

mod act;
mod failures;
mod filter;
mod job;
mod limits;
mod lines;
mod list;
mod order;
mod proposal;
mod question;
mod replicas;
mod schedules;
mod steps;
mod summary;
mod verb;
mod view;

use actix_web::{HttpResponse, web};

use super::{
    chart::Charts,
    concern::ConcernLine,
    visit::{Trouble, Visit},
};
pub(super) use summary::NameTable;
use view::StoreView;

/// `None` if there is no store, or the page is not one of these.
pub(super) async fn route(
    visit: &Visit,
    body: web::Payload,
) -> Option<Result<HttpResponse, Trouble>> {
    let view = StoreView::of(visit)?;
    Some(match &*visit.page {
        "jobs" => list::page(view).await,
        "job" => job::page(view).await,
        "schedules" => schedules::page(view).await,
        "failures" => failures::page(view).await,
        "limits" => limits::page(view, None).await,
        "replicas" => replicas::page(view).await,
        "act" => act::serve(view, body).await,
        _ => return None,
    })
}

/// The store's part of the overview.
pub(super) async fn summary(
    visit: &Visit,
) -> Result<Option<(Vec<ConcernLine>, Charts, NameTable)>, Trouble> {
    let Some(view) = StoreView::of(visit) else { return Ok(None) };
    summary::gather(view).await.map(Some)
}
