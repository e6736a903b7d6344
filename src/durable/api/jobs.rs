//! The handle to stored jobs: how its calls reach the store, and shutting it down.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use actix::Recipient;
use foldhash::HashMap;
use futures::TryFutureExt;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};

use super::{
    in_job::is_in_a_job_of,
    permits::{Permits, permit},
};
use crate::{
    durable::{
        error::StoreError,
        format::JobKey,
        model::{Acted, Rules},
        runner::{Input, Unfinished},
        service::{Call, Handled, Mailbox, ResultWaiters, ServiceStatus, StoreTask, StoreTaskKind},
        store::{Database, Reply, Retention},
        transaction::{Answer, Op},
    },
    engine::CancelOutcome,
    job::Action,
    observe::{Event, Events, Publisher},
    pool::Pool,
};

/// Jobs that are kept in a database, and this process's part in running them.
///
/// A job is a name, which says which handler runs it, a key, a payload and a schedule. There is at
/// most one job for each name and key.
///
/// A call answers only after its commit, and calls that are under way together share one. Calls on
/// one job apply in the order in which they were first polled, as long as no more than 8,192 calls
/// are under way. A call that is dropped may still apply. Its future borrows nothing but a name
/// that was passed by reference, so an actor's handler can return it.
///
/// Cloning is cheap. If there are handlers, they go on after the last clone is dropped, until the
/// `TimerActor` stops.
///
/// # When the answer is lost
///
/// If the connection breaks while a job is being stored, the call finds out whether its commit happened
/// and makes it if not, for up to one more [call timeout](crate::durable::JobsBuilder::call_timeout). The job is
/// stored once either way. A call that still answers [`Unavailable`](StoreError::Unavailable) may or may
/// not have applied. It is safe to repeat, unless it starts a run: the first call's may have started or
/// ended by then. So repeat `schedule` as `schedule_if_absent` if the key was new. Otherwise, and before
/// you repeat `retry`, `RunNow` or a backfill, [`get`](Jobs::get) the job to see which it was.
#[derive(Clone)]
pub struct Jobs(pub(super) Arc<JobsInner>);

pub(super) struct JobsInner {
    pub(super) mailbox: Mailbox,
    pub(super) rules: Rules,
    pub(super) history: Retention,
    pub(super) call_timeout: Duration,
    pub(super) calls: mpsc::UnboundedSender<Call>,
    pub(super) tasks: mpsc::UnboundedSender<(StoreTaskKind, StoreTask)>,
    pub(super) permits: Permits,
    pub(super) events: Arc<Publisher>,
    pub(super) waiters: Arc<ResultWaiters>,
    pub(super) is_poll_only: bool,
    pub(super) own_pool: Option<Pool>,
    /// Has the store closed once the jobs have drained.
    pub(super) close: watch::Sender<()>,
    pub(super) status: watch::Receiver<ServiceStatus>,
    pub(super) handled: Arc<Handled>,
    /// The jobs that this process has declared, which it does not retire, and their revisions.
    pub(super) declared: Mutex<HashMap<JobKey, u32>>,
}

impl Drop for JobsInner {
    fn drop(&mut self) {
        if self.handled.is_empty() {
            self.mailbox.send(Input::Shutdown { grace: Duration::ZERO });
        }
    }
}

impl Jobs {
    /// Removes a job that has yet to finish, with its pending runs and retries.
    ///
    /// An attempt that is running is told through [`is_cancelled`](crate::durable::Run::is_cancelled): at
    /// once, but in another process on SQLite at its next [poll](crate::durable::JobsBuilder::poll). The
    /// answer is then [`Running`](CancelOutcome::Running): that attempt may complete, and no other
    /// will follow. It is [`Gone`](CancelOutcome::Gone) for a job that has finished, has failed
    /// with no occurrence left, or never existed.
    ///
    /// # Errors
    ///
    /// A name or key that is refused, or a fault of the database.
    pub fn cancel<N: AsRef<str>>(
        &self,
        name: N,
        key: &str,
    ) -> impl Future<Output = Result<CancelOutcome, StoreError>> + Send + use<N> {
        self.perform(name, key, Action::Cancel).map_ok(|effect| match effect.acted() {
            Acted::Changed if effect.stops_attempt => CancelOutcome::Running,
            Acted::Changed => CancelOutcome::Cancelled,
            _ => CancelOutcome::Gone,
        })
    }

