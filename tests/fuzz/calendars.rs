//! Cron patterns, recurrence rules, exclusions and `.ics` files.

use actix_chime::{Calendar, CalendarError, Cron, Dialect, Exclusions};
use jiff::Timestamp;

use crate::{fuzz, grammar::SCHEDULES};

/// Where to list runs from: just before some clock changes, and near the end of time.
const TIMES: [&str; 3] = ["2011-12-29T12:00:00Z", "2027-03-28T00:59:59.5Z", "5000-12-24T00:00:00Z"];

fn works(calendar: Result<Calendar, CalendarError>) -> bool {
    let calendar = match calendar {
        Ok(calendar) => calendar,
        Err(refusal) => {
            assert!((1..2000).contains(&refusal.to_string().len()), "{refusal}");
            return false;
        }
    };
    let text = calendar.to_string();
    let again: Calendar = text.parse().unwrap_or_else(|why| panic!("{text:.900}: {why}"));
    assert_eq!((&again, again.describe()), (&calendar, calendar.describe()));

    // A rate counts from wherever it is asked, so exclusions may leave it no run from there.
    let is_rate = text.contains("@every") || text.contains("rate(");
    let has_run_after = |time| calendar.next_after(time).is_some();
    let before_1970 = Timestamp::from_second(-1).unwrap();
    assert!(is_rate || has_run_after(before_1970) || has_run_after(Timestamp::MIN));
    assert!(calendar.runs_before(Timestamp::MAX).take(2).is_sorted_by(|a, b| a > b));
    assert_eq!(calendar.next_after(Timestamp::MAX), None);
    for from in TIMES.map(|it| it.parse().unwrap()).into_iter().chain([Timestamp::MIN]) {
        let runs = Vec::from_iter(calendar.runs_after(from).take(3).map(|run| run.timestamp()));
        assert!([from].iter().chain(&runs).is_sorted_by(|a, b| a < b), "{from}: {runs:?}");
        if let [first, .., last] = runs[..] {
            assert_eq!(again.next_after(from), Some(first));
            let back = again.runs_before(last).take(runs.len() - 1).map(|run| run.timestamp());
            assert!(back.eq(runs.iter().rev().skip(1).copied()), "back from {runs:?}");
        }
    }
    true
}

#[test]
fn cron_patterns() {
    let dialects =
        [Dialect::Crontab, Dialect::Quartz, Dialect::Spring, Dialect::Aws, Dialect::Chime];
    fuzz(SCHEDULES, "cron", 300, |text| {
        let own = Cron::new(text, "UTC");
        // Fields that are fit for one dialect are damage to another.
        let fields = text.split_once("DIALECT=").and_then(|it| it.1.split_once(' '));
        let other =
            Cron::with_dialect(fields.map_or(text, |it| it.1), "UTC", dialects[text.len() % 5]);
        let [own, _] = [own, other].map(|cron| {
            cron.iter().for_each(|cron| assert_eq!(cron.to_string().parse().as_ref(), Ok(cron)));
            works(cron.map(Calendar::from).map_err(CalendarError::from))
        });
        own
    });
}

#[test]
fn recurrence_rules() {
    fuzz(SCHEDULES, "recurrence", 100, |text| works(Calendar::new(text, "America/Sao_Paulo")));
}

#[test]
fn zone_definitions() {
    fuzz(SCHEDULES, "zoned", 60, |text| works(text.parse()));
}

#[test]
fn exclusion_lines() {
    fuzz(SCHEDULES, "excluding", 60, |text| works(text.parse()));
}

#[test]
fn exclusion_lists() {
    let twice = Calendar::new("30 2,14 * * *", "Europe/Berlin").unwrap();
    fuzz(SCHEDULES, "items", 20, |text| {
        works(text.parse().and_then(|it| twice.clone().except(it)))
    });
}

#[test]
fn holiday_files() {
    let daily = Calendar::new("30 2 * * *", "Europe/Berlin").unwrap();
    fuzz(SCHEDULES, "holidays", 40, |text| {
        works(Exclusions::new().holidays(text).and_then(|it| daily.clone().except(it)))
    });
}
