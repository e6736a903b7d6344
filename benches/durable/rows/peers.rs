//! The peers, each a program in `benches/durable/peers` that does one step and prints its figures.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/durable/peers");
const BUILDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/peers");

pub fn output(command: &mut Command) -> String {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    assert!(output.status.success(), "{command:?} has failed");
    String::from_utf8(output.stdout).unwrap()
}

pub fn install() {
    output(
        Command::new(env!("CARGO"))
            .args(["build", "--quiet", "--release", "--locked", "--target-dir", BUILDS])
            .current_dir(SOURCES),
    );
    for file in ["package.json", "graphile.js"] {
        fs::copy(Path::new(SOURCES).join(file), Path::new(BUILDS).join(file)).unwrap();
    }
    output(Command::new("npm").args(["install", "--engine-strict"]).current_dir(BUILDS));
}

/// The numbers that the step prints.
pub async fn step(peer: &str, step: &str, url: &str, count: usize) -> Vec<f64> {
    let (program, argument) = match peer {
        "graphile-worker" => ("node".into(), format!("{BUILDS}/graphile.js")),
        _ => (format!("{BUILDS}/release/durable-peers"), peer.into()),
    };
    let arguments = [argument, step.into(), url.into(), count.to_string()];
    let printed = tokio::task::spawn_blocking(|| output(Command::new(program).args(arguments)));
    printed.await.unwrap().split_whitespace().map(|it| it.parse().unwrap()).collect()
}
