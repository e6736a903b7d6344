//! Reminders that outlive the process, and run once however many copies of it there are.
//!
//! ```text
//! cargo run --all-features --example reminders -- reminders.db
//! cargo run --all-features --example reminders -- postgres://user:password@localhost/app
//! ```
//!
//! It reads the lines `add KEY SECONDS`, `cron KEY PATTERN`, `cancel KEY`, `pause KEY`, `resume KEY`
//! and `now KEY`. It prints `stored KEY`, `cancelled KEY`, `paused KEY`, `resumed KEY` or
//! `triggered KEY` once that is committed, and `ran KEY DUE` when a reminder runs. `history KEY`
//! prints `was KEY DUE OUTCOME DURATION` for each run, newest first.
//! A delay may have units, as in `1h30m`. A pattern is in UTC unless it begins with `CRON_TZ=ZONE`.
//! When its input ends it goes on, until Ctrl-C or SIGTERM.

mod console;

use std::{
    error::Error,
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use actix_chime::{
    CancelOutcome, Cron, Schedule, TimerActor,
    durable::{Acted, Action, History, JobName, Jobs, Run, Store},
};
use jiff::{Span, SpanRelativeTo};

const REMIND: JobName<()> = JobName::new("remind");

/// A dead process's reminders are taken over this long after it last renewed them.
const LEASE: Duration = Duration::from_secs(5);

const COMMANDS: &str = "`add KEY SECONDS`, `cron KEY PATTERN`, or `cancel`, `pause`, `resume`, `now` or `history` and a KEY, with a one-word KEY";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).map(|it| it.into_string()).collect();
    match &arguments[..] {
        [Ok(store)] if !store.starts_with('-') => run(store),
        _ => {
            eprintln!(
                "usage: reminders FILE | postgres://URL | 'host=... dbname=...'\nthen type {COMMANDS}"
            );
            ExitCode::from(2)
        }
    }
}

/// Serves reminders from a file or a URL until a signal comes.
pub fn run(store: &str) -> ExitCode {
    console::serve(apply, async {
        let timers = TimerActor::builder().start()?;
        let jobs = Jobs::builder(&timers, Store::from_location(store))
            .lease(LEASE)
            .blocking_handler(REMIND, |run: Run<()>| {
                Ok(writeln!(io::stdout(), "ran {} {}", run.key(), run.due_time())?)
            });
        Ok(jobs.start().await?)
    })
}

async fn apply(jobs: &Jobs, words: &[&str]) -> Result<String, Box<dyn Error>> {
    let verb = words[0].to_lowercase();
    match (verb.as_str(), words) {
        ("add", &[_, key, ref delay @ ..]) if !delay.is_empty() => {
            let delay = parse_delay(&delay.join(" "))
                .ok_or("expected a one-word KEY, then a delay such as 90, 1.5, 10m or 2 days")?;
            jobs.schedule(REMIND, key, Schedule::after(delay), &()).await?;
            Ok(format!("stored {key}"))
        }
        ("cron", &[_, key, ref pattern @ ..]) if !pattern.is_empty() => {
            let cron: Cron = pattern.join(" ").trim_matches(['"', '\'']).parse()?;
            jobs.declare(REMIND, key, 0, Schedule::cron(cron), &()).await?;
            Ok(format!("stored {key}"))
        }
        ("cancel", &[_, key]) => {
            if jobs.cancel(REMIND, key).await? == CancelOutcome::Gone {
                writeln!(io::stderr(), "note: no reminder {key} was waiting").ok();
            }
            Ok(format!("cancelled {key}"))
        }
        ("pause", &[_, key]) => act(jobs, key, Action::Pause, "paused").await,
        ("resume", &[_, key]) => act(jobs, key, Action::Resume, "resumed").await,
        ("now", &[_, key]) => act(jobs, key, Action::RunNow, "triggered").await,
        ("history", &[_, key]) => history(jobs, key).await,
        _ => Err(format!("expected {COMMANDS}").into()),
    }
}

async fn act(jobs: &Jobs, key: &str, action: Action, done: &str) -> Result<String, Box<dyn Error>> {
    match jobs.act(REMIND, key, action).await? {
        Acted::Changed | Acted::Unchanged => Ok(format!("{done} {key}")),
        Acted::WrongState(state) => Err(format!("the reminder is {}", state.as_str()).into()),
        Acted::NotFound => Err("there is no such reminder".into()),
        refused => Err(refused.to_string().into()),
    }
}

async fn history(jobs: &Jobs, key: &str) -> Result<String, Box<dyn Error>> {
    let (mut lines, mut next) = (Vec::new(), Some(History::of_job(REMIND, key)));
    while let Some(history) = next {
        let page = jobs.history(history).await?;
        lines.extend(page.runs().iter().map(|run| {
            let seconds = run.duration().unwrap_or_default().as_secs_f64();
            format!("was {key} {} {} {seconds:.6}s", run.due_time(), run.outcome())
        }));
        next = page.next();
    }
    if lines.is_empty() {
        writeln!(io::stderr(), "note: {key} has no history").ok();
    }
    Ok(lines.join("\n"))
}

fn parse_delay(text: &str) -> Option<Duration> {
    if let Ok(seconds) = text.parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    // jiff reads a comma as a decimal point, and so would take `1,000s` for one second.
    let span: Span = text.parse().ok().filter(|_| !text.contains(','))?;
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}
