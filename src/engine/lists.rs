//! Lists of timers that belong together: those of one receiver, or of one group.

use super::column::{LazyColumn, NONE};

/// The start of one list.
#[derive(Debug, Clone, Copy)]
pub(super) struct ListHead {
    first: u32,
    /// It includes timers that have been unlinked, until they leave.
    pub(super) len: u32,
}

impl Default for ListHead {
    fn default() -> Self {
        ListHead { first: NONE, len: 0 }
    }
}

impl ListHead {
    pub(super) fn first(&self) -> Option<u32> {
        (self.first != NONE).then_some(self.first)
    }
}

/// The number of a timer's list, and its neighbours there.
#[derive(Debug, Clone, Copy)]
struct ListLink {
    list: u32,
    previous: u32,
    next: u32,
}

/// The links of any number of lists. A timer is on one of them at most.
#[derive(Default)]
pub(super) struct Links(LazyColumn<ListLink>);

impl Links {
    /// The number of a timer's list; `NONE` if it is on none.
    pub(super) fn list_of(&self, index: u32) -> u32 {
        self.0.get(index).map_or(NONE, |link| link.list)
    }

    pub(super) fn join(&mut self, index: u32, number: u32, list: &mut ListHead) {
        list.len += 1;
        let next = std::mem::replace(&mut list.first, index);
        self.0.put(index, ListLink { list: number, previous: NONE, next });
        if let Some(link) = self.0.get_mut(next) {
            link.previous = index;
        }
    }

    pub(super) fn leave(&mut self, index: u32, list: &mut ListHead) {
        self.unlink(index, list);
        self.0.take(index);
        list.len -= 1;
    }

    /// Keeps a timer from being found through its list, if it still is. It stays a member.
    pub(super) fn unlink(&mut self, index: u32, list: &mut ListHead) {
        let Some(link) = self.0.get_mut(index) else { return };
        let ListLink { previous, next, .. } = *link;
        (link.previous, link.next) = (NONE, NONE);
        if let Some(link) = self.0.get_mut(previous) {
            link.next = next;
        } else if list.first == index {
            list.first = next;
        }
        if let Some(link) = self.0.get_mut(next) {
            link.previous = previous;
        }
    }

    #[inline]
    pub(super) fn prefetch(&self, index: u32) {
        self.0.prefetch(index);
    }

    /// Frees part of what is no longer used. Returns whether there was any.
    pub(super) fn free_some(&mut self) -> bool {
        self.0.free_some()
    }
}
