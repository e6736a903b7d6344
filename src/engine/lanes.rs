//! The engine's lanes, found by index or by topic name.

use std::collections::VecDeque;

use super::{
    Column, Limits,
    agenda::{Agenda, AgendaEntry},
    garbage::Garbage,
    lane::Lane,
};
use crate::{
    error::Error,
    id::{MAX_LANES, Name},
    observe::{Event, TopicStats},
    schedule::Now,
};

pub(super) const DIRECT: u32 = 0;

/// At least this many topics are remembered to have lost their subscribers, after they are freed.
const ABANDONED: usize = 65_536;

struct LaneSlot {
    lane: Lane,
    entry: AgendaEntry,
    /// Whether it counts in `Lanes::stalled`.
    is_stalled: bool,
    changed: bool,
}

#[derive(Default)]
pub(super) struct Lanes {
    pub(super) limits: Limits,
    slots: Vec<Option<Box<LaneSlot>>>,
    vacant: Vec<u32>,
    by_name: foldhash::HashMap<Name, u32>,
    /// The names of freed topics that have had a subscriber: the latest, and those before.
    abandoned: [foldhash::HashSet<Name>; 2],
    /// The last topic looked up. Holding its name keeps the address from being reused.
    recent: Option<(Name, u32)>,
    pub(super) agenda: Agenda,
    changed: Vec<u32>,
    garbage: VecDeque<Garbage>,
    pub(super) pending: usize,
    /// How many have a receiver with a full window.
    pub(super) stalled: usize,
    /// The figures of topics that have been freed.
    pub(super) retired: TopicStats,
    pub(super) events: Vec<Event>,
}

impl Lanes {
    pub(super) fn new<Direct: 'static>(limits: Limits) -> Self {
        let mut lanes = Lanes { limits, ..Lanes::default() };
        lanes.create::<Direct>(None);
        lanes
    }

    fn create<T: 'static>(&mut self, name: Option<Name>) -> u32 {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        let lane = Lane::new(index, name, Box::new(Column::<T>::default()), &self.limits);
        let slot = LaneSlot { lane, entry: AgendaEntry::NEW, is_stalled: false, changed: false };
        self.slots[index as usize] = Some(Box::new(slot));
        index
    }

    pub(super) fn count(&self) -> u32 {
        self.slots.len() as u32
    }

    pub(super) fn get(&self, index: u32) -> Option<&Lane> {
        Some(&self.slots.get(index as usize)?.as_ref()?.lane)
    }

    /// Changes a lane that exists. What follows from that is worked out in `review`.
    #[inline(always)]
    pub(super) fn edit<R>(&mut self, index: u32, edit: impl FnOnce(&mut Lane) -> R) -> R {
        let slot = self.slots[index as usize].as_mut().expect("lanes are only freed in `review`");
        if !std::mem::replace(&mut slot.changed, true) {
            self.changed.push(index);
        }
        let before = slot.lane.table.len;
        let result = edit(&mut slot.lane);
        self.pending = self.pending + slot.lane.table.len - before;
        result
    }

    /// The same for a topic, which is made if it does not exist.
    pub(super) fn edit_topic<T: 'static, R>(
        &mut self,
        topic: &Name,
        edit: impl FnOnce(&mut Lane) -> R,
    ) -> Result<R, Error> {
        self.open::<T>(topic).map(|lane| self.edit(lane, edit))
    }

    #[inline]
    pub(super) fn find(&mut self, name: &Name) -> Option<u32> {
        match &self.recent {
            Some((recent, index)) if recent.is(name) => Some(*index),
            _ => self.find_by_name(name),
        }
    }

    fn find_by_name(&mut self, name: &Name) -> Option<u32> {
        let index = *self.by_name.get(name)?;
        self.recent = Some((name.clone(), index));
        Some(index)
    }

    pub(super) fn open<T: 'static>(&mut self, name: &Name) -> Result<u32, Error> {
        let Some((index, lane)) = self.find(name).and_then(|index| Some((index, self.get(index)?)))
        else {
            return self.add::<T>(name);
        };
        match lane.table.holds_payloads::<T>() {
            true => Ok(index),
            false => Err(Error::TopicType(lane.table.payloads.type_name())),
        }
    }

    #[cold]
    fn add<T: 'static>(&mut self, name: &Name) -> Result<u32, Error> {
        if self.by_name.len() + 1 >= MAX_LANES {
            return Err(Error::Invalid("too many topics: the limit is about 4 million"));
        }
        let index = self.create::<T>(Some(name.clone()));
        self.by_name.insert(name.clone(), index);
        let had_subscriber = self.abandoned.iter_mut().any(|names| names.remove(name));
        self.edit(index, |lane| lane.had_subscriber = had_subscriber);
        Ok(index)
    }

    /// Brings the agenda up to date with the lanes that changed.
    pub(super) fn review(&mut self) {
        while let Some(index) = self.changed.pop() {
            let Some(slot) = &mut self.slots[index as usize] else { continue };
            slot.changed = false;
            self.events.append(&mut slot.lane.events);
            self.stalled -= usize::from(slot.is_stalled);
            slot.is_stalled = slot.lane.receivers.stalled > 0;
            self.stalled += usize::from(slot.is_stalled);
            self.agenda.set_wakes(index, &mut slot.entry, slot.lane.wakes());
            if slot.entry.is_active {
                continue;
            }
            if slot.lane.has_work() {
                self.agenda.activate(index, &mut slot.entry);
            } else if slot.lane.is_vacant() {
                self.retire(index);
            }
        }
    }

    fn retire(&mut self, index: u32) {
        if let Some(mut slot) = self.slots[index as usize].take() {
            self.dispose(slot.lane.cancel_all());
            self.retired.merge(&TopicStats { receivers: 0, ..slot.lane.stats() });
            slot.lane.name.as_ref().inspect(|name| _ = self.by_name.remove(*name));
            if self.abandoned[0].len() == ABANDONED {
                self.abandoned[1] = std::mem::take(&mut self.abandoned[0]);
            }
            self.abandoned[0].extend(slot.lane.name.filter(|_| slot.lane.had_subscriber));
            self.recent = None;
            self.vacant.push(index);
        }
    }

    pub(super) fn dispose(&mut self, garbage: Garbage) {
        self.garbage.extend(garbage.unless_small());
    }

    /// Frees a few pieces of garbage, more the more there is. Returns whether any is left.
    pub(super) fn free_some(&mut self) -> bool {
        for _ in 0..self.garbage.len().min(8) {
            if self.garbage.front_mut().is_some_and(|garbage| !garbage.free_some()) {
                self.garbage.pop_front();
            }
        }
        !self.garbage.is_empty()
    }

    /// Has up to `most` lanes of each class collect what is due. Returns whether that was all.
    pub(super) fn begin_due(&mut self, now: &Now, most: usize) -> bool {
        self.review();
        let mut is_all = true;
        for class in 0..Agenda::CLASSES {
            for _ in 0..most {
                let Some(index) = self.agenda.first_due(class, now) else { break };
                self.edit(index, |lane| lane.begin_collecting(now));
                let slot = self.slots[index as usize].as_mut().expect("it was just edited");
                self.agenda.take_due(index, &mut slot.entry, now);
            }
            is_all &= self.agenda.first_due(class, now).is_none();
        }
        is_all
    }

    pub(super) fn next_active(&mut self) -> Option<u32> {
        let index = self.agenda.next_active()?;
        self.slots[index as usize].as_mut()?.entry.is_active = false;
        Some(index)
    }
}
