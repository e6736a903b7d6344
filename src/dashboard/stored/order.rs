//! Reading a form: which jobs it means, and the values that an action needs.

use std::{collections::BTreeSet, str::FromStr, time::Duration};

use jiff::{Span, SpanRelativeTo, Timestamp, civil::DateTime};

use super::{
    filter::{JobFilter, scope_of},
    verb::Verb,
};
use crate::{
    dashboard::visit::{FormFields, Trouble},
    durable::{Action, Jobs, Limit, LimitFor, Query, Scope},
};

/// The most jobs that a form may name one by one.
const MOST_CHOSEN: usize = 1000;

/// The fields that say which limit is meant.
const LIMIT_TARGET: [&str; 3] = ["name", "applies_to", "group"];

pub(super) enum Order {
    /// Names and keys.
    Chosen(Vec<(String, String)>),
    Matching(JobFilter, Query),
    /// A pause or its end, which covers jobs that are stored later too.
    Whole(Scope),
    /// The id of a refused message.
    Message(i64),
    Retire(JobFilter, Query, u32),
    Limit(String, LimitFor, Option<Limit>),
}

/// Refuses any other field, and one that is given twice. To pass over a field that is mistyped, or
/// that has slipped out of a value which was not encoded, would be to act on more than was meant.
fn check_fields(fields: &FormFields, known: &[&str], whole: &str) -> Result<(), Trouble> {
    let mut seen = Vec::new();
    for (field, _) in &fields.0 {
        if !known.contains(&&**field) {
            let known = known.join(", ");
            return Err(Trouble::bad(format!("{field:?} is not a part of {whole}: {known}.")));
        } else if !seen.contains(&field) {
            seen.push(field);
        } else if field != "job" {
            return Err(Trouble::bad(format!("{field:?} is given twice.")));
        }
    }
    Ok(())
}

/// A value that is a query string itself.
fn nested(value: &str, known: &[&str], whole: &str) -> Result<FormFields, Trouble> {
    let fields = FormFields::parse(value);
    check_fields(&fields, known, whole).map(|()| fields)
}

impl Order {
    /// A row's button has exact values, in a query string, and a form has what was typed.
    pub(super) fn read(verb: Verb, form: &FormFields) -> Result<Order, Trouble> {
        let has = |field| form.has(field);
        let takes = |fields: &[&str]| {
            let known =
                [fields, verb.inputs(), &["do", "confirmed", "back", "ask", "plan"]].concat();
            check_fields(form, &known, "this form")
        };
        match verb {
            Verb::Pause | Verb::Resume if has("scope") => {
                takes(&["scope"])?;
                let it = nested(form.exact("scope"), &["name", "group"], "a scope")?;
                Ok(Order::Whole(scope_of(it.exact("name"), it.exact("group"))))
            }
            Verb::Pause | Verb::Resume if !has("all") && (has("name") || has("group")) => {
                takes(&["name", "group"])?;
                Ok(Order::Whole(scope_of(form.typed("name"), form.typed("group"))))
            }
            Verb::Dismiss if has("message") => {
                takes(&["message"])?;
                let id = number(form, "message", "a whole number")?;
                id.map(Order::Message).ok_or(Trouble::bad("Give a message's id."))
            }
            Verb::Retire => {
                takes(&["revision", "name"])?;
                let (state, name) = ("declared".into(), form.typed("name").into());
                let filter = JobFilter { state, name, ..JobFilter::default() };
                let revision = number(form, "revision", "a whole number")?;
                let revision = revision.ok_or(Trouble::bad("Give a revision."))?;
                filter.query().map(|query| Order::Retire(filter, query, revision))
            }
            Verb::ClearLimit if has("limit") => {
                takes(&["limit"])?;
                let it = nested(form.exact("limit"), &LIMIT_TARGET, "a limit")?;
                Order::limit(LIMIT_TARGET.map(|field| it.exact(field)), None)
            }
            Verb::ClearLimit => {
                takes(&LIMIT_TARGET)?;
                Order::limit(LIMIT_TARGET.map(|field| form.typed(field)), None)
            }
            Verb::SetLimit => {
                takes(&[LIMIT_TARGET, ["concurrency", "per_second", "burst"]].concat())?;
                Order::limit(LIMIT_TARGET.map(|field| form.typed(field)), Some(limit(form)?))
            }
            Verb::SendSignal | Verb::EditPayload => {
                match takes(&["job"]).and_then(|()| Order::chosen(form))? {
                    Order::Chosen(jobs) if jobs.len() == 1 => Ok(Order::Chosen(jobs)),
                    _ => Err(Trouble::bad("That is for one job at a time.")),
                }
            }
            _ if has("cause") => {
                takes(&["cause"])?;
                let it = nested(form.exact("cause"), &["name", "error"], "a cause")?;
                let [state, name, cause] =
                    ["failures", it.exact("name"), it.exact("error")].map(String::from);
                if name.is_empty() || cause.is_empty() {
                    return Err(Trouble::bad("A cause has a name and an error."));
                }
                let filter = JobFilter { state, name, cause, ..JobFilter::default() };
                filter.query().map(|query| Order::Matching(filter, query))
            }
            // Rows may be ticked as well, and "all that match" includes them.
            _ if has("all") => {
                takes(&["all", "job"])?;
                let it = nested(form.exact("all"), &JobFilter::FIELDS, "a filter")?;
                let filter = JobFilter::exact(&it);
                filter.query().map(|query| Order::Matching(filter, query))
            }
            _ => takes(&["job"]).and_then(|()| Order::chosen(form)),
        }
    }

