//! What cron patterns mean, and which are refused.

use std::collections::HashSet;

use actix_chime::{Cron, CronError};
use jiff::Timestamp;

const BERLIN: &str = "Europe/Berlin";

/// Reads a UTC time given to the day, minute or second.
fn at(text: &str) -> Timestamp {
    let time = if text.contains('T') { "" } else { "T00:00" };
    format!("{text}{time}Z").parse().unwrap()
}

/// Asserts that the runs after `after` begin with those listed, all in UTC.
#[track_caller]
fn assert_runs(pattern: &str, zone: &str, after: &str, expected: &str) {
    let expected: Vec<_> = expected.split(' ').map(at).collect();
    let runs = Cron::new(pattern, zone).unwrap().runs_after(at(after)).take(expected.len());
    assert_eq!(runs.map(|run| run.timestamp()).collect::<Vec<_>>(), expected, "{pattern}");
}

#[test]
fn fixed_times_run_once_at_the_end_of_a_missing_hour() {
    let after = "2027-03-27T12:00";
    assert_runs("30 2 * * *", BERLIN, after, "2027-03-28T01:00 2027-03-29T00:30");
    assert_runs("0,20,40 2,3 * * *", BERLIN, after, "2027-03-28T01:00 2027-03-28T01:20");
    assert_runs("30 2,14 * * *", BERLIN, "2027-03-28", "2027-03-28T01:00 2027-03-28T12:30");
    assert_runs("30 2 * * *", BERLIN, "2027-03-28T00:59:59.9", "2027-03-28T01:00");
}

#[test]
fn fixed_times_run_once_in_a_repeated_hour() {
    assert_runs("30 2 * * *", BERLIN, "2027-10-31", "2027-10-31T00:30 2027-11-01T01:30");
    assert_runs("30 2 * * *", BERLIN, "2027-10-31T01:10", "2027-11-01T01:30");
}

#[test]
fn wildcards_and_steps_follow_real_time() {
    for pattern in ["30 * * * *", "30 0/1 * * *", "30 1-4/1 * * *"] {
        let autumn = "2027-10-31T00:30 2027-10-31T01:30 2027-10-31T02:30";
        assert_runs(pattern, BERLIN, "2027-10-31", autumn);
        assert_runs(pattern, BERLIN, "2027-03-28", "2027-03-28T00:30 2027-03-28T01:30");
    }
    assert_runs("@hourly", BERLIN, "2027-10-30T23:30", "2027-10-31T00:00 2027-10-31T01:00");
    assert_runs("*/20 2 * * *", BERLIN, "2027-03-28", "2027-03-29T00:00");
}

/// The dates are past, so that no government can change them.
#[test]
fn unusual_clock_changes() {
    assert_runs(
        "15 2 * * *",
        "Australia/Lord_Howe",
        "2024-10-05",
        "2024-10-05T15:30 2024-10-06T15:15",
    );
    assert_runs("@daily", "America/Havana", "2024-03-10", "2024-03-10T05:00 2024-03-11T04:00");
    // These two gaps end on a day that the pattern does not name.
    assert_runs("30 23 * * SAT", "America/Nuuk", "2024-03-30", "2024-03-31T01:00");
    assert_runs("0 12 30 12 *", "Pacific/Apia", "2011-12-01", "2011-12-30T10:00");
}

#[test]
fn fields_mean_what_they_say() {
    for (pattern, expected) in [
        ("0/15 * * * *", "2027-01-01T00:15 2027-01-01T00:30"),
        ("50/5 * * * * ?", "2027-01-01T00:00:50 2027-01-01T00:00:55 2027-01-01T00:01:50"),
        ("*/60 */24 * * *", "2027-01-02 2027-01-03"),
        ("0 0 * * 0", "2027-01-03 2027-01-10"),
        ("0 0 * * 7", "2027-01-03 2027-01-10"),
        ("@weekly", "2027-01-03 2027-01-10"),
        ("0 0 * * SAT-SUN", "2027-01-02 2027-01-03 2027-01-09"),
        ("0 0 * * 7#2", "2027-01-10 2027-02-14"),
        ("0 0 * * FRIL", "2027-01-29 2027-02-26"),
        ("0 0 * 2 5L,6", "2027-02-06 2027-02-13 2027-02-20 2027-02-26 2027-02-27"),
        ("0 0 L * *", "2027-01-31 2027-02-28"),
        ("0 0 LW * *", "2027-01-29 2027-02-26"),
        ("0 0 1W MAY *", "2027-05-03"),
        ("0 0 5 * MON", "2027-01-04 2027-01-05 2027-01-11"),
        ("0 0 ? * MON", "2027-01-04 2027-01-11"),
        ("0 0 5 * ?", "2027-01-05 2027-02-05"),
        ("CRON_DIALECT=chime 0 0 */2 * MON", "2027-01-03 2027-01-04 2027-01-05"),
        ("0 0 30 2 MON", "2027-02-01"),
        ("0 0 29 2 *", "2028-02-29 2032-02-29"),
        ("0 0 * 2 5#5", "2036-02-29 2064-02-29 2092-02-29 2104-02-29"),
        ("0 0 0 31 12 * 5000", "5000-12-31"),
    ] {
        assert_runs(pattern, "UTC", "2027-01-01", expected);
    }
}

