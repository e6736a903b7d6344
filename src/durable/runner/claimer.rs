//! What to claim for one pool, how much, and when.
//!
//! A replica claims what the pool has room for, so that slow jobs spread over all replicas. For
//! quick jobs that would be a commit for every few, so each time a worker runs dry after a quick
//! job it claims twice as far ahead. Each slow job takes a sixteenth off that, and a claim that has
//! waited too long goes back to the store and ends it.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    protocol::{BySlot, CallSlot, Pools},
    shares::Shares,
    store_clock::StoreClock,
};
use crate::{
    durable::{
        claim::{FOR_EVER, Head, Want},
        format::{Micros, QueueId},
        transaction::{Applied, Claimed},
    },
    pool::Room,
    schedule::{Retry, time::earlier},
};

/// A job that ends within this is worth claiming ahead for.
const QUICK: Duration = Duration::from_millis(10);

pub(crate) const MAX_AHEAD: usize = 2048;

/// Claiming this far ahead shows a backlog of quick jobs.
const BACKLOG: usize = 32;

/// It claims less far ahead than would take this many bytes of payloads.
const BYTES_AHEAD: usize = 16 << 20;

/// The longest that a claim waits for a worker here, while another replica may have one.
const MAX_WAIT: Duration = Duration::from_millis(250);

/// The pause before trying again for due jobs that another transaction has locked.
const RELOCK: Retry = Retry::attempts(u32::MAX)
    .backoff(Duration::from_millis(4), Duration::from_secs(1))
    .without_jitter();

/// How many workers a pool has for stored jobs, and who may take them.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Workers {
    /// Any name may take them all.
    Any(usize),
    /// Each name has its [share](Shares).
    Shared(usize),
}

/// What is known of a queue. It errs towards too early, which a claim then corrects.
#[derive(Default)]
struct KnownQueue {
    head: Head,
    /// What has been heard since each claim under way was sent, which its answer may not show.
    heard: BySlot<Head>,
}

impl KnownQueue {
    fn hear(&mut self, head: Head) {
        self.head.lower(head);
        self.heard.iter_mut().for_each(|heard| heard.lower(head));
    }
}

impl Head {
    fn lower(&mut self, other: Head) {
        *self =
            Head { first: earlier(self.first, other.first), next: earlier(self.next, other.next) };
    }
}

/// What a want under way was sent with, and what has happened since.
#[derive(Default, Clone, Copy)]
struct Asked {
    /// It is for workers that are free, and for those ahead.
    may_go_back: bool,
    /// A name that was blocked may no longer be.
    has_opened: bool,
    has_news: bool,
}

pub(super) struct Claimer {
    pool: usize,
    workers: usize,
    pub(super) shares: Option<Shares>,
    queues: BTreeMap<QueueId, KnownQueue>,
    /// The names that a pause or a limit blocks, and until when.
    blocked: BTreeMap<Arc<str>, Micros>,
    asked: BySlot<Asked>,
    /// When the jobs with no group last had a turn.
    served_at: Micros,
    /// The pool's last answer.
    room: Room,
    is_known_closed: bool,
    /// Claims that the pool has.
    pub(super) submitted: usize,
    ahead: usize,
    most_ahead: usize,
    ran_dry: bool,
    /// Claims in a row that found only locked jobs, and when to try for those again.
    fruitless: u32,
    relock_at: Option<Instant>,
}

impl Claimer {
    pub(super) fn new(pool: usize, workers: Workers, most_ahead: usize) -> Self {
        let (workers, shares) = match workers {
            Workers::Any(workers) => (workers, None),
            Workers::Shared(workers) => (workers, Some(Shares::new(workers))),
        };
        Claimer {
            pool,
            workers,
            shares,
            queues: BTreeMap::new(),
            blocked: BTreeMap::new(),
            asked: Default::default(),
            served_at: Micros(0),
            room: Room::Free(0),
            is_known_closed: false,
            submitted: 0,
            ahead: 0,
            most_ahead,
            ran_dry: false,
            fruitless: 0,
            relock_at: None,
        }
    }

    /// True once, after the pool has answered that it is closed.
    pub(super) fn has_just_closed(&mut self) -> bool {
        self.room == Room::Closed && !std::mem::replace(&mut self.is_known_closed, true)
    }

    pub(super) fn has_backlog(&self) -> bool {
        self.ahead >= BACKLOG.min(self.most_ahead.div_ceil(16))
    }

    /// Two claims side by side can arrive out of order, which a lone worker would show.
    pub(super) fn may_use(&self, slot: CallSlot) -> bool {
        slot != CallSlot::MoreClaims || self.ahead == self.most_ahead && self.workers > 1
    }

