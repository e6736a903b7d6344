//! What goes into a transaction and what comes out of it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use foldhash::{HashMap, HashMapExt, HashSet};

use super::news::Announcement;
use crate::{
    durable::{
        claim::Want,
        error::StoreError,
        format::{Filter, JobKey},
        model::{
            Coalesce, Definition, Effect, Ending, LeaseStatus, Mode, Notes, Rules, SentSignal,
            Stored, Timing,
        },
    },
    job::Action,
};

/// One change to one job.
#[derive(Debug, Clone)]
pub(crate) enum Op {
    Put(Arc<Definition>, Mode),
    /// Nothing but what comes before every op: applying the messages that the inbox has for the job.
    ApplyMessages,
    /// It finds only a job that still matches the filter.
    Act(Action, Filter),
    /// The same, for only the job of this generation.
    ActAsPlanned(Action, Filter, i64),
    ReplacePayload(Arc<str>),
    /// It is answered whether the signal is new.
    Signal(Arc<SentSignal>),
    /// Has the job's end announced. It is answered whether the job is there, and has yet to end.
    Await,
    Retire {
        revision: u32,
    },
    /// The store's clock has been set back by so much that it must have been wrong.
    FollowCorrection,
    /// Saves progress, a checkpoint or steps. With none, it only checks the lease, and writes nothing.
    Note {
        token: i64,
        notes: Notes,
    },
    /// `begins` marks that a run suspected of crashing its process has now started.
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
        match self {
            Op::Put(definition, _) => definition.payload.len(),
            Op::ReplacePayload(payload) => payload.len(),
            Op::Signal(signal) => signal.payload.len(),
            Op::Note { notes, .. } => notes.weight(),
            Op::End { ending: Ending::Done(Some(output)), .. } => output.get().len(),
            _ => 0,
        }
    }

    /// Whether it can be sent again within so long, if its commit may have happened, and still do its work once.
    pub(crate) fn may_repeat_after(&self, time: Duration, rules: &Rules) -> bool {
        match self {
            Op::Put(_, Mode::Coalesce(Coalesce::Gather)) => false,
            // A job that has run and been forgotten by then would be stored again.
            Op::Put(definition, _) => definition.remember.unwrap_or(rules.remember) >= time,
            Op::Signal(signal) => signal.id.is_some(),
            Op::ReplacePayload(_) | Op::Await => true,
            _ => false,
        }
    }

    fn needs_payload(&self) -> bool {
        matches!(
            self,
            Op::Put(_, Mode::Declare { .. } | Mode::Coalesce(_))
                | Op::ReplacePayload(_)
                | Op::End { ending: Ending::Failed { retry_in: None, .. }, .. }
        )
    }

    /// The group that it stores a job in.
    pub(crate) fn group(&self) -> Option<&str> {
        if let Op::Put(definition, _) = self { definition.group.as_deref() } else { None }
    }

    /// The token of the claim that it is about, if it is a replica's and not a caller's.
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
    /// Whether the op had anything to do.
    Done(bool),
    Acted(Effect),
    Lease(LeaseStatus),
    Refused(StoreError),
    /// The job is [busy](crate::durable::claim::Snapshot::busy), and the op was not applied.
    Busy,
}

#[derive(Debug, Clone)]
pub(crate) struct Transaction {
    pub(crate) rules: Rules,
    /// Applied in order, before any claim.
    pub(crate) ops: Vec<(JobKey, Op)>,
    /// A job whose lock it waits for, briefly. It skips any other that is locked, and this one if the wait fails.
    pub(crate) waits_for: Option<JobKey>,
    pub(crate) wants: Vec<Want>,
    /// The tokens of the claims that the replica has, which its wants must not take over.
    pub(crate) held: HashSet<i64>,
    /// Whether a run that is suspected of crashing its process may start at once, since the replica has no other.
    pub(crate) may_try: bool,
    /// Whether the other replicas are left out of the news that a slot under a limit is free.
    pub(crate) keeps_openings: bool,
    /// What they are to be told besides.
    pub(crate) news: Vec<Announcement>,
    /// Set by `apply`.
    pub(super) is_decided: Arc<AtomicBool>,
}

impl Transaction {
    pub(crate) fn of(rules: Rules, ops: Vec<(JobKey, Op)>) -> Self {
        let (wants, held, news, is_decided) = Default::default();
        Transaction {
            rules,
            ops,
            waits_for: None,
            wants,
            held,
            may_try: false,
            keeps_openings: false,
            news,
            is_decided,
        }
    }

    /// Whether a store got as far as to write. If it failed before that, it has committed nothing.
    pub(crate) fn may_be_committed(&self) -> bool {
        self.is_decided.load(Ordering::Relaxed)
    }

    /// The rows that the ops need, each once and in their order, and whether their payloads are needed.
    pub(crate) fn keys(&self) -> Vec<(&JobKey, bool)> {
        let (mut keys, mut positions) =
            (Vec::with_capacity(self.ops.len()), HashMap::with_capacity(self.ops.len()));
        for (key, op) in &self.ops {
            let position = *positions.entry(key).or_insert_with(|| {
                keys.push((key, false));
                keys.len() - 1
            });
            keys[position].1 |= op.needs_payload();
        }
        keys
    }
}
