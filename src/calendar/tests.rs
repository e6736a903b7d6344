//! Clock changes and exclusions, against slow models that list every run.

use std::collections::BTreeSet;

use fastrand::Rng;
use jiff::{
    SignedDuration, Timestamp, ToSpan,
    civil::{Date, DateTime, Time, Weekday, date},
    tz::TimeZone,
};

use super::{
    Calendar, Exclusions,
    civil::DAY,
    runs::{CatchUp, Runs},
};

/// Zones, and a year in which each did something awkward.
pub(super) const ZONES: [(&str, i16); 10] = [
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

pub(super) fn at(text: &str) -> Timestamp {
    text.parse().unwrap()
}

pub(super) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Asserts that `runs` are those in `(first, last]`, when listed either way and when counted.
pub(super) fn check(
    calendar: &Calendar,
    first: Timestamp,
    last: Timestamp,
    runs: &[Timestamp],
    keep: usize,
    seed: u64,
) {
    let case = format!("seed {seed}: {calendar:?} from {first} to {last}, keeping {keep}");
    let forward = calendar.runs_after(first).map(|run| run.timestamp());
    assert_eq!(Vec::from_iter(forward.take_while(|&run| run <= last)), runs, "{case}");
    let backward = calendar.runs_before(last + SignedDuration::from_nanos(1));
    let backward = backward.map(|run| run.timestamp()).take_while(|&run| run > first);
    assert!(backward.eq(runs.iter().rev().copied()), "{case}");

    let all = [&[first], runs].concat();
    let (earlier, next) = (all.len().saturating_sub(keep), calendar.next_after(last));
    let expected = CatchUp { earlier: earlier as u64, latest: all[earlier..].to_vec(), next };
    assert_eq!(calendar.catch_up(first, last, keep), expected, "{case}");
}

/// Checks some spans within `reach` seconds of `middle`.
fn check_around(
    calendar: &Calendar,
    runs: &BTreeSet<Timestamp>,
    middle: Timestamp,
    reach: i64,
    seed: u64,
) {
    let rng = &mut Rng::with_seed(seed);
    for _ in 0..6 {
        let mut near = || {
            let reach = pick(rng, &[1, 7200, reach, reach]);
            middle + SignedDuration::from_secs(rng.i64(-reach..=reach))
        };
        let (a, b) = (near(), near());
        let (first, last) = (a.min(b), a.max(b));
        let runs = Vec::from_iter(runs.range(first..=last).copied().filter(|&run| run != first));
        check(calendar, first, last, &runs, pick(rng, &[1, 2, 7, 1000]), seed);
    }
}

fn clock_change(rng: &mut Rng) -> (&'static str, TimeZone, Timestamp) {
    let (name, year) = pick(rng, &ZONES);
    let zone = TimeZone::get(name).unwrap();
    let change = zone.following(at(&format!("{year}-01-01T00:00:00Z"))).nth(rng.usize(..2));
    let change = change.unwrap().timestamp();
    (name, zone, change)
}

#[test]
fn a_rule_reads_each_local_time_as_jiff_does_around_clock_changes() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let (name, zone, change) = clock_change(rng);
        let minutes: i64 = pick(rng, &[20, 30, 45, 60, 77, 1440]);
        let start = zone.to_datetime(change).round(jiff::Unit::Hour).unwrap() - 4.days();
        let start = start + pick(rng, &[0, -30, -60, 15]).minutes();
        let mut runs =
            Vec::from_iter(start.series(minutes.minutes()).take(8 * 1440 / minutes as usize));
        let mut text = format!("DTSTART:{start}\nRRULE:FREQ=MINUTELY;INTERVAL={minutes}");
        if rng.bool() {
            runs.truncate(runs.len() / 2 + rng.usize(..3));
            text += &format!(";COUNT={}", runs.len());
        }
        let instant = |local: &DateTime| zone.to_timestamp(*local).unwrap();
        let mut expected = BTreeSet::from_iter(runs.iter().map(instant));
        let added = change + pick(rng, &[0, 1, 1800, -1800]).seconds();
        let removed = runs[runs.len().min(4 * 1440 / minutes as usize + rng.usize(..3)) - 1];
        expected.insert(added);
        expected.remove(&instant(&removed));
        text += &format!("\nRDATE:{added}\nEXDATE:{removed}");
        check_around(&Calendar::new(&text, name).unwrap(), &expected, change, 2 * DAY, seed);
    }
}

struct Model {
    dates: BTreeSet<Date>,
    weekdays: &'static [Weekday],
    window: Option<(Time, Time)>,
    /// In days; 0 skips.
    step: i64,
}

