//! Instruments: clocks, memory, and a subscriber that checks and times every fire.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use actix::prelude::*;
use actix_chime::Fired;
use hdrhistogram::Histogram;
use nix::time::{ClockId, clock_gettime};
use tokio::sync::oneshot;

/// Lateness is in microseconds; time and CPU are in nanoseconds for one operation.
pub type Figures = BTreeMap<String, f64>;

pub const PERCENTILES: [f64; 9] = [0.0, 50.0, 75.0, 90.0, 97.0, 99.0, 99.7, 99.9, 99.99];

pub fn figure(name: &str, value: f64) -> Figures {
    Figures::from([(name.to_owned(), value)])
}

pub fn each(total: Duration, operations: usize) -> f64 {
    total.as_nanos() as f64 / operations as f64
}

pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).unwrap().into()
}

pub fn resident_bytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0
}

pub struct Lateness(Histogram<u64>);

impl Lateness {
    pub fn new() -> Self {
        Lateness(Histogram::new_with_max(1 << 40, 3).unwrap())
    }

    pub fn record(&mut self, deadline: Instant) {
        self.0 += Instant::now()
            .checked_duration_since(deadline)
            .expect("a timer fired early")
            .as_nanos() as u64;
    }

    pub fn figures(&self) -> Figures {
        let at = |percent: f64| self.0.value_at_percentile(percent) as f64 / 1000.0;
        PERCENTILES
            .iter()
            .map(|&percent| (format!("p{percent}"), at(percent)))
            .chain([("max".to_owned(), at(100.0))])
            .collect()
    }
}

/// A payload holds its timer's number and deadline, so that timing it costs no cache miss.
pub fn payload(number: usize, offset: Duration) -> u64 {
    (offset.as_nanos() as u64) << 24 | number as u64
}

pub fn deadline(start: Instant, payload: u64) -> Instant {
    start + Duration::from_nanos(payload >> 24)
}

/// How the peers deliver a fire.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Expired(pub u64);

/// Checks that each timer fires once and not early.
pub struct Sink {
    start: Instant,
    seen: Vec<u64>,
    left: usize,
    lateness: Lateness,
    done: Option<oneshot::Sender<Figures>>,
}

impl Sink {
    pub fn new(start: Instant, timers: usize) -> (Self, oneshot::Receiver<Figures>) {
        let (done, figures) = oneshot::channel();
        (
            Sink {
                start,
                seen: vec![0; timers.div_ceil(64)],
                left: timers,
                lateness: Lateness::new(),
                done: Some(done),
            },
            figures,
        )
    }

    pub fn take(&mut self, payload: u64) {
        self.lateness.record(deadline(self.start, payload));
        let number = payload as usize & 0xff_ffff;
        assert!(self.seen[number / 64] >> (number % 64) & 1 == 0, "a timer fired twice");
        self.seen[number / 64] |= 1 << (number % 64);
        self.left -= 1;
        if self.left == 0 {
            self.done.take().unwrap().send(self.lateness.figures()).unwrap();
        }
    }

    pub fn start_on(self, another_arbiter: bool) -> Addr<Sink> {
        if another_arbiter {
            Sink::start_in_arbiter(&Arbiter::new().handle(), |_| self)
        } else {
            self.start()
        }
    }
}

impl Actor for Sink {
    type Context = Context<Self>;
}

impl Handler<Fired<u64>> for Sink {
    type Result = ();

    fn handle(&mut self, fired: Fired<u64>, _: &mut Context<Self>) {
        self.take(*fired.payload());
    }
}

impl Handler<Expired> for Sink {
    type Result = ();

    fn handle(&mut self, expired: Expired, _: &mut Context<Self>) {
        self.take(expired.0);
    }
}
