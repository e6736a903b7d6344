//! One event of a file, and the holidays among several.

use std::{collections::HashSet, fmt, sync::Arc};

use super::{
    days::DayReader,
    holidays::Holidays,
    kind::{CalendarEventKind, is_marked_day_off, marked_kind},
    series::series,
    source::FileSource,
};
use crate::calendar::{
    english::titles, error::Problem, rule::WrittenRule, warning::CalendarWarning, zone::Zone,
};

/// An event of a [`CalendarFile`](crate::CalendarFile). An occurrence of a series that was moved or
/// cancelled is an event of its own, beside the series.
///
/// # Examples
///
/// ```
/// let ics = "BEGIN:VEVENT\nSUMMARY:Closed\\, all day\nCATEGORIES:Office,Berlin\n\
///            DESCRIPTION:Moving\nDTSTART:20270104\nEND:VEVENT";
/// let file = actix_chime::CalendarFile::new(ics, "UTC")?;
/// let event = &file.events()[0];
/// assert_eq!((event.title(), event.description()), ("Closed, all day", "Moving"));
/// assert!(event.has_category("berlin"));
/// # Ok::<(), actix_chime::CalendarError>(())
/// ```
#[derive(Clone)]
pub struct CalendarEvent {
    source: Arc<FileSource>,
    index: usize,
    /// The zone that the file is read for.
    zone: Arc<Zone>,
    title: Arc<str>,
    description: String,
    kind: CalendarEventKind,
}

impl CalendarEvent {
    pub(super) fn all(source: &Arc<FileSource>, zone: Zone) -> Vec<CalendarEvent> {
        use CalendarEventKind::*;

        let (zone, events) = (Arc::new(zone), &source.events);
        let marking = events.iter().filter(|it| is_marked_day_off(it)).map(|it| it.calendar);
        let marking = HashSet::<usize>::from_iter(marking);
        let marks = Vec::from_iter(events.iter().map(marked_kind));
        let titles = Vec::from_iter(events.iter().map(|it| Arc::<str>::from(it.text("SUMMARY"))));
        let read = |index: usize| {
            let (event, series) = (&events[index], source.series_of(index));
            let unmarked = if marking.contains(&event.calendar) { Observance } else { Holiday };
            let mark =
                marks[series].filter(|&it| it == Cancelled).or(marks[index]).or(marks[series]);
            // One whose times cannot be read keeps its kind, so that it is refused and not passed over.
            let is_timed =
                || DayReader::new(&source.zones, event, &zone).whole_days(event) == Ok(None);
            let kind = match mark.unwrap_or(unmarked) {
                Holiday | Observance | WorkingDay if is_timed() => Timed,
                kind => kind,
            };
            let title = titles[if titles[index].is_empty() { series } else { index }].clone();
            let (source, zone, description) =
                (source.clone(), zone.clone(), event.text("DESCRIPTION"));
            CalendarEvent { source, index, zone, title, description, kind }
        };
        (0..events.len()).map(read).collect()
    }

    /// Its `SUMMARY`, which may be empty. The [type's example](Self#examples) reads one.
    pub fn title(&self) -> &str {
        &self.title
    }

    /// Its `DESCRIPTION`, which may be empty. The [type's example](Self#examples) reads one.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// Whether its `CATEGORIES`, or those of its series, include this one in any letter case. The
    /// [type's example](Self#examples) asks that.
    pub fn has_category(&self, category: &str) -> bool {
        let events =
            [self.index, self.source.series_of(self.index)].map(|it| &self.source.events[it]);
        let mut all = events.iter().flat_map(|it| it.all("CATEGORIES")).flat_map(|it| it.texts());
        all.any(|it| is_same_text(&it, category))
    }

    /// Whether it is a day off, and if not, why. [`CalendarEventKind`] has an example.
    pub fn kind(&self) -> CalendarEventKind {
        self.kind
    }

