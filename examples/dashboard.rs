//! The dashboard and the metrics, over a sample load.
//!
//! ```text
//! cargo run --all-features --example dashboard -- [STORE] [ADDRESS]
//! ```
//!
//! STORE is a SQLite file, a PostgreSQL URL or `memory`, which is the default. Whatever else is in it is
//! shown too, and left to its own handlers: the sample's names all begin with `demo.`. ADDRESS is
//! 127.0.0.1:8080 unless you say otherwise. Open the link that it prints, on this machine.

#[allow(dead_code, reason = "it takes no commands")]
mod console;

use std::{
    collections::VecDeque,
    error::Error,
    net::{SocketAddr, ToSocketAddrs},
    process::ExitCode,
    time::Duration,
};

use actix::prelude::*;
use actix_chime::{
    Cron, Fired, JobError, JobResult, Metrics, Pool, Retry, Schedule, Subscribe, TimerActor,
    Timers, Topic,
    dashboard::{Access, Dashboard},
    durable::{JobName, Jobs, Limit, LimitFor, Run, Signal, SignalName, Store, StoreError},
};
use actix_web::{App, HttpResponse, HttpServer, web};
use futures::future::join_all;
use metrics_exporter_prometheus::PrometheusBuilder;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

const USAGE: &str = "usage: dashboard [FILE | postgres://URL | memory] [ADDRESS]";

/// By default a job is retried for days. These give up in seconds, so that there are failures to see.
const BRIEFLY: Retry = Retry::attempts(3).backoff(ms(500), ms(2000));

const MAIL: JobName<Value> = JobName::new("demo.mail").retry(BRIEFLY);
const WEBHOOK: JobName<Value> = JobName::new("demo.webhook").retry(BRIEFLY);
const EXPORT: JobName<Value> = JobName::new("demo.export");
const SYNC: JobName<Value> = JobName::new("demo.sync").retry(BRIEFLY);
const REPORT: JobName<Value> = JobName::new("demo.report");
const ORDER: JobName<Value> = JobName::new("demo.order");
const SHIPPED: SignalName<String> = SignalName::new("shipped");

