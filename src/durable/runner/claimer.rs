//! What to claim for one pool, how much, and when.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};

use super::{
    lookahead::{Lookahead, MAX_WAIT},
    protocol::{BySlot, CallSlot, Pools},
    queues::{KnownQueues, NameOutcome},
    shares::Shares,
    store_clock::StoreClock,
};
use crate::{
    durable::{
        claim::{Breadth, Head, Idle, Want},
        format::{MOST_WEIGHT, Micros, QueueId},
        transaction::{Announcement, Applied, Claimed},
    },
    pool::Room,
    schedule::Retry,
};

/// Claiming this far ahead shows a backlog of quick jobs.
const BACKLOG: usize = 32;

/// While its claims have this many bytes of payloads, it claims only for free workers. Two more claims can
/// be under way by then, which makes 16 MiB.
const BYTES_AHEAD: usize = (16 << 20) - 2 * MOST_WEIGHT;

/// The pause before trying again for due jobs that another transaction has locked.
const RELOCK: Retry = Retry::attempts(u32::MAX)
    .backoff(Duration::from_millis(4), Duration::from_secs(1))
    .without_jitter();

/// How long a replica that has no room keeps it to itself that a slot under a limit is free.
const TELL_AFTER: Duration = Duration::from_millis(50);

/// How many workers a pool has for stored jobs, and who may take them.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Workers {
    /// Any name may take them all.
    Any(usize),
    /// Each name has its [share](Shares).
    Shared(usize),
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
    queues: KnownQueues,
    asked: BySlot<Asked>,
    /// The pool's last answer.
    room: Room,
    is_known_closed: bool,
    lookahead: Lookahead,
    /// What that last said, within `most_ahead` and `BYTES_AHEAD`.
    ahead: usize,
    most_ahead: usize,
    /// The bytes of the payloads of this pool's claims.
    pub(super) bytes: usize,
    /// For the next want's [`Breadth`].
    idle: Idle,
    /// The most runs that are worth asking for, after a claim that was cut short by the size of its jobs.
    fitting: usize,
    /// Claims in a row that found only locked jobs, and when to try for those again.
    fruitless: u32,
    relock_at: Option<Instant>,
    /// The names of which an attempt here has freed a slot under a limit. This replica has just got a free
    /// worker too, so it wakes the others only if it then has no room.
    untold: BTreeSet<Arc<str>>,
    /// Since when it has had something untold and no room.
    full_since: Option<Instant>,
}

