//! What a store writes for a transaction.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::durable::{
    claim::{GroupId, GroupTurn},
    format::{JobKey, Micros, RateDebt, Record, Row, RunKey},
};

/// Writes of one kind. A store makes them in the order in which it gets them, which is the order here.
#[derive(Debug)]
pub(crate) enum Write<'a> {
    /// With their definitions and their steps.
    DeleteJobs(Vec<&'a Row>),
    /// With their definitions. They are in key order, so that transactions do not deadlock.
    InsertJobs(Vec<(&'a JobKey, Row)>),
    /// Each row as it was and as it is to be. Their definitions stay as they are.
    UpdateJobs(Vec<(&'a Row, Row)>),
    /// The id, the spec and the payload of each job that has been edited.
    Redefine(Vec<(i64, Arc<str>, Arc<str>)>),
    /// All those of these runs of the jobs with these ids.
    DeleteSteps(Vec<(i64, RunKey)>),
    SaveCheckpoints(Vec<(i64, RunKey, Arc<str>)>),
    AddHistory(Arc<[(JobKey, Record)]>),
    /// In place of those that the claim took.
    AddTurns(Vec<GroupTurn>),
    EnsureTurns(Vec<NeededTurn>),
    /// What names now owe of their rates.
    SpendRates(Vec<(Arc<str>, RateDebt)>),
    /// Copies the messages with these ids to the table of refused ones, each with its reason.
    RefuseMessages(Vec<(i64, String)>),
    DeleteMessages(Vec<i64>),
}

/// A group needs a turn by a time, unless it has one.
#[derive(Debug)]
pub(crate) struct NeededTurn {
    pub(crate) of: GroupId,
    pub(crate) by: Micros,
    /// An attempt that counted towards its limit has ended, so it needs one at its other priorities too.
    pub(crate) has_freed: bool,
}

/// The writes of a transaction, while they are being decided.
#[derive(Default)]
pub(super) struct Writes<'a> {
    deleted: Vec<&'a Row>,
    inserted: Vec<(&'a JobKey, Row)>,
    updated: Vec<(&'a Row, Row)>,
    redefined: Vec<(i64, Arc<str>, Arc<str>)>,
    /// A run's checkpoint, or with `None` that its steps go.
    pub(super) steps: BTreeMap<(i64, RunKey), Option<Arc<str>>>,
    pub(super) history: Vec<(JobKey, Record)>,
    pub(super) turns: Vec<GroupTurn>,
    pub(super) needed_turns: BTreeMap<GroupId, Micros>,
    pub(super) freed: BTreeSet<GroupId>,
    pub(super) rates: Vec<(Arc<str>, RateDebt)>,
    pub(super) refused: Vec<(i64, String)>,
    pub(super) read_messages: Vec<i64>,
}

impl<'a> Writes<'a> {
    /// Adds what turns a job's row from `old` into `new`.
    pub(super) fn change_job(&mut self, key: &'a JobKey, old: Option<&'a Row>, new: Option<Row>) {
        match (old, new) {
            (Some(old), Some(mut new)) if old.id == new.id => {
                let is_edited =
                    |payload: &mut _| new.spec != old.spec || old.payload.as_ref() != Some(payload);
                let edit = old.id.zip(new.payload.take_if(is_edited));
                self.redefined.extend(edit.map(|(id, payload)| (id, new.spec.clone(), payload)));
                self.updated.push((old, new));
            }
            (old, new) => {
                self.deleted.extend(old);
                self.inserted.extend(new.map(|new| (key, new)));
            }
        }
    }

    /// Leaves out the kinds that have nothing. Returns the history too.
    pub(super) fn into_list(mut self) -> (Vec<Write<'a>>, Arc<[(JobKey, Record)]>) {
        fn any<'a, T>(
            items: impl IntoIterator<Item = T>,
            kind: fn(Vec<T>) -> Write<'a>,
        ) -> Option<Write<'a>> {
            Some(Vec::from_iter(items)).filter(|items| !items.is_empty()).map(kind)
        }
        self.inserted.sort_unstable_by_key(|&(key, _)| key);
        let deleted = BTreeSet::from_iter(self.deleted.iter().filter_map(|row| row.id));
        self.steps.retain(|(id, _), _| !deleted.contains(id));
        let ended = self.steps.iter().filter(|(_, checkpoint)| checkpoint.is_none());
        let saved = self.steps.iter().filter_map(|(&(id, run), it)| Some((id, run, it.clone()?)));
        let needed = self.needed_turns.into_iter();
        let needed =
            needed.map(|(of, by)| NeededTurn { has_freed: self.freed.contains(&of), of, by });
        let history = Arc::<[_]>::from(self.history);
        let writes = [
            any(self.deleted, Write::DeleteJobs),
            any(self.inserted, Write::InsertJobs),
            any(self.updated, Write::UpdateJobs),
            any(self.redefined, Write::Redefine),
            any(ended.map(|(&run, _)| run), Write::DeleteSteps),
            any(saved, Write::SaveCheckpoints),
            (!history.is_empty()).then(|| Write::AddHistory(history.clone())),
            any(self.turns, Write::AddTurns),
            any(needed, Write::EnsureTurns),
            any(self.rates, Write::SpendRates),
            any(self.refused, Write::RefuseMessages),
            any(self.read_messages, Write::DeleteMessages),
        ];
        (writes.into_iter().flatten().collect(), history)
    }
}
