//! Keeping an idle replica from waking its database between polls.
//!
//! With a poll that is longer than the time between heartbeats, an idle replica's upkeep waits for the
//! runner's next call, which is the poll at the latest. Its heartbeat says that it lasts so long.

use std::time::Duration;

use tokio::{sync::watch, time::timeout};

use crate::durable::runner::is_long_poll;

pub(crate) struct Quiet {
    /// `None` unless it is long.
    poll: Option<Duration>,
    /// Whether the replica had a job at the runner's latest call.
    has_jobs: watch::Sender<bool>,
}

impl Quiet {
    pub(crate) fn new(poll: Option<Duration>) -> Quiet {
        Quiet { poll: poll.filter(|&poll| is_long_poll(poll)), has_jobs: watch::Sender::new(false) }
    }

    /// The runner is calling the store.
    pub(super) fn note_call(&self, has_jobs: bool) {
        if self.poll.is_some() {
            self.has_jobs.send_replace(has_jobs);
        }
    }

    /// How long the replica may now be silent, if it is idle and its poll is long.
    pub(super) fn allowance(&self) -> Option<Duration> {
        self.poll.filter(|_| !*self.has_jobs.borrow())
    }

    /// While the replica may be silent, waits for the runner's next call. A process without handlers
    /// makes none, and waits for as long as a poll.
    pub(super) async fn until_woken(&self) {
        let mut calls = self.has_jobs.subscribe();
        if let Some(poll) = self.allowance() {
            timeout(poll, calls.changed()).await.ok();
        }
    }
}
