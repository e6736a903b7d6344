//! The table of rows.

mod compare;
mod far;
#[path = "../peers/src/flows.rs"]
mod flows;
mod footprint;
mod lookups;
mod ours;
mod over_time;
mod peers;
#[expect(dead_code, reason = "only the tests crash their server")]
#[path = "../../../tests/durable/server.rs"]
mod server;
mod sql;
#[path = "../peers/src/work.rs"]
mod work;
mod workflows;

use std::{env, time::Duration};

use actix_chime::durable::{JobName, Limit, Store};
use compare::Row;
use ours::{Setup, Via};
use serde::{Deserialize, Serialize};
use server::Server;
use tempfile::TempDir;
use tracing_subscriber::{filter::LevelFilter, layer::SubscriberExt};
use work::Load;

const MONTH: Duration = Duration::from_secs(30 * 86_400);

const JOB: JobName<Reminder> = JobName::new("remind");

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Reminder {
    user: usize,
    text: String,
}

fn reminder(user: usize) -> Reminder {
    Reminder { user, text: Load::Empty.text(user) }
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

async fn measure(store: &str, wanted: impl Fn(&str) -> bool) {
    let is_postgres = store == "postgres";
    let named = |row: &str| Some(format!("{store}_{row}")).filter(|it| wanted(it));
    let begins = |row: &str| named(row).inspect(|name| println!("{name}")).is_some();
    let (service, empty) = (Setup::of(Load::Service), Setup::of(Load::Empty));
    for (name, row, setup, target) in [
        ("service_run", Row::Run, service, 1.5),
        ("service_store", Row::Store, service, 7.0),
        ("empty_run", Row::Run, empty, 1.25),
        ("empty_store", Row::Store, empty, 1.5),
        ("start", Row::Start, empty, 0.8),
    ] {
        // Between two `Jobs` on a file, a start waits for the poll.
        match (is_postgres || row != Row::Start) && begins(name) {
            true if is_postgres => row.against_peers(setup.load, target).await,
            true => row.alone(setup, false).await,
            false => {}
        }
    }
    for (name, setup, target) in [
        ("groups", Setup { limit: Some(Limit::none().concurrency(1)), ..service }, 0.6),
        ("names", Setup { names: 1000, ..service }, 0.8),
        ("spans", Setup { via: Via::CallsInSpans, ..service }, 0.8),
        ("enqueue", Setup { via: Via::Enqueue { is_applied: true }, ..service }, 0.8),
        ("full_inbox", Setup { via: Via::Enqueue { is_applied: false }, ..service }, 0.8),
        ("far", Setup { is_far: true, ..service }, 0.8),
    ] {
        if (is_postgres || !matches!(setup.via, Via::Enqueue { .. }) && !setup.is_far)
            && begins(name)
        {
            // A span is real only if something subscribes to it.
            let subscriber = tracing_subscriber::registry().with(LevelFilter::INFO);
            let _spans = (setup.via == Via::CallsInSpans)
                .then(|| tracing::subscriber::set_default(subscriber));
            Row::Run.against_plain(setup, is_postgres, target).await;
        }
    }
    for (name, replicas) in
        [("default_pool", None), ("replicas_2", Some(2)), ("replicas_4", Some(4))]
    {
        if (is_postgres || replicas.is_none()) && begins(name) {
            Row::Run.alone(Setup { replicas, ..empty }, is_postgres).await;
        }
    }
    for row in workflows::ROWS {
        if begins(&format!("workflow_{}", row.0)) {
            workflows::compare(row, is_postgres).await;
        }
    }
    let server = || is_postgres.then(|| Server::start("", &[]));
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
    for side in ["ours", "awa", "graphile-worker"] {
        if is_postgres && begins(&format!("old_snapshot_{side}")) {
            over_time::old_snapshot(side).await;
        }
    }
}

pub fn main() {
    actix::System::new().block_on(async {
        if let Ok(location) = env::var(footprint::PROBE) {
            return footprint::probe(&location).await;
        } else if let Ok(task) = env::var(workflows::SIDE) {
            return workflows::our_side(&task).await;
        }
        let filters = Vec::from_iter(env::args().skip(1).filter(|it| !it.starts_with('-')));
        let wanted = |name: &str| filters.is_empty() || filters.iter().any(|it| name.contains(it));
        for store in ["sqlite", "postgres"] {
            measure(store, wanted).await;
        }
    });
}
