//! Starting a pool's threads.

use std::sync::Arc;

use actix::{Actor, Context, Handler};
use futures::future::join_all;

use super::{
    executor::Executor,
    handle::Pool,
    respond::{JobResponse, RunsJobs},
    settings::{PoolBuilder, cpus},
    sink::PoolSink,
    supervisor::supervise,
    task::{Task, TaskWorker},
    worker::Worker,
};
use crate::{
    actor::{Fired, Timers, Topic},
    clock::spawn_system,
    error::{Error, StartError},
    job::JobResult,
};

impl Pool {
    /// Begins with the default settings, for a pool of any kind.
    pub fn builder() -> PoolBuilder {
        PoolBuilder::default()
    }
}

impl PoolBuilder {
    /// Starts a pool for closures, on a topic with this name. See [`When::run`](crate::When::run).
    pub async fn start_tasks(
        self,
        timers: &Timers,
        name: impl Into<Arc<str>>,
    ) -> Result<Pool, StartError> {
        self.start_on(cpus(), timers, &Topic::<Task>::named(name), Arc::new(|| TaskWorker)).await
    }

    /// Starts a pool of asynchronous workers, spread over at most one new arbiter for each CPU.
    /// Their handlers must not block.
    pub async fn start<A, T, V>(
        self,
        timers: &Timers,
        topic: &Topic<T>,
        factory: impl Fn() -> A + Send + Sync + 'static,
    ) -> Result<Pool<T, V>, StartError>
    where
        A: Actor<Context = Context<A>> + Handler<Fired<T, JobResult<V>>, Result: JobResponse<A, V>>,
        T: Clone + Send + 'static,
        V: Send + 'static,
    {
        self.start_on(cpus(), timers, topic, Arc::new(factory)).await
    }

    /// Starts a pool of workers that each have a thread, so their handlers may block. They are
    /// ordinary actors, with a `Context` and not a `SyncContext`.
    pub async fn start_blocking<A, T, V>(
        self,
        timers: &Timers,
        topic: &Topic<T>,
        factory: impl Fn() -> A + Send + Sync + 'static,
    ) -> Result<Pool<T, V>, StartError>
    where
        A: Actor<Context = Context<A>> + Handler<Fired<T, JobResult<V>>, Result: JobResponse<A, V>>,
        T: Clone + Send + 'static,
        V: Send + 'static,
    {
        self.start_on(usize::MAX, timers, topic, Arc::new(factory)).await
    }

    async fn start_on<A: RunsJobs<T, V>, T: Clone + Send + 'static, V: Send + 'static>(
        self,
        most_threads: usize,
        timers: &Timers,
        topic: &Topic<T>,
        factory: Arc<dyn Fn() -> A + Send + Sync>,
    ) -> Result<Pool<T, V>, StartError> {
        self.check()?;
        let (workers, threads) = (self.workers, self.workers.min(most_threads));
        let executor = Arc::new(Executor::new(topic.name.clone(), self, timers.weak()));
        // From here on, dropping the sink stops the threads.
        let sink = PoolSink(executor.clone());
        for thread in 0..threads {
            let (pool, factory, counted) =
                (executor.clone(), factory.clone(), executor.count_thread());
            let spawn = move |index: usize| {
                let worker = supervise(Worker::new(pool.clone(), index), factory.clone());
                actix::spawn(pool.tasks[index].run(worker))
            };
            let run = move || Ok(join_all((thread..workers).step_by(threads).map(spawn)));
            spawn_system(format!("chime-worker-{thread}"), None, run, move |_| drop(counted))?;
        }
        timers.send(sink).await.map_err(Error::from)??;
        Ok(Pool { executor, topic: topic.clone(), _timers: timers.clone() })
    }
}
