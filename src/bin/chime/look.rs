//! The commands that only read.

use std::error::Error;

use actix_chime::{
    durable::{History, JobInfo, Jobs, Query, ReplicaInfo, ResultError, StepInfo},
    jiff::Timestamp,
};
use serde::Serialize;
use serde_json::{json, value::RawValue};

use crate::{
    arguments::Look,
    output::{Outcome, Output, brief, cell, table, time},
};

/// What this process is called among the replicas.
pub fn own_name() -> String {
    format!("chime:{}", std::process::id())
}

fn headed<const N: usize>(
    head: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Result<String, Box<dyn Error>> {
    table([head.map(String::from)].into_iter().chain(rows))
}

pub async fn run(jobs: &Jobs, look: Look, output: Output) -> Outcome {
    match look {
        Look::Health => health(jobs, output).await,
        Look::Jobs { name, filter, limit } => {
            list(jobs, filter.query(Query::all(), name.as_deref()), limit, output).await
        }
        Look::Show { name, key } => show(jobs, &name, &key, output).await,
        Look::History { name, key, limit } => {
            let whose = key.map_or(History::of_name(&name), |key| History::of_job(&name, &key));
            history(jobs, whose, limit, output).await
        }
        Look::Replicas => replicas(jobs, output).await,
    }
}

async fn health(jobs: &Jobs, output: Output) -> Outcome {
    let health = jobs.health().await;
    health.error().cloned().map_or(Ok(()), Err)?;
    let rows = health
        .concerns()
        .iter()
        .map(|it| [it.severity.as_str().into(), time(it.since), it.to_string()]);
    let text = match health.concerns() {
        [] => "All is well.".into(),
        _ => headed(["SEVERITY", "SINCE", "WHAT"], rows)?,
    };
    output.show(
        &text,
        &json!({ "needs_a_person": health.needs_a_person(), "concerns": health.concerns() }),
    )?;
    Ok(!health.needs_a_person())
}

fn state(job: &JobInfo) -> String {
    if job.is_stopping() { "stopping" } else { job.state().as_str() }.into()
}

async fn list(jobs: &Jobs, query: Query, limit: usize, output: Output) -> Outcome {
    let (mut found, mut next) = (Vec::new(), Some(query));
    while let Some(query) = next.take_if(|_| found.len() < limit) {
        let page = jobs.list(query.limit(limit - found.len())).await?;
        found.extend_from_slice(page.jobs());
        next = page.next();
    }
    let rows = found.iter().map(|it| {
        [
            it.name().into(),
            it.key().into(),
            state(it),
            cell(it.group()),
            time(it.due_time()),
            brief(it.error()),
        ]
    });
    output.show(
        &headed(["NAME", "KEY", "STATE", "GROUP", "DUE", "ERROR"], rows)?,
        &json!({ "jobs": found, "has_more": next.is_some() }),
    )?;
    if next.is_some() && !output.is_json {
        output.note("There are more: raise --limit.");
    }
    Ok(true)
}

#[derive(Serialize)]
struct JobDetails<'a> {
    #[serde(flatten)]
    job: &'a JobInfo,
    schedule: String,
    waiting: Option<String>,
    last_success: Option<Timestamp>,
    failure: Option<&'a str>,
    replica: Option<&'a str>,
    parent: Option<(&'a str, &'a str)>,
    payload: Option<&'a RawValue>,
    result: Option<&'a RawValue>,
    checkpoint: Option<&'a RawValue>,
    steps: Vec<StepDetails<'a>>,
}

#[derive(Serialize)]
struct StepDetails<'a> {
    name: &'a str,
    state: &'static str,
    started_at: Timestamp,
    ended_at: Option<Timestamp>,
    signals: Vec<&'a str>,
    error: Option<&'a str>,
    result: Option<&'a RawValue>,
}

fn raw(json: Option<&str>) -> Option<&RawValue> {
    serde_json::from_str(json?).ok()
}

impl<'a> StepDetails<'a> {
    fn of(step: &'a StepInfo) -> Self {
        StepDetails {
            name: step.name(),
            state: step.state().as_str(),
            started_at: step.started_at(),
            ended_at: step.ended_at(),
            signals: step.signals(),
            error: step.error(),
            result: raw(step.result_json()),
        }
    }

    fn row(&self) -> [String; 5] {
        let signals = Some(self.signals.join(" or ")).filter(|it| !it.is_empty());
        let detail = brief(self.error.or(self.result.map(RawValue::get)).or(signals.as_deref()));
        [
            self.name.into(),
            self.state.into(),
            time(Some(self.started_at)),
            time(self.ended_at),
            detail,
        ]
    }
}

