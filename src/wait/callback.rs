//! A wait that runs a closure in place of waking a task, for pools and stored jobs.

use std::{
    sync::{Arc, Weak},
    task::{Wake, Waker},
};

use parking_lot::Mutex;

use crate::{
    actor::{Due, Ticket, WaitTable, WeakTimers},
    error::Error,
    schedule::Deadline,
};

/// Cancelled when it is dropped. It is no address of the actor, but keeps it running until then.
#[derive(Debug)]
pub(crate) struct Callback {
    /// The ticket is from this table.
    waits: Arc<WaitTable>,
    ticket: Option<Ticket>,
}

struct CallbackWaker<F> {
    waits: Weak<WaitTable>,
    run: Mutex<Option<F>>,
}

impl<F: FnOnce(Result<(), Error>)> CallbackWaker<F> {
    fn run(&self, result: Result<(), Error>) {
        let run = self.run.lock().take();
        run.into_iter().zip([result]).for_each(|(run, result)| run(result));
    }
}

impl<F: FnOnce(Result<(), Error>) + Send + 'static> Wake for CallbackWaker<F> {
    fn wake(self: Arc<Self>) {
        let is_open = self.waits.upgrade().is_some_and(|waits| !waits.is_closed());
        self.run(if is_open { Ok(()) } else { Err(Error::ShutDown) });
    }
}

impl Callback {
    /// Calls `run` once: on the actor's thread at the deadline, or with an error as soon as that
    /// cannot happen, which may be before this returns. It must be quick. A callback that is
    /// dropped at its deadline may still run.
    pub(crate) fn at(
        timers: &WeakTimers,
        deadline: Deadline,
        run: impl FnOnce(Result<(), Error>) + Send + 'static,
    ) -> Self {
        let waits = timers.waits.clone();
        let closure =
            Arc::new(CallbackWaker { waits: Arc::downgrade(&waits), run: Some(run).into() });
        let resolved = timers.clock.resolve(deadline);
        let due = resolved.map_or(Due::NEVER, |(base, at, ahead)| waits.due(base, at, ahead));
        let ticket = waits.set(due, Waker::from(closure.clone()));
        Callback { ticket: ticket.map_err(|_| closure.run(Err(Error::ShutDown))).ok(), waits }
    }
}

impl Drop for Callback {
    fn drop(&mut self) {
        // SAFETY: the ticket is from this table.
        if self.ticket.take().and_then(|ticket| unsafe { self.waits.unset(ticket) }).is_some() {
            self.waits.wake_if_orphaned();
        }
    }
}
