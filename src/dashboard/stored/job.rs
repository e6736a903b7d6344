//! One job: its schedule, its payload, its attempts, and why it waits.

use actix_web::{HttpResponse, http::StatusCode};
use askama::Template;
use serde::Serialize;

use super::{
    lines::{JobLine, RunLine},
    steps::{StepLine, timeline},
    verb::Verb,
    view::{PostButton, StoreView, ask},
};
use crate::{
    dashboard::{
        text::{RelativeTime, ShownTime, link},
        visit::Trouble,
    },
    durable::{History, JobInfo, Query, ResultError, StoreError},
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
    result: Option<String>,
    checkpoint: Option<String>,
    replica: Option<String>,
    running_since: Option<RelativeTime>,
    last_success: Option<RelativeTime>,
    /// Its name, its key and its page.
    parent: Option<[String; 3]>,
    pending_signals: usize,
    /// In hundredths of its range.
    backfill_done: Option<f64>,
    steps: Vec<StepLine>,
    earlier_steps: usize,
    runs: Vec<RunLine>,
    older_runs: Option<String>,
    #[serde(skip)]
    buttons: Vec<PostButton>,
}

/// A job that is no longer stored, and has a history.
#[derive(Template, Serialize)]
#[template(path = "gone.html")]
struct GoneJob<'a> {
    name: &'a str,
    key: &'a str,
    state: &'static str,
    runs: Vec<RunLine>,
    older_runs: Option<String>,
}

/// The furthest page of runs. A history has no cursor that fits in a URL, so earlier pages are read
/// too.
const LAST_PAGE: usize = 200;

/// Puts JSON on indented lines. Parsing it would reorder its keys and round its numbers.
pub(super) fn indented(json: &str) -> String {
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
    (name, key): (&str, &str),
) -> Result<(Vec<RunLine>, Option<String>), Trouble> {
    let number = match view.visit.query.typed("page") {
        "" => Some(1),
        text => text.parse().ok().filter(|it| (1..=LAST_PAGE).contains(it)),
    };
    let number = number.ok_or_else(|| Trouble::bad(format!("`page` is 1 to {LAST_PAGE}.")))?;
    let (mut history, mut skip) = (Some(History::of_job(name, key)), (number - 1) * RUNS_SHOWN);
    while let Some(earlier) = history.take_if(|_| skip > 0) {
        let page = ask(view.jobs.history(earlier.limit(skip))).await?;
        (history, skip) = (page.next(), skip - page.runs().len());
    }
    let Some(history) = history else { return Ok((Vec::new(), None)) };
    let page = ask(view.jobs.history(history.limit(RUNS_SHOWN))).await?;
    let older = page
        .next()
        .filter(|_| number < LAST_PAGE)
        .map(|_| link("job", &[("name", name), ("key", key), ("page", &(number + 1).to_string())]));
    Ok((page.runs().iter().map(|run| RunLine::new(view.visit, run)).collect(), older))
}

/// A job, even if it has been cancelled and has yet to stop.
async fn find(view: StoreView<'_>, name: &str, key: &str) -> Result<Option<JobInfo>, StoreError> {
    if let Some(job) = view.jobs.get(name, key).await? {
        return Ok(Some(job));
    }
    let stopping = view.jobs.list(Query::stopping().name(name).key_prefix(key).limit(1)).await?;
    Ok(stopping.jobs().first().filter(|job| job.key() == key).cloned())
}

/// A job that this build cannot read still has a page, which says so.
fn if_readable<T: Default>(read: Result<T, StoreError>) -> Result<T, StoreError> {
    read.or_else(
        |error| if let StoreError::Unreadable(_) = error { Ok(T::default()) } else { Err(error) },
    )
}

/// The job's result and its checkpoint, unless they are hidden.
async fn saved(
    view: StoreView<'_>,
    name: &str,
    key: &str,
) -> Result<[Option<String>; 2], StoreError> {
    if !view.visit.state.shows_payloads {
        return Ok([None, None]);
    }
    let result = match view.jobs.result_json(name, key).await {
        Err(ResultError::Store(error)) => if_readable(Err(error))?,
        result => result.ok().filter(|json| json != "null"),
    };
    Ok([result, if_readable(view.jobs.checkpoint_json(name, key).await)?])
}

pub(super) async fn page(view: StoreView<'_>) -> Result<HttpResponse, Trouble> {
    let visit = view.visit;
    let (name, key) = (visit.query.exact("name"), visit.query.exact("key"));
    let (info, (runs, older_runs)) =
        (ask(find(view, name, key)).await?, runs(view, (name, key)).await?);
    let Some(info) = info else {
        if runs.is_empty() {
            let cause = "It was never stored, or it has gone and so has its history.";
            return Err(Trouble::new(StatusCode::NOT_FOUND, "There is no such job", cause));
        }
        return Ok(visit.show(key, &GoneJob { name, key, state: "gone", runs, older_runs }));
    };
    let waiting = async {
        match view.jobs.why_waiting(name, key).await {
            Err(StoreError::Unreadable(why)) => {
                Ok(Some(format!("This build cannot read it: {why}.")))
            }
            reason => Ok(reason?.map(|it| it.to_string())),
        }
    };
    let steps = async { if_readable(view.jobs.steps(name, key).await) };
    let all =
        futures::future::try_join4(waiting, steps, saved(view, name, key), view.jobs.pauses());
    let (waiting, steps, [result, checkpoint], pauses) = ask(all).await?;
    let (job, lines) = (JobLine::under(visit, &info, &pauses), timeline(visit, &info, &steps));
    let extra =
        [(Verb::SendSignal, !steps.is_empty()), (Verb::EditPayload, visit.state.shows_payloads)];
    let verbs = extra
        .into_iter()
        .filter_map(|(verb, is_shown)| is_shown.then_some(verb))
        .chain(Verb::ON_JOBS);
    let backfill_done = info.backfill_next().zip(info.backfill_range()).map(|(next, range)| {
        let since_start = |time: jiff::Timestamp| time.duration_since(*range.start()).as_secs_f64();
        (100.0 * since_start(next) / since_start(*range.end()).max(1.0)).floor()
    });
    let page = JobDetails {
        buttons: verbs
            .filter(|verb| verb.suits_job(&info))
            .map(|verb| view.button(verb, "job", &job.id))
            .collect(),
        job,
        schedule: info.describe_schedule(),
        next_times: info.next_times(5).into_iter().map(|at| visit.relative(at)).collect(),
        waiting,
        revision: info.revision(),
        backfill_next: info.backfill_next().map(ShownTime),
        traceparent: info.trace_context().map(|it| it.traceparent().into()),
        payload: visit.state.shows_payloads.then(|| info.payload_json().into()),
        result,
        checkpoint,
        replica: info.replica().map(Into::into),
        running_since: info.running_since().map(|at| visit.relative(at)),
        last_success: info.last_success().map(|at| visit.relative(at)),
        parent: info.parent().map(|(name, key)| {
            [name.into(), key.into(), link("job", &[("name", name), ("key", key)])]
        }),
        pending_signals: info.pending_signals(),
        backfill_done,
        earlier_steps: steps.len() - lines.len(),
        steps: lines,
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
