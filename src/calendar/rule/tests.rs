//! What a search costs, in the days and periods that it looks at.

use std::cell::Cell;

use crate::calendar::{Calendar, tests::at};

thread_local! {
    pub(super) static STEPS: Cell<u64> = const { Cell::new(0) };
}

fn steps<T>(work: impl FnOnce() -> T) -> (T, u64) {
    STEPS.set(0);
    (work(), STEPS.get())
}

#[test]
fn the_next_run_costs_the_same_however_old_the_start_is() {
    for rule in [
        "SECONDLY;INTERVAL=7",
        "MINUTELY;INTERVAL=90;BYHOUR=9,10",
        "DAILY;INTERVAL=3",
        "WEEKLY;BYDAY=TU,TH",
        "MONTHLY;INTERVAL=2;BYDAY=MO,TU;BYSETPOS=-1",
        "YEARLY;BYWEEKNO=20;BYDAY=MO",
    ] {
        // The calendar repeats after 400 years, and these rules after three times that.
        let [young, old] = ["2026", "0826"].map(|year| {
            let (next, steps) = steps(|| {
                let text = format!("DTSTART:{year}0105T090000Z RRULE:FREQ={rule}");
                text.parse::<Calendar>().unwrap().next_after(at("2027-06-01T00:00:00Z"))
            });
            (next.unwrap(), steps)
        });
        assert_eq!(young, old, "{rule}");
        assert!((1..40).contains(&old.1), "{rule} took {} steps", old.1);
    }
}

#[test]
fn a_rule_that_never_matches_is_refused_after_a_bounded_search() {
    for (rule, most) in [
        ("SECONDLY;BYMONTH=2;BYMONTHDAY=30", 2),
        ("SECONDLY;INTERVAL=2;BYSECOND=1", 2),
        ("HOURLY;BYMINUTE=0;BYSETPOS=2", 2),
        ("YEARLY;BYYEARDAY=366;BYMONTH=1", 2),
        ("DAILY;UNTIL=20200101", 2),
        ("MONTHLY;INTERVAL=12;BYMONTH=2", 3000),
        ("MONTHLY;BYDAY=MO;BYSETPOS=6", 36_000),
        ("DAILY;INTERVAL=7;BYDAY=MO", 160_000),
    ] {
        let text = format!("DTSTART:20270105T090000Z RRULE:FREQ={rule}");
        let (refusal, steps) = steps(|| text.parse::<Calendar>().unwrap_err().to_string());
        assert!(refusal.contains("never matches") && steps <= most, "{rule}: {refusal}, {steps}");
    }
}

fn steps_to_next(text: &str) -> (String, u64) {
    steps(|| {
        text.parse::<Calendar>()
            .unwrap()
            .next_after(at("2027-06-01T00:00:00Z"))
            .unwrap()
            .to_string()
    })
}

#[test]
fn a_count_costs_nothing_until_it_could_run_out() {
    for rule in ["DAILY", "HOURLY;INTERVAL=5", "MONTHLY;BYDAY=MO,TU;BYSETPOS=-1"] {
        let endless = format!("DTSTART:20270105T090000Z RRULE:FREQ={rule}");
        assert_eq!(steps_to_next(&format!("{endless};COUNT=1000000")), steps_to_next(&endless));
    }
}

#[test]
fn an_interval_of_hours_jumps_over_the_days_that_it_leaves_out() {
    let (next, steps) = steps_to_next("DTSTART:20270105T090000Z RRULE:FREQ=HOURLY;INTERVAL=876600");
    assert!(next == "2127-01-06T09:00:00Z" && steps < 40, "{next} took {steps} steps");
}

#[test]
fn a_schedule_whose_runs_all_move_is_not_searched_to_its_end() {
    let saturdays = "DTSTART:20270102T090000Z RRULE:FREQ=WEEKLY\nEXCEPT:SAT,SUN\nMOVE:NEXT";
    let (next, steps) = steps_to_next(saturdays);
    assert!(next == "2027-06-07T09:00:00Z" && steps < 1000, "{next} took {steps} steps");
}

#[test]
fn a_business_day_that_no_month_has_is_refused_after_a_bounded_search() {
    let text = "DTSTART:20270102T090000Z RRULE:FREQ=DAILY\nBUSINESS-DAY:24";
    let (refusal, steps) = steps(|| text.parse::<Calendar>().unwrap_err().to_string());
    assert!(refusal.contains("never runs") && steps < 10_000, "{refusal}, {steps}");
}

#[test]
fn long_intervals_and_counts_give_the_runs_that_adding_gives() {
    let start = at("1969-12-01T23:59:59Z");
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (frequency, unit) = rng.choice([("MINUTELY", 60), ("HOURLY", 3600)]).unwrap();
        let (interval, count) = (rng.i64(1..5 * 86_400 / unit), rng.i64(1..40));
        let rule = format!("FREQ={frequency};INTERVAL={interval};COUNT={count}");
        let read = || format!("DTSTART:{start} RRULE:{rule}").parse::<Calendar>().unwrap();
        let expected = (0..count).map(|nth| start.as_second() + nth * interval * unit);
        let second = |run: jiff::ZonedDateTime| run.timestamp().as_second();
        let forward = read().runs_after(jiff::Timestamp::MIN).map(second);
        let backward = read().runs_before(jiff::Timestamp::MAX).map(second);
        assert!(forward.eq(expected.clone()) && backward.eq(expected.rev()), "{rule}");
    }
}
