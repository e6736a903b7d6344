//! What somebody on call is told, and what their clicks do, in a real browser.

use std::time::Duration;

use actix_chime::{Cron, Retry, Schedule, dashboard::*, durable::*};
use fantoccini::Locator::{Css, LinkText};
use futures::future::try_join_all;
use serde_json::json;

use crate::{
    browser::Browser,
    http::Http,
    site::{HOUR, MAIL, ORDER, SLOW, Site, eventually},
};

fn now() -> actix_chime::When<actix_chime::Once> {
    Schedule::after(Duration::ZERO)
}

fn nightly() -> actix_chime::When<actix_chime::Repeating> {
    Schedule::cron(Cron::new("0 2 * * *", "UTC").unwrap())
}

async fn open() -> (Site, Browser) {
    let site = Site::start().await;
    let browser = Browser::open(site.http, json!({})).await;
    (site, browser)
}

#[actix::test]
async fn the_overview_says_what_is_wrong_and_since_when() {
    let (site, browser) = open().await;
    browser.shows("#concerns", "All is well").await;
    site.fail_many(40, "last week's").await;
    site.jobs.declare(SLOW, "hangs", 1, nightly(), &90).await.unwrap();
    site.jobs.declare(MAIL, "forgotten", 1, nightly(), &String::new()).await.unwrap();
    site.jobs.act(MAIL, "forgotten", Action::Pause).await.unwrap();
    site.clock.advance(5 * HOUR).await;
    site.fail_many(12, "this minute's").await;
    site.jobs.schedule(MAIL, "retried", now(), &"no route".into()).await.unwrap();
    for (name, count) in ["a", "b", "c", "d", "e", "f"].into_iter().zip(1..) {
        try_join_all(
            (0..count).map(|n| site.jobs.schedule(JobName::new(name), &n.to_string(), now(), &())),
        )
        .await
        .unwrap();
    }
    site.clock.advance(HOUR / 60).await;
    let expected = [
        "No replica handles f 6 jobs due",
        "handles e",
        "handles d",
        "handles c",
        "And 2 others",
        "attempts of mail have failed no route since 5 h ago",
        "mail / forgotten was due 3 h ago, and has not succeeded It is paused",
        "slow / hangs was due 3 h ago, and has not succeeded It is still running",
        "12 jobs of mail failed for good this minute's since 6",
        "40 jobs of mail failed for good last week's since 5 h ago",
        "slow / hangs has been running for 3 h",
        "mail has 1 paused job",
    ];
    // The page may first show a count from before the clock had stopped.
    eventually("each concern has its line", async || {
        let lines = browser.run("[...document.querySelectorAll('#concerns li')].map(it => it.innerText.replace(/\\s+/g, ' '))").await;
        let lines = Vec::from_iter(lines.as_array().unwrap().iter().map(|it| it.as_str().unwrap()));
        println!("{lines:?}");
        lines.len() == expected.len() && lines.iter().zip(expected).all(|(line, part)| line.contains(part))
    })
    .await;
    browser.click(Css("[data-id=no_handler] a")).await;
    browser.shows("#concerns", "No replica handles a").await;
}

#[actix::test]
async fn rows_and_receipts_say_what_really_holds() {
    let (site, browser) = open().await;
    site.jobs.declare(SLOW, "a", 1, nightly(), &5).await.unwrap();
    site.clock.advance(3 * HOUR).await;
    browser.go("schedules").await;
    browser.confirm("Pause", "Pause 1 job").await;
    browser.shows("#said", "Its attempt goes on").await;
    browser.shows("#list", "running paused").await;
    site.jobs.pause(Scope::all()).await.unwrap();
    browser.shows("#list", "all paused").await;
    for (button, question) in [("Resume", "Resume 1 job"), ("Run now", "Run 1 job")] {
        browser.confirm(button, question).await;
        browser.shows("#said", "The pause on all jobs still holds").await;
    }

    browser.go("job?name=slow&key=a").await;
    browser.press("Cancel").await;
    browser.shows("#outlook", "This ends 1 live schedule: slow / a.").await;
    browser.press("Cancel 1 job").await;
    browser.shows("h1", "told to stop").await;
    browser.go("jobs").await;
    browser.click(LinkText("Stopping")).await;
    browser.click(Css("a.key")).await;
    site.clock.advance(5 * HOUR).await;
    browser.shows("h1", "gone").await;
    browser.shows("#runs", "cancelled").await;
}

