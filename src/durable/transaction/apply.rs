//! Deciding a transaction: many changes, to rows that are each decoded about once.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use fastrand::Rng;
use foldhash::{HashMap, HashMapExt};

use super::{
    applied::{Applied, Claimed},
    op::{Answer, Op, Transaction},
    write::Write,
};
use crate::{
    durable::{
        claim::{Budgets, GroupId, Snapshot},
        error::StoreError,
        format::{Filter, JobKey, Micros, QueueId, Row, Stage, storable},
        model::{
            Acted, Allowance, Claim, DecodedJob, Effect, LeaseStatus, cancel, delete, put, remove,
            resolve_failure,
        },
    },
    engine::CancelOutcome,
    job::Action,
    observe::EventKind,
};

/// How long a job that this build cannot read is left, before any replica looks at it again.
const UNREADABLE_PAUSE: Duration = Duration::from_secs(10);

/// One job in a transaction. A repeating one stays decoded while its runs are renewed and ended.
struct Draft<'a> {
    key: &'a JobKey,
    old: Option<&'a Row>,
    /// Stale while `decoded` is there. It is `None` for as long as `old` will do.
    row: Option<Option<Row>>,
    decoded: Option<Box<DecodedJob>>,
    by_caller: bool,
    had_a_turn: bool,
}

impl Draft<'_> {
    fn row(&self) -> Option<&Row> {
        self.row.as_ref().map_or(self.old, Option::as_ref)
    }
}

struct Decider<'a> {
    transaction: &'a Transaction,
    lacks: Option<&'a str>,
    now: Micros,
    random: Rng,
    budgets: Budgets,
    may_try: bool,
    /// The keys of the jobs that each group's turn has dealt with.
    handled: HashMap<GroupId, Vec<Arc<str>>>,
    applied: Applied,
}

fn group_of(key: &JobKey, row: &Row) -> Option<GroupId> {
    Some(GroupId { name: key.name.clone(), group: row.group.clone()?, priority: row.priority })
}

/// What is published of an action that has changed its job.
fn event_of(op: &Op, answer: &Answer) -> Option<EventKind> {
    let action = match (op, answer) {
        (Op::Retire { .. }, Answer::Found(true)) => return Some(EventKind::Retired),
        (Op::Act(action, _), Answer::Acted(effect)) if effect.acted() == Acted::Changed => *action,
        (Op::Cancel, Answer::Cancelled(it)) if *it != CancelOutcome::Gone => Action::Cancel,
        (Op::Delete, Answer::Found(true)) => Action::Delete,
        (Op::Retry, Answer::Found(true)) => Action::Retry,
        (Op::Dismiss, Answer::Found(true)) => Action::Dismiss,
        _ => return None,
    };
    Some(EventKind::Acted { action, group: None })
}

