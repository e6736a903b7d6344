//! One logical line: a name, its parameters and a value.

use std::collections::HashMap;

use super::{lines::TIMING, stamp::Stamp};
use crate::calendar::error::Problem;

pub(crate) struct Property {
    pub(crate) line: usize,
    /// In upper case.
    pub(crate) name: String,
    parameters: HashMap<String, String>,
    pub(crate) value: String,
}

impl Property {
    pub(super) fn parse(line: usize, text: &str) -> Option<Property> {
        // Libraries hand out a rule without its name.
        if !text.contains(':') && text.to_ascii_uppercase().contains("FREQ=") {
            return Property::parse(line, &format!("RRULE:{text}"));
        }
        let (head, value) = split_at_value(text)?;
        let mut parts = head.split(outside_quotes(';'));
        let name = parts.next()?.trim().to_ascii_uppercase();
        let parameter = |part: &str| {
            let (name, value) = part.split_once('=')?;
            Some((name.trim().to_ascii_uppercase(), value.trim().trim_matches('"').to_owned()))
        };
        let parameters = parts.filter(|it| !it.trim().is_empty()).map(parameter).collect();
        let parameters = match parameters {
            Some(parameters) => parameters,
            None if TIMING.contains(&&*name) || name == "RECURRENCE-ID" => return None,
            None => HashMap::new(),
        };
        Some(Property { line, name, parameters, value: value.trim().to_owned() })
    }

    /// An empty one counts as none.
    pub(crate) fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(crate) fn zone(&self) -> Option<&str> {
        self.parameter("TZID")
    }

    /// Whether this is its value, in any letter case.
    pub(crate) fn is(&self, value: &str) -> bool {
        self.value.eq_ignore_ascii_case(value)
    }

    /// A TEXT value, without its escapes.
    pub(crate) fn text(&self) -> String {
        unescape(&self.value)
    }

    /// The items of a list of TEXT values.
    pub(crate) fn texts(&self) -> impl Iterator<Item = String> {
        let mut is_escaped = false;
        let items = self.value.split(move |c| {
            let is_separator = c == ',' && !is_escaped;
            is_escaped = c == '\\' && !is_escaped;
            is_separator
        });
        items.map(str::trim).filter(|item| !item.is_empty()).map(unescape)
    }

    pub(crate) fn stamp(&self) -> Result<Stamp, Problem> {
        Stamp::parse(&self.value).map_err(|problem| problem.on_line(self.line))
    }

    /// A list's values. A PERIOD counts as its start.
    pub(crate) fn stamps(&self) -> impl Iterator<Item = Result<Stamp, Problem>> {
        self.value.split(',').filter(|value| !value.trim().is_empty()).map(|value| {
            let start = value.split_once('/').filter(|_| self.name == "RDATE");
            Stamp::parse(start.map_or(value, |it| it.0))
                .map_err(|problem| problem.on_line(self.line))
        })
    }
}

/// Exchange leaves the quotes off a `TZID` that holds a colon, such as `(UTC+01:00) Amsterdam`. The
/// value then begins at the first colon that a year follows.
fn split_at_value(text: &str) -> Option<(&str, &str)> {
    let mut colons = text.match_indices(outside_quotes(':')).map(|(at, _)| at).peekable();
    let first = *colons.peek()?;
    let has_year = |at: &usize| {
        let year = text[at + 1..].trim_start().get(..4);
        year.is_some_and(|it| it.bytes().all(|byte| byte.is_ascii_digit()))
    };
    let has_zone = text[..first].to_ascii_uppercase().contains(";TZID=");
    let at = has_zone.then(|| colons.find(has_year)).flatten().unwrap_or(first);
    Some((&text[..at], &text[at + 1..]))
}

fn outside_quotes(separator: char) -> impl FnMut(char) -> bool {
    let mut is_quoted = false;
    move |c| {
        is_quoted ^= c == '"';
        c == separator && !is_quoted
    }
}

fn unescape(text: &str) -> String {
    let (mut plain, mut chars) = (String::new(), text.chars());
    while let Some(c) = chars.next() {
        match if c == '\\' { (true, chars.next().unwrap_or(c)) } else { (false, c) } {
            (true, 'n' | 'N') => plain.push('\n'),
            (_, c) => plain.push(c),
        }
    }
    plain
}
