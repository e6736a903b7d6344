//! The page that asks before an action: first for its values, if it takes any, and then whether to go ahead.

use actix_web::{HttpResponse, http::StatusCode};
use askama::Template;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    job::indented,
    order::Order,
    verb::Verb,
    view::{StoreView, ask},
};
use crate::{
    dashboard::visit::{FormFields, Trouble, Visit},
    durable::StepState,
};

#[derive(Template, Serialize)]
#[template(path = "question.html")]
pub(super) struct Question<'a> {
    pub(super) question: String,
    pub(super) jobs: u64,
    pub(super) which: String,
    pub(super) outlook: String,
    /// What confirms it. With none, the page asks for values.
    pub(super) plan: Option<String>,
    pub(super) error: Option<String>,
    #[serde(skip)]
    pub(super) wrong_field: &'static str,
    #[serde(skip)]
    pub(super) verb: Verb,
    #[serde(skip)]
    pub(super) form: &'a FormFields,
}

/// One value that a question asks for.
struct InputField<'a> {
    name: &'static str,
    label: &'static str,
    kind: &'static str,
    value: &'a str,
}

impl Question<'_> {
    pub(super) fn show(&self, visit: &Visit) -> HttpResponse {
        let status = match &self.error {
            Some(_) if self.plan.is_none() => StatusCode::BAD_REQUEST,
            _ if visit.wants_json() => StatusCode::CONFLICT,
            _ => StatusCode::OK,
        };
        visit.answer(status, &self.question, self)
    }

    fn back(&self) -> &str {
        Visit::own_page(self.form.exact("back"))
    }

    /// The form's fields, but for those that the page asks for or sets.
    fn hidden(&self) -> impl Iterator<Item = &(String, String)> {
        let is_own = |name: &str| {
            ["confirmed", "plan"].contains(&name) || self.inputs().iter().any(|it| it.name == name)
        };
        Vec::from_iter(self.form.0.iter().filter(|it| !is_own(&it.0))).into_iter()
    }

    fn inputs(&self) -> Vec<InputField<'_>> {
        let field = |&name: &&'static str| {
            let (label, kind) = match name {
                "at" => ("New time", "datetime-local"),
                "from" => ("From", "datetime-local"),
                "to" => ("To, inclusive", "datetime-local"),
                "pace" => ("At most one run in", "text"),
                "zone" => ("Time zone", "text"),
                "priority" => ("Priority, from -128 to 127", "number"),
                "signal" => ("The signal's name", "text"),
                "value" => ("Its value, as JSON", "area"),
                _ => ("Payload, as JSON", "area"),
            };
            InputField { name, label, kind, value: self.form.exact(name) }
        };
        self.verb.inputs().iter().filter(|_| self.plan.is_none()).map(field).collect()
    }
}

/// The form, with the values that are in force in the fields that it asks for.
pub(super) async fn with_current_values(
    view: StoreView<'_>,
    verb: Verb,
    order: &Order,
    form: &FormFields,
) -> Result<FormFields, Trouble> {
    let civil = |time: Timestamp| time.strftime("%FT%T").to_string();
    let mut values =
        vec![("pace", "1s".into()), ("to", civil(view.visit.now)), ("value", "null".into())];
    if let Order::Chosen(chosen) = order
        && let [(name, key)] = &chosen[..]
        && let Some(job) = ask(view.jobs.get(name, key)).await?
    {
        values.push(("priority", job.priority().to_string()));
        values.extend(job.due_time().map(|at| ("at", civil(at))));
        values.extend(job.last_success().map(|at| ("from", civil(at))));
        values.extend(
            view.visit.state.shows_payloads.then(|| ("payload", indented(job.payload_json()))),
        );
        if verb == Verb::SendSignal {
            let steps = ask(view.jobs.steps(name, key)).await?;
            let waiting = steps.iter().filter(|it| it.state() == StepState::Waiting);
            values
                .extend(waiting.flat_map(|it| it.signals()).next().map(|it| ("signal", it.into())));
        }
    }
    let values = values
        .into_iter()
        .filter(|it| verb.inputs().contains(&it.0))
        .map(|(name, value)| (name.into(), value));
    Ok(FormFields(form.0.iter().cloned().chain(values).collect()))
}
