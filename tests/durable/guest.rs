//! What we take of a database that is the application's too: locks, backends and reads.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use actix_chime::{
    Pool, Schedule, TimerActor,
    durable::{Enqueue, Jobs, Store, StoreError},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
};
use tokio_postgres::{AsyncMessage, NoTls};

use crate::{
    place::{Kind, Place, QUICK, Sql, eventually},
    server::Server,
    world::*,
};

const OUR_BACKENDS: &str = "SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND application_name LIKE 'actix-chime%'";

#[actix::test]
async fn no_notice_is_sent_for_a_job_that_the_poll_finds_in_time() {
    let world = World::new(Kind::Postgres).await;
    let (client, mut connection) =
        tokio_postgres::connect(&world.place.location, NoTls).await.unwrap();
    let first = actix::spawn(async move {
        loop {
            let message = std::future::poll_fn(|cx| connection.poll_message(cx)).await;
            if let AsyncMessage::Notification(notice) = message.unwrap().unwrap() {
                return notice.payload().to_owned();
            }
        }
    });
    client.batch_execute("LISTEN chime").await.unwrap();
    world.sql.execute("SELECT enqueue('far', 'key', run_at => clock() + '7 days')").await;
    world
        .producer()
        .await
        .schedule(WORK, "key", Schedule::after(secs(7 * 86_400)), &note(""))
        .await
        .unwrap();
    let far = Enqueue::new(WORK, "far", Schedule::after(secs(7 * 86_400)), &note("")).unwrap();
    world.sql.send(&far).await;
    world.sql.execute("NOTIFY chime, 'near'").await;
    assert!(first.await.unwrap().contains("near"));
}

/// Passes bytes on until those of all connections have used up the budget, and then hangs.
async fn relay(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, budget: Arc<AtomicUsize>) {
    let mut buffer = [0; 8192];
    while let Ok(count @ 1..) = from.read(&mut buffer).await {
        if budget.fetch_update(Relaxed, Relaxed, |left| Some(left.saturating_sub(count))) == Ok(0) {
            std::future::pending::<()>().await;
        }
        to.write_all(&buffer[..count]).await.ok();
    }
}

#[actix::test]
async fn a_replica_that_freezes_in_the_middle_of_a_claim_loses_its_locks() {
    let (server, timers) = (Server::start(QUICK, &[]), TimerActor::builder().start().unwrap());
    let (place, proxy) =
        (Place::on(&server).await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    Jobs::builder(&timers, place.store()).start().await.unwrap();
    let (sql, port, budget) = (place.sql().await, server.port, Arc::new(AtomicUsize::new(200_000)));
    sql.fill(128, "0", "json_build_object('padding', repeat('x', 256000))").await;
    let url = place
        .location
        .replace(&format!(":{port}/"), &format!(":{}/", proxy.local_addr().unwrap().port()));
    actix::spawn(async move {
        while let Ok((client, _)) = proxy.accept().await {
            let (client, server) = (
                client.into_split(),
                TcpStream::connect(("127.0.0.1", port)).await.unwrap().into_split(),
            );
            actix::spawn(relay(client.0, server.1, budget.clone()));
            actix::spawn(relay(server.0, client.1, budget.clone()));
        }
    });
    let (frozen, log) = (Log::default(), Log::default());
    let workers = pool(&timers, Pool::builder().workers(128)).await;
    frozen.builder(&timers, Store::postgres(url)).pool(&workers).start().await.unwrap();
    let stuck = format!("{OUR_BACKENDS} AND wait_event = 'ClientWrite'");
    eventually("the server waits to send", async || sql.number(&stuck).await == 1).await;

    log.builder(&timers, place.store()).lease(secs(3)).start().await.unwrap();
    eventually("the other replica has run them all", async || log.keys().len() == 128).await;
    assert!(frozen.keys().is_empty());
}

#[actix::test]
async fn calls_that_time_out_waiting_for_a_standby_leave_no_backends() {
    let (server, timers) = (Server::start(QUICK, &[]), TimerActor::builder().start().unwrap());
    let place = Place::on(&server).await;
    let builder = || Jobs::builder(&timers, place.store());
    builder().start().await.unwrap().shutdown_now().await;
    let sql = place.sql().await;
    sql.fill(25, "0", "'{}'").await;
    sql.execute("ALTER SYSTEM SET synchronous_standby_names = 'away'").await;
    server.crash();
    server.recover();
    // Each call takes its whole timeout, so that is the shortest in which this machine connects.
    let (mut jobs, mut timeout) = (None, Duration::from_millis(300));
    eventually("it starts in time", async || {
        jobs = builder().call_timeout(timeout).start().await.ok();
        timeout = secs(5).min(2 * timeout);
        jobs.is_some()
    })
    .await;
    let (jobs, sql) = (jobs.unwrap(), place.sql().await);
    // A cancel sends no notice, whose lock would keep the later commits from waiting too.
    for n in 1..=25 {
        let call = jobs.cancel(WORK, &format!("filled-{n}")).await;
        assert!(matches!(call, Err(StoreError::Unavailable(_))), "{call:?}");
    }
    eventually("few backends are left", async || sql.number(OUR_BACKENDS).await <= 9).await;
}

/// Runs jobs, and returns a figure of `jobs_wake` for each.
async fn reads_for_each(jobs: u32, priority: &str, figure: &str, meanwhile: &str) -> i64 {
    let (place, timers, log) =
        (Place::new(Kind::Postgres).await, TimerActor::builder().start().unwrap(), Log::default());
    Jobs::builder(&timers, place.store()).start().await.unwrap().shutdown_now().await;
    let (sql, other): (Sql, Sql) = (place.sql().await, place.sql().await);
    sql.fill(jobs, priority, "'{}'").await;
    other.execute(meanwhile).await;
    let replica = log.builder(&timers, place.store()).poll(secs(3600)).start().await.unwrap();
    eventually("all have run", async || log.events().len() == jobs as usize).await;
    replica.shutdown_now().await;
    // A backend reports its figures as it ends.
    eventually("its backends have ended", async || sql.number(OUR_BACKENDS).await == 0).await;
    let read =
        format!("SELECT {figure} FROM pg_stat_user_indexes WHERE indexrelname = 'jobs_wake'");
    eventually("the figures are in", async || sql.number(&read).await >= jobs.into()).await;
    sql.number(&read).await / i64::from(jobs)
}

#[actix::test]
async fn an_old_snapshot_does_not_make_each_claim_read_the_jobs_before_it() {
    let snapshot = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1";
    let entries = reads_for_each(20_000, "0", "idx_tup_read", snapshot).await;
    assert!(entries <= 12, "{entries} index entries for each job");
}

#[actix::test]
async fn many_priorities_do_not_make_a_claim_fetch_more_rows() {
    let rows = reads_for_each(10_000, "n % 200 - 100", "idx_tup_fetch", "").await;
    assert!(rows <= 2, "{rows} rows for each job");
}
