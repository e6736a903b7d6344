//! Telling which failures have the same cause.

use crate::durable::format::{Progress, Row};

/// A number that follows one of these words is a code, and tells causes apart.
const CODE_WORDS: [&str; 5] = ["code", "errno", "error", "sqlstate", "status"];

/// The error of the failure that a job keeps.
pub(super) fn kept_error(row: &Row) -> Option<String> {
    row.failed_at?;
    let kept = Progress::parse(row.progress.as_deref()).ok().and_then(|it| it.failed);
    kept.map(|it| it.error).or(row.error.clone())
}

/// The start of an error, with `#` for each word that has a digit, as ids, addresses and times do. Codes stay, and so do
/// the numbers from 400 to 599, which are likely HTTP's or SMTP's.
pub(super) fn cause_of(error: &str) -> String {
    let line = error.lines().map(str::trim).find(|it| !it.is_empty()).unwrap_or("(no message)");
    let is_gap = |it: char| it.is_whitespace() || "=:,;()[]{}\"'".contains(it);
    let (mut cause, mut before) = (String::new(), "");
    for piece in line[..line.floor_char_boundary(200)].split_inclusive(is_gap) {
        let word = piece.trim_matches(|it: char| !it.is_alphanumeric());
        let is_code = word.parse().is_ok_and(|code: u16| (400..600).contains(&code))
            || word.len() <= 5 && CODE_WORDS.iter().any(|it| it.eq_ignore_ascii_case(before));
        let varies = !is_code && word.bytes().any(|it| it.is_ascii_digit());
        cause.push_str(&if varies { piece.replacen(word, "#", 1) } else { piece.into() });
        before = if word.is_empty() { before } else { word };
    }
    cause
}

#[cfg(test)]
mod tests {
    #[test]
    fn ids_are_left_out_and_codes_stay() {
        for (error, cause) in [
            ("\n mailbox 17 is full\r\nsecond line", "mailbox # is full"),
            ("503 from 10.0.0.1:8080", "503 from #:#"),
            ("upstream status=404, order=4711", "upstream status=404, order=#"),
            ("SQLSTATE 40001: try again", "SQLSTATE 40001: try again"),
            (r#"{"code": "23P01", "id": "a1b2-c3"}"#, r##"{"code": "23P01", "id": "#"}"##),
            ("refused (os error 111)", "refused (os error 111)"),
            ("", "(no message)"),
        ] {
            assert_eq!(super::cause_of(error), cause);
        }
    }
}
