//! The rows of the table, and the trials behind them.

use std::time::Duration;

use crate::{
    actors, churn, heartbeat, jobs, load, lone, measure::Figures, own, renewals, rpc, tasks,
};

pub struct Row {
    pub name: &'static str,
    pub ours: &'static str,
    pub peer: &'static str,
    pub figure: &'static str,
    /// The most that ours may be, as a fraction of the peer's.
    pub target: Option<f64>,
}

impl Row {
    pub fn unit(&self) -> &'static str {
        match self.figure {
            "bytes" => "B",
            "time" | "cpu" => "ns",
            _ => "µs",
        }
    }
}

const fn row(
    name: &'static str,
    ours: &'static str,
    peer: &'static str,
    figure: &'static str,
    target: Option<f64>,
) -> Row {
    Row { name, ours, peer, figure, target }
}

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    row("timeouts_cpu",         "timeouts/ours",       "timeouts/peer",       "cpu",   Some(0.6)),
    row("packets_cpu",          "packets/ours",        "packets/peer",        "cpu",   Some(0.7)),
    row("heartbeats_cpu",       "beats/ours",          "beats/peer",          "cpu",   Some(0.9)),
    row("heartbeats_p99",       "beats/ours",          "beats/peer",          "p99",   Some(0.55)),
    row("heartbeats_bytes",     "beats/ours",          "beats/peer",          "bytes", Some(1.1)),
    row("direct_bytes",         "beats/direct",        "beats/peer",          "bytes", Some(1.3)),
    row("sleeps_cpu",           "sleeps/ours",         "sleeps/peer",         "cpu",   Some(0.8)),
    row("sleeps_p99",           "sleeps/ours",         "sleeps/peer",         "p99",   Some(0.45)),
    row("resets_cpu",           "resets/ours",         "resets/peer",         "cpu",   Some(0.85)),
    row("renewals_cpu",         "renewals/ours",       "renewals/peer",       "cpu",   Some(0.7)),
    row("load_10m_batched_p99", "10m/batched",         "10m/queue_batched",   "p99",   Some(0.005)),
    row("rpc",                  "rpc/ours",            "rpc/tokio",           "cpu",   Some(0.95)),
    row("rpc_across",           "rpc/across",          "rpc/tokio",           "cpu",   Some(1.0)),
    row("lone_p50",             "lone/ours",           "lone/timerfd",        "p50",   Some(1.5)),
    row("lone_p50_tokio",       "lone/ours",           "lone/tokio",          "p50",   Some(0.06)),
    row("precise_p50",          "lone/precise",        "lone/timerfd",        "p50",   Some(0.2)),
    row("load_1m_p99",          "1m/ours",             "1m/queue",            "p99",   Some(0.15)),
    row("load_1m_cpu",          "1m/gap",              "1m/queue",            "cpu",   Some(0.9)),
    row("load_10m_p99",         "10m/ours",            "10m/queue",           "p99",   None),
    row("load_10m_cpu",         "10m/ours",            "10m/queue",           "cpu",   Some(0.7)),
    row("run_later_p99",        "100k/ours",           "100k/run_later",      "p99",   Some(0.001)),
    row("churn_keyed",          "churn_keyed/ours",    "churn_keyed/peer",    "time",  Some(0.7)),
    row("postpone_keyed",       "postpone_keyed/ours", "postpone_keyed/peer", "time",  Some(0.4)),
    row("churn_batch",          "churn_batch/ours",    "churn_batch/peer",    "time",  Some(0.2)),
    row("postpone_batch",       "postpone_batch/ours", "postpone_batch/peer", "time",  Some(0.1)),
    row("bytes",                "bytes/ours",          "bytes/peer",          "bytes", Some(0.7)),
    row("herd_heartbeat",       "herd/ours",           "herd/queue",          "max",   Some(0.01)),
    row("growth_stall",         "growth/ours",         "growth/peer",         "max",   Some(0.01)),
    row("pool_jobs",            "jobs/ours",           "jobs/peer",           "time",  Some(1.0)),
    // The same work through the functions of `time`, which take no handle.
    row("time_timeouts_cpu",    "timeouts/free",       "timeouts/peer",       "cpu",   Some(0.6)),
    row("time_timeouts_threads", "threads/free",        "threads/peer",        "cpu",   Some(1.0)),
    row("time_sleeps_cpu",      "sleeps/free",         "sleeps/peer",         "cpu",   Some(0.8)),
    row("time_sleeps_p99",      "sleeps/free",         "sleeps/peer",         "p99",   Some(0.45)),
    row("time_resets_cpu",      "resets/free",         "resets/peer",         "cpu",   Some(0.85)),
    row("time_rpc",             "rpc/free",            "rpc/tokio",           "cpu",   Some(0.95)),
    // The peer of these two is ours with a tenth of the timers.
    row("scale_time",           "churn_batch/10m",     "churn_batch/ours",    "time",  None),
    row("scale_bytes",          "bytes/10m",           "bytes/ours",          "bytes", Some(1.5)),
    row("timeouts_cpu_pingora", "timeouts/ours",       "timeouts/pingora",    "cpu",   None),
    row("timeouts_cpu_threads", "threads/ours",        "threads/peer",        "cpu",   None),
    row("direct_cpu",           "beats/direct",        "beats/peer",          "cpu",   Some(1.5)),
    row("lone_p50_across",      "lone/across",         "lone/tokio",          "p50",   None),
    row("load_1m_p99_across",   "1m/across",           "1m/queue_across",     "p99",   None),
    row("load_10m_p99_across",  "10m/across",          "10m/queue_across",    "p99",   None),
    row("load_1m_cpu_default",  "1m/ours",             "1m/queue",            "cpu",   Some(1.0)),
    row("load_1m_p99_tasks",    "1m/ours",             "1m/tasks",            "p99",   None),
    row("refile",               "refile/ours",         "postpone_batch/peer", "time",  None),
    row("churn_awaited",        "churn_awaited/ours",  "churn_awaited/peer",  "time",  Some(1.0)),
    row("bytes_keyed",          "bytes_keyed/ours",    "bytes_keyed/peer",    "bytes", None),
    row("own_message",          "own/ours",            "own/peer",            "time",  None),
    row("herd_interval",        "herd/ours",           "herd/interval",       "max",   None),
];

