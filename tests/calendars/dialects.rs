//! Patterns that were written for other schedulers.

use std::sync::{Arc, Mutex};

use actix_chime::{
    Calendar, Cron,
    Dialect::{self, *},
};

use crate::*;

#[track_caller]
fn read(text: &str, dialect: Option<Dialect>) -> Calendar {
    match dialect {
        Some(dialect) => Calendar::with_dialect(text, "UTC", dialect).unwrap(),
        None => Calendar::new(text, "UTC").unwrap(),
    }
}

/// 2027 begins on a Friday.
#[test]
fn each_dialect_has_its_own_days() {
    for (dialect, text, expected) in [
        (None, "0 17 */1 * 1-5", "01-01 01-04 01-05"),
        (None, "0 17 13 * */1", "01-13 02-13 03-13"),
        (Some(Crontab), "0 17 */1 * 1-5", "01-01 01-04 01-05"),
        (Some(Crontab), "0 1 */2 * MON", "01-11 01-25 02-01"),
        (Some(Crontab), "0 1 1-31/2 * MON", "01-01 01-03 01-04"),
        (Some(Crontab), "0 1 1-7 * */7", "01-03 02-07 03-07"),
        (Some(Chime), "0 10 10 ? * 2-6", "01-01 01-02 01-05"),
        (Some(Quartz), "0 10 10 ? * 2-6", "01-01 01-04 01-05"),
        (Some(Chime), "0 15 10 ? * 6L", "01-30 02-27 03-27"),
        (Some(Quartz), "0 15 10 ? * 6L", "01-29 02-26 03-26"),
        (Some(Quartz), "0 0 1 ? * 6#3", "01-15 02-19 03-19"),
        (Some(Quartz), "0 0 1 ? * L", "01-02 01-09 01-16"),
        (Some(Quartz), "0 0 1 ? * 7-1", "01-02 01-03 01-09"),
        (Some(Quartz), "0 0 1 ? * 2/2", "01-01 01-04 01-06"),
        (Some(Quartz), "0 0 1 /10 * ?", "01-01 01-11 01-21"),
        (Some(Quartz), "0 0 1 ? * MON-WED/2", "01-04 01-05 01-06"),
        (Some(Spring), "0 0 12 1-7 * MON", "01-04 02-01 03-01"),
        (Some(Spring), "0 0 1 * * */2", "01-01 01-03 01-04"),
        (Some(Spring), "0 0 1 * * 0/2", "01-02 01-03 01-05"),
        (Some(Spring), "0 0 1 * * SUN-TUE", "01-03 01-04 01-05"),
        (Some(Spring), "0 0 1 ? * 5L", "01-29 02-26 03-26"),
        (Some(Aws), "0 18 ? * 2-6 *", "01-01 01-04 01-05"),
        (None, "cron(0 18 ? * MON-FRI *)", "01-01 01-04 01-05"),
        (None, " Cron ( 0 18 ? * 3#2 2027 ) ", "01-12 02-09 03-09"),
    ] {
        assert_eq!(days(&read(text, dialect), "2027-01-01", 3), expected, "{text} in {dialect:?}");
    }
    let years = |dialect| runs(&read("0 0 0 1 1 ? */4", dialect), "2027-01-01", 2, "%Y");
    assert_eq!([years(Some(Chime)), years(Some(Quartz))], ["2028 2032", "2030 2034"]);

    let in_2027 = |dialect| {
        let runs = read("0 0 12 1-7 * MON", dialect).runs_after(at("2027-01-01"));
        runs.take_while(|run| run.year() == 2027).count()
    };
    assert_eq!([in_2027(Some(Chime)), in_2027(Some(Spring))], [124, 12]);
}

