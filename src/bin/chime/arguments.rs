//! The commands and their options.

use std::time::Duration;

use actix_chime::{
    Dialect,
    durable::{JobState, Query},
    jiff::{Span, SpanRelativeTo, Timestamp},
};
use clap::{Args, Parser, Subcommand, builder::NonEmptyStringValueParser};

/// See and steer the stored jobs of actix-chime. It runs no jobs.
///
/// It exits with 0 on success, with 1 if something needs a person or no job was found or changed, and with 2 on an error.
#[derive(Parser)]
#[command(name = "chime", version)]
pub struct Arguments {
    /// A SQLite file, or whatever psql connects with
    #[arg(long, global = true, env = "CHIME_STORE", hide_env_values = true)]
    pub store: Option<String>,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Look(Look),
    #[command(flatten)]
    Steer(Steer),
    /// Create the store, or upgrade it to this release. No other command changes its schema
    Migrate,
    /// Try a cron pattern or a recurrence rule. It needs no store
    Next(Next),
    /// Serve the dashboard to this machine, and print its link
    Serve(Serve),
}

#[derive(Subcommand)]
pub enum Look {
    /// Say what needs a person, worst first
    Health,
    /// List jobs
    Jobs {
        name: Option<String>,
        #[command(flatten)]
        filter: Filter,
        /// The most to list
        #[arg(long, default_value_t = 100)]
        limit: usize,
    },
    /// Show one job: its schedule, payload, steps and result, and why it waits
    Show { name: String, key: String },
    /// List the attempts of a name or of one job, newest first
    History {
        name: String,
        key: Option<String>,
        /// The most to list
        #[arg(long, default_value_t = 20)]
        limit: usize,
    },
    /// List the processes that use the store, and those that have died in the last day
    Replicas,
}

#[derive(Subcommand)]
pub enum Steer {
    /// Store a job that runs once
    Enqueue(Enqueue),
    /// Send a signal to a workflow
    Signal {
        name: String,
        key: String,
        signal: String,
        /// As JSON
        #[arg(default_value = "null", allow_negative_numbers = true)]
        value: String,
        /// The job ignores a later signal with the same id
        #[arg(long)]
        id: Option<String>,
    },
    /// Run jobs now. A repeating one gets one more run
    Run(Selection),
    /// Run kept failures again
    Retry(Selection),
    /// Drop kept failures. A repeating job keeps its schedule
    Dismiss(Selection),
    /// Remove unfinished jobs, and tell their attempts to stop
    Cancel(Selection),
    /// Pause a job, a name, a group or everything
    Pause(PauseTarget),
    /// End such a pause
    Resume(PauseTarget),
    /// Run a repeating job's past occurrences
    Backfill(Backfill),
    /// List the limits, or set or clear one
    Limit(LimitChange),
    /// List the messages that the inbox has refused, and the signals that no job received
    Refused {
        /// Delete those that are listed
        #[arg(long)]
        dismiss: bool,
        /// Do not ask
        #[arg(long, short, requires = "dismiss")]
        yes: bool,
    },
}

#[derive(Args, Default, PartialEq)]
pub struct Filter {
    /// scheduled, running, waiting, retrying, paused, failed or finished; or failures, declared or stopping
    #[arg(long, value_parser = |text: &str| state(text).map(Box::new))]
    state: Option<Box<Query>>,
    #[arg(long)]
    group: Option<String>,
    /// Any part of the key
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    find: Option<String>,
    /// Any part of the latest error
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    error: Option<String>,
}

impl Filter {
    /// `base` holds unless a state is given.
    pub fn query(&self, base: Query, name: Option<&str>) -> Query {
        let query =
            name.into_iter().fold(self.state.as_deref().cloned().unwrap_or(base), Query::name);
        let query = self.group.iter().fold(query, Query::group);
        let query = self.find.iter().fold(query, Query::key_containing);
        self.error.iter().fold(query, Query::error_containing).without_payloads()
    }
}

