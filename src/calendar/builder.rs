//! The common recurrence rules, without their syntax.

use jiff::civil::{Date, Time, Weekday};

use super::{
    any::Calendar,
    civil::{ALL_DAYS, DAY, date_of, day_of, seconds_of},
    error::{CalendarError, Problem},
    exclusions::Exclusions,
    limits::MAX_NUMBER,
    rule::{Frequency, Rule, WrittenRule},
    zone::Zone,
};

/// Builds a [`Calendar`] that runs every so many days, weeks or months at a local time of day.
///
/// It makes a recurrence rule, so the time of day stays the same when the clocks change.
///
/// # Examples
///
/// ```
/// use actix_chime::{Calendar, jiff::civil::{date, time}};
///
/// let fortnightly = Calendar::every_weeks(2)
///     .starting(date(2027, 3, 16))
///     .at(time(9, 0, 0, 0))
///     .build("Europe/Berlin")?;
/// assert_eq!(
///     fortnightly.describe(),
///     "At 09:00, every 2 weeks on Tuesday, from 2027-03-16 (Europe/Berlin)",
/// );
/// # Ok::<(), actix_chime::CalendarError>(())
/// ```
#[derive(Debug, Clone)]
#[must_use = "call `build` to get the calendar"]
pub struct CalendarBuilder {
    frequency: Frequency,
    interval: u32,
    time: Time,
    start: Option<Date>,
    days: Option<ChosenDays>,
}

#[derive(Debug, Clone)]
enum ChosenDays {
    Weekdays(Vec<Weekday>),
    OfMonth(i64),
    Business(i64),
}

impl Calendar {
    /// Starts a calendar that runs every `days` days. See [`CalendarBuilder`].
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::{Calendar, jiff::civil::date};
    ///
    /// let calendar = Calendar::every_days(3).starting(date(2027, 1, 30)).build("UTC")?;
    /// let runs = calendar.runs_after("2027-01-01T00:00:00Z".parse()?);
    /// assert_eq!(runs.take(3).map(|run| run.day()).collect::<Vec<_>>(), [30, 2, 5]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn every_days(days: u32) -> CalendarBuilder {
        CalendarBuilder::new(Frequency::Daily, days)
    }

    /// Starts a calendar that runs every `weeks` weeks. See [`CalendarBuilder`].
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::{Calendar, jiff::civil::date};
    ///
    /// let calendar = Calendar::every_weeks(2).starting(date(2027, 1, 4)).build("UTC")?;
    /// let runs = calendar.runs_after("2027-01-01T00:00:00Z".parse()?);
    /// assert_eq!(runs.take(3).map(|run| run.day()).collect::<Vec<_>>(), [4, 18, 1]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn every_weeks(weeks: u32) -> CalendarBuilder {
        CalendarBuilder::new(Frequency::Weekly, weeks)
    }

    /// Starts a calendar that runs every `months` months. See [`CalendarBuilder`].
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::{Calendar, jiff::civil::date};
    ///
    /// let calendar = Calendar::every_months(3).starting(date(2027, 2, 15)).build("UTC")?;
    /// let runs = calendar.runs_after("2027-01-01T00:00:00Z".parse()?);
    /// assert_eq!(runs.take(3).map(|run| run.month()).collect::<Vec<_>>(), [2, 5, 8]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn every_months(months: u32) -> CalendarBuilder {
        CalendarBuilder::new(Frequency::Monthly, months)
    }
}

impl CalendarBuilder {
    fn new(frequency: Frequency, interval: u32) -> Self {
        CalendarBuilder { frequency, interval, time: Time::midnight(), start: None, days: None }
    }

