//! The thread that owns the store: it serves calls, look-ups and the runner.
//!
//! It has its own runtime, so an arbiter that is busy or blocked neither holds a transaction open
//! nor waits for a disk.

use std::{sync::Arc, thread, time::Duration};

use tokio::sync::{mpsc, oneshot, watch};

use super::{
    clock_steps::{ClockWatch, Corrector},
    commit::{Call, Committer},
    driver::ReplicaDriver,
    handlers::Handlers,
    mailbox::{InputReceiver, Mailbox},
    status::ServiceStatus,
    tasks::{self, StoreTask, StoreTaskKind},
    upkeep::Upkeep,
    waiters::ResultWaiters,
};
use crate::{
    durable::{
        error::StoreError,
        model::Rules,
        runner::{Input, Unfinished, events_of},
        store::{Database, Store},
        transaction::Applied,
    },
    job::JobError,
    observe::{Event, EventKind, Publisher},
    panic::contain,
};

pub(crate) struct Service {
    pub(crate) rules: Rules,
    pub(crate) poll: Option<Duration>,
    pub(crate) is_poll_only: bool,
    pub(crate) call_timeout: Duration,
    pub(crate) handlers: Handlers,
    pub(crate) upkeep: Upkeep,
    pub(crate) events: Arc<Publisher>,
    pub(crate) waiters: Arc<ResultWaiters>,
    pub(crate) mailbox: Mailbox,
    pub(crate) inputs: InputReceiver,
    pub(crate) calls: mpsc::UnboundedReceiver<Call>,
    pub(crate) tasks: mpsc::UnboundedReceiver<(StoreTaskKind, StoreTask)>,
    /// It changes, or its sender goes, when the store is to be closed after the jobs have drained.
    pub(crate) close: watch::Receiver<()>,
    pub(crate) status: watch::Sender<ServiceStatus>,
}

impl Service {
    /// Returns once the store is open.
    pub(crate) async fn start(self, store: Store) -> Result<(), StoreError> {
        let no_thread = |cause| StoreError::unavailable(format!("cannot start a thread: {cause}"));
        let (opened, open) = oneshot::channel();
        let (status, events, watcher) =
            (self.status.clone(), self.events.clone(), self.status.subscribe());
        let main = move || match tokio::runtime::Builder::new_current_thread().enable_all().build()
        {
            Ok(runtime) => runtime.block_on(async {
                match self.open(store).await {
                    Ok(database) => self.serve(database, opened).await,
                    Err(error) => drop(opened.send(Err(error))),
                }
            }),
            Err(cause) => drop(opened.send(Err(no_thread(cause)))),
        };
        let report_panic = move |message| {
            let error = StoreError::Panicked(message);
            let failed = EventKind::StoreFailed(JobError::new(error.clone()).0);
            events.publish(Event::new(failed, None, None, None));
            events.close_streams();
            let drained = Some(Unfinished::after_a_panic());
            status.send_replace(ServiceStatus { drained, closed: Some(error) });
        };
        let thread = thread::Builder::new().name("chime-store".into());
        thread.spawn(|| contain(main).unwrap_or_else(report_panic)).map_err(no_thread)?;
        match open.await {
            Ok(opened) => opened,
            Err(_) => Err(ServiceStatus::why_closed(watcher).await),
        }
    }

    async fn open(&self, store: Store) -> Result<Arc<dyn Database>, StoreError> {
        let database = store.open(&self.mailbox.timers, self.call_timeout).await?;
        self.upkeep.begin(&*database).await.map(|()| database)
    }

    async fn serve(
        self,
        database: Arc<dyn Database>,
        opened: oneshot::Sender<Result<(), StoreError>>,
    ) {
        let Service {
            rules,
            handlers,
            upkeep,
            events,
            waiters,
            mailbox,
            inputs,
            mut close,
            status,
            ..
        } = self;
        let (runs_jobs, (clock_watch, clock_steps)) =
            (!handlers.by_name.is_empty(), ClockWatch::new());
        let (settings, post) = ((rules.clone(), self.poll), (mailbox.clone(), inputs));
        let mut driver = ReplicaDriver::new(
            (&*database, &upkeep, clock_watch),
            settings,
            handlers,
            (&events, &waiters),
            post,
        );
        let starting = (runs_jobs && !self.is_poll_only).then(|| mailbox.timers.clock().hold());
        if opened.send(Ok(())).is_err() {
            return;
        }
        let committed = |applied: &Applied| {
            #[cfg(feature = "metrics")]
            super::measure::committed(applied);
            events_of(applied).for_each(|event| events.publish(event));
            waiters.committed(applied);
            let inputs = applied.announcements().map(Input::Announced).chain([Input::Unlocked]);
            inputs.filter(|_| runs_jobs).for_each(|input| mailbox.send(input));
        };
        let names = upkeep.handled.names().collect();
        let corrector = Corrector { database: &*database, rules: rules.clone(), names, committed };
        let committer = Committer::new(database.clone(), rules, self.call_timeout, committed);
        let (stop, stopping) = watch::channel(());
        let on_stop = || async { stopping.clone().changed().await };
        let closed = |it: &mut ServiceStatus| it.closed = Some(StoreError::ShutDown);

        // Calls are served until the store is closed, because jobs that are finishing make them, and so
        // do the requests that a server is finishing.
        let running = mailbox.task.run(async {
            let unfinished = driver.run().await;
            status.send_modify(|it| it.drained = Some(unfinished));
            tokio::select! {
                biased;
                _ = close.changed() => {}
                () = driver.until_timers_stop() => {}
            }
            drop(stop);
            if driver.is_lingering() {
                status.send_modify(closed);
                driver.linger().await;
            }
        });
        let listening = async {
            if self.is_poll_only {
                return upkeep.close_idle(&*database).await;
            } else if !runs_jobs {
                waiters.wanted.notified().await;
            }
            let (waiters, send) = (waiters.clone(), runs_jobs.then(|| mailbox.sender()));
            let listener = Box::new(move |news| {
                waiters.hear(&news);
                send.iter().zip([news]).for_each(|(send, news)| send(Input::Announced(news)));
            });
            database.listen(listener, starting).await;
        };
        let listening = async {
            tokio::select! {
                _ = on_stop() => {}
                () = listening => unreachable!("listening does not end"),
            }
        };
        let calls = committer.serve(self.calls, on_stop());
        let tasks = tasks::serve(self.tasks, &*database, self.call_timeout, on_stop());
        // The first heartbeat starts before any look-up, so a store in memory lists it at once.
        let (upkeep, corrections) =
            (upkeep.run(&*database, stopping.clone()), corrector.run(clock_steps, &stopping));
        // These are one task, so each heartbeat polls the runner too. Leases are then renewed even while
        // users' code blocks the `TimerActor`'s thread.
        tokio::join!(listening, running, calls, upkeep, tasks, corrections);
        // The store is closed before anyone is told, so that its file can be moved at once.
        drop((driver, committer, corrector));
        drop(database);
        events.close_streams();
        status.send_modify(closed);
    }
}
