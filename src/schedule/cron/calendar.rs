//! A pattern as a set of local times, with no zone and so no clock changes.
//!
//! A local time is a count of seconds from 1970-01-01T00:00 in which every day has 86,400. The set
//! is a product: each matching day has the same times of day. Which days of a month match depends
//! only on its length and on the weekday that it starts with, so croner is asked about those 28
//! kinds of month once. From then on a month costs one look-up, to search or to count.

use std::{array, ops::Range};

use croner::{CronComponent, CronPattern, Weekday};
use jiff::{
    SignedDuration,
    civil::{Date, date},
};

pub(super) const DAY: i64 = 86_400;

/// The years 1 to 5000, which are all that croner knows.
pub(super) const ALL_TIME: Range<i64> = -719_162 * DAY..1_107_050 * DAY;

const EPOCH: Date = date(1970, 1, 1);

pub(super) struct Calendar {
    seconds: Bits,
    minutes: Bits,
    hours: Bits,
    /// Days from 0, by the month's length less 28 and then its first weekday from Sunday.
    days: [[Bits; 7]; 4],
    months: Bits,
    /// Ascending. `None` is every year.
    years: Option<Box<[u16]>>,
}

impl Calendar {
    pub(super) fn new(pattern: &CronPattern) -> Calendar {
        /// A year and month of each length from 28 to 31.
        const SAMPLES: [(i32, u32); 4] = [(2001, 2), (2004, 2), (2001, 4), (2001, 1)];

        let bits = |field: &CronComponent| field.values().into_iter().map(u32::from).collect();
        let days = |extra_days: usize, first_weekday: usize| {
            let (year, month) = SAMPLES[extra_days];
            let matches = |&day: &u32| {
                let weekday = Weekday::from_days_from_sunday((first_weekday as u32 + day) % 7);
                pattern.day_match(year, month, day + 1, weekday) == Ok(true)
            };
            (0..28 + extra_days as u32).filter(matches).collect()
        };
        let years = pattern.years.values();
        Calendar {
            seconds: bits(&pattern.seconds),
            minutes: bits(&pattern.minutes),
            hours: bits(&pattern.hours),
            days: array::from_fn(|extra| array::from_fn(|weekday| days(extra, weekday))),
            months: bits(&pattern.months),
            years: (years.len() < croner::YEAR_UPPER_LIMIT as usize).then(|| years.into()),
        }
    }

    /// The matches in `span`, in order. Either end is reached without visiting the rest.
    pub(super) fn matches(&self, span: Range<i64>) -> impl DoubleEndedIterator<Item = i64> {
        self.months_in(span.clone())
            .flat_map(|(first, days)| days.map(move |day| first + day))
            .flat_map(move |day| {
                let midnight = day * DAY;
                let ranks = self.rank(span.start - midnight)..self.rank(span.end - midnight);
                ranks.map(move |rank| midnight + self.time_of_day(rank))
            })
    }

    /// How many matches `span` has.
    pub(super) fn count(&self, span: Range<i64>) -> u64 {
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

    /// Each matching month as the day number of its 1st, and its matching days that touch `span`.
    fn months_in(&self, span: Range<i64>) -> impl DoubleEndedIterator<Item = (i64, Bits)> {
        let (start, end) = (span.start.max(ALL_TIME.start), span.end.min(ALL_TIME.end));
        let days = (start < end).then(|| (start.div_euclid(DAY), (end - 1).div_euclid(DAY)));
        days.into_iter().flat_map(move |(first_day, last_day)| {
            let (from, to) = (date_of(first_day), date_of(last_day));
            self.years_in(from.year() as u16, to.year() as u16).flat_map(move |year| {
                let start = if year == from.year() { from.month() } else { 1 };
                let end = if year == to.year() { to.month() } else { 12 };
                self.months.within(start.into(), end.into()).map(move |month| {
                    let first = date(year, month as i8, 1);
                    let number = first.duration_since(EPOCH).as_secs() / DAY;
                    // 1970 began on a Thursday.
                    let weekday = (number + 4).rem_euclid(7);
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

/// The date of a day number within `ALL_TIME`.
fn date_of(day: i64) -> Date {
    EPOCH + SignedDuration::from_secs(day * DAY)
}

/// A set of numbers from 0 to 62, which iterates in ascending order.
#[derive(Clone, Copy)]
struct Bits(u64);

impl Bits {
    fn size(self) -> i64 {
        self.0.count_ones().into()
    }

    fn has(self, number: i64) -> bool {
        self.within(number, number).0 != 0
    }

    fn below(self, limit: i64) -> Bits {
        Bits(self.0 & ((1 << limit.clamp(0, 63)) - 1))
    }

    fn within(self, first: i64, last: i64) -> Bits {
        Bits(self.below(last + 1).0 & !self.below(first).0)
    }

    /// The member that has `rank` smaller ones.
    fn select(self, rank: i64) -> i64 {
        (0..rank).fold(self.0, |bits, _| bits & (bits - 1)).trailing_zeros().into()
    }
}

impl FromIterator<u32> for Bits {
    fn from_iter<I: IntoIterator<Item = u32>>(numbers: I) -> Bits {
        Bits(numbers.into_iter().fold(0, |bits, number| bits | 1 << number))
    }
}

impl Iterator for Bits {
    type Item = i64;

    fn next(&mut self) -> Option<i64> {
        let lowest = (self.0 != 0).then(|| self.0.trailing_zeros())?;
        self.0 ^= 1 << lowest;
        Some(lowest.into())
    }
}

impl DoubleEndedIterator for Bits {
    fn next_back(&mut self) -> Option<i64> {
        let highest = self.0.checked_ilog2()?;
        self.0 ^= 1 << highest;
        Some(highest.into())
    }
}
