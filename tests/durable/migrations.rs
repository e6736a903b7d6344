//! Adding to the schema of a store that is in use, with and without the right to.

use std::time::Duration;

use actix_chime::{
    Schedule, TimerActor,
    durable::{Action, JobState, Jobs, Scope, Store, StoreError},
};

use crate::{
    child::Child,
    place::{Kind, Place, Sql, eventually},
    server::PASSWORD,
    world::*,
};

on_both_stores![a_large_store_is_migrated_through_kills_at_any_moment];

const VALID_INDEXES: &str =
    "SELECT count(*) FROM pg_index WHERE indrelid = 'chime.jobs'::regclass AND indisvalid";

async fn has_all_indexes(sql: &Sql) -> bool {
    let in_file = "SELECT count(*) FROM sqlite_master WHERE type = 'index' AND tbl_name = 'jobs'";
    sql.number(if let Sql::Sqlite(_) = sql { in_file } else { VALID_INDEXES }).await == 9
}

async fn a_large_store_is_migrated_through_kills_at_any_moment(kind: Kind) {
    let place = Place::fixture(kind, 1).await;
    let sql = place.sql().await;
    sql.fill(50_000, "0", "'{}'").await;
    for round in 0..8 {
        let mut children = [(); 2].map(|()| Child::start("replica", &place.location));
        tokio::time::sleep(Duration::from_millis(10 + 30 * round)).await;
        for child in &mut children {
            child.kill().await;
        }
    }
    if kind == Kind::Postgres {
        // As a build that the server gave up leaves it.
        sql.execute(
            "UPDATE pg_index SET indisvalid = false WHERE indexrelid = to_regclass('jobs_state')",
        )
        .await;
    }
    let mut children =
        [Child::replica(&place.location).await, Child::replica(&place.location).await];
    eventually("the indexes are built", async || has_all_indexes(&sql).await).await;
    children[0].write("add after 0 0\n");
    eventually("a job is recorded", async || {
        sql.number("SELECT count(*) FROM jobs WHERE key = 'after' AND state = 'finished'").await
            == 1
    })
    .await;
    let format = if kind == Kind::Sqlite {
        "PRAGMA user_version"
    } else {
        "SELECT version::int8 FROM store_version"
    };
    assert_eq!((sql.rows().await, sql.number(format).await), (50_010, 1));
}

/// A role with the grants that format 1 needed, and its URL.
async fn role(place: &Place, name: &str) -> String {
    let grants = format!(
        "CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}';
         GRANT USAGE ON SCHEMA chime TO {name};
         GRANT SELECT ON chime.store_version TO {name};
         GRANT SELECT, INSERT, UPDATE, DELETE ON chime.jobs TO {name}"
    );
    place.sql().await.execute(&grants).await;
    place.location.replace("//chime:", &format!("//{name}:"))
}

async fn runs(jobs: &Jobs, key: &str) {
    jobs.schedule(WORK, key, Schedule::after(secs(0)), &note("")).await.unwrap();
    eventually("it runs", async || state(jobs, key).await == Some(JobState::Finished)).await;
}

#[actix::test]
async fn a_role_that_may_not_migrate_runs_jobs_and_takes_up_the_steps_when_they_come() {
    let (place, timers) =
        (Place::new(Kind::Postgres).await, TimerActor::builder().start().unwrap());
    let (sql, steps) = (place.sql().await, Store::postgres_schema());
    sql.execute(&steps[0]).await;
    let store = Store::postgres(role(&place, "unprivileged").await);
    let jobs = Log::default().builder(&timers, store).start().await.unwrap();
    runs(&jobs, "before").await;
    assert!(
        matches!(jobs.replicas().await, Err(StoreError::NotMigrated(why)) if why.contains("postgres_schema"))
    );

    let grouped = jobs.schedule(WORK, "grouped", Schedule::after(secs(0)).group("acme"), &note(""));
    assert!(matches!(grouped.await, Err(StoreError::NotMigrated(_))));
    assert!(matches!(
        jobs.act(WORK, "before", Action::Pause).await,
        Err(StoreError::NotMigrated(_))
    ));
    assert_eq!(jobs.counts(Scope::all()).await.unwrap()[0].total(), 1);

    for step in steps[1..].iter().chain(&steps[1..]) {
        sql.execute(step).await;
    }
    eventually("it notices", async || jobs.replicas().await.is_ok()).await;
    // The job's row had its first run, and gives that up to the history.
    runs(&jobs, "before").await;
    assert!(has_all_indexes(&sql).await && sql.number("SELECT count(*) FROM history").await == 1);
}

#[actix::test]
async fn finished_jobs_of_many_names_are_deleted_on_time_whichever_format_the_store_began_in() {
    for began_in_1 in [false, true] {
        let place = Place::new(Kind::Postgres).await;
        if began_in_1 {
            place.sql().await.execute(&Store::postgres_schema()[0]).await;
        }
        let world = World::around(place).await;
        let has_index = "SELECT count(*) FROM pg_class WHERE relname = 'jobs_forget'";
        assert_eq!(world.sql.number(has_index).await, i64::from(began_in_1));
        // Their times go round the names, and 9,000 of them are up at once.
        world.sql.execute(
            r#"INSERT INTO jobs (name, key, state, priority, generation, forget_at, spec, payload)
               SELECT 'name ' || n % 3, n, 'finished', 0, n, clock() + (n - 9000) * interval '1 s', '{"v":1}', 'null'
               FROM generate_series(1, 9010) AS n"#,
        )
        .await;
        let _replica = world.start().await;
        world.settle().await;
        assert_eq!(world.sql.rows().await, 10);
        world.pass(7).await;
        assert_eq!(world.sql.rows().await, 3);
    }
}

#[actix::test]
async fn a_missing_grant_is_named() {
    let world = World::new(Kind::Postgres).await;
    let store = Store::postgres(role(&world.place, "latecomer").await);
    let start = || world.log.builder(&world.timers, store.clone()).start();
    let grant = "GRANT SELECT, INSERT, UPDATE, DELETE ON chime.history TO latecomer";
    world.sql.execute("GRANT SELECT ON test_clock TO latecomer").await;
    assert!(start().await.unwrap().replicas().await.unwrap_err().to_string().contains(grant));
    world.producer().await.finish_upgrade().await.unwrap();
    assert!(matches!(start().await, Err(StoreError::NotMigrated(why)) if why.contains(grant)));

    world
        .sql
        .execute(
            "REVOKE EXECUTE ON FUNCTION clock FROM PUBLIC; REVOKE DELETE ON jobs FROM latecomer",
        )
        .await;
    let why = start().await.unwrap_err().to_string();
    assert!(
        why.contains("GRANT DELETE ON chime.jobs") && why.contains("GRANT EXECUTE ON FUNCTION"),
        "{why}"
    );
}

#[actix::test]
async fn a_long_transaction_delays_the_migration_and_not_the_start() {
    let (place, timers) =
        (Place::new(Kind::Postgres).await, TimerActor::builder().start().unwrap());
    let sql = place.sql().await;
    sql.execute(&Store::postgres_schema()[0]).await;
    sql.execute("BEGIN; SELECT count(*) FROM jobs").await;
    let jobs = Log::default().builder(&timers, place.store()).start().await.unwrap();
    runs(&jobs, "meanwhile").await;
    assert!(matches!(jobs.replicas().await, Err(StoreError::NotMigrated(_))));
    sql.execute("COMMIT").await;
    eventually("it is migrated", async || jobs.replicas().await.is_ok()).await;
}
