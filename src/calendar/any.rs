//! One type for every calendar schedule.

use std::{fmt, str::FromStr, sync::Arc, time::Duration};

use jiff::{Timestamp, ZonedDateTime};

use super::{
    civil::ALL_INSTANTS,
    cron::{Cron, Dialect},
    english::sentence,
    error::{CalendarError, Problem},
    exclusions::{self, ExcludedTimes, Exclusions, Unexcluded, WithMoved},
    file::{CalendarEvent, only_series},
    limits::{MAX_MOVED, MAX_TEXT},
    rule::{Recurrence, WrittenRule},
    runs::Runs,
    set::{TimeSet, Way},
    timeline::Timeline,
    warning::{CalendarWarning, log_once},
    zone::{UTC, Zone},
};

/// Times by the calendar of a zone: a [`Cron`] pattern or a recurrence rule, less any
/// [`Exclusions`].
///
/// [`new`](Self::new) reads one from text, and [`every_weeks`](Self::every_weeks) and its
/// like build one. [`Schedule::calendar`](crate::Schedule::calendar) makes a timer or a job of it.
/// Clones share their data.
///
/// # Text form
///
/// [`Display`](fmt::Display) prints all of it, with zone, dialect and exclusions, on one or more
/// lines, and [`FromStr`] reads that back. Two calendars are equal if those texts are. With the
/// `serde` feature it serializes as that text.
///
/// # Examples
///
/// ```
/// use actix_chime::Calendar;
///
/// let text = "DTSTART:20270316T090000\nRRULE:FREQ=WEEKLY;INTERVAL=2";
/// let calendar = Calendar::new(text, "Europe/Berlin")?.except("2027-03-30".parse()?)?;
/// let next = calendar.next_after("2027-03-17T00:00:00Z".parse()?);
/// assert_eq!(next, Some("2027-04-13T09:00:00+02:00".parse()?));
/// assert_eq!(calendar.to_string().parse(), Ok(calendar));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Calendar {
    basis: Basis,
    excluded: Option<Arc<ExcludedTimes>>,
    /// Those of its basis and of its holiday files, if those have any.
    warnings: Option<Arc<Vec<CalendarWarning>>>,
}

#[derive(Clone, PartialEq, Eq)]
enum Basis {
    Cron(Cron),
    Rule(Arc<Recurrence>),
}

impl Calendar {
    /// Reads any schedule's text: all that [`Cron`] reads, or an RFC 5545 recurrence.
    ///
    /// A recurrence is the lines `DTSTART`, `RRULE`, `RDATE` and `EXDATE`, or a whole event as a
    /// calendar program exports it. A start that names no zone is in the IANA zone `zone`. No clock
    /// is read.
    ///
    /// # Errors
    ///
    /// Refuses text that is not understood or is past a limit, a rule that the RFC forbids, a
    /// schedule that never runs, and an unknown zone.
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::Calendar;
    ///
    /// assert_eq!(Calendar::new("@daily", "europe/berlin")?.zone(), "Europe/Berlin");
    ///
    /// let rule = "DTSTART;TZID=Asia/Tokyo:20270129T101500\r\nRRULE:FREQ=MONTHLY;BYDAY=-1FR\r\n";
    /// assert_eq!(Calendar::new(rule, "UTC")?.zone(), "Asia/Tokyo");
    /// # Ok::<(), actix_chime::CalendarError>(())
    /// ```
    pub fn new(text: &str, zone: &str) -> Result<Calendar, CalendarError> {
        Calendar::read(text, Some(zone), None)
    }

    /// As [`new`](Self::new), with a cron pattern read as [`Cron::with_dialect`] reads it. The dialect
    /// does nothing to a recurrence.
    ///
    /// # Errors
    ///
    /// Those of both.
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::{Calendar, Dialect};
    ///
    /// let quartz = Calendar::with_dialect("0 15 10 ? * 6L", "UTC", Dialect::Quartz)?;
    /// assert_eq!(quartz.describe(), "At 10:15, on the last Friday of the month (UTC)");
    /// # Ok::<(), actix_chime::CalendarError>(())
    /// ```
    pub fn with_dialect(
        text: &str,
        zone: &str,
        dialect: Dialect,
    ) -> Result<Calendar, CalendarError> {
        Calendar::read(text, Some(zone), Some(dialect))
    }

