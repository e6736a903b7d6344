//! The error of a timeout.

use std::io;

/// A [`Timeout`](crate::time::Timeout) reached its deadline first. `?` turns it into an
/// [`io::Error`] of the kind `TimedOut`.
///
/// ```
/// # use actix_chime::{*, time::*};
/// # actix::System::new().block_on(async {
/// let elapsed = timeout(Duration::ZERO, std::future::pending::<()>()).await.unwrap_err();
/// assert_eq!(std::io::Error::from(elapsed).kind(), std::io::ErrorKind::TimedOut);
/// # });
/// ```
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("deadline has elapsed")]
#[non_exhaustive]
pub struct Elapsed;

impl From<Elapsed> for io::Error {
    fn from(_: Elapsed) -> Self {
        io::ErrorKind::TimedOut.into()
    }
}