#[test]
fn the_next_run_is_a_whole_second_strictly_later() {
    assert_runs("* * * * * *", "UTC", "2027-01-01T00:00:00.999999999", "2027-01-01T00:00:01");
    assert_runs("* * * * * *", "UTC", "1969-12-31T23:59:58.5", "1969-12-31T23:59:59 1970-01-01");
}

#[test]
fn runs_come_to_an_end() {
    let past: Cron = "0 0 0 1 1 * 2020".parse().unwrap();
    assert_eq!(past.next_after(at("2019-06-01")), Some(at("2020-01-01")));
    assert_eq!(past.next_after(at("2020-01-01")), None);

    let always: Cron = "* * * * * *".parse().unwrap();
    assert_eq!(always.next_after(Timestamp::MIN), Some(at("0001-01-01")));
    assert_eq!(always.runs_after(at("5000-12-31T23:59:58")).count(), 1);
    assert_eq!(always.next_after(Timestamp::MAX), None);
}

#[test]
fn refusals_name_the_field_and_the_cause() {
    for (pattern, expected) in [
        (" \n", "empty"),
        ("* * * *", "found 4"),
        ("* * * * * * * *", "found 8"),
        ("* * *\n* *", "more than one line"),
        ("@reboot", "unknown nickname"),
        ("@daily 5", "unknown nickname"),
        ("60 * * * * *", "second field `60`: a value is out of range (0 to 59)"),
        ("1,99999999999 * * * *", "minute field `99999999999`: a value is out of range"),
        ("* * 0 * *", "day-of-month field `0`: a value is out of range"),
        ("* * * 1-13 *", "month field `1-13`: a value is out of range"),
        ("* * * * 8", "day-of-week field `8`: a value is out of range"),
        ("0 0 0 * * * 27", "year field `27`: a value is out of range"),
        ("*/90 * * * *", "minute field `*/90`: the step must be from 1 to 60"),
        ("*/90,*/5 * * * *", "the step must be"),
        ("* */0 * * *", "hour field `*/0`: the step must be"),
        ("* * * * */8", "the step must be from 1 to 7"),
        ("0 0 0 * * * 2030-2027", "year field `2030-2027`: the range runs backwards"),
        ("* * L-31 * *", "day-of-month field `L-31`: a value is out of range (0 to 30)"),
        ("* * * * 7/2", "write 0"),
        ("* * * * 5#6", "after `#`"),
        ("1,,2 * * * *", "empty entry"),
        ("* * *,5 * MON", "day-of-month field `*,5`: `*` and `?` cannot be part of a list"),
        ("* * * * \u{17f}un", "not printable ASCII"),
        ("0 0 30 2 *", "never matches"),
        ("0 0 31W 4,6 *", "never matches"),
        ("0 0 0 29 2 * 2027/2", "never matches"),
        ("* 2 * 3 0L", "the clocks in Europe/Berlin skip"),
        ("* * 2 29 3 * 2020", "the clocks in Europe/Berlin skip"),
        (&format!("{}1 * * * *", "1,".repeat(300)), "the limit is 512"),
    ] {
        let refusal = Cron::new(pattern, BERLIN).unwrap_err().to_string();
        assert!(refusal.contains(expected), "{pattern}: {refusal}");
    }
}

