//! What goes into a transaction and what comes out of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use foldhash::{HashMap, HashSet};

use super::{
    Budgets, Claim, ControlChange, Definition, Effect, Ending, Filter, GroupId, GroupTurn, JobKey,
    LeaseStatus, Micros, Mode, Notes, QueueId, Record, Row, Rows, Rules, Stored, TakenTurn, Timing,
};
use crate::{durable::StoreError, engine::CancelOutcome, job::Action, observe::EventKind};

/// One change to one job.
#[derive(Debug, Clone)]
pub(crate) enum Op {
    Put(Arc<Definition>, Mode),
    Cancel,
    Delete,
    Retry,
    Dismiss,
    /// It finds only a job that still matches the filter.
    Act(Action, Filter),
    Retire {
        revision: u32,
    },
    /// The store's clock has been set back by so much that it must have been wrong.
    FollowCorrection,
    /// With nothing in the notes, it only asks after the lease, and writes nothing.
    Note {
        token: i64,
        notes: Notes,
    },
    /// With `begins`, a suspect leaves its line.
    Renew {
        token: i64,
        begins: bool,
    },
    End {
        token: i64,
        ending: Ending,
        timing: Timing,
    },
}

impl Op {
    /// Roughly how many bytes it adds to a transaction.
    pub(crate) fn weight(&self) -> usize {
        if let Op::Put(definition, _) = self { definition.payload.len() } else { 0 }
    }

    /// The group that it stores a job in.
    pub(crate) fn group(&self) -> Option<&str> {
        if let Op::Put(definition, _) = self { definition.group.as_deref() } else { None }
    }

