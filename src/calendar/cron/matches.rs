//! A pattern as a set of local times, with no zone and so no clock changes.
//!
//! The set is a product: each matching day has the same times of day. Which days of a month match
//! depends only on its length and on the weekday that it starts with, so those 28 kinds of month are
//! worked out once. From then on a month costs one look-up, to search or to count.

use std::{array, ops::Range};

use jiff::civil::date;

use super::pattern::Pattern;
use crate::calendar::{
    bits::Bits,
    civil::{ALL_TIME, DAY, date_of, day_of, days_of, weekday_of},
    set::{TimeSet, Way, overlap},
};

pub(super) struct Matches {
    seconds: Bits,
    minutes: Bits,
    hours: Bits,
    /// Days from 0, by the month's length less 28 and then its first weekday.
    days: [[Bits; 7]; 4],
    months: Bits,
    /// Ascending. `None` is every year.
    years: Option<Box<[u16]>>,
}

impl Matches {
    pub(super) fn new(pattern: &Pattern) -> Matches {
        let days = |extra: usize, weekday: usize| {
            pattern.days_of_month(28 + extra as i64, weekday as i64).map(|day| day - 1).collect()
        };
        Matches {
            seconds: pattern.seconds,
            minutes: pattern.minutes,
            hours: pattern.hours,
            days: array::from_fn(|extra| array::from_fn(|weekday| days(extra, weekday))),
            months: pattern.months,
            years: pattern.years.as_ref().map(|it| it.iter().map(|&year| year as u16).collect()),
        }
    }

    /// Whether both name the same days from 1970 on.
    pub(super) fn has_same_days(&self, other: &Matches) -> bool {
        let [own, others] = [self, other].map(|it| {
            let years = it.years.as_ref();
            (it.days, it.months, years.map(|it| &it[it.partition_point(|&year| year < 1970)..]))
        });
        own == others
    }

    /// The matches in `span`, in order. Either end is reached without visiting the rest.
    fn matches(&self, span: Range<i64>) -> impl DoubleEndedIterator<Item = i64> {
        self.months_in(span.clone())
            .flat_map(|(first, days)| days.map(move |day| first + day))
            .flat_map(move |day| {
                let midnight = day * DAY;
                let ranks = self.rank(span.start - midnight)..self.rank(span.end - midnight);
                ranks.map(move |rank| midnight + self.time_of_day(rank))
            })
    }

    /// Each matching month as the day number of its 1st, and its matching days that touch `span`.
    fn months_in(&self, span: Range<i64>) -> impl DoubleEndedIterator<Item = (i64, Bits)> {
        let days = days_of(&overlap(&span, &ALL_TIME));
        let days = (!days.is_empty()).then(|| (days.start, days.end - 1));
        days.into_iter().flat_map(move |(first_day, last_day)| {
            let (from, to) = (date_of(first_day), date_of(last_day));
            self.years_in(from.year() as u16, to.year() as u16).flat_map(move |year| {
                let start = if year == from.year() { from.month() } else { 1 };
                let end = if year == to.year() { to.month() } else { 12 };
                self.months.within(start.into(), end.into()).map(move |month| {
                    let first = date(year, month as i8, 1);
                    let number = day_of(first);
                    let weekday = weekday_of(number);
                    let days = self.days[first.days_in_month() as usize - 28][weekday as usize];
                    (number, days.within(first_day - number, last_day - number))
                })
            })
        })
    }

    fn years_in(&self, first: u16, last: u16) -> impl DoubleEndedIterator<Item = i16> {
        let years = self.years.as_deref();
        let positions = match years {
            Some(years) => {
                years.partition_point(|&y| y < first)..years.partition_point(|&y| y <= last)
            }
            None => usize::from(first)..usize::from(last) + 1,
        };
        positions.map(move |at| years.map_or(at as i16, |years| years[at] as i16))
    }

    /// How many of a matching day's times come before `time`, in seconds from its midnight.
    fn rank(&self, time: i64) -> i64 {
        let time = time.clamp(0, DAY);
        let (hour, minute, second) = (time / 3600, time / 60 % 60, time % 60);
        let mut rank = self.hours.below(hour).size() * self.minutes.size() * self.seconds.size();
        if self.hours.has(hour) {
            rank += self.minutes.below(minute).size() * self.seconds.size();
            if self.minutes.has(minute) {
                rank += self.seconds.below(second).size();
            }
        }
        rank
    }

    /// The matching time of day that has `rank` others before it.
    fn time_of_day(&self, rank: i64) -> i64 {
        let (rest, second) = (rank / self.seconds.size(), rank % self.seconds.size());
        let (hour, minute) = (rest / self.minutes.size(), rest % self.minutes.size());
        self.hours.select(hour) * 3600
            + self.minutes.select(minute) * 60
            + self.seconds.select(second)
    }
}

impl TimeSet for Matches {
    fn find(&self, span: Range<i64>, way: Way) -> Option<i64> {
        way.pick(self.matches(span))
    }

    fn count(&self, span: Range<i64>) -> u64 {
        let per_day = self.rank(DAY);
        let in_month = |(first, days): (i64, Bits)| {
            // A month's matches before `time`: those of whole days, then those of its own day.
            let before = |time: i64| {
                let day = time.div_euclid(DAY) - first;
                let partial = if days.has(day) { self.rank(time.rem_euclid(DAY)) } else { 0 };
                days.below(day).size() * per_day + partial
            };
            (before(span.end) - before(span.start)) as u64
        };
        self.months_in(span.clone()).map(in_month).sum()
    }
}
