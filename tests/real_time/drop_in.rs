//! `actix_chime::time` with no set-up, in a process of its own.

use std::{future::pending, thread};

use actix::{Arbiter, System};
use actix_chime::{
    Shutdown, TimerActor,
    time::{self, Instant},
};
use futures::{FutureExt, channel::oneshot, executor::block_on, future::join_all};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::runtime::Builder;

use crate::{
    process::{alone, descriptors_and_threads, status},
    support::{HOUR, eventually, ms, soon},
};

/// The first runtime of a process leaves tokio's pipe for signals behind.
fn at_rest() -> (usize, u64) {
    drop(System::new());
    descriptors_and_threads()
}

async fn every_kind_of_wait() {
    let (start, mut ticks) = (Instant::now(), time::interval(ms(2)));
    time::sleep(ms(2)).await;
    assert!(time::timeout(ms(2), pending::<()>()).await.is_err());
    for _ in 0..5 {
        assert!(ticks.tick().await <= Instant::now());
    }
    assert!(start.elapsed() >= ms(8));
}

#[test]
fn arbiters_keep_their_own_waits_and_give_all_back() {
    alone(|| {
        let before = at_rest();
        System::new().block_on(async {
            let (arbiter, (done, is_done)) = (Arbiter::new(), oneshot::channel());
            let threads = status("Threads");
            // The first use is in a task that is outside the arbiter's `LocalSet`.
            soon(tokio::spawn(every_kind_of_wait())).await.unwrap();
            soon(join_all((0..100).map(|_| actix::spawn(every_kind_of_wait())))).await;
            arbiter.spawn(every_kind_of_wait().map(|()| done.send(()).unwrap()));
            soon(is_done).await.unwrap();
            assert_eq!(status("Threads"), threads);
            arbiter.spawn(time::sleep(HOUR));
            arbiter.stop();
        });
        eventually("all is given back", || descriptors_and_threads() == before);
    });
}

#[test]
fn all_other_threads_share_one_actor_which_ends_after_them() {
    alone(|| {
        let before = at_rest();
        let use_them = || {
            let mut runtimes = [Builder::new_current_thread(), Builder::new_multi_thread()];
            // They have neither an I/O driver nor a timer.
            let runtimes = runtimes.each_mut().map(|it| it.worker_threads(3).build().unwrap());
            let threads = status("Threads");
            block_on(every_kind_of_wait());
            for runtime in &runtimes {
                let tasks = (0..100).map(|_| runtime.spawn(every_kind_of_wait()));
                runtime.block_on(join_all(tasks)).into_iter().for_each(Result::unwrap);
            }
            assert_eq!(status("Threads"), threads + 1);
        };
        thread::spawn(use_them).join().unwrap();
        eventually("all is given back", || descriptors_and_threads() == before);
    });
}

#[test]
fn a_wait_that_is_pending_does_not_keep_the_process_from_ending() {
    alone(|| {
        let mut sleep = time::sleep(HOUR);
        assert_eq!((&mut sleep).now_or_never(), None);
        std::mem::forget(sleep);
    });
}

#[test]
fn a_thread_can_go_from_one_system_to_another_and_take_a_wait_along() {
    let (first, second) = (System::new(), System::new());
    first.block_on(every_kind_of_wait());
    second.block_on(soon(every_kind_of_wait()));
    let (mut sleep, start) = first.block_on(async { (time::sleep(HOUR), Instant::now()) });
    assert_eq!((&mut sleep).now_or_never(), None);
    sleep.reset(ms(20));
    drop(first);
    second.block_on(soon(sleep));
    assert!(start.elapsed() >= ms(20));
}

#[test]
fn the_waits_of_many_stopped_actors_share_one_standby() {
    alone(|| {
        System::new().block_on(async {
            let (before, threads) = (descriptors_and_threads(), status("Threads"));
            let actors = Vec::from_iter((0..20).map(|_| TimerActor::builder().start().unwrap()));
            let start = Instant::now();
            let sleeps = Vec::from_iter(actors.iter().map(|it| actix::spawn(it.sleep(ms(200)))));
            join_all(actors.iter().map(|it| it.send(Shutdown))).await;
            soon(join_all(sleeps)).await;
            assert!(start.elapsed() >= ms(200));
            soon(join_all(actors.iter().map(|it| it.sleep(ms(200))))).await;
            assert_eq!(status("Threads"), threads + 1);
            drop(actors);
            eventually("all is given back", || descriptors_and_threads() == before);
        });
    });
}

/// A server's first sleep is often the one after `accept` has failed.
#[test]
fn a_process_out_of_descriptors_can_still_wait() {
    alone(|| {
        System::new().block_on(async {
            setrlimit(Resource::RLIMIT_NOFILE, 64, getrlimit(Resource::RLIMIT_NOFILE).unwrap().1)
                .unwrap();
            let taken =
                Vec::from_iter(std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()));
            soon(every_kind_of_wait()).await;
            drop(taken);
            soon(every_kind_of_wait()).await;
        });
    });
}
