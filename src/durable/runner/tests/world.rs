//! The events of a simulation in order of time: callers, replicas, the network and faults.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use fastrand::Rng;

use super::{
    callers::{self, Change},
    flow::{Flow, FlowEvent},
    ledger::Ledger,
    progress::CouldStart,
    replica::{Replica, report, script},
};
use crate::{
    durable::{
        error::StoreError,
        format::{CompletedStep, JobKey, Micros, OWN_MARK, RunOutcome},
        model::{NameRules, Notes, Rules},
        runner::protocol::{CallSlot, Command, Input, StoreCall, StoreReply},
        store::{Outlook, Pruned},
        transaction::{
            Announcement, Answer, Applied, Op, Transaction,
            tests::{SECOND, rules, table::Table},
        },
    },
    observe::EventKind,
    pool::Report,
};

const MS: Duration = Duration::from_millis(1);

/// Callers and faults stop after this, and everything must then come to rest before the end.
const BUSY: Duration = Duration::from_secs(40);
const END: Duration = Duration::from_secs(400);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Faults {
    None,
    All,
    /// None but a job that crashes its replica.
    Poison,
    /// All, and the store takes a stale token for the newest.
    NoFencing,
    /// None, but the store does not count leases towards limits.
    NoCounting,
    /// None, but the store does not say which jobs have messages.
    NoMessageCheck,
    /// None, but the replicas hear nothing and only poll.
    NoNews,
}

enum Step {
    Store(Change),
    Fault,
    Start,
    /// The rest are for one replica.
    Reach(usize, StoreCall, CallSlot),
    Input(usize, Input),
    Ends(usize, i64),
    Wake(usize),
}

pub(super) struct World {
    faults: Faults,
    random: Rng,
    rules: Rules,
    time: Duration,
    /// How far the store's clock has been set.
    skew: i64,
    steps: BTreeMap<(Duration, u64), Step>,
    numbered: u64,
    replica_commits: u64,
    table: Table,
    replicas: BTreeMap<usize, Replica>,
    ledger: Ledger,
    put_off: BTreeSet<JobKey>,
}

impl World {
    pub(super) fn new(seed: u64, faults: Faults) -> Self {
        let mut random = Rng::with_seed(seed);
        let max_takeovers = if faults == Faults::Poison { random.u32(1..4) } else { u32::MAX };
        let (steps, table, replicas, ledger, put_off) = Default::default();
        let names = Arc::new([("b", NameRules { on_failure: Some("a"), remember: None })].into());
        let rules = Rules { max_takeovers, remember: SECOND, names, ..rules() };
        let mut world = World {
            faults,
            random,
            rules,
            time: Duration::ZERO,
            skew: 0,
            steps,
            numbered: 0,
            replica_commits: 0,
            table,
            replicas,
            ledger,
            put_off,
        };
        (0..world.random.usize(1..4)).for_each(|_| world.after(Duration::ZERO, Step::Start));
        world.table.hides_leases = faults == Faults::NoCounting;
        world.table.hides_messages = faults == Faults::NoMessageCheck;

        for (at, change) in callers::plan(
            &mut world.random,
            &mut world.ledger,
            BUSY,
            (faults == Faults::Poison, faults == Faults::None),
        ) {
            world.after(at, Step::Store(change));
        }
        for _ in 0..if world.is_faulty() { 12 } else { 0 } {
            let at = world.up_to(BUSY);
            world.after(at, Step::Fault);
        }
        world
    }

    fn is_faulty(&self) -> bool {
        matches!(self.faults, Faults::All | Faults::NoFencing) && self.time < BUSY
    }

    /// Whether a fault that comes one time in so many does now.
    fn fails(&mut self, one_in: u32) -> bool {
        self.is_faulty() && self.random.u32(..one_in) == 0
    }

    fn up_to(&mut self, most: Duration) -> Duration {
        most.mul_f64(self.random.f64())
    }

    fn latency(&mut self) -> Duration {
        let most = if self.fails(60) { 8 * SECOND } else { 2 * MS };
        self.up_to(most)
    }

