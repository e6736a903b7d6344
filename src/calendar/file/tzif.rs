//! Making a jiff zone from clock changes. jiff takes those only as a TZif file (RFC 8536), which lists
//! changes and ends with a POSIX rule for all later ones.

use jiff::{
    civil::{DateTime, date},
    tz::TimeZone,
};

use crate::calendar::civil::{datetime_of, seconds_of};

/// A change that comes every year.
pub(super) struct YearlyChange {
    /// As POSIX writes it, such as `M3.5.0/2:00:00` for 02:00 on the last Sunday of March.
    when: String,
    /// The offset after it.
    offset: i64,
}

impl YearlyChange {
    /// Finds the rule behind the local times of some decades, since an `RRULE` has many ways to say
    /// each. `None` if they are no fixed date and no weekday in a fixed week.
    pub(super) fn of(onsets: &[i64], offset: i64) -> Option<YearlyChange> {
        let onsets = Vec::from_iter(onsets.iter().map(|&onset| datetime_of(onset)));
        let first = *onsets.get(1).and(onsets.first())?;
        let all_have = |part: fn(DateTime) -> i8| onsets.iter().all(|&it| part(it) == part(first));
        let is_yearly = onsets.iter().zip(first.year()..).all(|(it, year)| it.year() == year);
        if !is_yearly || !all_have(DateTime::month) {
            return None;
        }
        let days = || onsets.iter().map(|it| i64::from(it.day()));
        let (earliest, latest) = (days().min()?, days().max()?);
        let (month, weekday) = (first.month(), i64::from(first.weekday().to_sunday_zero_offset()));
        let (day, days_later) = if earliest == latest {
            // This form does not count 29 February.
            (format!("J{}", date(2001, month, 1).day_of_year() as i64 + earliest - 1), 0)
        } else if !all_have(|it| it.weekday().to_sunday_zero_offset()) {
            return None;
        } else if onsets.iter().all(|it| it.days_in_month() - it.day() < 7) {
            (format!("M{month}.5.{weekday}"), 0)
        } else if latest - earliest == 6 {
            // The Friday from the 23rd on is a day after the fourth Thursday.
            let (week, later) = ((earliest - 1) / 7 + 1, (earliest - 1) % 7);
            (format!("M{month}.{week}.{}", (weekday - later).rem_euclid(7)), later)
        } else {
            return None;
        };
        let when = format!("{day}/{}", clock(days_later * 86_400 + seconds_of(first.time())));
        Some(YearlyChange { when, offset })
    }
}

/// `changes` are instants in ascending order, each with the offset after it.
pub(super) fn zone(
    name: &str,
    first: i64,
    changes: impl Iterator<Item = (i64, i64)>,
    yearly: Option<[YearlyChange; 2]>,
) -> Option<TimeZone> {
    let mut changes = Vec::from_iter(changes);
    changes.dedup_by_key(|change| change.0);
    changes.dedup_by_key(|change| change.1);
    changes.drain(..usize::from(changes.first()?.1 == first));

    // POSIX counts offsets towards the west.
    let named = |offset: i64| format!("<{}>{}", digits(offset), clock(-offset));
    let (rule, summer) = match yearly {
        None => (named(changes.last().map_or(first, |change| change.1)), None),
        Some(mut both) => {
            both.sort_by_key(|change| change.offset);
            let [winter, summer] = both;
            let offsets = named(winter.offset) + &named(summer.offset);
            (format!("{offsets},{},{}", summer.when, winter.when), Some(summer.offset))
        }
    };

    let (mut offsets, mut kinds) = (vec![first], Vec::new());
    for &(_, offset) in &changes {
        offsets.extend((!offsets.contains(&offset)).then_some(offset));
        kinds.push(u8::try_from(offsets.iter().position(|&it| it == offset)?).ok()?);
    }
    let (mut records, mut names) = (Vec::new(), String::new());
    for &offset in &offsets {
        records.extend((offset as i32).to_be_bytes());
        records.extend([u8::from(Some(offset) == summer), u8::try_from(names.len()).ok()?]);
        names += &format!("{}\0", digits(offset));
    }
    let instants = Vec::from_iter(changes.iter().flat_map(|change| change.0.to_be_bytes()));
    // Readers skip the first block, which is for version 1 and may be minimal.
    let file = [
        &header(0, 1, 1),
        &[0; 7][..],
        &header(changes.len(), offsets.len(), names.len()),
        &instants,
        &kinds,
        &records,
        format!("{names}\n{rule}\n").as_bytes(),
    ]
    .concat();
    TimeZone::tzif(name, &file).ok()
}

fn header(changes: usize, offsets: usize, name_bytes: usize) -> Vec<u8> {
    let counts = [0, 0, 0, changes, offsets, name_bytes].map(|count| (count as u32).to_be_bytes());
    [b"TZif3", &[0; 15][..], counts.as_flattened()].concat()
}

/// An offset as `+0100`, with seconds only if it has some.
pub(super) fn digits(offset: i64) -> String {
    let (sign, size) = (if offset < 0 { '-' } else { '+' }, offset.abs());
    let seconds = if size % 60 == 0 { String::new() } else { format!("{:02}", size % 60) };
    format!("{sign}{:02}{:02}{seconds}", size / 3600, size / 60 % 60)
}

fn clock(seconds: i64) -> String {
    let (sign, size) = (if seconds < 0 { "-" } else { "" }, seconds.abs());
    format!("{sign}{}:{:02}:{:02}", size / 3600, size / 60 % 60, size % 60)
}
