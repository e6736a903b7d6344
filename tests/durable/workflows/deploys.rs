//! A new release of a handler meets the runs of the old one.

use actix_chime::{
    JobResult,
    durable::{Run, WaitReason},
};

use super::*;
use crate::{place::Kind, trail::*, world::*};

on_both_stores![
    steps_are_added_removed_and_reordered,
    a_result_that_no_longer_decodes_holds_its_run_until_a_release_can_read_it,
    a_signal_that_does_not_decode_holds_its_run_until_it_is_dismissed,
];

async fn old(run: Run<u32>) -> JobResult<String> {
    step(&run, "reserve").await?;
    step(&run, "audit").await?;
    let receipt: u32 = run.step("charge", async |_| Ok((say(&run, "charge"), 17).1)).await?;
    run.sleep("rest", secs(60)).await;
    Ok(format!("receipt {receipt}"))
}

async fn in_flight(kind: Kind) -> World {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, old).await;
    begin(&jobs, FLOW, 0).await;
    assert_eq!(world.advance(1).await.len(), 3);
    jobs.shutdown_now().await;
    world
}

async fn steps_are_added_removed_and_reordered(kind: Kind) {
    let world = in_flight(kind).await;
    let jobs = world.running(FLOW, async |run| {
        step(&run, "fraud check").await?;
        let receipt: u64 = run.step("charge", async |_| panic!("charged again")).await?;
        step(&run, "reserve").await?;
        run.sleep("rest", secs(DAY)).await;
        step(&run, "mail").await?;
        Ok(format!("new receipt {receipt}"))
    });
    let jobs = jobs.await;
    assert_eq!(world.advance(60).await, ["60 fraud check", "60 mail"]);
    assert_eq!(result(&jobs).await, "new receipt 17");
}

async fn a_result_that_no_longer_decodes_holds_its_run_until_a_release_can_read_it(kind: Kind) {
    let world = in_flight(kind).await;
    let jobs = world.running(FLOW, async |run| {
        let charge = run.step("charge", async |_| Ok((say(&run, "charge"), String::new()).1));
        if charge.await.is_err() {
            step(&run, "refund").await?;
        }
        Ok(String::new())
    });
    let jobs = jobs.await;
    assert_eq!(world.advance(3600).await, [""; 0]);
    let why = jobs.why_waiting(FLOW, "a").await.unwrap();
    assert!(
        matches!(&why, Some(WaitReason::Unreadable(cause)) if cause.contains(r#"step "charge""#)),
        "{why:?}"
    );
    jobs.shutdown_now().await;
    let jobs = world.running(FLOW, old).await;
    assert_eq!((world.advance(3600).await, result(&jobs).await), (vec![], "receipt 17".into()));
}

async fn a_signal_that_does_not_decode_holds_its_run_until_it_is_dismissed(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, async |run| Ok(run.wait("ping", PING).await.to_string())).await;
    begin(&jobs, FLOW, 0).await;
    jobs.signal(&Signal::from_json(FLOW, "a", "ping", r#""seven""#).unwrap()).await.unwrap();
    jobs.signal(&ping(7)).await.unwrap();
    world.advance(60).await;
    let why = jobs.why_waiting(FLOW, "a").await.unwrap();
    assert!(
        matches!(&why, Some(WaitReason::Unreadable(cause)) if cause.contains("ping")),
        "{why:?}"
    );
    assert_eq!(jobs.dismiss(FLOW, "a").await, Ok(true));
    world.advance(0).await;
    assert_eq!((result(&jobs).await, job_a(&jobs, FLOW).await.pending_signals()), ("7".into(), 0));
}
