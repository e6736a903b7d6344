//! Why a call on stored jobs failed.

/// The reason a call on stored jobs failed. No variant ever holds a password.
///
/// After [`Unavailable`](StoreError::Unavailable) or [`Panicked`](StoreError::Panicked) the change may
/// or may not have been committed, because the answer to a commit can be lost. After any other error,
/// nothing has changed. [`Jobs`](crate::durable::Jobs#when-the-answer-is-lost) says which calls are safe to repeat.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The database cannot be reached, did not answer in time, or refused. The text is its reason.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// Another transaction held the job, or the whole database, for longer than the call timeout.
    #[error("the database is locked by another transaction")]
    Locked,
    /// The database has no room left.
    #[error("the database is full")]
    Full,
    /// A later release has finished its upgrade of the store, which shuts this one out.
    #[error("the store has schema version {found}, and this build knows up to {known}")]
    #[non_exhaustive]
    NewerSchema {
        /// The store's version.
        found: u32,
        /// The newest version that this build knows.
        known: u32,
    },
    /// An earlier release is still using the store. The text says how that shows.
    #[error("a replica of an earlier release is alive: {0}")]
    OldBuild(String),
    /// The call needs a step of the schema that has not been taken, or a grant. The text says
    /// which.
    #[error("the store is not ready for this: {0}")]
    NotMigrated(String),
    /// The file, or the PostgreSQL schema `chime`, holds something else.
    #[error("this is not an actix-chime store")]
    NotOurs,
    /// A setting, or the store's location, cannot work. The text says which, and why.
    #[error("bad setting: {0}")]
    Setting(String),
    /// The job's name is empty, longer than [`MAX_NAME`](crate::durable::MAX_NAME), or holds a NUL.
    #[error("a job's name is 1 to {} bytes, without NUL", super::MAX_NAME)]
    InvalidName,
    /// The key is empty, longer than [`MAX_KEY`](crate::durable::MAX_KEY), or holds a NUL.
    #[error("a key is 1 to {} bytes, without NUL", super::MAX_KEY)]
    InvalidKey,
    /// The payload's JSON has this many bytes, more than [`MAX_PAYLOAD`](crate::durable::MAX_PAYLOAD).
    #[error("the payload is {0} bytes of JSON, and the limit is {max}", max = super::MAX_PAYLOAD)]
    PayloadTooLarge(usize),
    /// The payload cannot be written as JSON, cannot be read back, or is nested over 128 deep.
    #[error("the payload does not convert: {0}")]
    Payload(String),
    /// The schedule is one that a timer would refuse too.
    #[error(transparent)]
    Schedule(#[from] crate::error::Error),
    /// This build cannot read the stored job, such as when it lacks the job's time zone.
    #[error("the stored job cannot be read: {0}")]
    Unreadable(String),
    /// The [`Jobs`](crate::durable::Jobs) have shut down.
    #[error("the stored jobs have shut down")]
    ShutDown,
    /// The group's name is empty, longer than [`MAX_GROUP`](crate::durable::MAX_GROUP), or holds a NUL.
    #[error("a group's name is 1 to {} bytes, without NUL", super::MAX_GROUP)]
    InvalidGroup,
    /// A checkpoint's JSON is longer than [`MAX_CHECKPOINT`](crate::durable::MAX_CHECKPOINT), or does not
    /// convert.
    #[error("bad checkpoint: {0}")]
    Checkpoint(String),
    /// The attempt is no longer the job's: it has ended, the job was cancelled or replaced, or
    /// another replica took it over.
    #[error("the attempt is no longer the job's")]
    Superseded,
    /// The store's thread has ended with this panic, so this process stores and runs no more jobs.
    /// Restart it.
    #[error("the job store's thread has panicked: {0}")]
    Panicked(String),
}

impl StoreError {
    pub(super) fn setting(text: impl Into<String>) -> Self {
        StoreError::Setting(text.into())
    }

    pub(super) fn late(timeout: std::time::Duration) -> Self {
        StoreError::Unavailable(format!("no answer in {timeout:?}"))
    }

    pub(super) fn unreadable(cause: impl ToString) -> Self {
        StoreError::Unreadable(cause.to_string())
    }
}
