//! Schedules that are accepted, but may not mean what their author thinks.

use std::{collections::HashSet, fmt, hash::BuildHasher, sync::LazyLock};

use parking_lot::Mutex;

/// A sign that a schedule may not mean what its author thinks, such as an event of a holiday
/// file that excludes nothing, or a step that Quartz ignores.
///
/// It displays as a sentence, whose wording may change between releases. Each is also logged
/// through `tracing`, the first time that the process parses its schedule.
///
/// # Examples
///
/// ```
/// let cron = actix_chime::Cron::new("CRON_DIALECT=quartz 0 0 9 ? JAN/3 *", "UTC")?;
/// assert!(cron.warnings()[0].to_string().contains("ignores a step"));
/// # Ok::<(), actix_chime::CronError>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CalendarWarning(pub(super) String);

impl fmt::Display for CalendarWarning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A stored job's schedule is parsed again for each run, so what was logged is remembered.
pub(super) fn log_once(schedule: &str, warnings: &[CalendarWarning]) {
    /// Past this many, all are forgotten.
    const MOST: usize = 65_536;
    static LOGGED: LazyLock<Mutex<HashSet<u64>>> = LazyLock::new(Mutex::default);

    for warning in warnings {
        let mut logged = LOGGED.lock();
        if logged.len() == MOST {
            logged.clear();
        }
        let hash = logged.hasher().hash_one((schedule, &warning.0));
        let is_new = logged.insert(hash);
        drop(logged);
        if is_new {
            tracing::warn!(schedule, "{warning}");
        }
    }
}
