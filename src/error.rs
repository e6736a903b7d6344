//! Why the scheduler said no.

use std::{fmt, time::Duration};

/// The longest delay, period, timeout or backoff: 500 years. A longer one is [`Error::Overflow`].
pub(crate) const LONGEST: Duration = Duration::from_secs(500 * 365 * 86_400);

/// The reason a request was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A repeating timer was given a period of zero.
    #[error("the period is zero")]
    ZeroPeriod,
    /// The named time or duration is more than 500 years, or a date after the year 2500.
    #[error("the {0} is too far in the future")]
    Overflow(&'static str),
    /// An option has a value that cannot work. The text says which, and why.
    #[error("{0}")]
    Invalid(&'static str),
    /// The schedule ends before its first fire.
    #[error("the schedule ends before its first fire")]
    NeverDue,
    /// The `TimerActor` holds as many timers as it may.
    #[error("the scheduler is at its limit of {0} timers")]
    Full(usize),
    /// The topic, or the actor a direct timer goes to, holds as many timers as it may.
    #[error("the topic is at its limit of {0} timers")]
    TopicFull(usize),
    /// The pool's queue holds as many jobs as it may.
    #[error("the pool's queue is at its limit of {0} jobs")]
    QueueFull(usize),
    /// The batch has more messages than the limit given.
    #[error("a batch holds at most {0} messages")]
    BatchTooLarge(usize),
    /// A topic of this name is in use with the payload type given.
    #[error("a topic of this name is in use with payload type {0}")]
    TopicType(&'static str),
    /// No key of this type has been used with the topic or the actor, whose keys have the type given.
    #[error("the key has the wrong type: those in use are of type {0}")]
    KeyType(&'static str),
    /// The topic has a worker pool already.
    #[error("the topic has a worker pool already")]
    PoolExists,
    /// The actor that was to receive the fires has stopped.
    #[error("the receiver has stopped")]
    ReceiverStopped,
    /// The timer has fired for the last time, was cancelled, or never existed.
    #[error("the timer is gone")]
    Gone,
    /// A trait method of the key or the payload panicked.
    #[error("a trait method of the key or the payload panicked")]
    Panicked,
    /// The `TimerActor` or the pool has shut down.
    #[error("the scheduler has shut down")]
    ShutDown,
}

/// For a request to which a timer that is gone is an answer, and not a refusal.
pub(crate) fn unless_gone<T>(found: Result<T, Error>) -> Result<Option<T>, Error> {
    match found {
        Err(Error::Gone) => Ok(None),
        found => found.map(Some),
    }
}

impl From<actix::MailboxError> for Error {
    fn from(_: actix::MailboxError) -> Self {
        Error::ShutDown
    }
}

/// A refusal that hands back what was offered.
///
/// It is an error type whatever `T` is, and `?` turns it into a plain [`Error`].
#[derive(Clone, PartialEq, Eq)]
pub struct Refused<T> {
    error: Error,
    payload: T,
}

impl<T> Refused<T> {
    pub(crate) fn new(error: Error, payload: T) -> Self {
        Refused { error, payload }
    }

    /// Why it was refused.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// Takes back what was offered.
    pub fn into_payload(self) -> T {
        self.payload
    }
}

impl<T> fmt::Debug for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refused").field("error", &self.error).finish_non_exhaustive()
    }
}

impl<T> fmt::Display for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T> std::error::Error for Refused<T> {}

impl<T> From<Refused<T>> for Error {
    fn from(refused: Refused<T>) -> Self {
        refused.error
    }
}

/// Why a `TimerActor` or a pool could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// A setting has a value that cannot work. The text says which, and why.
    #[error("bad setting: {0}")]
    Setting(&'static str),
    /// The caller is not on an actix arbiter.
    #[error("not on an actix arbiter: call this inside a running System, or use start_on_thread")]
    NoArbiter,
    /// The operating system refused, such as when no descriptors are left.
    #[error("could not {action}: {cause}")]
    #[non_exhaustive]
    Os {
        /// What was being done.
        action: &'static str,
        /// What the system answered.
        cause: std::io::Error,
    },
    /// The `TimerActor` refused the pool.
    #[error(transparent)]
    Refused(#[from] Error),
}

impl StartError {
    pub(crate) fn os<E: Into<std::io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| StartError::Os { action, cause: cause.into() }
    }
}