    fn after(&mut self, delay: Duration, step: Step) {
        self.numbered += 1;
        self.steps.insert((self.time + delay, self.numbered), step);
    }

    /// Returns how many runs were taken over.
    pub(super) fn run(mut self) -> usize {
        let mut could_start = CouldStart::default();
        while let Some(((time, _), step)) =
            self.steps.pop_first().filter(|((time, _), _)| *time < END)
        {
            assert!(self.numbered < 500_000, "something spins");
            (self.time, self.table.now) = (time, Micros(1 << 50).plus(time));
            self.table.now.0 += self.skew;
            if time >= BUSY {
                self.table.locked.clear();
            }
            could_start.check(time, self.replica_commits);
            self.take(step);
            if matches!(self.faults, Faults::None | Faults::NoNews) {
                could_start.update(&self.table, &self.replicas, (time, self.replica_commits));
            }
        }
        self.ledger.settle(&self.table, self.faults == Faults::None);
        self.ledger.takeovers
    }

    fn take(&mut self, step: Step) {
        if let Step::Input(id, _) | Step::Ends(id, _) | Step::Wake(id) = step {
            let Some(replica) = self.replicas.get(&id) else { return };
            if replica.frozen_until > self.time {
                return self.after(replica.frozen_until - self.time, step);
            }
        }
        match step {
            // One job's calls keep their order.
            Step::Store(Change::Job(ref job, _) | Change::Message(ref job, _))
                if self.time < BUSY
                    && (self.table.locked.contains(job) || self.put_off.contains(job)) =>
            {
                self.put_off.insert(job.clone());
                self.after(BUSY - self.time, step);
            }
            Step::Store(Change::Control(change)) => {
                self.table.control(&change);
                self.announce(&[change.announcement()], None);
            }
            Step::Store(Change::Job(job, op)) => {
                let call = Transaction::of(self.rules.clone(), vec![(job, op)]);
                // Only as many messages as fit are applied before it, each time.
                while self.commit(&call, None).answers == [Answer::Busy]
                    && !self.table.hides_messages
                {}
            }
            Step::Store(Change::Message(job, body)) => {
                let id = self.table.send(job, body);
                self.announce(&[Announcement::Inbox(id)], None);
            }
            Step::Fault => self.fault(),
            Step::Start => {
                let poll = (self.faults != Faults::None).then_some(2 * SECOND);
                let rate = if self.is_faulty() { self.random.u32(950..1050) } else { 1000 };
                let (id, rules) = (self.numbered as usize, self.rules.clone());
                self.replicas
                    .insert(id, Replica::new(rules, poll, rate, &mut self.random, self.time));
                self.after(Duration::ZERO, Step::Wake(id));
            }
            Step::Reach(id, call, slot) => {
                let lost = || Err(StoreError::Unavailable("the connection was lost".into()));
                let reply = if self.fails(40) { lost() } else { Ok(self.serve(id, call)) };
                let (reply, latency) =
                    (if self.fails(40) { lost() } else { reply }, self.latency());
                self.after(latency, Step::Input(id, Input::Answered(reply, slot)));
            }
            Step::Input(id, input) => self.drive(id, Some(input)),
            Step::Ends(id, token) => {
                let running = &mut self.replicas.get_mut(&id).unwrap().pool.running;
                let Some(claim) = running.extract_if(.., |it| it.token == token).next() else {
                    return;
                };
                if script(&claim).0 == 'k' {
                    return self.restart(id);
                }
                self.ledger.completed.insert(token);
                if script(&claim).0 == 'x' {
                    let (run, name) = (claim.run, OWN_MARK.into());
                    let step =
                        CompletedStep { run, token, name, has_real_clock: true, job_id: None };
                    if let Some(id) = self.table.complete(&claim.job, step) {
                        *self.ledger.effects.completions.get_mut(&claim.job).unwrap() += 1;
                        self.announce(&[Announcement::Inbox(id)], None);
                    }
                }
                let report = report(&claim, false, &mut self.random);
                self.drive(id, Some(Input::Attempt { token, report }));
            }
            Step::Wake(id) => self.drive(id, None),
        }
    }

