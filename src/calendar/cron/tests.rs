//! Searching and counting, against a slow model that asks croner about each local time in turn and
//! jiff about each match.

use std::collections::BTreeSet;

use fastrand::Rng;
use jiff::{
    SignedDuration, Timestamp,
    civil::DateTime,
    tz::{AmbiguousOffset, Offset, TimeZone},
};

use super::{Cron, Dialect::Chime};
use crate::calendar::{
    civil::{DAY, timestamp},
    runs::{CatchUp, Runs},
    tests::{ZONES, at, check, pick},
};

fn oracle(pattern: &str) -> Result<croner::Cron, croner::CronError> {
    // Sloppy ranges are croner's name for `0/15`.
    croner::parser::CronParser::builder().sloppy_ranges(true).build().parse(pattern)
}

/// Every run in `(after, last]`, for a pattern whose seconds are all multiples of `step`.
fn model(cron: &Cron, fixed: bool, after: Timestamp, last: Timestamp, step: i64) -> Vec<Timestamp> {
    let zone = TimeZone::get(cron.zone()).unwrap();
    let instant = |offset: Offset, local: DateTime| offset.to_timestamp(local).unwrap();
    let (oracle, mut runs) = (oracle(cron.pattern()).unwrap(), BTreeSet::new());
    for tick in (after.as_second() - DAY) / step..=(last.as_second() + DAY) / step {
        let local = Offset::UTC.to_datetime(timestamp(tick * step));
        if !oracle.is_time_matching(&local).unwrap() {
            continue;
        }
        match zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset } => runs.extend([instant(offset, local)]),
            AmbiguousOffset::Fold { before, after } => {
                runs.insert(instant(before, local));
                runs.extend((!fixed).then(|| instant(after, local)));
            }
            AmbiguousOffset::Gap { after, .. } => {
                let change = zone.following(instant(after, local)).next().unwrap();
                runs.extend(fixed.then(|| change.timestamp()));
            }
        }
    }
    runs.into_iter().filter(|&run| after < run && run <= last).collect()
}

#[test]
fn agrees_with_the_model_around_clock_changes() {
    for seed in 0..400 {
        let rng = &mut Rng::with_seed(seed);
        let time = [
            pick(rng, &["0", "0", "30", "0,30", "*/30"]),
            pick(rng, &["0", "30", "0,15,45", "59", "10-40", "*", "5/20"]),
            pick(rng, &["0", "1", "2", "2,3", "0-3", "23", "2,14", "0-23", "*", "*/2", "1-3/1"]),
        ]
        .join(" ");
        let days = pick(rng, &["* * *", "* * *", "* * SUN", "* * SAT", "*/2 * *", "30 * MON"]);
        let (zone, year) = pick(rng, &ZONES);
        let cron = Cron::with_dialect(&format!("{time} {days}"), zone, Chime).unwrap();

        let changes = cron.time_zone().rules.following(at(&format!("{year}-01-01T00:00:00Z")));
        let changes: Vec<_> = changes.take(3).map(|change| change.timestamp()).collect();
        let change = pick(rng, &changes);
        let margin = SignedDuration::from_secs(2 * DAY);
        let runs = model(&cron, !time.contains(['*', '/']), change - margin, change + margin, 30);

        for _ in 0..8 {
            let mut near = || {
                let reach = pick(rng, &[0, 1, 7200, 2 * DAY - 1]);
                let nanos = pick(rng, &[0, 0, 1, -1, 500_000_000]);
                change + SignedDuration::new(rng.i64(-reach..=reach), nanos)
            };
            let (a, b) = (near(), near());
            let (first, last) = (a.min(b), a.max(b));
            let runs: Vec<_> =
                runs.iter().copied().filter(|&run| first < run && run <= last).collect();
            check(&cron.clone().into(), first, last, &runs, pick(rng, &[1, 2, 7, 1000]), seed);
        }
    }
}

