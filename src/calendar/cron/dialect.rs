//! The schedulers whose patterns can be read as they read them.

use std::fmt;

/// The scheduler that a cron pattern was written for. The same text can mean other days in each.
///
/// | Dialect | Fields | Sunday | If both day fields are restricted |
/// |---|---|---|---|
/// | `Crontab` | 5 | 0 or 7 | either matches; but both, if one starts with `*` |
/// | `Quartz` | second first, and perhaps a year last | 1 | refused: one must be `?` |
/// | `Spring` | second first | 0 or 7 | both match |
/// | `Aws` | year last | 1 | refused: one must be `?` |
/// | `Chime` | 5, second first, or also a year last | 0 or 7 | either matches |
///
/// A pattern needs no dialect if all those that can read it agree on what it means. It is refused
/// without one if they do not.
///
/// It displays as its name in lower case, and parses from that in any case.
///
/// # Examples
///
/// ```
/// use actix_chime::{Cron, Dialect};
///
/// let dialect: Dialect = "Quartz".parse()?;
/// let cron = Cron::with_dialect("0 30 2 ? * 2-6", "Europe/Berlin", dialect)?;
/// assert_eq!(cron.describe(), "At 02:30, Monday to Friday (Europe/Berlin)");
/// # Ok::<(), actix_chime::CronError>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dialect {
    /// Vixie cron and its descendants, such as cronie and Debian's cron.
    Crontab,
    /// The Quartz scheduler's `CronExpression`.
    Quartz,
    /// Spring's `CronExpression` and `@Scheduled`, from version 5.3.
    Spring,
    /// Amazon EventBridge, with or without `cron(…)` around the fields.
    Aws,
    /// This crate's own rules.
    Chime,
}

impl Dialect {
    pub(crate) const ALL: [Dialect; 5] =
        [Dialect::Crontab, Dialect::Quartz, Dialect::Spring, Dialect::Aws, Dialect::Chime];

    pub(super) fn name(self) -> &'static str {
        match self {
            Dialect::Crontab => "crontab",
            Dialect::Quartz => "quartz",
            Dialect::Spring => "spring",
            Dialect::Aws => "aws",
            Dialect::Chime => "chime",
        }
    }
}

/// Whether weekdays count from 1 for Sunday, and one day field must be `?`.
pub(super) fn is_like_quartz(dialect: Dialect) -> bool {
    matches!(dialect, Dialect::Quartz | Dialect::Aws)
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
