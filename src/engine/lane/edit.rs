//! Scheduling, cancelling, moving and pausing timers.

use super::{Debris, End, Lane};
use crate::{
    Deadline, Error,
    engine::{
        Key, LaneId, Revoked, TimerId,
        deadlines::Deadlines,
        receivers::Role,
        series_state::SeriesState,
        table::{NONE, State, Table, flag},
    },
    schedule::{Base, Now, Plan, Series},
};

/// What a [`Cancel`](crate::Cancel) found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum CancelOutcome {
    /// The timer is cancelled, and no receiver will see another fire of it. A one-shot has reached
    /// nobody, apart from failed attempts whose retry was waiting.
    Cancelled,
    /// The timer is cancelled, but a fire was already sent. It may still be handled, or for a
    /// one-shot may have been.
    FireSent,
    /// The timer is cancelled, but a worker is running its job. The job sees
    /// [`Fired::is_cancelled`](crate::Fired::is_cancelled), and is not retried.
    Running,
    /// There is no such timer: it has ended, was cancelled before, or never existed.
    Gone,
}

/// A request that passed every check. Inserting it cannot fail.
pub(crate) struct Admitted {
    deadline: (Base, u64),
    priority: i8,
    series: Option<Box<SeriesState>>,
    pub(in crate::engine) replaces: Option<u32>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Change {
    Reschedule(Deadline),
    Postpone(Deadline),
    Pause,
    Resume,
}

impl Lane {
    #[inline(always)]
    pub(in crate::engine) fn admit(
        &self,
        plan: Plan,
        owner: u32,
        key: Option<&Key>,
        now: &Now,
    ) -> Result<Admitted, Error> {
        let (local, priority) = (self.local(now), plan.priority);
        let replaces = key.map_or(Ok(None), |key| self.table.find(owner, key))?;
        if let (Some(first), None) = (plan.first, &plan.options) {
            let deadline = local.resolve(first)?;
            if deadline.0 != Base::Wall {
                return Ok(Admitted { deadline, priority, series: None, replaces });
            }
        }
        let (deadline, series) = self.admit_series(plan, now)?;
        Ok(Admitted { deadline, priority, series: Some(series), replaces })
    }

    fn admit_series(
        &self,
        plan: Plan,
        now: &Now,
    ) -> Result<((Base, u64), Box<SeriesState>), Error> {
        let series = Series::start(plan, &self.local(now))?;
        let deadline = (series.base, series.deadline().ok_or(Error::NeverDue)?);
        Ok((deadline, Box::new(SeriesState::new(series))))
    }

    #[inline(always)]
    pub(in crate::engine) fn insert<T: 'static>(
        &mut self,
        admitted: Admitted,
        owner: u32,
        key: Option<Key>,
        payload: T,
        now: &Now,
    ) -> TimerId {
        let index = self.insert_entry(admitted, owner, key, now);
        self.table.payloads.typed().put(index, payload);
        self.timer_id(index)
    }

    #[inline(always)]
    fn insert_entry(&mut self, admitted: Admitted, owner: u32, key: Option<Key>, now: &Now) -> u32 {
        let index = self.table.allocate(admitted.priority);
        self.counts.accepted += 1;
        if owner != NONE {
            self.own(index, owner);
        }
        if let Some(old) = admitted.replaces {
            self.cancel(old);
        }
        if let Some(key) = key {
            if self.key_type.is_none() && owner == NONE {
                self.key_type = Some(key.type_name());
            }
            self.table.set_key(index, owner, key);
        }
        if let Some(state) = admitted.series {
            self.attach(index, state);
        }
        self.arm(index, admitted.deadline, &self.local(now));
        index
    }

    fn attach(&mut self, index: u32, state: Box<SeriesState>) {
        self.table.entries[index].flags |= flag::SERIES;
        self.table.series.put(index, state);
    }

    #[inline(always)]
    pub(super) fn arm(&mut self, index: u32, deadline: (Base, u64), local: &Now) {
        self.deadlines.arm(&mut self.table.entries[index], index, deadline, local.on(deadline.0));
    }

