//! A job as a store reads and writes it.

use std::sync::Arc;

use super::{
    key::JobKey,
    state::{Filter, Stage},
    time::Micros,
};

/// The jobs of one name at one priority, or the turns of their groups. Either are taken in the order
/// of their `wake_at`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueId {
    pub(crate) priority: i8,
    pub(crate) name: Arc<str>,
    pub(crate) of_groups: bool,
}

/// What the jobs that one statement reads may [weigh](Row::weight). The last one may go past it.
pub(crate) const MOST_WEIGHT: usize = 4 << 20;

/// A byte of a spec weighs more than one of a payload, since the transaction has to parse it.
pub(crate) const SPEC_WEIGHT: usize = 4;

pub(crate) type Rows = Vec<(JobKey, Row)>;

/// A job, but for its name and key: its row of the table `jobs`, which each claim, renewal and ending
/// writes, and its spec, payload and successor from the table `definitions`, which they do not.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Row {
    /// What its definition and its steps refer to. The store draws it, and never uses it again. A job
    /// that replaces another gets its own.
    pub(crate) id: Option<i64>,
    /// Whether the inbox had messages for the job when it was locked.
    pub(crate) has_messages: bool,
    /// Where the store found it in its table. That holds only in the transaction that read it, and
    /// means nothing to the model.
    pub(crate) place: i64,
    pub(crate) stage: Stage,
    pub(crate) priority: i8,
    /// `None` if it was not read, because it can be large and nothing in the transaction needs it.
    pub(crate) payload: Option<Arc<str>>,
    /// A `Spec` as JSON.
    pub(crate) spec: Arc<str>,
    /// A `Successor` as JSON.
    pub(crate) successor: Option<Arc<str>>,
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
            id: None,
            has_messages: false,
            place: 0,
            stage,
            priority,
            payload: None,
            spec,
            successor: None,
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

    /// What reading its definition costs a transaction, in bytes of a payload.
    pub(crate) fn weight(&self) -> usize {
        let texts = self.payload.iter().chain(&self.successor);
        SPEC_WEIGHT * self.spec.len() + texts.map(|it| it.len()).sum::<usize>()
    }

    /// Whether the two are the same in the table `jobs`, whatever their definitions are.
    pub(crate) fn has_columns_of(&self, other: &Row) -> bool {
        let times = |it: &Row| {
            [it.next_at, it.wake_at, it.failed_at, it.forget_at, it.paused_at, it.ready_at]
        };
        let numbers = |it: &Row| (it.stage, it.priority, it.generation, it.revision, it.ticket);
        (numbers(self), times(self)) == (numbers(other), times(other))
            && (&self.progress, &self.error, &self.group)
                == (&other.progress, &other.error, &other.group)
    }

    pub(crate) fn has_lease(&self) -> bool {
        matches!(self.stage, Stage::Running | Stage::Cancelled)
    }

    /// Whether the job exists as far as users can tell.
    pub(crate) fn visible(&self, now: Micros) -> bool {
        self.stage != Stage::Cancelled && self.forget_at.is_none_or(|at| now < at)
    }

    pub(crate) fn matches(&self, filter: Filter) -> bool {
        match filter {
            Filter::All => true,
            Filter::Stage(stage) => self.stage == stage,
            Filter::Failures => self.failed_at.is_some(),
            Filter::Declared => self.revision.is_some(),
        }
    }
}
