//! Opening a file: checking that it is ours before anything is written, and migrating it.

use std::{path::Path, time::Duration};

use rusqlite::{Connection, OpenFlags, TransactionBehavior, config::DbConfig};

use super::fault;
use crate::durable::{
    error::StoreError,
    store::database::{LATE_INDEXES, check_format},
};

/// "chim", in the file's header.
const APPLICATION_ID: i32 = 0x6368_696d;

/// No database is smaller than one page.
const SMALLEST_PAGE: u64 = 512;

/// Each step of the schema, with something that it creates. A released step never changes.
fn steps() -> impl Iterator<Item = (&'static str, String)> {
    let first = format!(
        "{} PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = 1;",
        include_str!("v1.sql")
    );
    let index = |(name, columns)| (name, format!("CREATE INDEX {name} ON jobs {columns}"));
    [("jobs", first), ("history", include_str!("v2.sql").into())]
        .into_iter()
        .chain(LATE_INDEXES.map(index))
}

pub(super) fn open(path: Option<&Path>) -> Result<Connection, StoreError> {
    let db = match path {
        Some(path) => open_file(path)?,
        None => Connection::open_in_memory().map_err(fault)?,
    };
    db.set_prepared_statement_cache_capacity(96);
    Ok(db)
}

/// A new store takes all its steps at once. Another takes each in a transaction of its own, with
/// a pause after it for the processes that are using the file.
pub(super) fn migrate(db: &mut Connection) -> Result<(), StoreError> {
    let pending = |db: &Connection| {
        let sql = "SELECT count(*) FROM sqlite_master WHERE name = ?1";
        let lacks = |name| db.query_row(sql, [name], |row| row.get(0)).map(|count: u32| count == 0);
        let steps = steps().map(|(name, step)| lacks(name).map(|lacks| lacks.then_some(step)));
        steps.filter_map(Result::transpose).collect::<Result<Vec<_>, _>>().map_err(fault)
    };
    while !pending(db)?.is_empty() {
        let db = db.transaction_with_behavior(TransactionBehavior::Immediate).map_err(fault)?;
        // Another process may have taken steps while this one waited for the lock.
        let is_new = identify(&db)? == 0;
        for step in pending(&db)?.iter().take(if is_new { usize::MAX } else { 1 }) {
            db.execute_batch(step).map_err(fault)?;
        }
        db.commit().map_err(fault)?;
        if !is_new {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
    Ok(())
}

/// Before 3.51.3, SQLite can corrupt a file that two connections write and checkpoint at the same
/// moment: <https://sqlite.org/wal.html#walresetbug>. The mend is also in 3.44.6 and 3.50.7.
pub(super) fn has_wal_reset_bug(version: i32) -> bool {
    !matches!(version, 3_044_006..3_045_000 | 3_050_007..3_051_000 | 3_051_003..)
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
    check_format(identify(&db)?)?;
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

/// The format of a store, which is 0 for an empty database.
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
