//! Taking an action: asking first where that is due, logging it, and saying what it did.

use std::time::Duration;

use actix_web::{HttpResponse, http::StatusCode, web};
use askama::Template;
use futures::future::join_all;
use serde::Serialize;

use super::{
    order::{Order, action},
    verb::Verb,
    view::{StoreView, ask_within},
};
use crate::{
    dashboard::{
        survey::cause_of,
        text::several,
        visit::{FormFields, Trouble, Visit},
    },
    durable::{Acted, Action, JobInfo, JobState, Jobs, Query, StoreError},
};

const MAX_FORM: usize = 1 << 20;

/// How long a form waits for its count or its action. An action that takes longer goes on by
/// itself.
const ACT_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Template, Serialize)]
#[template(path = "question.html")]
struct Question<'a> {
    question: String,
    jobs: u64,
    which: String,
    error: Option<String>,
    #[serde(skip)]
    verb: Verb,
    #[serde(skip)]
    form: &'a FormFields,
    #[serde(skip)]
    back: &'a str,
}

#[derive(Serialize)]
struct Receipt {
    said: String,
    /// `None` while it goes on.
    changed: Option<u64>,
}

pub(super) async fn serve(
    view: StoreView<'_>,
    body: web::Payload,
) -> Result<HttpResponse, Trouble> {
    let visit = view.visit;
    if !visit.may_act {
        tracing::warn!(who = ?visit.who, "dashboard action refused");
        return Err(Trouble::new(
            StatusCode::FORBIDDEN,
            "You may only look",
            "Nothing has changed.",
        ));
    }
    let too_large = |_| {
        Trouble::new(StatusCode::PAYLOAD_TOO_LARGE, "The form is too large", "The limit is 1 MiB.")
    };
    let body = body.to_bytes_limited(MAX_FORM).await.map_err(too_large)?;
    let form = FormFields::parse(body.map_err(|why| Trouble::bad(why.to_string()))?);
    let word = form.typed("do");
    let verb =
        Verb::parse(word).ok_or_else(|| Trouble::bad(format!("{word:?} is not an action.")))?;
    let (order, action) = (Order::read(verb, &form)?, action(verb, &form));

    let is_wide = matches!(order, Order::Matching(..) | Order::WithCause { .. });
    let is_confirmed = form.typed("confirmed").eq_ignore_ascii_case("yes");
    let must_ask = !is_confirmed && (is_wide || verb.is_destructive() || verb.needs_input());
    let action = match action {
        Ok(action) if !must_ask => action,
        unready => {
            let error = unready.err().filter(|_| is_confirmed).map(|it| it.cause);
            return question(view, (verb, &order), &form, error).await;
        }
    };

    // A task of its own finishes and is logged, even if the browser has gone.
    let (jobs, who, which) = (view.jobs.clone(), visit.who.clone(), order.in_words());
    let task = actix_web::rt::spawn(async move {
        let (action_name, which) = (verb.word(), order.in_words());
        let limit = if let Order::Limit(_, _, limit) = order { limit } else { None };
        let values = action
            .filter(|_| verb.needs_input())
            .map(|it| format!("{it:?}"))
            .or(limit.map(|it| format!("{it:?}")));
        if is_wide {
            // It may take minutes, and the process may not last that long.
            tracing::info!(?who, action = action_name, ?which, values, "dashboard action begins");
        }
        let receipt = carry_out(&jobs, verb, order, action).await;
        let result = receipt.as_ref().map_or_else(|error| error.to_string(), |it| it.said.clone());
        tracing::info!(?who, action = action_name, ?which, values, ?result, "dashboard action");
        receipt
    });
    let receipt = match tokio::time::timeout(ACT_PATIENCE, task).await {
        Ok(receipt) => receipt.map_err(|_| StoreError::ShutDown)??,
        Err(_) => {
            let said = format!(
                "Not done yet: {} {which}. It goes on, and its result will be logged.",
                verb.word()
            );
            Receipt { said, changed: None }
        }
    };
    view.surveyor.catch_up().await;
    if visit.wants_json() {
        let status = if receipt.changed.is_some() { StatusCode::OK } else { StatusCode::ACCEPTED };
        return Ok(HttpResponse::build(status).json(receipt));
    }
    let back = Some(form.exact("then")).filter(|it| !it.is_empty()).unwrap_or(form.exact("back"));
    Ok(visit.go_back(back, &receipt.said, receipt.changed > Some(0)))
}

async fn question(
    view: StoreView<'_>,
    (verb, order): (Verb, &Order),
    form: &FormFields,
    error: Option<String>,
) -> Result<HttpResponse, Trouble> {
    let jobs = ask_within(ACT_PATIENCE, count(view.jobs, order)).await?;
    let bound = if matches!(order, Order::Retire(..)) { "up to " } else { "" };
    let noun = if matches!(order, Order::Message(_)) { "message" } else { "job" };
    let question = format!("{} {bound}{}?", verb.command(), several(jobs, noun));
    let status = match &error {
        Some(_) => StatusCode::BAD_REQUEST,
        None if view.visit.wants_json() => StatusCode::CONFLICT,
        None => StatusCode::OK,
    };
    let back = Visit::own_page(form.exact("back"));
    let page = Question { question, jobs, which: order.in_words(), error, verb, form, back };
    Ok(view.visit.answer(status, &page.question, &page))
}

