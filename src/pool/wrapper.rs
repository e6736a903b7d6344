//! An attempt that runs inside its owner's future, as a stored job's does inside its middleware.
//!
//! The *wrapper* is an ordinary future, and the attempt needs its worker actor at each poll. So the worker
//! lends the attempt to an [`InnerAttempt`] for as long as it polls the wrapper. The wrapper sees every way
//! in which the attempt ends, and belongs to the worker's supervisor, so that it outlives an actor that dies.

use std::{
    any::Any,
    cell::Cell,
    pin::Pin,
    ptr::NonNull,
    rc::Rc,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::future::LocalBoxFuture;

use super::timers::PoolTimer;
use crate::{
    job::{CancelSignal, JobError, JobFailureKind, JobResult},
    panic::contain,
};

/// How long a wrapper may go on after its attempt has timed out or was dropped.
const GRACE: Duration = Duration::from_secs(10);

pub(crate) trait Wraps: Send + Sync {
    /// The attempt starts when the future first polls it, and is dropped when the future drops it.
    fn wrap(self: Arc<Self>, attempt: InnerAttempt) -> LocalBoxFuture<'static, JobResult>;

    /// Takes what the worker has returned. An error fails the attempt.
    fn keep(&self, output: &dyn Any) -> JobResult;
}

type PollAttempt<'a> = dyn FnMut(&mut Context<'_>) -> Poll<JobResult> + 'a;

#[derive(Default)]
struct AttemptLoan {
    /// Set only during `Wrapper::poll`.
    poll: Cell<Option<NonNull<PollAttempt<'static>>>>,
    /// Why the attempt has ended, if it did so outside a poll.
    ended: Cell<Option<JobError>>,
}

struct EndsLoan<'a>(&'a AttemptLoan);

impl Drop for EndsLoan<'_> {
    fn drop(&mut self) {
        self.0.poll.set(None);
    }
}

/// The attempt, as its wrapper awaits it.
pub(crate) struct InnerAttempt(Rc<AttemptLoan>);

impl Future for InnerAttempt {
    type Output = JobResult;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<JobResult> {
        if let Some(error) = self.0.ended.take() {
            return Poll::Ready(Err(error));
        }
        let Some(mut poll) = self.0.poll.take() else {
            return Poll::Ready(Err(JobError::new(
                "middleware must await `next`, and not spawn it",
            )));
        };
        // SAFETY: the pointer is set only while `Wrapper::poll` is on this thread's stack and borrows the
        // closure exclusively. It has been taken out of the cell, so no other reference can be made of it.
        let result = unsafe { poll.as_mut() }(cx);
        self.0.poll.set(Some(poll));
        result
    }
}

pub(super) struct Wrapper {
    future: LocalBoxFuture<'static, JobResult>,
    loan: Rc<AttemptLoan>,
    grace: Option<(Arc<CancelSignal>, PoolTimer)>,
}

impl Wrapper {
    pub(super) fn new(wraps: Arc<dyn Wraps>) -> Self {
        let loan = Rc::<AttemptLoan>::default();
        Wrapper { future: wraps.wrap(InnerAttempt(loan.clone())), loan, grace: None }
    }

    /// `attempt` polls the attempt. A panic of the wrapper is its result.
    pub(super) fn poll(
        &mut self,
        attempt: &mut PollAttempt<'_>,
        cx: &mut Context<'_>,
    ) -> Poll<JobResult> {
        // SAFETY: only the closure's lifetime changes, and `EndsLoan` clears the pointer before this
        // function returns or unwinds.
        let attempt = unsafe {
            std::mem::transmute::<NonNull<PollAttempt<'_>>, NonNull<PollAttempt<'static>>>(
                NonNull::from(attempt),
            )
        };
        self.loan.poll.set(Some(attempt));
        let _ends = EndsLoan(&self.loan);
        let panicked = |message| Poll::Ready(Err(JobError::of(JobFailureKind::Panicked, message)));
        contain(|| self.future.as_mut().poll(cx)).unwrap_or_else(panicked)
    }

    pub(super) fn has_dropped_attempt(&self) -> bool {
        Rc::strong_count(&self.loan) == 1
    }

    /// The wrapper hears this when it next polls the attempt.
    pub(super) fn end_attempt(&self, error: JobError) {
        self.loan.ended.set(Some(error));
    }

    /// The grace begins at the first call. `wake_after` sets a timer that wakes the worker at its end.
    pub(super) fn is_out_of_time(
        &mut self,
        wake_after: impl FnOnce(Duration) -> (Arc<CancelSignal>, PoolTimer),
    ) -> bool {
        let (over, _) = self.grace.get_or_insert_with(|| wake_after(GRACE));
        over.is_set()
    }
}
