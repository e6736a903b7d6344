//! Timers, keys, topics and ready queues. Time is an argument, and fires leave through `Sink`s.
//!
//! The caller makes its changes, calls [`Engine::tick`] when one of [`Engine::wakes`] has come, and
//! calls [`Engine::turn`] until no work is left. No call takes time in proportion to the number of
//! timers.

mod admit;
mod agenda;
mod column;
mod deadlines;
mod garbage;
mod groups;
#[cfg(test)]
mod growth_tests;
mod hints;
mod inspect;
mod key_index;
mod lane;
mod lanes;
mod lists;
mod ready;
mod receivers;
mod series_state;
mod sink;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use column::{Column, Payloads};
pub(crate) use deadlines::Deadlines;

use crate::{
    error::Error,
    id::{Key, Name, TimerId},
    observe::Event,
    schedule::{Now, Plan},
    wheel::Geometry,
};
use column::NONE;
use hints::Hints;
use lane::Scratch;
use lanes::{DIRECT, Lanes};

pub use lane::CancelOutcome;
pub(crate) use lane::Change;
pub(crate) use ready::{Rank, Ready};
pub(crate) use sink::{Ack, Detail, Feedback, Fire, ReceiverId, Revoked, Sent, Sink, Status};

/// About how many timers one turn touches.
const TURN: usize = 2048;

/// The most fires that one turn sends, and a receiver's window unless it asks for another.
///
/// actix's `mailbox_assert` feature, which any crate in a build can turn on, panics an actor that
/// finds 256 messages in a row. This leaves room for a few others between the fires.
pub(crate) const MAILBOX_RUN: u32 = 240;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Limits {
    pub(crate) geometry: Geometry,
    pub(crate) timers: usize,
    pub(crate) per_topic: usize,
    pub(crate) record_lateness: bool,
}

/// A receiver that is about to be added.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Subscription {
    /// Equal for two handles to one receiver.
    pub(crate) identity: usize,
    /// The most fires it has outstanding.
    pub(crate) window: u32,
    /// Whether every fixed delay waits for it. Of the other receivers, one waits only for the quickest.
    pub(crate) paces: bool,
    /// Whether it can give a fire back, so that a change to its timer leaves none from before.
    pub(crate) recalls: bool,
}

/// What a key is unique within.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum KeySpace {
    Topic(Name),
    Receiver(usize),
}

impl KeySpace {
    pub(crate) fn topic(&self) -> Option<&Name> {
        match self {
            KeySpace::Topic(name) => Some(name),
            KeySpace::Receiver(_) => None,
        }
    }
}

/// How a request names its timer.
#[derive(Debug)]
pub(crate) enum Target {
    Id(TimerId),
    Key(KeySpace, Key),
}

/// A timer that is asked for, less its payload.
#[derive(Debug)]
pub(crate) struct NewTimer<'a> {
    pub(crate) plan: Plan,
    /// It is taken only if the timer is admitted, so that a refusal can name it.
    pub(crate) key: &'a mut Option<Key>,
    pub(crate) group: Option<Box<Key>>,
}

#[derive(Default)]
pub(crate) struct Engine {
    lanes: Lanes,
    scratch: Scratch,
    hints: Hints,
    /// The time of a tick that found more lanes due than it could start.
    ticking: Option<Now>,
}

