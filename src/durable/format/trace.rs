//! The stored form of what scheduled a job. It is part of `spec`, and so of a file format.

use std::{
    hash::{BuildHasher, RandomState},
    num::NonZeroU64,
    sync::{Arc, LazyLock},
};

use serde::{Deserialize, Serialize};
use tracing::Id;

use crate::trace::{TraceContext, TraceLinks};

/// A span's id means something only in the process that made it.
static THIS_PROCESS: LazyLock<u32> = LazyLock::new(|| RandomState::new().hash_one(()) as u32);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct StoredTrace(Option<Box<TraceFields>>);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct TraceFields {
    #[serde(skip_serializing_if = "String::is_empty")]
    parent: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    state: String,
    /// A process, and a span in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    span: Option<(u32, NonZeroU64)>,
}

impl StoredTrace {
    pub(crate) fn new(links: Option<&TraceLinks>) -> Self {
        StoredTrace(links.map(|TraceLinks { context, caller, .. }| {
            Box::new(TraceFields {
                parent: context.as_ref().map_or("", TraceContext::traceparent).into(),
                state: context.as_ref().map_or("", TraceContext::tracestate).into(),
                span: caller.as_ref().map(|id| (*THIS_PROCESS, id.into_non_zero_u64())),
            })
        }))
    }

    pub(crate) fn is_none(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn links(&self) -> Option<Arc<TraceLinks>> {
        let TraceFields { parent, state, span } = &**self.0.as_ref()?;
        Some(Arc::new(TraceLinks {
            context: TraceContext::new(parent, state).ok(),
            caller: span.filter(|it| it.0 == *THIS_PROCESS).map(|it| Id::from_non_zero_u64(it.1)),
            waiting: None,
        }))
    }
}

/// A declaration is the same whoever makes it.
impl PartialEq for StoredTrace {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for StoredTrace {}
