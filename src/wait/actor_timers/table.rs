//! An actor's own timers on one clock, in deadline order.
//!
//! Most actors have one, which is kept in place, or a few, which are kept in a sorted list. Methods hand
//! removed timers back to be dropped by the caller, because dropping one may lead back here.

use std::collections::BTreeMap;

use super::{key::OwnKey, timer::OwnTimer};

/// The most timers that are searched one by one.
const FEW: usize = 8;

pub(super) enum OwnTable<X> {
    One(OwnTimer<X>),
    Other(Several<X>),
}

pub(super) enum Several<X> {
    Few(Vec<OwnTimer<X>>),
    Many(Box<Indexed<X>>),
}

pub(super) struct Indexed<X> {
    /// By number, each with what keeps equal deadlines in the order they were set.
    timers: foldhash::HashMap<u64, (OwnTimer<X>, u64)>,
    by_key: foldhash::HashMap<OwnKey, u64>,
    by_deadline: BTreeMap<(u64, u64), u64>,
    order: u64,
}

impl<X> Default for OwnTable<X> {
    fn default() -> Self {
        OwnTable::Other(Several::Few(Vec::new()))
    }
}

impl<X> OwnTable<X> {
    /// The timers in order, or their index.
    fn list(&self) -> Result<&[OwnTimer<X>], &Indexed<X>> {
        match self {
            OwnTable::One(timer) => Ok(std::slice::from_ref(timer)),
            OwnTable::Other(Several::Few(timers)) => Ok(timers),
            OwnTable::Other(Several::Many(many)) => Err(many),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.list().map_or_else(|many| many.timers.len(), <[_]>::len)
    }

    pub(super) fn first(&self) -> Option<&OwnTimer<X>> {
        match self.list() {
            Ok(timers) => timers.first(),
            Err(many) => self.get(*many.by_deadline.first_key_value()?.1),
        }
    }

    /// Those of all its timers, in deadline order.
    pub(super) fn numbers(&self) -> Vec<u64> {
        match self.list() {
            Ok(timers) => timers.iter().map(|timer| timer.number.get()).collect(),
            Err(many) => many.by_deadline.values().copied().collect(),
        }
    }

    pub(super) fn find(&self, key: &OwnKey) -> Option<u64> {
        match self.list() {
            Ok(timers) => Some(timers.iter().find(|it| it.key() == Some(key))?.number.get()),
            Err(many) => many.by_key.get(key).copied(),
        }
    }

    pub(super) fn get(&self, number: u64) -> Option<&OwnTimer<X>> {
        match self.list() {
            Ok(timers) => timers.iter().find(|timer| timer.number.get() == number),
            Err(many) => many.timers.get(&number).map(|(timer, _)| timer),
        }
    }

    /// Changes anything but a timer's number and key. One whose deadline moves goes last among
    /// those with the same.
    pub(super) fn edit<R>(
        &mut self,
        number: u64,
        edit: impl FnOnce(&mut OwnTimer<X>) -> R,
    ) -> Option<R> {
        match self {
            OwnTable::One(timer) => (timer.number.get() == number).then(|| edit(timer)),
            OwnTable::Other(Several::Few(timers)) => {
                let at = timers.iter().position(|timer| timer.number.get() == number)?;
                let (old, result) = (timers[at].deadline, edit(&mut timers[at]));
                if timers[at].deadline != old {
                    let timer = timers.remove(at);
                    self.insert(timer);
                }
                Some(result)
            }
            OwnTable::Other(Several::Many(many)) => many.edit(number, edit),
        }
    }

    /// No other timer may have its key.
    pub(super) fn insert(&mut self, timer: OwnTimer<X>) {
        match self {
            OwnTable::Other(Several::Few(timers)) if timers.capacity() == 0 => {
                *self = OwnTable::One(timer)
            }
            _ => self.insert_among_others(timer),
        }
    }

    fn insert_among_others(&mut self, timer: OwnTimer<X>) {
        let mut several = match std::mem::take(self) {
            OwnTable::One(first) => {
                let mut timers = Vec::with_capacity(2);
                timers.push(first);
                Several::Few(timers)
            }
            OwnTable::Other(Several::Few(timers)) if timers.len() == FEW => {
                let (indexed, by_key, by_deadline) = Default::default();
                let mut many = Indexed { timers: indexed, by_key, by_deadline, order: 0 };
                timers.into_iter().for_each(|timer| many.insert(timer));
                Several::Many(Box::new(many))
            }
            OwnTable::Other(several) => several,
        };
        match &mut several {
            Several::Few(timers) => {
                timers.insert(timers.partition_point(|it| it.deadline <= timer.deadline), timer);
            }
            Several::Many(many) => many.insert(timer),
        }
        *self = OwnTable::Other(several);
    }

    pub(super) fn remove(&mut self, number: u64) -> Option<OwnTimer<X>> {
        match self {
            OwnTable::One(timer) if timer.number.get() != number => None,
            OwnTable::One(_) => match std::mem::take(self) {
                OwnTable::One(timer) => Some(timer),
                OwnTable::Other(_) => None,
            },
            OwnTable::Other(Several::Few(timers)) => {
                Some(timers.remove(timers.iter().position(|timer| timer.number.get() == number)?))
            }
            OwnTable::Other(Several::Many(many)) => many.remove(number),
        }
    }
}

impl<X> Indexed<X> {
    fn insert(&mut self, timer: OwnTimer<X>) {
        let number = timer.number.get();
        self.order += 1;
        self.by_key.extend(timer.key().map(|key| (key.clone(), number)));
        self.by_deadline.insert((timer.deadline, self.order), number);
        self.timers.insert(number, (timer, self.order));
    }

    fn edit<R>(&mut self, number: u64, edit: impl FnOnce(&mut OwnTimer<X>) -> R) -> Option<R> {
        let (timer, order) = self.timers.get_mut(&number)?;
        let (old, result) = (timer.deadline, edit(timer));
        if timer.deadline != old {
            self.by_deadline.remove(&(old, *order));
            self.order += 1;
            *order = self.order;
            self.by_deadline.insert((timer.deadline, *order), number);
        }
        Some(result)
    }

    fn remove(&mut self, number: u64) -> Option<OwnTimer<X>> {
        let (timer, order) = self.timers.remove(&number)?;
        self.by_deadline.remove(&(timer.deadline, order));
        timer.key().and_then(|key| self.by_key.remove(key));
        Some(timer)
    }
}
