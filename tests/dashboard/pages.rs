//! What the pages say, read as JSON.

use std::time::Duration;

use actix_chime::{dashboard::*, durable::*, *};
use serde_json::{Value, json};

use crate::{
    http::Http,
    server::Server,
    site::{HOUR, MAIL, ORPHAN, PAGES, Site, eventually, start_jobs},
};

fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|it| it[field].clone()).collect()
}

#[actix::test]
async fn it_works_with_no_store() {
    let timers = TimerActor::builder().record_lateness(true).start().unwrap();
    let pool = Pool::builder().start_tasks(&timers, "chores").await.unwrap();
    let http =
        Http::serve(Dashboard::builder(&timers, Access::loopback()).pool(&pool).start().unwrap());
    let idle = Topic::new("idle");
    (0..30u32).for_each(|key| timers.do_send(Schedule::after(HOUR).to(&idle, ()).key(key)));
    pool.post(Task::new(async |_| Ok(()))).await.unwrap().await.unwrap();
    timers.sleep(Duration::from_millis(1)).await;

    let first = http.json("process?topic=idle").await;
    let second = http.json(first["next"].as_str().unwrap()).await;
    assert_eq!([&first, &second].map(|it| it["timers"].as_array().unwrap().len()), [25, 5]);
    assert_eq!(each(&first["topics"], "pending"), json!([0, 30]));
    assert_eq!(first["pools"][0]["finished"], 1);
    assert!(first["total"]["lateness"]["p99"].is_number());
    assert!(http.get("").await.body.contains("No store is connected"));
    assert_eq!(http.get("jobs").await.status, 404);
    assert!(http.send("GET", "", &[], "").await.head.contains("location: ./chime/overview"));

    let tried = http
        .json("schedules?pattern=+30+2+*+*+mon%0D%0A&zone=+europe/berlin&dialect=Crontab")
        .await;
    assert!(tried["description"].as_str().unwrap().contains("02:30"), "{tried}");
    assert!(
        http.json("schedules?pattern=61+*+*+*+*").await["error"].as_str().unwrap().contains("61")
    );
    let unclear = http.json("schedules?pattern=0+0+12+1-7+*+MON").await;
    assert!(unclear["error"].as_str().unwrap().contains("in spring it means"), "{unclear}");
    let named = http.json("schedules?pattern=0+0+12+1-7+*+MON&dialect=chime").await;
    assert!(named["description"].as_str().unwrap().contains("and also on Monday"), "{named}");

    timers.send(Shutdown).await.unwrap();
    assert_eq!(http.get("process").await.status, 503);
}

#[actix::test]
async fn the_overview_names_what_needs_a_person_and_charts_the_history() {
    let site = Site::start().await;
    let concerns = async || each(&site.http.json("overview").await["concerns"], "what");
    eventually("all is well", async || concerns().await == json!([])).await;

    site.fail("a", "mailbox 17 is full").await;
    site.fail("b", "mailbox 18 is full\nsecond line").await;
    site.fail("c", "503 from 10.0.0.1").await;
    site.jobs
        .schedule(MAIL, "fine", Schedule::after(Duration::ZERO), &String::new())
        .await
        .unwrap();
    site.jobs.schedule(ORPHAN, "d", Schedule::after(Duration::ZERO), &String::new()).await.unwrap();
    site.jobs.pause(Scope::all().group("acme")).await.unwrap();
    site.clock.advance(Duration::from_secs(10)).await;
    let expected = json!([
        "No replica handles orphan",
        "1 job of mail failed for good",
        "2 jobs of mail failed for good",
        "There is a pause on jobs in the group acme"
    ]);
    eventually("all three are named", async || concerns().await == expected).await;

    let causes = site.http.json("failures").await["causes"].take();
    assert_eq!(each(&causes, "cause"), json!(["503 from #", "mailbox # is full"]));
    assert_eq!(each(&causes, "count"), json!([1, 2]));
    // Throughput is in seconds and failures in minutes, over steps of 5 s.
    let sums = async || {
        let series = site.http.json("overview").await["charts"]["series"].take();
        let sum = |index: usize| {
            series[index]["points"]
                .as_array()
                .unwrap()
                .iter()
                .filter_map(|it| it["value"].as_f64())
                .sum::<f64>()
        };
        [sum(0) * 5.0, sum(1) / 12.0]
    };
    eventually("the charts have them", async || sums().await == [1.0, 3.0]).await;
    let orphan = site.http.json("job?name=orphan&key=d").await;
    assert!(orphan["waiting"].as_str().unwrap().contains("handler"));
}

