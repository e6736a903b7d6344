//! Why a workflow's attempt has ended early. These travel from its handler to the runner as the causes of errors.

use std::{sync::Arc, time::Duration};

use super::record::Parked;
use crate::{
    durable::format::{Awaited, Micros, TakenSignals},
    job::{JobError, JobFailure, JobFailureKind},
    schedule::time::earlier,
};

/// How many of the steps that wait are named.
const SHOWN_STEPS: usize = 8;

/// All that a workflow waits for.
#[derive(Debug, Clone, Default, thiserror::Error)]
#[error("the workflow waits")]
pub(crate) struct Suspension {
    pub(crate) awaited: Awaited,
    pub(crate) until: Option<Micros>,
    /// A step that has failed in this attempt, and the pause before its next try.
    pub(crate) failure: Option<(JobFailure, Duration)>,
}

impl Suspension {
    pub(crate) fn of<'a>(parked: impl IntoIterator<Item = (&'a Arc<str>, &'a Parked)>) -> Self {
        let mut all = Suspension::default();
        for (step, parked) in parked {
            let Awaited { steps, topics, can_hurry, error } = &mut all.awaited;
            steps.extend((steps.len() < SHOWN_STEPS).then(|| step.clone()));
            for (topic, needed) in &parked.topics {
                let least = topics.entry(topic.clone()).or_insert(*needed);
                *least = (*least).min(*needed);
            }
            *can_hurry |= parked.can_hurry;
            if parked.failure.is_some() || error.is_none() {
                error.clone_from(&parked.error);
            }
            all.failure = parked.failure.clone().or(all.failure);
            all.until = earlier(all.until, parked.until);
        }
        all
    }

    pub(crate) fn into_error(self) -> JobError {
        JobError::of(JobFailureKind::Waiting, self)
    }
}

/// The signal that a wait would take does not decode.
#[derive(Debug, thiserror::Error)]
#[error("the signal {:?} does not decode: {cause}", signal.topic)]
pub(crate) struct UnreadSignal {
    pub(crate) signal: TakenSignals,
    pub(super) cause: String,
}
