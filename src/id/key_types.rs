//! Which types of key a topic or an actor has used, so that a key of another type is an error.

use std::any::TypeId;

use crate::error::Error;

/// Keys can match only if this is equal.
#[derive(Debug, Clone, Copy)]
pub(crate) struct KeyType {
    id: TypeId,
    name: &'static str,
}

impl KeyType {
    pub(crate) fn of<K: 'static>() -> Self {
        KeyType { id: TypeId::of::<K>(), name: std::any::type_name::<K>() }
    }

    pub(super) fn integer() -> Self {
        KeyType { name: "integer", ..KeyType::of::<u64>() }
    }
}

/// What a key names. Timers and groups are named apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Named {
    Timer,
    Group,
}

/// A set of types. Every actor with a timer has one, so it is only a number: 0 for the empty set,
/// and otherwise one more than its place in `SETS`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct KeyTypes(u16);

/// A set: a smaller one, and one more type.
struct Extended {
    rest: KeyTypes,
    named: Named,
    added: KeyType,
}

/// They grow with the types in the program, and not with its timers.
static SETS: boxcar::Vec<Extended> = boxcar::Vec::new();

/// With more sets than this, a new one is not recorded, and no key is then refused for it.
const MOST_SETS: usize = 1024;

impl KeyTypes {
    const UNRECORDED: KeyTypes = KeyTypes(u16::MAX);

    fn types(self, named: Named) -> impl Iterator<Item = KeyType> {
        let get = |set: KeyTypes| SETS.get(set.0.checked_sub(1)? as usize);
        let sets = std::iter::successors(get(self), move |set| get(set.rest));
        sets.filter(move |set| set.named == named).map(|set| set.added)
    }

    pub(crate) fn add(&mut self, named: Named, added: KeyType) {
        if *self == Self::UNRECORDED || self.types(named).any(|known| known.id == added.id) {
            return;
        }
        let rest = *self;
        let is_it = |set: &Extended| (set.rest, set.named, set.added.id) == (rest, named, added.id);
        let known = SETS.iter().find(|(_, set)| is_it(set)).map(|(at, _)| at);
        let new = || (SETS.count() < MOST_SETS).then(|| SETS.push(Extended { rest, named, added }));
        *self = known.or_else(new).map_or(Self::UNRECORDED, |at| KeyTypes(1 + at as u16));
    }

    /// Why a key of this type has found nothing: its timer is gone, or there have only been keys
    /// of other types.
    pub(crate) fn explain_miss(self, named: Named, asked: KeyType) -> Error {
        match self.types(named).next() {
            Some(used) if self.types(named).all(|it| it.id != asked.id) => {
                Error::KeyType(used.name)
            }
            _ => Error::Gone,
        }
    }
}
