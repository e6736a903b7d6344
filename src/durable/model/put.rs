//! Storing a job: creating it, replacing it, editing it, or keeping the one that is there.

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
        format::{Micros, Moment, Progress, Row, Spec, Stage, check_group},
        sizes::MAX_PAYLOAD,
    },
    schedule::Plan,
};

/// serde_json reads no deeper, so no handler could decode such a payload.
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
    pub(super) spec: Spec,
    pub(super) spec_json: Arc<str>,
    pub(super) first: Option<Moment>,
    pub(super) priority: i8,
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
    /// That of a call. Instants in the plan are counted from `now`.
    pub(crate) fn new(mut plan: Plan, payload: String, now: Instant) -> Result<Self, StoreError> {
        let queue = (plan.priority, plan.take_group());
        let drawn = (RandomState::new().hash_one(()) as i64, next_ticket());
        Definition::checked(Spec::new(plan, now)?, queue, &payload, drawn)
    }

    /// The checks that calls and messages share. `payload` is valid JSON.
    pub(super) fn checked(
        (spec, first): (Spec, Option<Moment>),
        (priority, group): (i8, Option<Arc<str>>),
        payload: &str,
        (generation, ticket): (i64, i64),
    ) -> Result<Self, StoreError> {
        if payload.len() > MAX_PAYLOAD {
            return Err(StoreError::PayloadTooLarge(payload.len()));
        }
        if depth(payload) > MAX_DEPTH {
            return Err(StoreError::Payload(format!("it is nested more than {MAX_DEPTH} deep")));
        }
        group.as_deref().map_or(Ok(()), check_group)?;
        Ok(Definition {
            spec_json: spec.to_json(),
            spec,
            first,
            priority,
            payload: payload.into(),
            ticket: group.as_ref().map(|_| ticket),
            group,
            generation: generation & !1,
        })
    }

    /// Refuses a schedule that would have no occurrence if it began now.
    pub(crate) fn check_schedule(&self, now: Micros) -> Result<(), StoreError> {
        self.spec.start(self.first, now, Rng::with_seed(0)).map(drop)
    }

    /// What this very call did, if it is the one that stored the row.
    pub(crate) fn has_stored(&self, row: &Row) -> Option<Stored> {
        let stored = if row.generation & 1 == 1 { Stored::Replaced } else { Stored::Created };
        let has_edited = || {
            let progress = Progress::parse(row.progress.as_deref());
            progress.is_ok_and(|it| it.edited_by == Some(self.generation))
        };
        match row.generation & !1 == self.generation {
            true => Some(stored),
            false => (self.spec.repeats() && has_edited()).then_some(Stored::Replaced),
        }
    }

    /// A new job, which inherits only the leases and the pause of `old`.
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
            payload: Some(self.payload.clone()),
            generation,
            paused_at: old.and_then(|old| old.paused_at),
            group: self.group.clone(),
            ticket: self.ticket,
            ..Row::new(Stage::Scheduled, self.priority, self.spec_json.clone())
        };
        let progress = Progress::leases_of(old.and_then(|old| old.progress.as_deref()));
        let mut job = DecodedJob::new(row, self.spec.clone(), progress, random);
        job.set_series(&series);
        Ok(job)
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
