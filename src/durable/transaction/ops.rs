//! Applying one message or one op to its job.

use super::{
    draft::{Decider, Draft, group_of},
    op::{Answer, Op},
};
use crate::{
    durable::{
        error::StoreError,
        format::{
            CompletedStep, Filter, JobEnd, JobKey, Json, Message, Micros, ParentLink, QueueId,
            Record, Row, RunOutcome, Stage, storable,
        },
        model::{
            Acted, Definition, Effect, LeaseStatus, MessageCall, Mode, SentSignal, Stored, abandon,
            end_of, put, remove,
        },
    },
    job::Action,
    observe::EventKind,
};

/// What is published of an op that has changed its job.
fn event_of(op: &Op, answer: &Answer) -> Option<EventKind> {
    let has_changed = matches!(answer, Answer::Acted(effect) if effect.acted() == Acted::Changed);
    match op {
        Op::Retire { .. } if *answer == Answer::Done(true) => Some(EventKind::Retired),
        &(Op::Act(action, _) | Op::ActAsPlanned(action, ..)) if has_changed => {
            Some(EventKind::Acted { action, group: None })
        }
        Op::ReplacePayload(_) if has_changed => Some(EventKind::PayloadReplaced),
        _ => None,
    }
}

impl<'a> Decider<'a> {
    pub(super) fn receive(&mut self, draft: &mut Draft<'a>, message: &Message) {
        let answer = message.request(self.random.i64(..)).and_then(|call| {
            let made_at = call.made_at(message, draft.old, self.now);
            self.obey(draft, call, made_at).map_err(|it| it.to_string())
        });
        if let Err(reason) = answer {
            self.writes.refused.push((message.id, storable(&reason)));
            self.applied.faults.push((message.job.clone(), StoreError::MessageRefused(reason)));
        }
        self.writes.read_messages.push(message.id);
    }

    /// Signals and endings leave their job decoded, since thousands can come for one.
    fn obey(
        &mut self,
        draft: &mut Draft<'a>,
        call: MessageCall,
        at: Micros,
    ) -> Result<(), StoreError> {
        let now = self.now;
        match call {
            MessageCall::Put(definition, mode) => {
                _ = self.answer(draft, &Op::Put(definition.into(), mode), at)?
            }
            MessageCall::Cancel => {
                _ = self.answer(draft, &Op::Act(Action::Cancel, Filter::All), at)?
            }
            MessageCall::Signal(signal) => _ = self.signal(draft, &signal)?,
            MessageCall::ChildEnded(topic, ending, parent) => {
                if !self.job(draft)?.is_some_and(|job| job.child_ended(&topic, &ending, now)) {
                    self.follow(
                        draft,
                        None,
                        Vec::from_iter(parent.and_then(|it| it.tell_aside(ending.1))),
                    );
                }
            }
            MessageCall::Complete(step, output) => self.complete(draft, &step, &output)?,
            MessageCall::RetryChild(parent) => self.retry_child(draft, &parent),
        }
        Ok(())
    }

