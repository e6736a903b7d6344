//! Recognising text that was written for another scheduler.

use super::{
    describe,
    dialect::Dialect,
    error::{Cause, Foreign},
    matches::Matches,
    pattern::Pattern,
};
use crate::calendar::{
    english::{MONTHS, WEEKDAYS, position_of, quote},
    zone::Zone,
};

/// Refuses fields that some dialect reads as other days than `ours`, their meaning in our own.
pub(super) fn check_dialects_agree(lists: &[&str], ours: &Pattern) -> Result<(), Cause> {
    /// Characters of one meaning. A pattern of 512 bytes can take pages to describe.
    const LONGEST: usize = 300;

    let read = |dialect| Some((dialect, Pattern::read(lists, dialect).ok()?));
    let others = Dialect::ALL.into_iter().filter(|&it| it != Dialect::Chime).filter_map(read);
    let (others, days) = (Vec::from_iter(others), Matches::new(ours));
    if others.iter().all(|(_, theirs)| Matches::new(theirs).has_same_days(&days)) {
        return Ok(());
    }
    let all = others.iter().map(|(dialect, it)| (*dialect, it)).chain([(Dialect::Chime, ours)]);
    let meanings = all.map(|(dialect, pattern)| {
        let meaning = describe::pattern(pattern);
        let rest = if meaning.len() > LONGEST { "..." } else { "" };
        format!("in {dialect} it means \"{meaning:.LONGEST$}{rest}\"")
    });
    Err(Cause::NeedsDialect(Vec::from_iter(meanings).join("; ")))
}

/// What a refused text seems to be, if it is no attempt at a pattern in this dialect.
pub(super) fn foreign(text: &str, dialect: Option<Dialect>) -> Option<Foreign> {
    let upper = text.to_ascii_uppercase();
    let words = Vec::from_iter(upper.split_ascii_whitespace());
    let reads_as = |words, dialect| Pattern::read(words, dialect).is_ok();

    let is_nickname = upper.starts_with('@') && !upper.starts_with("@EVERY");
    if let Some((schedule, rest)) = words.split_at_checked(if is_nickname { 1 } else { 5 })
        && (is_nickname || reads_as(schedule, Dialect::Chime))
        && !text.contains(['\n', '\r'])
        && let Some(first) = rest.iter().position(|word| is_command(word))
    {
        let word = text.split_ascii_whitespace().nth(schedule.len() + first)?;
        return Some(Foreign::CrontabLine(quote(word)));
    }
    if upper.contains("DTSTART") || upper.contains("FREQ=") {
        Some(Foreign::Rule)
    } else if upper.starts_with("AT(") {
        Some(Foreign::AwsOnce)
    } else if words.len() <= 4 && words.iter().any(|word| is_systemd(word)) && !is_rate(&upper) {
        Some(Foreign::Systemd)
    } else {
        let is_aws = dialect != Some(Dialect::Aws) && reads_as(&words, Dialect::Aws);
        is_aws.then_some(Foreign::BareAws)
    }
}

/// Whether a word is a time zone, or a mistaken attempt at one.
pub(super) fn is_zone(word: &str) -> bool {
    #[rustfmt::skip]
    const AREAS: [&str; 11] = [
        "Africa", "America", "Antarctica", "Arctic", "Asia", "Atlantic", "Australia", "Etc", "Europe",
        "Indian", "Pacific",
    ];
    let is_area = |area: &str| AREAS.iter().any(|it| it.eq_ignore_ascii_case(area));
    let is_offset = word.starts_with(['+', '-']) && word.contains(':');
    is_offset
        || word.split_once('/').is_some_and(|(area, _)| is_area(area))
        || word.starts_with(|c: char| c.is_ascii_alphabetic())
            && is_command(&word.to_ascii_uppercase())
            && Zone::named(word).is_ok()
}

fn is_rate(text: &str) -> bool {
    text.starts_with("@EVERY") || text.starts_with("RATE")
}

/// Whether a word is too unlike a field to be a misspelt one.
fn is_command(word: &str) -> bool {
    let is_like_a_name = |letters: &str| {
        let start = letters.get(..3).unwrap_or(letters);
        letters.len() < 2 || position_of(start, &WEEKDAYS).or(position_of(start, &MONTHS)).is_some()
    };
    let is_path = word.starts_with('/') && word.contains(|c: char| c.is_ascii_alphabetic());
    is_path
        || word.starts_with('#')
        || word.contains(['.', '$', '~', '_'])
        || !word.split(|c: char| !c.is_ascii_alphabetic()).all(is_like_a_name)
}

fn is_systemd(word: &str) -> bool {
    const SHORTHANDS: [&str; 7] =
        ["MINUTELY", "HOURLY", "DAILY", "WEEKLY", "MONTHLY", "QUARTERLY", "YEARLY"];
    word.contains(':')
        || word.starts_with("*-")
        || word.starts_with("ONCALENDAR=")
        || SHORTHANDS.contains(&word)
}