impl Engine {
    /// `Direct` is the payload type of direct timers.
    pub(crate) fn new<Direct: 'static>(limits: Limits) -> Self {
        Engine { lanes: Lanes::new::<Direct>(limits), ..Engine::default() }
    }

    /// Sets room aside for a topic, before it has had a timer. The topic is then never freed.
    pub(crate) fn reserve<T: 'static>(&mut self, topic: &Name, timers: u32) -> Result<(), Error> {
        self.lanes.edit_topic::<T, _>(topic, |lane| {
            lane.is_reserved = true;
            lane.table.reserve(timers);
        })
    }

    /// The lane and the receiver that a scope stands for.
    fn enter(&mut self, scope: &KeySpace) -> Option<(u32, u32)> {
        match scope {
            KeySpace::Topic(name) => Some((self.lanes.find(name)?, NONE)),
            KeySpace::Receiver(identity) => {
                Some((DIRECT, self.lanes.get(DIRECT)?.receivers.find(*identity)?))
            }
        }
    }

    /// The lane and the index of a timer.
    #[inline(always)]
    fn locate(&mut self, target: &Target) -> Result<(u32, u32), Error> {
        match target {
            Target::Id(id) => {
                match self.lanes.get(id.issuer.index()).is_some_and(|lane| lane.holds(*id)) {
                    true => Ok((id.issuer.index(), id.index)),
                    false => Err(Error::Gone),
                }
            }
            Target::Key(scope, key) => self.locate_key(scope, key),
        }
    }

    fn locate_key(&mut self, scope: &KeySpace, key: &Key) -> Result<(u32, u32), Error> {
        let (lane, owner) = self.enter(scope).ok_or(Error::Gone)?;
        Ok((lane, self.lanes.edit(lane, |lane| lane.find(owner, key))?))
    }

    #[inline]
    pub(crate) fn cancel(&mut self, target: &Target) -> Result<CancelOutcome, Error> {
        let (lane, index) = self.locate(target)?;
        Ok(self.lanes.edit(lane, |lane| lane.cancel(index)))
    }

    #[inline(always)]
    pub(crate) fn change(
        &mut self,
        target: &Target,
        change: Change,
        now: &Now,
    ) -> Result<(), Error> {
        let (lane, index) = self.locate(target)?;
        self.lanes.edit(
            lane,
            #[inline(always)]
            |lane| lane.change(index, change, now),
        )
    }

    /// Cancels up to `most` timers of a group, or with none of a receiver. Returns how many.
    pub(crate) fn cancel_some(
        &mut self,
        scope: &KeySpace,
        group: Option<&Key>,
        most: usize,
    ) -> Result<usize, Error> {
        let (lane, owner) = self.enter(scope).ok_or(Error::Gone)?;
        self.lanes.edit(lane, |lane| lane.cancel_some(owner, group, most))
    }

    /// Has cron schedules go on from the present, now that the wall clock has been set back.
    pub(crate) fn rewind(&mut self) {
        for index in 0..self.lanes.count() {
            if self.lanes.get(index).is_some() {
                self.lanes.edit(index, lane::Lane::begin_rewinding);
            }
        }
    }

    pub(crate) fn cancel_topic(&mut self, topic: &Name) -> u64 {
        let Some(lane) = self.lanes.find(topic) else { return 0 };
        let (cancelled, garbage) =
            self.lanes.edit(lane, |lane| (lane.table.len as u64, lane.cancel_all()));
        self.lanes.dispose(garbage);
        cancelled
    }

    pub(crate) fn pause_topic<T: 'static>(
        &mut self,
        topic: &Name,
        paused: bool,
        now: &Now,
    ) -> Result<(), Error> {
        self.lanes.edit_topic::<T, _>(topic, |lane| lane.set_paused(paused, now))
    }

    pub(crate) fn subscribe<T: 'static>(
        &mut self,
        topic: &Name,
        subscription: Subscription,
        sink: impl FnOnce(ReceiverId) -> Box<dyn Sink>,
    ) -> Result<(), Error> {
        self.lanes.edit_topic::<T, _>(topic, |lane| lane.subscribe(subscription, sink))
    }

    /// Whether a topic has a pacer that is still alive.
    pub(crate) fn is_paced<T: 'static>(&mut self, topic: &Name) -> Result<bool, Error> {
        self.lanes.edit_topic::<T, _>(topic, lane::Lane::is_paced)
    }

    pub(crate) fn unsubscribe(&mut self, topic: &Name, identity: usize) -> bool {
        let Some(lane) = self.lanes.find(topic) else { return false };
        self.lanes.edit(lane, |lane| lane.unsubscribe(identity))
    }

    pub(crate) fn signal(&mut self, signal: Feedback, now: &Now) {
        match signal {
            // A receiver, and so its lane, is kept while it has a fire outstanding.
            Feedback::Done { receiver, id, ack } => {
                self.lanes.edit(id.issuer.index(), |lane| lane.done(receiver, id, ack, now))
            }
            Feedback::Room(receiver) if self.lanes.get(receiver.lane).is_some() => {
                self.lanes.edit(receiver.lane, |lane| lane.make_room(receiver.receiver));
            }
            Feedback::Room(_) => {}
        }
    }

    /// When `tick` is next needed, on each clock.
    pub(crate) fn wakes(&mut self) -> [Option<u64>; 3] {
        self.lanes.review();
        self.lanes.agenda.wakes()
    }

    /// Starts firing what is due.
    pub(crate) fn tick(&mut self, now: &Now) {
        self.ticking = (!self.lanes.begin_due(now, TURN / 16)).then_some(*now);
    }

    /// Does a bounded slice of work. Returns whether there is more.
    pub(crate) fn turn(&mut self, now: &Now) -> bool {
        if let Some(then) = self.ticking {
            self.tick(&then.not_after(now));
        }
        self.lanes.review();
        let mut used = 0;
        self.scratch.sends_left = MAILBOX_RUN as usize;
        for _ in 0..self.lanes.agenda.active() {
            let Some(index) = self.lanes.next_active() else { break };
            used += self.lanes.edit(index, |lane| {
                if lane.has_work() { lane.step(now, &mut self.scratch) } else { 0 }
            });
            // Two slices, so that a busy lane always leaves room for another.
            if used >= 2 * TURN || self.scratch.sends_left == 0 {
                break;
            }
        }
        self.lanes.review();
        self.lanes.free_some() | (self.ticking.is_some() || self.lanes.agenda.active() > 0)
    }

    /// Whether the last turn sent a fire.
    pub(crate) fn has_sent(&self) -> bool {
        self.scratch.sends_left < MAILBOX_RUN as usize
    }

    pub(crate) fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.lanes.events)
    }

    pub(crate) fn pending(&self) -> usize {
        self.lanes.pending
    }

    /// Whether some subscriber's next fire waits for a `Feedback`.
    pub(crate) fn awaits_signals(&self) -> bool {
        self.lanes.stalled > 0
    }

    /// Whether any pending timer may yet reach a receiver, with no further request.
    pub(crate) fn has_future(&mut self) -> bool {
        (0..self.lanes.count()).any(|index| {
            self.lanes.get(index).is_some() && self.lanes.edit(index, lane::Lane::has_future)
        })
    }
}
