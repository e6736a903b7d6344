//! A worker's place in its pool, which outlasts the actors that fill it.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    sync::Arc,
    task::Poll,
};

use super::{
    executor::{Current, Executor},
    wrapper::Wrapper,
};
use crate::{
    job::{JobError, JobResult},
    panic::discard,
};

/// Finding the lock taken this often in a turn means that jobs are too short to be worth sharing.
const COLLISIONS: usize = 4;

/// What a worker's job loop and its supervisor both need, since a panic takes the loop with it.
pub(super) struct Worker<T, V> {
    pub(super) pool: Arc<Executor<T, V>>,
    pub(super) index: usize,
    pub(super) current: RefCell<Current<T, V>>,
    /// That of the attempt under way, if it has one.
    pub(super) wrapper: Cell<Option<Wrapper>>,
    /// Workers that have died here since one last got through a job.
    pub(super) deaths: Cell<u32>,
    /// The job loop has run in this poll of the actor, and left it able to take a job.
    pub(super) is_available: Cell<bool>,
}

impl<T: Clone + Send + 'static, V: Send + 'static> Worker<T, V> {
    pub(super) fn new(pool: Arc<Executor<T, V>>, index: usize) -> Self {
        let current = Current::new(index).into();
        Worker {
            pool,
            index,
            current,
            wrapper: None.into(),
            deaths: 0.into(),
            is_available: false.into(),
        }
    }

    pub(super) fn has_job(&self) -> bool {
        self.current.borrow().job.is_some()
    }

    /// Whether it only slows down another worker that is running. Stepping aside until tokio's next
    /// tick then gains an eighth in `pool_jobs`.
    pub(super) fn is_in_the_way(&self) -> bool {
        let collisions = std::mem::take(&mut self.current.borrow_mut().collisions);
        collisions >= COLLISIONS && !self.has_job() && self.pool.state.lock().totals.running > 0
    }

    /// Ends the attempt under way, if there is one. `None` means that it was dropped.
    pub(super) fn fail(&self, error: Option<JobError>) {
        self.pool.fail(&mut self.current.borrow_mut(), error);
    }

    /// The same after the actor has died. The attempt's wrapper hears why, and decides.
    pub(super) async fn fail_through_wrapper(&self, cause: JobError) {
        let Some(mut wrapper) = self.wrapper.take() else { return self.fail(Some(cause)) };
        let error = self.explain(Some(cause));
        let result: JobResult =
            poll_fn(|cx| match wrapper.poll(&mut |_| Poll::Ready(Err(error.clone())), cx) {
                Poll::Pending
                    if wrapper.is_out_of_time(|it| self.pool.wake_after(it, self.index)) =>
                {
                    Poll::Ready(Err(error.clone()))
                }
                poll => poll,
            })
            .await;
        discard(wrapper);
        match result {
            Ok(()) => self.pool.succeed(&mut self.current.borrow_mut(), None, false),
            Err(error) => self.fail(Some(error)),
        }
    }

    pub(super) fn must_drop(&self) -> bool {
        self.pool.must_drop(&self.current.borrow())
    }

    /// Why the attempt under way has ended, given its own error, or `None` if it was dropped.
    pub(super) fn explain(&self, error: Option<JobError>) -> JobError {
        let current = self.current.borrow();
        let job = current.job.as_ref().expect("it has a job");
        JobError(self.pool.describe(self.index, job, false).explain(error))
    }

    pub(super) fn tell_to_stop(&self) {
        self.current.borrow().cancelled.set();
    }

    /// A job that has a wrapper succeeds with no value.
    #[inline(always)]
    pub(super) fn finish(&self, result: Result<Option<V>, Option<JobError>>, go_on: bool) {
        self.deaths.set(0);
        match result {
            Ok(value) => self.pool.succeed(&mut self.current.borrow_mut(), value, go_on),
            Err(error) => self.fail(error),
        }
    }
}
