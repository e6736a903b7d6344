//! Connects the runner to the store, the pools and the `TimerActor`.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use fastrand::Rng;
use foldhash::HashMap;
use futures::{FutureExt, TryFutureExt};
use tokio::time::Sleep;

use super::{
    clock_steps::ClockWatch,
    handlers::{Handlers, JobHandler, StartingClaim},
    mailbox::{InputReceiver, InputSender, Mailbox, RunnerTimer},
    upkeep::Upkeep,
    waiters::ResultWaiters,
};
use crate::{
    clock::mark_idle,
    durable::{
        format::Micros,
        model::{Claim, Rules},
        runner::{
            BySlot, CallSlot, Command, Input, MAX_AHEAD, Pools, Runner, Setup, StoreCall,
            StoreReply, Unfinished, Workers,
        },
        store::{Database, LONGEST_POLL, Reply, User},
        transaction::Announcement,
    },
    job::CancelSignal,
    observe::Publisher,
    pool::{AnyExecutor, QueuePlace, Report, Room, RoomRequest},
};

/// How long a shutdown waits, in real time, for the async jobs that it has dropped to be gone.
const DROP_PATIENCE: Duration = Duration::from_secs(1);

/// With nothing to wake for, a timer is still set, to learn when the `TimerActor` stops.
const DISTANT: Duration = Duration::from_secs(100 * 365 * 86_400);

struct PoolLinks(Vec<(Arc<dyn AnyExecutor>, RoomRequest)>);

impl Pools for PoolLinks {
    fn room(&mut self, pool: usize, ahead: usize) -> Room {
        let (executor, request) = &mut self.0[pool];
        executor.room(request, ahead)
    }

    fn stop_waiting(&mut self, pool: usize) {
        self.0[pool].1.refused_at = None;
    }
}

/// An attempt that a pool has.
struct Submitted {
    pool: Arc<dyn AnyExecutor>,
    place: QueuePlace,
    cancelled: Arc<CancelSignal>,
}

pub(super) struct ReplicaDriver<'a> {
    runner: Runner,
    database: &'a dyn Database,
    upkeep: &'a Upkeep,
    clock_watch: ClockWatch,
    handlers: Handlers,
    events: &'a Publisher,
    waiters: &'a ResultWaiters,
    /// On a manual clock, this polls the store whenever the clock stops, in place of every few seconds.
    poll_now: Option<Arc<dyn Fn() + Send + Sync>>,
    mailbox: Mailbox,
    sender: InputSender,
    inputs: InputReceiver,
    pools: PoolLinks,
    submitted: HashMap<i64, Submitted>,
    calls: BySlot<Option<Reply<'a, StoreReply>>>,
    /// On the monotonic clock and on the wall clock. `None` once the `TimerActor` has stopped.
    timers: Option<[RunnerTimer; 2]>,
    drops: Option<Pin<Box<Sleep>>>,
    stopped: Option<Unfinished>,
    has_exited: bool,
}

impl<'a> ReplicaDriver<'a> {
    pub(super) fn new(
        (database, upkeep, clock_watch): (&'a dyn Database, &'a Upkeep, ClockWatch),
        (rules, poll): (Rules, Option<Duration>),
        handlers: Handlers,
        (events, waiters): (&'a Publisher, &'a ResultWaiters),
        (mailbox, inputs): (Mailbox, InputReceiver),
    ) -> Self {
        let (mut pools, waker) = (PoolLinks(Vec::new()), Waker::from(Arc::new(mailbox.clone())));
        let (mut workers, mut firsts) = (Vec::new(), Vec::<&JobHandler>::new());
        let by_name = handlers.by_name.iter().map(|(&name, handler)| {
            let own = handler.shares.map_or(Workers::Any(handler.pool.workers()), Workers::Shared);
            // The default pool counts as two, one for the async closures and one for the others.
            let is_like =
                |other: &&JobHandler| other.shares.is_none() || other.blocks == handler.blocks;
            let known =
                firsts.iter().position(|it| Arc::ptr_eq(&it.pool, &handler.pool) && is_like(it));
            let pool = known.unwrap_or_else(|| {
                let request = RoomRequest { waker: waker.clone(), refused_at: None };
                pools.0.push((handler.pool.clone(), request));
                workers.push(own);
                firsts.push(handler);
                firsts.len() - 1
            });
            (name, (pool, handler.blocks))
        });
        let (by_name, traits) = (by_name.collect(), database.traits());
        let (clock, send) = (mailbox.timers.clock(), mailbox.sender());
        let polls_at_stops = clock.is_manual() && poll.is_none() && traits.poll.is_some();
        let poll_now = (polls_at_stops && !handlers.by_name.is_empty()).then(|| {
            let poll: Arc<dyn Fn() + Send + Sync> =
                Arc::new(move || send(Input::Announced(Announcement::Anything)));
            clock.poll_at_each_stop(Arc::downgrade(&poll));
            poll
        });
        let setup = Setup {
            rules,
            poll: if polls_at_stops { Some(LONGEST_POLL) } else { poll.or(traits.poll) },
            traits,
            handlers: by_name,
            workers,
            most_ahead: MAX_AHEAD,
        };
        ReplicaDriver {
            runner: Runner::new(setup, Rng::new(), mailbox.timers.now()),
            database,
            upkeep,
            clock_watch,
            handlers,
            events,
            waiters,
            poll_now,
            sender: mailbox.sender(),
            mailbox,
            inputs,
            pools,
            submitted: HashMap::default(),
            calls: Default::default(),
            timers: Some(Default::default()),
            drops: None,
            stopped: None,
            has_exited: false,
        }
    }

