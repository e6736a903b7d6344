//! Checking that the schema `chime` is ours, and migrating it.

use deadpool_postgres::ClientWrapper;

use super::Fault;
use crate::durable::{StoreError, store::migrations_after};

/// The nth entry takes a store from version n to n + 1, and records that in `store_version`. A
/// released entry never changes.
const MIGRATIONS: &[&str] = &[include_str!("v1.sql")];

/// Replicas that start together take turns through an advisory lock, whose number is "chime".
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '5s';
    SELECT pg_advisory_xact_lock(426953502053)";

const SURVEY: &str = "
    SELECT current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII'),
           current_setting('server_version_num')::int >= 130000,
           n.oid IS NOT NULL,
           EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid)
               OR EXISTS (SELECT FROM pg_proc WHERE pronamespace = n.oid),
           EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = 'store_version')
    FROM (SELECT) AS one LEFT JOIN pg_namespace n ON n.nspname = 'chime'";

/// A store that is up to date needs no right to create anything.
pub(super) async fn migrate(client: &ClientWrapper) -> Result<(), Fault> {
    client.batch_execute(BEGIN).await?;
    let survey = client.query_one(SURVEY, &[]).await?;
    let [unicode, recent, exists, occupied, versioned] = [0, 1, 2, 3, 4].map(|n| survey.get(n));
    let version = match (unicode, recent, occupied, versioned) {
        (false, ..) => Err(StoreError::setting("the database's encoding is not UTF8")),
        (_, false, ..) => Err(StoreError::setting("the server is older than PostgreSQL 13")),
        (.., false, _) => Ok(0),
        (.., true, false) => Err(StoreError::NotOurs),
        (.., true, true) => {
            let rows = client.query("SELECT * FROM chime.store_version", &[]).await?;
            let version = rows.first().and_then(|row| row.try_get::<_, i32>("version").ok());
            version.filter(|&it| it > 0).map(i32::unsigned_abs).ok_or(StoreError::NotOurs)
        }
    };
    let pending = migrations_after(version?, MIGRATIONS)?;
    if !exists {
        client.batch_execute("CREATE SCHEMA chime").await?;
    }
    for migration in pending {
        client.batch_execute(migration).await?;
    }
    Ok(client.batch_execute("COMMIT").await?)
}

/// Refuses a store that a later release has migrated since it was opened.
pub(super) fn check(version: i32) -> Result<(), StoreError> {
    migrations_after(version.unsigned_abs(), MIGRATIONS).map(drop)
}
