//! Files waits by deadline, and wakes them. Only the `TimerActor` has this.
//!
//! A place in the wheel is only a time by which to look at a cell. What is in the cell then decides:
//! it is woken, filed again for a later deadline, or forgotten.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    task::Waker,
    time::Duration,
};

use super::{
    cell::{Due, Found, WakeCause},
    changes::END,
    table::WaitTable,
};
use crate::{
    engine::{Deadlines, Rank, Ready},
    id::{Issuer, MAX_LANES, TimerId},
    observe::{Cursor, Lateness, Page, TimerInfo, TopicStats},
    panic::contain,
    schedule::{Base, Now},
    wheel::{Chunked, Entries, Geometry, prefetch, prefetch_address},
};

/// About how many cells each step of a turn touches.
const BUDGET: usize = 2048;
/// The most tasks woken in one turn, so that they run while they are still in the cache.
const WAKES: usize = 256;
/// How many cells, and then tasks, are loaded together.
const LOAD_AHEAD: usize = 32;

/// How much of a task is loaded before it is woken. A waker usually points to its start.
const TASK: usize = 512;

/// Where a cell is filed.
#[derive(Debug, Clone, Copy)]
struct Filing {
    deadline: u64,
    place: u32,
    /// The class in the low byte, and above it a number that keeps equal deadlines in order.
    order: u32,
}

impl Filing {
    const NOWHERE: Filing = Filing { deadline: 0, place: 0, order: Due::NEVER.class as u32 };

    fn due(&self) -> Due {
        Due { class: self.order as u8, deadline: self.deadline }
    }
}

impl Entries for Chunked<Filing> {
    fn deadline(&self, index: u32) -> u64 {
        self[index].deadline
    }

    fn set_place(&mut self, index: u32, place: u32) {
        self[index].place = place;
    }

    fn prefetch(&self, index: u32) {
        Chunked::prefetch(self, index);
    }
}

pub(crate) struct WaitWheel {
    table: Arc<WaitTable>,
    filings: Chunked<Filing>,
    /// For waits without slack, and with it.
    deadlines: [Deadlines; 2],
    filed: usize,
    order: u32,
    /// The rest of the list of changes, and the cells read from it so far, newest first.
    unread: u32,
    changed: Vec<u32>,
    /// The time up to which cells are being collected. None is woken until all of them are.
    collecting: Option<Now>,
    preparing: bool,
    /// Whether the last turn may have woken a task.
    pub(crate) has_woken: bool,
    expired: Vec<u32>,
    ranks: Vec<Rank>,
    ready: Ready,
    /// How many waits the last tick woke, and how many cells it found with nothing due.
    woken: usize,
    stale: usize,
    /// The next cell to check for a wait that was dropped or moved.
    sweep: u32,
    /// The next cell to look at, after the wall clock was corrected.
    rewinding: Option<u32>,
    issuer: Issuer,
    lateness: Option<Lateness>,
}

impl WaitWheel {
    pub(crate) fn new(table: Arc<WaitTable>, geometry: Geometry, record_lateness: bool) -> Self {
        WaitWheel {
            table,
            filings: Chunked::default(),
            deadlines: [Deadlines::new(geometry), Deadlines::new(geometry)],
            filed: 0,
            order: 0,
            unread: END,
            changed: Vec::new(),
            collecting: None,
            preparing: false,
            has_woken: false,
            expired: Vec::new(),
            ranks: Vec::new(),
            ready: Ready::default(),
            woken: 0,
            stale: 0,
            sweep: 0,
            rewinding: None,
            issuer: Issuer::detached(),
            lateness: record_lateness.then(Lateness::new),
        }
    }

    /// Files part of what has been announced. Returns whether there is more.
    pub(crate) fn take_changes(&mut self, now: &Now) -> bool {
        if self.changed.is_empty() {
            self.unread = self.table.changes.take();
        }
        for _ in 0..BUDGET {
            if self.unread != END {
                self.changed.push(self.unread);
                self.unread = self.table.cell(self.unread).next_changed.load(Relaxed);
            } else if let Some(index) = self.changed.pop() {
                let found = self.table.cell(index).take_change();
                self.refile(index, &found, now);
            } else {
                return false;
            }
        }
        true
    }

