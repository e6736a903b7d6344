//! Zones that a file defines, against the time zone database; and a zone after a cron pattern.

use actix_chime::{Calendar, Cron};

use crate::*;

/// Each part is its two offsets, its start and its other lines, with spaces between.
fn defined(name: &str, parts: &[&str]) -> String {
    let part = |part: &&str| {
        let mut words = part.split(' ');
        let named = ["TZOFFSETFROM:", "TZOFFSETTO:", "DTSTART:"]
            .map(|it| it.to_owned() + words.next().unwrap());
        let lines = Vec::from_iter(named.into_iter().chain(words.map(String::from))).join("\n");
        format!("BEGIN:STANDARD\n{}\nEND:STANDARD\n", lines.replace("YEARLY", "RRULE:FREQ=YEARLY"))
    };
    format!(
        "BEGIN:VTIMEZONE\nTZID:{name}\n{}END:VTIMEZONE\n",
        String::from_iter(parts.iter().map(part))
    )
}

/// Every half hour of the night, when clocks change.
fn nights(zone: &str, year: i16) -> String {
    let rule = "RRULE:FREQ=DAILY;BYHOUR=0,1,2,3,23;BYMINUTE=0,30";
    event(&format!("DTSTART;TZID={zone}:{year}0101T000000 | {rule}"))
}

#[test]
fn a_defined_zone_has_the_runs_of_the_real_one() {
    let new_york = [
        "-0500 -0400 19870405T020000 YEARLY;BYMONTH=4;BYDAY=1SU;UNTIL=20060402T070000Z",
        "-0400 -0500 19671029T020000 YEARLY;BYMONTH=10;BYDAY=-1SU;UNTIL=20061029T060000Z",
        "-0500 -0400 20070311T020000 YEARLY;BYMONTH=3;BYDAY=SU;BYMONTHDAY=8,9,10,11,12,13,14",
        "-0400 -0500 20071104T020000 YEARLY;BYMONTH=11;BYDAY=SU;BYSETPOS=1",
    ];
    let lord_howe = [
        "+1100 +1030 16010101T020000 YEARLY;BYMONTH=4;BYDAY=1SU",
        "+1030 +1100 16010101T020000 YEARLY;BYMONTH=10;BYDAY=1SU",
    ];
    let jerusalem = [
        "+0200 +0300 20130329T020000 YEARLY;BYMONTH=3;BYDAY=FR;BYMONTHDAY=23,24,25,26,27,28,29",
        "+0300 +0200 20131027T020000 YEARLY;BYMONTH=10;BYDAY=-1SU",
    ];
    let baghdad = [
        "+0300 +0400 19910401T030000 YEARLY;BYMONTH=4;BYMONTHDAY=1",
        "+0400 +0300 19911001T040000 YEARLY",
    ];
    let sao_paulo = [
        "-0300 -0200 20171015T000000 RDATE:20181104T000000",
        "-0200 -0300 20180218T000000 RDATE:20190217T000000",
    ];
    // The years are past, so that no government can change them.
    for (real, year, parts) in [
        ("America/New_York", 2005, &new_york[..]),
        ("America/New_York", 2020, &new_york),
        ("Australia/Lord_Howe", 2020, &lord_howe),
        ("Asia/Jerusalem", 2020, &jerusalem),
        ("Asia/Baghdad", 2000, &baghdad),
        ("America/Sao_Paulo", 2018, &sao_paulo),
        ("Asia/Kathmandu", 2020, &["+0545 +0545 16010101T000000"]),
    ] {
        let own = berlin(&(defined("Ours", parts) + &nights("ours", year)));
        let again: Calendar = own.to_string().parse().unwrap();
        let runs = |it: &Calendar| {
            let runs = it.runs_after(Timestamp::MIN).take_while(|run| run.year() < year + 4);
            Vec::from_iter(runs.map(|run| run.timestamp()))
        };
        assert!(again == own && runs(&again) == runs(&berlin(&nights(real, year))), "{real}");
    }
}

#[test]
fn the_database_wins_unless_the_name_is_a_mere_abbreviation() {
    let summer = |name: &str, parts| {
        runs(&berlin(&(defined(name, parts) + &nights(name, 2027))), "2027-07-01", 1, "%z")
    };
    let eastern = [
        "-0500 -0400 20070311T020000 YEARLY;BYMONTH=3;BYDAY=2SU",
        "-0400 -0500 20071104T020000 YEARLY;BYMONTH=11;BYDAY=1SU",
    ];
    assert_eq!([summer("Asia/Tokyo", &eastern), summer("EST", &eastern)], ["+0900", "-0400"]);
}

#[test]
fn a_definition_that_cannot_be_followed_is_refused() {
    let summer = "+0100 +0200 20000326T020000 YEARLY;BYMONTH=3;BYDAY=-1SU";
    for (parts, expected) in [
        (&[][..], "a zone without an offset"),
        (
            &["+1 +0100 20000101T000000"],
            "TZOFFSETFROM must be an offset such as +0100, but is `+1`",
        ),
        (&["+0100 +0100 20000101T000000 RRULE:FREQ=SECONDLY"], "not YEARLY"),
        (&[summer, "+0200 +0100 20001001T030000 YEARLY;INTERVAL=2"], "two changes a year"),
        (
            &["+0200 +0100 20001001T030000 YEARLY;BYDAY=MO;COUNT=99999"],
            "more than 2000 clock changes",
        ),
    ] {
        let refusal = refusal(&(defined("Ours", parts) + &nights("Ours", 2027)));
        assert!(refusal.contains("VTIMEZONE `Ours`") && refusal.contains(expected), "{refusal}");
    }
}

#[test]
fn a_zone_may_follow_a_pattern() {
    for (text, pattern, zone) in [
        ("0 17 * * * America/Chicago", "0 17 * * *", "America/Chicago"),
        ("0 0 17 * * MON\tus/central \r\n", "0 0 17 * * MON", "America/Chicago"),
        ("@daily Asia/Tokyo", "@daily", "Asia/Tokyo"),
        ("0 17 * * * UTC", "0 17 * * *", "UTC"),
        ("0 17 * * SAT Singapore", "0 17 * * SAT", "Asia/Singapore"),
    ] {
        assert_eq!(berlin(text), Cron::new(pattern, zone).unwrap().into(), "{text}");
    }
    for (text, expected) in [
        ("0 17 * * * America/Chicgo", "unknown time zone `America/Chicgo`"),
        ("0 17 * * * +09:00", "unknown time zone `+09:00`"),
        ("TZ=UTC 0 17 * * * Asia/Tokyo", "names its zone twice"),
        ("0 17 * * * bin/job", "a line of a crontab file"),
    ] {
        assert!(refusal(text).contains(expected), "{text}: {}", refusal(text));
    }
}
