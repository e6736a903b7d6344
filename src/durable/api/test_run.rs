//! A run that is made up, to call one handler with no store.

use std::{
    any::TypeId,
    fmt,
    sync::{Arc, OnceLock},
};

use jiff::Timestamp;
use serde::Serialize;

use super::{
    context::{Environment, HandlerKind, RunContext, States},
    jobs::Jobs,
    name::JobName,
    run::Run,
    signal::SignalName,
};
use crate::{
    durable::{
        format::{JobKey, Micros, RunKey, SavedRows, StoredSignal},
        model::Claim,
        runner::Input,
        service::StartingClaim,
    },
    schedule::{Attempts, Gap, Retry},
};

/// Makes up a [`Run`], for a test that calls one handler by itself. It needs no store, no timers and no runtime.
///
/// What the run saves is dropped, and its [`Completion`](crate::durable::Completion) does nothing. In a workflow each
/// step gets one try, sleeps end at once, and a wait takes a [signal](TestRun::signal) or else times out. A wait
/// that could never end panics, as one for children does: test those on [a store](crate::durable::Store).
///
/// ```
/// use actix_chime::durable::{JobName, Run, TestRun};
/// use actix_chime::{JobError, JobResult};
///
/// const CHARGE: JobName<u64, String> = JobName::new("charge").with_output();
///
/// async fn charge(run: Run<u64>) -> JobResult<String> {
///     match run.state::<bool>()? {
///         true => Ok(format!("{} cents for month {:?}", run.payload(), run.occurrence())),
///         false if run.is_last_attempt() => Ok("by invoice".into()),
///         false => Err(JobError::new("the gateway is down")),
///     }
/// }
///
/// # futures::executor::block_on(async {
/// let test = |is_up: bool| TestRun::new(CHARGE, "user-42", 900).state(is_up);
/// assert_eq!(charge(test(true).occurrence(3).build()).await.unwrap(), "900 cents for month Some(3)");
/// assert!(charge(test(false).attempt(2).build()).await.is_err());
/// assert_eq!(charge(test(false).last_attempt().build()).await.unwrap(), "by invoice");
/// # });
/// ```
#[must_use]
pub struct TestRun<T> {
    payload: T,
    claim: Claim,
    saved: SavedRows,
    kind: HandlerKind,
    states: States,
    jobs: OnceLock<Jobs>,
    is_last: bool,
    is_cancelled: bool,
}

fn json(value: &impl Serialize) -> Arc<str> {
    serde_json::to_string(value).expect("the value can be written as JSON").into()
}

impl<T: Serialize> TestRun<T> {
    /// The first attempt at a job that is due now, with a new id.
    ///
    /// # Panics
    ///
    /// If the payload cannot be written as JSON. The same goes for a checkpoint and a signal.
    pub fn new<O: 'static>(name: JobName<T, O>, key: &str, payload: T) -> Self {
        let now = Micros::reading(Timestamp::now());
        let claim = Claim {
            job: JobKey { name: name.as_str().into(), key: key.into() },
            token: 0,
            run: RunKey { generation: fastrand::i64(..), due: now },
            missed: Gap::default(),
            attempt: 1,
            failures: 0,
            priority: 0,
            attempts: name
                .attempts
                .or(Attempts { retry: Some(Retry::attempts(u32::MAX)), timeout: None }),
            payload: json(&payload),
            group: None,
            own_key: None,
            gathers: false,
            number: 1,
            at: now,
            round: 0,
            is_hurried: false,
            steps_of: None,
            has_signals: false,
            saved_bytes: 0,
            saved: None,
            trial: None,
            trace: None,
        };
        let (saved, states, jobs, is_last, is_cancelled) = Default::default();
        TestRun {
            payload,
            claim,
            saved,
            kind: HandlerKind::of::<O>(false),
            states,
            jobs,
            is_last,
            is_cancelled,
        }
    }

    /// Which attempt it is, from 1. Those before it have failed.
    pub fn attempt(mut self, attempt: u32) -> Self {
        (self.claim.attempt, self.claim.failures) = (attempt, attempt.saturating_sub(1));
        self
    }

    /// Makes it the [last attempt](Run::is_last_attempt).
    pub fn last_attempt(self) -> Self {
        TestRun { is_last: true, ..self }
    }

    /// Makes it one that [should stop](Run::is_cancelled).
    pub fn cancelled(self) -> Self {
        TestRun { is_cancelled: true, ..self }
    }

    /// Which [occurrence](Run::occurrence) it is.
    pub fn occurrence(mut self, occurrence: u64) -> Self {
        self.claim.number = occurrence;
        self
    }

    /// When it [was due](Run::due_time).
    pub fn due_time(mut self, time: Timestamp) -> Self {
        self.claim.run.due = Micros::reading(time);
        self
    }

    /// Its job's [group](Run::group).
    pub fn group(mut self, group: &str) -> Self {
        self.claim.group = Some(group.into());
        self
    }

    /// What an earlier attempt [has saved](Run::checkpoint).
    pub fn checkpoint(mut self, checkpoint: &impl Serialize) -> Self {
        self.saved.steps = vec![("".into(), json(checkpoint))];
        self
    }

    /// A signal that its job has been sent.
    ///
    /// ```
    /// use actix_chime::durable::{JobName, SignalName, TestRun};
    ///
    /// const ORDER: JobName<()> = JobName::new("order");
    /// const SHIPPED: SignalName<u32> = SignalName::new("shipped");
    ///
    /// let run = TestRun::new(ORDER, "7", ()).signal(SHIPPED, &17).group("acme").checkpoint(&500).build();
    /// assert_eq!((run.group(), run.checkpoint::<u32>().unwrap()), (Some("acme"), Some(500)));
    /// assert_eq!(futures::executor::block_on(run.wait("warehouse", SHIPPED)), 17);
    /// ```
    pub fn signal<S: Serialize>(mut self, name: SignalName<S>, value: &S) -> Self {
        let (number, topic) = (self.saved.signals.len() as i64 + 1, name.as_str().into());
        self.saved.signals.push(StoredSignal { number, topic, id: None, payload: json(value) });
        self
    }

    /// A value for [`Run::state`].
    pub fn state<S: Send + Sync + 'static>(mut self, state: S) -> Self {
        self.states.insert(TypeId::of::<S>(), Box::new(state));
        self
    }

    /// What [`Run::jobs`] gives.
    pub fn jobs(self, jobs: &Jobs) -> Self {
        TestRun { jobs: jobs.clone().into(), ..self }
    }

    /// The run, to call the handler with.
    pub fn build(self) -> Run<T> {
        let TestRun { payload, mut claim, saved, kind, states, jobs, .. } = self;
        claim.saved = Some(saved.into());
        if self.is_last {
            claim.attempts.retry = Some(Retry::attempts(claim.attempt));
        }
        let now = claim.at;
        let runner = Arc::new(move |input| {
            if let Input::Noted { saved: Some(saved), .. } = input {
                saved.send(now).ok();
            }
        });
        let (cancelled, start_by, counts_from_progress) = Default::default();
        let attempt = StartingClaim { claim, cancelled, runner, start_by, counts_from_progress };
        if self.is_cancelled {
            attempt.cancelled.set();
        }
        let environment = Arc::new(Environment { jobs, states, timers: None });
        Run::of(payload, &RunContext::new(attempt, environment, kind))
    }
}

impl<T> fmt::Debug for TestRun<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestRun").field("job", &self.claim.job).finish_non_exhaustive()
    }
}
