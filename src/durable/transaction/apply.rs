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
    write::{Write, Writes},
};
use crate::{
    durable::{
        claim::{Budgets, GroupId, Snapshot},
        error::StoreError,
        format::{Filter, JobKey, Message, Micros, QueueId, Row, Stage, storable},
        model::{
            Acted, Allowance, Claim, DecodedJob, Effect, LeaseStatus, MessageCall, put, remove,
        },
    },
    job::Action,
    observe::EventKind,
};

/// How long a job that this build cannot read is left, before any replica looks at it again.
const UNREADABLE_PAUSE: Duration = Duration::from_secs(10);

/// A replica that reads a queue this much later is taken to see what the transaction has written.
const COMMITTING: Duration = Duration::from_secs(1);

/// One job in a transaction. A repeating one stays decoded while its runs are renewed and ended.
struct Draft<'a> {
    key: &'a JobKey,
    old: Option<&'a Row>,
    /// `None` while it is the same as `old`, and `Some(None)` if it is deleted. It is out of date while
    /// `decoded` is set.
    row: Option<Option<Row>>,
    decoded: Option<Box<DecodedJob>>,
    /// A caller or a message has asked for a change, and not only the holder of a lease.
    by_caller: bool,
    /// A claim has looked at it.
    was_offered: bool,
}

impl<'a> Draft<'a> {
    fn new(key: &'a JobKey, old: Option<&'a Row>) -> Self {
        Draft { key, old, row: None, decoded: None, by_caller: false, was_offered: false }
    }

    fn row(&self) -> Option<&Row> {
        self.row.as_ref().map_or(self.old, Option::as_ref)
    }
}

struct Decider<'a> {
    transaction: &'a Transaction,
    now: Micros,
    random: Rng,
    budgets: Budgets,
    may_try: bool,
    /// The keys of the jobs that each group's turn has dealt with.
    handled: HashMap<GroupId, Vec<Arc<str>>>,
    writes: Writes<'a>,
    applied: Applied,
}

fn group_of(key: &JobKey, row: &Row) -> Option<GroupId> {
    Some(GroupId { name: key.name.clone(), group: row.group.clone()?, priority: row.priority })
}

/// What is published of an action that has changed its job.
fn event_of(op: &Op, answer: &Answer) -> Option<EventKind> {
    match (op, answer) {
        (Op::Retire { .. }, Answer::Done(true)) => Some(EventKind::Retired),
        (&Op::Act(action, _), Answer::Acted(effect)) if effect.acted() == Acted::Changed => {
            Some(EventKind::Acted { action, group: None })
        }
        _ => None,
    }
}

