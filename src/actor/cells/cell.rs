//! What one wait's owner, on any thread, shares with the `TimerActor`. Neither ever blocks.
//!
//! ```text
//!            set            the actor, at the deadline
//!   Idle <--------> Set ---> Waking ---> Woken     the owner may set it again
//!           unset               |
//!                               +------> Abandoned the owner let go; the actor frees it
//! ```
//!
//! Invariants:
//! - The owner may touch the waker in `Idle` and `Woken`, the actor in `Waking`, and nobody in `Set`.
//! - While `FILED` is set, the actor will look at the cell no later than its last deadline. So a
//!   deadline that is no earlier is only written down, even if it is the next wait's.
//! - `LISTED` is set from when the cell is announced until the actor has taken it off the list.
//! - Each change by the owner counts the version up, so the actor never acts on a stale deadline.

use std::task::Waker;

use super::sync::{
    AtomicU32, AtomicU64,
    Ordering::{AcqRel, Acquire, Relaxed},
    UnsafeCell,
};

const PHASE: u64 = 0b111;
const IDLE: u64 = 0;
const SET: u64 = 1;
const WAKING: u64 = 2;
const WOKEN: u64 = 3;
const ABANDONED: u64 = 4;

const FILED: u64 = 1 << 3;
const LISTED: u64 = 1 << 4;
/// It was woken because the actor stopped, and not by its deadline.
const STOPPED: u64 = 1 << 5;
const CLASS_SHIFT: u32 = 8;
const CLASS: u64 = 0xff << CLASS_SHIFT;
const VERSION: u64 = 1 << 16;

/// When a wait ends. Deadlines can be compared within one class.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Due {
    pub(crate) class: u8,
    pub(crate) deadline: u64,
}

/// What the actor must be told after a change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub(super) enum Announce {
    Nothing,
    /// The cell is on the list of changes already, but may now be due before the alarm.
    Deadline,
    Cell,
}

/// Why a wait was woken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum WakeCause {
    Deadline,
    Stopped,
}

/// What the actor found in a cell.
#[derive(Debug)]
pub(super) enum Found {
    Nothing,
    /// The actor must look again by this time.
    Waiting(Due),
    /// The wait has ended. If `abandoned`, the actor now owns the cell.
    Ended {
        due: Due,
        waker: Option<Waker>,
        abandoned: bool,
    },
}

#[derive(Debug, Default)]
pub(super) struct WaitCell {
    state: AtomicU64,
    deadline: AtomicU64,
    waker: UnsafeCell<Option<Waker>>,
    pub(super) next_changed: AtomicU32,
    pub(super) next_free: AtomicU32,
}

// SAFETY: a `Waker` is `Send`, and the phase gives the only other field to one thread at a time.
unsafe impl Sync for WaitCell {}

/// The owner's side. A cell has one owner at a time. With `refile`, even a later deadline is announced.
impl WaitCell {
    /// # Safety
    ///
    /// The caller owns the cell, which is new, or was last given up by `unset` with `Ok`, or by
    /// the actor as abandoned.
    #[inline]
    pub(super) unsafe fn set(&self, due: Due, waker: Waker, refile: bool) -> Announce {
        // SAFETY: the phase is not `Set` or `Waking`, so the actor leaves the waker alone.
        self.waker.with_mut(|slot| unsafe { *slot = Some(waker) });
        self.publish(due, refile, |_| true).unwrap_or(Announce::Nothing)
    }

    /// Gives a wait another deadline; `None` if it has been woken.
    pub(super) fn move_to(&self, due: Due, refile: bool) -> Option<Announce> {
        self.publish(due, refile, |phase| phase == SET)
    }

