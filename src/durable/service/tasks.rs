//! The calls on the store that share no transaction, and how many of them run at once.

use std::time::Duration;

use futures::{StreamExt, future::BoxFuture, stream};
use tokio::{
    sync::{Semaphore, mpsc::UnboundedReceiver},
    task::coop::unconstrained,
};

use crate::durable::store::Database;

/// Changes wait for a connection behind no more than these.
const LOOKUPS_AT_ONCE: usize = 2;

/// It says which other tasks one waits for. Those of a kind start in the order in which they came.
#[derive(Debug, Clone, Copy)]
pub(crate) enum StoreTaskKind {
    Lookup,
    /// A look-up that reads every row. One runs at a time, which leaves room for quick ones.
    Count,
    /// A change to a pause or a limit. One runs at a time, and waits for no look-up.
    Control,
    /// It does not use the database, and waits for nothing.
    Sleep,
}

/// It is given the call timeout, and answers its caller itself.
pub(crate) type StoreTask = Box<dyn FnOnce(&dyn Database, Duration) -> BoxFuture<'_, ()> + Send>;

/// Serves tasks until `stop`. It then finishes those that have started, and drops the rest.
pub(super) async fn serve(
    mut tasks: UnboundedReceiver<(StoreTaskKind, StoreTask)>,
    database: &dyn Database,
    timeout: Duration,
    stop: impl Future,
) {
    let limits = &[LOOKUPS_AT_ONCE, 1, 1].map(Semaphore::new);
    let [lookups, counts, controls] = limits;
    let stop = async {
        stop.await;
        limits.iter().for_each(Semaphore::close);
    };
    let run = async |(kind, task): (StoreTaskKind, StoreTask)| {
        let needs: &[_] = match kind {
            StoreTaskKind::Lookup => &[lookups],
            StoreTaskKind::Count => &[counts, lookups],
            StoreTaskKind::Control => &[controls],
            StoreTaskKind::Sleep => &[],
        };
        let mut places = Vec::new();
        for limit in needs {
            // If tokio made it yield before it had joined the semaphore's queue, a later task could overtake it.
            let Ok(place) = unconstrained(limit.acquire()).await else { return };
            places.push(place);
        }
        task(database, timeout).await;
    };
    let tasks = stream::poll_fn(|cx| tasks.poll_recv(cx)).take_until(stop);
    tasks.for_each_concurrent(None, |task| run(task)).await;
}
