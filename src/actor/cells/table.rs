//! The cells of one `TimerActor`'s waits, which any thread takes, sets and gives back.

use std::{
    fmt,
    num::NonZero,
    sync::atomic::{
        AtomicBool, AtomicU64,
        Ordering::{Relaxed, SeqCst},
        fence,
    },
    task::{Poll, Waker},
};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::{
    cell::{Announce, Due, WaitCell, WakeCause},
    changes::{Changes, Closed, END},
    local::{Counter, Local, Locals},
};
use crate::schedule::Base;

/// Cells are made, and passed between threads, this many at a time.
const CHUNK: u32 = 64;

/// A wait has slack if it is at least this many times as long.
const SLACK_RATIO: u64 = 500;

pub(crate) struct WaitTable {
    cells: boxcar::Vec<Box<[WaitCell; CHUNK as usize]>>,
    locals: Locals,
    /// Full lists of free cells that no thread has.
    spare: Mutex<Vec<u32>>,
    pub(super) changes: Changes,
    /// On each clock, and for waits on none: no wait with a later deadline has been woken.
    pub(super) woken_until: CachePadded<[AtomicU64; 4]>,
    /// When the wall clock was last corrected, in monotonic time.
    pub(super) corrected_at: AtomicU64,
    /// The shortest wait that has slack.
    long: u64,
    /// Every change is announced, so that waits with equal deadlines end in the order they were set.
    /// That costs time, and matters only on a clock that stands still.
    pub(crate) keeps_order: bool,
    /// The actor has no address left, and stops when its last wait has ended.
    pub(super) orphaned: AtomicBool,
    pub(super) completed: CachePadded<Counter>,
}

/// The ownership of a cell that is set, in the table that gave it out.
#[derive(Debug)]
#[must_use = "give it back with `unset`"]
pub(crate) struct Ticket(NonZero<u32>);

impl Ticket {
    fn new(index: u32) -> Self {
        Ticket(NonZero::<u32>::MIN.saturating_add(index))
    }

    fn index(&self) -> u32 {
        self.0.get() - 1
    }
}

impl WaitTable {
    pub(crate) fn new(slack: u64, keeps_order: bool) -> Self {
        WaitTable {
            cells: boxcar::Vec::new(),
            locals: Locals::new(),
            spare: Mutex::default(),
            changes: Changes::new(),
            woken_until: CachePadded::default(),
            corrected_at: AtomicU64::new(0),
            long: if slack == 0 { u64::MAX } else { slack.saturating_mul(SLACK_RATIO) },
            keeps_order,
            orphaned: AtomicBool::new(false),
            completed: CachePadded::default(),
        }
    }

    /// The end of a wait that is `length` long in all.
    pub(crate) fn due(&self, base: Base, deadline: u64, length: u64) -> Due {
        Due::new(base, deadline, length >= self.long && base != Base::Wall)
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.changes.is_closed()
    }

    /// The monotonic time at which the wall clock was last corrected, or 0.
    pub(crate) fn corrected_at(&self) -> u64 {
        self.corrected_at.load(Relaxed)
    }

    /// Starts a wait.
    #[inline]
    pub(crate) fn set(&self, due: Due, waker: Waker) -> Result<Ticket, Closed> {
        if self.is_closed() {
            return Err(Closed);
        }
        let (index, cell) = self.locals.with(|local| {
            local.accepted.increment();
            self.take_free(local)
        });
        // SAFETY: a free cell has no other owner, and was new, unset or abandoned.
        let announce = unsafe { cell.set(due, waker, self.keeps_order) };
        self.announce(announce, Ticket::new(index), due)
    }

    /// Gives a wait another deadline. If it has been woken already, it is ended instead.
    ///
    /// # Safety
    ///
    /// The ticket is from this table.
    #[inline]
    pub(crate) unsafe fn move_to(&self, ticket: Ticket, due: Due) -> Option<Ticket> {
        match self.cell(ticket.index()).move_to(due, self.keeps_order) {
            Some(announce) => self.announce(announce, ticket, due).ok(),
            None => {
                // SAFETY: the caller's promise.
                unsafe { self.unset(ticket) };
                None
            }
        }
    }

    /// Has a wait wake another task. If it has been woken already, it is ended instead.
    ///
    /// # Safety
    ///
    /// The ticket is from this table, and `due` is what it was last given.
    pub(crate) unsafe fn change_waker(
        &self,
        ticket: Ticket,
        due: Due,
        waker: Waker,
    ) -> Result<Option<Ticket>, Closed> {
        let cell = self.cell(ticket.index());
        // SAFETY: the ticket shows that the caller owns the cell and has set it.
        match unsafe { cell.unset() } {
            Ok(Some(_old)) => {
                // SAFETY: it has just been unset.
                let announce = unsafe { cell.set(due, waker, false) };
                return self.announce(announce, ticket, due).map(Some);
            }
            Ok(None) => self.free(ticket.index()),
            Err(()) => {}
        }
        if self.is_closed() { Err(Closed) } else { Ok(None) }
    }

    #[inline]
    fn announce(&self, announce: Announce, ticket: Ticket, due: Due) -> Result<Ticket, Closed> {
        if announce == Announce::Nothing {
            Ok(ticket)
        } else {
            self.tell_actor(announce, ticket, due)
        }
    }

