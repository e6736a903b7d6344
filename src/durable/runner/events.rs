//! The events that follow from a commit, other than the outcomes of this replica's attempts.

use std::iter::repeat_n;

use crate::{
    durable::{
        format::{JobKey, RunOutcome},
        transaction::Applied,
    },
    id::{Key, Name},
    job::{JobError, JobFailureKind},
    observe::{Event, EventKind},
};

/// A move by a year can skip millions of occurrences. The history has their number.
const MOST_SKIPPED: u64 = 1000;

pub(super) fn event(job: &JobKey, kind: EventKind) -> Event {
    let (name, key) = (Name::Shared(job.name.clone()), Key::new(String::from(&*job.key)));
    Event::new(kind, Some(name), None, Some(key))
}

pub(crate) fn events_of(applied: &Applied) -> impl Iterator<Item = Event> {
    let unattended = applied.history.iter().filter(|(_, record)| record.started.is_none());
    let recorded = unattended.flat_map(|(job, record)| match record.outcome {
        RunOutcome::Missed | RunOutcome::Paused => {
            repeat_n(event(job, EventKind::Missed { count: record.count }), 1)
        }
        RunOutcome::Skipped => {
            repeat_n(event(job, EventKind::Skipped), record.count.min(MOST_SKIPPED) as usize)
        }
        RunOutcome::Finished => {
            repeat_n(event(job, EventKind::Finished).in_attempt(record.attempt), 1)
        }
        RunOutcome::Failed => {
            let error = record.error.clone().unwrap_or_default();
            let kind = EventKind::Failed(JobError::of(JobFailureKind::WorkerStopped, error).0);
            repeat_n(event(job, kind).in_attempt(record.attempt), 1)
        }
        other => {
            repeat_n(event(job, EventKind::TakenOver), usize::from(other == RunOutcome::TakenOver))
        }
    });
    let unreadable = applied.faults.iter();
    applied.acted.iter().map(|(job, kind)| event(job, kind.clone())).chain(recorded).chain(
        unreadable
            .map(|(job, error)| event(job, EventKind::StoreFailed(JobError::new(error.clone()).0))),
    )
}
