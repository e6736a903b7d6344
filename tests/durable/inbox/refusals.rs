//! A message that the model refuses is kept and shown, and blocks nothing.

use actix_chime::{Schedule, durable::Jobs};

use crate::{
    place::{Kind, Sql},
    world::*,
};

on_both_stores![a_refused_message_is_kept_and_changes_and_blocks_nothing];

async fn reasons(jobs: &Jobs) -> Vec<String> {
    jobs.refused_messages().await.unwrap().iter().rev().map(|it| it.reason().into()).collect()
}

async fn a_refused_message_is_kept_and_changes_and_blocks_nothing(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.builder().poll(secs(1)).start().await.unwrap();
    jobs.schedule(WORK, "key", Schedule::after(secs(2)), &note("first")).await.unwrap();
    let deep = format!("'{}{}'", "[".repeat(200), "]".repeat(200));
    let elsewhere = r#"'{"v":3,"repeat":{"pace":{"calendar":"CRON_TZ=Atlantis/Port @daily"},"first":null,
        "until":null,"limit":null,"missed":"fold","overlap":"skip","stop_on_failure":false}}'"#;
    let cases = [
        ("payload", &*deep, "nested more than 128"),
        ("payload", "'{oops'", "does not convert"),
        ("action", "'delete'", "the action is not"),
        ("spec", r#"'{"v":4}'"#, "version 4"),
        ("spec", elsewhere, "Atlantis"),
        ("delay_us", "9000000000000000000", "too far"),
    ];
    for (column, value, _) in cases {
        world
            .sql
            .execute(&format!(
                "INSERT INTO inbox (name, key, {column}) VALUES ('work', 'key', {value})"
            ))
            .await;
    }
    world
        .sql
        .execute("INSERT INTO inbox (name, key, payload) VALUES ('work', 'behind', '{}')")
        .await;
    world.pass(2).await;
    assert_eq!(
        world.log.map(|seen| (seen.key, seen.note)),
        [("behind".into(), String::new()), ("key".into(), "first".into())]
    );

    let (reasons, events) = (reasons(&jobs).await, world.log.events());
    assert_eq!(reasons.len(), cases.len());
    for (reason, (.., expected)) in reasons.iter().zip(cases) {
        assert!(reason.contains(expected), "{reason}");
        assert!(events.contains(&format!(
            "work/key StoreFailed: a message in the inbox was refused: {reason}"
        )));
    }
    let kept = "SELECT count(*) FROM refused_messages WHERE payload = '{oops'";
    assert_eq!(
        (world.sql.number(kept).await, world.sql.number("SELECT count(*) FROM inbox").await),
        (1, 0)
    );
    let id = jobs.refused_messages().await.unwrap()[0].id();
    assert_eq!(
        [jobs.dismiss_message(id).await, jobs.dismiss_message(id).await],
        [Ok(true), Ok(false)]
    );
}

#[actix::test]
async fn sqlite_refuses_at_once_what_it_can_and_later_what_is_not_utf8() {
    let world = World::new(Kind::Sqlite).await;
    let Sql::Sqlite(db) = &world.sql else { unreachable!() };
    let insert = |columns, values| {
        db.execute(
            &format!("INSERT INTO chime_inbox (name, {columns}) VALUES ('work', {values})"),
            [],
        )
    };
    for (columns, values, cause) in [
        ("key", "''", "a key is"),
        ("key", "x'61'", "a key is text"),
        ("key, priority", "'a', 'high'", "a priority is"),
        // Seconds or microseconds: either guess could run it early.
        ("key, run_at", "'a', 1806148800", "ISO 8601"),
        ("key, payload", "'a', zeroblob(262145)", "at most 262144"),
    ] {
        let error = insert(columns, values).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    insert("key", "CAST(x'e9' AS TEXT)").unwrap();
    insert("key, payload", "'a', x'22e922'").unwrap();
    insert("key, payload", "'a' || char(0), '{}'").unwrap();
    insert("key, payload", "'blob', CAST('{}' AS BLOB)").unwrap();
    let jobs = world.start().await;
    world.settle().await;
    assert_eq!(
        (world.log.keys(), world.sql.number("SELECT count(*) FROM inbox").await),
        (vec!["blob".into()], 0)
    );
    let garbled = "it has text that is not UTF-8";
    assert_eq!(reasons(&jobs).await, [garbled, garbled, "a key is 1 to 512 bytes, without NUL"]);
}
