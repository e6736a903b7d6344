//! A `When` as a table, whose fields have the names of its constructors and methods.

use serde::{Deserialize, Deserializer};

use super::{
    policies,
    table::{SettingsTable, in_field},
    times::{self, duration, nonzero_duration},
    value::{self, Mistake, Setting},
};
use crate::{
    calendar::{Calendar, Cron, Dialect, Exclusions, Runs, UTC, Zone},
    schedule::{Cadence, Deadline, Once, Repeating, When, time::Point},
};

const ONCE: &[&str] = &["after", "at"];
const REPEATING: &[&str] = &["every", "fixed_delay", "cron", "calendar"];
const FOR_CALENDARS: &[&str] = &["dialect", "except", "move_to"];
const FOR_REPEATING: &[&str] =
    &["first", "until", "limit", "missed", "one_at_a_time", "overlap", "stop_on_failure"];
const FOR_ANY: &[&str] = &["zone", "jitter", "priority", "group", "retry", "timeout"];

/// Reads a table with `after` or `at`, and any options. `docs/config.md` has the fields.
impl<'de> Deserialize<'de> for When<Once> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        value::read(deserializer, |setting| once(&setting))
    }
}

/// Reads a table with `every`, `fixed_delay`, `cron` or `calendar`, and any options. `docs/config.md`
/// has the fields.
impl<'de> Deserialize<'de> for When<Repeating> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        value::read(deserializer, |setting| repeating(&setting))
    }
}

fn once(setting: &Setting) -> Result<When<Once>, Mistake> {
    let others = [REPEATING, FOR_CALENDARS, FOR_REPEATING].concat();
    let table = SettingsTable::new(setting, &[ONCE, FOR_ANY, &others].concat())?;
    table.forbid(&others, "is for a schedule that repeats, but this one fires once")?;
    let zone = zone(&table)?;
    let (name, value) = table.one_of(ONCE)?;
    let deadline = match name {
        "after" => duration(value).map(Deadline::from),
        _ => times::time(value, zone.as_ref().map(|it| &it.rules)).map(Deadline::from),
    };
    with_options(When::once(deadline.map_err(|mistake| in_field(name, mistake))?), &table)
}

fn repeating(setting: &Setting) -> Result<When<Repeating>, Mistake> {
    let known = [REPEATING, FOR_CALENDARS, FOR_REPEATING, FOR_ANY, ONCE].concat();
    let table = SettingsTable::new(setting, &known)?;
    table.forbid(ONCE, "is for a schedule that fires once, but this one repeats; see `first`")?;
    let (cadence, zone) = cadence(&table)?;
    let mut when = When::repeating(cadence);

    let deadline = |it| times::deadline(it, zone.as_ref().map(|zone| &zone.rules));
    let (first, until) = (table.get("first", deadline)?, table.get("until", deadline)?);
    if first.zip(until).is_some_and(|(first, until)| is_before(until, first)) {
        return Err("`until` is before `first`".into());
    }
    when = set(set(when, first, When::first), until, When::until);
    when = set(when, table.get("limit", |it| it.number(1..=u64::MAX))?, When::limit);
    when = set(when, table.get("missed", policies::missed)?, When::missed);
    when = set(when, table.get("overlap", policies::overlap)?, When::overlap);
    if table.get("one_at_a_time", Setting::flag)? == Some(true) {
        when = when.one_at_a_time();
    }
    if table.get("stop_on_failure", Setting::flag)? == Some(true) {
        when = when.stop_on_failure();
    }
    with_options(when, &table)
}

fn with_options<K>(mut when: When<K>, table: &SettingsTable<'_>) -> Result<When<K>, Mistake> {
    when = set(when, table.get("jitter", duration)?, When::jitter);
    when = set(when, table.get("priority", |it| it.number(i8::MIN..=i8::MAX))?, When::priority);
    when = set(when, table.get("group", |it| it.text("a name"))?, When::group);
    when = set(when, table.get("retry", policies::retry)?, When::retry);
    Ok(set(when, table.get("timeout", nonzero_duration)?, When::timeout))
}

fn set<K, T>(when: When<K>, value: Option<T>, option: fn(When<K>, T) -> When<K>) -> When<K> {
    value.into_iter().fold(when, option)
}

