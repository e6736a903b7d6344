//! What an attempt saves while it runs: its progress, its checkpoint and its workflow's steps.

use std::sync::Arc;

use super::{change::SideEffect, job::DecodedJob, runs::LeaseStatus};
use crate::durable::format::{
    ChildBatch, JobKey, MessageBody, Micros, StepStage, StoredStep, TakenSignals, to_json,
};

/// The least that a workflow's steps are taken to weigh.
const FIRST_STEP_BYTES: usize = 2048;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Notes {
    pub(crate) done: Option<(u64, u64)>,
    pub(crate) checkpoint: Option<Arc<str>>,
    /// In order.
    pub(crate) steps: Vec<Arc<StepNote>>,
}

/// A step as it now is, and what is to be committed with it.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct StepNote {
    /// An attempt numbers its notes from 1.
    pub(crate) serial: u32,
    pub(crate) name: Arc<str>,
    pub(crate) step: StoredStep,
    /// The bytes of all the run's steps.
    pub(crate) total_bytes: usize,
    pub(crate) takes: Option<TakenSignals>,
    /// The topics of batches of children of which the run wants no more.
    pub(crate) closes: Vec<Arc<str>>,
    pub(crate) messages: Vec<(JobKey, MessageBody)>,
}

impl Notes {
    pub(crate) fn weight(&self) -> usize {
        let of_step = |note: &Arc<StepNote>| {
            note.step.weight() + note.messages.iter().map(|(_, it)| it.weight()).sum::<usize>()
        };
        self.checkpoint.as_ref().map_or(0, |it| it.len())
            + self.steps.iter().map(of_step).sum::<usize>()
    }
}

impl StepNote {
    fn starts(&self) -> Option<&ChildBatch> {
        let StepStage::Started(batch) = &self.step.state else { return None };
        Some(batch).filter(|_| !self.messages.is_empty())
    }
}

impl DecodedJob {
    /// Keeps what an attempt has said, if it is still the job's.
    pub(crate) fn note(&mut self, token: i64, notes: &Notes, now: Micros) -> LeaseStatus {
        let Some(index) = self.leased_to(token) else { return LeaseStatus::Lost };
        let run = &mut self.progress.runs[index];
        if run.generation != self.row.generation {
            return LeaseStatus::Superseded;
        }
        run.done = notes.done.or(run.done);
        if notes.checkpoint.is_some() || !notes.steps.is_empty() {
            run.has_steps = true;
            self.had_steps.push(run.key());
        }
        let checkpoint = notes.checkpoint.clone();
        self.effects.extend(checkpoint.map(|it| SideEffect::SaveStep(run.key(), "".into(), it)));
        notes.steps.iter().for_each(|note| self.note_step(index, note, now));
        LeaseStatus::Held
    }

    fn note_step(&mut self, index: usize, note: &StepNote, now: Micros) {
        let run = &mut self.progress.runs[index];
        let step =
            StoredStep { began: note.step.began.or(Some(now)), at: now, ..note.step.clone() };
        let key = run.key();
        self.effects.push(SideEffect::SaveStep(key, note.name.clone(), to_json(&step).into()));
        run.step_bytes = note.total_bytes.next_power_of_two().max(FIRST_STEP_BYTES);

        let lease = run.lease.as_mut().expect("it is leased");
        let does_more =
            note.takes.is_some() || !note.closes.is_empty() || !note.messages.is_empty();
        if !does_more || note.serial <= lease.noted {
            return;
        }
        lease.noted = note.serial;
        if let Some(batch) = note.starts() {
            self.progress.ties_mut().children.push((key, batch.clone()));
        }
        note.takes.iter().for_each(|taken| self.take_signals(taken));
        note.closes.iter().for_each(|topic| self.close_batch(topic));
        let messages = note.messages.iter().cloned();
        self.effects.extend(messages.map(|(job, body)| SideEffect::Send(job, body)));
    }
}
