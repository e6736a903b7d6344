//! The handle to a pool.

use std::{fmt, sync::Arc, time::Duration};

use actix::Recipient;

use super::{
    executor::{Executor, InJob, Phase},
    job::Job,
    post::Post,
    task::Task,
};
use crate::{
    actor::{Fired, Schedule, Timers, Topic},
    error::{Error, Refused},
    id::TimerId,
    job::JobResult,
    observe::{Event, Events, PoolStats},
    schedule::When,
};

/// Supervised workers that run a topic's fires as jobs, each on one worker.
///
/// `T` is the payload and `V` what a job returns. Plain `Pool` runs closures. Waiting jobs go by
/// priority, and in order within one, so a steady stream of urgent jobs can starve the rest. A
/// worker actor that panics or stops fails its current attempt and is replaced; queued jobs are kept.
///
/// Clones are handles to the same pool. It runs until it or its `TimerActor` is shut down.
///
/// ```
/// use actix::prelude::*;
/// use actix_chime::{Fired, JobResult, Pool, TimerActor, Topic};
///
/// struct Doubler;
///
/// impl Actor for Doubler {
///     type Context = Context<Self>;
/// }
///
/// impl Handler<Fired<u32, JobResult<u32>>> for Doubler {
///     type Result = JobResult<u32>;
///
///     fn handle(&mut self, job: Fired<u32, JobResult<u32>>, _: &mut Context<Self>) -> JobResult<u32> {
///         Ok(job.payload() * 2)
///     }
/// }
///
/// # System::new().block_on(async {
/// let timers = TimerActor::builder().start()?;
/// let pool = Pool::builder().workers(2).start_blocking(&timers, &Topic::new("sums"), || Doubler).await?;
/// assert_eq!(pool.post(21).await?.await?, 42);
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
pub struct Pool<T = Task, V = ()> {
    pub(super) executor: Arc<Executor<T, V>>,
    pub(super) topic: Topic<T>,
    /// Posted jobs need the actor for their retries and timeouts.
    pub(super) _timers: Timers,
}

impl<T: Clone + Send + 'static, V: Send + 'static> Pool<T, V> {
    /// The topic whose fires it runs. Keys of its timers are in this scope.
    pub fn topic(&self) -> &Topic<T> {
        &self.topic
    }

    /// Prepares a job to run as soon as a worker is free.
    pub fn post(&self, payload: T) -> Post<'_, T, V> {
        Post::new(&self.executor, payload)
    }

    /// Has an actor get this pool's [`Event`]s, until that actor stops.
    pub fn subscribe_events(&self, recipient: Recipient<Event>) {
        self.executor.events.subscribe(recipient);
    }

    /// The same events as a stream, from now on.
    ///
    /// ```
    /// # actix::System::new().block_on(async {
    /// # use actix_chime::*;
    /// use futures::StreamExt;
    ///
    /// # let timers = TimerActor::builder().start()?;
    /// let pool = Pool::builder().start_tasks(&timers, "jobs").await?;
    /// let mut events = pool.events();
    /// pool.post(Task::new(|_| async { Ok(()) })).detach()?;
    /// assert!(matches!(events.next().await.unwrap().kind(), EventKind::Finished));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn events(&self) -> Events {
        let (sender, events) = Events::new();
        self.executor.events.stream_to(sender);
        events
    }

    /// What the pool holds and has done.
    pub fn stats(&self) -> PoolStats {
        self.executor.state.lock().stats()
    }

    /// Registers a job to run once, at the end of a graceful shutdown.
    ///
    /// # Errors
    ///
    /// The shutdown has begun, or as many are registered as the queue holds.
    pub fn on_shutdown(&self, payload: T) -> Result<TimerId, Refused<T>> {
        let (executor, mut state) = (&self.executor, self.executor.state.lock());
        if state.phase != Phase::Open {
            return Err(Refused::new(Error::ShutDown, payload));
        }
        if state.last_jobs.len() >= executor.settings.queue {
            return Err(Refused::new(Error::QueueFull(executor.settings.queue), payload));
        }
        let id = executor.new_id(&mut state);
        state.last_jobs.push(Job::new(id, executor.now(), payload, 0));
        Ok(id)
    }

    /// Shuts down gracefully. That begins with this call, whether or not the result is awaited.
    ///
    /// 1. The pool takes no new work, and drops pending retries.
    /// 2. Running and queued jobs get `grace` to finish. Those left are given up, as in
    ///    [`shutdown_now`](Self::shutdown_now).
    /// 3. The jobs registered with [`on_shutdown`](Self::on_shutdown) run, and get `grace` again.
    ///
    /// The result says what was left, in [`left_waiting`](PoolStats::left_waiting) and
    /// [`interrupted`](PoolStats::interrupted). It is safe to repeat. A job cannot wait for itself,
    /// so inside one of this pool's jobs the result is ready at once.
    ///
    /// The topic's timers stay, for its subscribers or its next pool.
    /// [`CancelTopic`](crate::CancelTopic) removes them.
    pub fn shutdown(&self, grace: Duration) -> impl Future<Output = PoolStats> + Send + use<T, V> {
        self.executor.begin_shutdown(grace);
        let pool = self.executor.clone();
        async move {
            if InJob::current() == Some(pool.issuer) {
                return pool.state.lock().stats();
            }
            pool.stopped().await
        }
    }

    /// Shuts down without waiting. Waiting jobs and running asynchronous ones are dropped, each with
    /// an event, and blocking ones see [`Fired::is_cancelled`](crate::Fired::is_cancelled). It is safe
    /// to repeat, and inside a job.
    pub fn shutdown_now(&self) -> PoolStats {
        self.executor.give_up(None);
        self.stats()
    }
}