#[actix::test]
async fn jobs_and_attempts_are_paged_and_filters_are_read_as_typed() {
    let site = Site::start().await;
    let keys = Vec::from_iter((0..120).map(|it| format!("k &?+é{it:03}")));
    site.add(&Vec::from_iter(keys.iter().map(|it| &**it).chain(["other"]))).await;
    let (mut next, mut seen) = (json!("jobs?state=+Scheduled&key=+k+%26"), Vec::new());
    while let Some(url) = next.as_str() {
        let mut page = site.http.json(url).await;
        seen.extend(
            page["jobs"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["key"].as_str().unwrap().to_owned()),
        );
        next = page["next"].take();
    }
    assert_eq!(seen, keys);

    let every = Schedule::every(Duration::from_secs(1)).limit(60);
    site.jobs.declare(MAIL, "often", 1, every, &String::new()).await.unwrap();
    site.clock.advance(Duration::from_secs(61)).await;
    let first = site.http.json("job?name=mail&key=often").await;
    let second = site.http.json(first["older_runs"].as_str().unwrap()).await;
    assert_eq!([&first, &second].map(|it| it["runs"].as_array().unwrap().len()), [50, 10]);

    for (page, status) in [
        ("jobs?state=lost", 400),
        ("jobs?key=%00", 400),
        ("job", 400),
        ("overview?range=2d", 400),
        ("process?after=x", 400),
        ("job?name=mail&key=none", 404),
    ] {
        assert_eq!(site.http.get(page).await.status, status, "{page}");
    }
}

#[actix::test]
async fn both_stores_count_what_is_due_and_list_the_groups_that_a_limit_holds() {
    let (server, folder) = (Server::start("", &[]), tempfile::tempdir().unwrap());
    let timers = TimerActor::builder().start().unwrap();
    for store in [Store::sqlite(folder.path().join("db")), Store::postgres(server.database().await)]
    {
        let jobs = start_jobs(&timers, store).await;
        let http = Http::serve(
            Dashboard::builder(&timers, Access::loopback()).jobs(&jobs).start().unwrap(),
        );
        jobs.set_limit(MAIL, LimitFor::EachGroup, Some(Limit::none().rate(0.001, 1)))
            .await
            .unwrap();
        jobs.pause(Scope::all().group("paused")).await.unwrap();
        let now = || Schedule::after(Duration::ZERO);
        for (key, group) in
            [("a", "busy"), ("b", "busy"), ("c", "busy"), ("d", "quiet"), ("e", "paused")]
        {
            jobs.schedule(MAIL, key, now().group(group), &String::new()).await.unwrap();
        }
        jobs.schedule(ORPHAN, "due", now(), &"x".into()).await.unwrap();
        jobs.schedule(ORPHAN, "later", Schedule::after(HOUR), &"x".into()).await.unwrap();

        let due = async |scope| {
            Vec::from_iter(jobs.counts(scope).await.unwrap().iter().map(JobCounts::due))
        };
        eventually("two have run", async || due(Scope::all()).await == [3, 1]).await;
        assert_eq!(due(Scope::all().group("busy")).await, [2]);
        let held =
            async || each(&http.json("limits").await["limits"][0]["waiting_groups"], "group");
        eventually("one group is held", async || held().await == json!(["busy"])).await;
        let page = jobs.list(Query::all().name(ORPHAN).without_payloads().limit(1)).await.unwrap();
        let next = jobs.list(page.next().unwrap()).await.unwrap();
        assert_eq!([&page, &next].map(|it| it.jobs()[0].payload_json()), ["", ""]);
        for page in PAGES {
            assert_eq!(http.get(page).await.status, 200, "{page}");
        }
        jobs.shutdown(HOUR).await;
    }
}

#[actix::test]
async fn a_store_that_is_down_gives_a_clear_page_until_it_is_back() {
    let server = Server::start("", &[]);
    let timers = TimerActor::builder().start().unwrap();
    let jobs = start_jobs(&timers, Store::postgres(server.database().await)).await;
    let http =
        Http::serve(Dashboard::builder(&timers, Access::loopback()).jobs(&jobs).start().unwrap());
    server.crash();
    let pages = ["jobs", "failures", "schedules", "limits", "replicas", "overview", "process"];
    for (page, answer) in
        pages.iter().zip(futures::future::join_all(pages.map(|it| http.get(it))).await)
    {
        assert_eq!(
            answer.status,
            if ["overview", "process"].contains(page) { 200 } else { 503 },
            "{page}"
        );
        assert_eq!(
            answer.body.contains("The store is not answering"),
            *page != "process",
            "{page}"
        );
        assert!(!answer.body.contains(crate::server::PASSWORD));
    }
    server.recover();
    eventually("it is back", async || http.get("overview").await.body.contains("All is well"))
        .await;
}
