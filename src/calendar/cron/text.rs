//! Reading a schedule's text: its prefixes, and then fields, a nickname or a rate.

use std::{str::FromStr, time::Duration};

use jiff::SignedDuration;

use super::{
    dialect::Dialect,
    error::{Cause, CronError},
    field::MAX_LEN,
    lookalike,
    pattern::Pattern,
};
use crate::{
    calendar::{
        english::{may_mean_months, quote},
        warning::CalendarWarning,
    },
    error::LONGEST,
};

pub(super) const ZONE_PREFIX: &str = "CRON_TZ=";
pub(super) const DIALECT_PREFIX: &str = "CRON_DIALECT=";

/// The settings that stand before a pattern.
#[derive(Default)]
pub(super) struct Prefixes<'a> {
    pub(super) zone: Option<&'a str>,
    dialect: Option<&'a str>,
}

pub(super) struct Parsed {
    /// The normalised text, without prefixes.
    pub(super) text: String,
    pub(super) dialect: Option<Dialect>,
    pub(super) meaning: Meaning,
    pub(super) warnings: Vec<CalendarWarning>,
}

pub(super) enum Meaning {
    Fields(Pattern),
    Rate(Duration),
}

pub(super) fn read(text: &str, asked: Option<Dialect>) -> Result<(Prefixes<'_>, Parsed), Cause> {
    let (mut prefixes, mut text) =
        split_prefixes(text.trim_start_matches('\u{feff}').trim_ascii())?;
    // Ruby's schedulers take a zone after the fields.
    if let Some((pattern, zone)) =
        text.rsplit_once([' ', '\t']).filter(|it| lookalike::is_zone(it.1))
    {
        if prefixes.zone.replace(zone).is_some() {
            return Err(Cause::Twice("zone"));
        }
        text = pattern.trim_ascii_end();
    }
    if text.is_empty() {
        return Err(Cause::Empty);
    }
    if text.len() > MAX_LEN {
        return Err(Cause::TooLong(text.len()));
    }
    let named = prefixes.dialect.map(dialect_named).transpose()?;
    let dialect = agree(is_aws(text).then_some(Dialect::Aws), agree(named, asked)?)?;
    let parsed = read_pattern(text, dialect).map_err(|cause| match cause {
        Cause::NeedsDialect(_) => cause,
        _ => lookalike::foreign(text, dialect).map_or(cause, Cause::LooksLike),
    })?;
    // It must be read again as it is printed, which for AWS is with `cron(…)` around it.
    if parsed.text.len() > MAX_LEN {
        return Err(Cause::TooLong(parsed.text.len()));
    }
    Ok((prefixes, parsed))
}

/// Whether a pattern shows by itself that it is in the AWS dialect.
pub(super) fn is_aws(text: &str) -> bool {
    ["cron", "rate"].iter().any(|name| inside(text, name).is_some())
}

fn split_prefixes(mut text: &str) -> Result<(Prefixes<'_>, &str), Cause> {
    let mut prefixes = Prefixes::default();
    loop {
        let (word, rest) = text.split_once(|c: char| c.is_ascii_whitespace()).unwrap_or((text, ""));
        let (slot, what, value) = match after(word, ZONE_PREFIX).or_else(|| after(word, "TZ=")) {
            Some(zone) => (&mut prefixes.zone, "zone", zone),
            None => match after(word, DIALECT_PREFIX) {
                Some(dialect) => (&mut prefixes.dialect, "dialect", dialect),
                None => return Ok((prefixes, text)),
            },
        };
        if slot.replace(value.trim_matches(['"', '\''])).is_some() {
            return Err(Cause::Twice(what));
        }
        text = rest.trim_ascii_start();
    }
}

fn agree(written: Option<Dialect>, asked: Option<Dialect>) -> Result<Option<Dialect>, Cause> {
    match written.zip(asked) {
        Some((written, asked)) if written != asked => Err(Cause::OtherDialect(written, asked)),
        _ => Ok(written.or(asked)),
    }
}

