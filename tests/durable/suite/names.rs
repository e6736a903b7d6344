//! A job's name carries its retry policy and its timeout.

use actix_chime::{
    Pool, Retry, Schedule,
    durable::{JobName, JobState, Jobs, Store, StoreError},
};

use crate::{place::Kind, world::*};

on_both_stores!(
    a_call_overrides_the_name_and_the_name_the_pool,
    the_handlers_name_holds_for_jobs_from_sql
);

const fn attempts(most: u32) -> Retry {
    Retry::attempts(most).backoff(secs(1), secs(1))
}

const NAMED: JobName<Script> = JobName::new("named").retry(attempts(3)).timeout(secs(2));

async fn start(world: &World) -> Jobs {
    let settings = Pool::builder().workers(9).retry(attempts(2)).timeout(secs(1));
    let (log, timers, pool) =
        (world.log.clone(), world.timers.clone(), pool(&world.timers, settings).await);
    let builder = world.builder().handler(NAMED, move |run| log.clone().act(timers.clone(), run));
    builder.pool(&pool).start().await.unwrap()
}

async fn a_call_overrides_the_name_and_the_name_the_pool(kind: Kind) {
    let world = World::new(kind).await;
    let (jobs, now, hangs) = (start(&world).await, || Schedule::after(secs(1)), takes(99));
    jobs.schedule(WORK, "pool", now(), &hangs).await.unwrap();
    jobs.schedule(NAMED, "name", now(), &hangs).await.unwrap();
    jobs.schedule(NAMED, "call", now().retry(attempts(4)), &hangs).await.unwrap();
    jobs.schedule(NAMED, "timeout", now().timeout(secs(3)), &hangs).await.unwrap();
    jobs.schedule(NAMED.retry(Retry::never()), "stored", now(), &hangs).await.unwrap();
    world.pass(14).await;
    for (key, times) in [
        ("pool", &[1, 3][..]),
        ("name", &[1, 4, 7]),
        ("stored", &[1]),
        ("call", &[1, 4, 7, 10]),
        ("timeout", &[1, 5, 9]),
    ] {
        let starts = world.log.map(|seen| (seen.key == key).then_some(seen.at));
        assert_eq!(Vec::from_iter(starts.into_iter().flatten()), times, "{key}");
    }
}

async fn the_handlers_name_holds_for_jobs_from_sql(kind: Kind) {
    let world = World::new(kind).await;
    world.sql.fill(1, "0", r#"'{"fails":99}'"#).await;
    world.sql.execute("UPDATE jobs SET name = 'named'").await;
    let jobs = start(&world).await;
    world.pass(5).await;
    let job = jobs.get(NAMED, "filled-1").await.unwrap().unwrap();
    assert_eq!((job.state(), job.attempts()), (JobState::Failed, 3));
}

#[actix::test]
async fn a_name_whose_policy_cannot_work_is_refused_at_the_start() {
    let (_clock, timers) = manual_timers(START).await;
    for name in [WORK.retry(Retry::attempts(0)), WORK.timeout(secs(0))] {
        let started =
            Jobs::builder(&timers, Store::memory()).handler(name, async |_| Ok(())).start().await;
        assert!(matches!(started, Err(StoreError::Setting(why)) if why.starts_with("\"work\": ")));
    }
}
