//! Which jobs a URL or a form means.

use serde::Serialize;

use crate::{
    dashboard::{
        text::query_string,
        visit::{FormFields, Trouble},
    },
    durable::{JobState, Query, Scope},
};

/// An empty field leaves nothing out.
#[derive(Debug, Clone, Default, Serialize)]
pub(super) struct JobFilter {
    /// A state, or `failures`, `declared` or `stopping`.
    pub(super) state: String,
    pub(super) name: String,
    pub(super) group: String,
    /// How keys begin.
    pub(super) key: String,
    /// Any part of a key.
    pub(super) find: String,
    /// Any part of an error.
    pub(super) error: String,
    /// That of a group of failures.
    pub(super) cause: String,
}

impl JobFilter {
    pub(super) const FIELDS: [&str; 7] =
        ["state", "name", "group", "key", "find", "error", "cause"];

    /// As an action's form has it. Trimming a space off a key or a group would widen the filter.
    pub(super) fn exact(fields: &FormFields) -> Self {
        let [group, key, find, error] =
            ["group", "key", "find", "error"].map(|field| fields.exact(field).into());
        JobFilter { group, key, find, error, ..JobFilter::of(fields) }
    }

    /// As it was typed. A name is chosen from a list, so its spaces are its own.
    pub(super) fn of(fields: &FormFields) -> Self {
        JobFilter {
            state: fields.typed("state").to_ascii_lowercase(),
            name: fields.exact("name").into(),
            group: fields.typed("group").into(),
            key: fields.typed("key").into(),
            find: fields.typed("find").into(),
            error: fields.typed("error").into(),
            cause: fields.exact("cause").into(),
        }
    }

    pub(super) fn job_state(&self) -> Option<JobState> {
        JobState::ALL.iter().copied().find(|state| state.as_str() == self.state)
    }

    pub(super) fn query(&self) -> Result<Query, Trouble> {
        let mut query = match (self.job_state(), &*self.state) {
            (Some(state), _) => Query::in_state(state),
            (_, "" | "all") => Query::all(),
            (_, "failures") => Query::failures(),
            (_, "declared") => Query::declared(),
            (_, "stopping") => Query::stopping(),
            (_, other) => {
                let states = Vec::from_iter(JobState::ALL.iter().map(|it| it.as_str())).join(", ");
                return Err(Trouble::bad(format!("{other:?} is not a state. Those are {states}.")));
            }
        };
        if !self.name.is_empty() {
            query = query.name(&self.name);
        }
        if !self.group.is_empty() {
            query = query.group(&self.group);
        }
        if !self.error.is_empty() {
            query = query.error_containing(&self.error);
        }
        if !self.cause.is_empty() {
            query = query.failed_with(&self.cause);
        }
        Ok(query.key_prefix(&self.key).key_containing(&self.find).without_payloads())
    }

    /// Whether it may read every job.
    pub(super) fn is_search(&self) -> bool {
        !(self.find.is_empty() && self.error.is_empty())
    }

    pub(super) fn pairs(&self) -> Vec<(&str, &str)> {
        JobFilter::FIELDS
            .into_iter()
            .zip([
                &*self.state,
                &self.name,
                &self.group,
                &self.key,
                &self.find,
                &self.error,
                &self.cause,
            ])
            .collect()
    }

    pub(super) fn encoded(&self) -> String {
        query_string(&self.pairs())
    }

    /// Such as "failed jobs named mail".
    pub(super) fn in_words(&self) -> String {
        let mut words = match &*self.state {
            "" | "all" => "jobs".into(),
            "failures" => "jobs that keep a failure".into(),
            state => format!("{state} jobs"),
        };
        let parts = [
            ("named", &self.name),
            ("in the group", &self.group),
            ("whose keys begin with", &self.key),
            ("whose keys contain", &self.find),
            ("whose errors contain", &self.error),
            ("that failed with:", &self.cause),
        ];
        for (lead, value) in parts.into_iter().filter(|it| !it.1.is_empty()) {
            words = format!("{words} {lead} {value}");
        }
        words
    }
}

pub(super) fn scope_of(name: &str, group: &str) -> Scope {
    let scope = if name.is_empty() { Scope::all() } else { Scope::all().name(name) };
    if group.is_empty() { scope } else { scope.group(group) }
}

/// The page of `query` that the URL asks for.
pub(super) fn paged(query: Query, url: &FormFields, size: usize) -> Query {
    match url.exact("after_name") {
        "" => query.limit(size),
        name => query.limit(size).after(name, url.exact("after_key")),
    }
}
