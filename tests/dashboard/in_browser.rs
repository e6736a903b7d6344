//! The pages in a real browser. Each action is checked against the store.

use std::time::Duration;

use actix_chime::{Schedule, durable::*};
use fantoccini::Locator::Css;
use serde_json::json;

use crate::{
    browser::Browser,
    site::{HOUR, MAIL, PAGES, Site, eventually},
};

async fn without_scripts(site: &Site) -> Browser {
    let blocked = json!({ "prefs": { "profile.managed_default_content_settings.javascript": 2 } });
    let browser = Browser::open(site.http, blocked).await;
    browser.go("overview").await;
    assert!(!browser.find("#zone").await.is_displayed().await.unwrap(), "the script ran");
    browser
}

/// What typing into such a field does depends on the locale.
async fn set_time(browser: &Browser, name: &str, time: jiff::Timestamp, zone: &str) {
    let civil = time.in_tz(zone).unwrap().strftime("%FT%T").to_string();
    browser.run(&format!("document.querySelector('[name={name}]').value = '{civil}'")).await;
}

fn whole_second(site: &Site) -> jiff::Timestamp {
    jiff::Timestamp::from_second(site.timers.wall_time().as_second()).unwrap()
}

#[actix::test]
async fn every_action_on_one_job_works_without_javascript() {
    let site = Site::start().await;
    let browser = without_scripts(&site).await;
    let runs = async |key| {
        site.clock.advance(Duration::from_secs(5)).await;
        site.jobs.history(History::of_job(MAIL, key)).await.unwrap().runs().len()
    };
    site.jobs.declare(MAIL, "a", 1, Schedule::every(HOUR), &String::new()).await.unwrap();
    browser.go("job?name=mail&key=a").await;
    browser.shows("#facts", "Every hour").await;
    for (button, said, state) in
        [("Pause", "Paused", JobState::Paused), ("Resume", "Resumed", JobState::Scheduled)]
    {
        browser.confirm(button, &format!("{button} 1 job")).await;
        browser.shows("#said", &format!("{said} mail / a.")).await;
        assert_eq!(site.state("a").await, Some(state));
    }
    browser.confirm("Run now", "Run 1 job").await;
    assert_eq!(runs("a").await, 1);

    browser.press("Priority").await;
    browser.fill("[name=priority]", "-7").await;
    browser.confirm("Preview", "Reprioritize 1 job").await;
    assert_eq!(site.job("a").await.unwrap().priority(), -7);

    let now = whole_second(&site);
    browser.press("Backfill").await;
    set_time(&browser, "from", now - 3 * HOUR - HOUR / 2, "UTC").await;
    set_time(&browser, "to", now - HOUR / 2, "UTC").await;
    browser.confirm("Preview", "Backfill 3 runs of 1 job").await;
    assert_eq!(runs("a").await, 4);

    browser.press("Reschedule").await;
    set_time(&browser, "at", now + 9 * HOUR, "UTC").await;
    browser.confirm("Preview", "Reschedule 1 job").await;
    assert_eq!(site.job("a").await.unwrap().due_time(), Some(now + 9 * HOUR));

    browser.press("Cancel").await;
    browser.shows("h1", "Cancel 1 job?").await;
    assert!(site.job("a").await.is_some());
    browser.press("Cancel 1 job").await;
    browser.shows("#said", "Cancelled mail / a.").await;
    assert_eq!(site.state("a").await, None);

    site.fail("b", "no route").await;
    browser.go("job?name=mail&key=b").await;
    browser.shows("#runs", "no route").await;
    browser.confirm("Retry", "Retry 1 job").await;
    assert_eq!(runs("b").await, 2);
    browser.go("job?name=mail&key=b").await;
    for (button, state) in [("Dismiss", Some(JobState::Finished)), ("Delete", None)] {
        browser.press(button).await;
        browser.press(&format!("{button} 1 job")).await;
        assert_eq!(site.state("b").await, state);
    }
}

