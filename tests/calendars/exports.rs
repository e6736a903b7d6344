//! Events that calendar programs export, as schedules.

use actix_chime::{Calendar, CalendarFile};

use crate::*;

const EXCHANGE: &str = include_str!("files/exchange.ics");
const THUNDERBIRD: &str = include_str!("files/thunderbird.ics");

#[track_caller]
fn chosen(ics: &str, title: &str, zone: &str) -> Calendar {
    Calendar::from_event(CalendarFile::new(ics, zone).unwrap().event(title).unwrap()).unwrap()
}

#[track_caller]
fn times(calendar: &Calendar) -> String {
    runs(calendar, "2027-01-01", 9, "%m-%d/%R")
}

#[test]
fn one_event_of_many_is_a_schedule() {
    let review = chosen(EXCHANGE, "review", "UTC");
    let expected = "03-16/09:00+0100 03-30/09:00+0200 04-07/08:30+0200";
    assert_eq!(runs(&review, "2027-01-01", 9, "%m-%d/%R%z"), expected);
    assert_eq!(review.zone(), "(UTC+01:00) Amsterdam, Berlin, Bern, Rome, Stockholm, Vienna");
    let backup = chosen(EXCHANGE, "Backup", BERLIN);
    assert_eq!((backup.zone(), &*times(&backup)), ("UTC", "03-27/02:00 03-28/02:00"));

    let several = "found 3: `Review`, `Backup` and `Stocktaking`; choose one with `CalendarFile`";
    assert!(refusal(EXCHANGE).ends_with(several), "{}", refusal(EXCHANGE));
}

#[test]
fn a_mistake_in_one_event_leaves_the_others_usable() {
    let others = [
        "UID:1 | SUMMARY:Twice | DTSTART:soon",
        "UID:2 | SUMMARY:Twice | DTSTART;TZID=Mars/Olympus:20270101T090000",
        "UID:3 | SUMMARY:Lunar | DTSTART:20270101 | RRULE:RSCALE=CHINESE;FREQ=YEARLY",
        "UID:4 | SUMMARY:Backup | DTSTART:20270101 | STATUS:CANCELLED",
    ];
    let ics = others.map(event).concat() + EXCHANGE;
    assert_eq!(chosen(&ics, "Backup", BERLIN), chosen(EXCHANGE, "Backup", BERLIN));
    let file = CalendarFile::new(ics, BERLIN).unwrap();
    assert!(file.event("Twice").unwrap_err().to_string().starts_with("2 events have the title"));
    let lunar = Calendar::from_event(file.event("Lunar").unwrap()).unwrap_err();
    assert_eq!(lunar.to_string(), "line 15: unknown rule part `RSCALE`");
}

#[test]
fn a_moved_day_of_an_all_day_series_runs_only_on_its_new_day() {
    for zone in [BERLIN, "UTC", "America/Lima", "Asia/Tokyo"] {
        let stocktaking = chosen(EXCHANGE, "Stocktaking", zone);
        assert_eq!(times(&stocktaking), "01-04/00:00 01-12/00:00 01-18/00:00", "{zone}");
        for id in [
            ":20270105",
            ":20270105T000000",
            ":20270104T230000Z",
            ";TZID=Asia/Tokyo:20270105T000000",
        ] {
            let series = "DTSTART;VALUE=DATE:20270104 | RRULE:FREQ=DAILY;COUNT=3";
            let moved = event(series) + &event(&format!("RECURRENCE-ID{id} | DTSTART:20270109"));
            let dropped = event(&format!("{series} | EXDATE{id}"));
            let days = |ics| days(&Calendar::new(ics, zone).unwrap(), "2027-01-01", 9);
            assert_eq!(
                [days(&moved), days(&dropped)],
                ["01-04 01-06 01-09", "01-04 01-06"],
                "{zone} {id}"
            );
        }
    }
}

#[test]
fn a_run_that_is_moved_onto_a_removed_one_runs() {
    assert_eq!(
        times(&chosen(THUNDERBIRD, "Übergabe", "UTC")),
        "07-04/09:00 07-06/09:00 07-07/09:00"
    );
    for (removed, moved_to, expected) in [
        ("20270106T080000Z", "20270106T090000", "04/09:00 06/09:00 07/09:00"),
        ("20270106", "20270106T090000", "04/09:00 06/09:00 07/09:00"),
        ("20270106 | RDATE:20270106T180000", "20270106T140000", "04/09:00 06/14:00 07/09:00"),
        // An occurrence that only got a new title stays removed.
        ("20270105T090000", "20270105T090000", "04/09:00 06/09:00 07/09:00"),
    ] {
        let series =
            format!("DTSTART:20270104T090000 | RRULE:FREQ=DAILY;COUNT=4 | EXDATE:{removed}");
        let change = format!("RECURRENCE-ID:20270105T090000 | DTSTART:{moved_to}");
        let calendar = berlin(&(event(&series) + &event(&change)));
        assert_eq!(runs(&calendar, "2027-01-01", 9, "%d/%R"), expected, "{removed}");
    }
}

#[test]
fn a_time_without_a_zone_is_in_that_of_the_start() {
    let text = "DTSTART;TZID=Asia/Tokyo:20270104T090000\nRRULE:FREQ=DAILY;UNTIL=20270107T080000\n\
                EXDATE:20270105T090000";
    assert_eq!(times(&berlin(text)), "01-04/09:00 01-06/09:00");
}
