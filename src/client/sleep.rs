//! `sleep` and `timeout`.

use std::{
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
};

use futures::task::AtomicWaker;

use crate::{
    Deadline, Error, Timers, actor::Call, clock::Sleeper, engine::Quota, schedule::time::Point,
};

impl Timers {
    /// Waits for a `Duration`, which counts from this call, or until an `Instant` or a wall-clock
    /// time. The timer is set when the future is first polled, and cancelled when it is dropped.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # use std::time::Duration;
    /// # actix::System::new().block_on(async {
    /// # let timers = TimerActor::builder().start().unwrap();
    /// let start = timers.now();
    /// timers.sleep(Duration::from_micros(300)).await?;
    /// assert!(timers.now() - start >= Duration::from_micros(300));
    /// # Ok::<(), Error>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// A time too far ahead, a full scheduler, or one that shuts down first.
    pub fn sleep(&self, until: impl Into<Deadline>) -> Sleep {
        Sleep::new(self.clone(), until.into(), Quota::Total)
    }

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
        Timeout { future: future.into_future(), sleep: self.sleep(until) }
    }
}

/// The future of [`Timers::sleep`].
#[derive(Debug)]
#[must_use = "futures do nothing unless polled"]
pub struct Sleep {
    timers: Timers,
    deadline: Result<Deadline, Error>,
    quota: Quota,
    set: Option<(Arc<Bell>, Call)>,
}

#[derive(Debug)]
struct Bell {
    result: OnceLock<Result<(), Error>>,
    waker: AtomicWaker,
    sleeper: Option<Box<Sleeper>>,
}

impl Sleep {
    pub(crate) fn new(timers: Timers, until: Deadline, quota: Quota) -> Self {
        let deadline = match until.0 {
            Point::After(_) => timers
                .clock()
                .now()
                .resolve(until)
                .map(|(base, at)| Deadline(Point::Resolved(base, at))),
            _ => Ok(until),
        };
        Sleep { timers, deadline, quota, set: None }
    }
}

impl Future for Sleep {
    type Output = Result<(), Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let deadline = this.deadline.clone()?;
        let (bell, _) = this.set.get_or_insert_with(|| {
            let sleeper = Sleeper::new(this.timers.clock());
            sleeper.iter().for_each(|sleeper| sleeper.waits());
            let bell =
                Arc::new(Bell { result: OnceLock::new(), waker: AtomicWaker::new(), sleeper });
            let ringer = bell.clone();
            let call = this.timers.call_at(deadline, this.quota, move |result| {
                let _ = ringer.result.set(result);
                ringer.waker.wake();
                ringer.sleeper.iter().for_each(|sleeper| sleeper.woken());
            });
            (bell, call)
        });
        bell.waker.register(cx.waker());
        match bell.result.get() {
            Some(result) => Poll::Ready(result.clone()),
            None => {
                bell.sleeper.iter().for_each(|sleeper| sleeper.waits());
                Poll::Pending
            }
        }
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if let Some((bell, call)) = self.set.take().filter(|(bell, _)| bell.result.get().is_none())
        {
            bell.waker.take();
            call.cancel(&self.timers);
        }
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
    }
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, TimeoutError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if let Poll::Ready(output) = this.future.poll(cx) {
            return Poll::Ready(Ok(output));
        }
        Pin::new(this.sleep)
            .poll(cx)
            .map(|slept| Err(slept.map_or_else(TimeoutError::from, |()| TimeoutError::Elapsed)))
    }
}
