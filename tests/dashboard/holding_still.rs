//! Nothing moves under the pointer or the focus, and no action happens twice or unasked.

use std::time::Duration;

use actix_chime::{Schedule, durable::*};
use fantoccini::{
    Locator::Css,
    actions::{InputSource, MOUSE_BUTTON_LEFT, MouseActions, PointerAction},
    key::Key,
};
use serde_json::{Value, json};

use crate::{
    browser::Browser,
    site::{HOUR, MAIL, Site, eventually},
};

async fn place(browser: &Browser, element: &str) -> Value {
    browser
        .run(&format!(
            "(it => [it.left, it.top].map(Math.round))({element}.getBoundingClientRect())"
        ))
        .await
}

/// Moves the mouse to an element, and clicks there so often, without looking in between.
async fn mouse(browser: &Browser, css: &str, clicks: usize) {
    let element = browser.find(css).await;
    let mut mouse = MouseActions::new("mouse".into()).then(PointerAction::MoveToElement {
        element,
        duration: None,
        x: 0.0,
        y: 0.0,
    });
    for _ in 0..clicks {
        mouse = mouse
            .then(PointerAction::Down { button: MOUSE_BUTTON_LEFT })
            .then(PointerAction::Up { button: MOUSE_BUTTON_LEFT });
    }
    browser.client.perform_actions(mouse).await.unwrap();
}

#[actix::test]
async fn a_double_click_acts_once_and_a_notice_moves_no_row() {
    let site = Site::start().await;
    for key in ["a", "b"] {
        site.jobs.declare(MAIL, key, 1, Schedule::every(HOUR), &String::new()).await.unwrap();
    }
    let runs = async || {
        site.clock.advance(Duration::from_secs(1)).await;
        let page = site.jobs.history(History::of_name(MAIL)).await.unwrap();
        Vec::from_iter(page.runs().iter().map(|run| run.key().to_owned()))
    };
    let (browser, button) =
        (Browser::open(site.http, json!({})).await, "[data-id='run_now:name=mail&key=b'] button");
    let element = format!("document.querySelector(\"{button}\")");
    browser.go("schedules").await;
    let before = place(&browser, &element).await;
    mouse(&browser, button, 2).await;
    browser.shows("h1", "Run 1 job?").await;
    assert_eq!(runs().await, [""; 0]);
    eventually("it takes a click", async || browser.run("performance.now() > 500").await == true)
        .await;
    mouse(&browser, "#confirm", 2).await;
    browser.shows("#said", "Triggered mail / b.").await;
    assert_eq!((runs().await, place(&browser, &element).await), (vec!["b".into()], before));
}

#[actix::test]
async fn enter_on_a_tick_does_nothing_and_ticking_moves_no_row() {
    let site = Site::start().await;
    site.add(&["a", "b"]).await;
    let (browser, tick) =
        (Browser::phone(site.http, 360, 740).await, "document.querySelector('#page-tick')");
    browser.go("jobs").await;
    mouse(&browser, "#page-tick", 0).await;
    let before = place(&browser, tick).await;
    for selected in [2, 0, 2] {
        mouse(&browser, "#page-tick", 1).await;
        assert_eq!(
            browser.run("document.querySelectorAll('[name=job]:checked').length").await,
            selected
        );
        assert_eq!(place(&browser, tick).await, before);
    }
    browser.find("[name=job]").await.send_keys(&Key::Enter.to_string()).await.unwrap();
    browser.refreshed().await;
    browser.shows("h1", "Jobs").await;
    assert_eq!(site.job("a").await.unwrap().due_time(), Some(site.timers.wall_time() + HOUR));
}

#[actix::test]
async fn a_refresh_leaves_the_focus_and_what_is_under_the_pointer_in_place() {
    let site = Site::start().await;
    site.fail("old", "first error").await;
    site.fail("newer", "second error").await;
    let browser = Browser::open(site.http, json!({})).await;
    browser.go("failures").await;
    // The page may open with a count from between the two failures.
    browser.shows("#list", "second error").await;
    // The second of two like links, and then by the keyboard the button after it.
    browser.run("document.querySelectorAll('.cause .muted a')[1].focus()").await;
    for (key, error) in [("third", "third error"), ("old too", "first error")] {
        let before = place(&browser, "(window.kept = document.activeElement)").await;
        site.fail(key, error).await;
        browser.shows("#list", key).await;
        assert_eq!(browser.run("document.activeElement === kept && kept.closest('.cause').innerText.includes('first error')").await, true);
        assert_eq!(place(&browser, "kept").await, before, "{key}");
        browser
            .client
            .active_element()
            .await
            .unwrap()
            .send_keys(&Key::Tab.to_string())
            .await
            .unwrap();
    }

    site.add(&["m"]).await;
    browser.go("jobs").await;
    let link = "document.querySelector('[data-id=\"name=mail&key=m\"] a')";
    mouse(&browser, "[data-id='name=mail&key=m'] a", 0).await;
    let before = place(&browser, link).await;
    site.add(&["a", "b"]).await;
    browser.refreshed().await;
    assert_eq!(
        (
            place(&browser, link).await,
            browser.run("document.querySelectorAll('tbody tr').length").await
        ),
        (before.clone(), json!(7))
    );
    site.jobs.act_on_all(Query::all(), Action::Delete).await.unwrap();
    site.add(&["z"]).await;
    browser.refreshed().await;
    browser.find("tr.gone").await;
    assert_eq!(place(&browser, link).await, before);
}

#[actix::test]
async fn a_selection_stops_no_section_and_figures_that_are_stale_look_so() {
    let site = Site::start().await;
    let keys = Vec::from_iter((10..60).map(|it| it.to_string()));
    site.add(&Vec::from_iter(keys.iter().map(|it| &**it))).await;
    let browser = Browser::open(site.http, json!({})).await;
    browser.go("jobs").await;
    browser.run("getSelection().selectAllChildren(document.querySelector('tbody tr'))").await;
    site.jobs.act(MAIL, "11", Action::Pause).await.unwrap();
    site.clock.advance(HOUR / 2).await;
    browser.shows("tbody tr + tr", "paused").await;
    browser.shows("tbody .held", "in 60").await;
    assert_eq!(browser.run("getSelection().toString().includes('10')").await, true);

    browser.click(Css("[aria-label='Select 59']")).await;
    let before = place(&browser, "document.activeElement").await;
    site.jobs.shutdown_now().await;
    browser.shows("#live", "Stale").await;
    let seen = "[document.querySelector('#stale').getBoundingClientRect().bottom <= innerHeight, scrollY > 0, getComputedStyle(document.querySelector('#list')).fontStyle]";
    assert_eq!(
        (browser.run(seen).await, place(&browser, "document.activeElement").await),
        (json!([true, true, "italic"]), before)
    );
}
