//! One job: its schedule, its payload, its attempts, and why it waits.

use actix_web::{HttpResponse, http::StatusCode};
use askama::Template;
use serde::Serialize;

use super::{
    lines::{JobLine, RunLine},
    verb::Verb,
    view::{PostButton, StoreView, ask, scope_in_words},
};
use crate::{
    dashboard::{
        text::{RelativeTime, ShownTime, link},
        visit::Trouble,
    },
    durable::{History, JobInfo, LimitFor, StoreError, WaitReason},
};

const RUNS_SHOWN: usize = 50;

#[derive(Template, Serialize)]
#[template(path = "job.html")]
struct JobDetails {
    #[serde(flatten)]
    job: JobLine,
    schedule: String,
    next_times: Vec<RelativeTime>,
    waiting: Option<String>,
    revision: Option<u32>,
    backfill_next: Option<ShownTime>,
    traceparent: Option<String>,
    /// As it is stored. `None` if payloads are hidden.
    payload: Option<String>,
    runs: Vec<RunLine>,
    older_runs: Option<String>,
    #[serde(skip)]
    buttons: Vec<PostButton>,
}

/// The furthest page of runs. A history has no cursor that fits in a URL, so earlier pages are read
/// too.
const LAST_PAGE: usize = 200;

fn reason_in_words(reason: WaitReason) -> String {
    match reason {
        WaitReason::Paused => "It is paused. Resume it to let it run.".into(),
        WaitReason::PausedWith(scope) => format!("There is a pause on {}.", scope_in_words(&scope)),
        WaitReason::Unreadable(_) => "It waits for a replica that can read its payload.".into(),
        WaitReason::Steps { names, .. } => format!("Its workflow waits in: {}.", names.join(", ")),
        WaitReason::NotDue(_) => "It is not due yet.".into(),
        WaitReason::NoHandler => "No replica that is alive has a handler for its name.".into(),
        WaitReason::Limit(LimitFor::Name) => "The limit of its name is used up.".into(),
        WaitReason::Limit(_) => "The limit of its group is used up.".into(),
        WaitReason::Rate { applies_to, per_second } => {
            let whose = if applies_to == LimitFor::Name { "name" } else { "group" };
            format!("The rate of its {whose} allows {per_second} a second.")
        }
        WaitReason::NoFreeWorker => "The workers are busy with jobs that are ahead of it.".into(),
    }
}

/// Puts JSON on indented lines. Parsing it would reorder its keys and round its numbers.
fn indented(json: &str) -> String {
    let (mut out, mut depth, mut in_string, mut is_escaped) = (String::new(), 0usize, false, false);
    let mut last = ' ';
    for next in json.chars() {
        if in_string {
            in_string = is_escaped || next != '"';
            is_escaped = !is_escaped && next == '\\';
        } else if next.is_whitespace() {
            continue;
        } else {
            let (opened, closes) = (matches!(last, '{' | '['), matches!(next, '}' | ']'));
            depth = (depth + usize::from(opened)).saturating_sub(closes.into());
            if opened != closes || last == ',' {
                out.push('\n');
                out.extend(std::iter::repeat_n("  ", depth.min(12)));
            } else if last == ':' {
                out.push(' ');
            }
            (in_string, last) = (next == '"', next);
        }
        out.push(next);
    }
    out
}

/// One page of a job's runs, and the link to the next.
async fn runs(
    view: StoreView<'_>,
    job: &JobInfo,
) -> Result<(Vec<RunLine>, Option<String>), Trouble> {
    let number = match view.visit.query.typed("page") {
        "" => Some(1),
        text => text.parse().ok().filter(|it| (1..=LAST_PAGE).contains(it)),
    };
    let number = number.ok_or_else(|| Trouble::bad(format!("`page` is 1 to {LAST_PAGE}.")))?;
    let (mut history, mut skip) =
        (Some(History::of_job(job.name(), job.key())), (number - 1) * RUNS_SHOWN);
    while let Some(earlier) = history.take_if(|_| skip > 0) {
        let page = ask(view.jobs.history(earlier.limit(skip))).await?;
        (history, skip) = (page.next(), skip - page.runs().len());
    }
    let Some(history) = history else { return Ok((Vec::new(), None)) };
    let page = ask(view.jobs.history(history.limit(RUNS_SHOWN))).await?;
    let older = page.next().filter(|_| number < LAST_PAGE).map(|_| {
        link(
            "job",
            &[("name", job.name()), ("key", job.key()), ("page", &(number + 1).to_string())],
        )
    });
    Ok((page.runs().iter().map(|run| RunLine::new(view.visit, run)).collect(), older))
}

pub(super) async fn page(view: StoreView<'_>) -> Result<HttpResponse, Trouble> {
    let visit = view.visit;
    let (name, key) = (visit.query.exact("name"), visit.query.exact("key"));
    let Some(info) = ask(view.jobs.get(name, key)).await? else {
        let cause = "It was cancelled or deleted, or it finished and has been forgotten.";
        return Err(Trouble::new(StatusCode::NOT_FOUND, "There is no such job", cause));
    };
    let waiting = ask(async {
        match view.jobs.why_waiting(name, key).await {
            Err(StoreError::Unreadable(why)) => {
                Ok(Some(format!("This build cannot read it: {why}.")))
            }
            reason => Ok(reason?.map(reason_in_words)),
        }
    });
    let waiting = waiting.await?;
    let (runs, older_runs) = runs(view, &info).await?;
    let (job, next_times) = (JobLine::new(visit, &info), info.next_times(5));
    let verbs = Verb::ON_JOBS.into_iter().filter(|&verb| {
        verb.suits(info.state(), info.failed_at().is_some())
            && (verb != Verb::Backfill || next_times.len() > 1)
            && (verb != Verb::StopBackfill || info.backfill_next().is_some())
    });
    let page = JobDetails {
        buttons: verbs.map(|verb| view.button(verb, "job", &job.id)).collect(),
        job,
        schedule: info.describe_schedule(),
        next_times: next_times.into_iter().map(|at| visit.relative(at)).collect(),
        waiting,
        revision: info.revision(),
        backfill_next: info.backfill_next().map(ShownTime),
        traceparent: info.trace_context().map(|it| it.traceparent().into()),
        payload: visit.state.shows_payloads.then(|| info.payload_json().into()),
        runs,
        older_runs,
    };
    Ok(visit.show(key, &page))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_payload_is_indented_and_otherwise_left_as_it_is() {
        let json = r#"{"z": 1.10,"a":[[],{"b":"x, \"{y}\\"}]}"#;
        let lines = [
            "{",
            r#"  "z": 1.10,"#,
            r#"  "a": ["#,
            "    [],",
            "    {",
            r#"      "b": "x, \"{y}\\""#,
            "    }",
            "  ]",
            "}",
        ];
        assert_eq!(super::indented(json), lines.join("\n"));
    }
}
