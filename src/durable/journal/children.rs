//! Starting children, and receiving their endings.

use std::{collections::BTreeSet, sync::Arc};

use super::record::{Journal, Progressed, halted};
use crate::{
    durable::{
        format::{
            ChildBatch, ChildEnding, JobEnd, JobKey, MessageBody, MessageDetails, OWN_MARK,
            ParentLink, StepStage, key_stem,
        },
        model::StepNote,
        sizes::{MAX_CHILDREN, MAX_OPEN_CHILDREN, MAX_OPEN_STARTS, MAX_PENDING_BYTES},
    },
    job::JobResult,
};

/// What the pending signals of a batch come to.
pub(super) struct PendingEndings {
    /// How many of the signals to take.
    pub(super) signals: usize,
    /// The first ending of each child among those, unless one has been received before.
    pub(super) new: Vec<ChildEnding>,
    /// How many more children must end.
    pub(super) missing: usize,
}

impl Journal {
    fn to_child(&self, batch: &ChildBatch, index: u32, body: MessageBody) -> (JobKey, MessageBody) {
        let (job, aside) = self.job.clone();
        let link = ParentLink { job, topic: batch.topic.clone(), index, aside, is_told: false };
        (
            batch.child(index),
            body.with(&MessageDetails { parent: Some(link), ..MessageDetails::default() }),
        )
    }

    /// Whether nothing has been recorded for a step.
    pub(crate) fn is_new(&self, name: &str) -> Progressed<bool> {
        Progressed::Done(!self.steps.contains_key(name))
    }

    /// Starts children, given their name and the message that stores each. Those count only
    /// if the step is new. `nonce` is a random number.
    pub(crate) fn start(
        &mut self,
        name: &Arc<str>,
        (nonce, is_detached): (u64, bool),
        (job_name, bodies): (&str, Vec<MessageBody>),
    ) -> JobResult<Progressed<ChildBatch>> {
        match self.steps.get(name).map(|step| &step.state) {
            Some(StepStage::Started(batch)) => return Ok(Progressed::Done(batch.clone())),
            Some(_) => return Err(Journal::unreadable(name, "it did not start children")),
            None => {}
        }
        // Once a later step has begun, no retry reopens a wait for children that have failed.
        let is_received = |topic: &Arc<str>, count: &mut u32| {
            self.endings.get(topic).is_some_and(|known| known.len() == *count as usize)
        };
        let closes =
            Vec::from_iter(self.open_batches.extract_if(is_received).map(|(topic, _)| topic));
        let open: usize = self.open_batches.values().map(|&count| count as usize).sum();
        let payloads = bodies.iter().flat_map(|it| &it.payload).map(String::len);
        if bodies.len() > MAX_CHILDREN || payloads.sum::<usize>() > MAX_PENDING_BYTES {
            let why = format!(
                "a step starts at most {MAX_CHILDREN} children, with {MAX_PENDING_BYTES} bytes of payloads"
            );
            return Err(halted(name, why));
        } else if self.open_batches.len() >= MAX_OPEN_STARTS
            || open + bodies.len() > MAX_OPEN_CHILDREN
        {
            let why = format!(
                "a run has at most {MAX_OPEN_CHILDREN} children that it has not awaited, from at most \
                 {MAX_OPEN_STARTS} steps: start many with start_all"
            );
            return Err(halted(name, why));
        }
        let batch = ChildBatch {
            topic: format!("{OWN_MARK}{nonce:016x}").into(),
            name: job_name.into(),
            prefix: format!("{}/{name}/{nonce:016x}/", key_stem(&self.job.0.key)).into(),
            count: bodies.len() as u32,
            is_detached,
        };
        self.open_batches.extend((batch.count > 0).then(|| (batch.topic.clone(), batch.count)));
        let messages = (0..).zip(bodies).map(|(index, body)| self.to_child(&batch, index, body));
        let (messages, step) = (messages.collect(), self.step_in(name, StepStage::Started(batch)));
        Ok(Progressed::Save(StepNote { messages, closes, ..self.write(name, step) }.into()))
    }

    /// Gathers what the steps that were loaded have received.
    pub(super) fn collect_endings(&mut self) {
        for (topic, endings) in self.steps.values().flat_map(|step| &step.endings) {
            let known = self.endings.entry(topic.clone()).or_default();
            known.extend(endings.iter().map(|ChildEnding(index, end)| (*index, end.clone())));
        }
        let open = self.steps.values().filter_map(|step| match &step.state {
            StepStage::Started(batch) if !self.is_settled(batch) => {
                Some((batch.topic.clone(), batch.count))
            }
            _ => None,
        });
        self.open_batches = open.collect();
    }

    fn received(&self, batch: &ChildBatch) -> usize {
        self.endings.get(&batch.topic).map_or(0, |known| known.len())
    }

    /// Whether every child's ending has been received, and none could be retried.
    pub(super) fn is_settled(&self, batch: &ChildBatch) -> bool {
        let mut ends = self.endings.get(&batch.topic).into_iter().flat_map(|it| it.values());
        self.received(batch) == batch.count as usize
            && !ends.any(|it| matches!(it, JobEnd::Failed(_)))
    }

    /// For a wait for `all` of a batch, or else for the next of it.
    pub(super) fn pending_endings(
        &self,
        batch: &ChildBatch,
        all: bool,
    ) -> serde_json::Result<PendingEndings> {
        let (left, known) =
            (batch.count as usize - self.received(batch), self.endings.get(&batch.topic));
        let mut pending = PendingEndings {
            signals: 0,
            new: Vec::new(),
            missing: if all { left } else { left.min(1) },
        };
        let mut seen = BTreeSet::new();
        for signal in self.signals.get(&batch.topic).into_iter().flatten() {
            if pending.missing == 0 {
                break;
            }
            let ending: ChildEnding = serde_json::from_str(&signal.payload)?;
            pending.signals += 1;
            if !known.is_some_and(|it| it.contains_key(&ending.0)) && seen.insert(ending.0) {
                pending.new.push(ending);
                pending.missing -= 1;
            }
        }
        Ok(pending)
    }

    /// The messages that retry these children of a batch, but for those that have ended again already.
    pub(super) fn retry_children(
        &self,
        batch: &ChildBatch,
        children: &[(Arc<str>, u32)],
    ) -> Vec<(JobKey, MessageBody)> {
        let pending = self.pending_endings(batch, true).map(|it| it.new).unwrap_or_default();
        let ended = BTreeSet::from_iter(pending.iter().map(|ending| ending.0));
        let own = children
            .iter()
            .filter(|(topic, index)| *topic == batch.topic && !ended.contains(index));
        own.map(|&(_, index)| {
            self.to_child(batch, index, MessageBody::of(MessageBody::RETRY_CHILD))
        })
        .collect()
    }
}
