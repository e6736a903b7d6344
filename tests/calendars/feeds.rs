//! Which days holiday feeds exclude, in the ways that their makers write them.

use actix_chime::{Calendar, CalendarEvent, CalendarEventKind::*, CalendarFile, Exclusions};
use jiff::civil::date;

use crate::*;

const GOOGLE: &str = include_str!("files/google_holidays.ics");
const APPLE: &str = include_str!("files/apple_holidays.ics");
const EXCHANGE: &str = include_str!("files/exchange.ics");
const THUNDERBIRD: &str = include_str!("files/thunderbird.ics");

#[track_caller]
fn daily(ics: &str, zone: &str) -> Calendar {
    let holidays = Exclusions::new().holidays(ics).unwrap();
    Calendar::new("0 9 * * *", zone).unwrap().except(holidays).unwrap()
}

/// The days of January 2027 without a run.
#[track_caller]
fn skipped(calendar: &Calendar) -> Vec<i8> {
    let runs = runs(calendar, "2026-12-30", 40, "%F");
    (1..=31).filter(|day| !runs.contains(&format!("2027-01-{day:02}"))).collect()
}

/// The same for a file, which must list just those.
#[track_caller]
fn excluded(ics: &str, zone: &str) -> Vec<i8> {
    let (file, skipped) = (CalendarFile::new(ics, zone).unwrap(), skipped(&daily(ics, zone)));
    let listed = file.holidays(date(2027, 1, 1), date(2027, 1, 31)).unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(|it| it.0.day())), skipped);
    skipped
}

fn warnings(ics: &str) -> Vec<String> {
    daily(ics, BERLIN).warnings().iter().map(ToString::to_string).collect()
}

#[test]
fn an_observance_is_a_working_day_in_any_language() {
    assert_eq!(excluded(GOOGLE, BERLIN), [1, 6, 8]);
    let by_category = event("DTSTART:20270111 | CATEGORIES:Family,Observances");
    assert_eq!(excluded(&(GOOGLE.to_owned() + &by_category), BERLIN), [1, 6, 8]);
}

#[test]
fn only_the_marked_days_of_a_feed_with_marks_are_off() {
    assert_eq!(excluded(APPLE, "Asia/Shanghai"), [4, 5]);
    assert_eq!(excluded(&[APPLE, GOOGLE].concat(), "Asia/Shanghai"), [1, 4, 5, 6, 8]);
}

/// 2 January is a Saturday.
#[test]
fn a_make_up_day_is_a_business_day() {
    let by_title =
        event("DTSTART:20270104 | DTEND:20270106") + &event("DTSTART:20270102 | SUMMARY:元旦 补班");
    for ics in [APPLE, &by_title] {
        let holidays = || Exclusions::new().holidays(ics).unwrap();
        let next =
            |calendar: Calendar, more| days(&calendar.except(more).unwrap(), "2027-01-01", 3);
        assert_eq!(next(berlin("0 9 * * *"), holidays().weekends()), "01-01 01-02 01-06");
        let second = Calendar::every_months(1).on_business_day(2).build(BERLIN).unwrap();
        assert_eq!(next(second, holidays()), "01-02 02-02 03-02");
        let moved = holidays().move_to_previous_business_day();
        assert_eq!(next(berlin("0 9 5 * *"), moved), "01-02 02-05 03-05");
        let closed = holidays().weekends().dates([date(2027, 1, 2)]);
        assert_eq!(next(berlin("0 9 * * *"), closed), "01-01 01-06 01-07");
    }
}

