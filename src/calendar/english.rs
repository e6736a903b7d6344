//! The words that descriptions and messages share.

use std::time::Duration;

use super::bits::Bits;

pub(super) const WEEKDAYS: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

#[rustfmt::skip]
pub(super) const MONTHS: [&str; 12] = [
    "January", "February", "March", "April", "May", "June", "July", "August", "September",
    "October", "November", "December",
];

/// The position of the name that `word` is the first three or more letters of.
pub(super) fn position_of(word: &str, names: &[&str]) -> Option<i64> {
    let fits = |name: &&str| name.get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word));
    names.iter().position(fits).filter(|_| word.len() >= 3).map(|at| at as i64)
}

/// Whether a duration is a number and a capital `M`, which other programs read as months.
pub(crate) fn may_mean_months(duration: &str) -> bool {
    duration.trim().strip_suffix('M').is_some_and(|number| number.trim().parse::<f64>().is_ok())
}

/// Enough of a user's text to recognise it by, and safe to print.
pub(crate) fn quote(text: &str) -> String {
    let start: String = text.chars().take(64).collect();
    format!("`{}{}`", start.escape_default(), if start.len() < text.len() { "..." } else { "" })
}

/// The first few of some events' titles, in any script, and how many more there are.
pub(super) fn titles(titles: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut titles = titles.into_iter();
    let mut shown = Vec::from_iter(titles.by_ref().take(4).map(|title| match title.as_ref() {
        "" => "one without a title".to_owned(),
        title => format!("`{}`", String::from_iter(title.escape_debug().take(64))),
    }));
    shown.extend(Some(titles.count()).filter(|&more| more > 0).map(|more| format!("{more} more")));
    if shown.is_empty() { "none".into() } else { list(shown) }
}

/// Joins the phrases that are not empty, and begins with a capital.
pub(crate) fn sentence(phrases: impl IntoIterator<Item = String>) -> String {
    let mut text = commas(phrases);
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    text
}

pub(super) fn commas(phrases: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(phrases.into_iter().filter(|it| !it.is_empty())).join(", ")
}

/// "a, b and c".
pub(super) fn list(items: impl IntoIterator<Item = String>) -> String {
    match &Vec::from_iter(items)[..] {
        [most @ .., last] if !most.is_empty() => format!("{} and {last}", most.join(", ")),
        one => one.concat(),
    }
}

/// Names for ascending numbers, with "a to c" for three or more in a row.
pub(super) fn ranges(numbers: &[i64], name: impl Fn(i64) -> String) -> Vec<String> {
    if let [first, second, _, _, _, .., last] = *numbers
        && second - first > 1
        && numbers.windows(2).all(|pair| pair[1] - pair[0] == second - first)
    {
        return vec![format!("{}, {} and so on to {}", name(first), name(second), name(last))];
    }
    let words = |row: &[i64]| match *row {
        [first, _, .., last] => vec![format!("{} to {}", name(first), name(last))],
        _ => row.iter().map(|&number| name(number)).collect(),
    };
    numbers.chunk_by(|a, b| a + 1 == *b).flat_map(words).collect()
}

/// "1 day", "2 days".
pub(crate) fn amount(number: u64, unit: &str) -> String {
    format!("{number} {unit}{}", if number == 1 { "" } else { "s" })
}

/// "every day", "every 2 days".
pub(super) fn every(number: i64, unit: &str) -> String {
    if number == 1 { format!("every {unit}") } else { format!("every {number} {unit}s") }
}

/// "1 hour 30 minutes".
pub(crate) fn duration(duration: Duration) -> String {
    const UNITS: [(&str, u128); 6] = [
        ("day", 86_400_000_000),
        ("hour", 3_600_000_000),
        ("minute", 60_000_000),
        ("second", 1_000_000),
        ("millisecond", 1000),
        ("microsecond", 1),
    ];
    let (mut rest, mut parts) = (duration.as_micros(), Vec::new());
    for (unit, micros) in UNITS {
        parts.extend((rest >= micros).then(|| amount((rest / micros) as u64, unit)));
        rest %= micros;
    }
    if parts.is_empty() { amount(0, "second") } else { parts.join(" ") }
}

/// "every hour", "every 1 hour 30 minutes".
pub(crate) fn rate(period: Duration) -> String {
    let period = duration(period);
    format!("every {}", period.strip_prefix("1 ").filter(|it| !it.contains(' ')).unwrap_or(&period))
}

