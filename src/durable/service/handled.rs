//! The names that this process has handlers for, and which of them it can still run.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use tokio::sync::Notify;

use crate::pool::AnyExecutor;

pub(crate) struct Handled {
    pools: BTreeMap<&'static str, Arc<dyn AnyExecutor>>,
    is_draining: AtomicBool,
    /// It can now run fewer names, which the next heartbeat should say.
    pub(crate) changed: Notify,
}

impl Handled {
    pub(crate) fn new(pools: BTreeMap<&'static str, Arc<dyn AnyExecutor>>) -> Self {
        Handled { pools, is_draining: AtomicBool::new(false), changed: Notify::new() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pools.is_empty()
    }

    /// In order.
    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> {
        self.pools.keys().copied()
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.pools.contains_key(name)
    }

    pub(crate) fn runs(&self, name: &str) -> bool {
        !self.is_draining() && self.pools.get(name).is_some_and(|it| it.is_open())
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.is_draining.load(Ordering::Relaxed)
    }

    pub(crate) fn drain(&self) {
        self.is_draining.store(true, Ordering::Relaxed);
    }
}
