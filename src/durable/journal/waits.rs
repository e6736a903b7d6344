//! Steps that wait: for a time, for a signal, for children, or for the first of these.

use std::sync::Arc;

use super::{
    children::PendingEndings,
    record::{Journal, NeededSignals, Parked, Progressed, halted},
    suspension::UnreadSignal,
};
use crate::{
    durable::{
        format::{
            ChildBatch, ChildEnding, JobEnd, Json, Micros, Moment, StepStage, StoredSignal,
            TakenSignals,
        },
        model::StepNote,
        sizes::MAX_PENDING_BYTES,
    },
    job::{JobError, JobFailureKind, JobResult},
};

/// One thing that a wait is for.
#[derive(Debug, Clone)]
pub(crate) enum WaitSource {
    /// `check` says whether a payload decodes.
    Signal { topic: Arc<str>, check: fn(&str) -> serde_json::Result<()> },
    /// For `all` of them, or else for the next that has not been received.
    Children { batch: ChildBatch, all: bool },
}

impl WaitSource {
    fn topic(&self) -> &Arc<str> {
        match self {
            WaitSource::Signal { topic, .. } => topic,
            WaitSource::Children { batch, .. } => &batch.topic,
        }
    }
}

/// How a wait has ended. The number is that of its source.
#[derive(Debug)]
pub(crate) enum Waited {
    Elapsed,
    Signal(usize, Json),
    /// All in the order of their indexes, or the next, or none if there is no next.
    Children(usize, Vec<ChildEnding>),
}

impl Journal {
    /// `until` is the wait's timeout, or with no sources the end of a sleep. It counts only when it is first
    /// recorded, and so does an error in it. `now` is a time that the store's clock has reached.
    pub(crate) fn wait(
        &mut self,
        (name, has_turn): (&Arc<str>, bool),
        sources: &[WaitSource],
        until: Result<Option<Moment>, &str>,
        now: Micros,
    ) -> JobResult<Progressed<Waited>> {
        let (is_timed, until) = (until != Ok(None), until.map_err(|why| halted(name, why)));
        let save = |note: StepNote| Ok(Progressed::Save(note.into()));
        let stored = match self.steps.get(name).map(|step| (&step.state, step.due())) {
            Some((StepStage::Waiting { .. }, due)) => Some(due),
            Some(_) => return self.recorded(name, sources).map(Progressed::Done),
            None => None,
        };
        if let Some(children) = self.reopened.remove(name) {
            let mut note = self.begin_wait(name, sources, until?);
            for source in sources {
                if let WaitSource::Children { batch, .. } = source {
                    note.messages.extend(self.retry_children(batch, &children));
                }
            }
            return save(note);
        }
        let topics = match self.first_ready(name, sources)? {
            Ok(_) if !has_turn => return Ok(Progressed::AwaitTurn),
            Ok((source, pending)) => return save(self.take(name, source, pending)?),
            Err(topics) => topics,
        };
        // A deploy may have given the wait a timeout, or taken that away.
        let Some(due) = stored.filter(|due| due.is_some() == is_timed) else {
            return save(self.begin_wait(name, sources, until?));
        };
        let is_sleep = sources.is_empty();
        if self.is_due(name, due, is_sleep) || is_sleep && due.is_some_and(|due| due <= now) {
            if !has_turn {
                return Ok(Progressed::AwaitTurn);
            }
            let step =
                self.step_in(name, if is_sleep { StepStage::Slept } else { StepStage::TimedOut });
            return save(self.write(name, step));
        }
        Ok(Progressed::Park(Parked {
            until: due,
            topics,
            can_hurry: is_sleep,
            ..Parked::default()
        }))
    }

    fn begin_wait(
        &mut self,
        name: &Arc<str>,
        sources: &[WaitSource],
        until: Option<Moment>,
    ) -> StepNote {
        let topics = sources.iter().map(|source| source.topic().clone()).collect();
        let step = self.step_in(name, StepStage::Waiting { until, topics });
        self.write(name, step)
    }

