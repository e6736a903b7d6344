//! Numbers, times and links as people read them. In JSON, each is the plain value.

use std::{fmt, time::Duration};

use askama::filters::HtmlSafe;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::words::{lapse, with_commas};

/// A whole number, with commas between thousands.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub(super) struct Figure(pub(super) u64);

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&with_commas(self.0))
    }
}

/// A duration, in the one unit that suits it. In JSON it is seconds.
#[derive(Debug, Clone, Copy)]
pub(super) struct Lapse(pub(super) Duration);

impl fmt::Display for Lapse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&lapse(self.0).replace(' ', "\u{a0}"))
    }
}

impl Serialize for Lapse {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.0.as_secs_f64())
    }
}

/// A `<time>` in UTC, which the script puts in the viewer's zone.
#[derive(Debug, Clone, Copy, Serialize)]
pub(super) struct ShownTime(pub(super) Timestamp);

impl ShownTime {
    fn utc(&self) -> impl fmt::Display {
        self.0.strftime("%F %T UTC")
    }
}

impl fmt::Display for ShownTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, r#"<time datetime="{:.3}">{}</time>"#, self.0, self.utc())
    }
}

impl HtmlSafe for ShownTime {}

/// A `<time>` such as "in 3 min" or "2 h ago".
#[derive(Debug, Clone, Copy, Serialize)]
#[serde(transparent)]
pub(super) struct RelativeTime {
    pub(super) at: Timestamp,
    #[serde(skip)]
    pub(super) now: Timestamp,
}

impl fmt::Display for RelativeTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.at.duration_since(self.now).as_secs();
        let lapse = Lapse(Duration::from_secs(seconds.unsigned_abs()));
        let words = match seconds {
            0 => "now".into(),
            1.. => format!("in {lapse}"),
            _ => format!("{lapse} ago"),
        };
        let utc = ShownTime(self.at);
        write!(
            f,
            r#"<time class="relative" datetime="{:.3}" title="{}">{words}</time>"#,
            self.at,
            utc.utc()
        )
    }
}

impl HtmlSafe for RelativeTime {}

/// A query string of the pairs whose values are not empty.
pub(super) fn query_string(pairs: &[(&str, &str)]) -> String {
    let pairs = Vec::from_iter(pairs.iter().filter(|(_, value)| !value.is_empty()));
    serde_urlencoded::to_string(pairs).expect("pairs of strings encode")
}

/// A URL relative to any other page.
pub(super) fn link(page: &str, pairs: &[(&str, &str)]) -> String {
    let query = query_string(pairs);
    if query.is_empty() { page.into() } else { format!("{page}?{query}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_and_durations_round_into_the_next_unit() {
        assert_eq!(
            [0, 999, 1000, 12_003_040].map(|it| Figure(it).to_string()),
            ["0", "999", "1,000", "12,003,040"]
        );
        let lapse =
            |micros| Lapse(Duration::from_micros(micros)).to_string().replace('\u{a0}', " ");
        assert_eq!(
            [0, 57, 1250, 999_900, 9_990_000, 120_000_000].map(lapse),
            ["0 s", "57 µs", "1.2 ms", "1 s", "10 s", "2 min"]
        );
    }
}