#[actix::test]
async fn actions_in_bulk_touch_what_they_said_and_nothing_else() {
    let site = Site::start().await;
    let browser = without_scripts(&site).await;
    let count = async |query| site.jobs.count(query).await.unwrap();
    let keys = Vec::from_iter((0..60).map(|it| format!("old-{it:02}")));
    site.add(&Vec::from_iter(keys.iter().map(|it| &**it).chain(["new"]))).await;

    browser.go("jobs").await;
    browser.click(Css("[aria-label='Select old-01']")).await;
    browser.click(Css("[aria-label='Select old-02']")).await;
    browser.confirm("Pause", "Pause 2 jobs").await;
    browser.shows("#said", "Paused 2 jobs.").await;
    assert_eq!(count(Query::in_state(JobState::Paused)).await, 2);

    browser.fill("[name=find]", "old-").await;
    browser.press("Filter").await;
    for (verb, jobs, said) in [("Resume", 2, "Resumed 2 jobs."), ("Delete", 60, "Deleted 60 jobs.")]
    {
        browser.click(Css("[name=all]")).await;
        browser.press(verb).await;
        browser.shows("h1", &format!("{verb} {jobs} jobs?")).await;
        assert_eq!(count(Query::all()).await, 61);
        browser.press(verb).await;
        browser.shows("#said", said).await;
    }
    browser.shows("#list", "No jobs whose keys contain old-").await;
    assert_eq!(count(Query::all()).await, 1);

    for (key, error) in [("z", "no route"), ("x", "box 1 is full"), ("y", "box 2 is full")] {
        site.fail(key, error).await;
    }
    eventually("they are grouped", async || {
        site.http.json("failures").await["causes"][1].is_object()
    })
    .await;
    browser.go("failures").await;
    browser.press("Dismiss").await;
    browser.press("Dismiss 2 jobs").await;
    assert_eq!(site.jobs.list(Query::failures()).await.unwrap().jobs().len(), 1);
    assert_eq!(site.state("z").await, Some(JobState::Failed));

    browser.go("overview").await;
    for (button, pauses) in
        [("Pause everything", vec![Scope::all()]), ("Resume everything", vec![])]
    {
        browser.confirm(button, button).await;
        assert_eq!(site.jobs.pauses().await.unwrap(), pauses);
    }
    browser.go("limits").await;
    browser.fill("#pause [name=group]", " acme ").await;
    for (button, pauses) in [("Pause", vec![Scope::all().group("acme")]), ("Resume", vec![])] {
        browser.confirm(button, &format!("{button} jobs in the group acme")).await;
        assert_eq!(site.jobs.pauses().await.unwrap(), pauses);
    }
    for (field, text) in [("name", "mail"), ("concurrency", "3"), ("per_second", "2.5")] {
        browser.fill(&format!("#set-limit [name={field}]"), text).await;
    }
    browser.press("Set limit").await;
    browser.shows("#outlook", "Now: no limit. Afterwards: 3 at once, and 2.5 a second").await;
    assert_eq!(site.jobs.limits().await.unwrap(), []);
    browser.press("Set the limit of mail").await;
    assert_eq!(
        site.jobs.limits().await.unwrap()[0].limit(),
        Limit::none().concurrency(3).rate(2.5, 1)
    );
    browser.confirm("Clear", "Clear the limit of mail").await;
    assert_eq!(site.jobs.limits().await.unwrap(), []);
}

#[actix::test]
async fn retiring_ends_what_only_an_earlier_revision_declared() {
    let (site, folder) = (Site::start().await, tempfile::tempdir().unwrap());
    let timers = actix_chime::TimerActor::builder().start().unwrap();
    let open = async || {
        Jobs::builder(&timers, Store::sqlite(folder.path().join("db"))).start().await.unwrap()
    };
    let (old, new) = (open().await, open().await);
    old.declare(MAIL, "dropped", 1, Schedule::every(HOUR), &String::new()).await.unwrap();
    new.declare(MAIL, "kept", 2, Schedule::every(HOUR), &String::new()).await.unwrap();
    let dashboard = actix_chime::dashboard::Dashboard::builder(
        &timers,
        actix_chime::dashboard::Access::loopback(),
    );
    let site = Site {
        http: crate::http::Http::serve(dashboard.jobs(&new).start().unwrap()),
        jobs: new,
        ..site
    };

    let browser = Browser::open(site.http, json!({})).await;
    browser.go("schedules").await;
    browser.click(Css("summary")).await;
    browser.fill("[name=revision]", "2").await;
    browser.press("Retire").await;
    browser.shows("#outlook", "This ends 1 live schedule: mail / dropped.").await;
    browser.press("Retire 1 job").await;
    browser.shows("#said", "Retired 1 job.").await;
    assert_eq!(
        [site.state("dropped").await, site.state("kept").await],
        [Some(JobState::Finished), Some(JobState::Scheduled)]
    );

    browser.fill("[name=pattern]", "0 9 * * MON").await;
    browser.press("Try").await;
    browser.shows("#tried", "09:00:00 JST").await;
}

