//! Migrating a store: through kills, beside older replicas, and without the right to.

use std::time::Duration;

use actix_chime::{
    Schedule, TimerActor,
    durable::{JobState, Jobs, Query, Store, StoreError},
};

use crate::{
    child::Child,
    place::{Kind, Place, Sql, TABLES, eventually},
    server::PASSWORD,
    world::*,
};

on_both_stores![
    a_large_store_is_migrated_through_kills_at_any_moment,
    a_live_replica_of_an_earlier_release_is_named_and_nothing_changes,
];

/// The names of all tables, indexes and views.
async fn objects(sql: &Sql) -> Vec<String> {
    sql.texts(match sql {
        Sql::Sqlite(_) => "SELECT name FROM sqlite_master UNION ALL SELECT user_version || '' FROM pragma_user_version",
        Sql::Postgres(_) => "SELECT relname::text FROM pg_class WHERE relnamespace = 'chime'::regnamespace ORDER BY 1",
    })
    .await
}

async fn open(store: Store) -> Result<Jobs, StoreError> {
    Jobs::builder(&manual_timers(START).await.1, store).call_timeout(secs(5)).start().await
}

async fn a_large_store_is_migrated_through_kills_at_any_moment(kind: Kind) {
    let place = Place::fixture(kind, 2).await;
    let sql = place.sql().await;
    sql.execute(
        r#"WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 30000)
           INSERT INTO "jobs" (name, key, state, priority, generation, forget_at, spec, progress, payload)
           SELECT name, n, state, 0, generation, forget_at, spec, progress, payload
           FROM numbers, "jobs" WHERE key = 'finished'"#,
    )
    .await;
    // Each round kills the processes as another step begins.
    for step in [
        "copying schedules",
        "copying the state",
        "moving the successes",
        "building",
        "creating the inbox",
    ] {
        let mut children = [(); 2].map(|()| Child::start("replica", &place.location));
        let has_said = |text| children.iter().any(|it| it.said("").concat().contains(text));
        let is_ready = || children.iter().any(|it| !it.said("ready").is_empty());
        eventually(step, async || has_said(step) || is_ready()).await;
        assert!(step != "copying schedules" || has_said(step));
        for child in &mut children {
            child.kill().await;
        }
    }
    let mut children = [(); 2].map(|()| Child::start("replica", &place.location));
    for child in &children {
        child.awaits("ready").await;
    }
    children[0].write("add after 0 0\n");
    let after = "SELECT count(*) FROM jobs WHERE key = 'after' AND state = 'finished'";
    eventually("a job is recorded", async || sql.number(after).await == 1).await;
    let successes = "SELECT count(*) FROM history WHERE name = 'work' AND outcome = 'finished'";
    assert_eq!((sql.rows().await, sql.number(successes).await), (30_012, 30_003));
    assert_eq!(sql.number("SELECT sum(number) FROM migrations").await, 6);
}

