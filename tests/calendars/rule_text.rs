//! Recurrences as calendars export them, and as people type them.

use actix_chime::Calendar;

use crate::*;

const FORTNIGHTLY: &str =
    "DTSTART;TZID=Europe/Berlin:20270316T090000\nRRULE:FREQ=WEEKLY;INTERVAL=2";

const EXPORT: &str = "\
BEGIN:VCALENDAR\r
VERSION:2.0\r
BEGIN:VTIMEZONE\r
TZID:W. Europe Standard Time\r
BEGIN:STANDARD\r
DTSTART:16010101T030000\r
RRULE:FREQ=YEARLY;BYDAY=-1SU;BYMONTH=10\r
END:STANDARD\r
END:VTIMEZONE\r
BEGIN:VEVENT\r
UID:review\r
DESCRIPTION;ALTREP=\"cid:a;b\":It said\r
 RRULE:FREQ=DAILY once. We may\r
  move: ask first\r
DTSTART;TZID=\"W. Europe Standard Time\":20270316T090000\r
DTEND;TZID=\"W. Europe Standard Time\":20270316T100000\r
RRULE:FREQ=WEEKLY;INTER\r
\tVAL=2;COUNT=6\r
EXDATE:20270330T070000Z\r
BEGIN:VALARM\r
DURATION:PT5M\r
END:VALARM\r
END:VEVENT\r
BEGIN:VEVENT\r
UID:review\r
RECURRENCE-ID;TZID=Europe/Berlin:20270413T090000\r
DTSTART;TZID=Europe/London:20270414T100000\r
END:VEVENT\r
BEGIN:VEVENT\r
UID:review\r
RECURRENCE-ID:20270427T070000Z\r
DTSTART;TZID=Europe/Berlin:20270427T090000\r
SUMMARY:Only the title is new\r
END:VEVENT\r
BEGIN:VEVENT\r
UID:review\r
RECURRENCE-ID:20270511T070000Z\r
STATUS:CANCELLED\r
END:VEVENT\r
END:VCALENDAR\r
";

#[test]
fn an_exported_event_is_read_with_its_changed_occurrences() {
    let expected = "03-16/09:00 04-14/11:00 04-27/09:00 05-25/09:00";
    assert_eq!(runs(&EXPORT.parse().unwrap(), "2027-01-01", 9, "%m-%d/%R"), expected);
}

#[test]
fn spelling_changes_nothing() {
    for text in [
        "\u{feff}dtstart;tzid=europe/berlin:20270316t090000\r\nrrule:freq=weekly;interval=2\r\n",
        "RRULE:INTERVAL=2; FREQ=WEEKLY;WKST=MO;\r\rDTSTART;VALUE=DATE-TIME:20270316T090000  ",
        "\n    DTSTART:20270316T090000\n    RRULE:FREQ=WEEKLY;\n     INTERVAL=2\n",
        "DTSTART:20270316T090000\n RRULE:FREQ=WEEKLY;INTERVAL=2;UNTIL=99991231T235959Z",
        "DTSTART:2027-03-16T09:00 RRULE:FREQ=WEEKLY;INTERVAL=02",
        "SUMMARY:Review\nDTSTART:20270316T090000\nFREQ=WEEKLY;INTERVAL=2",
        "DTSTART;TZID=/mozilla.org/20050126_1/Europe/Berlin:20270316T090000\nFREQ=WEEKLY;INTERVAL=2",
    ] {
        assert_eq!(berlin(text).to_string(), FORTNIGHTLY, "{text:?}");
        assert_eq!(berlin(text).warnings(), []);
    }
}

#[test]
fn dates_are_added_and_removed() {
    let times = |text: &str| runs(&berlin(text), "2020-01-01", 5, "%m-%d/%R");
    let with = |lines| times(&format!("{FORTNIGHTLY};COUNT=3\n{lines}"));
    assert_eq!(with("EXDATE:20270316T090000,20270413T070000Z"), "03-30/09:00");
    assert_eq!(
        with("EXDATE;VALUE=DATE:20270330\nEXDATE:20270316T090001"),
        "03-16/09:00 04-13/09:00"
    );
    assert_eq!(
        with("RDATE;VALUE=PERIOD:20270101T100000Z/PT1H,20270330T070000Z/PT1H\nRDATE:20270501"),
        "01-01/11:00 03-16/09:00 03-30/09:00 04-13/09:00 05-01/09:00"
    );
    assert_eq!(with("RDATE:20270101T100000\nEXDATE:20270101,20270316,20270330"), "04-13/09:00");
    assert_eq!(times("DTSTART:20270316T090000\nRDATE:20270317T100000"), "03-16/09:00 03-17/10:00");
    assert_eq!(times("DTSTART:20270316\nRRULE:FREQ=DAILY;COUNT=2"), "03-16/00:00 03-17/00:00");
}

