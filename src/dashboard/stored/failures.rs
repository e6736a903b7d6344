//! "Failures", grouped by error, and the messages that the inbox has refused.

use actix_web::HttpResponse;
use askama::Template;
use serde::Serialize;

use super::{
    lines::JobLine,
    verb::Verb,
    view::{PostButton, StoreView, ask},
};
use crate::{
    dashboard::{
        text::{Figure, RelativeTime, link, query_string},
        visit::Trouble,
    },
    durable::{FailureGroup, RefusedMessage},
};

const CAUSES_SHOWN: usize = 50;

const MESSAGES_SHOWN: usize = 50;

#[derive(Template, Serialize)]
#[template(path = "failures.html")]
struct FailuresPage {
    counted_at: Option<RelativeTime>,
    causes: Vec<CauseLine>,
    causes_left_out: Figure,
    refused_messages: Vec<MessageLine>,
    messages_left_out: bool,
}

#[derive(Serialize)]
struct MessageLine {
    id: i64,
    name: String,
    key: String,
    reason: String,
    sent_at: RelativeTime,
    #[serde(skip)]
    dismiss: PostButton,
}

impl MessageLine {
    fn new(view: StoreView<'_>, message: &RefusedMessage) -> Self {
        MessageLine {
            id: message.id(),
            name: message.name().into(),
            key: message.key().into(),
            reason: message.reason().into(),
            sent_at: view.visit.relative(message.sent_at()),
            dismiss: view.button(Verb::Dismiss, "message", &message.id().to_string()),
        }
    }
}

#[derive(Serialize)]
struct CauseLine {
    name: String,
    cause: String,
    count: Figure,
    is_partial: bool,
    first_at: Option<RelativeTime>,
    latest: Vec<JobLine>,
    link: String,
    #[serde(skip)]
    buttons: [PostButton; 2],
}

impl CauseLine {
    fn new(view: StoreView<'_>, cause: &FailureGroup) -> Self {
        let target = query_string(&[("name", &cause.name), ("error", &cause.cause)]);
        let button = |verb: Verb| {
            view.button(verb, "cause", &target).labelled(format!("{}…", verb.command()))
        };
        CauseLine {
            name: cause.name.clone(),
            cause: cause.cause.clone(),
            count: Figure(cause.count),
            is_partial: cause.is_partial,
            first_at: cause.first_at.map(|at| view.visit.relative(at)),
            latest: cause.latest.iter().map(|job| JobLine::new(view.visit, job)).collect(),
            link: link(
                "jobs",
                &[("state", "failures"), ("name", &cause.name), ("cause", &cause.cause)],
            ),
            buttons: [Verb::Retry, Verb::Dismiss].map(button),
        }
    }
}

pub(super) async fn page(view: StoreView<'_>) -> Result<HttpResponse, Trouble> {
    // This call also keeps an old survey from passing for "no failures" while the store is down.
    let refused = ask(view.jobs.refused_messages()).await?;
    let survey = view.surveyor.survey().await;
    let causes = survey.health.failures();
    let page = FailuresPage {
        counted_at: survey.taken_at.map(|at| view.visit.relative(at)),
        causes: causes.iter().take(CAUSES_SHOWN).map(|it| CauseLine::new(view, it)).collect(),
        causes_left_out: Figure(causes.len().saturating_sub(CAUSES_SHOWN) as u64),
        refused_messages: refused
            .iter()
            .take(MESSAGES_SHOWN)
            .map(|it| MessageLine::new(view, it))
            .collect(),
        messages_left_out: refused.len() > MESSAGES_SHOWN,
    };
    Ok(view.visit.show("Failures", &page))
}
