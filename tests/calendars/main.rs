//! Recurrence rules, dialects and exclusions, through the public API.

mod builders;
mod descriptions;
mod dialects;
mod exclusions;
mod exports;
mod feeds;
mod holidays;
mod oracle;
mod rfc;
mod rule_text;
mod timers;
mod zones;

use std::panic::{RefUnwindSafe, UnwindSafe};

use actix_chime::{Calendar, CalendarError, Exclusions};
use jiff::Timestamp;

const BERLIN: &str = "Europe/Berlin";

/// Reads a UTC time given to the day, minute or second.
fn at(text: &str) -> Timestamp {
    let time = if text.contains('T') { "" } else { "T00:00" };
    format!("{text}{time}Z").parse().unwrap()
}

#[track_caller]
fn berlin(text: &str) -> Calendar {
    Calendar::new(text, BERLIN).unwrap()
}

#[track_caller]
fn refusal(text: &str) -> String {
    Calendar::new(text, BERLIN).expect_err(text).to_string()
}

/// The next runs in this format, with spaces between. They must be the same after a trip through
/// the calendar's text.
#[track_caller]
fn runs(calendar: &Calendar, after: &str, count: usize, format: &str) -> String {
    let again: Calendar = calendar.to_string().parse().unwrap();
    let [own, again_runs] = [calendar, &again].map(|calendar| {
        let runs = calendar.runs_after(at(after)).take(count);
        Vec::from_iter(runs.map(|run| run.strftime(format).to_string())).join(" ")
    });
    assert_eq!((calendar, &own), (&again, &again_runs));
    own
}

/// The next runs as `03-16`.
#[track_caller]
fn days(calendar: &Calendar, after: &str, count: usize) -> String {
    runs(calendar, after, count, "%m-%d")
}

/// One `VEVENT` with these lines, between which ` | ` stands for a line end.
fn event(lines: &str) -> String {
    format!("BEGIN:VEVENT\n{}\nEND:VEVENT\n", lines.replace(" | ", "\n"))
}

// These cross threads in messages, and are captured by jobs that may panic.
const _: () = {
    const fn crosses_threads<T: Send + Sync + UnwindSafe + RefUnwindSafe + 'static>() {}
    crosses_threads::<Calendar>();
    crosses_threads::<CalendarError>();
    crosses_threads::<Exclusions>();
    crosses_threads::<actix_chime::CalendarFile>();
    crosses_threads::<actix_chime::Cron>();
    crosses_threads::<actix_chime::CronError>();
    crosses_threads::<actix_chime::When<actix_chime::Repeating>>();
};