#[actix::test]
async fn a_confirmation_reaches_what_was_shown_and_a_card_what_it_lists() {
    let (site, browser) = open().await;
    site.fail_many(2, "SQLSTATE 40001").await;
    browser.go("jobs?state=failed").await;
    browser.click(Css("[name=all]")).await;
    browser.press("Delete").await;
    site.fail_many(40, "SQLSTATE 23505").await;
    browser.press("Delete 2 jobs").await;
    browser.shows("#said", "Deleted 2 jobs.").await;
    assert_eq!(site.jobs.count(Query::all()).await, Ok(40));

    site.fail_many(1050, "status=503").await;
    site.fail_many(3, "status=404").await;
    let twice = Schedule::every(HOUR).retry(Retry::attempts(2).backoff(HOUR / 6, HOUR / 6));
    site.jobs.declare(MAIL, "hourly", 1, twice, &"status=404".into()).await.unwrap();
    site.clock.advance(HOUR + HOUR / 2).await;
    site.jobs.replace_payload(MAIL, "hourly", &"a later error".into()).await.unwrap();
    site.clock.advance(HOUR / 2).await;
    browser.go("job?name=mail&key=hourly").await;
    browser.shows("#failure", "status=404").await;
    browser.shows("#error", "a later error").await;
    browser.go("failures").await;
    let totals = "[...document.querySelectorAll('.total')].map(it => it.textContent)";
    eventually("there are three cards", async || {
        browser.run(totals).await == json!(["4", "1,050", "40"])
    })
    .await;
    browser.click(Css(".cause .muted a")).await;
    assert_eq!(browser.run("document.querySelectorAll('tbody tr').length").await, 4);
    browser.go("failures").await;
    browser.confirm("Dismiss", "Dismiss 4 jobs").await;
    assert!(
        site.job("hourly")
            .await
            .is_some_and(|it| it.failure().is_none() && it.due_time().is_some())
    );

    site.add(&["invoice-2026-acme-4711"]).await;
    browser.go("jobs").await;
    browser.fill("[name=find]", " 4711").await;
    browser.press("Filter").await;
    browser.shows("#list", "invoice-2026-acme-4711").await;
    browser.go("jobs?error=sqlstate").await;
    assert_eq!(browser.run("document.querySelectorAll('tbody tr').length").await, 40);
}

#[actix::test]
async fn a_backfill_says_how_many_runs_it_is_shows_its_progress_and_stops() {
    let (site, browser) = open().await;
    site.jobs.declare(MAIL, "a", 1, nightly(), &String::new()).await.unwrap();
    for from in ["0026-01-01T00:00", "2029-12-22T00:00"] {
        browser.go("job?name=mail&key=a").await;
        browser.press("Backfill").await;
        assert_eq!(
            browser.run("document.querySelector('[name=to]').value").await,
            "2030-01-01T09:00"
        );
        browser.run(&format!("document.querySelector('[name=from]').value = '{from}'")).await;
        browser.fill("[name=pace]", "soon").await;
        browser.press("Preview").await;
        browser.shows("label:has([name=pace])", "a duration such as").await;
        browser.fill("[name=pace]", "1h").await;
        browser.press("Preview").await;
        browser
            .shows("h1", if from < "2" { "Backfill 21,915 runs" } else { "Backfill 10 runs" })
            .await;
    }
    browser.press("Backfill").await;
    site.clock.advance(4 * HOUR).await;
    browser.shows("#facts", "5").await;
    eventually("it is half done", async || {
        browser.run("document.querySelector('progress').value > 40").await == true
    })
    .await;
    browser.confirm("Stop backfill", "Stop backfill 1 job").await;
    assert_eq!(site.job("a").await.unwrap().backfill_next(), None);
}

