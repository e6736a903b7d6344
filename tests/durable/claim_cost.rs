//! What a claim reads does not grow with the jobs or the groups that wait. PostgreSQL counts it.

use actix_chime::{
    Pool,
    durable::{Limit, LimitFor},
};

use crate::{
    place::{Place, QUICK, eventually},
    server::Server,
    world::*,
};

const READS: &str = "
    SELECT ((SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE schemaname = 'chime')
          + (SELECT sum(seq_tup_read) FROM pg_stat_user_tables WHERE schemaname = 'chime'))::int8";

/// The rows and index entries read in starting and ending ten jobs, one at a time.
async fn reads(server: &Server, (groups, jobs): (u32, u32), due: &str) -> i64 {
    let world = World::around(Place::on(server).await).await;
    let (producer, limit) = (world.producer().await, Limit::none().concurrency(1).rate(5.0, 5));
    for of in [LimitFor::Name, LimitFor::EachGroup] {
        producer.set_limit(WORK, of, Some(limit)).await.unwrap();
    }
    producer.shutdown_now().await;
    world.sql.fill(jobs, "0", r#"'{"takes":1}'"#).await;
    world.sql.execute(&format!(
        r#"UPDATE jobs SET job_group = id % {groups}, ticket = id, wake_at = NULL, (next_at, ready_at) = (
               SELECT at, at FROM (SELECT id AS n) AS job, LATERAL (SELECT CASE WHEN {due} THEN to_timestamp(n) ELSE '2100-01-01' END AS at) AS due);
           INSERT INTO turns (name, job_group, priority, wake_at, is_blocked)
           SELECT name, job_group, 0, min(ready_at), false FROM jobs GROUP BY 1, 2"#
    )).await;
    world.sql.execute("VACUUM ANALYZE").await;
    let World { place, sql, clock, timers, log } = world;
    drop(sql);
    let world = World { sql: place.sql().await, place, clock, timers, log };
    // A backend has reported all that it read by the time it is gone.
    let read = async || {
        let others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'";
        eventually("the others are gone", async || world.sql.number(others).await == 1).await;
        tokio::time::sleep(secs(1)).await;
        world.sql.number(READS).await
    };
    let (before, replica) = (read().await, world.start_with(Pool::builder().workers(1)).await);
    world.pass(9).await;
    replica.shutdown_now().await;
    assert_eq!(world.log.keys().len(), 10);
    read().await - before
}

#[actix::test]
async fn a_claim_reads_no_more_for_many_jobs_or_many_groups() {
    let server = Server::start(&format!("{QUICK}\nautovacuum = off"), &[]);
    let few = reads(&server, (1, 10), "true").await.max(reads(&server, (10, 20), "true").await);
    for (waiting, due) in
        [((1, 200_000), "true"), ((100_000, 100_000), "true"), ((100_000, 100_000), "n <= 10")]
    {
        let many = reads(&server, waiting, due).await;
        assert!(0 < many && many <= 2 * few, "{many} against {few}, for {waiting:?} where {due}");
    }
}