const TENANTS: [&str; 5] = ["bakery", "cinema", "florist", "garage", "library"];

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn main() -> ExitCode {
    let arguments =
        Vec::from_iter(std::env::args_os().skip(1).map(|it| it.to_string_lossy().into_owned()));
    let (store, address) = match Vec::from_iter(arguments.iter().map(|it| it.trim()))[..] {
        [] => ("memory", "127.0.0.1:8080"),
        [only] if only.parse::<SocketAddr>().is_ok() || only.starts_with("localhost:") => {
            ("memory", only)
        }
        [store] if !store.starts_with('-') => (store, "127.0.0.1:8080"),
        [store, address] if !store.starts_with('-') => (store, address),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    let is_memory = store.trim_matches(':').eq_ignore_ascii_case("memory");
    let store = if is_memory { Store::memory() } else { Store::from_location(store) };
    System::new()
        .block_on(serve(store, address))
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn serve(store: Store, address: &str) -> Result<(), Box<dyn Error>> {
    let addresses =
        address.to_socket_addrs().map_err(|why| format!("ADDRESS is a host and a port: {why}"))?;
    let listener = std::net::TcpListener::bind(addresses.as_slice())
        .map_err(|why| format!("cannot listen on {address}: {why}"))?;
    log_actions();
    let prometheus = PrometheusBuilder::new().set_buckets(Metrics::BUCKETS)?.install_recorder()?;
    let timers = TimerActor::builder().record_lateness(true).start_on_thread("timers")?;
    let pool = Pool::builder().workers(16).start_tasks(&timers, "workers").await?;
    let jobs = start_jobs(&timers, &pool, store).await?;

    let metrics = Metrics::new(&timers).pool(&pool).jobs(&jobs);
    let dashboard =
        Dashboard::builder(&timers, Access::loopback()).pool(&pool).jobs(&jobs).start()?;

    // The exporter keeps each sample until it is scraped or tidied.
    let exporter = prometheus.clone();
    let tidy = Schedule::every(ms(5000)).run_blocking(&pool, move |_| {
        exporter.run_upkeep();
        Ok(())
    });
    timers.send(tidy).await??;
    declare(&jobs).await?;
    actix::spawn(produce(timers, jobs.clone()));

    println!("{}", dashboard.link(&format!("http://{}/chime/", listener.local_addr()?)));
    let app = move || {
        let (metrics, prometheus) = (metrics.clone(), prometheus.clone());
        let scrape = move || {
            let (metrics, prometheus) = (metrics.clone(), prometheus.clone());
            async move {
                metrics.refresh().await;
                HttpResponse::Ok()
                    .content_type("text/plain; version=0.0.4")
                    .body(prometheus.render())
            }
        };
        App::new()
            .service(dashboard.at("/chime"))
            .route("/metrics", web::get().to(scrape))
            .service(web::redirect("/", "/chime/"))
    };
    // The jobs end while the server's workers are still there, and requests can store jobs to the last.
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let draining = jobs.clone();
    let stop = async move {
        tokio::select! { _ = interrupt.recv() => (), _ = terminate.recv() => () }
        draining.drain(ms(1000)).await;
    };
    HttpServer::new(app)
        .workers(2)
        .shutdown_signal(stop)
        .shutdown_timeout(1)
        .listen(listener)?
        .run()
        .await?;
    jobs.shutdown_now().await;
    Ok(())
}

/// The sample's own failures would drown the record of who did what.
fn log_actions() {
    use tracing_subscriber::{filter::Targets, prelude::*};
    let only = Targets::new().with_target("actix_chime::dashboard", tracing::Level::INFO);
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(std::io::stderr))
        .with(only)
        .init();
}

async fn start_jobs(timers: &Timers, pool: &Pool, store: Store) -> Result<Jobs, StoreError> {
    let mut builder = Jobs::builder(timers, store)
        .pool(pool)
        .remember(Duration::from_secs(900))
        .limit(WEBHOOK, LimitFor::EachGroup, Limit::none().concurrency(2).rate(4.0, 4))
        .limit(EXPORT, LimitFor::Name, Limit::none().concurrency(2))
        .handler(ORDER, order);
    for name in [MAIL, WEBHOOK, EXPORT, SYNC, REPORT] {
        let timers = timers.clone();
        builder = builder.handler(name, move |run| work(timers.clone(), run));
    }
    builder.start().await
}

async fn work(timers: Timers, run: Run<Value>) -> JobResult {
    let steps = run.payload()["rows"].as_u64().map_or(1, |rows| rows / 100);
    for step in 0..steps {
        timers.sleep(ms(fastrand::u64(20..300))).await;
        if steps > 1 {
            run.report_progress((step + 1) * 100, steps * 100);
        }
    }
    let error = match (run.name(), fastrand::u32(..100)) {
        ("demo.mail", _) if run.payload()["bounces"] == true => {
            format!("550 no such mailbox: {}", run.payload()["to"].as_str().unwrap_or_default())
        }
        ("demo.webhook", ..70) if run.group() == Some("garage") => "503 Service Unavailable".into(),
        ("demo.webhook", ..3) => format!("connection reset after {}ms", fastrand::u32(5..300)),
        ("demo.sync", ..20) => "the warehouse's API timed out".into(),
        _ => return Ok(()),
    };
    Err(JobError::new(error))
}

/// A workflow with steps, a child and a wait for a signal.
async fn order(run: Run<Value>) -> JobResult {
    run.step("charge", async |_| Ok(format!("receipt-{}", fastrand::u16(..)))).await?;
    run.start("confirm", MAIL, json!({ "to": run.payload()["customer"] })).await;
    if run.wait("warehouse", SHIPPED).timeout(ms(60_000)).await.is_none() {
        run.step("refund", async |_| Ok(())).await?;
    }
    Ok(())
}

/// Ships the oldest order once more than ten wait. One in five is forgotten, and so is refunded.
async fn ship(jobs: &Jobs, unshipped: &mut VecDeque<String>) -> Result<(), StoreError> {
    if unshipped.len() > 10
        && let Some(key) = unshipped.pop_front()
        && fastrand::u8(..5) > 0
    {
        jobs.signal(&Signal::new(ORDER, &key, SHIPPED, &format!("parcel for {key}"))?).await?;
    }
    Ok(())
}

async fn declare(jobs: &Jobs) -> Result<(), Box<dyn Error>> {
    let cron = |pattern| Cron::new(pattern, "Europe/Berlin").map(Schedule::cron);
    for (name, key, when) in [
        (SYNC, "stock", Schedule::every(ms(4000))),
        (REPORT, "live-sales", Schedule::every(ms(10_000))),
        (REPORT, "usage", cron("* * * * *")?),
        (REPORT, "nightly-billing", cron("30 2 * * *")?),
        (REPORT, "weekly-digest", cron("0 9 * * MON")?),
    ] {
        jobs.declare(name, key, 1, when, &json!({ "format": "csv" })).await?;
    }
    Ok(())
}

struct Connections;

impl Actor for Connections {
    type Context = Context<Self>;
}

impl Handler<Fired<u64>> for Connections {
    type Result = ();

    fn handle(&mut self, _: Fired<u64>, _: &mut Context<Self>) {}
}

/// Stores jobs and sets timers in waves, until the timers stop.
async fn produce(timers: Timers, jobs: Jobs) {
    let (idle, heartbeat) = (Topic::new("idle-timeouts"), Topic::new("heartbeats"));
    let connections = Connections.start();
    for topic in [&idle, &heartbeat] {
        timers.do_send(Subscribe::new(topic, connections.clone().recipient()));
    }
    for id in 0..200 {
        timers.do_send(Schedule::every(ms(2000)).first(ms(id * 10)).to(&heartbeat, id).key(id));
    }
    let mut id = timers.wall_time().as_second() as u64 % 100_000 * 100;
    let mut unshipped = VecDeque::new();
    for turn in 0u64.. {
        let wave = 1.0 + (turn as f64 / 30.0).sin();
        let mut batch = Vec::new();
        let mut store =
            |name, noun: &str, when: actix_chime::When<_>, payload: &dyn Fn(u64) -> Value| {
                id += 1;
                timers.do_send(Schedule::after(ms(fastrand::u64(..30_000))).to(&idle, id).key(id));
                batch.push(jobs.schedule(name, &format!("{noun}-{id}"), when, &payload(id)));
            };
        let now = || Schedule::after(Duration::ZERO);
        for _ in 0..=fastrand::usize(..=(wave * 4.0) as usize) {
            let mail =
                |id| json!({ "to": format!("user{id}@example.com"), "bounces": id % 199 == 0 });
            store(MAIL, "receipt", now(), &mail);
        }
        // Now and then one tenant sends far more than its limit lets through.
        let flood = if turn % 80 == 0 { 90 } else { 0 };
        for tenant in std::iter::repeat_n("cinema", flood).chain(fastrand::choice(TENANTS)) {
            let hook =
                |id| json!({ "url": format!("https://{tenant}.example/hooks"), "order": id });
            store(WEBHOOK, "order", now().group(tenant), &hook);
        }
        if turn % 20 == 0 {
            store(EXPORT, "ledger", now(), &|_| json!({ "rows": fastrand::u64(30..120) * 100 }));
            let mail = |id| json!({ "to": format!("user{id}@example.com") });
            store(MAIL, "reminder", Schedule::after(ms(600_000)), &mail);
        }
        if turn % 4 == 0 {
            let cart = |id| json!({ "customer": format!("user{id}@example.com"), "cents": 4200 });
            store(ORDER, "order", now(), &cart);
            unshipped.push_back(format!("order-{id}"));
        }
        // A store that is down shows on the pages, and the load goes on when it is back.
        join_all(batch).await;
        ship(&jobs, &mut unshipped).await.ok();
        timers.sleep(ms(500)).await;
    }
}
