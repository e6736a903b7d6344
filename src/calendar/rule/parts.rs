//! The parts of an `RRULE`: reading, checking and printing them.

use std::fmt;

use crate::calendar::{
    civil::{DAY, date_of, weekday_of},
    english::quote,
    error::Problem,
    ical::Stamp,
    limits::{MAX_NUMBER, MAX_RULE},
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Frequency {
    Secondly,
    Minutely,
    Hourly,
    #[default]
    Daily,
    Weekly,
    Monthly,
    Yearly,
}

const FREQUENCIES: [(&str, Frequency); 7] = [
    ("SECONDLY", Frequency::Secondly),
    ("MINUTELY", Frequency::Minutely),
    ("HOURLY", Frequency::Hourly),
    ("DAILY", Frequency::Daily),
    ("WEEKLY", Frequency::Weekly),
    ("MONTHLY", Frequency::Monthly),
    ("YEARLY", Frequency::Yearly),
];

const WEEKDAY_CODES: [&str; 7] = ["SU", "MO", "TU", "WE", "TH", "FR", "SA"];

const MONDAY: i64 = 1;

/// Each list is ascending, and empty if its part is absent. Negative numbers count from the end.
#[derive(Debug, Clone, Default)]
pub(crate) struct Rule {
    pub(crate) frequency: Frequency,
    pub(crate) interval: i64,
    pub(crate) count: Option<i64>,
    pub(crate) until: Option<Stamp>,
    pub(crate) seconds: Vec<i64>,
    pub(crate) minutes: Vec<i64>,
    pub(crate) hours: Vec<i64>,
    /// Which one in its month or year, with 0 for all; and the weekday.
    pub(crate) weekdays: Vec<(i64, i64)>,
    pub(crate) month_days: Vec<i64>,
    pub(crate) year_days: Vec<i64>,
    pub(crate) weeks: Vec<i64>,
    pub(crate) months: Vec<i64>,
    pub(crate) positions: Vec<i64>,
    pub(crate) week_start: i64,
}

impl Rule {
    pub(crate) fn new(frequency: Frequency, interval: i64) -> Rule {
        Rule { frequency, interval, week_start: MONDAY, ..Rule::default() }
    }

    pub(crate) fn parse(text: &str) -> Result<Rule, Problem> {
        if text.len() > MAX_RULE {
            return Err(Problem::RuleTooLong(text.len()));
        }
        let text = text.to_ascii_uppercase();
        let (mut rule, mut seen) = (Rule::new(Frequency::Daily, 1), Vec::new());
        for part in text.split(';').map(str::trim).filter(|part| !part.is_empty()) {
            let (name, value) = part.split_once('=').ok_or(Problem::UnknownPart(quote(part)))?;
            let part = RulePart { name: name.trim(), value: value.trim() };
            rule.set(part)?;
            if seen.contains(&part.name) {
                return Err(Problem::Repeated(part.name.into()));
            }
            seen.push(part.name);
        }
        match rule.forbidden(&seen) {
            Some(what) => Err(Problem::Forbidden(what)),
            None => Ok(rule),
        }
    }

    /// Refuses a rule that is printed longer than it was written, and could not be read again.
    pub(crate) fn check_printed(&self) -> Result<(), Problem> {
        let length = self.to_string().len();
        if length > MAX_RULE { Err(Problem::RuleTooLong(length)) } else { Ok(()) }
    }

    fn set(&mut self, part: RulePart<'_>) -> Result<(), Problem> {
        match part.name {
            "FREQ" => {
                let found = FREQUENCIES.iter().find(|it| it.0 == part.value);
                let expected = "SECONDLY, MINUTELY, HOURLY, DAILY, WEEKLY, MONTHLY or YEARLY";
                self.frequency = found.ok_or_else(|| part.refuse(expected))?.1;
            }
            "INTERVAL" => self.interval = part.number(1, MAX_NUMBER)?,
            "COUNT" => self.count = Some(part.number(1, MAX_NUMBER)?),
            "UNTIL" if Stamp::parse_any_year(part.value)?.is_for_ever() => {}
            "UNTIL" => self.until = Some(Stamp::parse(part.value)?),
            // The RFC has a leap second read as the one before.
            "BYSECOND" => self.seconds = part.list(|it| Ok(it.number(0, 60)?.min(59)))?,
            "BYMINUTE" => self.minutes = part.list(|it| it.number(0, 59))?,
            "BYHOUR" => self.hours = part.list(|it| it.number(0, 23))?,
            "BYDAY" => self.weekdays = part.list(RulePart::nth_weekday)?,
            "BYMONTHDAY" => self.month_days = part.list(|it| it.position(31))?,
            "BYYEARDAY" => self.year_days = part.list(|it| it.position(366))?,
            "BYWEEKNO" => self.weeks = part.list(|it| it.position(53))?,
            "BYMONTH" => self.months = part.list(|it| it.number(1, 12))?,
            "BYSETPOS" => self.positions = part.list(|it| it.position(366))?,
            "WKST" => self.week_start = part.weekday()?,
            // RFC 2445 let programs add parts, and Evolution notes a `COUNT`'s last date in one.
            name if name.starts_with("X-") => {}
            name => return Err(Problem::UnknownPart(quote(name))),
        }
        Ok(())
    }

    /// The "MUST NOT"s of section 3.3.10.
    fn forbidden(&self, parts: &[&str]) -> Option<&'static str> {
        use Frequency::*;
        let (has, frequency) = (|name| parts.contains(&name), self.frequency);
        let has_nth = self.weekdays.iter().any(|&(nth, _)| nth != 0);
        let by_parts = parts.iter().filter(|name| name.starts_with("BY")).count();
        let rules = [
            (!has("FREQ"), "a rule without FREQ"),
            (has("COUNT") && has("UNTIL"), "COUNT together with UNTIL"),
            (has_nth && frequency < Monthly, "a number in BYDAY unless FREQ is MONTHLY or YEARLY"),
            (has_nth && has("BYWEEKNO"), "a number in BYDAY together with BYWEEKNO"),
            (has("BYMONTHDAY") && frequency == Weekly, "BYMONTHDAY when FREQ is WEEKLY"),
            (
                has("BYYEARDAY") && matches!(frequency, Daily | Weekly | Monthly),
                "BYYEARDAY when FREQ is DAILY, WEEKLY or MONTHLY",
            ),
            (has("BYWEEKNO") && frequency != Yearly, "BYWEEKNO unless FREQ is YEARLY"),
            (has("BYSETPOS") && by_parts == 1, "BYSETPOS without another BY part"),
        ];
        rules.into_iter().find(|it| it.0).map(|it| it.1)
    }

    /// Drops the times of day, as the RFC demands if `DTSTART` is a date. Says if it had any
    /// but midnight.
    pub(crate) fn drop_times(&mut self) -> bool {
        let times = [&mut self.hours, &mut self.minutes, &mut self.seconds].map(std::mem::take);
        let days = [&self.month_days, &self.year_days, &self.weeks, &self.months];
        // With no other part left there is one time to pick from, and `BYSETPOS` is forbidden.
        if self.weekdays.is_empty() && days.iter().all(|list| list.is_empty()) {
            self.positions.clear();
        }
        times.iter().flatten().any(|&number| number != 0)
    }

    /// Whether it names weeks and no day in them. Some libraries then take all seven days, and others
    /// the start's weekday.
    pub(crate) fn has_week_without_day(&self) -> bool {
        let days = [self.weekdays.len(), self.month_days.len(), self.year_days.len()];
        !self.weeks.is_empty() && days == [0; 3]
    }

    /// With what the rule leaves open taken from its start, and every list of times filled in.
    pub(super) fn completed(&self, start: i64) -> Rule {
        let mut rule = self.clone();
        let (day, time) = (start.div_euclid(DAY), start.rem_euclid(DAY));
        for (list, unit, size, own) in [
            (&mut rule.hours, Frequency::Hourly, 24, time / 3600),
            (&mut rule.minutes, Frequency::Minutely, 60, time / 60 % 60),
            (&mut rule.seconds, Frequency::Secondly, 60, time % 60),
        ] {
            if list.is_empty() {
                list.extend(if self.frequency > unit { own..own + 1 } else { 0..size });
            }
        }
        let days = [&self.month_days, &self.year_days, &self.weeks];
        if self.weekdays.is_empty() && days.iter().all(|list| list.is_empty()) {
            if self.frequency == Frequency::Weekly {
                rule.weekdays.push((0, weekday_of(day)));
            } else if self.frequency >= Frequency::Monthly {
                rule.month_days.push(date_of(day).day().into());
            }
            if self.frequency == Frequency::Yearly && self.months.is_empty() {
                rule.months.push(date_of(day).month().into());
            }
        }
        rule
    }
}

