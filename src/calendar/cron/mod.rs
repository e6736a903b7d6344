//! Cron schedules.
//!
//! `text` takes a schedule's text apart, `entry` and `pattern` give its fields the meaning that they
//! have in its dialect, and `matches` holds that as a set of local times.

mod describe;
mod dialect;
mod entry;
mod error;
mod field;
mod lookalike;
mod matches;
mod pattern;
#[cfg(feature = "serde")]
mod serde;
#[cfg(test)]
mod tests;
mod text;

use std::{
    fmt,
    hash::{Hash, Hasher},
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use jiff::{Timestamp, ZonedDateTime};

use super::{
    civil::{ALL_INSTANTS, ALL_TIME, DAY, MAX_OFFSET},
    english,
    runs::Runs,
    set::{Multiples, TimeSet, Way},
    timeline::{OnChange, Timeline},
    warning::{CalendarWarning, log_once},
    zone::{UTC, Zone},
};
pub use dialect::Dialect;
use error::Cause;
pub use error::CronError;
use matches::Matches;
use pattern::Pattern;
use text::{DIALECT_PREFIX, Meaning, Parsed, ZONE_PREFIX};

/// A cron pattern in a time zone.
///
/// A pattern has five fields as in crontab, six with seconds first, or seven with a year last. It
/// may use names, lists, ranges, steps, `L`, `W`, `#` and `?`, or be a nickname such as `@daily`.
/// Sunday is 0 or 7. Unless one of the two day fields is `*`, `*/1` or `?`, a day that matches either
/// of them matches. A pattern that means other days to another scheduler, such as `0 0 9 ? * 2`, is
/// refused unless its [`Dialect`] is named.
///
/// It may also be a rate: `@every 1h30m` or `rate(15 minutes)`. A rate counts from when its timer
/// starts, or from the time that its runs are listed from.
///
/// A job at fixed times of day runs when a missing hour ends, and once in a repeated hour. A job
/// with `*` or a step in its second, minute or hour follows real time through both.
///
/// Clones share their data. Two schedules are equal if their [`pattern`](Self::pattern),
/// [`zone`](Self::zone) and [`dialect`](Self::dialect) are, so `@daily` does not equal `0 0 * * *`.
///
/// # Text form
///
/// [`FromStr`] reads a pattern in UTC, or in the zone that a `CRON_TZ=` or `TZ=` prefix names, or
/// that follows the fields. A `CRON_DIALECT=` prefix names a dialect.
/// [`Display`](fmt::Display) prints what it reads. With the
/// `serde` feature a schedule serializes as that text, and deserializes from it or from a map of
/// `pattern` and an optional `zone` and `dialect`.
///
/// # Examples
///
/// ```
/// use actix_chime::Cron;
///
/// let cron: Cron = "CRON_TZ=europe/berlin 30 2 * * mon-fri".parse()?;
/// assert_eq!(cron, Cron::new("30 2 * * MON-FRI", "Europe/Berlin")?);
/// assert_eq!(cron.to_string(), "CRON_TZ=Europe/Berlin 30 2 * * MON-FRI");
/// # Ok::<(), actix_chime::CronError>(())
/// ```
#[derive(Clone)]
pub struct Cron(Arc<CronInner>);

struct CronInner {
    pattern: String,
    dialect: Option<Dialect>,
    warnings: Vec<CalendarWarning>,
    times: CronTimes,
}

enum CronTimes {
    Fields(Box<Pattern>, Timeline),
    Rate(Duration, Zone),
}

impl Cron {
    /// Parses `pattern`, to be read as local time in the IANA zone named `zone`, unless
    /// `pattern` names another.
    ///
    /// Letter case and spare white space change nothing in either. The zone's rules are loaded now,
    /// which may read a file, and stay the same for the life of the schedule. No clock is read, so
    /// a pattern whose years have all passed is accepted, and has no next run.
    ///
    /// # Errors
    ///
    /// Refuses a pattern that is longer than 512 bytes, has anything in it that is not understood,
    /// has a value out of range or a step larger than its field, matches no date, or matches only
    /// times that the zone's clocks skip. Refuses one whose days depend on the [`Dialect`], with
    /// what each would mean. Refuses a zone that the time zone database lacks.
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::Cron;
    ///
    /// assert_eq!(Cron::new("@daily", "asia/tokyo")?.zone(), "Asia/Tokyo");
    ///
    /// let refusal = Cron::new("0 24 * * *", "UTC").unwrap_err();
    /// assert_eq!(refusal.to_string(), "hour field `24`: a value is out of range (0 to 23)");
    /// # Ok::<(), actix_chime::CronError>(())
    /// ```
    pub fn new(pattern: &str, zone: &str) -> Result<Cron, CronError> {
        Cron::read(pattern, zone, None)
    }

    /// Parses `pattern` with the meaning that another scheduler gives it.
    ///
    /// The dialect decides the fields and the days. Clock changes are handled as for any [`Cron`].
    ///
    /// # Errors
    ///
    /// Those of [`Cron::new`]. Also refuses a pattern that does not have the dialect's fields, or
    /// that names another dialect.
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::{Cron, Dialect};
    ///
    /// let first_monday = Cron::with_dialect("0 0 12 1-7 * MON", "UTC", Dialect::Spring)?;
    /// let next = first_monday.next_after("2027-01-05T00:00:00Z".parse()?);
    /// assert_eq!(next, Some("2027-02-01T12:00:00Z".parse()?));
    /// assert_eq!(first_monday.to_string(), "CRON_DIALECT=spring 0 0 12 1-7 * MON");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn with_dialect(pattern: &str, zone: &str, dialect: Dialect) -> Result<Cron, CronError> {
        Cron::read(pattern, zone, Some(dialect))
    }

    pub(crate) fn read(text: &str, zone: &str, asked: Option<Dialect>) -> Result<Cron, CronError> {
        let (prefixes, Parsed { text, dialect, meaning, warnings }) = text::read(text, asked)?;
        let zone = Zone::named(zone).and_then(|zone| prefixes.zone.map_or(Ok(zone), Zone::named));
        let zone = zone.map_err(Cause::Zone)?;
        let times = match meaning {
            Meaning::Rate(period) => CronTimes::Rate(period, zone),
            Meaning::Fields(pattern) => {
                let timeline = timeline(&pattern, zone)?;
                CronTimes::Fields(Box::new(pattern), timeline)
            }
        };
        log_once(&text, &warnings);
        Ok(Cron(Arc::new(CronInner { pattern: text, dialect, warnings, times })))
    }

    /// The pattern, with one space between fields, names in upper case and a nickname in lower.
    ///
    /// # Examples
    ///
    /// ```
    /// assert_eq!(actix_chime::Cron::new(" 0  9 * * mon", "UTC")?.pattern(), "0 9 * * MON");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn pattern(&self) -> &str {
        &self.0.pattern
    }

    /// The zone's canonical IANA name: `America/New_York` for the alias `US/Eastern`.
    ///
    /// # Examples
    ///
    /// ```
    /// assert_eq!(actix_chime::Cron::new("@daily", "US/Eastern")?.zone(), "America/New_York");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn zone(&self) -> &str {
        &self.time_zone().name
    }

    /// The dialect that it was read in. `cron(…)` and `rate(…)` are always in [`Dialect::Aws`].
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::{Cron, Dialect};
    ///
    /// assert_eq!(Cron::new("cron(0 18 ? * 2-6 *)", "UTC")?.dialect(), Some(Dialect::Aws));
    /// assert_eq!(Cron::new("0 18 * * 1-5", "UTC")?.dialect(), None);
    /// # Ok::<(), actix_chime::CronError>(())
    /// ```
    pub fn dialect(&self) -> Option<Dialect> {
        self.0.dialect
    }

    /// The parts of the pattern that its dialect does not read.
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::{Cron, Dialect};
    ///
    /// assert_eq!(Cron::with_dialect("0 0 9 ? JAN/3 *", "UTC", Dialect::Quartz)?.warnings().len(), 1);
    /// assert_eq!(Cron::with_dialect("0 0 9 ? 1/3 *", "UTC", Dialect::Quartz)?.warnings(), []);
    /// # Ok::<(), actix_chime::CronError>(())
    /// ```
    pub fn warnings(&self) -> &[CalendarWarning] {
        &self.0.warnings
    }

    /// The schedule in English, for people to read. The wording may change between releases.
    ///
    /// # Examples
    ///
    /// ```
    /// let cron = actix_chime::Cron::new("30 2 * * SUN", "Europe/Berlin")?;
    /// assert_eq!(cron.describe(), "At 02:30, on Sunday (Europe/Berlin)");
    /// # Ok::<(), actix_chime::CronError>(())
    /// ```
    pub fn describe(&self) -> String {
        format!("{} ({})", english::sentence([self.phrase()]), self.zone())
    }

    /// The first run strictly after `after`, or `None` if there are no more.
    ///
    /// Runs fall on whole seconds, and end with the year 5000.
    ///
    /// # Examples
    ///
    /// ```
    /// // Berlin has no 02:30 on 28 March 2027, so the job runs when the clocks reach 03:00.
    /// let cron = actix_chime::Cron::new("30 2 * * *", "Europe/Berlin")?;
    /// let next = cron.next_after("2027-03-27T12:00:00Z".parse()?);
    /// assert_eq!(next, Some("2027-03-28T03:00:00+02:00".parse()?));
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
    /// let cron = actix_chime::Cron::new("0 18 L * *", "America/New_York")?;
    /// let runs = cron.runs_after("2028-01-01T00:00:00Z".parse()?);
    /// let days: Vec<_> = runs.take(3).map(|run| run.day()).collect();
    /// assert_eq!(days, [31, 29, 31]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn runs_after(&self, after: Timestamp) -> impl Iterator<Item = ZonedDateTime> + use<> {
        self.clone().list(after, Way::Forward)
    }

    pub(super) fn phrase(&self) -> String {
        match &self.0.times {
            CronTimes::Fields(pattern, _) => describe::pattern(pattern),
            CronTimes::Rate(period, _) => english::rate(*period),
        }
    }

    pub(super) fn period(&self) -> Option<Duration> {
        match self.0.times {
            CronTimes::Fields(..) => None,
            CronTimes::Rate(period, _) => Some(period),
        }
    }

    /// The runs of a pattern that is no rate, and how many times of day it has.
    pub(super) fn timeline(&self) -> Option<(&Timeline, i64)> {
        let CronTimes::Fields(it, timeline) = &self.0.times else { return None };
        Some((timeline, it.hours.size() * it.minutes.size() * it.seconds.size()))
    }

    fn identity(&self) -> (&str, &str, Option<Dialect>) {
        (self.pattern(), self.zone(), self.dialect())
    }
}

