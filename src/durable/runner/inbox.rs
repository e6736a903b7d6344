//! Going through the inbox, so that the messages for jobs which nothing else touches are applied too.
//!
//! A *pass* lists the inbox a page at a time, and adds an op for each job on a page to the next
//! transaction. Ids are not in commit order, so a pass cannot go on where the last one ended. It begins at
//! the lowest id that was announced, or after a poll at the first message. Replicas that pass at
//! the same time share the work, since each skips the jobs that another has locked.

use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::{
    durable::{
        format::JobKey,
        store::{InboxPage, InboxScan},
        transaction::{Answer, Applied, Op},
    },
    schedule::Retry,
};

/// The pause before a pass for the messages that another transaction had locked.
const RELOCK: Retry =
    Retry::attempts(u32::MAX).backoff(Duration::from_millis(4), Duration::from_secs(1));

#[derive(Default)]
pub(super) struct InboxReader {
    /// When the next pass is to begin, and at which id.
    begin: Option<(Instant, i64)>,
    /// The id at which the current page begins.
    page_from: i64,
    /// The rest of the pass that is under way.
    rest: Option<InboxScan>,
    /// The jobs of the current page whose messages have yet to be applied.
    pub(super) jobs: Vec<JobKey>,
    /// How many pages in a row have had jobs that other transactions had locked.
    fruitless: u32,
}

impl InboxReader {
    /// The inbox may have messages that no pass has seen, with this id or higher ones.
    pub(super) fn pass_by(&mut self, at: Instant, from: i64) {
        self.begin = Some(self.begin.map_or((at, from), |old| (old.0.min(at), old.1.min(from))));
    }

    /// When it next needs a call. `now` is any time that has come.
    pub(super) fn due_at(&self, now: Instant) -> Option<Instant> {
        if self.rest.is_some() || !self.jobs.is_empty() {
            Some(now)
        } else {
            self.begin.map(|(at, _)| at)
        }
    }

    /// The page to list, if that is due. It is asked for again until `listed` has had it.
    pub(super) fn next_page(&mut self, now: Instant) -> Option<InboxScan> {
        if self.rest.is_none()
            && self.jobs.is_empty()
            && let Some((_, from)) = self.begin.take_if(|(at, _)| *at <= now)
        {
            self.rest = Some(InboxScan::from_id(from));
        }
        self.rest.clone().filter(|_| self.jobs.is_empty())
    }

    pub(super) fn listed(&mut self, page: InboxPage) {
        self.page_from = self.rest.as_ref().map_or(0, |scan| *scan.ids.start());
        (self.jobs, self.rest) = (page.jobs, page.rest);
    }

    /// A transaction with ops for the first of `jobs` has committed.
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
        let unsent = self.jobs.split_off(own.clone().count());
        let busy = own.filter(|(_, answer)| **answer == Answer::Busy);
        self.jobs = unsent.into_iter().chain(busy.map(|((job, _), _)| job.clone())).collect();
        if self.jobs.is_empty() {
            self.fruitless = 0;
        } else if applied.messages == 0 {
            self.fruitless = self.fruitless.saturating_add(1);
            self.jobs.clear();
            self.pass_by(now + RELOCK.draw_delay(self.fruitless, random), self.page_from);
        }
    }
}
