//! What an attempt has said about itself, until the store has it.

use std::sync::Arc;

use tokio::sync::oneshot;

use crate::durable::{model::Notes, transaction::Op};

#[derive(Default)]
pub(super) struct Unsaved {
    notes: Notes,
    /// Each checkpoint, and who waits for it. One is saved when it or a later one is.
    waiting: Vec<(Arc<str>, oneshot::Sender<()>)>,
}

impl Unsaved {
    pub(super) fn add(&mut self, notes: Notes, saved: Option<oneshot::Sender<()>>) {
        self.waiting.retain(|(_, waiter)| !waiter.is_closed());
        self.waiting.extend(notes.checkpoint.clone().zip(saved));
        self.notes.done = notes.done.or(self.notes.done);
        self.notes.checkpoint = notes.checkpoint.or(self.notes.checkpoint.take());
    }

    pub(super) fn is_empty(&self) -> bool {
        self.notes == Notes::default()
    }

    /// With `anyway`, there is one even if nothing is unsaved.
    pub(super) fn op(&self, token: i64, anyway: bool) -> Option<Op> {
        (anyway || !self.is_empty()).then(|| Op::Note { token, notes: self.notes.clone() })
    }

    pub(super) fn committed(&mut self, sent: &Notes) {
        self.notes.done.take_if(|done| Some(*done) == sent.done);
        let Some(sent) = &sent.checkpoint else { return };
        let count = match self.notes.checkpoint.take_if(|latest| Arc::ptr_eq(latest, sent)) {
            Some(_) => self.waiting.len(),
            None => {
                self.waiting.iter().position(|(it, _)| Arc::ptr_eq(it, sent)).map_or(0, |at| at + 1)
            }
        };
        self.waiting.drain(..count).for_each(|(_, waiter)| _ = waiter.send(()));
    }
}
