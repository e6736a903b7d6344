//! All of one actor's own timers, and the wake-ups for the earliest.
//!
//! Invariant: while no timer runs, each wake-up is no later than its table's first deadline.

use std::{
    cell::RefCell,
    num::NonZero,
    task::{Context, Poll, Waker},
    time::Duration,
};

use actix::Actor;

use super::{key::OwnKey, table::OwnTable, timer::OwnTimer};
use crate::{
    actor::{Due, Timers},
    clock::Clock,
    error::Error,
    id::KeyTypes,
    schedule::{Base, Deadline},
    wait::wakeup::Wakeup,
};

/// A closure. One that captures nothing takes no memory, whether it runs once or often.
pub(super) type TimerAction<A> = Box<dyn Invoke<A>>;

pub(super) trait Invoke<A: Actor> {
    /// Returns itself if it can run again.
    fn run(self: Box<Self>, actor: &mut A, ctx: &mut A::Context) -> Option<TimerAction<A>>;
}

/// The timers on one clock.
pub(super) struct ClockTimers<A: Actor> {
    wakeup: Wakeup,
    pub(super) table: OwnTable<TimerAction<A>>,
}

pub(super) struct TimersState<A: Actor> {
    /// For the clock that delays are counted on.
    delays: ClockTimers<A>,
    rare: Option<Box<Rare<A>>>,
    pub(super) runners: RunnerCounts,
    /// When a wake-up went off, until all that was due then has run. What comes due meanwhile
    /// waits for the next, so that slow intervals cannot keep the thread for ever.
    pub(super) woken_at: Option<NonZero<u64>>,
    pub(super) key_types: KeyTypes,
}

struct Rare<A: Actor> {
    other_clocks: Vec<(Base, ClockTimers<A>)>,
    /// The last correction of the wall clock that its timers have followed.
    corrected_at: u64,
}

/// What the runners in the actor's context tell each other.
#[derive(Debug, Default)]
pub(super) struct RunnerCounts {
    pub(super) has_active: bool,
    /// The active one has run a timer, so its handle may be known.
    pub(super) has_run: bool,
    pub(super) standing_by: u16,
    /// One has been spawned since the active one was last polled.
    pub(super) is_new: bool,
    /// Timers that have run since the mailbox's turn.
    pub(super) runs: u8,
}

impl<A: Actor> ClockTimers<A> {
    fn new(timers: Timers) -> Self {
        ClockTimers { wakeup: Wakeup::new(timers, Due::NEVER), table: OwnTable::default() }
    }

    pub(super) fn is_set(&self) -> bool {
        self.wakeup.is_set()
    }

    /// See [`Table::edit`].
    pub(super) fn edit<R>(
        &mut self,
        number: u64,
        edit: impl FnOnce(&mut OwnTimer<TimerAction<A>>, &Clock) -> R,
    ) -> Option<R> {
        self.table.edit(number, |timer| edit(timer, self.wakeup.timers().clock()))
    }

    /// Restores the invariant. `now` is a recent time, which tells how long the wait is.
    pub(super) fn follow_first(&mut self, base: Base, now: u64) {
        let Some(first) = self.table.first() else {
            // The runners must be polled, so that they end and the actor can stop.
            self.wakeup.cancel().into_iter().for_each(Waker::wake);
            return self.wakeup.reset(Due::NEVER);
        };
        if first.deadline != self.wakeup.due().deadline {
            let (ahead, waits) = (first.deadline.saturating_sub(now), self.wakeup.timers().waits());
            let due = waits.due(base, first.deadline, ahead.max(first.period));
            self.wakeup.reset_lazily(due.or_correction(), ahead);
        }
    }

    fn poll(&mut self, cx: &Context<'_>) -> Poll<()> {
        if self.table.len() == 0 { Poll::Pending } else { self.wakeup.poll(cx) }
    }
}

impl<A: Actor> Rare<A> {
    /// If the wall clock has been corrected, has calendar schedules go on from the new time.
    fn follow_correction(&mut self) {
        let Some((_, queue)) = self.other_clocks.iter_mut().find(|it| it.0 == Base::Wall) else {
            return;
        };
        let timers = queue.wakeup.timers();
        if timers.waits().corrected_at() > self.corrected_at {
            self.corrected_at = timers.waits().corrected_at();
            let now = timers.clock().on(Base::Wall);
            for number in queue.table.numbers() {
                queue.table.edit(number, |timer| timer.rewind(now));
            }
            queue.follow_first(Base::Wall, now);
        }
    }
}

impl<A: Actor> TimersState<A> {
    pub(super) fn new(timers: Timers) -> Self {
        TimersState {
            delays: ClockTimers::new(timers),
            rare: None,
            runners: RunnerCounts::default(),
            woken_at: None,
            key_types: KeyTypes::default(),
        }
    }

    pub(super) fn timers(&self) -> &Timers {
        self.delays.wakeup.timers()
    }

    fn rare(&mut self) -> &mut Rare<A> {
        let corrected_at = self.timers().waits().corrected_at();
        self.rare.get_or_insert_with(|| Box::new(Rare { other_clocks: Vec::new(), corrected_at }))
    }

    fn other_clocks(&self) -> &[(Base, ClockTimers<A>)] {
        self.rare.as_ref().map_or(&[], |rare| &rare.other_clocks)
    }

