//! One replica's part in running jobs, as a state machine: [`Input`]s in, [`Command`]s out.
//!
//! It reads no clock and does no I/O, so its tests can run several against a model store.
//!
//! One transaction records every attempt that has ended, renews the leases if
//! that is due, and claims more. Under a backlog, claims and endings go in up to four transactions
//! side by side. The runner knows the front of each queue and no more, so nothing here grows with
//! the number of jobs.
//!
//! When the store fails, nothing is forgotten: endings wait for the next transaction, and a replica never
//! takes over its own runs, however long the outage.

mod batch;
mod calls;
mod claimer;
mod claims;
mod contention;
mod events;
mod held;
mod inbox;
mod lookahead;
mod notes;
mod protocol;
mod queues;
mod shares;
mod shutdown;
mod stale;
mod store_clock;
#[cfg(test)]
mod tests;
mod unfinished;
mod unsent;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use fastrand::Rng;

use super::{
    claim::Head,
    format::{Micros, QueueId},
    model::Rules,
    store::Traits,
    transaction::Announcement,
};
use crate::{
    id::Name,
    observe::{Event, EventKind},
};
use batch::BatchSize;
use calls::UnderWay;
use claimer::Claimer;
use claims::Claims;
use inbox::InboxReader;
use shutdown::RunnerPhase;
use stale::Stale;
use store_clock::StoreClock;

pub(super) use claimer::Workers;
pub(super) use events::events_of;
pub(super) use lookahead::MAX_AHEAD;
pub(super) use notes::SavedSender;
pub(super) use protocol::{
    BySlot, CallSlot, Command, Input, LONGEST_BEAT, Pools, StoreCall, StoreReply, is_long_poll,
};
pub use unfinished::Unfinished;

pub(super) struct Setup {
    pub(super) rules: Rules,
    pub(super) poll: Option<Duration>,
    pub(super) traits: Traits,
    /// For each name, its pool, and whether its attempts are known to go on when they are stopped.
    pub(super) handlers: BTreeMap<&'static str, (usize, bool)>,
    /// Those of each pool.
    pub(super) workers: Vec<Workers>,
    /// The most that one claim takes beyond the free workers.
    pub(super) most_ahead: usize,
}

pub(super) struct Runner {
    setup: Setup,
    random: Rng,
    commands: VecDeque<Command>,
    clock: StoreClock,
    /// One for each pool.
    claimers: Vec<Claimer>,
    claims: Claims,
    inbox: InboxReader,
    /// The changes that were announced, and have yet to be checked against the claims.
    unchecked: Stale,
    /// Names without a handler that have been reported, and whether each was heard of since the last
    /// poll began.
    unknown: BTreeMap<Arc<str>, bool>,

    under_way: BySlot<Option<UnderWay>>,
    /// Whether the last claim locked its names, as it does for groups and limits. Two such claims cannot
    /// run side by side.
    locks_names: bool,
    /// Whether a poll or a pruning goes before the next transaction.
    chores_first: bool,
    renew_at: Instant,
    /// When to ask the store for its outlook.
    poll_at: Option<Instant>,
    /// When to prune, and the `forget_at` to go on from.
    prune: Option<(Instant, Micros)>,
    pruned_until: Instant,
    /// After a failure, no store call is made before this.
    resume_at: Instant,
    failures: u32,
    most_ops: BatchSize,
    most_runs: BatchSize,
    failed_to_write: bool,

    phase: RunnerPhase,
    timers_gone: bool,
    drops_overdue: bool,
    unfinished: Unfinished,
}

impl Runner {
    pub(super) fn new(setup: Setup, random: Rng, now: Instant) -> Self {
        let claimers = setup
            .workers
            .iter()
            .enumerate()
            .map(|(pool, &it)| Claimer::new(pool, it, setup.most_ahead, now));
        Runner {
            claimers: claimers.collect(),
            poll_at: (!setup.handlers.is_empty()).then_some(now),
            setup,
            random,
            commands: VecDeque::new(),
            clock: StoreClock::new(now),
            claims: Claims::default(),
            inbox: InboxReader::default(),
            unchecked: Stale::default(),
            unknown: BTreeMap::new(),
            under_way: Default::default(),
            locks_names: false,
            chores_first: true,
            renew_at: now,
            prune: None,
            pruned_until: now,
            resume_at: now,
            failures: 0,
            most_ops: BatchSize::default(),
            most_runs: BatchSize::default(),
            failed_to_write: false,
            phase: RunnerPhase::Serving,
            timers_gone: false,
            drops_overdue: false,
            unfinished: Unfinished::default(),
        }
    }

    pub(super) fn handle(&mut self, input: Input, now: Instant) {
        match input {
            Input::Announced(news) => self.hear(news, now),
            Input::Unlocked => self.claims.unsent.unlocked(now),
            Input::Attempt { token, report } => self.attempt_reported(token, report, now),
            Input::Noted { token, notes, saved } => self.claims.noted(token, notes, saved, now),
            Input::Returned { token, output } => {
                self.claims.held.entry(token).and_modify(|held| held.output = Some(output));
            }
            Input::Answered(reply, slot) => self.answered(reply, slot, now),
            Input::Shutdown { grace } => self.begin_shutdown(grace, now),
            Input::TimersGone => {
                self.timers_gone = true;
                self.begin_shutdown(Duration::ZERO, now);
            }
            Input::DropsOverdue => self.drops_overdue = true,
        }
    }

