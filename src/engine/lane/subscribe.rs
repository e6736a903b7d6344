//! Receivers coming and going.

use std::num::NonZero;

use super::{End, Lane};
use crate::{
    engine::{
        ReceiverId, Sink, Subscription,
        column::NONE,
        receivers::Role,
        series_state::Backlog,
        sink::Status,
        table::{EntryState, flag},
    },
    error::Error,
    observe::{Event, EventKind},
    schedule::Now,
};

impl Lane {
    fn receiver_id(&self, receiver: u32) -> ReceiverId {
        ReceiverId { lane: self.id.index(), receiver }
    }

    pub(in crate::engine) fn subscribe(
        &mut self,
        subscription: Subscription,
        sink: impl FnOnce(ReceiverId) -> Box<dyn Sink>,
    ) {
        self.sweep(2);
        let receiver = self
            .find_alive(subscription.identity)
            .unwrap_or_else(|| self.placeholder.take().unwrap_or_else(|| self.add_subscriber()));
        self.receivers.open(receiver, subscription, sink(self.receiver_id(receiver)));
        self.had_subscriber = true;
        if subscription.paces {
            self.pacer = NonZero::new(subscription.identity);
        }
        self.make_room(receiver);
    }

    pub(in crate::engine) fn unsubscribe(&mut self, identity: usize) -> bool {
        self.receivers.find(identity).map(|receiver| self.close(receiver)).is_some()
    }

    pub(in crate::engine) fn is_paced(&mut self) -> bool {
        self.pacer.is_some_and(|pacer| self.find_alive(pacer.get()).is_some())
    }

    fn find_alive(&mut self, identity: usize) -> Option<u32> {
        self.close_if_gone(self.receivers.find(identity)?);
        self.receivers.find(identity)
    }

    pub(super) fn has_subscriber(&self) -> bool {
        self.receivers.open_count() > 0
    }

    fn add_subscriber(&mut self) -> u32 {
        let receiver = self.receivers.add();
        self.receivers[receiver].position = self.subscribers.len() as u32;
        self.subscribers.push(receiver);
        receiver
    }

    /// Makes sure that a topic's fires have a queue to go to.
    pub(super) fn ensure_placeholder(&mut self) {
        if !self.has_subscriber() && self.placeholder.is_none() {
            self.placeholder = Some(self.add_subscriber());
        }
    }

    /// Finds or adds a direct timer's receiver.
    pub(in crate::engine) fn add_owner(
        &mut self,
        subscription: Subscription,
        sink: impl FnOnce(ReceiverId) -> Box<dyn Sink>,
    ) -> u32 {
        self.receivers.find(subscription.identity).unwrap_or_else(|| {
            // actix does not say when an actor stops. Checking two for each newcomer keeps the
            // dead from outgrowing the living, and needs no wake-up.
            self.sweep(2);
            let receiver = self.receivers.add();
            self.receivers.open(receiver, subscription, sink(self.receiver_id(receiver)));
            receiver
        })
    }

    /// Checks the next few receivers, and closes the dead.
    pub(in crate::engine) fn sweep(&mut self, most: u32) {
        for _ in 0..most.min(self.receivers.len()) {
            self.sweep = (self.sweep + 1) % self.receivers.len();
            self.load_for_sweep();
            self.close_if_gone(self.sweep);
        }
    }

    /// Prefetches for the receivers that `sweep` will check soon. It takes two stages, because a sink must
    /// be in the cache before the pointer in it can be followed without a stall.
    fn load_for_sweep(&self) {
        let ahead = |by: u32| &self.receivers[(self.sweep + by) % self.receivers.len()];
        ahead(8).prefetch();
        ahead(4).sink.iter().for_each(|sink| sink.prefetch(NONE, &*self.table.payloads));
    }

    /// Whether some timer here may yet reach a receiver.
    pub(in crate::engine) fn has_future(&mut self) -> bool {
        if self.table.len == 0 || self.is_paused() {
            return false;
        }
        for _ in 0..self.receivers.len() {
            if self.receivers[self.sweep].status() == Some(Status::Alive) {
                let is_serving = self.receivers.outstanding > 0 || self.receivers.ready > 0;
                return is_serving || self.deadlines.wakes() != [None; 3];
            }
            self.sweep(1);
        }
        false
    }

    /// Whether a topic has nothing in it, not even reserved room.
    pub(in crate::engine) fn is_vacant(&self) -> bool {
        self.name.is_some()
            && !self.is_reserved
            && self.table.len == 0
            && !self.is_paused()
            && self.subscribers.len() == usize::from(self.placeholder.is_some())
    }

    pub(in crate::engine) fn make_room(&mut self, receiver: u32) {
        if receiver < self.receivers.len() {
            self.receivers.unstall(receiver);
            self.receivers.list(receiver);
        }
    }

    fn close(&mut self, receiver: u32) {
        self.receivers.close(receiver);
        self.make_room(receiver);
    }

    pub(super) fn close_if_gone(&mut self, receiver: u32) {
        match self.receivers[receiver].status() {
            None | Some(Status::Alive) => return,
            Some(Status::Died) if self.name.is_some() => {
                let event = Event::new(EventKind::SubscriberStopped, self.name.clone(), None, None);
                self.events.push(event);
            }
            Some(Status::Died | Status::Left) => {}
        }
        self.close(receiver);
    }

    /// Releases part of what waits for a closed receiver. Returns how much.
    pub(super) fn clear_out(&mut self, receiver: u32, budget: usize, local: &Now) -> usize {
        for cleared in 0..budget {
            if let Some(index) = self.receivers[receiver].timers.first() {
                self.end_with_owner(index, receiver);
            } else if let Some(rank) = self.receivers.next_ready(receiver) {
                match self.table.series.get_mut(rank.index) {
                    Some(state) => {
                        *state.backlog(receiver) = Backlog { receiver, ..Backlog::default() };
                        self.settle_series(rank.index, local);
                    }
                    None => self.release(rank.index, Err(Error::ReceiverStopped)),
                }
            } else {
                self.remove_if_unused(receiver);
                return cleared;
            }
        }
        self.receivers.list(receiver);
        budget
    }

    fn end_with_owner(&mut self, index: u32, owner: u32) {
        let entry = self.table.entries[index];
        let more_to_send = self
            .table
            .series
            .get(index)
            .is_some_and(|state| state.has_backlog() || state.series.awaits_finish());
        if entry.state() == EntryState::Due && entry.has(flag::SENT) && !more_to_send {
            // Its last fire is out, and the answer to that decides how it ends.
            self.table.links.unlink(index, &mut self.receivers[owner].timers);
        } else {
            self.withdraw(index);
            self.end(index, End::Undeliverable(Error::ReceiverStopped));
        }
    }

    /// Frees the record of a closed subscriber, or of an actor with no direct timers left.
    pub(in crate::engine) fn remove_if_unused(&mut self, receiver: u32) {
        let record = &self.receivers[receiver];
        let leaving =
            record.role == Role::Closed || self.name.is_none() && record.role == Role::Open;
        if leaving && record.timers.len == 0 && record.outstanding == 0 && !record.has_ready() {
            let position = record.position;
            self.receivers.remove(receiver);
            if self.name.is_some() {
                self.subscribers.swap_remove(position as usize);
                let moved = self.subscribers.get(position as usize);
                moved.inspect(|&&moved| self.receivers[moved].position = position);
            }
        }
    }

    pub(super) fn disown(&mut self, index: u32, owner: u32) {
        self.table.links.leave(index, &mut self.receivers[owner].timers);
        self.remove_if_unused(owner);
    }
}