/// Refuses a pattern that never runs.
fn timeline(pattern: &Pattern, zone: Zone) -> Result<Timeline, Cause> {
    /// The start of 2026. A pattern that the zone has skipped ever since is a mistake, even if it
    /// would have run under older rules. This is not the present time, so that parsing is repeatable.
    const CURRENT_RULES: i64 = 20_454 * DAY;
    /// The start of 2100, from when every zone repeats one yearly rule.
    const FINAL_RULES: i64 = 47_482 * DAY;

    let on_change = match pattern.has_fixed_times {
        true => OnChange::RunAsGapEnds,
        false => OnChange::FollowRealTime,
    };
    let local = Box::new(Matches::new(pattern));
    let mut timeline = Timeline { local, on_change, zone, end: ALL_INSTANTS.end };
    if timeline.find(FINAL_RULES..timeline.end, Way::Forward).is_some() {
        return Ok(timeline);
    }
    // Learning that the runs end can take a search of 3,000 years. Never do that twice.
    timeline.end = FINAL_RULES;

    let matches_from = |local| timeline.local.find(local..ALL_TIME.end, Way::Forward).is_some();
    let judged_from = match (matches_from(CURRENT_RULES + MAX_OFFSET), matches_from(0)) {
        (true, _) => CURRENT_RULES,
        (false, true) => -MAX_OFFSET,
        (false, false) => return Err(Cause::NoDate),
    };
    match timeline.find(judged_from..timeline.end, Way::Forward) {
        Some(_) => Ok(timeline),
        None => Err(Cause::AlwaysSkipped(timeline.zone.name)),
    }
}

