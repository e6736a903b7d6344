//! What follows from an attempt: the one place where a retry is decided.

use std::{convert::Infallible, time::Duration};

use fastrand::Rng;

use super::error::{JobError, JobFailure, JobFailureKind};
use crate::{
    error::Error,
    panic::discard,
    schedule::{Retry, time::nanos},
};

/// What is known of an attempt when it ends.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Attempt {
    pub(crate) retry: Retry,
    /// Earlier attempts that failed. One that a crash or a shutdown cut short did not.
    pub(crate) failures: u32,
    pub(crate) timed_out: Option<TimeLimit>,
    pub(crate) stop: Option<Stop>,
}

/// What an attempt's timeout counts from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TimeLimit {
    Start,
    /// Its latest report of progress. That is so for a stored job that was given no timeout.
    Progress,
}

impl TimeLimit {
    fn error(self) -> JobFailure {
        let text = match self {
            TimeLimit::Start => "the attempt timed out",
            TimeLimit::Progress => {
                "the attempt timed out after an hour without progress: to allow more, have it call \
                 Run::report_progress, or give its JobName a timeout"
            }
        };
        JobError::of(JobFailureKind::TimedOut, text).into_failure()
    }
}

/// Why a job is not to go on as usual.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    /// Nothing is left to retry it: its timer was cancelled, or its pool is shutting down.
    NoRetry,
    /// It was told to stop and will be started again, so an error is no failure of its own.
    HandBack,
}

#[derive(Debug)]
pub(crate) enum Outcome<V = ()> {
    Finished(V),
    Retry {
        error: JobFailure,
        delay: Duration,
    },
    Snoozed(Duration),
    Failed(JobFailure),
    Dropped(Error),
    /// This process cannot read a stored job's payload, so it made no attempt.
    Unreadable(JobFailure),
    /// A workflow has given up its worker. The failure's cause says what it waits for.
    Waiting(JobFailure),
}

impl<V> Outcome<V> {
    pub(crate) fn without_value(self) -> Outcome {
        let Ok(outcome) = self.try_map(|_| Ok::<_, Infallible>(()));
        outcome
    }

    pub(crate) fn try_map<W, E>(
        self,
        map: impl FnOnce(V) -> Result<W, E>,
    ) -> Result<Outcome<W>, E> {
        Ok(match self {
            Outcome::Finished(value) => Outcome::Finished(map(value)?),
            Outcome::Retry { error, delay } => Outcome::Retry { error, delay },
            Outcome::Snoozed(delay) => Outcome::Snoozed(delay),
            Outcome::Failed(error) => Outcome::Failed(error),
            Outcome::Dropped(why) => Outcome::Dropped(why),
            Outcome::Unreadable(error) => Outcome::Unreadable(error),
            Outcome::Waiting(error) => Outcome::Waiting(error),
        })
    }

    pub(crate) fn into_result(self) -> Result<V, JobFailure> {
        match self {
            Outcome::Finished(value) => Ok(value),
            Outcome::Retry { error, .. }
            | Outcome::Failed(error)
            | Outcome::Unreadable(error)
            | Outcome::Waiting(error) => Err(error),
            Outcome::Snoozed(delay) => Err(JobError::snooze(delay, ()).into_failure()),
            Outcome::Dropped(why) => Err(JobError::of(JobFailureKind::Dropped, why).into_failure()),
        }
    }
}

impl Attempt {
    /// Whether another attempt could follow this one, which must then leave it the payload.
    pub(crate) fn may_be_retried(retry: &Retry, failures: u32) -> bool {
        failures.saturating_add(1) < retry.attempts
    }

    /// Why the attempt has ended, given its own error, or `None` if it was dropped unfinished.
    pub(crate) fn explain(&self, error: Option<JobError>) -> JobFailure {
        use JobFailureKind::{Dropped, Returned, Unreadable, Waiting};
        // An ordinary error after a timeout is most likely the job's way of stopping.
        let stands = |it: &JobFailure| it.kind() != Returned || it.is_permanent();
        let is_handed_back = self.stop == Some(Stop::HandBack);
        match (error.map(JobError::into_failure), self.timed_out) {
            (Some(error), _) if matches!(error.kind(), Unreadable | Waiting) => error,
            (Some(error), limit) if !is_handed_back && (limit.is_none() || stands(&error)) => error,
            (other, limit) => {
                discard(other);
                let dropped = || JobError::of(Dropped, Error::ShutDown).into_failure();
                limit.filter(|_| !is_handed_back).map_or_else(dropped, TimeLimit::error)
            }
        }
    }

