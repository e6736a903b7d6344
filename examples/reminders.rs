//! Reminders that outlive the process, and run once however many copies of it there are.
//!
//! ```text
//! cargo run --all-features --example reminders -- reminders.db
//! cargo run --all-features --example reminders -- postgres://user:password@localhost/app
//! ```
//!
//! It reads the lines `add KEY SECONDS`, `cron KEY PATTERN` and `cancel KEY`. It prints
//! `stored KEY` or `cancelled KEY` once that is committed, and `ran KEY DUE` when a reminder runs.
//! When its input ends it goes on, until Ctrl-C or SIGTERM.

use std::{
    error::Error,
    io::{self, BufRead, Write},
    process::ExitCode,
    thread,
    time::Duration,
};

use actix_chime::{
    Cron, Schedule, TimerActor,
    durable::{JobName, Jobs, Run, Store},
};
use futures::StreamExt;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};

const REMIND: JobName<()> = JobName::new("remind");

/// A dead process's reminders are taken over this long after it last renewed them.
const LEASE: Duration = Duration::from_secs(5);

const GRACE: Duration = Duration::from_secs(5);

/// Lines that are under way together share a commit.
const LINES_AT_ONCE: usize = 256;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).map(|it| it.into_string()).collect();
    let [Ok(store)] = &arguments[..] else {
        eprintln!("usage: reminders FILE | postgres://URL");
        return ExitCode::from(2);
    };
    run(store)
}

/// Serves reminders from a file or a URL until a signal comes.
pub fn run(store: &str) -> ExitCode {
    let store = if store.contains("://") { Store::postgres(store) } else { Store::sqlite(store) };
    match actix::System::new().block_on(serve(store)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn serve(store: Store) -> Result<(), Box<dyn Error>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let timers = TimerActor::builder().start()?;
    let jobs = Jobs::builder(&timers, store)
        .lease(LEASE)
        .blocking_handler(REMIND, |run: Run<()>| {
            Ok(writeln!(io::stdout(), "ran {} {}", run.key(), run.due_time())?)
        })
        .start()
        .await?;

    let mut lines = read_lines();
    let answers = futures::stream::poll_fn(|cx| lines.poll_recv(cx))
        .map(|line| obey(&jobs, line))
        .buffered(LINES_AT_ONCE);
    let reading = async {
        answers.for_each(async |answer| report(answer)).await;
        std::future::pending::<()>().await;
    };
    tokio::select! {
        () = reading => {}
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    jobs.shutdown(GRACE).await;
    Ok(())
}

/// Reading blocks, so it has a thread of its own.
fn read_lines() -> mpsc::Receiver<Vec<u8>> {
    let (sender, lines) = mpsc::channel(LINES_AT_ONCE);
    thread::spawn(move || {
        let input = io::stdin().lock().split(b'\n').map_while(Result::ok);
        input
            .filter(|line| !line.trim_ascii().is_empty())
            .try_for_each(|it| sender.blocking_send(it))
    });
    lines
}

async fn obey(jobs: &Jobs, line: Vec<u8>) -> Result<String, String> {
    let line = String::from_utf8(line).map_err(|_| "a line is not UTF-8")?;
    // Some editors begin a file with a byte order mark.
    let words: Vec<_> = line.trim_start_matches('\u{feff}').split_whitespace().collect();
    apply(jobs, &words).await.map_err(|error| format!("{}: {error}", words.join(" ")))
}

async fn apply(jobs: &Jobs, words: &[&str]) -> Result<String, Box<dyn Error>> {
    let verb = words.first().map(|verb| verb.to_lowercase()).unwrap_or_default();
    match (verb.as_str(), words) {
        ("add", &[_, key, seconds]) => {
            let delay = seconds.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
            let delay = delay.ok_or("SECONDS is not a number of seconds, or is out of range")?;
            jobs.schedule(REMIND, key, Schedule::after(delay), &()).await?;
            Ok(format!("stored {key}"))
        }
        ("cron", &[_, key, ref pattern @ ..]) if !pattern.is_empty() => {
            let cron: Cron = pattern.join(" ").parse()?;
            jobs.declare(REMIND, key, 0, Schedule::cron(cron), &()).await?;
            Ok(format!("stored {key}"))
        }
        ("cancel", &[_, key]) => {
            jobs.cancel(REMIND, key).await?;
            Ok(format!("cancelled {key}"))
        }
        _ => Err("expected `add KEY SECONDS`, `cron KEY PATTERN` or `cancel KEY`".into()),
    }
}

fn report(answer: Result<String, String>) {
    // With nobody left to read the answers, the reminders still matter.
    match answer {
        Ok(answer) => writeln!(io::stdout(), "{answer}").ok(),
        Err(error) => writeln!(io::stderr(), "error: {error}").ok(),
    };
}