#[test]
fn events_are_chosen_by_title_or_category() {
    let file = CalendarFile::new(GOOGLE, BERLIN).unwrap();
    let kinds = Vec::from_iter(file.events().iter().map(CalendarEvent::kind));
    assert_eq!(kinds, [Holiday, Observance, Observance, Holiday, Holiday]);
    let among = |events: Vec<&CalendarEvent>| {
        let holidays = Exclusions::new().holidays_among(events).map_err(|it| it.to_string())?;
        Ok::<_, String>(skipped(&berlin("0 9 * * *").except(holidays).unwrap()))
    };
    let such_as =
        |keep: fn(&&CalendarEvent) -> bool| among(file.events().iter().filter(keep).collect());
    assert_eq!(such_as(|it| it.has_category(" regional")), Ok(vec![6]));
    assert_eq!(such_as(|it| it.title() != "Epiphany"), Ok(vec![1, 8]));
    assert_eq!(such_as(|it| it.description().contains("Bavaria, Sax")), Ok(vec![6]));
    assert!(such_as(|it| it.has_category("Regoinal")).unwrap_err().contains("no all-day events"));
    assert_eq!(among(vec![&file.event("kite day").unwrap().to_holiday()]), Ok(vec![4]));
}

#[test]
fn every_event_that_excludes_nothing_is_reported() {
    let said = |why, titles| format!("these events exclude nothing, because {why}: {titles}");
    let unmarked = said("the file does not mark them as days off", "`Kite Day` and `小寒`");
    assert_eq!(warnings(GOOGLE), [unmarked]);
    assert_eq!(excluded(THUNDERBIRD, BERLIN), [5]);
    let timed = said("they do not take whole days", "`Übergabe` and `Übergabe`");
    assert_eq!(warnings(THUNDERBIRD), [timed, said("they are to-dos", "`Order paper`")]);

    let holiday = event("DTSTART:20270101");
    assert_eq!(warnings(&holiday), [""; 0]);
    for lines in [
        "DTSTART:20270104T120000 | DTEND:20270106T000000",
        "DTSTART:20270104T000000 | DTEND:20270104T120000",
        "DTSTART:20270104T000000",
        "DTSTART:20270104T050000Z | DURATION:P1D",
        "DTSTART:20270103T230000Z | DURATION:P1D | RRULE:FREQ=WEEKLY",
        "DTSTART:20270104 | STATUS:CANCELLED",
        "DTSTART:20270104 | RRULE:FREQ=DAILY;UNTIL=20270103",
    ] {
        let ics = holiday.clone() + &event(&format!("SUMMARY:Other | {lines}")).repeat(6);
        assert_eq!(excluded(&ics, BERLIN), [1], "{lines}");
        assert!(warnings(&ics).concat().ends_with("`Other` and 2 more"), "{lines}");
    }
}

#[test]
fn a_whole_day_that_is_written_with_times_is_that_local_day() {
    const FLAG: &str = "X-MICROSOFT-CDO-ALLDAYEVENT:TRUE";
    for (zone, lines) in [
        (BERLIN, "DTSTART:20270104T000000 | DTEND:20270105T235900"),
        (BERLIN, "DTSTART:20270104T000000Z | DTEND:20270105T235959Z"),
        (BERLIN, "DTSTART;TZID=Asia/Tokyo:20270104T000000 | DURATION:PT48H"),
        (BERLIN, "DTSTART:20270103T230000Z | DTEND:20270105T230000Z"),
        (BERLIN, "DTSTART:20270103T230000Z | DTEND:20270105T225900Z"),
        (BERLIN, "DTSTART;VALUE=DATE:20270104 | DTEND:20270105T235959"),
        (BERLIN, "DTSTART:20270103T230000Z | DTEND:20270105T230000Z | FLAG"),
        (BERLIN, "DTSTART:20270104T080000 | DTEND:20270105T170000 | FLAG"),
        (BERLIN, "DTSTART;TZID=America/Los_Angeles:20270103T150000 | DURATION:P2D | FLAG"),
        ("UTC", "DTSTART:20270103T183000Z | DTEND:20270105T183000Z | FLAG"),
        ("UTC", "DTSTART:20270104T080000Z | DTEND:20270106T080000Z | FLAG"),
        ("UTC", "X-WR-TIMEZONE:Pacific/Auckland | DTSTART:20270103T110000Z | DURATION:P2D | FLAG"),
        // The same time of day in UTC, on either side of the date line.
        ("Pacific/Auckland", "DTSTART:20270103T110000Z | DTEND:20270105T110000Z | FLAG"),
        ("Pacific/Pago_Pago", "DTSTART:20270104T110000Z | DTEND:20270106T110000Z | FLAG"),
    ] {
        assert_eq!(excluded(&event(&lines.replace("FLAG", FLAG)), zone), [4, 5], "{zone}: {lines}");
    }
    let weekly =
        "DTSTART:20270103T230000Z | RRULE:FREQ=WEEKLY;BYDAY=MO;COUNT=3 | EXDATE:20270110T230000Z";
    assert_eq!(excluded(&event(&format!("{weekly} | {FLAG}")), BERLIN), [4, 18]);
}

