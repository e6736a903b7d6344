//! How a job fails: what it returns, and what is reported.

use std::{any::Any, error::Error as StdError, fmt, iter::successors, sync::Arc, time::Duration};

use parking_lot::Mutex;

type DynError = dyn StdError + Send + Sync;

/// What a job returns.
pub type JobResult<V = ()> = Result<V, JobError>;

/// What a job returns to fail its attempt.
///
/// `?` makes one from any error that is `Send + Sync`, from an `anyhow::Error` and from a string,
/// and that failure is retried if attempts remain. To make that possible it is not itself a
/// `std::error::Error`. It is reported as a [`JobFailure`], which is one.
///
/// ```
/// # use actix_chime::{JobError, JobResult};
/// # use std::time::Duration;
/// fn check(status: &str) -> JobResult {
///     match status.parse::<u16>()? {
///         402 => Err(JobError::permanent("card declined")),
///         429 => Err(JobError::new("too many requests").retry_after(Duration::from_secs(30))),
///         _ => Ok(()),
///     }
/// }
/// assert!(check("402").unwrap_err().into_failure().is_permanent());
/// assert!(!check("teapot").unwrap_err().into_failure().is_permanent());
/// ```
#[derive(Clone)]
pub struct JobError(pub(crate) JobFailure);

/// Why an attempt at a job failed, as events and [`Posted`](crate::Posted) tell it.
///
/// It prints as its [`cause`](JobFailure::cause) does, and with `{:#}` adds that error's sources.
#[derive(Clone)]
pub struct JobFailure(Box<FailureInner>);

#[derive(Clone)]
struct FailureInner {
    kind: JobFailureKind,
    cause: Arc<DynError>,
    permanent: bool,
    delay: Option<Duration>,
}

/// The ways in which an attempt fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobFailureKind {
    /// The job returned an error.
    Returned,
    /// The job panicked. The failure's text is the panic's message.
    Panicked,
    /// The attempt took longer than its timeout.
    TimedOut,
    /// The worker stopped before the attempt ended.
    WorkerStopped,
    /// The job was given up: its timer was cancelled, the queue was full, or the pool shut down.
    Dropped,
    /// The job asked to be tried again later, which uses up no attempt.
    Snoozed,
    /// A stored job's payload, or something that its workflow has recorded, does not decode as its
    /// handler's type. That uses up no attempt.
    Unreadable,
    /// A workflow has given up its worker, to wait for a time, a signal or its children. That uses up no
    /// attempt.
    Waiting,
}

/// The cause of a snooze. It takes the payload back to the pool, which may have kept no copy.
#[derive(Debug, thiserror::Error)]
#[error("the job was snoozed")]
struct Snooze(Mutex<Option<Box<dyn Any + Send>>>);

impl JobError {
    /// A failure that is retried if attempts remain. It takes an error or a string.
    pub fn new(cause: impl Into<Box<DynError>>) -> Self {
        JobError::of(JobFailureKind::Returned, cause)
    }

    /// A failure that is not retried.
    pub fn permanent(cause: impl Into<Box<DynError>>) -> Self {
        JobError::new(cause).for_good()
    }

    pub(crate) fn for_good(mut self) -> Self {
        self.0.0.permanent = true;
        self
    }

    pub(crate) fn of(kind: JobFailureKind, cause: impl Into<Box<DynError>>) -> Self {
        let inner =
            FailureInner { kind, cause: cause.into().into(), permanent: false, delay: None };
        JobError(JobFailure(Box::new(inner)))
    }

    pub(crate) fn snooze<T: Send + 'static>(delay: Duration, payload: T) -> Self {
        JobError::of(JobFailureKind::Snoozed, Snooze(Mutex::new(Some(Box::new(payload)))))
            .retry_after(delay)
    }

    /// Has a snooze take another payload back.
    pub(crate) fn with_payload<T: Send + 'static>(self, payload: impl FnOnce() -> T) -> Self {
        match (self.0.kind(), self.0.delay()) {
            (JobFailureKind::Snoozed, Some(delay)) => JobError::snooze(delay, payload()),
            _ => self,
        }
    }

    pub(crate) fn take_payload<T: 'static>(&self) -> Option<T> {
        let snooze = self.0.0.cause.downcast_ref::<Snooze>()?;
        let payload = snooze.0.lock().take_if(|payload| payload.is::<T>())?;
        payload.downcast().ok().map(|payload| *payload)
    }

    /// Waits this long before the next attempt, in place of the backoff. It adds no attempts.
    #[must_use]
    pub fn retry_after(mut self, delay: Duration) -> Self {
        self.0.0.delay = Some(delay);
        self
    }

    /// How the attempt ended.
    pub fn kind(&self) -> JobFailureKind {
        self.0.kind()
    }

    /// Whether something went wrong. It is false for an attempt that was snoozed, waits, was left to another
    /// replica or was dropped by a shutdown, so ask it before you report an error.
    ///
    /// ```
    /// use actix_chime::{JobError, JobFailureKind};
    ///
    /// let error = JobError::new("no route");
    /// assert!(error.is_failure() && error.kind() == JobFailureKind::Returned);
    /// ```
    pub fn is_failure(&self) -> bool {
        use JobFailureKind::*;
        matches!(self.kind(), Returned | Panicked | TimedOut | WorkerStopped)
    }

    /// The failure as it would be reported, for a test that calls a job by itself.
    pub fn into_failure(self) -> JobFailure {
        self.0
    }
}

impl JobFailure {
    /// How the attempt failed.
    pub fn kind(&self) -> JobFailureKind {
        self.0.kind
    }

    /// Whether the job asked not to be retried.
    pub fn is_permanent(&self) -> bool {
        self.0.permanent
    }

    /// The error inside, which can be downcast.
    pub fn cause(&self) -> &(dyn StdError + Send + Sync + 'static) {
        &*self.0.cause
    }

    /// The wait that the job asked for, in place of its backoff.
    pub(super) fn delay(&self) -> Option<Duration> {
        self.0.delay
    }
}

impl<E: Into<Box<DynError>>> From<E> for JobError {
    fn from(cause: E) -> Self {
        JobError::new(cause)
    }
}

impl StdError for JobFailure {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.cause.source()
    }
}

impl fmt::Display for JobFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !f.alternate() {
            return fmt::Display::fmt(&self.0.cause, f);
        }
        write!(f, "{}", self.0.cause)?;
        // An error can name itself as its source.
        let mut sources = successors(self.source(), |&error| error.source()).take(32);
        sources.try_for_each(|source| write!(f, ": {source}"))
    }
}

impl fmt::Display for JobError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::Debug for JobFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JobFailure").field(&self.0.kind).field(&self.0.cause).finish()
    }
}

impl fmt::Debug for JobError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JobError").field(&self.0.0.cause).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn a_snooze_gives_its_payload_back_once_and_only_as_its_own_type() {
        let snooze = JobError::snooze(MINUTE, ()).with_payload(|| 7u8);
        assert_eq!(snooze.take_payload::<()>(), None);
        assert_eq!([snooze.take_payload::<u8>(), snooze.take_payload()], [Some(7), None]);
        assert_eq!(snooze.into_failure().delay(), Some(MINUTE));
    }
}