impl Transaction {
    /// Decides everything. New rows are in key order, so that transactions do not deadlock.
    pub(crate) fn apply<'a>(&'a self, snapshot: &'a mut Snapshot) -> (Vec<Write<'a>>, Applied) {
        self.is_decided.store(true, Ordering::Relaxed);
        let (budgets, snapshot) = (std::mem::take(&mut snapshot.budgets), &*snapshot);
        let mut decider = Decider {
            transaction: self,
            lacks: snapshot.lacks.as_deref(),
            now: snapshot.now,
            random: Rng::with_seed(snapshot.seed),
            budgets,
            may_try: self.may_try,
            handled: HashMap::default(),
            applied: Applied { now: snapshot.now, ..Applied::default() },
        };
        let most = self.ops.len() + snapshot.due.iter().map(Vec::len).sum::<usize>();
        let (mut drafts, mut positions) = (Vec::with_capacity(most), HashMap::with_capacity(most));
        let mut find = |drafts: &mut Vec<Draft<'a>>, key: &'a JobKey, old| {
            *positions.entry(key).or_insert_with(|| {
                drafts.push(Draft {
                    key,
                    old,
                    row: None,
                    decoded: None,
                    by_caller: false,
                    had_a_turn: false,
                });
                drafts.len() - 1
            })
        };
        for (key, op) in &self.ops {
            let at = (!snapshot.busy.contains(key))
                .then(|| find(&mut drafts, key, snapshot.rows.get(key)));
            let answer = at.map_or(Ok(Answer::Busy), |at| {
                let answer = decider.change(&mut drafts[at], op);
                decider.put_away(&mut drafts[at]);
                answer
            });
            let event = answer.as_ref().ok().and_then(|answer| event_of(op, answer));
            decider.applied.acted.extend(event.map(|kind| (key.clone(), kind)));
            decider.applied.answers.push(answer.unwrap_or_else(Answer::Refused));
        }
        // A busy row's op may be the renewal that keeps its lease from being taken.
        let is_free = |key: &&JobKey| !snapshot.busy.contains(*key);
        for key in snapshot.lapsed.iter().filter(is_free) {
            let at = find(&mut drafts, key, snapshot.rows.get(key));
            decider.claim(&mut drafts[at], 0);
        }
        for (want, due) in self.wants.iter().zip(&snapshot.due) {
            let mut claimed =
                Claimed { claims: Vec::with_capacity(due.len()), ..Claimed::default() };
            for (key, row) in due.iter().filter(|(key, _)| is_free(&key)) {
                let room @ 1.. = want.room - claimed.claims.len() else { break };
                let at = find(&mut drafts, key, Some(row));
                claimed.claims.extend(decider.claim(&mut drafts[at], room));
                decider.put_away(&mut drafts[at]);
                claimed.rows += 1;
            }
            let is_wanted =
                |of: &GroupId| want.queues.iter().any(|(queue, _)| queue.name == of.name);
            claimed.rows +=
                snapshot.turns.iter().filter(|turn| turn.dealt == 0 && is_wanted(&turn.of)).count();
            decider.applied.claimed.push(claimed);
        }
        decider.settle(snapshot);
        let mut writes = Vec::from_iter(drafts.into_iter().filter_map(|it| decider.finish(it)));
        if writes.iter().any(|write| write.old.is_none()) {
            writes.sort_by_cached_key(|write| write.key);
        }
        (writes, decider.applied)
    }
}

