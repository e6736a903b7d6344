//! Numbers and durations as people read them.

use std::time::Duration;

/// A whole number, with commas between thousands.
pub(crate) fn with_commas(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        large => format!("{},{:03}", with_commas(large / 1000), large % 1000),
    }
}

/// Such as "1 job" or "2,000 jobs".
pub(crate) fn several(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", with_commas(count), if count == 1 { "" } else { "s" })
}

/// With a decimal only where it tells something.
pub(crate) fn rounded(value: f64) -> String {
    match value {
        0.0 => "0".into(),
        ..0.095 => format!("{value:.2}"),
        ..9.95 => format!("{value:.1}").trim_end_matches(".0").into(),
        _ => with_commas(value.round() as u64),
    }
}

/// In the one unit that suits it, such as "1.5 h".
pub(crate) fn lapse(duration: Duration) -> String {
    let seconds = duration.as_secs_f64();
    let (unit, name) = match seconds {
        0.0 => (1.0, "s"),
        ..0.000_999_5 => (1e-6, "µs"),
        ..0.9995 => (1e-3, "ms"),
        ..90.0 => (1.0, "s"),
        ..5400.0 => (60.0, "min"),
        ..172_800.0 => (3600.0, "h"),
        _ => (86_400.0, "days"),
    };
    format!("{} {name}", rounded(seconds / unit))
}
