//! Where a timer is in its run of occurrences.
//!
//! Times are nanoseconds on the series' own clock. `next` is always the unjittered time, so that
//! neither jitter nor lateness makes a fixed rate drift.

use std::sync::Arc;

use fastrand::Rng;

use super::{
    Base, Cadence, Missed, Now, Options, Plan,
    time::{saturating_nanos, timestamp, wall_nanos},
};
use crate::{calendar::Runs, error::Error};

/// One fire, and the occurrences before it that did not get their own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Occurrence {
    pub(crate) due: u64,
    /// Which of the series it is, from 1.
    pub(crate) number: u64,
    pub(crate) missed: Gap,
}

/// A run of occurrences that did not fire.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) struct Gap {
    pub(crate) count: u64,
    /// Meaningless while `count` is 0.
    pub(crate) first: u64,
}

impl Gap {
    /// This gap, followed by a later one.
    pub(crate) fn then(self, later: Gap) -> Gap {
        let first = if self.count > 0 { self.first } else { later.first };
        Gap { count: self.count.saturating_add(later.count), first }
    }
}

impl Occurrence {
    /// What is missed if this does not fire either.
    pub(crate) fn into_gap(self) -> Gap {
        self.missed.then(Gap { count: 1, first: self.due })
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Series {
    /// Timers with equal options can share them.
    pub(crate) options: Arc<Options>,
    /// The fires that its limit still allows.
    pub(crate) left: Option<u64>,
    /// How many occurrences have come, whether or not they fired.
    pub(crate) passed: u64,
    pub(crate) base: Base,
    /// `None` once it has ended, and for a fixed delay while a run is under way.
    pub(crate) next: Option<u64>,
    pub(crate) end: u64,
    /// Occurrences that were too late to fire, for the next fire to report.
    pub(crate) skipped: Gap,
    /// The jitter drawn for `next`.
    pub(crate) drawn: u64,
    /// How far a fixed delay was postponed while its run was under way.
    pub(crate) not_before: u64,
    /// The reading of the clock that `next` follows from; 0 if the user gave a wall-clock time.
    pub(crate) counted_from: u64,
    /// Where its jitter comes from.
    pub(crate) random: Rng,
}

impl Series {
    pub(crate) fn start(plan: Plan, now: &Now, random: Rng) -> Result<Self, Error> {
        let options = plan.options.map(|options| *options).unwrap_or_default();
        options.check()?;
        let (base, first) = match (&options.cadence, plan.first) {
            (Cadence::Calendar(calendar), first) => {
                let run = match first {
                    Some(at) => calendar.first_from(timestamp(now.resolve_on(Base::Wall, at)?)),
                    None => calendar.next_after(timestamp(now.on(Base::Wall))),
                };
                now.resolve(run.ok_or(Error::NeverDue)?.into())?
            }
            (Cadence::Rate(period), Some(first)) => {
                // A start from before the clock's own is moved up by whole periods, to keep its phase.
                let ((from, at), period) = (now.resolve(first)?, saturating_nanos(*period));
                let excess = now.on(from).saturating_sub(at).saturating_sub(now.on(now.delays));
                let at = at.saturating_add(excess.div_ceil(period).saturating_mul(period));
                (now.delays, now.convert(at, from, now.delays))
            }
            (Cadence::Rate(period) | Cadence::Delay(period), first) => {
                (now.delays, now.resolve_on(now.delays, first.unwrap_or((*period).into()))?)
            }
            (Cadence::Once, first) => now.resolve(first.ok_or(Error::NeverDue)?)?,
        };
        let end = options.until.map_or(Ok(u64::MAX - 1), |end| now.resolve_on(base, end))?;
        let mut series = Series {
            left: options.limit,
            options: Arc::new(options),
            passed: 0,
            counted_from: plan.first.map_or(now.on(base), |first| first.counted_from(now.on(base))),
            base,
            next: None,
            end,
            skipped: Gap::default(),
            drawn: 0,
            not_before: 0,
            random,
        };
        series.set_next(Some(first));
        series.next.map(|_| series).ok_or(Error::NeverDue)
    }

    /// When to fire next, jitter included.
    pub(crate) fn deadline(&self) -> Option<u64> {
        self.next.map(|next| next.saturating_add(self.drawn))
    }

    pub(crate) fn repeats(&self) -> bool {
        !matches!(self.options.cadence, Cadence::Once)
    }

    /// Whether the next occurrence is counted from the end of the last run.
    pub(crate) fn awaits_finish(&self) -> bool {
        matches!(self.options.cadence, Cadence::Delay(_)) && self.left != Some(0)
    }

    fn set_next(&mut self, next: Option<u64>) {
        let last = self.deadline().unwrap_or(0);
        self.next = next.filter(|&next| next <= self.end && self.left != Some(0));
        // A jitter longer than the period must not put a fire ahead of the one before it.
        self.drawn = self.draw_jitter(last.saturating_sub(next.unwrap_or(last)));
    }

    fn draw_jitter(&mut self, least: u64) -> u64 {
        let most = saturating_nanos(self.options.jitter);
        if most == 0 { 0 } else { self.random.u64(least.min(most)..=most) }
    }

    /// Whether, with its next deadline at `deadline`, postponing to `at` changes nothing.
    pub(crate) fn is_ahead_of(&self, at: u64, deadline: u64) -> bool {
        deadline.checked_sub(self.drawn).is_some_and(|next| 0 < next && at <= next)
    }

    /// Moves the next fire to `at` and draws its jitter again, which then puts it no earlier than
    /// `least`. A fixed rate goes on from `at`.
    pub(crate) fn move_to(&mut self, at: u64, least: u64) {
        (self.next, self.counted_from) = (Some(at), 0);
        (self.drawn, self.not_before) = (self.draw_jitter(0).max(least.saturating_sub(at)), 0);
    }

    /// Goes on after a pause, with this deadline. Its jitter stays jitter.
    pub(crate) fn resume_at(&mut self, deadline: u64) {
        self.drawn = self.drawn.min(deadline);
        self.next = Some(deadline - self.drawn);
    }

    pub(crate) fn is_past_end(&self) -> bool {
        self.next.is_some_and(|next| next > self.end)
    }

    /// Starts a fixed delay, now that the last run has finished.
    pub(crate) fn finished(&mut self, now: u64) {
        if let Cadence::Delay(delay) = self.options.cadence {
            let next = now.checked_add(saturating_nanos(delay));
            self.set_next(next.map(|next| next.max(self.not_before)));
        }
    }

    /// Counts fires against the run limit.
    pub(crate) fn spend(&mut self, fires: u64) {
        if let Some(left) = &mut self.left {
            *left = left.saturating_sub(fires);
            if *left == 0 {
                self.next = None;
            }
        }
    }

    pub(crate) fn stop(&mut self) {
        self.left = Some(0);
        self.next = None;
    }

    /// Makes an occurrence the next one again, and takes back the `fires` that were spent from it on.
    pub(crate) fn go_back_to(&mut self, occurrence: Occurrence, fires: u64) {
        (self.next, self.drawn) = (Some(occurrence.due), 0);
        (self.skipped, self.passed) = (occurrence.missed, occurrence.number - 1);
        self.left = self.left.map(|left| left + fires);
    }

    /// Takes back a fire that was spent, unless the series has ended.
    pub(crate) fn refund(&mut self) {
        self.left = self.left.map(|left| left + u64::from(left > 0));
    }

    /// After the wall clock was set back, has a calendar schedule go on from `now`. Returns its new
    /// deadline, if it has one.
    pub(crate) fn rewind(&mut self, now: u64) -> Option<u64> {
        let Cadence::Calendar(calendar) = &self.options.cadence else { return None };
        let old = self.next.filter(|_| self.counted_from > now)?;
        let next =
            calendar.next_after(timestamp(now)).map(wall_nanos).filter(|&next| next < old)?;
        self.move_to(next, 0);
        self.counted_from = now;
        self.deadline()
    }

    /// Replaces `fires` with what is to fire now that the deadline has passed, oldest first, and
    /// moves on to the next occurrence. The caller then `spend`s those that it did fire.
    pub(crate) fn take_due(&mut self, now: u64, fires: &mut Vec<Occurrence>) {
        fires.clear();
        let Some(first) = self.next else { return };
        // Jitter is not lateness: it must not make the following occurrence count as passed.
        let now = now.saturating_sub(self.drawn).max(first);
        let keep = match self.options.missed {
            Missed::Burst(most) => u64::from(most).min(self.left.unwrap_or(u64::MAX)).max(1),
            _ => 1,
        };
        let (earlier, next) = self.list_passed(first, now, keep, fires);
        self.set_next(next);
        (self.passed, self.counted_from) = (self.passed.saturating_add(earlier), now);
        for fire in fires.iter_mut() {
            self.passed = self.passed.saturating_add(1);
            fire.number = self.passed;
        }
        fires[0].missed = std::mem::take(&mut self.skipped).then(Gap { count: earlier, first });
        if let Missed::SkipAfter(grace) = self.options.missed
            && now - fires[0].due > saturating_nanos(grace)
        {
            self.skipped = fires[0].into_gap();
            fires.clear();
        }
    }

    /// Lists the last `keep` occurrences from `first` to `now`. Returns how many came before
    /// those, and the one that follows.
    fn list_passed(
        &self,
        first: u64,
        now: u64,
        keep: u64,
        out: &mut Vec<Occurrence>,
    ) -> (u64, Option<u64>) {
        let last = now.min(self.end).max(first);
        let occurrence = |due| Occurrence { due, number: 0, missed: Gap::default() };
        match &self.options.cadence {
            Cadence::Once | Cadence::Delay(_) => {
                out.push(occurrence(first));
                (0, None)
            }
            Cadence::Rate(period) => {
                let period = saturating_nanos(*period);
                let newest = (last - first) / period;
                let earlier = newest.saturating_sub(keep - 1);
                out.extend((earlier..=newest).map(|n| occurrence(first + n * period)));
                let restart = self.options.missed == Missed::Restart && newest > 0;
                (earlier, if restart { now } else { first + newest * period }.checked_add(period))
            }
            Cadence::Calendar(calendar) => {
                let passed = calendar.catch_up(timestamp(first), timestamp(last), keep as usize);
                out.extend(passed.latest.iter().map(|&due| occurrence(wall_nanos(due))));
                (passed.earlier, passed.next.map(wall_nanos))
            }
        }
    }
}
