//! Feeds a parser texts from its grammar, most of them damaged. `CHIME_SEEDS=0..100000` chooses the
//! seeds, and a seed always gives the same text.

mod inputs;

use std::{
    io::{self, Write},
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    time::Duration,
};

use fastrand::Rng;
pub use inputs::Grammar;
use nix::time::ClockId;

/// Of CPU time for one text. Unoptimized, a search that runs to its limit takes about a second, and
/// a check makes up to twenty.
const SLOW: Duration = Duration::from_secs(20);

/// Of real time, on a machine that may be busy.
const HUNG: Duration = Duration::from_secs(600);

fn seeds(usual: u64) -> Range<u64> {
    let Ok(range) = std::env::var("CHIME_SEEDS") else { return 0..usual };
    let (first, end) = range.split_once("..").expect("CHIME_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

fn cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap().into()
}

/// `check` asserts what must hold, and says whether the parser accepted the text.
pub fn fuzz(grammar: Grammar, start: &str, usual: u64, mut check: impl FnMut(&str) -> bool) {
    let (progress, watched) = mpsc::channel();
    std::thread::spawn(move || watch(watched));
    let (mut accepted, mut refused, mut failed) = (0, 0, Vec::new());
    let (began, mut slowest) = (cpu_time(), (Duration::ZERO, String::new()));
    for seed in seeds(usual) {
        let text = grammar.input(start, &mut Rng::with_seed(seed));
        let name = format!(
            "seed {seed} of {start}, {} bytes: \"{:.900}\"",
            text.len(),
            text.escape_debug().to_string()
        );
        progress.send(name.clone()).unwrap();
        let before = cpu_time();
        let outcome = catch_unwind(AssertUnwindSafe(|| check(&text)));
        let took = cpu_time() - before;
        slowest = slowest.max((took, name.clone()));
        match outcome {
            Ok(_) if took > SLOW => failed.push(format!("{took:?} for {name:.200}")),
            Ok(true) => accepted += 1,
            Ok(false) => refused += 1,
            Err(_) => failed.push(name),
        }
        if failed.len() == 5 {
            break;
        }
    }
    let ((most, name), all) = (slowest, cpu_time() - began);
    println!(
        "{start}: {accepted} accepted, {refused} refused, {all:.1?}; at most {most:.1?}, for {name}"
    );
    assert!(failed.is_empty(), "{}", failed.join("\n"));
    let is_balanced = accepted.min(refused) >= (accepted + refused) / 50;
    assert!(is_balanced, "the grammar no longer fits the parser");
}

/// A thread that hangs cannot be failed, so this names its text and ends the process.
fn watch(progress: Receiver<String>) {
    let mut name = String::new();
    loop {
        match progress.recv_timeout(HUNG) {
            Ok(next) => name = next,
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {
                // Unlike `eprintln!`, this is not captured.
                _ = writeln!(io::stderr(), "no end to {name}");
                std::process::exit(1);
            }
        }
    }
}
