//! Random rules, against the `rrule` crate, which is a port of dateutil.
//!
//! It loses its step when a filter skips minutes or seconds, and miscounts the weeks of the year
//! before. Those two are checked against plain arithmetic and against jiff.

use actix_chime::Calendar;
use fastrand::Rng;
use jiff::{
    Timestamp, ToSpan,
    civil::{DateTime, date},
};

const FREQUENCIES: [&str; 7] =
    ["SECONDLY", "MINUTELY", "HOURLY", "DAILY", "WEEKLY", "MONTHLY", "YEARLY"];
const WEEKDAYS: [&str; 7] = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"];

fn random_rule(rng: &mut Rng) -> String {
    let frequency = FREQUENCIES[rng.usize(..7)];
    let is = |names: &[&str]| names.contains(&frequency);
    let is_short = is(&["SECONDLY", "MINUTELY"]);
    let mut start = date(2020, 1, 1).at(0, 0, 0, 0) + rng.i64(0..400_000_000).seconds();
    let mut parts = String::new();
    let mut add = |rng: &mut Rng, name: &str, is_allowed: bool, values: &[&str]| {
        let is_added = is_allowed && rng.u8(..3) == 0;
        if is_added {
            let values = (0..rng.usize(1..=3)).map(|_| values[rng.usize(..values.len())]);
            parts += &format!(";{name}={}", Vec::from_iter(values).join(","));
        }
        is_added
    };
    let has_weeks = add(rng, "BYWEEKNO", is(&["YEARLY"]), &["1", "2", "20", "51", "-1", "-9"]);
    let has_numbers = is(&["MONTHLY", "YEARLY"]) && !has_weeks && rng.bool();
    let numbered = ["1MO", "2TU", "-1FR", "5SU", "-2SA"];
    let added = [
        add(rng, "BYDAY", !is_short, if has_numbers { &numbered } else { &WEEKDAYS }),
        add(rng, "BYMONTH", !is_short, &["1", "2", "6", "12"]),
        add(
            rng,
            "BYMONTHDAY",
            !is_short && !is(&["WEEKLY"]),
            &["1", "13", "29", "31", "-1", "-30"],
        ),
        add(rng, "BYYEARDAY", is(&["YEARLY", "HOURLY"]), &["1", "60", "366", "-1", "-306"]),
        add(rng, "BYHOUR", !is_short, &["0", "9", "14", "23"]),
        add(rng, "BYMINUTE", frequency != "SECONDLY", &["0", "15", "31", "59"]),
        add(rng, "BYSECOND", true, &["0", "20", "59"]),
    ];
    let has_positions = add(rng, "BYSETPOS", added.contains(&true), &["1", "2", "-1", "-3"]);
    if has_weeks && !(added[0] || added[2] || added[3]) {
        parts += &format!(";BYDAY={}", WEEKDAYS.join(","));
    }
    let week_start = rng.usize(..7);
    if has_positions && is(&["WEEKLY"]) {
        let weekday = start.weekday().to_monday_zero_offset();
        start -= (i64::from(weekday) - week_start as i64).rem_euclid(7).days();
    }
    let format = |time: DateTime| time.strftime("%Y%m%dT%H%M%SZ");
    match rng.u8(..4) {
        0 => parts += &format!(";COUNT={}", rng.u8(1..30)),
        1 => parts += &format!(";UNTIL={}", format(start + (1i64 << rng.u8(5..28)).seconds())),
        _ => {}
    }
    let (interval, week_start) = ([1, 1, 2, 3, 7, 11, 25][rng.usize(..7)], WEEKDAYS[week_start]);
    let start = format(start);
    format!("DTSTART:{start}\nRRULE:FREQ={frequency};INTERVAL={interval};WKST={week_start}{parts}")
}

