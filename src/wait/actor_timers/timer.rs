//! One of an actor's own timers, and when it runs next.

use std::{
    cell::{Cell, RefCell},
    num::NonZero,
    rc::Rc,
};

use super::key::OwnKey;
use crate::{
    id::{Issuer, TimerId},
    schedule::{Series, time::last_tick},
};

thread_local! {
    /// Actors stay on their thread, so it numbers their timers and no actor keeps a count.
    static IDS: (Issuer, Cell<u64>) = (Issuer::detached(), Cell::new(0));
}

pub(super) fn new_id() -> (TimerId, NonZero<u64>) {
    IDS.with(|(issuer, count)| {
        let number = NonZero::<u64>::MIN.saturating_add(count.replace(count.get() + 1));
        (TimerId::numbered(*issuer, number.get()), number)
    })
}

/// `None` for an id that is not of this thread's actors.
pub(super) fn number_of(id: TimerId) -> Option<u64> {
    IDS.with(|(issuer, _)| id.number_in(*issuer))
}

/// `X` is what it does.
pub(super) struct OwnTimer<X> {
    pub(super) number: NonZero<u64>,
    pub(super) deadline: u64,
    /// Of a plain interval, and otherwise 0.
    pub(super) period: u64,
    /// `None` while it runs.
    pub(super) action: Option<X>,
    pub(super) extra: Option<Rc<TimerExtra>>,
}

/// What a heartbeat does without.
pub(super) struct TimerExtra {
    pub(super) key: Option<OwnKey>,
    /// For a timer with options, and how many runs of a burst are left.
    pub(super) series: Option<Box<(Series, usize)>>,
}

impl TimerExtra {
    /// Thousands of actors have a timer with the same literal key, and nothing else. They share it,
    /// which spares each an allocation, and a cache miss at every look-up.
    pub(super) fn new(
        key: Option<OwnKey>,
        series: Option<Box<(Series, usize)>>,
    ) -> Option<Rc<Self>> {
        const KEPT: usize = 16;
        thread_local! {
            static LITERALS: RefCell<Vec<Rc<TimerExtra>>> = const { RefCell::new(Vec::new()) };
        }
        let new = |key, series| Rc::new(TimerExtra { key, series });
        match (key, series) {
            (None, None) => None,
            (Some(OwnKey::Literal(text)), None) => {
                let key = || Some(OwnKey::Literal(text));
                let shared = LITERALS.try_with(|kept| {
                    let mut kept = kept.borrow_mut();
                    kept.iter().find(|it| it.key == key()).cloned().unwrap_or_else(|| {
                        kept.truncate(KEPT - 1);
                        kept.insert(0, new(key(), None));
                        kept[0].clone()
                    })
                });
                Some(shared.unwrap_or_else(|_| new(key(), None)))
            }
            (key, series) => Some(new(key, series)),
        }
    }
}

/// What follows from a timer's deadline.
pub(super) struct TimerStep {
    /// It is false for a run that is too late for its policy.
    pub(super) runs: bool,
    pub(super) goes_on: bool,
}

impl<X> OwnTimer<X> {
    pub(super) fn key(&self) -> Option<&OwnKey> {
        self.extra.as_ref()?.key.as_ref()
    }

    fn series(&mut self) -> Option<&mut (Series, usize)> {
        Rc::get_mut(self.extra.as_mut()?)?.series.as_deref_mut()
    }

    pub(super) fn repeats(&self) -> bool {
        let series = self.extra.as_ref().and_then(|extra| extra.series.as_ref());
        self.period > 0 || series.is_some_and(|series| series.0.repeats())
    }

    /// Moves on from a deadline that has passed.
    pub(super) fn step(&mut self, now: u64) -> TimerStep {
        let Some((series, waiting)) = self.series() else {
            let next = |period| last_tick(self.deadline, period, now).checked_add(period);
            let next = Some(self.period).filter(|&period| period > 0).and_then(next);
            self.deadline = next.unwrap_or(self.deadline);
            return TimerStep { runs: true, goes_on: next.is_some() };
        };
        if *waiting == 0 {
            let mut runs = Vec::new();
            series.take_due(now, &mut runs);
            series.spend(runs.len() as u64);
            // Until the run has ended, a fixed delay counts from its start.
            series.finished(now);
            *waiting = runs.len();
        }
        let runs = *waiting > 0;
        *waiting -= usize::from(runs);
        TimerStep { runs, goes_on: *waiting > 0 || self.follow_series() }
    }

    /// Starts a fixed delay, unless the run has moved it. Returns whether the timer goes on.
    pub(super) fn finished(&mut self, deadline_at_start: u64, now: impl FnOnce() -> u64) -> bool {
        let is_unmoved = self.deadline == deadline_at_start;
        match self.series().filter(|(series, _)| is_unmoved && series.awaits_finish()) {
            Some((series, _)) => series.finished(now()),
            None => return true,
        }
        self.follow_series()
    }

    /// Moves the next run to `at`, and with `only_later` never earlier. Returns whether the timer
    /// goes on, which it does not past its end.
    pub(super) fn move_to(&mut self, at: u64, only_later: bool, counted_from: u64) -> bool {
        let least = if only_later { self.deadline } else { 0 };
        let Some((series, waiting)) = self.series() else {
            self.deadline = at.max(least);
            return true;
        };
        if series.is_ahead_of(at, least) {
            return true;
        }
        *waiting = 0;
        series.move_to(at, least);
        series.counted_from = counted_from;
        series.left != Some(0) && !series.is_past_end() && self.follow_series()
    }

    /// See [`Series::rewind`].
    pub(super) fn rewind(&mut self, now: u64) {
        if let Some((series, waiting)) = self.series()
            && let Some(deadline) = series.rewind(now)
        {
            *waiting = 0;
            self.deadline = deadline;
        }
    }

    fn follow_series(&mut self) -> bool {
        let next = self.series().and_then(|(series, _)| series.deadline());
        next.inspect(|&next| self.deadline = next).is_some()
    }
}