impl Transaction {
    /// Decides everything: first the messages, then the ops, then the claims.
    pub(crate) fn apply<'a>(&'a self, snapshot: &'a mut Snapshot) -> (Vec<Write<'a>>, Applied) {
        self.is_decided.store(true, Ordering::Relaxed);
        let (budgets, snapshot) = (std::mem::take(&mut snapshot.budgets), &*snapshot);
        let mut decider = Decider {
            transaction: self,
            now: snapshot.now,
            random: Rng::with_seed(snapshot.seed),
            budgets,
            may_try: self.may_try,
            handled: HashMap::default(),
            writes: Writes::default(),
            applied: Applied { now: snapshot.now, ..Applied::default() },
        };
        let most = self.ops.len() + snapshot.chosen.iter().map(|it| it.jobs.len()).sum::<usize>();
        let (mut drafts, mut positions) = (Vec::with_capacity(most), HashMap::with_capacity(most));
        let mut find = |drafts: &mut Vec<Draft<'a>>, key: &'a JobKey, old| {
            *positions.entry(key).or_insert_with(|| {
                drafts.push(Draft::new(key, old));
                drafts.len() - 1
            })
        };
        for message in &snapshot.messages {
            let at = find(&mut drafts, &message.job, snapshot.rows.get(&message.job));
            decider.receive(&mut drafts[at], message);
        }
        for (key, op) in &self.ops {
            let is_left_over =
                decider.applied.left_over > 0 || snapshot.cut_at.as_ref() == Some(key);
            decider.applied.left_over += usize::from(is_left_over);
            let at = (!is_left_over && !snapshot.busy.contains(key))
                .then(|| find(&mut drafts, key, snapshot.rows.get(key)));
            let answer =
                at.map_or(Ok(Answer::Busy), |at| decider.answer(&mut drafts[at], op, snapshot.now));
            decider.applied.answers.push(answer.unwrap_or_else(Answer::Refused));
        }
        // Busy jobs are skipped, since an op that could not be applied may be the renewal of that very lease.
        let is_free = |key: &&JobKey| !snapshot.busy.contains(*key);
        for key in snapshot.lapsed.iter().filter(is_free) {
            let at = find(&mut drafts, key, snapshot.rows.get(key));
            decider.claim(&mut drafts[at], 0);
        }
        for (want, chosen) in self.wants.iter().zip(&snapshot.chosen) {
            let mut claimed = Claimed {
                claims: Vec::with_capacity(chosen.jobs.len()),
                rows: chosen.unused_turns,
                reached: chosen.reached,
                idle: chosen.idle,
                is_heavy: chosen.is_heavy,
                heads: Vec::new(),
            };
            for (key, row) in chosen.jobs.iter().filter(|(key, _)| is_free(&key)) {
                let room @ 1.. = want.room - claimed.claims.len() else { break };
                let at = find(&mut drafts, key, Some(row));
                claimed.claims.extend(decider.claim(&mut drafts[at], room));
                decider.put_away(&mut drafts[at]);
                claimed.rows += 1;
            }
            decider.applied.claimed.push(claimed);
        }
        decider.settle(snapshot);
        drafts.into_iter().for_each(|draft| decider.finish(draft));
        decider.drop_old_news();
        let (writes, history) = decider.writes.into_list();
        (writes, Applied { history, messages: snapshot.messages.len(), ..decider.applied })
    }
}

impl<'a> Decider<'a> {
    fn row<'d>(&mut self, draft: &'d mut Draft<'_>) -> &'d mut Option<Row> {
        self.encode(draft);
        draft.row.get_or_insert_with(|| draft.old.cloned())
    }

