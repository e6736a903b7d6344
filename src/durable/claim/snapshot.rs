//! What a store has read and locked for a transaction.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use foldhash::{HashMap, HashSet};

use super::{budget::Budgets, rotation::Idle, turn::TakenTurn};
use crate::durable::format::{JobKey, Message, Micros, Row, Rows};

/// What a store has read and locked for a transaction.
#[derive(Debug, Default)]
pub(crate) struct Snapshot {
    pub(crate) now: Micros,
    /// It must differ between transactions, also those of other processes.
    pub(crate) seed: u64,
    /// The jobs that the ops and the messages are for, and those in `lapsed`.
    pub(crate) rows: HashMap<JobKey, Row>,
    /// The jobs that no op may change and no claim may take: another transaction has locked them, or there
    /// was too much to read of them or of their messages.
    pub(crate) busy: HashSet<JobKey>,
    /// The job at which reading those of the ops stopped.
    pub(crate) cut_at: Option<JobKey>,
    /// One for each want.
    pub(crate) chosen: Vec<Chosen>,
    /// Rows with a lease that has run out and still counts towards a limit.
    pub(crate) lapsed: Vec<JobKey>,
    pub(crate) turns: Vec<TakenTurn>,
    /// The names that [`lock_names`](super::ClaimReader::lock_names) got before the controls were read.
    pub(crate) locked: HashSet<Arc<str>>,
    pub(crate) budgets: Budgets,
    /// What the inbox has for these jobs, each job's in order. Their rows are in `rows`.
    pub(crate) messages: Vec<Message>,
    /// Of the signals that the ops and the messages send, those that their jobs have had before.
    pub(crate) known_signals: HashSet<SignalId>,
}

/// A job's id, a signal's name, and the id that its sender gave it.
pub(crate) type SignalId = (i64, Arc<str>, Arc<str>);

/// What has been chosen for one want.
#[derive(Debug, Default)]
pub(crate) struct Chosen {
    /// In the order in which they are to start.
    pub(crate) jobs: Rows,
    /// How many of the want's names were considered. The others have a lower priority.
    pub(crate) reached: usize,
    pub(crate) idle: Idle,
    /// Whether it ends because the jobs that were read had reached `MOST_WEIGHT`.
    pub(crate) is_heavy: bool,
    /// How many turns were taken and got no place.
    pub(crate) unused_turns: usize,
}

/// What a store has found of some keys.
#[derive(Debug, Default)]
pub(crate) struct LockedJobs {
    pub(crate) locked: Rows,
    /// Another transaction has locked these, or they were not read.
    pub(crate) busy: Vec<JobKey>,
    /// The first that was not read, because those before it had reached `MOST_WEIGHT`.
    pub(crate) cut_at: Option<JobKey>,
    /// These have no job, but have messages.
    pub(crate) only_messages: Vec<JobKey>,
}

impl Snapshot {
    /// An empty one. `RandomState` is seeded by the operating system, and differs at each call.
    pub(crate) fn at(now: Micros) -> Self {
        Snapshot { now, seed: RandomState::new().hash_one(()), ..Snapshot::default() }
    }

    /// Records the names that have just been locked, and advances `now` to the time of the lock. Another claim may
    /// have used their rate limits since this transaction began. Against the older time, that debt would look like
    /// a clock that was set back, and part of it would be forgiven.
    pub(crate) fn add_locked(&mut self, names: Vec<(Arc<str>, Micros)>) {
        for (name, at) in names {
            self.locked.insert(name);
            self.now = self.now.max(at);
        }
    }

    /// Adds the due jobs of the next want.
    pub(crate) fn add_chosen(&mut self, chosen: Chosen) {
        for (key, row) in &chosen.jobs {
            // It may have been read without its payload.
            self.rows.get_mut(key).into_iter().for_each(|known| known.clone_from(row));
        }
        self.chosen.push(chosen);
    }
}