impl Runs for Cron {
    fn time_zone(&self) -> &Zone {
        match &self.0.times {
            CronTimes::Fields(_, timeline) => &timeline.zone,
            CronTimes::Rate(_, zone) => zone,
        }
    }

    fn with_set<T>(&self, origin: i64, ask: impl FnOnce(&dyn TimeSet) -> T) -> T {
        match &self.0.times {
            CronTimes::Fields(_, timeline) => ask(timeline),
            CronTimes::Rate(period, _) => {
                ask(&Multiples { origin, period: period.as_secs() as i64 })
            }
        }
    }
}

impl FromStr for Cron {
    type Err = CronError;

    /// Parses `PATTERN` in UTC, or `CRON_TZ=ZONE PATTERN`, with the refusals of [`Cron::new`].
    fn from_str(text: &str) -> Result<Cron, CronError> {
        Cron::new(text, UTC)
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (pattern, zone, dialect) = self.identity();
        let dialect = dialect.filter(|_| !text::is_aws(pattern));
        let dialect = dialect.map(|it| format!("{DIALECT_PREFIX}{it} ")).unwrap_or_default();
        let zone = if zone == UTC { String::new() } else { format!("{ZONE_PREFIX}{zone} ") };
        f.pad(&format!("{dialect}{zone}{pattern}"))
    }
}

impl fmt::Debug for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cron")
            .field("pattern", &self.pattern())
            .field("zone", &self.zone())
            .field("dialect", &self.dialect())
            .finish()
    }
}

impl PartialEq for Cron {
    fn eq(&self, other: &Cron) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Cron {}

impl Hash for Cron {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}
