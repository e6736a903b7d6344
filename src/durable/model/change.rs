//! What callers do to a job: store, declare, cancel, delete, retry and dismiss it.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Instant,
};

use fastrand::Rng;
use jiff::Timestamp;

use super::job::DecodedJob;
use crate::{
    durable::{
        error::StoreError,
        format::{
            JobKey, MAX_PAYLOAD, Micros, Moment, Progress, Row, Spec, Stage, StoredRun, check_group,
        },
    },
    engine::CancelOutcome,
    schedule::Plan,
};

/// Raw JSON can be nested deeply enough to overflow PostgreSQL's parser, which would fail every
/// call that shares its commit.
const MAX_DEPTH: usize = 128;

/// What storing a job did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stored {
    /// The key had no unfinished job, and now it has.
    Created,
    /// The key had a job, and this one took its place.
    Replaced,
    /// The same job was declared already.
    Unchanged,
    /// The job that was there stays: the key was taken, or its declaration has a higher revision.
    Kept,
}

/// What to do if the key has a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Replace,
    IfAbsent,
    Declare { revision: u32 },
}

/// A job as a caller gave it, checked.
#[derive(Debug)]
pub(crate) struct Definition {
    spec: Spec,
    spec_json: Arc<str>,
    first: Option<Moment>,
    priority: i8,
    pub(crate) payload: Arc<str>,
    pub(crate) group: Option<Arc<str>>,
    ticket: Option<i64>,
    /// The generation that the call gives its job. The lowest bit is set if that replaces another. It is
    /// drawn once, so a call that is applied again finds what it did the first time.
    generation: i64,
}

/// The time of a call in microseconds, but never the same twice.
fn next_ticket() -> i64 {
    static LAST: AtomicI64 = AtomicI64::new(0);
    LAST.fetch_max(Timestamp::now().as_microsecond(), Ordering::Relaxed);
    LAST.fetch_add(1, Ordering::Relaxed)
}

impl Definition {
    pub(crate) fn new(mut plan: Plan, payload: String, now: Instant) -> Result<Self, StoreError> {
        if payload.len() > MAX_PAYLOAD {
            return Err(StoreError::PayloadTooLarge(payload.len()));
        }
        if depth(&payload) > MAX_DEPTH {
            return Err(StoreError::Payload(format!("it is nested more than {MAX_DEPTH} deep")));
        }
        let (priority, group) = (plan.priority, plan.take_group());
        group.as_deref().map_or(Ok(()), check_group)?;
        let ticket = group.as_ref().map(|_| next_ticket());
        let (spec, first) = Spec::new(plan, now)?;
        let spec_json = spec.to_json();
        let (payload, generation) = (payload.into(), RandomState::new().hash_one(()) as i64 & !1);
        Ok(Definition { spec, spec_json, first, priority, payload, group, ticket, generation })
    }

    /// What this very call did, if it is the one that stored the row.
    pub(crate) fn has_stored(&self, row: &Row) -> Option<Stored> {
        let stored = if row.generation & 1 == 1 { Stored::Replaced } else { Stored::Created };
        let has_edited = || {
            let progress = Progress::read(row, row.generation);
            progress.is_ok_and(|it| it.edited_by == Some(self.generation))
        };
        match row.generation & !1 == self.generation {
            true => Some(stored),
            false => (self.spec.repeats() && has_edited()).then_some(Stored::Replaced),
        }
    }

    /// Whether the only times in its new row are `next_at` and `wake_at`, and are a delay from now.
    #[cfg(feature = "postgres")]
    pub(crate) fn is_only_a_delay(&self) -> bool {
        let is_delay = matches!(self.first, Some(Moment::AfterUs(_)));
        is_delay && !self.spec.repeats() && self.group.is_none()
    }

