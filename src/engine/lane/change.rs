//! Moving and pausing timers.

use super::Lane;
use crate::{
    engine::table::{EntryState, flag},
    error::Error,
    schedule::{Base, Deadline, Now},
};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Change {
    Reschedule(Deadline),
    Postpone(Deadline),
    Pause,
    Resume,
}

impl Lane {
    #[inline(always)]
    pub(in crate::engine) fn change(
        &mut self,
        index: u32,
        change: Change,
        now: &Now,
    ) -> Result<(), Error> {
        match change {
            Change::Postpone(to) => self.postpone(index, to, now),
            Change::Reschedule(to) => {
                self.recalling(index, now, |lane, local| lane.reschedule(index, to, None, local))
            }
            Change::Pause => self.recalling(index, now, |lane, local| lane.pause(index, local)),
            Change::Resume => {
                self.resume(index, &self.local(now));
                Ok(())
            }
        }
    }

    /// Makes a change, and if that succeeds takes back the fires from before it that can be.
    #[inline(never)]
    fn recalling(
        &mut self,
        index: u32,
        now: &Now,
        change: impl FnOnce(&mut Self, &Now) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let local = self.local(now);
        change(self, &local).map(|()| self.recall_series(index, &local))
    }

    #[inline(always)]
    fn postpone(&mut self, index: u32, to: Deadline, now: &Now) -> Result<(), Error> {
        let (base, deadline) = self.local(now).resolve(to)?;
        let entry = &mut self.table.entries[index];
        if entry.state() != EntryState::Armed
            || entry.has(flag::SERIES)
            || entry.base() != base
            || base == Base::Wall
        {
            return self
                .recalling(index, now, |lane, local| lane.postpone_by_moving(index, to, local));
        }
        // The wheel files it again when its old slot comes up.
        if deadline > entry.deadline {
            entry.deadline = deadline;
            self.table.renumber(index);
        }
        Ok(())
    }

    fn postpone_by_moving(&mut self, index: u32, to: Deadline, local: &Now) -> Result<(), Error> {
        let deadline = local.resolve_on(self.table.entries[index].base(), to)?;
        self.check_movable(index)?;
        match (self.next_deadline(index, local), self.table.series.get_mut(index)) {
            (Some(current), None) if deadline <= current => {}
            (Some(current), Some(state)) if state.series.is_ahead_of(deadline, current) => {}
            (None, Some(state)) => state.series.not_before = state.series.not_before.max(deadline),
            (current, _) => return self.reschedule(index, to, current, local),
        }
        Ok(())
    }

    /// `least` is the earliest that its jitter may put it, on the clock that it is on.
    fn reschedule(
        &mut self,
        index: u32,
        to: Deadline,
        least: Option<u64>,
        local: &Now,
    ) -> Result<(), Error> {
        let deadline = match self.table.repeating(index) {
            Some(state) => (state.series.base, local.resolve_on(state.series.base, to)?),
            None => local.resolve(to)?,
        };
        self.check_movable(index)?;
        let old_base = self.table.entries[index].base();
        let least = least.map_or(0, |least| local.convert(least, old_base, deadline.0));
        self.move_to(index, deadline, least, local);
        if let Some(state) = self.table.series.get_mut(index) {
            state.series.counted_from = to.counted_from(local.on(deadline.0));
        }
        Ok(())
    }

    /// A timer that has sent its last fire cannot be given another, or it would fire twice.
    fn check_movable(&self, index: u32) -> Result<(), Error> {
        let entry = &self.table.entries[index];
        let spent = match self.table.repeating(index) {
            Some(state) => entry.state() == EntryState::Due && !state.series.awaits_finish(),
            None => entry.has(flag::SENT),
        };
        if spent { Err(Error::Gone) } else { Ok(()) }
    }

    /// The next deadline on the timer's own clock. For a paused timer: if it were resumed now.
    pub(super) fn next_deadline(&self, index: u32, local: &Now) -> Option<u64> {
        let entry = &self.table.entries[index];
        match entry.state() {
            EntryState::Paused if entry.base() != Base::Wall => {
                Some(local.on(entry.base()).saturating_add(entry.deadline))
            }
            EntryState::Armed | EntryState::Paused => Some(entry.deadline),
            EntryState::Due if !entry.has(flag::SERIES) => {
                let on_its_clock = local.convert(entry.deadline, Base::Monotonic, entry.base());
                self.due_time(index).or(Some(on_its_clock))
            }
            EntryState::Due if self.table.repeating(index).is_none() => Some(entry.deadline),
            EntryState::Due | EntryState::Free => None,
        }
    }

    /// Takes a timer's next fire out of the wheel or the queues. A repeating timer keeps the
    /// fires that are already due.
    fn take_back(&mut self, index: u32) {
        if self.table.repeating(index).is_none() {
            self.withdraw(index);
        } else if self.table.entries[index].state() == EntryState::Armed {
            self.disarm(index);
        }
        if self.table.entries[index].state() == EntryState::Armed {
            self.table.entries[index].set_state(EntryState::Due);
        }
    }

    /// Moves the next fire. A paused timer stays paused, with that much time remaining.
    fn move_to(&mut self, index: u32, (base, mut deadline): (Base, u64), least: u64, local: &Now) {
        let mut paused = self.table.entries[index].state() == EntryState::Paused;
        self.take_back(index);
        self.table.renumber(index);
        if let Some(state) = self.table.series.get_mut(index) {
            state.series.base = base;
            state.note_move();
            state.series.move_to(deadline, least);
            deadline = deadline.saturating_add(state.series.drawn);
            paused |= std::mem::take(&mut state.paused);
        }
        match paused {
            true => self.park(index, (base, deadline), local),
            false => self.arm_again(index, (base, deadline), local),
        }
    }

    /// Arms a timer that was moved or paused, unless that took it past its end.
    fn arm_again(&mut self, index: u32, deadline: (Base, u64), local: &Now) {
        match self.table.series.get_mut(index).filter(|state| state.series.is_past_end()) {
            Some(state) => state.series.stop(),
            None => return self.arm(index, deadline, local),
        }
        let entry = &mut self.table.entries[index];
        entry.set_state(EntryState::Due);
        // It has run its course, and nothing was lost.
        entry.flags |= flag::HANDLED;
        self.settle_series(index, local);
    }

    pub(super) fn park(&mut self, index: u32, (base, deadline): (Base, u64), local: &Now) {
        let entry = &mut self.table.entries[index];
        entry.deadline =
            if base == Base::Wall { deadline } else { deadline.saturating_sub(local.on(base)) };
        entry.set_base(base);
        entry.set_state(EntryState::Paused);
    }

    fn pause(&mut self, index: u32, local: &Now) -> Result<(), Error> {
        self.check_movable(index)?;
        self.table.series.get_mut(index).into_iter().for_each(|state| state.note_move());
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
        let deadline =
            self.next_deadline(index, local).filter(|_| entry.state() == EntryState::Paused);
        if let Some(state) = self.table.series.get_mut(index) {
            state.paused = false;
            deadline.inspect(|&deadline| state.series.resume_at(deadline));
        }
        if let Some(deadline) = deadline {
            self.arm_again(index, (entry.base(), deadline), local);
        }
    }
}
