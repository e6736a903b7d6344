//! One step of a running attempt, from when the handler comes to it until it has its outcome.

use std::{
    future::{pending, poll_fn},
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
};

use futures::{FutureExt, future::LocalBoxFuture};
use tokio::sync::oneshot;

use crate::{
    clock::{mark_idle, work},
    durable::{
        api::{context::RunContext, replay::ReplayState},
        format::Micros,
        journal::{Journal, Parked, Progressed, Suspension},
        model::Notes,
    },
    job::{JobError, JobResult},
};

/// A future that has settings until its first poll.
pub(super) struct Deferred<'a, S, V> {
    settings: Option<S>,
    running: Option<LocalBoxFuture<'a, V>>,
}

impl<S, V> Unpin for Deferred<'_, S, V> {}

impl<'a, S, V> Deferred<'a, S, V> {
    pub(super) fn new(settings: S) -> Self {
        Deferred { settings: Some(settings), running: None }
    }

    pub(super) fn into_settings(self) -> S {
        self.settings.expect("a step is set up before it is polled")
    }

    pub(super) fn poll<F>(&mut self, start: impl FnOnce(S) -> F, cx: &mut Context<'_>) -> Poll<V>
    where
        F: Future<Output = V> + 'a,
    {
        self.running =
            self.settings.take().map(|it| start(it).boxed_local()).or(self.running.take());
        self.running.as_mut().expect("it has started").poll_unpin(cx)
    }
}

/// Has a manual clock wait for a future, whatever else its task waits for.
pub(super) async fn as_work<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    poll_fn(|cx| work(|| future.as_mut().poll(cx))).await
}

pub(super) struct EnteredStep {
    pub(super) context: Arc<RunContext>,
    pub(super) name: Arc<str>,
    is_working: bool,
    is_parked: bool,
}

impl EnteredStep {
    pub(super) async fn enter(context: Arc<RunContext>, name: Arc<str>) -> Self {
        assert!(!context.kind.blocks, "a workflow needs an async handler, and this one blocks");
        let mut step = EnteredStep { context, name, is_working: true, is_parked: false };
        let context = &step.context;
        let is_stopped = context.attempt.cancelled.is_set() && context.timers().is_some()
            || context.replay.has_ended.load(Relaxed);
        let entered = step.with(|state| {
            (state.working, state.activity) = (state.working + 1, state.activity + 1);
            match state.halt.is_some() || is_stopped {
                true => Err(stopped()),
                false => state.journal.as_mut().map_err(|it| it.clone())?.enter(&step.name),
            }
        });
        step.or_halt(entered).await;
        step
    }

    fn with<R>(&self, change: impl FnOnce(&mut ReplayState) -> R) -> R {
        self.context.replay.with(self.context.claim(), change)
    }

    /// A time that the store's clock has reached.
    pub(super) fn now(&self) -> Micros {
        self.with(|state| state.time(self.context.clock.instant()))
    }

    /// With an error, this never returns, and the attempt ends with that once no other step is working.
    pub(super) async fn or_halt<V>(&mut self, result: JobResult<V>) -> V {
        let error = match result {
            Ok(value) => return value,
            Err(error) => error,
        };
        assert!(self.context.timers().is_some(), "{error}");
        self.with(|state| {
            state.halt.get_or_insert(error);
            state.working -= 1;
        });
        self.is_working = false;
        mark_idle();
        pending().await
    }

    /// Asks the journal until that has the step's outcome, and saves and waits as it says. With `is_sleep`, a
    /// wait ends at its time even while the handler is kept for other steps.
    pub(super) async fn resolve<V>(
        &mut self,
        is_sleep: bool,
        mut ask: impl FnMut(&mut Journal, Micros) -> JobResult<Progressed<V>>,
    ) -> V {
        loop {
            let (saved, is_saved) = oneshot::channel();
            let progressed = self.with(|state| {
                let now = state.time(self.context.clock.instant());
                let progressed = ask(state.journal.as_mut().map_err(|it| it.clone())?, now)?;
                // This is under the lock, so that notes are sent in the order of their numbers.
                if let Progressed::Save(note) = &progressed {
                    self.context
                        .note(Notes { steps: vec![note.clone()], ..Notes::default() }, Some(saved));
                }
                Ok(progressed)
            });
            match self.or_halt(progressed).await {
                Progressed::Done(value) => return value,
                Progressed::Save(_) => {
                    self.context.has_progressed();
                    let at = self.or_halt(as_work(is_saved).await.map_err(|_| stopped())).await;
                    self.with(|state| {
                        state.learn_time(at, self.context.clock.instant());
                        state.journal.iter_mut().for_each(|journal| journal.saved(&self.name, at));
                    });
                }
                Progressed::Park(parked) => self.park(parked, is_sleep).await,
            }
        }
    }

    async fn park(&mut self, parked: Parked, is_sleep: bool) {
        let context = self.context.clone();
        let Some(timers) = context.timers() else {
            assert!(
                parked.until.is_some(),
                "in a made-up run, the step {:?} would wait for ever",
                self.name
            );
            return self
                .with(|state| state.journal.iter_mut().for_each(|it| it.skip_wait(&self.name)));
        };
        let left = parked.until.filter(|_| is_sleep).map(|until| until.since(self.now()));
        let mut timer = timers.sleep(left);
        self.with(|state| {
            state.parked.insert(self.name.clone(), parked);
            state.working -= 1;
        });
        (self.is_working, self.is_parked) = (false, true);
        poll_fn(|cx| {
            if context.replay.is_probe(cx.waker()) { Poll::Pending } else { timer.poll_unpin(cx) }
        })
        .await;
        self.with(|state| {
            state.parked.remove(&self.name);
            state.working += 1;
        });
        (self.is_working, self.is_parked) = (true, false);
    }
}

impl Drop for EnteredStep {
    fn drop(&mut self) {
        self.with(|state| {
            (state.working, state.activity) =
                (state.working - usize::from(self.is_working), state.activity + 1);
            if self.is_parked {
                state.parked.remove(&self.name);
            }
        });
    }
}

/// Ends an attempt that may save no more. If the run is still its job's, it goes on at once.
fn stopped() -> JobError {
    Suspension { until: Some(Micros(0)), ..Suspension::default() }.into_error()
}
