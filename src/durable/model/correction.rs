//! Bringing a job back from the future, after the store's clock has been corrected.
//!
//! A clock that reads 2040 for a minute has an hourly job run once, and then wait for the next hour of
//! 2040. The times that a user gave stay as they are. Those that were counted from the wrong reading
//! count again from now.

use std::time::Duration;

use super::job::{DecodedJob, LONGEST_LEASE, Rules};
use crate::{
    durable::{
        error::StoreError,
        format::{Leased, Micros},
    },
    schedule::CLOCK_CORRECTION,
};

impl Micros {
    /// Whether a clock that reads this must have been wrong, given that it is `now`.
    pub(crate) fn is_far_after(self, now: Micros) -> bool {
        self > now.plus(CLOCK_CORRECTION)
    }
}

/// Whether no replica could have made a lease that runs out then.
fn is_too_long(until: Micros, now: Micros) -> bool {
    until.minus(LONGEST_LEASE).is_far_after(now)
}

impl Leased {
    pub(crate) fn has_lease_far_after(&self, now: Micros) -> bool {
        self.expiries.iter().any(|&until| is_too_long(until, now))
    }
}

impl DecodedJob {
    /// Doing it again changes nothing more.
    pub(crate) fn follow_correction(
        &mut self,
        now: Micros,
        rules: &Rules,
    ) -> Result<(), StoreError> {
        let ended = self.latest().map(|(_, ended)| ended).filter(|ended| ended.is_far_after(now));
        self.progress.latest.iter_mut().filter(|_| ended.is_some()).for_each(|it| it.1 = now);
        let has_moved_on =
            self.progress.advanced_at.or(self.progress.last).is_some_and(|at| at.is_far_after(now));
        if has_moved_on || ended.is_some() && self.spec.is_fixed_delay() {
            let next = match self.spec.is_fixed_delay() {
                true => None,
                false => self.occurrence_from(Micros(now.0 + 1), now)?,
            };
            let (left, end) = (self.progress.left, self.progress.end);
            self.row.next_at =
                next.filter(|&at| left != Some(0) && end.is_none_or(|end| at <= end));
            (self.progress.last, self.progress.moved_from) = (None, None);
            self.progress.advanced_at = Some(now);
        }
        if let Some(backfill) = &mut self.progress.backfill {
            backfill.not_before =
                backfill.not_before.min(now.plus(Duration::from_micros(backfill.pace_us)));
        }
        self.row.forget_at.take_if(|_| ended.is_some());
        for run in &mut self.progress.runs {
            match (&mut run.lease, run.retry_at.zip(ended)) {
                (Some(lease), _) if is_too_long(lease.until, now) => {
                    lease.until = now.plus(rules.lease);
                }
                (None, Some((at, ended))) if at != Micros::NEVER && at.is_far_after(now) => {
                    run.retry_at = Some(now.plus(at.since(ended)));
                }
                _ => {}
            }
        }
        // Runs that were still waiting would hold up all the occurrences to come.
        let repeats = self.spec.repeats();
        self.progress
            .runs
            .retain(|run| !(repeats && run.is_waiting() && run.due.is_far_after(now)));
        self.resume_fixed_delay(now)
    }
}
