//! Why a call on stored jobs failed.

use std::{error::Error, fmt, ops::Deref, panic::AssertUnwindSafe, sync::Arc};

use super::sizes::{MAX_GROUP, MAX_KEY, MAX_NAME, MAX_PAYLOAD};

/// The reason a call on stored jobs failed. No variant ever holds a password.
///
/// After [`Unavailable`](StoreError::Unavailable) or [`Panicked`](StoreError::Panicked) the change may
/// or may not have been committed, because the answer to a commit can be lost. After any other error,
/// nothing has changed. [`Jobs`](super::Jobs#when-the-answer-is-lost) says which calls are safe to repeat.
///
/// [`is_outage`](StoreError::is_outage) says whether waiting can help. If the database's driver gave an
/// error, that is the [`source`](Error::source).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreError {
    /// The database cannot be reached, is not serving, or did not answer in time.
    Unavailable(DatabaseError),
    /// The database answered, and said no: to a password, a certificate, or a statement that this role may
    /// not run. Somebody has to mend that.
    Rejected(DatabaseError),
    /// Another transaction kept the job locked, or the whole database, for longer than the call timeout.
    Locked,
    /// The database has no room left.
    Full,
    /// A later release has migrated the store, which shuts this one out.
    #[non_exhaustive]
    NewerSchema {
        /// The store's format.
        found: u32,
        /// The format of this build.
        known: u32,
    },
    /// The store needs a migration, and a replica of an earlier release is still using it. The text names
    /// that replica.
    OldBuild(String),
    /// The store needs a migration that this role may not apply, or the role lacks a grant. The text says
    /// which.
    NotMigrated(String),
    /// The file is no SQLite database, or something else has the names of our tables or of the schema
    /// `chime`.
    NotOurs,
    /// A setting, or the store's location, cannot work. The text says which, and why.
    Setting(String),
    /// The job's name is empty, longer than [`MAX_NAME`], or holds a NUL.
    InvalidName,
    /// The key is empty, longer than [`MAX_KEY`], or holds a NUL.
    InvalidKey,
    /// The payload's JSON has this many bytes, more than [`MAX_PAYLOAD`].
    PayloadTooLarge(usize),
    /// The payload cannot be written as JSON, cannot be read back, or is nested over 128 deep.
    Payload(String),
    /// The schedule is one that a timer would refuse too.
    Schedule(crate::error::Error),
    /// This build cannot read the stored job, such as when it lacks the job's time zone.
    Unreadable(String),
    /// A message from the application's transaction was refused for this reason, and is
    /// [kept](super::Jobs::refused_messages). Only events have this error.
    MessageRefused(String),
    /// The [`Jobs`](super::Jobs) have shut down.
    ShutDown,
    /// The group's name is empty, longer than [`MAX_GROUP`], or holds a NUL.
    InvalidGroup,
    /// A checkpoint's JSON is longer than [`MAX_CHECKPOINT`](super::MAX_CHECKPOINT), or does not
    /// convert.
    Checkpoint(String),
    /// The attempt is no longer the job's: it has ended, the job was cancelled or replaced, or
    /// another replica took it over.
    Superseded,
    /// The store's thread has ended with this panic, so this process stores and runs no more jobs.
    /// Restart it.
    Panicked(String),
    /// A result's JSON is longer than [`MAX_RESULT`](super::MAX_RESULT), or does not convert.
    Output(String),
    /// The job that a signal is for does not exist, or has finished.
    NoRecipient,
    /// A signal's name or id is not valid, or its job cannot take it. The text says which.
    Signal(String),
    /// The job that has the key cannot take a call that coalesces, such as because it repeats.
    CannotCoalesce(String),
}

impl StoreError {
    /// The advice is in the text, since a `main` that returns the error prints only that.
    pub(crate) fn old_build(who: &str) -> Self {
        StoreError::OldBuild(format!(
            "{who}. Stop that replica, and start again. If it was killed, wait until its heartbeat or lease has expired"
        ))
    }

    /// Whether the database is down, locked or full, so that the same call may succeed later. Any other
    /// error is a refusal, which waiting does not change.
    ///
    /// ```
    /// use actix_chime::durable::StoreError;
    ///
    /// assert!(StoreError::Unavailable("no route to host".into()).is_outage());
    /// assert!(!StoreError::Rejected("permission denied".into()).is_outage());
    /// ```
    pub fn is_outage(&self) -> bool {
        matches!(self, StoreError::Unavailable(_) | StoreError::Locked | StoreError::Full)
    }

