//! The metrics of stored jobs that are recorded as things happen.

use metrics::{counter, histogram};

use crate::{
    durable::{error::StoreError, transaction::Applied},
    observe::measure::is_on,
};

/// Each history entry is committed by one replica, so the sum over replicas counts it once.
pub(super) fn committed(applied: &Applied) {
    for (job, record) in applied.history.iter().take_while(|_| is_on()) {
        let (name, outcome) = (job.name.clone(), record.outcome.as_str());
        counter!("chime_job_runs_total", "name" => name.clone(), "outcome" => outcome)
            .increment(record.count);
        let Some(started) = record.started else { continue };
        histogram!("chime_job_duration_seconds", "name" => name.clone())
            .record(record.ended.since(started));
        if record.is_first {
            histogram!("chime_job_lateness_seconds", "name" => name)
                .record(started.since(record.due));
        }
    }
}

/// Counts the faults of the database, and not what a caller got wrong.
pub(crate) fn failed(error: &StoreError) {
    let kind = match error {
        StoreError::Unavailable(_) => "unavailable",
        StoreError::Rejected(_) => "rejected",
        StoreError::Locked => "locked",
        StoreError::Full => "full",
        StoreError::NewerSchema { .. } | StoreError::NotMigrated(_) => "schema",
        _ => return,
    };
    if is_on() {
        counter!("chime_store_errors_total", "kind" => kind).increment(1);
    }
}

/// A counter that first appears at 1 shows no increase, so an alert would miss the first fault.
pub(crate) fn start_error_counters() {
    for kind in ["unavailable", "rejected", "locked", "full", "schema"] {
        counter!("chime_store_errors_total", "kind" => kind).increment(0);
    }
}