    pub(super) fn hear(&mut self, queue: QueueId, head: Head) {
        self.queues.entry(queue).or_default().hear(head);
        if head.first != head.next {
            self.try_again();
        }
    }

    /// Jobs that were locked may no longer be.
    pub(super) fn try_again(&mut self) {
        self.relock_at = None;
        self.asked.iter_mut().for_each(|it| it.has_news = true);
    }

    /// A place has been freed under a limit of this name, or of one of its groups.
    pub(super) fn open(&mut self, name: &str, at: Micros) {
        self.blocked.remove(name);
        for (_, known) in self.queues.iter_mut().filter(|(it, _)| it.of_groups && *it.name == *name)
        {
            known.hear(Head { first: Some(at), next: None });
        }
        self.asked.iter_mut().for_each(|it| it.has_opened = true);
        self.try_again();
    }

    /// Any pause or limit may have changed.
    pub(super) fn open_all(&mut self) {
        self.blocked.clear();
        self.asked.iter_mut().for_each(|it| it.has_opened = true);
    }

    /// How many to claim for a name, as far as its share of the workers goes.
    fn room_in_share(&self, name: &str) -> usize {
        self.shares.as_ref().map_or(usize::MAX, |it| it.room(name, self.ahead.div_ceil(2)))
    }

    /// When each queue can next be claimed from.
    fn heads(&self) -> impl Iterator<Item = Head> {
        let queues = self.queues.iter().filter(|(queue, _)| self.room_in_share(&queue.name) > 0);
        queues.filter_map(|(queue, known)| match self.blocked.get(&queue.name) {
            None => Some(known.head),
            Some(&FOR_EVER) => None,
            Some(&until) => known
                .head
                .first
                .map(|at| Head { first: Some(at.max(until)), next: Some(at.max(until)) }),
        })
    }

    /// The first time that is still to come.
    pub(super) fn next(&self) -> Option<Micros> {
        self.heads().filter_map(|head| head.next).min()
    }

    fn due_at(&self, clock: &StoreClock) -> Option<Instant> {
        let first = clock.instant_of(self.heads().filter_map(|head| head.first).min()?);
        let next = self.next().map(|next| clock.instant_of(next));
        next.into_iter().chain([self.relock_at.unwrap_or(first)]).min()
    }

    /// When it next needs the runner, unless the pool says that it has room.
    pub(super) fn wake_at(&self, clock: &StoreClock) -> Option<Instant> {
        self.due_at(clock).filter(|_| !matches!(self.room, Room::None | Room::Closed))
    }

    pub(super) fn want(
        &mut self,
        slot: CallSlot,
        pools: &mut dyn Pools,
        clock: &StoreClock,
        now: Instant,
    ) -> Option<Want> {
        if !self.may_use(slot) {
            return None;
        }
        let ran_dry = std::mem::take(&mut self.ran_dry);
        if self.room == Room::Closed {
            return None;
        }
        if self.due_at(clock).is_none_or(|at| now < at) {
            self.room = Room::Free(0);
            pools.stop_waiting(self.pool);
            return None;
        }
        if ran_dry {
            self.ahead = (2 * self.ahead).clamp(1, self.most_ahead);
        }
        // It waits until half of what is ahead has gone, so that claims come in large batches.
        self.room = pools.room(self.pool, self.ahead.div_ceil(2));
        let (Room::Free(room) | Room::Reserved(room)) = self.room else { return None };
        let mut queues = self.due_queues(slot, clock.read(now));
        // A name with much less room than another would fill the claim with jobs that cannot start. It
        // is claimed for once the others have no jobs to take, or about as many workers.
        let rooms = queues.iter().map(|(queue, _)| self.room_in_share(&queue.name));
        let most = rooms.max().unwrap_or(0).max(1);
        let others_are_locked = self.fruitless > 0;
        queues.retain(|(queue, _)| {
            others_are_locked || self.room_in_share(&queue.name) >= most.div_ceil(2)
        });
        let (room, free) = match room.min(most) {
            room if self.room == Room::Reserved(room) => (room, room),
            room => (room + self.ahead / 2, room.saturating_sub(self.ahead.div_ceil(2))),
        };
        self.asked[slot as usize] =
            Asked { may_go_back: matches!(self.room, Room::Free(_)), ..Asked::default() };
        Some(Want { queues, room, free, served_at: self.served_at })
    }