#[test]
fn forms_that_many_schedulers_have_are_read() {
    for (text, expected) in [
        ("0 22-1 * * *", "01/01:00 01/22:00 01/23:00 02/00:00"),
        ("0 22-3/2 * * *", "01/02:00 01/22:00 02/00:00 02/02:00"),
        ("0 1 * * FRI-MON", "01/01:00 02/01:00 03/01:00 04/01:00"),
        ("0 1 30-1 dec-jan *", "01/01:00 30/01:00 31/01:00 01/01:00"),
        ("0 1 L-3 * *", "28/01:00 25/01:00 28/01:00 27/01:00"),
        ("0 1 L-3W * *", "28/01:00 25/01:00 29/01:00 27/01:00"),
        ("0 1 L-30 * *", "01/01:00 01/01:00 01/01:00 01/01:00"),
        ("0 1 * January Sunday,Tues", "03/01:00 05/01:00 10/01:00 12/01:00"),
        ("rate(15 minutes)", "01/00:22 01/00:37 01/00:52 01/01:07"),
        ("RATE( 1 Day )", "02/00:07 03/00:07 04/00:07 05/00:07"),
        ("@every 1h30m", "01/01:37 01/03:07 01/04:37 01/06:07"),
        ("TZ=Asia/Tokyo @daily", "02/00:00 03/00:00 04/00:00 05/00:00"),
    ] {
        let cron = Cron::new(text, "UTC").unwrap();
        assert_eq!(runs(&cron.into(), "2027-01-01T00:07", 4, "%d/%R"), expected, "{text}");
    }
    assert_eq!(Cron::new("\u{feff}tz=asia/tokyo @daily", BERLIN).unwrap().zone(), "Asia/Tokyo");
    let before = read("@every 90m", None).runs_before(at("2027-01-01")).next().unwrap();
    assert_eq!(before.timestamp(), at("2026-12-31T22:30"));
}

#[test]
fn a_pattern_that_dialects_disagree_about_is_refused_with_each_meaning() {
    for (text, expected) in [
        ("0 10 10 ? * 2-6", "in quartz it means \"at 10:10, Monday to Friday\"; in spring"),
        ("0 15 10 ? * 6L", "in chime it means \"at 10:15, on the last Saturday"),
        ("0 0 0 1 1 ? */4", "in quartz"),
        ("0 0 12 1-7 * MON", "in spring it means \"at 12:00, on the 1st to 7th of the month, but"),
        ("0 0 12 * * */2", "in spring"),
        // Quartz agrees with us here, and Spring does not.
        ("0 0 12 ? * */2", "in spring"),
        ("0 0 1 ? JAN/3 *", "in quartz it means \"at 01:00, every day, in January\""),
        ("0 0 */2 * MON", "in crontab"),
    ] {
        let mut refusals = vec![
            Cron::new(text, BERLIN).unwrap_err().to_string(),
            text.parse::<Cron>().unwrap_err().to_string(),
            refusal(text),
            format!("{text}\nEXCEPT:2027-01-01").parse::<Calendar>().unwrap_err().to_string(),
        ];
        #[cfg(feature = "serde")]
        {
            use actix_chime::{Repeating, When};
            use serde_json::{from_value, json};

            let errors = [
                from_value::<Cron>(json!(text)).err(),
                from_value::<Cron>(json!({ "pattern": text })).err(),
                from_value::<Calendar>(json!(text)).err(),
                from_value::<When<Repeating>>(json!({ "cron": text })).err(),
                from_value::<When<Repeating>>(json!({ "calendar": text })).err(),
            ];
            refusals.extend(errors.map(|it| it.expect(text).to_string()));
        }
        refusals.retain(|it| !it.contains(expected) || !it.contains("Name its dialect"));
        assert!(refusals.is_empty(), "{text}: {refusals:?}");
        assert_eq!(read(text, Some(Chime)).to_string(), format!("CRON_DIALECT=chime {text}"));
    }
}

#[test]
fn a_pattern_that_needs_no_dialect_has_the_same_runs_in_each() {
    let (mut accepted, mut refused) = (0, 0);
    for days in ["*", "?", "*/1", "*/2", "1-7", "L", "15W"] {
        for weekdays in
            ["*", "?", "*/1", "*/2", "MON", "2-6", "MON-FRI/2", "5L", "FRI#2", "SUN-TUE"]
        {
            for (second, year) in [("", ""), ("0", ""), ("0", "*"), ("0", "*/4")] {
                let text = format!("{second} 0 9 {days} * {weekdays} {year}");
                let named = [Crontab, Quartz, Spring, Aws, Chime].into_iter();
                let named = named.filter_map(|it| Calendar::with_dialect(&text, "UTC", it).ok());
                let runs = |it: Calendar| runs(&it, "2027-01-01", 40, "%F");
                let mut meanings = Vec::from_iter(named.map(runs));
                meanings.dedup();
                match Calendar::new(&text, "UTC") {
                    Ok(calendar) => {
                        assert_eq!(meanings, [runs(calendar)], "{text}");
                        accepted += 1;
                    }
                    Err(why) => refused += usize::from(why.to_string().contains("disagree")),
                }
            }
        }
    }
    assert!(accepted > 100 && refused > 40, "{accepted} accepted, {refused} refused");
}

