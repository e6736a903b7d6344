//! Bounding the calls that are under way. Further callers wait, in order.

use std::sync::Arc;

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::coop::unconstrained,
};

use crate::durable::{error::StoreError, service::MAX_CALLS};

/// Each kind of call has its own, so that a flood of one holds up no other.
pub(super) struct Permits {
    pub(super) changes: Arc<Semaphore>,
    pub(super) lookups: Arc<Semaphore>,
    pub(super) controls: Arc<Semaphore>,
}

impl Permits {
    pub(super) fn new() -> Self {
        let [changes, lookups, controls] =
            [MAX_CALLS; 3].map(|most| Arc::new(Semaphore::new(most)));
        Permits { changes, lookups, controls }
    }
}

/// Tokio makes a task yield now and then even when it need not wait, which would let a later call overtake
/// this one.
pub(super) async fn permit(of: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit, StoreError> {
    if let Ok(permit) = of.clone().try_acquire_owned() {
        return Ok(permit);
    }
    unconstrained(of.clone().acquire_owned()).await.map_err(|_| StoreError::ShutDown)
}
