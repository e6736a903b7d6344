//! `Retry`, `Missed` and `Overlap`, alone or as fields of a schedule.

use serde::{Deserialize, Deserializer};

use super::{
    table::{SettingsTable, in_field},
    times::duration,
    value::{self, Mistake, Setting},
};
use crate::{
    calendar::english,
    schedule::{Missed, Overlap, Retry, late::MAX_BURST},
};

pub(super) fn retry(setting: &Setting) -> Result<Retry, Mistake> {
    let table = SettingsTable::new(setting, &["attempts", "backoff", "max_backoff", "jitter"])?;
    let (name, attempts) = table.one_of(&["attempts"])?;
    let usual = Retry::attempts(attempts.number(1..=u32::MAX).map_err(|it| in_field(name, it))?);
    let first = table.get("backoff", duration)?.unwrap_or(usual.first);
    let cap = table.get("max_backoff", duration)?.unwrap_or(usual.cap);
    if first > cap {
        let [first, cap] = [first, cap].map(english::duration);
        return Err(format!("`backoff` is {first}, which is more than `max_backoff`, {cap}"));
    }
    let jitter = table.get("jitter", Setting::flag)?.unwrap_or(usual.jitter);
    Ok(Retry { first, cap, jitter, ..usual })
}

pub(super) fn missed(setting: &Setting) -> Result<Missed, Mistake> {
    const WITH_VALUE: [&str; 2] = ["burst", "skip_after"];

    if !matches!(setting, Setting::Table(_)) {
        let expected = "`fold`, `restart`, or a table with `burst` or `skip_after`";
        return setting.word(&[("fold", Missed::Fold), ("restart", Missed::Restart)], expected);
    }
    let (name, value) = SettingsTable::new(setting, &WITH_VALUE)?.one_of(&WITH_VALUE)?;
    let missed = match name {
        "burst" => value.number(1..=MAX_BURST).map(Missed::Burst),
        _ => duration(value).map(Missed::SkipAfter),
    };
    missed.map_err(|mistake| in_field(name, mistake))
}

pub(super) fn overlap(setting: &Setting) -> Result<Overlap, Mistake> {
    let words =
        [("skip", Overlap::Skip), ("queue_one", Overlap::QueueOne), ("allow", Overlap::Allow)];
    setting.word(&words, "`skip`, `queue_one` or `allow`")
}

/// Reads a table of `attempts` and, if wanted, `backoff`, `max_backoff` and `jitter`.
impl<'de> Deserialize<'de> for Retry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Retry, D::Error> {
        value::read(deserializer, |setting| retry(&setting))
    }
}

/// Reads `"fold"`, `"restart"`, `{ burst = 5 }` or `{ skip_after = "10m" }`.
impl<'de> Deserialize<'de> for Missed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Missed, D::Error> {
        value::read(deserializer, |setting| missed(&setting))
    }
}

/// Reads `"skip"`, `"queue_one"` or `"allow"`.
impl<'de> Deserialize<'de> for Overlap {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Overlap, D::Error> {
        value::read(deserializer, |setting| overlap(&setting))
    }
}
