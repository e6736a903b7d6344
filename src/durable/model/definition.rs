//! A job as a caller gave it, and the new job that it makes.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::{Duration, Instant},
};

use fastrand::Rng;
use jiff::Timestamp;

use super::job::DecodedJob;
use crate::{
    durable::{
        error::StoreError,
        format::{Micros, Moment, ParentLink, Progress, Row, Spec, Stage, check_group},
        sizes::MAX_PAYLOAD,
    },
    schedule::{Plan, time::saturating_nanos},
};

/// serde_json reads no deeper, so no handler could decode such a payload.
const MAX_DEPTH: usize = 128;

/// What storing a job did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stored {
    /// The key had no unfinished job, or for a call that coalesces none that waited, and now it has.
    Created,
    /// The key had a job, and this one took its place.
    Replaced,
    /// The same job was declared already.
    Unchanged,
    /// The job that was there stays: the key was taken, or its declaration has a higher revision.
    Kept,
    /// The item was added to the payload of the job that waits.
    Gathered,
}

/// What to do if the key has a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Replace,
    IfAbsent,
    Declare { revision: u32 },
    Coalesce(Coalesce),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Coalesce {
    UnlessWaiting,
    Debounce {
        longest_us: u64,
    },
    /// The payload is a list of items.
    Gather,
}

impl Coalesce {
    pub(crate) fn debounce(longest: Duration) -> Self {
        Coalesce::Debounce { longest_us: saturating_nanos(longest) / 1000 }
    }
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
    pub(super) ticket: Option<i64>,
    /// The generation that the call gives its job. The lowest bit is set if that replaces another. It is
    /// drawn once, so a call that is applied again finds what it did the first time.
    pub(super) generation: i64,
    pub(super) parent: Option<ParentLink>,
    /// The key that the handler sees, if the job holds gathered items and is stored under another key.
    pub(super) own_key: Option<Arc<str>>,
    /// How long its name keeps a finished job, if the caller knows of a time.
    pub(crate) remember: Option<Duration>,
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
        check_payload(&payload)?;
        Definition::checked(Spec::new(plan, now)?, queue, &payload, drawn)
    }

    /// The caller has checked the payload.
    pub(super) fn checked(
        (spec, first): (Spec, Option<Moment>),
        (priority, group): (i8, Option<Arc<str>>),
        payload: &str,
        (generation, ticket): (i64, i64),
    ) -> Result<Self, StoreError> {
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
            parent: None,
            own_key: None,
            remember: None,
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
    pub(super) fn begin(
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
        if self.parent.is_some() || self.own_key.is_some() {
            let ties = job.progress.ties_mut();
            (ties.parent, ties.own_key) = (self.parent.clone(), self.own_key.clone());
        }
        Ok(job)
    }
}

/// Refuses valid JSON that is too long or too deep.
pub(crate) fn check_payload(payload: &str) -> Result<(), StoreError> {
    if payload.len() > MAX_PAYLOAD {
        Err(StoreError::PayloadTooLarge(payload.len()))
    } else if depth(payload) > MAX_DEPTH {
        Err(StoreError::Payload(format!("it is nested more than {MAX_DEPTH} deep")))
    } else {
        Ok(())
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
