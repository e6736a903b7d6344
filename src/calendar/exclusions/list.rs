//! Exclusions as a user lists them.

use std::{ops::Range, str::FromStr, sync::Arc};

use jiff::civil::{Date, Time, Weekday};

use crate::calendar::{
    civil::{day_of, seconds_of},
    english::{WEEKDAYS, position_of, quote},
    error::{CalendarError, Problem},
    file::{
        CalendarEvent, FileSource, Holidays, RecurringHoliday, check_recurring, holidays_among,
        holidays_of,
    },
    ical::{Stamp, decode},
    limits::MAX_TEXT,
    set::Way,
    warning::CalendarWarning,
    zone::Zone,
};

/// Days and times at which a [`Calendar`](crate::Calendar) does not run.
///
/// They are judged by the clocks of the calendar's zone. An excluded run is skipped, unless it is
/// to be moved to a business day. A *business day* is a day that is not excluded; if no weekday is
/// excluded, it is also not a Saturday or a Sunday. A holiday file can make such a day a working day.
///
/// [`Calendar::except`](crate::Calendar::except) checks and applies them.
///
/// # Text form
///
/// [`FromStr`] reads a list with commas of dates, ranges, weekdays and daily windows:
/// `2027-05-06, 2027-12-24..2027-12-26, Sat, Sun, 22:00-06:00`.
///
/// # Examples
///
/// ```
/// use actix_chime::{Calendar, Exclusions, jiff::civil::date};
///
/// let excluded = Exclusions::new().weekends().dates([date(2027, 5, 14)]);
/// let payday = Calendar::new("0 9 15 * *", "Europe/Berlin")?
///     .except(excluded.move_to_previous_business_day())?;
/// // 15 May is a Saturday.
/// let next = payday.next_after("2027-05-01T00:00:00Z".parse()?);
/// assert_eq!(next, Some("2027-05-13T09:00:00+02:00".parse()?));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Default)]
#[must_use = "exclusions do nothing until they are passed to `Calendar::except`"]
pub struct Exclusions {
    pub(super) days: Vec<Range<i64>>,
    pub(super) weekdays: Vec<i64>,
    /// Seconds from midnight. A window that ends before it starts goes on into the next day.
    pub(super) windows: Vec<Range<i64>>,
    pub(super) recurring: Vec<Arc<RecurringHoliday>>,
    /// Days on which `weekdays` and the usual weekend do not count.
    pub(super) working: Vec<Range<i64>>,
    /// Holiday files whose days depend on the calendar's zone, which is not known yet.
    files: Vec<Arc<FileSource>>,
    pub(in crate::calendar) warnings: Vec<CalendarWarning>,
    pub(super) moves: Option<Way>,
    /// Excludes all but this business day of each month. -1 is the last.
    pub(super) business_day: Option<i64>,
}