#[test]
fn until_includes_its_own_time_or_day() {
    for until in ["20270330", "20270330T090000", "20270330T070000Z"] {
        let rule = berlin(&format!("{FORTNIGHTLY};UNTIL={until}"));
        assert_eq!(days(&rule, "2027-01-01", 9), "03-16 03-30", "{until}");
    }
    assert_eq!(
        days(&berlin(&format!("{FORTNIGHTLY};UNTIL=20270330T065959Z")), "2027-01-01", 9),
        "03-16"
    );
}

#[test]
fn a_rule_that_may_not_mean_what_it_seems_to_is_refused() {
    for (text, expected) in [
        ("DTSTART;VALUE=DATE:20270316\nRRULE:FREQ=DAILY;BYHOUR=9", "give DTSTART a time"),
        ("DTSTART:20270316T090000\nRRULE:FREQ=YEARLY;BYWEEKNO=20", "add a BYDAY"),
        ("BEGIN:VEVENT\nSTATUS:CANCELLED\nDTSTART:20270316\nEND:VEVENT", "marked as cancelled"),
        ("DTSTART:20270316T090000Z\nEXDATE:20270317T090000\nFREQ=DAILY", "or in Europe/Berlin"),
    ] {
        assert!(refusal(text).contains(expected), "{}", refusal(text));
    }
}

#[test]
fn refusals_name_the_line_and_the_cause() {
    for (lines, expected) in [
        ("RRULE:FREQ=FORTNIGHTLY", "line 2: FREQ must be SECONDLY"),
        ("RRULE:INTERVAL=2", "without FREQ"),
        ("RRULE:FREQ=DAILY;INTERVAL=0", "INTERVAL must be from 1 to 1000000, but is `0`"),
        ("RRULE:FREQ=DAILY;COUNT=99999999999999999999", "COUNT must be from 1 to 1000000"),
        ("RRULE:FREQ=DAILY;COUNT=2;UNTIL=20280101", "COUNT together with UNTIL"),
        ("RRULE:FREQ=DAILY;BYDAY=MO;BYDAY=TU", "BYDAY is given more than once"),
        ("RRULE:FREQ=DAILY;BYDAY=MON", "BYDAY must be a weekday"),
        ("RRULE:FREQ=MONTHLY;BYDAY=0MO", "BYDAY must be a weekday"),
        ("RRULE:FREQ=MONTHLY;BYMONTHDAY=1,,2", "BYMONTHDAY must be from 1 to 31 or from -1 to -31"),
        ("RRULE:FREQ=WEEKLY;BYDAY=2TU", "a number in BYDAY unless"),
        ("RRULE:FREQ=WEEKLY;BYMONTHDAY=1", "BYMONTHDAY when FREQ is WEEKLY"),
        ("RRULE:FREQ=MONTHLY;BYYEARDAY=1", "BYYEARDAY when"),
        ("RRULE:FREQ=MONTHLY;BYWEEKNO=1", "BYWEEKNO unless"),
        ("RRULE:FREQ=MONTHLY;BYSETPOS=1", "BYSETPOS without"),
        ("RRULE:FREQ=YEARLY;BYEASTER=0", "unknown rule part `BYEASTER`"),
        ("RRULE:FREQ=DAILY\nRRULE:FREQ=WEEKLY", "line 3: RRULE is given more than once"),
        ("RRULE:FREQ=DAILY\nEXRULE:FREQ=WEEKLY", "line 3: EXRULE"),
        ("RRULE:FREQ=WEEKLY;\nBYDAY=MO", "line 3: expected NAME:VALUE"),
        ("RULE:FREQ=DAILY", "line 2: unknown property `RULE`"),
        ("EXDATE:20270316T1:2:30", "line 2: expected a date"),
        ("EXDATE:2027-1-011", "line 2: expected a date"),
        ("EXDATE:20270230T090000", "line 2: expected a date"),
        ("EXDATE:20270316T090000+0100", "line 2: expected a date"),
        ("RDATE:60000101T090000", "outside the years 1 to 5000"),
        ("RDATE;TZID=Mars/Olympus:20270101T090000", "line 2: unknown time zone `Mars/Olympus`"),
        ("EXDATE:20270316T090000", "every occurrence is excluded"),
    ] {
        let refusal = refusal(&format!("DTSTART:20270316T090000\n{lines}"));
        assert!(refusal.contains(expected), "{lines}: {refusal}");
    }
    assert!(refusal("FREQ=DAILY").starts_with("DTSTART is missing"));
    assert!(refusal(&EXPORT.replace("END:VCALENDAR", "")).contains("cut short"));
    assert!(refusal(&EXPORT.replace("RECURRENCE-ID", "X-ID")).contains("one event, but found 4"));
    assert!(refusal(&EXPORT.replace("ID:2027", "ID;RANGE=THISANDFUTURE:2027")).contains("RANGE"));
}

