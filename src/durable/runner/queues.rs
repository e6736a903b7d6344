//! What a replica knows of the queues of one pool's names, and whose turn it is.
//!
//! What it knows errs towards too early, which a claim then corrects. No operation reads more names than
//! it is about, so a thousand names cost no more for each job than one.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::protocol::{BySlot, CallSlot};
use crate::{
    durable::{
        claim::{FOR_EVER, Head, WantedName},
        format::{Micros, QueueId},
    },
    schedule::time::earlier,
};

/// A name at one priority.
type NameAt = (Arc<str>, i8);

#[derive(Default)]
struct KnownQueue {
    head: Head,
    /// What has been heard since each claim under way was sent, which its answer may not show.
    heard: BySlot<Head>,
}

impl Head {
    fn lower(&mut self, other: Head) {
        *self =
            Head { first: earlier(self.first, other.first), next: earlier(self.next, other.next) };
    }
}

/// The queue of jobs and the queue of turns of a name at one priority.
#[derive(Default)]
struct QueuePair {
    queues: [KnownQueue; 2],
    /// When its jobs with no group last had a turn.
    served_at: Micros,
    /// Its keys in `due` and in `coming`.
    ticket: Option<u64>,
    comes_at: Option<Micros>,
}

#[derive(Default)]
pub(super) struct KnownQueues {
    pairs: BTreeMap<NameAt, QueuePair>,
    /// Those that have something due, by priority and then in the order of their turns.
    due: BTreeMap<(i8, u64), Arc<str>>,
    /// When each next gets something due.
    coming: BTreeSet<(Micros, NameAt)>,
    /// The names that a pause or a limit blocks, and until when.
    blocked: BTreeMap<Arc<str>, Micros>,
    tickets: u64,
}

impl KnownQueues {
    pub(super) fn hear(&mut self, queue: &QueueId, head: Head) {
        let key = (queue.name.clone(), queue.priority);
        let known =
            &mut self.pairs.entry(key.clone()).or_default().queues[usize::from(queue.of_groups)];
        known.head.lower(head);
        known.heard.iter_mut().for_each(|heard| heard.lower(head));
        self.file(&key);
    }

    /// Enters a pair in `coming`. One that is due already is there only with its next future time.
    fn file(&mut self, key: &NameAt) {
        let pair = self.pairs.get_mut(key).expect("it is known");
        let [jobs, turns] = pair.queues.each_ref().map(|it| it.head);
        let at = match (pair.ticket, self.blocked.get(&key.0)) {
            (Some(_), _) => earlier(jobs.next, turns.next),
            (None, Some(&FOR_EVER)) => None,
            (None, until) => {
                earlier(jobs.first, turns.first).map(|at| at.max(*until.unwrap_or(&at)))
            }
        };
        if at != pair.comes_at {
            pair.comes_at.map(|old| self.coming.remove(&(old, key.clone())));
            self.coming.extend(at.map(|at| (at, key.clone())));
            pair.comes_at = at;
        }
    }

    /// Puts a pair at the back of the due ones, or with `is_due` false takes it out of them.
    fn requeue(&mut self, key: &NameAt, is_due: bool) {
        let pair = self.pairs.get_mut(key).expect("it is known");
        pair.ticket.and_then(|ticket| self.due.remove(&(key.1, ticket)));
        self.tickets += 1;
        pair.ticket = is_due.then_some(self.tickets);
        self.due.extend(pair.ticket.map(|ticket| ((key.1, ticket), key.0.clone())));
    }

    fn pairs_of(&self, name: &Arc<str>) -> Vec<NameAt> {
        let of_name = self.pairs.range((name.clone(), i8::MIN)..=(name.clone(), i8::MAX));
        of_name.map(|(key, _)| key.clone()).collect()
    }

    /// Each queue of a name that has anything, with the time of its first.
    pub(super) fn firsts_of(&self, name: &Arc<str>) -> Vec<(QueueId, Micros)> {
        let queues =
            self.pairs_of(name).into_iter().flat_map(|key| [(key.clone(), false), (key, true)]);
        let with_first = |(key, of_groups): (NameAt, bool)| {
            let first = self.pairs[&key].queues[usize::from(of_groups)].head.first?;
            Some((QueueId { name: key.0, priority: key.1, of_groups }, first))
        };
        queues.filter_map(with_first).collect()
    }

