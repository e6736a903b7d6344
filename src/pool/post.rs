//! Jobs that run now, without a timer.

use std::{
    fmt,
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use futures::{FutureExt, channel::oneshot, future::BoxFuture};
use parking_lot::MutexGuard;

use super::{
    executor::{Executor, Phase, PoolState},
    job::{Job, JobExtra},
    settings::WhenFull,
};
use crate::{
    error::{Error, Refused},
    id::TimerId,
    job::{JobFailure, Outcome},
    schedule::Retry,
    trace::TraceLinks,
};

/// A job on its way into a pool. Await it for a [`Posted`], or [`detach`](Post::detach) it.
///
/// Posts that wait for room get it in the order in which they were first polled.
///
/// # Errors
///
/// A [`Refused`] with the payload, for a bad option, a pool that is shutting down, or a full queue
/// under [`WhenFull::Refuse`].
#[must_use = "await it or detach it"]
pub struct Post<'a, T, V> {
    pool: &'a Arc<Executor<T, V>>,
    payload: T,
    priority: i8,
    extra: Option<Box<JobExtra>>,
}

impl<'a, T: Clone + Send + 'static, V: Send + 'static> Post<'a, T, V> {
    #[inline]
    pub(super) fn new(pool: &'a Arc<Executor<T, V>>, payload: T) -> Self {
        let extra = TraceLinks::here().map(|links| {
            let mut extra = Box::<JobExtra>::default();
            extra.detail.trace = Some(links);
            extra
        });
        Post { pool, payload, priority: 0, extra }
    }

    /// Among waiting jobs, lower goes first. The default is 0.
    pub fn priority(self, priority: i8) -> Self {
        Post { priority, ..self }
    }

    /// How it is retried, in place of the pool's setting.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.extra.get_or_insert_default().detail.attempts.retry = Some(retry);
        self
    }

    /// How long each attempt may take, in place of the pool's setting.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.extra.get_or_insert_default().detail.attempts.timeout = Some(timeout);
        self
    }

    /// Queues the job without waiting for anything. Its outcome is only an event.
    ///
    /// # Errors
    ///
    /// As when awaited. This cannot wait for room, so [`WhenFull::Wait`] refuses too.
    #[inline]
    pub fn detach(self) -> Result<TimerId, Refused<T>> {
        let (due, post) = (self.pool.now(), self.checked()?);
        let state = post.pool.state.lock();
        let is_full = post.pool.is_full(&state);
        post.queue(state, is_full, due, None)
    }

    #[inline]
    fn checked(self) -> Result<Self, Refused<T>> {
        match self.extra.as_ref().map(|extra| extra.detail.attempts.check()) {
            Some(Err(error)) => Err(Refused::new(error, self.payload)),
            _ => Ok(self),
        }
    }

    #[inline]
    fn queue(
        self,
        mut state: MutexGuard<'_, PoolState<T, V>>,
        is_full: bool,
        due: Instant,
        reply: Option<oneshot::Sender<Outcome<V>>>,
    ) -> Result<TimerId, Refused<T>> {
        let Post { pool, payload, priority, extra } = self;
        let full = || Error::QueueFull(pool.settings.queue);
        if state.phase != Phase::Open {
            return Err(Refused::new(Error::ShutDown, payload));
        }
        if is_full && pool.settings.when_full != WhenFull::Drop {
            return Err(Refused::new(full(), payload));
        }
        let id = pool.new_id(&mut state);
        let job = Job { reply, extra, ..Job::new(id, due, payload, priority) };
        if is_full {
            state.totals.dropped += 1;
            drop(state);
            pool.end(job, Outcome::Dropped(full()));
        } else {
            state.queue.push(job);
            pool.wake_one(state);
        }
        Ok(id)
    }
}

/// A poster's ticket, while it waits for room.
struct InLine<'a, T, V>(&'a Executor<T, V>, Option<i64>);

impl<T, V> Drop for InLine<'_, T, V> {
    fn drop(&mut self) {
        self.1.inspect(|&ticket| self.0.leave_line(ticket));
    }
}

impl<'a, T: Clone + Send + 'static, V: Send + 'static> IntoFuture for Post<'a, T, V> {
    type Output = Result<Posted<V>, Refused<T>>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (pool, mut post) = (self.pool, Some(self.checked()?));
            let mut in_line = InLine(pool, None);
            let queued = poll_fn(|cx| {
                let ((reply, result), due, mut state) =
                    (oneshot::channel(), pool.now(), pool.state.lock());
                let is_full = ready!(pool.poll_place(&mut state, &mut in_line.1, cx.waker()));
                let post = post.take().expect("it is not polled once it is ready");
                Poll::Ready(
                    post.queue(state, is_full, due, Some(reply)).map(|id| Posted { id, result }),
                )
            });
            queued.await
        })
    }
}

impl<T: fmt::Debug, V> fmt::Debug for Post<'_, T, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Post")
            .field("payload", &self.payload)
            .field("priority", &self.priority)
            .finish_non_exhaustive()
    }
}

/// A job that a pool has accepted. Await it for the result of its last attempt. Dropping this does
/// not stop the job.
#[derive(Debug)]
pub struct Posted<V> {
    id: TimerId,
    result: oneshot::Receiver<Outcome<V>>,
}

impl<V> Posted<V> {
    /// The id that the job's events carry. The `TimerActor` does not know it.
    pub fn id(&self) -> TimerId {
        self.id
    }
}

impl<V> Future for Posted<V> {
    type Output = Result<V, JobFailure>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let gone = Outcome::Dropped(Error::ShutDown);
        self.result.poll_unpin(cx).map(|outcome| outcome.unwrap_or(gone).into_result())
    }
}
