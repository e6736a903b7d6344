//! The jobs, series, edits, cancels and pauses: about 100 attempts a second.

use std::time::Duration;

use actix_chime::{
    Missed, Overlap, Schedule,
    durable::{JobName, Limit, LimitFor, Scope, StoreError},
};
use fastrand::Rng;
use futures::{StreamExt, stream};

use super::{
    Soak,
    fleet::SIZE,
    ledger::{Job, Version},
    pause_ms,
    replica::{CAPPED, PACED, PLAIN, Work, now, time},
};
use crate::place::eventually;

pub const MOST_CAPPED: u32 = 4;
pub const MOST_IN_GROUP: u32 = 2;
pub const PACED_PER_SECOND: i64 = 20;
pub const PACED_BURST: u32 = 3;

pub const MS: i64 = 1000;

pub async fn set_limits(soak: &Soak) {
    let limits = [
        (CAPPED, LimitFor::Name, Limit::none().concurrency(MOST_CAPPED)),
        (CAPPED, LimitFor::EachGroup, Limit::none().concurrency(MOST_IN_GROUP)),
        (PACED, LimitFor::Name, Limit::none().rate(PACED_PER_SECOND as f64, PACED_BURST)),
    ];
    for (name, of, limit) in limits {
        soak.jobs.set_limit(name, of, Some(limit)).await.unwrap();
    }
}

pub async fn run(soak: &Soak, mut random: Rng) {
    tokio::join!(
        every(soak, 12, random.fork(), |number, random| plain(soak, number, random)),
        every(soak, 1000, random.fork(), |number, random| capped(soak, number, random)),
        every(soak, 5000, random.fork(), |number, _| paced(soak, number)),
        series(soak, "burst", Overlap::Allow, 600_000, random.fork()),
        series(soak, "edited-burst", Overlap::Allow, 3000, random.fork()),
        series(soak, "edited-skip", Overlap::Skip, 5000, random.fork()),
        series(soak, "edited-queue", Overlap::QueueOne, 5000, random.fork()),
        pauses(soak, random.fork()),
    );
}

/// Begins `step` after each pause, whether or not the last has ended.
pub async fn every<F>(soak: &Soak, millis: u64, mut random: Rng, step: impl Fn(u64, Rng) -> F)
where
    F: Future<Output = ()>,
{
    stream::iter(0..)
        .then(async |number| (pause_ms(millis).await, number).1)
        .take_while(|_| std::future::ready(!soak.is_over.get()))
        .for_each_concurrent(None, |number| step(number, random.fork()))
        .await;
}

/// `None` for a fault of the database, after which a change may or may not have been made.
pub fn answer<T>(result: Result<T, StoreError>) -> Option<T> {
    match result {
        Err(StoreError::Unavailable(_) | StoreError::Locked) => None,
        result => Some(result.unwrap()),
    }
}

pub async fn insist<T>(call: impl AsyncFn() -> Result<T, StoreError>) {
    let is_answered = async || answer(call().await).is_some() || (pause_ms(100).await, false).1;
    eventually("the store answers", is_answered).await;
}

/// Writes down a version that is about to be sent, and returns its number.
pub fn note(soak: &Soak, key: &str, job: Job, due: i64, period: Option<i64>) -> usize {
    let mut ledger = soak.ledger.borrow_mut();
    let versions = &mut ledger.jobs.entry(key.to_owned()).or_insert(job).versions;
    versions.push(Version { due, period, sent: now(), acknowledged: None });
    versions.len() - 1
}

pub fn acknowledge(soak: &Soak, key: &str, version: usize) {
    soak.ledger.borrow_mut().job(key).versions[version].acknowledged = Some(now());
}

/// Stores or replaces a job that runs once, and returns whether that was acknowledged.
async fn store(
    soak: &Soak,
    (name, key, group): (JobName<Work>, &str, Option<String>),
    due: i64,
    takes: u64,
) -> bool {
    let when = group.iter().fold(Schedule::at(time(due)), |when, it| when.group(it.as_str()));
    let version = note(soak, key, Job { name: name.as_str(), group, ..Job::default() }, due, None);
    let stored = answer(soak.jobs.schedule(name, key, when, &(version, takes)).await);
    stored.inspect(|_| acknowledge(soak, key, version)).is_some()
}

