//! Exclusions as the last lines of a calendar's text, and in English.

use std::{fmt, ops::Range};

use super::{excluded::ExcludedTimes, list::Exclusions};
use crate::calendar::{
    civil::{DAY, date_of},
    english::{self, WEEKDAYS, amount, clock, list, nth, quote},
    error::Problem,
    file::Holidays,
    set::Way,
};

const EXCEPT: &str = "EXCEPT";
const EXCEPT_EVENT: &str = "EXCEPT-EVENT";
const WORKING_DAYS: &str = "WORKING-DAYS";
const MOVE: &str = "MOVE";
const BUSINESS_DAY: &str = "BUSINESS-DAY";

/// Splits a calendar's text into its schedule and the exclusions that follow it.
pub(crate) fn split(text: &str) -> Result<(&str, Exclusions), Problem> {
    let lines = Vec::from_iter(text.split_inclusive('\n').flat_map(split_at_returns));
    // In an exported event, a folded description can begin with any word.
    let is_end =
        |line: &&str| line.trim_start().get(..4).is_some_and(|it| it.eq_ignore_ascii_case("END:"));
    let exported = lines.iter().rposition(is_end).unwrap_or(0);
    let rest = lines[exported..].iter().take_while(|line| name_and_value(line).is_none());
    let count = exported + rest.count();
    let length: usize = lines[..count].iter().map(|line| line.len()).sum();

    let mut exclusions = Exclusions::new();
    for (line, number) in lines.iter().zip(1..).skip(count).filter(|it| !it.0.trim().is_empty()) {
        let read = match name_and_value(line) {
            Some((name, value)) => exclusions.line(name, value),
            None => Err(Problem::AfterExclusions(quote(line.trim()))),
        };
        exclusions = read.map_err(|problem| problem.on_line(number))?;
    }
    Ok((&text[..length], exclusions))
}

/// A carriage return ends a line too, unless a line feed follows it.
fn split_at_returns(line: &str) -> impl Iterator<Item = &str> {
    let last = line.strip_suffix("\r\n").unwrap_or(line).rfind('\r').map_or(0, |at| at + 1);
    line[..last].split_inclusive('\r').chain([&line[last..]])
}

fn name_and_value(line: &str) -> Option<(&'static str, &str)> {
    let (name, value) = line.split_once(':')?;
    let mut names = [EXCEPT, EXCEPT_EVENT, WORKING_DAYS, MOVE, BUSINESS_DAY].into_iter();
    Some((names.find(|it| it.eq_ignore_ascii_case(name.trim()))?, value.trim()))
}

impl Exclusions {
    fn line(self, name: &str, value: &str) -> Result<Exclusions, Problem> {
        let refuse = |expected: &str| Problem::Value {
            name: name.into(),
            expected: expected.into(),
            value: quote(value),
        };
        match name {
            EXCEPT => self.items(value),
            EXCEPT_EVENT => self.with(Holidays::of_line(value)?),
            WORKING_DAYS => match Exclusions::new().items(value) {
                Ok(listed) if listed.weekdays.is_empty() && listed.windows.is_empty() => {
                    self.with(Holidays { working: listed.days, ..Holidays::default() })
                }
                _ => Err(refuse("dates and ranges of dates")),
            },
            MOVE if value.eq_ignore_ascii_case("NEXT") => Ok(self.move_to_next_business_day()),
            MOVE if value.eq_ignore_ascii_case("PREVIOUS") => {
                Ok(self.move_to_previous_business_day())
            }
            MOVE => Err(refuse("NEXT or PREVIOUS")),
            _ => match value.parse() {
                Ok(nth @ (-31..=-1 | 1..=31)) => Ok(self.all_but_business_day(nth)),
                _ => Err(refuse("from 1 to 31 or from -1 to -31")),
            },
        }
    }
}

impl ExcludedTimes {
    /// The business day of each month that is chosen, if one is.
    pub(crate) fn chosen_day(&self) -> Option<String> {
        Some(format!("the {} business day", nth(self.business_day?)))
    }

    /// What is excluded, and where it goes.
    pub(crate) fn phrase(&self) -> String {
        let mut parts = Vec::new();
        if self.weekdays.size() > 0 {
            let worked = self.working.all().iter().map(|days| days.end - days.start).sum::<i64>();
            let but = (worked > 0)
                .then(|| format!(" (but for {})", amount(worked as u64, "working day")));
            let weekdays = list(english::weekdays(self.weekdays));
            parts.push(format!("on {weekdays}{}", but.unwrap_or_default()));
        }
        match self.days.all() {
            [] => {}
            few @ ([_] | [_, _] | [_, _, _]) => {
                parts.push(format!("on {}", list(few.iter().map(|days| dates(days, " to ")))));
            }
            many => {
                let days: i64 = many.iter().map(|days| days.end - days.start).sum();
                parts.push(format!("on {days} listed dates"));
            }
        }
        if !self.recurring.is_empty() {
            parts.push(format!("on {}", amount(self.recurring.len() as u64, "recurring holiday")));
        }
        parts.extend(self.joined_windows().map(|(from, until)| format!("from {from} to {until}")));
        if parts.is_empty() {
            return String::new();
        }
        let moves = self.moves.map(|way| {
            let which = if way == Way::Forward { "next" } else { "previous" };
            format!("; a run on such a day moves to the {which} business day")
        });
        format!("except {}{}", list(parts), moves.unwrap_or_default())
    }

    /// With the two halves of one that crosses midnight together again.
    fn joined_windows(&self) -> impl Iterator<Item = (String, String)> {
        let mut windows = self.windows.all().to_vec();
        if let [first, .., last] = &mut windows[..]
            && (first.start, last.end) == (0, DAY)
        {
            last.end = first.end;
            windows.remove(0);
        }
        windows.into_iter().map(|window| (clock(window.start), clock(window.end)))
    }
}

fn dates(days: &Range<i64>, separator: &str) -> String {
    match (date_of(days.start), date_of(days.end - 1)) {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}{separator}{last}"),
    }
}

/// Each line with a line end before it.
impl fmt::Display for ExcludedTimes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let weekdays = self.weekdays.map(|day| WEEKDAYS[day as usize][..3].to_ascii_uppercase());
        let windows = self.joined_windows().map(|(from, until)| format!("{from}-{until}"));
        let days = self.days.all().iter().map(|days| dates(days, ".."));
        let items = Vec::from_iter(weekdays.chain(windows).chain(days));
        if !items.is_empty() {
            write!(f, "\n{EXCEPT}:{}", items.join(","))?;
        }
        self.recurring.iter().try_for_each(|it| write!(f, "\n{EXCEPT_EVENT}:{}", it.text))?;
        let working = Vec::from_iter(self.working.all().iter().map(|days| dates(days, "..")));
        if !working.is_empty() {
            write!(f, "\n{WORKING_DAYS}:{}", working.join(","))?;
        }
        self.business_day.iter().try_for_each(|nth| write!(f, "\n{BUSINESS_DAY}:{nth}"))?;
        match self.moves {
            Some(Way::Forward) => write!(f, "\n{MOVE}:NEXT"),
            Some(Way::Backward) => write!(f, "\n{MOVE}:PREVIOUS"),
            None => Ok(()),
        }
    }
}