/// `NAME=VALUE`, or one item of that value.
#[derive(Clone, Copy)]
struct RulePart<'a> {
    name: &'a str,
    value: &'a str,
}

impl RulePart<'_> {
    fn list<T: Ord>(self, item: impl Fn(Self) -> Result<T, Problem>) -> Result<Vec<T>, Problem> {
        let items = self.value.split(',').map(|value| item(Self { value: value.trim(), ..self }));
        let mut items = items.collect::<Result<Vec<_>, _>>()?;
        items.sort_unstable();
        items.dedup();
        Ok(items)
    }

    fn number(self, min: i64, max: i64) -> Result<i64, Problem> {
        let number = self.value.parse().ok().filter(|number| (min..=max).contains(number));
        number.ok_or_else(|| self.refuse(&format!("from {min} to {max}")))
    }

    fn position(self, max: i64) -> Result<i64, Problem> {
        let position = self.number(-max, max).ok().filter(|&position| position != 0);
        position.ok_or_else(|| self.refuse(&format!("from 1 to {max} or from -1 to -{max}")))
    }

    fn weekday(self) -> Result<i64, Problem> {
        let weekday = WEEKDAY_CODES.iter().position(|code| *code == self.value);
        weekday.map(|it| it as i64).ok_or_else(|| self.refuse("MO, TU, WE, TH, FR, SA or SU"))
    }

    fn nth_weekday(self) -> Result<(i64, i64), Problem> {
        let letters = self.value.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(0);
        let (nth, weekday) = self.value.split_at(letters);
        let nth = if nth.is_empty() { Ok(0) } else { Self { value: nth, ..self }.position(53) };
        let both = nth.ok().zip(Self { value: weekday, ..self }.weekday().ok());
        both.ok_or_else(|| self.refuse("a weekday from MO to SU, or the like of 2TU or -1FR"))
    }

    fn refuse(self, expected: &str) -> Problem {
        Problem::Value {
            name: self.name.into(),
            expected: expected.into(),
            value: quote(self.value),
        }
    }
}

