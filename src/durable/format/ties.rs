//! The part of a job's `progress` that ties it to others: its parent, its children, its signals, and those who
//! await it.
//!
//! These types are a file format. A change to a released field needs a migration.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    json::{is_default, to_json},
    key::{JobKey, RunKey},
    time::Micros,
};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Ties {
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) parent: Option<ParentLink>,
    /// The batches whose endings a run may still want.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) children: Vec<(RunKey, ChildBatch)>,
    /// For each topic, how many signals have not been received, and their bytes.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) pending: BTreeMap<Arc<str>, (u32, usize)>,
    /// The number of the latest signal.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) last_signal: i64,
    /// Some process waits for its result, so its end is announced.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) is_awaited: bool,
    /// The latest time to which a debounce may put it off.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) latest: Option<Micros>,
    /// Its payload is a list of items that were gathered.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) gathers: bool,
    /// The key that it had, before it failed and was set aside for later items.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) own_key: Option<Arc<str>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ParentLink {
    pub(crate) job: JobKey,
    pub(crate) topic: Arc<str>,
    /// The child's place in its batch.
    pub(crate) index: u32,
    /// The key that the parent gets if it is set aside, which only a job that gathers can be.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) aside: Option<Arc<str>>,
    /// The parent has been sent the child's ending.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_told: bool,
}

/// The children that one step has started.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ChildBatch {
    pub(crate) topic: Arc<str>,
    pub(crate) name: Arc<str>,
    /// Each child's key is this and its index.
    pub(crate) prefix: Arc<str>,
    pub(crate) count: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_detached: bool,
}

impl ChildBatch {
    pub(crate) fn child(&self, index: u32) -> JobKey {
        JobKey { name: self.name.clone(), key: format!("{}{index}", self.prefix).into() }
    }
}

/// What a run that has given up its worker waits for. Its time, if it has one, is the run's `retry_at`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Awaited {
    /// The first few of the steps that wait, to be shown.
    pub(crate) steps: Vec<Arc<str>>,
    /// It goes on once any of these topics has so many signals pending.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) topics: BTreeMap<Arc<str>, u32>,
    /// A step sleeps, or waits for its next try.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) can_hurry: bool,
    /// Why a step that waits for its next try has failed.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) error: Option<String>,
}

/// The job that is to follow the one that has its key, since that had begun when a call coalesced. It is the
/// column `successor` of the definition: a line of JSON, and then the payload, to which an item can so be added
/// without parsing it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Successor {
    pub(crate) spec: Arc<str>,
    #[serde(skip)]
    pub(crate) payload: Arc<str>,
    pub(crate) priority: i8,
    pub(crate) group: Option<Arc<str>>,
    pub(crate) ticket: Option<i64>,
    pub(crate) due: Micros,
    /// As in `Ties`.
    pub(crate) latest: Option<Micros>,
    pub(crate) gathers: bool,
}

impl Successor {
    pub(crate) fn to_text(&self) -> String {
        [&to_json(self), "\n", &self.payload].concat()
    }

    pub(crate) fn parse(text: &str) -> serde_json::Result<Self> {
        let (head, payload) = text.split_once('\n').unwrap_or_default();
        Ok(Successor { payload: payload.into(), ..serde_json::from_str(head)? })
    }
}
