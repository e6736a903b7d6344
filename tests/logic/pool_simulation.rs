//! Random panics, failures, hangs, cancels and shutdowns: every accepted job ends exactly once.

use std::collections::{HashMap, HashSet};

use actix_chime::*;

use crate::rig::*;

/// Each attempt does what the seed and its number say. Successes are logged.
fn erratic(rig: &Rig, seed: u64, successes: &Log<TimerId>) -> Task {
    let (timers, successes) = (rig.timers.clone(), successes.clone());
    Task::new(move |job| {
        let mut random = fastrand::Rng::with_seed(seed + u64::from(job.attempt()));
        let (fate, successes) = (random.u8(..10), successes.clone());
        let work = timers.sleep(if fate == 0 { secs(1_000_000) } else { ms(random.u64(..3000)) });
        if fate == 1 {
            blow_up("at once");
        }
        async move {
            work.await;
            match fate {
                2 => blow_up("later"),
                3 => return Err(JobError::permanent("declined")),
                4 | 5 => return Err(JobError::new("down")),
                _ => successes.push(job.id()),
            }
            Ok(())
        }
    })
}

async fn simulate(seed: u64) {
    let (rig, successes, mut random) = (Rig::new(), Log::default(), fastrand::Rng::with_seed(seed));
    let when_full = random.choice([WhenFull::Wait, WhenFull::Refuse, WhenFull::Drop]).unwrap();
    let builder =
        Pool::builder().workers(random.usize(1..5)).queue(random.usize(1..20)).when_full(when_full);
    let (pool, events) =
        rig.pool(builder.timeout(secs(4)).retry(Retry::attempts(3).without_jitter())).await;
    let undelivered = rig.events().await;
    let (mut posted, mut scheduled, mut cancelled) = (Vec::new(), Vec::new(), HashSet::new());
    // A timer that outlasts the pool keeps the topic from being freed and waiting for another.
    let anchor =
        rig.ask(Schedule::after(secs(1_000_000)).run(&pool, |_| async { Ok(()) })).await.unwrap();
    for _ in 0..150 {
        let (task, priority) = (erratic(&rig, random.u64(..1 << 60), &successes), random.i8(-1..2));
        match random.u8(..100) {
            0..25 => posted.extend(pool.post(task).priority(priority).detach()),
            25..55 => scheduled.push(
                rig.ask(
                    Schedule::after(ms(random.u64(..5000)))
                        .priority(priority)
                        .to(pool.topic(), task),
                )
                .await
                .unwrap(),
            ),
            55..65 => {
                if let Some(&id) = random.choice(scheduled.iter().rev().take(6))
                    && rig.ask(Cancel::new(id)).await != CancelOutcome::Gone
                {
                    cancelled.insert(id);
                }
            }
            65..67 => posted.extend(pool.on_shutdown(task)),
            67 if random.bool() => drop(pool.shutdown(ms(random.u64(..8000)))),
            68 if random.u8(..4) == 0 => _ = pool.shutdown_now(),
            _ => rig.advance(ms(random.u64(..1500))).await,
        }
    }
    let shutdown = actix::spawn(pool.shutdown(secs(10)));
    rig.advance(secs(30)).await;
    shutdown.await.unwrap();

    rig.ask(Cancel::new(anchor)).await;

    let mut outcomes = HashMap::new();
    for event in events.take() {
        if let EventKind::Finished | EventKind::Failed(_) | EventKind::Dropped(_) = event.kind() {
            let finished = matches!(event.kind(), EventKind::Finished);
            assert_eq!(
                outcomes.insert(event.timer().unwrap(), finished),
                None,
                "seed {seed}: two outcomes"
            );
        }
    }
    let undelivered: HashSet<_> = undelivered.take().iter().filter_map(Event::timer).collect();
    assert!(
        posted.iter().all(|id| outcomes.contains_key(id)),
        "seed {seed}: a posted job was lost"
    );
    let accounted =
        |id| outcomes.contains_key(id) || cancelled.contains(id) || undelivered.contains(id);
    assert!(scheduled.iter().all(accounted), "seed {seed}: a timer's job was lost");
    let successes = successes.take();
    assert!(successes.iter().all(|id| outcomes[id]), "seed {seed}: a success was not reported");
    let stats = pool.stats();
    assert_eq!(stats.running() + stats.queued() + stats.retrying(), 0, "seed {seed}");
    assert_eq!(stats.finished(), successes.len() as u64, "seed {seed}");
    assert_eq!(
        stats.finished() + stats.failed() + stats.dropped(),
        outcomes.len() as u64,
        "seed {seed}"
    );
    assert_eq!(rig.counts().await[0], 0, "seed {seed}: {:?}", rig.ask(List::all()).await);
}

#[actix::test]
async fn every_accepted_job_ends_in_exactly_one_outcome() {
    for seed in 0..60 {
        simulate(seed).await;
    }
}
