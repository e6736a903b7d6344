//! Noticing that the store's clock has been corrected, and finding the jobs that it left in the future.
//!
//! Whatever ran while the clock was ahead has a history entry there, or a lease. The step may have come
//! while no replica was up, so each looks when it starts, too.

use std::time::Duration;

use foldhash::HashSet;
use tokio::sync::{
    mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    watch,
};

use crate::{
    clock::{Clock, Hold},
    durable::{
        error::StoreError,
        format::{JobKey, Micros},
        model::Rules,
        store::{Database, HistoryScan, User},
        transaction::{Answer, Applied, Op, Transaction},
    },
};

/// How many jobs are read at a time, and brought back in one commit.
const BATCH: usize = 500;

const TRY_AGAIN: Duration = Duration::from_secs(5);

/// The time at which to look for such jobs. A manual clock waits for that.
pub(super) type ClockSteps = UnboundedReceiver<(Micros, Hold)>;

pub(super) struct ClockWatch {
    last: Option<Micros>,
    steps: UnboundedSender<(Micros, Hold)>,
}

impl ClockWatch {
    pub(super) fn new() -> (Self, ClockSteps) {
        let (steps, receiver) = unbounded_channel();
        (ClockWatch { last: None, steps }, receiver)
    }

    pub(super) fn has_read(&mut self, now: Micros, clock: &Clock) {
        if self.last.replace(now).is_none_or(|last| last.is_far_after(now)) {
            self.steps.send((now, clock.hold())).ok();
        }
    }
}

pub(super) struct Corrector<'a, F> {
    pub(super) database: &'a dyn Database,
    pub(super) rules: Rules,
    pub(super) names: Vec<&'static str>,
    /// Told of each commit.
    pub(super) committed: F,
}

impl<F: Fn(&Applied)> Corrector<'_, F> {
    /// Goes on until `stop`. A call that is under way then is awaited, so that it does not outlive the
    /// store.
    pub(super) async fn run(&self, mut steps: ClockSteps, stop: &watch::Receiver<()>) {
        let (mut stopping, mut left) = (stop.clone(), None);
        loop {
            let (now, _hold) = tokio::select! {
                biased;
                _ = stopping.changed() => return,
                Some(step) = steps.recv() => step,
                () = tokio::time::sleep(TRY_AGAIN), if left.is_some() => (left.unwrap_or_default(), Hold::default()),
            };
            let result = self.bring_back(now, stop).await;
            let failed = |error: &_| tracing::debug!(%error, "cannot look for jobs that a wrong clock has left in the future");
            left = result.inspect_err(failed).is_err().then_some(now);
        }
    }

    /// The jobs of a name that have history far after `now`.
    async fn ran_ahead(&self, name: &str, now: Micros) -> Result<Vec<JobKey>, StoreError> {
        let (mut jobs, mut scan) = (Vec::new(), HistoryScan::of_name(name, 1));
        loop {
            let entries = self.database.history(scan.clone()).await?;
            let ahead = entries.iter().take_while(|(.., record)| record.ended.is_far_after(now));
            jobs.extend(ahead.map(|(_, job, _)| job.clone()));
            match entries.get(scan.limit - 1).filter(|(.., last)| last.ended.is_far_after(now)) {
                Some((id, _, last)) => (scan.before, scan.limit) = (Some((last.ended, *id)), BATCH),
                None => return Ok(jobs),
            }
        }
    }

    async fn bring_back(&self, now: Micros, stop: &watch::Receiver<()>) -> Result<(), StoreError> {
        if self.names.is_empty() {
            return Ok(());
        }
        let leased = self.database.leased().await?.into_iter();
        let mut jobs =
            HashSet::from_iter(leased.filter(|it| it.has_lease_far_after(now)).map(|it| it.job));
        for name in self.names.iter().take_while(|_| stop.has_changed().is_ok()) {
            jobs.extend(self.ran_ahead(name, now).await?);
        }
        for batch in Vec::from_iter(jobs).chunks(BATCH) {
            let ops = batch.iter().map(|job| (job.clone(), Op::FollowCorrection)).collect();
            let transaction = Transaction::of(self.rules.clone(), ops);
            let applied = self.database.transact(transaction.into(), User::Caller).await?;
            (self.committed)(&applied);
            if applied.answers.contains(&Answer::Busy) {
                return Err(StoreError::Locked);
            }
        }
        Ok(())
    }
}