    fn refile(&mut self, index: u32, found: &Found, now: &Now) {
        while self.filings.len() <= index {
            self.filings.push(Filing::NOWHERE);
        }
        let old = self.filings[index];
        if let Some(base) = old.due().base() {
            let deadlines = &mut self.deadlines[usize::from(old.due().is_long())];
            deadlines.remove(index, (base, old.deadline), old.place, &mut self.filings);
            self.filings[index] = Filing::NOWHERE;
            self.filed -= 1;
        }
        if let &Found::Waiting(due) = found
            && let Some(base) = due.base()
        {
            let deadlines = &mut self.deadlines[usize::from(due.is_long())];
            let place = deadlines.insert(index, (base, due.deadline), now.on(base));
            self.order = self.order.wrapping_add(1 << 8);
            let order = self.order | u32::from(due.class);
            self.filings[index] = Filing { deadline: due.deadline, place, order };
            self.filed += 1;
        }
    }

    /// When `tick` is next needed on each clock, for waits without slack and for those with it.
    pub(crate) fn wakes(&self) -> [[Option<u64>; 3]; 2] {
        [self.deadlines[0].wakes(), self.deadlines[1].wakes()]
    }

    /// Starts waking what is due.
    pub(crate) fn tick(&mut self, now: &Now) {
        if self.collecting.is_none() && self.wakes().into_iter().any(|it| now.has_reached(it)) {
            (self.collecting, self.woken, self.stale) = (Some(*now), 0, 0);
        }
    }

    /// Does a bounded slice of work. Returns whether there is more.
    pub(crate) fn turn(&mut self, now: &Now) -> bool {
        self.has_woken = false;
        if !self.wake_calendars(now) || !self.collect(now) {
            return true;
        }
        if !self.ready.is_empty() {
            self.wake_ready(now);
            if self.woken == 0 && self.stale > 0 && self.ready.is_empty() {
                self.sweep(now);
            }
            self.has_woken = true;
            // The tasks that were just woken go before moving slots down.
            return self.preparing || !self.ready.is_empty();
        }
        if self.preparing {
            let filings = &mut self.filings;
            self.preparing = !self.deadlines.iter_mut().all(|it| it.prepare(filings, BUDGET));
        }
        self.preparing
    }

    /// Starts waking the waits that end when the wall clock is corrected.
    pub(crate) fn rewind(&mut self, now: &Now) {
        // It differs from the last even on a clock that stands still.
        let at = now.on(Base::Monotonic).max(self.table.corrected_at().saturating_add(1));
        self.table.corrected_at.store(at, Relaxed);
        self.table.woken_until[Base::Wall as usize].store(u64::MAX, Relaxed);
        self.rewinding = Some(0);
    }

    /// Does a slice of that. Returns whether none is left.
    fn wake_calendars(&mut self, now: &Now) -> bool {
        let Some(first) = self.rewinding.take() else { return true };
        let table = self.table.clone();
        for (seen, (index, cell)) in table.cells_from(first).enumerate() {
            if seen == BUDGET {
                self.rewinding = Some(index);
                return false;
            }
            if cell.peek().is_some_and(|(due, _)| due.ends_at_correction()) {
                let found =
                    cell.end_if(|due| due.ends_at_correction().then_some(WakeCause::Deadline));
                self.refile(index, &found, now);
                if let Found::Ended { waker, abandoned, .. } = found {
                    self.complete(index, abandoned);
                    waker.into_iter().for_each(wake);
                }
            }
        }
        true
    }

    /// Returns whether everything that was due at the tick is now ready.
    fn collect(&mut self, now: &Now) -> bool {
        let Some(until) = self.collecting.map(|until| until.not_after(now)) else { return true };
        let done = self
            .deadlines
            .iter_mut()
            .all(|it| it.expire(&mut self.filings, &until, BUDGET, &mut self.expired));
        self.filed -= self.expired.len();
        for index in self.expired.drain(..) {
            let filing = std::mem::replace(&mut self.filings[index], Filing::NOWHERE);
            let base = filing.due().base().unwrap_or(Base::Monotonic);
            let deadline = until.convert(filing.deadline, base, Base::Monotonic);
            self.ranks.push(Rank::new(0, deadline, filing.order.into(), index));
        }
        self.ranks.sort_unstable();
        self.ranks.drain(..).for_each(|rank| self.ready.push(rank));
        if done {
            self.collecting = None;
            self.preparing = self.deadlines.iter().any(Deadlines::needs_preparing);
        }
        done
    }

    fn wake_ready(&mut self, now: &Now) {
        for (until, now) in self.table.woken_until.iter().zip(now.nanos) {
            until.store(until.load(Relaxed).max(now), Relaxed);
        }
        let mut wakers = [const { None }; LOAD_AHEAD];
        for _ in 0..WAKES / LOAD_AHEAD {
            let mut upcoming = [0; 2 * LOAD_AHEAD];
            let count = self.ready.peek(&mut upcoming);
            upcoming[..count].iter().for_each(|&index| prefetch(self.table.cell(index)));
            for waker in &mut wakers[..count.min(LOAD_AHEAD)] {
                *waker = self.ready.pop().and_then(|rank| self.end_if_due(rank, now));
            }
            // A line of each task first, so that the walks of the page table overlap.
            let tasks = || wakers.iter().flatten().map(|waker: &Waker| waker.data());
            tasks().for_each(|task| prefetch_address(task, 1));
            tasks().for_each(|task| prefetch_address(task, TASK));
            wakers.iter_mut().filter_map(Option::take).for_each(wake);
            if count <= LOAD_AHEAD {
                return;
            }
        }
    }