    fn restart(&mut self, id: usize) {
        self.replicas.remove(&id);
        let down = self.up_to(8 * SECOND);
        self.after(down, Step::Start);
    }

    fn fault(&mut self) {
        let Some(id) = self.random.choice(Vec::from_iter(self.replicas.keys().copied())) else {
            return;
        };
        let span = self.up_to(12 * SECOND);
        match self.random.u8(..7) {
            0 => self.restart(id),
            1 | 2 => self.replicas.get_mut(&id).unwrap().frozen_until = self.time + span,
            3 => self.drive(id, Some(Input::Shutdown { grace: span / 4 })),
            4 => self.skew += span.as_micros() as i64 - 4_000_000,
            _ => {
                self.table.locked =
                    self.table.rows.keys().filter(|_| self.random.u8(..8) == 0).cloned().collect()
            }
        }
    }

    fn commit(&mut self, transaction: &Transaction, by: Option<usize>) -> Applied {
        let mut sent = transaction.clone();
        for (_, op) in sent.ops.iter_mut().filter(|_| self.faults == Faults::NoFencing) {
            if let Op::End { token, .. } = op {
                *token = self.ledger.newest_instead_of(*token);
            }
        }
        // What this commit sends, such as a child's ending to its parent, comes after its claims.
        let earlier = Vec::from_iter(self.table.inbox.keys().copied());
        let applied = self.table.transact(&sent);
        self.replica_commits += u64::from(by.is_some());
        let own = by.and_then(|id| self.replicas.get(&id)).map(Replica::tokens).unwrap_or_default();
        self.ledger.committed(transaction, &applied, &own);
        self.ledger.effects.committed(&self.table, transaction, &applied);
        self.ledger.check_limits(&self.table, &applied);
        let mut claims = applied.claimed.iter().flat_map(|it| &it.claims);
        let left = Vec::from_iter(earlier.iter().filter_map(|id| self.table.inbox.get(id)));
        assert!(
            claims.all(|claim| left.iter().all(|message| message.job != claim.job)),
            "a job was claimed before its messages"
        );
        let news = self.table.news.take();
        self.announce(&news, by);
        applied
    }

    fn announce(&mut self, news: &[Announcement], by: Option<usize>) {
        for id in Vec::from_iter(self.replicas.keys().copied().filter(|&id| Some(id) != by)) {
            for news in news {
                if let (latency, false) =
                    (self.latency(), self.fails(10) || self.faults == Faults::NoNews)
                {
                    self.after(latency, Step::Input(id, Input::Announced(news.clone())));
                }
            }
        }
    }

    fn serve(&mut self, id: usize, call: StoreCall) -> StoreReply {
        let Table { now, rows, inbox, saved, .. } = &mut self.table;
        match call {
            StoreCall::Transact(transaction) => {
                StoreReply::Applied(self.commit(&transaction, Some(id)).into())
            }
            StoreCall::Prune { from, .. } => {
                let gone = rows.extract_if(.., |job, row| {
                    row.forget_at.is_some_and(|at| (from..=*now).contains(&at))
                        && inbox.values().all(|it| it.job != *job)
                });
                StoreReply::Pruned(Pruned {
                    count: gone.map(|(_, row)| saved.delete_job(row.id)).count(),
                    last: *now,
                })
            }
            StoreCall::Poll => {
                let (now, forget_at) = (*now, rows.values().filter_map(|row| row.forget_at).min());
                let has_messages = !inbox.is_empty();
                StoreReply::Outlook(Outlook {
                    now,
                    queues: self.table.queues(),
                    forget_at,
                    has_messages,
                })
            }
            StoreCall::ListInbox(scan) => StoreReply::Inbox(self.table.list_inbox(&scan)),
        }
    }

