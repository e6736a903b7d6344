//! A job's signals, its parent and its children.
//!
//! - A signal is kept until a run takes it. If its job goes or finishes first, it is returned.
//! - A child sends its parent one ending, however it ends, and one more for each retry of its failure.
//! - A run that goes without having succeeded cancels its children, but for those that are detached.

use std::sync::Arc;

use super::{change::SideEffect, job::DecodedJob};
use crate::{
    durable::{
        error::StoreError,
        format::{
            ChildEnding, JobEnd, Json, MessageBody, MessageDetails, Micros, OWN_MARK, ParentLink,
            Progress, Row, RunKey, Stage, StoredRun, StoredSignal, TakenSignals, Ties, check_label,
            to_json,
        },
        sizes::{MAX_PAYLOAD, MAX_PENDING_BYTES, MAX_SIGNALS},
    },
    schedule::Overlap,
};

/// A signal as its sender gave it, checked.
#[derive(Debug, Clone)]
pub(crate) struct SentSignal {
    pub(crate) topic: Arc<str>,
    pub(crate) id: Option<Arc<str>>,
    pub(crate) payload: Arc<str>,
}

impl SentSignal {
    pub(crate) fn new(name: &str, id: Option<&str>, payload: &str) -> Result<Self, StoreError> {
        check_label(name, "its name").map_err(StoreError::Signal)?;
        id.map_or(Ok(()), |id| check_label(id, "its id")).map_err(StoreError::Signal)?;
        if payload.len() > MAX_PAYLOAD {
            return Err(StoreError::PayloadTooLarge(payload.len()));
        }
        Json::parse(payload).map_err(|cause| StoreError::Payload(cause.to_string()))?;
        Ok(SentSignal { topic: name.into(), id: id.map(Into::into), payload: payload.into() })
    }

    pub(crate) fn to_message(&self, action: &str) -> MessageBody {
        MessageBody {
            signal: Some(self.topic.to_string()),
            signal_id: self.id.as_deref().map(Into::into),
            payload: Some(self.payload.to_string()),
            ..MessageBody::of(action)
        }
    }
}

impl ParentLink {
    pub(crate) fn tell(&self, end: JobEnd) -> SideEffect {
        let payload = to_json(&ChildEnding(self.index, end)).into();
        let signal = SentSignal { topic: self.topic.clone(), id: None, payload };
        let mut body = signal.to_message(MessageBody::CHILD_ENDED);
        if self.aside.is_some() {
            body = body
                .with(&MessageDetails { parent: Some(self.clone()), ..MessageDetails::default() });
        }
        SideEffect::Send(self.job.clone(), body)
    }

    /// For a parent that is no longer under its key.
    pub(crate) fn tell_aside(mut self, end: JobEnd) -> Option<SideEffect> {
        self.job.key = self.aside.take()?;
        Some(self.tell(end))
    }
}

impl Ties {
    /// How many signals that users have sent are pending.
    pub(crate) fn signals(&self) -> usize {
        let of_users = self.pending.iter().filter(|(topic, _)| !topic.starts_with(OWN_MARK));
        of_users.map(|(_, &(count, _))| count as usize).sum()
    }

    pub(crate) fn pending_bytes(&self) -> usize {
        self.pending.values().map(|&(_, bytes)| bytes).sum()
    }

    /// Lets go of the children of the runs that are no longer there.
    fn release_children(
        &mut self,
        is_there: impl Fn(RunKey) -> bool,
        effects: &mut Vec<SideEffect>,
    ) {
        for (_, batch) in self.children.extract_if(.., |(run, _)| !is_there(*run)) {
            let cancel =
                |index| SideEffect::Send(batch.child(index), MessageBody::of(MessageBody::CANCEL));
            effects.extend((0..batch.count).filter(|_| !batch.is_detached).map(cancel));
            effects.extend(
                self.pending.remove(&batch.topic).map(|_| SideEffect::DropTopic(batch.topic)),
            );
        }
    }

    /// For a job that will never run again.
    fn release(&mut self, effects: &mut Vec<SideEffect>) {
        self.release_children(|_| false, effects);
        if !std::mem::take(&mut self.pending).is_empty() {
            effects.push(SideEffect::ReturnSignals);
        }
        if let Some(parent) = self.parent.as_mut().filter(|it| !it.is_told) {
            parent.is_told = true;
            effects.push(parent.tell(JobEnd::Cancelled));
        }
        effects.extend(std::mem::take(&mut self.is_awaited).then_some(SideEffect::AnnounceEnd));
    }
}

/// What follows when a job is removed, or another takes its place.
pub(crate) fn abandon(row: &Row) -> Vec<SideEffect> {
    let (progress, mut effects) = (Progress::parse(row.progress.as_deref()), Vec::new());
    progress.into_iter().flat_map(|it| it.ties).for_each(|mut ties| ties.release(&mut effects));
    effects
}

