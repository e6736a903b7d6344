//! What waits for a slow look-up, and what does not. Only PostgreSQL lets a test lock out readers.

use std::pin::pin;

use actix_chime::durable::{Query, Scope};
use futures::{future::join_all, poll};

use crate::{place::Kind, world::*};

#[actix::test]
async fn counts_that_take_long_hold_up_no_other_look_up() {
    let world = World::new(Kind::Postgres).await;
    let jobs = world.producer().await;
    world.sql.lock().await;
    let mut counts = pin!(join_all((0..3).map(|_| jobs.count(Query::all()))));
    assert!(poll!(&mut counts).is_pending());
    assert_eq!(jobs.pauses().await, Ok(Vec::new()));
    world.sql.execute("ROLLBACK").await;
    assert_eq!(counts.await, [Ok(0), Ok(0), Ok(0)]);
}

#[actix::test]
async fn a_pause_is_not_held_up_behind_slow_look_ups() {
    let world = World::new(Kind::Postgres).await;
    let jobs = world.producer().await;
    world.sql.lock().await;
    let mut lookups = pin!(join_all((0..8).map(|_| jobs.get(WORK, "key"))));
    let mut count = pin!(jobs.count(Query::all()));
    assert!(poll!(&mut lookups).is_pending() && poll!(&mut count).is_pending());
    assert_eq!(jobs.pause(Scope::all()).await, Ok(true));
    assert!(poll!(&mut lookups).is_pending());
    world.sql.execute("ROLLBACK").await;
    assert_eq!((lookups.await, count.await), (vec![Ok(None); 8], Ok(0)));
}

#[actix::test]
async fn pauses_and_resumes_apply_in_the_order_in_which_they_were_made() {
    let world = World::new(Kind::Sqlite).await;
    let jobs = &world.producer().await;
    let toggle = async |number: u32| match number % 2 {
        0 => jobs.pause(Scope::all()).await,
        _ => jobs.resume(Scope::all()).await,
    };
    assert_eq!(join_all((0..300).map(toggle)).await, vec![Ok(true); 300]);
}
