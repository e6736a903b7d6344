//! One resettable wake-up. Setting, moving and dropping it send no message and allocate nothing.

use std::{
    fmt,
    task::{Context, Poll, Waker},
};

use crate::{
    actor::{Closed, Due, Ticket, Timers},
    schedule::Deadline,
};

/// Wakes a task at a deadline. It is set by a poll, and cancelled when it is dropped. If its
/// actor stops, it moves to the standby.
pub(crate) struct Wakeup {
    /// The ticket is always from this actor's table.
    timers: Timers,
    ticket: Option<Ticket>,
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
    pub(crate) fn due(&self, deadline: Deadline) -> (Due, u64) {
        match self.clock().resolve(deadline) {
            Some((base, at, ahead)) => (self.waits().due(base, at, ahead), ahead),
            None => (Due::NEVER, u64::MAX),
        }
    }
}

impl Wakeup {
    #[inline]
    pub(crate) fn new(timers: Timers, due: Due) -> Self {
        timers.clock().expect_wait();
        Wakeup { timers, ticket: None, class: due.class, deadline: due.deadline, waker: [0; 2] }
    }

    pub(crate) fn timers(&self) -> &Timers {
        &self.timers
    }

    pub(crate) fn due(&self) -> Due {
        Due { class: self.class, deadline: self.deadline }
    }

    /// Whether it has been polled since it last went off.
    pub(crate) fn is_set(&self) -> bool {
        self.ticket.is_some()
    }

    /// Gives it another deadline, earlier or later. A task that waits for it goes on waiting. If
    /// it has gone off, its task has been woken, and the next poll sets it again.
    #[inline]
    pub(crate) fn reset(&mut self, due: Due) {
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
    pub(crate) fn reset_lazily(&mut self, due: Due, ahead: u64) {
        let is_near = due.deadline.checked_sub(self.deadline).is_some_and(|by| by <= ahead / 2);
        if !is_near || due.class != self.class || !self.is_set() || self.timers.waits().keeps_order
        {
            self.reset(due);
        }
    }

    /// Returns the waker of the task that was waiting, if there was one.
    #[inline]
    pub(crate) fn cancel(&mut self) -> Option<Waker> {
        // SAFETY: the ticket is from this table.
        unsafe { self.timers.waits().unset(self.ticket.take()?) }
    }

    /// The first poll only sets it, even if the deadline has passed. After it has been ready, a poll
    /// sets it again.
    #[inline]
    pub(crate) fn poll(&mut self, cx: &Context<'_>) -> Poll<()> {
        let Some(ticket) = &self.ticket else { return self.set(cx) };
        match self.timers.waits().poll(ticket, self.due()) {
            Poll::Pending if identity(cx.waker()) == self.waker => Poll::Pending,
            Poll::Pending => self.change_waker(cx),
            Poll::Ready(woken) => {
                self.cancel();
                woken.map_or_else(|Closed| self.move_to_standby(cx), Poll::Ready)
            }
        }
    }

    /// The waker to leave in the cell.
    #[inline]
    fn take_waker(&mut self, cx: &Context<'_>) -> Waker {
        let waker = self.timers.clock().follow(cx.waker()).unwrap_or_else(|| cx.waker().clone());
        self.waker = identity(&waker);
        waker
    }

    #[inline]
    fn set(&mut self, cx: &Context<'_>) -> Poll<()> {
        let waker = self.take_waker(cx);
        self.ticket = self.timers.waits().set(self.due(), waker).ok();
        if self.ticket.is_some() { Poll::Pending } else { self.move_to_standby(cx) }
    }

    fn change_waker(&mut self, cx: &Context<'_>) -> Poll<()> {
        let waker = self.take_waker(cx);
        if let Some(ticket) = self.ticket.take() {
            // SAFETY: the ticket is from this table, and was last given this deadline.
            match unsafe { self.timers.waits().change_waker(ticket, self.due(), waker) } {
                Ok(ticket) => self.ticket = ticket,
                Err(Closed) => return self.move_to_standby(cx),
            }
        }
        if self.ticket.is_some() { Poll::Pending } else { Poll::Ready(()) }
    }

    /// For a wake-up with no ticket, whose actor has stopped.
    #[cold]
    fn move_to_standby(&mut self, cx: &Context<'_>) -> Poll<()> {
        if let Some(standby) = self.timers.standby() {
            self.timers = standby;
            return self.set(cx);
        }
        // With no thread or descriptor to be had, the task looks at the clock between its turns.
        if self.due().base().is_some_and(|base| self.timers.clock().ahead(base, self.deadline) == 0)
        {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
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
