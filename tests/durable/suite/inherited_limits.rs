//! No limit is lifted by one that does not mention it, nor by a replica that does not declare it.

use actix_chime::{
    Schedule,
    durable::{Jobs, Limit, LimitFor},
};
use futures::future::try_join_all;

use crate::{
    place::{Kind, eventually},
    world::*,
};

on_both_stores!(
    what_a_limit_leaves_out_is_inherited,
    the_strictest_declaration_of_a_live_replica_holds
);

async fn in_force(jobs: &Jobs) -> Vec<Limit> {
    jobs.limits().await.unwrap().iter().map(|it| it.limit()).collect()
}

async fn what_a_limit_leaves_out_is_inherited(kind: Kind) {
    let world = World::new(kind).await;
    let (one, each) = (Limit::none().concurrency(1), Limit::none().concurrency(2).rate(4.0, 4));
    let jobs = world.builder().limit(WORK, LimitFor::EachGroup, each).start().await.unwrap();
    jobs.set_limit(WORK, LimitFor::Group("acme".into()), Some(one)).await.unwrap();
    let store = |n: u32| {
        jobs.schedule(WORK, &n.to_string(), Schedule::after(secs(0)).group("acme"), &note(""))
    };
    try_join_all((0..40).map(store)).await.unwrap();
    world.pass(1).await;
    assert_eq!(world.log.times(), [0, 0, 0, 0, 1, 1, 1, 1]);
    assert_eq!(in_force(&jobs).await, [each, each.concurrency(1)]);

    jobs.set_limit(WORK, LimitFor::EachGroup, Some(Limit::none().rate(2.0, 2))).await.unwrap();
    assert_eq!(in_force(&jobs).await, [each.rate(2.0, 2), one.rate(2.0, 2)]);
}

async fn the_strictest_declaration_of_a_live_replica_holds(kind: Kind) {
    let world = World::new(kind).await;
    let start = async |limit: Option<Limit>| {
        let builder = world.builder().lease(secs(3));
        limit
            .into_iter()
            .fold(builder, |it, limit| it.limit(WORK, LimitFor::Name, limit))
            .start()
            .await
            .unwrap()
    };
    let (narrow, slow) = (Limit::none().concurrency(1), Limit::none().concurrency(5).rate(1.0, 9));
    let first = start(Some(narrow)).await;
    let silent = start(None).await;
    assert_eq!(in_force(&silent).await, [narrow]);
    let second = start(Some(slow)).await;
    assert_eq!(in_force(&silent).await, [slow.concurrency(1)]);

    first.shutdown_now().await;
    eventually("only the second's holds", async || in_force(&silent).await == [slow]).await;
    second.shutdown_now().await;
    eventually("none holds", async || in_force(&silent).await.is_empty()).await;
}
