//! One actor's own timers, in deadline order.

use std::collections::BTreeMap;

use crate::{Key, TimerId, engine::LaneId};

/// A deadline, and a number that keeps equal deadlines in the order they were set.
type Slot = (u64, u64);

struct Own<X> {
    slot: Slot,
    period: Option<u64>,
    key: Option<Key>,
    /// `None` while it runs.
    action: Option<X>,
}

/// `X` is what a timer does. Methods hand removed ones back, to be dropped by the caller, because
/// dropping one may lead back to the table.
pub(super) struct OwnTable<X> {
    lane: LaneId,
    numbers: u64,
    timers: foldhash::HashMap<TimerId, Own<X>>,
    by_key: foldhash::HashMap<Key, TimerId>,
    by_deadline: BTreeMap<Slot, TimerId>,
}

impl<X> OwnTable<X> {
    pub(super) fn new() -> Self {
        let (timers, by_key) = Default::default();
        OwnTable {
            lane: LaneId::detached(),
            numbers: 0,
            timers,
            by_key,
            by_deadline: BTreeMap::new(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.timers.len()
    }

    pub(super) fn first_deadline(&self) -> Option<u64> {
        self.by_deadline.first_key_value().map(|(slot, _)| slot.0)
    }

    pub(super) fn find(&self, key: &Key) -> Option<TimerId> {
        self.by_key.get(key).copied()
    }

    pub(super) fn deadline(&self, id: TimerId) -> Option<u64> {
        self.timers.get(&id).map(|own| own.slot.0)
    }

    /// Returns the new timer, and the action of the one it replaces.
    pub(super) fn insert(
        &mut self,
        key: Option<Key>,
        deadline: u64,
        period: Option<u64>,
        action: X,
    ) -> (TimerId, Option<X>) {
        let replaced = key.as_ref().and_then(|key| self.find(key)).and_then(|old| self.remove(old));
        self.numbers += 1;
        let (id, slot) = (TimerId::numbered(self.lane, self.numbers), (deadline, self.numbers));
        self.by_key.extend(key.clone().map(|key| (key, id)));
        self.by_deadline.insert(slot, id);
        self.timers.insert(id, Own { slot, period, key, action: Some(action) });
        (id, replaced)
    }

    pub(super) fn remove(&mut self, id: TimerId) -> Option<X> {
        let own = self.timers.remove(&id)?;
        self.by_deadline.remove(&own.slot);
        own.key.and_then(|key| self.by_key.remove(&key));
        own.action
    }

    pub(super) fn move_to(&mut self, id: TimerId, deadline: u64) {
        if let Some(own) = self.timers.get_mut(&id) {
            self.numbers += 1;
            self.by_deadline.remove(&own.slot);
            own.slot = (deadline, self.numbers);
            self.by_deadline.insert(own.slot, id);
        }
    }

    /// Takes the action of the first timer, if that is due. A periodic one moves on to its first
    /// period after `now`, and wants its action back.
    pub(super) fn take_due(&mut self, now: u64) -> Option<(TimerId, X)> {
        let (&(deadline, _), &id) =
            self.by_deadline.first_key_value().filter(|(slot, _)| slot.0 <= now)?;
        let own = self.timers.get_mut(&id)?;
        let action = own.action.take();
        match own.period.and_then(|period| (now - (now - deadline) % period).checked_add(period)) {
            Some(next) => self.move_to(id, next),
            None => _ = self.remove(id),
        }
        Some((id, action?))
    }

    /// Returns the action if its timer has ended.
    pub(super) fn give_back(&mut self, id: TimerId, action: X) -> Option<X> {
        match self.timers.get_mut(&id) {
            Some(own) => own.action.replace(action),
            None => Some(action),
        }
    }
}