#[derive(Args)]
pub struct Selection {
    pub name: Option<String>,
    /// With this, one job is changed at once. Without, all that match are previewed first
    #[arg(conflicts_with_all = ["state", "group", "find", "error"])]
    pub key: Option<String>,
    #[command(flatten)]
    pub filter: Filter,
    /// Every job, if no name and no filter is given
    #[arg(long, conflicts_with = "name")]
    pub all: bool,
    /// Do not ask
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Args)]
pub struct PauseTarget {
    #[arg(required_unless_present_any = ["group", "all"])]
    pub name: Option<String>,
    #[arg(conflicts_with = "group")]
    pub key: Option<String>,
    #[arg(long)]
    pub group: Option<String>,
    /// Everything
    #[arg(long, conflicts_with_all = ["name", "group"])]
    pub all: bool,
    /// The own pause of each job that is stored now, and not that of the name or the group
    #[arg(long, conflicts_with = "key")]
    pub each: bool,
    /// Do not ask
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Args)]
pub struct Enqueue {
    pub name: String,
    pub key: String,
    /// As JSON
    #[arg(default_value = "null", allow_negative_numbers = true)]
    pub payload: String,
    /// When it is due, such as 2027-03-27T14:30Z
    #[arg(long, value_parser = time, conflicts_with = "after")]
    pub at: Option<Timestamp>,
    /// How long from now, such as 90s or 2h
    #[arg(long, value_parser = duration)]
    pub after: Option<Duration>,
    #[arg(long)]
    pub group: Option<String>,
    /// Lower goes first
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    pub priority: i8,
    /// Replace a job that has this name and key
    #[arg(long)]
    pub replace: bool,
}

#[derive(Args)]
pub struct Backfill {
    pub name: String,
    pub key: String,
    /// Such as 2027-03-27T00:00Z
    #[arg(long, value_parser = time, required_unless_present = "stop")]
    pub from: Option<Timestamp>,
    /// Inclusive. The default is now
    #[arg(long, value_parser = time)]
    pub to: Option<Timestamp>,
    /// At most one run in this time
    #[arg(long, value_parser = duration, default_value = "1s")]
    pub pace: Duration,
    /// End the backfill that is under way
    #[arg(long, conflicts_with_all = ["from", "to"])]
    pub stop: bool,
    /// Do not ask
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Args)]
pub struct LimitChange {
    pub name: Option<String>,
    /// For this group, and not for all of the name's jobs together
    #[arg(long, requires = "name")]
    pub group: Option<String>,
    /// For each group
    #[arg(long, requires = "name", conflicts_with = "group")]
    pub each_group: bool,
    /// The most that run at once
    #[arg(long, requires = "name")]
    pub concurrency: Option<u32>,
    /// The most that start in a second
    #[arg(long, requires = "name")]
    pub per_second: Option<f64>,
    /// How many may start together under that rate
    #[arg(long, requires = "per_second")]
    pub burst: Option<u32>,
    /// Go back to the declared limit
    #[arg(long, requires = "name", conflicts_with_all = ["concurrency", "per_second"])]
    pub clear: bool,
    /// Do not ask
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Args)]
pub struct Next {
    /// In quotes
    pub schedule: String,
    /// For times that name no zone
    #[arg(long, default_value = "UTC")]
    pub zone: String,
    /// Whose rules the pattern follows, such as crontab or quartz
    #[arg(long)]
    pub dialect: Option<Dialect>,
    /// The default is now
    #[arg(long, value_parser = time)]
    pub after: Option<Timestamp>,
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub count: u16,
}

#[derive(Args)]
pub struct Serve {
    /// On 127.0.0.1. With 0, any that is free
    #[arg(long, default_value_t = 8080)]
    pub port: u16,
    /// Leave out payloads, results and the values of steps
    #[arg(long)]
    pub hide_payloads: bool,
}

fn state(text: &str) -> Result<Query, &'static str> {
    match &*text.trim().to_lowercase() {
        "failures" => Ok(Query::failures()),
        "declared" => Ok(Query::declared()),
        "stopping" => Ok(Query::stopping()),
        word => JobState::ALL
            .iter()
            .find(|it| it.as_str() == word)
            .map(|&it| Query::in_state(it))
            .ok_or("there is no such state"),
    }
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    text.trim()
        .parse()
        .map_err(|_| "a time needs its offset, as in 2027-03-27T14:30Z or 2027-03-27T14:30+01:00")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    // jiff reads a comma as a decimal point, and so would take `1,000s` for one second.
    let span = text.trim().to_lowercase().parse::<Span>().ok().filter(|_| !text.contains(','));
    let duration = span
        .and_then(|it| it.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok());
    duration.ok_or("a duration needs its unit, as in 90s, 5m or 2 days")
}