    fn drive(&mut self, id: usize, input: Option<Input>) {
        let mut replica = self.replicas.remove(&id).unwrap();
        let now = replica.instant(self.time);
        input.into_iter().for_each(|input| replica.runner.handle(input, now));
        loop {
            while replica.pool.running.len() < replica.pool.workers
                && let Some(claim) = replica.pool.queued.pop_front()
            {
                let pools = self
                    .replicas
                    .values()
                    .chain([&replica])
                    .filter(|_| self.faults == Faults::None);
                self.ledger.begins(&claim, pools.flat_map(|it| &it.pool.running));
                if script(&claim).0 == 'z' && claim.saved.is_none() {
                    let notes = Notes {
                        done: Some((1, 2)),
                        checkpoint: Some("1".into()),
                        steps: Vec::new(),
                    };
                    replica
                        .runner
                        .handle(Input::Noted { token: claim.token, notes, saved: None }, now);
                }
                match script(&claim) {
                    ('w', _) => replica.pool.flows.push(Flow::new(claim.clone())),
                    (_, takes) => self.after(takes + MS / 50, Step::Ends(id, claim.token)),
                }
                replica.pool.running.push(claim);
            }
            if self.advance_flow(&mut replica, now) {
                continue;
            }
            match replica.runner.poll(&mut replica.pool, now) {
                Some(Command::Exit) => return self.restart(id),
                Some(command) => self.obey(id, &mut replica, command),
                None => break,
            }
        }
        let wake_at = replica.runner.wake_at();
        assert!(wake_at.is_none_or(|at| now < at), "the runner asks to be woken at once");
        let wake_at = wake_at.map(|at| replica.time_of(at));
        if let Some(at) =
            wake_at.filter(|&at| replica.wake_at.is_none_or(|set| at < set || set <= self.time))
        {
            self.after(at - self.time, Step::Wake(id));
            replica.wake_at = Some(at);
        }
        self.replicas.insert(id, replica);
    }

    /// Returns whether any of the replica's workflows could go on.
    fn advance_flow(&mut self, replica: &mut Replica, now: Instant) -> bool {
        let pool = &mut replica.pool;
        let Some((event, claim)) =
            pool.flows.iter_mut().find_map(|it| Some((it.advance()?, it.claim.clone())))
        else {
            return false;
        };
        match event {
            FlowEvent::Ran(step) => self.ledger.effects.ran(&claim, step),
            FlowEvent::Given(step, value) => self.ledger.effects.given(&claim, step, value),
            FlowEvent::Saves(input) => replica.runner.handle(input, now),
            FlowEvent::Ends(outcome) => {
                let (token, report) = (claim.token, Report::Ended { outcome, took: MS });
                pool.flows.retain(|it| it.claim.token != token);
                pool.running.retain(|it| it.token != token);
                self.ledger.completed.insert(token);
                replica.runner.handle(Input::Attempt { token, report }, now);
            }
        }
        true
    }

    fn obey(&mut self, id: usize, replica: &mut Replica, command: Command) {
        let (now, pool) = (replica.instant(self.time), &mut replica.pool);
        match command {
            Command::Call(call, slot) => {
                let latency = self.latency();
                self.after(latency, Step::Reach(id, call, slot));
            }
            Command::Submit { claim, .. } => pool.queued.push_back(claim),
            Command::Withdraw(token) => {
                if let Some(at) = pool.queued.iter().position(|it| it.token == token) {
                    pool.queued.remove(at);
                    replica
                        .runner
                        .handle(Input::Attempt { token, report: Report::NotStarted }, now);
                }
            }
            Command::Stop(token) => {
                pool.flows.retain(|it| it.claim.token != token);
                for claim in pool.running.extract_if(.., |it| it.token == token) {
                    let report = report(&claim, true, &mut self.random);
                    self.after(MS, Step::Input(id, Input::Attempt { token, report }));
                }
            }
            Command::Publish(event) if matches!(event.kind(), EventKind::Finished) => {
                let job =
                    JobKey::new(event.topic().unwrap(), &event.key().unwrap().to_string()).unwrap();
                let recorded =
                    self.ledger.count(&job, &[RunOutcome::Finished, RunOutcome::Cancelled]);
                assert!(recorded > 0, "an outcome was published before its commit");
            }
            Command::AwaitDrops => self.after(SECOND, Step::Input(id, Input::DropsOverdue)),
            Command::Tell(_)
            | Command::Publish(_)
            | Command::PoolClosed
            | Command::Stopped(_)
            | Command::Exit => {}
        }
    }
}