async fn a_live_replica_of_an_earlier_release_is_named_and_nothing_changes(kind: Kind) {
    let far = if kind == Kind::Sqlite { "9000000000000000" } else { "'2255-01-01'" };
    let heartbeat = format!(r#"UPDATE "replicas" SET expires_at = {far}"#);
    // The first release is known only by its leases.
    let lease = r#"UPDATE "jobs" SET progress = replace(progress, '"until":18', '"until":88')"#;
    for (format, change, sign) in
        [(2, &*heartbeat, "first, whose heartbeat"), (1, lease, "a job named work")]
    {
        let place = Place::fixture(kind, format).await;
        let sql = place.sql().await;
        sql.execute(change).await;
        let before = objects(&sql).await;
        let refused = open(place.store()).await.unwrap_err();
        assert!(matches!(&refused, StoreError::OldBuild(who) if who.contains(sign)), "{refused}");
        assert!(format!("{refused:?}").contains("Stop that replica"));
        assert_eq!(objects(&sql).await, before);
    }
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

#[actix::test]
async fn a_role_that_may_not_migrate_is_told_what_is_missing_and_runs_once_the_owner_has() {
    for (format, missing) in [(1, "[2, 3]"), (2, "[3]")] {
        let (place, timers) =
            (Place::fixture(Kind::Postgres, format).await, TimerActor::builder().start().unwrap());
        let (sql, steps) = (place.sql().await, Store::postgres_schema());
        sql.execute("DELETE FROM jobs WHERE state IN ('running', 'cancelled')").await;
        let store = Store::postgres(role(&place, &format!("unprivileged_{format}")).await);
        if format == 2 {
            sql.execute("GRANT ALL ON history, replicas, controls, turns TO unprivileged_2").await;
        }
        let refused = open(store.clone()).await.unwrap_err();
        let names_it = |why: &str| why.contains(missing) && why.contains("postgres_schema");
        assert!(matches!(&refused, StoreError::NotMigrated(why) if names_it(why)), "{refused}");

        for step in steps.iter().chain(&steps) {
            sql.execute(step).await;
        }
        let jobs = Log::default().builder(&timers, store).start().await.unwrap();
        assert_eq!(jobs.count(Query::failures()).await, Ok(1));
        jobs.schedule(WORK, "new", Schedule::after(secs(0)).group("new"), &note("")).await.unwrap();
        eventually("it runs", async || state(&jobs, "new").await == Some(JobState::Finished)).await;
    }
}

#[actix::test]
async fn the_steps_as_text_make_the_same_store_and_only_in_order() {
    let (by_text, by_start) = (Place::new(Kind::Postgres).await, World::new(Kind::Postgres).await);
    let (client, steps) =
        (crate::server::connect(&by_text.location).await, Store::postgres_schema());
    let too_soon = client.batch_execute(&steps[2]).await.unwrap_err();
    assert!(too_soon.as_db_error().unwrap().message().contains("needs those before it"));
    client.batch_execute(&format!("ROLLBACK; {}", steps.concat())).await.unwrap();
    assert_eq!(objects(&by_text.sql().await).await, objects(&by_start.sql).await);
}

#[actix::test]
async fn a_missing_grant_is_named() {
    let world = World::new(Kind::Postgres).await;
    let store = Store::postgres(role(&world.place, "latecomer").await);
    world.sql.execute("REVOKE EXECUTE ON FUNCTION clock FROM PUBLIC").await;
    let mut named = String::new();
    while let Err(refused) = open(store.clone()).await {
        let StoreError::NotMigrated(why) = refused else { panic!("{refused}") };
        assert!(!named.contains(&why), "{why} did not help");
        world.sql.execute(why.strip_prefix("this role needs ").unwrap()).await;
        named += &why;
    }
    assert!(
        TABLES[1..].iter().chain(&["clock"]).all(|it| named.contains(&format!("chime.{it}"))),
        "{named}"
    );
}

#[actix::test]
async fn a_long_transaction_delays_the_migration_until_the_call_timeout() {
    let place = Place::fixture(Kind::Postgres, 2).await;
    let sql = place.sql().await;
    sql.execute("BEGIN; SELECT count(*) FROM jobs").await;
    assert_eq!(open(place.store()).await.unwrap_err(), StoreError::Locked);
    let commit = async {
        tokio::time::sleep(Duration::from_millis(500)).await;
        sql.execute("COMMIT").await;
    };
    tokio::join!(open(place.store()), commit).0.unwrap();
}

#[actix::test]
async fn a_view_that_is_in_the_way_is_named() {
    let place = Place::fixture(Kind::Postgres, 2).await;
    place.sql().await.execute("CREATE VIEW public.our_backlog AS SELECT count(*) FROM jobs").await;
    let refused = open(place.store()).await.unwrap_err();
    assert!(!refused.is_outage() && refused.to_string().contains("our_backlog"), "{refused}");
}

#[actix::test]
async fn a_connection_that_listens_is_an_old_replica_whatever_its_name() {
    let place = Place::fixture(Kind::Postgres, 1).await;
    let listener = place.sql().await;
    listener.execute("LISTEN chime").await;
    assert!(
        matches!(open(place.store()).await, Err(StoreError::OldBuild(who)) if who.contains("pid"))
    );
}