impl Claimer {
    pub(super) fn new(pool: usize, workers: Workers, most_ahead: usize, now: Instant) -> Self {
        let (workers, shares) = match workers {
            Workers::Any(workers) => (workers, None),
            Workers::Shared(workers) => (workers, Some(Shares::new(workers))),
        };
        Claimer {
            pool,
            workers,
            shares,
            queues: KnownQueues::default(),
            asked: Default::default(),
            room: Room::Free(0),
            is_known_closed: false,
            lookahead: Lookahead::new(workers, now),
            ahead: 0,
            most_ahead,
            bytes: 0,
            idle: Idle::default(),
            fitting: usize::MAX,
            fruitless: 0,
            relock_at: None,
            untold: BTreeSet::new(),
            full_since: None,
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

    pub(super) fn hear(&mut self, queue: &QueueId, head: Head) {
        self.queues.hear(queue, head);
        if head.first != head.next {
            self.try_again();
        }
    }

    /// Jobs that were locked may no longer be.
    pub(super) fn try_again(&mut self) {
        self.relock_at = None;
        self.asked.iter_mut().for_each(|it| it.has_news = true);
    }

    /// A slot has been freed under a limit of this queue's name, or of one of its groups. The group then has
    /// a turn at each of its priorities.
    pub(super) fn open(&mut self, queue: &QueueId, at: Micros) {
        self.queues.unblock(&queue.name);
        let known = self.queues.firsts_of(&queue.name).into_iter().map(|(it, _)| it);
        for turns in known.chain([queue.clone()]).filter(|it| it.of_groups) {
            self.queues.hear(&turns, Head { first: Some(at), next: None });
        }
        self.asked.iter_mut().for_each(|it| it.has_opened = true);
        self.try_again();
    }

    /// Any pause or limit may have changed.
    pub(super) fn open_all(&mut self) {
        self.queues.unblock_all();
        self.asked.iter_mut().for_each(|it| it.has_opened = true);
    }

    pub(super) fn keep_untold(&mut self, name: &Arc<str>) {
        self.untold.insert(name.clone());
    }

    fn set_full(&mut self, is_full: bool, now: Instant) {
        self.full_since =
            (is_full && !self.untold.is_empty()).then(|| self.full_since.unwrap_or(now));
    }

    /// When the other replicas are to hear of the slots that are free.
    pub(super) fn tell_at(&self) -> Option<Instant> {
        self.full_since.map(|since| since + TELL_AFTER)
    }

    /// What the other replicas have yet to hear.
    pub(super) fn take_untold(&mut self) -> Vec<Announcement> {
        self.full_since = None;
        let firsts =
            std::mem::take(&mut self.untold).into_iter().flat_map(|it| self.queues.firsts_of(&it));
        firsts.map(|(queue, at)| Announcement::Opened { queue, at }).collect()
    }

    /// How many to claim for a name, as far as its share of the workers goes.
    fn room_in_share(shares: &Option<Shares>, name: Option<&str>, ahead: usize) -> usize {
        shares
            .as_ref()
            .map_or(usize::MAX, |it| it.room(name, Self::ahead_of(shares, name, ahead).div_ceil(2)))
    }

    /// How much of the pool's lookahead one name may use.
    fn ahead_of(shares: &Option<Shares>, name: Option<&str>, ahead: usize) -> usize {
        shares.as_ref().zip(name).map_or(ahead, |(shares, name)| ahead.min(shares.most_ahead(name)))
    }

    fn has_due_name_with_room(&self) -> bool {
        let has_room = |name| Self::room_in_share(&self.shares, name, self.ahead) > 0;
        has_room(None) && self.queues.due_names().any(|name| has_room(Some(name)))
    }

    /// The first time that is still to come.
    pub(super) fn next(&self) -> Option<Micros> {
        self.queues.next()
    }

    /// When it next needs the runner, unless the pool says that it has room.
    pub(super) fn wake_at(&self, clock: &StoreClock) -> Option<Instant> {
        let at_once = || self.relock_at.unwrap_or(clock.instant_of(Micros(0)));
        let times = [
            self.has_due_name_with_room().then(at_once),
            self.next().map(|at| clock.instant_of(at)),
        ];
        times
            .into_iter()
            .flatten()
            .min()
            .filter(|_| !matches!(self.room, Room::None | Room::Closed))
    }

    /// A want for at most `batch` runs, if one is due.
    pub(super) fn want(
        &mut self,
        (slot, batch): (CallSlot, usize),
        pools: &mut dyn Pools,
        clock: &StoreClock,
        now: Instant,
    ) -> Option<Want> {
        if !self.may_use(slot) {
            return None;
        }
        if self.room == Room::Closed {
            self.set_full(true, now);
            return None;
        }
        let time = clock.read(now);
        if self.queues.advance(time) {
            self.relock_at = None;
        }
        let has_due = self.queues.due_names().next().is_some();
        let is_light = self.bytes < BYTES_AHEAD;
        self.ahead = if is_light { self.lookahead.jobs(now).min(self.most_ahead) } else { 0 };
        let has_room = self.has_due_name_with_room();
        if !has_room || self.relock_at.is_some_and(|at| now < at) {
            self.set_full(has_due && !has_room || self.full_since.is_some(), now);
            self.room = Room::Free(0);
            pools.stop_waiting(self.pool);
            return None;
        }
        // It waits until half of what is ahead has gone, so that claims come in large batches.
        let (shares, ahead) = (&self.shares, self.ahead);
        self.room = pools.room(self.pool, ahead.div_ceil(2));
        let (room, free, is_ahead) = match self.room {
            Room::Free(room) => (room, room.saturating_sub(ahead.div_ceil(2)), true),
            Room::Reserved(room) => (room, room, false),
            Room::None | Room::Closed => {
                self.set_full(true, now);
                return None;
            }
        };
        let more =
            |name: Option<&str>| if is_ahead { Self::ahead_of(shares, name, ahead) / 2 } else { 0 };
        let room_of = |name: Option<&str>| match Self::room_in_share(shares, name, ahead).min(room)
        {
            0 => 0,
            room => (room + more(name)).min(batch).min(self.fitting),
        };
        let free = free.min(Self::room_in_share(shares, None, 0));
        let breadth = Breadth { free, idle: self.idle };
        let turns = breadth.names(room_of(None)).min(batch);
        let names = self.queues.list(slot, turns, time, |name| room_of(Some(name)));
        let room = names.iter().map(|it| it.most).max()?;
        self.asked[slot as usize] =
            Asked { may_go_back: matches!(self.room, Room::Free(_)), ..Asked::default() };
        Some(Want { names, room, breadth })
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

    /// Learns what a want brought, which was sent at `began`.
    pub(super) fn receive(
        &mut self,
        (slot, want): (CallSlot, &Want),
        claimed: &Claimed,
        applied: &Applied,
        (began, now): (Instant, Instant),
    ) {
        let (asked, reached) = (self.asked[slot as usize], &want.names[..claimed.reached]);
        self.lookahead.claim_answered(now - began, now);
        claimed.heads.iter().for_each(|(queue, head)| self.queues.correct(slot, queue, *head));

        let is_filled = claimed.claims.len() >= want.room;
        let mut outcomes = HashMap::<_, NameOutcome>::default();
        for claim in &claimed.claims {
            let outcome = outcomes.entry((&claim.job.name, claim.priority)).or_default();
            outcome.has_had_turn = true;
            outcome.has_run_ungrouped |= claim.group.is_none();
        }
        for wanted in reached {
            let mut outcome =
                outcomes.get(&(&wanted.name, wanted.priority)).copied().unwrap_or_default();
            // A name whose jobs are all locked must not keep the front from the others.
            outcome.has_had_turn |= claimed.claims.is_empty();
            self.queues.settle(wanted, outcome, applied.now);
        }
        let wanted = HashSet::from_iter(want.names.iter().map(|it| &it.name));
        let blocked =
            HashMap::from_iter(applied.blocked.iter().filter(|it| wanted.contains(&it.0)).cloned());
        for (name, until) in blocked.iter().filter(|_| !asked.has_opened) {
            self.queues.block(name, *until);
        }

        let is_left = |(queue, head): &(QueueId, Head)| {
            head.first != head.next && !blocked.contains_key(&queue.name)
        };
        let is_locked = claimed.rows == 0 && claimed.heads.iter().any(is_left);
        self.fruitless = if is_locked { self.fruitless.saturating_add(1) } else { 0 };
        self.relock_at = (is_locked && !asked.has_news).then(|| now + RELOCK.delay(self.fruitless));
        self.idle = if is_filled || claimed.is_heavy { Idle::default() } else { claimed.idle };
        self.fitting =
            if claimed.is_heavy { 2 * claimed.rows.max(1) } else { self.fitting.saturating_mul(2) };
        let is_over_share =
            |name: &Arc<str>| Self::room_in_share(&self.shares, Some(name), self.ahead) == 0;
        self.set_full(
            is_filled || self.shares.is_some() && self.untold.iter().any(is_over_share),
            now,
        );
    }

    /// A claim has left the pool, after running for so long or without having started.
    pub(super) fn ended(&mut self, name: &Arc<str>, took: Option<Duration>) {
        self.shares.iter_mut().for_each(|shares| shares.ended(name, took));
        match took {
            Some(took) => self.lookahead.attempt_ended(took),
            None => self.went_back(),
        }
    }

    /// A claim has gone back to the store unstarted.
    pub(super) fn went_back(&mut self) {
        self.lookahead.went_back();
    }
}
