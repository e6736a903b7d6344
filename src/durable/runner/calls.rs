//! The runner's calls on the store: transactions, polls, listing the inbox, and pruning.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Runner,
    claimer::Claimer,
    events::events_of,
    held::Update,
    protocol::{CallSlot, Command, Pools, StoreCall, StoreReply, is_long_poll},
    stale::Stale,
};
use crate::{
    durable::{
        error::StoreError,
        format::Micros,
        model::LeaseStatus,
        store::{Outlook, Pruned},
        transaction::{Announcement, Applied, Op, Transaction},
    },
    job::JobError,
    observe::{Event, EventKind},
    schedule::Retry,
};

/// The pause after the store has failed.
const RECOVERY: Retry =
    Retry::attempts(u32::MAX).backoff(Duration::from_millis(50), Duration::from_secs(1));

/// So many updates are worth a transaction of their own.
const LARGE_BATCH: usize = 100;

const PRUNE_BATCH: usize = 2000;

/// The pause after pruning has caught up, so that each of its commits deletes many rows.
const PRUNE_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct UnderWay {
    call: StoreCall,
    began: Instant,
    /// The pool of each want.
    pools: Vec<usize>,
    /// The changes that were announced since it began.
    pub(super) stale: Stale,
}

impl UnderWay {
    pub(super) fn claims(&self) -> bool {
        !self.pools.is_empty()
    }
}

impl Runner {
    fn has_backlog(&self) -> bool {
        self.setup.traits.writers > 1 && self.claimers.iter().any(Claimer::has_backlog)
    }

    pub(super) fn is_calling(&self) -> bool {
        self.under_way.iter().any(Option::is_some)
    }

    fn is_free(&self, slot: CallSlot) -> bool {
        self.under_way[slot as usize].is_none()
    }

    pub(super) fn is_main_free(&self) -> bool {
        let claims = [CallSlot::Claims, CallSlot::MoreClaims];
        self.is_free(CallSlot::Main)
            && (self.has_backlog() || claims.into_iter().all(|it| self.is_free(it)))
    }

    /// Whether updates go in a second transaction beside the main one.
    fn is_behind(&self) -> bool {
        let unsent = self.claims.unsent.len();
        match self.has_backlog() {
            true => 2 * unsent >= self.setup.most_ahead,
            false => self.setup.traits.writers > 1 && self.is_serving() && unsent >= LARGE_BATCH,
        }
    }

    /// Without a backlog, attempts wait for their steps' commits. If all were in one, the server would be idle
    /// while they work, and they while it does.
    fn most_updates(&self) -> usize {
        let is_split = self.setup.traits.writers > 1 && self.is_serving() && !self.has_backlog();
        let half = is_split.then(|| (self.claims.held.len() / 2).max(LARGE_BATCH));
        self.most_ops.get().min(half.unwrap_or(usize::MAX))
    }

    /// Where a want that is due could be sent now.
    pub(super) fn claim_slot(&self) -> Option<CallSlot> {
        let [main, claims, more, _] =
            self.under_way.each_ref().map(|it| it.as_ref().is_some_and(UnderWay::claims));
        if !self.is_serving() {
            None
        } else if !self.has_backlog() {
            self.is_main_free().then_some(CallSlot::Main)
        } else if main
            || self.locks_names && (claims || more)
            // No more is claimed while the results fall behind.
            || self.claims.unsent.len() >= 2 * self.setup.most_ahead
        {
            None
        } else {
            [CallSlot::Claims, CallSlot::MoreClaims].into_iter().find(|&slot| self.is_free(slot))
        }
    }

    /// Begins the calls that are due. Polling and pruning share the main slot with transactions, and
    /// alternate with them.
    pub(super) fn begin_calls(&mut self, pools: &mut dyn Pools, now: Instant) {
        if self.is_main_free() && !(self.chores_first && self.begin_chore(now)) {
            let pools = (self.claim_slot() == Some(CallSlot::Main)).then_some(&mut *pools);
            self.chores_first = self.begin_transaction(CallSlot::Main, pools, now);
            let _ = self.chores_first || self.begin_chore(now);
        }
        if self.is_behind() && self.is_free(CallSlot::MoreEndings) {
            self.begin_transaction(CallSlot::MoreEndings, None, now);
        }
        if let Some(slot) = self.claim_slot().filter(|&slot| slot != CallSlot::Main) {
            self.begin_transaction(slot, Some(pools), now);
        }
    }

    fn begin(&mut self, slot: CallSlot, call: StoreCall, pools: Vec<usize>, began: Instant) {
        self.commands.push_back(Command::Call(call.clone(), slot));
        self.under_way[slot as usize] =
            Some(UnderWay { call, began, pools, stale: Stale::default() });
    }

