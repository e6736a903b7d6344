//! `timeout`.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures::future::FusedFuture;

use super::sleep::Sleep;
use crate::{actor::Timers, error::Error, schedule::Deadline};

impl Timers {
    /// Gives a future until a deadline to finish. One that is ready at once sets no timer, and one
    /// that is ready at the deadline wins.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # use std::{future, time::Duration};
    /// # actix::System::new().block_on(async {
    /// # let timers = TimerActor::builder().start().unwrap();
    /// let limit = Duration::from_millis(1);
    /// assert_eq!(timers.timeout(limit, future::ready(7)).await, Ok(7));
    /// assert_eq!(timers.timeout(limit, future::pending::<()>()).await, Err(TimeoutError::Elapsed));
    /// # });
    /// ```
    ///
    /// # Errors
    ///
    /// [`TimeoutError::Elapsed`], or the errors of [`sleep`](Timers::sleep).
    pub fn timeout<F: IntoFuture>(
        &self,
        until: impl Into<Deadline>,
        future: F,
    ) -> Timeout<F::IntoFuture> {
        Timeout { future: future.into_future(), sleep: self.sleep(until), has_output: false }
    }
}

/// Why a [`Timeout`] did not give its future's output.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TimeoutError {
    /// The deadline passed.
    #[error("the deadline passed")]
    Elapsed,
    /// The deadline could not be kept.
    #[error(transparent)]
    Refused(#[from] Error),
}

pin_project_lite::pin_project! {
    /// The future of [`Timers::timeout`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct Timeout<F> {
        #[pin]
        future: F,
        sleep: Sleep,
        has_output: bool,
    }
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, TimeoutError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if let Poll::Ready(output) = this.future.poll(cx) {
            *this.has_output = true;
            return Poll::Ready(Ok(output));
        }
        ready!(Pin::new(this.sleep).poll(cx))?;
        Poll::Ready(Err(TimeoutError::Elapsed))
    }
}

impl<F: Future> FusedFuture for Timeout<F> {
    fn is_terminated(&self) -> bool {
        self.has_output || self.sleep.is_terminated()
    }
}