/// A job that a replica stores, or that we store and may then cancel or replace.
async fn plain(soak: &Soak, number: u64, mut random: Rng) {
    let (key, due) = (format!("plain-{number}"), now() + random.i64(0..1500 * MS));
    // Some outlast a lease, so they need it renewed.
    let takes = if random.u8(..20) == 0 { random.u64(500..5000) } else { random.u64(..30) };
    if random.u8(..3) == 0 {
        let replica = &mut soak.fleet.borrow_mut().0[random.usize(..SIZE)];
        if !replica.is_frozen {
            note(soak, &key, Job { name: PLAIN.as_str(), ..Job::default() }, due, None);
            replica.child.write(format!("add {key} {due} {takes}\n"));
        }
        return;
    }
    // Groups come and go, so anything that is kept for each would add up.
    let group = (random.u8(..4) == 0).then(|| format!("passing-{}", number / 40));
    if !store(soak, (PLAIN, &key, group.clone()), due, takes).await {
        return;
    }
    pause_ms(random.u64(..1500)).await;
    match random.u8(..6) {
        0 => {
            let outcome = answer(soak.jobs.cancel(PLAIN, &key).await);
            soak.ledger.borrow_mut().job(&key).cancel = Some((outcome, now()));
        }
        1 => _ = store(soak, (PLAIN, &key, group), now() + random.i64(0..500 * MS), 10).await,
        _ => {}
    }
}

/// More jobs at once than either limit on concurrency lets run.
async fn capped(soak: &Soak, batch: u64, mut random: Rng) {
    let due = now() + 100 * MS;
    let tenants = random.u8(1..=4);
    let jobs = (0..12).map(|number| (number, random.u8(..tenants), random.u64(20..100)));
    let stores = stream::iter(jobs).for_each_concurrent(None, async |(number, tenant, takes)| {
        let (key, group) = (format!("capped-{batch}-{number}"), format!("tenant-{tenant}"));
        store(soak, (CAPPED, &key, Some(group)), due, takes).await;
    });
    stores.await;
}

/// More jobs at once than the rate lets start.
async fn paced(soak: &Soak, batch: u64) {
    let due = now() + 100 * MS;
    let stores = stream::iter(0..40).for_each_concurrent(None, async |number| {
        store(soak, (PACED, &format!("paced-{batch}-{number}"), None), due, 0).await;
    });
    stores.await;
}

/// Gives a series a new period now and then, and a first time that has often passed. The last edit
/// puts it off for a year.
async fn series(soak: &Soak, key: &str, overlap: Overlap, edit_ms: i64, mut random: Rng) {
    let is_burst = overlap == Overlap::Allow;
    loop {
        let (is_last, period) = (soak.is_over.get(), random.i64(150 * MS..400 * MS));
        let first =
            now() + if is_last { 365 * 86_400_000 * MS } else { random.i64(-3 * period..period) };
        let job = Job { name: PLAIN.as_str(), is_burst, ..Job::default() };
        let version = note(soak, key, job, first, Some(period));
        let missed = if is_burst { Missed::Burst(1000) } else { Missed::Fold };
        let when = Schedule::every(Duration::from_micros(period as u64));
        let when = when.first(time(first)).missed(missed).overlap(overlap);
        // A run often takes longer than the period.
        let work = (version, random.u64(..500));
        insist(async || soak.jobs.declare(PLAIN, key, version as u32, when.clone(), &work).await)
            .await;
        acknowledge(soak, key, version);
        if is_last {
            return;
        }
        let next = now() + random.i64(0..edit_ms * MS);
        while now() < next && !soak.is_over.get() {
            pause_ms(20).await;
        }
    }
}

async fn pauses(soak: &Soak, mut random: Rng) {
    let scopes =
        [Scope::all().group("tenant-0"), Scope::all().name(PLAIN), Scope::all().name(PACED)];
    for scope in scopes.into_iter().cycle().take_while(|_| !soak.is_over.get()) {
        pause_ms(random.u64(1000..4000)).await;
        insist(async || soak.jobs.pause(scope.clone()).await).await;
        let from = now();
        pause_ms(random.u64(1500..3000)).await;
        soak.ledger.borrow_mut().pauses.push((scope.clone(), from..now()));
        insist(async || soak.jobs.resume(scope.clone()).await).await;
    }
}