#[test]
fn random_rules_give_the_same_runs_as_an_independent_implementation() {
    let mut compared = 0;
    for seed in 0..700 {
        let rng = &mut Rng::with_seed(seed);
        let text = random_rule(rng);
        let case = format!("seed {seed}: {text}");
        let oracle: rrule::RRuleSet = text.parse().expect(&case);
        let oracle = |most| {
            let dates = oracle.clone().all(most).dates;
            Vec::from_iter(dates.iter().map(|it| Timestamp::from_second(it.timestamp()).unwrap()))
        };
        let calendar = match text.parse::<Calendar>() {
            Ok(calendar) => calendar,
            Err(refusal) => {
                assert!(refusal.to_string().contains("never matches"), "{case}: {refusal}");
                // The oracle takes long to give up, so it is asked about some of them.
                assert!(seed % 32 != 0 || oracle(1).is_empty(), "{case}");
                continue;
            }
        };
        let runs = calendar.runs_after(Timestamp::MIN).take(20).map(|run| run.timestamp());
        let runs = Vec::from_iter(runs);
        // Sparse rules are compared for a century.
        let near = runs.partition_point(|&run| run < crate::at("2130-01-01"));
        let most = if near < runs.len() { near } else { 20 };
        assert_eq!(runs[..near], oracle(most as u16), "{case}");

        let from = rng.usize(..runs.len());
        let backward = calendar.runs_before(runs[from]).map(|run| run.timestamp());
        assert!(backward.eq(runs[..from].iter().rev().copied()), "{case}");
        assert_eq!(calendar.to_string().parse().as_ref(), Ok(&calendar), "{case}");
        assert!(calendar.describe().ends_with(" (UTC)"), "{case}");
        compared += 1;
    }
    assert!(compared > 450, "only {compared} rules were compared");
}

#[test]
fn short_periods_keep_their_step_across_what_is_filtered_out() {
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let (frequency, unit) = [("SECONDLY", 1), ("MINUTELY", 60)][rng.usize(..2)];
        let (interval, hour, minute) = (rng.i64(420..6000) / unit, rng.i8(0..23), rng.i8(0..59));
        let start = date(2027, 1, 1).at(0, 0, 0, 0) + rng.i64(0..86_400).seconds();
        let end = start + 60.days();
        let passes = |time: &DateTime| {
            [hour, 23].contains(&time.hour())
                && (minute..minute + 20).contains(&time.minute())
                && time.weekday().to_monday_zero_offset() % 3 == 0
        };
        let all = start.series((interval * unit).seconds()).take_while(|&time| time <= end);
        let minutes = Vec::from_iter((minute..60.min(minute + 20)).map(|it| it.to_string()));
        let text = format!(
            "DTSTART:{start}\nRRULE:FREQ={frequency};INTERVAL={interval};UNTIL={end};BYDAY=MO,TH,SU;\
             BYHOUR={hour},23;BYMINUTE={}",
            minutes.join(","),
        );
        let runs =
            text.parse::<Calendar>().into_iter().flat_map(|it| it.runs_after(Timestamp::MIN));
        let runs = Vec::from_iter(runs.map(|run| run.datetime()));
        assert_eq!(runs, Vec::from_iter(all.filter(passes)), "seed {seed}: {text}");
    }
}

#[test]
fn week_numbers_are_those_of_iso_8601() {
    for week in [1, 52, 53, -1, -52, -53] {
        let text = format!(
            "DTSTART:20200101 RRULE:FREQ=YEARLY;UNTIL=21101231;BYWEEKNO={week};BYDAY=MO,TU,WE,TH,FR,SA,SU"
        );
        let runs = text.parse::<Calendar>().unwrap().runs_after(Timestamp::MIN);
        let days = date(2020, 1, 1).series(1.day()).take_while(|day| day.year() <= 2110);
        let expected = days.filter(|day| {
            let iso = day.iso_week_date();
            [iso.week(), iso.week() - iso.weeks_in_year() - 1].contains(&week)
        });
        assert!(runs.map(|run| run.date()).eq(expected), "week {week}");
    }
}
