//! Stores of earlier formats open whole.
//!
//! The fixtures never change. Each was written by its release at `START`, by a replica that then died.

use actix_chime::{
    Cron, Dialect, Schedule,
    durable::{Action, JobName, JobState, Jobs, Query, Run, Scope, Stored},
};

use crate::{
    place::{Kind, Place},
    world::*,
};

on_both_stores![
    a_store_of_format_1_opens_and_its_jobs_run,
    a_store_of_format_2_opens_and_its_jobs_run,
    a_cron_pattern_keeps_its_meaning_and_its_declaration,
    a_calendar_that_named_our_dialect_keeps_its_declaration,
    each_checkpoint_reaches_its_own_run,
    a_job_that_sql_had_replaced_inherits_only_the_lease,
];

const EXPORT: JobName<()> = JobName::new("export");

async fn a_store_of_format_1_opens_and_its_jobs_run(kind: Kind) {
    let world = World::of_format(kind, 1).await;
    let jobs = world.producer().await;
    let page = jobs.list(Query::all()).await.unwrap();
    let listed =
        page.jobs().iter().map(|it| format!("{} {:?} {:?}", it.key(), it.state(), it.error()));
    let expected = [
        "cron Scheduled None",
        "delay Scheduled None",
        r#"failed Failed Some("attempt 1 failed")"#,
        "finished Finished None",
        "once Scheduled None",
        "period Scheduled None",
        r#"retrying Retrying Some("attempt 1 failed")"#,
        "running Running None",
    ];
    assert_eq!(Vec::from_iter(listed), expected);

    assert_eq!(jobs.retry(WORK, "failed").await, Ok(true));
    let _runner = world.start().await;
    world.pass(61).await;
    let runs =
        world.log.map(|seen| format!("{} at {} attempt {}", seen.key, seen.at, seen.attempt));
    let expected = [
        "failed at 0 attempt 1",
        "once at 5 attempt 1",
        "period at 7 attempt 1",
        "retrying at 10 attempt 2",
        "delay at 13 attempt 1",
        "period at 18 attempt 1",
        "running at 30 attempt 2",
        "cron at 60 attempt 1",
    ];
    assert_eq!(runs, expected);
    let id = world.log.map(|seen| seen.id.to_string()).swap_remove(6);
    assert_eq!(
        id,
        if kind == Kind::Sqlite {
            "4a7ca367569bdadd00066aaec9a2b000"
        } else {
            "773e37d44627beb900066aaec9a2b000"
        }
    );
    assert_eq!(world.sql.number("SELECT count(*) FROM jobs WHERE key = 'cancelled'").await, 0);
}