    fn end_if_due(&mut self, rank: Rank, now: &Now) -> Option<Waker> {
        // It has been announced and filed again since it was collected.
        if self.filings[rank.index].due().base().is_some() {
            return None;
        }
        let has_passed = |due: Due| due.base().is_some_and(|base| due.deadline <= now.on(base));
        let cell = self.table.cell(rank.index);
        match cell.end_if(|due| has_passed(due).then_some(WakeCause::Deadline)) {
            Found::Ended { waker, abandoned, due } => {
                self.complete(rank.index, abandoned);
                self.woken += 1;
                if let (Some(lateness), Some(base)) = (&mut self.lateness, due.base()) {
                    lateness.record(Duration::from_nanos(now.on(base) - due.deadline));
                }
                waker
            }
            found => {
                self.stale += 1;
                self.refile(rank.index, &found, now);
                None
            }
        }
    }

    fn complete(&self, index: u32, abandoned: bool) {
        if abandoned {
            self.table.free(index);
        }
        self.table.completed.increment();
    }

    /// After a wake-up for nothing, spends about as much again on preventing the next ones.
    fn sweep(&mut self, now: &Now) {
        for _ in 0..self.filings.len().min(BUDGET as u32) {
            self.sweep = (self.sweep + 1) % self.filings.len();
            let (filed, cell) = (self.filings[self.sweep].due(), self.table.cell(self.sweep));
            if filed.base().is_some() && cell.peek().is_none_or(|(due, _)| due != filed) {
                let found = cell.end_if(|_| None);
                self.refile(self.sweep, &found, now);
            }
        }
    }

    /// Whether more than `count` waits are pending. Under load that needs no exact count.
    pub(crate) fn has_more_than(&self, count: usize) -> bool {
        self.filed > count && (self.woken > count || self.table.pending() > count)
    }

    /// For an actor with no address: whether a wait is pending. It is woken when one ends.
    pub(crate) fn has_future(&self, waker: &Waker) -> bool {
        self.table.orphaned.store(true, Relaxed);
        self.table.changes.sleep([Some(0); 3], waker);
        self.table.pending() > 0
    }

    /// Says when the actor will look next. Returns false if a change came in first.
    pub(crate) fn sleep(&self, alarms: [Option<u64>; 3], waker: &Waker) -> bool {
        self.table.changes.sleep(alarms, waker)
    }

    pub(crate) fn stats(&self) -> TopicStats {
        let [accepted, completed, cancelled] = self.table.counts();
        let pending = accepted - completed - cancelled;
        TopicStats {
            accepted,
            pending,
            completed,
            cancelled,
            fired: completed,
            ready: self.ready.len() as u64,
            receivers: u64::from(pending > 0),
            lateness: self.lateness.clone(),
            ..TopicStats::default()
        }
    }

    /// Goes on with a listing whose page has come to the end of the engine's timers.
    pub(crate) fn list(&self, page: &mut Page, from: Cursor, most: usize, now: &Now) {
        let (lane, first) = from.parts();
        let cells = self.table.cells_from(if lane as usize == MAX_LANES { first } else { 0 });
        for (seen, (index, cell)) in cells.enumerate() {
            if page.timers.len() == most || seen == 8 * BUDGET {
                page.next = Some(Cursor::new(MAX_LANES as u32, index));
                return;
            }
            if let Some((due, generation)) = cell.peek() {
                let id = TimerId { issuer: self.issuer, generation, index };
                let deadline = due.base().map(|base| (base, due.deadline));
                page.timers.push(TimerInfo::new(id, deadline, now));
            }
        }
    }
}

/// A waker may be users' code.
fn wake(waker: Waker) {
    let _ = contain(|| waker.wake());
}

impl Drop for WaitWheel {
    fn drop(&mut self) {
        self.table.woken_until.iter().for_each(|until| until.store(u64::MAX, Relaxed));
        self.table.changes.close();
        for (_, cell) in self.table.cells_from(0) {
            if let Found::Ended { waker, .. } = cell.end_if(|_| Some(WakeCause::Stopped)) {
                waker.into_iter().for_each(wake);
            }
        }
    }
}
