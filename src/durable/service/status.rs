//! How far the store's thread is on its way to its end, for those who wait for that.

use tokio::sync::watch;

use crate::durable::{error::StoreError, runner::Unfinished};

#[derive(Debug, Default)]
pub(crate) struct ServiceStatus {
    /// What was left when the running jobs had had their grace.
    pub(crate) drained: Option<Unfinished>,
    /// What calls are answered, from when none is served any more.
    pub(crate) closed: Option<StoreError>,
}

impl ServiceStatus {
    /// Waits until calls are no longer served, and says why.
    pub(crate) async fn why_closed(mut status: watch::Receiver<Self>) -> StoreError {
        let closed = status.wait_for(|it| it.closed.is_some()).await;
        closed.ok().and_then(|it| it.closed.clone()).unwrap_or(StoreError::ShutDown)
    }
}
