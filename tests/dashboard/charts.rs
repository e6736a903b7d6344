//! The charts of stored jobs are right, and are the same after a restart.

use std::time::Duration;

use actix_chime::{Schedule, durable::*};
use serde_json::{Value, json};

use crate::{
    browser::Browser,
    http::Http,
    server::Server,
    site::{HOUR, MAIL, Site, eventually},
};

const STEP: Duration = Duration::from_secs(5);

/// Throughput, failures, backlog and lateness.
async fn series(http: Http) -> Value {
    http.json("overview").await["charts"]["series"].take()
}

#[actix::test]
async fn a_steady_rate_reads_steady_and_the_charts_outlive_a_restart() {
    let site = Site::start().await;
    let browser = Browser::open(site.http, json!({})).await;
    site.jobs
        .declare(MAIL, "steady", 1, Schedule::every(Duration::from_millis(100)), &String::new())
        .await
        .unwrap();
    site.fail_many(3000, "a spike").await;
    site.clock.advance(Duration::from_secs(10)).await;
    browser.shows(".throughput strong", "10/s").await;
    // A step that was read while it was under way would show less.
    for _ in 0..3 {
        site.clock.advance(Duration::from_millis(2900)).await;
        browser.refreshed().await;
        assert_eq!(browser.find(".throughput strong").await.text().await.unwrap(), "10/s");
    }
    let charts = async |http: Http| {
        let series = series(http).await;
        [0, 1, 3].map(|index| series[index].clone())
    };
    eventually("it is up to date", async || {
        charts(site.http).await[0]["points"][59]["value"] == 10.0
    })
    .await;
    let (before, restarted) = (charts(site.http).await, site.second_dashboard());
    assert!(before[1].to_string().contains("36000.0"));
    eventually("they are the same", async || charts(restarted).await == before).await;
}

/// Seven jobs wait behind a pause and then run, and their history is deleted. `rows` runs a statement on the
/// store, and counts the rows that it returns.
async fn outlive_the_history(site: Site, rows: impl AsyncFn(&str) -> usize) {
    let shows = async |chart: usize, value: f64| {
        let is_shown = async || series(site.http).await[chart]["points"][59]["value"] == value;
        eventually(&format!("chart {chart} ends at {value}"), is_shown).await;
    };
    site.jobs.pause(Scope::all()).await.unwrap();
    site.add(&["a", "b", "c", "d", "e", "f", "g"]).await;
    site.clock.advance(HOUR + STEP).await;
    shows(2, 7.0).await;
    site.jobs.resume(Scope::all()).await.unwrap();
    site.clock.advance(STEP).await;
    shows(0, 7.0 / 5.0).await;
    site.clock.advance(3 * STEP).await;
    shows(2, 0.0).await;
    assert_eq!(rows("DELETE FROM chime.history RETURNING 1").await, 7);

    let restarted = site.second_dashboard();
    let are_alike = async || series(restarted).await == series(site.http).await;
    eventually("they are the same", are_alike).await;
    let charts = series(restarted).await;
    assert_eq!([&charts[2]["points"][55]["value"], &charts[0]["points"][56]["value"]], [7.0, 1.4]);

    // The store keeps a sample for as long as the longest chart shows it, which is six hours.
    let their_samples = async || rows("SELECT 1 FROM chime.samples WHERE finished = 7").await;
    site.clock.advance(5 * HOUR).await;
    site.fail("h", "the latest sample").await;
    site.clock.advance(STEP).await;
    let is_saved = async || rows("SELECT 1 FROM chime.samples WHERE failed = 1").await == 1;
    eventually("the failure is saved", is_saved).await;
    assert_eq!(their_samples().await, 1);
    site.clock.advance(HOUR + STEP).await;
    eventually("the old sample is deleted", async || their_samples().await == 0).await;
}

#[actix::test]
async fn the_backlog_and_what_has_left_the_history_outlive_a_restart_on_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("jobs.db");
    let site = Site::on(Store::sqlite(&path)).await;
    let db = rusqlite::Connection::open(&path).unwrap();
    let rows = async |sql: &str| {
        let mut statement = db.prepare(&sql.replace("chime.", "chime_")).unwrap();
        statement.query_map([], |_| Ok(())).unwrap().map(Result::unwrap).count()
    };
    outlive_the_history(site, rows).await;
}

#[actix::test]
async fn the_backlog_and_what_has_left_the_history_outlive_a_restart_on_postgres() {
    let server = Server::start("fsync = off", &[]);
    let url = server.database().await;
    let site = Site::on(Store::postgres(&url)).await;
    let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
    actix::spawn(connection);
    let rows = async |sql: &str| client.query(sql, &[]).await.unwrap().len();
    outlive_the_history(site, rows).await;
}
