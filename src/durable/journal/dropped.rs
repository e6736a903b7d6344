//! Steps that the handler has gone on without, as the losers of a `select!` and the rest of a `try_join!`.
//!
//! A replay holds such a step back, so that the handler takes the same branch. The step goes on from where it was if
//! its attempt failed without beginning another step, or once the handler has nothing else to await.

use std::sync::Arc;

use super::record::{Journal, Progressed};
use crate::durable::{
    format::{DropPlace, MessageBody, Moment, StepStage, StoredStep},
    model::{SentSignal, StepNote},
};

impl Journal {
    /// `None` for a step that was not dropped, and otherwise whether it is to be held back.
    pub(crate) fn holds_back(&self, name: &str) -> Option<bool> {
        let place = self.steps.get(name)?.dropped?;
        Some(place.attempt >= self.attempt || place.before < self.recorded)
    }

    /// Returns the note to commit, unless the step is recorded as dropped already. A signal that it has taken is sent
    /// to the job again.
    pub(crate) fn drop_step(&mut self, name: &Arc<str>) -> Option<Arc<StepNote>> {
        if self.holds_back(name) == Some(true) {
            return None;
        }
        let mut step =
            self.steps.get(name).cloned().unwrap_or(self.step_in(name, StepStage::Begun));
        let (mut messages, place) =
            (Vec::new(), DropPlace { attempt: self.attempt, before: self.next_number });
        if let StepStage::Received { topic, signal: Some((payload,)) } = &step.state {
            let signal =
                SentSignal { topic: topic.clone(), id: None, payload: payload.get().into() };
            messages.push((self.job.0.clone(), signal.to_message(MessageBody::SIGNAL)));
            step.state = StepStage::Begun;
        }
        Some(StepNote { messages, ..self.mark(name, step, Some(place)) }.into())
    }

    /// Lets a dropped step go on.
    pub(crate) fn resume_step(&mut self, name: &Arc<str>) -> Progressed<()> {
        match self.steps.get(name).filter(|step| step.dropped.is_some()).cloned() {
            Some(step) if step.state == StepStage::Begun => _ = self.steps.remove(name),
            Some(step) => return Progressed::Save(self.mark(name, step, None).into()),
            None => {}
        }
        Progressed::Done(())
    }

    /// A delay counts from when its step was last saved, so it is made a time, or else begins again.
    fn mark(
        &mut self,
        name: &Arc<str>,
        mut step: StoredStep,
        dropped: Option<DropPlace>,
    ) -> StepNote {
        let due = step.due().filter(|_| step.began.is_some());
        if let (StepStage::Waiting { until, .. }, Some(due)) = (&mut step.state, due) {
            *until = Some(Moment::AtUs(due));
        }
        self.write(name, StoredStep { dropped, ..step })
    }
}