    /// The time of day, in whole seconds. The default is midnight.
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::{Calendar, jiff::civil::time};
    ///
    /// let calendar = Calendar::every_days(1).at(time(9, 30, 0, 0)).build("UTC")?;
    /// assert_eq!(calendar.describe(), "At 09:30, every day (UTC)");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn at(self, time: Time) -> Self {
        CalendarBuilder { time, ..self }
    }

    /// The first date on which it may run. Its day, week (from Monday) or month is the first that
    /// counts, and it gives the weekday or the day of the month unless one is chosen.
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::{Calendar, jiff::civil::date};
    ///
    /// let calendar = Calendar::every_months(1).on_day(1).starting(date(2027, 3, 16)).build("UTC")?;
    /// let first = calendar.next_after("2027-01-01T00:00:00Z".parse()?);
    /// assert_eq!(first, Some("2027-04-01T00:00:00Z".parse()?));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn starting(self, date: Date) -> Self {
        CalendarBuilder { start: Some(date), ..self }
    }

    /// For days or weeks: runs on these weekdays only.
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::{Calendar, jiff::civil::Weekday::{Monday, Thursday}};
    ///
    /// let twice = Calendar::every_weeks(1).on_weekdays([Monday, Thursday]).build("UTC")?;
    /// assert_eq!(twice.describe(), "At 00:00, every week on Monday and Thursday (UTC)");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn on_weekdays(self, weekdays: impl IntoIterator<Item = Weekday>) -> Self {
        CalendarBuilder { days: Some(ChosenDays::Weekdays(Vec::from_iter(weekdays))), ..self }
    }

    /// For months: runs on this day, from 1 to 31, or on the last day of a shorter month.
    ///
    /// # Examples
    ///
    /// ```
    /// let monthly = actix_chime::Calendar::every_months(1).on_day(31).build("UTC")?;
    /// let runs = monthly.runs_after("2027-01-01T00:00:00Z".parse()?);
    /// assert_eq!(runs.take(4).map(|run| run.day()).collect::<Vec<_>>(), [31, 28, 31, 30]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn on_day(self, day: i8) -> Self {
        CalendarBuilder { days: Some(ChosenDays::OfMonth(day.into())), ..self }
    }

    /// For months: runs on the `nth` business day, where -1 is the last. A month with too few has
    /// no run. Business days are Monday to Friday, until [`Calendar::except`] says more.
    ///
    /// # Examples
    ///
    /// ```
    /// let third = actix_chime::Calendar::every_months(1).on_business_day(3).build("UTC")?;
    /// let third = third.except("2027-01-01".parse()?)?;
    /// let next = third.next_after("2026-12-31T00:00:00Z".parse()?);
    /// assert_eq!(next, Some("2027-01-06T00:00:00Z".parse()?));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn on_business_day(self, nth: i8) -> Self {
        CalendarBuilder { days: Some(ChosenDays::Business(nth.into())), ..self }
    }

    /// Makes the calendar, in the IANA zone named `zone`.
    ///
    /// # Errors
    ///
    /// Refuses a number that is out of range, a choice of days that is for another unit, and an
    /// unknown zone. No clock is read, so it also refuses to go without
    /// [`starting`](Self::starting) if that decides the days.
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::Calendar;
    ///
    /// assert_eq!(Calendar::every_days(1).build("Asia/Tokyo")?.zone(), "Asia/Tokyo");
    /// assert!(Calendar::every_days(2).build("Asia/Tokyo").is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn build(self, zone: &str) -> Result<Calendar, CalendarError> {
        let needs_start =
            self.interval > 1 || self.frequency != Frequency::Daily && self.days.is_none();
        let start = self.start.map_or(0, day_of);
        let mistakes = [
            (!(1..=MAX_NUMBER).contains(&self.interval.into()), "the interval is 1 to 1,000,000"),
            (needs_start && self.start.is_none(), "which days are meant? give a `starting` date"),
            (!ALL_DAYS.contains(&start), "the start is outside the years 1 to 5000"),
            (self.time.subsec_nanosecond() != 0, "the time of day must be a whole second"),
        ];
        if let Some((_, mistake)) = mistakes.into_iter().find(|it| it.0) {
            return Err(Problem::Builder(mistake).into());
        }
        let (rule, exclusions) = self.rule(start).map_err(Problem::Builder)?;
        let zone = Zone::named(zone).map_err(Problem::Zone)?;
        let written = WrittenRule::new(zone, start * DAY + seconds_of(self.time), Some(rule));
        Calendar::of_rule(written)?.except(exclusions)
    }

    fn rule(&self, start: i64) -> Result<(Rule, Exclusions), &'static str> {
        let mut rule = Rule::new(self.frequency, self.interval.into());
        let mut exclusions = Exclusions::new();
        let is_monthly = self.frequency == Frequency::Monthly;
        let own_day = is_monthly.then(|| ChosenDays::OfMonth(date_of(start).day().into()));
        match (self.days.as_ref().or(own_day.as_ref()), is_monthly) {
            (None, _) => {}
            (Some(ChosenDays::Weekdays(days)), false) if !days.is_empty() => {
                let is_chosen = |&day: &i8| days.iter().any(|it| it.to_sunday_zero_offset() == day);
                rule.weekdays = (0..7).filter(is_chosen).map(|day| (0, day.into())).collect();
            }
            (Some(&ChosenDays::OfMonth(day @ 1..=28)), true) => rule.month_days = vec![day],
            (Some(&ChosenDays::OfMonth(day @ 29..=31)), true) => {
                (rule.month_days, rule.positions) = ((28..=day).collect(), vec![-1]);
            }
            (Some(&ChosenDays::Business(nth @ (-31..=-1 | 1..=31))), true) => {
                rule.weekdays = (0..7).map(|day| (0, day)).collect();
                exclusions = exclusions.all_but_business_day(nth);
            }
            (Some(ChosenDays::Weekdays(_)), _) => {
                return Err("`on_weekdays` is for days or weeks, and needs at least one weekday");
            }
            (Some(ChosenDays::OfMonth(_)), _) => {
                return Err("`on_day` is for months, and takes 1 to 31");
            }
            (Some(ChosenDays::Business(_)), _) => {
                return Err("`on_business_day` is for months, and takes 1 to 31 or -1 to -31");
            }
        }
        Ok((rule, exclusions))
    }
}
