//! Long random runs, each in a process of its own that is stopped and continued.
//!
//! `CHIME_SOAK_SECONDS=600 cargo test --release --test real_time soak -- --nocapture` runs both for
//! ten minutes, and `soak::timers` or `soak::waits` one of them.

mod timers;
mod waits;

use std::{
    process::{Child, Stdio},
    thread,
    time::Duration,
};

use actix_chime::TopicStats;
use nix::sys::signal::Signal;

use crate::{
    process::{fork_test, signal},
    support::ms,
};

fn harassed(soak: impl FnOnce(Duration)) {
    let seconds = std::env::var("CHIME_SOAK_SECONDS").map_or(8, |it| it.trim().parse().unwrap());
    match fork_test(Stdio::inherit()) {
        Some(child) => harass(child),
        None => soak(Duration::from_secs(seconds)),
    }
}

fn harass(mut child: Child) {
    let (mut random, mut stops) = (fastrand::Rng::with_seed(0), 0);
    let status = loop {
        thread::sleep(ms(random.u64(100..900)));
        if let Some(status) = child.try_wait().unwrap() {
            break status;
        }
        signal(&child, Signal::SIGSTOP);
        thread::sleep(ms(random.u64(1..200)));
        signal(&child, Signal::SIGCONT);
        stops += 1;
    };
    println!("stopped and continued {stops} times");
    assert!(status.success() && stops > 0, "{status}");
}

fn is_level(halfway_kib: u64, last_kib: u64) -> bool {
    last_kib < halfway_kib + halfway_kib / 4 + 4096
}

fn add_up(stats: &TopicStats) {
    let ended = stats.completed() + stats.cancelled() + stats.undeliverable();
    assert_eq!(stats.accepted(), stats.pending() + ended);
}
