//! A job while a transaction decides on it, and the writes that it comes to.

use std::sync::Arc;

use fastrand::Rng;
use foldhash::HashMap;

use super::{applied::Applied, op::Transaction, write::Writes};
use crate::durable::{
    claim::{Budgets, GroupId, Snapshot},
    error::StoreError,
    format::{JobKey, MessageBody, Micros, QueueId, Row, Stage, StoredSignal},
    model::{DecodedJob, SentSignal, SideEffect, abandon, set_aside},
};

/// One job in a transaction. A repeating one stays decoded while its runs are renewed and ended.
pub(super) struct Draft<'a> {
    pub(super) key: &'a JobKey,
    pub(super) old: Option<&'a Row>,
    /// `None` while it is the same as `old`, and `Some(None)` if it is deleted. It is out of date while
    /// `decoded` is set.
    row: Option<Option<Row>>,
    pub(super) decoded: Option<Box<DecodedJob>>,
    /// The signals that the job has been sent in this transaction.
    pub(super) signals: Vec<StoredSignal>,
    /// The job that was there has been set aside under another key.
    has_moved: bool,
    /// A caller or a message has asked for a change, and not only the holder of a lease.
    pub(super) by_caller: bool,
    /// A claim has looked at it.
    pub(super) was_offered: bool,
}

impl<'a> Draft<'a> {
    pub(super) fn new(key: &'a JobKey, old: Option<&'a Row>) -> Self {
        let (row, decoded, signals, has_moved, by_caller, was_offered) = Default::default();
        Draft { key, old, row, decoded, signals, has_moved, by_caller, was_offered }
    }

    pub(super) fn row(&self) -> Option<&Row> {
        self.row.as_ref().map_or(self.old, Option::as_ref)
    }
}

pub(super) struct Decider<'a> {
    pub(super) transaction: &'a Transaction,
    pub(super) snapshot: &'a Snapshot,
    pub(super) now: Micros,
    pub(super) random: Rng,
    pub(super) budgets: Budgets,
    pub(super) may_try: bool,
    /// The keys of the jobs that each group's turn has dealt with.
    pub(super) handled: HashMap<GroupId, Vec<Arc<str>>>,
    pub(super) writes: Writes<'a>,
    pub(super) applied: Applied,
}

pub(super) fn group_of(key: &JobKey, row: &Row) -> Option<GroupId> {
    Some(GroupId { name: key.name.clone(), group: row.group.clone()?, priority: row.priority })
}

impl<'a> Decider<'a> {
    pub(super) fn row<'d>(&mut self, draft: &'d mut Draft<'a>) -> &'d mut Option<Row> {
        self.encode(draft);
        draft.row.get_or_insert_with(|| draft.old.cloned())
    }

    pub(super) fn encode(&mut self, draft: &mut Draft<'a>) {
        let (key, rules) = (draft.key, &self.transaction.rules);
        while let Some(mut job) = draft.decoded.take() {
            self.writes.history.extend(job.history.drain(..).map(|it| (key.clone(), it)));
            self.follow(draft, job.row.id, job.take_effects(key, rules));
            if job.has_freed_a_limit {
                self.open(key, &job.row);
            }
            let remember = rules.of_name(&key.name).remember.unwrap_or(rules.remember);
            let (successor, paused_at) = (job.take_successor(), job.row.paused_at);
            draft.row = Some(job.encode(self.now, remember));
            match successor.map(|it| it.begin(draft.row(), self.now, self.random.fork())) {
                Some(Ok(mut next)) => {
                    next.row.paused_at = paused_at;
                    self.replace(draft, next, true);
                }
                Some(Err(error)) => self.applied.faults.push((key.clone(), error)),
                None => {}
            }
        }
    }

    /// An attempt of this job has freed a slot under a limit.
    fn open(&mut self, key: &JobKey, row: &Row) {
        let (name, group) = (key.name.clone(), group_of(key, row));
        self.applied.opened.insert(QueueId {
            name,
            priority: row.priority,
            of_groups: group.is_some(),
        });
        if let Some(group) = group {
            self.writes.freed.insert(group.clone());
            self.ensure_turn(group, self.now);
        }
    }

    /// Puts a new job in the place of the one that has the key, which must be encoded. If the call `coalesces`,
    /// a failure that has gathered items is set aside.
    pub(super) fn replace(&mut self, draft: &mut Draft<'a>, new: DecodedJob, coalesces: bool) {
        let (key, old) = (draft.key, draft.old.filter(|_| coalesces));
        let aside = draft.row().filter(|row| row.id.is_some()).and_then(|row| set_aside(key, row));
        if let Some((old, (new_key, row))) = old.zip(aside) {
            let key_aside = JobKey { name: key.name.clone(), key: new_key.clone() };
            self.writes.signals.extend(draft.signals.drain(..).map(|it| (key_aside.clone(), it)));
            self.writes.change_job(key, Some(old), Some(row));
            self.writes.renamed.push((key, new_key));
            draft.has_moved = true;
        } else {
            self.abandon(draft, draft.row().map(|row| (row.id, abandon(row))));
        }
        draft.decoded = Some(Box::new(new));
    }