    fn begin_chore(&mut self, now: Instant) -> bool {
        let call = match self.prune {
            _ if !self.is_serving() => return false,
            _ if self.poll_at.take_if(|at| *at <= now).is_some() => {
                self.unknown.values_mut().for_each(|is_heard| *is_heard = false);
                StoreCall::Poll
            }
            _ if let Some(page) = self.inbox.next_page(now) => StoreCall::ListInbox(page),
            Some((at, from)) if at <= now => StoreCall::Prune { from, most: PRUNE_BATCH },
            _ => return false,
        };
        self.begin(CallSlot::Main, call, Vec::new(), now);
        self.chores_first = false;
        true
    }

    /// Records endings and renews leases, in the main slot, and claims runs, if it is given pools.
    /// Returns whether any of that was due.
    pub(super) fn begin_transaction(
        &mut self,
        slot: CallSlot,
        pools: Option<&mut (dyn Pools + '_)>,
        now: Instant,
    ) -> bool {
        let mut transaction = Transaction::of(self.setup.rules.clone(), Vec::new());
        if slot == CallSlot::Main {
            if self.renew_at <= now && !self.claims.held.is_empty() {
                // Two renewals in a row can fail before a lease runs out.
                self.renew_at = now + transaction.rules.lease / 3;
                self.claims.unsent.add_all(&mut self.claims.held, Update::Lease);
            }
            let is_leaving = !self.is_serving() && self.failures == 0;
            let tells = |it: &&mut Claimer| is_leaving || it.tell_at().is_some_and(|at| at <= now);
            transaction
                .news
                .extend(self.claimers.iter_mut().filter(tells).flat_map(Claimer::take_untold));
        }
        if matches!(slot, CallSlot::Main | CallSlot::MoreEndings) {
            let most = self.most_updates();
            transaction.ops = self.claims.unsent.take(&mut self.claims.held, most, now);
            transaction.waits_for =
                self.claims.contention.starved(&transaction, &self.claims.held, now);
        }
        if slot == CallSlot::Main && self.is_serving() {
            let with_messages = self.inbox.jobs.iter().take(self.most_ops.get());
            transaction.ops.extend(with_messages.map(|job| (job.clone(), Op::ApplyMessages)));
        }
        transaction.keeps_openings = self.is_serving();
        // After a failure, a claim that keeps failing must not take the results down with it.
        let pools = pools.filter(|_| self.failures == 0 || transaction.ops.is_empty());
        let mut asking = Vec::new();
        if let Some(pools) = pools {
            let claimers = self.claimers.iter_mut().enumerate();
            let wants = claimers.filter_map(|(pool, it)| {
                Some((pool, it.want((slot, self.most_runs.get()), pools, &self.clock, now)?))
            });
            (asking, transaction.wants) = wants.unzip();
        }
        if !transaction.wants.is_empty() {
            transaction.held = self.claims.held.keys().copied().collect();
            // Of two claims side by side, both could bring a suspect.
            transaction.may_try = slot == CallSlot::Main && self.claims.may_try();
        }
        let is_due = !(transaction.ops.is_empty()
            && transaction.wants.is_empty()
            && transaction.news.is_empty());
        if is_due {
            self.begin(slot, StoreCall::Transact(Arc::new(transaction)), asking, now);
        }
        is_due
    }

    pub(super) fn answered(
        &mut self,
        reply: Result<StoreReply, StoreError>,
        slot: CallSlot,
        now: Instant,
    ) {
        let UnderWay { call, began, pools, stale } =
            self.under_way[slot as usize].take().expect("each call is answered once");
        if let StoreCall::Transact(transaction) = &call {
            let applied = if let Ok(StoreReply::Applied(it)) = &reply { Some(&**it) } else { None };
            self.claims.arrived(transaction, applied, now);
            self.most_ops.learn(transaction.ops.len(), reply.is_err());
            self.most_runs.learn(
                transaction.wants.iter().map(|it| it.room).max().unwrap_or(0),
                reply.is_err(),
            );
            for news in transaction.news.iter().filter(|_| reply.is_err()) {
                if let Announcement::Opened { queue, .. } = news {
                    self.keep_untold(&queue.name);
                }
            }
        }
        // A store that is full can still be read.
        let is_read = matches!(call, StoreCall::Poll | StoreCall::ListInbox(_));
        if reply.is_err() {
            self.failed_to_write = !is_read || self.failed_to_write && self.failures > 0;
        } else if !(is_read && self.failed_to_write) && std::mem::take(&mut self.failures) > 0 {
            tracing::info!("the job store works again");
        }
        match (call, reply) {
            (StoreCall::Transact(transaction), Ok(StoreReply::Applied(applied))) => {
                self.transaction_applied(&transaction, *applied, (slot, pools, began, &stale), now);
            }
            (_, Ok(StoreReply::Outlook(outlook))) => self.polled(outlook, began, now),
            (_, Ok(StoreReply::Inbox(page))) => self.inbox.listed(page),
            (_, Ok(StoreReply::Pruned(Pruned { count: PRUNE_BATCH.., last, .. }))) => {
                self.prune = Some((now, last));
            }
            (_, Ok(_)) => {
                (self.prune, self.pruned_until, self.poll_at) =
                    (None, now + PRUNE_PAUSE, Some(now));
            }
            (call, Err(error)) => self.failed(&call, error, now),
        }
    }

    fn failed(&mut self, call: &StoreCall, error: StoreError, now: Instant) {
        if matches!(call, StoreCall::Poll) {
            self.poll_at = Some(now);
        }
        // Newer replicas go on, and will take over what this one can no longer renew.
        if matches!(error, StoreError::NewerSchema { .. }) {
            let held = self.claims.held.iter().filter(|(_, held)| held.status != LeaseStatus::Lost);
            let tokens = Vec::from_iter(held.map(|(&token, _)| token));
            tokens.into_iter().for_each(|token| self.lose(token, LeaseStatus::Lost, now));
        }
        self.failures = self.failures.saturating_add(1);
        let pause = RECOVERY.draw_delay(self.failures, &mut self.random);
        self.resume_at = now + pause.min(self.setup.rules.lease / 4);
        if self.failures == 1 {
            self.publish(Event::new(
                EventKind::StoreFailed(JobError::new(error).0),
                None,
                None,
                None,
            ));
        }
    }

    fn transaction_applied(
        &mut self,
        transaction: &Transaction,
        mut applied: Applied,
        (slot, pools, began, stale): (CallSlot, Vec<usize>, Instant, &Stale),
        now: Instant,
    ) {
        self.clock.learn(applied.now, Some(began), now);
        if self.claims.held.is_empty() && self.renew_at <= began {
            self.renew_at = began + transaction.rules.lease / 3;
        }
        self.inbox.applied(&transaction.ops, &applied, &mut self.random, now);
        for ((_, op), answer) in transaction.ops.iter().zip(applied.answers.drain(..)) {
            self.op_answered(op, answer, (applied.now, now));
        }
        self.commands.extend(events_of(&applied).map(Command::Publish));
        for ((pool, want), claimed) in
            pools.into_iter().zip(&transaction.wants).zip(std::mem::take(&mut applied.claimed))
        {
            self.claimers[pool].receive((slot, want), &claimed, &applied, (began, now));
            let start_by = self.claimers[pool].start_by(slot, now, began + transaction.rules.lease);
            self.accept(claimed.claims, stale, start_by, now);
            self.locks_names = applied.has_budgets;
        }
        for queue in applied.opened.iter().filter(|_| transaction.keeps_openings) {
            self.keep_untold(&queue.name);
        }
        applied.announcements().for_each(|news| self.hear(news, now));
        if transaction.ops.iter().any(|(_, op)| matches!(op, Op::End { .. })) {
            self.claimers.iter_mut().for_each(|claimer| claimer.try_again());
            // Without a poll, nothing else would find that there is now a job to forget.
            if self.prune.is_none() && self.poll_at.is_none() {
                self.poll_at = Some(now);
            }
        }
    }

    fn keep_untold(&mut self, name: &Arc<str>) {
        if let Some(&(pool, _)) = self.setup.handlers.get(&**name) {
            self.claimers[pool].keep_untold(name);
        }
    }

    fn polled(&mut self, outlook: Outlook, began: Instant, now: Instant) {
        self.clock.learn(outlook.now, Some(began), now);
        self.poll_at = self.poll_at.or(self.setup.poll.map(|poll| now + poll));
        self.claimers.iter_mut().for_each(|claimer| claimer.open_all());
        if outlook.has_messages {
            self.inbox.pass_by(now, 0);
        }
        if self.setup.poll.is_some() {
            self.claims.check(now);
        }
        let due = |at: Micros| (self.pruned_until.max(self.clock.instant_of(at)), at);
        // A finished job is hidden once its time is up, so deleting it is not worth waking the store.
        let is_quiet = self.setup.poll.is_some_and(is_long_poll);
        self.prune = outlook.forget_at.filter(|&at| !is_quiet || at <= outlook.now).map(due);
        outlook.queues.into_iter().for_each(|(queue, head)| self.hear_of(queue, head));
        // A name without a handler is reported again only if its jobs have gone in between.
        self.unknown.retain(|_, is_heard| *is_heard);
    }
}
