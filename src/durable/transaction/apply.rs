//! Deciding a transaction: many changes, to rows that are each decoded about once.

use std::{sync::atomic::Ordering, time::Duration};

use fastrand::Rng;
use foldhash::{HashMap, HashMapExt};

use super::{
    applied::{Applied, Claimed},
    draft::{Decider, Draft, group_of},
    op::{Answer, Transaction},
    write::{Write, Writes},
};
use crate::durable::{
    claim::Snapshot,
    format::{JobKey, MOST_WEIGHT, Micros, QueueId, storable},
    model::{Allowance, Claim, DecodedJob},
};

/// How long a job that this build cannot read is left, before any replica looks at it again.
const UNREADABLE_PAUSE: Duration = Duration::from_secs(10);

/// A replica that reads a queue this much later is taken to see what the transaction has written.
const COMMITTING: Duration = Duration::from_secs(1);

impl Transaction {
    /// Decides everything: first the messages, then the ops, then the claims.
    pub(crate) fn apply<'a>(&'a self, snapshot: &'a mut Snapshot) -> (Vec<Write<'a>>, Applied) {
        self.is_decided.store(true, Ordering::Relaxed);
        let (budgets, snapshot) = (std::mem::take(&mut snapshot.budgets), &*snapshot);
        let mut decider = Decider {
            transaction: self,
            snapshot,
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
        // A completion was checked against the job's row, so it comes before the messages that the row did not show.
        let (completions, others): (Vec<_>, Vec<_>) =
            snapshot.messages.iter().partition(|it| it.is_completion());
        for message in completions.into_iter().chain(others) {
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
        // What the claims have saved is read after they are made, and is bounded here.
        let mut saved_bytes = 0;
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
                if saved_bytes >= MOST_WEIGHT {
                    claimed.is_heavy = true;
                    break;
                }
                let at = find(&mut drafts, key, Some(row));
                let claims = decider.claim(&mut drafts[at], room);
                saved_bytes += claims.iter().map(|it| it.saved_bytes).sum::<usize>();
                claimed.claims.extend(claims);
                decider.put_away(&mut drafts[at]);
                claimed.rows += 1;
            }
            decider.applied.claimed.push(claimed);
        }
        decider.settle();
        drafts.into_iter().for_each(|draft| decider.finish(draft));
        decider.drop_old_news();
        let (writes, history) = decider.writes.into_list();
        (writes, Applied { history, messages: snapshot.messages.len(), ..decider.applied })
    }
}

impl<'a> Decider<'a> {
    /// Takes over the leases that have run out, and claims up to `room` runs if the budgets allow.
    fn claim(&mut self, draft: &mut Draft<'a>, room: usize) -> Vec<Claim> {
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
    fn settle(&mut self) {
        self.applied.has_budgets = !self.budgets.open.is_empty();
        for turn in &self.snapshot.turns {
            self.applied.has_inbox_work |= turn.awaits_inbox();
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
}
