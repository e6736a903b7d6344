//! Going through the inbox, so that the messages for jobs which nothing else touches are applied too.
//!
//! A *pass* lists the inbox a page at a time, and adds an op for each job on a page to the next
//! transaction. Ids are not in commit order, so each pass begins with the lowest. Replicas that pass at
//! the same time share the work, since each skips the jobs that another has locked.

use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::{
    durable::{
        format::JobKey,
        store::{InboxPage, InboxScan},
        transaction::{Answer, Applied, Op},
    },
    schedule::{Retry, time::earlier},
};

/// The pause before a pass for the messages that another transaction had locked.
const RELOCK: Retry =
    Retry::attempts(u32::MAX).backoff(Duration::from_millis(4), Duration::from_secs(1));

#[derive(Default)]
pub(super) struct InboxReader {
    /// When the next pass is to begin.
    begin_at: Option<Instant>,
    /// The rest of the pass that is under way.
    rest: Option<InboxScan>,
    /// The jobs of the current page whose messages have yet to be applied.
    pub(super) jobs: Vec<JobKey>,
    /// How many pages in a row have had jobs that other transactions had locked.
    fruitless: u32,
}

impl InboxReader {
    /// The inbox may have messages that no pass has seen.
    pub(super) fn pass_by(&mut self, at: Instant) {
        self.begin_at = earlier(self.begin_at, Some(at));
    }

    /// When it next needs a call. `now` is any time that has come.
    pub(super) fn due_at(&self, now: Instant) -> Option<Instant> {
        if self.rest.is_some() || !self.jobs.is_empty() { Some(now) } else { self.begin_at }
    }

    /// The page to list, if that is due. It is asked for again until `listed` has had it.
    pub(super) fn next_page(&mut self, now: Instant) -> Option<InboxScan> {
        if self.rest.is_none()
            && self.jobs.is_empty()
            && self.begin_at.take_if(|at| *at <= now).is_some()
        {
            self.rest = Some(InboxScan::all());
        }
        self.rest.clone().filter(|_| self.jobs.is_empty())
    }

    pub(super) fn listed(&mut self, page: InboxPage) {
        (self.jobs, self.rest) = (page.jobs, page.rest);
    }

    /// A transaction with an op for each of `jobs` has committed.
    pub(super) fn applied(
        &mut self,
        ops: &[(JobKey, Op)],
        applied: &Applied,
        random: &mut Rng,
        now: Instant,
    ) {
        let own =
            ops.iter().zip(&applied.answers).filter(|((_, op), _)| matches!(op, Op::ApplyMessages));
        if own.clone().next().is_none() {
            return;
        }
        self.jobs = own
            .filter(|(_, answer)| **answer == Answer::Busy)
            .map(|((job, _), _)| job.clone())
            .collect();
        if self.jobs.is_empty() {
            self.fruitless = 0;
        } else if applied.messages == 0 {
            self.fruitless = self.fruitless.saturating_add(1);
            self.jobs.clear();
            self.pass_by(now + RELOCK.draw_delay(self.fruitless, random));
        }
    }
}