    fn tell_actor(&self, announce: Announce, ticket: Ticket, due: Due) -> Result<Ticket, Closed> {
        let deadline = due.base().map(|base| (base as usize, due.deadline));
        match self.changes.announce(announce, (self.cell(ticket.index()), ticket.index()), deadline)
        {
            Ok(()) => Ok(ticket),
            Err(Closed) => {
                // The actor's last look may have missed it, and then its task is still to be woken.
                // SAFETY: the callers' tickets are from this table.
                unsafe { self.unset(ticket) }.into_iter().for_each(Waker::wake);
                Err(Closed)
            }
        }
    }

    /// `due` is what the ticket was last given.
    #[inline]
    pub(crate) fn poll(&self, ticket: &Ticket, due: Due) -> Poll<Result<(), Closed>> {
        // Most polls are for something else, and this spares them a cache miss. The actor writes
        // it before it wakes a task, so the poll that follows sees it.
        if due.deadline > self.woken_until[due.clock()].load(Relaxed) {
            return Poll::Pending;
        }
        match self.cell(ticket.index()).woken() {
            None => Poll::Pending,
            Some(WakeCause::Deadline) => Poll::Ready(Ok(())),
            Some(WakeCause::Stopped) => Poll::Ready(Err(Closed)),
        }
    }

    /// Ends a wait. Returns its waker if it had not been woken.
    ///
    /// # Safety
    ///
    /// The ticket is from this table.
    pub(crate) unsafe fn unset(&self, ticket: Ticket) -> Option<Waker> {
        let cell = self.cell(ticket.index());
        // SAFETY: the ticket shows that the caller owns the cell and has set it.
        let waker = unsafe { cell.unset() }.ok()?;
        self.locals.with(|local| {
            if waker.is_some() {
                local.cancelled.increment();
            }
            self.put_free(local, ticket.index(), cell);
        });
        waker
    }

    /// Call this after ending a wait whose owner has no address of the actor.
    pub(crate) fn wake_if_orphaned(&self) {
        fence(SeqCst);
        if self.orphaned.load(Relaxed) {
            self.changes.wake_actor();
        }
    }

    #[inline]
    pub(super) fn cell(&self, index: u32) -> &WaitCell {
        &self.cells[(index / CHUNK) as usize][(index % CHUNK) as usize]
    }

    /// Every cell from an index on.
    pub(super) fn cells_from(&self, first: u32) -> impl Iterator<Item = (u32, &WaitCell)> {
        let chunks = self.cells.iter().skip_while(move |(at, _)| (*at as u32) < first / CHUNK);
        let cells = chunks.flat_map(|(at, chunk)| (at as u32 * CHUNK..).zip(chunk.iter()));
        cells.skip_while(move |(index, _)| *index < first)
    }

    pub(super) fn free(&self, index: u32) {
        self.locals.with(|local| self.put_free(local, index, self.cell(index)));
    }

    #[inline]
    fn take_free(&self, local: &Local) -> (u32, &WaitCell) {
        if local.free_len.load(Relaxed) == 0 {
            local.free.store(self.take_full_list(local), Relaxed);
            local.free_len.store(CHUNK, Relaxed);
        }
        let index = local.free.load(Relaxed);
        let cell = self.cell(index);
        local.free.store(cell.next_free.load(Relaxed), Relaxed);
        local.free_len.store(local.free_len.load(Relaxed) - 1, Relaxed);
        (index, cell)
    }

    #[cold]
    fn take_full_list(&self, local: &Local) -> u32 {
        let reserve = Some(local.reserve.swap(END, Relaxed)).filter(|&first| first != END);
        reserve.or_else(|| self.spare.lock().pop()).unwrap_or_else(|| {
            let chunk = self.cells.push(Box::new(std::array::from_fn(|_| WaitCell::default())));
            let first = u32::try_from(chunk * CHUNK as usize)
                .expect("memory runs out before four billion waits");
            (first..first + CHUNK).for_each(|at| self.cell(at).next_free.store(at + 1, Relaxed));
            first
        })
    }

    #[inline]
    fn put_free(&self, local: &Local, index: u32, cell: &WaitCell) {
        if local.free_len.load(Relaxed) == CHUNK {
            self.set_aside_full_list(local);
        }
        cell.next_free.store(local.free.load(Relaxed), Relaxed);
        local.free.store(index, Relaxed);
        local.free_len.store(local.free_len.load(Relaxed) + 1, Relaxed);
    }

    #[cold]
    fn set_aside_full_list(&self, local: &Local) {
        local.free_len.store(0, Relaxed);
        let older = local.reserve.swap(local.free.load(Relaxed), Relaxed);
        if older != END {
            self.spare.lock().push(older);
        }
    }

    /// Accepted, completed and cancelled. A wait is counted as accepted before it can end, so in
    /// this order of reading no more have ended than were accepted.
    pub(super) fn counts(&self) -> [u64; 3] {
        let completed = self.completed.get();
        let cancelled = self.locals.iter().map(|local| local.cancelled.get()).sum();
        [self.locals.iter().map(|local| local.accepted.get()).sum(), completed, cancelled]
    }

    pub(crate) fn pending(&self) -> usize {
        let [accepted, completed, cancelled] = self.counts();
        (accepted - completed - cancelled) as usize
    }
}

impl fmt::Debug for WaitTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WaitTable").field("pending", &self.pending()).finish_non_exhaustive()
    }
}