    /// That of the claim which it is about, if it is a replica's and not a caller's.
    pub(crate) fn token(&self) -> Option<i64> {
        match *self {
            Op::Note { token, .. } | Op::Renew { token, .. } | Op::End { token, .. } => Some(token),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Answer {
    Stored(Stored),
    Cancelled(CancelOutcome),
    Found(bool),
    Acted(Effect),
    Lease(LeaseStatus),
    Refused(StoreError),
    /// Another transaction holds the row. Nothing was done.
    Busy,
}

/// A request for up to `room` due runs.
#[derive(Debug, Clone)]
pub(crate) struct Want {
    /// In order, each with the `wake_at` to look from. Before it lie the index entries of the jobs
    /// that have run, which an old snapshot can keep from being cleared away.
    pub(crate) queues: Vec<(QueueId, Micros)>,
    pub(crate) room: usize,
    /// How much of the room is workers that can start at once.
    pub(crate) free: usize,
    /// When this replica last gave the jobs with no group a turn.
    pub(crate) served_at: Micros,
}

#[derive(Debug, Clone)]
pub(crate) struct Transaction {
    pub(crate) rules: Rules,
    /// Applied in order, before any claim.
    pub(crate) ops: Vec<(JobKey, Op)>,
    pub(crate) wants: Vec<Want>,
    /// The tokens of the claims that the replica has, which its wants must not take over.
    pub(crate) held: HashSet<i64>,
    /// Whether the replica has no suspect, so that one may start at once.
    pub(crate) may_try: bool,
    /// Set by `apply`.
    pub(super) is_decided: Arc<AtomicBool>,
}

impl Transaction {
    pub(crate) fn of(rules: Rules, ops: Vec<(JobKey, Op)>) -> Self {
        let (wants, held, is_decided) = Default::default();
        Transaction { rules, ops, wants, held, may_try: false, is_decided }
    }

    /// Whether a store got as far as to write. If it failed before that, it has committed nothing.
    pub(crate) fn may_be_committed(&self) -> bool {
        self.is_decided.load(Ordering::Relaxed)
    }

    /// The rows that the ops need, each once and in order, and whether their payloads are needed.
    pub(crate) fn keys(&self) -> Vec<(&JobKey, bool)> {
        let compares = |op: &Op| matches!(op, Op::Put(_, Mode::Declare { .. }));
        let mut keys = Vec::from_iter(self.ops.iter().map(|(key, op)| (key, compares(op))));
        keys.sort_unstable_by_key(|&(key, payload)| (key, !payload));
        keys.dedup_by_key(|(key, _)| *key);
        keys
    }
}

/// What a store has read and locked for a transaction.
#[derive(Debug, Default)]
pub(crate) struct Snapshot {
    pub(crate) now: Micros,
    /// It must differ between transactions, also those of other processes.
    pub(crate) seed: u64,
    /// Those of the ops, and the lapsed ones.
    pub(crate) rows: HashMap<JobKey, Row>,
    /// Rows that exist but could not be locked.
    pub(crate) busy: HashSet<JobKey>,
    /// For each want, due rows in the order in which they are to start.
    pub(crate) due: Vec<Rows>,
    /// Rows with a lease that has run out and still counts towards a limit.
    pub(crate) lapsed: Vec<JobKey>,
    pub(crate) turns: Vec<TakenTurn>,
    /// The names that [`lock_names`](super::ClaimReader::lock_names) got before the controls were read.
    pub(crate) locked: HashSet<Arc<str>>,
    pub(crate) budgets: Budgets,
    /// Why the store cannot keep pauses and groups, if it cannot.
    pub(crate) lacks: Option<String>,
}

impl Snapshot {
    /// Those of the next want.
    pub(crate) fn add_due(&mut self, rows: Rows) {
        for (key, row) in &rows {
            // It may have been read without its payload.
            self.rows.get_mut(key).into_iter().for_each(|known| known.clone_from(row));
        }
        self.due.push(rows);
    }
}

/// A row as it was and as it is to be. With no old one it is inserted, and with no new one deleted.
#[derive(Debug)]
pub(crate) struct Write<'a> {
    pub(crate) key: &'a JobKey,
    pub(crate) old: Option<&'a Row>,
    /// It has a payload only if that has changed.
    pub(crate) new: Option<Row>,
}

/// What a transaction did. None of it is true until the writes are committed.
#[derive(Debug, Default)]
pub(crate) struct Applied {
    pub(crate) now: Micros,
    /// One for each op.
    pub(crate) answers: Vec<Answer>,
    /// One for each want.
    pub(crate) claimed: Vec<Claimed>,
    pub(crate) history: Vec<(JobKey, Record)>,
    pub(crate) unreadable: Vec<(JobKey, StoreError)>,
    /// For each queue, the earliest `wake_at` that is new to it or was moved forward.
    pub(crate) sooner: BTreeMap<QueueId, Micros>,
    /// The running jobs that callers have changed.
    pub(crate) changed: Vec<JobKey>,
    /// The actions that changed something.
    pub(crate) acted: Vec<(JobKey, EventKind)>,
    /// The turns to add, in place of those that were taken.
    pub(crate) turns: Vec<GroupTurn>,
    /// The groups that need a turn by then, unless they have one. These come after `turns`.
    pub(crate) ready: BTreeMap<GroupId, Micros>,
    /// The groups that have freed a place, and so need a turn now at their other priorities too.
    pub(crate) freed: BTreeSet<GroupId>,
    /// The names that have freed one.
    pub(crate) opened: BTreeSet<Arc<str>>,
    /// The new `rate_at` of names.
    pub(crate) rates: Vec<(Arc<str>, Micros)>,
    /// The names of which nothing more can start, and until when.
    pub(crate) held: Vec<(Arc<str>, Micros)>,
    /// Whether its claims met a pause, a limit or a group.
    pub(crate) has_budgets: bool,
}

impl Applied {
    /// The rows to add to the table of history.
    pub(crate) fn new_history(&self) -> Vec<&(JobKey, Record)> {
        self.history.iter().filter(|(_, record)| !record.is_in_row).collect()
    }

    /// What replicas need to hear of it.
    pub(crate) fn announcements(&self) -> impl Iterator<Item = Announcement> {
        let sooner = self.sooner.iter();
        let sooner = sooner.map(|(queue, &at)| Announcement::Due {
            queue: queue.clone(),
            at,
            now: self.now,
        });
        let opened = self
            .opened
            .iter()
            .map(|name| Announcement::Opened { name: name.clone(), at: self.now });
        self.changed.iter().cloned().map(Announcement::Changed).chain(sooner).chain(opened)
    }
}

/// What one want brought.
#[derive(Debug, Default)]
pub(crate) struct Claimed {
    pub(crate) claims: Vec<Claim>,
    /// How many due rows and turns were dealt with. Either can be due and yield no run.
    pub(crate) rows: usize,
    /// What is left in each of its queues. The store reads this after the writes.
    pub(crate) heads: Vec<Head>,
}

/// The front of a queue.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Head {
    /// The earliest `wake_at`.
    pub(crate) first: Option<Micros>,
    /// The earliest that is still to come.
    pub(crate) next: Option<Micros>,
}

/// News of a commit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Announcement {
    /// A job needs attention at `at`, and the store's clock read `now`.
    Due { queue: QueueId, at: Micros, now: Micros },
    /// Some job does, in any queue.
    Somewhere(Micros),
    /// A job has been replaced or cancelled while it ran.
    Changed(JobKey),
    /// An attempt that counted towards a limit of this name has ended.
    Opened { name: Arc<str>, at: Micros },
    /// Jobs of this name, or of any, have been paused.
    Paused(Option<Arc<str>>),
}

impl ControlChange {
    /// What replicas need to hear, if it has changed anything.
    pub(crate) fn announcement(&self) -> Announcement {
        match self {
            ControlChange::Pause(scope) => Announcement::Paused(scope.name.clone()),
            _ => Announcement::Somewhere(Micros(0)),
        }
    }
}
