//! Letting timers in, within the limits.

use super::{
    Engine, Limits, NewTimer, ReceiverId, Sink, Subscription, column::NONE, lanes::DIRECT,
};
use crate::{
    error::Error,
    id::{Name, TimerId},
    schedule::{Deadline, Now},
};

impl Engine {
    /// The short way in for a one-shot with no key and no options. Whatever is out of the ordinary,
    /// every refusal included, gets its payload back and is left to `admit`. Without it,
    /// `churn_batch` takes a quarter longer.
    #[inline]
    pub(crate) fn insert_plain<T: 'static>(
        &mut self,
        topic: &Name,
        (at, priority): (Deadline, i8),
        payload: T,
        now: &Now,
    ) -> Result<TimerId, T> {
        let (Limits { timers, per_topic, .. }, pending) = (&self.lanes.limits, self.lanes.pending);
        let most = if pending < *timers { *per_topic } else { 0 };
        let Some(lane) = self.lanes.find(topic) else { return Err(payload) };
        self.lanes.edit(lane, |lane| match lane.table.len < most {
            true => lane.insert_plain(at, priority, payload, now),
            false => Err(payload),
        })
    }

    /// Sets a timer of a topic. The caller must then [`fill`](Engine::fill) it.
    pub(crate) fn admit<T: 'static>(
        &mut self,
        topic: &Name,
        timer: NewTimer<'_>,
        now: &Now,
    ) -> Result<TimerId, Error> {
        let lane = self.lanes.open::<T>(topic).inspect_err(|_| self.count_refusal())?;
        self.admit_to(lane, NONE, timer, now)
    }

    /// The same for a direct timer. `sink` is called if its receiver has no other.
    pub(crate) fn admit_direct(
        &mut self,
        subscription: Subscription,
        sink: impl FnOnce(ReceiverId) -> Box<dyn Sink>,
        timer: NewTimer<'_>,
        now: &Now,
    ) -> Result<TimerId, Error> {
        let owner = self.lanes.edit(DIRECT, |lane| lane.add_owner(subscription, sink));
        self.admit_to(DIRECT, owner, timer, now)
            .inspect_err(|_| self.lanes.edit(DIRECT, |lane| lane.remove_if_unused(owner)))
    }

    #[inline]
    fn admit_to(
        &mut self,
        lane: u32,
        owner: u32,
        timer: NewTimer<'_>,
        now: &Now,
    ) -> Result<TimerId, Error> {
        let Limits { timers, per_topic, .. } = self.lanes.limits;
        let pending = self.lanes.pending;
        self.lanes.edit(lane, |lane| {
            let room = match lane.held_by(owner) {
                _ if pending >= timers => Err(Error::Full(timers)),
                held if held >= per_topic => Err(Error::TopicFull(per_topic)),
                _ => Ok(()),
            };
            lane.admit(timer, owner, room, now).inspect_err(|error| {
                lane.counts.refused += 1;
                if matches!(error, Error::Full(_)) {
                    // Timers of dead actors may be what fills it.
                    lane.sweep(16);
                }
            })
        })
    }

    /// Gives its payload to the timer that was just admitted, and returns the id again.
    pub(crate) fn fill<T: 'static>(&mut self, id: TimerId, payload: T) -> TimerId {
        let lane = id.issuer.index();
        self.lanes.edit(lane, |lane| lane.table.payloads.typed().put(id.index, payload));
        id
    }

    /// Counts a refusal that was made before the engine was asked.
    pub(crate) fn count_refusal(&mut self) {
        self.lanes.retired.refused += 1;
    }
}
