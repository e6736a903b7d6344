//! The fires of a timer with a series that wait for each of its receivers.
//!
//! A plain one-shot is either armed or due, so its entry says it all. A repeating timer is both at
//! once: armed for its next occurrence while earlier ones wait for a slow receiver.

use fastrand::Rng;

use super::ready::Rank;
use crate::{
    error::Error,
    job::Waiting,
    schedule::{Base, Now, Occurrence, Plan, Series},
};

pub(super) struct SeriesState {
    pub(super) series: Series,
    /// Sorted by receiver.
    pub(super) backlogs: Vec<Backlog>,
    /// Fires that receivers have not dealt with yet.
    pub(super) outstanding: u32,
    /// It was paused while it waited for a run to finish.
    pub(super) paused: bool,
}

/// The unsent fires for one receiver.
#[derive(Default)]
pub(super) struct Backlog {
    pub(super) receiver: u32,
    pub(super) waiting: Waiting,
    /// Its place in the receiver's ready queue. It has none while an earlier fire holds it back.
    pub(super) queued: Option<Rank>,
    /// The fire that the receiver has outstanding, if it could hand that back.
    pub(super) sent: Option<Box<Occurrence>>,
    /// The last occurrence to come before the timer was moved or paused.
    pub(super) moved_after: u64,
}

impl Backlog {
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.occurrences.is_empty()
    }
}

impl SeriesState {
    /// Also returns its first deadline.
    pub(super) fn start(plan: Plan, now: &Now) -> Result<((Base, u64), Box<Self>), Error> {
        let series = Series::start(plan, now, Rng::new())?;
        let deadline = (series.base, series.deadline().ok_or(Error::NeverDue)?);
        let state = SeriesState { series, backlogs: Vec::new(), outstanding: 0, paused: false };
        Ok((deadline, Box::new(state)))
    }

    fn position(&self, receiver: u32) -> Result<usize, usize> {
        self.backlogs.binary_search_by_key(&receiver, |backlog| backlog.receiver)
    }

    pub(super) fn backlog(&mut self, receiver: u32) -> &mut Backlog {
        let at = self.position(receiver).unwrap_or_else(|at| {
            // Most timers have one receiver.
            self.backlogs.reserve_exact(usize::from(self.backlogs.is_empty()));
            self.backlogs.insert(at, Backlog { receiver, ..Backlog::default() });
            at
        });
        &mut self.backlogs[at]
    }

    pub(super) fn has_backlog_for(&self, receiver: u32) -> bool {
        self.position(receiver).is_ok_and(|at| !self.backlogs[at].is_empty())
    }

    pub(super) fn has_backlog(&self) -> bool {
        // From the back, because receivers are mostly served from the front.
        self.backlogs.iter().rev().any(|backlog| !backlog.is_empty())
    }

    pub(super) fn is_idle(&self) -> bool {
        self.outstanding == 0 && !self.has_backlog()
    }

    pub(super) fn note_move(&mut self) {
        self.backlogs.iter_mut().for_each(|backlog| backlog.moved_after = self.series.passed);
    }

    /// Gives up the backlog of a lone receiver if it says nothing, as between a heartbeat's fires.
    pub(super) fn take_idle_backlog(&mut self) -> Option<Vec<Backlog>> {
        let is_idle =
            |it: &Backlog| it.is_empty() && it.sent.is_none() && it.waiting.skipped.count == 0;
        matches!(&self.backlogs[..], [only] if is_idle(only))
            .then(|| std::mem::take(&mut self.backlogs))
    }

    /// If it has no backlog, takes one that another timer gave up, which saves two allocations.
    pub(super) fn borrow_backlog(&mut self, receiver: u32, spare: &mut Vec<Vec<Backlog>>) {
        if self.backlogs.is_empty()
            && let Some(mut backlogs) = spare.pop()
        {
            let waiting = std::mem::take(&mut backlogs[0].waiting);
            backlogs[0] = Backlog { receiver, waiting, ..Backlog::default() };
            self.backlogs = backlogs;
        }
    }
}