    fn limit([name, applies_to, group]: [&str; 3], limit: Option<Limit>) -> Result<Order, Trouble> {
        let applies_to = match (&*applies_to.to_ascii_lowercase(), group) {
            ("" | "name", "") => LimitFor::Name,
            ("each_group", "") => LimitFor::EachGroup,
            ("" | "group", group) => LimitFor::Group(group.into()),
            _ => {
                return Err(Trouble::in_field(
                    "group",
                    "A limit is for all of a name's jobs, for each group, or for one group. \
                     Only the last takes a group.",
                ));
            }
        };
        Ok(Order::Limit(name.into(), applies_to, limit))
    }

    /// One job that is refused must stop the form before any other has changed.
    fn chosen(form: &FormFields) -> Result<Order, Trouble> {
        let mut chosen = BTreeSet::new();
        for (_, job) in form.0.iter().filter(|it| it.0 == "job") {
            let job = nested(job, &["name", "key"], "a job")?;
            Jobs::check_key(job.exact("name"), job.exact("key"))?;
            chosen.insert((job.exact("name").to_owned(), job.exact("key").to_owned()));
        }
        match chosen.len() {
            0 => Err(Trouble::bad("No job is selected. Tick some jobs first.")),
            1..=MOST_CHOSEN => Ok(Order::Chosen(chosen.into_iter().collect())),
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
            Order::Whole(scope) => scope.to_string(),
            Order::Message(id) => format!("the refused message {id}"),
            Order::Retire(filter, _, revision) => {
                format!("{} with a revision below {revision}", filter.in_words())
            }
            Order::Limit(name, LimitFor::Name, _) => name.clone(),
            Order::Limit(name, LimitFor::EachGroup, _) => format!("each group of {name}"),
            Order::Limit(name, LimitFor::Group(group), _) => format!("{name} in the group {group}"),
        }
    }
}

