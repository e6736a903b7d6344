//! The task that runs a `TimerActor`: a slice of its mailbox, then a slice of its timers.
//!
//! actix's `Context` is not used. It polls the alarm only between long runs of messages, cannot say
//! when the last address is gone, and panics under load if any crate in the build turns on
//! `mailbox_assert`.

use std::{
    collections::VecDeque,
    iter::from_fn,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    pin::Pin,
    task::{Context, Poll, Waker},
};

use actix::dev::{Envelope, EnvelopeProxy, OneshotSender, channel::AddressReceiver};
use futures::StreamExt;

use super::{TickAt, TimerActor, TimerContext, pacing::Pacing};
use crate::{
    clock::Alarm,
    engine::{Engine, Feedback},
    observe::Stats,
    panic::panic_message,
    schedule::time::earlier,
};

/// How many messages are looked at together, so that their cache misses overlap.
const LOOK_AHEAD: usize = 32;
const MESSAGES_PER_TURN: usize = 256;
const SIGNALS_PER_TURN: usize = 4096;

/// Ticks wait for this many messages, and two more for each timer, before the mailbox counts as
/// flooded. They then wait for none until it has been empty.
const FLOOD: usize = 65_536;

pub(super) struct Driver {
    // The mailbox closes first, so that whatever the timers' payloads send on drop is refused.
    mailbox: AddressReceiver<TimerActor>,
    ahead: VecDeque<Envelope<TimerActor>>,
    signals: Vec<Feedback>,
    actor: TimerActor,
    ctx: TimerContext,
    alarm: Alarm,
    pacing: Pacing,
    /// How many more messages ticks will wait for. `None` if none has since the mailbox was empty.
    before_flood: Option<usize>,
}

/// The answer to `Shutdown`, to be sent once everything is released.
pub(super) struct ShutdownReply(Stats, Vec<OneshotSender<Stats>>);

impl ShutdownReply {
    pub(super) fn send(self) {
        self.1.into_iter().for_each(|reply| _ = reply.send(self.0.clone()));
    }
}

impl Driver {
    pub(super) fn new(
        actor: TimerActor,
        mailbox: AddressReceiver<TimerActor>,
        alarm: Alarm,
        pacing: Pacing,
    ) -> Self {
        let ctx = TimerContext::new(actor.clock.now());
        let (ahead, signals) = (VecDeque::with_capacity(LOOK_AHEAD), Vec::new());
        Driver { mailbox, ahead, signals, actor, ctx, alarm, pacing, before_flood: None }
    }

    /// Returns whether the mailbox is empty.
    fn serve_mailbox(&mut self, cx: &mut Context<'_>) -> bool {
        self.ctx.work = 0;
        loop {
            let mut empty = false;
            while self.ahead.len() < LOOK_AHEAD && !empty {
                match self.mailbox.poll_next_unpin(cx) {
                    Poll::Ready(Some(envelope)) => self.ahead.push_back(envelope),
                    _ => empty = true,
                }
            }
            // In this order, a message sees every fire that was dealt with before it was sent, and
            // no delay counts from before its message or its signal.
            self.signals.extend(from_fn(|| self.actor.signals.pop()).take(SIGNALS_PER_TURN));
            let caught_up = self.signals.len() < SIGNALS_PER_TURN;
            self.ctx.now = self.actor.clock.now();
            for signal in self.signals.drain(..) {
                self.actor.engine.signal(signal, &self.ctx.now);
            }
            self.look_ahead();
            while self.ctx.work < MESSAGES_PER_TURN
                && let Some(mut envelope) = self.ahead.pop_front()
            {
                self.ctx.work += 1;
                envelope.handle(&mut self.actor, &mut self.ctx);
                if std::mem::take(&mut self.ctx.unfinished) {
                    self.ahead.push_front(envelope);
                    // One large request is no backlog, and gets no more of the timers' time.
                    self.before_flood = self.before_flood.map(|left| left.min(FLOOD));
                }
            }
            if empty || self.ctx.work >= MESSAGES_PER_TURN {
                return empty && caught_up && self.ahead.is_empty();
            }
        }
    }

    fn look_ahead(&mut self) {
        if self.ahead.len() > 1 {
            self.ctx.hinting = true;
            self.ahead
                .iter_mut()
                .for_each(|envelope| envelope.handle(&mut self.actor, &mut self.ctx));
            self.ctx.hinting = false;
            (0..Engine::LINKS).for_each(|_| self.actor.engine.warm());
        }
    }

    /// The time to the next tick on each clock.
    fn until_tick(&mut self) -> [Option<u64>; 3] {
        let TimerActor { engine, waits, .. } = &mut self.actor;
        let mut wakes = waits.wakes();
        for (wake, engines) in wakes[0].iter_mut().zip(engine.wakes()) {
            *wake = earlier(*wake, engines);
        }
        self.pacing.until_tick(wakes, || self.is_under_load(), &self.ctx.now)
    }

    /// Whether more than one timer or wait is pending.
    fn is_under_load(&self) -> bool {
        let TimerActor { engine, waits, .. } = &self.actor;
        engine.pending() > 1 || waits.has_more_than(1 - engine.pending())
    }

    /// Returns whether there is more to do right away.
    fn fire(&mut self) -> bool {
        let changes_left = self.actor.waits.take_changes(&self.ctx.now);
        if std::mem::take(&mut self.ctx.tick_wanted) || self.is_time_to_tick() {
            self.pacing.ticked(&self.ctx.now);
            self.actor.waits.tick(&self.ctx.now);
            self.tick_engine();
        }
        let more = self.actor.engine.turn(&self.ctx.now);
        self.actor.publish_events();
        let more = self.actor.waits.turn(&self.ctx.now) || more || changes_left;
        // A lone timer's receiver runs before the alarm is set, which is a system call. Under load
        // the extra turn would cost another, in which the runtime looks for I/O.
        more || (self.actor.engine.has_sent() || self.actor.waits.has_woken)
            && !self.is_under_load()
    }

