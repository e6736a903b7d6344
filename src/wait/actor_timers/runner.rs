//! The futures in an actor's context that run its own timers. They end when no timer is left.
//!
//! One is *active* and runs every timer, so their number does not slow the actor. But a callback may
//! call `ctx.cancel_future(ctx.handle())`, as with actix's own timers, which drops that future. So
//! if there are other timers, another *stands by* to take over, and an active one that has run an interval *retires* before it
//! would run another timer. A handle is then never that of two intervals, and dropping its future
//! cancels the right one.

use std::{
    cell::RefCell,
    num::NonZero,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
};

use actix::{Actor, ActorFuture, AsyncContext};

use super::state::TimersState;
use crate::schedule::Base;

/// The most timers that run before the actor's mailbox gets a turn.
const PER_TURN: u8 = 64;

pub(super) struct TimersRunner<A: Actor> {
    state: Rc<RefCell<TimersState<A>>>,
    /// The number of the interval that has run under this future's handle, or 0.
    interval: u64,
    role: RunnerRole,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum RunnerRole {
    StandingBy,
    Active,
    Retired,
}

impl<A: Actor<Context: AsyncContext<A>>> TimersRunner<A> {
    /// Adds one that stands by.
    pub(super) fn spawn(
        cell: &Rc<RefCell<TimersState<A>>>,
        state: &mut TimersState<A>,
        ctx: &mut A::Context,
    ) {
        state.runners.standing_by += 1;
        state.runners.is_new = true;
        ctx.spawn(TimersRunner { state: cell.clone(), interval: 0, role: RunnerRole::StandingBy });
    }

    /// Returns whether everything that is due has run.
    fn run_due(&mut self, actor: &mut A, ctx: &mut A::Context, cx: &Context<'_>) -> bool {
        let mut state = self.state.borrow_mut();
        let (now, delays) = (state.read_clocks(), state.timers().clock().delays() as usize);
        let (mut until, mut has_run_interval) = (now, false);
        state.woken_at = state.woken_at.or(NonZero::new(now[delays]));
        until[delays] = state.woken_at.map_or(0, NonZero::get);
        drop(state);
        loop {
            let mut state = self.state.borrow_mut();
            let Some((base, timer)) = state.first_due(&until) else {
                state.for_each_queue(|base, queue| queue.follow_first(base, now[base as usize]));
                (state.woken_at, state.runners.runs) = (None, 0);
                return true;
            };
            let (number, interval) =
                (timer.number.get(), if timer.repeats() { timer.number.get() } else { 0 });
            if ctx.waiting() || state.runners.runs == PER_TURN {
                state.runners.runs = 0;
                let follower = state.timers().clock().follow(cx.waker());
                follower.as_ref().unwrap_or(cx.waker()).wake_by_ref();
                return false;
            }
            if has_run_interval || state.runners.has_run && self.interval != interval {
                // A new future makes actix poll them all again, after dropping those cancelled.
                (self.role, state.runners.has_active) = (RunnerRole::Retired, false);
                TimersRunner::spawn(&self.state, &mut state, ctx);
                return false;
            }
            if state.runners.standing_by == 0 && state.len() > 1 {
                TimersRunner::spawn(&self.state, &mut state, ctx);
            }
            (state.runners.runs, state.runners.has_run) = (state.runners.runs + 1, true);
            drop(state);
            (self.interval, has_run_interval) = (interval, interval != 0);
            self.run(base, number, now[base as usize], actor, ctx);
        }
    }

    fn run(&self, base: Base, number: u64, now: u64, actor: &mut A, ctx: &mut A::Context) {
        let mut state = self.state.borrow_mut();
        let table = &mut state.queue(base).table;
        let taken =
            table.edit(number, |timer| (timer.step(now), timer.deadline, timer.action.take()));
        let Some((step, deadline, Some(action))) = taken else {
            // An earlier run has panicked, and taken its closure along.
            let lost = table.remove(number);
            return drop((state, lost));
        };
        let ended = if step.goes_on { None } else { table.remove(number) };
        drop((state, ended));
        let mut action = if step.runs { action.run(actor, ctx) } else { Some(action) };
        if step.goes_on {
            let mut state = self.state.borrow_mut();
            let queue = state.queue(base);
            let goes_on = queue.edit(number, |timer, clock| {
                timer.action = action.take();
                timer.finished(deadline, || clock.on(base))
            });
            let ended = if goes_on == Some(false) { queue.table.remove(number) } else { None };
            drop((state, ended, action));
        }
    }
}

impl<A: Actor<Context: AsyncContext<A>>> ActorFuture<A> for TimersRunner<A> {
    type Output = ();

    fn poll(
        self: Pin<&mut Self>,
        actor: &mut A,
        ctx: &mut A::Context,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        let this = self.get_mut();
        loop {
            let mut state = this.state.borrow_mut();
            match this.role {
                RunnerRole::Retired => break,
                _ if state.len() == 0 => {
                    // actix may have polled the other one already.
                    if state.runners.standing_by + u16::from(state.runners.has_active) > 1 {
                        cx.waker().wake_by_ref();
                    }
                    break;
                }
                RunnerRole::StandingBy
                    if state.runners.has_active && state.runners.standing_by > 1 =>
                {
                    break;
                }
                RunnerRole::StandingBy if state.runners.has_active => return Poll::Pending,
                RunnerRole::StandingBy => {
                    state.runners.standing_by -= 1;
                    (this.role, state.runners.has_active) = (RunnerRole::Active, true);
                    state.runners.has_run = false;
                }
                RunnerRole::Active => {}
            }
            state.runners.is_new = false;
            if state.woken_at.is_none() {
                std::task::ready!(state.poll(cx));
            }
            drop(state);
            if !this.run_due(actor, ctx, cx) {
                return Poll::Pending;
            }
        }
        // It ends by itself, so its interval is not cancelled.
        this.interval = 0;
        Poll::Ready(())
    }
}

impl<A: Actor> Drop for TimersRunner<A> {
    fn drop(&mut self) {
        let mut state = self.state.borrow_mut();
        match self.role {
            RunnerRole::StandingBy => state.runners.standing_by -= 1,
            RunnerRole::Active => state.runners.has_active = false,
            RunnerRole::Retired => {}
        }
        let cancelled = state.remove(self.interval);
        // With none left, the actor has stopped or restarts.
        let is_last = !state.runners.has_active && state.runners.standing_by == 0;
        let rest = is_last.then(|| {
            (state.runners, state.woken_at) = Default::default();
            state.clear()
        });
        drop((state, cancelled, rest));
    }
}
