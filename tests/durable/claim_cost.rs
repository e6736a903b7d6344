//! What a claim reads does not grow with the jobs, names or groups that wait, or with the replicas. PostgreSQL
//! counts it.

use actix_chime::{
    Pool,
    durable::{JobName, Jobs, Limit, LimitFor},
};

use crate::{
    place::{Place, QUICK, eventually},
    server::Server,
    world::*,
};

const COST: &str = "
    SELECT (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE schemaname = 'chime')
        + (SELECT sum(seq_tup_read) FROM pg_stat_user_tables WHERE schemaname = 'chime') || ' '
        || xact_commit FROM pg_stat_database WHERE datname = current_database()";

#[derive(Debug, Clone, Copy)]
struct Cost {
    /// Rows and index entries.
    reads: i64,
    commits: i64,
}

fn quiet_server() -> Server {
    Server::start(&format!("{QUICK}\nautovacuum = off\nmax_connections = 300"), &[])
}

/// What `work` costs. It must stop every replica that it starts.
async fn cost_of(world: World, work: impl AsyncFnOnce(&World)) -> Cost {
    world.sql.execute("VACUUM ANALYZE").await;
    // A backend has reported all that it did by the time it is gone.
    let read = async |mut world: World| {
        world.sql = world.place.sql().await;
        let others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'";
        world.sql.execute("BEGIN").await;
        eventually("the others are gone", async || {
            world.sql.execute("SELECT pg_stat_clear_snapshot()").await;
            world.sql.number(others).await == 1
        })
        .await;
        tokio::time::sleep(secs(1)).await;
        let figures = world.sql.texts(COST).await.remove(0);
        world.sql.execute("COMMIT").await;
        let (reads, commits) = figures.split_once(' ').unwrap();
        (world, Cost { reads: reads.parse().unwrap(), commits: commits.parse().unwrap() })
    };
    let (world, before) = read(world).await;
    work(&world).await;
    let (_, after) = read(world).await;
    Cost { reads: after.reads - before.reads, commits: after.commits - before.commits }
}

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
    let work = async |world: &World| {
        let replica = world.start_with(Pool::builder().workers(1)).await;
        world.pass(9).await;
        replica.shutdown_now().await;
        assert_eq!(world.log.keys().len(), 10);
    };
    cost_of(world, work).await.reads
}

#[actix::test]
async fn a_claim_reads_no_more_for_many_jobs_or_many_groups() {
    let server = quiet_server();
    let few = reads(&server, (1, 10), "true").await.max(reads(&server, (10, 20), "true").await);
    for (waiting, due) in
        [((1, 200_000), "true"), ((100_000, 100_000), "true"), ((100_000, 100_000), "n <= 10")]
    {
        let many = reads(&server, waiting, due).await;
        assert!(0 < many && many <= 2 * few, "{many} against {few}, for {waiting:?} where {due}");
    }
}

/// Puts each of the first so many jobs in a group of its own.
async fn put_in_groups(world: &World, count: u32) {
    world.sql.execute(&format!(
        "UPDATE jobs SET job_group = id, ticket = id, ready_at = wake_at, wake_at = NULL WHERE id <= {count};
         INSERT INTO turns (name, job_group, priority, wake_at, is_blocked)
         SELECT name, job_group, 0, ready_at, false FROM jobs WHERE id <= {count}"
    )).await;
}

#[actix::test]
async fn a_job_costs_about_the_same_under_many_names() {
    let server = quiet_server();
    let mut costs = Vec::new();
    for names in [1, 100, 1000] {
        let world = World::around(Place::on(&server).await).await;
        world.sql.fill(5000, "0", r#"'{"takes":1}'"#).await;
        world.sql.execute(&format!("UPDATE jobs SET name = id % {names}")).await;
        let work = async |world: &World| {
            let workers = pool(&world.timers, Pool::builder().workers(500)).await;
            // It polls as on a real clock, and not at each of the clock's stops, whose number varies.
            let replica =
                (0..names).fold(world.builder().pool(&workers).poll(secs(5)), |builder, number| {
                    let (log, timers) = (world.log.clone(), world.timers.clone());
                    let name = JobName::new(format!("{number}").leak());
                    builder.handler(name, move |run| log.clone().act(timers.clone(), run))
                });
            let replica = replica.start().await.unwrap();
            world.pass(10).await;
            world.settle().await;
            assert!(replica.shutdown_now().await.is_empty() && world.log.keys().len() == 5000);
        };
        costs.push(cost_of(world, work).await.reads);
    }
    assert!(costs.iter().all(|&reads| reads <= 2 * costs[0]), "{costs:?}");
}

#[actix::test]
async fn groups_that_have_nothing_to_run_cost_a_few_commits_and_then_nothing() {
    let server = quiet_server();
    for change in [
        "DELETE FROM jobs WHERE id <= $last",
        "INSERT INTO controls (name, job_group, paused_at) SELECT 'work', id, clock() FROM jobs WHERE id <= $last",
        r#"INSERT INTO controls (name, job_group, limits) SELECT 'work', id, '{"own":{"set":{"concurrency":1}}}' FROM jobs;
           UPDATE jobs SET (next_at, ready_at) = ('2100-01-01', '2100-01-01') WHERE id <= $last"#,
    ] {
        let mut costs = Vec::new();
        for idle in [500, 5000] {
            let place = Place::on(&server).await;
            let world = World::around(place.again()).await;
            world.sql.fill(idle + 20, "0", r#"'{"takes":1}'"#).await;
            put_in_groups(&world, idle + 20).await;
            world.sql.execute(&change.replace("$last", &idle.to_string())).await;
            let run_for = |seconds: u64| {
                async move |world: &World| {
                    let replica = world.start_with(Pool::builder().workers(1)).await;
                    world.pass(seconds).await;
                    world.settle().await;
                    replica.shutdown_now().await;
                    assert_eq!(world.log.keys().len() as u64, seconds + 1);
                }
            };
            let first = cost_of(world, run_for(0)).await;
            let (clock, timers) = manual_timers(START).await;
            let world = World::on(place, clock, timers).await;
            costs.push((first.commits, cost_of(world, run_for(9)).await.reads));
        }
        let [(few_commits, few_reads), (commits, reads)] = costs[..] else { unreachable!() };
        assert!(commits <= few_commits + 20 && reads <= 2 * few_reads, "{costs:?} after {change}");
    }
}

#[actix::test]
async fn an_ending_under_a_limit_wakes_no_other_replica() {
    let server = quiet_server();
    let mut costs = Vec::new();
    for (replicas, jobs) in [(2, 0), (2, 1500), (20, 0), (20, 1500)] {
        let world = World::around(Place::on(&server).await).await;
        let work = async |world: &World| {
            let one = Limit::none().concurrency(1);
            let start =
                |_| world.builder().poll(secs(3600)).limit(WORK, LimitFor::EachGroup, one).start();
            let all = futures::future::try_join_all((0..replicas).map(start)).await.unwrap();
            let store = |n: u32| {
                let when = actix_chime::Schedule::after(secs(0)).group((n % 3).to_string());
                all[0].schedule(WORK, &n.to_string(), when, &note(""))
            };
            futures::future::try_join_all((0..jobs).map(store)).await.unwrap();
            world.pass(2).await;
            assert_eq!(world.log.keys().len(), jobs as usize);
            futures::future::join_all(all.iter().map(Jobs::shutdown_now)).await;
        };
        costs.push(cost_of(world, work).await.commits);
    }
    let (few, many) = (costs[1] - costs[0], costs[3] - costs[2]);
    assert!(many <= 2 * few, "{many} commits against {few}");
}
