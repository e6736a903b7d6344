//! Schedules and policies from TOML, YAML and JSON.

use std::{collections::BTreeMap, fmt::Debug, time::Duration};

use actix_chime::*;
use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const BERLIN: &str = "Europe/Berlin";

fn at(time: &str) -> Timestamp {
    time.parse().unwrap()
}

fn as_toml(value: &Value) -> String {
    let Value::Object(fields) = value else { return value.to_string() };
    let fields = fields.iter().map(|(name, value)| format!("{} = {}", json!(name), as_toml(value)));
    format!("{{ {} }}", Vec::from_iter(fields).join(", "))
}

/// What each format makes of `value`, as the setting `job`.
fn read<T: DeserializeOwned + Debug>(value: &Value) -> [Result<String, String>; 3] {
    let file = json!({ "job": value });
    [
        toml::from_str(&format!("job = {}", as_toml(value))).map_err(|it| it.message().to_owned()),
        serde_yaml_ng::from_str(&serde_yaml_ng::to_string(&file).unwrap())
            .map_err(|it| it.to_string()),
        serde_json::from_str(&file.to_string()).map_err(|it| it.to_string()),
    ]
    .map(|file| file.map(|file: BTreeMap<String, T>| format!("{:?}", file["job"])))
}

#[track_caller]
fn same<T: DeserializeOwned + Debug>(value: Value, expected: T) {
    for read in read::<T>(&value) {
        assert_eq!(read, Ok(format!("{expected:?}")), "{value}");
    }
}

#[track_caller]
fn refused<T: DeserializeOwned + Debug>(value: Value, cause: &str) {
    for read in read::<T>(&value) {
        assert!(read.as_ref().is_err_and(|it| it.contains(cause)), "{value}: {read:?}");
    }
}

#[test]
fn each_constructor_has_its_field() {
    same(json!({ "after": "30s" }), Schedule::after(30 * SECOND));
    same(json!({ "at": "2027-03-01T09:00:00Z" }), Schedule::at(at("2027-03-01T09:00:00Z")));
    same(json!({ "every": "1h" }), Schedule::every(HOUR));
    same(json!({ "fixed_delay": "1h" }), Schedule::fixed_delay(HOUR));
    same(json!({ "cron": "@daily" }), Schedule::cron("@daily".parse().unwrap()));
    same(json!({ "cron": "@every 1h" }), Schedule::every(HOUR));
    same(
        json!({ "cron": "0 0 9 ? * 2", "zone": BERLIN, "dialect": "quartz" }),
        Schedule::cron(Cron::with_dialect("0 0 9 ? * 2", BERLIN, Dialect::Quartz).unwrap()),
    );
    let rule = "DTSTART:20270316T090000\nRRULE:FREQ=WEEKLY";
    let calendar = Calendar::new(rule, BERLIN).unwrap();
    same(json!({ "calendar": rule, "zone": BERLIN }), Schedule::calendar(calendar.clone()));
    same(json!({ "calendar": calendar }), Schedule::calendar(calendar));
}

#[test]
fn each_option_has_its_field() {
    same(
        json!({
            "every": "1m", "first": "0s", "until": "2028-01-01T00:00:00Z", "limit": 9, "jitter": "1s",
            "missed": { "burst": 3 }, "overlap": "allow", "one_at_a_time": true, "priority": -2,
            "stop_on_failure": true, "group": "Acme", "retry": { "attempts": 2 }, "timeout": "1h",
        }),
        Schedule::every(MINUTE)
            .first(Duration::ZERO)
            .until(at("2028-01-01T00:00:00Z"))
            .limit(9)
            .jitter(SECOND)
            .missed(Missed::Burst(3))
            .overlap(Overlap::Allow)
            .one_at_a_time()
            .priority(-2)
            .stop_on_failure()
            .group("Acme")
            .retry(Retry::attempts(2))
            .timeout(HOUR),
    );
    same(json!({ "after": "1h", "timeout": "1s" }), Schedule::after(HOUR).timeout(SECOND));
    same(json!({ "every": "1h", "stop_on_failure": false }), Schedule::every(HOUR));
}

#[test]
fn exclusions_are_a_list_or_one_text() {
    let calendar = |text: &str| Schedule::calendar(text.parse().unwrap());
    let moved = calendar("0 9 1 * *\nEXCEPT:SAT,2027-05-06\nMOVE:PREVIOUS");
    for except in [json!(["Sat", "2027-05-06"]), json!("sat, 2027-05-06")] {
        let table =
            json!({ "cron": "0 9 1 * *", "except": except, "move_to": "previous_business_day" });
        same(table, moved.clone());
    }
    same(
        json!({ "calendar": "@daily\nEXCEPT:SUN", "move_to": "next_business_day" }),
        calendar("@daily\nEXCEPT:SUN\nMOVE:NEXT"),
    );
    same(json!({ "cron": "@daily", "except": [] }), calendar("@daily"));
}

