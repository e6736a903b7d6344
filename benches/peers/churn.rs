//! The cost of changing, and of holding, timers that are far from due.

use std::time::{Duration, Instant};

use actix_chime::{
    Batch, Cancel, CancelOutcome, GetStats, Lookup, Postpone, Schedule, TimerActor, TimerId,
    Timers, Topic,
};
use tokio_util::time::{DelayQueue, delay_queue};

use crate::{
    measure::{Figures, cpu_time, each, figure, resident_bytes},
    queue_actor::Keyed,
};

const OPERATIONS: usize = 2_000_000;
const BATCH: usize = 256;
const HOUR: Duration = Duration::from_secs(3600);

/// From one to two hours.
fn delays(count: usize, seed: u64) -> Vec<Duration> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| HOUR.mul_f64(1.0 + random.f64())).collect()
}

/// Random positions, distinct within each batch.
fn picks(live: usize) -> Vec<usize> {
    let (mut random, mut picks) = (fastrand::Rng::with_seed(3), Vec::with_capacity(OPERATIONS));
    while picks.len() < OPERATIONS {
        let pick = random.usize(..live);
        if !picks[picks.len() / BATCH * BATCH..].contains(&pick) {
            picks.push(pick);
        }
    }
    picks
}

/// The key to cancel, the key to set, and its delay.
fn swaps(live: usize) -> Vec<(u64, u64, Duration)> {
    let mut keys: Vec<u64> = (0..live as u64).collect();
    let steps = picks(live).into_iter().zip(live as u64..).zip(delays(OPERATIONS, 5));
    steps
        .map(|((pick, key), delay)| (std::mem::replace(&mut keys[pick], key), key, delay))
        .collect()
}

/// Later than every earlier deadline, so that each postponement really moves its timer.
fn later(step: usize) -> Duration {
    2 * HOUR + Duration::from_millis(step as u64)
}

async fn time_keyed(ours: bool, live: usize, work: impl AsyncFnOnce(&Keyed)) -> (Figures, Keyed) {
    let keyed = Keyed::start(ours);
    keyed.fill(&delays(live, 4)).await;
    let start = Instant::now();
    work(&keyed).await;
    assert_eq!(keyed.pending().await, live);
    (figure("time", each(start.elapsed(), OPERATIONS)), keyed)
}

pub async fn churn_keyed(ours: bool, live: usize) -> Figures {
    let swaps = swaps(live);
    let work = async |keyed: &Keyed| {
        for (step, &(old, key, delay)) in swaps.iter().enumerate() {
            keyed.cancel(old);
            keyed.schedule(key, delay);
            keyed.pace(2 * step + 1).await;
        }
    };
    time_keyed(ours, live, work).await.0
}

pub async fn churn_awaited(ours: bool, live: usize) -> Figures {
    let swaps = swaps(live);
    let work = async |keyed: &Keyed| {
        for &(old, key, delay) in &swaps {
            keyed.swap(old, key, delay).await;
        }
    };
    time_keyed(ours, live, work).await.0
}

pub async fn postpone_keyed(ours: bool, live: usize) -> Figures {
    let picks = picks(live);
    let work = async |keyed: &Keyed| {
        for (step, &key) in picks.iter().enumerate() {
            keyed.postpone(key as u64, later(step));
            keyed.pace(step).await;
        }
    };
    let (figures, keyed) = time_keyed(ours, live, work).await;
    if let Keyed::Ours(timers, topic) = keyed {
        for &key in picks.iter().rev().take(1000) {
            assert!(
                timers
                    .send(Lookup::key(&topic, key as u64))
                    .await
                    .unwrap()
                    .unwrap()
                    .unwrap()
                    .remaining()
                    > Some(2 * HOUR)
            );
        }
    }
    figures
}

async fn fill(
    timers: &Timers,
    topic: &Topic<u64>,
    start: Instant,
    delays: &[Duration],
    mut keep: impl FnMut(TimerId),
) {
    for chunk in delays.chunks(BATCH) {
        let batch = Batch::new(chunk.iter().map(|&delay| Schedule::at(start + delay).to(topic, 0)));
        timers.send(batch).await.unwrap().unwrap().into_iter().for_each(|id| keep(id.unwrap()));
    }
}

async fn filled(now: Instant, delays: &[Duration]) -> (Timers, Topic<u64>, Vec<TimerId>) {
    let (timers, topic, mut ids) =
        (TimerActor::builder().start().unwrap(), Topic::new("plain"), Vec::new());
    fill(&timers, &topic, now, delays, |id| ids.push(id)).await;
    (timers, topic, ids)
}

fn filled_queue(now: Instant, delays: &[Duration]) -> (DelayQueue<u64>, Vec<delay_queue::Key>) {
    let mut queue = DelayQueue::new();
    let keys = delays.iter().map(|&delay| queue.insert_at(0, (now + delay).into())).collect();
    (queue, keys)
}

