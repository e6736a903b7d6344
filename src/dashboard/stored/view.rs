//! What every page of stored jobs needs: calls that cannot hang, and buttons.

use std::{collections::BTreeSet, time::Duration};

use askama::{Template, filters::HtmlSafe};

use super::verb::Verb;
use crate::{
    dashboard::{
        survey::Surveyor,
        text::query_string,
        visit::{PAGE_PATIENCE, Trouble, Visit},
    },
    durable::{Jobs, Query, Scope, StoreError},
};

#[derive(Clone, Copy)]
pub(super) struct StoreView<'a> {
    pub(super) visit: &'a Visit,
    pub(super) surveyor: &'a Surveyor,
    pub(super) jobs: &'a Jobs,
}

/// A form with one button. It is nothing to somebody who may only look.
#[derive(Template)]
#[template(path = "button.html")]
pub(super) struct PostButton {
    id: String,
    is_shown: bool,
    pub(super) label: String,
    is_destructive: bool,
    fields: Vec<(&'static str, String)>,
}

impl HtmlSafe for PostButton {}

impl PostButton {
    pub(super) fn labelled(self, label: impl Into<String>) -> Self {
        PostButton { label: label.into(), ..self }
    }
}

impl<'a> StoreView<'a> {
    pub(super) fn of(visit: &'a Visit) -> Option<Self> {
        let surveyor = visit.state.store.as_ref()?;
        Some(StoreView { visit, surveyor, jobs: &surveyor.jobs })
    }

    /// This page's relative URL.
    pub(super) fn here(self) -> String {
        // The only page that answers a form is that of the limits.
        let page = match &*self.visit.page {
            "" => "overview",
            "act" => "limits",
            page => page,
        };
        format!("{page}?{}", self.visit.query_string()).trim_end_matches('?').into()
    }

    pub(super) fn button(self, verb: Verb, target: &'static str, value: &str) -> PostButton {
        let fields =
            vec![("do", verb.word().into()), (target, value.into()), ("back", self.here())];
        PostButton {
            id: format!("{}:{value}", verb.word()),
            is_shown: self.visit.may_act,
            label: verb.label(),
            is_destructive: verb.is_destructive(),
            fields,
        }
    }

    /// The names that have jobs or a handler, in order.
    pub(super) async fn known_names(self) -> Result<BTreeSet<String>, Trouble> {
        let (replicas, survey) =
            futures::future::join(ask(self.jobs.replicas()), self.surveyor.survey()).await;
        let handled = replicas?.into_iter().flat_map(|it| it.handlers().to_vec());
        Ok(survey.health.counts().iter().map(|it| it.name().into()).chain(handled).collect())
    }

    /// Refuses a name that was typed, and that nothing in the store has.
    pub(super) async fn check_name(self, name: &str) -> Result<(), Trouble> {
        let has_jobs =
            async || ask(self.jobs.list(Query::all().name(name).limit(1).without_payloads())).await;
        if self.known_names().await?.contains(name) || !has_jobs().await?.jobs().is_empty() {
            return Ok(());
        }
        Err(Trouble::in_field(
            "name",
            format!("There is no such name: no job or replica has {name:?}."),
        ))
    }

    pub(super) fn scope_button(self, verb: Verb, scope: &Scope) -> PostButton {
        let [name, group] = [scope.job_name(), scope.job_group()].map(Option::unwrap_or_default);
        self.button(verb, "scope", &query_string(&[("name", name), ("group", group)]))
    }
}

pub(super) async fn ask<T>(
    call: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, Trouble> {
    ask_within(PAGE_PATIENCE, call).await
}

pub(super) async fn ask_within<T>(
    patience: Duration,
    call: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, Trouble> {
    let late = |_| Err(StoreError::Unavailable(format!("no answer in {patience:?}").into()));
    Ok(tokio::time::timeout(patience, call).await.unwrap_or_else(late)?)
}

impl From<StoreError> for Trouble {
    fn from(error: StoreError) -> Self {
        let mut cause = format!("{error}.");
        cause.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
        match error {
            StoreError::InvalidName
            | StoreError::InvalidKey
            | StoreError::InvalidGroup
            | StoreError::Setting(_)
            | StoreError::Schedule(_)
            | StoreError::Payload(_)
            | StoreError::PayloadTooLarge(_)
            | StoreError::Signal(_)
            | StoreError::NoRecipient
            | StoreError::Unreadable(_) => Trouble::bad(cause),
            _ => Trouble::down("The store is not answering", cause),
        }
    }
}
