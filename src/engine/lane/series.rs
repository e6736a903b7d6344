//! Delivery of timers with a series: a backlog for each receiver, overlap, and fixed delays.
//!
//! What is under way is counted by identity and not by receiver, so one that takes another's place
//! still waits for the fires which that has not finished.

use std::{num::NonZero, time::Instant};

use super::{End, Lane};
use crate::{
    engine::{
        column::NONE,
        ready::Rank,
        receivers::{Role, SPARES},
        sink::{Detail, Fire},
        table::{EntryState, flag},
    },
    error::Error,
    id::TimerId,
    job::may_start,
    schedule::{Base, Now, Occurrence, Overlap, Series, time::timestamp},
};

impl Lane {
    fn is_under_way(&self, id: TimerId, identity: usize) -> bool {
        self.under_way.as_ref().is_some_and(|counts| counts.contains_key(&(id, identity)))
    }

    /// Returns whether that was the last fire which something may be waiting for.
    pub(super) fn end_under_way(&mut self, id: TimerId, receiver: u32) -> bool {
        let Some(counts) = &mut self.under_way else { return false };
        let key = (id, self.receivers[receiver].identity);
        let Some(count) = counts.get_mut(&key) else { return false };
        *count -= 1;
        *count == 0 && counts.remove(&key).is_some()
    }

    /// Adds what has come due to each receiver's backlog, and arms the next occurrence.
    pub(super) fn queue_series(&mut self, rank: Rank, local: &Now, due: &mut Vec<Occurrence>) {
        let (id, owner) = (self.timer_id(rank.index), [self.table.owner(rank.index)]);
        let Some(state) = self.table.series.get_mut(rank.index) else { return };
        let (base, missed) = (state.series.base, state.series.options.missed);
        state.series.take_due(local.on(base), due);
        let mut most = 0;
        for &receiver in if owner[0] == NONE { &self.subscribers[..] } else { &owner } {
            let record = &self.receivers[receiver];
            if due.is_empty() || owner[0] == NONE && record.role == Role::Closed {
                continue;
            }
            let overlap = record.overlap(&state.series.options);
            let is_under_way =
                self.under_way.as_ref().is_some_and(|it| it.contains_key(&(id, record.identity)));
            if let Some(spare) = &mut self.receivers.spare {
                state.borrow_backlog(receiver, &mut spare.backlogs);
            }
            let (record, backlog) = (&mut self.receivers[receiver], state.backlog(receiver));
            let added = backlog.waiting.admit(due, missed, overlap, is_under_way);
            most = most.max(added);
            if let Some(sink) = record.sink.as_mut().filter(|_| added < due.len()) {
                sink.skipped(id, self.table.keys.get(rank.index), due.len() - added);
            }
            if backlog.queued.is_none() && !backlog.is_empty() {
                backlog.queued = Some(rank);
                self.receivers.enqueue(receiver, rank);
            }
        }
        state.series.spend(most as u64);
        match state.series.deadline() {
            Some(deadline) => self.arm(rank.index, (base, deadline), local),
            None => self.settle_series(rank.index, local),
        }
    }

    /// Gives a backlog a place in its receiver's ready queue, if it needs one.
    fn enqueue_backlog(&mut self, receiver: u32, index: u32, local: &Now) {
        let Some(state) = self.table.series.get_mut(index) else { return };
        let (base, backlog) = (state.series.base, state.backlog(receiver));
        if let (None, Some(next)) = (backlog.queued, backlog.waiting.occurrences.front()) {
            let deadline = local.convert(next.due, base, Base::Monotonic);
            let rank = *backlog.queued.insert(self.table.entries[index].rank(deadline, index));
            self.receivers.enqueue(receiver, rank);
        }
        let spare = self.receivers.spare.as_mut().filter(|spare| spare.backlogs.len() < SPARES);
        state
            .take_idle_backlog()
            .zip(spare)
            .into_iter()
            .for_each(|(idle, spare)| spare.backlogs.push(idle));
    }

    /// For a fire that has just left its ready queue. Returns whether it must wait for an earlier
    /// one, whose end queues it again.
    pub(super) fn hold_back(&mut self, receiver: u32, index: u32) -> bool {
        if !self.table.entries[index].has(flag::SERIES) {
            return false;
        }
        let record = &self.receivers[receiver];
        let is_under_way = self.is_under_way(self.timer_id(index), record.identity);
        self.table.series.get_mut(index).is_some_and(|state| {
            state.backlog(receiver).queued = None;
            !may_start(record.overlap(&state.series.options), is_under_way)
        })
    }

    /// Queues what has waited for a receiver's fire: its own backlog, or if it has gone, those of
    /// any that took its place.
    pub(super) fn release_held_back(&mut self, receiver: u32, index: u32, local: &Now) {
        let Some(state) = self.table.series.get_mut(index) else { return };
        state.backlog(receiver).sent = None;
        if self.receivers[receiver].role == Role::Open {
            return self.enqueue_backlog(receiver, index, local);
        }
        state.backlogs.retain(|backlog| self.receivers[backlog.receiver].role != Role::Vacant);
        let waiting = state.backlogs.iter().filter(|backlog| !backlog.is_empty());
        for receiver in Vec::from_iter(waiting.map(|backlog| backlog.receiver)) {
            self.enqueue_backlog(receiver, index, local);
        }
    }

