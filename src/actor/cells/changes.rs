//! The list on which waits tell the `TimerActor` of a deadline that it has not filed.
//!
//! It is a stack, linked through the cells, so a push allocates nothing. The actor is woken only
//! for a deadline before its alarm, and takes the rest when it is up anyway.
//!
//! Both sides write, fence, and then read what the other writes. So either the actor sees a change
//! before it sleeps or stops, or the owner sees the alarm or the stop.

use std::task::Waker;

use crossbeam_utils::CachePadded;

use super::{
    cell::{Announce, WaitCell},
    sync::{
        AtomicBool, AtomicU32, AtomicU64, AtomicWaker,
        Ordering::{Acquire, Relaxed, Release, SeqCst},
        fence,
    },
};

/// The end of a list of cells.
pub(super) const END: u32 = u32::MAX;

/// One cell in this many wakes the actor whatever its deadline, which keeps the list short.
const BACKLOG: u32 = 1024;

/// The actor has stopped, and may not look at this change. The cell must not be set again.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Closed;

pub(super) struct Changes {
    newest: AtomicU32,
    /// When the actor will look next, on each clock. It is 0 once the actor has been woken.
    alarms: [AtomicU64; 3],
    /// Every wait reads it, so it is kept apart from what they write.
    closed: CachePadded<AtomicBool>,
    actor: AtomicWaker,
}

impl Changes {
    pub(super) fn new() -> Self {
        Changes {
            newest: AtomicU32::new(END),
            alarms: [(); 3].map(|()| AtomicU64::new(0)),
            closed: AtomicBool::new(false).into(),
            actor: AtomicWaker::new(),
        }
    }

    /// Tells the actor of a change. `deadline` is a clock's number and the time on it.
    pub(super) fn announce(
        &self,
        announce: Announce,
        (cell, index): (&WaitCell, u32),
        deadline: Option<(usize, u64)>,
    ) -> Result<(), Closed> {
        match announce {
            // The actor's last look at a cell leaves it unfiled, so that look is still to come.
            Announce::Nothing => return Ok(()),
            Announce::Deadline => {}
            Announce::Cell => {
                self.newest.update(Release, Relaxed, |newest| {
                    cell.next_changed.store(newest, Relaxed);
                    index
                });
            }
        }
        fence(SeqCst);
        let is_urgent = deadline.is_some_and(|(clock, deadline)| {
            let alarm = &self.alarms[clock];
            deadline < alarm.load(Relaxed) && alarm.swap(0, Relaxed) != 0
        });
        if is_urgent || announce == Announce::Cell && index % BACKLOG == BACKLOG - 1 {
            self.wake_actor();
        }
        if self.is_closed() { Err(Closed) } else { Ok(()) }
    }

    pub(super) fn wake_actor(&self) {
        self.actor.wake();
    }

    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    /// Takes the whole list, and returns its newest cell or [`END`].
    pub(super) fn take(&self) -> u32 {
        if self.newest.load(Relaxed) == END { END } else { self.newest.swap(END, Acquire) }
    }

    /// Says when the actor will look next. Returns false if a change came in first.
    pub(super) fn sleep(&self, alarms: [Option<u64>; 3], waker: &Waker) -> bool {
        self.actor.register(waker);
        for (alarm, at) in self.alarms.iter().zip(alarms) {
            alarm.store(at.unwrap_or(u64::MAX), Relaxed);
        }
        fence(SeqCst);
        self.newest.load(Relaxed) == END
    }

    /// After this the actor must look at every cell once more.
    pub(super) fn close(&self) {
        self.closed.store(true, Relaxed);
        fence(SeqCst);
        // A waker keeps its runtime's descriptors open.
        self.actor.take();
    }
}
