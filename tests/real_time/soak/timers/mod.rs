//! Threads schedule, move and cancel at random, while subscribers stall and die, and workers and
//! payloads panic.

mod ledger;
mod producer;
mod receivers;

use std::{
    sync::{Arc, atomic::Ordering::SeqCst, mpsc},
    thread,
    time::{Duration, Instant},
};

use actix::Arbiter;
use actix_chime::*;
use ledger::Ledger;
use producer::Topics;

use super::{add_up, harassed, is_level};
use crate::{
    process::{descriptors_and_threads, resident_kib},
    support::{PATIENCE, eventually, ms, soon},
};

const PRODUCERS: u64 = 3;

#[test]
fn nothing_is_early_doubled_lost_or_leaked() {
    harassed(|length| actix::System::new().block_on(soak(length)));
}

async fn soak(length: Duration) {
    let (before, ledger) = (descriptors_and_threads(), Arc::new(Ledger::default()));
    let (timers, topics) = (TimerActor::builder().start_on_thread("t").unwrap(), Topics::new());
    let (steady, flaky) = (Arbiter::new(), Arbiter::new());
    let pool = receivers::start_steady(&timers, &topics, &steady, &ledger).await;
    let producers: Vec<_> = (0..PRODUCERS)
        .map(|seed| {
            let (timers, topics, ledger) = (timers.clone(), topics.clone(), ledger.clone());
            thread::spawn(move || producer::run(seed, &timers, &topics, &ledger))
        })
        .collect();

    fill_backlog(&timers, &topics, &flaky, &ledger);
    let end = Instant::now() + length;
    let (mut random, mut warm, mut deaths) = (fastrand::Rng::with_seed(9), None, 0);
    while Instant::now() < end {
        let actor = receivers::start_flaky(&timers, &topics, &flaky, &ledger, random.u64(..));
        while actor.connected() && Instant::now() < end {
            tokio::time::sleep(ms(10)).await;
            add_up(timers.send(GetStats).await.unwrap().total());
        }
        deaths += 1;
        if Instant::now() + length / 2 > end {
            warm.get_or_insert_with(|| (resident_kib(), descriptors_and_threads()));
        }
    }
    let (warm, last) = (warm.unwrap(), resident_kib());
    ledger.closing.store(true, SeqCst);
    producers.into_iter().for_each(|producer| producer.join().unwrap());

    // Only the heartbeat is left in the end.
    let waiting = Instant::now();
    while timers.send(GetStats).await.unwrap().total().pending() > 1 {
        assert!(waiting.elapsed() < PATIENCE, "{:#?}", timers.send(GetStats).await);
        tokio::time::sleep(ms(10)).await;
    }
    eventually("every payload is dropped", || ledger.open.load(SeqCst) == 0);
    assert!(descriptors_and_threads() <= warm.1);
    // Taken first, because a topic is freed once its pool has gone.
    let stats = timers.send(GetStats).await.unwrap();
    let jobs = soon(pool.shutdown(PATIENCE)).await;
    soon(timers.send(Shutdown)).await.unwrap();
    println!("{ledger:?}\n{:?}\n{jobs:?}", stats.total());
    println!("{deaths} subscribers died; {} KiB resident halfway, {last} KiB at the end", warm.0);

    assert_eq!(*ledger.faults.lock().unwrap(), [""; 0]);
    add_up(stats.total());
    let ours = [&topics.shared, &topics.jobs].map(|topic| stats.topic(topic.name()).unwrap());
    let sum = |count: fn(&TopicStats) -> u64| ours.iter().copied().map(count).sum::<u64>();
    assert_eq!(sum(TopicStats::accepted), ledger.accepted.load(SeqCst));
    assert_eq!(sum(TopicStats::cancelled), ledger.cancelled.load(SeqCst));
    assert_eq!((sum(TopicStats::undeliverable), stats.total().refused()), (0, 0));
    assert_eq!(jobs.finished() + jobs.failed(), ledger.runs.load(SeqCst));
    assert!(deaths > 1 && jobs.restarts() > 0 && ledger.beats.load(SeqCst) > 0);
    assert!(is_level(warm.0, last), "memory grew");

    for arbiter in [steady, flaky] {
        arbiter.stop();
        arbiter.join().unwrap();
    }
    eventually("all is given back", || descriptors_and_threads() == before);
}

/// Has a subscriber stall until the producers pause. Memory follows the longest backlog so far, so
/// one that came late by chance would look like a leak.
fn fill_backlog(timers: &Timers, topics: &Topics, arbiter: &Arbiter, ledger: &Arc<Ledger>) {
    let (release, released) = mpsc::channel::<()>();
    receivers::start_flaky(timers, topics, arbiter, ledger, 0);
    arbiter.spawn_fn(move || _ = released.recv());
    eventually("the backlog is full", || ledger.open.load(SeqCst) > producer::MOST_OPEN);
    drop(release);
}
