//! The fixtures of format 2: a job in every state, and something in every table.

use std::process::Command;

use actix_chime::{
    Calendar, Pool, Retry, Schedule,
    durable::{Action, JobName, Limit, LimitFor, Query, Run, Scope},
};

use crate::{
    place::{FIXTURES, Kind, Place},
    world::*,
};

on_both_stores![a_store_of_format_2_opens_and_its_jobs_run];

const EXPORT: JobName<()> = JobName::new("export");

#[actix::test]
#[ignore = "not a test: it wrote the fixtures, which never change once they are released"]
async fn write_fixtures() {
    for kind in [Kind::Sqlite, Kind::Postgres] {
        let world = World::new(kind).await;
        let timers = world.timers.clone();
        let export = move |run: Run<()>| {
            let sleep = timers.sleep(secs(600));
            async move {
                run.report_progress(1, 4);
                run.save_checkpoint(&"page 7").await?;
                sleep.await;
                Ok(())
            }
        };
        let builder = world.builder().pool(&pool(&world.timers, Pool::builder().workers(8)).await);
        let jobs = builder.replica_name("first").handler(EXPORT, export).start().await.unwrap();
        let (after, rate) = (|delay| Schedule::after(secs(delay)), Limit::none().rate(0.125, 1));
        jobs.set_limit(WORK, LimitFor::EachGroup, Some(rate)).await.unwrap();
        jobs.pause(Scope::all().group("held")).await.unwrap();
        jobs.schedule(EXPORT, "running", after(0), &()).await.unwrap();
        for (key, when, script) in [
            ("cancelled", after(0), takes(600)),
            ("failed", after(0), fails(1, How::Error)),
            ("finished", after(0), note("")),
            ("retrying", after(0).retry(Retry::attempts(2)), fails(1, How::RetryAfter(10))),
            ("paused", after(3), note("")),
            ("limited 1", after(0).group("acme"), note("")),
            ("limited 2", after(0).group("acme"), note("")),
            ("held", after(0).group("held"), note("")),
        ] {
            jobs.schedule(WORK, key, when, &script).await.unwrap();
        }
        world
            .producer()
            .await
            .declare(WORK, "retired", 1, Schedule::every(secs(5)), &note(""))
            .await
            .unwrap();
        let rule: Calendar = "DTSTART:20270313T120020Z RRULE:FREQ=WEEKLY".parse().unwrap();
        jobs.declare(WORK, "rule", 2, Schedule::calendar(rule), &note("")).await.unwrap();
        jobs.retire(Query::all(), 2).await.unwrap();
        world.settle().await;
        let backfill = Action::backfill(at(-30 * 86_400)..=at(0), secs(15));
        for (key, action) in
            [("cancelled", Action::Cancel), ("paused", Action::Pause), ("rule", backfill)]
        {
            jobs.act(WORK, key, action).await.unwrap();
        }
        world.settle().await;
        jobs.finish_upgrade().await.unwrap();
        if kind == Kind::Sqlite {
            world.sql.execute(&format!("VACUUM INTO '{FIXTURES}/v2.sqlite'")).await;
            continue;
        }
        let clock = "CREATE OR REPLACE FUNCTION chime.clock() RETURNS timestamptz LANGUAGE sql VOLATILE AS 'SELECT pg_catalog.clock_timestamp()'";
        world.sql.execute(clock).await;
        let mut dump = Command::new("pg_dump");
        let dump = dump
            .args(["--schema=chime", "--inserts", "--no-owner", "--no-acl", &world.place.location])
            .output()
            .unwrap();
        let dump = String::from_utf8(dump.stdout).unwrap();
        let lines = dump
            .lines()
            .filter(|line| !(line.is_empty() || line.starts_with("--") || line.starts_with('\\')));
        let text = format!(
            "-- A store of format 2, as pg_dump wrote it. Every later release must open it.\n{}\n",
            Vec::from_iter(lines).join("\n")
        );
        std::fs::write(format!("{FIXTURES}/v2.postgres.sql"), text).unwrap();
    }
}

async fn a_store_of_format_2_opens_and_its_jobs_run(kind: Kind) {
    let world = World::around(Place::fixture(kind, 2).await).await;
    let jobs = world.producer().await;
    let page = jobs.list(Query::all()).await.unwrap();
    let listed =
        Vec::from_iter(page.jobs().iter().map(|it| format!("{} {:?}", it.key(), it.state())));
    let expected = "running Running, failed Failed, finished Finished, held Scheduled, limited 1 Finished, limited 2 Scheduled, \
                    paused Paused, retired Finished, retrying Retrying, rule Scheduled";
    assert_eq!((listed.join(", "), page.jobs()[0].progress()), (expected.into(), Some((1, 4))));
    assert_eq!(
        [past(&jobs, "failed").await, past(&jobs, "finished").await],
        [["0 failed"], ["0 finished"]]
    );

    let export = async |run: Run<()>| {
        if run.checkpoint::<String>()?.as_deref() == Some("page 7") {
            Ok(())
        } else {
            Err("lost".into())
        }
    };
    let replica = world.builder().handler(EXPORT, export).start().await.unwrap();
    world.pass(31).await;
    replica.act(WORK, "paused", Action::Resume).await.unwrap();
    world.pass(1).await;
    replica.resume(Scope::all().group("held")).await.unwrap();
    world.settle().await;
    let runs = world.log.map(|seen| format!("{} due {} at {}", seen.key, seen.due, seen.at));
    let expected = "limited 2 due 0 at 8, retrying due 0 at 10, rule due -604780 at 15, rule due 20 at 20, paused due 3 at 31, held due 0 at 32";
    assert_eq!(runs.join(", "), expected);
    assert!(world.log.events().contains(&"export/running#2 Finished".into()));
    assert_eq!(world.sql.number("SELECT count(*) FROM jobs WHERE key = 'cancelled'").await, 0);
}