/// What a verb does to each job, with the values from its form. `None` if it is not done job by
/// job.
pub(super) fn action(verb: Verb, form: &FormFields) -> Result<Option<Action>, Trouble> {
    Ok(Some(match verb {
        Verb::RunNow => Action::RunNow,
        Verb::Retry => Action::Retry,
        Verb::Pause => Action::Pause,
        Verb::Resume => Action::Resume,
        Verb::StopBackfill => Action::StopBackfill,
        Verb::Dismiss => Action::Dismiss,
        Verb::Cancel => Action::Cancel,
        Verb::Delete => Action::Delete,
        Verb::Reschedule => Action::Reschedule(time(form, "at")?),
        Verb::SetPriority => {
            let priority = number(form, "priority", "a whole number from -128 to 127")?;
            Action::SetPriority(priority.ok_or(Trouble::in_field("priority", "Give a priority."))?)
        }
        Verb::Backfill => {
            let (from, to) = (time(form, "from")?, time(form, "to")?);
            if to < from {
                return Err(Trouble::in_field("to", "The range ends before it begins."));
            }
            Action::backfill(from..=to, pace(form.typed("pace"))?)
        }
        Verb::Retire | Verb::SetLimit | Verb::ClearLimit | Verb::SendSignal | Verb::EditPayload => {
            return Ok(None);
        }
    }))
}

fn number<T: FromStr>(
    form: &FormFields,
    name: &'static str,
    kind: &str,
) -> Result<Option<T>, Trouble> {
    let text = Some(form.typed(name)).filter(|it| !it.is_empty());
    let refusal =
        |text| Trouble::in_field(name, format!("That must be {kind}, and {text:?} is not."));
    text.map(|text| text.parse().map_err(|_| refusal(text))).transpose()
}

fn limit(form: &FormFields) -> Result<Limit, Trouble> {
    let concurrency = number(form, "concurrency", "a whole number")?;
    let limit = concurrency.map_or(Limit::none(), |most| Limit::none().concurrency(most));
    let rate: Option<f64> = number(form, "per_second", "a number")?;
    let (field, why) = match (concurrency, rate, number(form, "burst", "a whole number")?) {
        (Some(0), ..) => {
            ("concurrency", "That must be at least 1. To stop them all, pause the jobs instead.")
        }
        (_, Some(rate), _) if !rate.is_finite() || rate <= 0.0 => {
            ("per_second", "That must be a positive number.")
        }
        (_, _, Some(0)) => ("burst", "That must be at least 1."),
        (_, None, Some(_)) => ("per_second", "A burst needs a rate too."),
        (_, Some(rate), burst) => return Ok(limit.rate(rate, burst.unwrap_or(1))),
        (_, None, None) => return Ok(limit),
    };
    Err(Trouble::in_field(field, why))
}

/// A time with an offset, or one without in the form's `zone`.
fn time(form: &FormFields, name: &'static str) -> Result<Timestamp, Trouble> {
    let text = form.typed(name);
    if let Ok(time) = text.parse() {
        return Ok(time);
    }
    let refusal = |_| {
        Trouble::in_field(
            name,
            format!("That must be a time such as 2027-03-27 14:30, and {text:?} is not."),
        )
    };
    let civil: DateTime = text.parse().map_err(refusal)?;
    let zone = match form.typed("zone") {
        // A system without tzdata knows no zone by name.
        name if name.is_empty() || name.eq_ignore_ascii_case("UTC") => Ok(jiff::tz::TimeZone::UTC),
        name => jiff::tz::TimeZone::get(name),
    };
    zone.and_then(|zone| zone.to_timestamp(civil))
        .map_err(|why| Trouble::in_field("zone", format!("The time cannot be used: {why}.")))
}

fn pace(text: &str) -> Result<Duration, Trouble> {
    let seconds = text.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
    let span = || {
        let span: Span = text.to_ascii_lowercase().parse().ok()?;
        span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
    };
    let refusal = || {
        Trouble::in_field(
            "pace",
            format!("The pace must be a duration such as 10s or 5m, and {text:?} is not."),
        )
    };
    seconds.or_else(span).ok_or_else(refusal)
}