impl Question<'_> {
    /// The form's fields, but for those that the question asks for.
    fn hidden(&self) -> impl Iterator<Item = &(String, String)> {
        self.form.0.iter().filter(|it| it.0 != "confirmed" && !self.verb.inputs().contains(&&*it.0))
    }
}

/// Hands `visit` the jobs of each page of `query` that pass `takes`, and sums its answers.
async fn sum_pages(
    jobs: &Jobs,
    query: Query,
    takes: impl Fn(&JobInfo) -> bool,
    visit: impl AsyncFn(Vec<(String, String)>) -> Result<u64, StoreError>,
) -> Result<u64, StoreError> {
    let (mut next, mut sum) = (Some(query.without_payloads().limit(500)), 0);
    while let Some(query) = next {
        let page = jobs.list(query).await?;
        let taken = page.jobs().iter().filter(|job| takes(job));
        sum += visit(taken.map(|job| (job.name().into(), job.key().into())).collect()).await?;
        next = page.next();
    }
    Ok(sum)
}

async fn count(jobs: &Jobs, order: &Order) -> Result<u64, StoreError> {
    let length = async |page: Vec<_>| Ok(page.len() as u64);
    match order {
        Order::Chosen(chosen) => Ok(chosen.len() as u64),
        Order::Message(_) => Ok(1),
        Order::Matching(_, query) => jobs.count(query.clone()).await,
        Order::WithCause { name, cause } => {
            sum_pages(jobs, Query::failures().name(name), |job| cause_of(job) == *cause, length)
                .await
        }
        Order::Retire(_, query, revision) => {
            let is_older = |job: &JobInfo| {
                job.revision() < Some(*revision) && job.state() != JobState::Finished
            };
            sum_pages(jobs, query.clone(), is_older, length).await
        }
        Order::Whole(_) | Order::Limit(..) => unreachable!("these are taken with no question"),
    }
}

/// Returns how many changed. As in `act_on_all`, a job that this build cannot read is left alone.
async fn act_on_each(
    jobs: &Jobs,
    chosen: &[(String, String)],
    action: Action,
) -> Result<u64, StoreError> {
    let answers = join_all(chosen.iter().map(|(name, key)| jobs.act(name, key, action))).await;
    let readable = answers.into_iter().filter(|it| !matches!(it, Err(StoreError::Unreadable(_))));
    readable.map(|answer| Ok(u64::from(answer? == Acted::Changed))).sum()
}

async fn carry_out(
    jobs: &Jobs,
    verb: Verb,
    order: Order,
    action: Option<Action>,
) -> Result<Receipt, StoreError> {
    let (past, which) = (verb.past(), order.in_words());
    let one = |has_changed: bool| Receipt {
        said: if has_changed {
            format!("{past} {which}.")
        } else {
            format!("Nothing changed for {which}: it was so already.")
        },
        changed: Some(has_changed.into()),
    };
    let many = |changed, rest: &str| Receipt {
        said: format!("{past} {}.{rest}", several(changed, "job")),
        changed: Some(changed),
    };
    Ok(match (order, action) {
        (Order::Whole(scope), Some(Action::Pause)) => one(jobs.pause(scope).await?),
        (Order::Whole(scope), _) => one(jobs.resume(scope).await?),
        (Order::Message(id), _) => one(jobs.dismiss_message(id).await?),
        (Order::Limit(name, of, limit), _) => one(jobs.set_limit(name, of, limit).await?),
        (Order::Retire(_, query, revision), _) => many(jobs.retire(query, revision).await?, ""),
        (Order::Matching(_, query), Some(action)) => {
            many(jobs.act_on_all(query, action).await?, "")
        }
        (Order::WithCause { name, cause }, Some(action)) => {
            let act = async |page: Vec<_>| act_on_each(jobs, &page, action).await;
            many(
                sum_pages(jobs, Query::failures().name(name), |job| cause_of(job) == cause, act)
                    .await?,
                "",
            )
        }
        (Order::Chosen(chosen), Some(action)) => match &chosen[..] {
            [(name, key)] => {
                let effect = jobs.perform(name, key, action).await?;
                let has_changed = effect.acted() == Acted::Changed;
                let done = if has_changed { past } else { "Nothing changed for" };
                Receipt {
                    said: format!("{done} {which}. {effect}"),
                    changed: Some(has_changed.into()),
                }
            }
            _ => {
                let changed = act_on_each(jobs, &chosen, action).await?;
                match chosen.len() as u64 - changed {
                    0 => many(changed, ""),
                    left => {
                        many(changed, &format!(" It did not apply to {}.", several(left, "other")))
                    }
                }
            }
        },
        (_, None) => unreachable!("each verb for jobs has an action"),
    })
}