    /// The job with this id has gone, with these effects.
    pub(super) fn abandon(
        &mut self,
        draft: &mut Draft<'a>,
        gone: Option<(Option<i64>, Vec<SideEffect>)>,
    ) {
        gone.into_iter().for_each(|(id, effects)| self.follow(draft, id, effects));
        draft.signals.clear();
    }

    /// Turns a job's effects into writes. One that has no id yet has nothing in other tables.
    pub(super) fn follow(
        &mut self,
        draft: &mut Draft<'a>,
        id: Option<i64>,
        effects: Vec<SideEffect>,
    ) {
        for effect in effects {
            match (effect, id) {
                (SideEffect::SaveStep(run, name, value), Some(id)) => {
                    self.writes.save_step((id, run), name, value);
                }
                (SideEffect::DeleteSteps(run), Some(id)) => self.writes.delete_steps((id, run)),
                (SideEffect::TakeSignals(numbers), Some(id)) => {
                    self.writes.taken_signals.extend(numbers.into_iter().map(|it| (id, it)));
                }
                (
                    SideEffect::SaveStep(..)
                    | SideEffect::DeleteSteps(_)
                    | SideEffect::TakeSignals(_),
                    None,
                ) => {}
                (SideEffect::AddSignal(signal), _) => draft.signals.push(signal),
                (SideEffect::DropTopic(topic), _) => {
                    draft.signals.retain(|it| it.topic != topic);
                    self.writes.dropped_topics.extend(id.zip(Some(topic)));
                }
                (SideEffect::ReturnSignals, _) => {
                    self.writes.returned_signals.extend(id.zip(Some(draft.key)));
                    self.return_new_signals(draft);
                    self.applied.has_inbox_work = true;
                }
                (SideEffect::Send(job, body), _) => self.send(job, body),
                (SideEffect::Overflow(full), _) => {
                    let (job, body) = full.overflow(draft.key, self.random.u64(..));
                    self.send(job, body);
                }
                (SideEffect::AnnounceEnd, _) => self.applied.ended.push(draft.key.clone()),
            }
        }
    }

    fn return_new_signals(&mut self, draft: &mut Draft<'a>) {
        for StoredSignal { topic, id, payload, .. } in std::mem::take(&mut draft.signals) {
            let signal = SentSignal { topic, id, payload };
            self.send(draft.key.clone(), signal.to_message(MessageBody::UNRECEIVED));
        }
    }

    fn send(&mut self, job: JobKey, body: MessageBody) {
        self.writes.sent.push((job, body));
        self.applied.has_inbox_work = true;
    }

    /// Encodes a job while it is in the processor's cache, unless decoding it again would cost much.
    pub(super) fn put_away(&mut self, draft: &mut Draft<'a>) {
        if draft.decoded.as_ref().is_some_and(|job| !job.spec.repeats()) {
            self.encode(draft);
        }
    }

    pub(super) fn job<'d>(
        &mut self,
        draft: &'d mut Draft<'a>,
    ) -> Result<Option<&'d mut DecodedJob>, StoreError> {
        if let (None, Some(row)) = (&draft.decoded, draft.row()) {
            draft.decoded = Some(Box::new(DecodedJob::decode(row, self.random.fork())?));
        }
        Ok(draft.decoded.as_deref_mut())
    }

    pub(super) fn is_sooner(&mut self, queue: QueueId, at: Micros) {
        let earliest = self.applied.sooner.entry(queue).or_insert(at);
        *earliest = at.min(*earliest);
    }

    /// However long its job has been due, a group joins the back of the queue of turns.
    pub(super) fn needs_turn(&mut self, group: GroupId, at: Micros) {
        let at = at.max(self.now);
        self.is_sooner(group.queue(), at);
        self.ensure_turn(group, at);
    }

    pub(super) fn ensure_turn(&mut self, group: GroupId, at: Micros) {
        let earliest = self.writes.needed_turns.entry(group).or_insert(at);
        *earliest = at.min(*earliest);
    }

    pub(super) fn finish(&mut self, mut draft: Draft<'a>) {
        let (key, new) = (draft.key, self.row(&mut draft).take());
        let old = draft.old.filter(|_| !draft.has_moved);
        self.writes.signals.extend(draft.signals.drain(..).map(|signal| (key.clone(), signal)));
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