    /// A new generation, which inherits only the leases and the pause of `old`.
    fn begin(
        &self,
        old: Option<&Row>,
        replaces: bool,
        now: Micros,
        mut random: Rng,
    ) -> Result<DecodedJob, StoreError> {
        let series = self.spec.start(self.first, now, random.fork())?;
        let generation = self.generation | i64::from(replaces);
        let row = Row {
            place: old.map_or(0, |old| old.place),
            payload: Some(self.payload.clone()),
            generation,
            paused_at: old.and_then(|old| old.paused_at),
            group: self.group.clone(),
            ticket: self.ticket,
            ..Row::new(Stage::Scheduled, self.priority, self.spec_json.clone())
        };
        // A job that cannot be read can still be replaced.
        let progress = old.and_then(|old| Progress::read(old, generation).ok()).unwrap_or_default();
        let mut job = DecodedJob::new(row, self.spec.clone(), progress, random);
        job.set_series(&series);
        Ok(job)
    }

    /// The argument of the SQL function `chime.put`. Times that were given as delays are sent as
    /// delays, to count on the store's clock.
    #[cfg(feature = "postgres")]
    pub(crate) fn to_argument(
        &self,
        job: &JobKey,
        now: Micros,
    ) -> Result<serde_json::Value, StoreError> {
        let DecodedJob { row, mut progress, .. } = self.begin(None, false, now, Rng::new())?;
        let next = row.next_at.unwrap_or(now);
        let is_calendar =
            matches!(self.spec.options()?.cadence, crate::schedule::Cadence::Calendar(_));
        let first = match self.first {
            _ if is_calendar => Moment::AtUs(next),
            Some(Moment::AtUs(_)) => Moment::AtUs(next),
            _ => Moment::AfterUs(next.since(now).as_micros() as u64),
        };
        progress.end = None;
        Ok(serde_json::json!({
            "name": &*job.name, "key": &*job.key, "group": self.group.as_deref(), "priority": self.priority,
            "payload": &*self.payload, "spec": &*self.spec_json, "progress": progress,
            "if_absent": false, "first": first, "until": self.spec.until(),
        }))
    }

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
            Mode::Replace | Mode::IfAbsent => {
                self.spec.start(self.first, now, job.random.fork())?;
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

/// How deeply the arrays and objects of valid JSON are nested.
fn depth(json: &str) -> usize {
    let (mut bytes, mut in_string, mut open, mut deepest) = (json.bytes(), false, 0_usize, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => open += 1,
            b']' | b'}' if !in_string => open = open.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(open);
    }
    deepest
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

pub(crate) fn cancel(slot: &mut Option<Row>, now: Micros, random: Rng) -> CancelOutcome {
    // A schedule that a failure has stopped still has its next occurrence.
    let can_go_on = |row: &&Row| row.stage != Stage::Failed || row.next_at.is_some();
    match slot.as_ref().filter(can_go_on).map(|row| row.stage) {
        None | Some(Stage::Finished | Stage::Cancelled) => CancelOutcome::Gone,
        Some(stage) => {
            delete(slot, now, random);
            if stage == Stage::Running { CancelOutcome::Running } else { CancelOutcome::Cancelled }
        }
    }
}

/// Does what the SQL function `chime.cancel` does, and decodes nothing either.
pub(crate) fn delete(slot: &mut Option<Row>, now: Micros, mut random: Rng) -> bool {
    let existed = slot.as_ref().is_some_and(|row| row.visible(now));
    *slot = slot.take().filter(|row| matches!(row.stage, Stage::Running | Stage::Cancelled));
    if let Some(row) = slot {
        row.stage = Stage::Cancelled;
        row.generation = random.i64(..);
        (row.revision, row.next_at, row.failed_at, row.error) = (None, None, None, None);
        (row.paused_at, row.ready_at) = (None, None);
    }
    existed
}

/// Takes the kept failure off a job, and runs that occurrence `again` or not.
pub(crate) fn resolve_failure(job: &mut DecodedJob, again: bool, now: Micros) -> bool {
    let Some(failure) = job.progress.failed.take() else { return false };
    (job.row.failed_at, job.row.error) = (None, None);
    if again {
        let run = StoredRun { failures: 0, takeovers: 0, retry_at: Some(now), ..failure.run };
        job.progress.runs.push(run);
    }
    true
}
