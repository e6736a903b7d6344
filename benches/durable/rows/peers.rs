//! The peers, each a program in `benches/durable/peers` that measures one row and prints its figure.

use std::{fs, path::Path, process::Command};

use super::{Row, server::Server};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/durable/peers");
const BUILDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/peers");

/// Each with the backlog that it runs, and the jobs that it stores. The slower get fewer.
pub const PEERS: [(&str, usize, usize); 3] = [
    ("graphile-worker", 200_000, 200_000),
    ("river", 100_000, 12_000),
    ("apalis", 40_000, 200_000),
];

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn install() {
    output(
        Command::new(env!("CARGO"))
            .args(["build", "--release", "--locked", "--target-dir", BUILDS])
            .current_dir(SOURCES),
    );
    for file in ["package.json", "graphile.js"] {
        fs::copy(Path::new(SOURCES).join(file), Path::new(BUILDS).join(file)).unwrap();
    }
    output(Command::new("npm").args(["install", "--engine-strict"]).current_dir(BUILDS));
}

pub async fn measure(peer: &str, row: Row, count: usize) -> f64 {
    let (program, argument) = match peer {
        "graphile-worker" => ("node".into(), format!("{BUILDS}/graphile.js")),
        _ => (format!("{BUILDS}/release/durable-peers"), peer.into()),
    };
    let server = Server::start("", &[]);
    let arguments = [argument, row.name().into(), server.database().await, count.to_string()];
    output(Command::new(program).args(arguments)).trim().parse().unwrap()
}