    /// The first answer from any queue.
    fn ask<'a, R>(
        &'a self,
        mut ask: impl FnMut(Base, &'a ClockTimers<A>) -> Option<R>,
    ) -> Option<R> {
        ask(self.timers().clock().delays(), &self.delays)
            .or_else(|| self.other_clocks().iter().find_map(|(base, queue)| ask(*base, queue)))
    }

    pub(super) fn for_each_queue(&mut self, mut edit: impl FnMut(Base, &mut ClockTimers<A>)) {
        edit(self.timers().clock().delays(), &mut self.delays);
        if let Some(rare) = &mut self.rare {
            rare.other_clocks.iter_mut().for_each(|(base, queue)| edit(*base, queue));
        }
    }

    pub(super) fn queue(&mut self, base: Base) -> &mut ClockTimers<A> {
        if base == self.timers().clock().delays() {
            &mut self.delays
        } else {
            self.other_queue(base)
        }
    }

    #[cold]
    fn other_queue(&mut self, base: Base) -> &mut ClockTimers<A> {
        let timers = self.timers().clone();
        let others = &mut self.rare().other_clocks;
        let at = others.iter().position(|other| other.0 == base).unwrap_or_else(|| {
            others.push((base, ClockTimers::new(timers)));
            others.len() - 1
        });
        &mut others[at].1
    }

    pub(super) fn len(&self) -> usize {
        self.other_clocks().iter().fold(self.delays.table.len(), |len, it| len + it.1.table.len())
    }

    pub(super) fn find(&self, key: &OwnKey) -> Option<(Base, u64)> {
        self.ask(|base, queue| Some((base, queue.table.find(key)?)))
    }

    fn get(&self, number: u64) -> Option<(Base, &OwnTimer<TimerAction<A>>)> {
        self.ask(|base, queue| Some((base, queue.table.get(number)?)))
    }

    pub(super) fn remove(&mut self, number: u64) -> Option<OwnTimer<TimerAction<A>>> {
        let (base, now) =
            self.get(number).map(|(base, _)| (base, self.timers().clock().on(base)))?;
        let queue = self.queue(base);
        queue.table.remove(number).inspect(|_| queue.follow_first(base, now))
    }

    pub(super) fn cancel(cell: &RefCell<Self>, number: Option<u64>) -> bool {
        let cancelled = number.and_then(|number| cell.borrow_mut().remove(number));
        cancelled.is_some()
    }

    pub(super) fn move_to(
        cell: &RefCell<Self>,
        number: Option<u64>,
        to: Deadline,
        only_later: bool,
    ) -> Result<(), Error> {
        let mut state = cell.borrow_mut();
        let found = number.and_then(|number| state.get(number));
        let (base, number) =
            found.map(|(base, timer)| (base, timer.number.get())).ok_or(Error::Gone)?;
        let (at, now) = state.timers().clock().resolve_on(base, to)?;
        let queue = state.queue(base);
        let goes_on =
            queue.table.edit(number, |timer| timer.move_to(at, only_later, to.counted_from(now)));
        let ended = if goes_on == Some(false) { queue.table.remove(number) } else { None };
        queue.follow_first(base, now);
        drop((state, ended));
        Ok(())
    }

    pub(super) fn remaining(&self, number: u64) -> Option<Duration> {
        let (base, timer) = self.get(number)?;
        Some(Duration::from_nanos(timer.deadline.saturating_sub(self.timers().clock().on(base))))
    }

    /// Takes every timer out.
    pub(super) fn clear(&mut self) -> Vec<OwnTable<TimerAction<A>>> {
        let mut tables = Vec::new();
        self.for_each_queue(|base, queue| {
            tables.extend(Some(std::mem::take(&mut queue.table)).filter(|table| table.len() > 0));
            queue.follow_first(base, 0);
        });
        tables
    }

    /// The timer that has been due for longest, given the time on each clock.
    pub(super) fn first_due(&self, now: &[u64; 3]) -> Option<(Base, &OwnTimer<TimerAction<A>>)> {
        let late = |base: Base, timer: &OwnTimer<_>| now[base as usize].checked_sub(timer.deadline);
        let base = self.timers().clock().delays();
        let mut first = self.delays.table.first().map(|timer| (base, timer));
        for (base, queue) in self.other_clocks() {
            let most = first.and_then(|(base, timer)| late(base, timer));
            first = queue
                .table
                .first()
                .filter(|it| late(*base, it) > most)
                .map(|it| (*base, it))
                .or(first);
        }
        first.filter(|&(base, timer)| late(base, timer).is_some())
    }

    /// The time on each clock that it uses.
    pub(super) fn read_clocks(&self) -> [u64; 3] {
        let clock = self.timers().clock();
        if self.other_clocks().is_empty() {
            [clock.on(clock.delays()); 3]
        } else {
            clock.now().nanos
        }
    }

    /// Ready when any wake-up goes off.
    pub(super) fn poll(&mut self, cx: &Context<'_>) -> Poll<()> {
        match (self.delays.poll(cx), &mut self.rare) {
            (Poll::Pending, Some(rare)) => {
                rare.follow_correction();
                let mut others = rare.other_clocks.iter_mut().map(|(_, queue)| queue.poll(cx));
                others.find(Poll::is_ready).unwrap_or(Poll::Pending)
            }
            (polled, _) => polled,
        }
    }
}
