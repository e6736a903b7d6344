//! `timeout`.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::future::FusedFuture;
use tokio::task::coop;

use super::{
    error::Elapsed,
    instant::Instant,
    sleep::{Sleep, sleep, sleep_until},
};
use crate::{actor::Timers, schedule::Deadline};

/// Gives a future this long to finish. One that is ready at once sets no timer, and one that is
/// ready at the deadline wins.
///
/// ```
/// # use actix_chime::{*, time::*};
/// # actix::System::new().block_on(async {
/// let limit = Duration::from_millis(1);
/// assert_eq!(timeout(limit, async { 7 }).await, Ok(7));
/// assert!(timeout(limit, std::future::pending::<()>()).await.is_err());
/// # });
/// ```
///
/// # Errors
///
/// [`Elapsed`], if the deadline comes first.
pub fn timeout<F: IntoFuture>(duration: Duration, future: F) -> Timeout<F::IntoFuture> {
    Timeout::new(future, sleep(duration))
}

/// As [`timeout`], until an instant.
///
/// ```
/// # use actix_chime::{*, time::*};
/// # actix::System::new().block_on(async {
/// assert!(timeout_at(Instant::now(), std::future::pending::<()>()).await.is_err());
/// # });
/// ```
///
/// # Errors
///
/// As for [`timeout`].
pub fn timeout_at<F: IntoFuture>(deadline: Instant, future: F) -> Timeout<F::IntoFuture> {
    Timeout::new(future, sleep_until(deadline))
}

impl Timers {
    /// As [`time::timeout`](timeout), on this actor and until any [`Deadline`].
    ///
    /// ```
    /// # use actix_chime::{*, time::*};
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// # set_default(&timers).unwrap();
    /// let limit: Option<Duration> = None;
    /// assert_eq!(timers.timeout(limit, async { 7 }).await, Ok(7));
    /// # });
    /// ```
    ///
    /// # Errors
    ///
    /// [`Elapsed`], if the deadline comes first.
    pub fn timeout<F: IntoFuture>(
        &self,
        until: impl Into<Deadline>,
        future: F,
    ) -> Timeout<F::IntoFuture> {
        Timeout::new(future, self.sleep(until))
    }
}

pin_project_lite::pin_project! {
    /// The future of [`timeout`] and [`Timers::timeout`].
    ///
    /// ```
    /// # use actix_chime::{*, time::*};
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// # set_default(&timers).unwrap();
    /// # let second = Duration::from_secs(1);
    /// let call = actix::spawn(timeout(second, sleep(2 * second)));
    /// clock.advance(second).await;
    /// assert!(call.await.unwrap().is_err());
    /// # });
    /// ```
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct Timeout<F> {
        #[pin]
        future: F,
        sleep: Sleep,
        has_output: bool,
    }
}

impl<F> Timeout<F> {
    #[inline]
    fn new(future: impl IntoFuture<IntoFuture = F>, sleep: Sleep) -> Self {
        Timeout { future: future.into_future(), sleep, has_output: false }
    }

    /// The future inside.
    ///
    /// ```
    /// # use actix_chime::{*, time::*};
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// # set_default(&timers).unwrap();
    /// # let second = Duration::from_secs(1);
    /// assert!(!timeout(second, sleep(second)).get_ref().is_elapsed());
    /// # });
    /// ```
    pub fn get_ref(&self) -> &F {
        &self.future
    }

    /// The future inside, to change it.
    ///
    /// ```
    /// # use actix_chime::{*, time::*};
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// # set_default(&timers).unwrap();
    /// # let second = Duration::from_secs(1);
    /// let mut call = timeout(second, sleep(2 * second));
    /// call.get_mut().reset(Duration::ZERO);
    /// assert_eq!(call.await, Ok(()));
    /// # });
    /// ```
    pub fn get_mut(&mut self) -> &mut F {
        &mut self.future
    }

    /// Cancels the deadline, and gives the future back.
    ///
    /// ```
    /// # use actix_chime::{*, time::*};
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start().unwrap();
    /// # set_default(&timers).unwrap();
    /// # let second = Duration::from_secs(1);
    /// assert_eq!(timeout(second, async { 7 }).into_inner().await, 7);
    /// # });
    /// ```
    pub fn into_inner(self) -> F {
        self.future
    }
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, Elapsed>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let (this, had_budget) = (self.project(), coop::has_budget_remaining());
        if let Poll::Ready(output) = this.future.poll(cx) {
            *this.has_output = true;
            return Poll::Ready(Ok(output));
        }
        // A future that spends the whole budget at every turn must still meet its deadline. One that
        // had none to spend may have been ready, and is not timed out.
        this.sleep.poll_deadline(cx, !had_budget).map(|()| Err(Elapsed))
    }
}

impl<F: Future> FusedFuture for Timeout<F> {
    fn is_terminated(&self) -> bool {
        self.has_output || self.sleep.is_terminated()
    }
}