async fn a_store_of_format_2_opens_and_its_jobs_run(kind: Kind) {
    let world = World::of_format(kind, 2).await;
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

/// A store of format 2 with only these jobs of the name `work`: a key, a state, a spec and a progress each.
/// They have generation 5, and next need attention at `START`.
async fn with_rows(kind: Kind, rows: &[(&str, &str, String, String)]) -> World {
    let place = Place::fixture(kind, 2).await;
    let (sql, micros) = (place.sql().await, START.as_microsecond());
    let start = if kind == Kind::Sqlite { micros.to_string() } else { format!("'{START}'") };
    sql.execute(r#"DELETE FROM "jobs"; DELETE FROM "turns"; DELETE FROM "controls""#).await;
    for (key, state, spec, progress) in rows {
        let [next_at, wake_at, failed_at] =
            [*state == "scheduled" || *key == "replaced", *state != "failed", *state == "failed"]
                .map(|has| if has { &*start } else { "NULL" });
        sql.execute(&format!(
            r#"INSERT INTO "jobs" (name, key, state, priority, generation, revision, next_at, wake_at, failed_at, spec, progress, payload)
               VALUES ('work', '{key}', '{state}', 0, 5, 0, {next_at}, {wake_at}, {failed_at}, '{spec}', nullif('{progress}', ''),
                   '{{"note":"","takes":0,"fails":0,"how":"Error"}}')"#
        ))
        .await;
    }
    World::migrate_later(&place).await;
    World::around(place).await
}

async fn a_cron_pattern_keeps_its_meaning_and_its_declaration(kind: Kind) {
    // What was stored, what it is declared as now, and its next days. `START` is a Saturday.
    let cases = [
        ("0 12 */1 * 5", "UTC", "0 12 1-31 * 5", [0, 1, 2]),
        ("0 0 12 30 * */01", "UTC", "0 0 12 30 * 0-6", [0, 1, 2]),
        ("0 12 */1 * *", "UTC", "0 12 */1 * *", [0, 1, 2]),
        ("0 0 12 ? * 6,2", "UTC", "0 0 12 ? * 6,2", [0, 3, 7]),
        ("0 21 * * 6", "Asia/Tokyo", "0 21 * * 6", [0, 7, 14]),
        ("@daily", "Etc/GMT+12", "@daily", [0, 1, 2]),
    ];
    let rest = r#""first":null,"until":null,"limit":null,"missed":"fold","overlap":"skip","stop_on_failure":false"#;
    let rows = cases.map(|(pattern, zone, ..)| {
        let pace = format!(r#"{{"cron":{{"pattern":"{pattern}","zone":"{zone}"}}}}"#);
        (
            pattern,
            "scheduled",
            format!(r#"{{"v":1,"repeat":{{"pace":{pace},{rest}}}}}"#),
            String::new(),
        )
    });
    let world = with_rows(kind, &rows).await;
    let jobs = world.producer().await;
    for (key, zone, pattern, days) in cases {
        assert_eq!(info(&jobs, key).await.next_times(3), days.map(|day| at(day * 86_400)), "{key}");
        let when = Schedule::cron(Cron::with_dialect(pattern, zone, Dialect::Chime).unwrap());
        assert_eq!(
            jobs.declare(WORK, key, 0, when, &note("")).await,
            Ok(Stored::Unchanged),
            "{key}"
        );
    }
}

async fn a_calendar_that_named_our_dialect_keeps_its_declaration(kind: Kind) {
    let spec = r#"{"v":2,"repeat":{"pace":{"calendar":"CRON_DIALECT=chime 0 12 */1 * 5"},"first":null,"until":null,
        "limit":null,"missed":"fold","overlap":"skip","stop_on_failure":false}}"#;
    let world = with_rows(kind, &[("a", "scheduled", spec.into(), String::new())]).await;
    let when = Schedule::cron(Cron::with_dialect("0 12 */1 * 5", "UTC", Dialect::Chime).unwrap());
    let declared = world.producer().await.declare(WORK, "a", 0, when, &note("")).await;
    assert_eq!(declared, Ok(Stored::Unchanged));
}

async fn each_checkpoint_reaches_its_own_run(kind: Kind) {
    let start = START.as_microsecond();
    let run = |ago: i64, more: &str| {
        format!(r#"{{"generation":5,"due":{},"retry_at":{start}{more}}}"#, start - ago)
    };
    let runs = [
        run(3, r#","checkpoint":"\"a \\u0000 \\\"checkpoint\\\"\"""#),
        run(2, ""),
        run(2, r#","manual":-9000000000000000000,"checkpoint":"\"manual\"""#),
    ];
    let failed = format!(r#"{{"run":{},"error":"no"}}"#, run(1, r#","checkpoint":"\"failed\"""#));
    let rows = [
        ("waiting", "retrying", format!(r#"{{"generation":5,"runs":[{}]}}"#, runs.join(","))),
        ("failed", "failed", format!(r#"{{"generation":5,"failed":{failed}}}"#)),
    ];
    let world =
        with_rows(kind, &rows.map(|(key, state, it)| (key, state, r#"{"v":1}"#.into(), it))).await;
    let (saw, mut seen) = tokio::sync::mpsc::unbounded_channel();
    let report =
        move |run: Run<Script>| Ok(saw.send((run.id().to_string(), run.checkpoint::<String>()?))?);
    let jobs = Jobs::builder(&world.timers, world.place.store()).blocking_handler(WORK, report);
    let jobs = jobs.start().await.unwrap();
    assert_eq!(jobs.retry(WORK, "failed").await, Ok(true));
    world.pass(1).await;
    let mut seen = Vec::from_iter(std::iter::from_fn(|| seen.try_recv().ok()));
    seen.sort();
    let expected = [
        (5, 3, Some("a \0 \"checkpoint\"")),
        (5, 2, None),
        (5, 1, Some("failed")),
        (5 ^ -9_000_000_000_000_000_000_i64, 2, Some("manual")),
    ];
    assert_eq!(
        seen,
        expected
            .map(|(id, ago, it)| (format!("{id:016x}{:016x}", start - ago), it.map(String::from)))
    );
    assert_eq!(world.sql.number("SELECT count(*) FROM steps").await, 0);
}

/// Their functions changed a row's generation, and left its progress for a replica to sort out.
async fn a_job_that_sql_had_replaced_inherits_only_the_lease(kind: Kind) {
    let until = at(10).as_microsecond();
    let progress = format!(
        r#"{{"generation":4,"left":0,"failed":{{"run":{{"generation":4,"due":1}},"error":"old"}},"runs":[
            {{"generation":4,"due":2,"lease":{{"token":1,"until":{until}}}}},{{"generation":4,"due":3}}]}}"#
    );
    let world = with_rows(kind, &[("replaced", "running", r#"{"v":1}"#.into(), progress)]).await;
    let jobs = world.start().await;
    world.pass(12).await;
    assert_eq!(world.log.map(|seen| (seen.due, seen.at)), [(0, 10)]);
    assert_eq!(state(&jobs, "replaced").await, Some(JobState::Finished));
}
