//! The table: each row measures ours and its baseline in turn, and takes the median of each.

mod baseline;
mod footprint;
mod ours;
#[expect(dead_code, reason = "only the tests crash their server")]
#[path = "../../../tests/durable/server.rs"]
mod server;

use std::{env, time::Duration};

use actix_chime::durable::{JobName, Store};
use serde::{Deserialize, Serialize};
use server::Server;
use tempfile::TempDir;

const ROUNDS: usize = 3;

/// How long one side of a throughput row runs.
const SPAN: Duration = Duration::from_millis(1500);

/// The callers that store at once.
const CALLERS: usize = 2048;

/// A PostgreSQL baseline is tried with each of these numbers of connections, and its best counts.
const CONNECTIONS: [usize; 3] = [2, 8, 32];

const MONTH: Duration = Duration::from_secs(30 * 86_400);

const JOB: JobName<Reminder> = JobName::new("remind");

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Reminder {
    user: u64,
    text: String,
}

fn reminder(user: u64) -> Reminder {
    Reminder { user, text: "Your trial ends tomorrow".into() }
}

/// A new store with its schema and no jobs.
struct Place {
    location: String,
    folder: Option<TempDir>,
}

fn store(location: &str) -> Store {
    if location.contains("://") { Store::postgres(location) } else { Store::sqlite(location) }
}

impl Place {
    async fn new(server: Option<&Server>) -> Place {
        let place = match server {
            Some(server) => Place { location: server.database().await, folder: None },
            None => {
                let folder = tempfile::tempdir().unwrap();
                Place {
                    location: folder.path().join("jobs.db").display().to_string(),
                    folder: Some(folder),
                }
            }
        };
        ours::create(&place).await;
        place
    }

    fn is_file(&self) -> bool {
        self.folder.is_some()
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn p99(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    assert!(values[0] >= 0.0, "a job started early");
    values[values.len() * 99 / 100]
}

enum Target {
    AtLeast(f64),
    AtMost(f64),
}

fn print_row(name: &str, rounds: Vec<(f64, f64)>, unit: &str, target: Target) {
    let (ours, baseline) = rounds.into_iter().unzip();
    let (ours, baseline) = (median(ours), median(baseline));
    let ratio = ours / baseline;
    let (target, met) = match target {
        Target::AtLeast(least) => (format!(">= {least}"), ratio >= least),
        Target::AtMost(most) => (format!("<= {most}"), ratio <= most),
    };
    let verdict = if met { "met" } else { "MISSED" };
    println!(
        "{name:<20} {ours:>10.1} {baseline:>10.1} {unit:<7} {ratio:>7.3} {target:>7}  {verdict}"
    );
}

/// The best rate of a baseline, over the numbers of connections that the store can use.
async fn best(server: Option<&Server>, rate: impl AsyncFn(&Place, usize) -> f64) -> f64 {
    let mut best = 0.0_f64;
    for &connections in if server.is_some() { &CONNECTIONS[..] } else { &[1] } {
        best = best.max(rate(&Place::new(server).await, connections).await);
    }
    best
}

async fn measure(store: &str, wanted: impl Fn(&str) -> bool) {
    let names =
        ["store", "run", "lateness", "memory", "startup"].map(|row| format!("{store}_{row}"));
    let [storing, running, lateness, memory, startup] = &names;
    if !names.iter().any(|name| wanted(name)) {
        return;
    }
    let server = (store == "postgres").then(|| Server::start("", &[]));
    let (server, mut rounds) = (server.as_ref(), Vec::new());
    if wanted(storing) {
        for _ in 0..ROUNDS {
            let ours = ours::store_rate(&Place::new(server).await).await;
            rounds.push((ours, best(server, baseline::store_rate).await));
        }
        print_row(storing, rounds.split_off(0), "jobs/s", Target::AtLeast(10.0));
    }
    if wanted(running) {
        for _ in 0..ROUNDS {
            let ours = ours::run_rate(&Place::new(server).await).await;
            rounds.push((ours, best(server, baseline::run_rate).await));
        }
        print_row(running, rounds.split_off(0), "jobs/s", Target::AtLeast(3.0));
    }
    if wanted(lateness) {
        for round in 0..ROUNDS {
            let mut random = fastrand::Rng::with_seed(round as u64);
            let delays =
                Vec::from_iter((0..500).map(|_| Duration::from_micros(random.u64(..2_000_000))));
            let ours = ours::lateness(&Place::new(server).await, &delays).await;
            let polled = baseline::lateness(&Place::new(server).await, &delays).await;
            rounds.push((p99(ours), p99(polled)));
        }
        print_row(lateness, rounds.split_off(0), "ms p99", Target::AtMost(0.1));
    }
    if wanted(memory) || wanted(startup) {
        let (kibibytes, millis) = footprint::compare(server).await;
        print_row(memory, kibibytes, "KiB", Target::AtMost(1.5));
        print_row(startup, millis, "ms", Target::AtMost(1.5));
    }
}

pub fn main() {
    actix::System::new().block_on(async {
        if let Ok(location) = env::var(footprint::PROBE) {
            return footprint::probe(&location).await;
        }
        let filter =
            env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
        println!(
            "{:<20} {:>10} {:>10} {:<7} {:>7} {:>7}",
            "row", "ours", "baseline", "unit", "ratio", "target"
        );
        for store in ["sqlite", "postgres"] {
            measure(store, |name| name.contains(&filter)).await;
        }
    });
}
