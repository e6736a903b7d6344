//! Telling days off from the other events that holiday feeds carry.

use crate::calendar::ical::Component;

/// What a [`CalendarEvent`](crate::CalendarEvent) means for
/// [`Exclusions::holidays`](crate::Exclusions::holidays). Any but a cancelled one can be a schedule.
///
/// # Examples
///
/// ```
/// use actix_chime::{CalendarEventKind, CalendarFile};
///
/// let ics = "BEGIN:VEVENT\nDTSTART:20271031\nDESCRIPTION:Observance\nEND:VEVENT";
/// assert_eq!(CalendarFile::new(ics, "UTC")?.events()[0].kind(), CalendarEventKind::Observance);
/// # Ok::<(), actix_chime::CalendarError>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CalendarEventKind {
    /// Whole days, which are excluded.
    Holiday,
    /// Whole days that the file marks as no days off, such as Halloween. They are not excluded.
    Observance,
    /// Days that are worked to make up for a holiday. They are business days, even on a weekend.
    WorkingDay,
    /// It takes part of a day, and excludes nothing.
    Timed,
    /// A `VTODO`, which excludes nothing.
    Todo,
    /// It was called off, and excludes nothing.
    Cancelled,
}

const APPLE_MARK: &str = "X-APPLE-SPECIAL-DAY";

/// How Chinese feeds without Apple's mark say in a title that a day is worked.
const WORKED: [&str; 4] = ["（班）", "(班)", "补班", "補班"];

/// Whether it has Apple's mark for a day off. A feed that uses it also has festivals without it.
pub(super) fn is_marked_day_off(event: &Component) -> bool {
    event.says(APPLE_MARK, "WORK-HOLIDAY")
}

/// The kind that an event's own words give it, if they do.
pub(super) fn marked_kind(event: &Component) -> Option<CalendarEventKind> {
    let title = event.text("SUMMARY");
    Some(if event.is_cancelled() {
        CalendarEventKind::Cancelled
    } else if event.name == "VTODO" {
        CalendarEventKind::Todo
    } else if is_marked_day_off(event) {
        CalendarEventKind::Holiday
    } else if event.says(APPLE_MARK, "ALTERNATE-WORKDAY")
        || WORKED.iter().any(|it| title.contains(it))
    {
        CalendarEventKind::WorkingDay
    } else if is_observance(event) {
        CalendarEventKind::Observance
    } else {
        return None;
    })
}

/// Google's feeds begin a description with the kind of day, in the feed's language. Only for an
/// observance does a second line follow, on how to hide those in Google Calendar.
fn is_observance(event: &Component) -> bool {
    let is_the_word = |text: &str| {
        let text = text.trim().to_ascii_lowercase();
        matches!(&*text, "observance" | "observances") || text.starts_with("observance in ")
    };
    let description = event.text("DESCRIPTION").to_ascii_lowercase();
    let (first, rest) = description.split_once('\n').unwrap_or((&description, ""));
    // Only in those feeds does an id begin with the event's date.
    let uid = event.text("UID").to_ascii_lowercase();
    let is_from_feed = uid.ends_with("@google.com") && uid.find('_') == Some(8);
    is_the_word(first)
        || is_from_feed && rest.contains("google")
        || event.all("CATEGORIES").flat_map(|it| it.texts()).any(|it| is_the_word(&it))
}