    /// Removes a job in any state, and forgets its key. Returns whether there was one.
    ///
    /// # Errors
    ///
    /// As for [`cancel`](Jobs::cancel).
    pub fn delete<N: AsRef<str>>(
        &self,
        name: N,
        key: &str,
    ) -> impl Future<Output = Result<bool, StoreError>> + Send + use<N> {
        self.act(name, key, Action::Delete).map_ok(|acted| acted == Acted::Changed)
    }

    /// Runs the occurrence that failed for good again, now, with the same id and all its attempts.
    /// A schedule that the failure stopped goes on. Returns whether the job kept a failure.
    ///
    /// # Errors
    ///
    /// As for [`cancel`](Jobs::cancel), or [`StoreError::Unreadable`].
    pub fn retry<N: AsRef<str>>(
        &self,
        name: N,
        key: &str,
    ) -> impl Future<Output = Result<bool, StoreError>> + Send + use<N> {
        self.act(name, key, Action::Retry).map_ok(|acted| acted == Acted::Changed)
    }

    /// Drops a kept failure without running it again. A job that runs once is then finished, and a
    /// schedule that the failure stopped goes on. Returns whether the job kept a failure.
    ///
    /// # Errors
    ///
    /// As for [`retry`](Jobs::retry).
    pub fn dismiss<N: AsRef<str>>(
        &self,
        name: N,
        key: &str,
    ) -> impl Future<Output = Result<bool, StoreError>> + Send + use<N> {
        self.act(name, key, Action::Dismiss).map_ok(|acted| acted == Acted::Changed)
    }

    /// Refuses a name and a key as every call on that job would, without asking the store.
    ///
    /// ```
    /// use actix_chime::durable::{Jobs, StoreError};
    ///
    /// assert_eq!(Jobs::check_key("mail", "user-42"), Ok(()));
    /// assert_eq!(Jobs::check_key("mail", ""), Err(StoreError::InvalidKey));
    /// ```
    ///
    /// # Errors
    ///
    /// [`StoreError::InvalidName`] or [`StoreError::InvalidKey`].
    pub fn check_key(name: impl AsRef<str>, key: &str) -> Result<(), StoreError> {
        JobKey::new(name.as_ref(), key).map(drop)
    }

    /// Sends `recipient` the events of the jobs that this process runs or acts on. An event's topic
    /// is the job's name, and its key is a `String`. Outcomes and actions are published after their
    /// commit. [`cancel`](Jobs::cancel), [`delete`](Jobs::delete), [`retry`](Jobs::retry) and
    /// [`dismiss`](Jobs::dismiss) publish what [`act`](Jobs::act) does.
    ///
    /// A pool that was given to the builder reports its workers' restarts to its own subscribers.
    pub fn subscribe_events(&self, recipient: Recipient<Event>) {
        self.0.own_pool.iter().for_each(|pool| pool.subscribe_events(recipient.clone()));
        self.0.events.subscribe(recipient);
    }

