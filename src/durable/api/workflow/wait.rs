//! Steps that wait: for a time, for a signal, for children, or for the first of these.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use serde::de::DeserializeOwned;

use super::{
    entered::{Deferred, EnteredStep, StepMoment},
    until::Until,
};
use crate::durable::{
    api::{context::RunContext, run::Run, signal::SignalName},
    format::check_label,
    journal::{Journal, WaitSource, Waited, halted},
};

/// Makes a wait's value of how it has ended, or says why that does not fit it.
type Finish<V> = Box<dyn FnOnce(Waited) -> Result<V, String>>;

/// Something for a workflow to [wait](Run::wait) for, which gives a `V`: a [`SignalName`], the end of
/// [children](crate::durable::Children), or the first of several.
///
/// ```
/// # #[cfg(feature = "sqlite")]
/// # actix::System::new().block_on(async {
/// # use std::time::Duration;
/// # use actix_chime::{durable::*, *};
/// # let clock = ManualClock::new();
/// # let timers = TimerActor::builder().clock(&clock).start()?;
/// const LEAVE: JobName<(), bool> = JobName::new("leave").with_output();
/// const APPROVED: SignalName<()> = SignalName::new("approved");
/// const REJECTED: SignalName<String> = SignalName::new("rejected");
///
/// let jobs = Jobs::builder(&timers, Store::memory()).handler(LEAVE, async |run| {
///     let answer = Wait::from(APPROVED).map(|()| true).or(Wait::from(REJECTED).map(|_why| false));
///     Ok(run.wait("answer", answer).await)
/// });
/// let jobs = jobs.start().await?;
/// jobs.schedule(LEAVE, "7", Schedule::after(Duration::ZERO), &()).await?;
/// jobs.signal(&Signal::new(LEAVE, "7", REJECTED, &"too busy".into())?).await?;
/// assert_eq!(jobs.await_result(LEAVE, "7", Duration::from_secs(1)).await, Ok(false));
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[must_use = "give it to Run::wait"]
pub struct Wait<V> {
    sources: Vec<WaitSource>,
    finish: Finish<V>,
}

impl<V: 'static> Wait<V> {
    pub(super) fn of(
        source: WaitSource,
        finish: impl FnOnce(Waited) -> Result<V, String> + 'static,
    ) -> Self {
        Wait { sources: vec![source], finish: Box::new(finish) }
    }

    /// Changes its value. The function runs again at each replay.
    pub fn map<W>(self, map: impl FnOnce(V) -> W + 'static) -> Wait<W> {
        Wait { sources: self.sources, finish: Box::new(|waited| (self.finish)(waited).map(map)) }
    }

    /// Waits for whichever comes first, and takes only that. It is one step, and if several have come it
    /// takes the earliest, where `select!` would take any.
    pub fn or(mut self, other: impl Into<Wait<V>>) -> Self {
        let (own, other) = (self.sources.len(), other.into());
        self.sources.extend(other.sources);
        let finish = move |waited| match waited {
            Waited::Signal(index, value) if index >= own => {
                (other.finish)(Waited::Signal(index - own, value))
            }
            Waited::Children(index, ends) if index >= own => {
                (other.finish)(Waited::Children(index - own, ends))
            }
            waited => (self.finish)(waited),
        };
        Wait { sources: self.sources, finish: Box::new(finish) }
    }
}

impl<S: DeserializeOwned + 'static> From<SignalName<S>> for Wait<S> {
    fn from(name: SignalName<S>) -> Self {
        let check = |json: &str| serde_json::from_str::<S>(json).map(drop);
        Wait::of(WaitSource::Signal { topic: name.as_str().into(), check }, |waited| match waited {
            Waited::Signal(_, value) => {
                serde_json::from_str(value.get()).map_err(|it| it.to_string())
            }
            _ => Err(NO_TIMEOUT.into()),
        })
    }
}

pub(super) const NO_TIMEOUT: &str = "it has timed out, and no longer has a timeout";

impl<V> fmt::Debug for Wait<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wait").finish_non_exhaustive()
    }
}

struct WaitSettings<V> {
    context: Arc<RunContext>,
    name: Arc<str>,
    wait: Wait<V>,
    until: Option<Until>,
}