    /// The times of one event of a [`CalendarFile`](crate::CalendarFile), with its moved and
    /// cancelled occurrences. That type has an example.
    ///
    /// # Errors
    ///
    /// Those of [`new`](Self::new) for a recurrence.
    pub fn from_event(event: &CalendarEvent) -> Result<Calendar, CalendarError> {
        Ok(Calendar::of_rule(unambiguous(event.written()?)?)?)
    }

    pub(crate) fn read(
        text: &str,
        zone: Option<&str>,
        dialect: Option<Dialect>,
    ) -> Result<Calendar, CalendarError> {
        Calendar::read_with(text, zone, dialect, unambiguous)
    }

    /// Reads a stored job's text, which has one meaning even where a user's would be refused as
    /// unclear: a pattern is in our own dialect, and a week has all its days.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn stored(text: &str) -> Result<Calendar, CalendarError> {
        let read = |dialect| Calendar::read_with(text, None, dialect, Ok);
        read(None).or_else(|refusal| read(Some(Dialect::Chime)).or(Err(refusal)))
    }

    fn read_with(
        text: &str,
        zone: Option<&str>,
        dialect: Option<Dialect>,
        vet: fn(WrittenRule) -> Result<WrittenRule, Problem>,
    ) -> Result<Calendar, CalendarError> {
        if text.len() > MAX_TEXT {
            return Err(Problem::TooLong(text.len()).into());
        }
        let (text, exclusions) = exclusions::split(text)?;
        let (upper, zone) = (text.to_ascii_uppercase(), zone.unwrap_or(UTC));
        let is_rule = ["DTSTART", "RRULE", "FREQ=", "BEGIN:"].iter().any(|it| upper.contains(it));
        let calendar = if is_rule {
            let zone = Zone::named(zone).map_err(Problem::Zone)?;
            Calendar::of_rule(vet(only_series(text, &zone)?)?)?
        } else {
            Cron::read(text, zone, dialect)?.into()
        };
        calendar.except(exclusions)
    }

    pub(super) fn of_rule(written: WrittenRule) -> Result<Calendar, Problem> {
        let basis = Basis::Rule(Arc::new(Recurrence::new(written)?));
        Ok(Calendar { basis, excluded: None, warnings: None })
    }

    /// Adds exclusions to those that it has. A rule's `COUNT` still counts the excluded runs.
    ///
    /// # Errors
    ///
    /// Refuses a range that ends before it starts, an empty window, exclusions that leave no run,
    /// and more than 10,000 dates and ranges, 200 recurring holidays or 100 windows. Refuses to
    /// move the runs of a rate, or of a schedule with more than 100 in a day.
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::{Calendar, Exclusions};
    ///
    /// let noon = "0 12 * * *".parse::<Calendar>()?.except(Exclusions::new().weekends())?;
    /// assert_eq!(noon.describe(), "At 12:00, every day, except on Saturday and Sunday (UTC)");
    /// # Ok::<(), actix_chime::CalendarError>(())
    /// ```
    pub fn except(mut self, exclusions: Exclusions) -> Result<Calendar, CalendarError> {
        let exclusions = exclusions.in_zone(self.time_zone())?;
        if !exclusions.warnings.is_empty() {
            log_once("a holiday file", &exclusions.warnings);
            self.warnings = Some(Arc::new([self.warnings(), &exclusions.warnings].concat()));
        }
        let none = ExcludedTimes::default();
        let excluded = self.excluded.as_deref().unwrap_or(&none).and(exclusions)?;
        if excluded == none {
            return Ok(self);
        }
        if excluded.moves.is_some() && self.timeline().is_none_or(|(_, runs)| runs > MAX_MOVED) {
            return Err(Problem::TooManyToMove.into());
        }
        let calendar = Calendar { excluded: Some(Arc::new(excluded)), ..self };
        let from = if matches!(calendar.basis, Basis::Cron(_)) { 0 } else { ALL_INSTANTS.start };
        // Whether a rate has runs depends on when it starts.
        let has_runs = calendar.period().is_some()
            || calendar.with_set(0, |it| it.find(from..ALL_INSTANTS.end, Way::Forward)).is_some();
        if has_runs { Ok(calendar) } else { Err(Problem::AllExcluded.into()) }
    }

    /// The canonical IANA name of the zone that it runs in, or the `TZID` of one that only its
    /// `VTIMEZONE` defines.
    ///
    /// # Examples
    ///
    /// ```
    /// assert_eq!(actix_chime::Calendar::new("@daily", "US/Eastern")?.zone(), "America/New_York");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn zone(&self) -> &str {
        &self.time_zone().name
    }

    /// What was left out: events of a holiday file that exclude nothing, and steps that Quartz ignores.
    ///
    /// # Examples
    ///
    /// ```
    /// let calendar: actix_chime::Calendar = "CRON_DIALECT=quartz 0 0 9 ? JAN/3 *".parse()?;
    /// assert!(calendar.warnings()[0].to_string().contains("ignores a step"));
    /// # Ok::<(), actix_chime::CalendarError>(())
    /// ```
    pub fn warnings(&self) -> &[CalendarWarning] {
        match (&self.warnings, &self.basis) {
            (Some(all), _) => all,
            (None, Basis::Cron(cron)) => cron.warnings(),
            (None, Basis::Rule(_)) => &[],
        }
    }

    /// The schedule in English, for people to read. The wording may change between releases.
    ///
    /// # Examples
    ///
    /// ```
    /// let calendar = actix_chime::Calendar::new("30 2 * * 1-5", "Europe/Berlin")?;
    /// assert_eq!(calendar.describe(), "At 02:30, Monday to Friday (Europe/Berlin)");
    /// # Ok::<(), actix_chime::CalendarError>(())
    /// ```
    pub fn describe(&self) -> String {
        let mut day = self.excluded.as_ref().and_then(|excluded| excluded.chosen_day());
        let runs = match &self.basis {
            Basis::Cron(cron) => cron.phrase(),
            Basis::Rule(rule) => {
                rule.written.phrase(day.take_if(|_| rule.written.is_for_whole_months()).as_deref())
            }
        };
        let day = day.map(|day| format!("but only on {day} of the month"));
        let except = self.excluded.as_ref().map(|excluded| excluded.phrase());
        format!("{} ({})", sentence([runs].into_iter().chain(day).chain(except)), self.zone())
    }

    /// The first run strictly after `after`, or `None` if there are no more.
    ///
    /// Runs fall on whole seconds, and end with the year 5000. The cost does not depend on how long
    /// ago the schedule started, but for one walk through a `COUNT` that may have run out.
    ///
    /// # Examples
    ///
    /// ```
    /// let twice: actix_chime::Calendar = "DTSTART:20270101T090000Z RRULE:FREQ=DAILY;COUNT=2".parse()?;
    /// let second = twice.next_after("2027-01-01T09:00:00Z".parse()?).unwrap();
    /// assert_eq!(second.to_string(), "2027-01-02T09:00:00Z");
    /// assert_eq!(twice.next_after(second), None);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn next_after(&self, after: Timestamp) -> Option<Timestamp> {
        self.nearest(after, Way::Forward)
    }

    /// Every run strictly after `after`, in order, in the schedule's zone.
    ///
    /// The iterator is lazy, and does not borrow the schedule.
    ///
    /// # Examples
    ///
    /// ```
    /// let rate: actix_chime::Calendar = "@every 1h30m".parse()?;
    /// let runs = rate.runs_after("2027-01-01T00:10:00Z".parse()?).take(2);
    /// assert_eq!(runs.map(|run| run.minute()).collect::<Vec<_>>(), [40, 10]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn runs_after(&self, after: Timestamp) -> impl Iterator<Item = ZonedDateTime> + use<> {
        self.clone().list(after, Way::Forward)
    }

    /// Every run strictly before `before`, latest first, in the schedule's zone.
    ///
    /// # Examples
    ///
    /// ```
    /// let rule: actix_chime::Calendar = "DTSTART:20270101T090000Z RRULE:FREQ=WEEKLY".parse()?;
    /// let runs = rule.runs_before("2027-01-20T00:00:00Z".parse()?);
    /// assert_eq!(runs.map(|run| run.day()).collect::<Vec<_>>(), [15, 8, 1]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn runs_before(&self, before: Timestamp) -> impl Iterator<Item = ZonedDateTime> + use<> {
        self.clone().list(before, Way::Backward)
    }

    #[cfg(feature = "serde")]
    pub(crate) fn has_exclusions(&self) -> bool {
        self.excluded.is_some()
    }

    /// Its cron schedule, if that is all there is to it.
    pub(crate) fn plain_cron(&self) -> Option<&Cron> {
        match &self.basis {
            Basis::Cron(cron) if self.excluded.is_none() => Some(cron),
            _ => None,
        }
    }

    /// The period of a rate, which may have exclusions.
    pub(crate) fn period(&self) -> Option<Duration> {
        match &self.basis {
            Basis::Cron(cron) => cron.period(),
            Basis::Rule(_) => None,
        }
    }

    /// The runs of a pattern or a rule, and the most that a day has.
    fn timeline(&self) -> Option<(&Timeline, i64)> {
        match &self.basis {
            Basis::Cron(cron) => cron.timeline(),
            Basis::Rule(rule) => Some((&rule.timeline, rule.most_in_a_day)),
        }
    }
}

