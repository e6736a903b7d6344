//! Opening a file: checking that it is ours before anything is written, and migrating it.

use std::{path::Path, time::Duration};

use rusqlite::{Connection, OpenFlags, TransactionBehavior, config::DbConfig};

use super::fault;
use crate::durable::{StoreError, store::migrations_after};

/// "chim", in the file's header.
const APPLICATION_ID: i32 = 0x6368_696d;

/// The nth entry takes a store from version n to n + 1. A released entry never changes.
const MIGRATIONS: &[&str] = &[include_str!("v1.sql")];

/// No database is smaller than one page.
const SMALLEST_PAGE: u64 = 512;

pub(super) fn open(path: Option<&Path>) -> Result<Connection, StoreError> {
    let mut db = match path {
        Some(path) => open_file(path)?,
        None => Connection::open_in_memory().map_err(fault)?,
    };
    db.set_prepared_statement_cache_capacity(32);
    if !pending(identify(&db)?)?.is_empty() {
        let db = db.transaction_with_behavior(TransactionBehavior::Immediate).map_err(fault)?;
        // Another process may have migrated it while this one waited for the lock.
        for migration in pending(identify(&db)?)? {
            db.execute_batch(migration).map_err(fault)?;
        }
        db.pragma_update(None, "application_id", APPLICATION_ID).map_err(fault)?;
        db.pragma_update(None, "user_version", MIGRATIONS.len() as u32).map_err(fault)?;
        db.commit().map_err(fault)?;
    }
    Ok(db)
}

fn open_file(path: &Path) -> Result<Connection, StoreError> {
    if path.as_os_str().is_empty() {
        return Err(StoreError::setting("the path is empty"));
    }
    // With a folder in front, `:memory:` and `file:…` are ordinary names.
    let path = Path::new(".").join(path);
    // SQLite would take a file of one byte for an empty one, and overwrite it.
    if path.metadata().is_ok_and(|it| it.is_file() && (1..SMALLEST_PAGE).contains(&it.len())) {
        return Err(StoreError::NotOurs);
    }
    let has_log = path.canonicalize().is_ok_and(|file| {
        let mut log = file.into_os_string();
        log.push("-wal");
        Path::new(&log).exists()
    });
    let flags = OpenFlags::default().difference(OpenFlags::SQLITE_OPEN_URI);
    let db = Connection::open_with_flags(&path, flags).map_err(fault)?;
    db.busy_timeout(Duration::ZERO).map_err(fault)?;

    // Closing would fold a log that someone else left into the file that is being refused.
    let keep_log = |keep| db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, keep);
    keep_log(has_log).map_err(fault)?;
    pending(identify(&db)?)?;
    keep_log(false).map_err(fault)?;

    let mode: String =
        db.pragma_update_and_check(None, "journal_mode", "wal", |row| row.get(0)).map_err(fault)?;
    if mode != "wal" {
        return Err(StoreError::setting("the file system does not support SQLite's WAL mode"));
    }
    db.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 67108864;",
    )
    .map_err(fault)?;
    Ok(db)
}

/// The schema version of a store, which is 0 for an empty database.
fn identify(db: &Connection) -> Result<u32, StoreError> {
    let sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
               FROM pragma_application_id, pragma_user_version";
    let header: (i32, i32, i64) = db.query_row(sql, [], |row| row.try_into()).map_err(fault)?;
    match header {
        (0, 0, 0) => Ok(0),
        (APPLICATION_ID, version @ 1.., _) => Ok(version.unsigned_abs()),
        _ => Err(StoreError::NotOurs),
    }
}

pub(super) fn version(db: &Connection) -> rusqlite::Result<u32> {
    db.prepare_cached("PRAGMA user_version")?.query_row([], |row| row.get(0))
}

pub(super) fn pending(version: u32) -> Result<&'static [&'static str], StoreError> {
    migrations_after(version, MIGRATIONS)
}
