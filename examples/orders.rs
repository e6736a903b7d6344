//! Orders as workflows: they reserve, charge and wait for the warehouse, through any crash.
//!
//! ```text
//! cargo run --features sqlite,postgres --example orders -- orders.db --patience 30
//! cargo run --features sqlite,postgres --example orders -- postgres://user:password@localhost/app
//! ```
//!
//! It reads these lines:
//!
//! - `order ID` prints `stored ID` once that is committed. Each of the order's steps prints `step ID NAME`. If it is
//!   not shipped within the patience, which is three days by default, it is refunded.
//! - `ship ID` tells the order, and prints `signalled ID`.
//! - `report ID N` prints `stored ID`, and adds up the results of N children.
//! - `result ID` prints `result ID shipped`, `result ID refunded` or `result ID SUM`, once there is a result.
//!
//! When its input ends it goes on, until Ctrl-C or SIGTERM.

mod console;

use std::{
    error::Error,
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use actix_chime::{
    JobResult, Schedule, TimerActor,
    durable::{JobName, Jobs, MAX_CHILDREN, ResultError, Run, Signal, SignalName, Store},
};

/// The payload is how long to wait for the warehouse.
const ORDER: JobName<Duration, String> = JobName::new("order").with_output();
const SHIPPED: SignalName<()> = SignalName::new("shipped");
const REPORT: JobName<usize, usize> = JobName::new("report").with_output();
const PART: JobName<usize, usize> = JobName::new("part").with_output();

const PATIENCE: Duration = Duration::from_secs(3 * 86_400);

/// A dead process's orders are taken over this long after it last renewed them.
const LEASE: Duration = Duration::from_secs(5);

const COMMANDS: &str = "`order ID`, `ship ID`, `report ID N` or `result ID`, with a one-word ID";

async fn order(run: Run<Duration>) -> JobResult<String> {
    step(&run, "reserve").await?;
    step(&run, "charge").await?;
    if run.wait("warehouse", SHIPPED).timeout(*run.payload()).await.is_some() {
        step(&run, "mail").await?;
        return Ok("shipped".into());
    }
    step(&run, "refund").await?;
    step(&run, "release").await?;
    Ok("refunded".into())
}

/// A real step would call a service here, and give it `step.id()` as the idempotency key.
async fn step(run: &Run<Duration>, name: &str) -> JobResult {
    run.step(name, async |_| Ok(writeln!(io::stdout(), "step {} {name}", run.key())?)).await
}

async fn report(run: Run<usize>) -> JobResult<usize> {
    let parts = run.start_all("parts", PART, 1..=*run.payload()).await;
    run.wait("sum", parts.all()).await.into_iter().sum()
}

fn main() -> ExitCode {
    run(std::env::args_os().skip(1).map(|it| it.into_string().unwrap_or_default()))
}

/// Serves orders until a signal comes.
pub fn run(arguments: impl Iterator<Item = String>) -> ExitCode {
    let Some((store, patience)) = parse(arguments) else {
        eprintln!("usage: orders FILE | postgres://URL [--patience SECONDS]\nthen type {COMMANDS}");
        return ExitCode::from(2);
    };
    console::serve(async |jobs, words| apply(jobs, words, patience).await, async {
        let timers = TimerActor::builder().start()?;
        let jobs = Jobs::builder(&timers, Store::from_location(&store))
            .lease(LEASE)
            .handler(ORDER, order)
            .handler(REPORT, report)
            .handler(PART, async |run| Ok(*run.payload()));
        Ok(jobs.start().await?)
    })
}

fn parse(mut arguments: impl Iterator<Item = String>) -> Option<(String, Duration)> {
    let seconds = |text: &str| Duration::try_from_secs_f64(text.trim().parse().ok()?).ok();
    let (mut store, mut patience) = (None, PATIENCE);
    while let Some(argument) = arguments.next() {
        match argument.split_once('=') {
            Some(("--patience", value)) => patience = seconds(value)?,
            _ if argument == "--patience" => patience = seconds(&arguments.next()?)?,
            _ if argument.is_empty() || argument.starts_with('-') || store.is_some() => {
                return None;
            }
            _ => store = Some(argument),
        }
    }
    Some((store?, patience))
}

async fn apply(jobs: &Jobs, words: &[&str], patience: Duration) -> Result<String, Box<dyn Error>> {
    let now = Schedule::after(Duration::ZERO);
    match (words[0].to_lowercase().as_str(), &words[1..]) {
        ("order", &[id]) => {
            // An order that is sent twice must not be charged twice.
            jobs.schedule_if_absent(ORDER, id, now, &patience).await?;
            Ok(format!("stored {id}"))
        }
        ("ship", &[id]) => {
            jobs.signal(&Signal::new(ORDER, id, SHIPPED, &())?.id("parcel")?).await?;
            Ok(format!("signalled {id}"))
        }
        ("report", &[id, parts]) => {
            let parts = parts.parse().ok().filter(|&parts| parts <= MAX_CHILDREN);
            let parts =
                parts.ok_or_else(|| format!("N must be a whole number up to {MAX_CHILDREN}"))?;
            jobs.schedule(REPORT, id, now, &parts).await?;
            Ok(format!("stored {id}"))
        }
        ("result", &[id]) => {
            // It may take days, and the answers to later lines must not wait for it.
            actix::spawn(print_result(jobs.clone(), id.into()));
            Ok(String::new())
        }
        _ => Err(format!("expected {COMMANDS}").into()),
    }
}

async fn print_result(jobs: Jobs, id: String) {
    let result = match jobs.await_result(ORDER, &id, Duration::MAX).await {
        Err(ResultError::NotFound) => {
            jobs.await_result(REPORT, &id, Duration::MAX).await.map(|sum| sum.to_string())
        }
        result => result,
    };
    let answer = result.map(|result| format!("result {id} {result}"));
    console::report(answer.map_err(|error| format!("result {id}: {error}")));
}
