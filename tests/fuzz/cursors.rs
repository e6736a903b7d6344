//! Where a listing goes on, through the API and in the dashboard's URLs. No socket is opened.

use std::{collections::BTreeSet, time::Duration};

use actix_chime::{
    ManualClock, Schedule, TimerActor, Timers, Topic,
    dashboard::{Access, Dashboard},
    durable::{History, JobName, Jobs, Query, Run, Store, StoreError},
};
use actix_web::{App, test as web};

use crate::{fuzz, harness::Grammar};

const NAMES: [&str; 3] = ["mail", "mail\x01", "é"];
const KEYS: [&str; 7] = ["\x01", "a", "a\x01", "a%", "a_1", "ab", "a\u{10ffff}"];

#[rustfmt::skip]
const CURSORS: Grammar = Grammar(&[
    ("place", "<name>\n<key>\n|<name>\n<key>\n<key>|<name>\n<key>\na"),
    ("name", "mail|mail\x01|é|m|z<1-9>"),
    ("key", "a|a\x01|a%|a_|ab|a\u{10ffff}|\x01|<1-99>"),
    ("url", "process?after=<number>|process?topic=t&after=<number>|<list>?<after>|<list>?<after>&<filter>|\
        <list>?<after>&format=json|job?name=<name>&key=<key>"),
    ("number", "<0-9>|<4294967290-4294967300>|<0-18446744073709551615>|<0-9999999999999>"),
    ("list", "jobs|failures|schedules"),
    ("after", "after_name=<name>&after_key=<key>"),
    ("filter", "state=waiting|name=<name>|key=<key>|group=g"),
]);

/// Each job has run once, and so has a history.
async fn start() -> (Timers, Jobs) {
    let (clock, hour) = (ManualClock::new(), Duration::from_secs(3600));
    let timers = TimerActor::builder().clock(&clock).start().unwrap();
    let names = NAMES.map(JobName::<()>::new);
    let handle = |jobs: actix_chime::durable::JobsBuilder, &name| {
        jobs.handler(name, async |_: Run<()>| Ok(()))
    };
    let jobs =
        names.iter().fold(Jobs::builder(&timers, Store::memory()), handle).start().await.unwrap();
    for (name, key) in names.into_iter().flat_map(|name| KEYS.map(|key| (name, key))) {
        jobs.schedule(name, key, Schedule::every(hour), &()).await.unwrap();
        timers.do_send(Schedule::after(2 * hour).to(&Topic::new("t"), ()));
    }
    clock.advance(hour).await;
    (timers, jobs)
}

async fn listed(jobs: &Jobs, query: Query) -> Result<Vec<(String, String)>, StoreError> {
    let (mut found, mut next) = (Vec::new(), Some(query.limit(6)));
    while let Some(query) = next {
        let page = jobs.list(query).await?;
        found.extend(page.jobs().iter().map(|job| (job.name().into(), job.key().into())));
        next = page.next();
    }
    Ok(found)
}

#[test]
fn places_in_a_listing() {
    let system = actix::System::new();
    let (_timers, jobs) = system.block_on(start());
    let all = BTreeSet::from_iter(NAMES.into_iter().flat_map(|name| KEYS.map(|key| (name, key))));
    fuzz(CURSORS, "place", 100, |text| {
        let mut parts = text.splitn(3, '\n');
        let [name, key, prefix] = [(); 3].map(|()| parts.next().unwrap_or(""));
        let is_a_refusal = |it| matches!(it, StoreError::InvalidName | StoreError::InvalidKey);
        match system.block_on(jobs.history(History::of_job(name, key))) {
            Ok(page) => assert_eq!(page.runs().len(), usize::from(all.contains(&(name, key)))),
            Err(error) => assert!(is_a_refusal(error)),
        }
        let found =
            system.block_on(listed(&jobs, Query::all().key_prefix(prefix).after(name, key)));
        let expected = all.iter().filter(|&&it| it > (name, key) && it.1.starts_with(prefix));
        match &found {
            Ok(found) => {
                assert_eq!(*found, Vec::from_iter(expected.map(|it| (it.0.into(), it.1.into()))))
            }
            Err(error) => assert!(is_a_refusal(error.clone())),
        }
        found.is_ok()
    });
}

#[test]
fn dashboard_urls() {
    let system = actix::System::new();
    let (timers, jobs) = system.block_on(start());
    let (app, bearer, _sleep) = system.block_on(async {
        let dashboard =
            Dashboard::builder(&timers, Access::loopback()).jobs(&jobs).start().unwrap();
        let app = web::init_service(App::new().service(dashboard.at("/chime"))).await;
        (
            app,
            dashboard.link("").replace("?token=", "Bearer "),
            timers.sleep(Duration::from_secs(60)),
        )
    });
    fuzz(CURSORS, "url", 100, |text| {
        let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"?&=%_+".contains(&byte) {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        let url = format!("/chime/{}", String::from_iter(text.bytes().take(20_000).map(escape)));
        let request = web::TestRequest::get().uri(&url).insert_header(("host", "localhost"));
        let request = request.insert_header(("authorization", &*bearer));
        let request = request.peer_addr("127.0.0.1:50000".parse().unwrap()).to_request();
        let status = system.block_on(web::call_service(&app, request)).status();
        assert!(!status.is_server_error(), "{status}");
        status.is_success()
    });
}