#[test]
fn agrees_with_the_model_over_years() {
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(seed);
        let hour = pick(rng, &["0", "2", "*/12"]);
        let days = [
            pick(rng, &["*", "?", "1", "29", "L", "LW", "1W", "28W,31W", "*/10", "13,L"]),
            pick(rng, &["*", "*", "2", "MAR,OCT", "12", "2/5"]),
            pick(rng, &["*", "?", "7", "5#5", "0L", "MON-FRI", "5L,6", "1#1,3#4"]),
            pick(rng, &["*", "*", "*/2", "2020-2030,2096-2104"]),
        ]
        .join(" ");
        let cron =
            Cron::with_dialect(&format!("0 0 {hour} {days}"), pick(rng, &ZONES).0, Chime).unwrap();
        let start =
            pick(rng, &["1968-01-01T00:00:00Z", "2026-01-01T00:00:00Z", "2098-01-01T00:00:00Z"]);
        let first = at(start) + SignedDuration::from_secs(rng.i64(0..700 * DAY));
        let last = first + SignedDuration::from_secs(rng.i64(0..2000 * DAY));
        let runs = model(&cron, !hour.contains('*'), first, last, 7200);
        check(&cron.clone().into(), first, last, &runs, pick(rng, &[1, 10, 1000]), seed);
    }
}

#[test]
fn counts_every_second_of_a_century_in_every_zone() {
    let (first, last) = (at("1970-01-01T00:00:00Z"), at("2070-01-01T00:00:00Z"));
    let next = Some(at("2070-01-01T00:00:01Z"));
    let expected = CatchUp { earlier: last.as_second() as u64, latest: vec![last], next };
    let mut zones = 0;
    for zone in jiff::tz::db().available() {
        let Ok(cron) = Cron::new("* * * * * *", zone.as_str()) else { continue };
        assert_eq!(cron.catch_up(first, last, 1), expected, "{cron}");
        zones += 1;
    }
    assert!(zones > 300, "only {zones} zones were accepted");
}

#[test]
fn the_first_occurrence_counts_even_if_it_does_not_match() {
    let cron: Cron = "@daily".parse().unwrap();
    let first = at("2027-01-01T12:34:56.789Z");
    let next = Some(at("2027-01-02T00:00:00Z"));
    for last in [Timestamp::MIN, first, at("2027-01-01T23:59:59.999Z")] {
        assert_eq!(
            cron.catch_up(first, last, 5),
            CatchUp { earlier: 0, latest: vec![first], next }
        );
    }
}

#[test]
fn counts_all_of_time() {
    let cron = Cron::new("@yearly", "Pacific/Auckland").unwrap();
    let latest = vec![at("5000-01-01T00:00:00+13:00")];
    assert_eq!(
        cron.catch_up(Timestamp::MIN, Timestamp::MAX, 1),
        CatchUp { earlier: 5000, latest, next: None }
    );
}

/// Stored patterns were read by croner when they were written, and must keep their meaning.
#[test]
fn every_entry_that_croner_reads_too_has_its_meaning() {
    let mut compared = 0;
    for seed in 0..4000 {
        let rng = &mut Rng::with_seed(seed);
        let mut list = |values: &[&str], forms: &[&str]| {
            let entry = |rng: &mut Rng| {
                let form = pick(rng, &[&["a", "a-b", "a-b/s", "a/s", "*/s"], forms].concat());
                let step = pick(rng, &["2", "3", "07"]);
                let form = form.replace('s', step).replace('a', pick(rng, values));
                form.replace('b', pick(rng, values))
            };
            match rng.u8(..4) {
                0 => "*".to_owned(),
                1 => format!("{},{}", entry(rng), entry(rng)),
                _ => entry(rng),
            }
        };
        let days = list(&["1", "2", "15", "28", "30", "31"], &["L", "LW", "aW", "?"]);
        let months = list(&["1", "2", "JUL", "12", "DEC"], &["*", "*", "*"]);
        let weekdays = list(&["0", "1", "6", "7", "SUN", "SAT"], &["aL", "a#L", "a#1", "a#5", "?"]);
        let years = list(&["1970", "2027", "2028", "5000"], &["*", "*", "*"]);
        let pattern = format!("0 0 0 {days} {months} {weekdays} {years}");
        let (Ok(cron), Ok(oracle)) = (Cron::with_dialect(&pattern, "UTC", Chime), oracle(&pattern))
        else {
            continue;
        };
        let first = 20_819 + rng.i64(..).rem_euclid(1400);
        for day in first..first + 62 {
            let expected = oracle.is_time_matching(&Offset::UTC.to_datetime(timestamp(day * DAY)));
            let found = cron.with_set(0, |runs| runs.has(day * DAY));
            assert_eq!(found, expected.unwrap(), "seed {seed}: {pattern} on day {day}");
        }
        compared += 1;
    }
    assert!(compared > 1000, "only {compared} patterns were compared");
}
