//! When to wake: under load no more often than the gap or the slack, and a little early in precise mode.

use crate::schedule::{Base, Now, time::earlier};

/// The longest that precise mode spins for one wake-up.
const MOST_LEAD: u64 = 250_000;

#[derive(Debug)]
pub(super) struct Pacing {
    /// The least time between ticks: for most timers, and for waits with slack.
    gaps: [u64; 2],
    last_tick: u64,
    /// In precise mode, how early to wake.
    lead: Option<u64>,
    /// The monotonic time that the alarm was last set for.
    asked: Option<u64>,
    /// The gap that holds the next tick back, if one does.
    holding: Option<u64>,
}

impl Pacing {
    pub(super) fn new(gap: u64, slack: u64, precise: bool) -> Self {
        let (gaps, lead) = ([gap, gap.max(slack)], precise.then_some(MOST_LEAD / 4));
        Pacing { gaps, last_tick: 0, lead, asked: None, holding: None }
    }

    /// The time to the next tick on each clock, given when timers without slack and with it need
    /// one. A lone timer is not load, and is never held back.
    pub(super) fn until_tick(
        &self,
        wakes: [[Option<u64>; 3]; 2],
        is_load: impl FnOnce() -> bool,
        now: &Now,
    ) -> [Option<u64>; 3] {
        let since = now.on(Base::Monotonic).saturating_sub(self.last_tick);
        let is_held = since < self.gaps[1] && is_load();
        let until = |class: usize, base: usize| {
            let held = if is_held { self.gaps[class].saturating_sub(since) } else { 0 };
            Some(wakes[class][base]?.saturating_sub(now.nanos[base]).max(held))
        };
        let soonest = |base| earlier(until(0, base), until(1, base));
        [soonest(0), soonest(1), soonest(2)]
    }

    /// A tick that was held back, and came on time, counts from when it was due. So under steady load the
    /// ticks are exactly one gap apart, as `following` predicts.
    pub(super) fn ticked(&mut self, now: &Now) {
        let now = now.on(Base::Monotonic);
        let is_on_time =
            |gap: &u64| (*gap..gap + gap / 2).contains(&now.saturating_sub(self.last_tick));
        self.last_tick =
            self.holding.take().filter(is_on_time).map_or(now, |gap| self.last_tick + gap);
    }

    /// When the tick after the next will be, in monotonic time, if the load goes on.
    pub(super) fn following(&self) -> Option<u64> {
        Some(self.last_tick + 2 * self.holding?)
    }

    /// What to set the alarm to; `None` if the next tick is too close to sleep.
    pub(super) fn alarm_times(
        &mut self,
        until_tick: [Option<u64>; 3],
        now: &Now,
    ) -> Option<[Option<u64>; 3]> {
        let (lead, soonest) = (self.lead.unwrap_or(0), until_tick.into_iter().flatten().min());
        if soonest.is_some_and(|soonest| soonest <= lead) {
            return None;
        }
        let at = |base, wait: Option<u64>| Some(now.on(base).saturating_add(wait? - lead));
        self.asked = at(Base::Monotonic, soonest);
        let next = at(Base::Monotonic, until_tick[Base::Monotonic as usize])
            .filter(|_| self.lead.is_none());
        self.holding =
            self.gaps.into_iter().find(|&gap| next == Some(self.last_tick.saturating_add(gap)));
        Some(Base::ALL.map(|base| at(base, until_tick[base as usize])))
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
    fn the_gap_and_the_slack_hold_back_load_but_not_a_lone_timer() {
        let mut pacing = Pacing::new(250, 750, false);
        pacing.ticked(&at(1000));
        let until = |short, long, is_load, now| {
            pacing.until_tick([[short, None, None], [long, None, None]], || is_load, &at(now))[0]
        };
        assert_eq!(until(Some(1010), None, false, 1005), Some(5));
        assert_eq!(until(None, Some(1010), false, 1005), Some(5));
        assert_eq!(until(Some(1010), None, true, 1005), Some(245));
        assert_eq!(until(Some(1010), None, true, 1250), Some(0));
        assert_eq!(until(None, Some(1010), true, 1005), Some(745));
        assert_eq!(until(Some(1400), Some(1010), true, 1005), Some(395));
        assert_eq!(until(None, Some(1800), true, 1005), Some(795));
    }

    #[test]
    fn under_steady_load_each_alarm_is_the_one_that_was_predicted() {
        let mut pacing = Pacing::new(250, 750, false);
        let mut tick_and_sleep = |now, next_deadline| {
            pacing.ticked(&at(now));
            let wakes = [[Some(next_deadline), None, None], [None; 3]];
            let until_tick = pacing.until_tick(wakes, || true, &at(now + 20));
            (pacing.alarm_times(until_tick, &at(now + 20)).unwrap()[0].unwrap(), pacing.following())
        };
        assert_eq!(tick_and_sleep(1000, 1010), (1250, Some(1500)));
        assert_eq!(tick_and_sleep(1290, 1300), (1500, Some(1750)));
        // After a stall the gap counts from the late tick, and when the load ends nothing is predicted.
        assert_eq!(tick_and_sleep(1700, 1710), (1950, Some(2200)));
        assert_eq!(tick_and_sleep(1960, 5000), (5000, None));
    }

    #[test]
    fn precise_mode_learns_the_latency_within_its_bound() {
        for (latency, expected) in [(20_000, 19_000..23_000), (5_000_000, MOST_LEAD..MOST_LEAD + 1)]
        {
            let mut pacing = Pacing::new(0, 0, true);
            for _ in 0..500 {
                let wakes = pacing.alarm_times([Some(10_000_000), None, None], &at(0)).unwrap();
                pacing.rung(&at(wakes[0].unwrap() + latency));
            }
            assert!(expected.contains(&pacing.lead.unwrap()), "{pacing:?}");
            assert_eq!(pacing.alarm_times([Some(1000), None, None], &at(0)), None);
        }
    }
}
