//! The same schedule and the same outcomes give the same runs, in memory and through a store.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use actix::Actor;
use actix_chime::{
    Cron, JobError, JobResult, Missed, Overlap, Pool, Repeating, Retry, Schedule, Timers, When,
    durable::{JobName, Jobs, Run, Store},
};
use fastrand::Rng;

use crate::world::{Log, START, manual_timers, pool, secs};

/// Added to every length, so that no run ends at the very moment of an occurrence.
const ODD: Duration = Duration::from_millis(137);

/// When it started and was due, in milliseconds from the start; what it missed; its attempt.
type Started = (u128, u128, u64, u32);

/// A job whose attempts depend only on the seed, the occurrence and the attempt's number.
#[derive(Clone)]
struct Script {
    seed: u64,
    may_hang: bool,
    timers: Timers,
    log: Arc<Mutex<Vec<Started>>>,
}

impl Script {
    async fn attempt(self, due: Duration, missed: u64, attempt: u32) -> JobResult {
        let now = self.timers.wall_time().duration_since(START).unsigned_abs();
        self.log.lock().unwrap().push((now.as_millis(), due.as_millis(), missed, attempt));
        let mut random = Rng::with_seed(self.seed << 32 | due.as_secs() << 8 | u64::from(attempt));
        let fate = random.u8(..16);
        let length = if fate == 0 && self.may_hang { 1000 } else { random.u64(..25) };
        self.timers.sleep(secs(length) + ODD).await;
        match fate {
            1..=4 => Err(JobError::new("down")),
            5 => Err(JobError::new("busy").retry_after(secs(random.u64(1..30)))),
            6 => Err(JobError::permanent("declined")),
            7 => std::panic::resume_unwind(Box::new("bang")),
            _ => Ok(()),
        }
    }

    fn runs(&self) -> Vec<Started> {
        let mut runs = self.log.lock().unwrap().clone();
        runs.sort_unstable();
        runs
    }
}

fn schedule(random: &mut Rng, stalls: bool) -> When<Repeating> {
    let (period, kind) = (secs(random.u64(3..20)), random.u8(..4));
    let mut when = match kind {
        0 => Schedule::fixed_delay(period),
        1 => Schedule::cron(Cron::new("*/15 * * * * *", "UTC").unwrap()),
        _ => Schedule::every(period),
    };
    let missed = [Missed::Fold, Missed::Burst(3), Missed::Restart, Missed::SkipAfter(secs(2))];
    let overlap = random.choice([Overlap::Skip, Overlap::QueueOne, Overlap::Allow]).unwrap();
    when = when.missed(random.choice(missed).unwrap()).overlap(overlap);
    let (when, stops) = match random.u8(..5) {
        0 => (when.limit(random.u64(1..9)), false),
        1 => (when.until(secs(random.u64(30..200))), false),
        2 | 3 if !stalls => (when.stop_on_failure(), true),
        _ => (when, false),
    };
    // A retry holds up the next occurrence in memory, and in a store only with `stop_on_failure`.
    let retries_alike = stops || overlap == Overlap::Allow && kind != 0;
    let attempts = if retries_alike { random.u32(2..4) } else { 1 };
    when.retry(Retry::attempts(attempts).backoff(secs(2), secs(9)).without_jitter())
}

/// How many events there were of each kind, with their attempts and texts.
fn outcomes(log: &Log) -> Vec<String> {
    let without_job = |event: String| event[event.find(['#', ' ']).unwrap()..].to_owned();
    let mut events = Vec::from_iter(log.events().into_iter().map(without_job));
    // In memory only the next run says so.
    events.retain(|event| !event.starts_with(" Missed"));
    events.sort_unstable();
    events
}

async fn compare(seed: u64) -> usize {
    let (mut random, (clock, timers)) = (Rng::with_seed(seed), manual_timers(START).await);
    // A stall across a job's end, and its timeout or an occurrence that its failure stops, would
    // leave their order to chance.
    let stalls = random.bool();
    let mut when = schedule(&mut random, stalls);
    if !stalls {
        when = when.timeout(secs(30) + ODD);
    }
    let script = || Script { seed, may_hang: !stalls, timers: timers.clone(), log: Arc::default() };
    let ([in_memory, stored], logs) = ([script(), script()], [Log::default(), Log::default()]);
    let workers = || Pool::builder().workers(40);

    let memory = workers().start_tasks(&timers, "memory").await.unwrap();
    memory.subscribe_events(logs[0].clone().start().recipient());
    let (job, start) = (in_memory.clone(), timers.now());
    let run = when.clone().run(&memory, move |fired| {
        let due = fired.due_time().map(|due| due.duration_since(START).unsigned_abs());
        job.clone().attempt(due.unwrap_or(fired.due() - start), fired.missed(), fired.attempt())
    });
    timers.send(run).await.unwrap().unwrap();

    let (name, job, store_pool) =
        (JobName::new("job"), stored.clone(), pool(&timers, workers()).await);
    let builder = Jobs::builder(&timers, Store::memory()).lease(secs(3600)).pool(&store_pool);
    let builder = builder.subscribe_events(logs[1].clone().start().recipient());
    let handler = move |run: Run<()>| {
        let due = run.due_time().duration_since(START).unsigned_abs();
        job.clone().attempt(due, run.missed(), run.attempt())
    };
    let jobs = builder.handler(name, handler).start().await.unwrap();
    jobs.schedule(name, "key", when.clone(), &()).await.unwrap();

    for _ in 0..8 {
        clock.advance(secs(random.u64(1..40))).await;
        // To a store, a retry that is overdue means that every replica was down.
        if stalls && memory.stats().retrying() == 0 {
            clock.jump(secs(random.u64(1..70))).await;
        }
    }
    assert_eq!(in_memory.runs(), stored.runs(), "seed {seed}: {when:?}");
    assert_eq!(outcomes(&logs[0]), outcomes(&logs[1]), "seed {seed}: {when:?}");
    jobs.shutdown_now().await;
    memory.shutdown_now();
    store_pool.shutdown_now();
    stored.runs().len()
}

#[actix::test]
async fn memory_and_a_store_give_the_same_runs() {
    let mut runs = 0;
    for seed in 0..200 {
        runs += compare(seed).await;
    }
    assert!(runs > 1000, "only {runs} runs were compared");
}
