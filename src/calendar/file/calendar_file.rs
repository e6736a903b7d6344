//! A calendar file, to look through and to choose from.

use std::sync::Arc;

use jiff::civil::Date;

use super::{
    event::{CalendarEvent, is_same_text},
    kind::CalendarEventKind,
    source::FileSource,
};
use crate::calendar::{
    civil::{ALL_DAYS, date_of, day_of},
    english::titles,
    error::{CalendarError, Problem},
    ical::decode,
    set::overlap,
    zone::Zone,
};

/// The events of an iCalendar (`.ics`) file.
///
/// One of them can be a schedule, with [`Calendar::from_event`](crate::Calendar::from_event), and
/// some can be its holidays, with [`Exclusions::holidays_among`](crate::Exclusions::holidays_among).
///
/// # Examples
///
/// ```
/// use actix_chime::{Calendar, CalendarFile};
///
/// let ics = "BEGIN:VEVENT\nSUMMARY:Backup\nDTSTART:20270104T020000\nRRULE:FREQ=DAILY\nEND:VEVENT\n\
///            BEGIN:VEVENT\nSUMMARY:Audit\nDTSTART:20270301T090000\nEND:VEVENT";
/// let file = CalendarFile::new(ics, "Europe/Berlin")?;
/// assert_eq!(file.events().len(), 2);
///
/// let backup = Calendar::from_event(file.event("backup")?)?;
/// assert_eq!(backup.describe(), "At 02:00, every day, from 2027-01-04 (Europe/Berlin)");
/// # Ok::<(), actix_chime::CalendarError>(())
/// ```
#[derive(Debug, Clone)]
pub struct CalendarFile {
    events: Vec<CalendarEvent>,
}

impl CalendarFile {
    /// Reads a file's contents, for use in the IANA zone `zone`. Times that name no zone are in that
    /// one, and it decides which day a time in UTC begins.
    ///
    /// # Errors
    ///
    /// Refuses a file that is malformed, is cut short or has more than 4 MiB, and an unknown zone. A
    /// mistake in one event is reported only when that event is used.
    ///
    /// # Examples
    ///
    /// ```
    /// let refusal = actix_chime::CalendarFile::new("BEGIN:VCALENDAR", "UTC").unwrap_err();
    /// assert_eq!(refusal.to_string(), "line 1: `VCALENDAR` has no END; is the text cut short?");
    /// ```
    pub fn new(ics: impl AsRef<[u8]>, zone: &str) -> Result<CalendarFile, CalendarError> {
        let source = Arc::new(FileSource::parse(&decode(ics.as_ref())?)?);
        let zone = Zone::named(zone).map_err(Problem::Zone)?;
        Ok(CalendarFile { events: CalendarEvent::all(&source, zone) })
    }

    /// Every event, in the file's order. The [type's example](Self#examples) counts them.
    pub fn events(&self) -> &[CalendarEvent] {
        &self.events
    }

    /// The event or series with this title, in any letter case. A cancelled one counts only if there
    /// is no other.
    ///
    /// # Errors
    ///
    /// Refuses a title that no event has, or that several have.
    ///
    /// # Examples
    ///
    /// ```
    /// let ics = "BEGIN:VEVENT\nSUMMARY:Audit\nDTSTART:20270301T090000\nEND:VEVENT";
    /// let refusal = actix_chime::CalendarFile::new(ics, "UTC")?.event("Backup").unwrap_err();
    /// assert_eq!(refusal.to_string(), "no event has the title `Backup`; the file has `Audit`");
    /// # Ok::<(), actix_chime::CalendarError>(())
    /// ```
    pub fn event(&self, title: &str) -> Result<&CalendarEvent, CalendarError> {
        let series = || self.events.iter().filter(|event| event.is_series());
        let (cancelled, live): (Vec<_>, Vec<_>) = series()
            .filter(|event| is_same_text(event.title(), title))
            .partition(|event| event.kind() == CalendarEventKind::Cancelled);
        let problem = match (&live[..], cancelled.first()) {
            ([event], _) | ([], Some(event)) => return Ok(event),
            ([], None) => {
                Problem::UnknownTitle(titles([title]), titles(series().map(|it| it.title())))
            }
            (several, _) => Problem::SharedTitle(several.len(), titles([title])),
        };
        Err(problem.into())
    }

    /// The dates from `first` to `last` that the file excludes, in order, each with its holiday.
    ///
    /// # Errors
    ///
    /// Refuses a holiday whose times or rule cannot be read.
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::{CalendarFile, jiff::civil::date};
    ///
    /// let ics = "BEGIN:VEVENT\nSUMMARY:May Day\nDTSTART:20000501\nRRULE:FREQ=YEARLY\nEND:VEVENT";
    /// let file = CalendarFile::new(ics, "UTC")?;
    /// let listed = file.holidays(date(2027, 1, 1), date(2027, 12, 31))?;
    /// let listed: Vec<_> = listed.iter().map(|(day, event)| (*day, event.title())).collect();
    /// assert_eq!(listed, [(date(2027, 5, 1), "May Day")]);
    /// # Ok::<(), actix_chime::CalendarError>(())
    /// ```
    pub fn holidays(
        &self,
        first: Date,
        last: Date,
    ) -> Result<Vec<(Date, &CalendarEvent)>, CalendarError> {
        let span = overlap(&(day_of(first)..day_of(last) + 1), &ALL_DAYS);
        let mut listed = Vec::new();
        for event in self.events.iter().filter(|it| it.kind() == CalendarEventKind::Holiday) {
            let days = event.days()?;
            listed.extend(days.within(&span).into_iter().map(|day| (date_of(day), event)));
        }
        listed.sort_by_key(|(date, _)| *date);
        Ok(listed)
    }
}