    fn publish(&self, due: Due, refile: bool, allowed: impl Fn(u64) -> bool) -> Option<Announce> {
        let is_later = !refile && due.deadline >= self.deadline.load(Relaxed);
        self.deadline.store(due.deadline, Relaxed);
        let class = u64::from(due.class) << CLASS_SHIFT;
        let is_covered = |old: u64| is_later && old & (FILED | CLASS) == FILED | class;
        let old = self.state.try_update(AcqRel, Acquire, |old| {
            let new = (old & !(PHASE | STOPPED | CLASS) | SET | class).wrapping_add(VERSION);
            let new = if is_covered(old) { new } else { new | FILED | LISTED };
            allowed(old & PHASE).then_some(new)
        });
        Some(match old.ok()? {
            old if is_covered(old) => Announce::Nothing,
            old if old & LISTED != 0 => Announce::Deadline,
            _ => Announce::Cell,
        })
    }

    /// Ends the wait. Returns its waker if it had not been woken, or `Err` if the actor is waking
    /// it right now, and so becomes the cell's owner.
    ///
    /// # Safety
    ///
    /// The caller owns the cell, and has `set` it.
    #[inline]
    pub(super) unsafe fn unset(&self) -> Result<Option<Waker>, ()> {
        let old = self.state.try_update(AcqRel, Acquire, |old| match old & PHASE {
            SET => Some((old & !PHASE | IDLE).wrapping_add(VERSION)),
            WAKING => Some(old & !PHASE | ABANDONED),
            _ => None,
        });
        match old.map(|old| old & PHASE) {
            // SAFETY: the phase is now `Idle`, in which only the owner touches the waker.
            Ok(SET) => Ok(self.waker.with_mut(|slot| unsafe { (*slot).take() })),
            Ok(_) => Err(()),
            Err(_) => Ok(None),
        }
    }

    /// Why a cell that was set has been woken; `None` while it still waits.
    pub(super) fn woken(&self) -> Option<WakeCause> {
        let state = self.state.load(Acquire);
        let cause = if state & STOPPED == 0 { WakeCause::Deadline } else { WakeCause::Stopped };
        (state & PHASE != SET).then_some(cause)
    }
}

/// The actor's side.
impl WaitCell {
    /// Looks at a cell that was taken off the list of changes, after reading `next_changed`.
    pub(super) fn take_change(&self) -> Found {
        self.look(LISTED, |_| None)
    }

    /// Ends the wait if `ends` gives a cause.
    pub(super) fn end_if(&self, ends: impl Fn(Due) -> Option<WakeCause>) -> Found {
        self.look(0, ends)
    }

    fn look(&self, cleared: u64, ends: impl Fn(Due) -> Option<WakeCause>) -> Found {
        let (mut found, mut cause) = (None, None);
        self.state.update(AcqRel, Acquire, |old| {
            found = self.due(old);
            cause = found.and_then(&ends);
            let kept = old & !(cleared | FILED);
            match (found, cause) {
                (None, _) => kept,
                (Some(_), None) => kept | FILED,
                (Some(_), Some(WakeCause::Deadline)) => kept & !PHASE | WAKING,
                (Some(_), Some(WakeCause::Stopped)) => kept & !PHASE | WAKING | STOPPED,
            }
        });
        let (Some(due), Some(_)) = (found, cause) else {
            return found.map_or(Found::Nothing, Found::Waiting);
        };
        // SAFETY: this thread moved the phase from `Set` to `Waking`, in which the owner leaves
        // the waker alone.
        let waker = self.waker.with_mut(|slot| unsafe { (*slot).take() });
        let woken = |old: u64| (old & PHASE == WAKING).then_some(old & !PHASE | WOKEN);
        let abandoned = self.state.try_update(AcqRel, Acquire, woken).is_err();
        Found::Ended { due, waker, abandoned }
    }

    fn due(&self, state: u64) -> Option<Due> {
        let class = (state >> CLASS_SHIFT) as u8;
        (state & PHASE == SET).then(|| Due { class, deadline: self.deadline.load(Relaxed) })
    }

    /// For a listing: what it waits for, and a number that tells this wait from the cell's others.
    pub(super) fn peek(&self) -> Option<(Due, u32)> {
        let state = self.state.load(Acquire);
        Some((self.due(state)?, (state / VERSION) as u32))
    }
}
