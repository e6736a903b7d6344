//! One use of a wait, from its making to its end. A story can be moved or dropped at any `await`.

use std::{
    future,
    sync::Arc,
    task::{Context, Wake, Waker},
    time::{Duration, Instant, SystemTime},
};

use actix_chime::{Deadline, Schedule};
use fastrand::Rng;
use futures::{FutureExt, StreamExt, poll};

use super::{World, delay};
use crate::support::HOUR;

pub async fn any(world: Arc<World>, mut random: Rng) {
    match random.u8(..10) {
        0 | 1 => sleep(&world, random).await,
        2 => sleep_by_the_wall(&world, random).await,
        3 => resets(&world, random).await,
        4 => put_off(&world, random).await,
        5 | 6 => timeout(&world, random).await,
        7 => drops(&world, random).await,
        8 => interval(&world, random).await,
        _ => stream(&world, random).await,
    }
}

async fn sleep(world: &World, mut random: Rng) {
    let (delay, now) = (delay(&mut random), Instant::now());
    world
        .timers
        .sleep(if random.bool() { Deadline::from(delay) } else { (now + delay).into() })
        .await;
    world.not_early("a sleep is not early", now + delay);
}

async fn sleep_by_the_wall(world: &World, mut random: Rng) {
    let time = SystemTime::now() + delay(&mut random);
    world.timers.sleep(time).await;
    let late = time.elapsed();
    world.check("a sleep to a wall time is not early", late.is_ok(), || format!("{late:?}"));
}

/// Moves a sleep earlier and later: before its deadline, at about that time, and after its end.
async fn resets(world: &World, mut random: Rng) {
    let mut sleep = world.timers.sleep(Deadline::NEVER);
    for _ in 0..random.u8(1..4) {
        for _ in 0..random.u8(..4) {
            sleep.reset(if random.u8(..4) == 0 { HOUR } else { delay(&mut random) });
            _ = poll!(&mut sleep);
            if random.bool() {
                world.timers.sleep(delay(&mut random)).await;
            }
        }
        let deadline = Instant::now() + delay(&mut random);
        sleep.reset(deadline);
        (&mut sleep).await;
        world.not_early("a reset sleep forgets its old deadline", deadline);
    }
}

/// Moves a sleep a little later again and again, as packets move an idle timeout.
async fn put_off(world: &World, mut random: Rng) {
    let span = Duration::from_millis(random.u64(1..80));
    let mut deadline = Instant::now() + span;
    let mut sleep = world.timers.sleep(deadline);
    for _ in 0..random.u8(1..5) {
        _ = poll!(&mut sleep);
        deadline += span / random.u32(3..20);
        sleep.reset(deadline);
    }
    sleep.await;
    world.not_early("a reset sleep forgets its old deadline", deadline);
}

async fn timeout(world: &World, mut random: Rng) {
    let now = Instant::now();
    let (limit, done) = (now + delay(&mut random), now + delay(&mut random));
    let ended = match random.u8(..3) {
        0 => world.timers.timeout(limit, future::pending()).await,
        1 => return world.timers.timeout(HOUR, world.timers.sleep(done)).await.unwrap(),
        _ => world.timers.timeout(limit, world.timers.sleep(done)).await,
    };
    match ended {
        Ok(()) => world.not_early("a sleep is not early", done),
        Err(_) => {
            world.not_early("a timeout is not early", limit);
        }
    }
}

/// The waker of a sleep that is never reset, and is dropped or left alone until its deadline.
struct Witness {
    world: Arc<World>,
    deadline: Instant,
    woken: std::sync::Once,
}

impl Wake for Witness {
    fn wake(self: Arc<Self>) {
        let mut is_first = false;
        self.woken.call_once(|| is_first = true);
        self.world.check("a sleep wakes its task once", is_first, String::new);
        self.world.not_early("a sleep does not wake its task early", self.deadline);
    }
}

/// Drops many at once, of which some are going off and others are far away.
async fn drops(world: &Arc<World>, mut random: Rng) {
    let sleeps = Vec::from_iter((0..random.u8(1..40)).map(|_| {
        let deadline = Instant::now() + if random.bool() { HOUR } else { delay(&mut random) };
        let witness = Witness { world: world.clone(), deadline, woken: std::sync::Once::new() };
        let mut sleep = world.timers.sleep(deadline);
        _ = sleep.poll_unpin(&mut Context::from_waker(&Waker::from(Arc::new(witness))));
        sleep
    }));
    world.timers.sleep(delay(&mut random)).await;
    drop(sleeps);
}

fn is_multiple(span: Duration, period: Duration) -> bool {
    span.as_nanos().is_multiple_of(period.as_nanos())
}

async fn interval(world: &World, mut random: Rng) {
    let period = delay(&mut random).min(Duration::from_millis(50));
    let mut ticks = world.timers.interval(period).unwrap();
    let mut next = ticks.tick().await.into_std() + period;
    for _ in 0..random.u8(1..6) {
        match random.u8(..4) {
            0 => {
                next = Instant::now() + delay(&mut random);
                ticks.reset_at(next.into());
            }
            1 => world.timers.sleep(delay(&mut random)).await,
            _ => {}
        }
        // A tick that is given up on is not lost.
        let Ok(due) = world.timers.timeout(delay(&mut random), ticks.tick()).await else {
            continue;
        };
        let due = due.into_std();
        let holds = due >= next && is_multiple(due - next, period);
        world.check("a tick is new and on its grid", holds, || {
            format!("{due:?} {next:?} {period:?}")
        });
        world.not_early("a tick is not early", due);
        next = due + period;
    }
    ticks.tick().await;
}

async fn stream(world: &World, mut random: Rng) {
    let period = delay(&mut random).min(Duration::from_millis(50));
    let (first, limit) = (Instant::now() + delay(&mut random), random.u64(1..5));
    let mut fires =
        world.timers.stream(Schedule::every(period).first(first).limit(limit)).await.unwrap();
    let (mut count, mut occurrence) = (0, 0);
    while let Some(fired) = fires.next().await {
        (count, occurrence) = (count + 1, occurrence + fired.missed() + 1);
        let due = first + period * (occurrence as u32 - 1);
        let holds = (fired.occurrence(), fired.due()) == (occurrence, due);
        world
            .check("a stream accounts for each occurrence", holds, || format!("{fired:?} {due:?}"));
        world.not_early("a stream is not early", due);
        drop(fired);
        match random.u8(..8) {
            0 => return,
            1 => world.timers.sleep(delay(&mut random)).await,
            _ => {}
        }
    }
    world.check("a stream ends at its limit", count == limit, || format!("{count} of {limit}"));
}
