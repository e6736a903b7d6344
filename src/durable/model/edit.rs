//! Changing a repeating job in place. An edit changes only the future:
//!
//! - What is due becomes runs first, by the old schedule and policies. Runs stay, with their ids.
//! - The new schedule's occurrences before now never run.
//! - A limit counts every run since the job was first stored.

use super::job::DecodedJob;
use crate::{
    durable::{
        error::StoreError,
        format::{Micros, Spec},
    },
    schedule::Cadence,
};

impl DecodedJob {
    /// With `restarts`, times that are given as delays count from now even if they have not changed.
    pub(super) fn edit(
        &mut self,
        spec: &Spec,
        restarts: bool,
        now: Micros,
    ) -> Result<(), StoreError> {
        if self.row.next_at.is_some_and(|at| at <= now) {
            self.progress.drawn_us = 0;
        }
        // The old schedule may be one that this build cannot read.
        self.admit_due(now).ok();

        let keeps_phase = !restarts && self.spec.has_same_phase(spec);
        if !keeps_phase || self.row.next_at.is_none() {
            self.keep_postponed(now);
        }

        let old = std::mem::replace(&mut self.spec, spec.clone());
        let spent = old.limit().zip(self.progress.left).map(|(all, left)| all.saturating_sub(left));
        self.progress.taken = self.progress.taken.max(spent.unwrap_or(0));
        self.progress.left = spec.limit().map(|all| all.saturating_sub(self.progress.taken));
        if restarts || old.until() != spec.until() || self.is_retired() {
            self.progress.end = spec.until().map(|until| until.resolve(now));
        }
        self.progress.backfill.take_if(|_| !old.has_same_phase(spec));
        if !keeps_phase || self.row.next_at.is_none() {
            let (next, drawn) = self.first_to_come(keeps_phase, now)?.unzip();
            (self.row.next_at, self.progress.drawn_us) = (next, drawn.unwrap_or(0));
        }
        let (end, left) = (self.progress.end, self.progress.left);
        let is_over = |at: &mut Micros| left == Some(0) || end.is_some_and(|end| end < *at);
        self.progress.cut_at = self.row.next_at.take_if(is_over);
        Ok(())
    }

    /// The first occurrence from now on and its jitter, whatever the end and the limit.
    fn first_to_come(
        &mut self,
        keeps_phase: bool,
        now: Micros,
    ) -> Result<Option<(Micros, u64)>, StoreError> {
        let floor = self.progress.last.map_or(now, |last| now.max(Micros(last.0 + 1)));
        let start = match keeps_phase {
            true => self.progress.cut_at.or(self.progress.last),
            false => self.spec.first().map(|first| first.resolve(now)),
        };
        let first = match self.spec.pace_for_phase()? {
            Cadence::Rate(period) => start.map(|start| {
                let period = period.as_micros() as u64;
                let periods = (floor.since(start).as_micros() as u64).div_ceil(period);
                Micros(start.0 + (periods * period) as i64)
            }),
            Cadence::Delay(_) if self.delay_must_wait() => return Ok(None),
            Cadence::Delay(_) | Cadence::Once => start.filter(|&start| start >= floor),
            Cadence::Calendar(_) => Some(start.unwrap_or(Micros(now.0 + 1)).max(floor)),
        };
        self.first_from(first, now)
    }
}
