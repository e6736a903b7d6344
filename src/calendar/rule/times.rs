//! A rule as a set of local times.
//!
//! Nothing is expanded from the start. Periods (the years, months, weeks or days of `FREQ`) are
//! numbered, and one is in the rule if its distance from the start's is a multiple of `INTERVAL`.
//! So a search begins where it is asked to, and jumps to the next day that passes the filter or the
//! next period that is in the rule. Only `COUNT` walks from the start, to find the end: once, and
//! not before a search reaches a day on which the count could have run out.
//!
//! Within a day, a *slot* is an hour, minute or second for those frequencies, and the whole day for
//! the others. Each slot has runs at the same *offsets*. `FREQ=HOURLY;INTERVAL=5;BYMINUTE=0,30` has
//! the offsets 0 and 1,800, and each day has the slots with one remainder by 5.

use std::{iter, ops::Range, sync::OnceLock};

use jiff::civil::date;

use super::{
    days::DayFilter,
    parts::{Frequency, Rule},
};
use crate::calendar::{
    civil::{ALL_TIME, DAY, LAST_YEAR, date_of, day_of, days_of},
    set::{TimeSet, Way, overlap},
};

pub(crate) struct RuleTimes {
    days: DayFilter,
    /// From the start on, whatever `COUNT` is.
    life: Range<i64>,
    /// `COUNT` allows every time before this, because no day has more than its most.
    surely_counted: i64,
    /// `COUNT` allows exactly the times before this.
    counted: OnceLock<i64>,
    slot_length: i64,
    /// The numbers that the `BY` parts let through, by their remainder and then ascending.
    slots: Box<[u32]>,
    /// The distance between the slots that are in the rule, and the start's slot, from 1970.
    slot_step: i64,
    first_slot: i64,
    offsets: Box<[u32]>,
    /// The same for periods.
    period_step: i64,
    first_period: i64,
}

/// Runs that can be looked up by their rank.
enum Listed<'a> {
    Day {
        midnight: i64,
        slots: &'a [u32],
    },
    /// What `BYSETPOS` picks from a week, month or year.
    Picked(Vec<i64>),
}

impl RuleTimes {
    /// `UNTIL` is left to the caller, because it is no local time.
    pub(crate) fn new(rule: &Rule, start: i64) -> RuleTimes {
        let rule = rule.completed(start);
        let fields = [(&*rule.hours, 3600), (&*rule.minutes, 60), (&*rule.seconds, 1)];
        let (outer, inner) =
            fields.split_at((Frequency::Daily as usize).saturating_sub(rule.frequency as usize));
        let slot_length = outer.last().map_or(DAY, |field| field.1);
        let (slot_step, period_step) =
            if outer.is_empty() { (1, rule.interval) } else { (rule.interval, 1) };
        let first_slot = start.div_euclid(slot_length);

        // From day to day the remainder moves by a day's slots, so it never reaches some values.
        let reach = gcd(slot_step, DAY / slot_length);
        let slots = sums(outer).into_iter().map(|time| time / slot_length);
        let mut slots = Vec::from_iter(slots.filter(|slot| (slot - first_slot) % reach == 0));
        slots.sort_by_key(|slot| slot % slot_step);
        let mut offsets = sums(inner);
        if rule.frequency <= Frequency::Daily && !rule.positions.is_empty() {
            offsets = ranks(&rule.positions, offsets.len()).map(|rank| offsets[rank]).collect();
        }
        let is_empty = slots.is_empty() || offsets.is_empty();

        let narrow = |numbers: Vec<i64>| numbers.into_iter().map(|it| it as u32).collect();
        let mut times = RuleTimes {
            days: DayFilter::new(rule),
            life: start..if is_empty { start } else { ALL_TIME.end },
            surely_counted: i64::MAX,
            counted: OnceLock::new(),
            slot_length,
            slots: narrow(slots),
            slot_step,
            first_slot,
            offsets: narrow(offsets),
            period_step,
            first_period: 0,
        };
        times.first_period = times.period_of(start.div_euclid(DAY));
        if let Some(count) = times.days.rule.count {
            let days = count / times.most_in_a_day().max(1);
            times.surely_counted = (start.div_euclid(DAY) + days) * DAY;
        }
        times
    }

