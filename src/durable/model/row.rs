//! A job as a store reads and writes it.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Filter, Stage};
use crate::{
    durable::StoreError,
    schedule::{Base, Now, time::timestamp},
};

/// The most bytes in a job's name.
pub const MAX_NAME: usize = 128;

/// The most bytes in a group's name.
pub const MAX_GROUP: usize = 256;

/// The most bytes in a checkpoint's JSON: 64 KiB.
pub const MAX_CHECKPOINT: usize = 64 * 1024;

/// The most bytes in a key.
pub const MAX_KEY: usize = 512;

/// The most bytes in a payload's JSON: 256 KiB.
pub const MAX_PAYLOAD: usize = 256 * 1024;

/// Microseconds since the Unix epoch on the store's clock, which is as fine as PostgreSQL goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default, Serialize, Deserialize)]
pub(crate) struct Micros(pub(crate) i64);

/// To the second, for people.
impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0}", self.timestamp())
    }
}

impl Micros {
    /// A clock reading. It rounds down and deadlines round up, so nothing is early.
    pub(crate) fn reading(time: Timestamp) -> Self {
        Micros((crate::schedule::time::wall_nanos(time) / 1000) as i64)
    }

    /// A deadline that a user gave.
    pub(crate) fn checked(time: Timestamp) -> Result<Self, StoreError> {
        let now = Now { nanos: [0; 3], instant: Instant::now(), delays: Base::Wall };
        Ok(Micros::deadline(now.resolve_on(Base::Wall, time.into())?))
    }

    pub(crate) fn deadline(nanos: u64) -> Self {
        Micros(nanos.div_ceil(1000) as i64)
    }

    pub(crate) fn nanos(self) -> u64 {
        u64::try_from(self.0).unwrap_or(0).saturating_mul(1000)
    }

    pub(crate) fn timestamp(self) -> Timestamp {
        timestamp(self.nanos())
    }

    pub(crate) fn plus(self, duration: Duration) -> Self {
        let nanos = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        Micros::deadline(self.nanos().saturating_add(nanos))
    }

    pub(crate) fn minus(self, duration: Duration) -> Self {
        Micros(self.0.saturating_sub(duration.as_micros().try_into().unwrap_or(i64::MAX)))
    }

    pub(crate) fn since(self, earlier: Micros) -> Duration {
        Duration::from_nanos(self.nanos().saturating_sub(earlier.nanos()))
    }
}

/// What names one job.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct JobKey {
    pub(crate) name: Arc<str>,
    pub(crate) key: Arc<str>,
}

impl JobKey {
    pub(crate) fn new(name: &str, key: &str) -> Result<Self, StoreError> {
        check_name(name)?;
        if !fits(key, MAX_KEY) {
            return Err(StoreError::InvalidKey);
        }
        Ok(JobKey { name: name.into(), key: key.into() })
    }
}

/// The jobs of one name at one priority, or the turns of their groups. Either are taken in the order
/// of their `wake_at`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueId {
    pub(crate) priority: i8,
    pub(crate) name: Arc<str>,
    pub(crate) of_groups: bool,
}

pub(crate) fn check_name(name: &str) -> Result<(), StoreError> {
    if fits(name, MAX_NAME) { Ok(()) } else { Err(StoreError::InvalidName) }
}

pub(crate) fn check_group(group: &str) -> Result<(), StoreError> {
    if fits(group, MAX_GROUP) { Ok(()) } else { Err(StoreError::InvalidGroup) }
}

fn fits(text: &str, most: usize) -> bool {
    (1..=most).contains(&text.len()) && !text.contains('\0')
}

pub(crate) type Rows = Vec<(JobKey, Row)>;

/// The columns of the jobs table, but for the name and the key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Row {
    /// Where the store found it in its table. That holds only in the transaction that read it, and
    /// means nothing to the model.
    pub(crate) place: i64,
    pub(crate) stage: Stage,
    pub(crate) priority: i8,
    /// `None` if it was not read, because it can be large and nothing in the transaction needs it.
    pub(crate) payload: Option<Arc<str>>,
    /// A `Spec` as JSON.
    pub(crate) spec: Arc<str>,
    /// A `Progress` as JSON, or `None` if there is nothing to tell.
    pub(crate) progress: Option<String>,
    pub(crate) generation: i64,
    /// Set for declared jobs only.
    pub(crate) revision: Option<i64>,
    /// The next occurrence, without jitter.
    pub(crate) next_at: Option<Micros>,
    pub(crate) wake_at: Option<Micros>,
    /// Set while a run that failed for good is kept.
    pub(crate) failed_at: Option<Micros>,
    pub(crate) forget_at: Option<Micros>,
    pub(crate) error: Option<String>,
    pub(crate) paused_at: Option<Micros>,
    pub(crate) group: Option<Arc<str>>,
    /// For a job in a group, when it next needs a turn. Its `wake_at` is then only for its leases.
    pub(crate) ready_at: Option<Micros>,
    /// Orders the jobs of a group that are ready at the same time.
    pub(crate) ticket: Option<i64>,
}

impl Row {
    /// With nothing in any other column.
    pub(crate) fn new(stage: Stage, priority: i8, spec: Arc<str>) -> Self {
        Row {
            place: 0,
            stage,
            priority,
            payload: None,
            spec,
            progress: None,
            generation: 0,
            revision: None,
            next_at: None,
            wake_at: None,
            failed_at: None,
            forget_at: None,
            error: None,
            paused_at: None,
            group: None,
            ready_at: None,
            ticket: None,
        }
    }

    /// Whether the job exists as far as users can tell.
    pub(crate) fn visible(&self, now: Micros) -> bool {
        self.stage != Stage::Cancelled && self.forget_at.is_none_or(|at| now < at)
    }

    pub(super) fn matches(&self, filter: Filter) -> bool {
        match filter {
            Filter::All => true,
            Filter::Stage(stage) => self.stage == stage,
            Filter::Failures => self.failed_at.is_some(),
            Filter::Declared => self.revision.is_some(),
        }
    }
}