    /// What follows from an error, or with `None` from an attempt that was dropped unfinished. One
    /// that returns `Ok` has finished, even if it had been told to stop.
    pub(crate) fn outcome<V>(&self, error: Option<JobError>, random: &mut Rng) -> Outcome<V> {
        let error = self.explain(error);
        match error.kind() {
            JobFailureKind::Unreadable => return Outcome::Unreadable(error),
            JobFailureKind::Waiting => return Outcome::Waiting(error),
            JobFailureKind::Dropped => return Outcome::Dropped(Error::ShutDown),
            _ => {}
        }
        let backoff = || self.retry.draw_delay(self.failures.saturating_add(1), random);
        let delay = error.delay().unwrap_or_else(backoff);
        if error.kind() == JobFailureKind::Snoozed && nanos(delay, "snooze").is_ok() {
            return Outcome::Snoozed(delay);
        }
        let is_retried = Attempt::may_be_retried(&self.retry, self.failures)
            && self.stop.is_none()
            && !error.is_permanent()
            && nanos(delay, "retry delay").is_ok();
        if is_retried { Outcome::Retry { error, delay } } else { Outcome::Failed(error) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const RETRY: Retry = Retry::attempts(3).backoff(SECOND, Duration::from_secs(9));
    const FIRST: Attempt =
        Attempt { retry: RETRY.without_jitter(), failures: 0, timed_out: None, stop: None };

    fn outcome(attempt: Attempt, error: Option<JobError>) -> String {
        match attempt.outcome::<()>(error, &mut Rng::with_seed(1)) {
            Outcome::Retry { error, delay } => format!("{:?}, again in {delay:?}", error.kind()),
            Outcome::Failed(error) => format!("{:?}", error.kind()),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn an_error_is_retried_while_attempts_remain_and_nothing_stops_it() {
        let down = || Some(JobError::new("down"));
        let after = |delay| Some(JobError::new("busy").retry_after(delay));
        assert_eq!(outcome(FIRST, down()), "Returned, again in 1s");
        assert_eq!(outcome(Attempt { failures: 1, ..FIRST }, down()), "Returned, again in 2s");
        assert_eq!(outcome(Attempt { failures: 2, ..FIRST }, down()), "Returned");
        assert_eq!(outcome(Attempt { failures: u32::MAX, ..FIRST }, down()), "Returned");
        assert_eq!(outcome(FIRST, after(60 * SECOND)), "Returned, again in 60s");
        assert_eq!(outcome(FIRST, after(Duration::MAX)), "Returned");
        assert_eq!(outcome(FIRST, Some(JobError::permanent("no"))), "Returned");
        assert_eq!(outcome(Attempt { stop: Some(Stop::NoRetry), ..FIRST }, down()), "Returned");
        assert_eq!(outcome(FIRST, None), "Dropped(ShutDown)");
    }

    #[test]
    fn a_timeout_replaces_only_an_ordinary_error() {
        let late = Attempt { timed_out: Some(TimeLimit::Start), ..FIRST };
        let panic = JobError::of(JobFailureKind::Panicked, "bang");
        assert_eq!(outcome(late, None), "TimedOut, again in 1s");
        assert_eq!(outcome(late, Some(JobError::new("stopped"))), "TimedOut, again in 1s");
        assert_eq!(outcome(late, Some(panic)), "Panicked, again in 1s");
        assert_eq!(outcome(late, Some(JobError::permanent("no"))), "Returned");
    }

    #[test]
    fn a_snooze_needs_no_attempt_to_remain() {
        let snooze = |delay| Some(JobError::snooze(delay, ()));
        assert_eq!(outcome(Attempt { failures: 2, ..FIRST }, snooze(60 * SECOND)), "Snoozed(60s)");
        assert_eq!(outcome(FIRST, snooze(Duration::MAX)), "Snoozed");
    }

    #[test]
    fn an_attempt_that_is_handed_back_has_not_failed() {
        let stopped =
            Attempt { stop: Some(Stop::HandBack), timed_out: Some(TimeLimit::Start), ..FIRST };
        for error in [None, Some(JobError::permanent("no"))] {
            assert_eq!(outcome(stopped, error), "Dropped(ShutDown)");
        }
    }

    #[test]
    fn the_same_seed_gives_the_same_jitter() {
        let jittered = || outcome(Attempt { retry: RETRY, ..FIRST }, Some(JobError::new("down")));
        assert_eq!(jittered(), jittered());
        assert_ne!(jittered(), "Returned, again in 1s");
    }

    #[test]
    fn a_snooze_stands_after_a_timeout_and_where_no_retry_would_follow() {
        let (late, last) =
            (Attempt { timed_out: Some(TimeLimit::Start), ..FIRST }, Some(Stop::NoRetry));
        for attempt in [late, Attempt { stop: last, ..FIRST }] {
            assert_eq!(outcome(attempt, Some(JobError::snooze(SECOND, ()))), "Snoozed(1s)");
        }
    }

    #[test]
    fn an_owner_hears_the_same_outcome_without_its_value() {
        let error = || JobError::new("down").into_failure();
        for outcome in [
            Outcome::Finished(()),
            Outcome::Retry { error: error(), delay: SECOND },
            Outcome::Snoozed(SECOND),
            Outcome::Failed(error()),
            Outcome::Dropped(Error::Gone),
        ] {
            assert_eq!(format!("{outcome:?}"), format!("{:?}", outcome.without_value()));
        }
    }
}