    fn encode(&mut self, draft: &mut Draft<'_>) {
        if let Some(mut job) = draft.decoded.take() {
            self.writes.history.extend(job.history.drain(..).map(|it| (draft.key.clone(), it)));
            if let Some(id) = job.row.id {
                let changes = job.step_changes().into_iter();
                self.writes.steps.extend(changes.map(|(run, checkpoint)| ((id, run), checkpoint)));
            }
            if job.has_freed_a_limit {
                let (name, group) = (draft.key.name.clone(), group_of(draft.key, &job.row));
                let queue =
                    QueueId { name, priority: job.row.priority, of_groups: group.is_some() };
                self.applied.opened.insert(queue);
                if let Some(group) = group {
                    self.writes.freed.insert(group.clone());
                    self.ensure_turn(group, self.now);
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

    fn receive(&mut self, draft: &mut Draft<'_>, message: &Message) {
        let answer = message.request(self.random.i64(..)).and_then(|call| {
            let made_at = call.made_at(message, draft.old, self.now);
            let op = match call {
                MessageCall::Put(definition, mode) => Op::Put(definition.into(), mode),
                MessageCall::Cancel => Op::Act(Action::Cancel, Filter::All),
            };
            self.answer(draft, &op, made_at).map_err(|it| it.to_string())
        });
        if let Err(reason) = answer {
            self.writes.refused.push((message.id, storable(&reason)));
            self.applied.faults.push((message.job.clone(), StoreError::MessageRefused(reason)));
        }
        self.writes.read_messages.push(message.id);
    }

    fn answer(
        &mut self,
        draft: &mut Draft<'_>,
        op: &Op,
        now: Micros,
    ) -> Result<Answer, StoreError> {
        let answer = self.change(draft, op, now);
        self.put_away(draft);
        let event = answer.as_ref().ok().and_then(|answer| event_of(op, answer));
        self.applied.acted.extend(event.map(|kind| (draft.key.clone(), kind)));
        answer
    }

    fn change(
        &mut self,
        draft: &mut Draft<'_>,
        op: &Op,
        now: Micros,
    ) -> Result<Answer, StoreError> {
        let (rules, random) = (&self.transaction.rules, self.random.fork());
        draft.by_caller |= op.token().is_none() && !matches!(op, Op::ApplyMessages);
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
            Op::ApplyMessages => Answer::Done(true),
            Op::Act(action, filter) => Answer::Acted(self.act(draft, action, filter, now)?),
            Op::Retire { revision } => {
                Answer::Done(self.job(draft)?.is_some_and(|job| job.retire(revision)))
            }
            Op::FollowCorrection => {
                let key = draft.key;
                let Some(job) = self.job(draft)? else { return Ok(Answer::Done(false)) };
                job.follow_correction(now, rules)?;
                // Its group's turn may be in the future too, with other jobs behind it.
                group_of(key, &job.row).into_iter().for_each(|group| self.needs_turn(group, now));
                Answer::Done(true)
            }
            Op::Note { token, ref notes } => {
                lease(self.job(draft)?.map(|job| job.note(token, notes)))
            }
            Op::Renew { token, begins } => {
                lease(self.job(draft)?.map(|job| job.renew(token, begins, now, rules)))
            }
            Op::End { token, ref ending, timing } => {
                lease(self.job(draft)?.map(|job| job.end(token, ending, timing, now)))
            }
        })
    }

    fn act(
        &mut self,
        draft: &mut Draft<'_>,
        action: Action,
        filter: Filter,
        now: Micros,
    ) -> Result<Effect, StoreError> {
        let (random, slot) = (self.random.fork(), self.row(draft));
        if !slot.as_ref().is_some_and(|row| row.visible(now) && row.matches(filter)) {
            return Ok(Acted::NotFound.into());
        }
        match action {
            Action::Cancel | Action::Delete => Ok(remove(slot, action, random)),
            _ => self.job(draft)?.expect("it has a row").act(action, now),
        }
    }

    /// Takes over the leases that have run out, and claims up to `room` runs if the budgets allow.
    fn claim(&mut self, draft: &mut Draft<'_>, room: usize) -> Vec<Claim> {
        let (key, now, random) = (draft.key, self.now, self.random.fork());
        let Transaction { rules, held, .. } = self.transaction;
        draft.was_offered = true;
        self.encode(draft);
        // A message may have taken the job out of the group whose turn brought it.
        let group = draft.row().and_then(|row| group_of(key, row));
        if let Some(left) =
            draft.old.and_then(|old| group_of(key, old)).filter(|old| Some(old) != group.as_ref())
        {
            self.handled.entry(left).or_default().push(key.key.clone());
        }
        let Some(row) = draft.row() else { return Vec::new() };
        let pauses = self.budgets.pauses(&key.name, row.group.as_ref());
        let mut budgets = self.budgets.of_job(&key.name, row.group.as_ref());
        let bounds = budgets.iter().flatten().flatten();
        let runs = bounds
            .clone()
            .map(|it| it.unspent(now))
            .fold(budgets.as_ref().map_or(0, |_| room), usize::min);
        let is_limited = bounds.into_iter().any(|it| it.limit.concurrency.is_some());
        if let Some(group) = group.filter(|_| runs > 0) {
            self.handled.entry(group).or_default().push(key.key.clone());
        }
        let mut is_first = false;
        let allowance = Allowance { runs, is_limited, may_try: &mut self.may_try };
        let claimed = DecodedJob::decode(row, random).map(Box::new).and_then(|mut job| {
            job.pauses = pauses;
            job.keep(held, now, rules);
            job.take_over(now, rules);
            is_first |= job.has_freed_a_limit;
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
                // A run that was taken over has had its wait, and gets the slot that it has freed.
                if let Some(group) =
                    group_of(key, &job.row).filter(|_| is_first && claims.is_empty())
                {
                    self.is_sooner(group.queue(), Micros(0));
                    self.ensure_turn(group, Micros(0));
                }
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
                self.applied.faults.push((key.clone(), error));
                Vec::new()
            }
        }
    }

    /// Says what follows from what has been spent: the groups' next turns, and the names' limits.
    fn settle(&mut self, snapshot: &Snapshot) {
        self.applied.has_budgets = !self.budgets.open.is_empty();
        for turn in &snapshot.turns {
            let handled = self.handled.get(&turn.of).map_or(&[][..], Vec::as_slice);
            self.writes.turns.extend(turn.next(
                handled,
                &self.budgets.open[&turn.of.scope()],
                self.now,
            ));
        }
        for (scope, budget) in self.budgets.open.iter().filter(|(scope, _)| scope.group.is_none()) {
            let stored = self.budgets.controls.get(scope).and_then(|it| it.debt);
            let debt = budget.debt(self.now).filter(|&debt| Some(debt) != stored);
            self.writes.rates.extend(scope.name.clone().zip(debt));
            self.applied.blocked.extend(scope.name.clone().zip(budget.blocked_until(self.now)));
        }
    }

    /// A claim in a group puts the end of each lease in the name's queue of jobs. If the replicas will look at
    /// that queue sooner anyway, announcing it would only wake them all.
    fn drop_old_news(&mut self) {
        let names = self.transaction.wants.iter().flat_map(|want| &want.names);
        for wanted in names.filter(|it| it.turns_from.is_some()) {
            let queue =
                QueueId { name: wanted.name.clone(), priority: wanted.priority, of_groups: false };
            let soon_enough = |at: Micros| self.now.plus(COMMITTING)..=at;
            if let Some((announced, &at)) = wanted.announced.zip(self.applied.sooner.get(&queue))
                && soon_enough(at).contains(&announced)
            {
                self.applied.sooner.remove(&queue);
            }
        }
    }

    /// The call was sent again after the answer to its commit was lost, so this replica's runner has not
    /// heard of the job.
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

    /// However long its job has been due, a group joins the back of the queue of turns.
    fn needs_turn(&mut self, group: GroupId, at: Micros) {
        let at = at.max(self.now);
        self.is_sooner(group.queue(), at);
        self.ensure_turn(group, at);
    }

    fn ensure_turn(&mut self, group: GroupId, at: Micros) {
        let earliest = self.writes.needed_turns.entry(group).or_insert(at);
        *earliest = at.min(*earliest);
    }

    fn finish(&mut self, mut draft: Draft<'a>) {
        let (key, old, new) = (draft.key, draft.old, self.row(&mut draft).take());
        let place = |row: &Row| group_of(key, row).zip(row.ready_at);
        let moved = |now: &_| draft.was_offered || old.and_then(place).as_ref() != Some(now);
        if let Some((group, at)) = new.as_ref().and_then(place).filter(moved) {
            self.needs_turn(group, at);
        }
        if old == new.as_ref() {
            return;
        }
        if draft.by_caller && old.is_some_and(|row| row.stage == Stage::Running) {
            self.applied.changed.push(key.clone());
        }
        if let Some(new) = &new {
            let was = old.filter(|old| old.priority == new.priority).and_then(|old| old.wake_at);
            if let Some(at) = new.wake_at.filter(|&at| was.is_none_or(|was| at < was)) {
                self.is_sooner(
                    QueueId { priority: new.priority, name: key.name.clone(), of_groups: false },
                    at,
                );
            }
        }
        self.writes.change_job(key, old, new);
    }
}