#[test]
fn limits_hold_and_can_be_reached() {
    let dates = |count| {
        let days = jiff::civil::date(2027, 1, 1).series(jiff::Span::new().days(2)).take(count);
        let lines = days.map(|day| format!("\nEXDATE:{}T090000", day.strftime("%Y%m%d")));
        format!("DTSTART:20270101T090000\nRRULE:FREQ=DAILY;INTERVAL=2{}", String::from_iter(lines))
    };
    assert_eq!(runs(&berlin(&dates(10_000)), "2027-01-01", 1, "%F"), "2081-10-04");
    assert!(refusal(&dates(10_001)).contains("more than 10000 RDATE and EXDATE values"));
    assert!(refusal(&format!("{FORTNIGHTLY};BYHOUR={}1", "1,".repeat(1100))).contains("is 2048"));
    assert!(refusal(&format!("{FORTNIGHTLY}{}", " ".repeat(5 << 20))).contains("is 4194304"));

    let million = berlin("DTSTART:20270101T000000\nRRULE:FREQ=SECONDLY;COUNT=1000000");
    let last = million.runs_before(Timestamp::MAX).next().unwrap();
    assert_eq!(last.datetime().to_string(), "2027-01-12T13:46:39");
}

#[test]
fn what_could_not_be_read_again_as_it_is_printed_is_refused() {
    let mut rule = String::from("FREQ=YEARLY;UNTIL=20990101T0900;BYYEARDAY=1");
    rule.extend((100..=366).map(|day| format!(",{day}")));
    rule.extend((100..287).map(|day| format!(",-{day}")));
    assert_eq!(rule.len(), 2046);
    assert!(refusal(&format!("DTSTART:20270101\nRRULE:{rule}")).contains("2049 bytes long"));

    let aws = format!("0{} 9 * * ? *", ",0".repeat(250));
    let refusal = Calendar::with_dialect(&aws, "UTC", actix_chime::Dialect::Aws).unwrap_err();
    assert!(refusal.to_string().contains("517 bytes long"), "{refusal}");
}

#[test]
fn an_end_that_its_zone_puts_at_the_end_of_time_is_no_end() {
    let read =
        |end| Calendar::new(&format!("DTSTART:20270101 RRULE:FREQ=DAILY{end}"), "America/Lima");
    assert_eq!(read(";UNTIL=50001229T230000").unwrap(), read("").unwrap());
}

#[cfg(feature = "serde")]
#[test]
fn serde_keeps_all_of_a_calendar() {
    use serde_json::{from_value, json, to_value};

    let calendar = berlin(FORTNIGHTLY).except("2027-03-30".parse().unwrap()).unwrap();
    let text = json!(format!("{FORTNIGHTLY}\nEXCEPT:2027-03-30"));
    assert_eq!(to_value(&calendar).unwrap(), text);
    assert_eq!(from_value::<Calendar>(text).unwrap(), calendar);
    assert!(
        from_value::<Calendar>(json!("FREQ=DAILY")).unwrap_err().to_string().contains("DTSTART")
    );
}
