//! Holidays from `.ics` files.

use actix_chime::{Calendar, CalendarError, Exclusions};

use crate::*;

const FILE: &str = include_str!("holidays.ics");

fn daily(ics: impl AsRef<[u8]>) -> Result<Calendar, CalendarError> {
    berlin("0 9 * * *").except(Exclusions::new().holidays(ics)?)
}

#[test]
fn all_day_events_are_excluded() {
    let daily = daily(FILE).unwrap();
    let january = "02 03 06 07 10 11 14 15 16 17 18 19 21 22 23 24 25 27 28 31";
    assert_eq!(runs(&daily, "2027-01-01", 20, "%d"), january);
    assert_eq!(days(&daily, "2999-12-31", 2), "12-31 01-02");
}

#[test]
fn how_the_file_was_saved_changes_nothing() {
    let latin_1 = Vec::from_iter(FILE.chars().map(|c| c as u8));
    let texts = [
        format!("\u{feff}{}", FILE.replace('\n', "\r\n")),
        FILE.replace('\n', "\r"),
        FILE.replace('\n', "\n\n").trim_end().to_lowercase(),
        FILE.replace(";VALUE=DATE", ""),
        FILE.repeat(2),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([latin_1]) {
        assert_eq!(daily(bytes), daily(FILE));
    }
}

#[test]
fn a_file_that_cannot_be_trusted_is_refused() {
    let events = |count, rule: &str| {
        let event =
            |n| format!("BEGIN:VEVENT\nDTSTART:{}0101\n{rule}END:VEVENT\n", 1000 + n % 4000);
        String::from_iter((0..count).map(event))
    };
    let years = String::from_iter((2000..2051).map(|year| format!("{year}0101,")));
    let utf_16 = String::from_iter(FILE.chars().flat_map(|c| [c, '\0']));
    for (text, expected) in [
        (&FILE[..FILE.find("UID:lunch").unwrap()], "line 16: `VEVENT` has no END"),
        ("", "no all-day events"),
        ("<!DOCTYPE html>\n<p>Not found", "line 1: expected NAME:VALUE"),
        (&utf_16, "save it as UTF-8"),
        (&FILE.replace("20270104", "04.01.2027"), "line 13: expected a date"),
        (&FILE.replace("20270106\n", "20270103\n"), "ends before it starts"),
        (&FILE.replace("DTSTART;VALUE=DATE:20270104\n", ""), "DTSTART is missing"),
        (&FILE.replace("P2D", "2 sleeps"), "line 28: expected a duration"),
        (&FILE.replace("FREQ=YEARLY", "FREQ=HOURLY"), "repeats within a day"),
        (&events(10_001, ""), "more than 10000 excluded dates"),
        (&events(201, "RRULE:FREQ=YEARLY\n"), "more than 200 recurring holidays"),
        (&events(2, "RRULE:FREQ=YEARLY\nDURATION:P501D\n"), "more than 1000 days in the recurring"),
        (&events(200, &format!("RRULE:FREQ=YEARLY\nEXDATE:{years}\n")), "10000 dates left out"),
        (&" ".repeat(5 << 20), "the limit is 4194304"),
    ] {
        let refusal = daily(text).expect_err(expected).to_string();
        assert!(refusal.contains(expected), "{expected}: {refusal}");
    }
}
