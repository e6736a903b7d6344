//! Searching and counting, against a slow model that asks croner about each local time in turn and
//! jiff about each match.

use std::collections::BTreeSet;

use fastrand::Rng;
use jiff::{
    SignedDuration, Timestamp,
    civil::DateTime,
    tz::{AmbiguousOffset, Offset, TimeZone},
};

use super::{CatchUp, Cron, calendar::DAY, timeline::timestamp};

/// Zones, and a year in which each did something awkward.
const ZONES: [(&str, i16); 10] = [
    ("Europe/Berlin", 2027),
    ("Europe/Berlin", 2400),
    ("Europe/Dublin", 2037),
    ("America/New_York", 1966),
    ("Australia/Lord_Howe", 2027), // shifts by half an hour
    ("Antarctica/Troll", 2027),    // shifts by two hours
    ("America/Havana", 2027),      // skips midnight
    ("America/Nuuk", 2027),        // skips the last hour of a day
    ("Pacific/Apia", 2011),        // skipped a day
    ("Pacific/Kwajalein", 1969),   // repeated 23 hours
];

fn at(text: &str) -> Timestamp {
    text.parse().unwrap()
}

/// Every run in `(after, last]`, for a pattern whose seconds are all multiples of `step`.
fn model(cron: &Cron, fixed: bool, after: Timestamp, last: Timestamp, step: i64) -> Vec<Timestamp> {
    let zone = TimeZone::get(cron.zone()).unwrap();
    let instant = |offset: Offset, local: DateTime| offset.to_timestamp(local).unwrap();
    let mut runs = BTreeSet::new();
    for tick in (after.as_second() - DAY) / step..=(last.as_second() + DAY) / step {
        let local = Offset::UTC.to_datetime(timestamp(tick * step));
        if !cron.0.parsed.is_time_matching(&local).unwrap() {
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

fn check(
    cron: &Cron,
    first: Timestamp,
    last: Timestamp,
    runs: &[Timestamp],
    keep: usize,
    seed: u64,
) {
    let case = format!("seed {seed}: {cron} from {first} to {last}, keeping {keep}");
    let found = cron.runs_after(first).map(|run| run.timestamp()).take_while(|&run| run <= last);
    assert_eq!(found.collect::<Vec<_>>(), runs, "{case}");

    let all = [&[first], runs].concat();
    let earlier = all.len().saturating_sub(keep);
    let expected = CatchUp { earlier: earlier as u64, latest: all[earlier..].to_vec() };
    assert_eq!(cron.catch_up(first, last, keep), expected, "{case}");
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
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
        let cron = Cron::new(&format!("{time} {days}"), zone).unwrap();

        let changes = cron.0.timeline.zone().following(at(&format!("{year}-01-01T00:00:00Z")));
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
            check(&cron, first, last, &runs, pick(rng, &[1, 2, 7, 1000]), seed);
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
        let cron = Cron::new(&format!("0 0 {hour} {days}"), pick(rng, &ZONES).0).unwrap();
        let start =
            pick(rng, &["1968-01-01T00:00:00Z", "2026-01-01T00:00:00Z", "2098-01-01T00:00:00Z"]);
        let first = at(start) + SignedDuration::from_secs(rng.i64(0..700 * DAY));
        let last = first + SignedDuration::from_secs(rng.i64(0..2000 * DAY));
        let runs = model(&cron, !hour.contains('*'), first, last, 7200);
        check(&cron, first, last, &runs, pick(rng, &[1, 10, 1000]), seed);
    }
}

#[test]
fn counts_every_second_of_a_century_in_every_zone() {
    let (first, last) = (at("1970-01-01T00:00:00Z"), at("2070-01-01T00:00:00Z"));
    let expected = CatchUp { earlier: last.as_second() as u64, latest: vec![last] };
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
    for last in [Timestamp::MIN, first, at("2027-01-01T23:59:59.999Z")] {
        assert_eq!(cron.catch_up(first, last, 5), CatchUp { earlier: 0, latest: vec![first] });
    }
}

#[test]
fn counts_all_of_time() {
    let cron = Cron::new("@yearly", "Pacific/Auckland").unwrap();
    let latest = vec![at("5000-01-01T00:00:00+13:00")];
    assert_eq!(cron.catch_up(Timestamp::MIN, Timestamp::MAX, 1), CatchUp { earlier: 5000, latest });
}