    /// Drops the times from `end` on.
    pub(crate) fn end_before(&mut self, end: i64) {
        self.life.end = self.life.end.min(end);
    }

    /// No day has more runs than this.
    pub(crate) fn most_in_a_day(&self) -> i64 {
        let remainder = |slot: u32| i64::from(slot) % self.slot_step;
        let days = self.slots.chunk_by(|&a, &b| remainder(a) == remainder(b));
        let most = days.map(<[u32]>::len).max().unwrap_or(0) * self.offsets.len();
        (if self.picks() { most.min(self.days.rule.positions.len()) } else { most }) as i64
    }

    fn picks(&self) -> bool {
        self.days.rule.frequency > Frequency::Daily && !self.days.rule.positions.is_empty()
    }

    /// The part of `span` that `COUNT` allows.
    fn within_count(&self, span: Range<i64>) -> Range<i64> {
        if span.end <= self.surely_counted {
            return span;
        }
        let last = || self.nth(self.days.rule.count? as usize - 1);
        span.start..span.end.min(*self.counted.get_or_init(|| last().map_or(i64::MAX, |it| it + 1)))
    }

    fn nth(&self, mut rank: usize) -> Option<i64> {
        self.lists(ALL_TIME, Way::Forward).find_map(|(list, mut ranks)| {
            let (length, found) = (ranks.len(), ranks.nth(rank));
            rank = rank.saturating_sub(length);
            found.map(|rank| self.select(&list, rank))
        })
    }

    /// The days or periods that may have runs in `span`, each with the ranks of those runs.
    fn lists(
        &self,
        span: Range<i64>,
        way: Way,
    ) -> impl Iterator<Item = (Listed<'_>, Range<usize>)> {
        let span = overlap(&span, &self.life);
        let mut days = days_of(&span);
        iter::from_fn(move || {
            loop {
                #[cfg(test)]
                super::tests::STEPS.set(super::tests::STEPS.get() + 1);
                let day = way.pick(self.days.within(days.clone()))?;
                let period = self.period_of(day);
                if let Some(left_out) = self.left_out_around(day, period) {
                    days = way.beyond(&days, &left_out);
                    continue;
                }
                let (list, crossed) = match self.picks() {
                    true => (self.picked(period), self.days_in(period..period + 1)),
                    false => (self.day(day), day..day + 1),
                };
                days = way.beyond(&days, &crossed);
                let ranks = self.rank(&list, span.start)..self.rank(&list, span.end);
                return Some((list, ranks));
            }
        })
    }

    /// If `INTERVAL` passes over `day`, all the days that it passes over with it.
    fn left_out_around(&self, day: i64, period: i64) -> Option<Range<i64>> {
        let past = (period - self.first_period).rem_euclid(self.period_step);
        if past != 0 {
            return Some(self.days_in(period - past + 1..period - past + self.period_step));
        }
        let (per_day, ahead) = (DAY / self.slot_length, self.first_slot_from(day));
        let next = day * per_day + ahead;
        (ahead >= per_day)
            .then(|| (next - self.slot_step).div_euclid(per_day) + 1..next.div_euclid(per_day))
    }

    /// How many slots after the day's midnight the next one in the rule is.
    fn first_slot_from(&self, day: i64) -> i64 {
        (self.first_slot - day * (DAY / self.slot_length)).rem_euclid(self.slot_step)
    }

    fn period_of(&self, day: i64) -> i64 {
        match self.days.rule.frequency {
            Frequency::Yearly => date_of(day).year().into(),
            Frequency::Monthly => {
                let date = date_of(day);
                i64::from(date.year()) * 12 + i64::from(date.month()) - 1
            }
            Frequency::Weekly => (day - self.first_week()).div_euclid(7),
            _ => day,
        }
    }