impl DecodedJob {
    /// Keeps a user's signal.
    pub(crate) fn signal(&mut self, signal: &SentSignal, now: Micros) -> Result<(), StoreError> {
        let refuse = |why: String| Err(StoreError::Signal(why));
        let ties = self.progress.ties.as_deref();
        if matches!(self.stage(), Stage::Finished | Stage::Cancelled) {
            return Err(StoreError::NoRecipient);
        } else if self.spec.overlap() == Overlap::Allow {
            return refuse("its job allows overlap, so two runs could both receive it".into());
        } else if ties.is_some_and(|it| it.signals() >= MAX_SIGNALS) {
            return refuse(format!("its job has {MAX_SIGNALS} that it has not received"));
        } else if !self.has_room_for(&signal.payload) {
            return refuse(format!(
                "its job has {MAX_PENDING_BYTES} bytes that it has not received"
            ));
        }
        self.keep_signal(signal.clone(), now);
        Ok(())
    }

    /// Keeps the ending of a child, and returns true, if a run still wants it. That is never refused, since the run
    /// waits for it.
    pub(crate) fn child_ended(
        &mut self,
        topic: &Arc<str>,
        ending: &ChildEnding,
        now: Micros,
    ) -> bool {
        let mut batches = self.progress.ties.iter().flat_map(|ties| &ties.children);
        if !batches.any(|(_, batch)| batch.topic == *topic) {
            return false;
        }
        let mut payload = to_json(ending);
        if !self.has_room_for(&payload) {
            payload = to_json(&ChildEnding(ending.0, JobEnd::LeftOut));
        }
        self.keep_signal(
            SentSignal { topic: topic.clone(), id: None, payload: payload.into() },
            now,
        );
        true
    }

    fn has_room_for(&self, payload: &str) -> bool {
        let pending = self.progress.ties.as_ref().map_or(0, |it| it.pending_bytes());
        pending + payload.len() <= MAX_PENDING_BYTES
    }

    fn keep_signal(&mut self, SentSignal { topic, id, payload }: SentSignal, now: Micros) {
        let ties = self.progress.ties_mut();
        let (count, bytes) = ties.pending.entry(topic.clone()).or_default();
        (*count, *bytes, ties.last_signal) =
            (*count + 1, *bytes + payload.len(), ties.last_signal + 1);
        let number = ties.last_signal;
        self.effects.push(SideEffect::AddSignal(StoredSignal { number, topic, id, payload }));
        self.wake_if_signalled(now);
    }

    pub(super) fn take_signals(&mut self, TakenSignals { topic, numbers, bytes }: &TakenSignals) {
        let pending = &mut self.progress.ties_mut().pending;
        let (count, all) = pending.remove(topic).unwrap_or_default();
        if let count @ 1.. = count.saturating_sub(numbers.len() as u32) {
            pending.insert(topic.clone(), (count, all.saturating_sub(*bytes)));
        }
        self.effects.push(SideEffect::TakeSignals(numbers.clone()));
    }

    /// Has each run that waits go on, if it has the signals for that.
    pub(super) fn wake_if_signalled(&mut self, now: Micros) {
        let Some(ties) = &self.progress.ties else { return };
        for run in &mut self.progress.runs {
            let has = |(topic, needed): (&Arc<str>, &u32)| {
                ties.pending.get(topic).is_some_and(|(count, _)| count >= needed)
            };
            if run.awaits.take_if(|it| it.topics.iter().any(has)).is_some() {
                run.retry_at = run.retry_at.min(Some(now));
            }
        }
    }

    /// A run has received all that it wants of these children.
    pub(super) fn close_batch(&mut self, topic: &Arc<str>) {
        let ties = self.progress.ties_mut();
        ties.children.retain(|(_, batch)| batch.topic != *topic);
        self.effects
            .extend(ties.pending.remove(topic).map(|_| SideEffect::DropTopic(topic.clone())));
    }

    pub(super) fn tell_parent(&mut self, end: impl FnOnce() -> JobEnd) {
        if let Some(parent) = self.progress.ties.as_mut().and_then(|ties| ties.parent.as_mut()) {
            parent.is_told = true;
            self.effects.push(parent.tell(end()));
        }
    }

    /// Retries the job for its parent, if it has failed. Returns whether it will send another ending.
    pub(crate) fn retry_for(&mut self, parent: &ParentLink, now: Micros) -> bool {
        let own = self.progress.ties.as_ref().and_then(|ties| ties.parent.as_ref());
        match own.filter(|own| own.topic == parent.topic) {
            Some(own) => !own.is_told || self.resolve_failure(true, now),
            None => false,
        }
    }

    /// Has the job's end announced.
    pub(crate) fn mark_awaited(&mut self) {
        self.progress.ties_mut().is_awaited = true;
    }

    /// Acts on the runs that have gone since the job was decoded.
    pub(super) fn settle_ties(&mut self) {
        let Some(mut ties) = self.progress.ties.take() else { return };
        let is_own = |run: &&StoredRun| run.generation == self.row.generation;
        let kept = self.progress.failed.iter().map(|kept| &kept.run);
        let runs = self.progress.runs.iter().filter(is_own).chain(kept);
        ties.release_children(|run| runs.clone().any(|it| it.key() == run), &mut self.effects);
        if self.stage() == Stage::Finished {
            ties.release(&mut self.effects);
        } else if self.has_ended_a_run && std::mem::take(&mut ties.is_awaited) {
            self.effects.push(SideEffect::AnnounceEnd);
        }
        self.progress.ties = Some(ties).filter(|ties| **ties != Ties::default());
    }
}
