//! The table `steps`: what a run has saved for its later attempts.
//!
//! | Run | Name | Value |
//! |---|---|---|
//! | any | empty | its checkpoint |
//! | any | a step's name | a [`StoredStep`] |
//! | any | [`OWN_MARK`] and a step's name | that step's result, from the application's transaction |
//! | any | `OWN_MARK` alone | the run's result, from the application's transaction |
//! | [`RunKey::RESULT`](super::RunKey::RESULT) | empty | the result of the job's latest success |
//!
//! These types are a file format. A change to a released field needs a migration.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    failed_job::FailureKindWord,
    json::{Json, is_default},
    signal::ChildEnding,
    spec::Moment,
    ties::ChildBatch,
    time::Micros,
};
use crate::{durable::sizes::MAX_NAME, job::JobFailureKind};

/// Begins the names of steps and signals that are ours. Users' names hold no control character.
pub(crate) const OWN_MARK: char = '\u{1}';

/// Checks the name of a step or of a signal, or a signal's id.
pub(crate) fn check_label(label: &str, what: &str) -> Result<(), String> {
    match (1..=MAX_NAME).contains(&label.len()) && !label.contains(char::is_control) {
        true => Ok(()),
        false => Err(format!("{what} is 1 to {MAX_NAME} bytes, without control characters")),
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredStep {
    /// The steps of a run are numbered as they begin.
    pub(crate) number: u32,
    /// The run's [`round`](super::StoredRun::round) when it began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) round: u32,
    /// When it began. The model puts in the store's time, if there is none.
    pub(crate) began: Option<Micros>,
    /// When it was last saved. The model puts it in.
    pub(crate) at: Micros,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) failures: u32,
    pub(crate) state: StepStage,
    /// Set if the handler was given an error: the step's own, or that of a child which has failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) failed: Option<FailurePlace>,
    /// Set if the handler has gone on without its outcome, as `select!` does, so that a replay must not get one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) dropped: Option<DropPlace>,
    /// The endings of children that it has received, by their topic.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) endings: BTreeMap<Arc<str>, Vec<ChildEnding>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StepStage {
    /// It was dropped before it had anything to record.
    Begun,
    Finished(Json),
    /// Its next try is due so long after it was saved. A snooze has no error.
    Retrying {
        error: Option<String>,
        delay_us: u64,
    },
    Failed {
        #[serde(with = "FailureKindWord")]
        kind: JobFailureKind,
        error: String,
    },
    /// A delay counts from when it was saved.
    Waiting {
        until: Option<Moment>,
        topics: Vec<Arc<str>>,
    },
    /// A signal, or else the endings of children.
    Received {
        topic: Arc<str>,
        signal: Option<(Json,)>,
    },
    Slept,
    TimedOut,
    Started(ChildBatch),
}

/// Where among its run's steps a step failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FailurePlace {
    pub(crate) round: u32,
    /// The number that the next step to begin would get.
    pub(crate) before: u32,
}

/// Where among its run's steps a step was dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct DropPlace {
    /// The run's round, and how many attempts of that had failed.
    pub(crate) attempt: (u32, u32),
    /// The number that the next step to begin would get.
    pub(crate) before: u32,
}

impl StoredStep {
    /// When its next try is due, or its wait ends.
    pub(crate) fn due(&self) -> Option<Micros> {
        match self.state {
            StepStage::Retrying { delay_us, .. } => {
                Some(Moment::AfterUs(delay_us).resolve(self.at))
            }
            StepStage::Waiting { until, .. } => until.map(|until| until.resolve(self.at)),
            _ => None,
        }
    }

    /// About how many bytes it takes.
    pub(crate) fn weight(&self) -> usize {
        let own = match &self.state {
            StepStage::Finished(json) | StepStage::Received { signal: Some((json,)), .. } => {
                json.get().len()
            }
            StepStage::Retrying { error: Some(error), .. } | StepStage::Failed { error, .. } => {
                error.len()
            }
            _ => 0,
        };
        128 + own + self.endings.values().flatten().map(ChildEnding::weight).sum::<usize>()
    }
}

/// All that the store has for a run, as it was read.
#[derive(Debug, Clone, Default)]
pub(crate) struct SavedRows {
    /// The name and the value of each of the run's rows in `steps`.
    pub(crate) steps: Vec<(Arc<str>, Arc<str>)>,
    /// The job's signals that have not been received, in order.
    pub(crate) signals: Vec<super::signal::StoredSignal>,
}

impl SavedRows {
    pub(crate) fn checkpoint(&self) -> Option<&str> {
        self.steps.iter().find(|(name, _)| name.is_empty()).map(|(_, value)| &**value)
    }
}