fn unambiguous(written: WrittenRule) -> Result<WrittenRule, Problem> {
    match &written.rule {
        Some(rule) if rule.has_week_without_day() => Err(Problem::WeekWithoutDay),
        _ => Ok(written),
    }
}

impl Runs for Calendar {
    fn time_zone(&self) -> &Zone {
        match &self.basis {
            Basis::Cron(cron) => cron.time_zone(),
            Basis::Rule(rule) => &rule.timeline.zone,
        }
    }

    fn with_set<T>(&self, origin: i64, ask: impl FnOnce(&dyn TimeSet) -> T) -> T {
        let ask = |runs: &dyn TimeSet| {
            let Some(excluded) = &self.excluded else { return ask(runs) };
            let kept = Unexcluded { runs, excluded, zone: self.time_zone() };
            match excluded.moves.zip(self.timeline()) {
                Some((to, (timeline, _))) => ask(&WithMoved { kept, timeline, to }),
                None => ask(&kept),
            }
        };
        match &self.basis {
            Basis::Cron(cron) => cron.with_set(origin, ask),
            Basis::Rule(rule) => ask(&**rule),
        }
    }
}

impl From<Cron> for Calendar {
    fn from(cron: Cron) -> Calendar {
        Calendar { basis: Basis::Cron(cron), excluded: None, warnings: None }
    }
}

impl PartialEq for Calendar {
    fn eq(&self, other: &Calendar) -> bool {
        (&self.basis, &self.excluded) == (&other.basis, &other.excluded)
    }
}

impl Eq for Calendar {}

impl FromStr for Calendar {
    type Err = CalendarError;

    /// As [`Calendar::new`]. A pattern or a start that names no zone is in UTC.
    fn from_str(text: &str) -> Result<Calendar, CalendarError> {
        Calendar::read(text, None, None)
    }
}

impl fmt::Display for Calendar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.basis {
            Basis::Cron(cron) => write!(f, "{cron}")?,
            Basis::Rule(rule) => f.write_str(&rule.text)?,
        }
        self.excluded.iter().try_for_each(|excluded| write!(f, "{excluded}"))
    }
}

impl fmt::Debug for Calendar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Calendar").field(&self.to_string()).finish()
    }
}