/// "21st".
pub(super) fn ordinal(number: i64) -> String {
    let ending = match (number % 100, number % 10) {
        (11..=13, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    };
    format!("{number}{ending}")
}

/// "third", or counted from the end, "last" and "third to last".
pub(super) fn nth(number: i64) -> String {
    match number {
        1..=5 => ["first", "second", "third", "fourth", "fifth"][number as usize - 1].into(),
        -1 => "last".into(),
        ..=-2 => format!("{} to last", nth(-number)),
        _ => ordinal(number),
    }
}

/// A time of day, with its seconds only if it has some.
pub(super) fn clock(time: i64) -> String {
    match (time / 3600 % 24, time / 60 % 60, time % 60) {
        (hour, minute, 0) => format!("{hour:02}:{minute:02}"),
        (hour, minute, second) => format!("{hour:02}:{minute:02}:{second:02}"),
    }
}

/// From Monday on.
pub(super) fn weekdays(days: Bits) -> Vec<String> {
    let from_monday = Vec::from_iter((1..=7).filter(|day| days.has(day % 7)));
    ranges(&from_monday, |day| WEEKDAYS[day as usize % 7].into())
}

pub(super) fn months(months: &[i64]) -> String {
    list(ranges(months, |month| MONTHS[month as usize - 1].into()))
}

/// "minute 5", "minutes 5 and 35".
pub(super) fn numbered(unit: &str, numbers: &[i64]) -> String {
    let plural = if numbers.len() == 1 { "" } else { "s" };
    format!("{unit}{plural} {}", list(ranges(numbers, |number| number.to_string())))
}

/// The part of the day that these hours make up, or nothing for all of it.
pub(super) fn during(hours: Bits) -> String {
    match unbroken(hours) {
        _ if hours.size() == 24 => String::new(),
        Some((first, last)) => format!("from {first:02}:00 to {last:02}:59"),
        None => format!("during {}", numbered("hour", &Vec::from_iter(hours))),
    }
}

/// The first and last of some hours that follow each other, perhaps across midnight.
fn unbroken(hours: Bits) -> Option<(i64, i64)> {
    let mut starts = hours.filter(|hour| !hours.has((hour + 23) % 24));
    let first = starts.next().filter(|_| starts.next().is_none())?;
    Some((first, (first + hours.size() - 1) % 24))
}

/// Every time of day that has one of these hours, one of these minutes and one of these seconds.
pub(super) fn times_of_day(hours: Bits, minutes: Bits, seconds: Bits) -> String {
    // The distance between values that start at 0 and go evenly round the dial.
    let step = |values: Bits, dial: i64| {
        let step = dial / values.size();
        (values.size() > 1 && dial % step == 0 && values.eq((0..dial).step_by(step as usize)))
            .then_some(step)
    };
    if hours.size() * minutes.size() * seconds.size() <= 6 {
        let in_hour = |hour| minutes.map(move |minute| hour * 3600 + minute * 60);
        let times = hours.flat_map(in_hour).flat_map(|time| seconds.map(move |it| time + it));
        return format!("at {}", list(times.map(clock)));
    }
    let is_zero = |values: Bits| values.eq([0]);
    let at = |unit, values| format!("at {}", numbered(unit, &Vec::from_iter(values)));
    if is_zero(seconds) && minutes.size() == 1 {
        let minute = minutes.select(0);
        let past = if minute == 0 { String::new() } else { format!(" {}", at("minute", minutes)) };
        let time = |hour| clock(hour * 3600 + minute * 60);
        return match (step(hours, 24), unbroken(hours)) {
            (Some(step), _) => every(step, "hour") + &past,
            (_, Some((first, last))) => {
                format!("every hour from {} to {}", time(first), time(last))
            }
            _ => format!("at {}", list(hours.map(time))),
        };
    }
    let in_minute = match step(seconds, 60) {
        _ if is_zero(seconds) => String::new(),
        Some(step) => every(step, "second"),
        None => at("second", seconds),
    };
    let in_hour = match (step(minutes, 60), step(seconds, 60)) {
        (Some(1), Some(_)) => String::new(),
        (Some(step), None) => every(step, "minute"),
        (_, Some(_)) => {
            format!("during {} of the hour", numbered("minute", &Vec::from_iter(minutes)))
        }
        (None, None) => format!("{} of the hour", at("minute", minutes)),
    };
    commas([in_minute, in_hour, during(hours)])
}