impl Model {
    fn new(rng: &mut Rng, middle: Date) -> Model {
        use Weekday::*;
        let hour = |hour| Time::new(hour, 0, 0, 0).unwrap();
        let range = |_| (middle + rng.i64(-20..20).days()).series(1.day()).take(rng.usize(1..5));
        Model {
            dates: (0..5).flat_map(range).collect(),
            weekdays: pick(rng, &[&[][..], &[Saturday, Sunday], &[Friday, Saturday], &[Sunday]]),
            window: pick(rng, &[None, Some((22, 2)), Some((3, 4)), Some((13, 0))])
                .map(|(from, until)| (hour(from), hour(until))),
            step: rng.i64(-1..=1),
        }
    }

    fn exclusions(&self) -> Exclusions {
        let all = Exclusions::new().dates(self.dates.clone()).weekdays(self.weekdays.to_vec());
        let all = self.window.iter().fold(all, |all, &(from, until)| all.daily(from, until));
        match self.step {
            0 => all,
            1 => all.move_to_next_business_day(),
            _ => all.move_to_previous_business_day(),
        }
    }

    fn is_excluded(&self, day: Date) -> bool {
        self.dates.contains(&day) || self.weekdays.contains(&day.weekday())
    }

    /// What becomes of a run that is meant for this local time.
    fn run(&self, meant: DateTime, zone: &TimeZone) -> Option<Timestamp> {
        let is_business_day = |day: &Date| {
            !self.is_excluded(*day)
                && (!self.weekdays.is_empty() || day.weekday().to_monday_zero_offset() < 5)
        };
        let mut run = zone.to_timestamp(meant).unwrap();
        let day = zone.to_datetime(run).date();
        if self.is_excluded(day) {
            let day =
                day.series(Some(self.step).filter(|&it| it != 0)?.days()).find(is_business_day);
            run = zone.to_timestamp(day?.to_datetime(meant.time())).unwrap();
        }
        let time = zone.to_datetime(run).time();
        let is_in = |(from, until): (Time, Time)| (from <= time) ^ (until <= time) ^ (until < from);
        (!self.window.is_some_and(is_in)).then_some(run)
    }
}

#[test]
fn exclusions_agree_with_the_model() {
    for seed in 0..400 {
        let rng = &mut Rng::with_seed(seed);
        let (name, year) = pick(rng, &ZONES[..7]);
        let zone = TimeZone::get(name).unwrap();
        let changes = zone.following(at(&format!("{year}-01-01T00:00:00Z")));
        let change = { changes }.nth(rng.usize(..2)).unwrap().timestamp();
        let middle = zone.to_datetime(change).date();
        let model = Model::new(rng, middle);

        let hours: i64 = pick(rng, &[5, 7, 12, 24, 72]);
        let start = (middle - 60.days()).at(pick(rng, &[2, 9]), 30, 0, 0);
        let rule = format!("DTSTART:{start}\nRRULE:FREQ=HOURLY;INTERVAL={hours}");
        let calendar = Calendar::new(&rule, name).unwrap().except(model.exclusions());
        let meant = start.series(hours.hours()).take(120 * 24 / hours as usize);
        let expected = meant.filter_map(|meant| model.run(meant, &zone)).collect();
        check_around(&calendar.unwrap(), &expected, change, 25 * DAY, seed);
    }
}

#[test]
fn a_decade_of_seconds_is_counted_without_being_listed() {
    let (first, last) = (date(2027, 1, 4), date(2037, 1, 5));
    let weekdays = (last - first).get_days() as u64 / 7 * 5;
    let [first, last] = [first, last].map(|day| day.in_tz("Europe/Berlin").unwrap().timestamp());
    for text in ["* * * * * *", "DTSTART:20000101T000000 RRULE:FREQ=SECONDLY"] {
        let calendar = Calendar::new(text, "Europe/Berlin").unwrap();
        let calendar = calendar.except("SAT,SUN,12:00-13:00".parse().unwrap()).unwrap();
        assert_eq!(calendar.catch_up(first, last, 1).earlier, weekdays * 23 * 3600, "{text}");
    }
}

#[test]
fn a_rate_with_exclusions_keeps_its_phase_through_a_stall() {
    let rate: Calendar = "@every 7h\nEXCEPT:2027-01-02".parse().unwrap();
    let passed = rate.catch_up(at("2027-01-01T10:05:00Z"), at("2027-01-03T12:00:00Z"), 1);
    let (latest, next) = (vec![at("2027-01-03T11:05:00Z")], Some(at("2027-01-03T18:05:00Z")));
    assert_eq!(passed, CatchUp { earlier: 3, latest, next });
}
