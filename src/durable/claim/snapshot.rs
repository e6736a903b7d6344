//! What a store has read and locked for a transaction.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{budget::Budgets, turn::TakenTurn};
use crate::durable::format::{JobKey, Micros, Row, Rows};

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
