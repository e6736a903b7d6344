//! A peer's side of a row: `durable-peers PEER STEP URL COUNT` does one step, and prints its figures.
//!
//! | Step | Does | Prints |
//! |---|---|---|
//! | `open` | makes the tables | |
//! | `store` | stores empty jobs, 4,000 at a time | jobs a second |
//! | `run` | runs those, from a worker's start until it has stopped | jobs a second |
//! | `start` | stores empty jobs one by one | the median milliseconds until one starts |
//! | `service_store` | 64 callers store a service's jobs, one call each | jobs a second |
//! | `service_fill` | stores such jobs 4,000 at a time | jobs a second |
//! | `service_run` | runs those | jobs a second |
//! | `steady` | stores 1,000 such jobs a second and runs them, for `COUNT` minutes | for each minute, jobs a second and the p99 in milliseconds until one starts |
//!
//! For `dbos` and `durare`, a step is a row of [`flows`].

mod apalis;
mod awa;
mod dbos;
mod durare;
mod flows;
mod river;
mod work;

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{
        mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
        oneshot,
    },
    time::sleep,
};

use work::{AT_A_TIME, CALLERS, Load, PAUSE};

#[derive(Clone, Debug, Serialize, Deserialize, riverqueue::JobArgs, ::awa::JobArgs)]
#[river(kind = "remind")]
struct Reminder {
    user: usize,
    text: String,
}

/// What each peer's handler does.
#[derive(Clone)]
struct Handler {
    load: Load,
    started: UnboundedSender<(usize, Instant)>,
}

impl Handler {
    async fn run(self, user: usize) {
        self.started.send((user, Instant::now())).ok();
        self.load.wait(user).await;
    }
}

fn reminder(load: Load, user: usize) -> Reminder {
    Reminder { user, text: load.text(user) }
}

trait Peer: Sized {
    async fn open(url: &str) -> Result<Self>;

    /// Stores the jobs with these numbers in one call.
    async fn store(&self, load: Load, users: std::ops::Range<usize>) -> Result<()>;

    /// Counts the jobs whose end is not recorded.
    async fn unfinished(&self) -> Result<i64>;

    /// Runs jobs until `stop`.
    async fn work(&self, handler: Handler, stop: oneshot::Receiver<()>) -> Result<()>;
}

/// Runs a worker while `watch` listens to its starts.
async fn while_working<T>(
    peer: &impl Peer,
    load: Load,
    watch: impl AsyncFnOnce(UnboundedReceiver<(usize, Instant)>) -> Result<T>,
) -> Result<T> {
    let ((started, starts), (stop, stopped)) = (unbounded_channel(), oneshot::channel());
    let watch = async {
        let _stop = stop;
        watch(starts).await
    };
    Ok(tokio::try_join!(peer.work(Handler { load, started }, stopped), watch)?.1)
}

async fn measure<P: Peer>(step: &str, url: &str, count: usize) -> Result<()> {
    let (peer, caller) = (P::open(url).await?, P::open(url).await?);
    let load = if step.starts_with("service_") { Load::Service } else { Load::Empty };
    let (began, mut unfinished) = (Instant::now(), count as i64);
    match step {
        "open" => return Ok(()),
        "start" => return start(&peer, &caller, count).await,
        "steady" => return steady(&peer, &caller, count).await,
        "store" | "service_fill" => {
            for first in (0..count).step_by(AT_A_TIME) {
                caller.store(load, first..count.min(first + AT_A_TIME)).await?;
            }
        }
        "service_store" => {
            let store = |user| caller.store(load, user..user + 1);
            stream::iter(0..count).map(Ok).try_for_each_concurrent(CALLERS, store).await?;
        }
        "run" | "service_run" => {
            let all_start = async |mut starts: UnboundedReceiver<_>| {
                for _ in 0..count {
                    starts.recv().await;
                }
                Ok(0)
            };
            unfinished = while_working(&peer, load, all_start).await?;
        }
        _ => bail!("no such step"),
    }
    let took = began.elapsed();
    ensure!(peer.unfinished().await? == unfinished, "jobs or results were not stored");
    println!("{}", count as f64 / took.as_secs_f64());
    Ok(())
}

async fn start(peer: &impl Peer, caller: &impl Peer, count: usize) -> Result<()> {
    let calls = async |mut starts: UnboundedReceiver<(usize, Instant)>| {
        let mut times = Vec::new();
        for user in 0..count {
            sleep(PAUSE).await;
            let called = Instant::now();
            caller.store(Load::Empty, user..user + 1).await?;
            times.extend(starts.recv().await.map(|(_, at)| at - called));
        }
        Ok(times)
    };
    let mut times: Vec<Duration> = while_working(peer, Load::Empty, calls).await?;
    times.sort();
    println!("{}", times[count / 2].as_secs_f64() * 1e3);
    Ok(())
}

async fn steady(peer: &impl Peer, caller: &impl Peer, minutes: usize) -> Result<()> {
    let store = async |users| caller.store(Load::Service, users).await.expect("the call succeeds");
    let print = |per_second, p99| println!("{per_second} {p99}");
    let watch = async |starts| {
        work::steady(minutes, store, starts, print).await;
        Ok(())
    };
    while_working(peer, Load::Service, watch).await
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [peer, step, url, count] = &arguments[..] else {
        bail!("usage: durable-peers (river|apalis|awa|dbos|durare) STEP URL COUNT");
    };
    match &**peer {
        "river" => measure::<river::River>(step, url, count.parse()?).await,
        "apalis" => measure::<apalis::Apalis>(step, url, count.parse()?).await,
        "awa" => measure::<awa::Awa>(step, url, count.parse()?).await,
        "dbos" => print_flows(dbos::Dbos::open(url).await?, step, count.parse()?).await,
        "durare" => print_flows(durare::Durare::open(url).await?, step, count.parse()?).await,
        _ => bail!("no such peer"),
    }
}

async fn print_flows(engine: impl flows::Engine, row: &str, count: usize) -> Result<()> {
    println!("{}", flows::measure(&engine, row, count).await);
    Ok(())
}
