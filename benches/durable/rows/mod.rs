//! The table: each row measures ours and the peers in turn, and takes the median of each.

mod footprint;
mod lookups;
mod ours;
mod over_time;
mod peers;
#[expect(dead_code, reason = "only the tests crash their server")]
#[path = "../../../tests/durable/server.rs"]
mod server;
mod sql;

use std::{env, time::Duration};

use actix_chime::durable::{JobName, Limit, Store};
use serde::{Deserialize, Serialize};
use server::Server;
use tempfile::TempDir;

fn rounds() -> usize {
    env::var("CHIME_ROUNDS").map_or(3, |it| it.parse().expect("CHIME_ROUNDS is a number"))
}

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

struct Place {
    location: String,
    folder: Option<TempDir>,
}

fn store(location: &str) -> Store {
    if location.contains("://") { Store::postgres(location) } else { Store::sqlite(location) }
}

impl Place {
    /// A store with its schema and no jobs.
    async fn new(server: Option<&Server>) -> Place {
        let place = Place::empty(server).await;
        ours::producer(&place).await.shutdown(MONTH).await;
        place
    }

    async fn empty(server: Option<&Server>) -> Place {
        match server {
            Some(server) => Place { location: server.database().await, folder: None },
            None => {
                let folder = tempfile::tempdir().unwrap();
                Place {
                    location: folder.path().join("jobs.db").display().to_string(),
                    folder: Some(folder),
                }
            }
        }
    }

    fn is_file(&self) -> bool {
        self.folder.is_some()
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

#[derive(Clone, Copy, PartialEq)]
enum Row {
    Run,
    Store,
    Start,
}

impl Row {
    fn name(self) -> &'static str {
        match self {
            Row::Run => "run",
            Row::Store => "store",
            Row::Start => "start",
        }
    }

    /// How many jobs a side gets.
    fn count(self, to_run: usize, to_store: usize) -> usize {
        match self {
            Row::Run => to_run,
            Row::Store => to_store,
            Row::Start => 200,
        }
    }

    /// On a new server, or a new file.
    async fn ours(self, is_postgres: bool, replicas: Option<usize>) -> f64 {
        let server = is_postgres.then(|| Server::start("", &[]));
        let (place, count) = (Place::new(server.as_ref()).await, self.count(200_000, 200_000));
        match self {
            Row::Run => ours::run_rate(&place, count, replicas, None).await,
            Row::Store => ours::store_rate(&place, count, None).await,
            Row::Start => ours::start_time(&place, count).await,
        }
    }

    async fn alone(self, name: &str, is_postgres: bool, replicas: Option<usize>) {
        let mut figures = Vec::new();
        for _ in 0..rounds() {
            figures.push(self.ours(is_postgres, replicas).await);
        }
        println!("{name:<22} {:>9.1}  {figures:.1?}", median(figures.clone()));
    }

    async fn against_peers(self, name: &str, target: f64) {
        peers::install();
        let mut sides: [Vec<f64>; 4] = Default::default();
        for _ in 0..rounds() {
            sides[0].push(self.ours(true, Some(1)).await);
            for (figures, (peer, to_run, to_store)) in sides[1..].iter_mut().zip(peers::PEERS) {
                figures.push(peers::measure(peer, self, self.count(to_run, to_store)).await);
            }
        }
        let [ours, others @ ..] = sides.clone().map(median);
        let is_time = self == Row::Start;
        let ratio =
            ours / others.into_iter().reduce(if is_time { f64::min } else { f64::max }).unwrap();
        let is_met = if is_time { ratio <= target } else { ratio >= target };
        let verdict = if is_met { "met" } else { "MISSED" };
        println!("{name:<22} {ours:>9.2}  {ratio:.2} of the best peer, target {target}: {verdict}");
        for (side, figures) in ["ours"].into_iter().chain(peers::PEERS.map(|it| it.0)).zip(sides) {
            println!("  {side:<20} {:>9.2}  {figures:.2?}", median(figures.clone()));
        }
    }
}

/// Jobs run a second in groups with this limit each, against the same jobs in no group.
async fn groups(name: &str, is_postgres: bool, limit: Limit) {
    let mut sides = [Vec::new(), Vec::new()];
    for _ in 0..rounds() {
        for (figures, limit) in sides.iter_mut().zip([Some(limit), None]) {
            let server = is_postgres.then(|| Server::start("", &[]));
            figures.push(
                ours::run_rate(&Place::new(server.as_ref()).await, 200_000, Some(1), limit).await,
            );
        }
    }
    let [grouped, plain] = sides.clone().map(median);
    let verdict = if grouped / plain >= 0.5 { "met" } else { "MISSED" };
    println!(
        "{name:<22} {grouped:>9.1}  {:.2} of ours without groups, target 0.5: {verdict}  {sides:.0?}",
        grouped / plain
    );
}

async fn measure(store: &str, wanted: impl Fn(&str) -> bool) {
    let (is_postgres, named) =
        (store == "postgres", |row: &str| Some(format!("{store}_{row}")).filter(|it| wanted(it)));
    for (row, target) in [(Row::Run, 1.25), (Row::Store, 2.5), (Row::Start, 0.8)] {
        match named(row.name()) {
            Some(name) if is_postgres && env::var_os("CHIME_ALONE").is_some() => {
                row.alone(&name, true, Some(1)).await
            }
            Some(name) if is_postgres => row.against_peers(&name, target).await,
            // Between two `Jobs` on a file, a start waits for the poll.
            Some(name) if row != Row::Start => row.alone(&name, false, Some(1)).await,
            _ => {}
        }
    }
    if let Some(name) = named("default_pool") {
        Row::Run.alone(&name, is_postgres, None).await;
    }
    for replicas in [1, 2, 4].into_iter().filter(|_| is_postgres) {
        if let Some(name) = named(&format!("replicas_{replicas}")) {
            Row::Run.alone(&name, true, Some(replicas)).await;
        }
    }
    let server = || is_postgres.then(|| Server::start("", &[]));
    for most in [1, 4] {
        if let Some(name) = named(&format!("groups_of_{most}")) {
            groups(&name, is_postgres, Limit::none().concurrency(most)).await;
        }
    }
    if let Some(name) = named("lookups") {
        lookups::measure(&name, server().as_ref()).await;
    }
    if let Some(name) = named("footprint") {
        let (kibibytes, millis) = footprint::compare(server().as_ref()).await;
        for (rounds, unit) in [(kibibytes, "KiB"), (millis, "ms to start")] {
            let (many, few) = rounds.into_iter().unzip();
            println!(
                "{name:<22} {:>9.1}  {unit} with a million jobs, {:.1} with a thousand",
                median(many),
                median(few)
            );
        }
    }
    if let Some(name) = named("migration") {
        println!(
            "{name:<22} {:>9.1}  s for a million jobs",
            over_time::migration(server().as_ref()).await
        );
    }
    if is_postgres && named("bloat").is_some() {
        over_time::bloat().await;
    }
}

pub fn main() {
    actix::System::new().block_on(async {
        if let Ok(location) = env::var(footprint::PROBE) {
            return footprint::probe(&location).await;
        }
        let filters = Vec::from_iter(env::args().skip(1).filter(|it| !it.starts_with('-')));
        let wanted = |name: &str| filters.is_empty() || filters.iter().any(|it| name.contains(it));
        for store in ["sqlite", "postgres"] {
            measure(store, wanted).await;
        }
    });
}
