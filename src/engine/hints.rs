//! Loading the timers that requests are about to touch, so that their cache misses overlap.
//!
//! A key leads to an index, that to an entry, and that to a place in the wheel. Each link is a miss
//! that needs the one before. Nothing here changes a timer, and a wrong hint only wastes a load.

use super::{Engine, KeySpace, Target, column::NONE};
use crate::id::{Key, Name};

/// The chains that are being followed. Each begins with its lane.
#[derive(Debug, Default)]
pub(super) struct Hints {
    /// Hashes whose buckets are loading, and whether the timer will leave the wheel.
    keys: Vec<(u32, u32, bool)>,
    /// Indices whose entries are loading, of timers that will leave the wheel.
    removals: Vec<(u32, u32)>,
    /// The same, once their places in the wheel are loading.
    places: Vec<(u32, u32)>,
}

impl Engine {
    /// How many calls of `warm` take a hint to the end of its chain.
    pub(crate) const LINKS: usize = 3;

    /// Notes a timer that is about to be changed, and starts loading it.
    #[inline]
    pub(crate) fn hint(&mut self, target: &Target, removes: bool) {
        match target {
            Target::Key(scope, key) => self.hint_key(scope, key, removes),
            Target::Id(id) => {
                let lane = id.issuer.index();
                self.lanes.get(lane).inspect(|lane| lane.table.entries.prefetch(id.index));
                if removes {
                    self.hints.removals.push((lane, id.index));
                }
            }
        }
    }

    #[inline]
    pub(crate) fn hint_key(&mut self, scope: &KeySpace, key: &Key, removes: bool) {
        self.enter(scope).inspect(|&(lane, owner)| self.hint_hash(lane, owner, key, removes));
    }

    #[inline]
    pub(crate) fn hint_topic_key(&mut self, topic: &Name, key: &Key) {
        self.lanes.find(topic).inspect(|&lane| self.hint_hash(lane, NONE, key, true));
    }

    #[inline]
    fn hint_hash(&mut self, lane: u32, owner: u32, key: &Key, removes: bool) {
        let hash = key.hash_for(owner);
        self.lanes.get(lane).inspect(|lane| lane.table.by_key.prefetch(hash));
        self.hints.keys.push((lane, hash, removes));
    }

    /// Takes every hint one link further.
    pub(crate) fn warm(&mut self) {
        for (lane, index) in self.hints.places.drain(..) {
            self.lanes.get(lane).inspect(|lane| lane.prefetch_successor(index));
        }
        std::mem::swap(&mut self.hints.places, &mut self.hints.removals);
        for &(lane, index) in &self.hints.places {
            self.lanes.get(lane).inspect(|lane| lane.prefetch_removal(index));
        }
        for (at, hash, removes) in self.hints.keys.drain(..) {
            if let Some(lane) = self.lanes.get(at)
                && let Some(index) = lane.table.by_key.candidates(hash).next()
            {
                lane.prefetch(index);
                self.hints.removals.extend(removes.then_some((at, index)));
            }
        }
    }
}
