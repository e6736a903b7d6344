//! Stored jobs beside graphile-worker, River, apalis and awa, with every commit synced to disk.
//!
//! `cargo bench --bench durable [-- FILTER...]` runs the rows whose names contain a filter. The
//! databases go in `TMPDIR`, which should be on the disk that matters. The peers need
//! Node 22.18 or later on `PATH`, and are installed under `target` on first use. `CHIME_ALONE=1`
//! leaves them out, for profiling.

#[cfg(all(feature = "sqlite", feature = "postgres"))]
mod rows;

#[cfg(all(feature = "sqlite", feature = "postgres"))]
fn main() {
    rows::main();
}

/// Cargo cannot turn features on for one target, so this asks it again with them.
#[cfg(not(all(feature = "sqlite", feature = "postgres")))]
fn main() {
    let status = std::process::Command::new(env!("CARGO"))
        .args(["bench", "--bench", "durable", "--features", "sqlite-bundled,postgres", "--"])
        .args(std::env::args().skip(1))
        .status();
    std::process::exit(status.expect("cargo starts").code().unwrap_or(1));
}