    /// The same events as a stream, from now on.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// use futures::StreamExt;
    ///
    /// const MAIL: JobName<()> = JobName::new("mail");
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(MAIL, async |_| Ok(())).start().await?;
    /// let mut events = jobs.events();
    /// jobs.schedule(MAIL, "a", Schedule::after(Duration::ZERO), &()).await?;
    /// assert!(matches!(events.next().await.unwrap().kind(), EventKind::Finished));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn events(&self) -> Events {
        let (sender, events) = Events::new();
        self.0.own_pool.iter().for_each(|pool| pool.publisher().stream_to(sender.clone()));
        self.0.events.stream_to(sender);
        events
    }

    /// Claims no more jobs, and gives those that are running until `grace` has passed. Calls are still
    /// served afterwards, until [`shutdown`](Jobs::shutdown), and other replicas run what they store.
    ///
    /// Call it as soon as the process is told to stop, and before its server stops: jobs then end while
    /// everything that they use is still there, and requests can store jobs to the last.
    ///
    /// It begins at once, whether or not the future is awaited, and is safe to repeat. Leases are renewed
    /// throughout the grace. After it, async jobs are dropped and blocking ones are told to stop, which
    /// uses up none of their attempts. A job cannot wait for itself, so inside a handler the
    /// result is ready at once, and counts only that job as running.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use std::time::Duration;
    /// # use actix_chime::{durable::*, *};
    /// # let clock = ManualClock::new();
    /// # let timers = TimerActor::builder().clock(&clock).start()?;
    /// # const MAIL: JobName<()> = JobName::new("mail");
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(MAIL, async |_| Ok(())).start().await?;
    /// assert!(jobs.drain(Duration::from_secs(30)).await.is_empty());
    ///
    /// jobs.schedule(MAIL, "late", Schedule::after(Duration::ZERO), &()).await?;
    /// clock.advance(Duration::from_secs(1)).await;
    /// assert_eq!(jobs.get(MAIL, "late").await?.unwrap().state(), JobState::Scheduled);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn drain(&self, grace: Duration) -> impl Future<Output = Unfinished> + Send + use<> {
        let drained = self.stop(grace, |status| status.drained.is_some());
        self.0.handled.changed.notify_one();
        drained
    }

    /// [Drains](Jobs::drain) the jobs, and closes the store. Do this before the `TimerActor` is shut down.
    pub fn shutdown(&self, grace: Duration) -> impl Future<Output = Unfinished> + Send + use<> {
        self.0.close.send_replace(());
        self.stop(grace, |status| status.closed.is_some())
    }

    fn stop(
        &self,
        grace: Duration,
        is_over: fn(&ServiceStatus) -> bool,
    ) -> impl Future<Output = Unfinished> + Send + use<> {
        self.0.handled.drain();
        self.0.mailbox.send(Input::Shutdown { grace });
        let (mut status, runner) = (self.0.status.clone(), self.0.mailbox.sender());
        async move {
            if is_in_a_job_of(&runner) {
                return Unfinished::in_a_job();
            }
            status.wait_for(is_over).await.ok().and_then(|it| it.drained).unwrap_or_default()
        }
    }

    /// A [`shutdown`](Jobs::shutdown) with no grace.
    pub fn shutdown_now(&self) -> impl Future<Output = Unfinished> + Send + use<> {
        self.shutdown(Duration::ZERO)
    }

    pub(super) async fn call(&self, job: JobKey, op: Op) -> Result<Answer, StoreError> {
        let _hold = self.0.mailbox.timers.clock().hold();
        let ((reply, answer), _permit) =
            (oneshot::channel(), permit(&self.0.permits.changes).await?);
        let call = Call { job, op, made: Instant::now(), doubt: None, reply, _permit };
        // If it is not taken, `reply` is dropped with it.
        drop(self.0.calls.send(call));
        self.answered(answer).await
    }

    pub(super) async fn ask<T: Send + 'static>(
        &self,
        call: impl FnOnce(&dyn Database) -> Reply<'_, T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.ask_as(StoreTaskKind::Lookup, call).await
    }

    pub(super) async fn ask_as<T: Send + 'static>(
        &self,
        kind: StoreTaskKind,
        call: impl FnOnce(&dyn Database) -> Reply<'_, T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let _hold = self.0.mailbox.timers.clock().hold();
        let Permits { lookups, controls, .. } = &self.0.permits;
        let permit =
            permit(if matches!(kind, StoreTaskKind::Control) { controls } else { lookups }).await?;
        let ((reply, answer), made) = (oneshot::channel(), Instant::now());
        let task: StoreTask = Box::new(move |database, timeout| {
            Box::pin(async move {
                let result = match made.elapsed() > timeout {
                    true => Err(StoreError::late(timeout)),
                    false => call(database).await,
                };
                // The caller may have stopped waiting.
                reply.send(result).ok();
                drop(permit);
            })
        });
        drop(self.0.tasks.send((kind, task)));
        self.answered(answer).await
    }

    /// Waits in real time. The store's thread keeps it, since the caller's runtime may have no timer.
    pub(super) async fn sleep(&self, duration: Duration) {
        let (mut sleeping, woken) = oneshot::channel::<()>();
        let task: StoreTask = Box::new(move |_, _| {
            Box::pin(async move { _ = tokio::time::timeout(duration, sleeping.closed()).await })
        });
        drop(self.0.tasks.send((StoreTaskKind::Sleep, task)));
        woken.await.ok();
    }

    async fn answered<T>(
        &self,
        answer: oneshot::Receiver<Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        // A task that joins thousands of calls would otherwise poll all that are left for every 128
        // answers, which is tokio's budget. It has yielded already, to wait for the store.
        let Ok(answer) = tokio::task::coop::unconstrained(answer).await else {
            return Err(ServiceStatus::why_closed(self.0.status.clone()).await);
        };
        #[cfg(feature = "metrics")]
        answer.as_ref().err().into_iter().for_each(crate::durable::service::measure::failed);
        answer
    }
}

impl fmt::Debug for Jobs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jobs").finish_non_exhaustive()
    }
}
