//! Decides which patterns and zones are accepted.
//!
//! croner's errors do not say which field is wrong, and it gives a meaning to some mistakes: `L` as
//! an hour is no hour at all, `1#2#L` is the last Monday, `*/90` minutes is hourly. So each entry of
//! each field is shown to croner on its own, and must also have one of a few known forms. What an
//! accepted entry means is left to croner.

use croner::parser::CronParser;
use jiff::tz::TimeZone;

use super::error::{Cause, Flaw};

/// The longest pattern in bytes, not counting white space around it.
pub(super) const MAX_LEN: usize = 512;

/// In the order of a seven-field pattern.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Field {
    Second,
    Minute,
    Hour,
    DayOfMonth,
    Month,
    DayOfWeek,
    Year,
}

impl Field {
    const ALL: [Field; 7] = {
        use Field::*;
        [Second, Minute, Hour, DayOfMonth, Month, DayOfWeek, Year]
    };

    pub(super) fn name(self) -> &'static str {
        match self {
            Field::Second => "second",
            Field::Minute => "minute",
            Field::Hour => "hour",
            Field::DayOfMonth => "day-of-month",
            Field::Month => "month",
            Field::DayOfWeek => "day-of-week",
            Field::Year => "year",
        }
    }

    fn bounds(self) -> (u32, u32) {
        match self {
            Field::Second | Field::Minute => (0, 59),
            Field::Hour => (0, 23),
            Field::DayOfMonth => (1, 31),
            Field::Month => (1, 12),
            Field::DayOfWeek => (0, 7),
            // croner starts at the year 1, which would let `27` pass for 2027 and never run.
            Field::Year => (1970, croner::YEAR_UPPER_LIMIT as u32),
        }
    }

    /// How many distinct values the field has.
    fn largest_step(self) -> u32 {
        let (min, max) = self.bounds();
        if self == Field::DayOfWeek { 7 } else { max - min + 1 }
    }

    /// Whether an entry may have this form, in which `n` stands for a number.
    fn allows(self, form: &str) -> bool {
        match form {
            "*" | "n" | "n-n" | "*/n" | "n/n" | "n-n/n" => true,
            "?" => matches!(self, Field::DayOfMonth | Field::DayOfWeek),
            "L" | "LW" | "nW" => self == Field::DayOfMonth,
            "nL" | "n#L" | "n#n" => self == Field::DayOfWeek,
            _ => false,
        }
    }

    fn expected(self) -> &'static str {
        match self {
            Field::DayOfMonth => {
                "`*`, `?`, a number, a range, a step, `L`, `LW` or the like of `15W`"
            }
            Field::Month => "`*`, a number, `JAN` to `DEC`, a range or a step",
            Field::DayOfWeek => {
                "`*`, `?`, a number, `SUN` to `SAT`, a range, a step, or the like of `5L` or `5#2`"
            }
            _ => "`*`, a number, a range or a step",
        }
    }
}

/// Returns the normalised text of an acceptable pattern, and croner's reading of it.
pub(super) fn pattern(text: &str) -> Result<(String, croner::Cron), Cause> {
    let text = text.trim_ascii();
    if text.is_empty() {
        return Err(Cause::Empty);
    }
    if text.len() > MAX_LEN {
        return Err(Cause::TooLong(text.len()));
    }
    if text.contains(['\n', '\r']) {
        return Err(Cause::SeveralLines);
    }
    if text.starts_with('@') {
        let parsed = parse(text).map_err(|_| Cause::Nickname(text.to_owned()))?;
        return Ok((text.to_ascii_lowercase(), parsed));
    }

    let text = text.to_ascii_uppercase();
    let lists: Vec<_> = text.split_ascii_whitespace().collect();
    let fields = match lists.len() {
        5 => &Field::ALL[1..],
        6 | 7 => &Field::ALL[..],
        count => return Err(Cause::FieldCount(count)),
    };
    for (&field, list) in fields.iter().zip(&lists) {
        check_list(field, list)?;
    }
    let text = lists.join(" ");
    let parsed = parse(&text).map_err(|error| Cause::Unparsed(error.to_string()))?;
    Ok((text, parsed))
}

/// Whether the second, minute and hour are free of wildcards and steps.
///
/// croner's own answer misses a step of 1, as in `0/1`.
pub(super) fn has_fixed_times(parsed: &croner::Cron) -> bool {
    // croner has expanded a nickname by now.
    let lists: Vec<_> = parsed.as_str().split(' ').collect();
    let time_fields = if lists.len() == 5 { 2 } else { 3 };
    !lists.iter().take(time_fields).any(|list| list.contains(['*', '/']))
}

