//! Keeping the limits that a replica declares in the store, for as long as it is alive.

use crate::durable::{
    error::StoreError,
    format::Micros,
    model::{ControlChange, DeclaredLimits},
    store::Database,
};

/// Stores a replica's declarations, and drops those of the replicas that have left or died. It writes
/// only if that changes anything, which is seldom.
///
/// A replica that declares a limit must have checked in, or the others take it for gone.
pub(super) async fn declare(
    database: &dyn Database,
    replica: i64,
    names: &DeclaredLimits,
) -> Result<(), StoreError> {
    let change = |gone| ControlChange::Declare { replica, names: names.clone(), gone };
    let found = database.controls(change(Vec::new()).reads()).await?;
    let declarers = found.iter().flat_map(|(_, control)| control.limits.declarers());
    let mut gone = Vec::from_iter(declarers.filter(|&it| it != replica));
    if !gone.is_empty() {
        // They are read after the declarations, so one that has only just started is among them.
        let alive = database.replicas(true).await?;
        gone.retain(|&id| alive.iter().all(|it| it.id != id));
    }
    let change = change(gone);
    if change.apply(found, Micros(0)).is_empty() {
        Ok(())
    } else {
        database.control(change).await.map(drop)
    }
}