#[test]
fn policies_are_read_alone() {
    same(json!({ "attempts": 1 }), Retry::never());
    same(
        json!({ "attempts": 5, "backoff": "1m", "max_backoff": "1h", "jitter": false }),
        Retry::attempts(5).backoff(MINUTE, HOUR).without_jitter(),
    );
    same(json!("fold"), Missed::Fold);
    same(json!("Restart"), Missed::Restart);
    same(json!({ "skip_after": "1m" }), Missed::SkipAfter(MINUTE));
    same(json!("skip"), Overlap::Skip);
    for word in ["queue_one", "QueueOne", " queue one\r\n", "QUEUE-ONE"] {
        same(json!(word), Overlap::QueueOne);
    }
}

#[test]
fn durations_are_as_people_write_them() {
    for text in
        ["90m", "1h30m", "1h 30m", " 1H\t 30M\r\n", "1.5h", "1 Hour, 30\u{a0}minutes", "PT90M"]
    {
        same(json!({ "after": text }), Schedule::after(90 * MINUTE));
    }
    for (text, expected) in [("500ms", SECOND / 2), ("2 days", 48 * HOUR), ("1 week", 168 * HOUR)] {
        same(json!({ "after": text }), Schedule::after(expected));
    }
}

#[test]
fn times_are_as_people_write_them() {
    let time = at("2027-03-01T08:00:00Z");
    for text in
        ["2027-03-01t08:00z", " 2027-03-01  09:00:00 +01:00\n", "2027-03-01T09:00[europe/berlin]"]
    {
        same(json!({ "at": text }), Schedule::at(time));
    }
    same(json!({ "at": "2027-03-01 09:00", "zone": BERLIN }), Schedule::at(time));
    same(
        json!({ "every": "1h", "first": "2027-03-01 09:00", "zone": BERLIN }),
        Schedule::every(HOUR).first(time),
    );
    same(
        json!({ "cron": "TZ=Europe/Berlin @daily", "until": "2027-03-01 09:00" }),
        Schedule::cron(Cron::new("@daily", BERLIN).unwrap()).until(time),
    );
}

#[test]
fn spelling_changes_nothing() {
    same(
        json!({ "Fixed-Delay": "1H", " LIMIT ": " 3", "stopOnFailure": "True", "group": " a " }),
        Schedule::fixed_delay(HOUR).limit(3).stop_on_failure().group("a"),
    );
    let text =
        "\r\n  dtstart:20270316t090000\r\n  rrule:freq=weekly\r\n  uid:a\r\n  except:sun\r\n";
    let clean = Calendar::new("DTSTART:20270316T090000\nRRULE:FREQ=WEEKLY\nEXCEPT:SUN", BERLIN);
    same(json!({ "calendar": text, "zone": " europe/berlin" }), Schedule::calendar(clean.unwrap()));
}

#[test]
fn what_only_one_format_has_is_read() {
    let until = Schedule::calendar("@daily\nEXCEPT:2027-05-06".parse().unwrap());
    let expected = format!("{:?}", until.until(at("2028-01-01T00:00:00Z")));
    let toml = "\u{feff}cron = '@daily'\r\nexcept = [2027-05-06]\r\nuntil = 2028-01-01 00:00:00Z";
    let yaml = "cron: '@daily'\nexcept:\n  - 2027-05-06\nuntil: 2028-01-01T00:00:00Z\n";
    assert_eq!(format!("{:?}", toml::from_str::<When<Repeating>>(toml).unwrap()), expected);
    assert_eq!(
        format!("{:?}", serde_yaml_ng::from_str::<When<Repeating>>(yaml).unwrap()),
        expected
    );
}

#[test]
fn a_schedule_can_share_a_table_with_other_settings() {
    #[derive(Deserialize)]
    struct Job {
        url: String,
        #[serde(flatten)]
        when: When<Once>,
    }
    let job: Job = toml::from_str("url = '/health'\nat = 2027-03-01T08:00:00Z").unwrap();
    let expected = Schedule::at(at("2027-03-01T08:00:00Z"));
    assert_eq!((&*job.url, format!("{:?}", job.when)), ("/health", format!("{expected:?}")));
}

