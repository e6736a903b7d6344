//! What the pages say after `kill -9` of a replica.

use std::{
    env,
    io::{Read, stdin},
    process::{Command, Stdio},
    time::Duration,
};

use actix_chime::{Schedule, TimerActor, dashboard::*, durable::*};
use serde_json::json;

use crate::{
    browser::Browser,
    http::Http,
    site::{SLOW, eventually},
};

/// This test's program is also the replica, when this variable names a store.
const REPLICA_STORE: &str = "CHIME_TEST_REPLICA_STORE";

/// Starts jobs and never ends them. It returns when the test that started it has gone.
async fn be_a_replica(path: String) {
    let timers = TimerActor::builder().start().unwrap();
    let builder = Jobs::builder(&timers, Store::sqlite(path)).replica_name("worker-9");
    let builder =
        builder.lease(Duration::from_secs(3)).handler(SLOW, async |_| std::future::pending().await);
    let _jobs = builder.start().await.unwrap();
    tokio::task::spawn_blocking(|| stdin().read(&mut [0])).await.unwrap().unwrap();
}

#[actix::test]
async fn a_killed_replica_is_shown_as_dead_and_its_job_says_why_it_waits() {
    if let Ok(path) = env::var(REPLICA_STORE) {
        return be_a_replica(path).await;
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("jobs.db");
    let timers = TimerActor::builder().start().unwrap();
    let jobs = Jobs::builder(&timers, Store::sqlite(&path)).start().await.unwrap();
    jobs.schedule(SLOW, "a", Schedule::after(Duration::ZERO), &1).await.unwrap();

    let mut command = Command::new(env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact"]).env(REPLICA_STORE, &path);
    let mut replica = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    eventually("it runs the job", async || {
        jobs.get(SLOW, "a").await.unwrap().unwrap().state() == JobState::Running
            && jobs
                .replicas()
                .await
                .unwrap()
                .iter()
                .any(|it| it.name() == "worker-9" && it.handlers() == ["slow"])
    })
    .await;
    replica.kill().unwrap();
    replica.wait().unwrap();

    let dashboard = Dashboard::builder(&timers, Access::loopback()).jobs(&jobs);
    let browser = Browser::open(Http::serve(dashboard.start().unwrap()), json!({})).await;
    for (page, part, text) in [
        ("overview", "#concerns", "The replica worker-9 has died"),
        ("replicas", "#dead", "worker-9 dead slow"),
        ("job?name=slow&key=a", "#standing", "Its replica worker-9 has died"),
    ] {
        browser.go(page).await;
        browser.shows(part, text).await;
    }
}
