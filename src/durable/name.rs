//! A job's name, tied to its payload type.

use std::{fmt, marker::PhantomData};

/// The name under which jobs with payloads of type `T` are stored.
///
/// The name is what finds the handler after a restart, so it must outlive any renaming of `T`. It
/// is 1 to [`MAX_NAME`](super::MAX_NAME) bytes, and is compared exactly.
///
/// ```
/// use actix_chime::durable::JobName;
///
/// const REMIND: JobName<String> = JobName::new("remind");
/// assert_eq!(REMIND.as_str(), "remind");
/// ```
pub struct JobName<T> {
    name: &'static str,
    payload: PhantomData<fn(T) -> T>,
}

impl<T> JobName<T> {
    /// Names a kind of job. The name is checked when it is used.
    pub const fn new(name: &'static str) -> Self {
        JobName { name, payload: PhantomData }
    }

    /// The name as it is stored.
    pub const fn as_str(&self) -> &'static str {
        self.name
    }
}

impl<T> AsRef<str> for JobName<T> {
    fn as_ref(&self) -> &str {
        self.name
    }
}

impl<T> Clone for JobName<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for JobName<T> {}

impl<T> fmt::Display for JobName<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

impl<T> fmt::Debug for JobName<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JobName").field(&self.name).finish()
    }
}
