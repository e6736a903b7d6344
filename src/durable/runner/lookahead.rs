//! How many jobs to claim beyond those that the free workers can start.
//!
//! It is as many as the workers will finish during a few round trips to the store, so that they never wait
//! for a claim. For slow jobs that is none, and they spread over all replicas.
//!
//! For example, if 10,000 jobs end a second and a claim takes 5 ms, it is 200. If 10 do, it is 0.

use std::time::{Duration, Instant};

/// The longest that a claim waits for a worker here, while another replica may have one.
pub(super) const MAX_WAIT: Duration = Duration::from_millis(250);

pub(crate) const MAX_AHEAD: usize = 2048;

/// The next claim is sent when half of what is ahead has gone. The rest then lasts for two round trips,
/// which leaves one to spare.
const ROUND_TRIPS: f64 = 4.0;

/// No time counts as shorter, in seconds. Under a manual clock a round trip takes none at all.
const SHORTEST: f64 = 250e-6;

/// Its times are in seconds, and are averages in which the latest count most.
pub(super) struct Lookahead {
    workers: f64,
    round_trip: f64,
    /// How long an attempt takes.
    took: f64,
    /// How many attempts have ended, and in what time, up to the last claim's answer.
    ended: (f64, f64),
    /// How many have ended since that answer, and when it came.
    fresh: (u32, Instant),
}

impl Lookahead {
    pub(super) fn new(workers: usize, now: Instant) -> Self {
        let workers = workers as f64;
        Lookahead { workers, round_trip: SHORTEST, took: 0.0, ended: (0.0, 0.0), fresh: (0, now) }
    }

    pub(super) fn attempt_ended(&mut self, took: Duration) {
        self.fresh.0 += 1;
        self.took += (took.as_secs_f64().min(1.0) - self.took) / 16.0;
    }

    pub(super) fn claim_answered(&mut self, round_trip: Duration, now: Instant) {
        self.round_trip += (round_trip.as_secs_f64().max(SHORTEST) - self.round_trip) / 2.0;
        let (count, time) = self.ended_until(now);
        (self.ended, self.fresh) = ((count / 2.0, time / 2.0), (0, now));
    }

    /// A claim has gone back to the store unstarted, so the workers are slower than they were.
    pub(super) fn went_back(&mut self) {
        (self.ended.0, self.fresh.0) = (0.0, 0);
    }

    /// A long pause is scaled down, so that it is soon forgotten.
    fn ended_until(&self, now: Instant) -> (f64, f64) {
        let elapsed = (now - self.fresh.1).as_secs_f64().max(SHORTEST);
        let (count, time) = (self.ended.0 + f64::from(self.fresh.0), self.ended.1 + elapsed);
        let scale = (MAX_WAIT.as_secs_f64() / time).min(1.0);
        (count * scale, time * scale)
    }

    pub(super) fn jobs(&self, now: Instant) -> usize {
        let (count, time) = self.ended_until(now);
        // Slow jobs that happen to end together are no sign that the next ones will end soon.
        let per_second = (count / time).min(self.workers / self.took);
        (per_second * (ROUND_TRIPS * self.round_trip).min(MAX_WAIT.as_secs_f64() / 2.0)) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After claims that each take a round trip, while all workers are busy with jobs that take so long.
    fn settled(workers: u32, took: Duration, round_trip: Duration) -> (Lookahead, Instant) {
        let mut now = Instant::now();
        let mut lookahead = Lookahead::new(workers as usize, now);
        let cycle = round_trip.max(took / workers);
        for _ in 0..100 {
            now += cycle;
            (0..(cycle * workers).div_duration_f64(took) as u32)
                .for_each(|_| lookahead.attempt_ended(took));
            lookahead.claim_answered(round_trip, now);
        }
        (lookahead, now)
    }

    #[test]
    fn it_is_what_the_workers_finish_in_four_round_trips() {
        let ms = Duration::from_millis;
        for (workers, took, round_trip, expected) in [
            (200, ms(20), ms(5), 180..=200),
            (200, ms(20), ms(10), 370..=400),
            (200, ms(20), ms(100), 1200..=1250),
            (100, ms(10_000), ms(5), 0..=0),
        ] {
            let (lookahead, now) = settled(workers, took, round_trip);
            assert!(expected.contains(&lookahead.jobs(now)), "{}", lookahead.jobs(now));
            assert_eq!(lookahead.jobs(now + ms(600_000)), 0);
        }
    }
}