    #[inline]
    pub(in crate::engine) fn cancel(&mut self, index: u32) -> CancelOutcome {
        let entry = &self.table.entries[index];
        if entry.state() != State::Armed || entry.has(flag::SERIES) {
            return self.cancel_under_way(index);
        }
        self.deadlines.disarm(&mut self.table.entries, index);
        self.end(index, End::Cancelled);
        CancelOutcome::Cancelled
    }

    #[inline(never)]
    fn cancel_under_way(&mut self, index: u32) -> CancelOutcome {
        let sent = self.table.entries[index].has(flag::SENT);
        let outcome = if sent { self.recall(index) } else { CancelOutcome::Cancelled };
        self.withdraw(index);
        self.end(index, End::Cancelled);
        outcome
    }

    /// Takes back what can be taken back of a timer that has sent a fire.
    fn recall(&mut self, index: u32) -> CancelOutcome {
        let revoked = self.revoke(Some(self.timer_id(index)));
        let state = self.table.series.get(index);
        let in_a_mailbox = match state {
            Some(state) => state.fires_out > 0,
            None => {
                let mut receivers = self.audience.iter().map(|&seat| &self.receivers[seat]);
                receivers.any(|receiver| !receiver.is_pool && receiver.outstanding > 0)
            }
        };
        // A one-shot that reached anybody has fired, even if their answer is still on its way.
        let has_fired = !state.is_some_and(|state| state.series.repeats())
            && (revoked == Revoked::Nothing || self.table.entries[index].has(flag::HANDLED));
        match revoked {
            Revoked::Running => CancelOutcome::Running,
            _ if in_a_mailbox || has_fired => CancelOutcome::FireSent,
            _ => CancelOutcome::Cancelled,
        }
    }

    fn revoke(&mut self, timer: Option<TimerId>) -> Revoked {
        let mut furthest = Revoked::Nothing;
        for &seat in &self.audience {
            if let Some(outlet) = &mut self.receivers[seat].outlet {
                furthest = furthest.max(outlet.revoke(timer));
            }
        }
        furthest
    }

    /// Cancels every timer of a topic in constant time, by starting over under a new id.
    pub(in crate::engine) fn cancel_all(&mut self) -> Debris {
        self.revoke(None);
        self.counts.cancelled += self.table.len as u64;
        self.id = LaneId::fresh(self.id.index());
        (self.collecting, self.preparing) = (None, false);
        let (table, deadlines) =
            (Table::new(self.table.payloads.empty_twin()), Deadlines::new(self.deadlines.geometry));
        let mut queues = Vec::new();
        for &seat in &self.audience {
            queues.push(std::mem::take(&mut self.receivers[seat].ready));
            if self.receivers[seat].role == Role::Closed {
                self.receivers.list(seat);
            }
        }
        Debris {
            table: std::mem::replace(&mut self.table, table),
            deadlines: std::mem::replace(&mut self.deadlines, deadlines),
            queues,
        }
    }

    #[inline]
    pub(in crate::engine) fn change(
        &mut self,
        index: u32,
        change: Change,
        now: &Now,
    ) -> Result<(), Error> {
        let local = self.local(now);
        match change {
            Change::Postpone(to) => self.postpone(index, to, &local),
            Change::Reschedule(to) => self.reschedule(index, to, &local),
            Change::Pause => self.pause(index, &local),
            Change::Resume => {
                self.resume(index, &local);
                Ok(())
            }
        }
    }

    #[inline]
    fn postpone(&mut self, index: u32, to: Deadline, local: &Now) -> Result<(), Error> {
        let entry = &mut self.table.entries[index];
        let base = entry.base();
        let deadline = local.resolve_on(base, to)?;
        if entry.state() == State::Armed && !entry.has(flag::SERIES) {
            // The wheel files it again when its old slot comes up.
            if deadline > entry.deadline {
                entry.deadline = deadline;
                self.table.renumber(index);
            }
            return Ok(());
        }
        self.check_movable(index)?;
        match self.next_deadline(index, local) {
            Some(current) if deadline <= current => {}
            _ => self.move_to(index, (base, deadline), local),
        }
        Ok(())
    }

