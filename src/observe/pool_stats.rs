//! A pool's counters.

use super::stats::counts;

counts! {
    /// What a [`Pool`](crate::Pool) holds now, and has done since it started.
    #[derive(Copy, PartialEq, Eq)]
    PoolStats {}
    /// Jobs that wait for a worker.
    queued,
    /// Jobs that wait for their next attempt.
    retrying,
    /// Jobs that a worker has.
    running,
    /// Jobs that succeeded.
    finished,
    /// Jobs that failed for good.
    failed,
    /// Jobs that were given up: cancelled, offered to a full queue, or left at the shutdown.
    dropped,
    /// Occurrences that got no run, because the last one had not finished.
    skipped,
    /// Jobs that the shutdown dropped while they waited for a worker or a retry.
    left_waiting,
    /// Jobs that were running when the shutdown stopped waiting. Each still gets its outcome.
    interrupted,
    /// Workers that were replaced.
    restarts,
}
