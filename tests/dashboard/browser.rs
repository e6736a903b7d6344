//! Headless Chromium, driven through chromedriver.

use std::{
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use fantoccini::{Client, ClientBuilder, Locator, elements::Element};
use hyper_util::client::legacy::connect::HttpConnector;
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use serde_json::{Value, json};

use crate::{
    http::{Http, ROOT},
    site::{PATIENCE, eventually},
};

/// It leads a process group, which the browser is in too.
struct Driver(Child);

impl Drop for Driver {
    fn drop(&mut self) {
        killpg(Pid::from_raw(self.0.id() as i32), Signal::SIGKILL).ok();
        self.0.wait().ok();
    }
}

pub struct Browser {
    pub client: Client,
    http: Http,
    _driver: Driver,
    _folder: tempfile::TempDir,
}

impl Browser {
    /// Its time zone is Tokyo's. `options` are added to Chromium's.
    pub async fn open(http: Http, mut options: Value) -> Browser {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").env("TZ", "Asia/Tokyo").env("TMPDIR", folder.path());
        let driver = command.stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0).spawn();
        let mut driver = Driver(
            driver.expect("chromedriver runs (on Debian, `apt-get install chromium-driver`)"),
        );
        let mut lines =
            BufReader::new(driver.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let port = lines
            .find_map(|line| Some(line.split_once("successfully on port ")?.1.replace('.', "")));
        // The sandbox refuses to run as root, as CI does.
        let own = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--window-size=1400,1000",
        ];
        let given = options["args"].as_array().cloned().unwrap_or_default();
        options["args"] = own.into_iter().map(Value::from).chain(given).collect();
        let mut builder = ClientBuilder::new(HttpConnector::new());
        builder.capabilities([("goog:chromeOptions".into(), options)].into_iter().collect());
        let client = builder.connect(&format!("http://127.0.0.1:{}", port.unwrap())).await.unwrap();
        let browser = Browser { client, http, _driver: driver, _folder: folder };
        browser.go(&format!("?token={}", http.token)).await;
        browser
    }

    pub async fn phone(http: Http, width: u32, height: u32) -> Browser {
        let metrics = json!({ "width": width, "height": height, "touch": false });
        Browser::open(http, json!({ "mobileEmulation": { "deviceMetrics": metrics } })).await
    }

    pub async fn go(&self, page: &str) {
        self.client
            .goto(&format!("http://127.0.0.1:{}{ROOT}/{page}", self.http.port))
            .await
            .unwrap();
    }

    pub async fn find(&self, css: &str) -> Element {
        self.client.find(Locator::Css(css)).await.unwrap_or_else(|why| panic!("{css}: {why}"))
    }

    pub async fn run(&self, script: &str) -> Value {
        self.client.execute(&format!("return {script}"), Vec::new()).await.unwrap()
    }

    /// Tries again if a refresh replaces the element between finding and clicking it.
    pub async fn click(&self, locator: Locator<'_>) {
        let click = async || self.client.find(locator).await?.click().await;
        eventually(&format!("{locator:?} was clicked"), async || click().await.is_ok()).await;
    }

    /// Presses the first button whose text begins so, and waits for the next page.
    pub async fn press(&self, label: &str) {
        let old = self.find("html").await;
        // A page ignores a confirmation in its first moment.
        let is_ready = "!document.querySelector('#confirm') || performance.now() > 500";
        eventually("it takes a click", async || self.run(is_ready).await == true).await;
        self.click(Locator::XPath(&format!("//main//button[starts-with(., '{label}')]"))).await;
        eventually("the page was left", async || old.tag_name().await.is_err()).await;
    }

    /// Presses a button, and then the one that confirms its preview.
    pub async fn confirm(&self, label: &str, question: &str) {
        self.press(label).await;
        self.shows("h1", &format!("{question}?")).await;
        self.press(question).await;
    }

    /// Waits until a refresh has begun and ended.
    pub async fn refreshed(&self) {
        let count = async || {
            self.run("performance.getEntriesByType('resource').filter(it => it.initiatorType == 'fetch').length").await.as_u64()
        };
        let before = count().await.unwrap();
        eventually("it has refreshed", async || count().await > Some(before + 1)).await;
    }

    pub async fn fill(&self, css: &str, text: &str) {
        let field = self.find(css).await;
        field.clear().await.unwrap();
        field.send_keys(text).await.unwrap();
    }

    pub async fn shows(&self, css: &str, text: &str) {
        let read = async || self.client.find(Locator::Css(css)).await?.text().await;
        let began = Instant::now();
        loop {
            match read().await {
                Ok(shown) if shown.contains(text) => return,
                other => assert!(began.elapsed() < PATIENCE, "{css} never had {text:?}: {other:?}"),
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}