    pub(super) fn block(&mut self, name: &Arc<str>, until: Micros) {
        self.blocked.insert(name.clone(), until);
        for key in self.pairs_of(name) {
            self.requeue(&key, false);
            self.file(&key);
        }
    }

    pub(super) fn unblock(&mut self, name: &Arc<str>) {
        if self.blocked.remove(name).is_some() {
            self.pairs_of(name).iter().for_each(|key| self.file(key));
        }
    }

    pub(super) fn unblock_all(&mut self) {
        Vec::from_iter(self.blocked.keys().cloned()).iter().for_each(|name| self.unblock(name));
    }

    /// The first time at which some queue gets something due that it does not have yet.
    pub(super) fn next(&self) -> Option<Micros> {
        self.coming.first().map(|(at, _)| *at)
    }

    /// Takes in what has come due by this time, and returns whether anything has.
    pub(super) fn advance(&mut self, time: Micros) -> bool {
        let has_news = self.next().is_some_and(|at| at <= time);
        while self.next().is_some_and(|at| at <= time) {
            let (_, key) = self.coming.pop_first().expect("it has a first");
            let pair = self.pairs.get_mut(&key).expect("it is known");
            pair.comes_at = None;
            pair.queues.iter_mut().for_each(|it| _ = it.head.next.take_if(|at| *at <= time));
            if pair.ticket.is_none() {
                self.requeue(&key, true);
            }
            self.file(&key);
        }
        has_news
    }

    /// The names that have something due, once for each such priority.
    pub(super) fn due_names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.due.values()
    }

    /// The names for a claim in this slot: those whose turns are next, up to `breadth` at each priority.
    /// If a priority has more, no lower one is listed. `room_of` gives the most runs for a name.
    pub(super) fn list(
        &mut self,
        slot: CallSlot,
        breadth: usize,
        time: Micros,
        room_of: impl Fn(&str) -> usize,
    ) -> Vec<WantedName> {
        let (mut names, mut in_level) = (Vec::<WantedName>::new(), 0);
        for (&(priority, _), name) in &self.due {
            let most @ 1.. = room_of(name) else { continue };
            let is_same_level = names.last().is_some_and(|last| last.priority == priority);
            in_level = if is_same_level { in_level + 1 } else { 1 };
            if in_level > breadth || !is_same_level && names.len() > breadth + usize::from(u8::MAX)
            {
                break;
            }
            let pair = self.pairs.get_mut(&(name.clone(), priority)).expect("it is known");
            pair.queues.iter_mut().for_each(|it| it.heard[slot as usize] = Head::default());
            let firsts = pair.queues.each_ref().map(|it| it.head.first);
            // If the store's clock was set back, the first is listed all the same, and is then filed again.
            let time = earlier(firsts[0], firsts[1]).map_or(time, |first| first.max(time));
            let [jobs_from, turns_from] = firsts.map(|first| first.filter(|&at| at <= time));
            let (name, announced, served_at) = (name.clone(), firsts[0], pair.served_at);
            names.push(WantedName {
                name,
                priority,
                most,
                jobs_from,
                turns_from,
                announced,
                served_at,
            });
        }
        names
    }

    /// Learns the front of a queue from the claim in this slot.
    pub(super) fn correct(&mut self, slot: CallSlot, queue: &QueueId, mut head: Head) {
        let pair = self.pairs.entry((queue.name.clone(), queue.priority)).or_default();
        let known = &mut pair.queues[usize::from(queue.of_groups)];
        head.lower(known.heard[slot as usize]);
        known.head = head;
    }

    /// After a claim has corrected its queues, says where a name now stands.
    pub(super) fn settle(&mut self, wanted: &WantedName, outcome: NameOutcome, now: Micros) {
        let key = (wanted.name.clone(), wanted.priority);
        let Some(pair) = self.pairs.get_mut(&key) else { return };
        if outcome.has_run_ungrouped {
            pair.served_at = now;
        }
        let first = earlier(pair.queues[0].head.first, pair.queues[1].head.first);
        let is_due = first.is_some_and(|at| at <= now) && pair.ticket.is_some();
        if outcome.has_had_turn || !is_due {
            self.requeue(&key, is_due);
        }
        self.file(&key);
        if first.is_none() {
            self.pairs.remove(&key);
        }
    }
}

/// What a claim did for a name at one priority.
#[derive(Clone, Copy, Default)]
pub(super) struct NameOutcome {
    pub(super) has_had_turn: bool,
    pub(super) has_run_ungrouped: bool,
}
