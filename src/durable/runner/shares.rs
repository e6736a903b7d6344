//! Shares a pool's workers among names, so that jobs which hang cannot stop the other names.
//!
//! A name starts a job only while it has fewer workers than are free. Of 200 workers, one name can have
//! 100, a second then 50, and a third 25. A claim that may not start yet waits here, and the pool's own
//! queue stays empty.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;

use super::lookahead::MAX_WAIT;
use crate::durable::model::Claim;

/// A claim's place among those that wait: by priority, and then in order of arrival.
pub(super) type SharePlace = (i8, u64);

#[derive(Default)]
pub(super) struct Shares {
    workers: usize,
    free: usize,
    /// How many claims have ever come.
    arrivals: u64,
    /// The claims that wait, each with when it goes back unstarted.
    waiting: HashMap<SharePlace, (Claim, Option<Instant>)>,
    /// Their places, by name.
    places: HashMap<Arc<str>, BTreeSet<SharePlace>>,
    /// The first of each name's places.
    firsts: BTreeMap<SharePlace, Arc<str>>,
    /// How many workers each name has.
    running: HashMap<Arc<str>, usize>,
    /// How long its latest attempt took, unless a claim of it has been handed back since.
    took: HashMap<Arc<str>, Duration>,
}

impl Shares {
    pub(super) fn new(workers: usize) -> Self {
        Shares { workers, free: workers, ..Shares::default() }
    }

    /// How many jobs of a name could start now. Each takes one worker from the free ones.
    fn could_start(&self, name: &str) -> usize {
        self.free.saturating_sub(self.running.get(name).copied().unwrap_or(0)).div_ceil(2)
    }

    /// How many more to claim for a name, if up to `ahead` may wait. `None` stands for one that has no claim.
    pub(super) fn room(&self, name: Option<&str>, ahead: usize) -> usize {
        let waiting = name.and_then(|name| self.places.get(name)).map_or(0, BTreeSet::len);
        let could_start = name.map_or(self.free.div_ceil(2), |name| self.could_start(name));
        let of_name = (could_start + ahead).saturating_sub(waiting);
        // The claims that wait cannot have the free workers, or they would have started.
        of_name.min((self.free + ahead).saturating_sub(self.waiting.len()).max(could_start))
    }

    /// How many waiting claims a name could start before they are handed back. One whose jobs are slow must
    /// not be claimed ahead because those of another are quick.
    pub(super) fn most_ahead(&self, name: &str) -> usize {
        let rounds = |took: &Duration| MAX_WAIT.as_secs_f64() / took.as_secs_f64();
        self.took.get(name).map_or(0, |took| (rounds(took) * self.workers as f64 / 2.0) as usize)
    }

    pub(super) fn hand_back(&mut self, place: SharePlace) {
        self.remove(place).and_then(|(claim, _)| self.took.remove(&claim.job.name));
    }

    pub(super) fn add(&mut self, claim: Claim, start_by: Option<Instant>) -> SharePlace {
        self.arrivals += 1;
        let place = (claim.priority, self.arrivals);
        self.change_places(&claim.job.name, |places| places.insert(place));
        self.waiting.insert(place, (claim, start_by));
        place
    }

    fn remove(&mut self, place: SharePlace) -> Option<(Claim, Option<Instant>)> {
        let (claim, start_by) = self.waiting.remove(&place)?;
        self.change_places(&claim.job.name, |places| places.remove(&place));
        Some((claim, start_by))
    }

    /// Keeps `firsts` in step.
    fn change_places(
        &mut self,
        name: &Arc<str>,
        change: impl FnOnce(&mut BTreeSet<SharePlace>) -> bool,
    ) {
        let places = self.places.entry(name.clone()).or_default();
        places.first().and_then(|first| self.firsts.remove(first));
        change(places);
        self.firsts.extend(places.first().map(|&first| (first, name.clone())));
    }

    /// Gives a worker to the first claim whose name may have one.
    pub(super) fn start_next(&mut self) -> Option<(Claim, Option<Instant>)> {
        let mut firsts = self.firsts.iter().take_while(|_| self.free > 0);
        let (&place, name) = firsts.find(|(_, name)| self.could_start(name) > 0)?;
        *self.running.entry(name.clone()).or_default() += 1;
        self.free -= 1;
        self.remove(place)
    }

    pub(super) fn ended(&mut self, name: &Arc<str>, took: Option<Duration>) {
        self.took.extend(took.map(|took| (name.clone(), took)));
        self.free += 1;
        self.running.get_mut(name).into_iter().for_each(|running| *running -= 1);
    }
}
