//! Reading a form: which jobs it means, and the values that an action needs.

use std::{str::FromStr, time::Duration};

use jiff::{Span, SpanRelativeTo, Timestamp, civil::DateTime};

use super::{
    filter::{JobFilter, scope_of},
    verb::Verb,
    view::scope_in_words,
};
use crate::{
    dashboard::visit::{FormFields, Trouble},
    durable::{Action, Limit, LimitFor, Query, Scope},
};

/// The most jobs that a form may name one by one.
const MOST_CHOSEN: usize = 1000;

pub(super) enum Order {
    /// Names and keys.
    Chosen(Vec<(String, String)>),
    Matching(JobFilter, Query),
    /// The failures of a name that have this cause.
    WithCause {
        name: String,
        cause: String,
    },
    /// A pause or its end, which covers jobs that are stored later too.
    Whole(Scope),
    Retire(Query, u32),
    Limit(String, LimitFor, Option<Limit>),
}

impl Order {
    pub(super) fn read(verb: Verb, form: &FormFields) -> Result<Order, Trouble> {
        let nested =
            |name| form.0.iter().find(|it| it.0 == name).map(|it| FormFields::parse(&it.1));
        // A row's button has the exact name and group, and a form has what was typed.
        let scope = nested("scope").map(|it| scope_of(it.exact("name"), it.exact("group")));
        let typed = form
            .0
            .iter()
            .any(|it| it.0 == "name")
            .then(|| scope_of(form.typed("name"), form.typed("group")));
        if let (Verb::Pause | Verb::Resume, Some(scope)) = (verb, scope.or(typed)) {
            return Ok(Order::Whole(scope));
        }
        if verb == Verb::Retire {
            let filter = JobFilter {
                state: "declared".into(),
                name: form.typed("name").into(),
                ..JobFilter::default()
            };
            let revision = number(form, "revision", "a whole number")?;
            return Ok(Order::Retire(
                filter.query()?,
                revision.ok_or(Trouble::bad("Give a revision."))?,
            ));
        }
        if matches!(verb, Verb::SetLimit | Verb::ClearLimit) {
            let exact = nested("limit");
            let field = |name| exact.as_ref().map_or(form.typed(name), |it| it.exact(name));
            let of = match (&*field("applies_to").to_ascii_lowercase(), field("group")) {
                ("" | "name", "") => LimitFor::Name,
                ("each_group", "") => LimitFor::EachGroup,
                ("" | "group", group) => LimitFor::Group(group.into()),
                _ => {
                    return Err(Trouble::bad(
                        "A limit is for all of a name's jobs, for each group, or for one group. Only the last takes a group.",
                    ));
                }
            };
            let limit = (verb == Verb::SetLimit).then(|| limit(form)).transpose()?;
            return Ok(Order::Limit(field("name").into(), of, limit));
        }
        if let Some(it) = nested("cause") {
            return Ok(Order::WithCause {
                name: it.exact("name").into(),
                cause: it.exact("error").into(),
            });
        }
        if let Some(fields) = nested("all") {
            let filter = JobFilter::of(&fields);
            // To pass over a mistyped field would be to act on more jobs than were meant.
            let is_known = |field: &str| filter.pairs().iter().any(|it| it.0 == field);
            if let Some((field, _)) = fields.0.iter().find(|it| !is_known(&it.0)) {
                return Err(Trouble::bad(format!("{field:?} is not a part of a filter.")));
            }
            return filter.query().map(|query| Order::Matching(filter, query));
        }
        let chosen = form.0.iter().filter(|it| it.0 == "job").map(|it| FormFields::parse(&it.1));
        let mut chosen = Vec::from_iter(
            chosen.map(|it| (it.exact("name").to_owned(), it.exact("key").to_owned())),
        );
        chosen.sort();
        chosen.dedup();
        match chosen.len() {
            0 => Err(Trouble::bad("No job is selected. Tick some jobs first.")),
            1..=MOST_CHOSEN => Ok(Order::Chosen(chosen)),
            _ => {
                Err(Trouble::bad(format!("A form names at most {MOST_CHOSEN} jobs. Use a filter.")))
            }
        }
    }

