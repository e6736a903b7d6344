//! How a job fails.

use std::{error::Error as StdError, fmt, sync::Arc, time::Duration};

type Cause = dyn StdError + Send + Sync;

/// What a job returns.
pub type JobResult<V = ()> = Result<V, JobError>;

/// Why an attempt at a job failed.
///
/// `?` makes one from any error, and that failure is retried if attempts remain. To make that
/// possible it is not itself a `std::error::Error`, but it converts into a boxed one.
///
/// ```
/// # use actix_chime::JobError;
/// # use std::time::Duration;
/// let declined = JobError::permanent("card declined");
/// let throttled = JobError::new("too many requests").retry_after(Duration::from_secs(30));
/// assert!(declined.is_permanent() && !throttled.is_permanent());
/// ```
#[derive(Clone)]
pub struct JobError(Box<Inner>);

#[derive(Clone)]
struct Inner {
    kind: JobErrorKind,
    cause: Arc<Cause>,
    permanent: bool,
    delay: Option<Duration>,
}

/// The ways in which an attempt fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobErrorKind {
    /// The job returned an error.
    Returned,
    /// The job panicked. The error's text is the panic's message.
    Panicked,
    /// The attempt took longer than its timeout.
    TimedOut,
    /// The worker stopped before the attempt ended.
    WorkerStopped,
    /// The job was given up: its timer was cancelled, the queue was full, or the pool shut down.
    Dropped,
}

impl JobError {
    /// A failure that is retried if attempts remain. It takes an error or a string.
    pub fn new(cause: impl Into<Box<Cause>>) -> Self {
        JobError::of(JobErrorKind::Returned, cause)
    }

    /// A failure that is not retried.
    pub fn permanent(cause: impl Into<Box<Cause>>) -> Self {
        let mut error = JobError::new(cause);
        error.0.permanent = true;
        error
    }

    pub(crate) fn of(kind: JobErrorKind, cause: impl Into<Box<Cause>>) -> Self {
        JobError(Box::new(Inner {
            kind,
            cause: cause.into().into(),
            permanent: false,
            delay: None,
        }))
    }

    /// Waits this long before the next attempt, in place of the backoff. It adds no attempts.
    #[must_use]
    pub fn retry_after(mut self, delay: Duration) -> Self {
        self.0.delay = Some(delay);
        self
    }

    /// How the attempt failed.
    pub fn kind(&self) -> JobErrorKind {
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

    /// The wait before the next attempt, if there is to be one.
    pub(crate) fn retry_delay(&self, retry: &crate::Retry, attempt: u32) -> Option<Duration> {
        (!self.0.permanent && attempt < retry.attempts)
            .then(|| self.0.delay.unwrap_or_else(|| retry.delay(attempt)))
    }
}

impl<E: StdError + Send + Sync + 'static> From<E> for JobError {
    fn from(cause: E) -> Self {
        JobError::new(cause)
    }
}

impl From<JobError> for Box<Cause> {
    fn from(error: JobError) -> Self {
        Box::new(error.0.cause)
    }
}

impl From<JobError> for Box<dyn StdError> {
    fn from(error: JobError) -> Self {
        Box::new(error.0.cause)
    }
}

impl fmt::Display for JobError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0.cause, f)
    }
}

impl fmt::Debug for JobError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JobError").field(&self.0.kind).field(&self.0.cause).finish()
    }
}