impl Exclusions {
    /// Excludes nothing yet.
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::{Calendar, Exclusions};
    ///
    /// let daily: Calendar = "@daily".parse()?;
    /// assert_eq!(daily.clone().except(Exclusions::new())?, daily);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn new() -> Exclusions {
        Exclusions::default()
    }

    /// Excludes these dates.
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::{Calendar, Exclusions, jiff::civil::date};
    ///
    /// let excluded = Exclusions::new().dates([date(2027, 1, 1)]);
    /// let calendar = "@daily".parse::<Calendar>()?.except(excluded)?;
    /// let next = calendar.next_after("2026-12-31T12:00:00Z".parse()?);
    /// assert_eq!(next, Some("2027-01-02T00:00:00Z".parse()?));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn dates(self, dates: impl IntoIterator<Item = Date>) -> Exclusions {
        dates.into_iter().fold(self, |all, date| all.range(date, date))
    }

    /// Excludes the dates from `first` to `last`, both included.
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::{Calendar, Exclusions, jiff::civil::date};
    ///
    /// let closed = Exclusions::new().range(date(2027, 12, 24), date(2027, 12, 26));
    /// let daily = "@daily".parse::<Calendar>()?.except(closed)?;
    /// let next = daily.next_after("2027-12-23T12:00:00Z".parse()?);
    /// assert_eq!(next, Some("2027-12-27T00:00:00Z".parse()?));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn range(mut self, first: Date, last: Date) -> Exclusions {
        self.days.push(day_of(first)..day_of(last) + 1);
        self
    }

    /// Excludes these days of every week. The others are then the business days.
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::{Calendar, Exclusions, jiff::civil::Weekday};
    ///
    /// let excluded = Exclusions::new().weekdays([Weekday::Friday]);
    /// let calendar = "@daily".parse::<Calendar>()?.except(excluded)?;
    /// // 2027 begins on a Friday.
    /// let next = calendar.next_after("2026-12-31T12:00:00Z".parse()?);
    /// assert_eq!(next, Some("2027-01-02T00:00:00Z".parse()?));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn weekdays(mut self, weekdays: impl IntoIterator<Item = Weekday>) -> Exclusions {
        self.weekdays.extend(weekdays.into_iter().map(|it| i64::from(it.to_sunday_zero_offset())));
        self
    }

    /// Excludes Saturdays and Sundays.
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::{Calendar, Exclusions};
    ///
    /// let excluded = Exclusions::new().weekends();
    /// let calendar = "@daily".parse::<Calendar>()?.except(excluded)?;
    /// // 2027 begins on a Friday.
    /// let next = calendar.next_after("2027-01-01T12:00:00Z".parse()?);
    /// assert_eq!(next, Some("2027-01-04T00:00:00Z".parse()?));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn weekends(self) -> Exclusions {
        self.weekdays([Weekday::Saturday, Weekday::Sunday])
    }

    /// Excludes the times from `from` until just before `until` on every day, across midnight if
    /// `until` is the earlier. A run in such a window is always skipped, and never moved.
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::{Calendar, Exclusions, jiff::civil::time};
    ///
    /// let night = Exclusions::new().daily(time(22, 0, 0, 0), time(6, 0, 0, 0));
    /// let hourly = "@hourly".parse::<Calendar>()?.except(night)?;
    /// let next = hourly.next_after("2027-01-04T21:00:00Z".parse()?);
    /// assert_eq!(next, Some("2027-01-05T06:00:00Z".parse()?));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn daily(mut self, from: Time, until: Time) -> Exclusions {
        // Runs fall on whole seconds.
        let second = |time: Time| seconds_of(time) + i64::from(time.subsec_nanosecond() > 0);
        self.windows.push(second(from)..second(until));
        self
    }

    /// Excludes the holidays in the contents of an iCalendar (`.ics`) file: the events that take whole
    /// days, also if they last several or repeat.
    ///
    /// A day that the file marks as worked is a business day, even on a weekend. Observances, to-dos,
    /// cancelled events and those that take part of a day exclude nothing, and are named in the
    /// calendar's [`warnings`](crate::Calendar::warnings). [`CalendarFile`](crate::CalendarFile) shows
    /// what a file has.
    ///
    /// # Errors
    ///
    /// Refuses a file that is malformed, is cut short or has no holiday. Refuses one with more than
    /// 4 MiB, 10,000 holidays, or 200 that repeat or 1,000 days in those. Where the days depend on the
    /// calendar's zone, it is [`except`](crate::Calendar::except) that finds there are none.
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::{Calendar, Exclusions};
    ///
    /// let file = "BEGIN:VCALENDAR\r\nBEGIN:VEVENT\r\nDTSTART;VALUE=DATE:20000101\r\n\
    ///             RRULE:FREQ=YEARLY\r\nEND:VEVENT\r\nEND:VCALENDAR\r\n";
    /// let daily = "@daily".parse::<Calendar>()?.except(Exclusions::new().holidays(file)?)?;
    /// let next = daily.next_after("2027-12-31T12:00:00Z".parse()?);
    /// assert_eq!(next, Some("2028-01-02T00:00:00Z".parse()?));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn holidays(mut self, ics: impl AsRef<[u8]>) -> Result<Exclusions, CalendarError> {
        let source = Arc::new(FileSource::parse(&decode(ics.as_ref())?)?);
        match holidays_of(&source, &Zone::utc()) {
            Ok(_) | Err(Problem::NoHolidays) if source.depends_on_zone() => self.files.push(source),
            holidays => self = self.with(holidays?)?,
        }
        Ok(self)
    }

    /// As [`holidays`](Self::holidays), for some of the events of a
    /// [`CalendarFile`](crate::CalendarFile).
    ///
    /// # Errors
    ///
    /// Refuses a choice without a holiday, a holiday that cannot be read, and too many.
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::{Calendar, CalendarFile, Exclusions};
    ///
    /// let ics = "BEGIN:VEVENT\nCATEGORIES:Bavaria\nDTSTART:20270106\nEND:VEVENT\n\
    ///            BEGIN:VEVENT\nCATEGORIES:Berlin\nDTSTART:20270308\nEND:VEVENT";
    /// let file = CalendarFile::new(ics, "Europe/Berlin")?;
    /// let ours = file.events().iter().filter(|event| event.has_category("Berlin"));
    /// let daily = Calendar::new("@daily", "Europe/Berlin")?;
    /// let daily = daily.except(Exclusions::new().holidays_among(ours)?)?;
    /// assert_eq!(daily.describe(), "At 00:00, every day, except on 2027-03-08 (Europe/Berlin)");
    /// # Ok::<(), actix_chime::CalendarError>(())
    /// ```
    pub fn holidays_among<'a>(
        self,
        events: impl IntoIterator<Item = &'a CalendarEvent>,
    ) -> Result<Exclusions, CalendarError> {
        Ok(self.with(holidays_among(events)?)?)
    }

    /// Moves a run on an excluded day to the same time on the next business day. Runs that then
    /// fall together are one run.
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::{Calendar, Exclusions, jiff::civil::Weekday};
    ///
    /// let weekend = Exclusions::new().weekdays([Weekday::Friday, Weekday::Saturday]);
    /// let monthly = "@monthly".parse::<Calendar>()?.except(weekend.move_to_next_business_day())?;
    /// // 2027 begins on a Friday.
    /// let next = monthly.next_after("2026-12-15T00:00:00Z".parse()?);
    /// assert_eq!(next, Some("2027-01-03T00:00:00Z".parse()?));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn move_to_next_business_day(self) -> Exclusions {
        Exclusions { moves: Some(Way::Forward), ..self }
    }

    /// Moves a run on an excluded day to the same time on the previous business day. Runs that
    /// then fall together are one run.
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::{Calendar, Exclusions};
    ///
    /// let excluded = Exclusions::new().weekends().move_to_previous_business_day();
    /// let calendar = "@monthly".parse::<Calendar>()?.except(excluded)?;
    /// // 1 August is a Sunday.
    /// let next = calendar.next_after("2027-07-15T00:00:00Z".parse()?);
    /// assert_eq!(next, Some("2027-07-30T00:00:00Z".parse()?));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn move_to_previous_business_day(self) -> Exclusions {
        Exclusions { moves: Some(Way::Backward), ..self }
    }

    pub(in crate::calendar) fn all_but_business_day(self, nth: i64) -> Exclusions {
        Exclusions { business_day: Some(nth), ..self }
    }

    /// With the days of the files that had to wait for the calendar's zone.
    pub(in crate::calendar) fn in_zone(mut self, zone: &Zone) -> Result<Self, Problem> {
        let files = std::mem::take(&mut self.files);
        files.iter().try_fold(self, |all, file| all.with(holidays_of(file, zone)?))
    }

    pub(super) fn with(mut self, holidays: Holidays) -> Result<Exclusions, Problem> {
        self.days.extend(holidays.days);
        self.recurring.extend(holidays.recurring);
        self.working.extend(holidays.working);
        self.warnings.extend(holidays.warnings);
        check_recurring(&self.recurring)?;
        Ok(self)
    }

    pub(super) fn items(self, list: &str) -> Result<Exclusions, Problem> {
        if list.len() > MAX_TEXT {
            return Err(Problem::TooLong(list.len()));
        }
        let items = list.trim_start_matches('\u{feff}').split([',', '\n', '\r']).map(str::trim);
        items.filter(|item| !item.is_empty()).try_fold(self, |all, item| {
            all.item(item).ok_or_else(|| Problem::Exclusion(quote(item)))
        })
    }

    fn item(mut self, item: &str) -> Option<Exclusions> {
        let day = |text| match Stamp::parse(text) {
            Ok(Stamp::Day(day)) => Some(day),
            _ => None,
        };
        let time = |text: &str| match text.trim() {
            "24:00" => Some(Time::midnight()),
            text => ["%H:%M", "%H:%M:%S"].iter().find_map(|it| Time::strptime(it, text).ok()),
        };
        if item.contains(':') {
            let (from, until) = item.split_once('-')?;
            return Some(self.daily(time(from)?, time(until)?));
        }
        match (position_of(item, &WEEKDAYS), item.split_once("..").unwrap_or((item, item))) {
            (Some(weekday), _) => self.weekdays.push(weekday),
            (None, (first, last)) => self.days.push(day(first)?..day(last)? + 1),
        }
        Some(self)
    }
}

impl FromStr for Exclusions {
    type Err = CalendarError;

    /// Refuses an item that is no date, range, weekday or window.
    fn from_str(list: &str) -> Result<Exclusions, CalendarError> {
        Ok(Exclusions::new().items(list)?)
    }
}
