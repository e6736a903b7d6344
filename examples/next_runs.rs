//! Prints the next runs of a cron pattern, each in UTC and then in local time.
//!
//! ```text
//! $ cargo run --example next_runs -- '30 2 * * *' Europe/Berlin 2027-03-27T12:00:00Z 2
//! 2027-03-28T01:00:00Z  Sun 2027-03-28 03:00:00 +02:00 CEST
//! 2027-03-29T00:30:00Z  Mon 2027-03-29 02:30:00 +02:00 CEST
//! ```

use std::{
    env,
    error::Error,
    io::{self, ErrorKind, Write},
    process::ExitCode,
};

use actix_chime::Cron;
use jiff::Timestamp;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(reason) => {
            eprintln!("next_runs: {reason}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let args: Vec<_> =
        env::args_os().skip(1).map(|arg| arg.to_string_lossy().into_owned()).collect();
    let [pattern, zone, after, count] = &args[..] else {
        return Err("expected PATTERN ZONE AFTER COUNT, with the pattern in quotes".into());
    };
    let cron = Cron::new(pattern, zone)?;
    let after: Timestamp = after
        .parse()
        .map_err(|why| format!("AFTER must be a time such as 2027-03-27T12:00:00Z: {why}"))?;
    let count: usize =
        count.parse().map_err(|why| format!("COUNT must be a whole number: {why}"))?;
    if cron.next_after(after).is_none() {
        return Err(format!("`{cron}` has no runs after {after}").into());
    }

    let mut out = io::stdout().lock();
    let printed = cron.runs_after(after).take(count).try_for_each(|run| {
        writeln!(out, "{}  {}", run.timestamp(), run.strftime("%a %F %T %:z %Z"))
    });
    match printed {
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        printed => Ok(printed?),
    }
}
