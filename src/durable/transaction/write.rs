//! What a store writes for a transaction.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::durable::{
    claim::{GroupId, GroupTurn},
    format::{JobKey, MessageBody, Micros, RateDebt, Record, Row, RunKey, StoredSignal},
};

/// Writes of one kind. A store makes them in the order in which it gets them, which is the order here.
#[derive(Debug)]
pub(crate) enum Write<'a> {
    /// The signals with these numbers, of the jobs with these ids, have been received. One that has an id
    /// leaves that behind, and the job's ids before its latest `REMEMBERED_IDS` go.
    TakeSignals(Vec<(i64, i64)>),
    /// Deletes the signals of these topics.
    DropTopics(Vec<(i64, Arc<str>)>),
    /// The signals that these jobs have not received become messages, whose action is `UNRECEIVED`.
    ReturnSignals(Vec<(i64, &'a JobKey)>),
    /// With their definitions, their steps and their signals.
    DeleteJobs(Vec<&'a Row>),
    /// Each row as it was and as it is to be. A job that is redefined is among them even if its row stays
    /// the same: a server that locks a row and reads its definition in one statement can tell only from the row that
    /// the definition it sees is out of date.
    UpdateJobs(Vec<(&'a Row, Row)>),
    /// Gives these jobs other keys.
    RenameJobs(Vec<(&'a JobKey, Arc<str>)>),
    /// With their definitions. They are in key order, so that transactions do not deadlock.
    InsertJobs(Vec<(&'a JobKey, Row)>),
    Redefine(Vec<Redefinition>),
    /// All those of these runs of the jobs with these ids.
    DeleteSteps(Vec<(i64, RunKey)>),
    /// The job's id, the run, the name and the value of each. It takes the place of any that has that name.
    SaveSteps(Vec<(i64, RunKey, Arc<str>, Arc<str>)>),
    /// They go by key, since a job that is new has no id yet.
    AddSignals(Vec<(JobKey, StoredSignal)>),
    SendMessages(Vec<(JobKey, MessageBody)>),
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

/// The definition of a job that has been edited.
#[derive(Debug)]
pub(crate) struct Redefinition {
    pub(crate) id: i64,
    pub(crate) spec: Arc<str>,
    /// `None` leaves it as it is.
    pub(crate) payload: Option<Arc<str>>,
    pub(crate) successor: Option<Arc<str>>,
}

/// A group needs a turn by a time, unless it has one.
#[derive(Debug)]
pub(crate) struct NeededTurn {
    pub(crate) of: GroupId,
    pub(crate) by: Micros,
    /// An attempt that counted towards its limit has ended, so it needs one at its other priorities too.
    pub(crate) has_freed: bool,
}

type StepValues = BTreeMap<Arc<str>, Arc<str>>;

/// The writes of a transaction, while they are being decided.
#[derive(Default)]
pub(super) struct Writes<'a> {
    deleted: Vec<&'a Row>,
    inserted: Vec<(&'a JobKey, Row)>,
    updated: Vec<(&'a Row, Row)>,
    redefined: Vec<Redefinition>,
    pub(super) renamed: Vec<(&'a JobKey, Arc<str>)>,
    deleted_steps: BTreeSet<(i64, RunKey)>,
    /// By run and then by name.
    steps: BTreeMap<(i64, RunKey), StepValues>,
    pub(super) signals: Vec<(JobKey, StoredSignal)>,
    pub(super) taken_signals: Vec<(i64, i64)>,
    pub(super) dropped_topics: Vec<(i64, Arc<str>)>,
    pub(super) returned_signals: BTreeSet<(i64, &'a JobKey)>,
    pub(super) sent: Vec<(JobKey, MessageBody)>,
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
                let payload = new.payload.take().filter(|it| old.payload.as_ref() != Some(it));
                let is_redefined =
                    payload.is_some() || (&new.spec, &new.successor) != (&old.spec, &old.successor);
                if is_redefined {
                    let (spec, successor) = (new.spec.clone(), new.successor.clone());
                    self.redefined.extend(old.id.map(|id| Redefinition {
                        id,
                        spec,
                        payload,
                        successor,
                    }));
                }
                if is_redefined || !new.has_columns_of(old) {
                    self.updated.push((old, new));
                }
            }
            (old, new) => {
                self.deleted.extend(old);
                self.inserted.extend(new.map(|new| (key, new)));
            }
        }
    }

    pub(super) fn save_step(&mut self, run: (i64, RunKey), name: Arc<str>, value: Arc<str>) {
        self.steps.entry(run).or_default().insert(name, value);
    }

    pub(super) fn delete_steps(&mut self, run: (i64, RunKey)) {
        self.steps.remove(&run);
        self.deleted_steps.insert(run);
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
        let saved = self.steps.into_iter().flat_map(|((id, run), values)| {
            values.into_iter().map(move |(name, value)| (id, run, name, value))
        });
        let needed = self.needed_turns.into_iter();
        let needed =
            needed.map(|(of, by)| NeededTurn { has_freed: self.freed.contains(&of), of, by });
        let history = Arc::<[_]>::from(self.history);
        let writes = [
            any(self.taken_signals, Write::TakeSignals),
            any(self.dropped_topics, Write::DropTopics),
            any(self.returned_signals, Write::ReturnSignals),
            any(self.deleted, Write::DeleteJobs),
            any(self.updated, Write::UpdateJobs),
            any(self.renamed, Write::RenameJobs),
            any(self.inserted, Write::InsertJobs),
            any(self.redefined, Write::Redefine),
            any(self.deleted_steps, Write::DeleteSteps),
            any(saved, Write::SaveSteps),
            any(self.signals, Write::AddSignals),
            any(self.sent, Write::SendMessages),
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
