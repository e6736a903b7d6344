//! A replica with nothing to do leaves PostgreSQL alone between polls.

use actix_chime::{
    Schedule, TimerActor,
    durable::{Jobs, Store},
};

use crate::{
    deployed::PgBouncer,
    place::{Kind, Place, QUICK, Sql, eventually},
    server::Server,
    world::*,
};

const OURS: &str = "FROM pg_stat_activity WHERE datname = current_database() \
                    AND application_name LIKE 'actix-chime%'";

/// With these tests' lease of 3 s, a replica that is not quiet has a heartbeat each second.
async fn silence(sql: &Sql) {
    let recent = format!(
        "SELECT count(*) {OURS} AND (state <> 'idle' OR state_change > now() - interval '4 s')"
    );
    eventually("no statement has come for 4 s", async || sql.number(&recent).await == 0).await;
}

#[actix::test]
async fn an_idle_replica_is_silent_between_polls_and_beats_while_it_has_a_job() {
    let (place, timers) =
        (Place::new(Kind::Postgres).await, TimerActor::builder().start().unwrap());
    let (log, sql) = (Log::default(), place.sql().await);
    let worker =
        log.builder(&timers, place.store()).lease(secs(3)).poll(secs(3600)).start().await.unwrap();
    let producer = Jobs::builder(&timers, place.store()).lease(secs(3)).poll(secs(3600));
    let producer = producer.start().await.unwrap();
    silence(&sql).await;
    assert_eq!(producer.replicas().await.unwrap().len(), 2);

    producer.schedule(WORK, "key", Schedule::after(secs(0)), &takes(3600)).await.unwrap();
    let brief = "SELECT count(*) FROM replicas WHERE expires_at < seen_at + interval '1 min'";
    eventually("its death would show at once", async || sql.number(brief).await == 1).await;
    worker.shutdown_now().await;
}

#[actix::test]
async fn a_replica_falls_silent_again_after_a_job() {
    let (place, timers) =
        (Place::new(Kind::Postgres).await, TimerActor::builder().start().unwrap());
    let (log, sql) = (Log::default(), place.sql().await);
    let jobs =
        log.builder(&timers, place.store()).lease(secs(3)).poll(secs(3600)).start().await.unwrap();
    jobs.schedule(WORK, "key", Schedule::after(secs(0)), &takes(3)).await.unwrap();
    eventually("it has run", async || !log.ended().is_empty()).await;
    silence(&sql).await;
    assert_eq!(jobs.replicas().await.unwrap().len(), 1);
}

#[actix::test]
async fn a_replica_that_only_polls_holds_no_connection_and_runs_what_it_knows_of() {
    let (server, timers) = (Server::start(QUICK, &[]), TimerActor::builder().start().unwrap());
    let bouncer = PgBouncer::before(&server).await;
    for port in [server.port, bouncer.port] {
        let (place, log) = (Place::on(&server).await, Log::default());
        let url = place.location.replace(&format!(":{}/", server.port), &format!(":{port}/"));
        let jobs = log.builder(&timers, Store::postgres(url)).lease(secs(3)).poll(secs(3600));
        let (jobs, sql) = (jobs.poll_only().start().await.unwrap(), place.sql().await);
        silence(&sql).await;
        if port == server.port {
            let open = format!("SELECT count(*) {OURS}");
            eventually("its connections are closed", async || sql.number(&open).await == 0).await;
        }
        jobs.schedule(WORK, "key", Schedule::after(secs(1)), &note("")).await.unwrap();
        eventually("the job has run", async || log.keys() == ["key"]).await;
        jobs.shutdown_now().await;
    }
}
