//! What a `When` holds, and the checks on it.

use std::{sync::Arc, time::Duration};

use super::{
    Deadline, Missed, Overlap, Retry,
    late::MAX_BURST,
    time::{nanos, period_nanos},
};
use crate::{calendar::Calendar, error::Error, trace::TraceLinks};

/// A `When` without its marker.
#[derive(Debug, Clone)]
pub(crate) struct Plan {
    /// For a repeating timer, `None` means one period from now.
    pub(crate) first: Option<Deadline>,
    pub(crate) priority: i8,
    /// `None` for a plain one-shot, which is most timers.
    pub(crate) options: Option<Box<Options>>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Options {
    pub(crate) cadence: Cadence,
    pub(crate) limit: Option<u64>,
    pub(crate) until: Option<Deadline>,
    pub(crate) jitter: Duration,
    pub(crate) missed: Missed,
    pub(crate) one_at_a_time: bool,
    pub(crate) overlap: Overlap,
    pub(crate) stop_on_failure: bool,
    pub(crate) attempts: Attempts,
    pub(crate) group: Option<Arc<str>>,
    pub(crate) trace: Option<Arc<TraceLinks>>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Cadence {
    #[default]
    Once,
    Rate(Duration),
    Delay(Duration),
    Calendar(Calendar),
}

impl From<Calendar> for Cadence {
    /// A rate such as `@every 1h` has no use for the calendar, unless it has exclusions.
    fn from(calendar: Calendar) -> Cadence {
        match calendar.plain_cron().and(calendar.period()) {
            Some(period) => Cadence::Rate(period),
            None => Cadence::Calendar(calendar),
        }
    }
}

/// How a pool attempts a job. `None` leaves the choice to the pool.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Attempts {
    pub(crate) retry: Option<Retry>,
    pub(crate) timeout: Option<Duration>,
}

impl Attempts {
    /// Takes what it leaves open from `wider`.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn or(self, wider: Attempts) -> Self {
        Attempts { retry: self.retry.or(wider.retry), timeout: self.timeout.or(wider.timeout) }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.timeout.map(|timeout| nanos(timeout, "timeout")).transpose()? == Some(0) {
            return Err(Error::Invalid("the timeout is zero"));
        }
        self.retry.as_ref().map_or(Ok(()), Retry::check)
    }
}

impl Options {
    pub(crate) fn check(&self) -> Result<(), Error> {
        if let Cadence::Rate(period) | Cadence::Delay(period) = self.cadence {
            period_nanos(period)?;
        }
        if self.limit == Some(0) {
            return Err(Error::NeverDue);
        }
        if matches!(self.missed, Missed::Burst(most) if !(1..=MAX_BURST).contains(&most)) {
            return Err(Error::Invalid("a burst is 1 to 1,000 fires"));
        }
        nanos(self.jitter, "jitter")?;
        self.attempts.check()
    }
}

impl Plan {
    pub(crate) fn once(deadline: Deadline) -> Self {
        Plan { first: Some(deadline), priority: 0, options: None }
    }

    #[inline]
    pub(crate) fn take_group(&mut self) -> Option<Arc<str>> {
        self.options.as_mut()?.group.take()
    }

    /// For a timer that can never reach a pool.
    pub(crate) fn check_no_job(&self) -> Result<(), Error> {
        let is_for_a_job = self.options.as_ref().is_some_and(|options| {
            options.attempts != Attempts::default()
                || options.overlap != Overlap::default()
                || options.stop_on_failure
        });
        match is_for_a_job {
            true => Err(Error::Invalid("retry, timeout, overlap and stop_on_failure need a pool")),
            false => Ok(()),
        }
    }
}
