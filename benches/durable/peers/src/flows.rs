//! The rows of workflows, which every side does the same way. Steps are trivial, and each is committed before the
//! next begins.

use std::{
    fs,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use tokio::{sync::Notify, time::sleep};

pub const DAY: Duration = Duration::from_secs(86_400);
pub const STEPS: [&str; 5] = ["one", "two", "three", "four", "five"];
pub const UNDER_WAY: usize = 500;

/// Memory is compared with that of so many sleeping workflows.
pub const FEW: usize = 1000;

/// Long enough for a workflow to have begun its wait, and for the last one to have ended.
const PAUSE: Duration = Duration::from_millis(30);

/// A workflow calls `notify_one` on this as soon as it has its signal.
pub static HEARD: Notify = Notify::const_new();

/// A workflow adds one just before it sleeps.
pub static DROWSY: AtomicUsize = AtomicUsize::new(0);

pub trait Engine {
    /// Runs a workflow whose [`STEPS`] each add one to `number`, and awaits its result.
    async fn count_up(&self, number: usize) -> usize;

    /// Starts one that waits for a signal.
    async fn listen(&self, key: &str);

    async fn signal(&self, key: &str);

    /// Runs one whose children each return their index from one step, and awaits its sum of those.
    async fn fan_out(&self, children: usize) -> usize;

    /// Starts one that sleeps for a [`DAY`].
    async fn doze(&self, number: usize);
}

/// Gives the row's figure.
pub async fn measure(engine: &impl Engine, row: &str, count: usize) -> f64 {
    let count_up = async |number| assert_eq!(engine.count_up(number).await, number + STEPS.len());
    // Connections are opened and statements prepared.
    stream::iter(count..count + 200).for_each_concurrent(50, count_up).await;
    let (began, mut times) = (Instant::now(), Vec::new());
    match row {
        "steps" => {
            stream::iter(0..count).for_each_concurrent(UNDER_WAY, count_up).await;
            return count as f64 / began.elapsed().as_secs_f64();
        }
        "one" => {
            for number in 0..count {
                let called = Instant::now();
                count_up(number).await;
                times.push(called.elapsed());
            }
        }
        "signal" => {
            for key in (0..count).map(|number| format!("listener-{number}")) {
                engine.listen(&key).await;
                sleep(PAUSE).await;
                let sent = Instant::now();
                let heard = async {
                    HEARD.notified().await;
                    sent.elapsed()
                };
                times.push(tokio::join!(engine.signal(&key), heard).1);
            }
        }
        "children" => {
            assert_eq!(engine.fan_out(count).await, (0..count).sum::<usize>());
            times.push(began.elapsed());
        }
        "memory" => {
            let few = resident_with(engine, 0..FEW).await;
            return (resident_with(engine, FEW..count).await - few) / (count - FEW) as f64;
        }
        _ => panic!("there is no row {row}"),
    }
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1e3
}

/// The process's resident bytes once these sleep too. They are started a thousand at a time.
async fn resident_with(engine: &impl Engine, numbers: std::ops::Range<usize>) -> f64 {
    for first in numbers.step_by(FEW) {
        stream::iter(first..first + FEW).for_each_concurrent(UNDER_WAY, |it| engine.doze(it)).await;
        while DROWSY.load(Relaxed) < first + FEW {
            sleep(Duration::from_millis(1)).await;
        }
    }
    sleep(Duration::from_secs(5)).await;
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    let kibibytes: f64 = resident.trim_end_matches("kB").trim().parse().unwrap();
    eprintln!("  {kibibytes} KiB with {} asleep", DROWSY.load(Relaxed));
    1024.0 * kibibytes
}
