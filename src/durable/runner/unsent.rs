//! What the store has yet to be told of the claims that this replica holds.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

use foldhash::fast::FixedState;

use super::held::{Held, Update};
use crate::{
    durable::{
        format::{JobKey, MOST_WEIGHT},
        model::LeaseStatus,
        transaction::Op,
    },
    schedule::time::earlier,
};

/// The pause before an update of a job that was busy is sent again.
const RELOCK: Duration = Duration::from_millis(25);

/// By token. Its order is the same in each run of a simulation.
pub(super) type HeldClaims = HashMap<i64, Held, FixedState>;

#[derive(Default)]
pub(super) struct Unsent {
    /// The claims that have an update due, oldest first.
    due: VecDeque<i64>,
    /// The updates that are due later, and when.
    later: Vec<(i64, Update)>,
    later_at: Option<Instant>,
    /// One of those met a lock.
    has_met_lock: bool,
    /// A call of this process has committed since updates were last sent.
    has_unlocked: bool,
}

impl Unsent {
    pub(super) fn len(&self) -> usize {
        self.due.len()
    }

    pub(super) fn add(&mut self, token: i64, held: &mut Held, update: Update) {
        if held.due.is_none() {
            self.due.push_back(token);
        }
        held.due = held.due.max(Some(update));
    }

    /// It goes by this time, or sooner with others that are due later.
    pub(super) fn add_by(&mut self, token: i64, update: Update, at: Instant) {
        self.later.push((token, update));
        self.later_at = earlier(self.later_at, Some(at));
    }

    pub(super) fn add_all(&mut self, claims: &mut HeldClaims, update: Update) {
        let needs_it = |held: &Held| match update {
            Update::Lease => held.status != LeaseStatus::Lost,
            _ => held.is_running(),
        };
        for (&token, held) in claims.iter_mut().filter(|(_, held)| needs_it(held)) {
            self.add(token, held, update);
        }
    }

    /// The ops for up to `most` claims. A claim that another transaction has an op on waits for its answer.
    pub(super) fn take(
        &mut self,
        claims: &mut HeldClaims,
        most: usize,
        now: Instant,
    ) -> Vec<(JobKey, Op)> {
        self.has_unlocked = false;
        if self.later_at.take_if(|at| *at <= now).is_some() {
            self.has_met_lock = false;
            for (token, update) in std::mem::take(&mut self.later) {
                claims.get_mut(&token).into_iter().for_each(|held| self.add(token, held, update));
            }
        }
        let mut ops = Vec::with_capacity(self.due.len().min(most));
        let mut weight = 0;
        self.due.retain(|&token| match claims.get_mut(&token) {
            Some(held) if held.sent.is_some() || ops.len() >= most || weight >= MOST_WEIGHT => true,
            held => {
                let before = ops.len();
                held.into_iter().for_each(|held| held.send(token, now, &mut ops));
                weight += ops[before..].iter().map(|(_, op)| op.weight()).sum::<usize>();
                false
            }
        });
        ops
    }

    /// When there is something to send. `now` is any time that has come.
    pub(super) fn due_at(&self, claims: &HeldClaims, now: Instant) -> Option<Instant> {
        let can_send = |token| claims.get(token).is_none_or(|held: &Held| held.sent.is_none());
        if self.due.iter().any(can_send) { Some(now) } else { self.later_at }
    }

    /// The job of an update was busy, and the update changed nothing.
    pub(super) fn was_busy(&mut self, token: i64, update: Update, now: Instant) {
        self.has_met_lock = true;
        self.add_by(token, update, if self.has_unlocked { now } else { now + RELOCK });
    }

    /// A call of this process has committed, and it may have held the lock that an update met.
    pub(super) fn unlocked(&mut self, now: Instant) {
        self.has_unlocked = true;
        self.later_at = earlier(self.later_at, self.has_met_lock.then_some(now));
    }
}
