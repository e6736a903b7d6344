//! Exclusions once they are checked and sorted, and what they say of each day and time.

use std::{ops::Range, sync::Arc};

use super::list::Exclusions;
use crate::calendar::{
    bits::Bits,
    civil::{ALL_DAYS, DAY, date_of, day_of, times_of, weekday_of},
    english::clock,
    error::{Problem, at_most},
    file::{RecurringHoliday, check_recurring},
    limits::{MAX_DATES, MAX_STEPS, MAX_STEPS_BY_MONTH, MAX_WINDOWS},
    set::{Spans, Way, overlap, shift},
};

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct ExcludedTimes {
    pub(super) days: Spans,
    pub(super) weekdays: Bits,
    /// Seconds from midnight.
    pub(super) windows: Spans,
    pub(super) recurring: Vec<Arc<RecurringHoliday>>,
    /// Days on which `weekdays` and the usual weekend do not count.
    pub(super) working: Spans,
    pub(crate) moves: Option<Way>,
    pub(super) business_day: Option<i64>,
}

impl ExcludedTimes {
    /// These and `more`.
    pub(crate) fn and(&self, more: Exclusions) -> Result<ExcludedTimes, Problem> {
        if let Some(days) = more.days.iter().chain(&more.working).find(|days| days.is_empty()) {
            let (first, last) = (date_of(days.start), date_of(days.end - 1));
            return Err(Problem::Backwards(format!("{first}..{last}")));
        }
        if let Some(window) = more.windows.iter().find(|it| it.start == it.end) {
            return Err(Problem::EmptyWindow(clock(window.start)));
        }
        let days = more.days.iter().map(|days| overlap(days, &ALL_DAYS));
        let working = more.working.iter().map(|days| overlap(days, &ALL_DAYS));
        let windows = more.windows.into_iter().flat_map(|window| match window.is_empty() {
            true => [window.start..DAY, 0..window.end],
            false => [window, 0..0],
        });
        let mut recurring = [&*self.recurring, &*more.recurring].concat();
        recurring.sort_unstable_by(|a, b| a.text.cmp(&b.text));
        recurring.dedup();
        let business_day = more.business_day.or(self.business_day);
        let excluded = ExcludedTimes {
            days: days.chain(self.days.all().iter().cloned()).collect(),
            weekdays: self.weekdays.chain(more.weekdays).collect(),
            windows: windows.chain(self.windows.all().iter().cloned()).collect(),
            recurring,
            working: working.chain(self.working.all().iter().cloned()).collect(),
            // A chosen business day is never excluded, and the other days have no runs to move.
            moves: more.moves.or(self.moves).filter(|_| business_day.is_none()),
            business_day,
        };
        excluded.check().map(|()| excluded)
    }

    fn check(&self) -> Result<(), Problem> {
        at_most(MAX_DATES, "excluded dates and ranges", self.days.all().len())?;
        at_most(MAX_DATES, "working days", self.working.all().len())?;
        check_recurring(&self.recurring)?;
        at_most(MAX_WINDOWS, "daily windows", self.windows.all().len())?;
        let is_all_day = self.windows.holding(0) == Some(&(0..DAY));
        if is_all_day || self.weekdays.size() == 7 { Err(Problem::AllExcluded) } else { Ok(()) }
    }

    /// If `day` is excluded, some excluded days that it is among.
    pub(super) fn days_around(&self, day: i64) -> Option<Range<i64>> {
        (self.days.holding(day).cloned())
            .or_else(|| self.is_free_weekday(day, self.weekdays).then_some(day..day + 1))
            .or_else(|| self.recurring.iter().find_map(|holiday| holiday.around(day)))
    }

    pub(super) fn is_business_day(&self, day: i64) -> bool {
        let is_weekend =
            self.weekdays.size() == 0 && self.is_free_weekday(day, Bits::from_iter([0, 6]));
        !is_weekend && self.days_around(day).is_none()
    }

    fn is_free_weekday(&self, day: i64, free: Bits) -> bool {
        free.has(weekday_of(day)) && self.working.holding(day).is_none()
    }

    pub(super) fn is_in_window(&self, local: i64) -> bool {
        self.windows.holding(local.rem_euclid(DAY)).is_some()
    }

    /// Whether a run at this local time is kept, and local times around it with the same answer.
    pub(super) fn judge(&self, local: i64) -> (bool, Range<i64>) {
        let (day, time) = (local.div_euclid(DAY), local.rem_euclid(DAY));
        // A range comes first, because it may be far longer than a month.
        let days = self.days.holding(day).cloned().or_else(|| self.unchosen_around(day));
        if let Some(days) = days.or_else(|| self.days_around(day)) {
            return (false, times_of(days));
        }
        match self.windows.holding(time) {
            Some(window) => (false, shift(window, day * DAY)),
            None => (true, shift(&self.windows.gap_around(time, 0..DAY), day * DAY)),
        }
    }

    /// How often one search may `judge`.
    pub(super) fn most_steps(&self) -> usize {
        if self.business_day.is_some() { MAX_STEPS_BY_MONTH } else { MAX_STEPS }
    }

    /// If one business day of each month is chosen and `day` is not it, the days on its side of it.
    fn unchosen_around(&self, day: i64) -> Option<Range<i64>> {
        let (nth, date) = (self.business_day?, date_of(day));
        let month = day_of(date.first_of_month())..day_of(date.last_of_month()) + 1;
        let mut business_days = month.clone().filter(|&day| self.is_business_day(day));
        let before = nth.unsigned_abs() as usize - 1;
        match if nth > 0 { business_days.nth(before) } else { business_days.nth_back(before) } {
            None => Some(month),
            Some(chosen) if day < chosen => Some(month.start..chosen),
            Some(chosen) => (day > chosen).then_some(chosen + 1..month.end),
        }
    }
}