#[actix::test]
async fn a_refresh_keeps_the_selection_and_the_typing_and_times_are_the_viewers() {
    let site = Site::start().await;
    site.add(&["a", "b"]).await;
    let browser = Browser::open(site.http, json!({})).await;
    assert_eq!(browser.run("location.search").await, json!(""), "the token stays in the address");
    browser.go("jobs").await;
    browser.find("body").await.send_keys("jjx/half").await.unwrap();
    browser.shows("#selected", "1 selected").await;
    site.jobs.act(MAIL, "b", Action::Pause).await.unwrap();
    browser.shows("#list", "paused").await;
    let kept = "[document.querySelector('[name=job]:checked').value, document.activeElement.value]";
    assert_eq!(browser.run(kept).await, json!(["name=mail&key=b", "half"]));

    let at = whole_second(&site) + 20 * HOUR;
    browser.press("Reschedule").await;
    set_time(&browser, "at", at, "Asia/Tokyo").await;
    browser.confirm("Preview", "Reschedule 1 job").await;
    assert_eq!(site.job("b").await.unwrap().due_time(), Some(at));
    site.add(&["newcomer"]).await;
    browser.shows("#list", "newcomer").await;

    browser.go("job?name=mail&key=a").await;
    let due = site.job("a").await.unwrap().due_time().unwrap();
    browser.shows("#facts", &due.in_tz("Asia/Tokyo").unwrap().strftime("%F %T").to_string()).await;
    browser.click(Css("#zone")).await;
    browser.shows("#facts", &due.strftime("%F %T").to_string()).await;

    site.jobs.shutdown_now().await;
    browser.shows("#stale", "The store is not answering").await;
}

#[actix::test]
async fn markup_stays_text_and_every_page_fits_a_phone() {
    let site = Site::start().await;
    let text = format!("\"'><marquee>&amp;\r\n{}", "w".repeat(90));
    let name = JobName::<String>::new("\"'><marquee>");
    site.fail(&text, &text).await;
    site.jobs.declare(name, &text, 1, Schedule::every(HOUR).group(&*text), &text).await.unwrap();
    site.jobs.pause(Scope::all().name(name).group(&text)).await.unwrap();
    site.jobs.set_limit(name, LimitFor::Group(text.clone()), Some(Limit::none())).await.unwrap();
    site.timers.do_send(
        Schedule::after(HOUR).to(&actix_chime::Topic::named(&*text), ()).key(text.clone()),
    );
    eventually("it is counted", async || site.http.json("failures").await["causes"][0].is_object())
        .await;

    let browser = Browser::phone(site.http, 360, 740).await;
    let listed = site.http.json("jobs").await;
    let jobs = [0, 1].map(|it| format!("job?{}", listed["jobs"][it]["id"].as_str().unwrap()));
    let filtered = jobs[0].replace("job?", "jobs?");
    let facts = "[document.querySelectorAll('marquee').length, document.documentElement.scrollWidth, document.body.textContent.includes('<marquee>')]";
    for page in PAGES.into_iter().chain([&*filtered, &jobs[0], &jobs[1]]) {
        browser.go(page).await;
        assert_eq!(browser.run(facts).await, json!([0, 360, page != "replicas"]), "{page}");
    }
    for _ in ["the question", "what it did"] {
        browser.press("Delete").await;
        assert_eq!(browser.run(facts).await, json!([0, 360, true]));
    }
    assert_eq!(site.state(&text).await, None);
}