fn read_pattern(text: &str, dialect: Option<Dialect>) -> Result<Parsed, Cause> {
    if text.contains(['\n', '\r']) {
        return Err(Cause::SeveralLines);
    }
    let spaced = |text: &str| Vec::from_iter(text.split_ascii_whitespace()).join(" ");
    let plain = |text, meaning| Parsed { text, dialect, meaning, warnings: Vec::new() };
    if let Some(rate) = inside(text, "rate") {
        let rate = spaced(rate).to_ascii_lowercase();
        return Ok(plain(format!("rate({rate})"), Meaning::Rate(aws_rate(&rate)?)));
    }
    if text.starts_with('@') {
        if text.get(6..).is_some_and(may_mean_months) {
            return Err(Cause::MonthsOrMinutes);
        }
        let text = spaced(text).to_ascii_lowercase();
        let meaning = match text.strip_prefix("@every") {
            Some(period) => Meaning::Rate(go_rate(period.trim_ascii_start())?),
            None => Meaning::Fields(nickname(&text)?),
        };
        return Ok(plain(text, meaning));
    }
    let text = spaced(inside(text, "cron").unwrap_or(text)).to_ascii_uppercase();
    let lists = Vec::from_iter(text.split_ascii_whitespace());
    // A pattern that was copied from a web page can look right and yet lack fields.
    let odd_space = text.chars().find(|c| c.is_whitespace() && !c.is_ascii());
    let pattern = Pattern::read(&lists, dialect.unwrap_or(Dialect::Chime));
    let pattern = pattern.map_err(|cause| match (cause, odd_space) {
        (Cause::FieldCount { .. }, Some(space)) => Cause::OddSpace(space),
        (cause, _) => cause,
    })?;
    if dialect.is_none() {
        lookalike::check_dialects_agree(&lists, &pattern)?;
    }
    let warnings = Vec::from_iter(pattern.ignored_steps.iter().map(|entry| {
        CalendarWarning(format!(
            "Quartz ignores a step after a name, as in `{entry}`; write numbers to have one"
        ))
    }));
    let text = if dialect == Some(Dialect::Aws) { format!("cron({text})") } else { text };
    Ok(Parsed { text, dialect, meaning: Meaning::Fields(pattern), warnings })
}

fn nickname(name: &str) -> Result<Pattern, Cause> {
    let lists = match name {
        "@yearly" | "@annually" => ["0", "0", "1", "1", "*"],
        "@monthly" => ["0", "0", "1", "*", "*"],
        "@weekly" => ["0", "0", "*", "*", "SUN"],
        "@daily" | "@midnight" => ["0", "0", "*", "*", "*"],
        "@hourly" => ["0", "*", "*", "*", "*"],
        _ => return Err(Cause::Nickname(quote(name))),
    };
    Pattern::read(&lists, Dialect::Chime)
}

fn aws_rate(text: &str) -> Result<Duration, Cause> {
    let seconds = text.split_once(' ').and_then(|(number, unit)| {
        let unit = match unit.strip_suffix('s').unwrap_or(unit) {
            "minute" => 60,
            "hour" => 3600,
            "day" => 86_400,
            _ => return None,
        };
        Some(number.parse::<u64>().ok()?.saturating_mul(unit))
    });
    let expected = "`15 minutes`, `1 hour` or `2 days`";
    vet_rate(Duration::from_secs(seconds.ok_or_else(|| Cause::Rate(quote(text), expected))?))
}

fn go_rate(text: &str) -> Result<Duration, Cause> {
    let expected = "`90s`, `1h30m` or `48h`";
    let period: SignedDuration = text.parse().map_err(|_| Cause::Rate(quote(text), expected))?;
    vet_rate(period.try_into().map_err(|_| Cause::RateRange)?)
}

fn vet_rate(period: Duration) -> Result<Duration, Cause> {
    let is_fit = !period.is_zero() && period <= LONGEST && period.subsec_nanos() == 0;
    is_fit.then_some(period).ok_or(Cause::RateRange)
}

/// What follows `prefix`, which may be in any letter case.
fn after<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

/// What is between the brackets of `name(…)`.
fn inside<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    after(text, name)?.trim_ascii_start().strip_prefix('(')?.strip_suffix(')')
}

fn dialect_named(name: &str) -> Result<Dialect, Cause> {
    let is_it = |dialect: &Dialect| dialect.name().eq_ignore_ascii_case(name.trim_ascii());
    Dialect::ALL.into_iter().find(is_it).ok_or_else(|| Cause::Dialect(quote(name)))
}

impl FromStr for Dialect {
    type Err = CronError;

    fn from_str(name: &str) -> Result<Dialect, CronError> {
        Ok(dialect_named(name)?)
    }
}
