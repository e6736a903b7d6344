//! Taking an action: previewing it, doing what was confirmed, logging it, and saying what it did.
//!
//! The pages' own forms have the field `ask`, and are always previewed. A program's is previewed only if its action is
//! destructive, needs a value or covers a whole filter, and not if it has `confirmed=yes`.

use std::time::Duration;

use actix_web::{HttpResponse, http::StatusCode, web};
use futures::{FutureExt, future::Shared};

use super::{
    limits,
    order::{Order, action},
    proposal::Proposal,
    question::{Question, with_current_values},
    verb::Verb,
    view::{StoreView, ask_within},
};
use crate::{
    dashboard::{
        confirmations::{Deed, Receipt},
        visit::{FormFields, Trouble},
    },
    durable::StoreError,
    words::several,
};

const MAX_FORM: usize = 1 << 20;

/// How long a form waits for its preview. An action that takes a third of that goes on by itself.
const ACT_PATIENCE: Duration = Duration::from_secs(30);

pub(super) async fn serve(
    view: StoreView<'_>,
    body: web::Payload,
) -> Result<HttpResponse, Trouble> {
    if !view.visit.may_act {
        tracing::warn!(who = ?view.visit.who, "dashboard action refused");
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
    let is_typed_in =
        form.has("ask") && form.has("name") && matches!(verb, Verb::SetLimit | Verb::Pause);
    match respond(view, verb, &form, is_typed_in).await {
        Err(mistake) if is_typed_in && mistake.status == StatusCode::BAD_REQUEST => {
            limits::page(view, Some((&form, mistake))).await
        }
        response => response,
    }
}

/// `is_typed_in` says that a person has typed the form's name.
async fn respond(
    view: StoreView<'_>,
    verb: Verb,
    form: &FormFields,
    is_typed_in: bool,
) -> Result<HttpResponse, Trouble> {
    let asked = AskedAction { view, verb, order: Order::read(verb, form)?, form };
    if verb == Verb::EditPayload && !view.visit.state.shows_payloads {
        return Err(Trouble::bad("Payloads are hidden on this dashboard."));
    } else if is_typed_in && !form.typed("name").is_empty() {
        view.check_name(form.typed("name")).await?;
    }
    let (token, confirmations) = (form.typed("plan"), &view.visit.state.confirmations);
    let key = |token: &str| format!("{} {} {token}", verb.word(), asked.order.in_words());
    if let Some(deed) = confirmations.find(&key(token)) {
        return asked.take(deed).await;
    }
    let is_wide = matches!(asked.order, Order::Matching(..));
    let must_ask = form.has("ask") || is_wide || verb.is_destructive() || verb.needs_input();
    let goes_unasked =
        token.is_empty() && (!must_ask || form.typed("confirmed").eq_ignore_ascii_case("yes"));
    if !goes_unasked && verb.needs_input() && !verb.inputs().iter().any(|it| form.has(it)) {
        return asked
            .ask_for_values(&with_current_values(view, verb, &asked.order, form).await?, None)
            .await;
    } else if let (true, Order::Matching(_, query)) = (goes_unasked, &asked.order)
        && let Some(action) = action(verb, form)?
    {
        let all = view.jobs.act_on_all(query.clone(), action);
        let said = move |count| Receipt {
            said: format!("{} {}.", verb.past(), several(count, "job")),
            changed: Some(count),
        };
        return asked.take(all.map(move |count| count.map(said)).boxed().shared()).await;
    }

    let new_nonce = format!("{:016x}", fastrand::u64(..));
    let nonce = token.split_once('-').map_or(&*new_nonce, |(nonce, _)| nonce);
    let proposal = Proposal::new(view.jobs, (verb, &asked.order), form, nonce);
    let Proposal { command, count, outlook, fingerprint, deed } =
        match ask_within(ACT_PATIENCE, proposal.map(Ok)).await? {
            Err(mistake) if verb.inputs().contains(&mistake.field) => {
                return asked.ask_for_values(form, Some(mistake)).await;
            }
            proposal => proposal?,
        };
    let plan = format!("{nonce}-{fingerprint:016x}");
    if goes_unasked {
        return asked.take(deed.shared()).await;
    }
    let deed = confirmations.keep(&key(&plan), deed);
    // Another replica may have shown the preview.
    if plan == token {
        return asked.take(deed).await;
    }
    let error = (!token.is_empty()).then(|| "The jobs have changed since you were asked, so nothing was done now. This is what it would do.".into());
    let (question, which) = (format!("{command}?"), asked.order.in_words());
    Ok(Question {
        question,
        jobs: count,
        which,
        outlook,
        plan: Some(plan),
        error,
        wrong_field: "",
        verb,
        form,
    }
    .show(view.visit))
}

struct AskedAction<'a> {
    view: StoreView<'a>,
    verb: Verb,
    order: Order,
    form: &'a FormFields,
}