    fn reschedule(&mut self, index: u32, to: Deadline, local: &Now) -> Result<(), Error> {
        let deadline = match self.table.series.get(index).filter(|state| state.series.repeats()) {
            Some(state) => (state.series.base, local.resolve_on(state.series.base, to)?),
            None => local.resolve(to)?,
        };
        self.check_movable(index)?;
        if deadline.0 == Base::Wall && !self.table.entries[index].has(flag::SERIES) {
            let series = Series::start(Plan::once(to), local)?;
            self.take_back(index);
            self.attach(index, Box::new(SeriesState::new(series)));
        }
        self.move_to(index, deadline, local);
        Ok(())
    }

    /// A timer that has sent its last fire cannot be given another, or it would fire twice.
    fn check_movable(&self, index: u32) -> Result<(), Error> {
        let entry = &self.table.entries[index];
        let spent = match self.table.series.get(index).filter(|state| state.series.repeats()) {
            Some(state) => entry.state() == State::Due && !state.series.awaits_finish(),
            None => entry.has(flag::SENT),
        };
        if spent { Err(Error::Gone) } else { Ok(()) }
    }

    /// The next deadline on the timer's own clock. For a paused timer: if it were resumed now.
    pub(super) fn next_deadline(&self, index: u32, local: &Now) -> Option<u64> {
        let entry = &self.table.entries[index];
        match entry.state() {
            State::Paused if entry.base() != Base::Wall => {
                Some(local.on(entry.base()).saturating_add(entry.deadline))
            }
            State::Armed | State::Paused => Some(entry.deadline),
            State::Due if !entry.has(flag::SERIES) => {
                Some(local.convert(entry.deadline, Base::Monotonic, entry.base()))
            }
            _ => self
                .table
                .series
                .get(index)
                .filter(|state| !state.series.repeats())
                .map(|_| entry.deadline),
        }
    }

    /// Takes a timer's next fire out of the wheel or the queues. A repeating timer keeps the
    /// fires it already owes.
    fn take_back(&mut self, index: u32) {
        if !self.table.series.get(index).is_some_and(|state| state.series.repeats()) {
            self.withdraw(index);
        } else if self.table.entries[index].state() == State::Armed {
            self.deadlines.disarm(&mut self.table.entries, index);
        }
        if self.table.entries[index].state() == State::Armed {
            self.table.entries[index].set_state(State::Due);
        }
    }

    /// Moves the next fire. A paused timer stays paused, with that much time remaining.
    fn move_to(&mut self, index: u32, (base, deadline): (Base, u64), local: &Now) {
        let mut paused = self.table.entries[index].state() == State::Paused;
        self.take_back(index);
        self.table.renumber(index);
        if let Some(state) = self.table.series.get_mut(index) {
            state.series.base = base;
            state.series.move_to(deadline);
            paused |= std::mem::take(&mut state.paused);
        }
        match paused {
            true => self.park(index, (base, deadline), local),
            false => self.arm(index, (base, deadline), local),
        }
    }

    pub(super) fn park(&mut self, index: u32, (base, deadline): (Base, u64), local: &Now) {
        let entry = &mut self.table.entries[index];
        entry.deadline =
            if base == Base::Wall { deadline } else { deadline.saturating_sub(local.on(base)) };
        entry.set_base(base);
        entry.set_state(State::Paused);
    }

    fn pause(&mut self, index: u32, local: &Now) -> Result<(), Error> {
        self.check_movable(index)?;
        match self.next_deadline(index, local) {
            Some(deadline) => {
                self.take_back(index);
                self.park(index, (self.table.entries[index].base(), deadline), local);
            }
            None => {
                self.table.series.get_mut(index).into_iter().for_each(|state| state.paused = true)
            }
        }
        Ok(())
    }

    fn resume(&mut self, index: u32, local: &Now) {
        let entry = self.table.entries[index];
        let deadline = self.next_deadline(index, local).filter(|_| entry.state() == State::Paused);
        if let Some(state) = self.table.series.get_mut(index) {
            state.paused = false;
            if let Some(deadline) =
                deadline.filter(|&deadline| Some(deadline) != state.series.deadline())
            {
                state.series.move_to(deadline);
            }
        }
        if let Some(deadline) = deadline {
            self.arm(index, (entry.base(), deadline), local);
        }
    }
}
