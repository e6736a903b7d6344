//! When to wake: no more often than the gap under load, and a little early in precise mode.

use crate::schedule::{Base, Now};

/// The longest that precise mode spins for one wake-up.
const MOST_LEAD: u64 = 250_000;

#[derive(Debug)]
pub(super) struct Pacing {
    gap: u64,
    last_tick: u64,
    /// In precise mode, how early to wake.
    lead: Option<u64>,
    /// The monotonic time that the alarm was last set for.
    asked: Option<u64>,
}

impl Pacing {
    pub(super) fn new(gap: u64, precise: bool) -> Self {
        Pacing { gap, last_tick: 0, lead: precise.then_some(MOST_LEAD / 4), asked: None }
    }

    /// The time to the next tick on one clock. A lone timer is not load, and is never held back.
    fn wait(&self, wake: u64, base: Base, pending: usize, now: &Now) -> u64 {
        let gap = if pending > 1 {
            (self.last_tick + self.gap).saturating_sub(now.on(Base::Monotonic))
        } else {
            0
        };
        wake.saturating_sub(now.on(base)).max(gap)
    }

    pub(super) fn is_due(&self, wakes: [Option<u64>; 3], pending: usize, now: &Now) -> bool {
        Base::ALL.iter().any(|&base| {
            wakes[base as usize].is_some_and(|wake| self.wait(wake, base, pending, now) == 0)
        })
    }

    pub(super) fn ticked(&mut self, now: &Now) {
        self.last_tick = now.on(Base::Monotonic);
    }

    /// What to set the alarm to; `None` if the next tick is too close to sleep.
    pub(super) fn alarm_times(
        &mut self,
        mut wakes: [Option<u64>; 3],
        pending: usize,
        now: &Now,
    ) -> Option<[Option<u64>; 3]> {
        let mut soonest = u64::MAX;
        for (wake, base) in wakes.iter_mut().zip(Base::ALL) {
            if let Some(wake) = wake {
                let wait = self
                    .wait(*wake, base, pending, now)
                    .checked_sub(self.lead.unwrap_or(0))
                    .filter(|&wait| wait > 0)?;
                *wake = now.on(base).saturating_add(wait);
                soonest = soonest.min(wait);
            }
        }
        self.asked = now.on(Base::Monotonic).checked_add(soonest);
        Some(wakes)
    }

    /// Learns from a wake-up. Steps up are nine times those down, so the lead settles where nine
    /// wake-ups in ten are in time, and one long stall moves it by only one step.
    pub(super) fn rung(&mut self, now: &Now) {
        if let (Some(lead), Some(asked)) = (&mut self.lead, self.asked.take())
            && let Some(latency) = now.on(Base::Monotonic).checked_sub(asked)
        {
            let step = *lead / 100 + 10;
            *lead = if latency > *lead { *lead + 9 * step } else { lead.saturating_sub(step) }
                .min(MOST_LEAD);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(time: u64) -> Now {
        Now { nanos: [time; 3], instant: std::time::Instant::now(), delays: Base::Monotonic }
    }

    #[test]
    fn the_gap_holds_back_load_but_not_a_lone_timer() {
        let mut pacing = Pacing::new(250, false);
        pacing.ticked(&at(1000));
        let wakes = [Some(1010), None, None];
        assert_eq!(pacing.alarm_times(wakes, 1, &at(1005)), Some(wakes));
        assert_eq!(pacing.alarm_times(wakes, 2, &at(1005)), Some([Some(1250), None, None]));
        assert!(!pacing.is_due(wakes, 2, &at(1249)));
        assert!(pacing.is_due(wakes, 2, &at(1250)));
    }

    #[test]
    fn precise_mode_learns_the_latency_within_its_bound() {
        for (latency, expected) in [(20_000, 19_000..23_000), (5_000_000, MOST_LEAD..MOST_LEAD + 1)]
        {
            let mut pacing = Pacing::new(0, true);
            for _ in 0..500 {
                let wakes = pacing.alarm_times([Some(10_000_000), None, None], 1, &at(0)).unwrap();
                pacing.rung(&at(wakes[0].unwrap() + latency));
            }
            assert!(expected.contains(&pacing.lead.unwrap()), "{pacing:?}");
            assert_eq!(pacing.alarm_times([Some(1000), None, None], 1, &at(0)), None);
        }
    }
}