    pub(super) fn setting(text: impl Into<String>) -> Self {
        StoreError::Setting(text.into())
    }

    pub(super) fn unavailable(cause: impl ToString) -> Self {
        StoreError::Unavailable(cause.to_string().into())
    }

    pub(super) fn late(timeout: std::time::Duration) -> Self {
        StoreError::unavailable(format!("no answer in {timeout:?}"))
    }

    pub(super) fn unreadable(cause: impl ToString) -> Self {
        StoreError::Unreadable(cause.to_string())
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use StoreError::*;
        match self {
            Unavailable(cause) => write!(f, "the database is unavailable: {cause}"),
            Rejected(cause) => write!(f, "the database refuses: {cause}"),
            Locked => f.write_str("the database is locked by another transaction"),
            Full => f.write_str("the database is full"),
            NewerSchema { found, known } => {
                write!(f, "the store has format {found}, and this build knows up to {known}")
            }
            OldBuild(who) => {
                write!(
                    f,
                    "the store cannot be migrated while a replica of an earlier release may be alive: {who}"
                )
            }
            NotMigrated(why) => write!(f, "the store is not ready: {why}"),
            NotOurs => f.write_str("this is not an actix-chime store"),
            Setting(why) => write!(f, "bad setting: {why}"),
            InvalidName => write!(f, "a job's name is 1 to {MAX_NAME} bytes, without NUL"),
            InvalidKey => write!(f, "a key is 1 to {MAX_KEY} bytes, without NUL"),
            PayloadTooLarge(bytes) => {
                write!(f, "the payload is {bytes} bytes of JSON, and the limit is {MAX_PAYLOAD}")
            }
            Payload(why) => write!(f, "the payload does not convert: {why}"),
            Schedule(error) => error.fmt(f),
            Unreadable(why) => write!(f, "the stored job cannot be read: {why}"),
            MessageRefused(why) => write!(f, "a message in the inbox was refused: {why}"),
            ShutDown => f.write_str("the stored jobs have shut down"),
            InvalidGroup => write!(f, "a group's name is 1 to {MAX_GROUP} bytes, without NUL"),
            Checkpoint(why) => write!(f, "bad checkpoint: {why}"),
            Output(why) => write!(f, "bad result: {why}"),
            NoRecipient => f.write_str("the signal's job does not exist, or has finished"),
            Signal(why) => write!(f, "the signal is refused: {why}"),
            CannotCoalesce(why) => write!(f, "the call cannot coalesce with its key's job: {why}"),
            Superseded => f.write_str("the attempt is no longer the job's"),
            Panicked(message) => write!(f, "the job store's thread has panicked: {message}"),
        }
    }
}

impl Error for StoreError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            StoreError::Unavailable(cause) | StoreError::Rejected(cause) => {
                cause.source.as_deref().map(|it| it as _)
            }
            _ => None,
        }
    }
}

impl From<crate::error::Error> for StoreError {
    fn from(error: crate::error::Error) -> Self {
        StoreError::Schedule(error)
    }
}

/// What a database or its driver said. It dereferences to that text, and compares by it.
///
/// ```
/// use actix_chime::durable::DatabaseError;
///
/// assert!(DatabaseError::from("connection refused").contains("refused"));
/// ```
pub struct DatabaseError {
    pub(super) text: String,
    /// It is never changed, so a panic cannot leave it half changed.
    source: AssertUnwindSafe<Option<Arc<dyn Error + Send + Sync>>>,
}

impl DatabaseError {
    pub(super) fn new(text: String, source: impl Error + Send + Sync + 'static) -> Self {
        DatabaseError { text, source: AssertUnwindSafe(Some(Arc::new(source))) }
    }
}

impl From<String> for DatabaseError {
    fn from(text: String) -> Self {
        DatabaseError { text, source: AssertUnwindSafe(None) }
    }
}

impl From<&str> for DatabaseError {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl Clone for DatabaseError {
    fn clone(&self) -> Self {
        DatabaseError { text: self.text.clone(), source: AssertUnwindSafe(self.source.clone()) }
    }
}

impl Deref for DatabaseError {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl PartialEq for DatabaseError {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for DatabaseError {}

impl fmt::Display for DatabaseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl fmt::Debug for DatabaseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}
