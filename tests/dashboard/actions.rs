//! Forms as a program sends them, and values that are refused.

use actix_chime::{
    Schedule,
    durable::{History, Query, Store},
};
use serde_json::{Value, json};

use crate::site::{HOUR, MAIL, Site, eventually};

async fn act(site: &Site, form: &str) -> (u16, Value) {
    let answer = site.http.send("POST", "/act?format=json", &[], form).await;
    (answer.status, serde_json::from_str(&answer.body).unwrap())
}

#[actix::test]
async fn a_program_is_asked_first_too_and_told_what_changed() {
    let site = Site::start().await;
    site.add(&["a", "b"]).await;
    let (status, question) = act(&site, "do=Delete&all=name%3Dmail").await;
    assert_eq!((status, &question["jobs"]), (409, &json!(2)));
    assert!(site.job("a").await.is_some());

    let (_, receipt) = act(&site, "do=retry&job=name%3Dmail%26key%3Da").await;
    assert_eq!(
        receipt["said"],
        "Nothing changed for mail / a. That does not apply to this scheduled job."
    );
    let (status, receipt) = act(&site, "do=delete&all=name%3Dmail&confirmed=yes").await;
    assert_eq!((status, receipt), (200, json!({ "said": "Deleted 2 jobs.", "changed": 2 })));
}

#[actix::test]
async fn a_bad_value_is_refused_with_its_cause_and_changes_nothing() {
    let site = Site::start().await;
    site.add(&["a"]).await;
    let before = site.job("a").await;
    for (form, cause) in [
        ("do=explode", "not an action"),
        ("do=set_priority&priority=200", "-128 to 127"),
        ("do=reschedule&at=soon", "such as 2027"),
        ("do=reschedule&at=2030-01-01+10:00&zone=Mars/Base", "Mars/Base"),
        ("do=backfill&from=2020-01-02&to=2020-01-01&pace=1s", "ends before"),
        ("do=backfill&from=2020-01-01&to=2020-01-02&pace=-1", "duration"),
        ("do=set_limit&name=mail&concurrency=0", "pause the jobs instead"),
        ("do=set_limit&name=mail&per_second=NaN", "positive"),
        ("do=set_limit&name=mail&applies_to=each_group&group=acme", "one group"),
        ("do=delete&all=state%3Dfaild", "not a state"),
        ("do=delete&all=nmae%3Dother", "not a part of a filter"),
        ("do=retire&revision=", "revision"),
    ] {
        let is_on_a_job = !form.contains("limit") && !form.contains("retire");
        let job = if is_on_a_job { "&job=name%3Dmail%26key%3Da" } else { "" };
        let (status, said) = act(&site, &format!("{form}&confirmed=yes{job}")).await;
        assert!(status == 400 && said.to_string().contains(cause), "{form}: {status} {said}");
    }
    assert_eq!(act(&site, "do=delete&confirmed=yes").await.0, 400);
    assert_eq!(site.job("a").await, before);
    assert_eq!(site.jobs.limits().await.unwrap(), []);
}

#[actix::test]
async fn a_slip_in_a_form_never_widens_what_it_acts_on() {
    let site = Site::start().await;
    site.add(&["a"]).await;
    site.jobs.declare(MAIL, "b", 5, Schedule::every(HOUR), &String::new()).await.unwrap();
    let before = site.jobs.list(Query::all()).await.unwrap();
    for (form, cause) in [
        ("do=pause&scope=gruop%3Dacme", "gruop"),
        ("do=pause&scope=mail", "not a part of a scope"),
        ("do=pause&scope=name=mail&group=acme", "group"),
        ("do=pause&name=&gruop=acme", "gruop"),
        ("do=pause&name=mail&key=a", "key"),
        ("do=pause&all=state=failed&name=mail", "name"),
        ("do=delete&all=state=scheduled&name=other", "name"),
        ("do=delete&all=name%3Dother&all=", "twice"),
        ("do=delete&all=name%3Dother%26name%3D", "twice"),
        ("do=delete&job=name%3Dmail%26key%3Da&job=name%3Dmail", "A key is"),
        ("do=retire&revision=2&nmae=other", "nmae"),
        ("do=set_limit&name=mail&concurency=1", "concurency"),
    ] {
        let (status, said) = act(&site, &format!("{form}&confirmed=yes")).await;
        assert!(status == 400 && said.to_string().contains(cause), "{form}: {status} {said}");
    }
    assert_eq!(act(&site, "do=delete&all=key%3D%2B&confirmed=yes").await.1["changed"], 0);
    assert_eq!(site.jobs.list(Query::all()).await.unwrap().jobs(), before.jobs());
    assert_eq!(site.jobs.pauses().await.unwrap(), []);
    assert_eq!(site.jobs.limits().await.unwrap(), []);

    let (_, question) = act(&site, "do=retire&revision=2&name=mail").await;
    assert_eq!(question["which"], "declared jobs named mail with a revision below 2");
    let (_, receipt) = act(&site, "do=pause&group=acme").await;
    assert_eq!(receipt["said"], "Paused jobs in the group acme.");
}

#[actix::test]
async fn a_refused_message_is_shown_until_it_is_dismissed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("shop.db");
    let site = Site::on(Store::sqlite(&path)).await;
    let mistake = "INSERT INTO chime_inbox (name, key, payload) VALUES ('mail', '<u>7', '{oops')";
    rusqlite::Connection::open(&path).unwrap().execute(mistake, []).unwrap();

    let page = async |name| site.http.send("GET", name, &[], "").await.body;
    eventually("the overview says so", async || page("/overview").await.contains("were refused"))
        .await;
    let failures = page("/failures").await;
    assert!(failures.contains("mail / &#60;u&#62;7") && failures.contains("payload"), "{failures}");

    let form = format!(
        "do=dismiss&message={}",
        site.http.json("failures").await["refused_messages"][0]["id"]
    );
    assert_eq!(act(&site, &form).await.1["question"], "Dismiss 1 message?");
    assert_eq!(act(&site, &format!("{form}&confirmed=yes")).await.1["changed"], 1);
    eventually("it is counted again", async || page("/overview").await.contains("All is well"))
        .await;
}

#[actix::test]
async fn a_confirmation_works_once_and_on_another_replica_only_for_the_same_jobs() {
    let (site, form) = (Site::start().await, "do=run_now&all=name%3Dmail");
    let other = site.second_dashboard();
    site.jobs.declare(MAIL, "a", 1, Schedule::every(HOUR), &String::new()).await.unwrap();
    let confirmation =
        format!("{form}&plan={}", act(&site, form).await.1["plan"].as_str().unwrap());
    let third = site.second_dashboard();
    for (replica, status) in [(other, 200), (other, 200), (third, 409)] {
        assert_eq!(
            replica.send("POST", "/act?format=json", &[], &confirmation).await.status,
            status
        );
        site.clock.advance(HOUR / 60).await;
    }
    assert_eq!(site.jobs.history(History::of_name(MAIL)).await.unwrap().runs().len(), 1);
    let made_up = third.send("POST", "/act?format=json", &[], "do=delete&all=&plan=0-0").await;
    assert!(made_up.status == 409 && site.job("a").await.is_some());
}