    /// Takes the oldest fire in a receiver's backlog, and queues the next.
    pub(super) fn take_occurrence(
        &mut self,
        receiver: u32,
        rank: Rank,
        fire: &mut Fire,
        local: &Now,
    ) {
        let record = &self.receivers[receiver];
        let Some(state) = self.table.series.get_mut(rank.index) else { return };
        let overlap = record.overlap(&state.series.options);
        let backlog = state.backlog(receiver);
        let occurrence = backlog.waiting.occurrences.pop_front().expect("it was queued");
        backlog.sent =
            (overlap == Overlap::QueueOne || record.recalls).then(|| Box::new(occurrence));
        state.outstanding += 1;
        let is_counted = overlap != Overlap::Allow || self.pacer == NonZero::new(record.identity);
        if is_counted {
            let counts = self.under_way.get_or_insert_default();
            *counts.entry((fire.id, record.identity)).or_default() += 1;
        }
        let is_unarmed = state.series.next.is_none();
        fire.last = is_unarmed && !state.series.awaits_finish() && !state.has_backlog();
        fire.awaited = is_counted || is_unarmed && !fire.last;
        let is_endless = state.series.left.is_none() && state.series.options.until.is_none();
        fire.decides_end =
            is_unarmed || !is_endless && !self.table.entries[rank.index].has(flag::HANDLED);
        fire.occurrence = occurrence.number;
        (fire.due, fire.detail) = describe(&state.series, occurrence, local);
        self.counts.missed = self.counts.missed.saturating_add(occurrence.missed.count);
        self.enqueue_backlog(receiver, rank.index, local);
    }

    pub(super) fn stop_after_failure(&mut self, index: u32) {
        if let Some(state) =
            self.table.series.get_mut(index).filter(|state| state.series.options.stop_on_failure)
        {
            state.series.stop();
            self.withdraw(index);
            self.table.entries[index].set_state(EntryState::Due);
        }
    }

    pub(super) fn finish_series(
        &mut self,
        receiver: u32,
        index: u32,
        result: Result<(), Error>,
        local: &Now,
    ) {
        let Some(state) = self.table.series.get_mut(index) else { return };
        state.outstanding -= 1;
        let ends = state.is_idle() && state.series.next.is_none() && !state.series.awaits_finish();
        match result {
            Ok(()) => {
                self.table.entries[index].flags |= flag::HANDLED;
                if self.sets_the_pace(receiver, index) && self.start_delay(index, local) {
                    return;
                }
            }
            Err(error) if ends && !self.table.entries[index].has(flag::HANDLED) => {
                return self.end(index, End::Undeliverable(error));
            }
            Err(error) => self.report_lost_fire(index, error),
        }
        self.settle_series(index, local);
    }

    /// Whether a fixed delay starts now that this receiver has dealt with a fire. It waits for the
    /// pacer, but of the others only for the quickest, so that a stuck one holds up nobody.
    fn sets_the_pace(&self, receiver: u32, index: u32) -> bool {
        let Some(state) = self.table.series.get(index) else { return false };
        let is_busy = |pacer: NonZero<usize>| {
            self.is_under_way(self.timer_id(index), pacer.get())
                || self.receivers.find(pacer.get()).is_some_and(|it| state.has_backlog_for(it))
        };
        self.table.entries[index].state() == EntryState::Due
            && state.series.awaits_finish()
            && !state.has_backlog_for(receiver)
            && !self.pacer.is_some_and(is_busy)
    }

    /// Returns whether the series goes on.
    fn start_delay(&mut self, index: u32, local: &Now) -> bool {
        let Some(state) = self.table.series.get_mut(index) else { return false };
        let base = state.series.base;
        state.series.finished(local.on(base));
        let Some(deadline) = state.series.deadline() else { return false };
        match std::mem::take(&mut state.paused) {
            true => self.park(index, (base, deadline), local),
            false => self.arm(index, (base, deadline), local),
        }
        true
    }

    /// Once nothing of an unarmed series is left with receivers, starts its fixed delay or ends it.
    pub(super) fn settle_series(&mut self, index: u32, local: &Now) {
        let entry = self.table.entries[index];
        let Some(state) = self.table.series.get(index) else { return };
        let skipped = state.series.skipped.count;
        if entry.state() != EntryState::Due || !state.is_idle() || self.start_delay(index, local) {
            return;
        }
        self.counts.missed = self.counts.missed.saturating_add(skipped);
        match entry.has(flag::HANDLED) || skipped > 0 {
            true => self.end(index, End::Completed),
            false => self.end(index, End::Undeliverable(Error::ReceiverStopped)),
        }
    }
}

/// An occurrence as the receiver is told it.
fn describe(
    series: &Series,
    occurrence: Occurrence,
    local: &Now,
) -> (Instant, Option<Box<Detail>>) {
    // The wall clock may have been set back since it was due.
    let instant =
        |at| local.instant_of(local.convert(at, series.base, Base::Monotonic)).min(local.instant);
    let time = |at| (series.base == Base::Wall).then(|| timestamp(at));
    let first_missed = (occurrence.missed.count > 0).then_some(occurrence.missed.first);
    let detail = Detail {
        trace: series.options.trace.clone(),
        due_time: time(occurrence.due),
        missed: occurrence.missed.count,
        first_missed: first_missed.map(instant),
        first_missed_time: first_missed.and_then(time),
        attempts: series.options.attempts,
    };
    let needed = detail.due_time.is_some()
        || detail.missed > 0
        || detail.attempts != Default::default()
        || detail.trace.is_some();
    (instant(occurrence.due), needed.then(|| Box::new(detail)))
}
