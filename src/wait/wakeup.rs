//! One resettable wake-up. Setting, moving and dropping it send no message and allocate nothing.

use std::{
    fmt,
    task::{Context, Poll, Waker},
};

use crate::{
    actor::{AtLimit, Due, Ticket, Timers},
    error::Error,
    schedule::Deadline,
};

/// Wakes a task at a deadline. It is set by a poll, and cancelled when it is dropped.
pub(super) struct Wakeup {
    /// The ticket is always from this actor's table.
    timers: Timers,
    ticket: Option<Ticket>,
    /// The last poll found the scheduler full.
    was_full: bool,
    /// A `Due`, whose class fits beside the ticket this way.
    class: u8,
    deadline: u64,
    /// Tells the waker in the cell from others. The cell keeps it alive, so no other has it.
    waker: [usize; 2],
}

fn identity(waker: &Waker) -> [usize; 2] {
    [waker.data().addr(), std::ptr::from_ref(waker.vtable()).addr()]
}

impl Timers {
    /// Puts a deadline on its clock, and says how far ahead it is.
    #[inline]
    pub(super) fn due(&self, deadline: Deadline) -> Result<(Due, u64), Error> {
        Ok(match self.clock().resolve(deadline)? {
            Some((base, at, ahead)) => (self.waits().due(base, at, ahead), ahead),
            None => (Due::NEVER, u64::MAX),
        })
    }
}

impl Wakeup {
    #[inline]
    pub(super) fn new(timers: Timers, due: Due) -> Self {
        timers.clock().expect_wait();
        Wakeup {
            timers,
            ticket: None,
            was_full: false,
            class: due.class,
            deadline: due.deadline,
            waker: [0; 2],
        }
    }

    pub(super) fn timers(&self) -> &Timers {
        &self.timers
    }

    pub(super) fn due(&self) -> Due {
        Due { class: self.class, deadline: self.deadline }
    }

    /// Whether it has been polled since it last went off.
    pub(super) fn is_set(&self) -> bool {
        self.ticket.is_some()
    }

    /// Gives it another deadline, earlier or later. A task that waits for it goes on waiting. If
    /// it has gone off, its task has been woken, and the next poll sets it again.
    #[inline]
    pub(super) fn reset(&mut self, due: Due) {
        (self.class, self.deadline) = (due.class, due.deadline);
        self.timers.clock().expect_wait();
        if let Some(ticket) = self.ticket.take() {
            // SAFETY: the ticket is from this table.
            self.ticket = unsafe { self.timers.waits().move_to(ticket, due) };
        }
    }

    /// As `reset`, for an owner that checks the time when it goes off, because it may be early. A
    /// deadline that is `ahead` of now, and less than half of that later, is left for a later call.
    #[inline]
    pub(super) fn reset_lazily(&mut self, due: Due, ahead: u64) {
        let is_near = due.deadline.checked_sub(self.deadline).is_some_and(|by| by <= ahead / 2);
        if !is_near || due.class != self.class || !self.is_set() || self.timers.waits().keeps_order
        {
            self.reset(due);
        }
    }

    /// Returns the waker of the task that was waiting, if there was one.
    #[inline]
    pub(super) fn cancel(&mut self) -> Option<Waker> {
        // SAFETY: the ticket is from this table.
        unsafe { self.timers.waits().unset(self.ticket.take()?) }
    }

    /// The first poll is pending even if the deadline has passed, so a loop of waits cannot keep
    /// other tasks from running. After it has been ready, a poll sets it again.
    #[inline]
    pub(super) fn poll(&mut self, cx: &Context<'_>, at_limit: AtLimit) -> Poll<Result<(), Error>> {
        let (waits, due) = (self.timers.waits(), self.due());
        let Some(ticket) = &self.ticket else {
            let waker =
                self.timers.clock().follow(cx.waker()).unwrap_or_else(|| cx.waker().clone());
            self.waker = identity(&waker);
            let is_first_try = at_limit == AtLimit::Refuse && !std::mem::take(&mut self.was_full);
            match waits.set(due, waker, if is_first_try { AtLimit::Defer } else { at_limit }) {
                Ok(ticket) => self.ticket = Some(ticket),
                Err(error) => return self.refused(error, is_first_try, cx),
            }
            return Poll::Pending;
        };
        match waits.poll(ticket, due) {
            Poll::Pending if identity(cx.waker()) == self.waker => Poll::Pending,
            Poll::Pending => self.change_waker(cx),
            Poll::Ready(result) => self.end(result),
        }
    }

    /// The actor may be waiting for this thread, to make room. So a task yields before it is refused.
    #[cold]
    fn refused(
        &mut self,
        error: Error,
        is_first_try: bool,
        cx: &Context<'_>,
    ) -> Poll<Result<(), Error>> {
        self.was_full = is_first_try && matches!(error, Error::Full(_));
        if !self.was_full {
            return Poll::Ready(Err(error));
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn end(&mut self, result: Result<(), Error>) -> Poll<Result<(), Error>> {
        self.cancel();
        Poll::Ready(result)
    }

    fn change_waker(&mut self, cx: &Context<'_>) -> Poll<Result<(), Error>> {
        let waker = self.timers.clock().follow(cx.waker()).unwrap_or_else(|| cx.waker().clone());
        self.waker = identity(&waker);
        if let Some(ticket) = self.ticket.take() {
            // SAFETY: the ticket is from this table, and was last given this deadline.
            self.ticket = unsafe { self.timers.waits().change_waker(ticket, self.due(), waker) }?;
        }
        if self.ticket.is_some() { Poll::Pending } else { Poll::Ready(Ok(())) }
    }
}

impl Drop for Wakeup {
    #[inline]
    fn drop(&mut self) {
        self.cancel();
    }
}

impl fmt::Debug for Wakeup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wakeup").field("due", &self.due()).finish_non_exhaustive()
    }
}