    pub(super) fn in_words(&self) -> String {
        match self {
            Order::Chosen(jobs) => {
                Vec::from_iter(jobs.iter().map(|(name, key)| format!("{name} / {key}"))).join(", ")
            }
            Order::Matching(filter, _) => format!("all {}", filter.in_words()),
            Order::WithCause { name, cause } => {
                format!("all jobs named {name} that failed with: {cause}")
            }
            Order::Whole(scope) => scope_in_words(scope),
            Order::Retire(_, revision) => format!("declared jobs with a revision below {revision}"),
            Order::Limit(name, LimitFor::Name, _) => name.clone(),
            Order::Limit(name, LimitFor::EachGroup, _) => format!("each group of {name}"),
            Order::Limit(name, LimitFor::Group(group), _) => format!("{name} in the group {group}"),
        }
    }
}

/// What a verb does to each job, with the values from its form. `None` if it is not done job by job.
pub(super) fn action(verb: Verb, form: &FormFields) -> Result<Option<Action>, Trouble> {
    Ok(Some(match verb {
        Verb::RunNow => Action::RunNow,
        Verb::Retry => Action::Retry,
        Verb::Pause => Action::Pause,
        Verb::Resume => Action::Resume,
        Verb::Dismiss => Action::Dismiss,
        Verb::Cancel => Action::Cancel,
        Verb::Delete => Action::Delete,
        Verb::Reschedule => Action::Reschedule(time(form, "at")?),
        Verb::SetPriority => {
            let priority = number(form, "priority", "a whole number from -128 to 127")?;
            Action::SetPriority(priority.ok_or(Trouble::bad("Give a priority."))?)
        }
        Verb::Backfill => {
            let (from, to) = (time(form, "from")?, time(form, "to")?);
            if to < from {
                return Err(Trouble::bad("The range ends before it begins."));
            }
            Action::Backfill { from, to, pace: pace(form.typed("pace"))? }
        }
        Verb::Retire | Verb::SetLimit | Verb::ClearLimit => return Ok(None),
    }))
}

fn number<T: FromStr>(form: &FormFields, name: &str, kind: &str) -> Result<Option<T>, Trouble> {
    let text = Some(form.typed(name)).filter(|it| !it.is_empty());
    let refusal = |text| Trouble::bad(format!("`{name}` must be {kind}, and {text:?} is not."));
    text.map(|text| text.parse().map_err(|_| refusal(text))).transpose()
}

fn limit(form: &FormFields) -> Result<Limit, Trouble> {
    let concurrency = number(form, "concurrency", "a whole number")?;
    let limit = concurrency.map_or(Limit::none(), |most| Limit::none().concurrency(most));
    match (number(form, "per_second", "a number")?, number(form, "burst", "a whole number")?) {
        (Some(rate), burst) => Ok(limit.rate(rate, burst.unwrap_or(1))),
        (None, Some(_)) => Err(Trouble::bad("A burst needs `per_second` too.")),
        (None, None) => Ok(limit),
    }
}

/// A time with an offset, or one without in the form's `zone`.
fn time(form: &FormFields, name: &str) -> Result<Timestamp, Trouble> {
    let text = form.typed(name);
    if let Ok(time) = text.parse() {
        return Ok(time);
    }
    let refusal = |_| {
        Trouble::bad(format!(
            "`{name}` must be a time such as 2027-03-27 14:30, and {text:?} is not."
        ))
    };
    let civil: DateTime = text.parse().map_err(refusal)?;
    let zone = match form.typed("zone") {
        // A system without tzdata knows no zone by name.
        name if name.is_empty() || name.eq_ignore_ascii_case("UTC") => Ok(jiff::tz::TimeZone::UTC),
        name => jiff::tz::TimeZone::get(name),
    };
    zone.and_then(|zone| zone.to_timestamp(civil))
        .map_err(|why| Trouble::bad(format!("The time cannot be used: {why}.")))
}

fn pace(text: &str) -> Result<Duration, Trouble> {
    let seconds = text.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
    let span = || {
        let span: Span = text.to_ascii_lowercase().parse().ok()?;
        span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
    };
    let refusal = || {
        Trouble::bad(format!("The pace must be a duration such as 10s or 5m, and {text:?} is not."))
    };
    seconds.or_else(span).ok_or_else(refusal)
}