#[test]
fn a_bad_value_names_its_field() {
    for (field, value, cause) in [
        ("evry", json!("1h"), "unknown field `evry`: expected `every`, "),
        ("Every", json!("1h"), "`every` is given twice"),
        ("every", json!(30), "`every`: `30` has no unit"),
        ("every", json!("1M"), "`every`: `1M` could be months or minutes"),
        ("every", json!("1.5"), "`every`: `1.5` has no unit"),
        ("every", json!("0s"), "`every`: expected a duration of more than zero"),
        ("every", json!("1 month"), "`every`: `1 month` has months or years"),
        ("every", json!("soon"), "`every`: expected a duration such as"),
        ("every", json!(["1h"]), "`every`: expected a duration such as"),
        ("jitter", json!("-1s"), "`jitter`: `-1s` is negative"),
        ("timeout", json!("200000 days"), "`timeout`: `200000 days` is more than 500 years"),
        ("first", json!("2027-03-01 09:00"), "`first`: `2027-03-01 09:00` needs `Z`"),
        ("first", json!("01/02/2027"), "or a time such as"),
        ("until", json!("2027-03-01"), "`until`: `2027-03-01` has no time of day"),
        ("until", json!("2027-02-30T00:00Z"), "`until`: expected a time such as"),
        ("until", json!("2501-01-02T00:00Z"), "after the year 2500"),
        ("limit", json!(0), "`limit`: expected a whole number from 1 to"),
        ("priority", json!(128), "`priority`: expected a whole number from -128 to 127"),
        ("group", json!(" "), "`group`: expected a name"),
        ("one_at_a_time", json!("maybe"), "`one_at_a_time`: expected `true` or `false`"),
        ("overlap", json!("queue"), "`overlap`: expected `skip`, `queue_one` or `allow`"),
        ("missed", json!("burst"), "`missed`: expected `fold`, `restart`, or a table"),
        ("missed", json!({ "burst": 1001 }), "`missed`: `burst`: expected a whole number"),
        (
            "missed",
            json!({ "burst": 1, "skip_after": "1s" }),
            "`burst` and `skip_after` contradict",
        ),
        ("retry", json!(3), "`retry`: expected a table with fields such as `attempts`"),
        ("retry", json!({}), "`retry`: missing field: expected `attempts`"),
        ("retry", json!({ "attempts": 0 }), "`retry`: `attempts`: expected"),
        ("retry", json!({ "attempts": 2, "max": "1s" }), "`retry`: unknown field `max`"),
        ("retry", json!({ "attempts": 2, "backoff": "1h" }), "more than `max_backoff`, 5 minutes"),
    ] {
        let mut table = json!({ "every": "1h" });
        table[field] = value;
        refused::<When<Repeating>>(table, cause);
    }
}

#[test]
fn fields_that_do_not_fit_together_are_named() {
    let next = "next_business_day";
    for (table, cause) in [
        (json!({}), "expected `every`, `fixed_delay`, `cron` or `calendar`"),
        (json!("@daily"), "expected a table with fields such as `every`"),
        (json!({ "cron": "@daily", "every": "1h" }), "`cron` and `every` contradict"),
        (json!({ "after": "1h", "every": "1h" }), "`after` is for a schedule that fires once"),
        (json!({ "every": "1d", "zone": BERLIN }), "`zone` is for `cron`, `calendar` or a time"),
        (json!({ "every": "1d", "except": "Sun" }), "`except` is for `cron` or `calendar`"),
        (json!({ "every": "1h", "first": "2h", "until": "1h" }), "`until` is before `first`"),
        (json!({ "cron": "0 24 * * *" }), "`cron`: hour field `24`"),
        (json!({ "cron": "0\u{a0}9 * * *" }), "`cron`: the character '\\u{a0}' is no plain space"),
        (json!({ "cron": "@daily", "zone": "Berlin" }), "`zone`: unknown time zone"),
        (json!({ "cron": "@daily", "dialect": "unix" }), "`dialect`: unknown dialect"),
        (json!({ "cron": "TZ=UTC @daily", "zone": BERLIN }), "`zone` is Europe/Berlin, but `cron`"),
        (json!({ "calendar": "DTSTART:20270101T090000Z", "zone": BERLIN }), "`calendar` is in UTC"),
        (json!({ "calendar": "RRULE:FREQ=DAILY" }), "`calendar`: DTSTART is missing"),
        (json!({ "cron": "@daily", "except": ["Caturday"] }), "`except`: expected a date"),
        (json!({ "cron": "@weekly", "except": "Sun" }), "`except`: the schedule never runs"),
        (json!({ "cron": "@daily", "move_to": next }), "so it needs `except`"),
        (
            json!({ "cron": "* * * * *", "except": "Sun", "move_to": next }),
            "`move_to`: runs can be",
        ),
    ] {
        refused::<When<Repeating>>(table, cause);
    }
    for (table, cause) in [
        (json!({ "after": "1h", "at": "2027-03-01T09:00Z" }), "`after` and `at` contradict"),
        (json!({ "after": "1h", "limit": 2 }), "`limit` is for a schedule that repeats"),
        (json!({ "at": "2027-03-28 02:30", "zone": BERLIN }), "skipped or repeated"),
        (json!({ "at": "2027-10-31 02:30", "zone": BERLIN }), "skipped or repeated"),
    ] {
        refused::<When<Once>>(table, cause);
    }
}

#[test]
fn a_field_that_was_left_empty_does_not_pass_for_its_default() {
    let refusal =
        serde_yaml_ng::from_str::<When<Repeating>>("cron: '@daily'\nzone:\n").unwrap_err();
    assert_eq!(refusal.to_string(), "`zone`: expected a time zone, but found nothing");
}

#[test]
fn the_format_says_which_table_is_at_fault() {
    type Jobs = BTreeMap<String, When<Repeating>>;
    let toml = toml::from_str::<Jobs>("[a]\nevery = '1h'\n[b]\nevery = 5").unwrap_err().to_string();
    assert!(toml.contains("line 3"), "{toml}");
    let yaml = serde_yaml_ng::from_str::<Jobs>("a:\n  every: 1h\nb:\n  every: 5").unwrap_err();
    assert!(yaml.to_string().starts_with("b: `every`"), "{yaml}");
}
