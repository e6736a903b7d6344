//! The work that each side gets. Our side includes this file too, and `graphile.js` says the same.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{sleep, sleep_until, timeout_at},
};

pub const AT_A_TIME: usize = 4000;
pub const CALLERS: usize = 64;

/// Between the jobs whose start is timed.
pub const PAUSE: Duration = Duration::from_millis(20);

/// A steady load stores so many jobs after each pause.
const STEADY_BATCH: usize = 10;
const STEADY_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Load {
    /// A short payload, no options, and a handler that returns at once.
    Empty,
    /// A payload of 1 KB, a retry policy, one of three priorities, and a handler that waits 5 to 35 ms.
    Service,
}

/// A different number for each, in no order.
pub fn scrambled(number: usize) -> u64 {
    let mixed = (number as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed ^ mixed >> 29
}

impl Load {
    pub fn workers(self) -> usize {
        if self == Load::Service { 500 } else { 24 }
    }

    pub fn text(self, user: usize) -> String {
        match self {
            Load::Empty => "Your trial ends tomorrow".into(),
            Load::Service => format!("{:016x}", scrambled(user)).repeat(62),
        }
    }

    /// From 1 to 3, and the most attempts.
    pub fn priority_and_attempts(self, user: usize) -> Option<(i16, i16)> {
        (self == Load::Service).then_some((1 + (user % 3) as i16, 5))
    }

    pub async fn wait(self, user: usize) {
        if self == Load::Service {
            sleep(Duration::from_millis(5 + (user * 7919 % 31) as u64)).await;
        }
    }
}

/// Stores jobs on a fixed schedule, whether or not the earlier calls have answered. After each minute it
/// reports how many started a second, and the p99 in milliseconds from when their calls were due.
pub async fn steady(
    minutes: usize,
    store: impl AsyncFn(Range<usize>),
    mut starts: UnboundedReceiver<(usize, Instant)>,
    report: impl Fn(f64, f64),
) {
    let began = Instant::now() + Duration::from_secs(1);
    let due = |batch: usize| began + STEADY_PAUSE * batch as u32;
    let calls = stream::iter(0..)
        .then(async |batch| (sleep_until(due(batch).into()).await, batch).1)
        .for_each_concurrent(None, |batch| store(batch * STEADY_BATCH..(batch + 1) * STEADY_BATCH));
    let watch = async {
        for minute in 1..=minutes {
            let (end, mut waits) = (began + Duration::from_secs(60) * minute as u32, Vec::new());
            while let Ok(Some((user, at))) = timeout_at(end.into(), starts.recv()).await {
                waits.push(at - due(user / STEADY_BATCH));
            }
            waits.sort();
            let p99 = waits.get(waits.len() * 99 / 100).map_or(f64::NAN, Duration::as_secs_f64);
            report(waits.len() as f64 / 60.0, p99 * 1e3);
        }
    };
    tokio::select! {
        () = calls => {}
        () = watch => {}
    }
}