#[test]
fn an_all_day_series_ends_on_its_last_local_day() {
    for (zone, until) in [
        (BERLIN, "20270105T230000Z"),
        (BERLIN, "20270106T225959Z"),
        (BERLIN, "20270106T000000Z"),
        (BERLIN, "20270106T235959Z"),
        (BERLIN, "20270106T000000"),
        ("UTC", "20270105T150000Z"),
        ("UTC", "20270107T045959Z"),
        ("Pacific/Auckland", "20270105T110000Z"),
        ("America/New_York", "20270106T050000Z"),
        ("America/New_York", "20270107T045959Z"),
        ("America/New_York", "20270106T000000Z"),
    ] {
        let ics = event(&format!("DTSTART;VALUE=DATE:20270104 | RRULE:FREQ=DAILY;UNTIL={until}"));
        assert_eq!(excluded(&ics, zone), [4, 5, 6], "{zone}: {until}");
        let schedule = Calendar::new(&ics, zone).unwrap();
        assert_eq!(days(&schedule, "2027-01-01", 9), "01-04 01-05 01-06", "{zone}: {until}");
    }
    assert_eq!(excluded(EXCHANGE, "America/Lima"), [4, 12, 18]);
}

#[test]
fn a_holiday_in_a_calendars_own_text_ends_on_the_date_that_is_written() {
    let holiday =
        "DTSTART;VALUE=DATE:20270104 DURATION:P1D RRULE:FREQ=DAILY;UNTIL=20270105T230000Z";
    assert_eq!(skipped(&berlin(&format!("0 9 * * *\nEXCEPT-EVENT:{holiday}"))), [4, 5]);
}

#[test]
fn untidiness_changes_nothing() {
    for lines in [
        "RRULE:",
        "RRULE: | EXDATE: | RDATE;VALUE=DATE: | DTEND: | DURATION: | RECURRENCE-ID: | EXRULE:",
        "DTSTART;VALUE=DATE;:20270104",
        "DTEND;TZID=:20270105",
        "DESCRIPTION:A line break | that was not escaped | Note: and | Duration one day",
        "RRULE:FREQ=YEARLY;COUNT=1;X-EVOLUTION-ENDDATE=20270104",
    ] {
        let ics = event(&format!("DTSTART;VALUE=DATE:20270104 | {lines}"));
        assert_eq!(excluded(&ics, BERLIN), [4], "{lines}");
        assert_eq!(days(&berlin(&ics), "2027-01-01", 2), "01-04", "{lines}");
    }
    assert_eq!(daily(&EXCHANGE.replace("\r\n", " \t\n"), BERLIN), daily(EXCHANGE, BERLIN));
    let broken = event("DTSTART:20270104 | SUMMARY:Closed | EXDATE 20270104");
    assert!(refusal(&broken).starts_with("line 4: expected NAME:VALUE"));
}

#[test]
fn titles_survive_encodings_and_folds() {
    let text = event("DTSTART:20270104 | SUMMARY:Büro");
    let (before, after) = text.as_bytes().split_at(text.find('ü').unwrap() + 1);
    let utf_16 = |unit: fn(u16) -> [u8; 2]| {
        Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(unit))
    };
    for bytes in [
        [before, b"\r\n ", after].concat(),
        text.chars().map(|c| c as u8).collect(),
        utf_16(u16::to_le_bytes),
        utf_16(u16::to_be_bytes),
        format!("{}\u{feff}{text}", event("DTSTART:20270105")).into_bytes(),
    ] {
        assert_eq!(
            CalendarFile::new(bytes, BERLIN).unwrap().event("BÜRO").unwrap().title(),
            "Büro"
        );
    }
}