    /// The same event as a holiday, if it is an observance or a working day.
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::{CalendarEventKind, CalendarFile};
    ///
    /// let ics = "BEGIN:VEVENT\nSUMMARY:Christmas Eve\nDESCRIPTION:Observance\n\
    ///            DTSTART:20271224\nEND:VEVENT";
    /// let day_off = CalendarFile::new(ics, "UTC")?.event("Christmas Eve")?.to_holiday();
    /// assert_eq!(day_off.kind(), CalendarEventKind::Holiday);
    /// # Ok::<(), actix_chime::CalendarError>(())
    /// ```
    pub fn to_holiday(&self) -> CalendarEvent {
        use CalendarEventKind::*;

        let kind = if matches!(self.kind, Observance | WorkingDay) { Holiday } else { self.kind };
        CalendarEvent { kind, ..self.clone() }
    }

    /// Whether it stands by itself, and is no changed occurrence of a series in the file.
    pub(super) fn is_series(&self) -> bool {
        self.source.series_of(self.index) == self.index
    }

    /// The recurrence of the series that it belongs to.
    pub(crate) fn written(&self) -> Result<WrittenRule, Problem> {
        series(&self.source, self.source.series_of(self.index), &self.zone)
    }

    pub(super) fn days(&self) -> Result<Holidays, Problem> {
        let (source, event) = (&self.source, &self.source.events[self.index]);
        let reader = DayReader::new(&source.zones, event, &self.zone);
        event.replaces()?;
        let Some(first) = reader.whole_days(event)? else { return Ok(Holidays::default()) };
        Holidays::of_event(event, first, source.changes_of(self.index), &reader)
    }
}

pub(super) fn is_same_text(a: &str, b: &str) -> bool {
    a.trim().to_lowercase() == b.trim().to_lowercase()
}

/// The holidays of a whole file, for a calendar in `zone`.
pub(crate) fn holidays_of(source: &Arc<FileSource>, zone: &Zone) -> Result<Holidays, Problem> {
    holidays_among(&CalendarEvent::all(source, zone.clone()))
}

pub(crate) fn holidays_among<'a>(
    events: impl IntoIterator<Item = &'a CalendarEvent>,
) -> Result<Holidays, Problem> {
    use CalendarEventKind::*;

    let events = Vec::from_iter(events);
    let of_kind = |kind| events.iter().filter(move |event| event.kind == kind);
    let (mut holidays, mut working) = (Holidays::default(), Holidays::default());
    let mut never = Vec::new();
    for &event in of_kind(Holiday) {
        let days = event.days()?;
        // Its occurrences may all have moved, and be events of their own.
        let has_changes = event.source.changes_of(event.index).next().is_some();
        never.extend((!has_changes && days.is_empty()).then_some(event));
        holidays.extend(days)?;
    }
    of_kind(WorkingDay).try_for_each(|event| working.extend(event.days()?))?;
    if !working.recurring.is_empty() {
        return Err(Problem::Unsupported("a make-up working day with an RRULE"));
    }
    if !events.iter().any(|event| matches!(event.kind, Holiday | WorkingDay | Cancelled)) {
        return Err(Problem::NoHolidays);
    }
    let reasons = [
        (Observance, "the file does not mark them as days off"),
        (Timed, "they do not take whole days"),
        (Todo, "they are to-dos"),
        (Cancelled, "they are cancelled"),
    ];
    let left_out = reasons.map(|(kind, why)| (Vec::from_iter(of_kind(kind).copied()), why));
    let left_out = left_out.into_iter().chain([(never, "they have no occurrence")]);
    let warnings = left_out.filter(|(events, _)| !events.is_empty()).map(|(events, why)| {
        let titles = titles(events.iter().map(|event| event.title()));
        CalendarWarning(format!("these events exclude nothing, because {why}: {titles}"))
    });
    Ok(Holidays { working: working.days, warnings: warnings.collect(), ..holidays })
}

impl fmt::Debug for CalendarEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut event = f.debug_struct("CalendarEvent");
        event.field("title", &self.title).field("kind", &self.kind).finish_non_exhaustive()
    }
}
