//! When a repeating job last succeeded, and since when it should have again.

use super::job::DecodedJob;
use crate::durable::format::{Micros, Record, RunOutcome, Stage};

impl DecodedJob {
    pub(super) fn track_success(&mut self, record: &Record) {
        use RunOutcome::{Failed, Finished, Missed, Paused, Skipped};
        let progress = &mut self.progress;
        match record.outcome {
            _ if !self.spec.repeats() => {}
            Finished => (progress.succeeded_at, progress.unmet) = (Some(record.ended), None),
            Failed | Missed | Skipped | Paused => _ = progress.unmet.get_or_insert(record.due),
            _ => {}
        }
    }

    pub(crate) fn last_success(&self) -> Option<Micros> {
        let latest = self.latest().filter(|it| it.0 == RunOutcome::Finished);
        self.progress.succeeded_at.or(latest.map(|it| it.1))
    }

    /// The latest time at which the earliest occurrence that has had no success was to start. It may be to come.
    /// A workflow that has begun is on time, until it holds up a later occurrence.
    pub(crate) fn success_due(&self) -> Option<Micros> {
        if !self.spec.repeats() || self.stage() == Stage::Finished {
            return None;
        }
        let runs =
            self.progress.runs.iter().filter(|run| self.is_occurrence(run) && run.step_bytes == 0);
        let since_success = runs.map(|run| run.due.max(self.last_success().unwrap_or_default()));
        let earliest =
            since_success.chain(self.progress.unmet).chain(self.next_occurrence()).min()?;
        Some(earliest.plus(self.spec.jitter()))
    }
}
