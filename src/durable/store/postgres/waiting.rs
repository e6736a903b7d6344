//! Queueing for one job's lock, without failing the transaction if it does not come.

use std::time::Duration;

use futures::future::try_join;
use tokio_postgres::error::SqlState;

use super::{
    fault::{Fault, server_error},
    session::{Session, micros, with},
};
use crate::durable::{
    error::StoreError,
    format::{JobKey, Micros},
};

/// Returns the store's time once it has the lock, or has given up.
///
/// `lock_timeout` would not bound the wait, since it starts again with each transaction that gets the row first.
/// A timeout is an error, which the savepoint keeps from ending the transaction.
pub(super) async fn for_lock(
    session: &Session,
    job: &JobKey,
    most: Duration,
) -> Result<Micros, Fault> {
    let limit =
        format!("SAVEPOINT waiting; SET LOCAL statement_timeout = {}", most.as_millis().max(1));
    let lock = async {
        let sql = "SELECT FROM chime.jobs WHERE name = $1 AND key = $2 FOR UPDATE";
        let lock = session.query(sql, with().one(&*job.name).one(&*job.key));
        try_join(session.simple(&limit), lock).await?;
        session.simple("SET LOCAL statement_timeout TO DEFAULT").await
    };
    match lock.await {
        Err(Fault::Failed(error)) if is_timeout(&error) => {
            session.simple("ROLLBACK TO waiting").await?
        }
        locked => locked?,
    };
    Ok(micros(session.query("SELECT chime.clock()", with()).await?[0].try_get(0)?))
}

fn is_timeout(error: &StoreError) -> bool {
    matches!(error, StoreError::Locked)
        || server_error(error).is_some_and(|(code, _)| *code == SqlState::QUERY_CANCELED)
}
