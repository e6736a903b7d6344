//! Waits on the real clock: between threads, under load, and after they are dropped.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use actix::prelude::*;
use actix_chime::*;
use futures::{FutureExt, StreamExt, executor::block_on, future::join_all};
use tokio::task::coop::unconstrained;

use crate::support::{HOUR, PATIENCE, ms, soon};

fn set(timers: &Timers, delay: Duration) -> Sleep {
    // One whose deadline has passed by its first poll would set no timer.
    let mut sleep = timers.sleep(HOUR);
    assert_eq!(unconstrained(&mut sleep).now_or_never(), None);
    sleep.reset(delay);
    sleep
}

async fn counts(timers: &Timers) -> [u64; 3] {
    let stats = timers.send(GetStats).await.unwrap();
    [stats.direct().pending(), stats.direct().completed(), stats.direct().cancelled()]
}

#[actix::test]
async fn a_sleep_ends_on_another_thread_when_the_one_that_set_it_is_blocked_or_gone() {
    let (timers, start) = (TimerActor::builder().start().unwrap(), Instant::now());
    let ((hand_over, sleeps), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let (theirs, sender) = (timers.clone(), hand_over.clone());
    thread::spawn(move || sender.send(set(&theirs, ms(30))).unwrap()).join().unwrap();
    let theirs = timers.clone();
    let blocked = thread::spawn(move || {
        hand_over.send(set(&theirs, ms(30))).unwrap();
        released.recv_timeout(PATIENCE)
    });
    soon(join_all(sleeps.iter().take(2))).await;
    assert!(start.elapsed() >= ms(30));
    release.send(()).unwrap();
    blocked.join().unwrap().unwrap();
    assert_eq!(counts(&timers).await, [0, 2, 0]);
}

/// Dropping one in a thread-local's destructor must not need another thread-local to be alive.
#[actix::test]
async fn a_sleep_can_be_dropped_as_its_thread_ends() {
    thread_local!(static KEPT: std::cell::RefCell<Vec<Sleep>> = const { std::cell::RefCell::new(Vec::new()) });
    let timers = TimerActor::builder().start().unwrap();
    let theirs = timers.clone();
    thread::spawn(move || KEPT.with_borrow_mut(|kept| kept.push(set(&theirs, HOUR))))
        .join()
        .unwrap();
    assert_eq!(counts(&timers).await, [0, 0, 1]);
}

#[actix::test]
async fn a_sleep_that_is_moved_a_little_at_a_time_is_not_early() {
    let timers = TimerActor::builder().start().unwrap();
    for moves in [1, 5, 20] {
        let mut sleep = set(&timers, ms(40));
        for _ in 0..moves {
            tokio::time::sleep(ms(2)).await;
            sleep.reset(ms(40));
        }
        let deadline = sleep.deadline().into_std();
        soon(&mut sleep).await;
        assert!(Instant::now() >= deadline && sleep.is_elapsed());
    }
    let mut sleep = set(&timers, HOUR);
    timers.send(Tick).await.unwrap();
    sleep.reset(tokio::time::Instant::now() + ms(1));
    soon(sleep).await;
}

#[test]
fn threads_that_set_move_and_drop_waits_lose_none_and_get_none_early() {
    let timers = TimerActor::builder().start_on_thread("t").unwrap();
    let churn = |seed| {
        let (mut random, mut sleeps) = (fastrand::Rng::with_seed(seed), Vec::new());
        let mut delay = move || Duration::from_micros(random.u64(1..3000));
        for round in 0..20_000 {
            sleeps.push(set(&timers, delay()));
            let at = round % sleeps.len();
            match round % 4 {
                0 => drop(sleeps.swap_remove(at)),
                1 => sleeps[at].reset(delay()),
                _ => {}
            }
            for sleep in sleeps.extract_if(.., |_| round % 200 == 199) {
                let deadline = sleep.deadline().into_std();
                block_on(sleep);
                assert!(Instant::now() >= deadline);
            }
        }
    };
    thread::scope(|scope| (0..4).for_each(|seed| _ = scope.spawn(move || churn(seed))));
    let [pending, completed, cancelled] = block_on(counts(&timers));
    assert!(pending == 0 && completed >= 60_000 && completed + cancelled >= 80_000);
}

#[actix::test]
async fn dropped_waits_soon_stop_waking_the_actor() {
    let timers = TimerActor::builder().start().unwrap();
    let sleeps: Vec<_> = (0..1000).map(|n| set(&timers, ms(200 + n / 4))).collect();
    timers.send(Tick).await.unwrap();
    drop(sleeps);
    tokio::time::sleep(ms(500)).await;
    assert!(timers.send(GetStats).await.unwrap().wake_ups() <= 5);
}

#[actix::test]
async fn long_waits_that_are_due_close_together_share_wake_ups() {
    let timers = TimerActor::builder().wake_gap(ms(0)).slack(ms(5)).start().unwrap();
    let start = Instant::now() + ms(3500);
    let sleeps = (0..1000).map(|n| actix::spawn(timers.sleep(start + ms(n) / 2)));
    soon(join_all(sleeps)).await.into_iter().for_each(|slept| slept.unwrap());
    // They are due over 500 ms. A busy machine only makes the wake-ups fewer.
    assert!(timers.send(GetStats).await.unwrap().wake_ups() <= 500 / 5 + 10);
}

#[actix::test]
async fn a_stream_whose_every_fire_is_overtaken_still_yields() {
    let timers = TimerActor::builder().start_on_thread("t").unwrap();
    let when = Schedule::every(Duration::from_nanos(100)).missed(Missed::Restart).limit(20);
    assert_eq!(soon(timers.stream(when).await.unwrap().count()).await, 20);
}

/// Its two intervals take longer than their period.
struct Overloaded(ActorTimers<Self>, Arc<AtomicBool>, u32);

impl Actor for Overloaded {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let work = |this: &mut Self, ctx: &mut Context<Self>| {
            thread::sleep(ms(2));
            ctx.spawn(actix::fut::ready(()));
            this.2 += 1;
            if this.2 == 200 {
                this.1.store(true, Relaxed);
                ctx.stop();
            }
        };
        (0..2).for_each(|_| _ = self.0.run_interval(ctx, ms(1), work).unwrap());
    }
}

#[actix::test]
async fn overloaded_intervals_leave_the_arbiter_to_others() {
    let (timers, has_ended) = (TimerActor::builder().start().unwrap(), Arc::default());
    Overloaded(ActorTimers::new(&timers), Arc::clone(&has_ended), 0).start();
    soon(timers.sleep(ms(20))).await;
    assert!(!has_ended.load(Relaxed));
}
