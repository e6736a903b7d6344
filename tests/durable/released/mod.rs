//! Upgrading from stores that real processes of each release wrote and were killed on.

mod format_1;
mod format_2;

use std::{
    collections::BTreeMap,
    env,
    process::Command,
    sync::{Arc, Mutex},
};

use actix_chime::{
    JobResult, TimerActor,
    durable::{Action, JobState, Jobs, Query, Run, Scope, StoreError, Stored},
};

use self::{format_1::WORK, format_2::EXPORT};
use crate::{
    child::Child,
    place::{Kind, Place, eventually},
    world::state,
};

#[actix::test]
#[ignore = "needs builds of the releases: run `.ci/released stores`"]
async fn each_release_hands_over_its_store_whole() {
    for kind in [Kind::Sqlite, Kind::Postgres] {
        tokio::join!(upgrade(kind, 1), upgrade(kind, 2));
    }
}

fn old_replica(format: u32, place: &Place) -> Child {
    let program = env::var_os(format!("CHIME_REPLICA_OF_FORMAT_{format}")).expect("a build");
    Child::of(Command::new(program), "old replica", &place.location)
}

/// For each key, the id, the attempt and the checkpoint of its run.
type Seen = Mutex<BTreeMap<String, (String, u32, Option<String>)>>;

fn note<T>(seen: &Seen, run: &Run<T>) -> JobResult {
    let attempt = (run.id().to_string(), run.attempt(), run.checkpoint()?);
    assert_eq!(seen.lock().unwrap().insert(run.key().into(), attempt), None);
    Ok(())
}

async fn upgrade(kind: Kind, format: u32) {
    let (place, timers) = (Place::new(kind).await, TimerActor::builder().start().unwrap());
    let builder = || Jobs::builder(&timers, place.store());
    let mut old = old_replica(format, &place);
    old.awaits("ready").await;

    let refused = builder().start().await.unwrap_err();
    let sign = if format == 1 { "holds a job named work" } else { "old-timer" };
    assert!(matches!(&refused, StoreError::OldBuild(who) if who.contains(sign)), "{refused}");
    old.kill().await;
    eventually("the old replica's leases and heartbeat end", async || {
        match builder().start().await {
            Err(StoreError::OldBuild(_)) => false,
            started => started.map(|_| true).unwrap(),
        }
    })
    .await;

    let mut late = old_replica(format, &place);
    assert!(!late.wait().await);
    assert!(late.said("refused ").concat().starts_with("NewerSchema"), "{:?}", late.said(""));

    let jobs = builder().start().await.unwrap();
    let description = match format {
        1 => format_1::describe(&jobs).await,
        _ => format_2::describe(&jobs).await,
    };
    assert_eq!(description, old.said("holds "));
    let declared = jobs.declare(WORK, "leap day", 4, format_1::leap_day(), &"ends".into()).await;
    assert_eq!(declared, Ok(Stored::Unchanged));

    let seen = Arc::<Seen>::default();
    let (works, exports) = (seen.clone(), seen.clone());
    let replica = builder()
        .blocking_handler(WORK, move |run| note(&works, &run))
        .blocking_handler(EXPORT, move |run| note(&exports, &run));
    let replica = replica.start().await.unwrap();
    assert_eq!(replica.retry(WORK, "failed").await, Ok(true));
    replica.act(WORK, "retrying", Action::RunNow).await.unwrap();
    let mut expected = vec![("failed", 1), ("replaced", 1), ("retrying", 2), ("running", 2)];
    if format == 2 {
        replica.resume(Scope::all().group("unpaid")).await.unwrap();
        expected.extend([("exporting", 2), ("in a paused group", 1)]);
        expected.sort();
    }
    let finished = || jobs.count(Query::in_state(JobState::Finished));
    let all = expected.len() as u64 + u64::from(format);
    eventually("the jobs run", async || finished().await == Ok(all)).await;
    eventually("the cancelled job goes", async || {
        place.sql().await.rows().await == all as i64 + 1 + 2 * i64::from(format)
    })
    .await;

    let seen = seen.lock().unwrap().clone();
    assert_eq!(Vec::from_iter(seen.iter().map(|(key, run)| (&**key, run.1))), expected);
    for (key, (id, _, checkpoint)) in &seen {
        let is_same_run = old.said("began ").contains(&format!("{key} {id}"));
        assert_eq!(is_same_run, !["replaced", "in a paused group"].contains(&&**key), "{key}");
        assert_eq!(checkpoint.as_deref(), (key == "exporting").then_some("page 7"));
    }
    assert_eq!(state(&jobs, "past the rate").await, (format == 2).then_some(JobState::Scheduled));
}