#[test]
fn entries_of_unknown_form_are_refused() {
    for (position, field, entries) in [
        (0, "minute", "L ? /5 5- -5 1-2-3 */2/2 MON 1-5#L"),
        (1, "hour", "L 5L 5W"),
        (2, "day-of-month", "L5 5L L- L-3-4 W WL 1-5W ?/2 1#2"),
        (3, "month", "L JANUAR1 MON */FEB"),
        (4, "day-of-week", "L L5 5LL 1#2#3 1#2#L 5#2L 1-5#2 */2#1 +MON MO"),
    ] {
        for entry in entries.split(' ') {
            let mut fields = ["*"; 5];
            fields[position] = entry;
            let refusal = fields.join(" ").parse::<Cron>().unwrap_err().to_string();
            assert!(
                refusal.starts_with(&format!("{field} field `{entry}`: not understood")),
                "{refusal}"
            );
        }
    }
}

#[test]
fn unknown_zones_are_refused() {
    for zone in ["", "Mars/Olympus", "+02:00", "Europe", "Etc/Unknown", "localtime", "right/UTC"] {
        let refusal = Cron::new("@daily", zone).unwrap_err().to_string();
        assert!(refusal.starts_with(&format!("unknown time zone `{zone}`")), "{refusal}");
    }
}

#[test]
fn zones_go_by_their_canonical_names() {
    for (typed, canonical) in
        [("us/eastern", "America/New_York"), ("Etc/UTC", "UTC"), ("europe/oslo", "Europe/Oslo")]
    {
        assert_eq!(Cron::new("@daily", typed).unwrap().zone(), canonical);
    }
}

#[test]
fn case_and_spacing_change_nothing() {
    let spellings = HashSet::from([
        Cron::new("0 9 * JAN MON-FRI", BERLIN).unwrap(),
        Cron::new(" 0\t9  * jan Mon-fri \r\n", " EUROPE/berlin\n").unwrap(),
        "\tcron_tz=europe/berlin\t0 9 * jan mon-fri\n".parse().unwrap(),
    ]);
    let printed: Vec<_> = spellings.iter().map(Cron::to_string).collect();
    assert_eq!(printed, ["CRON_TZ=Europe/Berlin 0 9 * JAN MON-FRI"]);
    assert_eq!(Cron::new("@DAILY\n", "utc").unwrap().to_string(), "@daily");
    assert_ne!(Cron::new("@daily", "UTC"), Cron::new("@daily", BERLIN));
}

#[test]
fn any_text_is_refused_or_runs_and_round_trips() {
    let pieces: Vec<_> = "* * ? , - / # L W 0 1 2 5 7 31 2030 SUN feb + @ é".split(' ').collect();
    let mut accepted = 0;
    for seed in 0..20_000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut fields = vec!["*".to_owned(); rng.usize(5..=7)];
        let noise = (0..rng.usize(1..=4)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        *rng.choice(&mut fields).unwrap() = noise;
        let Ok(cron) = Cron::new(&fields.join(" "), BERLIN) else { continue };
        assert!(cron.next_after(Timestamp::UNIX_EPOCH).is_some(), "seed {seed}: {cron}");
        assert!(cron.describe().ends_with(" (Europe/Berlin)"), "seed {seed}: {cron}");
        assert_eq!(cron.to_string().parse(), Ok(cron), "seed {seed}");
        accepted += 1;
    }
    assert!(accepted > 1000, "only {accepted} patterns were accepted");
}

// Schedules and their errors cross threads in messages.
const _: () = {
    const fn crosses_threads<T: Send + Sync + 'static>() {}
    crosses_threads::<Cron>();
    crosses_threads::<CronError>();
};

#[cfg(feature = "serde")]
#[test]
fn serde_reads_text_or_a_map_and_vets_both() {
    use serde_json::{from_value, json, to_value};

    let cron = Cron::new("30 2 * * *", BERLIN).unwrap();
    let text = json!("CRON_TZ=Europe/Berlin 30 2 * * *");
    assert_eq!(to_value(&cron).unwrap(), text);
    assert_eq!(from_value::<Cron>(text).unwrap(), cron);
    assert_eq!(from_value::<Cron>(json!({"pattern": "30 2 * * *", "zone": BERLIN})).unwrap(), cron);
    assert_eq!(from_value::<Cron>(json!({"pattern": "@daily"})).unwrap().zone(), "UTC");

    for (value, expected) in [
        (json!("*/90 * * * *"), "minute field"),
        (json!({"pattern": "0 0 30 2 *"}), "never matches"),
        (json!({"pattern": "@daily", "timezone": BERLIN}), "unknown field `timezone`"),
        (json!({"zone": BERLIN}), "missing field `pattern`"),
        (json!(5), "expected a cron pattern"),
    ] {
        let refusal = from_value::<Cron>(value).unwrap_err().to_string();
        assert!(refusal.contains(expected), "{refusal}");
    }
}
