//! A store in memory, which the replicas of one process can share.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::schema::SharedConnection;
use crate::durable::{error::StoreError, store::database::Listener, transaction::Announcement};

/// Clones are the same store. A panic leaves nothing in it half changed, since SQLite rolls back.
#[derive(Default)]
pub(crate) struct Memory(AssertUnwindSafe<Arc<MemoryInner>>);

#[derive(Default)]
struct MemoryInner {
    connection: Mutex<Option<SharedConnection>>,
    /// Each with its replica's number.
    listeners: Mutex<Vec<(u64, Weak<Listener>)>>,
}

impl Clone for Memory {
    fn clone(&self) -> Self {
        Memory(AssertUnwindSafe(self.0.clone()))
    }
}

impl Memory {
    /// The first caller opens it.
    pub(super) fn connection(
        &self,
        open: impl FnOnce() -> Result<SharedConnection, StoreError>,
    ) -> Result<SharedConnection, StoreError> {
        let mut connection = self.0.connection.lock();
        let opened = connection.take().map_or_else(open, Ok)?;
        Ok(connection.insert(opened).clone())
    }

    /// It hears for as long as it lives.
    pub(super) fn listen(&self, replica: u64, listener: &Arc<Listener>) {
        let mut listeners = self.0.listeners.lock();
        listeners.retain(|(_, it)| it.strong_count() > 0);
        listeners.push((replica, Arc::downgrade(listener)));
    }

    pub(super) fn announce(&self, sender: u64, news: &[Announcement]) {
        let listeners = self.0.listeners.lock();
        let others = listeners.iter().filter(|(replica, _)| *replica != sender);
        for listener in others.filter_map(|(_, it)| it.upgrade()) {
            news.iter().cloned().for_each(&**listener);
        }
    }
}