async fn pending(timers: &Timers) -> usize {
    timers.send(GetStats).await.unwrap().total().pending() as usize
}

pub async fn churn_batch(ours: bool, live: usize) -> Figures {
    let (now, picks, new_delays) = (Instant::now(), picks(live), delays(OPERATIONS, 5));
    if !ours {
        let ((mut queue, mut keys), start) = (filled_queue(now, &delays(live, 4)), Instant::now());
        for (&pick, &delay) in picks.iter().zip(&new_delays) {
            queue.remove(&keys[pick]);
            keys[pick] = queue.insert_at(pick as u64, (now + delay).into());
        }
        assert_eq!(queue.len(), live);
        return figure("time", each(start.elapsed(), OPERATIONS));
    }
    let ((timers, topic, mut ids), start) = (filled(now, &delays(live, 4)).await, Instant::now());
    for (picks, delays) in picks.chunks(BATCH).zip(new_delays.chunks(BATCH)) {
        let cancelled = timers.send(Batch::new(picks.iter().map(|&pick| Cancel::new(ids[pick]))));
        let timeouts = picks
            .iter()
            .zip(delays)
            .map(|(&pick, &delay)| Schedule::at(now + delay).to(&topic, pick as u64));
        let scheduled = timers.send(Batch::new(timeouts)).await.unwrap().unwrap();
        picks.iter().zip(scheduled).for_each(|(&pick, id)| ids[pick] = id.unwrap());
        assert!(
            cancelled
                .await
                .unwrap()
                .unwrap()
                .iter()
                .all(|&outcome| outcome == CancelOutcome::Cancelled)
        );
    }
    assert_eq!(pending(&timers).await, live);
    figure("time", each(start.elapsed(), OPERATIONS))
}

async fn postpone_all(timers: &Timers, batch: impl Iterator<Item = Postpone>) {
    assert!(timers.send(Batch::new(batch)).await.unwrap().unwrap().iter().all(Result::is_ok));
}

pub async fn postpone_batch(ours: bool, live: usize) -> Figures {
    let now = Instant::now();
    let moves: Vec<_> =
        picks(live).into_iter().enumerate().map(|(step, pick)| (pick, now + later(step))).collect();
    if !ours {
        let ((mut queue, keys), start) = (filled_queue(now, &delays(live, 4)), Instant::now());
        moves.iter().for_each(|&(pick, to)| queue.reset_at(&keys[pick], to.into()));
        assert_eq!(queue.len(), live);
        return figure("time", each(start.elapsed(), OPERATIONS));
    }
    let ((timers, _, ids), start) = (filled(now, &delays(live, 4)).await, Instant::now());
    for moves in moves.chunks(BATCH) {
        postpone_all(&timers, moves.iter().map(|&(pick, to)| Postpone::new(ids[pick], to))).await;
    }
    assert_eq!(pending(&timers).await, live);
    figure("time", each(start.elapsed(), OPERATIONS))
}

/// The CPU that it takes, later, to file postponed timers again when their old slots come up.
pub async fn refile(live: usize) -> Figures {
    let (now, later) = (Instant::now(), delays(live, 5));
    let soon: Vec<_> = delays(live, 4).into_iter().map(|delay| delay / 3600).collect();
    let (timers, _, ids) = filled(now, &soon).await;
    for (ids, later) in ids.chunks(BATCH).zip(later.chunks(BATCH)) {
        postpone_all(&timers, ids.iter().zip(later).map(|(&id, &delay)| Postpone::new(id, delay)))
            .await;
    }
    let before = cpu_time();
    tokio::time::sleep_until((now + Duration::from_millis(2100)).into()).await;
    assert_eq!(pending(&timers).await, live);
    figure("time", each(cpu_time() - before, live))
}

pub async fn bytes(ours: bool, live: usize) -> Figures {
    let (now, delays, timers) =
        (Instant::now(), delays(live, 4), TimerActor::builder().start().unwrap());
    let (before, mut queue) = (resident_bytes(), DelayQueue::new());
    match ours {
        true => fill(&timers, &Topic::new("plain"), now, &delays, |_| ()).await,
        false => delays.iter().for_each(|&delay| _ = queue.insert_at(0u64, (now + delay).into())),
    }
    assert_eq!(pending(&timers).await + queue.len(), live);
    figure("bytes", (resident_bytes() - before) / live as f64)
}

pub async fn bytes_keyed(ours: bool, live: usize) -> Figures {
    let (keyed, delays) = (Keyed::start(ours), delays(live, 4));
    let before = resident_bytes();
    keyed.fill(&delays).await;
    assert_eq!(keyed.pending().await, live);
    figure("bytes", (resident_bytes() - before) / live as f64)
}