/// Returns a zone's canonical name, and its rules.
pub(super) fn zone(name: &str) -> Result<(String, TimeZone), Cause> {
    /// Files that lie among the zones but name no place. The first two differ between machines.
    const NOT_ZONES: [&str; 3] = ["localtime", "posixrules", "Factory"];
    /// Enough of a wrong name to recognise it by.
    const QUOTED: usize = 64;

    let name = name.trim_ascii();
    if let Ok(zone) = TimeZone::get(name)
        && let Some(spelling) = zone.iana_name()
        && !NOT_ZONES.contains(&spelling)
    {
        // An old database may know a zone only by what is now an alias.
        let primary = zone.primary_iana_name().and_then(|name| TimeZone::get(name).ok());
        let canonical = primary.as_ref().and_then(TimeZone::iana_name).unwrap_or(spelling);
        return Ok((canonical.to_owned(), primary.unwrap_or(zone)));
    }
    let name = name.chars().take(QUOTED).collect();
    let no_database = jiff::tz::db().is_definitively_empty();
    Err(if no_database { Cause::NoDatabase(name) } else { Cause::Zone(name) })
}

fn parse(text: &str) -> Result<croner::Cron, croner::CronError> {
    // Sloppy ranges are croner's name for `0/15`.
    CronParser::builder().sloppy_ranges(true).build().parse(text)
}

fn check_list(field: Field, list: &str) -> Result<(), Cause> {
    let refuse = |entry: &str, flaw| Cause::Entry { field, entry: entry.to_owned(), flaw };
    for entry in list.split(',') {
        match entry {
            "" => return Err(refuse(list, Flaw::EmptyEntry)),
            // croner combines the day fields in one way for `*,5` and in another for `5,*`.
            "*" | "?" if entry != list => return Err(refuse(list, Flaw::WildcardInList)),
            "*" => {}
            _ => check_entry(field, entry).map_err(|flaw| refuse(entry, flaw))?,
        }
    }
    Ok(())
}

fn check_entry(field: Field, entry: &str) -> Result<(), Flaw> {
    // croner folds case by Unicode's rules, under which `ſun` is Sunday.
    if let Some(odd) = entry.chars().find(|c| !c.is_ascii_graphic()) {
        return Err(Flaw::Character(odd));
    }
    check_numbers(field, entry)?;
    let Some(numeric) = parse_alone(field, entry) else {
        let range = entry.split_once('/').map_or(entry, |(range, _)| range);
        let value = |text| parse_alone(field, text)?.parse::<u32>().ok();
        return Err(match range.split_once('-').and_then(|(a, b)| value(a).zip(value(b))) {
            Some((7, _)) if field == Field::DayOfWeek => Flaw::StartsAtSeven,
            Some((start, end)) if start > end => Flaw::Backwards,
            _ => Flaw::Form(field.expected()),
        });
    };
    if !field.allows(&form(&numeric)) {
        return Err(Flaw::Form(field.expected()));
    }
    // croner would read `7/2` as Sunday alone, and `0/2` as four days.
    if field == Field::DayOfWeek && numeric.trim_start_matches('0').starts_with("7/") {
        return Err(Flaw::StartsAtSeven);
    }
    Ok(())
}

/// Holds each number to the limits of its role, which the character before it gives.
fn check_numbers(field: Field, entry: &str) -> Result<(), Flaw> {
    let mut rest = entry;
    while let Some(start) = rest.find(|c: char| c.is_ascii_digit()) {
        let (before, digits) = rest.split_at(start);
        rest = digits.trim_start_matches(|c: char| c.is_ascii_digit());
        let number = digits[..digits.len() - rest.len()].parse().unwrap_or(u32::MAX);
        let (min, max) = field.bounds();
        let (allowed, flaw) = match before.chars().next_back() {
            Some('/') => (1..=field.largest_step(), Flaw::Step(field.largest_step())),
            Some('#') if field == Field::DayOfWeek => (1..=5, Flaw::Nth),
            _ => (min..=max, Flaw::OutOfRange(min, max)),
        };
        if !allowed.contains(&number) {
            return Err(flaw);
        }
    }
    Ok(())
}

/// Has croner parse one entry among wildcards. Returns the entry with its names as numbers.
fn parse_alone(field: Field, entry: &str) -> Option<String> {
    let mut lists = ["*"; 7];
    lists[field as usize] = Some(entry).filter(|entry| !entry.is_empty())?;
    let parsed = parse(&lists.join(" ")).ok()?;
    parsed.as_str().split(' ').nth(field as usize).map(str::to_owned)
}

/// The entry with an `n` in place of each number.
fn form(entry: &str) -> String {
    let mut form: Vec<_> =
        entry.chars().map(|c| if c.is_ascii_digit() { 'n' } else { c }).collect();
    form.dedup_by(|a, b| (*a, *b) == ('n', 'n'));
    form.into_iter().collect()
}
