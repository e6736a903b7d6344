//! What the store's clock reads, as far as its answers show.

use std::time::{Duration, Instant};

use crate::durable::format::Micros;

/// It may lag, which makes a claim a little late. It is never ahead unless the clock was set back.
#[derive(Debug, Clone, Copy)]
pub(super) struct StoreClock {
    read: Micros,
    at: Instant,
}

impl StoreClock {
    pub(super) fn new(now: Instant) -> Self {
        StoreClock { read: Micros(0), at: now }
    }

    pub(super) fn read(&self, now: Instant) -> Micros {
        Micros(self.read.0.saturating_add((now - self.at).as_micros() as i64))
    }

    pub(super) fn instant_of(&self, time: Micros) -> Instant {
        self.at + time.since(self.read)
    }

    /// The clock read `time` at some moment since `asked`, or with `None` at any before now.
    pub(super) fn learn(&mut self, time: Micros, asked: Option<Instant>, now: Instant) {
        let guess = self.read(now);
        let is_ahead = asked.is_some_and(|asked| guess > time.plus(now - asked));
        // A notice only makes up for lag. That the clock was set is left to this replica's own calls.
        let is_behind =
            guess < time && (asked.is_some() || time.since(guess) < Duration::from_secs(1));
        if is_behind || is_ahead {
            *self = StoreClock { read: time, at: now };
        }
    }
}
