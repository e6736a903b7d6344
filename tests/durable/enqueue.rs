//! Storing jobs inside the application's transaction, with three drivers.

use actix_chime::{
    Retry, Schedule,
    durable::{Enqueue, Query, StoreError},
};
use sqlx_core::{connection::Connection, query::query};
use sqlx_postgres::PgConnection;

use crate::{child::Child, place::Kind, server::connect, world::*};

fn retried(key: &str) -> Enqueue {
    let when = Schedule::after(secs(2)).retry(Retry::attempts(2)).priority(-3).group("o'brien");
    Enqueue::new(
        WORK,
        key,
        when,
        &Script { note: "\0 \"é\" \\".into(), ..fails(1, How::RetryAfter(1)) },
    )
    .unwrap()
}

/// The second replaces the first, and the third changes nothing.
fn calls(key: &str) -> [Enqueue; 3] {
    let other = Enqueue::new(WORK, key, Schedule::after(secs(0)), &note("other")).unwrap();
    [other.clone(), retried(key), other.if_absent()]
}

async fn only_the_committed_job_runs(world: World) {
    let jobs = world.start().await;
    world.pass(4).await;
    assert_eq!(
        world.log.map(|it| (it.key, it.at, it.note)),
        [2, 3].map(|at| ("committed".into(), at, "\0 \"é\" \\".into()))
    );
    let job = info(&jobs, "committed").await;
    assert_eq!((job.priority(), job.group(), world.sql.rows().await), (-3, Some("o'brien"), 1));
}

#[actix::test]
async fn tokio_postgres_commits_and_rolls_back_a_job() {
    let world = World::new(Kind::Postgres).await;
    let mut client = connect(&world.place.location).await;
    for key in ["committed", "rolled back"] {
        let transaction = client.transaction().await.unwrap();
        for job in calls(key) {
            transaction.execute(job.sql(), &[&job.parameter()]).await.unwrap();
        }
        if key == "committed" { transaction.commit().await } else { transaction.rollback().await }
            .unwrap();
    }
    only_the_committed_job_runs(world).await;
}

#[actix::test]
async fn sqlx_commits_and_rolls_back_a_job() {
    let world = World::new(Kind::Postgres).await;
    let mut connection = PgConnection::connect(&world.place.location).await.unwrap();
    for key in ["committed", "rolled back"] {
        let mut transaction = connection.begin().await.unwrap();
        for job in calls(key) {
            query(job.sql()).bind(job.parameter()).execute(&mut *transaction).await.unwrap();
        }
        if key == "committed" { transaction.commit().await } else { transaction.rollback().await }
            .unwrap();
    }
    only_the_committed_job_runs(world).await;
}

#[actix::test]
async fn rusqlite_commits_and_rolls_back_an_order_with_its_job() {
    let world = World::new(Kind::Sqlite).await;
    let mut db = rusqlite::Connection::open(&world.place.location).unwrap();
    db.execute_batch("CREATE TABLE orders (key)").unwrap();
    for key in ["committed", "rolled back"] {
        let transaction = db.transaction().unwrap();
        transaction.execute("INSERT INTO orders VALUES (?1)", [key]).unwrap();
        for job in calls(key) {
            transaction.execute(job.sqlite_sql(), [job.parameter()]).unwrap();
        }
        if key == "committed" { transaction.commit() } else { transaction.rollback() }.unwrap();
    }
    assert_eq!(world.sql.texts("SELECT key FROM orders").await, ["committed"]);
    only_the_committed_job_runs(world).await;
}

#[actix::test]
async fn an_order_and_its_job_outlive_a_kill_together() {
    let world = World::new(Kind::Sqlite).await;
    world.sql.execute("CREATE TABLE orders (key)").await;
    let orders = async || world.sql.texts("SELECT key FROM orders ORDER BY key").await;
    for round in 1..=5 {
        let mut child = Child::start("orders", &world.place.location);
        child.awaits("ordered 20").await;
        child.kill().await;
        let jobs = world.producer().await;
        assert!(jobs.count(Query::all()).await.unwrap() >= 20 * round);
        assert_eq!(world.sql.texts("SELECT key FROM jobs ORDER BY key").await, orders().await);
        jobs.shutdown_now().await;
    }
}

/// The program `orders`, which stores orders and their jobs until it is killed.
pub fn place_orders(path: &str) {
    let mut db = rusqlite::Connection::open(path).unwrap();
    for number in 1.. {
        let key = format!("{} {number}", std::process::id());
        let job = Enqueue::new(WORK, &key, Schedule::after(secs(60)), &note("")).unwrap();
        let transaction = db.transaction().unwrap();
        transaction.execute("INSERT INTO orders VALUES (?1)", [&key]).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(1));
        transaction.execute(job.sqlite_sql(), [job.parameter()]).unwrap();
        transaction.commit().unwrap();
        println!("ordered {number}");
    }
}

#[test]
fn what_schedule_would_refuse_makes_no_statement() {
    let refusal = |key, when| Enqueue::new(WORK, key, when, &note("")).unwrap_err();
    assert_eq!(refusal("", Schedule::every(secs(1))), StoreError::InvalidKey);
    let never = Schedule::every(secs(9)).until(secs(1));
    assert_eq!(refusal("key", never), StoreError::Schedule(actix_chime::Error::NeverDue));
}
