//! Skipping and moving runs.

use actix_chime::Exclusions;
use jiff::{
    ToSpan,
    civil::{date, time},
};

use crate::*;

#[test]
fn excluded_runs_are_skipped_or_moved() {
    // 26 March 2027 is a Friday, and the clocks go forward on the 28th.
    for (text, expected) in [
        ("0 9 * * *\nEXCEPT:2027-03-26..2027-03-29", "25/09:00 30/09:00 31/09:00"),
        ("0 9 * * *\nexcept: fri, Saturday, 20270329\r\n", "25/09:00 28/09:00 30/09:00"),
        ("0 */6 * * *\nEXCEPT:6:00-24:00", "26/00:00 27/00:00 28/00:00"),
        ("0 9 * * FRI\nEXCEPT:2027-03-26\nMOVE:NEXT", "29/09:00 02/09:00 09/09:00"),
        ("0 9 * * FRI\nEXCEPT:2027-03-26,2027-03-29\nMOVE:NEXT", "30/09:00 02/09:00 09/09:00"),
        ("0 9 * * MON\nEXCEPT:2027-03-26,2027-03-29\nMOVE:PREVIOUS", "25/09:00 05/09:00 12/09:00"),
        ("0 9 * * FRI\nEXCEPT:FRI,SAT\nMOVE:NEXT", "28/09:00 04/09:00 11/09:00"),
        ("0 9 * * SAT\nEXCEPT:2027-04-03\nMOVE:NEXT", "27/09:00 05/09:00 10/09:00"),
        // Sunday's run is at 03:00, but is meant for 02:30, and so is one with Monday's.
        ("30 2 * * SUN,MON\nEXCEPT:SUN\nMOVE:NEXT", "29/02:30 05/02:30 12/02:30"),
        ("@every 20h\nEXCEPT:SAT,SUN", "25/21:00 26/17:00 29/06:00"),
    ] {
        assert_eq!(runs(&berlin(text), "2027-03-25", 3, "%d/%R"), expected, "{text}");
    }
}

#[test]
fn a_run_that_has_moved_is_found_from_after_its_own_time() {
    let later = berlin("0 9 26 * *\nEXCEPT:2027-03-26\nMOVE:NEXT");
    assert_eq!(days(&later, "2027-03-28", 2), "03-29 04-26");
    let earlier = berlin("0 9 26 * *\nEXCEPT:2027-03-26\nMOVE:PREVIOUS");
    assert_eq!(days(&earlier, "2027-03-25T12:00", 1), "04-26");
}

#[test]
fn a_run_is_not_moved_across_more_than_a_year() {
    let until = |last| berlin(&format!("0 9 1 3 *\nEXCEPT:2027-01-05..{last}\nMOVE:NEXT"));
    assert_eq!(runs(&until("2028-01-05"), "2027-01-01", 1, "%F"), "2028-01-06");
    assert_eq!(runs(&until("2028-01-06"), "2027-01-01", 1, "%F"), "2028-03-01");
}

#[test]
fn dates_are_those_of_the_calendars_zone() {
    let tokyo = berlin("TZ=Asia/Tokyo 0 1 * * *\nEXCEPT:2027-01-02");
    assert_eq!(days(&tokyo, "2026-12-31", 2), "01-01 01-03");
}

#[test]
fn exclusions_add_up_in_any_order() {
    let night = Exclusions::new().daily(time(22, 0, 0, 0), time(6, 0, 0, 0));
    let days =
        Exclusions::new().range(date(2027, 1, 2), date(2027, 1, 3)).dates([date(2027, 1, 1)]);
    let built = berlin("@hourly").except(days.weekends()).unwrap().except(night).unwrap();
    let text = "CRON_TZ=Europe/Berlin @hourly\nEXCEPT:SUN,SAT,22:00-06:00,2027-01-01..2027-01-03";
    assert_eq!(built.to_string(), text);
    assert_eq!(berlin("@hourly").except(Exclusions::new()).unwrap(), berlin("@hourly"));
}

#[test]
fn line_ends_change_nothing() {
    let text = "0 9 * * *\nEXCEPT:SAT\n\nEXCEPT:SUN\nMOVE:NEXT\n";
    for end in ["\r", "\r\n"] {
        assert_eq!(berlin(&text.replace('\n', end)), berlin(text));
        assert!(refusal(&text.replace("SUN", "?").replace('\n', end)).starts_with("line 4"));
        let listed = berlin("@daily").except(format!("Sat{end}Sun").parse().unwrap());
        assert_eq!(listed.unwrap(), berlin("@daily\nEXCEPT:SAT,SUN"));
    }
}

#[test]
fn refusals_name_the_cause() {
    for (text, expected) in [
        ("@daily\nEXCEPT:01/02/2027", "line 2: expected a date such as 2027-12-24"),
        ("@daily\nEXCEPT:2027-02-30", "but found `2027-02-30`"),
        ("@daily\nEXCEPT:2027-01-05..2027-01-04", "2027-01-05..2027-01-04 ends before it starts"),
        ("@daily\nEXCEPT:09:00-09:00", "ends when it starts"),
        ("@daily\nMOVE:SIDEWAYS", "MOVE must be NEXT or PREVIOUS"),
        ("EXCEPT:SUN\n@daily", "line 2: exclusions must be the last lines"),
        ("0 9 * * SAT\nEXCEPT:SAT", "never runs"),
        ("0 9 * * *\nEXCEPT:08:00-10:00\nMOVE:NEXT", "never runs"),
        ("@every 1s\nEXCEPT:00:00-12:00,12:00-00:00", "never runs"),
        ("@daily\nEXCEPT-EVENT:DTSTART:19000101 RRULE:FREQ=DAILY\nMOVE:NEXT", "never runs"),
        ("@daily\nBUSINESS-DAY:24", "never runs"),
        ("* * * * *\nEXCEPT:SUN\nMOVE:NEXT", "at most 100 a day"),
        ("@every 24h\nEXCEPT:SUN\nMOVE:NEXT", "only if they are at times of day"),
    ] {
        assert!(refusal(text).contains(expected), "{text}: {}", refusal(text));
    }
}

#[test]
fn the_most_dates_can_all_be_crossed() {
    let mondays = |count| Exclusions::new().dates(date(2027, 1, 4).series(1.week()).take(count));
    let weekly = berlin("0 9 * * MON").except(mondays(10_000)).unwrap();
    assert_eq!(runs(&weekly, "2027-01-01", 1, "%F"), "2218-08-31");
    let refusal = berlin("0 9 * * MON").except(mondays(10_001)).unwrap_err();
    assert!(refusal.to_string().contains("more than 10000 excluded dates"));

    let for_ever = Exclusions::new().range(date(2027, 1, 3), jiff::civil::Date::MAX);
    assert_eq!(
        days(&berlin("0 9 * * *").except(for_ever).unwrap(), "2027-01-01", 9),
        "01-01 01-02"
    );
}
