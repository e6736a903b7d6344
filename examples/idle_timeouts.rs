//! Holds a timeout for each of many connections, keeps one in ten alive, and lets the rest expire.
//!
//! `cargo run --release --example idle_timeouts -- 1000000`

use std::{
    error::Error,
    time::{Duration, Instant},
};

use actix::prelude::*;
use actix_chime::{
    Batch, CancelTopic, Fired, GetStats, Postpone, Schedule, Shutdown, Subscribe, TimerActor,
    Timers, Topic,
};
use hdrhistogram::Histogram;

const BATCH: usize = 1024;
const ACTIVE_ONE_IN: usize = 10;

/// Closes the connections whose timeouts expire.
struct Gateway {
    lateness: Histogram<u64>,
    closed_while_active: u64,
}

impl Actor for Gateway {
    type Context = Context<Self>;
}

impl Handler<Fired<usize>> for Gateway {
    type Result = ();

    fn handle(&mut self, fired: Fired<usize>, _: &mut Context<Self>) {
        self.lateness.saturating_record(fired.due().elapsed().as_micros() as u64);
        self.closed_while_active += u64::from(fired.payload().is_multiple_of(ACTIVE_ONE_IN));
    }
}

#[derive(Message)]
#[rtype(result = "(Histogram<u64>, u64)")]
struct Report;

impl Handler<Report> for Gateway {
    type Result = MessageResult<Report>;

    fn handle(&mut self, _: Report, _: &mut Context<Self>) -> Self::Result {
        MessageResult((self.lateness.clone(), self.closed_while_active))
    }
}

/// Each active connection sends a packet, which moves its timeout.
async fn traffic(
    timers: Timers,
    idle: Topic<usize>,
    connections: usize,
    timeout: Duration,
) -> Result<usize, Box<dyn Error>> {
    let mut postponed = 0;
    for first in (0..connections).step_by(BATCH * ACTIVE_ONE_IN) {
        let active = (first..connections).step_by(ACTIVE_ONE_IN).take(BATCH);
        let packets =
            Batch::new(active.map(|connection| Postpone::key(&idle, connection, timeout)));
        postponed += timers.send(packets).await??.iter().flatten().count();
    }
    Ok(postponed)
}

#[actix::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let connections: usize = match std::env::args().nth(1) {
        Some(count) => count.trim().parse().map_err(|why| format!("CONNECTIONS: {why}"))?,
        None => 100_000,
    };
    let timeout = Duration::from_secs(2) + Duration::from_nanos(900).mul_f64(connections as f64);

    let (timers, idle) = (TimerActor::builder().start()?, Topic::new("idle"));
    let lateness = Histogram::new_with_max(3_600_000_000, 3)?;
    let gateway = Gateway { lateness, closed_while_active: 0 }.start();
    timers.send(Subscribe::new(&idle, gateway.clone().recipient())).await??;

    // The timeouts are spread out, as they would be if the connections had come in over time.
    let start = Instant::now();
    for first in (0..connections).step_by(BATCH) {
        let timeouts = (first..connections).take(BATCH).map(|connection| {
            let deadline = start + timeout.mul_f64(1.0 + fastrand::f64());
            Schedule::at(deadline).to(&idle, connection).key(connection)
        });
        // It waits only if the actor has fallen behind.
        timers.submit(Batch::new(timeouts)).await?;
    }
    let set = timers.send(GetStats).await?.total().accepted();
    println!("set {set} timeouts in {:.2?}", start.elapsed());

    let mut postponed = 0;
    while start.elapsed() < 2 * timeout + timeout / 10 {
        // In a task, as connections are: a busy arbiter polls `main` only once in 61 turns.
        postponed +=
            actix::spawn(traffic(timers.clone(), idle.clone(), connections, timeout)).await??;
        timers.sleep(timeout / 4).await;
    }

    let alive = timers.send(CancelTopic::new(&idle)).await?;
    let (lateness, closed_while_active) = gateway.send(Report).await?;
    println!("postponed {postponed} times, kept {alive} alive, {} expired", lateness.len());
    let [p50, p99, p999] = [50.0, 99.0, 99.9].map(|percent| lateness.value_at_percentile(percent));
    println!("lateness: p50 {p50} µs, p99 {p99} µs, p99.9 {p999} µs, max {} µs", lateness.max());
    timers.send(Shutdown).await?;
    if closed_while_active > 0 || alive + lateness.len() != connections as u64 {
        return Err("this machine did not keep up with the traffic".into());
    }
    Ok(())
}
