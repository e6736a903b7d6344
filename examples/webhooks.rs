//! Webhooks for many tenants: each gets its turn, and the limits hold for all copies together.
//!
//! ```text
//! cargo run --all-features --example webhooks -- hooks.db --per-tenant 2 --rate 50
//! ```
//!
//! It reads lines `send TENANT KEY MILLIS`, and prints `stored KEY` once that is committed. Each job
//! sleeps for MILLIS, between `began TENANT KEY` and `ended TENANT KEY`. When its input ends it goes
//! on, until Ctrl-C or SIGTERM.

mod console;

use std::{
    error::Error,
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use actix_chime::{
    JobResult, Schedule, TimerActor, Timers,
    durable::{JobName, Jobs, Limit, LimitFor, Run, Store},
};

/// The key that was given, and how many milliseconds the call takes.
type Call = (String, u32);

const WEBHOOK: JobName<Call> = JobName::new("webhook");

/// A dead process's share of the limits comes back this long after it last renewed its jobs.
const LEASE: Duration = Duration::from_secs(5);

const USAGE: &str = "usage: webhooks FILE | postgres://URL [--per-tenant N] [--rate PER_SECOND]
then type `send TENANT KEY MILLIS`";

#[derive(Default)]
struct Settings {
    store: Option<String>,
    per_tenant: Limit,
    total: Limit,
}

fn main() -> ExitCode {
    run(std::env::args_os().skip(1).map(|it| it.to_string_lossy().into_owned()))
}

/// Serves webhooks until a signal comes.
pub fn run(arguments: impl Iterator<Item = String>) -> ExitCode {
    let (store, per_tenant, total) = match parse(arguments) {
        Ok(Settings { store: Some(store), per_tenant, total }) => (store, per_tenant, total),
        other => {
            eprintln!("error: {}\n{USAGE}", other.err().unwrap_or("there is no store"));
            return ExitCode::from(2);
        }
    };
    console::serve(send, async {
        let timers = TimerActor::builder().start()?;
        let jobs = Jobs::builder(&timers, Store::from_location(&store))
            .lease(LEASE)
            .limit(WEBHOOK, LimitFor::EachGroup, per_tenant)
            .limit(WEBHOOK, LimitFor::Name, total)
            .handler(WEBHOOK, move |run| deliver(timers.clone(), run));
        Ok(jobs.start().await?)
    })
}

fn parse(mut arguments: impl Iterator<Item = String>) -> Result<Settings, &'static str> {
    let mut settings = Settings::default();
    while let Some(argument) = arguments.next() {
        let (flag, joined) =
            argument.split_once('=').map_or((&*argument, None), |(flag, it)| (flag, Some(it)));
        let mut value =
            || joined.map(String::from).or_else(|| arguments.next()).unwrap_or_default();
        match flag {
            "--per-tenant" => {
                let most =
                    value().trim().parse().map_err(|_| "--per-tenant takes a whole number")?;
                settings.per_tenant = Limit::none().concurrency(most);
            }
            "--rate" => {
                let rate: f64 = value().trim().parse().map_err(|_| "--rate takes a number")?;
                // A tenth of a second's worth keeps up with the rate, and spreads the calls evenly.
                settings.total = Limit::none().rate(rate, (rate / 10.0).max(1.0) as u32);
            }
            _ if flag.starts_with('-') => return Err("there is no such option"),
            _ if settings.store.is_some() => return Err("there is more than one store"),
            _ => settings.store = Some(argument),
        }
    }
    Ok(settings)
}

async fn send(jobs: &Jobs, words: &[&str]) -> Result<String, Box<dyn Error>> {
    match *words {
        [verb, tenant, key, millis] if verb.eq_ignore_ascii_case("send") => {
            let call = (key.into(), millis.parse().map_err(|_| "MILLIS is a whole number")?);
            // Two tenants may use the same key.
            jobs.schedule(
                WEBHOOK,
                &format!("{tenant} {key}"),
                Schedule::after(Duration::ZERO).group(tenant),
                &call,
            )
            .await?;
            Ok(format!("stored {key}"))
        }
        _ => Err("expected `send TENANT KEY MILLIS`, each one word".into()),
    }
}

async fn deliver(timers: Timers, run: Run<Call>) -> JobResult {
    let (tenant, (key, millis)) = (run.group().unwrap_or_default(), run.payload());
    writeln!(io::stdout(), "began {tenant} {key}")?;
    timers.sleep(Duration::from_millis((*millis).into())).await;
    Ok(writeln!(io::stdout(), "ended {tenant} {key}")?)
}