    fn is_time_to_tick(&mut self) -> bool {
        let (now, [short, long]) = (self.ctx.now, self.actor.waits.wakes());
        let is_any_due = now.has_reached(short)
            || now.has_reached(long)
            || now.has_reached(self.actor.engine.wakes());
        is_any_due && self.until_tick().contains(&Some(0))
    }

    /// A change that was sent before a deadline beats it, so the tick queues behind the mailbox.
    fn tick_engine(&mut self) {
        let (engine, now) = (&mut self.actor.engine, self.ctx.now);
        if !now.has_reached(engine.wakes()) {
            return;
        }
        if self.ahead.is_empty() && self.mailbox.is_empty() || self.before_flood == Some(0) {
            engine.tick(&now);
        } else if !std::mem::replace(&mut self.ctx.tick_queued, true) {
            self.before_flood.get_or_insert(FLOOD + 2 * engine.pending());
            let _ = self.mailbox.sender().do_send(TickAt(now));
        }
    }

    fn watch_for_flood(&mut self, mailbox_is_empty: bool) {
        match &mut self.before_flood {
            _ if mailbox_is_empty => self.before_flood = None,
            Some(left) if self.ctx.tick_queued => *left = left.saturating_sub(self.ctx.work),
            _ => {}
        }
    }

    /// Arms the alarm, unless a deadline is too close to sleep.
    fn sleep(&mut self, orphaned: bool, cx: &mut Context<'_>) {
        let until_tick = self.until_tick();
        let TimerActor { engine, signals, waits, .. } = &self.actor;
        let quiet = signals.sleep(orphaned || engine.awaits_signals(), cx.waker());
        match self.pacing.alarm_times(until_tick, &self.ctx.now) {
            Some(times) if quiet && waits.sleep(times, cx.waker()) => {
                self.alarm.arm(times, self.pacing.following(), &self.ctx.now, cx);
            }
            _ => cx.waker().wake_by_ref(),
        }
    }

    fn turn(&mut self, cx: &mut Context<'_>) -> Poll<ShutdownReply> {
        let rung = self.alarm.poll_rung(cx);
        let served = self.serve_mailbox(cx);
        if self.ctx.stopping {
            return Poll::Ready(self.stop(cx));
        }
        self.watch_for_flood(served);
        // An older reading makes nothing early, and the alarm is set to times and not delays.
        if self.ctx.work > LOOK_AHEAD {
            self.ctx.now = self.actor.clock.now();
        }
        self.actor.watch_wall_clock(&self.ctx.now);
        if rung {
            self.actor.wake_ups += 1;
            self.pacing.rung(&self.ctx.now);
        }
        if self.fire() || !served || self.ctx.tick_queued {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let orphaned = !self.mailbox.connected() && self.mailbox.is_empty();
        if orphaned && !self.actor.engine.has_future() && !self.actor.waits.has_future(cx.waker()) {
            return Poll::Ready(self.stop(cx));
        }
        self.sleep(orphaned, cx);
        Poll::Pending
    }

    fn stop(&mut self, cx: &mut Context<'_>) -> ShutdownReply {
        // Those already in the mailbox get their payloads back, as far as a bounded effort goes.
        self.ctx.stopping = true;
        let _ = (0..64).any(|_| self.serve_mailbox(cx));
        self.actor.publish_events();
        ShutdownReply(self.actor.stats(), std::mem::take(&mut self.ctx.shutdown_replies))
    }
}

/// A waker keeps its runtime's descriptors open, and addresses and fires may outlive the actor.
impl Drop for Driver {
    fn drop(&mut self) {
        self.actor.signals.sleep(false, Waker::noop());
        // If a message is waiting, its sender has taken the waker.
        let _ = self.mailbox.poll_next_unpin(&mut Context::from_waker(Waker::noop()));
    }
}

impl Future for Driver {
    type Output = ShutdownReply;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<ShutdownReply> {
        // Users' code is contained where it is called, so this panic is ours, and the state is
        // not to be trusted. Dropping the driver fails every request, and sends waits to the standby.
        catch_unwind(AssertUnwindSafe(|| self.get_mut().turn(cx))).unwrap_or_else(|panic| {
            let cause = panic_message(&*panic);
            tracing::error!(?cause, "the TimerActor has panicked, and stops with all its timers");
            resume_unwind(panic)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use actix::{MailboxError, Message};

    use super::*;
    use crate::actor::{GetStats, Request};

    struct Fault;

    impl Message for Fault {
        type Result = ();
    }

    impl Request for Fault {
        fn apply(self, _: &mut TimerActor, _: &mut TimerContext) {
            resume_unwind(Box::new("a broken invariant"));
        }
    }

    #[actix::test]
    async fn a_panic_of_the_actors_own_stops_it_and_not_its_waits() {
        for timers in [TimerActor::builder().start(), TimerActor::builder().start_on_thread("t")] {
            let timers = timers.unwrap();
            let sleep = actix::spawn(timers.sleep(Duration::from_millis(50)));
            timers.send(GetStats).await.unwrap();
            assert_eq!(timers.send(Fault).await, Err(MailboxError::Closed));
            assert_eq!(timers.send(GetStats).await.err(), Some(MailboxError::Closed));
            sleep.await.unwrap();
        }
    }
}