    pub(super) fn answer(
        &mut self,
        draft: &mut Draft<'a>,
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
        draft: &mut Draft<'a>,
        op: &Op,
        now: Micros,
    ) -> Result<Answer, StoreError> {
        let rules = &self.transaction.rules;
        // These leave a running attempt as it is, so its replica need not hear of them.
        let spares = matches!(op, Op::ApplyMessages | Op::Signal(_) | Op::Await);
        draft.by_caller |=
            op.token().is_none() && !spares && !matches!(op, Op::Put(_, Mode::Coalesce(_)));
        let lease = |status: Option<_>| Answer::Lease(status.unwrap_or(LeaseStatus::Lost));
        Ok(match *op {
            Op::Put(ref definition, mode) => {
                Answer::Stored(self.put(draft, definition, mode, now)?)
            }
            Op::ApplyMessages => Answer::Done(true),
            Op::Act(action, filter) => Answer::Acted(self.act(draft, action, filter, now)?),
            Op::ActAsPlanned(action, filter, generation) => {
                let is_same =
                    self.row(draft).as_ref().is_some_and(|row| row.generation == generation);
                Answer::Acted(if is_same {
                    self.act(draft, action, filter, now)?
                } else {
                    Acted::NotFound.into()
                })
            }
            Op::ReplacePayload(ref payload) => {
                let is_there = self.row(draft).as_ref().is_some_and(|row| row.visible(now));
                let job = self.job(draft)?.filter(|_| is_there);
                Answer::Acted(
                    job.map_or(Acted::NotFound.into(), |job| job.replace_payload(payload, now)),
                )
            }
            Op::Signal(ref signal) => Answer::Done(self.signal(draft, signal)?),
            Op::Await => {
                let key = draft.key;
                let row = self.row(draft).as_ref().filter(|row| end_of(row, None).is_none());
                // A claim may pass the job by while this has it locked.
                row.filter(|row| !row.has_lease()).inspect(|row| self.announce_again(key, row));
                let goes_on = row.is_some();
                Answer::Done(goes_on && self.job(draft)?.map(|job| job.mark_awaited()).is_some())
            }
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
                lease(self.job(draft)?.map(|job| job.note(token, notes, now)))
            }
            Op::Renew { token, begins } => {
                lease(self.job(draft)?.map(|job| job.renew(token, begins, now, rules)))
            }
            Op::End { token, ref ending, timing } => {
                lease(self.job(draft)?.map(|job| job.end(token, ending, timing, now)))
            }
        })
    }

    fn put(
        &mut self,
        draft: &mut Draft<'a>,
        definition: &Definition,
        mode: Mode,
        now: Micros,
    ) -> Result<Stored, StoreError> {
        let (key, random) = (draft.key, self.random.fork());
        let row = self.row(draft).as_ref();
        if let Some((row, stored)) = row.and_then(|it| Some((it, definition.has_stored(it)?))) {
            // The answer to its first commit was lost, so this replica's runner has not heard of the job.
            self.announce_again(key, row);
            return Ok(stored);
        }
        let generation = row.map(|row| row.generation);
        match put(row, definition, mode, now, random)? {
            (stored, Some(job)) if Some(job.row.generation) != generation => {
                self.replace(draft, job, matches!(mode, Mode::Coalesce(_)));
                Ok(stored)
            }
            (stored, job) => {
                draft.decoded = job.map(Box::new);
                Ok(stored)
            }
        }
    }

    fn act(
        &mut self,
        draft: &mut Draft<'a>,
        action: Action,
        filter: Filter,
        now: Micros,
    ) -> Result<Effect, StoreError> {
        let (key, random, slot) = (draft.key, self.random.fork(), self.row(draft));
        let Some(row) = slot.as_ref().filter(|row| row.visible(now) && row.matches(filter)) else {
            return Ok(Acted::NotFound.into());
        };
        if !matches!(action, Action::Cancel | Action::Delete) {
            return self.job(draft)?.expect("it has a row").act(action, now);
        }
        // The end of an attempt records that its job was cancelled. Without one, this does.
        let is_unrecorded =
            !row.has_lease() && !matches!(row.stage, Stage::Finished | Stage::Failed);
        let due = row.next_at.unwrap_or(now);
        let (gone, effect) = ((row.id, abandon(row)), remove(slot, action, random));
        if effect.acted() == Acted::Changed {
            self.abandon(draft, Some(gone));
            let record = Record::not_run(RunOutcome::Cancelled, due, 1, self.now);
            self.writes.history.extend(is_unrecorded.then(|| (key.clone(), record)));
        }
        Ok(effect)
    }

    /// Returns false for a signal that the job has had before.
    fn signal(&mut self, draft: &mut Draft<'a>, signal: &SentSignal) -> Result<bool, StoreError> {
        if let Some(id) = &signal.id {
            let job = self.row(draft).as_ref().and_then(|row| row.id);
            let is_known = |job| {
                self.snapshot.known_signals.contains(&(job, signal.topic.clone(), id.clone()))
            };
            if job.is_some_and(is_known)
                || draft.signals.iter().any(|it| (&it.topic, &it.id) == (&signal.topic, &signal.id))
            {
                return Ok(false);
            }
        }
        let now = self.now;
        self.job(draft)?.ok_or(StoreError::NoRecipient)?.signal(signal, now).map(|()| true)
    }

    fn complete(
        &mut self,
        draft: &mut Draft<'a>,
        step: &CompletedStep,
        output: &Json,
    ) -> Result<(), StoreError> {
        let now = self.now;
        let job =
            self.job(draft)?.filter(|job| step.job_id.is_none_or(|id| job.row.id == Some(id)));
        if !job.is_some_and(|job| job.complete(step, output, now)) {
            // Its run went while the application's transaction was committing.
            step.job_id.into_iter().for_each(|id| self.writes.delete_steps((id, step.run)));
        }
        self.put_away(draft);
        Ok(())
    }

    fn retry_child(&mut self, draft: &mut Draft<'a>, parent: &ParentLink) {
        let now = self.now;
        if !self.job(draft).ok().flatten().is_some_and(|job| job.retry_for(parent, now)) {
            // The parent keeps a child's first ending, so this counts only if it has been sent none.
            self.follow(draft, None, vec![parent.tell(JobEnd::Cancelled)]);
        }
    }

    /// Tells the replicas when the job is due, though that has not changed.
    fn announce_again(&mut self, key: &JobKey, row: &Row) {
        let queue = QueueId { priority: row.priority, name: key.name.clone(), of_groups: false };
        row.wake_at.into_iter().for_each(|at| self.is_sooner(queue.clone(), at));
        if let Some((group, at)) = group_of(key, row).zip(row.ready_at) {
            self.needs_turn(group, at);
        }
    }
}
