//! Steps that run users' code.

use std::{sync::Arc, time::Duration};

use super::record::{Journal, Parked, Progressed};
use crate::{
    durable::{
        format::{Json, Micros, StepStage, storable},
        model::StepNote,
    },
    job::{JobError, JobFailure, JobResult, Outcome},
    panic::contain,
};

pub(crate) enum Worked {
    /// Run its body, and tell the journal how that went. So many tries have failed.
    Run {
        failures: u32,
    },
    Finished(Json),
    Failed(JobError),
}

fn text(error: &JobFailure) -> String {
    storable(&contain(|| format!("{error:#}")).unwrap_or_else(|panic| panic))
}

impl Journal {
    pub(crate) fn work(&mut self, name: &Arc<str>) -> JobResult<Progressed<Worked>> {
        if let Some(result) = self.committed.remove(name)
            && !self.steps.get(name).is_some_and(|it| matches!(it.state, StepStage::Finished(_)))
        {
            let step = self.step_in(name, StepStage::Finished(result));
            return Ok(Progressed::Save(self.write(name, step).into()));
        }
        let Some(step) = self.steps.get(name) else {
            return Ok(Progressed::Done(Worked::Run { failures: 0 }));
        };
        let failure = self.failures.get(name);
        Ok(match &step.state {
            StepStage::Finished(result) => Progressed::Done(Worked::Finished(result.clone())),
            // Only a new claim shows whether its transaction has committed after all.
            StepStage::Failed { .. } if failure.is_some_and(|&(_, is_in_doubt)| is_in_doubt) => {
                Progressed::Park(Parked { until: Some(step.at), ..Parked::default() })
            }
            StepStage::Failed { kind, error } => {
                Progressed::Done(Worked::Failed(JobError::of(*kind, error.clone()).for_good()))
            }
            StepStage::Retrying { .. } if self.is_due(name, step.due(), true) => {
                Progressed::Done(Worked::Run { failures: step.failures })
            }
            StepStage::Retrying { error, delay_us } => Progressed::Park(Parked {
                until: step.due(),
                can_hurry: true,
                error: error.as_ref().map(|error| storable(&format!("step {name:?}: {error}"))),
                failure: failure.map(|(it, _)| (it.clone(), Duration::from_micros(*delay_us))),
                ..Parked::default()
            }),
            _ => return Err(Journal::unreadable(name, "it was a wait, or started children")),
        })
    }

    /// A step's body, which began at `began`, has ended. `is_in_doubt` says that it had the statement that
    /// completes it in the application's transaction.
    pub(crate) fn worked(
        &mut self,
        name: &Arc<str>,
        outcome: Outcome<Json>,
        began: Micros,
        is_in_doubt: bool,
    ) -> Arc<StepNote> {
        let retrying = |error, delay: Duration| StepStage::Retrying {
            error,
            delay_us: delay.as_nanos().div_ceil(1000) as u64,
        };
        let (state, failure) = match outcome {
            Outcome::Finished(result) => (StepStage::Finished(result), None),
            Outcome::Snoozed(delay) => (retrying(None, delay), None),
            Outcome::Retry { error, delay } => (retrying(Some(text(&error)), delay), Some(error)),
            failed => {
                let error = failed.into_result().expect_err("it has not finished");
                (StepStage::Failed { kind: error.kind(), error: text(&error) }, Some(error))
            }
        };
        let mut step = self.step_in(name, state);
        step.began.get_or_insert(began);
        step.failures += u32::from(failure.is_some());
        step.failed = matches!(step.state, StepStage::Failed { .. }).then(|| self.failure_place());
        self.failures.extend(failure.map(|it| (name.clone(), (it, is_in_doubt))));
        self.write(name, step).into()
    }
}
