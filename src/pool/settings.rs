//! A pool's settings.

use std::{num::NonZero, thread, time::Duration};

use crate::{
    error::StartError,
    schedule::{Attempts, Retry},
};

/// What happens to a job that finds the queue full.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum WhenFull {
    /// It waits for room. A timer's fire waits in the `TimerActor`.
    #[default]
    Wait,
    /// A post gets its payload back. A fire is reported as [`Refused`](crate::EventKind::Refused).
    Refuse,
    /// It is reported as [`Dropped`](crate::EventKind::Dropped).
    Drop,
}

/// The settings of a [`Pool`](crate::Pool). They are checked when it starts.
///
/// # Errors
///
/// Each way to start fails for a bad setting, for want of threads or descriptors, and if the topic
/// has a pool already or the `TimerActor` has stopped.
#[derive(Debug, Clone)]
#[must_use]
pub struct PoolBuilder {
    pub(super) workers: usize,
    pub(super) queue: usize,
    pub(super) when_full: WhenFull,
    pub(super) attempts: Attempts,
    pub(super) restart_backoff: Retry,
    pub(super) restart_limit: (u32, Duration),
}

pub(crate) fn cpus() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

impl Default for PoolBuilder {
    fn default() -> Self {
        PoolBuilder {
            workers: cpus(),
            queue: 10_000,
            when_full: WhenFull::Wait,
            attempts: Attempts::default(),
            restart_backoff: Retry::never()
                .backoff(Duration::from_millis(10), Duration::from_secs(5)),
            restart_limit: (20, Duration::from_secs(10)),
        }
    }
}

impl PoolBuilder {
    /// How many jobs run at once, from 1 to 10,000. The default is the number of CPUs.
    pub fn workers(self, workers: usize) -> Self {
        PoolBuilder { workers, ..self }
    }

    /// How many jobs may wait for a worker or a retry. The default is 10,000.
    pub fn queue(self, queue: usize) -> Self {
        PoolBuilder { queue, ..self }
    }

    /// What happens to a job that finds the queue full. The default is to wait.
    pub fn when_full(self, when_full: WhenFull) -> Self {
        PoolBuilder { when_full, ..self }
    }

    /// How jobs are retried, unless they say otherwise. By default a job in memory is not, and a stored
    /// one is for about three days.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.attempts.retry = Some(retry);
        self
    }

    /// How long each attempt may take, unless its job says otherwise. By default a job in memory
    /// has no limit, and a stored one has an hour from its latest progress.
    ///
    /// An asynchronous attempt that times out is dropped. A blocking one sees
    /// [`Fired::is_cancelled`](crate::Fired::is_cancelled) and holds its worker until it returns; if
    /// it then returns `Ok`, it has succeeded.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.attempts.timeout = Some(timeout);
        self
    }

    /// The wait before a worker actor that panicked or stopped is replaced. A closure's panic costs
    /// no worker. It doubles, up to the cap, for each worker in a row that gets through no job. The
    /// default is 10 ms, up to 5 s.
    pub fn restart_backoff(self, first: Duration, cap: Duration) -> Self {
        PoolBuilder { restart_backoff: self.restart_backoff.backoff(first, cap), ..self }
    }

    /// More restarts than this within the window are reported, and then wait for the longest
    /// backoff. The pool never gives up. The default is 20 in 10 s.
    pub fn restart_limit(self, restarts: u32, window: Duration) -> Self {
        PoolBuilder { restart_limit: (restarts, window), ..self }
    }

    pub(super) fn check(&self) -> Result<(), StartError> {
        if !(1..=10_000).contains(&self.workers) {
            return Err(StartError::Setting("a pool has 1 to 10,000 workers"));
        }
        if self.queue == 0 {
            return Err(StartError::Setting("a pool's queue holds at least 1 job"));
        }
        self.restart_backoff.check()?;
        Ok(self.attempts.check()?)
    }
}
