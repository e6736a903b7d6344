//! Turning the handlers that users write into what a pool runs.

use std::{
    any::{Any, TypeId},
    sync::Arc,
};

use serde::{Serialize, de::DeserializeOwned};

use super::{
    context::{Environment, HandlerKind, RunContext},
    encode::encode_output,
    in_job::RUNNER,
    middleware::{AroundAttempt, Middleware},
    name::JobName,
    run::Run,
};
use crate::{
    durable::{model::NameRules, runner::Input, service::JobHandler},
    job::{JobError, JobFailureKind, JobResult},
    panic::contain,
    pool::{Pool, Task},
    schedule::Attempts,
};

/// Makes a pool's payload for an attempt.
type MakePayload<P> = Box<dyn Fn(Arc<RunContext>) -> JobResult<P> + Send + Sync>;
/// Keeps what a worker has returned as its job's result.
type KeepOutput = fn(&RunContext, &dyn Any) -> JobResult;

/// What `start` knows, and a handler needs.
pub(super) struct Surroundings {
    pub(super) environment: Arc<Environment>,
    pub(super) middleware: Arc<[Middleware]>,
}

/// A handler as the builder was given it.
pub(super) struct Registered {
    pub(super) name: &'static str,
    pub(super) attempts: Attempts,
    pub(super) rules: NameRules,
    pub(super) code: HandlerCode,
}

pub(super) enum HandlerCode {
    /// It has no pool yet.
    Closure(Closure),
    Actors(Box<dyn FnOnce(&Surroundings) -> JobHandler + Send + Sync>),
}

pub(super) struct Closure {
    make: MakePayload<Task>,
    pub(super) kind: HandlerKind,
}

/// Hands a result to the runner, which commits it if the attempt then succeeds.
fn keep_output<O: Serialize + 'static>(context: &RunContext, output: &O) -> JobResult {
    if TypeId::of::<O>() != TypeId::of::<()>() {
        let output = encode_output(output).map_err(JobError::permanent)?;
        (context.attempt.runner)(Input::Returned { token: context.claim().token, output });
    }
    Ok(())
}

impl Registered {
    fn new<T, O>(name: JobName<T, O>, code: HandlerCode) -> Self {
        Registered { name: name.as_str(), attempts: name.attempts, rules: name.rules, code }
    }

    pub(super) fn closure<T, O, F>(
        name: JobName<T, O>,
        handler: impl Fn(Run<T>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        T: DeserializeOwned + 'static,
        O: Serialize + 'static,
        F: Future<Output = JobResult<O>> + 'static,
    {
        let handler = Arc::new(handler);
        let make = move |context: Arc<RunContext>| {
            let handler = handler.clone();
            Ok(Task::new(move |_| {
                let (attempt, context) = (Run::decode(&context).map(&*handler), context.clone());
                async move { keep_output(&context, &attempt?.await?) }
            }))
        };
        let kind = HandlerKind::of::<O>(false);
        Registered::new(name, HandlerCode::Closure(Closure { make: Box::new(make), kind }))
    }

    pub(super) fn blocking<T: DeserializeOwned + 'static, O: Serialize + 'static>(
        name: JobName<T, O>,
        handler: impl Fn(Run<T>) -> JobResult<O> + Send + Sync + 'static,
    ) -> Self {
        let handler = Arc::new(handler);
        let make = move |context: Arc<RunContext>| {
            let handler = handler.clone();
            Ok(Task::blocking(move |_| {
                let attempt = || keep_output(&context, &handler(Run::decode(&context)?)?);
                RUNNER.sync_scope(context.attempt.runner.clone(), attempt)
            }))
        };
        let kind = HandlerKind::of::<O>(true);
        Registered::new(name, HandlerCode::Closure(Closure { make: Box::new(make), kind }))
    }

    pub(super) fn actors<T, O>(name: JobName<T, O>, pool: &Pool<Run<T>, O>) -> Self
    where
        T: DeserializeOwned + Clone + Send + 'static,
        O: Serialize + Send + 'static,
    {
        // This runs on the store's thread, which a panic in `Deserialize` must not end.
        let make = |context: Arc<RunContext>| {
            let panicked = |message| Err(JobError::of(JobFailureKind::Panicked, message));
            contain(|| Run::decode(&context)).unwrap_or_else(panicked)
        };
        let keep = |context: &RunContext, output: &dyn Any| {
            keep_output::<O>(context, output.downcast_ref().expect("it is the pool's result"))
        };
        let (pool, kind) = (pool.clone(), HandlerKind::of::<O>(false));
        let bind = move |around: &Surroundings| {
            around.bind(&pool, (Box::new(make), keep), kind, name.attempts)
        };
        Registered::new(name, HandlerCode::Actors(Box::new(bind)))
    }
}

impl Surroundings {
    pub(super) fn bind_closure(
        &self,
        pool: &Pool,
        closure: Closure,
        of_name: Attempts,
    ) -> JobHandler {
        self.bind(pool, (closure.make, |_, _| Ok(())), closure.kind, of_name)
    }

    fn bind<P: Clone + Send + 'static, V: Send + 'static>(
        &self,
        pool: &Pool<P, V>,
        (make, keep): (MakePayload<P>, KeepOutput),
        kind: HandlerKind,
        of_name: Attempts,
    ) -> JobHandler {
        let (executor, pool) = (pool.any_executor(), pool.clone());
        let (environment, middleware) = (self.environment.clone(), self.middleware.clone());
        let submit = move |attempt| {
            let context = RunContext::new(attempt, environment.clone(), kind);
            let around =
                AroundAttempt { context: context.clone(), middleware: middleware.clone(), keep };
            let submission = context.attempt.submission(Arc::new(around), context.clone());
            pool.submit(make(context), submission)
        };
        let attempts = of_name.or(executor.attempts());
        JobHandler {
            pool: executor,
            submit: Box::new(submit),
            blocks: kind.blocks,
            attempts,
            shares: None,
        }
    }
}