    /// Runs jobs until a shutdown has had its grace, and says what that left.
    pub(super) async fn run(&mut self) -> Unfinished {
        self.drive_until(|it| it.stopped.is_some()).await;
        // They hold a `Jobs`, which would keep the store open after the user's last one has gone.
        self.handlers.by_name.clear();
        self.stopped.unwrap_or_default()
    }

    pub(super) async fn until_timers_stop(&mut self) {
        self.drive_until(|it| it.timers.is_none()).await;
    }

    /// Whether jobs have outlasted the shutdown, and are still running.
    pub(super) fn is_lingering(&self) -> bool {
        !self.has_exited
    }

    /// Keeps the leases of those jobs, and records their ends.
    pub(super) async fn linger(&mut self) {
        self.drive_until(|it| it.has_exited).await;
    }

    async fn drive_until(&mut self, is_over: impl Fn(&Self) -> bool) {
        poll_fn(|cx| {
            self.drive(cx);
            if is_over(self) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    fn drive(&mut self, cx: &mut Context<'_>) {
        let mut has_begun_call = true;
        while std::mem::take(&mut has_begun_call) {
            let inputs = self.take_inputs(cx);
            let now = self.mailbox.timers.now();
            inputs.into_iter().for_each(|input| self.pass_on(input, now));
            if self.database.traits().local_clock {
                let time = Micros::reading(self.mailbox.timers.wall_time());
                self.runner.read_wall_clock(time, self.mailbox.timers.now());
                self.clock_watch.has_read(time, self.mailbox.timers.clock());
            }
            let (now, mut has_submitted) = (self.mailbox.timers.now(), false);
            while let Some(command) = self.runner.poll(&mut self.pools, now) {
                has_begun_call |= matches!(command, Command::Call(..) | Command::AwaitDrops);
                has_submitted |= matches!(command, Command::Submit { .. });
                self.obey(command, now);
            }
            // Workers that were woken for each would run dry, and have to be woken for the next.
            self.pools.0.iter().filter(|_| has_submitted).for_each(|(pool, _)| pool.start_queued());
        }
        if let Some([timer, wall_timer]) = &mut self.timers {
            timer
                .set(Some(self.runner.wake_at().map_or(DISTANT.into(), Into::into)), &self.mailbox);
            let now = self.mailbox.timers.wall_time();
            let next = self.runner.wall_wake().map(Micros::timestamp).filter(|&next| next > now);
            wall_timer.set(next.map(Into::into), &self.mailbox);
        }
        if self.calls.iter().all(Option::is_none)
            && (self.drops.is_none() || self.stopped.is_some())
        {
            mark_idle();
        }
    }

    /// What was sent before an answer came is handled before it.
    fn take_inputs(&mut self, cx: &mut Context<'_>) -> Vec<Input> {
        let mut answers = Vec::new();
        for (call, slot) in self.calls.iter_mut().zip(CallSlot::ALL) {
            if let Some(Poll::Ready(reply)) = call.as_mut().map(|call| call.poll_unpin(cx)) {
                *call = None;
                answers.push(Input::Answered(reply, slot));
            }
        }
        let overdue = self.drops.take_if(|drops| drops.poll_unpin(cx).is_ready());
        answers.extend(overdue.map(|_| Input::DropsOverdue));
        std::iter::from_fn(|| self.inputs.try_recv().ok()).chain(answers).collect()
    }

    fn pass_on(&mut self, input: Input, now: Instant) {
        match &input {
            Input::Attempt { report: Report::TimedOut, .. } => {}
            Input::Attempt { token, .. } => {
                self.submitted.remove(token);
                // It may have sent a message.
                self.poll_now.iter().for_each(|poll| poll());
            }
            Input::TimersGone => self.timers = None,
            Input::Answered(Ok(StoreReply::Applied(it)), _) => {
                #[cfg(feature = "metrics")]
                super::measure::committed(it);
                self.clock_watch.has_read(it.now, self.mailbox.timers.clock());
                self.waiters.committed(it);
                self.upkeep.count_history(&it.history)
            }
            Input::Answered(Ok(StoreReply::Outlook(it)), _) => {
                self.clock_watch.has_read(it.now, self.mailbox.timers.clock());
            }
            #[cfg(feature = "metrics")]
            Input::Answered(Err(error), _) => super::measure::failed(error),
            _ => {}
        }
        self.runner.handle(input, now);
    }

    fn obey(&mut self, command: Command, now: Instant) {
        match command {
            Command::Call(call, slot) => {
                self.upkeep.quiet.note_call(!self.submitted.is_empty());
                self.calls[slot as usize] = Some(self.call(call));
            }
            Command::Submit { claim, start_by } => self.submit(claim, start_by),
            Command::Withdraw(token) => {
                if self.submitted.get(&token).is_some_and(|it| it.pool.clone().withdraw(it.place)) {
                    self.pass_on(Input::Attempt { token, report: Report::NotStarted }, now);
                }
            }
            Command::Tell(token) | Command::Stop(token) => {
                let Some(attempt) = self.submitted.get(&token) else { return };
                attempt.cancelled.set();
                match command {
                    Command::Stop(_) => attempt.pool.stop(attempt.place),
                    _ => attempt.pool.wake(attempt.place),
                }
            }
            Command::Publish(event) => self.events.publish(event),
            Command::PoolClosed => self.upkeep.handled.changed.notify_one(),
            Command::AwaitDrops => self.drops = Some(Box::pin(tokio::time::sleep(DROP_PATIENCE))),
            Command::Stopped(unfinished) => self.stopped = Some(unfinished),
            Command::Exit => self.has_exited = true,
        }
    }

    fn call(&self, call: StoreCall) -> Reply<'a, StoreReply> {
        match call {
            StoreCall::Transact(transaction) => self
                .database
                .transact(transaction, User::Runner)
                .map_ok(|it| StoreReply::Applied(it.into()))
                .boxed(),
            StoreCall::Poll => self.database.outlook().map_ok(StoreReply::Outlook).boxed(),
            StoreCall::ListInbox(scan) => {
                self.database.inbox(scan, User::Runner).map_ok(StoreReply::Inbox).boxed()
            }
            StoreCall::Prune { from, most } => {
                self.database.prune(from, most).map_ok(StoreReply::Pruned).boxed()
            }
        }
    }

    fn submit(&mut self, mut claim: Claim, start_by: Option<Instant>) {
        let (token, cancelled) = (claim.token, Arc::<CancelSignal>::default());
        let (handler, runner) = (&self.handlers.by_name[&*claim.job.name], self.sender.clone());
        let counts_from_progress;
        (claim.attempts, counts_from_progress) = handler.attempts_at(&claim);
        let starting = StartingClaim {
            claim,
            cancelled: cancelled.clone(),
            runner,
            start_by,
            counts_from_progress,
        };
        if let Some(place) = (handler.submit)(starting) {
            self.submitted
                .insert(token, Submitted { pool: handler.pool.clone(), place, cancelled });
        }
    }
}

/// After a panic nothing renews the attempts' leases, so other replicas will run them again.
impl Drop for ReplicaDriver<'_> {
    fn drop(&mut self) {
        for attempt in self.submitted.values() {
            attempt.cancelled.set();
            attempt.pool.stop(attempt.place);
        }
    }
}
