//! Random programs do the same under `tokio::time` and `actix_chime::time`.
//!
//! `interpreter.rs` is compiled twice, with nothing changed but the import. tokio runs on its paused
//! clock and we run on a manual one. Each step logs its result, when it ended and how often it
//! yielded because the cooperative budget was spent. `CHIME_SEEDS=0..5000` runs more.

mod program;

use std::{ops::Range, time::Duration};

use actix_chime::{ManualClock, TimerActor};
use program::{Entry, Program};

mod theirs {
    use tokio::time;
    include!("interpreter.rs");
}

mod ours {
    use actix_chime::time;
    include!("interpreter.rs");
}

fn under_tokio(program: &Program) -> Vec<Entry> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(theirs::run(program.clone()))
}

fn under_chime(program: &Program) -> Vec<Entry> {
    actix::System::new().block_on(async {
        let clock = ManualClock::new().patience(Duration::from_secs(60));
        actix_chime::time::set_default(&TimerActor::builder().clock(&clock).start().unwrap())
            .unwrap();
        let run = tokio::spawn(ours::run(program.clone()));
        clock.advance(Duration::from_secs(3600)).await;
        assert!(run.is_finished(), "it hangs: {program:?}");
        run.await.unwrap()
    })
}

fn seeds() -> Range<u64> {
    let Ok(seeds) = std::env::var("CHIME_SEEDS") else { return 0..200 };
    let (first, end) = seeds.split_once("..").expect("CHIME_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn the_same_things_happen_in_the_same_order() {
    for seed in seeds() {
        let program = Program::random(seed);
        let (theirs, ours) = (under_tokio(&program), under_chime(&program));
        let steps = program.tasks.iter().map(Vec::len).sum();
        assert_eq!((theirs.len(), ours.len()), (steps, steps), "seed {seed}");
        for (theirs, ours) in theirs.iter().zip(&ours) {
            assert_eq!(
                theirs,
                ours,
                "seed {seed}, after {:?}",
                &program.tasks[ours.task][..=ours.step]
            );
        }
    }
}
