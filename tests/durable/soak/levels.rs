//! Memory, descriptors, threads and tables, which must not grow with time.

use std::{collections::BTreeMap, fs};

use tokio_postgres::{Client, Error};

use super::{Soak, fleet::SURVIVORS, flows, pause_ms};
use crate::place::TABLES;

/// For each figure, how far it may rise by chance, and its samples.
pub type Samples = BTreeMap<String, (i64, Vec<i64>)>;

pub async fn connect(url: &str) -> Result<Client, Error> {
    let client = flows::connect(url).await?;
    // A crash makes the server forget how many rows are dead, which would put off autovacuum.
    client
        .batch_execute(&format!("SET search_path = chime; ANALYZE {}", TABLES.join(", ")))
        .await?;
    Ok(client)
}

/// Samples every second until the faults are over, and reads what the replicas have said.
pub async fn sample(soak: &Soak) -> Samples {
    let (mut samples, mut client) = (Samples::new(), None);
    let mut add = |what: String, slack, figure| {
        samples.entry(what).or_insert((slack, Vec::new())).1.push(figure);
    };
    while !soak.is_over.get() {
        pause_ms(1000).await;
        soak.fleet.borrow().0.iter().for_each(|it| it.listen(&mut soak.ledger.borrow_mut()));
        for index in SURVIVORS {
            let pid = soak.fleet.borrow().0[index].child.id();
            let count = |what| fs::read_dir(format!("/proc/{pid}/{what}")).unwrap().count() as i64;
            add(format!("replica {index}, KiB"), 1024, heap_kib(pid));
            add(format!("replica {index}, descriptors"), 7, count("fd"));
            add(format!("replica {index}, threads"), 2, count("task"));
        }
        if client.as_ref().is_none_or(Client::is_closed) {
            client = connect(&soak.place.location).await.ok();
        }
        let Some(client) = &client else { continue };
        for table in TABLES {
            let sql = format!("SELECT count(*), pg_total_relation_size('{table}') FROM {table}");
            // It fails while the server is down.
            let Ok(row) = client.query_one(&sql, &[]).await else { break };
            // These hold some seconds' worth of the load.
            let rows = match table {
                "jobs" | "definitions" | "history" | "steps" => 1500,
                "signals" => 200,
                _ => 50,
            };
            add(format!("table {table}, rows"), rows, row.get(0));
            add(format!("table {table}, KiB"), 4096, row.get::<_, i64>(1) / 1024);
        }
    }
    samples
}

fn heap_kib(pid: u32) -> i64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    line.expect("the replica is alive").trim_end_matches("kB").trim().parse().unwrap()
}

/// Prints the figures, and returns those whose least in the last quarter of the run is well above
/// their most in the second. A backlog comes and goes, and a leak stays.
pub fn judge(samples: &Samples) -> Vec<String> {
    let mut grown = Vec::new();
    println!("most in the second quarter, and least and most in the last:");
    for (what, (slack, figures)) in samples {
        let quarter = figures.len().div_ceil(4);
        let (second, last) = (&figures[quarter..2 * quarter], &figures[figures.len() - quarter..]);
        let [warm, least, most] =
            [second.iter().max(), last.iter().min(), last.iter().max()].map(|it| *it.unwrap());
        println!("{warm:>9} {least:>7} {most:>7}  {what}");
        if least > warm + slack {
            grown.push(format!("{what} grew from {warm} to {least}"));
        }
    }
    grown
}