#[derive(Clone, Default)]
struct Lines(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_warning_is_logged_once() {
    let log = Lines::default();
    let writer = log.clone();
    // A subscriber for this thread alone can miss an event that another thread has seen first.
    tracing_subscriber::fmt().with_writer(move || writer.clone()).init();
    for text in ["7 7 7 ? * MON/2", " 7 7 7 ? * mon/2\n", "7 7 7 ? * TUE/2", "7 7 7 ? * MON/2"] {
        assert_eq!(read(text, Some(Quartz)).warnings().len(), 1);
    }
    let log = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    assert_eq!(log.lines().filter(|it| it.contains("WARN") && it.contains("7 7 7 ?")).count(), 2);
}

#[test]
fn foreign_text_is_refused_as_what_it_is() {
    for (text, dialect, expected) in [
        ("H 2 * * *", None, "give the schedule `jitter`"),
        ("H/15 H(0-7) * * *", None, "Jenkins"),
        ("*-*-* 02:15:00", None, "looks like a systemd calendar event"),
        ("Mon..Fri 09:00", None, "systemd"),
        ("weekly", None, "systemd"),
        ("30 3 * * * root /bin/job", None, "a line of a crontab file; leave out the user"),
        ("30 3 * * * monitor.sh --at 02:15 --and more", Some(Crontab), "from `monitor.sh` on"),
        ("0 0 * * * backup", None, "crontab file"),
        ("0 0 * * * # nightly", None, "crontab file"),
        ("@daily /bin/job", None, "crontab file"),
        ("0 0 12 * * MONDAYS", None, "day-of-week field `MONDAYS`"),
        ("0 18 ? * MON-FRI *", None, "looks like an AWS pattern"),
        ("at(2027-01-01T00:00:00)", None, "`Schedule::at`"),
        ("FREQ=DAILY", None, "`Calendar::new`"),
        ("rate(5 weeks)", None, "the rate `5 weeks` is not understood"),
        ("rate(0 minutes)", None, "from 1 second to 500 years"),
        ("rate(99999999999999999 days)", None, "from 1 second to 500 years"),
        ("@every 1500ms", None, "a whole number of seconds"),
        ("@every 1M", None, "could be months or minutes"),
        ("@every -5m", None, "from 1 second"),
        ("@every", None, "the like of `90s`"),
        ("0 0 0 * * *", Some(Crontab), "expected crontab's 5 fields, but found 6"),
        ("0 0 * * *", Some(Spring), "Spring's 6 fields"),
        ("0 0 0 1 * MON", Some(Quartz), "must be `?`"),
        ("cron(0 0 * * * *)", None, "must be `?`"),
        ("0 0 0 ? * 0", Some(Quartz), "out of range (1 to 7)"),
        ("cron(0 0 ? * 3#1,6#3 *)", None, "cannot be part of a list"),
        ("cron(0 0 ? * 2 *)", Some(Spring), "in the aws dialect, and not in spring"),
        ("CRON_DIALECT=fcron @daily", None, "unknown dialect `fcron`"),
        ("TZ=UTC CRON_TZ=Asia/Tokyo @daily", None, "names its zone twice"),
    ] {
        let read = dialect.map_or_else(|| text.parse(), |it| Cron::with_dialect(text, "UTC", it));
        let refusal = read.expect_err(text).to_string();
        assert!(refusal.contains(expected), "{text}: {refusal}");
    }
}

#[test]
fn a_dialect_survives_text_and_serde() {
    for (dialect, pattern, text) in [
        (Crontab, "0 1 */2 * 1", "CRON_DIALECT=crontab CRON_TZ=Europe/Berlin 0 1 */2 * 1"),
        (Quartz, "0 0 1 ? * 2", "CRON_DIALECT=quartz CRON_TZ=Europe/Berlin 0 0 1 ? * 2"),
        (Spring, "@daily", "CRON_DIALECT=spring CRON_TZ=Europe/Berlin @daily"),
        (Aws, "0 1 ? * 2 *", "CRON_TZ=Europe/Berlin cron(0 1 ? * 2 *)"),
    ] {
        let cron = Cron::with_dialect(pattern, BERLIN, dialect).unwrap();
        assert_eq!((cron.dialect(), &*cron.to_string()), (Some(dialect), text));
        assert_eq!(text.parse().as_ref(), Ok(&cron));
        assert_ne!(Cron::new(pattern, BERLIN).as_ref(), Ok(&cron));
        #[cfg(feature = "serde")]
        for value in [
            serde_json::to_value(&cron).unwrap(),
            serde_json::json!({"pattern": pattern, "zone": BERLIN, "dialect": dialect}),
        ] {
            assert_eq!(serde_json::from_value::<Cron>(value).unwrap(), cron);
        }
    }
}