impl Decider<'_> {
    fn row<'d>(&mut self, draft: &'d mut Draft<'_>) -> &'d mut Option<Row> {
        self.encode(draft);
        draft.row.get_or_insert_with(|| draft.old.cloned())
    }

    fn encode(&mut self, draft: &mut Draft<'_>) {
        if let Some(mut job) = draft.decoded.take() {
            self.applied.history.extend(job.history.drain(..).map(|it| (draft.key.clone(), it)));
            if job.has_freed_a_limit {
                self.applied.opened.insert(draft.key.name.clone());
                if let Some(group) = group_of(draft.key, &job.row) {
                    self.applied.freed.insert(group.clone());
                    self.needs_turn(group, self.now);
                }
            }
            draft.row = Some(job.encode(self.now, &self.transaction.rules));
        }
    }

    /// Encodes a job while it is in the processor's cache, unless decoding it again would cost much.
    fn put_away(&mut self, draft: &mut Draft<'_>) {
        if draft.decoded.as_ref().is_some_and(|job| !job.spec.repeats()) {
            self.encode(draft);
        }
    }

    fn job<'d>(
        &mut self,
        draft: &'d mut Draft<'_>,
    ) -> Result<Option<&'d mut DecodedJob>, StoreError> {
        if let (None, Some(row)) = (&draft.decoded, draft.row()) {
            draft.decoded = Some(Box::new(DecodedJob::decode(row, self.random.fork())?));
        }
        Ok(draft.decoded.as_deref_mut())
    }

    fn change(&mut self, draft: &mut Draft<'_>, op: &Op) -> Result<Answer, StoreError> {
        let (now, rules, random) = (self.now, &self.transaction.rules, self.random.fork());
        let is_format_2 = op.group().is_some() || matches!(op, Op::Act(Action::Pause, _));
        if let Some(lacks) = self.lacks.filter(|_| is_format_2) {
            return Err(StoreError::NotMigrated(lacks.into()));
        }
        draft.by_caller |= op.token().is_none();
        let lease = |status: Option<_>| Answer::Lease(status.unwrap_or(LeaseStatus::Lost));
        Ok(match *op {
            Op::Put(ref definition, mode) => {
                let key = draft.key;
                let row = self.row(draft).as_ref();
                if let Some((row, stored)) =
                    row.and_then(|it| Some((it, definition.has_stored(it)?)))
                {
                    self.announce_again(key, row);
                    return Ok(Answer::Stored(stored));
                }
                let (stored, job) = put(self.row(draft).as_ref(), definition, mode, now, random)?;
                draft.decoded = job.map(Box::new);
                Answer::Stored(stored)
            }
            Op::Cancel => Answer::Cancelled(cancel(self.row(draft), now, random)),
            Op::Delete => Answer::Found(delete(self.row(draft), now, random)),
            Op::Retry | Op::Dismiss => {
                let resolve = |job| resolve_failure(job, matches!(op, Op::Retry), now);
                Answer::Found(self.job(draft)?.is_some_and(resolve))
            }
            Op::Act(action, filter) => Answer::Acted(self.act(draft, action, filter)?),
            Op::Retire { revision } => {
                Answer::Found(self.job(draft)?.is_some_and(|job| job.retire(revision)))
            }
            Op::FollowCorrection => {
                let key = draft.key;
                let Some(job) = self.job(draft)? else { return Ok(Answer::Found(false)) };
                job.follow_correction(now, rules)?;
                // Its group's turn may be in the future too, with other jobs behind it.
                group_of(key, &job.row).into_iter().for_each(|group| self.needs_turn(group, now));
                Answer::Found(true)
            }
            Op::Note { token, ref notes } => {
                lease(self.job(draft)?.map(|job| job.note(token, notes)))
            }
            Op::Renew { token, begins } => {
                lease(self.job(draft)?.map(|job| job.renew(token, begins, now, rules)))
            }
            Op::End { token, ref ending, timing } => {
                lease(self.job(draft)?.map(|job| job.end(token, ending, timing, (now, rules))))
            }
        })
    }

    fn act(
        &mut self,
        draft: &mut Draft<'_>,
        action: Action,
        filter: Filter,
    ) -> Result<Effect, StoreError> {
        let (now, random) = (self.now, self.random.fork());
        let slot = self.row(draft);
        if !slot.as_ref().is_some_and(|row| row.visible(now) && row.matches(filter)) {
            return Ok(Acted::NotFound.into());
        }
        match action {
            Action::Cancel | Action::Delete => Ok(remove(slot, action, now, random)),
            _ => self.job(draft)?.expect("it has a row").act(action, now),
        }
    }

    /// Takes over the leases that have run out, and claims up to `room` runs if the budgets allow.
    fn claim(&mut self, draft: &mut Draft<'_>, room: usize) -> Vec<Claim> {
        let (key, now, random) = (draft.key, self.now, self.random.fork());
        let Transaction { rules, held, .. } = self.transaction;
        draft.had_a_turn = true;
        self.encode(draft);
        let Some(row) = draft.row() else { return Vec::new() };
        let pauses = self.budgets.pauses(&key.name, row.group.as_ref());
        let mut budgets = self.budgets.of_job(&key.name, row.group.as_ref());
        let bounds = budgets.iter().flatten().flatten();
        let runs = bounds
            .clone()
            .map(|it| it.unspent(now))
            .fold(budgets.as_ref().map_or(0, |_| room), usize::min);
        let is_limited = bounds.into_iter().any(|it| it.limit.concurrency.is_some());
        if let Some(group) = group_of(key, row).filter(|_| runs > 0) {
            self.handled.entry(group).or_default().push(key.key.clone());
        }
        let allowance = Allowance { runs, is_limited, may_try: &mut self.may_try };
        let claimed = DecodedJob::decode(row, random).map(Box::new).and_then(|mut job| {
            job.pauses = pauses;
            job.keep(held, now, rules);
            job.take_over(now, rules);
            let claims = if runs > 0 { job.claim(key, allowance, now, rules)? } else { Vec::new() };
            Ok((job, claims))
        });
        match claimed {
            Ok((job, claims)) => {
                budgets
                    .iter_mut()
                    .flatten()
                    .flatten()
                    .for_each(|budget| budget.spent += claims.len());
                draft.decoded = Some(job);
                claims
            }
            Err(error) => {
                let row = self.row(draft).as_mut().expect("it has a row");
                for at in [&mut row.wake_at, &mut row.ready_at]
                    .into_iter()
                    .flatten()
                    .filter(|at| **at <= now)
                {
                    *at = now.plus(UNREADABLE_PAUSE);
                }
                row.error = Some(storable(&error.to_string()));
                self.applied.unreadable.push((key.clone(), error));
                Vec::new()
            }
        }
    }

    /// Says what follows from what has been spent: the groups' next turns, and the names' limits.
    fn settle(&mut self, snapshot: &Snapshot) {
        self.applied.has_budgets = !self.budgets.open.is_empty();
        for turn in &snapshot.turns {
            let handled = self.handled.get(&turn.of).map_or(&[][..], Vec::as_slice);
            self.applied.turns.extend(turn.next(
                handled,
                &self.budgets.open[&turn.of.scope()],
                self.now,
            ));
        }
        for (scope, budget) in self.budgets.open.iter().filter(|(scope, _)| scope.group.is_none()) {
            let named = |at: Option<Micros>| scope.name.clone().zip(at);
            self.applied
                .rates
                .extend(named(budget.next_rate_at(self.now).filter(|_| budget.spent > 0)));
            self.applied.held.extend(named(budget.held_until(self.now)));
        }
    }

    /// This replica's runner has not heard of a commit whose answer was lost.
    fn announce_again(&mut self, key: &JobKey, row: &Row) {
        let queue = QueueId { priority: row.priority, name: key.name.clone(), of_groups: false };
        row.wake_at.into_iter().for_each(|at| self.is_sooner(queue.clone(), at));
        if let Some((group, at)) = group_of(key, row).zip(row.ready_at) {
            self.needs_turn(group, at);
        }
    }

    fn is_sooner(&mut self, queue: QueueId, at: Micros) {
        let earliest = self.applied.sooner.entry(queue).or_insert(at);
        *earliest = at.min(*earliest);
    }

    /// However long its job has been due, a group joins the back of the line.
    fn needs_turn(&mut self, group: GroupId, at: Micros) {
        let at = at.max(self.now);
        self.is_sooner(group.queue(), at);
        let earliest = self.applied.ready.entry(group).or_insert(at);
        *earliest = at.min(*earliest);
    }

    fn finish<'a>(&mut self, mut draft: Draft<'a>) -> Option<Write<'a>> {
        let (key, old, mut new) = (draft.key, draft.old, self.row(&mut draft).take());
        let place = |row: &Row| group_of(key, row).zip(row.ready_at);
        let moved = |now: &_| draft.had_a_turn || old.and_then(place).as_ref() != Some(now);
        if let Some((group, at)) = new.as_ref().and_then(place).filter(moved) {
            self.needs_turn(group, at);
        }
        if old == new.as_ref() {
            return None;
        }
        if draft.by_caller && old.is_some_and(|row| row.stage == Stage::Running) {
            self.applied.changed.push(key.clone());
        }
        // A success outlives the row that held it.
        let is_replaced =
            |old: &&Row| new.as_ref().is_none_or(|new| new.generation != old.generation);
        if let Some(old) = old.filter(|old| old.stage == Stage::Finished).filter(is_replaced) {
            self.applied.history.extend(old.success().map(|record| (key.clone(), record)));
        }
        if let Some(new) = &mut new {
            new.payload
                .take_if(|payload| old.is_some_and(|it| it.payload.as_ref() == Some(payload)));
            let was = old.filter(|old| old.priority == new.priority).and_then(|old| old.wake_at);
            if let Some(at) = new.wake_at.filter(|&at| was.is_none_or(|was| at < was)) {
                self.is_sooner(
                    QueueId { priority: new.priority, name: key.name.clone(), of_groups: false },
                    at,
                );
            }
        }
        Some(Write { key, old, new })
    }
}