impl<T, V> Clone for Pool<T, V> {
    fn clone(&self) -> Self {
        let Pool { executor, topic, _timers } = self;
        Pool { executor: executor.clone(), topic: topic.clone(), _timers: _timers.clone() }
    }
}

impl<T, V> fmt::Debug for Pool<T, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pool").field(&self.topic.name()).finish()
    }
}

impl<K> When<K> {
    /// Runs an asynchronous closure in a pool. It is refused if the pool has begun to shut down, or
    /// belongs to another `TimerActor`. A key is in the scope of [`Pool::topic`].
    ///
    /// The closure is called for each attempt, so it cannot give its state away: clone that, and
    /// move the clone into an `async move` block.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # use std::time::Duration;
    /// # actix::System::new().block_on(async {
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// let jobs = Pool::builder().start_tasks(&timers, "jobs").await?;
    /// let url = String::from("http://localhost/health");
    /// let check = Schedule::every(Duration::from_secs(300)).run(&jobs, move |_job| {
    ///     let url = url.clone();
    ///     async move {
    ///         println!("checking {url}");
    ///         Ok(())
    ///     }
    /// });
    /// timers.send(check).await??;
    ///
    /// clock.advance(Duration::from_secs(3600)).await;
    /// assert_eq!(jobs.stats().finished(), 12);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn run<F>(
        self,
        pool: &Pool,
        job: impl Fn(Fired<(), JobResult>) -> F + Send + Sync + 'static,
    ) -> Schedule<Task>
    where
        F: Future<Output = JobResult> + 'static,
    {
        self.in_pool(pool, Task::new(job))
    }

    /// Runs a closure that may block in a pool.
    pub fn run_blocking(
        self,
        pool: &Pool,
        job: impl Fn(Fired<(), JobResult>) -> JobResult + Send + Sync + 'static,
    ) -> Schedule<Task> {
        self.in_pool(pool, Task::blocking(job))
    }

    /// The topic would keep the fires for a next pool, but a closure is meant for this one.
    fn in_pool(self, pool: &Pool, task: Task) -> Schedule<Task> {
        let (schedule, phase) =
            (self.traced().to(pool.topic(), task), pool.executor.state.lock().phase);
        match pool.executor.route.get() {
            Some((home, _)) if phase == Phase::Open => schedule.only_for(home.clone()),
            _ => schedule.refused_with(Error::ShutDown),
        }
    }
}

#[cfg(any(feature = "sqlite", feature = "postgres"))]
impl<T: Clone + Send + 'static, V: Send + 'static> Pool<T, V> {
    pub(crate) fn publisher(&self) -> &crate::observe::Publisher {
        &self.executor.events
    }

    pub(crate) fn any_executor(&self) -> Arc<dyn super::AnyExecutor> {
        self.executor.clone()
    }

    pub(crate) fn submit(
        &self,
        payload: JobResult<T>,
        submission: super::Submission,
    ) -> Option<super::QueuePlace> {
        self.executor.submit(payload, submission)
    }
}
