//! The thread that owns the store: it serves calls, look-ups and the runner.
//!
//! It has its own runtime, so an arbiter that is busy or blocked neither holds a transaction open
//! nor waits for a disk.

use std::{sync::Arc, thread, time::Duration};

use tokio::sync::{mpsc, oneshot, watch};

use super::{
    Store, StoreError, Unfinished,
    calls::{Call, Committer},
    driver::ReplicaDriver,
    handlers::Handlers,
    mailbox::{Inbox, Mailbox},
    model::{Applied, ControlChange, Micros, Rules},
    runner::{Input, events_of},
    store::Database,
    tasks::{self, StoreTask, StoreTaskKind},
    upkeep::Upkeep,
};
use crate::observe::Publisher;

pub(super) struct Service {
    pub(super) rules: Rules,
    pub(super) poll: Option<Duration>,
    pub(super) call_timeout: Duration,
    pub(super) handlers: Handlers,
    pub(super) upkeep: Upkeep,
    pub(super) events: Arc<Publisher>,
    pub(super) mailbox: Mailbox,
    pub(super) inbox: Inbox,
    pub(super) calls: mpsc::UnboundedReceiver<Call>,
    pub(super) tasks: mpsc::UnboundedReceiver<(StoreTaskKind, StoreTask)>,
    pub(super) stopped: watch::Sender<Option<Unfinished>>,
}

/// It writes only if the store has other limits, which is seldom.
async fn declare(database: &dyn Database, limits: ControlChange) -> Result<(), StoreError> {
    let is_new = |found| !limits.apply(found, Micros(0)).is_empty();
    match database.controls(limits.reads()).await {
        Err(StoreError::NotMigrated(_)) if !is_new(Vec::new()) => Ok(()),
        found => {
            if is_new(found?) {
                database.control(limits).await.map(drop)
            } else {
                Ok(())
            }
        }
    }
}

impl Service {
    /// Returns once the store is open.
    pub(super) async fn start(self, store: Store, limits: ControlChange) -> Result<(), StoreError> {
        let no_thread = |cause| StoreError::Unavailable(format!("cannot start a thread: {cause}"));
        let (opened, open) = oneshot::channel();
        let main = move || match tokio::runtime::Builder::new_current_thread().enable_all().build()
        {
            Ok(runtime) => runtime.block_on(async {
                let runs_jobs = !self.handlers.by_name.is_empty();
                let opening = async {
                    let database =
                        store.open(&self.mailbox.timers, self.call_timeout, runs_jobs).await?;
                    if runs_jobs {
                        declare(&*database, limits).await?;
                    }
                    Ok(database)
                };
                match opening.await {
                    Ok(database) => self.serve(database, opened).await,
                    Err(error) => drop(opened.send(Err(error))),
                }
            }),
            Err(cause) => drop(opened.send(Err(no_thread(cause)))),
        };
        thread::Builder::new().name("chime-store".into()).spawn(main).map_err(no_thread)?;
        open.await.unwrap_or(Err(StoreError::ShutDown))
    }

    async fn serve(
        self,
        database: Arc<dyn Database>,
        opened: oneshot::Sender<Result<(), StoreError>>,
    ) {
        let Service { rules, handlers, upkeep, events, mailbox, inbox, stopped, .. } = self;
        let runs_jobs = !handlers.by_name.is_empty();
        let (settings, post) = ((rules.clone(), self.poll), (mailbox.clone(), inbox));
        let mut driver =
            ReplicaDriver::new((&*database, &upkeep), settings, handlers, &events, post);
        let starting = runs_jobs.then(|| mailbox.timers.clock().hold());
        if opened.send(Ok(())).is_err() {
            return;
        }
        let committed = |applied: &Applied| {
            #[cfg(feature = "metrics")]
            super::measure::committed(applied);
            events_of(applied).for_each(|event| events.publish(event));
            let news = applied.announcements().filter(|_| runs_jobs);
            news.for_each(|news| mailbox.send(Input::Announced(news)));
        };
        let committer = Committer::new(database.clone(), rules, self.call_timeout, committed);
        let (stop, stopping) = watch::channel(());
        let on_stop = || async { stopping.clone().changed().await };

        // Calls are served throughout the grace, because jobs that are finishing make them.
        let running = mailbox.task.run(async {
            let listener = mailbox.clone();
            let listener = Box::new(move |news| listener.send(Input::Announced(news)));
            let listening = database.listen(listener, starting);
            let unfinished = tokio::select! {
                unfinished = driver.run() => unfinished,
                () = listening, if runs_jobs => unreachable!("listening does not end"),
            };
            drop(stop);
            if unfinished.running() > 0 {
                stopped.send_replace(Some(unfinished));
                driver.linger().await;
            }
            unfinished
        });
        let calls = committer.serve(self.calls, on_stop());
        let tasks = tasks::serve(self.tasks, &*database, self.call_timeout, on_stop());
        // The first heartbeat starts before any look-up, so a store in memory lists it at once.
        let upkeep = upkeep.run(&*database, stopping.clone());
        let (unfinished, ..) = tokio::join!(running, calls, upkeep, tasks);
        // The store is closed before anyone is told, so that its file can be moved at once.
        drop((driver, committer));
        drop(database);
        stopped.send_replace(Some(unfinished));
    }
}
