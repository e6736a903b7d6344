//! Dates and times as numbers.
//!
//! An *instant* is a count of Unix seconds. A *local time* is a count of seconds from
//! 1970-01-01T00:00 in which every day has 86,400. A *day* is a count of days from that date, and a
//! *weekday* is 0 for Sunday to 6 for Saturday.

use std::ops::Range;

use jiff::{
    SignedDuration, Timestamp,
    civil::{Date, DateTime, Time, date},
    tz::Offset,
};

pub(super) const DAY: i64 = 86_400;

pub(super) const LAST_YEAR: i64 = 5000;

/// The days of the years 1 to 5000.
pub(super) const ALL_DAYS: Range<i64> = -719_162..1_107_050;

/// The local times of those days.
pub(super) const ALL_TIME: Range<i64> = ALL_DAYS.start * DAY..ALL_DAYS.end * DAY;

/// More than any offset from UTC that jiff can hold.
pub(super) const MAX_OFFSET: i64 = 26 * 3600;

/// The instants at which some zone shows one of those times.
pub(super) const ALL_INSTANTS: Range<i64> = ALL_TIME.start - MAX_OFFSET..ALL_TIME.end + MAX_OFFSET;

const EPOCH: Date = date(1970, 1, 1);

/// For a day that jiff can hold.
pub(super) fn date_of(day: i64) -> Date {
    EPOCH + SignedDuration::from_secs(day * DAY)
}

pub(super) fn day_of(date: Date) -> i64 {
    date.duration_since(EPOCH).as_secs() / DAY
}

pub(super) fn weekday_of(day: i64) -> i64 {
    // 1970 began on a Thursday.
    (day + 4).rem_euclid(7)
}

pub(super) fn datetime_of(local: i64) -> DateTime {
    Offset::UTC.to_datetime(timestamp(local))
}

/// Seconds from midnight, without any fraction.
pub(super) fn seconds_of(time: Time) -> i64 {
    time.duration_since(Time::midnight()).as_secs()
}

/// The local times of these days.
pub(super) fn times_of(days: Range<i64>) -> Range<i64> {
    days.start * DAY..days.end * DAY
}

/// The days that these local times touch.
pub(super) fn days_of(times: &Range<i64>) -> Range<i64> {
    let first = times.start.div_euclid(DAY);
    first..if times.is_empty() { first } else { (times.end - 1).div_euclid(DAY) + 1 }
}

/// For an instant in or near the years 1 to 5000.
pub(super) fn timestamp(instant: i64) -> Timestamp {
    Timestamp::from_second(instant).expect("jiff's range is thousands of years wider")
}

/// The last whole second at or before `time`.
pub(super) fn floor(time: Timestamp) -> i64 {
    // `as_second` rounds towards zero, which before 1970 is upwards.
    time.as_second() - i64::from(time.subsec_nanosecond() < 0)
}

/// The first whole second at or after `time`.
pub(super) fn ceiling(time: Timestamp) -> i64 {
    time.as_second() + i64::from(time.subsec_nanosecond() > 0)
}