    /// The next thing to do. Call it until there is none, after inputs and at [`wake_at`](Self::wake_at).
    pub(super) fn poll(&mut self, pools: &mut dyn Pools, now: Instant) -> Option<Command> {
        if self.commands.is_empty() {
            self.check_changes(now);
            self.tend_claims(now);
        }
        while self.commands.is_empty() && self.advance_shutdown(now) {}
        if self.commands.is_empty() && self.makes_calls() && self.resume_at <= now {
            self.begin_calls(pools, now);
            self.report_closed_pools();
        }
        self.commands.pop_front()
    }

    fn makes_calls(&self) -> bool {
        matches!(
            self.phase,
            RunnerPhase::Serving | RunnerPhase::Draining(_) | RunnerPhase::Lingering
        )
    }

    pub(super) fn wake_at(&self) -> Option<Instant> {
        let claiming = self
            .claimers
            .iter()
            .filter(|it| self.claim_slot().is_some_and(|slot| it.may_use(slot)));
        let claiming = claiming.filter_map(|claimer| claimer.wake_at(&self.clock));
        let chores =
            [self.poll_at, self.prune.map(|(at, _)| at), self.inbox.due_at(self.resume_at)]
                .map(|at| at.filter(|_| self.is_serving()));
        let renewing = (!self.claims.held.is_empty()).then_some(self.renew_at);
        let unsent = self.claims.unsent.due_at(&self.claims.held, self.resume_at);
        let telling = self.claimers.iter().filter_map(Claimer::tell_at).min();
        let main = chores
            .into_iter()
            .chain([renewing, unsent, telling])
            .flatten()
            .filter(|_| self.is_main_free());
        let calling = claiming.chain(main).min().filter(|_| self.makes_calls());
        let stopping = if let RunnerPhase::Draining(at) = self.phase { Some(at) } else { None };
        [calling.map(|at| at.max(self.resume_at)), self.claims.wake_at(), stopping]
            .into_iter()
            .flatten()
            .min()
    }

    /// If the store goes by this machine's wall clock, the time at which that being set matters.
    pub(super) fn wall_wake(&self) -> Option<Micros> {
        let by_wall = self.is_serving() && self.setup.traits.local_clock;
        self.claimers.iter().filter_map(Claimer::next).min().filter(|_| by_wall)
    }

    /// The wall clock, which is the store's, has this reading.
    pub(super) fn read_wall_clock(&mut self, time: Micros, now: Instant) {
        self.clock.learn(time, Some(now), now);
    }

    fn publish(&mut self, event: Event) {
        self.commands.push_back(Command::Publish(event));
    }

    fn hear(&mut self, news: Announcement, now: Instant) {
        match news {
            Announcement::Due { queue, at, now: time } => {
                self.clock.learn(time, None, now);
                self.hear_of(
                    queue,
                    Head { first: Some(at), next: Some(at).filter(|&at| at > time) },
                );
            }
            Announcement::Anything => self.poll_at = Some(now),
            Announcement::Inbox(id) => self.inbox.pass_by(now, id),
            Announcement::Ended(_) => {}
            Announcement::Changed(job) => {
                self.stale_sets().for_each(|it| _ = it.jobs.insert(job.clone()))
            }
            Announcement::Restricted(name) => {
                self.stale_sets().for_each(|it| _ = it.names.insert(name.clone()));
                self.poll_at = Some(now);
            }
            Announcement::Opened { queue, at } => {
                if let Some(&(pool, _)) = self.setup.handlers.get(&*queue.name) {
                    self.claimers[pool].open(&queue, at);
                }
            }
        }
    }

    /// Says once, of each name whose pool has shut down, that it has no handler here any more.
    fn report_closed_pools(&mut self) {
        for pool in 0..self.claimers.len() {
            if self.claimers[pool].has_just_closed() {
                let names = self.setup.handlers.iter().filter(|(_, it)| it.0 == pool);
                let event = |name: &str| {
                    Event::new(EventKind::NoHandler, Some(Name::Shared(name.into())), None, None)
                };
                self.commands.extend(names.map(|(name, _)| Command::Publish(event(name))));
                self.commands.push_back(Command::PoolClosed);
            }
        }
    }

    fn hear_of(&mut self, queue: QueueId, head: Head) {
        if let Some(&(pool, _)) = self.setup.handlers.get(&*queue.name) {
            self.claimers[pool].hear(&queue, head);
        } else if self.unknown.insert(queue.name.clone(), true).is_none() {
            self.publish(Event::new(
                EventKind::NoHandler,
                Some(Name::Shared(queue.name)),
                None,
                None,
            ));
        }
    }

    /// What the claims that are held must be checked against, and those that are on their way.
    fn stale_sets(&mut self) -> impl Iterator<Item = &mut Stale> {
        let claiming = self.under_way.iter_mut().flatten().filter(|it| it.claims());
        claiming.map(|it| &mut it.stale).chain([&mut self.unchecked])
    }

    /// A renewal finds out which runs a change has superseded.
    fn check_changes(&mut self, now: Instant) {
        if !self.unchecked.is_empty() {
            let stale = std::mem::take(&mut self.unchecked);
            if self.withdraw_where(|job| stale.has(job), now) && !stale.jobs.is_empty() {
                self.renew_at = now;
            }
        }
    }
}
