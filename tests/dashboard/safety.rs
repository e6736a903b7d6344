//! Who gets in, and what a request that should not act leaves unchanged.

use actix_chime::{
    dashboard::{Access, Dashboard, Permit},
    durable::JobState,
};
use actix_web::{App, HttpRequest, HttpResponse, test};

use crate::{
    http::Http,
    recorded::{lines_with, listen},
    site::{PAGES, Site},
};

const PAUSE: &str = "do=pause&job=name%3Dmail%26key%3Da";

#[actix::test]
async fn other_sites_and_get_change_nothing() {
    let site = Site::start().await;
    site.add(&["a"]).await;
    let own = format!("origin: http://127.0.0.1:{}", site.http.port);
    for headers in [
        &["sec-fetch-site: cross-site", "sec-fetch-dest: document"][..],
        &["sec-fetch-site: same-site", &own],
        &["origin: http://other.example"],
        &["origin: http://127.0.0.1:1"],
        &["origin: null"],
    ] {
        assert_eq!(site.http.send("POST", "/act", headers, PAUSE).await.status, 403, "{headers:?}");
    }
    assert_eq!(site.http.get(&format!("act?{PAUSE}")).await.status, 405);
    assert_eq!(site.state("a").await, Some(JobState::Scheduled));

    for (destination, status) in [("document", 200), ("iframe", 403), ("script", 403)] {
        let headers = ["sec-fetch-site: cross-site", &format!("sec-fetch-dest: {destination}")];
        assert_eq!(site.http.send("GET", "/jobs", &headers, "").await.status, status);
    }
    let answer =
        site.http.send("POST", "/act", &[&own], &format!("{PAUSE}&back=//other.example")).await;
    assert!(answer.head.contains("location: overview\r\n"), "{}", answer.head);
    assert_eq!(site.state("a").await, Some(JobState::Paused));
    for page in PAGES.iter().chain(&["missing", "icon.svg"]) {
        assert!(
            site.http.get(page).await.head.contains("content-security-policy: default-src 'none';")
        );
    }
}

#[actix::test]
async fn loopback_access_refuses_other_peers_other_names_and_proxies() {
    let site = Site::start().await;
    let dashboard = Dashboard::builder(&site.timers, Access::loopback()).start().unwrap();
    let app = test::init_service(App::new().service(dashboard.at(""))).await;
    for (peer, host, header, status) in [
        ("127.0.0.1:1", "LocalHost:8080", "x-other", 200),
        ("[::1]:1", "[::1]:8080", "x-other", 200),
        ("192.0.2.1:1", "localhost", "x-other", 403),
        ("127.0.0.1:1", "other.example", "x-other", 403),
        ("127.0.0.1:1", "localhost", "x-forwarded-for", 403),
        ("127.0.0.1:1", "localhost", "x-forwarded-proto", 403),
        ("127.0.0.1:1", "localhost", "via", 403),
    ] {
        let request =
            test::TestRequest::get().uri(&dashboard.link("/")).peer_addr(peer.parse().unwrap());
        let request = request.insert_header(("host", host));
        let request = request.insert_header((header, "192.0.2.1")).to_request();
        assert_eq!(
            test::call_service(&app, request).await.status(),
            status,
            "{peer} {host} {header}"
        );
    }
}

/// Such a request is all that the dashboard sees of a visitor behind a bare `proxy_pass`.
#[actix::test]
async fn a_request_from_loopback_without_the_token_neither_looks_nor_acts() {
    let site = Site::start().await;
    site.add(&["a"]).await;
    let (stranger, port) = (Http { token: "", ..site.http }, site.http.port);
    let almost = &site.http.token[1..];
    for guess in ["", almost, &"0".repeat(32)] {
        let bearer = format!("authorization: Bearer {guess}");
        let headers = [&*bearer, &format!("cookie: chime_token_{port}={guess}")];
        for page in PAGES.iter().chain(&["style.css", "missing"]) {
            let answer =
                stranger.send("GET", &format!("/{page}?token={guess}"), &headers, "").await;
            assert_eq!(answer.status, 403, "{page}");
            assert!(!answer.head.contains(almost) && !answer.body.contains(almost));
        }
        assert_eq!(stranger.send("POST", "/act", &headers, PAUSE).await.status, 403);
    }
    assert_eq!(site.state("a").await, Some(JobState::Scheduled));
}

