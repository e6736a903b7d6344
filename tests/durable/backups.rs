//! Each way to back a store up that docs/databases.md gives, and that the restored store runs.

use std::{fs, path::Path, process::Command};

use actix_chime::{
    Schedule, TimerActor, Timers,
    durable::{History, Jobs},
};

use crate::{
    place::{Kind, Place, eventually},
    server::{client, output_of},
    world::*,
};

/// Takes a backup into an empty place while a replica runs, and starts another there.
async fn a_restored_store_runs(kind: Kind, copy: impl FnOnce(&str, &str, &Path)) {
    let timers: Timers = TimerActor::builder().start().unwrap();
    let (live, restored, log) = (Place::new(kind).await, Place::new(kind).await, Log::default());
    let jobs = log.builder(&timers, live.store()).lease(secs(3)).start().await.unwrap();
    let now = || Schedule::after(secs(0));
    jobs.schedule(WORK, "done", now(), &note("")).await.unwrap();
    eventually("one has ended", async || log.events().len() == 1).await;
    jobs.schedule(WORK, "running", now(), &takes(3600)).await.unwrap();
    eventually("one is running", async || log.keys().len() == 2).await;
    jobs.schedule(WORK, "later", Schedule::after(secs(86_400)), &note("kept")).await.unwrap();
    let due = info(&jobs, "later").await.due_time();
    let id = log.map(|seen| seen.id)[1];

    let folder = tempfile::tempdir().unwrap();
    copy(&live.location, &restored.location, &folder.path().join("backup"));
    jobs.shutdown_now().await;

    let log = Log::default();
    let jobs: Jobs = log.builder(&timers, restored.store()).start().await.unwrap();
    eventually("the running one is taken over", async || log.keys() == ["running"]).await;
    assert_eq!(log.map(|seen| seen.id), [id]);
    assert_eq!(info(&jobs, "later").await.due_time(), due);
    assert_eq!(jobs.history(History::of_job(WORK, "done")).await.unwrap().runs().len(), 1);
    jobs.schedule(WORK, "new", now(), &note("")).await.unwrap();
    eventually("a new one has ended", async || {
        log.events().iter().any(|it| it == "work/new#1 Finished")
    })
    .await;
    assert_eq!(log.keys(), ["running", "new"]);
    jobs.shutdown_now().await;
}

#[actix::test]
async fn sqlite_is_restored_from_a_backup_or_a_vacuum() {
    for command in [".backup 'FILE'", "VACUUM INTO 'FILE'"] {
        a_restored_store_runs(Kind::Sqlite, |live, restored, backup| {
            let command = command.replace("FILE", backup.to_str().unwrap());
            output_of(Command::new("sqlite3").args(["-cmd", ".timeout 60000", live, &command]));
            fs::copy(backup, restored).unwrap();
        })
        .await;
    }
}

#[actix::test]
async fn postgres_is_restored_from_a_dump() {
    a_restored_store_runs(Kind::Postgres, |live, restored, backup| {
        output_of(
            client("pg_dump")
                .args(["--format=custom", "--schema=chime", live, "--file"])
                .arg(backup),
        );
        output_of(
            client("pg_restore").args(["--single-transaction", "--dbname", restored]).arg(backup),
        );
    })
    .await;
}