async fn show(jobs: &Jobs, name: &str, key: &str, output: Output) -> Outcome {
    let Some(job) = jobs.get(name, key).await? else {
        output.say(
            "There is no such job. `chime history` shows what became of one that has gone.",
            &json!(null),
        )?;
        return Ok(false);
    };
    let result = match jobs.result_json(name, key).await {
        Err(ResultError::Store(error)) => return Err(error.into()),
        result => result.ok().filter(|json| json != "null"),
    };
    let (steps, checkpoint) =
        (jobs.steps(name, key).await?, jobs.checkpoint_json(name, key).await?);
    let details = JobDetails {
        job: &job,
        schedule: job.describe_schedule(),
        waiting: jobs.why_waiting(name, key).await?.map(|it| it.to_string()),
        last_success: job.last_success(),
        failure: job.failure(),
        replica: job.replica(),
        parent: job.parent(),
        payload: raw(Some(job.payload_json())),
        result: raw(result.as_deref()),
        checkpoint: raw(checkpoint.as_deref()),
        steps: steps.iter().map(StepDetails::of).collect(),
    };
    let facts = [
        ("job", format!("{name} / {key}")),
        ("state", state(&job)),
        ("why it waits", cell(details.waiting.as_ref())),
        ("schedule", details.schedule.clone()),
        ("due", time(job.due_time())),
        ("backfill is at", time(job.backfill_next())),
        ("last success", time(job.last_success())),
        ("group", cell(job.group())),
        ("priority", job.priority().to_string()),
        ("attempts", job.attempts().to_string()),
        ("runs on", cell(job.replica())),
        ("progress", cell(job.progress().map(|(done, total)| format!("{done} of {total}")))),
        ("parent", cell(job.parent().map(|(name, key)| format!("{name} / {key}")))),
        ("failed for good", cell(job.failure())),
        ("latest error", cell(job.error().filter(|&it| Some(it) != job.failure()))),
        ("payload", job.payload_json().into()),
        ("result", cell(result.as_ref())),
        ("checkpoint", cell(checkpoint.as_ref())),
    ];
    let mut text = table(
        facts.into_iter().filter(|it| it.1 != "-").map(|(label, value)| [label.into(), value]),
    )?;
    if !steps.is_empty() {
        text = text
            + "\n"
            + &headed(
                ["STEP", "STATE", "STARTED", "ENDED", "DETAIL"],
                details.steps.iter().map(StepDetails::row),
            )?;
    }
    output.show(&text, &details)
}

async fn history(jobs: &Jobs, whose: History, limit: usize, output: Output) -> Outcome {
    let (mut runs, mut next) = (Vec::new(), Some(whose));
    while let Some(history) = next.take_if(|_| runs.len() < limit) {
        let page = jobs.history(history.limit(limit - runs.len())).await?;
        runs.extend_from_slice(page.runs());
        next = page.next();
    }
    let rows = runs.iter().map(|it| {
        let times =
            if it.occurrences() > 1 { format!(" x{}", it.occurrences()) } else { String::new() };
        let (outcome, took) =
            (format!("{}{times}", it.outcome()), cell(it.duration().map(|it| format!("{it:.1?}"))));
        [
            time(Some(it.ended_at())),
            it.key().into(),
            outcome,
            cell(it.attempt()),
            time(Some(it.due_time())),
            took,
            brief(it.error()),
        ]
    });
    let text = headed(["ENDED", "KEY", "OUTCOME", "ATTEMPT", "DUE", "TOOK", "ERROR"], rows)?;
    output.show(&text, &json!({ "runs": runs, "has_more": next.is_some() }))
}

async fn replicas(jobs: &Jobs, output: Output) -> Outcome {
    let (mut alive, dead) = (jobs.replicas().await?, jobs.dead_replicas().await?);
    alive.retain(|it| it.name() != own_name());
    let row = |state: &str, it: &ReplicaInfo| {
        [
            it.name().into(),
            state.into(),
            it.version().into(),
            time(Some(it.seen_at())),
            it.handlers().join(", "),
        ]
    };
    let rows = alive.iter().map(|it| row("alive", it)).chain(dead.iter().map(|it| row("dead", it)));
    output.show(
        &headed(["NAME", "STATE", "VERSION", "HEARTBEAT", "HANDLERS"], rows)?,
        &json!({ "alive": alive, "dead": dead }),
    )
}