#[actix::test]
async fn the_forms_of_limits_keep_what_was_typed_and_groups_show_their_load() {
    let (site, browser) = open().await;
    let value = async |field: &str| {
        browser.run(&format!("document.querySelector('#set-limit [name={field}]').value")).await
    };
    browser.go("limits").await;
    browser.find("[name=applies_to]").await.select_by_value("each_group").await.unwrap();
    for (name, most, wrong, why) in
        [("slow", "two", "concurrency", "a whole number"), ("solw", "2", "name", "no such name")]
    {
        browser.fill("#set-limit [name=name]", name).await;
        browser.fill("[name=concurrency]", most).await;
        browser.press("Set limit").await;
        browser.shows(&format!("#set-limit label:has([name={wrong}])"), why).await;
        assert_eq!(
            [value("name").await, value("concurrency").await, value("applies_to").await],
            [name, most, "each_group"]
        );
    }
    browser.fill("#set-limit [name=name]", "slow").await;
    browser.confirm("Set limit", "Set the limit of each group of slow").await;
    browser.click(LinkText("Edit")).await;
    assert_eq!([value("name").await, value("concurrency").await], ["slow", "2"]);

    for (group, count) in [("flood", 50), ("quiet", 1), ("small", 3)] {
        try_join_all(
            (0..count)
                .map(|n| site.jobs.schedule(SLOW, &format!("{group}{n}"), now().group(group), &1)),
        )
        .await
        .unwrap();
    }
    site.clock.advance(Duration::from_secs(1)).await;
    browser.shows("#groups", "flood 2 48\nsmall 2 1\nquiet 1 0").await;
    browser.press("Pause").await;
    browser.shows("h1", "Pause everything?").await;
    assert_eq!(site.jobs.pauses().await.unwrap(), []);
}

#[actix::test]
async fn a_workflow_shows_its_steps_and_takes_a_signal_and_a_failure_a_new_payload() {
    let (site, browser) = open().await;
    site.jobs.schedule(ORDER, "7", now(), &"secret payload".into()).await.unwrap();
    site.clock.advance(HOUR).await;
    browser.go("job?name=order&key=7").await;
    for text in ["secret receipt", "signal: shipped", "ends in 3"] {
        browser.shows("#steps", text).await;
    }
    browser.shows("#checkpoint", "secret checkpoint").await;
    browser.click(LinkText("children: 1")).await;
    browser.click(Css("a.key")).await;
    browser.click(LinkText("order / 7")).await;
    browser.press("Send a signal").await;
    browser.fill("[name=value]", "secret parcel").await;
    browser.press("Preview").await;
    browser.shows("label:has([name=value])", "not JSON").await;
    browser.fill("[name=value]", r#""secret parcel""#).await;
    browser.confirm("Preview", "Send a signal to 1 job").await;
    site.clock.advance(Duration::ZERO).await;
    browser.shows("#result", "secret parcel").await;

    site.fail("a", "wrong address").await;
    let hidden =
        Dashboard::builder(&site.timers, Access::loopback()).jobs(&site.jobs).hide_payloads();
    let hidden = Http::serve(hidden.start().unwrap());
    for page in ["job?name=order&key=7", "job?name=order&key=7&format=json"] {
        let body = hidden.get(page).await.body;
        assert!(body.contains("warehouse") && !body.contains("secret"), "{body}");
    }
    assert_eq!(
        hidden
            .send("POST", "/act", &[], "do=replace_payload&job=name%3Dmail%26key%3Da")
            .await
            .status,
        400
    );

    browser.go("job?name=mail&key=a").await;
    browser.press("Edit payload").await;
    assert_eq!(
        browser.run("document.querySelector('[name=payload]').value").await,
        r#""wrong address""#
    );
    browser.fill("[name=payload]", r#""""#).await;
    browser.confirm("Preview", "Replace the payload of 1 job").await;
    browser.confirm("Retry", "Retry 1 job").await;
    site.clock.advance(Duration::ZERO).await;
    assert_eq!(site.state("a").await, Some(JobState::Finished));
}