/// One spelling for each rule.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numbers = |list: &[i64]| Vec::from_iter(list.iter().map(i64::to_string));
        let weekday = |&(nth, weekday): &(i64, i64)| match nth {
            0 => WEEKDAY_CODES[weekday as usize].to_owned(),
            _ => format!("{nth}{}", WEEKDAY_CODES[weekday as usize]),
        };
        let week_start = (self.week_start != MONDAY).then(|| weekday(&(0, self.week_start)));
        write!(f, "FREQ={}", FREQUENCIES[self.frequency as usize].0)?;
        let parts = [
            ("INTERVAL", numbers(Some(self.interval).filter(|&it| it > 1).as_slice())),
            ("COUNT", numbers(self.count.as_slice())),
            ("UNTIL", self.until.iter().map(Stamp::to_string).collect()),
            ("BYMONTH", numbers(&self.months)),
            ("BYWEEKNO", numbers(&self.weeks)),
            ("BYYEARDAY", numbers(&self.year_days)),
            ("BYMONTHDAY", numbers(&self.month_days)),
            ("BYDAY", self.weekdays.iter().map(weekday).collect()),
            ("BYHOUR", numbers(&self.hours)),
            ("BYMINUTE", numbers(&self.minutes)),
            ("BYSECOND", numbers(&self.seconds)),
            ("BYSETPOS", numbers(&self.positions)),
            ("WKST", Vec::from_iter(week_start)),
        ];
        let mut given = parts.iter().filter(|(_, values)| !values.is_empty());
        given.try_for_each(|(name, values)| write!(f, ";{name}={}", values.join(",")))
    }
}