impl AskedAction<'_> {
    async fn ask_for_values(
        &self,
        form: &FormFields,
        mistake: Option<Trouble>,
    ) -> Result<HttpResponse, Trouble> {
        let jobs = match &self.order {
            Order::Matching(_, query) => {
                ask_within(ACT_PATIENCE, self.view.jobs.count(query.clone())).await?
            }
            Order::Chosen(chosen) => chosen.len() as u64,
            _ => unreachable!("only actions on jobs take values"),
        };
        let (wrong_field, error) = mistake.map_or(("", None), |it| (it.field, Some(it.cause)));
        let (question, which) =
            (format!("{} {}", self.verb.command(), several(jobs, "job")), self.order.in_words());
        let (verb, outlook) = (self.verb, String::new());
        Ok(Question { question, jobs, which, outlook, plan: None, error, wrong_field, verb, form }
            .show(self.view.visit))
    }

    /// A deed that has been done already only gives its receipt again.
    async fn take(&self, deed: Shared<Deed>) -> Result<HttpResponse, Trouble> {
        let (visit, action, which) = (self.view.visit, self.verb.word(), self.order.in_words());
        let is_logged = |name: &str| {
            self.verb.inputs().contains(&name) && !["payload", "value"].contains(&name)
                || ["concurrency", "per_second", "burst"].contains(&name)
        };
        let values = Some(Vec::from_iter(self.form.0.iter().filter(|it| is_logged(&it.0))))
            .filter(|it| !it.is_empty());
        let (who, values, logged) =
            (visit.who.clone(), values.map(|it| format!("{it:?}")), which.clone());
        if matches!(self.order, Order::Matching(..)) {
            // It may take minutes, and the process may not last that long.
            tracing::info!(?who, action, ?which, values, "dashboard action begins");
        }
        let earlier =
            if deed.peek().is_some() { "This was done earlier, and not again: " } else { "" };
        // A task of its own finishes and is logged, even if the browser has gone.
        let task = actix_web::rt::spawn(async move {
            let receipt =
                deed.await.map(|it| Receipt { said: format!("{earlier}{}", it.said), ..it });
            let result =
                receipt.as_ref().map_or_else(|error| error.to_string(), |it| it.said.clone());
            tracing::info!(?who, action, which = ?logged, values, ?result, "dashboard action");
            receipt
        });
        let receipt = match tokio::time::timeout(ACT_PATIENCE / 3, task).await {
            Ok(receipt) => receipt.map_err(|_| StoreError::ShutDown)??,
            Err(_) => Receipt {
                said: format!(
                    "Not done yet: {action} {which}. It goes on, and its result will be logged."
                ),
                changed: None,
            },
        };
        self.view.surveyor.catch_up().await;
        if visit.wants_json() {
            let status =
                if receipt.changed.is_some() { StatusCode::OK } else { StatusCode::ACCEPTED };
            return Ok(HttpResponse::build(status).json(receipt));
        }
        Ok(visit.go_back(self.form.exact("back"), &receipt.said, receipt.changed > Some(0)))
    }
}
