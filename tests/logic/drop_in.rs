//! Which actor serves the functions of `time`.

use std::sync::Barrier;

use actix::{Arbiter, System};
use actix_chime::{
    time::{self, Instant},
    *,
};
use futures::{FutureExt, channel::oneshot};

use crate::rig::*;

const DAY: std::time::Duration = secs(86_400);

async fn slept(days: u32, log: Log<u64>) {
    let start = Instant::now();
    time::sleep(days * DAY).await;
    log.push(start.elapsed().as_secs() / DAY.as_secs());
}

#[actix::test]
async fn a_named_actor_serves_every_arbiter_and_pool_of_its_system() {
    let (rig, log, arbiter) = (Rig::new(), Log::default(), Arbiter::new());
    // This thread has chosen another actor before.
    time::sleep(ms(1)).await;
    time::set_default(&rig.timers).unwrap();
    actix::spawn(slept(1, log.clone()));
    tokio::spawn(slept(2, log.clone()));
    let (started, has_started) = oneshot::channel();
    let (mut sleeper, theirs) = (Box::pin(slept(3, log.clone())), log.clone());
    arbiter.spawn(async move {
        assert!(futures::poll!(&mut sleeper).is_pending());
        started.send(()).unwrap();
        sleeper.await;
    });
    has_started.await.unwrap();
    let (pool, _) = rig.pool(Pool::builder()).await;
    pool.post(Task::new(move |_| slept(4, theirs.clone()).map(Ok))).detach().unwrap();

    rig.advance(4 * DAY).await;
    assert_eq!(log.take(), [1, 2, 3, 4]);
    arbiter.stop();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_named_actor_serves_every_worker_and_pool_of_a_tokio_runtime() {
    let (clock, log) = (ManualClock::new().patience(secs(20)), Log::default());
    let timers = TimerActor::builder().clock(&clock).start_on_thread("t").unwrap();
    time::set_default(&timers).unwrap();
    (1..4).for_each(|days| _ = tokio::spawn(slept(days, log.clone())));
    let (pool, theirs) = (Pool::builder().start_tasks(&timers, "jobs").await.unwrap(), log.clone());
    pool.post(Task::new(move |_| slept(4, theirs.clone()).map(Ok))).detach().unwrap();
    clock.advance(4 * DAY).await;
    assert_eq!(log.take(), [1, 2, 3, 4]);
}

#[test]
fn tests_side_by_side_do_not_share_an_actor() {
    let both = Barrier::new(2);
    let test = async |days: u32| {
        let rig = Rig::new();
        time::set_default(&rig.timers).unwrap();
        both.wait();
        let (start, sleeper) = (Instant::now(), actix::spawn(time::sleep(2 * DAY)));
        rig.advance(days * DAY).await;
        both.wait();
        (start.elapsed(), sleeper.is_finished())
    };
    std::thread::scope(|scope| {
        let tests = [1, 2].map(|days| scope.spawn(move || System::new().block_on(test(days))));
        assert_eq!(tests.map(|test| test.join().unwrap()), [(DAY, false), (2 * DAY, true)]);
    });
}

#[test]
fn a_name_holds_only_in_its_runtime_and_ends_with_it() {
    let clock = ManualClock::new();
    let timers = TimerActor::builder().clock(&clock).start_on_thread("t").unwrap();
    assert!(matches!(time::set_default(&timers), Err(Error::Invalid(_))));
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let (named, other) = (runtime(), runtime());
    named.block_on(async {
        time::set_default(&timers).unwrap();
        clock.advance(DAY).await;
    });
    let times = async || [Instant::now(), time::sleep(secs(0)).deadline()];
    let is_real =
        |times: [Instant; 2]| times.iter().all(|it| it.into_std() <= std::time::Instant::now());
    assert!(is_real(other.block_on(times())));
    assert_eq!(named.block_on(times()), [Instant::from(clock.now()); 2]);

    let address = timers.downgrade();
    drop((named, timers));
    let has_stopped = |_| {
        std::thread::sleep(ms(2));
        address.upgrade().is_none()
    };
    assert!((0..10_000).any(has_stopped));
}
