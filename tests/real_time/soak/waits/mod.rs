//! Waits are set, moved, dropped and handed between threads, which themselves come and go.
//!
//! Nothing polls a task but its own waits. So one that is lost leaves its task unfinished.

mod actor;
mod hosts;
mod stories;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use actix::System;
use actix_chime::{GetStats, Shutdown, TimerActor, Timers};
use fastrand::Rng;
use futures::{executor::block_on, future::BoxFuture};
use hosts::{Host, Kind};
use tokio::task::coop::unconstrained;

use super::{add_up, harassed, is_level};
use crate::{
    process::{descriptors_and_threads, resident_kib},
    support::{eventually, ms},
};

struct World {
    timers: Timers,
    /// Stories that one thread has begun, for another to take.
    exchange: Mutex<VecDeque<BoxFuture<'static, ()>>>,
    /// How often each promise was checked.
    cases: Mutex<BTreeMap<&'static str, u64>>,
    /// Runtimes contain panics, so a failed check is written down instead.
    faults: Mutex<Vec<String>>,
}

impl World {
    fn check(&self, promise: &'static str, holds: bool, evidence: impl FnOnce() -> String) {
        *self.cases.lock().unwrap().entry(promise).or_default() += 1;
        if !holds {
            self.faults.lock().unwrap().push(format!("{promise}: {}", evidence()));
        }
    }

    fn not_early(&self, promise: &'static str, deadline: Instant) {
        let now = Instant::now();
        self.check(promise, now >= deadline, || format!("{:?} early", deadline - now));
    }

    fn assert_no_faults(&self) {
        let faults = self.faults.lock().unwrap();
        assert_eq!(faults[..faults.len().min(20)], [""; 0]);
    }

    fn exchange(&self) -> MutexGuard<'_, VecDeque<BoxFuture<'static, ()>>> {
        self.exchange.lock().unwrap()
    }
}

/// Mostly short, and now and then long enough to be given slack.
fn delay(random: &mut Rng) -> Duration {
    let most =
        if random.u16(..500) == 0 { 700_000 } else { [100, 3000, 30_000][random.usize(..3)] };
    Duration::from_micros(random.u64(1..most))
}

#[test]
fn nothing_is_early_doubled_lost_or_leaked() {
    harassed(|length| System::new().block_on(async { soak(length) }));
}

fn soak(length: Duration) {
    let (before, mut random) = (descriptors_and_threads(), Rng::with_seed(0));
    let timers = TimerActor::builder().start_on_thread("t").unwrap();
    let (exchange, cases, faults) = Default::default();
    let world = Arc::new(World { timers: timers.clone(), exchange, cases, faults });
    // This is all one poll of a tokio task, whose budget would run out and never be renewed.
    let stats = || block_on(unconstrained(timers.send(GetStats))).unwrap();
    let steady = [Kind::Arbiter, Kind::Runtime].map(|it| Host::start(it, &world, &mut random));
    steady.iter().for_each(Host::wait_until_running);

    let (began, level) = (Instant::now(), descriptors_and_threads());
    let (mut warm, mut rounds) = (None, 0);
    while began.elapsed() < length || rounds < 2 {
        let kinds = [Kind::Arbiter, Kind::Runtime, Kind::Thread];
        let passing = kinds.map(|it| Host::start(it, &world, &mut random));
        for host in passing {
            std::thread::sleep(ms(random.u64(..100)));
            add_up(stats().total());
            host.stop();
        }
        eventually("the hosts have given all back", || descriptors_and_threads() == level);
        world.assert_no_faults();
        if began.elapsed() > length / 2 {
            warm.get_or_insert_with(resident_kib);
        }
        rounds += 1;
    }
    let last = resident_kib();
    let warm = warm.unwrap_or(last);
    steady.into_iter().for_each(Host::stop);
    world.exchange().clear();

    eventually("no wait is pending", || stats().total().pending() == 0);
    let total = block_on(unconstrained(timers.send(Shutdown))).unwrap().total().clone();
    world
        .cases
        .lock()
        .unwrap()
        .iter()
        .for_each(|(promise, cases)| println!("{cases:>9}  {promise}"));
    println!(
        "{total:?}\n{rounds} rounds of threads; {warm} KiB resident halfway, {last} KiB at the end"
    );
    world.assert_no_faults();
    add_up(&total);
    assert_eq!((total.undeliverable(), total.refused()), (0, 0));
    assert!(is_level(warm, last), "memory grew");
    // Every task, actor and waker of ours holds the world.
    eventually("every waker is dropped", || Arc::strong_count(&world) == 1);
    drop((world, timers));
    eventually("all is given back", || descriptors_and_threads() == before);
}