#[actix::test]
async fn the_link_sets_a_cookie_for_the_dashboard_alone_and_stays_out_of_its_pages() {
    let site = Site::start().await;
    site.add(&["a"]).await;
    let (visitor, token) = (Http { token: "", ..site.http }, site.http.token);
    let outside = visitor.send("GET", &format!("?token={token}"), &[], "").await;
    assert!(outside.head.contains(&format!("/overview?token={token}\r\n")), "{}", outside.head);
    assert!(!outside.head.contains("set-cookie"));

    let page = visitor.get(&format!("jobs?name=mail&token={token}")).await;
    assert!(page.status == 200 && !page.body.contains(token));
    let cookie = page.head.lines().find_map(|line| line.strip_prefix("set-cookie: ")).unwrap();
    let (cookie, attributes) = cookie.split_once("; ").unwrap();
    assert_eq!(attributes, "HttpOnly; SameSite=Lax");
    visitor.send("POST", "/act", &[&format!("cookie: a=b; {cookie}")], PAUSE).await;
    assert_eq!(site.state("a").await, Some(JobState::Paused));
}

#[actix::test]
async fn only_those_who_may_act_can_and_the_log_says_who() {
    listen();
    let site = Site::start().await;
    site.add(&["a"]).await;
    let access = Access::by(async |request: HttpRequest| {
        match request.headers().get("role").map(|it| it.as_bytes()) {
            Some(b"viewer") => Permit::look("viewer"),
            Some(b"operator") => Permit::act("on\ncall"),
            Some(_) => Permit::refuse(),
            None => Permit::refuse_with(HttpResponse::Unauthorized().finish()),
        }
    });
    let http =
        Http::serve(Dashboard::builder(&site.timers, access).jobs(&site.jobs).start().unwrap());
    for page in PAGES.iter().chain(&["job?name=mail&key=a"]) {
        assert_eq!(http.get(page).await.status, 401);
        let seen = http.send("GET", &format!("/{page}"), &["role: viewer"], "").await;
        assert!(seen.status == 200 && !seen.body.contains("method=\"post\""), "{page}");
    }
    for role in ["role: viewer", "role: stranger"] {
        assert_eq!(http.send("POST", "/act", &[role], PAUSE).await.status, 403);
    }
    assert_eq!(site.state("a").await, Some(JobState::Scheduled));
    assert_eq!(http.send("POST", "/act", &["role: operator"], PAUSE).await.status, 303);
    assert_eq!(lines_with(&["dashboard action", r#"who="on\ncall""#, "Paused mail / a."]).len(), 1);
}

#[actix::test]
async fn payloads_can_be_hidden() {
    let site = Site::start().await;
    let later = actix_chime::Schedule::after(crate::site::HOUR);
    site.jobs.schedule(crate::site::MAIL, "a", later, &"hush".into()).await.unwrap();
    let hiding =
        Dashboard::builder(&site.timers, Access::loopback()).jobs(&site.jobs).hide_payloads();
    let hiding = Http::serve(hiding.start().unwrap());
    for page in ["job?name=mail&key=a", "job?name=mail&key=a&format=json"] {
        assert!(site.http.get(page).await.body.contains("hush"));
        let answer = hiding.get(page).await;
        assert!(answer.status == 200 && !answer.body.contains("hush"));
    }
}

#[actix::test]
async fn a_rule_is_tried_away_from_the_servers_workers_and_not_awaited_for_ever() {
    let site = Site::start().await;
    let dashboard = Dashboard::builder(&site.timers, Access::loopback()).start().unwrap();
    let (release, released) = std::sync::mpsc::channel::<()>();
    let released = std::sync::Arc::new(std::sync::Mutex::new(released));
    // It takes the worker's only blocking thread, as a slow rule would.
    let http = Http::serve_after(dashboard, move || {
        let released = released.clone();
        tokio::task::spawn_blocking(move || released.lock().unwrap().recv());
    });
    let page = "schedules?pattern=0+9+*+*+*";
    assert!(http.get(page).await.body.contains("took too long to read"));
    drop(release);
    assert!(http.get(page).await.body.contains("09:00:00 UTC"));
}

#[actix::test]
async fn odd_urls_and_cursors_get_an_answer() {
    let site = Site::start().await;
    site.add(&["a"]).await;
    for (page, status) in [
        ("process?after=18446744073709551615", 200),
        ("process?after=18446744073709551616", 400),
        ("process?topic=%00&after=4294967295", 200),
        ("jobs?after_name=%ff&after_key=%ff", 200),
        ("jobs?after_name=mail", 400),
        ("schedules?after_name=mail&after_key=%00", 400),
        ("job?name=mail&key=a&page=200", 200),
        ("job?name=mail&key=a&page=0", 400),
        ("jobs?%&&=&%zz=%", 200),
        ("/%ff/../jobs", 404),
    ] {
        assert_eq!(site.http.get(page).await.status, status, "{page}");
    }
}
