//! A run's success or its final failure, and who is told of it.

use std::sync::Arc;

use super::{
    change::SideEffect,
    job::{DecodedJob, RETIRED, Rules},
};
use crate::{
    durable::format::{
        CompletedStep, FailedJob, Failure, JobEnd, JobKey, Json, MessageBody, Micros, OWN_MARK,
        Progress, Record, Row, RunKey, RunOutcome, Stage, StoredRun, key_stem, to_json,
    },
    job::JobFailureKind,
};

impl DecodedJob {
    /// Keeps the result of a run that has succeeded. `None` is the result of a name that has none.
    pub(super) fn deliver(&mut self, output: Option<&Json>) {
        match (output, std::mem::replace(&mut self.progress.has_result, output.is_some())) {
            (Some(json), _) => {
                self.effects.push(SideEffect::SaveStep(
                    RunKey::RESULT,
                    "".into(),
                    json.get().into(),
                ));
            }
            (None, true) => self.effects.push(SideEffect::DeleteSteps(RunKey::RESULT)),
            (None, false) => {}
        }
        self.tell_parent(|| JobEnd::Finished(output.cloned().unwrap_or_else(Json::null)));
    }

    /// Takes a run that has succeeded off the job. Its children go on.
    pub(super) fn succeed(&mut self, run: &StoredRun) {
        self.progress.succeeded = (run.step_bytes > 0).then(|| run.key());
        self.has_ended_a_run = true;
        let children = self.progress.ties.iter_mut().flat_map(|ties| &mut ties.children);
        children.filter(|(of, _)| *of == run.key()).for_each(|(_, it)| it.is_detached = true);
    }

    pub(super) fn fail(
        &mut self,
        index: usize,
        (kind, error): (JobFailureKind, String),
        now: Micros,
    ) {
        let run = self.progress.runs.remove(index);
        (self.row.failed_at, self.row.error) = (Some(now), Some(error.clone()));
        self.tell_parent(|| JobEnd::Failed(error.clone()));
        let failure = Failure { run, error };
        self.failures.push((kind, failure.clone()));
        (self.progress.failed, self.has_ended_a_run) = (Some(Box::new(failure)), true);
        if self.spec.stops_on_failure() {
            self.progress.backfill = None;
            let dropped = Vec::from_iter(self.progress.runs.extract_if(.., |run| run.is_waiting()));
            let record = |first: &StoredRun| {
                Record::not_run(RunOutcome::Missed, first.due, dropped.len() as u64, now)
            };
            self.history.extend(dropped.first().map(record));
        }
    }

    /// All that follows from what has happened to the job, beyond its row. Call it once, before `encode`.
    pub(crate) fn take_effects(&mut self, job: &JobKey, rules: &Rules) -> Vec<SideEffect> {
        self.report_failures(job, rules);
        self.settle_ties();
        self.drop_steps();
        std::mem::take(&mut self.effects)
    }

    /// Stores a job of the name's failure handler, if it has one, for each run that has just failed for good.
    fn report_failures(&mut self, job: &JobKey, rules: &Rules) {
        for (kind, Failure { run, error }) in std::mem::take(&mut self.failures) {
            let Some(handler) = rules.of_name(&job.name).on_failure else { return };
            let payload = self.row.payload.as_deref().expect("a job that can fail is read whole");
            let own_key = self.own_key().unwrap_or(&job.key);
            let failed = FailedJob {
                name: job.name.to_string(),
                key: own_key.to_string(),
                run_id: run.key().to_string(),
                attempts: run.attempts(),
                kind,
                error,
                payload: Json::parse(payload).unwrap_or_else(|_| Json::null()),
            };
            let key = format!("{}/{}/{}", key_stem(own_key), run.key(), run.round).into();
            let body = MessageBody {
                priority: self.row.priority.into(),
                job_group: self.row.group.as_deref().map(Into::into),
                payload: Some(to_json(&failed)),
                ..MessageBody::of(MessageBody::JOB_FAILED)
            };
            self.effects.push(SideEffect::Send(JobKey { name: handler.into(), key }, body));
        }
    }

    /// The application's transaction has committed the row of a step, or that of a run's result. Returns
    /// whether the job still has that run.
    pub(crate) fn complete(&mut self, step: &CompletedStep, output: &Json, now: Micros) -> bool {
        let is_it = |run: &StoredRun| run.key() == step.run;
        let kept = self.progress.failed.as_mut().map(|kept| &mut kept.run);
        let Some(run) = self.progress.runs.iter_mut().chain(kept).find(|run| is_it(run)) else {
            return self.progress.succeeded == Some(step.run);
        };
        run.has_steps = true;
        self.had_steps.push(step.run);
        let is_whole_run = step.name.strip_prefix(OWN_MARK) == Some("");
        if !is_whole_run || run.generation != self.row.generation {
            return true;
        }
        run.is_completed = true;
        let is_leased = run.lease.is_some();
        self.deliver(Some(output).filter(|json| json.get() != "null"));
        if !is_leased {
            // Its attempt ended, as far as the store knew, while the transaction was committing.
            let failure = self.progress.failed.take_if(|kept| is_it(&kept.run));
            let retry = self.progress.runs.extract_if(.., |run| is_it(run)).next();
            self.row.failed_at.take_if(|_| failure.is_some());
            let run = retry.or(failure.map(|kept| kept.run)).expect("it was found");
            self.finish_unattended(&run, run.record(RunOutcome::Finished, None, now), now);
        }
        true
    }

    /// For a completed run whose attempt will not report its end.
    pub(super) fn finish_unattended(&mut self, run: &StoredRun, record: Record, now: Micros) {
        self.succeed(run);
        self.record(record);
        self.forget_error();
        self.resume_fixed_delay(now).ok();
    }

    pub(super) fn own_key(&self) -> Option<&Arc<str>> {
        self.progress.ties.as_ref()?.own_key.as_ref()
    }
}

/// How a job has ended, or for one that repeats how its latest attempt ended its run. `None` if it has not.
/// `result` is the job's row in `steps` for that.
pub(crate) fn end_of(row: &Row, result: Option<Json>) -> Option<JobEnd> {
    let progress = Progress::parse(row.progress.as_deref()).unwrap_or_default();
    let latest = progress.latest.as_ref().map(|(outcome, _)| RunOutcome::parse(outcome));
    let finished = || JobEnd::Finished(result.unwrap_or_else(Json::null));
    Some(match (row.stage, latest, progress.failed) {
        (Stage::Cancelled, ..) => JobEnd::Cancelled,
        (_, Some(RunOutcome::Finished), _) => finished(),
        (Stage::Failed, _, Some(kept)) | (_, Some(RunOutcome::Failed), Some(kept)) => {
            JobEnd::Failed(kept.error)
        }
        (Stage::Finished, Some(RunOutcome::Failed), _) => {
            JobEnd::Failed("its failure was dismissed".into())
        }
        // The first release did not keep the latest outcome.
        (Stage::Finished, None, _) if progress.end != Some(RETIRED) => finished(),
        (Stage::Finished, ..) => JobEnd::Cancelled,
        _ => return None,
    })
}
