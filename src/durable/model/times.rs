//! Finding and counting the times that a job's schedule names, whatever its end and its limit.

use super::job::DecodedJob;
use crate::{
    durable::{
        error::StoreError,
        format::{Micros, Moment},
    },
    error::Error,
    schedule::{Cadence, Series},
};

impl DecodedJob {
    /// The occurrence at `first`, or for a calendar the first from then on, and its jitter.
    pub(super) fn first_from(
        &mut self,
        first: Option<Micros>,
        now: Micros,
    ) -> Result<Option<(Micros, u64)>, StoreError> {
        match self.spec.endless().start(first.map(Moment::AtUs), now, self.random.fork()) {
            Ok(series) => Ok(series.next.map(|at| (Micros::deadline(at), series.drawn / 1000))),
            Err(StoreError::Schedule(Error::NeverDue)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The first occurrence at or after `from`, even if that is before the job began.
    pub(super) fn occurrence_from(
        &mut self,
        from: Micros,
        now: Micros,
    ) -> Result<Option<Micros>, StoreError> {
        let known =
            self.row.next_at.or(self.progress.last).or(self.progress.cut_at).unwrap_or(from);
        let in_phase = match self.spec.pace_for_phase()? {
            Cadence::Rate(period) => {
                Micros(from.0 + (known.0 - from.0).rem_euclid(period.as_micros() as i64))
            }
            _ => from,
        };
        Ok(self.first_from(Some(in_phase), now)?.map(|(at, _)| at))
    }

    pub(super) fn occurrence_after(
        &mut self,
        occurrence: Micros,
    ) -> Result<Option<Micros>, StoreError> {
        Ok(self.run_through(occurrence, occurrence)?.next.map(Micros::deadline))
    }

    /// How many there are from the occurrence `first` up to and including `last`.
    pub(super) fn count_between(&mut self, first: Micros, last: Micros) -> Result<u64, StoreError> {
        Ok(self.run_through(first, last)?.passed)
    }

    fn run_through(&mut self, first: Micros, last: Micros) -> Result<Series, StoreError> {
        let (next, end) = (Some(first.nanos()), u64::MAX);
        let mut series = Series { next, end, left: None, drawn: 0, ..self.series()? };
        series.take_due(last.nanos(), &mut Vec::new());
        Ok(series)
    }
}
