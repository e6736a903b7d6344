//! What an attempt has said about itself, until the store has it.

use std::sync::Arc;

use tokio::sync::oneshot;

use crate::durable::{format::Micros, model::Notes, transaction::Op};

/// Is told the store's time at the commit.
pub(crate) type SavedSender = oneshot::Sender<Micros>;

#[derive(Default)]
pub(super) struct Unsaved {
    notes: Notes,
    /// Each checkpoint, and who waits for it. One is saved when it or a later one is.
    checkpoints: Vec<(Arc<str>, SavedSender)>,
    /// Who waits for each of the steps, by its serial number.
    steps: Vec<(u32, SavedSender)>,
}

impl Unsaved {
    /// `saved` is for the checkpoint, or else for the last step.
    pub(super) fn add(&mut self, notes: Notes, saved: Option<SavedSender>) {
        match notes.steps.last() {
            Some(step) => self.steps.extend(saved.map(|saved| (step.serial, saved))),
            None => {
                self.checkpoints.retain(|(_, waiter)| !waiter.is_closed());
                self.checkpoints.extend(notes.checkpoint.clone().zip(saved));
            }
        }
        self.notes.done = notes.done.or(self.notes.done);
        self.notes.checkpoint = notes.checkpoint.or(self.notes.checkpoint.take());
        self.notes.steps.extend(notes.steps);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.notes == Notes::default()
    }

    /// With `anyway`, there is one even if nothing is unsaved.
    pub(super) fn op(&self, token: i64, anyway: bool) -> Option<Op> {
        (anyway || !self.is_empty()).then(|| Op::Note { token, notes: self.notes.clone() })
    }

    pub(super) fn committed(&mut self, sent: &Notes, at: Micros) {
        self.notes.done.take_if(|done| Some(*done) == sent.done);
        if let Some(last) = sent.steps.last().map(|step| step.serial) {
            self.notes.steps.retain(|step| step.serial > last);
            let saved = self.steps.extract_if(.., |(serial, _)| *serial <= last);
            saved.for_each(|(_, waiter)| _ = waiter.send(at));
        }
        let Some(sent) = &sent.checkpoint else { return };
        let count = match self.notes.checkpoint.take_if(|latest| Arc::ptr_eq(latest, sent)) {
            Some(_) => self.checkpoints.len(),
            None => {
                let mut waiting = self.checkpoints.iter();
                waiting.position(|(it, _)| Arc::ptr_eq(it, sent)).map_or(0, |at| at + 1)
            }
        };
        self.checkpoints.drain(..count).for_each(|(_, waiter)| _ = waiter.send(at));
    }
}