const MILLION: usize = 1_000_000;

pub async fn run(trial: &'static str) -> Figures {
    let (work, side) = trial.split_once('/').expect("a trial is WORK/SIDE");
    let (ours, live) = (side != "peer", if side == "10m" { 10 * MILLION } else { MILLION });
    match work {
        "timeouts" => tasks::timeouts(side).await,
        "threads" => tasks::timeouts_on_threads(side).await,
        "sleeps" => tasks::sleeps(side).await,
        "resets" => tasks::resets(side).await,
        "packets" => actors::packets(ours).await,
        "beats" => actors::heartbeats(side).await,
        "renewals" => renewals::run(ours).await,
        "lone" => lone::run(side).await,
        "100k" => load::run(side, 100_000, Duration::from_secs(2)).await,
        "1m" => load::run(side, MILLION, Duration::from_secs(10)).await,
        "10m" => load::run(side, 10 * MILLION, Duration::from_secs(10)).await,
        "churn_keyed" => churn::churn_keyed(ours, live).await,
        "postpone_keyed" => churn::postpone_keyed(ours, live).await,
        "churn_batch" => churn::churn_batch(ours, live).await,
        "postpone_batch" => churn::postpone_batch(ours, live).await,
        "churn_awaited" => churn::churn_awaited(ours, live).await,
        "refile" => churn::refile(live).await,
        "bytes" => churn::bytes(ours, live).await,
        "bytes_keyed" => churn::bytes_keyed(ours, live).await,
        "herd" => heartbeat::herd(side, MILLION).await,
        "growth" => heartbeat::growth(ours, 10 * MILLION).await,
        "jobs" => jobs::run(ours, MILLION).await,
        "own" => own::run(ours, 100_000).await,
        "rpc" => rpc::run(side).await,
        _ => panic!("no such trial: {trial}"),
    }
}