/// The future of a [wait](Run::wait).
///
/// [`Run::wait`] has an example.
#[must_use = "a wait does nothing until it is awaited"]
pub struct WaitFuture<V>(Deferred<'static, WaitSettings<V>, V>);

impl<T> Run<T> {
    /// A [step](Run::step) that sleeps: for a `Duration`, until a time, or until a calendar's next run. The workflow
    /// holds no worker, lease or memory meanwhile, and starts from the top when the sleep is over.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const TRIAL: JobName<()> = JobName::new("trial");
    ///
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(TRIAL, async |run| {
    ///     run.sleep("trial", Duration::from_secs(3 * 86_400)).await;
    ///     run.sleep("office hours", Calendar::new("0 9 * * MON-FRI", "UTC")?).await;
    ///     Ok(())
    /// });
    /// let jobs = jobs.start().await?;
    /// clock.set_wall_time("2030-01-02T12:00:00Z".parse()?).await;
    /// jobs.schedule(TRIAL, "user-42", Schedule::after(Duration::ZERO), &()).await?;
    /// clock.advance(Duration::from_secs(4 * 86_400)).await;
    ///
    /// let job = jobs.get(TRIAL, "user-42").await?.unwrap();
    /// assert_eq!((job.state(), job.due_time()), (JobState::Waiting, Some("2030-01-07T09:00:00Z".parse()?)));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn sleep<N: AsRef<str>, U: Into<Until>>(
        &self,
        name: N,
        until: U,
    ) -> impl Future<Output = ()> + use<T, N, U> {
        let finish = |waited| {
            if let Waited::Elapsed = waited { Ok(()) } else { Err("it was no sleep".into()) }
        };
        let wait = Wait { sources: Vec::new(), finish: Box::new(finish) };
        let (context, name) = (self.context.clone(), name.as_ref().into());
        WaitSettings { context, name, wait, until: Some(until.into()) }.run()
    }

    /// A [step](Run::step) that waits for a signal, or for [something else](Wait), and returns its value. The workflow
    /// holds no worker, lease or memory meanwhile.
    ///
    /// While other steps of the run are working, the wait goes on until they have ended. Any other future that the
    /// handler awaits beside it gets three seconds, and is then dropped with the handler: put that in a step. So a
    /// longer `tokio::time::timeout` around a wait never fires: use [`WaitFuture::timeout`]. A signal whose value
    /// does not decode holds the run, until a replica can read it or it is
    /// [dismissed](crate::durable::Jobs::dismiss).
    ///
    /// [`WaitFuture::timeout`] has an example.
    pub fn wait<V>(&self, name: impl AsRef<str>, what: impl Into<Wait<V>>) -> WaitFuture<V> {
        let (context, name) = (self.context.clone(), name.as_ref().into());
        WaitFuture(Deferred::new(WaitSettings { context, name, wait: what.into(), until: None }))
    }
}

impl<V: 'static> WaitFuture<V> {
    /// Gives `None` if nothing has come in time. What has come by the time that the workflow goes on wins, even if that
    /// is late because no replica was up.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// const ORDER: JobName<(), String> = JobName::new("order").with_output();
    /// const SHIPPED: SignalName<String> = SignalName::new("shipped");
    /// const PATIENCE: Duration = Duration::from_secs(3 * 86_400);
    ///
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(ORDER, async |run| {
    ///     let parcel = run.wait("warehouse", SHIPPED).timeout(PATIENCE).await;
    ///     Ok(parcel.unwrap_or("refund".into()))
    /// });
    /// let jobs = jobs.start().await?;
    /// jobs.schedule(ORDER, "7", Schedule::after(Duration::ZERO), &()).await?;
    /// clock.advance(PATIENCE).await;
    /// assert_eq!(jobs.result(ORDER, "7").await?, "refund");
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn timeout(self, until: impl Into<Until>) -> WaitFuture<Option<V>> {
        let WaitSettings { context, name, wait: Wait { sources, finish }, .. } =
            self.0.into_settings();
        let finish =
            |waited| if let Waited::Elapsed = waited { Ok(None) } else { finish(waited).map(Some) };
        let wait = Wait { sources, finish: Box::new(finish) };
        WaitFuture(Deferred::new(WaitSettings { context, name, wait, until: Some(until.into()) }))
    }
}

impl<V: 'static> Future for WaitFuture<V> {
    type Output = V;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<V> {
        self.0.poll(WaitSettings::run, cx)
    }
}

impl<V> fmt::Debug for WaitFuture<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WaitFuture").finish_non_exhaustive()
    }
}

impl<V> WaitSettings<V> {
    async fn run(self) -> V {
        let WaitSettings { context, name, wait: Wait { sources, finish }, until } = self;
        let mut step = EnteredStep::enter(context.clone(), name.clone()).await;
        for source in &sources {
            if let WaitSource::Signal { topic, .. } = source {
                step.or_halt(
                    check_label(topic, "a signal's name").map_err(|why| halted(&name, why)),
                )
                .await;
            }
        }
        let ask = |journal: &mut Journal, StepMoment { now, has_turn }| {
            let moment =
                || until.as_ref().map_or(Ok(None), |it| it.moment(now, context.clock.instant()));
            journal.wait((&name, has_turn), &sources, moment(), now)
        };
        let waited = step.resolve(sources.is_empty(), ask).await;
        let value =
            step.or_halt(finish(waited).map_err(|why| Journal::unreadable(&name, why))).await;
        step.deliver(value)
    }
}
