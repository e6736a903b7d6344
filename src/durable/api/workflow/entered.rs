//! One step of a running attempt, from when the handler comes to it until it has its outcome.

use std::{
    future::{pending, poll_fn},
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
};

use futures::{FutureExt, future::LocalBoxFuture};
use tokio::sync::OwnedMutexGuard;

use super::working::{as_work, let_others_go_first};
use crate::{
    clock::mark_idle,
    durable::{
        api::{context::RunContext, replay::ReplayState},
        format::Micros,
        journal::{Journal, Parked, Progressed, Suspension, halted},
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

#[derive(Clone, Copy, PartialEq, Eq)]
enum StepPhase {
    Working,
    Parked,
    /// An earlier attempt has dropped it.
    Held,
    Halted,
}

/// What a step knows when it asks the journal.
#[derive(Clone, Copy)]
pub(super) struct StepMoment {
    /// A time that the store's clock has reached.
    pub(super) now: Micros,
    /// Whether it is the one wait that may end.
    pub(super) has_turn: bool,
}

pub(super) struct EnteredStep {
    pub(super) context: Arc<RunContext>,
    pub(super) name: Arc<str>,
    phase: StepPhase,
    turn: Option<OwnedMutexGuard<()>>,
    is_delivered: bool,
}

impl EnteredStep {
    pub(super) async fn enter(context: Arc<RunContext>, name: Arc<str>) -> Self {
        assert!(!context.kind.blocks, "a workflow needs an async handler, and this one blocks");
        if context.timers().is_some() && !context.replay.is_polling.load(Relaxed) {
            let error =
                halted(&name, "it is not awaited by its handler: use join! in place of spawn");
            context
                .replay
                .with(context.claim(), |state| _ = state.halt.get_or_insert(error.clone()));
            panic!("{error}");
        }
        let is_nested = context.replay.is_in_body.swap(false, Relaxed);
        context.replay.activity.fetch_add(1, Relaxed);
        let mut step = EnteredStep {
            context,
            name,
            phase: StepPhase::Working,
            turn: None,
            is_delivered: false,
        };
        let is_held = step.with(|state| {
            state.working += 1;
            if is_nested {
                return Err(halted(&step.name, "it is inside another step's body"));
            } else if state.halt.is_some() || step.is_told_to_stop() {
                return Err(stopped());
            }
            let journal = state.journal.as_mut().map_err(|it| it.clone())?;
            journal.enter(&step.name).map(|()| journal.holds_back(&step.name))
        });
        if let Some(is_held) = step.or_halt(is_held).await {
            if is_held {
                step.hold().await;
            }
            let name = step.name.clone();
            step.resolve(false, |journal, _| Ok(journal.resume_step(&name))).await;
        }
        step
    }

    /// Gives the handler the step's value.
    pub(super) fn deliver<V>(mut self, value: V) -> V {
        self.is_delivered = true;
        value
    }

    pub(super) fn with<R>(&self, change: impl FnOnce(&mut ReplayState) -> R) -> R {
        self.context.replay.with(self.context.claim(), change)
    }

    /// A time that the store's clock has reached.
    pub(super) fn now(&self) -> Micros {
        self.with(|state| state.time(self.context.clock.instant()))
    }

    pub(super) fn is_told_to_stop(&self) -> bool {
        self.context.attempt.cancelled.is_set() && self.context.timers().is_some()
    }

    fn set_phase(&mut self, phase: StepPhase, parked: Option<Parked>) {
        let old = std::mem::replace(&mut self.phase, phase);
        self.with(|state| {
            let change = |count, of| count + usize::from(phase == of) - usize::from(old == of);
            state.working = change(state.working, StepPhase::Working);
            state.held = change(state.held, StepPhase::Held);
            if old == StepPhase::Parked {
                state.parked.remove(&self.name);
            }
            state.parked.extend(parked.map(|it| (self.name.clone(), it)));
        });
    }

    /// With an error, this never returns, and the attempt ends with that once no other step is working.
    pub(super) async fn or_halt<V>(&mut self, result: JobResult<V>) -> V {
        let error = match result {
            Ok(value) => return value,
            Err(error) => error,
        };
        assert!(self.context.timers().is_some(), "{error}");
        self.with(|state| _ = state.halt.get_or_insert(error));
        self.set_phase(StepPhase::Halted, None);
        self.turn = None;
        mark_idle();
        pending().await
    }

    /// Asks the journal until that has the step's outcome, and saves and waits as it says. With `is_sleep`, a
    /// wait ends at its time even while the handler is kept for other steps.
    pub(super) async fn resolve<V>(
        &mut self,
        is_sleep: bool,
        mut ask: impl FnMut(&mut Journal, StepMoment) -> JobResult<Progressed<V>>,
    ) -> V {
        loop {
            let mut saving = None;
            let progressed = self.with(|state| {
                let moment = StepMoment {
                    now: state.time(self.context.clock.instant()),
                    has_turn: self.turn.is_some(),
                };
                let progressed = ask(state.journal.as_mut().map_err(|it| it.clone())?, moment)?;
                if let Progressed::Save(note) = &progressed {
                    saving = Some(self.context.save_step(note.clone()));
                    if let Some(taken) = &note.takes {
                        state.parked.values_mut().for_each(|parked| parked.count_in(taken));
                    }
                }
                Ok(progressed)
            });
            match self.or_halt(progressed).await {
                Progressed::Done(value) => return value,
                Progressed::Save(_) => {
                    self.context.has_progressed();
                    let at = self.committed(saving.expect("its note was sent")).await;
                    self.with(|state| {
                        state.learn_time(at, self.context.clock.instant());
                        state.journal.iter_mut().for_each(|journal| journal.saved(&self.name, at));
                    });
                }
                Progressed::Park(parked) => self.park(parked, is_sleep).await,
                Progressed::AwaitTurn => {
                    let turn = self.with(|state| state.turn.clone());
                    let turn = async {
                        // At a replay, the branch of a `select!` that has a recorded outcome so wins again.
                        let_others_go_first().await;
                        turn.lock_owned().await
                    };
                    self.turn = Some(as_work(&self.context, turn).await);
                }
            }
        }
    }

    /// Awaits the commit of a note, and returns its time.
    pub(super) async fn committed<E>(
        &mut self,
        saving: impl Future<Output = Result<Micros, E>>,
    ) -> Micros {
        let saved = as_work(&self.context, saving).await;
        self.or_halt(saved.map_err(|_| stopped())).await
    }

    async fn park(&mut self, parked: Parked, is_sleep: bool) {
        self.turn = None;
        let Some(timers) = self.context.timers() else {
            assert!(
                parked.until.is_some(),
                "in a made-up run, the step {:?} would wait for ever",
                self.name
            );
            self.with(|state| state.journal.iter_mut().for_each(|it| it.skip_wait(&self.name)));
            return let_others_go_first().await;
        };
        let timer =
            timers.sleep(parked.until.filter(|_| is_sleep).map(|until| until.since(self.now())));
        self.idle(StepPhase::Parked, Some(parked), timer).await;
    }

    async fn hold(&mut self) {
        let resume = self.with(|state| state.resume.clone());
        let mut notified = pin!(resume.notified());
        let resumed = poll_fn(|cx| {
            mark_idle();
            notified.as_mut().poll(cx)
        });
        self.idle(StepPhase::Held, None, resumed).await;
    }

    /// Awaits something that must not keep the handler from being dropped.
    async fn idle(
        &mut self,
        phase: StepPhase,
        parked: Option<Parked>,
        until: impl Future<Output = ()>,
    ) {
        self.set_phase(phase, parked);
        let (replay, mut until) = (&self.context.replay, pin!(until));
        poll_fn(
            |cx| if replay.is_probe(cx.waker()) { Poll::Pending } else { until.as_mut().poll(cx) },
        )
        .await;
        self.set_phase(StepPhase::Working, None);
    }
}

impl Drop for EnteredStep {
    fn drop(&mut self) {
        let replay = &self.context.replay;
        replay.activity.fetch_add(1, Relaxed);
        // Otherwise the whole handler is being dropped.
        let goes_on =
            replay.is_polling.load(Relaxed) && !self.is_told_to_stop() && !std::thread::panicking();
        if goes_on && !self.is_delivered && self.phase != StepPhase::Halted {
            self.with(|state| {
                state.tries.remove(&self.name);
                let note = state.journal.as_mut().ok().and_then(|it| it.drop_step(&self.name));
                state.dropping =
                    note.map(|it| self.context.save_step(it).shared()).or(state.dropping.take());
            });
        }
        self.set_phase(StepPhase::Halted, None);
    }
}

/// Ends an attempt that may save no more. If the run is still its job's, it goes on at once.
pub(super) fn stopped() -> JobError {
    Suspension { until: Some(Micros(0)), ..Suspension::default() }.into_error()
}