    fn days_in(&self, periods: Range<i64>) -> Range<i64> {
        let first_of_month = |month: i64| {
            let month = month.clamp(12, (LAST_YEAR + 1) * 12);
            day_of(date((month / 12) as i16, (month % 12) as i8 + 1, 1))
        };
        let first_day = |period: i64| match self.days.rule.frequency {
            Frequency::Yearly => first_of_month(period * 12),
            Frequency::Monthly => first_of_month(period),
            Frequency::Weekly => period * 7 + self.first_week(),
            _ => period,
        };
        first_day(periods.start)..first_day(periods.end)
    }

    /// A day on which a week starts. Day 3 was a Sunday.
    fn first_week(&self) -> i64 {
        3 + self.days.rule.week_start
    }

    fn day(&self, day: i64) -> Listed<'_> {
        let wanted = self.first_slot_from(day);
        let from = |it| self.slots.partition_point(|&slot| i64::from(slot) % self.slot_step < it);
        Listed::Day { midnight: day * DAY, slots: &self.slots[from(wanted)..from(wanted + 1)] }
    }

    fn picked(&self, period: i64) -> Listed<'_> {
        let days = Vec::from_iter(self.days.within(self.days_in(period..period + 1)));
        let each = self.offsets.len();
        let time = |rank: usize| days[rank / each] * DAY + i64::from(self.offsets[rank % each]);
        Listed::Picked(ranks(&self.days.rule.positions, days.len() * each).map(time).collect())
    }

    /// How many of a list's runs come before `time`.
    fn rank(&self, list: &Listed<'_>, time: i64) -> usize {
        match *list {
            Listed::Picked(ref times) => times.partition_point(|&it| it < time),
            Listed::Day { midnight, slots } => {
                let time = (time - midnight).clamp(0, DAY);
                let (slot, offset) = (time / self.slot_length, time % self.slot_length);
                let in_slot = self.offsets.partition_point(|&it| i64::from(it) < offset);
                match slots.binary_search(&(slot as u32)) {
                    Ok(whole) => whole * self.offsets.len() + in_slot,
                    Err(whole) => whole * self.offsets.len(),
                }
            }
        }
    }

    /// The run that has `rank` others before it.
    fn select(&self, list: &Listed<'_>, rank: usize) -> i64 {
        match *list {
            Listed::Picked(ref times) => times[rank],
            Listed::Day { midnight, slots } => {
                let (slot, offset) = (rank / self.offsets.len(), rank % self.offsets.len());
                midnight
                    + i64::from(slots[slot]) * self.slot_length
                    + i64::from(self.offsets[offset])
            }
        }
    }
}

impl TimeSet for RuleTimes {
    fn find(&self, span: Range<i64>, way: Way) -> Option<i64> {
        let find = |span| {
            let mut lists = self.lists(span, way);
            lists.find_map(|(list, ranks)| Some(self.select(&list, way.pick(ranks)?)))
        };
        // Most spans have no end, so it is what is found that says whether `COUNT` matters.
        let found = find(span.clone())?;
        let is_counted = !self.within_count(found..found + 1).is_empty();
        if is_counted { Some(found) } else { find(self.within_count(span)) }
    }

    fn count(&self, span: Range<i64>) -> u64 {
        self.lists(self.within_count(span), Way::Forward).map(|(_, ranks)| ranks.len() as u64).sum()
    }
}

/// Every number of seconds that takes one value from each field, ascending.
fn sums(fields: &[(&[i64], i64)]) -> Vec<i64> {
    fields.iter().fold(vec![0], |sums, &(values, unit)| {
        sums.iter().flat_map(|sum| values.iter().map(move |value| sum + value * unit)).collect()
    })
}

/// The ranks, ascending, that `BYSETPOS` names among this many.
fn ranks(positions: &[i64], length: usize) -> impl Iterator<Item = usize> + use<> {
    let rank = |&position: &i64| if position < 0 { length as i64 + position } else { position - 1 };
    let ranks = positions.iter().map(rank).filter(|rank| (0..length as i64).contains(rank));
    let mut ranks = Vec::from_iter(ranks.map(|rank| rank as usize));
    ranks.sort_unstable();
    ranks.dedup();
    ranks.into_iter()
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
