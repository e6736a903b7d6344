//! The steps and the signals of a store that is a few maps.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::durable::{
    claim::SignalId,
    format::{MessageBody, RunKey, StoredSignal},
    model::SentSignal,
    transaction::Write,
};

type NamedValues = BTreeMap<Arc<str>, Arc<str>>;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct SavedTables {
    pub(crate) steps: BTreeMap<(i64, RunKey), NamedValues>,
    signals: BTreeMap<(i64, i64), StoredSignal>,
    pub(super) ids: BTreeSet<SignalId>,
}

impl SavedTables {
    pub(crate) fn delete_job(&mut self, id: Option<i64>) {
        self.steps.retain(|(job, _), _| Some(*job) != id);
        self.signals.retain(|(job, _), _| Some(*job) != id);
        self.ids.retain(|(job, ..)| Some(*job) != id);
    }

    pub(super) fn add_signal(&mut self, job: i64, signal: &StoredSignal) {
        self.ids.extend(signal.id.clone().map(|id| (job, signal.topic.clone(), id)));
        assert!(self.signals.insert((job, signal.number), signal.clone()).is_none());
    }

    pub(super) fn pending(&self, job: i64) -> Vec<StoredSignal> {
        self.signals.range((job, 0)..(job + 1, 0)).map(|(_, signal)| signal.clone()).collect()
    }

    pub(super) fn return_signals(&mut self, job: i64) -> Vec<MessageBody> {
        let signals = self.signals.extract_if((job, 0)..(job + 1, 0), |_, _| true);
        let message = |(_, StoredSignal { topic, id, payload, .. })| {
            SentSignal { topic, id, payload }.to_message(MessageBody::UNRECEIVED)
        };
        signals.map(message).collect()
    }

    pub(super) fn write(&mut self, write: &Write<'_>) {
        match write {
            Write::DeleteSteps(runs) => self.steps.retain(|run, _| !runs.contains(run)),
            Write::SaveSteps(steps) => {
                for (job, run, name, value) in steps {
                    self.steps.entry((*job, *run)).or_default().insert(name.clone(), value.clone());
                }
            }
            Write::TakeSignals(taken) => {
                assert!(
                    taken.iter().all(|it| self.signals.remove(it).is_some()),
                    "a signal was taken twice"
                );
            }
            Write::DropTopics(topics) => {
                self.signals
                    .retain(|(job, _), signal| !topics.contains(&(*job, signal.topic.clone())));
            }
            other => unreachable!("{other:?} is for another table"),
        }
    }
}