/// A delay and a time cannot be compared without a clock.
fn is_before(a: Deadline, b: Deadline) -> bool {
    match (a.0, b.0) {
        (Point::After(a), Point::After(b)) => a < b,
        (Point::Wall(a), Point::Wall(b)) => a < b,
        _ => false,
    }
}

/// Refuses a zone that has nothing to apply to. Its author may expect `every` to follow its clocks.
fn zone(table: &SettingsTable<'_>) -> Result<Option<Zone>, Mistake> {
    let has_time = |name| table.get(name, |it| Ok(times::is_time(it))) == Ok(Some(true));
    if table.one_of(&["cron", "calendar", "at"]).is_err()
        && !["first", "until"].into_iter().any(has_time)
    {
        table.forbid(&["zone"], "is for `cron`, `calendar` or a time, and changes no duration")?;
    }
    table.get("zone", |it| Zone::named(it.text("a time zone")?).map_err(|it| it.to_string()))
}

/// Also gives the zone of the schedule's local times, if it has one.
fn cadence(table: &SettingsTable<'_>) -> Result<(Cadence, Option<Zone>), Mistake> {
    let (name, value) = table.one_of(REPEATING)?;
    let zone = zone(table)?;
    if let "cron" | "calendar" = name {
        let calendar = calendar(table, name, value, zone)?;
        let calendar = with_exclusions(calendar, table)?;
        let zone = calendar.time_zone().clone();
        return Ok((calendar.into(), Some(zone)));
    }
    table.forbid(FOR_CALENDARS, &format!("is for `cron` or `calendar`, and not for `{name}`"))?;
    let period = nonzero_duration(value).map_err(|mistake| in_field(name, mistake))?;
    Ok((if name == "every" { Cadence::Rate(period) } else { Cadence::Delay(period) }, zone))
}

fn calendar(
    table: &SettingsTable<'_>,
    name: &str,
    value: &Setting,
    zone: Option<Zone>,
) -> Result<Calendar, Mistake> {
    let dialect = |it: &Setting| it.text("a dialect")?.parse().map_err(|it| format!("{it}"));
    let dialect: Option<Dialect> = table.get("dialect", dialect)?;
    let zone = zone.as_ref().map(|zone| &*zone.name);
    // Not the trimmed text: an indented recurrence is told from a folded one by its first line.
    let text = value.untrimmed("text").map_err(|mistake| in_field(name, mistake))?;
    let calendar = match name {
        "cron" => {
            Cron::read(text, zone.unwrap_or(UTC), dialect).map(Calendar::from).map_err(Into::into)
        }
        _ => Calendar::read(text, zone, dialect),
    };
    let calendar = calendar.map_err(|mistake| in_field(name, mistake))?;
    match zone.filter(|&zone| zone != calendar.zone()) {
        Some(zone) => Err(format!("`zone` is {zone}, but `{name}` is in {}", calendar.zone())),
        None => Ok(calendar),
    }
}

fn with_exclusions(calendar: Calendar, table: &SettingsTable<'_>) -> Result<Calendar, Mistake> {
    type Move = fn(Exclusions) -> Exclusions;
    const MOVES: [(&str, Move); 2] = [
        ("next_business_day", Exclusions::move_to_next_business_day),
        ("previous_business_day", Exclusions::move_to_previous_business_day),
    ];

    let expected = "`next_business_day` or `previous_business_day`";
    let moved = table.get("move_to", |it| it.word(&MOVES, expected))?;
    let excluded = table.get("except", exclusions)?;
    let at_fault = match (&excluded, moved) {
        (None, Some(_)) if !calendar.has_exclusions() => {
            return Err("`move_to` moves only excluded runs, so it needs `except`".into());
        }
        (None, _) => "`move_to`",
        (Some(_), None) => "`except`",
        (Some(_), Some(_)) => "`except` and `move_to`",
    };
    let excluded = moved.into_iter().fold(excluded.unwrap_or_default(), |it, moved| moved(it));
    calendar.except(excluded).map_err(|mistake| format!("{at_fault}: {mistake}"))
}

/// A list, or one text with commas.
fn exclusions(setting: &Setting) -> Result<Exclusions, Mistake> {
    let items =
        if let Setting::List(items) = setting { items } else { std::slice::from_ref(setting) };
    let items = items.iter().map(|item| item.text("a date, a range, a weekday or a window"));
    items.collect::<Result<Vec<_>, _>>()?.join(",").parse().map_err(|it| format!("{it}"))
}
