//! Prints the next runs of a schedule, each in UTC and then in local time. What the schedule means,
//! and any warnings, go to standard error.
//!
//! ```text
//! next_runs [--dialect NAME] [--except DATE,DATE...] [--holidays FILE] TEXT ZONE AFTER COUNT
//!
//! $ cargo run --example next_runs -- '30 2 * * *' Europe/Berlin 2027-03-27T12:00:00Z 2
//! At 02:30, every day (Europe/Berlin)
//! 2027-03-28T01:00:00Z  Sun 2027-03-28 03:00:00 +02:00 CEST
//! 2027-03-29T00:30:00Z  Mon 2027-03-29 02:30:00 +02:00 CEST
//! ```
//!
//! TEXT is a cron pattern, or lines such as `DTSTART:20270316T090000` and
//! `RRULE:FREQ=WEEKLY;INTERVAL=2`. Times that name no zone are in ZONE.

use std::{
    env,
    error::Error,
    fs,
    io::{self, ErrorKind, Write},
    process::ExitCode,
};

use actix_chime::{Calendar, Dialect, Exclusions};
use jiff::Timestamp;

const USAGE: &str = "expected [--dialect NAME] [--except DATE,DATE...] [--holidays FILE] TEXT \
                     ZONE AFTER COUNT, with the text in quotes";

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(reason) => {
            eprintln!("next_runs: {reason}");
            ExitCode::FAILURE
        }
    }
}

#[derive(Default)]
struct Arguments {
    dialect: Option<Dialect>,
    exclusions: Vec<Exclusions>,
    others: Vec<String>,
}

fn arguments() -> Result<Arguments, Box<dyn Error>> {
    let mut parsed = Arguments::default();
    let mut args = env::args_os().skip(1).map(|arg| arg.to_string_lossy().into_owned());
    while let Some(arg) = args.next() {
        if !arg.starts_with("--") {
            parsed.others.push(arg);
            continue;
        }
        let (option, value) = match arg.split_once('=') {
            Some((option, value)) => (option, Some(value.to_owned())),
            None => (&*arg, args.next()),
        };
        match (option, value) {
            ("--dialect", Some(name)) => parsed.dialect = Some(name.parse()?),
            ("--except", Some(list)) => parsed.exclusions.push(list.parse()?),
            ("--holidays", Some(path)) => {
                let ics = fs::read(&path).map_err(|why| format!("cannot read {path}: {why}"))?;
                parsed.exclusions.push(Exclusions::new().holidays(ics)?);
            }
            _ => return Err(format!("`{arg}` is not understood: {USAGE}").into()),
        }
    }
    Ok(parsed)
}

fn run() -> Result<(), Box<dyn Error>> {
    let Arguments { dialect, exclusions, others } = arguments()?;
    let [text, zone, after, count] = &others[..] else { return Err(USAGE.into()) };
    let calendar = match dialect {
        Some(dialect) => Calendar::with_dialect(text, zone, dialect),
        None => Calendar::new(text, zone),
    }?;
    let calendar = exclusions.into_iter().try_fold(calendar, Calendar::except)?;
    let after: Timestamp = after
        .parse()
        .map_err(|why| format!("AFTER must be a time such as 2027-03-27T12:00:00Z: {why}"))?;
    let count: usize =
        count.parse().map_err(|why| format!("COUNT must be a whole number: {why}"))?;

    eprintln!("{}", calendar.describe());
    for warning in calendar.warnings() {
        eprintln!("warning: {warning}");
    }
    if calendar.next_after(after).is_none() {
        return Err(format!("the schedule has no runs after {after}").into());
    }

    let mut out = io::stdout().lock();
    let printed = calendar.runs_after(after).take(count).try_for_each(|run| {
        writeln!(out, "{}  {}", run.timestamp(), run.strftime("%a %F %T %:z %Z"))
    });
    match printed {
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        printed => Ok(printed?),
    }
}
