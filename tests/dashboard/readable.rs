//! Every page can be read: on a phone both ways up, and in both colour schemes.

use std::time::Duration;

use actix_chime::{Schedule, durable::*};
use serde_json::json;

use crate::{
    browser::Browser,
    site::{HOUR, MAIL, ORDER, PAGES, SLOW, Site, eventually},
};

/// The texts and the controls that are hidden, or cut off by the screen or by a box. Headings of columns and the
/// tools of a wide screen are left out.
const CUT_OFF: &str = r"[...document.querySelectorAll('main :is(td, h1, h2, dd, b, a, time, button, input, select, textarea)')]
    .filter(it => it.type != 'hidden' && !it.hidden && !it.closest('details:not([open])') && (it.textContent.trim() || it.form))
    .filter(it => { const box = it.getBoundingClientRect(), frame = (it.closest('.card') ?? document.body).getBoundingClientRect();
        return !box.width || box.right > Math.min(frame.right, document.documentElement.clientWidth) + 1
            || it.matches('td, button, [type=datetime-local]') && it.scrollWidth > it.clientWidth + 1 })
    .map(it => it.outerHTML.slice(0, 150))";

/// The texts whose contrast with what is behind them is under 4.5, by the formula of WCAG 2.
const FAINT: &str = r"(() => {
    const pen = new OffscreenCanvas(1, 1).getContext('2d', { willReadFrequently: true });
    const paint = (colour) => { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1) };
    const light = () => [...pen.getImageData(0, 0, 1, 1).data].slice(0, 3).map(it => it / 255)
        .map(it => it <= 0.04045 ? it / 12.92 : ((it + 0.055) / 1.055) ** 2.4).reduce((sum, it, at) => sum + it * [0.2126, 0.7152, 0.0722][at], 0.05);
    const behind = (it) => { if (it.parentElement) behind(it.parentElement); paint(getComputedStyle(it).backgroundColor) };
    const texts = [...document.querySelectorAll('body *')].filter(it => it.checkVisibility() && !it.disabled && !it.closest('svg')
        && [...it.childNodes].some(node => node.nodeType == 3 && node.data.trim()));
    return texts.filter(it => { behind(it); const back = light(); paint(getComputedStyle(it).color); const front = light();
        return Math.max(back / front, front / back) < 4.5 }).map(it => it.outerHTML.slice(0, 150)).concat(texts.length < 8 ? ['no text'] : []);
})()";

/// A store with something of everything, and the pages that show it.
async fn busy_site() -> (Site, Vec<String>) {
    let (site, now) = (Site::start().await, || Schedule::after(Duration::ZERO));
    let long = JobName::<()>::new("a-name-of-seventy-characters-".repeat(3).leak().split_at(70).0);
    site.fail(
        "failed",
        "SMTP 550: the mailbox of customer 4711 is unavailable, and will not be tried again",
    )
    .await;
    site.jobs
        .schedule(MAIL, "retrying", now().group("acme"), &"no route to host".into())
        .await
        .unwrap();
    site.jobs.schedule(ORDER, "7", now(), &"payload".into()).await.unwrap();
    site.jobs.schedule(SLOW, "running", now().group("acme"), &9).await.unwrap();
    site.jobs.declare(long, "report", 1, Schedule::every(HOUR), &()).await.unwrap();
    site.jobs.declare(MAIL, "digest", 1, Schedule::every(HOUR / 4), &String::new()).await.unwrap();
    site.jobs
        .set_limit(SLOW, LimitFor::EachGroup, Some(Limit::none().concurrency(1).rate(2.5, 3)))
        .await
        .unwrap();
    site.jobs.pause(Scope::all().name(long)).await.unwrap();
    site.clock.advance(2 * HOUR).await;
    eventually("it is counted", async || {
        site.http.get("overview").await.body.contains("has been running")
    })
    .await;
    let jobs = ["mail&key=failed", "mail&key=retrying", "order&key=7", "mail&key=digest"]
        .map(|it| format!("job?name={it}"));
    (site, PAGES[1..].iter().map(|it| it.to_string()).chain(jobs).collect())
}

/// With `CHIME_SCREENSHOTS` set to a folder, it also leaves a picture of each page there.
async fn check(browser: &Browser, pages: &[String], script: &str, label: &str) {
    for (number, page) in pages.iter().map(Some).chain([None]).enumerate() {
        match page {
            Some(page) => browser.go(page).await,
            None => browser.press("Backfill").await,
        }
        if let Some(folder) = std::env::var_os("CHIME_SCREENSHOTS") {
            let file = std::path::Path::new(&folder).join(format!("{label}-{number:02}.png"));
            std::fs::write(file, browser.client.screenshot().await.unwrap()).unwrap();
        }
        assert_eq!(browser.run(script).await, json!([]), "{label}: {page:?}");
    }
}

#[actix::test]
async fn nothing_is_hidden_or_cut_off_on_a_phone_either_way_up() {
    let (site, pages) = busy_site().await;
    for (width, height) in [(360, 1480), (844, 390)] {
        check(&Browser::phone(site.http, width, height).await, &pages, CUT_OFF, &width.to_string())
            .await;
    }
}

#[actix::test]
async fn all_text_has_a_contrast_of_four_and_a_half() {
    let (site, pages) = busy_site().await;
    for (label, is_dark) in [("light", false), ("dark", true)] {
        let arguments = [format!("--blink-settings=preferredColorScheme={}", u8::from(!is_dark))];
        let browser = Browser::open(site.http, json!({ "args": arguments })).await;
        assert_eq!(
            browser.run("matchMedia('(prefers-color-scheme: dark)').matches").await,
            is_dark
        );
        check(&browser, &pages, FAINT, label).await;
    }
}
