//! A lane's groups: timers that can be cancelled together. A group lasts as long as its timers.

use super::{
    column::NONE,
    key_index::KeyIndex,
    lists::{Links, ListHead},
};
use crate::{error::Error, id::Key, panic::contain, wheel::Chunked};

#[derive(Default)]
struct Group {
    /// `None` while the number is vacant.
    key: Option<Key>,
    /// As for a timer's key: the receiver of direct timers, or `NONE`.
    owner: u32,
    timers: ListHead,
}

#[derive(Default)]
pub(super) struct Groups {
    groups: Chunked<Group>,
    vacant: Vec<u32>,
    by_key: KeyIndex,
    links: Links,
}

impl Groups {
    pub(super) fn find(&self, owner: u32, key: &Key) -> Result<Option<u32>, Error> {
        let matches = |&number: &u32| {
            self.groups[number].owner == owner && self.groups[number].key.as_ref() == Some(key)
        };
        contain(|| self.by_key.candidates(key.hash_for(owner)).find(matches))
            .map_err(|_| Error::Panicked)
    }

    pub(super) fn first_timer(&self, number: u32) -> Option<u32> {
        self.groups[number].timers.first()
    }

    /// Returns the number of a new group, which a timer must then join.
    pub(super) fn add(&mut self, owner: u32, key: Key) -> u32 {
        let number = self.vacant.pop().unwrap_or_else(|| self.groups.push(Group::default()));
        self.by_key.insert(key.hash_for(owner), number);
        self.groups[number] = Group { key: Some(key), owner, timers: ListHead::default() };
        number
    }

    pub(super) fn join(&mut self, index: u32, number: u32) {
        self.links.join(index, number, &mut self.groups[number].timers);
    }

    /// Does nothing to a timer that is in no group.
    pub(super) fn leave(&mut self, index: u32) {
        let number = self.links.list_of(index);
        if number == NONE {
            return;
        }
        let group = &mut self.groups[number];
        self.links.leave(index, &mut group.timers);
        if let Some(key) = group.key.take_if(|_| group.timers.len == 0) {
            self.by_key.remove(key.hash_for(group.owner), number);
            self.vacant.push(number);
        }
    }

    /// Frees part of what is no longer used. Returns whether there was any.
    pub(super) fn free_some(&mut self) -> bool {
        self.groups.free_some() | self.by_key.free_some() | self.links.free_some()
    }
}