    fn recorded(&self, name: &str, sources: &[WaitSource]) -> JobResult<Waited> {
        let step = &self.steps[name];
        let (topic, signal) = match &step.state {
            StepStage::Slept | StepStage::TimedOut => return Ok(Waited::Elapsed),
            StepStage::Received { topic, signal } => (topic, signal),
            _ => return Err(Journal::unreadable(name, "it was not a wait")),
        };
        let Some(index) = sources.iter().position(|source| source.topic() == topic) else {
            return Err(Journal::unreadable(
                name,
                "it has received something that it no longer waits for",
            ));
        };
        Ok(match (signal, &sources[index]) {
            (Some((payload,)), _) => Waited::Signal(index, payload.clone()),
            (None, WaitSource::Children { all: true, .. }) => {
                let known = self.endings.get(topic).into_iter().flatten();
                Waited::Children(
                    index,
                    known.map(|(&child, end)| ChildEnding(child, end.clone())).collect(),
                )
            }
            (None, _) => {
                Waited::Children(index, step.endings.get(topic).cloned().unwrap_or_default())
            }
        })
    }

    /// The source that was ready first. If none is, says what would make each ready.
    fn first_ready<'a>(
        &self,
        name: &Arc<str>,
        sources: &'a [WaitSource],
    ) -> JobResult<Result<(&'a WaitSource, PendingEndings), NeededSignals>> {
        let (mut ready, mut needed) = (Vec::new(), Vec::new());
        for source in sources {
            let signals = self.signals.get(source.topic());
            let count = signals.map_or(0, |it| it.len());
            let pending = match source {
                WaitSource::Signal { .. } => PendingEndings {
                    signals: count.min(1),
                    new: Vec::new(),
                    missing: 1 - count.min(1),
                },
                WaitSource::Children { batch, all } => {
                    self.pending_endings(batch, *all).map_err(|it| Journal::unreadable(name, it))?
                }
            };
            let last = signals.zip(pending.signals.checked_sub(1)).map(|(all, at)| all[at].number);
            match pending.missing {
                0 => ready.push((last, source, pending)),
                missing => needed.push((source.topic().clone(), (count + missing) as u32)),
            }
        }
        let first = ready.into_iter().min_by_key(|(last, ..)| *last);
        Ok(first.map(|(_, source, pending)| (source, pending)).ok_or(needed))
    }

    fn take(
        &mut self,
        name: &Arc<str>,
        source: &WaitSource,
        pending: PendingEndings,
    ) -> JobResult<StepNote> {
        if pending.new.iter().any(|ending| ending.1 == JobEnd::LeftOut) {
            let why = format!(
                "the results of children that have not been received are over {MAX_PENDING_BYTES} bytes"
            );
            return Err(halted(name, why));
        }
        let topic = source.topic().clone();
        let queue = self.signals.entry(topic.clone()).or_default();
        let signals: Vec<StoredSignal> = queue.drain(..pending.signals).collect();
        let takes = TakenSignals {
            topic: topic.clone(),
            numbers: signals.iter().map(|it| it.number).collect(),
            bytes: signals.iter().map(|it| it.payload.len()).sum(),
        };
        let signal = match source {
            WaitSource::Signal { check, .. } => {
                let payload =
                    check(&signals[0].payload).and_then(|()| Json::parse(&signals[0].payload));
                let unread = |cause: serde_json::Error| {
                    let cause = UnreadSignal { signal: takes.clone(), cause: cause.to_string() };
                    JobError::of(JobFailureKind::Unreadable, cause)
                };
                Some((payload.map_err(unread)?,))
            }
            WaitSource::Children { .. } => None,
        };
        let mut step = self.step_in(name, StepStage::Received { topic: topic.clone(), signal });
        let mut closes = Vec::new();
        if let WaitSource::Children { batch, .. } = source {
            step.failed =
                pending.new.iter().any(ChildEnding::has_failed).then(|| self.failure_place());
            let known = self.endings.entry(topic.clone()).or_default();
            known.extend(pending.new.iter().map(|ChildEnding(index, end)| (*index, end.clone())));
            step.endings.entry(topic.clone()).or_default().extend(pending.new);
            if self.is_settled(batch) && self.open_batches.remove(&topic).is_some() {
                closes.push(topic);
            }
        }
        let takes = Some(takes).filter(|it| !it.numbers.is_empty());
        Ok(StepNote { takes, closes, ..self.write(name, step) })
    }
}
