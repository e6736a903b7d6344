//! "Replicas": the processes that use the store.

use actix_web::HttpResponse;
use askama::Template;
use serde::Serialize;

use super::view::{StoreView, ask};
use crate::{
    dashboard::{text::RelativeTime, visit::Trouble},
    durable::ReplicaInfo,
};

const DEAD_SHOWN: usize = 50;

#[derive(Template, Serialize)]
#[template(path = "replicas.html")]
struct ReplicasPage {
    replicas: Vec<ReplicaLine>,
    dead: Vec<ReplicaLine>,
}

#[derive(Serialize)]
struct ReplicaLine {
    name: String,
    version: String,
    handlers: Vec<String>,
    started_at: RelativeTime,
    seen_at: RelativeTime,
}

pub(super) async fn page(view: StoreView<'_>) -> Result<HttpResponse, Trouble> {
    let line = |it: &ReplicaInfo| ReplicaLine {
        name: it.name().into(),
        version: it.version().into(),
        handlers: it.handlers().into(),
        started_at: view.visit.relative(it.started_at()),
        seen_at: view.visit.relative(it.seen_at()),
    };
    let (replicas, mut dead) =
        ask(futures::future::try_join(view.jobs.replicas(), view.jobs.dead_replicas())).await?;
    dead.sort_by_key(|it| std::cmp::Reverse(it.seen_at()));
    let (replicas, dead) =
        (replicas.iter().map(line).collect(), dead.iter().take(DEAD_SHOWN).map(line).collect());
    Ok(view.visit.show("Replicas", &ReplicasPage { replicas, dead }))
}