    /// The queues that have jobs due, each with the time of its first, for a want in this slot.
    fn due_queues(&mut self, slot: CallSlot, time: Micros) -> Vec<(QueueId, Micros)> {
        let mut queues = Vec::new();
        self.blocked.retain(|_, until| time < *until);
        for (queue, known) in &mut self.queues {
            known.heard[slot as usize] = Head::default();
            let first = known
                .head
                .first
                .filter(|&at| at <= time && !self.blocked.contains_key(&queue.name));
            queues.extend(first.map(|at| (queue.clone(), at)));
        }
        queues
    }

    /// When a claim that a want brought, with this end to its lease, is to go back unstarted.
    pub(super) fn start_by(
        &self,
        slot: CallSlot,
        now: Instant,
        expiry: Instant,
    ) -> Option<Instant> {
        self.asked[slot as usize].may_go_back.then(|| expiry.min(now + MAX_WAIT))
    }

    /// Learns what a want brought.
    pub(super) fn receive(
        &mut self,
        slot: CallSlot,
        want: &Want,
        claimed: &Claimed,
        applied: &Applied,
        now: Instant,
    ) {
        let asked = self.asked[slot as usize];
        for ((queue, _), &head) in want.queues.iter().zip(&claimed.heads) {
            let known = self.queues.entry(queue.clone()).or_default();
            known.head = head;
            known.head.lower(known.heard[slot as usize]);
        }
        self.queues.retain(|_, known| known.head.first.is_some());
        let is_wanted = |name: &Arc<str>| want.queues.iter().any(|(queue, _)| queue.name == *name);
        self.blocked.extend(
            applied
                .blocked
                .iter()
                .filter(|(name, _)| !asked.has_opened && is_wanted(name))
                .cloned(),
        );
        if claimed.claims.iter().any(|claim| claim.group.is_none()) {
            self.served_at = applied.now;
        }
        let mut heads = want.queues.iter().zip(&claimed.heads);
        let has_more = heads
            .any(|((queue, _), it)| it.first != it.next && !self.blocked.contains_key(&queue.name));
        let is_locked = claimed.rows == 0 && has_more;
        self.fruitless = if is_locked { self.fruitless.saturating_add(1) } else { 0 };
        self.relock_at = (is_locked && !asked.has_news).then(|| now + RELOCK.delay(self.fruitless));
        let bytes: usize = claimed.claims.iter().map(|claim| claim.payload.len()).sum();
        self.ahead = self.ahead.min(BYTES_AHEAD / (bytes / claimed.claims.len().max(1)).max(1));
        if claimed.rows.max(claimed.claims.len()) < want.room && (is_locked || !has_more) {
            self.ahead /= 2;
        }
    }

    /// A claim has left the pool, after running for so long or without having started.
    pub(super) fn ended(&mut self, name: &str, took: Option<Duration>) {
        self.submitted -= 1;
        self.shares.iter_mut().for_each(|shares| shares.ended(name));
        let is_dry =
            self.shares.as_ref().map_or(self.submitted < self.workers, |it| !it.has_waiting());
        match took {
            Some(took) if took <= QUICK => self.ran_dry |= is_dry,
            Some(_) => (self.ahead, self.ran_dry) = (self.ahead * 15 / 16, false),
            None => self.went_back(),
        }
    }

    /// A claim has gone back to the store unstarted.
    pub(super) fn went_back(&mut self) {
        (self.ahead, self.ran_dry) = (0, false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::durable::{
        MAX_PAYLOAD,
        format::{JobKey, RunKey},
        model::Claim,
    };

    #[test]
    fn large_payloads_are_claimed_less_far_ahead() {
        for (bytes, ahead) in [(100, MAX_AHEAD), (MAX_PAYLOAD, 64)] {
            let claim = Claim {
                job: JobKey::new("name", "key").unwrap(),
                token: 1,
                run: RunKey { generation: 1, due: Micros(0) },
                steps_of: None,
                missed: Default::default(),
                attempt: 1,
                failures: 0,
                priority: 0,
                attempts: Default::default(),
                payload: "1".repeat(bytes).into(),
                group: None,
                checkpoint: None,
                trial: None,
                trace: None,
            };
            let want = Want { queues: Vec::new(), room: 2, free: 2, served_at: Micros(0) };
            let claimed = Claimed { claims: vec![claim; 2], rows: 2, heads: Vec::new() };
            let mut claimer =
                Claimer { ahead: MAX_AHEAD, ..Claimer::new(0, Workers::Any(2), MAX_AHEAD) };
            claimer.receive(CallSlot::Main, &want, &claimed, &Applied::default(), Instant::now());
            assert_eq!(claimer.ahead, ahead);
        }
    }
}
