//! Storing a job: creating it, replacing it, editing it, or keeping the one that is there.

use fastrand::Rng;

use super::{
    coalesce::coalesce,
    definition::{Definition, Mode, Stored},
    job::DecodedJob,
};
use crate::durable::{
    error::StoreError,
    format::{Micros, Row, Stage},
};

impl Definition {
    /// Changes a repeating job in place, so that its runs and its past outlive the change.
    fn edit(&self, job: &mut DecodedJob, mode: Mode, now: Micros) -> Result<Stored, StoreError> {
        let is_same = || {
            let same_payload =
                job.row.payload.as_ref().is_some_and(|it| same_json(it, &self.payload));
            let same_queue = job.row.priority == self.priority && job.row.group == self.group;
            job.spec == self.spec && same_queue && same_payload && !job.is_retired()
        };
        match mode {
            Mode::Declare { .. } if is_same() => return Ok(Stored::Unchanged),
            Mode::Declare { .. } => job.edit(&self.spec, false, now)?,
            _ => {
                self.check_schedule(now)?;
                job.edit(&self.spec, true, now)?;
                for run in job.progress.runs.iter_mut().filter(|run| run.lease.is_some()) {
                    run.generation = job.random.i64(..);
                }
                (job.progress.failed, job.row.failed_at, job.row.error) = (None, None, None);
                job.resume_fixed_delay(now)?;
            }
        }
        (job.row.spec, job.progress.edited_by) = (self.spec_json.clone(), Some(self.generation));
        (job.row.priority, job.row.group, job.row.ticket) =
            (self.priority, self.group.clone(), self.ticket);
        job.row.payload = Some(self.payload.clone());
        Ok(Stored::Replaced)
    }
}

/// The same hash map is written in another order by each process. A `Value` rounds long numbers,
/// so their digits are compared as well.
fn same_json(a: &str, b: &str) -> bool {
    let value = |json| serde_json::from_str::<serde_json::Value>(json).ok();
    a == b || (value(a).is_some_and(|a| Some(a) == value(b)) && digits(a) == digits(b))
}

fn digits(json: &str) -> Vec<&str> {
    let runs = json.split(|c: char| !c.is_ascii_digit()).filter(|run| !run.is_empty());
    let mut runs = Vec::from_iter(runs);
    runs.sort_unstable();
    runs
}

/// Returns the job as it now is, unless the one that was there is kept.
pub(crate) fn put(
    old: Option<&Row>,
    definition: &Definition,
    mode: Mode,
    now: Micros,
    random: Rng,
) -> Result<(Stored, Option<DecodedJob>), StoreError> {
    let present = old.filter(|row| row.visible(now));
    let revision = match mode {
        Mode::IfAbsent if present.is_some() => return Ok((Stored::Kept, None)),
        Mode::IfAbsent | Mode::Replace => None,
        Mode::Coalesce(how) => {
            let (stored, job) = coalesce((old, present), (definition, how), now, random)?;
            return Ok((stored, Some(job)));
        }
        Mode::Declare { revision } => Some(i64::from(revision)),
    };
    if revision.is_some() && present.is_some_and(|row| row.revision > revision) {
        return Ok((Stored::Kept, None));
    }
    let goes_on = |job: &DecodedJob| job.row.next_at.is_some() || job.own_runs() > 0;
    let repeating = present
        .filter(|_| definition.spec.repeats())
        .and_then(|row| DecodedJob::decode(row, random.clone()).ok())
        .filter(|job| job.spec.repeats() && (revision.is_some() || goes_on(job)));
    let (mut job, stored) = match repeating {
        Some(mut job) => definition.edit(&mut job, mode, now).map(|stored| (job, stored))?,
        None => {
            let replaces = present.is_some_and(|row| row.stage != Stage::Finished);
            let stored = if replaces { Stored::Replaced } else { Stored::Created };
            (definition.begin(old, replaces, now, random)?, stored)
        }
    };
    job.row.revision = revision;
    Ok((stored, Some(job)))
}
